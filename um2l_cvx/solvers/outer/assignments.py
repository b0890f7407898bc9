"""Which metric measures which pair, when that is in doubt, and the outer loop over that choice."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from um2l_cvx._base.errors import TiedMetricsWarning, VanishingMetricWarning, warn
from um2l_cvx._base.solution import Certificate, Solution, Status, Step
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._run import InnerSolver, Ledger, Request, Run
from um2l_cvx.problems.models.um2l import UM2LProblem, select
from um2l_cvx.solvers.outer.annealing import anneal, cool, is_worth_cooling, sampled_share
from um2l_cvx.solvers.outer.starts import descend, local_certificate, warn_of_doubts

_MAX_ROUNDS = 1000
_EARLY = 1e-3  # a round that has gained this share ends, since new assignments will gain more
_FINEST = 0.8  # share of tol, to which a subproblem is solved at most
_ESCAPES = 2  # tries at breaking ties, of each kind
_TIES_LEFT = (
    "Some pairs are tied between metrics. At this size no other tie-break was tried; "
    "init=solution tries some."
)
_TIE = 1e-6  # distances this close, relative to a margin plus their size, are tied
_WHOLE_TIE = 1e-3
_SAMPLE_WORK = 10**9  # products spent on finding out whether two whole metrics are tied


@dataclass(frozen=True, eq=False)
class Assignment:
    """The true objective at a point, and kappa's choice there for some of the sides."""

    x: Array
    objective: float
    choice: dict[str, IntArray]
    tied: float  # the share of triplets with a loss for which another tie-break would differ

    def subproblem(self, problem: UM2LProblem) -> UM2LProblem:
        return problem.fix(**self.choice)

    def reassigned(self, other: "Assignment", problem: UM2LProblem) -> int:
        """The number of distinct pairs, on each side, whose metric differs."""
        changed = (problem.sides[s].pair[c != other.choice[s]] for s, c in self.choice.items())
        return sum(int(np.count_nonzero(np.bincount(pairs))) for pairs in changed)


def assign(
    problem: UM2LProblem, x: Array, sides: list[str], rng: np.random.Generator | None = None
) -> Assignment:
    """With ``rng``, ties are broken at random rather than towards the lowest metric."""
    margins, listed = problem.margins, problem.listed
    metrics, fit = margins.metrics(x), margins.fit
    low, distances = margins.points.measure(metrics, listed.pairs)
    objective = margins.total(metrics, listed.scan_distances(low, distances, fit)).value
    shortfall = fit.margin + listed.near.values(distances) - listed.far.values(distances)
    counting = fit.weigh(fit.loss.value(shortfall + _TIE * fit.unit)) > 0
    choice, tied = {}, 0.0
    for name in sides:
        side = problem.sides[name]
        pairs, counts = np.unique(side.pair[counting], return_counts=True)
        own = distances[:, pairs]
        best = own.min(axis=0) if side.extreme == "min" else own.max(axis=0)
        rivals = (np.abs(own - best) <= _TIE * (fit.unit + best)).sum(axis=0)
        tied += counts[(rivals > 1) & (own.any(axis=0) | ~distances.any())].sum() / len(shortfall)
        noise = 0.0 if rng is None else _TIE * (fit.unit + distances) * rng.random(distances.shape)
        chosen = select(side, distances if rng is None else distances + noise)
        assert chosen is not None
        choice[name] = chosen
    return Assignment(x, objective, choice, tied)


