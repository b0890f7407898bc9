"""``explain``: what the multipliers say about an optimum."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted, warn
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._solve import make_request, solve, solve_quietly, usual_solver
from um2l_cvx.checking._candidates import read_candidate
from um2l_cvx.problems import Problem, UM2LProblem, fits
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.margins.problem import MarginProblem

if TYPE_CHECKING:
    import pandas as pd

_SHARP, _ROUGH = 1e-8, 1e-3  # gaps: the one that is sought, and one at which slopes are in doubt
_SECONDS = 5.0  # at least, for sharpening a solution; more if it took longer itself
_FAINT = 1e-3  # solvers disagree on slopes below this
#: The objective has kinks in these options, but a bound is linear in them. With the others, it is
#: the objective that is linear.
_SHIFTS = "margin", "threshold"
_COLUMNS = {2: ["first", "second"], 3: ["anchor", "near", "far"], 4: ["a", "b", "c", "d"]}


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
