"""Folds that keep together whatever would give a held-out answer away."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from um2l_cvx._base.checks import as_labels
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray

#: Whether each item is trained on, and whether it is scored.
Split: TypeAlias = tuple[BoolArray, BoolArray]


def row_blocks(X: Array, groups: ArrayLike | None = None) -> IntArray:
    """A number for each row, which it shares with the rows that equal it or are in its group."""
    rows = np.ascontiguousarray(np.where(np.isnan(X), np.nan, X + 0.0))  # one NaN, and one zero
    blocks = _numbered(rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel())
    if groups is None:
        return blocks
    n, members = len(X), as_labels(groups, len(X), "groups")[1]
    graph = sparse.coo_array((np.ones(n), (blocks, n + members)), shape=(2 * n, 2 * n))
    return _numbered(connected_components(graph, directed=False)[1][blocks])


def split_rows(
    blocks: IntArray, count: int, rng: np.random.Generator, classes: ArrayLike | None = None
) -> list[Split]:
    """``count`` folds that share out each class, and split no block."""
    if (size := len(np.unique(blocks))) < count:
        raise InputError(
            f"{count} folds need as many separate parts, but there are only {size}: equal rows "
            "stay in one fold, and so do a group, and the comparisons of one anchor."
        )
    _, first, blocks, sizes = np.unique(
        _numbered(blocks), return_index=True, return_inverse=True, return_counts=True
    )
    strata = np.zeros(size) if classes is None else _numbered(classes)[first]
    folds = np.argsort(np.lexsort((rng.random(size), -sizes, strata)))[blocks] % count
    return [(folds != k, folds == k) for k in range(count)]


def split_comparisons(
    rows: IntArray, count: int, rng: np.random.Generator, blocks: IntArray | None = None
) -> list[Split]:
    """Folds of pairs, triplets or quadruplets, none of which trains on a set that it is asked.

    ``blocks`` are those of the table whose rows are compared, if there is one. A metric can learn
    an anchor by heart, so triplets are then held out by the block of their anchor.
    """
    questions = _numbered(np.sort(rows, axis=1))
    if blocks is None:
        return split_rows(questions, count, rng)
    together = (
        blocks[rows[:, 0]] if rows.shape[1] == 3 else _numbered(np.sort(blocks[rows], axis=1))
    )
    splits = []
    for train, test in split_rows(together, count, rng):
        unseen = train & ~np.isin(questions, questions[test])
        splits.append((unseen if unseen.any() else train, test))
    return splits


def _numbered(items: Any) -> IntArray:
    """Equal items get one number, in the order of first appearance, so that names do not matter."""
    axis = 0 if np.ndim(items) > 1 else None
    _, first, inverse = np.unique(items, return_index=True, return_inverse=True, axis=axis)
    return np.argsort(np.argsort(first))[inverse.ravel()]
