"""Times solves for conic.py.

Requests and replies are pickled on standard input and output. The clock runs from the data to the
answer, and no import is on it.
"""

import os
import pickle
import sys
import warnings
from time import perf_counter
from typing import Any

import cvxpy as cp

import um2l_cvx as um
from um2l_cvx.oracle.conic.backends import call_in_child

#: The name of a problem's class, its arguments, and those of ``fix``, if any.
Case = tuple[str, dict[str, Any], tuple[Any, ...]]


def build(case: Case) -> um.Problem:
    model, arguments, fixed = case
    problem = getattr(um, model)(**arguments)
    return problem.fix(*fixed) if fixed else problem


def tuned(case: Case, solver: str, tol: float, cap: float) -> tuple[float, bool]:
    """The seconds that ``solve`` took, and whether it certified."""
    start = perf_counter()
    solution = um.solve(build(case), solver, tol=tol, max_time=cap)
    return perf_counter() - start, solution.status == "optimal"


def literal(case: Case, backend: str, tol: float, cap: float) -> tuple[float, bool]:
    """The seconds of the stated program, and whether its point is within tol of the optimum.

    It is spared a certificate of its own: the fast solver supplies one, off the clock.
    """
    options = {"time_limit": cap}
    if backend == "SCS":
        options = {"time_limit_secs": cap, "eps_abs": tol, "eps_rel": tol, "max_iters": 10**7}
    start = perf_counter()
    problem = build(case)
    try:
        program = um.formulate(problem)
        program.to_cvxpy().solve(solver=backend, **options)
    except (cp.SolverError, um.TooLargeError):
        return perf_counter() - start, False
    seconds = perf_counter() - start
    if seconds > cap or any(each.value is None for each in program.variables.values()):
        return seconds, False
    objective = problem.objective(problem.repair(program.read_x()))
    return seconds, objective <= (1 + tol) * um.solve(problem, tol=tol / 10).objective


def tiny_solves(_: None) -> None:
    for solver in ("fast", "clarabel", "scs"):
        um.solve(um.GNMDSProblem([[0, 1, 2]]), solver)


def warm_up(child_too: bool) -> None:
    """Finish every import."""
    tiny_solves(None)
    if child_too:
        call_in_child(tiny_solves, None, timeout=600)


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the native solvers may print
    warnings.simplefilter("ignore", UserWarning)  # the table marks every shortfall
    tasks = {task.__name__: task for task in (tuned, literal, warm_up)}
    while sys.stdin.buffer.peek(1):
        name, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(tasks[name](*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    main()
