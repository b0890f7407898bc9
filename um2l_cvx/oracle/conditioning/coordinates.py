"""The coordinates in which a conic solver sees one metric, chosen so that it is of order one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import gram_factor, psd_factor, symmetrize
from um2l_cvx.oracle._program import Term
from um2l_cvx.oracle.conditioning import differences
from um2l_cvx.oracle.conditioning.subspace import FreeDirections, SearchSpace, subspace
from um2l_cvx.oracle.conditioning.views import DiagonalView, FeatureView, SolverView
from um2l_cvx.oracle.terms.metric import MetricTerms
from um2l_cvx.oracle.terms.penalties import PenaltyForm

_RIDGE = 1e-2  # of each variance: keeps whitening from stretching a direction that is all noise
_WIDEST_TURN = 30  # directions; turning more makes a penalty's expression too dense
_NEGLIGIBLE = 1e-20  # of the largest: a stiffness below this, in a whitened basis, is rounding


class Measure(ABC):
    """What one metric measures, and at what penalty."""

    terms: MetricTerms
    dense: bool  # whether a distance involves every entry of the metric

    @property
    @abstractmethod
    def side(self) -> int:
        """No less than the side of N, and found without decomposing the data."""

    @property
    @abstractmethod
    def basis(self) -> Array:
        """The directions in which the metric is solved for."""

    @property
    def free(self) -> FreeDirections | None:
        return None

    @abstractmethod
    def distances(self, M: Array, pairs: IntArray) -> Array: ...

    @abstractmethod
    def whitened(self, near: IntArray, unit: float) -> tuple[Array, Array]:
        """Axes along which the near pairs are about ``unit`` apart, and the points along them."""

    @abstractmethod
    def coordinates(
        self, pairs: IntArray, best: Array | None, attempt: int, stretch: float
    ) -> SolverView:
        """For a program on these pairs, in which distances of about ``stretch`` matter."""


@dataclass(frozen=True, eq=False)
class FeatureMeasure(Measure):
    """A Mahalanobis metric on the rows of X."""

    X: Array
    terms: MetricTerms
    used: IntArray  # the points that are compared
    near: IntArray  # the near pairs that this metric measures

    dense = True

    @property
    def side(self) -> int:
        d, terms = self.X.shape[1], self.terms
        if terms.diagonal or len(terms.limits):
            return d
        if not terms.curved:
            rows = sum(len(each.rows) for each in terms.penalties if each.rows is not None)
            return min(d, rows + len(self.used))
        reduces = terms.unseen is not None and all(each.rotates for each in terms.curved)
        return min(d, len(self.used)) if reduces else d

    @cached_property
    def space(self) -> SearchSpace:
        return subspace(self.X, self.terms, self.used, self.near)

    @property
    def basis(self) -> Array:
        return self.space.basis

    @property
    def free(self) -> FreeDirections | None:
        return self.space.free

    def distances(self, M: Array, pairs: IntArray) -> Array:
        return np.sum((differences(self.X, pairs) @ gram_factor(M)) ** 2, axis=1)

    def whitened(self, near: IntArray, unit: float) -> tuple[Array, Array]:
        basis = self.space.basis
        points = (self.X - self.X[self.used].mean(axis=0)) @ basis
        V = differences(points, near)
        C = V.T @ V / len(V)
        C += np.diag(_RIDGE * (np.diag(C) + points[self.used].var(axis=0)) + 1e-300)
        C = (np.diag(np.diag(C)) if self.terms.diagonal else C) / unit
        np.fill_diagonal(C, self._limited(np.diag(C) + self._stiffness(self.terms.chosen, unit)))
        W = np.linalg.inv(np.linalg.cholesky(C * len(C) / 2)).T
        return basis @ W, points @ W

    def _stiffness(self, penalties: Sequence[PenaltyForm], cost: float) -> Array:
        """For each direction of the basis, 1 over the weight on it that has about this cost."""
        total = np.zeros(self.basis.shape[1])
        for each in penalties:
            rows = each.rows
            total += (
                each.stiffness(cost)
                if rows is None
                else np.sum((rows @ self.basis) ** 2, axis=0) / cost
            )
        return total

    def _limited(self, stiffness: Array) -> Array:
        """The stiffness, with that of the constraints that cap a direction or alone can see it."""
        limits = self.terms.limits[self.space.live]
        if len(limits) == 0:
            return stiffness
        B = self.basis.T @ limits.A @ self.basis
        B = B * np.eye(len(stiffness)) if self.terms.diagonal else B
        idle = (not self.terms.curved) & (stiffness <= _NEGLIGIBLE * stiffness.max() + 1e-200)
        scale = np.where(idle, np.inf, stiffness) ** -0.5
        sizes = np.maximum(np.linalg.norm(B * np.outer(scale, scale), axis=(1, 2)), limits.sizes)
        shares = B / np.where(sizes > 0, sizes, 1.0)[:, None, None]
        alone = np.linalg.norm(shares * idle, axis=2) + np.sum((shares * scale) ** 2, axis=2)
        total = stiffness + idle * alone.sum(axis=0)
        for each, cap in zip([*B, *-B], np.r_[limits.upper, -limits.lower], strict=True):
            diagonal = np.diag(each)
            if 0 < cap < np.inf and (each**2 <= 1.001 * np.outer(diagonal, diagonal)).all():
                total += np.maximum(diagonal, 0) / cap
        return total

    def _view(self, W: Array) -> SolverView:
        view = DiagonalView if self.terms.diagonal else FeatureView
        return view(self.X, self.terms, self.space, W)

    def coordinates(
        self, pairs: IntArray, best: Array | None, attempt: int, stretch: float
    ) -> SolverView:
        """At first each direction is scaled by its mean squared difference and by the penalty;
        whitening in full fails under a trace. Retries take the scale from the best metric."""
        basis, cobasis = self.space.basis, self.space.cobasis
        if basis.shape[1] == 0:  # the data see nothing, but CVXPY has no empty variables
            return self._view(np.zeros((0, 1)))
        squares = np.sum((differences(self.X, pairs) @ basis) ** 2, axis=0) / max(len(pairs), 1)
        stiffness = squares / stretch + self._stiffness(self.terms.penalties, stretch)
        scale = (self._limited(stiffness) + 1e-300) ** -0.5
        if best is None:
            return self._view(np.diag(scale))
        L = cobasis.T @ gram_factor(best) / scale[:, None]
        if attempt == 2 or len(scale) > _WIDEST_TURN or self.terms.diagonal:
            return self._view(np.diag(scale * np.sqrt(np.sum(L**2, axis=1) + 0.1)))
        values, vectors = np.linalg.eigh(L @ L.T)
        floor = 0.1 if attempt == 1 else 1e-3
        return self._view(scale[:, None] * vectors * np.sqrt(np.abs(values) + floor))


@dataclass(frozen=True, eq=False)
class GramMeasure(Measure, SolverView):
    """A Gram matrix of n objects, solved for on those that are compared.

    The constraint that centres it is left out, as it leaves no interior. A trace centres G anyway.
    """

    n: int
    terms: MetricTerms
    used: IntArray
    unit: float = 1.0  # G = unit N

    dense = False

    @property
    def side(self) -> int:  # type: ignore[override]
        return len(self.used)

    @property
    def basis(self) -> Array:
        return np.eye(self.n)[:, self.used]

    def distances(self, M: Array, pairs: IntArray) -> Array:
        i, j = pairs.T
        return M[i, i] - 2 * M[i, j] + M[j, j]

    def whitened(self, near: IntArray, unit: float) -> tuple[Array, Array]:
        axes = self.basis * unit**0.5
        return axes, axes

    def coordinates(
        self, pairs: IntArray, best: Array | None, attempt: int, stretch: float
    ) -> SolverView:
        return replace(self, unit=stretch)

    def typical_distance(self, pairs: IntArray) -> float:
        return self.unit

    def rows(self, mix: sparse.csr_array, pairs: IntArray) -> sparse.csr_array:
        i, j = np.sort(np.searchsorted(self.used, pairs), axis=1).T
        row, column = np.r_[i, i, j], np.r_[i, j, j]
        place = row * self.side - row * (row + 1) // 2 + column
        entries = self.unit * np.repeat([1, -2, 1], len(i)), (np.tile(np.arange(len(i)), 3), place)
        return mix @ sparse.csr_array(entries, (len(i), self.side * (self.side + 1) // 2))

    def penalty(self, N: cp.Variable) -> Term:
        return self.terms.write(self.unit * N)

    def metric(self, N: Array) -> Array:
        factor = psd_factor(self.unit * symmetrize(N))
        L = np.zeros((self.n, factor.shape[1]))
        L[self.used] = factor - factor.mean(axis=0)
        return L @ L.T
