"""Judge anyone's answer. A solver only supplies points: every number here is recomputed."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import InfeasibleError, InputError, TooLargeError
from um2l_cvx._base.solution import ZERO_TOL, Certificate, Solution, Status
from um2l_cvx._base.types import Array, ArrayLike, Multipliers, Seed
from um2l_cvx._conic import ConicProblem, as_problem
from um2l_cvx._run import ZERO, Request
from um2l_cvx._solve import (
    ORACLES,
    inner_solver,
    make_request,
    one_blas_thread,
    require_solver,
    solve_quietly,
    usual_solver,
    why_not,
)
from um2l_cvx.checking._candidates import Candidate, on_budget, read_candidate
from um2l_cvx.checking._hints import find_hints
from um2l_cvx.checking._verdict import Verdict, conic_verdict
from um2l_cvx.problems import UM2LProblem
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.budget import BudgetProblem
from um2l_cvx.problems.problem import FEASIBILITY_TOL, Problem
from um2l_cvx.solvers.outer.assignments import assign, tied_metrics
from um2l_cvx.solvers.outer.rank import descend_once
from um2l_cvx.solvers.outer.starts import descend

_SECOND_OPINION = 20.0  # the least seconds allowed to the oracle when the first solver falls short
_TIE_ROUNDS = 30
_DISTANT = 0.01  # of a point's norm: far more than a tolerance moves a well-determined optimum
_NOT_UNIQUE = (
    "Our own point is as good and yet distant, so the problem does not determine x this closely. "
    "Compare objectives, not matrices; extent bounds what it does determine."
)
_NOT_GLOBAL = "The problem is not convex: a better point may lie elsewhere."


def verify(
    problem: Problem,
    x: Any = None,
    *,
    components: ArrayLike | None = None,
    tol: float = 1e-6,
    rescale: bool = False,
    solver: str = "fast",
    max_time: float | None = None,
    random_state: Seed = 0,
) -> Verdict:
    """Say how far a candidate is from optimal.

    The verdict is ``optimal`` only with a dual bound within ``tol``, and ``suboptimal`` only with a
    feasible point that is better by more than ``tol``. For a non-convex problem ``stationary``
    takes the place of ``optimal``. With neither kind of evidence it is ``undecided``.

    Args:
        problem: Any problem of this package, or a convex ``cvxpy.Problem``: see ``from_cvxpy``.
        x: The matrix M (K of them for UM²L, G for GNMDS, the weights for GMKL), a ``Solution``, or
            a fitted estimator with ``components_``, ``embedding_`` or ``weights_``.
        components: Instead of ``x``, a factor L with M = L'L, as in scikit-learn.
        tol: The relative distance from the optimum that still counts as optimal.
        rescale: For MMC and DML-eig, scale the candidate onto the budget first.
        solver: Where bounds and better points come from. If it leaves the question open, the
            oracle gets a short try as well.
        max_time: Seconds after which to judge by the evidence so far.
        random_state: Seeds the tie-breaks of a non-convex problem.
    """
    if isinstance(x, Problem):
        raise InputError("The problem comes first: verify(problem, x).")
    problem = as_problem(problem)
    solver = require_solver(usual_solver(problem) if solver == "fast" else solver, problem)
    request = make_request(problem, tol=tol, max_time=max_time, random_state=random_state)
    return verdict_on(problem, x, components, as_flag(rescale, "rescale"), solver, request)


def verdict_on(
    problem: Problem,
    x: Any,
    components: Any,
    rescale: bool,
    solver: str,
    request: Request,
    known: Solution | None = None,
) -> Verdict:
    """``verify`` for checked options. A ``known`` solution of a convex problem saves a solve."""
    candidate = read_candidate(problem, x, components)
    with one_blas_thread():
        candidate = on_budget(problem, candidate) if rescale else candidate
        verdict = _judge(problem, candidate, solver, request, known)
        if isinstance(problem, ConicProblem):
            return conic_verdict(problem, x, verdict)
        hints = find_hints(problem, verdict, x, components, solver, request)
    notes = [*candidate.notes, *verdict.notes]
    if not verdict and isinstance(problem, BudgetProblem):
        spent = problem.spent(candidate.x)
        if spent > 0 and abs(spent - 1) > FEASIBILITY_TOL:
            note = f"It spends {spent:.6g} of a budget of 1. rescale=True judges it up to scale."
            notes.append(note)
    if not verdict and verdict.status != Status.INFEASIBLE and request.expired():
        notes.append("Time ran out. Raise max_time for a sharper verdict.")
    return replace(verdict, notes=tuple(notes), hints=hints)


def _judge(
    problem: Problem, candidate: Candidate, solver: str, request: Request, known: Solution | None
) -> Verdict:
    violation, x = problem.violation(candidate.x), problem.make_feasible(candidate.x)
    verdict = Verdict(
        status=Status.INFEASIBLE, objective=math.nan, x=x, tol=request.tol, infeasibility=violation
    )
    if not violation <= FEASIBILITY_TOL:
        note = (
            f"It must be {problem.feasible_set}, to within {FEASIBILITY_TOL:g}. "
            "verdict.x is a feasible point near it."
        )
        if x.shape[-2:] == (x.shape[-1],) * 2 and not np.allclose(candidate.x, candidate.x.mT):
            note += " If it is a factor, pass components=L, with M = L'L."
        return replace(verdict, notes=(note,))

    evidence = _Evidence(problem, x, request.tol, _repair_shift(problem, candidate.x, x))
    if known is not None:
        ours = read_candidate(problem, known)
        evidence.add_point(ours.x)
        evidence.add_multipliers(ours.multipliers or {})
    if problem.is_convex or (isinstance(problem, UM2LProblem) and problem.collapses):
        status, notes = _judge_convex(evidence, candidate.multipliers, solver, request)
    elif isinstance(problem, MarginProblem) and problem.margins.rank is not None:
        status, notes = _judge_rank(problem, evidence, solver, request)
    elif isinstance(problem, UM2LProblem):
        status, notes = _judge_assignments(problem, evidence, solver, request)
    else:
        status, notes = _judge_descent(evidence, solver, request)

    scale = ZERO_TOL * problem.zero_scale / request.tol if evidence.is_zero else evidence.scale
    shift = evidence.shift and _share(evidence.shift, scale)
    if status in (Status.OPTIMAL, Status.STATIONARY) and not shift < request.tol:
        notes = (f"The repaired point is {status}, but the repair moved the objective too far.",)
        status = Status.UNDECIDED
    if status == Status.OPTIMAL and evidence.has_distant_equal:
        notes = (*notes, _NOT_UNIQUE)
    obstacles = problem.obstacles() if status == Status.UNDECIDED else ()
    return replace(
        verdict,
        status=status,
        objective=evidence.objective,
        certificate=evidence.certificate if problem.has_bound else None,
        improvement=evidence.improvement,
        excess=evidence.excess,
        better=evidence.best if status == Status.SUBOPTIMAL else None,
        repair_shift=shift,
        distance=evidence.distance,
        notes=(*notes, *problem.caveats, *obstacles),
    )


def _repair_shift(problem: Problem, given: Array, repaired: Array) -> float:
    """How far the repair moved the objective. Where that has no value outside the feasible set, the
    same step is taken the other way, which by convexity shows all that the candidate gained."""
    if np.array_equal(given, repaired):
        return 0.0
    if isinstance(problem, MarginProblem):
        return problem.margins.shift(problem.stack(given), problem.stack(repaired))
    if isinstance(problem, ConicProblem):
        return abs(problem.unchecked_value(repaired) - problem.unchecked_value(given))
    if isinstance(problem, CompositeProblem | WeightedSVM):
        given = problem.make_feasible(2 * repaired - given)
    after = problem.value(repaired)
    return abs(problem.value(given) - after) if math.isfinite(after) else 0.0


@dataclass(eq=False)
class _Evidence:
    """A feasible candidate, the best point known, and for a convex problem the best dual bound."""

    problem: Problem
    x: Array
    tol: float
    shift: float = 0.0  # how far its repair moved the candidate's objective

    def __post_init__(self) -> None:
        self.sign = -1.0 if self.problem.maximize else 1.0
        self.objective, self.error = self.problem.score(self.x)
        self.best, self.best_objective = self.x, self.objective
        self.ours: tuple[float, Array] | None = None  # the best point offered, after its cost
        self.bound: float = -self.sign * math.inf
        self.multipliers: Multipliers = {}
        if self.problem.has_bound:
            self.add_multipliers({})

    def add_point(self, x: Array) -> None:
        x = self.problem.make_feasible(x)
        value = self.problem.value(x)
        if self.ours is None or self.sign * value < self.ours[0]:
            self.ours = self.sign * value, x
        if self.sign * value < self.sign * self.best_objective:
            self.best, self.best_objective = x, value

    def add_multipliers(self, multipliers: Multipliers) -> None:
        bound, repaired = self.problem.bound(multipliers)
        if self.sign * bound > self.sign * self.bound:
            self.bound, self.multipliers = bound, repaired

    @property
    def scale(self) -> float:
        finite = math.isfinite(self.objective)  # ITML scores a singular matrix infinity
        return self.problem.gap_scale(self.objective if finite else self.best_objective)

    @property
    def certificate(self) -> Certificate:
        return self.problem.bracket(self.best_objective, self.bound, self.multipliers, self.best)

    @property
    def improvement(self) -> tuple[float, float]:
        """The candidate gets the benefit of its score's rounding."""
        least = 0.0 if self.best is self.x else abs(self.objective - self.best_objective)
        least = max(least - self.error, 0.0) if math.isfinite(self.error) else 0.0
        return least, max(self.sign * (self.objective - self.bound), least)

    @property
    def excess(self) -> tuple[float, float]:
        if self.is_zero:
            return 0.0, 0.0
        least, most = self.improvement
        smallest, largest = sorted([abs(self.bound), abs(self.best_objective)])  # of the optimum
        if not self.problem.has_bound:
            largest = abs(self.best_objective)
        return least and _share(least, largest), most and _share(most, smallest)

    @property
    def distance(self) -> float | None:
        """Of a conic program, only the caller's own variables count."""
        if self.ours is None:
            return None
        own = self.problem.variables.values() if isinstance(self.problem, ConicProblem) else ()
        part = slice(sum(each.size for each in own) or None)
        apart, size = (np.linalg.norm(v[part]) for v in (self.x - self.ours[1], self.ours[1]))
        return float(apart and _share(float(apart), float(size)))

    @property
    def has_distant_equal(self) -> bool:
        """Where x = 0 is optimal, any two answers differ only by what their solvers left over."""
        if self.ours is None or (self.distance or 0) <= _DISTANT:
            return False
        ours = self.problem.bracket(self.sign * self.ours[0], self.bound, {}, self.best)
        at_zero = abs(self.objective - self.problem.objective_at_zero()) <= self.tol * self.scale
        return ours.within(self.tol) and not at_zero

    @property
    def is_zero(self) -> bool:
        """Whether the candidate is as near to an optimum of zero as can be asked."""
        bound = self.bound if self.problem.has_bound else 0.0
        return self.problem.bracket(self.objective, bound, {}, self.best).zero

    @property
    def beaten(self) -> bool:
        return not self.is_zero and self.improvement[0] - self.shift > self.tol * self.scale

    @property
    def certified(self) -> bool:
        own = self.problem.bracket(self.objective, self.bound, {}, self.best)
        return own.within(self.tol) and self.certificate.within(self.tol) and not self.beaten


