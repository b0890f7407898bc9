"""What learned metrics show: their features, a view under each, and labels that are missing."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from um2l_cvx._base.checks import as_count, as_floats, as_labels, as_number, as_points, as_psd
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx._numerics.linalg import blocks, gram_factor

#: A (d, d) matrix, a (K, d, d) stack, a ``Solution``, or a fitted estimator.
Metrics: TypeAlias = Any


def as_metrics(metrics: Metrics) -> Array:
    """A checked (K, d, d) stack."""
    if hasattr(metrics, "kernel_map_"):
        raise InputError(
            "This model has a kernel, so its metrics are not on the columns of X. Pass "
            "model.get_mahalanobis_matrix(), with model.kernel_features(X) for the points."
        )
    if isinstance(metrics, Solution):
        metrics = metrics.x
    elif hasattr(metrics, "get_mahalanobis_matrix"):
        metrics = metrics.get_mahalanobis_matrix()
    stack = as_floats(metrics, "metrics")
    if stack.ndim not in (2, 3) or stack.size == 0 or stack.shape[-1] != stack.shape[-2]:
        raise InputError(
            "metrics must be a (d, d) matrix, a (K, d, d) stack, or the solution or fitted "
            f"estimator of a metric, but its shape is {stack.shape}."
        )
    stack = stack.reshape(-1, *stack.shape[-2:])
    return np.stack([as_psd(M, f"Metric {k}", rtol=1e-6) for k, M in enumerate(stack)])


def as_points_and_metrics(X: ArrayLike, metrics: Metrics) -> tuple[Array, Array]:
    points, stack = as_points(X), as_metrics(metrics)
    if points.shape[1] != stack.shape[1]:
        raise InputError(
            f"X has {points.shape[1]} columns, but the metrics are for {stack.shape[1]}. "
            "Pass the columns on which they were learned."
        )
    return points, stack


def as_groups(groups: ArrayLike, name: str) -> BoolArray:
    """A table with a row for each group, which says which items belong to it."""
    table = as_floats(groups, name, ndim=2)
    if table.size == 0:
        raise InputError(f"{name} needs groups and items, but its shape is {table.shape}.")
    if (bad := np.argwhere((table != 0) & (table != 1))).size:
        i, j = bad[0]
        raise InputError(
            f"{name} must hold True and False, with a row for each group and a column for each "
            f"item, but row {i}, column {j} holds {table[i, j]:g}."
        )
    return table == 1


def feature_weights(metrics: Metrics) -> Array:
    """(K, d): the norm of each feature's row of L, for M_k = L L'.

    That is the root of M_k's diagonal, whichever L is taken. Weights are per unit of the feature,
    so they compare only across standardised columns. ``metrics`` is a matrix, a stack of them, a
    ``Solution`` or a fitted estimator.
    """
    return np.sqrt(np.maximum(np.einsum("kii->ki", as_metrics(metrics)), 0))


def active_features(metrics: Metrics, *, threshold: float = 0.1) -> BoolArray:
    """(K, d): which rows of each metric are not zero.

    A row counts as zero if its norm is at most ``threshold`` times the largest in its metric. So
    does every row of a metric that is a millionth the size of another, and is only rounding.
    """
    share = as_number(threshold, "threshold", high=1.0, closed=True)
    norms = np.linalg.norm(as_metrics(metrics), axis=2)
    largest = norms.max(axis=1, keepdims=True)
    return (norms > share * largest) & (largest > 1e-6 * largest.max())


def project_views(X: ArrayLike, metrics: Metrics, *, n_components: int = 2) -> Array:
    """(K, n, n_components): the centred rows, on the axes where each metric spreads them most.

    Distances in a view are the metric's own, less what the dropped axes hold; beyond the metric's
    rank the coordinates are 0. The paper takes the leading eigenvectors of M instead. For whitened
    data those are the same axes, but otherwise they change with the units of the columns.
    """
    points, stack = as_points_and_metrics(X, metrics)
    width = as_count(n_components, "n_components")
    views = np.zeros((len(stack), len(points), width))
    for view, M in zip(views, stack, strict=True):
        mapped = (points - points.mean(axis=0)) @ gram_factor(M)
        left, spread, _ = np.linalg.svd(mapped, full_matrices=False)
        axes = (left * spread)[:, :width]
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
        view[:, : axes.shape[1]] = axes * signs
    return views


@dataclass(frozen=True, eq=False)
class LabelCompletion:
    """How near each item is to each label's items. Columns follow ``classes``.

    Attributes:
        classes: The labels, sorted.
        suggested: (n,): the nearest label but the item's own.
        distances: (n, C); infinite where a label has no other item.
        metric: (n, C): the metric that gave each distance.
    """

    classes: NDArray[Any]
    suggested: NDArray[Any] = field(repr=False)
    distances: Array = field(repr=False)
    metric: IntArray = field(repr=False)


def complete_labels(
    X: ArrayLike, y: ArrayLike, metrics: Metrics, *, n_neighbors: int = 10
) -> LabelCompletion:
    """Rank the labels for each item, on the view that items alike under any metric share a label.

    An item's distance to a label is its mean distance to the ``n_neighbors`` nearest other items
    that were given the label, under the metric that makes this least. The paper learns the metrics
    with ``kappa="ovs", penalty="identity"``; the identity matrix gives the Euclidean baseline.
    """
    points, stack = as_points_and_metrics(X, metrics)
    classes, codes = as_labels(y, len(points))
    if len(classes) < 2:
        raise InputError(f"y has only one label ({classes.tolist()[0]!r}), so none can be added.")
    count = as_count(n_neighbors, "n_neighbors")
    each = np.stack([_label_distances(points @ gram_factor(M), codes, count) for M in stack])
    distances = each.min(axis=0)
    others = np.where(codes[:, None] == np.arange(len(classes)), np.inf, distances)
    return LabelCompletion(classes, classes[others.argmin(axis=1)], distances, each.argmin(axis=0))


def _label_distances(mapped: Array, codes: IntArray, count: int) -> Array:
    out = np.full((len(codes), codes.max() + 1), np.inf)
    for label, column in enumerate(out.T):
        own = codes == label
        for rows, skip in ((np.flatnonzero(~own), 0), (np.flatnonzero(own), 1)):  # skip itself
            taken = min(count + skip, int(own.sum()))
            for block in blocks(len(rows), int(own.sum())) if taken > skip else ():
                nearest = np.partition(cdist(mapped[rows[block]], mapped[own]), taken - 1, axis=1)
                column[rows[block]] = nearest[:, :taken].sum(axis=1) / (taken - skip)
    return out
