"""``extent``: how far a linear function can move among the points that are nearly optimal."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    TooLargeError,
    UnboundedError,
    muted,
    warn,
)
from um2l_cvx._base.solution import ZERO_TOL, Solution
from um2l_cvx._base.types import Array
from um2l_cvx._conic import ConicProblem, as_problem, from_cvxpy
from um2l_cvx._run import Request
from um2l_cvx._solve import formulate, make_request, solve_quietly, usual_solver
from um2l_cvx.problems import LinearConstraint, Problem
from um2l_cvx.problems.ball import Ball

_SLACK = 0.04  # the share of its distance from our point by which an end may overshoot
_SOLVES = 30  # the most for one end
_ENDLESS = 1e9  # times the size of the function's terms at our point


def extent(
    problem: Problem, A: Any, *, tol: float = 1e-6, max_time: float | None = 120.0
) -> tuple[float, float]:
    """Bounds (low, high) on sum(A * x), over every x that is within ``tol`` of the optimum.

    Each end rests on a certificate. For one metric that can take ``constraints``, it shows that the
    optimum under the constraint of lying beyond that end is too high. Otherwise it bounds the
    program of ``formulate``, with the objective as a constraint, and as in ``from_cvxpy`` takes its
    floats as exact. There is a warning if the ends may overshoot by a tenth of the true width.

    Args:
        problem: A convex problem of this package, or a ``cvxpy.Problem``.
        A: Of the shape of x. ``np.outer(z, z)`` gives the squared distance along a difference z.
            For a program with several variables, a dict of such arrays by their names.
        tol: The relative distance from the optimum that still counts as optimal.
        max_time: Seconds after which to return the ends proved so far, which may be infinite.
    """
    problem, tol = as_problem(problem), as_number(tol, "tol", high=1.0)
    problem.require_convex("extent")
    if not (weights := _weights(problem, A)).any():
        return 0.0, 0.0
    request = make_request(problem, tol=tol / 100, max_time=max_time)
    found = solve_quietly(problem, usual_solver(problem), request)
    assert found.certificate is not None
    room = max(tol * abs(found.objective), ZERO_TOL * problem.zero_scale * found.certificate.zero)
    level = (Ball.rounded(room) + (-1 if problem.maximize else 1) * found.objective).high

    # For -A and for A: a value that is about reached, and one that is proved not to be passed.
    reached, proved = np.full(2, -math.inf), np.full(2, math.inf)
    constrainable = hasattr(problem, "constraints") and len(weights) == problem.shape[-1] ** 2
    for method in [_by_constraint] * constrainable + [_by_program]:
        with suppress(*[TooLargeError] * constrainable):
            ends = np.array([method(problem, s * weights, found, level, request) for s in (-1, 1)])
            reached, proved = np.maximum(reached, ends[:, 0]), np.minimum(proved, ends[:, 1])
        if proved.sum() <= 1.1 * reached.sum() or proved.sum() <= 0:
            break
    else:
        advice = "A larger tol is easier to settle, and more time may help."
        warn(f"The extent holds, but could not be shown to be tight. {advice}", ConvergenceWarning)
    return 0.0 - float(proved[0]), float(proved[1])


def _weights(problem: Problem, A: Any) -> Array:
    """One for each of the leading entries of a flattened x."""
    shapes = {"x": problem.shape}
    if isinstance(problem, ConicProblem):
        shapes = {name: columns.shape for name, columns in problem.variables.items()}
    given = A if isinstance(A, Mapping) or len(shapes) > 1 else dict.fromkeys(shapes, A)
    if not isinstance(given, Mapping) or not given.keys() <= shapes.keys():
        raise InputError(f"A must be a dict with arrays for some of {list(shapes)}.")
    parts = {name: as_floats(given.get(name, np.zeros(own)), "A") for name, own in shapes.items()}
    for name, part in parts.items():
        if shapes[name] not in (part.shape, (1, *part.shape)):
            raise InputError(f"A has shape {part.shape}, but {name} has shape {shapes[name]}.")
    return np.concatenate([part.ravel() for part in parts.values()])


def _by_constraint(
    problem: Any, weights: Array, ours: Solution, level: float, request: Request
) -> tuple[float, float]:
    """The optimum under <A, M> >= centre + step is convex in the step, and often quadratic."""
    A, M = (each.reshape(problem.shape[-2:]) for each in (weights, ours.x))
    root, room, centre = np.sqrt(M.diagonal()), level - ours.objective, float(np.vdot(A, M))
    size = float(root @ np.abs(A) @ root) or 1.0
    proved = 0.0 if np.array_equal(A, np.diag(np.minimum(A.diagonal(), 0))) else math.inf
    inside, outside, step = 0.0, proved - centre, 1e-3 * size
    for _ in range(_SOLVES):
        if inside > _ENDLESS * size:
            return math.inf, math.inf
        if not inside < (1 - _SLACK) * outside or request.expired():
            break
        step = min(max(step, (1 + _SLACK) * inside), (1 - 0.9 * _SLACK) * outside)
        try:
            with muted(DataWarning):
                limits = *problem.constraints, LinearConstraint(A, lower=centre + step)
                beyond = problem.replace(constraints=limits)
            asked = replace(request, init=beyond.make_feasible(ours.x))
            known = solve_quietly(beyond, usual_solver(beyond), asked).certificate
            assert known is not None
        except InputError:  # no point seems to lie there, but that is no certificate
            outside, step = step, (inside + step) / 2
            continue
        rise = max(known.upper - ours.objective, 1e-4 * room, 1e-300)
        inside = max(inside, step * min(room / rise, 1))
        if known.lower > level:
            outside, proved = step, centre + step
        elif rise > (1 + _SLACK) * room:  # the solve fell short
            break
        step *= math.sqrt(room / rise)
    return centre + inside, proved


def _by_program(
    problem: Problem, weights: Array, ours: Solution, level: float, request: Request
) -> tuple[float, float]:
    """The program's first variables make up x, and its objective becomes one more linear row."""
    if isinstance(problem, ConicProblem):
        conic, names = problem, list(problem.variables)
    else:
        conic = from_cvxpy((program := formulate(problem)).to_cvxpy())
        names = [each.name() for each in program.variables.values()]
    columns = np.concatenate([np.ravel(conic.variables.get(name, -1)) for name in names])
    c = np.bincount(columns[: len(weights)] + 1, weights, len(conic.c) + 1)[1:]  # -1 is no column
    centre = float(weights @ ours.x.ravel()[: len(weights)])
    A, at, sign = conic.A.tocoo(), conic.cones["zero"], -1.0 if conic.maximize else 1.0
    entries = {
        "rows": np.r_[A.row + (A.row >= at), np.full(len(c), at)],
        "columns": np.r_[A.col, : len(c)],
        "values": np.r_[A.data, sign * conic.c],
    }
    b = np.insert(conic.b, at, (Ball(level) - sign * conic.offset).high)
    cones = {**conic.cones, "nonneg": conic.cones["nonneg"] + 1}
    try:
        thin = ConicProblem(entries, b, c, cones=cones, offset=-centre, maximize=True)
        known = solve_quietly(thin, "exact", replace(request, tol=_SLACK / 2)).certificate
    except UnboundedError:
        return math.inf, math.inf
    assert known is not None
    proved = (Ball(known.upper) + centre).high if known.upper < math.inf else math.inf
    return centre + max(known.lower, 0), proved
