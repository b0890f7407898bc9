"""The constraint that some pairs' squared distances add up to at most 1."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.composite import Conjugate, Regulariser
from um2l_cvx.problems.cone import WHOLE, Cone
from um2l_cvx.problems.measures import Scatter
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import least_multiple
from um2l_cvx.problems.penalties.data_terms import Pull
from um2l_cvx.problems.penalties.norms import Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import Ball
from um2l_cvx.problems.whitened import Whitened

_OVERSPENT = 1e-10  # a matrix that may exceed the budget by more than this is scaled down
_CONTRAST = 1e6


@dataclass(frozen=True, eq=False)
class Budget(Regulariser):
    """sum d_M <= 1 over the ``pairs``. The ``others`` are those that the problem measures."""

    X: Array
    pairs: IntArray
    diagonal: bool
    others: IntArray
    is_indicator = True

    @cached_property
    def points(self) -> Points:
        return Points.of(self.X, np.r_[self.pairs, self.others])

    @cached_property
    def _pull(self) -> Pull:
        return Pull(self.points, self.pairs, 1.0, sharp=False)

    @cached_property
    def whitened(self) -> Whitened | None:
        """Coordinates in which the budget is a trace; None if M is diagonal, or there are none."""
        return None if self.diagonal else self._pull.whiten(self.points, self.pairs)

    @cached_property
    def view(self) -> Whitened | None:
        """``whitened``, if the pairs that a free direction parts differ far more along it than any
        other pair. If not, what passes for noise in large rows may be the signal of small ones."""
        view = self.whitened
        if view is None or not (outside := view.subspace.escapes(self.others)).any():
            return view
        columns = view.subspace.redundant.kept
        V = view.subspace.free.directions(len(columns))
        inside, parted = (
            self.points.differences(pairs)[:, columns]
            for pairs in (np.r_[self.pairs, self.others[~outside]], self.others[outside])
        )
        noise = abs(Ball.rounded(inside) @ V).high.max(axis=0)
        return view if (np.abs(parted @ V) > _CONTRAST * noise).any(axis=1).all() else None

    def spent(self, M: Array) -> tuple[float, float]:
        """The least and the most that M itself may spend."""
        rough = self._pull.score_matrix(M)
        is_sharp = 2 * rough.radius < _OVERSPENT
        return (rough if is_sharp else self._pull.score(Metric.of(M))).ends()

    def violation(self, x: Array, cone: Cone) -> float:
        return float(self.spent(cone.repair(x))[0] - 1)

    def repair(self, x: Array, cone: Cone) -> Array:
        for attempt in range(8):  # scaling rounds the entries again, which may spend a little more
            x = cone.repair(x)
            least, most = self.spent(x)
            if most <= 1 + _OVERSPENT:
                break
            x = x / (most + attempt * (most - least))
        return x

    def settle(self, point: Metric) -> Metric:
        return replace(point, stretch=max(self._pull.score(point).high - 1, 0.0))

    def value(self, point: Metric) -> Ball:
        return Ball(0.0)

    def conjugate(self, S: Scatter) -> Conjugate:
        return Conjugate(self._largest_ratio(S))

    def _largest_ratio(self, S: Scatter) -> float:
        """At least lambda_max(S, B), for the pairs' scatter B: the most that the budget can buy."""
        columns, view = (S.weights != 0) @ np.abs(S.differences) > 0, self.view
        if not columns.any():
            return 0.0
        if self.diagonal:
            gains = _column_totals(S.differences, np.maximum(S.weights, 0))
            return float((gains[columns] / self._column_costs[columns]).high.max())
        if view is None or not view.costs.all() or not view.n_paid:
            return math.inf
        if S.weights[view.subspace.escapes(S.pairs)].any() or not view.root[columns].all():
            return math.inf
        H, allowance = self.points.scatter(S.pairs, S.weights, view.basis)
        H.flat[:: len(H) + 1] += allowance
        return least_multiple(Trace(view.costs).cover({}, len(H)), H, WHOLE, at_least=0.0)

    @cached_property
    def _column_costs(self) -> Ball:
        return _column_totals(self.points.differences(self.pairs), np.ones(len(self.pairs)))


def _column_totals(differences: Array, weights: Array) -> Ball:
    """The diagonal of a scatter. No term is negative, so each rounding is relative to the sum."""
    return Ball.rounded(weights @ differences**2, len(weights) + 3)
