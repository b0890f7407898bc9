"""RCA and LFDA, whose metrics come from one generalised eigenproblem."""

from abc import abstractmethod
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from um2l_cvx._base.checks import as_choice, as_count, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import Span, blocks, row_span
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._metric import MetricLearner
from um2l_cvx.estimators._pairs import draw_pairs

_THRESHOLD_PAIRS = 2000
#: A scatter with a smaller share of its largest eigenvalue, on whitened rows, counts as singular.
_SINGULAR = 1e-12
#: A kernel can make any class a point, so its default shrinkage is not 0.
_KERNEL_SHRINKAGE = 0.1


class _ClosedForm(MetricLearner):
    """There is nothing to iterate, and so no ``problem_``, ``solution_`` or certificate."""

    @property
    def certificate_(self) -> None:
        return None

    def __sklearn_is_fitted__(self) -> bool:
        return "threshold_" in vars(self)

    def _pose(self, X: ArrayLike, y: ArrayLike) -> None:
        raise InputError(f"{type(self).__name__} is a formula, and poses no problem.")

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Columns that are constant, or that repeat others, add directions of zeros."""
        self._begin()
        X = self._points(X, reset=True)
        self._require_room(1, X.shape[1])  # the components are square, however few the rows
        count, self.tuple_size_ = self._n_directions(), None
        labels = self._keep_labels(X, y, "")
        if labels.several:
            raise InputError(f"{type(self).__name__} needs one label a row, but y has several.")
        X, codes = self.train_points_, labels.codes
        centred = X - X.mean(axis=0)
        span = row_span(np.where(np.ptp(X, axis=0) > 0, centred, 0), size=np.abs(X).max(axis=0))
        Z = centred @ span.whiten
        order = np.argsort(codes, kind="stable")
        spread, within = self._scatters(X, Z, np.split(order, np.cumsum(np.bincount(codes))[:-1]))
        values, vectors = eigh(spread, self._shrunk(within, span, X))
        rows = (span.whiten @ vectors).T[::-1][:count]
        heaviest = np.abs(rows * X.std(axis=0)).argmax(axis=1)
        rows = rows * np.where(rows[np.arange(len(rows)), heaviest] < 0, -1, 1)[:, None]
        rows = self._finished(rows, values[::-1][:count])
        self.components_ = np.vstack([rows, np.zeros((count - len(rows), X.shape[1]))])
        self._set_threshold(X, *draw_pairs(codes, _THRESHOLD_PAIRS, np.random.default_rng(0)))
        return self

    def _shrunk(self, within: Array, span: Span, X: Array) -> Array:
        """Towards the multiple of the identity, on z-scores, that has the same trace."""
        share = _KERNEL_SHRINKAGE * self._has_kernel
        if self.shrinkage is not None:
            share = as_number(self.shrinkage, "shrinkage", closed=True, high=np.nextafter(1, 2))
        if not within.any():
            raise InputError("No class has two rows that differ, so there is nothing to learn.")
        scales = self._scales(X)[:, None]
        colour, whiten = span.colour / scales, span.whiten * scales
        level = np.trace(colour @ within @ colour.T) / span.rank
        within = (1 - share) * within + share * level * whiten.T @ whiten
        spectrum = np.linalg.eigvalsh(within)
        if spectrum[0] <= 0 or (not share and spectrum[0] <= _SINGULAR * spectrum[-1]):
            raise InputError(
                "Some combination of the columns is constant within every class, and yet tells "
                "rows apart, so its weight would be infinite. Pass shrinkage=0.1, or reduce the "
                "columns by PCA."
            )
        return within

    @abstractmethod
    def _scatters(self, X: Array, Z: Array, classes: list[IntArray]) -> tuple[Array, Array]:
        """The scatter to make large and the one to make small, on the whitened rows Z."""

    @abstractmethod
    def _finished(self, rows: Array, values: Array) -> Array:
        """The components, from the leading eigenvectors and their eigenvalues."""


class RCA(_ClosedForm):
    """Relevant component analysis (Bar-Hillel et al., 2003): M is the inverse of the covariance
    within classes. A class may be any group of rows that are known to be alike.

    Args:
        n_components: Keep the directions in which all rows spread most against that covariance.
        shrinkage: In [0, 1]: how far that covariance is moved towards a multiple of the columns'
            variances. By default 0, and 0.1 with a kernel.
        kernel: As in ``LMNN``.
        unlabeled: The value of y, such as -1, for a row that is in no group.
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        shrinkage: float | None = None,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.kernel = kernel
        self.unlabeled = unlabeled

    def _scatters(self, X: Array, Z: Array, classes: list[IntArray]) -> tuple[Array, Array]:
        rest = np.vstack([Z[rows] - Z[rows].mean(axis=0) for rows in classes])
        return Z.T @ Z, rest.T @ rest / len(Z)

    def _finished(self, rows: Array, values: Array) -> Array:
        """With every direction kept, they are turned into the symmetric root of M."""
        if len(rows) < rows.shape[1]:
            return rows
        left, _, right = np.linalg.svd(rows)
        return (left @ right).T @ rows


