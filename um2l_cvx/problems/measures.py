"""Linear maps from a metric, or from its weights, to the numbers that a fit charges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import distinct_pairs, pair_differences
from um2l_cvx.problems.composite import Measure
from um2l_cvx.problems.definite import Factor
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import Ball

_BLOCK = 256  # terms in one product of an adjoint, since its radius grows with their number


def _in_blocks(terms: IntArray) -> Iterator[IntArray]:
    return (terms[start : start + _BLOCK] for start in in_turn(range(0, len(terms), _BLOCK)))


class Scatter(NamedTuple):
    """sum weights zz' over the pairs' differences z. Rounding it would lose half the digits, so
    each penalty forms it in its own coordinates."""

    pairs: IntArray
    weights: Array
    differences: Array  # each rounded once


@dataclass(frozen=True, eq=False)
class Distances(Measure):
    """d_M of each pair."""

    X: Array
    pairs: IntArray

    @cached_property
    def points(self) -> Points:
        return Points.of(self.X, self.pairs)

    @cached_property
    def differences(self) -> Array:
        return pair_differences(self.X, self.pairs)

    def __call__(self, point: Metric | Factor) -> Ball:
        if isinstance(point, Metric):
            (low,), (high,) = self.points.measure([point], self.pairs)
            return Ball.between(low, high)
        return (Ball.rounded(self.differences) @ point.L).squared_norms() * Ball(1.0, point.spread)

    def adjoint(self, slopes: Ball) -> Scatter:
        """No distance is negative, so higher weights can only raise a conjugate."""
        return Scatter(self.pairs, slopes.high, self.differences)


@dataclass(frozen=True, eq=False)
class Entries(Measure):
    """The entries of a definite M."""

    def __call__(self, point: Factor) -> Ball:
        return Ball(point.M)

    def adjoint(self, slopes: Ball) -> Ball:
        return slopes


@dataclass(frozen=True, eq=False)
class BasisLeads(Measure):
    """d_M(anchor, far) - d_M(anchor, near), for M = sum_b w_b v_b v_b' over the rows of a basis."""

    X: Array
    triplets: IntArray
    basis: Array

    @cached_property
    def sides(self) -> tuple[IntArray, IntArray, IntArray]:
        """The distinct pairs, and each triplet's near and far position among them."""
        anchors, others = np.tile(self.triplets[:, 0], 2), self.triplets[:, 1:].T.ravel()
        pairs, position = distinct_pairs(anchors, others)
        near, far = position.reshape(2, -1)
        return pairs, near, far

    def _squares(self, pairs: IntArray, V: Array) -> Ball:
        """(v'z)² for each pair's difference z, and each row v of V."""
        return (Ball.rounded(pair_differences(self.X, pairs)) @ V.T).square()

    def __call__(self, point: Array) -> Ball:
        (pairs, near, far), V, w = self.sides, self.basis[point != 0], point[point != 0]
        parts = blocks(len(pairs), max(V.shape), entries=2**15)
        distances = Ball.joined([self._squares(pairs[part], V) @ w for part in parts])
        return distances[far] - distances[near]

    def adjoint(self, slopes: Ball) -> Ball:
        pairs, near, far = self.sides
        weights = slopes.sum_by(far, len(pairs)) - slopes.sum_by(near, len(pairs))
        parts = _in_blocks(np.flatnonzero(weights.radius))
        gains = (weights[part] @ self._squares(pairs[part], self.basis) for part in parts)
        return sum(gains, Ball(np.zeros(len(self.basis))))


def unit_rows(X: Array) -> Ball:
    """Each row over its length. A zero row stays zero."""
    rows = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])  # exact
    lengths = (Ball(rows).squared_norms() + 1.0 * ~rows.any(axis=1)).sqrt()
    return Ball(rows) / lengths[:, None]


@dataclass(frozen=True, eq=False)
class SimilarityLeads(Measure):
    """s(anchor, near) - s(anchor, far), for s(i, j) = x_i' W x_j, or that over ‖x_i‖ ‖x_j‖."""

    X: Array
    triplets: IntArray
    normalize: bool

    @cached_property
    def rows(self) -> Ball:
        return unit_rows(self.X) if self.normalize else Ball(self.X)

    def _differences(self, triplets: IntArray) -> Ball:
        return self.rows[triplets[:, 1]] - self.rows[triplets[:, 2]]

    def __call__(self, point: Array) -> Ball:
        mapped = self.rows @ point
        parts = (self.triplets[at] for at in blocks(len(self.triplets), len(point), entries=2**14))
        return Ball.joined([mapped[part[:, 0]].dot_rows(self._differences(part)) for part in parts])

    def adjoint(self, slopes: Ball) -> Ball:
        S = Ball(np.zeros((self.X.shape[1],) * 2))
        for part in _in_blocks(np.flatnonzero(slopes.mid)):
            triplets = self.triplets[part]
            S += (self.rows[triplets[:, 0]].T * slopes[part]) @ self._differences(triplets)
        return S
