"""The labelled tables that the batteries share, each named after what makes it hard."""

from typing import TypeAlias

import numpy as np

from um2l_cvx._base.triplets import make_triplets
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems import feature_distances

Tables: TypeAlias = dict[str, tuple[Array, IntArray]]

WIDE = "more columns than rows"
LEAKED, HIDDEN = "label in a column", "label in a difference of columns"
TIMESTAMP, SENTINEL, UNUSED = "timestamps", "missing-value codes", "huge unused rows"


def hard_tables(rng: np.random.Generator) -> Tables:
    y = np.arange(24) % 2
    noise = rng.normal(size=(24, 4))
    X = noise + np.outer(y, [1.5, 1, 0, 0])
    repeated, clashing = np.r_[:24, :4], np.r_[y, 1 - y[:2]]
    tables = {
        "easy": (X, y),
        "random labels": (noise, y),
        "separated classes": (noise + np.outer(y, [30, 0, 0, 0]), y),
        "one column": (X[:, :1], y),
        "tiny units": (1e-4 * X, y),
        "huge units": (1e4 * X, y),
        "mixed units": (X * [1e-3, 1e3, 1, 1e-2], y),
        "far from the origin": (X + 1e4, y),
        "constant column": (np.column_stack([X, np.full(24, 3.0)]), y),
        "repeated column": (X[:, [0, 1, 2, 3, 0]], y),
        "rank deficient": (X[:, :2] @ rng.normal(size=(2, 5)), y),
        "duplicate rows": (X[repeated], y[repeated]),
        "one point in two classes": (X[np.r_[:24, :2]], clashing),
        WIDE: (rng.normal(size=(8, 10)), y[:8]),
    }
    return tables | {name: (rows, y) for name, rows in _as_recorded(X, y, rng).items()}


def _as_recorded(X: Array, y: IntArray, rng: np.random.Generator) -> dict[str, Array]:
    """What real tables hold besides measurements. Labels belong to the first len(y) rows."""
    n, coded = len(X), X.copy()
    coded[rng.permutation(n)[:3], 0] = -999
    clock, amount = rng.integers(300, size=n), rng.integers(100, size=n)
    return {
        "whole numbers": np.round(X),
        "single precision": (X + 100).astype(np.float32).astype(float),
        "one-hot columns": np.column_stack([X[:, :2], np.eye(3)[rng.permutation(n) % 3]]),
        "rounded sum of columns": np.column_stack([X, X @ rng.uniform(0.1, 1, X.shape[1])]),
        TIMESTAMP: np.column_stack([X[:, :3], 1.7e9 + clock]),
        SENTINEL: coded,
        LEAKED: np.column_stack([X, y]),
        HIDDEN: np.column_stack([clock, amount, amount + y]).astype(float),
        UNUSED: np.vstack([X, np.full((2, X.shape[1]), 1e13)]),
    }


def spread_of(X: Array) -> Array:
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def comparisons_of(X: Array, rng: np.random.Generator) -> tuple[IntArray, IntArray, IntArray]:
    """Triplets and quadruplets of the rows that are true, and triplets that are guesses."""
    distances = feature_distances(X).sum(axis=0)
    a, b, c, d = np.argsort(rng.random((len(X), 80)), axis=0)[:4]
    triplets = np.where(distances[a, b] < distances[a, c], [a, b, c], [a, c, b]).T
    quadruplets = np.where(distances[a, b] < distances[c, d], [a, b, c, d], [c, d, a, b]).T
    return triplets, quadruplets, np.column_stack([a, b, c])


def triplets_of(X: Array, y: IntArray, n_neighbors: int = 2) -> IntArray:
    return make_triplets(X[: len(y)], y, n_neighbors=n_neighbors, n_impostors=3)


def links_of(X: Array, y: IntArray) -> tuple[IntArray, IntArray]:
    """Similar and dissimilar pairs, without any of two identical points among the latter."""
    i, j = np.triu_indices(len(y), 1)
    pairs, close = np.column_stack([i, j]), j - i <= 4
    return pairs[close & (y[i] == y[j])], pairs[close & (y[i] != y[j]) & (X[i] != X[j]).any(axis=1)]
