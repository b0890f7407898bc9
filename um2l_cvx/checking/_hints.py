"""Why a candidate falls short. Each hint is a claim that a bound or a feasible point has confirmed.

The tests reuse what the verdict already holds, and cost some tens of scores of the objective.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from um2l_cvx._base.errors import DataWarning, InputError, TooLargeError, muted
from um2l_cvx._base.solution import Status
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks, psd_factor, tame
from um2l_cvx._run import Request
from um2l_cvx._solve import solve_quietly
from um2l_cvx.checking._candidates import layer_weights, on_budget, read_candidate
from um2l_cvx.checking._verdict import Verdict
from um2l_cvx.problems import ITMLProblem, LMNNProblem, Problem
from um2l_cvx.problems.models.bilinear import BilinearProblem
from um2l_cvx.problems.models.budget import BudgetProblem
from um2l_cvx.problems.problem import FEASIBILITY_TOL

_NEAR, _NEARER = 0.01, 10  # a mended candidate counts within this excess, if so many times nearer
_SCALE_STEPS = 40
_SAME_SCALE = 0.01  # a factor this near 1 is an inaccuracy, and not another convention
#: An eigenvalue below the first share of the largest is absent, and above the second, present.
_ABSENT, _PRESENT = 1e-6, 1e-4
_STEP_SHARES = 4.0 ** -np.arange(7)  # of the weight that the best point gives to a new direction
_SHOWN_ENTRIES = 30  # of a direction
_MOST_IMPOSTORS = 50  # of a row, in the shortened problems that are tried
_MOST_ROWS, _MOST_TRIPLETS = 4_000, 600_000  # beyond which the test is not cheap
_SOLVES, _SECONDS = 3, 10.0  # the most that is spent on shortened problems
_PROBES = 0.2, 0.03, 0.004  # steps from the candidate that must not descend, as shares of a way


@dataclass(frozen=True, eq=False)
class _Case:
    problem: Problem
    verdict: Verdict
    solver: str
    request: Request

    @property
    def sign(self) -> float:
        return -1.0 if self.problem.maximize else 1.0

    def cost(self, x: Array) -> float:
        """The objective, signed so that less is better; infinite for an infeasible point."""
        if self.request.expired() or not self.problem.violation(x) <= FEASIBILITY_TOL / 100:
            return math.inf
        return self.sign * self.problem.value(self.problem.make_feasible(x))

    @cached_property
    def bound(self) -> float:
        """No cost is below this. An infeasible candidate's verdict has no bound, so that takes a
        solve, which is spent only once another reading of it has proved feasible."""
        known = self.verdict.certificate
        if known is None and self.problem.is_convex:
            asked = replace(self.request, tol=self.request.tol / 10)
            with suppress(TooLargeError):
                known = solve_quietly(self.problem, self.solver, asked).certificate
        if known is None:
            return -math.inf
        return -known.upper if self.problem.maximize else known.lower

    def quality(self, x: Array) -> str | None:
        """How good a mended candidate is, if the mending explains nearly all of the shortfall."""
        if not (math.isfinite(cost := self.cost(x)) and math.isfinite(self.bound)):
            return None
        own = self.problem.bracket(
            self.sign * cost, self.sign * self.bound, {}, self.verdict.better
        )
        if own.within(self.request.tol):
            return "optimal"
        before = self.sign * self.verdict.objective - self.bound  # NaN if it is infeasible
        is_near = own.within(_NEAR) and not _NEARER * own.gap > before
        return f"within {own.relative_gap:.1e} of optimal" if is_near else None

    @cached_property
    def units(self) -> Array:
        """The spread of each column in use, by which matrices become comparable entry by entry."""
        X, triplets = (getattr(self.problem, name, None) for name in ("X", "triplets"))
        if X is None or X.shape[1] != self.problem.shape[-1]:
            return np.ones(self.problem.shape[-1])
        return tame(X if triplets is None else X[np.unique(triplets)]).std(axis=0)

    def size(self, x: Array) -> float:
        is_matrix = x.ndim > 1 and x.shape[-1] == x.shape[-2]
        return float((np.diagonal(x, 0, -2, -1) * self.units**2 if is_matrix else np.abs(x)).sum())


def find_hints(
    problem: Problem, verdict: Verdict, x: Any, components: Any, solver: str, request: Request
) -> tuple[str, ...]:
    """``x`` and ``components`` are the candidate as the caller gave it.

    The first mistake that is confirmed is named. Those that explain all the shortfall go first.
    """
    if verdict.status not in (Status.SUBOPTIMAL, Status.INFEASIBLE):
        return ()
    case, best = _Case(problem, verdict, solver, request), verdict.better
    factor = getattr(x, "components_", getattr(x, "weight", layer_weights(components)))
    with np.errstate(over="ignore", invalid="ignore"):  # a wild trial point only fails its test
        hint = _misread_factor(case, factor)
        if hint is None and best is not None:
            hint = _scaled(case, best) or _ignored_impostors(case, best) or _low_rank(case, best)
    return (hint,) if hint else ()


def _misread_factor(case: _Case, factor: Any) -> str | None:
    problem = case.problem
    try:
        L = problem.as_candidate(factor)
        transposed = read_candidate(problem, None, L.swapaxes(-1, -2))
    except (InputError, np.exceptions.AxisError):  # there is no factor, or it is not square
        return None
    if quality := case.quality(transposed.x):
        return f"It is {quality} as L L' rather than L'L. Transpose the factor."
    if quality := case.quality(L):
        return f"The factor is itself {quality}. Pass it as M, and not as components."
    spends = isinstance(problem, BudgetProblem) and case.verdict.certificate is not None
    if spends and (quality := case.quality(on_budget(problem, transposed).x)):
        return f"Up to scale, it is {quality} as L L' rather than L'L. Transpose the factor."
    return None


def _scaled(case: _Case, best: Array) -> str | None:
    """The search starts where x is as large as the best point, if that gains half the shortfall."""
    from scipy.optimize import minimize_scalar  # slow to import

    x, sizes = case.verdict.x, (case.size(best), case.size(case.verdict.x))
    if x.size == 1 or not (min(sizes) > 0 and math.isfinite(case.bound)):
        return None  # any one number is a multiple of the optimum
    guess = sizes[0] / sizes[1]
    if not case.cost(0.999 * guess * x) < (case.sign * case.verdict.objective + case.bound) / 2:
        return None
    search = {"bounds": (guess / 2, guess * 2), "options": {"maxiter": _SCALE_STEPS, "xatol": 0}}
    # An infeasible multiple is taken to be too large, as it is under a budget.
    c = float(minimize_scalar(lambda c: min(case.cost(c * x), 1e100 * c / guess), **search).x)
    tried = [c, *(float(f"{c:.{digits}g}") for digits in range(1, 7))]
    qualities = {each: case.quality(each * x) for each in tried if abs(each / c - 1) < _SAME_SCALE}
    c = min(qualities, key=lambda c: (qualities[c] != "optimal", not qualities[c], len(str(c))))
    if abs(c - 1) < _SAME_SCALE or not qualities[c]:
        return None
    return (
        f"It is {qualities[c]} after scaling by {c:.12g}. Look for another convention in the "
        "margin, the weights or the distance."
    )


def _low_rank(case: _Case, best: Array) -> str | None:
    """A direction that the best point has and the candidate lacks, and along which it descends."""
    problem, x = case.problem, case.verdict.x
    # ITML's singular matrices all score infinity, and a similarity is no metric.
    if x.shape[-2:] != (x.shape[-1],) * 2 or isinstance(problem, ITMLProblem | BilinearProblem):
        return None
    d, now = x.shape[-1], case.sign * case.verdict.objective
    units, enough = case.units, now - 2 * case.request.tol * problem.gap_scale(now)
    inverse = np.divide(1, units, out=np.zeros(d), where=units > 0)
    for k, (M, other) in enumerate(zip(x.reshape(-1, d, d), best.reshape(-1, d, d), strict=True)):
        N, goal = (each * np.outer(units, units) for each in (M, other))
        (values, vectors), wanted = np.linalg.eigh(N), np.linalg.eigvalsh(goal)
        rank = int((values > _ABSENT * values[-1]).sum())
        needed = int((wanted > _PRESENT * wanted[-1]).sum())
        if rank >= needed:
            continue
        for weight, direction in _new_directions(goal, N, vectors[:, : d - rank]):
            v = direction * inverse
            top = v[np.abs(v).argmax()]
            for share in _STEP_SHARES if top else ():
                trial, t = x.reshape(-1, d, d).copy(), share * weight * top**2
                trial[k] += t * np.outer(v / top, v / top)
                if (cost := case.cost(trial.reshape(x.shape))) < enough:
                    whose = "It has" if x.size == d * d else f"Metric {k} has"
                    return (
                        f"{whose} too low a rank: {rank}, against {needed} in verdict.better. "
                        f"Adding {t:.6g} v v' brings the objective to {case.sign * cost:.6g}, "
                        f"for v = {_shown(v / top)}."
                    )
    return None


def _new_directions(goal: Array, N: Array, null: Array) -> Iterator[tuple[float, Array]]:
    """Unit vectors with their weights: where the goal most exceeds N, and where N has nothing."""
    values, vectors = np.linalg.eigh(goal - N)
    if values[-1] > 0 and np.linalg.norm(null.T @ vectors[:, -1]) > 0.1:
        yield values[-1], vectors[:, -1]
    values, vectors = np.linalg.eigh(null.T @ goal @ null)
    yield values[-1], null @ vectors[:, -1]


def _shown(v: Array) -> str:
    if len(v) <= _SHOWN_ENTRIES:
        return "[" + ", ".join(f"{entry:.6g}" for entry in v) + "]"
    largest = np.sort(np.argsort(-np.abs(v))[: _SHOWN_ENTRIES // 3])
    return "a vector whose largest entries are " + ", ".join(
        f"v[{j}] = {v[j]:.3g}" for j in largest
    )


class _Pool:
    """Each row's nearest impostors, nearest first, and the ways of cutting these short.

    ``levels[way]`` has an entry for each anchor and impostor. A cut at k keeps those up to k.
    """

    def __init__(self, problem: LMNNProblem, y: IntArray) -> None:
        X, n = problem.X, len(y)
        affordable = _MOST_TRIPLETS // len(problem.targets)
        most = min(_MOST_IMPOSTORS, n - np.bincount(y).min(), affordable)
        impostors, among_all = np.empty((2, n, most), dtype=np.int64)
        for block in blocks(n, n, entries=2**20):
            distances = cdist(X[block], X, "sqeuclidean")
            distances[np.arange(len(distances)), np.arange(n)[block]] = -1  # a row is its own 0th
            order = np.argsort(distances, axis=1, kind="stable")
            places = np.argsort(y[order] == y[block, None], axis=1, kind="stable")[:, :most]
            impostors[block], among_all[block] = np.take_along_axis(order, places, axis=1), places
        absent = (most + 1) * (y[impostors] == y[:, None])
        self.problem, self.impostors = problem, impostors
        self.levels = {
            "each row's {} nearest impostors": np.arange(1, most + 1) + absent,
            "the impostors among each row's {} nearest rows": among_all + absent,
        }

    def objectives(self, M: Array) -> Array:
        """Roughly, the objective under each way and each k from 1. It only steers the search."""
        problem, (i, j) = self.problem, self.problem.targets.T
        Z, most = (problem.X - problem.X.mean(axis=0)) @ psd_factor(M), self.impostors.shape[1]
        far = np.column_stack([((Z - Z[rows]) ** 2).sum(axis=1) for rows in self.impostors.T])
        near = ((Z[i] - Z[j]) ** 2).sum(axis=1, keepdims=True)
        losses = problem.margins.fit.loss.value(problem.margin + near - far[i])
        losses *= problem.mu * (1 if problem.weights is None else problem.weights[i, None])
        sums = [
            np.bincount(level[i].ravel(), losses.ravel(), most + 1)[1 : most + 1].cumsum()
            for level in self.levels.values()
        ]
        return np.array(sums) + problem.margins.penalty(M[None])

    def shortened(self, way: str, k: int) -> LMNNProblem:
        problem, anchors = self.problem, self.problem.targets[:, 0]
        counts = self.levels[way][anchors] <= k
        # Every target needs a triplet, if only of weight zero, to stay in the pull.
        target, place = np.nonzero(counts | (np.arange(counts.shape[1]) == 0))
        weights = 1.0 if problem.weights is None else problem.weights[anchors[target]]
        triplets = np.c_[problem.targets[target], self.impostors[anchors[target], place]]
        options = {key: v for key, v in problem.arguments().items() if key not in ("y", "targets")}
        options |= {"triplets": triplets, "weights": counts[target, place] * weights}
        return LMNNProblem(**options)


def _ignored_impostors(case: _Case, best: Array) -> str | None:
    """Whether x solves LMNN with only the impostors that were nearest at the start. Cheap probes
    rule out most cuts. One that is left counts only if its own problem's bound certifies x."""
    problem, x, solver, request = case.problem, case.verdict.x, case.solver, case.request
    if not isinstance(problem, LMNNProblem) or problem.y is None or not problem.is_convex:
        return None
    if len(problem.X) > _MOST_ROWS or len(problem.targets) > _MOST_TRIPLETS or request.expired():
        return None
    pool = _Pool(problem, problem.y)
    own, gains = pool.objectives(x), np.zeros((len(pool.levels), pool.impostors.shape[1]))
    asked = replace(request, tol=request.tol / 10, init=x)
    asked = replace(asked, deadline=min(request.deadline, perf_counter() + _SECONDS))
    for step in _PROBES:
        for probe in (1 - step) * x, (1 + step) * x, x + step * (best - x):
            if problem.violation(probe) <= FEASIBILITY_TOL / 100:
                gains = np.maximum(gains, own - pool.objectives(probe))
        shares = np.where(own > 0, gains / np.where(own > 0, own, 1), np.inf)
        if not (shares <= request.tol).any():
            return None
    for _ in range(_SOLVES):
        if not (left := np.argwhere(shares <= request.tol)).size or asked.expired():
            return None
        row, column = left[np.argmin(shares[tuple(left.T)])]
        way, k = list(pool.levels)[row], int(column) + 1
        shares[row, column] = np.inf
        try:
            with muted(DataWarning):
                shorter = pool.shortened(way, k)
                found = solve_quietly(shorter, solver, asked)
        except InputError:  # the cut leaves no triplet, or too many for the oracle
            continue
        assert found.certificate is not None
        if shorter.bracket(shorter.value(x), found.certificate.lower, {}).within(request.tol):
            return (
                f"It ignores impostors outside its first neighbours: it is optimal with only "
                f"{way.format(k)} under the Euclidean distance. Search again as M changes."
            )
        shares[own - pool.objectives(found.x) > request.tol * own] = np.inf
    return None
