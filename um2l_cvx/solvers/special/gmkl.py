"""GMKL by Newton steps: on the weights and the SVM together along a central path, and for many
rows first on the weights alone."""

import math
from dataclasses import replace
from time import perf_counter

import numpy as np

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array
from um2l_cvx._base.workers import announce, cutoff_for
from um2l_cvx._numerics.interior import InteriorPoint
from um2l_cvx._numerics.svm import DualForm, PenalisedSystem, is_late
from um2l_cvx._run import Run
from um2l_cvx.problems.kernels.weighted_svm import L1, L2, SquaredL2, WeightPenalty
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.solvers.registry import solve_fast
from um2l_cvx.solvers.rounds import Progress, checkpoints
from um2l_cvx.solvers.special.kernel_weights import weight_steps

#: Rounding has won after more exact scores in a row than this, each leaving this much of the gap.
_PATIENCE, _PROGRESS = 2, 0.9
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


@solve_fast.register(GMKLProblem)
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
    best, progress = None, Progress(_PATIENCE, _PROGRESS)
    for trial in trials:
        run.n_iter += 1
        announce(f"an SVM on {trial.size:,} rows, estimated gap {trial.gap:.1e}")
        needed = (perf_counter() - began) * min(2 * (n / trial.size) ** 2, _LARGER)
        best = trial if best is None or trial.upper < best.upper else best
        if trial.gap <= request.tol:
            best = None
            run.offer(trial.weights, {"beta": trial.beta})
            if not progress.continues(run.gap):
                break
        elif math.sqrt(request.tol) < trial.gap < _WORTH_SHOWING * run.gap:
            upper = problem.primal_bound(trial.weights, trial.beta)
            run.offer(trial.weights, {"beta": trial.beta}, objective=upper)
        if (began := perf_counter()) + needed > cutoff:
            _stop_now(run)
        if run.done:
            break
    if best is not None and run.gap > request.tol:
        # If the path is to take over, this point need not be scored in full.
        rough = None if run.done else problem.primal_bound(best.weights, best.beta)
        run.offer(best.weights, {"beta": best.beta}, objective=rough)


def _follow_path(problem: GMKLProblem, run: Run) -> None:
    def stop_if_late(gap: float = 0.0) -> float:
        if is_late(len(problem.y)):
            _stop_now(run)
        return gap

    stop_if_late()
    if run.done:
        return
    known = run.multipliers["beta"], run.gap, run.objective
    form = dual_form(problem.weight_penalty)
    system = PenalisedSystem(problem.kernels, problem.svm_loss, form, known)
    for is_final in checkpoints(map(stop_if_late, InteriorPoint(system)), run):
        w, multipliers = system.weights(), {"beta": system.beta}
        if not is_final:
            run.offer(w, multipliers, objective=problem.primal_bound(w, system.beta))
            continue
        # An SVM of their own scores the weights, with exact zeros if those certify too.
        run.offer(sparse := system.weights(sparse=True), multipliers)
        if run.gap > run.request.tol and (w != sparse).any():
            run.offer(w, multipliers)


#: A penalty on the kernel weights -> what the dual sees of it.
dual_form: Forms[DualForm] = Forms("fast solver")


class _Form(DualForm):
    def __init__(self, penalty: WeightPenalty) -> None:
        self.penalty, self.lam = penalty, penalty.lam

    def value(self, w: Array) -> float:
        return self.penalty.value(w)

    def shrinkage(self, q: Array) -> float:
        return self.penalty.conjugate(q).scale


@dual_form.register(L1)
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


@dual_form.register(L2)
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


@dual_form.register(SquaredL2)
class _Bowl(_Form):
    """No wall, and the cost |q|² / (2 lam)."""

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        return self.lam * w, self.lam * np.eye(len(w))

    def cost(self, q: Array) -> float:
        return float(q @ q) / (2 * self.lam)

    def weights(self, q: Array, prices: Array) -> Array:
        return q / self.lam

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        return 1 / self.lam, np.zeros((0, len(q)))
