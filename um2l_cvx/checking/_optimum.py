"""What an optimum tells: ``explain`` reads its multipliers, and ``extent`` bounds its freedom."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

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
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._conic import ConicProblem, as_problem, from_cvxpy
from um2l_cvx._run import Request
from um2l_cvx._solve import formulate, make_request, solve, solve_quietly, usual_solver
from um2l_cvx.checking._candidates import read_candidate
from um2l_cvx.problems import LinearConstraint, Problem, UM2LProblem, fits
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.rounding import Ball

if TYPE_CHECKING:
    import pandas as pd

_SHARP, _ROUGH = 1e-8, 1e-3  # gaps: the one that is sought, and one at which slopes are in doubt
_SECONDS = 5.0  # at least, for sharpening a solution; more if it took longer itself
_FAINT = 1e-3  # solvers disagree on slopes below this
#: The objective has kinks in these options, but a bound is linear in them. With the others, it is
#: the objective that is linear.
_SHIFTS = "margin", "threshold"
_COLUMNS = {2: ["first", "second"], 3: ["anchor", "near", "far"], 4: ["a", "b", "c", "d"]}
_SLACK = 0.04  # the share of its distance from our point by which an end may overshoot
_SOLVES = 30  # the most for one end
_ENDLESS = 1e9  # times the size of the function's terms at our point


@dataclass(frozen=True, eq=False)
class Explanation:
    """What holds an optimum in place, and how it would move.

    Attributes:
        support: The comparisons that have a slope, the steepest first. The columns are their row
            numbers; the ``slope`` of the loss, times any weight; and the ``shortfall`` by which
            they miss their margin, which is NaN in a model without one.
        row_scores: For each row of X, the summed slopes of the triplets that it anchors, or of the
            pairs or quadruplets that it is in. A row with a wrong label tends to score highest.
        derivatives: Of the optimum, in each option that is one real number.
    """

    support: "pd.DataFrame" = field(repr=False)
    row_scores: Array = field(repr=False)
    derivatives: dict[str, float]


def explain(problem: Problem, solution: Any = None) -> Explanation:
    """The comparisons that matter, the rows that cause them, and the price of each option.

    A non-convex UM²L problem is explained under the assignments of the given point.

    Args:
        problem: One that learns from comparisons: any but the kernel models and PLML's weights.
        solution: A ``Solution``, or any candidate of ``verify``. It is only a start, from which the
            problem is solved more closely, since slopes settle later than the objective does.
    """
    import pandas as pd

    if not isinstance(problem, MarginProblem | CompositeProblem):
        raise InputError(f"explain needs a problem with comparisons, not {type(problem).__name__}.")
    solution = solve(problem, usual_solver(problem)) if solution is None else solution
    start = read_candidate(problem, solution)
    if isinstance(problem, UM2LProblem) and (sides := problem.non_convex_sides):
        chosen = dict(zip(("near", "far"), problem.assign(start.x), strict=True))
        problem = problem.fix(**{side: chosen[side] for side in sides})
    problem.require_convex("An explanation")
    seconds = max(_SECONDS, getattr(getattr(solution, "solution_", solution), "elapsed", 0.0))
    request = make_request(problem, tol=_SHARP, init=start.x, max_time=seconds)
    request = replace(request, multipliers=start.multipliers or None)
    found = solve_quietly(problem, usual_solver(problem), request)
    known = found.certificate
    assert known is not None
    if not known.within(_ROUGH):
        warn(f"The gap is {known.relative_gap:.1e}, so the slopes are rough.", ConvergenceWarning)

    read = _margin_slopes if isinstance(problem, MarginProblem) else _composite_slopes
    rows, slope, shortfall = read(problem, found.x, known.multipliers)
    steep = np.flatnonzero(slope > _FAINT * min(slope.max(initial=0), 1))
    steep = steep[np.lexsort((-shortfall[steep], -slope[steep].round(6)))]
    rows, slope = rows[steep], slope[steep]
    support = pd.DataFrame(rows, columns=_COLUMNS[rows.shape[1]])
    blamed = rows[:, :1] if rows.shape[1] == 3 else rows
    n = len(problem.X) if hasattr(problem, "X") else problem.shape[0]
    return Explanation(
        support.assign(slope=slope, shortfall=shortfall[steep]),
        np.bincount(blamed.ravel(), slope.repeat(blamed.shape[1]), n).astype(float),
        _derivatives(problem, found.x, known.multipliers),
    )


def _margin_slopes(problem: Any, x: Array, dual: Multipliers) -> tuple[IntArray, Array, Array]:
    """A comparison that chooses among the metrics has a row for each choice."""
    margins, (keys, alpha, _) = problem.margins, problem.margins.unpack(dual)
    source, fit, M = margins.comparisons, margins.fit_of(keys), problem.stack(x)
    shortfall = fit.margin - source.rows(keys).margins(margins.points, M)
    if fit.signs is not None:
        shortfall -= fit.signs * margins.threshold(M)
    which, first = np.unique(keys // source.width, return_index=True)
    if source.listed:
        name = next(each for each in ("triplets", "comparisons", "pairs") if hasattr(problem, each))
        rows = getattr(problem, name)[which]
    else:
        rows = np.column_stack([problem.targets[which // source.n], which % source.n])
    return rows, np.add.reduceat(fit.weigh(alpha), first), np.maximum.reduceat(shortfall, first)


def _composite_slopes(problem: Any, x: Array, dual: Multipliers) -> tuple[IntArray, Array, Array]:
    measure, fit, penalty = problem.terms.measure, problem.terms.fit, problem.terms.penalty
    if isinstance(fit, fits.AbsoluteValues):  # SDML charges each pair alike, in its other term
        return penalty.pairs, np.abs(penalty.weights), np.full(len(penalty.pairs), np.nan)
    rows = measure.triplets if hasattr(measure, "triplets") else measure.pairs
    m, alpha = measure(problem.terms.cone.enclose(x)).mid, dual.get(fit.multiplier, fit.centre())
    match fit:
        case fits.MeanHinge():
            return rows, alpha, 1 - m
        case fits.Slacks():
            return rows, alpha, fit.signs * (m - fit.bounds)
        case fits.Residuals():
            near, far = np.sqrt(np.abs(m)).reshape(2, -1)
            return np.hstack(np.split(rows, 2)), fit.weights * alpha, near - far
        case fits.Minimum():
            return rows, alpha / alpha.sum(), m.min() - m
        case fits.Roots():
            alpha = np.divide(0.5, np.sqrt(np.abs(m)), out=0 * m, where=m > 0)
    return rows, alpha, np.full(len(m), np.nan)


def _derivatives(problem: Problem, x: Array, dual: Multipliers) -> dict[str, float]:
    """The optimum lies between the objective at x and the bound of the multipliers, and touches
    both. So it has the derivative of whichever is linear in the option, and a chord gives that."""
    found = {}
    for name, value in problem.arguments().items():
        if isinstance(value, float):
            step = -1e-4 * value or 1e-4
            with muted(DataWarning):  # the problem itself has given any
                both = problem, problem.replace(**{name: value + step})
            here, there = (p.bound(dual)[0] if name in _SHIFTS else p.value(x) for p in both)
            found[name] = (there - here) / step + 0.0
    return found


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