def _share(part: float, whole: float) -> float:
    return part / whole if whole and math.isfinite(part) else math.inf


def _tighten(evidence: _Evidence, solver: str, request: Request) -> None:
    """Solve a convex problem ever more closely, until the candidate is on one side of ``tol``."""
    tol = request.tol
    plan = [(solver, tol / 10), (solver, tol / 1000)]
    if solver not in ORACLES:
        plan.append(("exact", tol / 100))
    for attempt, (name, accuracy) in enumerate(plan):
        sharp = evidence.beaten and evidence.certificate.within(tol)
        if evidence.certified or sharp or request.expired():
            return
        asked = replace(request, tol=accuracy)
        if attempt:  # the first solve starts afresh, since the candidate may be anywhere
            asked = replace(asked, init=evidence.best, multipliers=evidence.multipliers)
        if name != solver:
            if why_not(name, evidence.problem):
                return
            now = perf_counter()
            allowed = max(_SECOND_OPINION, now - request.started)
            asked = replace(asked, deadline=min(request.deadline, now + allowed))
        try:
            found = solve_quietly(evidence.problem, name, asked)
        except TooLargeError:
            if name == solver:
                raise
            return
        assert found.certificate is not None
        evidence.add_point(found.x)
        evidence.add_multipliers(found.certificate.multipliers)


