"""``solve_global``: the true optimum of a small non-convex UM²L problem."""

from time import perf_counter

from um2l_cvx._base.errors import ConvergenceWarning, InputError, muted, warn
from um2l_cvx._base.solution import Solution, Status
from um2l_cvx._base.types import ArrayLike, Seed
from um2l_cvx._run import Callback
from um2l_cvx._solve import inner_solver, make_request, one_blas_thread, solve, solve_quietly
from um2l_cvx.problems import UM2LProblem
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.problem import Problem, require_problem
from um2l_cvx.solvers.outer.branch_and_bound import branch_and_bound


def solve_global(
    problem: Problem,
    *,
    tol: float = 1e-6,
    init: "ArrayLike | Solution | None" = None,
    max_time: float | None = 300.0,
    max_iter: int | None = None,
    random_state: Seed = 0,
    callback: Callback | None = None,
) -> Solution:
    """Find the global optimum by branch and bound over the metric that measures each pair.

    The work can grow as K to the power of the number of distinct pairs on the non-convex sides. The
    certificate is global even when a limit ends the search, which also warns, and at any size its
    bound rises with time. It comes from many dual bounds, so it holds no multipliers. The search
    starts from the answer of ``solve``, which is all that a convex problem needs.

    It is ten times quicker under the smooth or squared hinge, without ``diagonal`` or constraints,
    and with any of the penalties l21, trace, frobenius, identity and unit_trace.

    Args:
        problem: A ``UM2LProblem``, or any convex problem.
        tol: The relative gap to certify.
        init: A good point, or an earlier solution.
        max_time: Seconds after which to return the bounds so far; ``None`` for no limit.
        max_iter: The most nodes to visit.
        random_state: Seeds the starts that supply the first upper bound.
        callback: Called with a ``Step`` after each batch of nodes. ``True`` stops the search.
    """
    if not require_problem(problem).is_convex and not isinstance(problem, UM2LProblem):
        raise InputError(
            f"solve_global searches UM²L's assignments, and a {type(problem).__name__} has none. "
            "Use solve with a larger n_init."
        )
    if isinstance(problem, MarginProblem) and problem.margins.rank is not None:
        raise InputError(
            "solve_global cannot search under a limit on the rank. Use solve with a larger n_init."
        )
    request = make_request(
        problem,
        tol=tol,
        init=init,
        max_time=max_time,
        max_iter=max_iter,
        random_state=random_state,
        callback=callback,
    )
    if isinstance(problem, UM2LProblem) and not problem.has_bound:
        starts = []
        for start in [None] if init is None else [init, None]:
            left = None if max_time is None else max(request.deadline - perf_counter(), 0)
            with muted(ConvergenceWarning):
                given = {"init": start, "max_time": left, "random_state": random_state}
                starts.append(solve(problem, tol=min(tol, 1e-6), **given))
        with one_blas_thread():
            best = min(starts, key=lambda each: each.objective)
            solution = branch_and_bound(problem, inner_solver("fast"), request, best)
    else:
        solution = solve_quietly(problem, "fast", request)
    if solution.status != Status.OPTIMAL:
        assert solution.certificate is not None
        warn(
            f"solve_global ended with status {solution.status}. The global optimum lies between "
            f"{solution.certificate.lower:.9g} and {solution.certificate.upper:.9g}, and the best "
            "point so far is returned. Raise the limits or tol, or use fewer pairs.",
            ConvergenceWarning,
        )
    return solution
