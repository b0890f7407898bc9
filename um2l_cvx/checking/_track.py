"""Score a whole run of someone's solver against one bound."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_flag, as_floats, without_tensors
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import ZERO_TOL, Certificate, Solution
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._conic import as_problem
from um2l_cvx._solve import one_blas_thread, solve
from um2l_cvx.checking._candidates import layer_weights, on_budget, read_candidate
from um2l_cvx.problems.problem import FEASIBILITY_TOL, Problem

_DIVERGED = 1e69  # an entry this large leaves the range of a float once a penalty squares L'L


@dataclass(frozen=True, eq=False, kw_only=True)
class Track:
    """The course of a solver. Each array has an entry for each iterate.

    Attributes:
        objective: The score, after a rounding-sized repair. NaN for an iterate that is infeasible
            or has diverged.
        excess: The most by which it can miss the optimum, as a fraction of the optimum. It cannot
            resolve less than ``certificate.relative_gap``. NaN where no global bound is known.
        infeasibility: The distance from the feasible set, as in ``Verdict``.
        times: The caller's own, if they were given.
        certificate: The bounds on the optimum. ``None`` without a global bound.
        solution: The solve that supplied the bound. Pass it on to track another solver.
    """

    objective: Array = field(repr=False)
    excess: Array = field(repr=False)
    infeasibility: Array = field(repr=False)
    times: Array | None = field(repr=False)
    certificate: Certificate | None
    solution: Solution = field(repr=False)
    problem: Problem = field(repr=False)

    def __len__(self) -> int:
        return len(self.objective)


def track(
    problem: Problem,
    iterates: Iterable[Any] | None = None,
    times: ArrayLike | None = None,
    *,
    components: Iterable[ArrayLike] | None = None,
    rescale: bool = False,
    solution: Solution | None = None,
    tol: float = 1e-6,
    max_time: float | None = None,
) -> Track:
    """The objective and the excess of each iterate of any solver, for the price of one solve.

    Args:
        problem: Any problem of this package, or a convex ``cvxpy.Problem``: see ``from_cvxpy``.
        iterates: Candidates, as ``verify`` takes them. Each is scored as it comes, so a generator
            may yield the same array again and again.
        times: A number for each iterate, such as seconds, that never falls.
        components: Instead of ``iterates``, factors L with M = L'L, of any ranks.
        rescale: For MMC, scale each iterate onto the budget first.
        solution: An earlier solution of the problem, to use instead of solving it. Its bound is
            computed again from its multipliers.
        tol, max_time: Of the solve.
    """
    problem, rescale = as_problem(problem), as_flag(rescale, "rescale")
    given = iterates if components is None else components
    if (iterates is None) == (components is None) or not isinstance(given, Iterable):
        raise InputError("Give one list: either iterates, or components=[L, ...] for M = L'L.")
    if not isinstance(solution, Solution | None):
        raise InputError(f"solution must come from solve, but it is a {type(solution).__name__}.")
    if isinstance(given, list | tuple) and (count := len(given) - len(set(map(_address, given)))):
        warn(
            f"{count} of the {len(given)} iterates share their memory with an earlier one, and so "
            "have its values. Store a copy at each step, such as x.copy() or x.detach().clone()."
        )
    is_factor = components is not None
    scores = [score_iterate(problem, n, x, is_factor, rescale) for n, x in enumerate(given)]
    if not scores:
        raise InputError("There are no iterates to track.")
    clock = None if times is None else _as_times(times, len(scores))
    return track_of(problem, scores, clock, solution or solve(problem, tol=tol, max_time=max_time))


def track_of(
    problem: Problem, scores: list[tuple[float, float]], times: Array | None, solution: Solution
) -> Track:
    objective, infeasibility = np.array(scores).T
    certificate = None
    if problem.has_bound and solution.certificate is not None:
        with one_blas_thread():
            certificate = problem.certify(solution.x, solution.certificate.multipliers)
    return Track(
        objective=objective,
        excess=excess_of(problem, objective, certificate),
        infeasibility=infeasibility,
        times=times,
        certificate=certificate,
        solution=solution,
        problem=problem,
    )


def _address(iterate: Any) -> int:
    if hasattr(iterate, "data_ptr"):  # a tensor
        return int(iterate.data_ptr())
    return iterate.ctypes.data if isinstance(iterate, np.ndarray) else id(iterate)


def score_iterate(
    problem: Problem, number: int, iterate: Any, is_factor: bool, rescale: bool
) -> tuple[float, float]:
    """Its objective and its infeasibility."""
    with suppress(TypeError, ValueError):  # it is no array, which is for read_candidate to judge
        values = np.asarray(without_tensors(layer_weights(iterate)))
        if values.ndim and not (np.abs(values) < np.float64(_DIVERGED)).all():
            return math.nan, math.inf
    try:
        candidate = read_candidate(problem, *((None, iterate) if is_factor else (iterate, None)))
    except InputError as error:
        raise type(error)(f"Iterate {number}: {error}") from error
    with one_blas_thread():
        x = (on_budget(problem, candidate) if rescale else candidate).x
        if not (violation := problem.violation(x)) <= FEASIBILITY_TOL:
            return math.nan, violation
        return problem.value(problem.make_feasible(x)), violation


def _as_times(times: ArrayLike, count: int) -> Array:
    clock = as_floats(times, "times", ndim=1)
    if len(clock) != count:
        raise InputError(f"There are {len(clock)} times for {count} iterates.")
    for at in np.flatnonzero(np.diff(clock) < 0)[:1]:
        raise InputError(
            f"times[{at + 1}] is below times[{at}]. If they are each step's own, pass their cumsum."
        )
    return clock


def excess_of(problem: Problem, objective: Array, certificate: Certificate | None) -> Array:
    """As the upper end of a verdict's ``excess``. Above an optimum of zero it is infinite."""
    if certificate is None:
        return np.full(len(objective), np.nan)
    bound = certificate.upper if problem.maximize else certificate.lower
    above = np.maximum(bound - objective if problem.maximize else objective - bound, 0)
    least = max(certificate.lower, -certificate.upper, 0.0)  # of the optimum's size
    is_zero = certificate.zero and np.abs(objective) <= ZERO_TOL * problem.zero_scale
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(is_zero | (above == 0), 0.0, above / least)
