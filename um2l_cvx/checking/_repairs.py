"""How far a repair moves the objective.

A problem scores feasible points only, and clips what a small infeasibility would gain. Here the
formulas are applied to the candidate as it was given, negative squared distances and all.
"""

from functools import singledispatch

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._conic import ConicProblem
from um2l_cvx._numerics.linalg import quadratic_forms, symmetrize
from um2l_cvx.problems import ITMLProblem, MMCProblem, Problem
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.dml_eig import DMLEigProblem
from um2l_cvx.problems.models.lsml import LSMLProblem
from um2l_cvx.problems.models.scml import SCMLProblem


def repair_shift(problem: Problem, given: Array, repaired: Array) -> float:
    """The size of the change in the objective between the two points."""
    return 0.0 if np.array_equal(given, repaired) else abs(_change(problem, given, repaired))


@singledispatch
def _change(problem: Problem, given: Array, repaired: Array) -> float:
    before, after = problem.value(given), problem.value(repaired)
    return 0.0 if before == after else after - before


@_change.register
def _(problem: ConicProblem, given: Array, repaired: Array) -> float:
    return problem.unchecked_value(repaired) - problem.unchecked_value(given)


@_change.register
def _(problem: ITMLProblem | LSMLProblem, given: Array, repaired: Array) -> float:
    return _change.dispatch(object)(problem, symmetrize(given), repaired)


@_change.register
def _(problem: WeightedSVM, given: Array, repaired: Array) -> float:
    # With a negative weight the kernel may be indefinite, so measure the same step the other way.
    return problem.value(np.abs(given)) - problem.value(repaired)


@_change.register
def _(problem: MMCProblem, given: Array, repaired: Array) -> float:
    before, after = (quadratic_forms(problem.far, M) for M in (given, repaired))
    if problem.form == "sqrt":
        before, after = np.sqrt(np.maximum([before, after], 0))
    return float(np.sum(after - before))


@_change.register
def _(problem: DMLEigProblem, given: Array, repaired: Array) -> float:
    before, after = (quadratic_forms(problem.far, M).min() for M in (given, repaired))
    return float(after - before)


@_change.register
def _(problem: SCMLProblem, given: Array, repaired: Array) -> float:
    Z = problem.X[problem.pairs[:, 0]] - problem.X[problem.pairs[:, 1]]

    def value(w: Array) -> float:
        distances = quadratic_forms(Z, problem.metric(w))
        losses = np.maximum(1 + distances[problem.near] - distances[problem.far], 0)
        return float(losses.mean() + problem.lam * w.sum())

    return value(repaired) - value(given)


@_change.register
def _(problem: MarginProblem, given: Array, repaired: Array) -> float:
    margins = problem.margins
    source, points, fit = margins.comparisons, margins.points, margins.fit
    if not isinstance(source, Listed):  # a repair this small reaches no other impostor
        rows = source.rows(margins.scan(problem.stack(repaired), reach=0.1, limit=2**21)[1].keys)
        fit = margins.fit_of(rows.keys)

    def value(M: Array) -> float:
        if isinstance(source, Listed):
            distances = points.distances(symmetrize(M), source.pairs)
            lead = source.far.values(distances) - source.near.values(distances)
        else:
            lead = rows.margins(points, symmetrize(M))
        return fit.scale * fit.total(fit.margin - lead) + margins.penalty(M)

    return value(problem.stack(repaired)) - value(problem.stack(given))
