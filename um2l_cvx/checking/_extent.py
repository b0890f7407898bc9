"""``extent``: how far a linear function can move among the points that are nearly optimal."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number
from um2l_cvx._base.errors import ConvergenceWarning, InputError, UnboundedError, warn
from um2l_cvx._base.solution import ZERO_TOL
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._conic import ConicProblem, as_problem, from_cvxpy
from um2l_cvx._solve import formulate, make_request, solve_quietly, usual_solver
from um2l_cvx.checking._hints import with_impostors
from um2l_cvx.problems import LMNNProblem, Problem
from um2l_cvx.problems.ball import Ball

_SLACK = 0.02  # the share of its distance from our point by which an end may overshoot
_REACH = 0.2  # of a margin: impostors this far beyond it at the optimum are kept in the program


def extent(problem: Problem, A: Any, *, tol: float = 1e-6) -> tuple[float, float]:
    """Bounds (low, high) on sum(A * x), over every x that is within ``tol`` of the optimum.

    Each end is the certified bound of a conic program: the problem as ``formulate`` states it, with
    the objective turned into a constraint. As in ``from_cvxpy``, its floats are taken as exact. An
    end is infinite if there is no limit, and also, with a warning, if none could be proved.

    Args:
        problem: A convex problem of this package, or a ``cvxpy.Problem``.
        A: Of the shape of x. ``np.outer(z, z)`` gives the squared distance along a difference z.
            For a program with several variables, a dict of such arrays by their names.
        tol: The relative distance from the optimum that still counts as optimal.
    """
    problem, tol = as_problem(problem), as_number(tol, "tol", high=1.0)
    problem.require_convex("extent")
    weights = _weights(problem, A)
    found = solve_quietly(problem, usual_solver(problem), make_request(problem, tol=tol / 100))
    assert found.certificate is not None
    room = max(tol * abs(found.objective), ZERO_TOL * problem.zero_scale * found.certificate.zero)
    level = Ball(-found.objective if problem.maximize else found.objective) + Ball.rounded(room)

    conic, variables = _stated(problem, found.x)
    columns = np.concatenate([each.ravel() for each in variables])[: len(weights)]
    c = np.bincount(columns + 1, weights, len(conic.c) + 1)[1:]  # -1 marks an entry that is zero
    centre = float(weights @ found.x.ravel()[: len(weights)])
    (low, inner_low), (high, inner_high) = (
        _least(conic, sign * c, sign * centre, level) for sign in (1, -1)
    )
    if (inner_low - low) + (inner_high - high) > 0.1 * -(inner_low + inner_high):
        warn("The extent holds, but could not be shown to be tight.", ConvergenceWarning)
    return low, -high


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


def _stated(problem: Problem, x: Array) -> tuple[ConicProblem, list[IntArray]]:
    """A conic program, and the columns of its variables, of which the first make up x. Leaving out
    distant impostors can only widen the extent."""
    if isinstance(problem, ConicProblem):
        return problem, list(problem.variables.values())
    if isinstance(problem, LMNNProblem) and problem.triplets is None:
        keys = problem.margins.scan(problem.stack(x), _REACH, 2**22)[1].keys
        problem = with_impostors(problem, *np.divmod(keys, len(problem.X)))
    program = formulate(problem)
    conic, names = from_cvxpy(program.to_cvxpy()), (v.name() for v in program.variables.values())
    return conic, [conic.variables[name] for name in names if name in conic.variables]


def _least(conic: ConicProblem, c: Array, centre: float, level: Ball) -> tuple[float, float]:
    """Bounds on the least c'v whose cost is within the level. The cost is one more linear row."""
    given, at, sign = conic.arguments(), conic.cones["zero"], -1.0 if conic.maximize else 1.0
    A, used = given["A"], np.flatnonzero(conic.c)
    entries = {
        "rows": np.r_[A["rows"] + (A["rows"] >= at), np.full(len(used), at)],
        "columns": np.r_[A["columns"], used],
        "values": np.r_[A["values"], sign * conic.c[used]],
    }
    b = np.insert(conic.b, at, (level - sign * conic.offset).high)
    cones = {**conic.cones, "nonneg": conic.cones["nonneg"] + 1}
    try:
        thin = ConicProblem(entries, b, c, cones=cones, offset=-centre)
        known = solve_quietly(thin, "exact", make_request(thin, tol=_SLACK)).certificate
    except UnboundedError:
        return -math.inf, -math.inf
    assert known is not None
    return float((Ball(known.lower) + centre).low), known.upper + centre
