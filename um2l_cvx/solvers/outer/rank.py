"""A limit on the rank: solve without it for a bound, cut that solution, and descend on factors."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from um2l_cvx._base.errors import InfeasibleError
from um2l_cvx._base.solution import Solution, Status
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx._run import InnerSolver, Ledger, Request
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import FEASIBILITY_TOL
from um2l_cvx.solvers.outer.assignments import assign
from um2l_cvx.solvers.outer.starts import descend

_MAX_ROUNDS = 200
_START_TOL = 1e-3  # for a solve without the limit that gives a start, and no bound
_RELAXED_TIME = 0.7  # the share of the time that a solve without the limit may take


@descend.register(MarginProblem)
def _limit_rank(
    problem: MarginProblem, inner: InnerSolver, request: Request, scheme: str
) -> Solution:
    """Each round is a fresh descent on factors of that rank, until one gains nothing."""
    ledger, relaxed = Ledger(problem, request), _relaxed(problem, inner, request)
    bound: tuple[float, Multipliers] = 0.0, {}
    if relaxed.certificate is not None:
        bound = relaxed.certificate.lower, relaxed.certificate.multipliers
    x = _first_point(problem, relaxed.x, request) if request.init is None else request.init
    objective, status = problem.value(x), None
    value = problem.value(cut := problem.make_feasible(relaxed.x))
    if value <= min(objective, (1 + request.tol) * bound[0]):
        x, objective = cut, value
    while status is None:
        gain = np.inf
        if not problem.bracket(objective, *bound, x).within(request.tol):
            found = descend_once(problem, inner, x, request)
            gain = objective - (value := problem.value(found))
            x, objective = (found, value) if value < objective else (x, objective)
        certificate = problem.bracket(objective, *bound, x)
        ledger.record(len(ledger.history) + 1, objective, replace(certificate, multipliers={}))
        status = ledger.limit(len(ledger.history), _MAX_ROUNDS)
        if certificate.within(request.tol):
            status = Status.OPTIMAL if problem.has_bound else Status.STATIONARY
        elif not gain > request.tol * certificate.scale / 2 and not request.expired():
            status = Status.STATIONARY
    if not (objective < np.inf and problem.violation(x) <= FEASIBILITY_TOL):
        raise InfeasibleError(
            f"No matrix of rank {problem.margins.rank} was found that meets the constraints, "
            "though one of higher rank does. Raise rank, or pass a feasible init."
        )
    if status == Status.STATIONARY and problem.has_bound:
        ledger.notes.append(
            f"A limit on the rank is not convex. The bound is that of the problem without it, so "
            f"the gap of {certificate.relative_gap:.2g} includes what the rank itself costs."
        )
    known, rounds = certificate if problem.has_bound else None, len(ledger.history)
    return ledger.close(x, objective, status, known, solver=relaxed.solver, n_iter=rounds)


def descend_once(problem: MarginProblem, inner: InnerSolver, x: Array, request: Request) -> Array:
    """One descent from x, under kappa's assignments there."""
    if isinstance(problem, UM2LProblem) and problem.non_convex_sides:
        problem = assign(problem, x, problem.non_convex_sides).subproblem(problem)
    asked = replace(request, init=x, multipliers=None, max_iter=None, callback=None)
    return inner(problem, asked).x


def _relaxed(problem: MarginProblem, inner: InnerSolver, request: Request) -> Solution:
    now, relaxed = perf_counter(), problem.replace(rank=None)
    relaxed.margins.share_coordinates(problem.margins)
    deadline = now + _RELAXED_TIME * (request.deadline - now)
    asked = replace(request, deadline=deadline, max_iter=None, callback=None)
    if relaxed.is_convex:
        return inner(relaxed, replace(asked, tol=request.tol / 4))
    return descend(relaxed, inner, replace(asked, tol=max(request.tol, _START_TOL)), "majorize")


def _first_point(problem: MarginProblem, relaxed: Array, request: Request) -> Array:
    """The leading directions of the solution without the limit; for later starts, random ones."""
    if not request.is_first_start:
        rng, rank = np.random.default_rng(request.seed), problem.margins.rank or 0
        factors = [gram_factor(M) for M in problem.stack(relaxed)]
        mixed = [L @ rng.normal(size=(L.shape[1], rank)) / np.sqrt(rank) for L in factors]
        relaxed = np.reshape([L @ L.T for L in mixed], problem.shape)
    return problem.make_feasible(relaxed)
