"""The fast solver against the oracle."""

from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np

from um2l_cvx._base.solution import ZERO_TOL, Solution, Status
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._run import Request, Run
from um2l_cvx._solve import (
    inner_solver,
    make_request,
    one_blas_thread,
    require_solver,
    solve_quietly,
)
from um2l_cvx.problems import LMNNProblem, UM2LProblem
from um2l_cvx.problems.problem import Problem, require_problem
from um2l_cvx.solvers.outer import Starts, alternate

_OUTSIDE = 1e-2  # a conic solver misses a constraint by this share only where that gains nothing


@dataclass(frozen=True, eq=False)
class Comparison:
    """Both solvers' answers to one convex problem.

    Attributes:
        program_value: The CVXPY objective at the oracle's point.
        faults: Why they do not agree.
    """

    fast: Solution
    oracle: Solution
    program_value: float
    faults: tuple[str, ...]

    @property
    def agree(self) -> bool:
        return not self.faults


@dataclass(frozen=True, eq=False)
class CrossCheck:
    """One comparison for a convex problem; one for each subproblem of a non-convex one.

    Attributes:
        solution: The fast solver's; for an outer loop, where it ended.
    """

    steps: tuple[Comparison, ...]
    solution: Solution = field(repr=False)

    @property
    def agree(self) -> bool:
        return bool(self.steps) and all(step.agree for step in self.steps)

    @property
    def fast(self) -> Solution:
        """The fast solver's answer to the last convex problem."""
        return self.steps[-1].fast

    @property
    def oracle(self) -> Solution:
        """The oracle's answer to the last convex problem."""
        return self.steps[-1].oracle

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        lines = [f"The solvers {'agree' if self.agree else 'do not agree'}."]
        for number, step in enumerate(self.steps, start=1):
            values = f"fast {step.fast.objective:.9g}, oracle {step.oracle.objective:.9g}"
            lines.append("; ".join([f"  {number}: {values}", *step.faults]))
        return "\n".join(lines)


def crosscheck(
    problem: Problem,
    *,
    tol: float = 1e-6,
    solver: str = "fast",
    oracle: str = "exact",
    init: "ArrayLike | Solution | None" = None,
    max_time: float | None = None,
    max_iter: int | None = None,
    random_state: Seed = 0,
) -> CrossCheck:
    """Solve a problem with both solvers, and compare.

    They agree when both are certified within ``tol``, their intervals overlap, and the CVXPY
    objective at the solution equals ``problem.objective``. Overlap alone would prove nothing, since
    valid bounds always overlap. A non-convex problem follows one trajectory of the outer loop, for
    at most ``max_iter`` rounds, and both solvers get each of its subproblems.
    """
    from um2l_cvx import oracle as conic

    problem = require_problem(problem)
    solver = require_solver(solver, problem)
    oracle = require_solver(oracle, problem, "oracle")
    request = make_request(
        problem, tol=tol, init=init, max_time=max_time, max_iter=max_iter, random_state=random_state
    )
    problem.footprint().require()  # the oracle takes no reduction
    steps: list[Comparison] = []

    def both(convex: Problem, asked: Request) -> Solution:
        if not convex.is_convex:  # a descent under a limit on the rank, which the oracle cannot do
            return inner_solver(solver)(convex, asked)
        # An outer loop may ask for less accuracy, or stop early; the comparison is judged at tol.
        asked = replace(asked, tol=min(asked.tol, request.tol), callback=None)
        fast = solve_quietly(convex, solver, replace(asked, started=perf_counter()))
        afresh = replace(asked, init=None, multipliers=None, started=perf_counter())
        run = _WatchedRun(convex, afresh, oracle)
        conic.solve_conic(convex, run)
        steps.append(_compare(convex, fast, run, request.tol))
        return fast

    with one_blas_thread():
        if problem.is_convex:
            solution = both(problem, request)
        else:
            if isinstance(problem, UM2LProblem) and problem.collapses:
                request = replace(request, init=solve_quietly(problem, solver, request).x)
            solution = alternate(problem, both, request, Starts())
        if isinstance(problem, UM2LProblem) and problem.non_convex_sides:
            # Each subproblem comes with kappa's choices made, so those are checked apart.
            touching = problem.fix(**conic.kappa_choices(problem, solution.x)).replace(rank=None)
            value = conic.program_value(touching, solution.x)
            own = problem.bracket(solution.objective, 0.0, {}, solution.x)
            fault = _differing(problem, value, solution.objective, request.tol, own.zero)
            steps[-1] = replace(steps[-1], faults=(*steps[-1].faults, *fault))
    return CrossCheck(tuple(steps), solution)


