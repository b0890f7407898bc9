"""Where a candidate must lie: cones, each with a test, a repair and an enclosure, and faces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx._numerics.linalg import EPS, gram_factor, is_psd, psd_factor, symmetrize, tame
from um2l_cvx.problems.definite import Factor, definite_factor, is_surely_singular
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.rounding import gamma

_OFF_FACE = 1e-13  # the defect that is charged for moving a factor onto a slanted face


class Cone:
    """The whole space, which each subclass narrows."""

    def infeasibility(self, x: Array, /) -> float:
        """The relative distance from the cone."""
        return 0.0

    def repair(self, x: Array, /) -> Array:
        return x

    def enclose(self, x: Array, /) -> Any:
        """What the terms read of a repaired x, with its rounding; None if it may be outside."""
        return x

    def excludes(self, x: Array, /) -> bool:
        """True only if an x that has no enclosure is outside."""
        return False


@dataclass(frozen=True, eq=False)
class Orthant(Cone):
    """Weights that are not negative. ``effects`` is what a unit of each adds to a distance."""

    effects: Array

    def infeasibility(self, x: Array) -> float:
        effects = x * self.effects
        return float(max(-effects.min(), 0) / max(np.abs(effects).max(), 1e-3))

    def repair(self, x: Array) -> Array:
        return np.maximum(x, 0)

    enclose = repair


class MetricCone(Cone):
    """Measures and repairs a matrix's distance from the cone, in coordinates that whiten the data.

    A raw eigenvalue says little when columns differ in scale: -1e-9 can mean a squared distance
    of -681. After whitening, an eigenvalue is a squared distance between typical points.
    ``unit`` is a squared distance small enough to be noise in an otherwise zero matrix.
    ``X`` holds the rows that the problem uses. Without it the coordinates are taken as they are.
    """

    def __init__(self, X: Array | None, *, unit: float = 1e-3) -> None:
        self._X = X
        self._unit = unit

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """R and its inverse transpose W, with R R' the covariance (made definite): N = R' M R."""
        assert self._X is not None
        centred = tame(self._X)
        spread = centred.std(axis=0)
        live = spread > 0
        spread[~live] = spread[live].min() if live.any() else 1.0
        centred /= spread
        values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
        roots = np.sqrt(np.maximum(values, 1e-6 * max(values[-1], 1.0)))
        return spread[:, None] * vectors * roots, vectors / roots / spread[:, None]

    def _whitened(self, M: Array) -> Array:
        return M if self._X is None else self._roots[0].T @ M @ self._roots[0]

    @staticmethod
    def _holds(M: Array) -> bool:
        return is_psd(M, slack=8 * len(M) * EPS)

    def infeasibility(self, M: Array) -> float:
        """The larger of M's asymmetry and its most negative eigenvalue, relative to its size."""
        if np.array_equal(M, M.T) and self._holds(M):
            return 0.0
        N = self._whitened(M)
        spectrum = np.linalg.eigvalsh(symmetrize(N))
        fault = max(-spectrum[0], np.abs(N - N.T).max() / 2, 0.0)
        return float(fault / max(np.abs(spectrum).max(), self._unit))

    def distance(self, M: Array, other: Array) -> float:
        """How far apart two matrices are, relative to the size of the first."""
        if np.array_equal(M, other):
            return 0.0
        size = float(np.linalg.norm(self._whitened(M), 2))
        return float(np.linalg.norm(self._whitened(M - other), 2)) / max(size, self._unit)

    def onto(self, Q: Array, L: Array) -> Array:
        """The factor in the span of Q that is nearest L, as the data see it."""
        inner = Q.T @ L
        if self._X is not None:
            R = self._roots[0].T
            inner += np.linalg.lstsq(R @ Q, R @ (L - Q @ inner))[0]
        return Q @ inner

    def cut(self, M: Array, rank: int) -> Array:
        """A PSD M without its directions beyond the ``rank`` along which the data vary most."""
        L = gram_factor(M, rtol=16 * len(M) * EPS)
        if L.shape[1] <= rank:
            return M
        seen = L if self._X is None else self._roots[0].T @ L
        if np.count_nonzero(M) == np.count_nonzero(M.diagonal()):  # a diagonal matrix stays one
            weights = M.diagonal() * (1 if self._X is None else (self._roots[0] ** 2).sum(axis=1))
            return M * np.isin(np.arange(len(M)), np.argsort(-weights, kind="stable")[:rank])
        L = L @ np.linalg.svd(seen, full_matrices=False)[2][:rank].T
        return L @ L.T

    def repair(self, M: Array) -> Array:
        M = symmetrize(M)
        if self._holds(M):
            return M
        L = psd_factor(symmetrize(self._whitened(M)))
        if self._X is not None:
            L = self._roots[1] @ L
        L[~M.any(axis=0)] = 0  # a feature without weight stays without
        return L @ L.T

    def enclose(self, M: Array) -> Any:
        return Metric.of(M)


class DefiniteCone(MetricCone):
    """Where a log determinant is finite. A singular M is feasible, and scores infinity."""

    def enclose(self, M: Array) -> Factor | None:
        return definite_factor(symmetrize(M))

    def excludes(self, M: Array) -> bool:
        return is_surely_singular(M)


class DiagonalCone(MetricCone):
    """Diagonal metrics, on columns whose differences have these sizes."""

    def __init__(self, X: Array, sizes: Array, *, unit: float) -> None:
        super().__init__(X, unit=unit)
        self._sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)

    def infeasibility(self, M: Array) -> float:
        N = M * np.outer(self._sizes, self._sizes)
        stray = np.abs(N - self.repair(N)).max() / max(np.abs(N).max(), 1e-3)
        return max(super().infeasibility(M), float(stray))

    def repair(self, M: Array) -> Array:
        return np.diag(np.maximum(np.diag(M), 0))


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
        rounding = gamma(len(inner) + 1) * np.abs(self.Q) @ np.abs(inner)
        error = np.abs(metric.L - self.Q @ inner) + rounding
        root = metric.root + 1.01 * np.linalg.norm(error, axis=1) / _OFF_FACE
        return replace(metric, root=root, defect=metric.defect + 1.01 * _OFF_FACE)


WHOLE = Support()
