"""A matrix of floats beside an exactly PSD matrix that is next to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.problems.rounding import UNIT, gamma, split_product


@dataclass(frozen=True, eq=False)
class Metric:
    """M, and an L with |M - L L'|_ij <= defect root_i root_j, where M_ii <= root_i².

    A rounded M is seldom exactly PSD, but L L' is. A score that covers both is the score of the
    point that is returned, and also bounds the optimum. The defect is measured, so it does not
    matter how L was found. If a constraint needs L L' to be scaled, by at most the fraction
    ``stretch``, the score covers that point too.
    """

    M: Array
    L: Array
    root: Array
    defect: float
    stretch: float = 0.0
    balance: float = UNIT  # any positive number is valid; see ``absolute``

    @classmethod
    def of(cls, M: Array, most: int | None = None, face: Array | None = None) -> Self:
        """For a symmetric M that is PSD up to rounding. L has at ``most`` that many columns, which
        are brought into the span of any ``face``: rounding turns a short one well out of it."""
        root = np.sqrt(np.abs(M.diagonal())) * (1 + 2 * UNIT)
        if not root.all():  # a row with a zero diagonal is zero too, in a repaired matrix
            root = np.where(root > 0, root, np.sqrt(np.abs(M).max(axis=0)))
        inverse = 1 / np.where(root > 0, root, 1.0)
        scaled = M * inverse * inverse[:, None]
        factor, order, rank, _ = lapack.dpstrf(scaled, lower=True, tol=4 * EPS * len(M) ** 0.5)
        rank = min(rank, most or rank)
        L = np.empty((len(M), rank))
        L[order - 1] = np.tril(factor[:, :rank])
        L *= root[:, None]
        if face is not None:
            inner = face.T @ L
            weights = inverse[:, None]
            inner += np.linalg.lstsq(face * weights, (L - face @ inner) * weights)[0]
            L = face @ inner * (root > 0)[:, None]
        head, tail, slip = split_product(L, L.T)
        first = M - head
        residual = np.abs(first - tail) + UNIT * np.abs(first)  # each subtraction rounds once
        defect = float((residual * inverse * inverse[:, None]).max())
        return cls(M, L, root, 1.01 * (defect + slip * (1 + defect)))

    @classmethod
    def of_factor(cls, L: Array, stretch: float = 0.0) -> Self:
        """For the rounded product L L', which is not formed: whatever reads M gets NaN."""
        d, rank = L.shape
        root = np.linalg.norm(L, axis=1) * (1 + gamma(rank + 3))
        unformed = np.broadcast_to(np.nan, (d, d))
        return cls(unformed, L, root, gamma(rank + 1), stretch, max(UNIT, gamma(d) / 100))

    @property
    def absolute(self) -> float:
        """a, where a distance ‖L'z‖² that is computed as d is within a t² + b d of both z'Mz and
        the exact ‖L'z‖², for t = |z|'root.

        M and L L' differ by at most defect t² on z. With g = gamma(d + 2), the computed L'z is off
        by at most g t in norm, so its square is off by 2 g t sqrt(d) <= c t² + (g² / c) d, for
        c = ``balance``.
        """
        return 1.01 * (self.defect + self.balance) * (1 + self.defect)

    @property
    def relative(self) -> float:
        """b, which also covers the sum of squares and ``stretch``."""
        growth = gamma(len(self.M) + 2)
        return 1.01 * (growth**2 / self.balance + 2 * growth + self.stretch)

    def enclose(self, computed: Array, t: Array) -> tuple[Array, Array]:
        """The least and the most that distances can be, given their computed values and t."""
        error = self.absolute * t * t + self.relative * computed
        return computed - error, computed + error

    @property
    def distance_from_cone(self) -> float:
        """A bound on the Frobenius norm, and on the trace, of M less the PSD matrix next to it."""
        return 1.01 * (self.defect + self.stretch) * float(self.root @ self.root)
