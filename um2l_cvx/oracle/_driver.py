"""Run Clarabel and SCS on a formulation, believing neither their status nor their objective."""

from dataclasses import replace

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx._run import Run
from um2l_cvx.oracle._formulation import FORMULATIONS, Formulation, formulation_of
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.backends import Effort, importable
from um2l_cvx.oracle.conic.compiling import Solver
from um2l_cvx.oracle.conic.refinement import ladder, within_limits
from um2l_cvx.oracle.conic.size import USE_FAST, affordable
from um2l_cvx.problems import Problem

#: Beyond this many coefficients, CVXPY compiles a program sooner with SciPy than by its default.
_LARGE_NONZEROS = 100_000
_FAIR_DIGITS = 2.5  # by which the variables of a program in fair units may differ from 1


def lacks(problem: Problem) -> str | None:
    """Why the oracle cannot state the problem's model or one of its terms; None if it can."""
    try:
        if problem.is_convex or FORMULATIONS.supports(problem):
            formulation_of(problem)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def literal_program(problem: Problem, remedy: str = USE_FAST) -> Program:
    formulation = formulation_of(problem)
    affordable(formulation.stated_size(), remedy=remedy)
    return formulation.stated()


def program_value(problem: Problem, x: Array) -> float:
    """The objective at x, as the stated program computes it."""
    return formulation_of(problem).evaluate(x)


def solve_conic(problem: Problem, run: Run) -> None:
    """Try each back end, with tighter settings and better scaling while the gap stays open."""
    formulation, wanted = formulation_of(problem), importable(run.solver, run.notes)
    affordable(formulation.size(), wanted)
    formulation.prepare(run.request.deadline)
    backends = affordable(formulation.size(), wanted)
    run.offer(run.x)
    for is_retry in False, True:  # both back ends get a few tries before either is pressed further
        for backend in backends:
            while not run.done and backend in affordable(formulation.size(), wanted):
                if not _solve_until_revised(formulation, backend, is_retry, run):
                    break


def _solve_until_revised(formulation: Formulation, backend: str, is_retry: bool, run: Run) -> bool:
    """Solve one conditioned program, and say whether an answer showed that it must change."""
    tol, is_large = run.request.tol, formulation.size().nonzeros > _LARGE_NONZEROS
    program = formulation.conditioned(run.x if is_retry else None, tol)
    solver = Solver(program.to_cvxpy(), "SCIPY" if is_large else None)
    efforts = ladder(backend, tol)
    if not is_retry:  # the problem repairs what a quick answer misses
        quick = Effort(backend, max(tol / 50, 1e-13), largest_cost=30.0, hasty=is_large)
        if is_large and np.quantile(abs(np.log10(solver.units)), 0.9) < _FAIR_DIGITS:
            quick = replace(quick, unscaled=True, equilibrate=True)  # which takes fewer steps
        efforts = [quick, efforts[1], *efforts[-2:]]
    for effort in efforts:
        answer = solver.solve(within_limits(effort, run))
        run.n_iter += answer.n_iter
        if answer.status == "solved":
            run.solver = backend
            run.offer(x := program.read_x(), program.read_multipliers())
        else:
            run.notes.append(f"{backend} returned no point: {answer.status}.")
        if run.done:
            break
        if answer.status == "solved" and formulation.revise(x):
            return True
    return False
