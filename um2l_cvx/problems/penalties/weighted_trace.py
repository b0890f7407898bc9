"""tr(M B), for a B that the caller gives."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.checks import as_psd
from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._numerics.linalg import EPS, gram_factor, is_psd
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import COVER_ROUNDINGS, Cover, DataTerm
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import gamma
from um2l_cvx.problems.whitened import Whitened, whiten_matrix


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

    def score(self, metric: Metric) -> Score:
        """Each entry of M, and each of the d² products, is off by a share of root_i root_j."""
        size = self.lam * float(metric.root @ np.abs(self.B) @ metric.root)
        error = 1.01 * (metric.defect + metric.stretch + gamma(2 * len(self.B) + 3)) * size
        return Score(max(self.value(metric.M) + error, 0.0), 2 * error)

    def cover(self, witness: Witness, d: int) -> Cover:
        """|B_ij| <= sqrt(B_ii B_jj), so d times the diagonal is above any share of B's entries."""
        B = self.lam * self.B
        return Cover(B, gamma(COVER_ROUNDINGS) * d * B.diagonal(), 0.0)

    def seen(self) -> list[Array]:
        return [self.B]

    def whiten(self, points: Points, near: IntArray) -> Whitened | None:
        return whiten_matrix(points, near, self.B, self.lam)

    def value(self, M: Array) -> float:
        return self.lam * float((self.B * M).sum(axis=1).sum())

    def gradient(self, M: Array) -> Array:
        return self.lam * self.B

    def ridge(self, share: float) -> Array:
        return self.lam * self.B.diagonal() / share
