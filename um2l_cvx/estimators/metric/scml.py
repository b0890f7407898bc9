"""Sparse compositional metric learning, and the local directions that it composes."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh, orth
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from um2l_cvx._base.checks import as_count, as_flag, as_generator
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Factors, Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx.estimators._base import options, require_room
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators.metric.base import MetricLearner, SolvedMetricOptions
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.problems.models.scml import SCMLProblem
from um2l_cvx.solvers.presolve.reductions import WIDE

_SIZES = 10, 20  # a region is looked at twice: with so many rows of each class, or so many anchors
_WIDE, _WIDE_SIZES = 50, (20, 50)  # with more columns than this
_RIDGE = 0.1  # times the mean variance within, since a region has few rows
_PER_REGION = 3  # directions from triplets, which do not say how many classes there are
_CLUSTERED = 5000  # rows at most


@options
class SCML(MetricLearner, SolvedMetricOptions):
    """A metric that is a weighted sum of a few directions, each of which works well somewhere.

    ``weights_`` has a weight for each row of ``basis_``. ``problem_`` is in the units of X.

    Args:
        lam: The price of a unit of weight. A higher one leaves fewer directions.
        basis: One direction a row, in the units of X. By default, Fisher's discriminants of many
            small regions of the data.
        n_basis: The most such directions to make.
        n_neighbors, n_impostors: Classmates and rows of other classes in each row's triplets.
        standardize: Choose neighbours and directions among z-scored rows, so that the result does
            not depend on the units of X.
        random_state: Seeds the choice of regions.

    The other arguments are those of ``LMNN``.
    """

    _why_zero = "No direction gains as much on the triplets as its price. Lower lam."

    lam: float = 1e-2
    basis: ArrayLike | None = None
    n_basis: int = 400
    n_neighbors: int = 3
    n_impostors: int = 10
    standardize: bool = True
    random_state: Seed = 0

    @property
    def weights_(self) -> Array:
        return self.solution_.x

    @property
    def basis_(self) -> Array:
        return self.problem_.arguments()["basis"]

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, triplets: ArrayLike | None = None
    ) -> Self:
        """Learn from labels, ``triplets``, both, or triplets of points, given as for ``LMNN``."""
        return self._fit(X, y, triplets=triplets)

    def _pose(self, data: Supervision) -> SCMLProblem:
        data.refuse_counts()
        scales = self._scales(data.X) if as_flag(self.standardize, "standardize") else 1.0
        Z, basis, count = data.X / scales, self.basis, as_count(self.n_basis, "n_basis")
        rows = data.all_triplets(Z, self.n_neighbors, self.n_impostors).rows
        if basis is None:
            require_room(count * Z.shape[1], "The basis", "Lower n_basis.")
            rng = as_generator(self.random_state)
            basis = _local_directions(Z - Z.mean(axis=0), data.labels, rows, count, rng)
            basis = np.where(np.abs(basis) > 1e-14, basis, 0.0) / scales
        return SCMLProblem(data.X, rows, basis, self.lam)

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        root = problem.basis[solution.x > 0].T * np.sqrt(solution.x[solution.x > 0])
        wide, shape = len(root) >= WIDE and root.size > 0, (len(root),) * 2
        M = Factors((root,), orth(root), (False,), shape) if wide else problem.metric(solution.x)
        self._set_metric(M, problem, solution, problem.X, sides_of(problem.triplets))


def _local_directions(
    Z: Array, labels: Labels | None, triplets: IntArray, count: int, rng: np.random.Generator
) -> Array:
    """Up to ``count`` rows of length 1: Fisher's discriminants around the centres of k-means.

    Without labels, the near and far differences of nearby triplets stand for the scatters within
    and between classes.
    """
    sizes = _WIDE_SIZES if Z.shape[1] > _WIDE else _SIZES
    each = min(_PER_REGION if labels is None else len(labels.classes) - 1, Z.shape[1])
    rows = Z[np.unique(triplets[:, 0])]
    with one_blas_thread():
        centres = _centres(rows, -(-count // (each * len(sizes))), rng)
        regions = (
            _around_anchors(Z, triplets, centres, sizes)
            if labels is None
            else _around_classes(Z, labels, centres, sizes)
        )
        found = np.vstack([_discriminants(*region, each) for region in regions])
    if not len(found):
        raise InputError("No direction tells these rows apart, so there is nothing to compose.")
    return found[np.sort(np.unique(found, axis=0, return_index=True)[1])][:count]


def _centres(rows: Array, count: int, rng: np.random.Generator) -> Array:
    rows = np.unique(rng.permutation(rows)[: max(_CLUSTERED, count)], axis=0)
    if count >= len(rows):
        return rows
    means = KMeans(count, init="random", max_iter=10, random_state=rng.integers(2**31), n_init=1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal centres
        return means.fit(rows).cluster_centers_


def _around_classes(
    Z: Array, labels: Labels, centres: Array, sizes: tuple[int, ...]
) -> Iterator[tuple[Array, Array]]:
    members = [Z[labels.rows[labels.codes == code]] for code in np.unique(labels.codes)]
    for centre in centres:
        orders = [np.argsort(cdist([centre], rows)[0], kind="stable") for rows in members]
        for size in sizes:
            groups = [rows[np.sort(at[:size])] for rows, at in zip(members, orders, strict=True)]
            middle = np.vstack(groups).mean(axis=0)
            within = np.vstack([rows - rows.mean(axis=0) for rows in groups])
            yield within, np.array([len(g) ** 0.5 * (g.mean(axis=0) - middle) for g in groups])


def _around_anchors(
    Z: Array, triplets: IntArray, centres: Array, sizes: tuple[int, ...]
) -> Iterator[tuple[Array, Array]]:
    anchors = np.unique(triplets[:, 0])
    for centre in centres:
        order = np.argsort(cdist([centre], Z[anchors])[0], kind="stable")
        for size in sizes:
            anchor, near, far = Z[triplets[np.isin(triplets[:, 0], anchors[order[:size]])].T]
            yield anchor - near, anchor - far


def _discriminants(within: Array, between: Array, most: int) -> Array:
    """The directions along which the rows of ``between`` most exceed those of ``within``."""
    both = np.vstack([within, between])
    if not between.any():
        return both[:0]
    span = np.linalg.qr(both.T)[0] if len(both) < both.shape[1] else np.eye(both.shape[1])
    W, B = (rows.T @ rows for rows in (within @ span, between @ span))
    ridge = _RIDGE * max(np.trace(W), 1e-9 * np.trace(B)) / len(W)
    ratios, vectors = eigh(B, W + ridge * np.eye(len(W)))
    found = (span @ vectors[:, ratios > 1e-9 * ratios[-1]]).T[::-1][:most]
    return found / np.linalg.norm(found, axis=1, keepdims=True)