class LFDA(_ClosedForm):
    """Local Fisher discriminant analysis (Sugiyama, 2007): Fisher's directions, when only near
    rows of one class are asked to stay together.

    Two rows' affinity is exp(-|x_i - x_j|² / (s_i s_j)), in the units of X.

    Args:
        n_components: The number of directions to keep.
        n_neighbors: s_i is the distance to this nearest classmate.
        embedding: ``"weighted"`` scales each direction by the root of its eigenvalue, ``"plain"``
            gives it unit scatter within classes, and ``"orthonormalized"`` keeps only their span.
        variant: ``"paper"``; or ``"metric-learn"``, which repeats that library's results. It takes
            every s_i from the distances to a single row, so the order of the rows matters; it
            keeps ``n_neighbors`` below the number of columns; and it adds 2 to each eigenvalue.
        shrinkage, kernel, unlabeled: As in ``RCA``.
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        n_neighbors: int = 7,
        embedding: str = "weighted",
        variant: str = "paper",
        shrinkage: float | None = None,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.embedding = embedding
        self.variant = variant
        self.shrinkage = shrinkage
        self.kernel = kernel
        self.unlabeled = unlabeled

    def _scatters(self, X: Array, Z: Array, classes: list[IntArray]) -> tuple[Array, Array]:
        as_choice(self.embedding, "embedding", ("weighted", "plain", "orthonormalized"))
        paper = as_choice(self.variant, "variant", ("paper", "metric-learn")) == "paper"
        k, n = as_count(self.n_neighbors, "n_neighbors"), len(Z)
        between, within = np.zeros((2, Z.shape[1], Z.shape[1]))
        for rows in classes:
            if paper:
                reach = _reaches(X[rows], min(k, len(rows) - 1))
            else:
                k = min(k, max(X.shape[1] - 1, 1), len(rows) - 1)
                reach = np.partition(cdist(X[rows], X[rows[k], None])[:, 0], k)
            local, total = _local_scatter(X[rows], Z[rows], reach), Z[rows].sum(axis=0)
            within += local / len(rows)
            between += local / n - local / len(rows)
            between += (1 - len(rows) / n) * Z[rows].T @ Z[rows] + np.outer(total, total) / n
        return between, within

    def _finished(self, rows: Array, values: Array) -> Array:
        if self.embedding == "orthonormalized":
            return np.linalg.qr(rows.T)[0].T
        if self.embedding == "plain":
            return rows
        return rows * np.sqrt(np.maximum(values + 2 * (self.variant != "paper"), 0))[:, None]


def _reaches(X: Array, k: int) -> Array:
    parts = blocks(len(X), len(X), entries=2**21)
    return np.concatenate([np.partition(cdist(X[part], X), k)[:, k] for part in parts])


def _local_scatter(X: Array, Z: Array, reach: Array) -> Array:
    """Half the sum of A_ij (z_i - z_j)(z_i - z_j)'. A row of reach 0 has no affinity to any."""
    X, Z, reach = X[reach > 0], (Z - Z.mean(axis=0))[reach > 0], reach[reach > 0]
    scatter = np.zeros((Z.shape[1], Z.shape[1]))
    for part in blocks(len(X), len(X), entries=2**21):
        A = np.exp(-cdist(X[part], X, "sqeuclidean") / reach / reach[part, None])
        A[:, part][np.diag_indices(len(A))] = 0  # which changes nothing but the rounding
        scatter += Z[part].T @ (A.sum(axis=1)[:, None] * Z[part] - A @ Z)
    return (scatter + scatter.T) / 2
