"""GMKL by Newton steps: on the weights and the SVM together along a central path, and for many
rows first on the weights alone."""

import math
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx._base.workers import announce, cutoff_for
from um2l_cvx._numerics.svm.candidates import is_late
from um2l_cvx._numerics.svm.path import PathPoint, central_path
from um2l_cvx._numerics.svm.terms import DualForm
from um2l_cvx._run import Run
from um2l_cvx.problems.kernels.weight_penalties import L1, L2, SquaredL2, WeightPenalty
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.solvers.registry import solve_fast
from um2l_cvx.solvers.special.kernel_weights import weight_steps

# None of these can affect validity.
#: A point is offered when the gap has shrunk by this factor; within tol, by the second.
_REPORT, _RESCORE = 0.03, 0.5
#: Rounding has won after this many exact scores in a row that each left this much of the gap.
_PATIENCE, _PROGRESS = 3, 0.9
#: From here, an n x n factorisation in each step of the path costs more than a whole SVM.
_MANY_ROWS = 600
#: An SVM on a larger sample may take this many times longer than the last one.
_LARGER = 25
#: A trial that is still far from tol is offered if it takes the gap to this share.
_WORTH_SHOWING = 0.2

_LOOSE = (
    "Time ran out before the SVM was solved in full, so the objective may be above its value at "
    "these weights. problem.objective(x) scores them in full."
)


@solve_fast.register
def _solve_gmkl(problem: GMKLProblem, run: Run) -> None:
    with run.request.in_time():
        if run.request.init is None:
            run.offer(run.x)
        else:
            known = run.multipliers["beta"]
            run.offer(run.x, {"beta": problem.svm(run.x, start=known if known.any() else None)[0]})
        if not run.done and len(problem.y) >= _MANY_ROWS:
            _move_weights(problem, run)
        if not run.done:
            _follow_path(problem, run)
        if run.gap > run.request.tol and run.x.any() and is_late(len(problem.y)):
            run.notes.append(_LOOSE)


def _stop_now(run: Run) -> None:
    run.request = replace(run.request, deadline=min(run.request.deadline, perf_counter()))


def _move_weights(problem: GMKLProblem, run: Run) -> None:
    """An SVM cannot be interrupted, so one is begun only if it and its scoring seem to fit."""
    request, n, form = run.request, len(problem.y), dual_form(problem.weight_penalty)
    trials = weight_steps(
        problem.kernels, problem.svm_loss, form, request.tol, run.x if run.x.any() else None
    )
    cutoff, began = cutoff_for(request.started, request.deadline), perf_counter()
    best, idle = None, 0
    for trial in trials:
        run.n_iter += 1
        announce(f"an SVM on {trial.size:,} rows, estimated gap {trial.gap:.1e}")
        needed = (perf_counter() - began) * min(2 * (n / trial.size) ** 2, _LARGER)
        best = trial if best is None or trial.upper < best.upper else best
        if trial.gap <= request.tol:
            before, best = run.gap, None
            run.offer(trial.weights, {"beta": trial.beta})
            idle = 0 if run.gap < _PROGRESS * before else idle + 1
        elif math.sqrt(request.tol) < trial.gap < _WORTH_SHOWING * run.gap:
            upper = problem.primal_bound(trial.weights, trial.beta)
            run.offer(trial.weights, {"beta": trial.beta}, objective=upper)
        if (began := perf_counter()) + needed > cutoff:
            _stop_now(run)
        if run.done or idle == _PATIENCE:
            break
    if best is not None and run.gap > request.tol:
        # If the path is to take over, this point need not be scored in full.
        rough = None if run.done else problem.primal_bound(best.weights, best.beta)
        run.offer(best.weights, {"beta": best.beta}, objective=rough)


def _follow_path(problem: GMKLProblem, run: Run) -> None:
    form, n = dual_form(problem.weight_penalty), len(problem.y)
    if is_late(n):
        _stop_now(run)
        return
    reported, tol, idle = math.inf, run.request.tol, 0
    known = run.multipliers["beta"], run.gap, run.objective
    for point in central_path(problem.kernels, problem.svm_loss, form, known):
        run.n_iter += 1
        if is_late(n):
            _stop_now(run)
        gap = point.gap / problem.gap_scale(point.lower + point.gap)
        if run.done or gap <= min(tol, _RESCORE * reported):
            before = run.gap
            _offer_exactly(point, run)
            idle = 0 if run.gap < _PROGRESS * before else idle + 1
        elif tol < gap < _REPORT * reported:
            upper = problem.primal_bound(point.weights, point.beta)
            run.offer(point.weights, {"beta": point.beta}, objective=upper)
        else:
            continue
        reported = max(gap, 0)
        if run.done or idle == _PATIENCE:
            return
    _offer_exactly(point, run)


def _offer_exactly(point: PathPoint, run: Run) -> None:
    """Score the weights by an SVM of their own, with exact zeros if those certify too."""
    multipliers = {"beta": point.beta}
    run.offer(point.sparse_weights, multipliers)
    if run.gap > run.request.tol and (point.weights != point.sparse_weights).any():
        run.offer(point.weights, multipliers)


@dataclass(frozen=True)
class _Form(DualForm):
    penalty: WeightPenalty

    def value(self, w: Array) -> float:
        return self.penalty.value(w)

    def shrinkage(self, q: Array) -> float:
        return self.penalty.shrinkage(q)


class _Box(_Form):
    """One wall a kernel: q_k <= lam."""

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        return np.full(len(w), self.lam), np.zeros((len(w), len(w)))

    def cost(self, q: Array) -> float:
        return 0.0

    def room(self, q: Array) -> Array:
        return self.lam - q

    def weights(self, q: Array, prices: Array) -> Array:
        return prices

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        return 0.0, np.eye(len(q))


class _Ball(_Form):
    """One wall: |q| <= lam."""

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        size = np.linalg.norm(w)
        way = w / size
        return self.lam * way, self.lam / size * (np.eye(len(w)) - np.outer(way, way))

    def cost(self, q: Array) -> float:
        return 0.0

    def room(self, q: Array) -> Array:
        return np.array([(self.lam - q @ q / self.lam) / 2])

    def weights(self, q: Array, prices: Array) -> Array:
        return prices[0] * q / self.lam

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        return prices[0] / self.lam, q[None] / self.lam


class _Bowl(_Form):
    """No wall, and the cost |q|² / (2 lam)."""

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        return self.lam * w, self.lam * np.eye(len(w))

    def cost(self, q: Array) -> float:
        return float(q @ q) / (2 * self.lam)

    def room(self, q: Array) -> Array:
        return np.zeros(0)

    def weights(self, q: Array, prices: Array) -> Array:
        return q / self.lam

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        return 1 / self.lam, np.zeros((0, len(q)))


FORMS: dict[type[WeightPenalty], type[_Form]] = {L1: _Box, L2: _Ball, SquaredL2: _Bowl}


def dual_form(penalty: WeightPenalty) -> DualForm:
    if type(penalty) not in FORMS:
        raise InputError(f"{type(penalty).__name__} has no fast solver. Use solver='exact'.")
    return FORMS[type(penalty)](penalty.lam, penalty)