_Finding = tuple[Status, tuple[str, ...]]


def _judge_convex(
    evidence: _Evidence, hint: Multipliers | None, solver: str, request: Request
) -> _Finding:
    if hint:
        with suppress(InputError):  # they belong to another problem
            evidence.add_multipliers(hint)
    _tighten(evidence, solver, request)
    if evidence.certified:
        return Status.OPTIMAL, (ZERO,) * evidence.is_zero
    return (Status.SUBOPTIMAL, ()) if evidence.beaten else _open(evidence)


def _open(evidence: _Evidence) -> _Finding:
    gap = evidence.certificate.relative_gap
    if gap < -min(evidence.tol, 1e-8):
        reason = f"The bounds cross by {-gap:.1e}, so rounding errors exceed the tolerance."
    else:
        reason = f"The bounds are {gap:.1e} apart, which cannot settle a tolerance this close."
    if (moved := _share(evidence.shift, evidence.scale)) > evidence.tol / 2:
        reason = f"The repair moved the objective by {moved:.1e} of it. A larger tol would decide."
    if evidence.error > evidence.tol * evidence.scale:
        reason = f"Rounding leaves the candidate's score in doubt by {evidence.error:.1e}."
    return Status.UNDECIDED, (reason,)


def _judge_assignments(
    problem: UM2LProblem, evidence: _Evidence, solver: str, request: Request
) -> _Finding:
    """The subproblem at x lies above the objective and touches it at x. So a better point of the
    subproblem is a better point, and without ties a bound on the subproblem shows stationarity."""
    at = assign(problem, evidence.x, problem.non_convex_sides)
    local = _Evidence(at.subproblem(problem), evidence.x, request.tol)
    _tighten(local, solver, request)
    if not local.certified or local.is_zero:
        evidence.add_point(local.best)
    if evidence.beaten:
        return Status.SUBOPTIMAL, ()
    if evidence.is_zero:
        return Status.STATIONARY, (ZERO,)

    tie = tied_metrics(problem, evidence.x)
    if tie is not None or at.tied:
        onward = replace(request, init=evidence.x, max_iter=_TIE_ROUNDS)
        evidence.add_point(descend(problem, inner_solver(solver), onward, "majorize").x)
        if evidence.beaten:
            return Status.SUBOPTIMAL, ("Metrics are tied here, and another tie-break descends.",)
        if tie is not None:
            return Status.UNDECIDED, (
                f"Metrics {tie[0]} and {tie[1]} are tied: they measure every pair alike, so "
                "another tie-break may descend, although those tried did not.",
            )
        if request.expired():
            return Status.UNDECIDED, ("Some pairs are tied between metrics.",)
    if not local.certified:
        return _open(local)
    return Status.STATIONARY, (_NOT_GLOBAL,)