def tied_metrics(problem: UM2LProblem, x: Array) -> tuple[int, int] | None:
    """Two metrics that give every pair the same distance, if there are any."""
    pairs, sample = problem.listed.pairs, min(max(_SAMPLE_WORK // x.size, 200), 5000)
    distances = problem.margins.points.distances(x, pairs[:: 1 + len(pairs) // sample])
    for k, own in enumerate(distances[:-1]):
        apart = np.abs(distances[k + 1 :] - own).mean(axis=1)
        if apart.min() <= _WHOLE_TIE * (own.mean() + 1e-2 * problem.margins.fit.unit):
            return k, k + 1 + int(apart.argmin())
    return None


@descend.register(UM2LProblem, when=lambda problem: problem.margins.rank is None)
def _(problem: UM2LProblem, inner: InnerSolver, request: Request, scheme: str) -> Solution:
    loop = _Loop(problem, inner, request, scheme)
    return loop.follow_paper() if scheme == "paper" else loop.majorize()


@local_certificate.register(UM2LProblem)
def _(problem: UM2LProblem, x: Array, multipliers: Multipliers) -> Certificate:
    at = assign(problem, x, problem.non_convex_sides)
    return problem.bracket(at.objective, *at.subproblem(problem).bound(multipliers), x)


@warn_of_doubts.register(UM2LProblem)
def _(problem: UM2LProblem, solution: Solution) -> None:
    if problem.has_bound:
        return
    votes = len(problem.non_convex_sides) == 2
    if votes and not problem.margins.minimisers().any(axis=(1, 2)).all():
        warn(
            "Under OVS a metric can fall to M = 0, where this penalty is least, and then calls "
            "every pair similar. Use penalty='identity' or penalty='unit_trace'.",
            VanishingMetricWarning,
        )
    tie = tied_metrics(problem, solution.x)
    if tie is not None and solution.status == Status.STATIONARY:
        warn(
            f"Metrics {tie[0]} and {tie[1]} are tied: they measure every pair alike, so another "
            "tie-break may still descend. Use fewer metrics, a "
            "smaller lam or a larger n_init.",
            TiedMetricsWarning,
        )


class _Loop(Ledger):
    problem: UM2LProblem

    def __init__(
        self, problem: UM2LProblem, inner: InnerSolver, request: Request, scheme: str
    ) -> None:
        super().__init__(problem, request)
        self.inner, self.solver = inner, ""
        selecting = [name for name, side in problem.sides.items() if side.extreme]
        self.sides = selecting if scheme == "paper" else problem.non_convex_sides
        self.rng = np.random.default_rng(request.seed)
        self.multipliers = request.multipliers

    def _start(self) -> Assignment:
        x = self.request.init
        return self._at(anneal(self.problem, self.rng, self.request) if x is None else x)

    def _untied(self, at: Assignment) -> Assignment:
        """Rounding alone would part a given start's tied metrics, and often badly."""
        request = self.request
        if request.init is None or request.expired() or tied_metrics(self.problem, at.x) is None:
            return at
        parted = self._at(anneal(self.problem, self.rng, request, around=at.x))
        return min(at, parted, key=lambda each: each.objective)

    def _cooled(self, at: Assignment) -> Assignment:
        request = replace(self.request, init=at.x, max_iter=None, callback=None)
        if request.expired() or not is_worth_cooling(self.problem, self.request):
            return at
        run = Run(at.subproblem(self.problem), request, "first_order")
        run.offer(at.x, objective=at.objective)
        with run.kept_if_interrupted(), request.or_abandoned():
            x, multipliers = cool(self.problem, run)
            if (after := self._at(x)).objective < at.objective:
                at, self.multipliers = after, multipliers
        return at

    def _at(self, x: Array) -> Assignment:
        return self.in_time(lambda: assign(self.problem, x, self.sides), lambda at: at.objective)

    def _solve(
        self, at: Assignment, tol: float, enough: float = math.inf
    ) -> tuple[Solution, Certificate]:
        """The subproblem, to this gap. With ``enough``, only until its bound reaches that, or until
        its point shows that another round will follow."""
        early = at.objective * (1 - max(_EARLY, self.request.tol)) if enough < math.inf else 0.0

        def is_over(step: Step) -> bool:
            lower = step.certificate.lower if step.certificate else -math.inf
            return bool(lower >= enough or step.objective < early)

        limits: dict[str, Any] = {"tol": tol, "max_iter": None, "callback": is_over}
        asked = replace(self.request, init=at.x, multipliers=self.multipliers, **limits)
        found = self.inner(at.subproblem(self.problem), asked)
        assert found.certificate is not None
        self.multipliers, self.solver = found.certificate.multipliers, found.solver
        return found, found.certificate

    def _record(self, objective: float, certificate: Certificate, reassigned: int) -> None:
        self.record(len(self.history) + 1, objective, certificate, reassigned)

    def _limit(self) -> Status | None:
        return self.limit(len(self.history), _MAX_ROUNDS)

    def _solution(
        self, at: Assignment, status: Status, certificate: Certificate | None = None
    ) -> Solution:
        rounds = len(self.history)
        return self.close(
            at.x, at.objective, status, certificate, solver=self.solver, n_iter=rounds
        )

    def majorize(self) -> Solution:
        """Fix only the non-convex sides. The subproblem then lies above the objective and touches
        it at the current point, so every round descends. Early subproblems are solved loosely."""
        problem, tol = self.problem, self.request.tol
        at, accuracy = self._cooled(self._untied(self._start())), max(1e-2, _FINEST * tol)
        while True:
            found, certificate = self._solve(at, accuracy, at.objective * (1 - 0.99 * tol))
            here = problem.bracket(at.objective, certificate.lower, certificate.multipliers, at.x)
            after = at if here.within(tol) else self._at(found.x)
            after = after if after.objective <= at.objective else at
            moved = after.reassigned(at, problem)
            gain = (at.objective - after.objective) / here.scale
            self._record(after.objective, here if here.within(tol) else certificate, moved)
            at = after
            if here.within(tol) or (moved == 0 and gain > 0 and certificate.within(tol)):
                better = self._escape(at)
                if better is None:
                    return self._solution(at, Status.STATIONARY)
                at, accuracy = better, max(1e-3, _FINEST * tol)
            elif not found.converged and gain <= tol and self._limit() is None:
                note = f"The last subproblem's gap stayed at {certificate.relative_gap:.1e}."
                self.notes += [note, *found.notes]
                return self._solution(at, Status.INACCURATE)
            else:
                wanted = gain if moved else 0.0
                accuracy = max(min(accuracy, max(wanted, accuracy / 30)), _FINEST * tol)
            if (limit := self._limit()) is not None:
                return self._solution(at, limit)

    def _escape(self, at: Assignment) -> Assignment | None:
        """A better point from other tie-breaks or from a perturbed start, if ties allow one."""
        problem, tol = self.problem, self.request.tol
        whole = tied_metrics(problem, at.x) is not None
        worth = at.objective - tol * problem.gap_scale(at.objective)
        matters = whole or at.tied > tol * at.objective  # among many pairs, a few tie by chance
        tries = _ESCAPES
        if matters and sampled_share(problem) < 10:  # each try would cost as much as the solve did
            tries = 0 if self.request.init is None else 1  # annealing has shaken the ties already
            self.notes += [_TIES_LEFT] * (tries == 0)
        for perturb in ([False] * bool(matters) + [True] * whole) * tries:
            if worth <= 0 or self.request.expired():
                break
            x = anneal(problem, self.rng, self.request, around=at.x) if perturb else at.x
            other = assign(problem, x, self.sides, self.rng)
            found, _ = self._solve(other, max(tol / 2, 1e-4 * perturb))
            if (after := self._at(found.x)).objective < worth:
                return after
        return None

    def follow_paper(self) -> Solution:
        """Fix both sides, as section 2.2 of the paper does. The objective may rise or cycle."""
        at = best = self._start()
        seen, status = {_fingerprint(at)}, None
        bound = self.problem.bound({})
        while status is None:
            found, certificate = self._solve(at, self.request.tol / 2)
            if self.problem.is_convex:  # any assignment relaxes a convex problem
                bound = max(bound, self._global_bound(at, certificate), key=lambda b: b[0])
            after = self._at(found.x)
            moved = after.reassigned(at, self.problem)
            self._record(after.objective, certificate, moved)
            at, best = after, min(after, best, key=lambda each: each.objective)
            if moved == 0:
                settled = self.problem.bracket(at.objective, certificate.lower, {}, at.x)
                close = at.objective - best.objective <= self.request.tol * settled.scale
                if close and settled.within(self.request.tol):
                    best, status = at, Status.STATIONARY
                    break
            status = self._limit()
            if status is None and _fingerprint(at) in seen:
                status = Status.INACCURATE
                self.notes.append(f"The assignments entered a cycle in round {len(self.history)}.")
            seen.add(_fingerprint(at))
        values = [step.objective for step in self.history]
        if rises := int((np.diff(values) > self.request.tol * np.abs(values[:-1])).sum()):
            self.notes.append(
                f"The objective rose in {rises} of {len(values)} rounds; majorisation never does."
            )
        if not self.problem.is_convex:
            return self._solution(best, status)
        whole = self.problem.bracket(best.objective, *bound, best.x)
        short = Status.INACCURATE if status == Status.STATIONARY else status
        status = Status.OPTIMAL if whole.within(self.request.tol) else short
        return self._solution(best, status, whole)

    def _global_bound(self, at: Assignment, certificate: Certificate) -> tuple[float, Multipliers]:
        listed = self.problem.listed
        choice = at.choice.get("near", 0) * listed.far_width + at.choice.get("far", 0)
        index = np.arange(listed.count) * listed.width + choice
        return self.problem.bound({**certificate.multipliers, "index": index})


def _fingerprint(at: Assignment) -> bytes:
    return hashlib.blake2b(b"".join(choice.tobytes() for choice in at.choice.values())).digest()
