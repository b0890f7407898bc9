"""The part of the PSD cone in which a metric must lie."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx._numerics.linalg import EPS, gram_factor, symmetrize
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.rounding import gamma

_OFF_FACE = 1e-13  # the defect that is charged for moving a factor onto a slanted face


@dataclass(frozen=True, eq=False)
class Support:
    """M is zero in the ``excluded`` rows and columns, is diagonal if asked, and is Q N Q' if there
    is a Q: orthonormal columns that span a face which no choice of features describes."""

    excluded: BoolArray | None = None
    diagonal: bool = False
    Q: Array | None = None

    @property
    def is_whole(self) -> bool:
        return self.excluded is None and not self.diagonal and self.Q is None

    def without(self, columns: BoolArray) -> "Support":
        excluded = columns if self.excluded is None else columns | self.excluded
        return replace(self, excluded=excluded if excluded.any() else None)

    def mask(self, A: Array) -> Array:
        """A, with zeros where M has them. That changes no <A, M>."""
        if self.excluded is not None:
            A = A * np.outer(~self.excluded, ~self.excluded)
        return np.diag(A.diagonal()) if self.diagonal else A

    def basis(self, d: int) -> Array:
        """Orthonormal columns that span the support."""
        Q = np.eye(d) if self.Q is None else self.Q
        return Q if self.excluded is None else Q[:, ~Q[self.excluded].any(axis=0)]

    def reduce(self, A: Array) -> Array:
        """A matrix that is PSD only if <A, M> >= 0 on the whole support."""
        if self.is_whole:
            return A
        A = self.mask(A)
        if self.Q is None:
            return A
        sizes = np.abs(self.Q)
        slop = gamma(2 * len(A) + 4) * (sizes.T @ (np.abs(A) @ sizes.sum(axis=1)))
        return symmetrize(self.Q.T @ A @ self.Q) - np.diag(slop)

    def eigh(self, A: Array) -> tuple[Array, Array]:
        """The eigenvalues of A on the support, and its eigenvectors there."""
        if self.is_whole:
            return np.linalg.eigh(A)
        Q = self.basis(len(A))
        if self.diagonal:
            return A.diagonal() @ Q, Q
        values, vectors = np.linalg.eigh(Q.T @ A @ Q)
        return values, Q @ vectors

    def repair(self, M: Array, onto: Callable[[Array, Array], Array] | None = None) -> Array:
        """For a PSD M. ``onto(Q, L)`` takes a factor into the span of Q, by default at right
        angles."""
        M = self.mask(M)
        if self.Q is None:
            return M
        Q, root = self.Q, np.sqrt(np.abs(M.diagonal()))
        sizes = np.outer(np.abs(Q) @ (np.abs(Q).T @ root), root)  # in each column's own units
        if (np.abs(M - Q @ (Q.T @ M)) <= 8 * len(M) * EPS * sizes).all():
            return M
        L = Q @ (Q.T @ gram_factor(M)) if onto is None else onto(Q, gram_factor(M))
        return L @ L.T

    def settle(self, metric: Metric) -> Metric:
        """The metric of a repaired matrix, widened to cover a PSD matrix exactly on the support.

        Zeros are exact already. On a face, the factor moves to Q (Q'L), each row by at most e_i,
        and then entry (i, j) moves by less than c (root_i + e_i / c)(root_j + e_j / c), for any c.
        """
        if self.Q is None:
            return metric
        inner = self.Q.T @ metric.L
        error = np.abs(metric.L - self.Q @ inner) + gamma(len(inner) + 1) * np.abs(self.Q) @ np.abs(
            inner
        )
        root = metric.root + 1.01 * np.linalg.norm(error, axis=1) / _OFF_FACE
        return replace(metric, root=root, defect=metric.defect + 1.01 * _OFF_FACE)


WHOLE = Support()
