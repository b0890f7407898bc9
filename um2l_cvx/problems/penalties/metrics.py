"""The regulariser of a margin problem: a penalty on each of a stack of metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._base.workers import in_turn
from um2l_cvx.problems.ball import Ball
from um2l_cvx.problems.composite import Conjugate, Regulariser
from um2l_cvx.problems.cone import WHOLE, Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Constraint, DataTerm, PenaltyTerm
from um2l_cvx.problems.penalties.covers import dominates, propose
from um2l_cvx.problems.penalties.norms import Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.whitened import Whitened, keep_columns

#: S is computed again, more sharply, if its allowance may cost this share of the bound.
_NOTICEABLE = 1e-9


class Scatters(NamedTuple):
    """For each metric, S = sum weights zz' over some pairs, and a first witness for its cover."""

    pairs: Sequence[IntArray]
    weights: Sequence[Array]
    witnesses: Sequence[Witness]
    gain: float  # roughly the bound, which says how sharp S must be
    summed: Array | None = None  # more of a lone metric's S, in its ``basis``


@dataclass(frozen=True, eq=False)
class MetricPenalties(Regulariser):
    """sum_k g_k(M_k), for metrics on the support. ``near_pairs(k)`` are those that the fit keeps
    metric k from parting."""

    terms: tuple[PenaltyTerm, ...]
    points: Points
    support: Support
    near_pairs: Callable[[int], IntArray]

    def constraints(self, k: int) -> list[Constraint]:
        return [part for part in self.terms[k].parts if isinstance(part, Constraint)]

    def settle(self, point: Sequence[Metric]) -> list[Metric]:
        metrics = [self.support.settle(metric) for metric in point]
        for k in range(len(metrics)):
            for constraint in self.constraints(k):
                metrics[k] = constraint.settle(metrics[k])
        return metrics

    def value(self, point: Sequence[Metric]) -> Ball:
        both = zip(self.terms, point, strict=True)
        return sum((g.score(metric) for g, metric in both), Ball(0.0))

    @cached_property
    def whitened(self) -> dict[int, Whitened | None]:
        """The coordinates of each metric whose penalty may be blind to some direction."""
        views = {}
        for k, penalty in enumerate(self.terms):
            each = [seen for part in penalty.parts if (seen := part.seen()) is not None]
            if len(each) == len(penalty.parts):
                matrices = [A for seen in each for A in seen]
                views[k] = self._view(penalty, matrices, self.near_pairs(k))
        return views

    def _view(self, penalty: PenaltyTerm, seen: list[Array], near: IntArray) -> Whitened | None:
        support, d = self.support, self.points.d
        # The points are zero in excluded columns, so a term that sees only them needs no more care.
        handled = support.is_whole or not (support.diagonal or support.Q is not None or seen)
        if isinstance(penalty, DataTerm) and handled:
            return penalty.whiten(self.points, near)
        Q = support.basis(d)  # leaving a column out must not lead off the support
        paid = penalty.gradient(np.zeros((d, d)))
        return keep_columns(self.points, near, [*seen, np.eye(d) - Q @ Q.T], paid, support.diagonal)

    def conjugate(self, S: Scatters) -> Conjugate:
        """The multipliers shrink until each penalty has a cover of its S_k at a finite cost."""
        if None in self.whitened.values():
            return Conjugate(math.inf)
        sums = [self._matrix(k, S) for k in in_turn(range(len(self.terms)))]
        if not all(np.isfinite(A).all() for _, A, _ in sums):
            return Conjugate(math.inf)
        both = in_turn(zip(sums, S.witnesses, strict=True))
        proposals = [propose(g.parts, A, witness, support) for (g, A, support), witness in both]
        if not (scale := 1 / max(1.0, *(needed for needed, _ in proposals))) > 0:
            return Conjugate(math.inf)
        witnesses = [{name: W * scale for name, W in each.items()} for _, each in proposals]
        cost = Ball(0.0)
        for (penalty, A, support), witness in zip(sums, witnesses, strict=True):
            cover = penalty.cover(witness, len(A))
            if not (cover.cost < math.inf and dominates(cover, A * scale, support)):
                return Conjugate(math.inf)
            cost += cover.cost
        return Conjugate(cost.high, scale, witnesses)

    def basis(self, k: int) -> Array | None:
        """In which S_k is judged, unless that is the caller's columns."""
        view = self.whitened.get(k)
        return view.basis if view and not view.is_plain else None

    def _matrix(self, k: int, S: Scatters) -> tuple[PenaltyTerm, Array, Support]:
        """The penalty that judges S_k, a matrix above S_k despite rounding, and where M may lie."""
        penalty, support, view = self.terms[k], self.support, self.whitened.get(k)
        if view and view.is_plain:
            support = support.without(view.left_out)
        elif view:
            penalty, support = Trace(view.costs), WHOLE
        A, allowance = self.points.scatter(S.pairs[k], S.weights[k], basis := self.basis(k))
        if basis is None and (allowance > _NOTICEABLE * S.gain * penalty.ridge(S.gain)).any():
            A, allowance = self.points.scatter(S.pairs[k], S.weights[k], sharp=True)
        A.flat[:: len(A) + 1] += allowance
        return penalty, A if S.summed is None else A + S.summed, support
