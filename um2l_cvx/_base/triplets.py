"""Triplets (anchor, near, far) from class labels or from links."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from um2l_cvx._base.checks import as_count, as_floats, as_indices, as_labels, as_points
from um2l_cvx._base.errors import InputError, SmallClassWarning, warn
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx._numerics.neighbours import nearest

_COPY = 5  # the cost of copying an entry of the table, in masked pairs


def make_triplets(
    X: ArrayLike, y: ArrayLike, *, n_neighbors: int = 3, n_impostors: int | None = 10
) -> IntArray:
    """Pair each row's nearest classmates with its nearest rows of other classes.

    Distances are Euclidean, and ties go to the lower row number. ``n_impostors=None`` takes every
    row of another class. Returns a (T, 3) array of anchor, near and far.
    """
    points = as_points(X)
    classes, codes = as_labels(y, len(points))
    count = len(points) if n_impostors is None else as_count(n_impostors, "n_impostors")
    targets = class_targets(points, classes, codes, as_count(n_neighbors, "n_neighbors"))
    return _combine(targets, _impostors(points, codes, count), len(points))


def _impostors(X: Array, codes: IntArray, count: int) -> IntArray:
    sizes, every = np.bincount(codes), np.arange(len(X))
    # A search for each class would copy the table, which then costs more than masking the class.
    if _COPY * len(sizes) * X.shape[1] > len(X) >= count + sizes.max():
        return nearest(X, every, every, count, lambda part: codes[part, None] == codes)
    return _by_anchor(
        [nearest(X, every[codes == k], every[codes != k], count) for k in range(len(sizes))]
    )


def triplets_from_links(
    X: ArrayLike, links: ArrayLike, *, n_neighbors: int | None = 3, n_impostors: int | None = 10
) -> IntArray:
    """Pair each row's nearest linked rows with its nearest unlinked ones.

    ``links`` is an (m, 2) array of row numbers or an (n, n) adjacency matrix, dense or sparse.
    Links have no direction, and self-links are ignored. ``None`` for a count takes every such row.

    If no row is both first in a link and second in one, the links join two sets, such as queries
    and their documents, and a row's impostors come from the other set. That is unless the sets are
    so small (the product of their sizes is at most n) that it may be chance.
    """
    points = as_points(X)
    n = len(points)
    directed = as_links(links, n)
    linked, sets = directed + directed.T, linked_sets(directed, n)
    counts = [
        n if count is None else as_count(count, name)
        for name, count in (("n_neighbors", n_neighbors), ("n_impostors", n_impostors))
    ]
    rows = np.arange(n)
    targets = nearest(points, rows, rows, counts[0], lambda part: linked[part].toarray() == 0)

    def barred(part: IntArray) -> BoolArray:
        return np.asarray((linked[part].toarray() != 0) | (sets[part, None] != -sets))

    impostors = nearest(points, rows, rows, counts[1], barred)
    triplets = _combine(targets, impostors, n)
    if len(triplets) == 0:
        raise InputError("No triplets: no row has both a linked and an unlinked row.")
    return triplets


def triplets_from_label_sets(
    X: Array, membership: sparse.csr_array, n_neighbors: int, n_impostors: int | None
) -> IntArray:
    """``make_triplets`` where rows are alike if they share a label. ``membership`` has a column
    for each label, and a row without any is in no triplet."""
    rows = np.flatnonzero(membership.sum(axis=1))
    known = membership[rows].T

    def shared(part: IntArray) -> BoolArray:
        return np.asarray((membership[part] @ known).toarray() > 0)

    count = len(X) if n_impostors is None else as_count(n_impostors, "n_impostors")
    targets = nearest(X, rows, rows, as_count(n_neighbors, "n_neighbors"), lambda p: ~shared(p))
    triplets = _combine(targets, nearest(X, rows, rows, count, shared), len(X))
    if len(triplets) == 0:
        raise InputError("No triplets: no row shares a label with one row and none with another.")
    return triplets


def class_targets(X: Array, classes: NDArray[Any], codes: IntArray, n_neighbors: int) -> IntArray:
    """Rows (i, j) in which j is one of the nearest classmates of i."""
    sizes = np.bincount(codes)
    require_two_classes(classes)
    if sizes.max() < 2:
        raise InputError(
            "No class has two rows, so no point has a target neighbour and there are no triplets."
        )
    small = np.flatnonzero(sizes <= n_neighbors)
    if small.size:
        names = classes.tolist()
        listed = ", ".join(f"class {names[code]!r} ({sizes[code]} rows)" for code in small[:10])
        more = f" and {small.size - 10} more" if small.size > 10 else ""
        warn(
            f"Too few rows for {n_neighbors} neighbours, so fewer targets, in {listed}{more}.",
            SmallClassWarning,
        )
    members = (np.flatnonzero(codes == code) for code in range(len(classes)))
    return _by_anchor([nearest(X, rows, rows, n_neighbors) for rows in members])


def require_two_classes(classes: NDArray[Any]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"y has only one class ({classes.tolist()[0]!r}), but impostors need at least two "
            "classes."
        )


def as_links(links: ArrayLike, n: int) -> sparse.csr_array:
    """The matrix with an entry at (i, j) for each link, in the order in which it was given."""
    if sparse.issparse(links):
        if (matrix := sparse.coo_array(links)).shape != (n, n):
            raise InputError(f"A sparse links matrix must be {n} x {n}, not {matrix.shape}.")
        as_floats(matrix.data, "links")
        i, j = matrix.nonzero()
    elif (dense := as_floats(links, "links")).shape == (n, n):
        i, j = dense.nonzero()
    else:
        i, j = as_indices(dense, "links", size=n, widths=(2,)).T
    return sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n, n))


def as_adjacency(links: ArrayLike, n: int) -> sparse.csr_array:
    matrix = as_links(links, n)
    return matrix + matrix.T


def linked_sets(links: ArrayLike, n: int) -> IntArray:
    """If the links join two sets, 1 for each row of the first and -1 for each of the second. Any
    other row has 0. So i and j might be linked only if sets[i] == -sets[j]."""
    first, second = (np.bincount(ends, minlength=n) > 0 for ends in as_links(links, n).nonzero())
    are_two = not (first & second).any() and first.sum() * second.sum() > n
    return (first.astype(np.int64) - second) * are_two


def _by_anchor(parts: list[IntArray]) -> IntArray:
    pairs = np.concatenate(parts)
    return pairs[np.argsort(pairs[:, 0], kind="stable")]


def _combine(targets: IntArray, impostors: IntArray, n: int) -> IntArray:
    """Every target of an anchor with every impostor of it; both are sorted by anchor."""
    counts = np.bincount(impostors[:, 0], minlength=n)
    repeats = counts[targets[:, 0]]
    rows = np.repeat(targets, repeats, axis=0)
    within = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    return np.column_stack([rows, impostors[(np.cumsum(counts) - counts)[rows[:, 0]] + within, 1]])