def _judge_rank(
    problem: MarginProblem, evidence: _Evidence, solver: str, request: Request
) -> _Finding:
    """Against the bound without the limit, our own point of that rank, and a descent from x."""
    try:
        ours = solve_quietly(problem, solver, request)
    except InfeasibleError:  # we found no point of that rank within the constraints, but have x
        ours = solve_quietly(problem, solver, replace(request, init=evidence.x))
    if ours.certificate is not None:
        evidence.add_multipliers(ours.certificate.multipliers)
    if evidence.is_zero:
        return Status.OPTIMAL if problem.has_bound else Status.STATIONARY, (ZERO,)
    evidence.add_point(ours.x)
    if evidence.certified:
        return Status.OPTIMAL, ()
    if not evidence.beaten:
        evidence.add_point(descend_once(problem, inner_solver(solver), evidence.x, request))
    rank, best = problem.margins.rank, evidence.best_objective
    note = (
        f"Our best point of rank {rank} scores {best:.9g}, so the candidate's solver lost "
        f"{evidence.improvement[0]:.6g} or more."
    )
    if problem.has_bound:
        note = (
            f"Without the limit on the rank, the optimum is at least {evidence.bound:.9g}. {note} "
            f"The rank itself costs at most {best - evidence.bound:.6g}."
        )
    if evidence.beaten:
        return Status.SUBOPTIMAL, (note,)
    return Status.UNDECIDED if request.expired() else Status.STATIONARY, (note, _NOT_GLOBAL)


def _judge_descent(evidence: _Evidence, solver: str, request: Request) -> _Finding:
    """The product kernel: stationary if its SVM is certified and no step in the weights gains."""
    onward = replace(request, init=evidence.x)
    found = descend(evidence.problem, inner_solver(solver), onward, "majorize")
    evidence.add_point(found.x)
    if evidence.beaten:
        return Status.SUBOPTIMAL, ()
    svm = found.history[-1].certificate
    if found.converged and svm is not None and svm.within(request.tol):
        return Status.STATIONARY, (_NOT_GLOBAL,)
    return Status.UNDECIDED, (f"The descent from it ended with status {found.status}.",)
