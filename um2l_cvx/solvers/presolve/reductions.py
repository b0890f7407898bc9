"""Smaller problems with the same optimum. Their answers are judged again on the original."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from um2l_cvx._base.errors import DataWarning, muted
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.kappa import Kappa
from um2l_cvx.problems.margins.multipliers import NAMES
from um2l_cvx.problems.margins.problem import MarginProblem, metric_penalty
from um2l_cvx.problems.models.lmnn import LMNNProblem
from um2l_cvx.problems.models.pairs import PairProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties import penalty_terms
from um2l_cvx.problems.problem import Problem
from um2l_cvx.problems.twin import Twin, has_twin
from um2l_cvx.solvers.presolve.frames import data_axes

#: From this many columns, a problem with fewer rows is judged without any d × d matrix.
WIDE = 1000
_SPAN_NOTE = "Solved in the {} dimensions that the data span, and judged in all."
DEGENERATE = (
    "This problem is degenerate: a metric of zero costs nothing and calls every pair similar, so "
    "the optimum is one metric that fits the far pairs alone, beside zeros. That convex problem "
    "was solved. Use penalty='identity' or penalty='unit_trace'."
)


@dataclass(frozen=True, eq=False)
class Reduction:
    """An equivalent smaller problem, and the maps between it and the original."""

    problem: Problem
    restrict: Callable[[Array], Array]
    lift: Callable[[Array], Array]
    lift_multipliers: Callable[[Multipliers], Multipliers]
    note: str
    twin: Twin | None = None  # if it carries the answer over, in place of ``lift``


def reduction_of(problem: Problem) -> Reduction | None:
    if isinstance(problem, UM2LProblem):
        return _into_twin(problem) or _into_one_metric(problem) or collapse(problem)
    return _into_twin(problem) if isinstance(problem, LMNNProblem | PairProblem) else None


def _into_twin(problem: MarginProblem) -> Reduction | None:
    margins, points = problem.margins, problem.margins.points
    least = 0 if isinstance(problem, UM2LProblem) else WIDE  # its outer loop judges many points
    if points.d < max(least, len(points.used) + 1) or not has_twin(margins):
        return None
    spare = any(map(margins.fixes_trace, range(len(margins.penalties))))
    if not (axes := data_axes(points, spare=spare)).size:
        return None
    if not (twin := Twin.of(points, axes, spare=spare)).suits(margins):
        return None
    with muted(DataWarning):  # the problem itself has given any warning
        smaller = problem.replace(X=twin.rows)
    return Reduction(
        smaller,
        restrict=lambda x: smaller.make_feasible(axes.T @ x @ axes),
        lift=lambda x: x,
        lift_multipliers=lambda multipliers: multipliers,
        note=_SPAN_NOTE.format(axes.shape[1]),
        twin=twin,
    )


def _into_one_metric(problem: UM2LProblem) -> Reduction | None:
    """A convex problem that is symmetric in the metrics has an optimum with all K equal."""
    K, unfixed = problem.n_metrics, problem.near is None and problem.far is None
    symmetric = isinstance(problem.resolved_kappa, Kappa) and unfixed and problem.shares_penalty
    if K == 1 or not symmetric or not problem.is_convex:
        return None
    near, far = (
        Side(side.pair, weights=np.full((len(side.pair), 1), 1.0 if side.extreme else K))
        for side in problem.sides.values()
    )
    margins = problem.margins
    terms = penalty_terms(problem.penalty_choices[0], K * problem.lam, problem.shape[-1])
    single = replace(
        margins,
        comparisons=Listed(problem.listed.pairs, near, far, 1),
        penalties=(metric_penalty(terms, problem.constraints, margins.support, margins.points),),
    )

    def spread(multipliers: Multipliers) -> Multipliers:
        witnesses = {
            n: np.repeat(W / K, K, axis=0) for n, W in multipliers.items() if n not in NAMES
        }
        return {"alpha": multipliers["alpha"], **witnesses}

    return Reduction(
        MarginProblem(single, problem.cone),
        restrict=lambda x: x.mean(axis=0, keepdims=True),
        lift=lambda x: np.repeat(x, K, axis=0),
        lift_multipliers=spread,
        note=f"The problem is convex and symmetric in its metrics, so {K} equal metrics are "
        "optimal; one was solved for and repeated.",
    )


def collapse(problem: Problem) -> Reduction | None:
    """OVS under a norm is solved by one metric that fits the far pairs, beside metrics of zero."""
    if not isinstance(problem, UM2LProblem) or not problem.collapses:
        return None
    alone = problem.far_pairs_alone
    assert alone is not None
    return Reduction(
        alone,
        restrict=lambda x: x.sum(axis=0, keepdims=True),
        lift=partial(beside_zeros, problem),
        lift_multipliers=lambda multipliers: multipliers,
        note=DEGENERATE,
    )


def beside_zeros(problem: Problem, M: Array) -> Array:
    x = np.zeros(problem.shape)
    x[-1] = M[0]
    return x
