"""Overlapping circles in an ego network (the paper's section 4.1)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.checks import as_count, as_floats, as_points
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx.discovery._links import explain_links, linked_pairs
from um2l_cvx.estimators.metric.components import best_threshold
from um2l_cvx.problems.points import Points


@dataclass(frozen=True, eq=False)
class Circles:
    """Circle k is grown from a close-knit group among the links that metric k explains."""

    members: BoolArray = field(repr=False)  # (K, n): a friend may be in several circles, or in none
    metrics: Array = field(repr=False)  # (K, d, d), in the units of X
    threshold: float  # a metric explains a link whose squared distance is at most this
    solution: Solution


def find_circles(
    X: ArrayLike,
    links: ArrayLike,
    n_circles: int,
    *,
    ego: ArrayLike | None = None,
    lam: float = 1e-2,
    n_triplets: int | None = None,
    **options: Any,
) -> Circles:
    """Group a person's friends by the links among them, and by the features behind those links.

    ADS learns a metric for each circle. One threshold on the squared distance is tuned to tell the
    training links from as many unlinked pairs. The metrics then take turns to claim the densest
    group among the links that they explain and no earlier circle holds, and friends who are well
    linked to that core join it.

    Args:
        X: The friends' features, (n, d). Columns should be binary or standardised.
        links: Among the friends: (m, 2) row numbers, or an (n, n) adjacency matrix.
        n_circles: K.
        ego: The person's own features. If given, the metrics measure ``abs(X - ego)``, as in the
            paper; for binary features that changes only the signs of a metric's entries.
        lam: The weight of the l2,1 penalty.
        n_triplets: As in ``sample_triplets``.
        options: For ``solve``, such as ``max_iter`` or ``random_state``; ``tol`` defaults to 1e-3.
    """
    points = as_points(X)
    if ego is not None:
        own = as_floats(ego, "ego").ravel()
        if len(own) != points.shape[1]:
            raise InputError(f"ego has {len(own)} features, but X has {points.shape[1]} columns.")
        points = np.abs(points - own)
    K = as_count(n_circles, "n_circles")
    problem, solution = explain_links(points, links, K, lam, n_triplets, options)
    measure = Points(points, np.arange(len(points))).distances
    near, far = (measure(solution.x, problem.triplets[:, [0, side]]).min(axis=0) for side in (1, 2))
    threshold = best_threshold(np.r_[near, far], np.arange(2 * len(near)) < len(near))
    pairs = linked_pairs(links, len(points))
    members = grow_circles(pairs, measure(solution.x, pairs) <= threshold, len(points))
    if (empty := np.flatnonzero(~members.any(axis=1))).size:
        warn(
            f"Circles {empty.tolist()} are empty: their metrics explain no link outside the other "
            "circles. Ask for fewer circles, or use a smaller lam."
        )
    return Circles(members, solution.x, threshold, solution)


def grow_circles(pairs: IntArray, explained: BoolArray, n: int) -> BoolArray:
    """(K, n) members, given which of the linked ``pairs`` each of K metrics explains."""
    members = np.zeros((len(explained), n), dtype=bool)
    unclaimed, waiting = np.ones(len(pairs), dtype=bool), list(range(len(explained)))
    graph = _graph(pairs, n)
    while waiting:
        cores = {k: _dense_core(pairs[explained[k] & unclaimed], n) for k in waiting}
        k = max(cores, key=lambda k: cores[k][0])
        waiting.remove(k)
        density, core = cores[k]
        if density == 0:
            break
        inward = graph @ core.astype(float)
        # A friend joins with half a typical member's links to the core, or with most of their own.
        needed = np.minimum(inward[core].mean(), graph.sum(axis=1)) / 2
        members[k] = core | (inward > needed)
        unclaimed &= ~members[k][pairs].all(axis=1)
    return members


def _graph(pairs: IntArray, n: int) -> sparse.csr_array:
    i, j = pairs.T
    return sparse.csr_array((np.ones(2 * len(i)), (np.r_[i, j], np.r_[j, i])), shape=(n, n))


def _dense_core(pairs: IntArray, n: int) -> tuple[float, BoolArray]:
    """The most links per member among the sets that lead the graph's first eigenvector."""
    graph = _graph(pairs, n)
    centrality = 1 + 1e-3 * np.linspace(1, 0, n)  # unequal, so that one of two like groups wins
    for _ in range(100):
        centrality += graph @ centrality
        centrality /= centrality.max()
    rank = np.argsort(np.argsort(-centrality, kind="stable"))
    density = np.cumsum(np.bincount(rank[pairs].max(axis=1), minlength=n)) / np.arange(1, n + 1)
    return float(density.max()), rank <= density.argmax()
