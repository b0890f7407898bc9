"""Penalties tr(M B), for a B that comes from the data or from the caller."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from um2l_cvx._base.checks import as_psd
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import EPS, gram_factor, is_psd
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import DataTerm
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import Ball, gamma
from um2l_cvx.problems.whitened import Whitened, whiten_matrix, whiten_pairs


@dataclass(frozen=True, eq=False)
class Pull(DataTerm):
    """weight * sum shares d_M over the pairs, which are the problem's near pairs. It is scored from
    their differences, since their scatter B, once rounded, has lost half the digits."""

    points: Points
    pairs: IntArray
    weight: float  # rounded once, unless there are shares
    sharp: bool = True  # whether B is worth computing with more care, for a bound that reads it
    shares: Array | None = None  # not negative

    def score(self, metric: Metric) -> Ball:
        (low,), (high,) = self.points.measure([metric], self.pairs)
        distances = Ball.between(low, high)
        total = (distances if self.shares is None else distances * self.shares).sum()
        return total * Ball.rounded(self.weight)

    def score_matrix(self, M: Array) -> Ball:
        """A quicker and rougher enclosure of tr(M B), for M alone, from the rounded B."""
        B, allowance = self.scatter
        root = np.sqrt(np.abs(M.diagonal()))
        error = gamma(2 * len(M) + 2) * (root @ np.sqrt(B.diagonal())) ** 2 + allowance @ root**2
        return Ball(self.value(M), float(error))

    def seen(self) -> list[Array]:
        return []

    def whiten(self, points: Points, near: IntArray) -> Whitened | None:
        """With shares there are none, so it needs a term beside it that sees every column."""
        return whiten_pairs(self.points, self.pairs, self.weight) if self.shares is None else None

    @cached_property
    def scatter(self) -> tuple[Array, Array]:
        shares = np.ones(len(self.pairs)) if self.shares is None else self.shares
        return self.points.scatter(self.pairs, self.weight * shares, sharp=self.sharp)


@dataclass(frozen=True, eq=False)
class WeightedTrace:
    """The penalty tr(M B), for a positive semidefinite (d, d) matrix B.

    If B has slightly negative eigenvalues, as from single precision, they are removed.
    """

    B: Array

    def __post_init__(self) -> None:
        name = "The B of WeightedTrace"
        B = as_psd(self.B, name)
        if not is_psd(B, slack=8 * len(B) * EPS):
            L = gram_factor(B, rtol=1e-13)
            B = as_psd(L @ L.T, name)
        object.__setattr__(self, "B", B)


@dataclass(frozen=True, eq=False)
class WeightedTraceTerm(DataTerm):
    B: Array
    lam: float

    @property
    def is_nil(self) -> bool:
        return not self.B.diagonal().any()

    def score(self, metric: Metric) -> Ball:
        """Each entry of M, and each of the d² products, is off by a share of root_i root_j."""
        size = self.lam * float(metric.root @ np.abs(self.B) @ metric.root)
        error = 1.01 * (metric.defect + metric.stretch + gamma(2 * len(self.B) + 3)) * size
        return Ball(max(self.value(metric.M), 0.0), error)

    @property
    def scatter(self) -> tuple[Array, float]:
        return self.lam * self.B, 0.0

    def seen(self) -> list[Array]:
        return [self.B]

    def whiten(self, points: Points, near: IntArray) -> Whitened | None:
        return whiten_matrix(points, near, self.B, self.lam)
