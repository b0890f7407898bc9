"""RCA and LFDA, whose metrics come from one generalised eigenproblem."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from um2l_cvx._base.checks import as_choice, as_count, as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import Span, blocks, row_span
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators.metric.base import MetricLearner, MetricOptions, threshold_pairs
from um2l_cvx.estimators.metric.components import signed
from um2l_cvx.estimators.metric.supervision import Supervision

#: A scatter with a smaller share of its largest eigenvalue, on whitened rows, counts as singular.
_SINGULAR = 1e-12
_MANY_COPIES = "Each row has n_neighbors copies of itself. Drop those, or raise n_neighbors."
_TOO_SMALL = (
    "metric-learn's rule gives one row of every class that scale, so it needs three rows in each. "
    "um2l_cvx.LFDA() follows the paper, and fits classes of two."
)


@options
class _ClosedForm(MetricLearner, MetricOptions):
    """There is nothing to iterate, and so no ``problem_``, ``solution_`` or certificate."""

    _textbook: ClassVar[dict[str, Any]] = {"shrinkage": 0.0}
    _tuple_sizes = ()
    _takes_a_start = _takes_label_sets = False

    shrinkage: float | str | None = "auto"

    @property
    def certificate_(self) -> None:
        return None

    def __sklearn_is_fitted__(self) -> bool:
        return "threshold_" in vars(self)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Columns that are constant, or that repeat others, add directions of zeros."""
        return self._fit(X, y)

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        self._require_room(1, self._width)  # the components are square, however few the rows
        X, codes, count = self.train_points_, self.train_classes_, self._n_directions()
        centred = X - X.mean(axis=0)
        span = row_span(np.where(np.ptp(X, axis=0) > 0, centred, 0), size=np.abs(X).max(axis=0))
        Z = centred @ span.whiten
        order = np.argsort(codes, kind="stable")
        classes = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        if not any(np.ptp(X[rows], axis=0).any() for rows in classes):
            raise InputError("No class has two rows that differ, so there is nothing to learn.")
        spread, within = self._scatters(X, Z, classes)
        values, vectors = eigh(spread, self._shrunk(within, span, X))
        rows = (span.whiten @ vectors).T[::-1][:count]
        rows = self._finished(signed(rows, X), values[::-1][:count])
        if not rows.any():
            raise InputError("No direction tells the classes apart, so the metric would be 0.")
        self.components_ = np.vstack([rows, np.zeros((count - len(rows), X.shape[1]))])
        self._set_threshold(X, *threshold_pairs(codes))

    def _shrunk(self, within: Array, span: Span, X: Array) -> Array:
        """Towards the multiple of the identity, on z-scores, that has the same trace."""
        share = self._shrinkage(len(X) - len(self.classes_), high=np.nextafter(1, 2))
        scales = self._scales(X)[:, None]
        colour, whiten = span.colour / scales, span.whiten * scales
        level = np.trace(colour @ within @ colour.T) / span.rank
        within = (1 - share) * within + share * level * whiten.T @ whiten
        spectrum = np.linalg.eigvalsh(within)
        if spectrum[0] <= 0 or (not share and spectrum[0] <= _SINGULAR * spectrum[-1]):
            raise InputError(
                f"The scatter within classes is singular ({len(X)} rows, {X.shape[1]} columns): "
                "some direction tells rows apart and has none, so its weight would be infinite. "
                f"um2l_cvx.{type(self).__name__}() shrinks the scatter, and fits such data."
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
            variances. ``"auto"`` is 6d / (6d + n), for d columns and n more rows than classes.
        kernel, unlabeled, n_votes: As in ``LMNN``.
    """

    def _scatters(self, X: Array, Z: Array, classes: list[IntArray]) -> tuple[Array, Array]:
        rest = np.vstack([Z[rows] - Z[rows].mean(axis=0) for rows in classes])
        return Z.T @ Z, rest.T @ rest / len(Z)

    def _finished(self, rows: Array, values: Array) -> Array:
        """With every direction kept, they are turned into the symmetric root of M."""
        if len(rows) < rows.shape[1]:
            return rows
        left, _, right = np.linalg.svd(rows)
        return (left @ right).T @ rows


@options
class LFDA(_ClosedForm):
    """Local Fisher discriminant analysis (Sugiyama, 2007): Fisher's directions, when only near
    rows of one class are asked to stay together.

    Two rows' affinity is exp(-|x_i - x_j|² / (s_i s_j)).

    Args:
        n_components: The number of directions to keep.
        n_neighbors: s_i is the distance to this nearest classmate.
        embedding: ``"weighted"`` scales each direction by the root of its eigenvalue, ``"plain"``
            gives it unit scatter within classes, and ``"orthonormalized"`` keeps only their span.
        variant: ``"paper"``; or ``"metric-learn"``, which repeats that library's results. It takes
            every s_i from the distances to a single row, so the order of the rows matters; it
            keeps ``n_neighbors`` below the number of columns; and it adds 2 to each eigenvalue.
        standardize: Take the affinities among z-scored rows.
        shrinkage, kernel, unlabeled, n_votes: As in ``RCA``.
    """

    _textbook: ClassVar = {"shrinkage": 0.0, "standardize": False}

    n_neighbors: int = 7
    embedding: str = "weighted"
    variant: str = "paper"
    standardize: bool = True

    def _scatters(self, X: Array, Z: Array, classes: list[IntArray]) -> tuple[Array, Array]:
        as_choice(self.embedding, "embedding", ("weighted", "plain", "orthonormalized"))
        paper = as_choice(self.variant, "variant", ("paper", "metric-learn")) == "paper"
        k, n = as_count(self.n_neighbors, "n_neighbors"), len(Z)
        X = X / self._scales(X) if as_flag(self.standardize, "standardize") else X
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
        if not within.any():
            raise InputError(
                "No two rows of a class have any affinity, since their local scales are 0. "
                + (_MANY_COPIES if paper else _TOO_SMALL)
            )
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