class _WatchedRun(Run):
    """Keeps the last point as it was offered, since its repair would hide a wrong feasible set."""

    unrepaired: Array | None = None

    def offer(self, x: Array | None, *more: Any, **options: Any) -> None:
        self.unrepaired = x
        super().offer(x, *more, **options)


def _differing(
    problem: Problem, value: float, objective: float, tol: float, zero: bool
) -> list[str]:
    if abs(value - objective) <= (ZERO_TOL * problem.zero_scale if zero else tol * abs(objective)):
        return []
    return [f"CVXPY scores the solution {value:.9g}, the problem {objective:.9g}"]


def _compare(problem: Problem, fast: Solution, run: _WatchedRun, tol: float) -> Comparison:
    from um2l_cvx.oracle import program_value

    exact = run.solution()
    assert fast.certificate is not None
    assert exact.certificate is not None
    both = {"the fast solver": fast.certificate, "the oracle": exact.certificate}
    faults = [
        f"{name} is not {Status.OPTIMAL} (gap {certificate.relative_gap:.1e})"
        for name, certificate in both.items()
        if not certificate.within(tol)
    ]
    apart = max(c.lower for c in both.values()) - min(c.upper for c in both.values())
    if apart > min(tol, 1e-8) * exact.certificate.scale:
        faults.append(f"the intervals are {apart:.1e} apart")
    value = program_value(problem, exact.x)
    faults += _differing(problem, value, exact.objective, tol, exact.certificate.zero)
    if isinstance(problem, LMNNProblem) and problem.y is not None:
        faults += _wrong_targets(problem, problem.y)
    raw, allowed = run.unrepaired, max(_OUTSIDE, 10 * tol)
    if not faults and raw is not None and (outside := problem.violation(raw)) > allowed:
        raw_value = program_value(problem, raw)
        if _differing(problem, raw_value, exact.objective, tol, exact.certificate.zero):
            faults.append(f"CVXPY's solution misses the problem's feasible set by {outside:.1e}")
    return Comparison(fast, exact, value, tuple(faults))


def _wrong_targets(problem: LMNNProblem, y: IntArray) -> list[str]:
    """Both solvers read the targets that ``from_labels`` chose, so those are checked apart."""
    wanted, (anchors, targets) = problem.wanted_targets, problem.targets.T
    if not isinstance(wanted, int):
        same = {*map(tuple, wanted.tolist())} == {*map(tuple, problem.targets.tolist())}
        return [] if same else ["the targets are not those that were given"]
    for row, x in enumerate(problem.X):
        classmates = np.setdiff1d(np.flatnonzero(y == y[row]), row)
        distances = ((problem.X[classmates] - x) ** 2).sum(axis=1)
        chosen = np.sort(distances[np.isin(classmates, targets[anchors == row])])
        nearest = np.sort(distances)[:wanted]
        counts = len(chosen), len(nearest), np.count_nonzero(anchors == row)
        if len({*counts}) > 1 or not np.allclose(chosen, nearest, rtol=1e-6, atol=0):
            return [f"the targets of row {row} are not its {wanted} nearest classmates"]
    return []
