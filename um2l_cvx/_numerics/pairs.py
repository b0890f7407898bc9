"""Distances of fixed pairs under factored metrics, and their gradients, for iterative solvers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import in_threads, in_turn
from um2l_cvx._numerics.linalg import blocks

_STORED = 5e7  # the most numbers that a stack of metrics keeps for its pairs
_MANY = 2**17  # coordinates of differences, from which they are not stored
_WIDE = 48  # columns from which that holds even if some points are far from the rest
_PART, _MOST_PARTS = 2**15, 8  # pairs in a thread's part, at least
_ROWS = 2**19  # entries of X in one product


def distinct_pairs(first: IntArray, second: IntArray) -> tuple[IntArray, IntArray]:
    """The distinct unordered pairs, sorted, and the position of each given pair among them."""
    base = int(max(first.max(initial=0), second.max(initial=0))) + 1
    codes = np.minimum(first, second) * base + np.maximum(first, second)
    distinct, position = _unique(codes, base * base)
    return np.column_stack(np.divmod(distinct, base)), position


def _unique(codes: IntArray, limit: int) -> tuple[IntArray, IntArray]:
    """``np.unique`` with its inverse, for codes below ``limit``. Where a code's own position fits
    in its spare bits, a plain sort does the work of an argsort in a third of the time."""
    bits = len(codes).bit_length()
    if limit << bits >= 2**63:
        return np.unique(codes, return_inverse=True)
    packed = np.sort(codes.astype(np.int64, copy=False) << bits | np.arange(len(codes)))
    ordered, position = packed >> bits, np.empty(len(codes), dtype=np.int64)
    first = np.diff(ordered, prepend=-1) != 0
    position[packed & (1 << bits) - 1] = np.cumsum(first) - 1
    return ordered[first], position


def distinct_rows(pairs: IntArray, n: int) -> IntArray:
    """The distinct ordered pairs of numbers below n, sorted. ``np.unique`` is far slower."""
    keys = np.sort(pairs[:, 0] * n + pairs[:, 1])
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], n))


def pair_differences(X: Array, pairs: IntArray) -> Array:
    differences = X.take(pairs[:, 0], axis=0)
    differences -= X.take(pairs[:, 1], axis=0)
    return differences


class Coordinates(NamedTuple):
    """The points X @ basis, or X itself without a basis.

    With a basis, rows are subtracted before they are mapped. That is slower, but keeps the digits
    of a pair that is far from the other rows.
    """

    X: Array
    basis: Array | None = None

    @property
    def size(self) -> int:
        return (self.X if self.basis is None else self.basis).shape[1]


class FewPairs:
    """Distances of fixed pairs under M = L L', and their gradient in L, by dense products with the
    stored differences z."""

    def __init__(self, points: Coordinates, pairs: IntArray) -> None:
        V, basis = pair_differences(points.X, pairs), points.basis
        self._columns = np.ascontiguousarray((V if basis is None else V @ basis).T)

    def measure(self, L: Array) -> tuple[Array, Array]:
        """The distances, and what ``pull_back`` needs."""
        E = L.T @ self._columns
        return squared_norms(E), E

    def pull_back(self, E: Array, weights: Array) -> Array:
        """(sum_p weights_p z z') L, which is half the gradient of the weighted sum."""
        return self._columns @ (E * weights).T

    def differences(self, which: IntArray | slice = slice(None)) -> Array:
        """A (d, P) array of the z, or of some of them."""
        return self._columns[:, which]

    def scatter(self, weights: Array) -> Array:
        """sum_p weights_p z z'."""
        return self.pull_back(self._columns, weights)


class ManyPairs:
    """The same from the mapped points, which stores nothing for a pair beyond its two rows.

    A gradient visits only the pairs that have a weight. It sums points before it subtracts them, so
    the points must not be far from the origin, for the pairs' lengths.
    """

    def __init__(self, X: Array, pairs: IntArray) -> None:
        self.X, self.pairs, self._rows = X, pairs, list(blocks(*X.shape, entries=_ROWS))
        self._first, self._second = np.ascontiguousarray(pairs.T)

    def measure(self, L: Array) -> tuple[Array, Array]:
        Y = np.empty((len(self.X), L.shape[1]), L.dtype)
        distances, ones = np.empty(len(self.pairs), L.dtype), np.ones(L.shape[1], L.dtype)
        in_threads(lambda b: np.matmul(self.X[b], L, out=Y[b]), self._rows, 4e-11 * len(Y) * L.size)

        def fill(part: slice) -> None:
            first, second, out = self._first[part], self._second[part], distances[part]
            for block in blocks(len(out), Y.shape[1], entries=2**15):
                E = Y.take(first[block], axis=0)
                E -= Y.take(second[block], axis=0)
                np.matmul(np.square(E, out=E), ones, out=out[block])

        in_threads(fill, _parts(len(distances), _PART), _seconds(len(distances), Y))
        return distances, Y

    def pull_back(self, Y: Array, weights: Array) -> Array:
        (live,), n = weights.nonzero(), len(Y)

        def forces(part: slice) -> Array:
            i, j, w = (each.take(live[part]) for each in (self._first, self._second, weights))
            links = sparse.coo_array((w, (i, j)), shape=(n, n))
            total = (np.bincount(i, w, n) + np.bincount(j, w, n)).astype(w.dtype)[:, None] * Y
            total -= (links @ Y).reshape(Y.shape)
            total -= (links.T @ Y).reshape(Y.shape)
            return total

        parts = _parts(len(live), max(_PART, 4 * n))
        G, *rest = in_threads(forces, parts, _seconds(len(live), Y))
        for each in rest:
            G += each
        seconds = 4e-11 * G.size * len(self.X.T)
        first, *rest = in_threads(lambda b: G[b].T @ self.X[b], self._rows, seconds)
        return sum(rest, first).T

    def differences(self, which: IntArray | slice = slice(None)) -> Array:
        return pair_differences(self.X, self.pairs[which]).T

    def scatter(self, weights: Array) -> Array:
        S = self.pull_back(self.X, weights)
        return (S + S.T) / 2


def _parts(length: int, least: int) -> list[slice]:
    """Equal parts. Their number is a power of two, so that two or four threads end together."""
    count = min(1 << max(length // least, 1).bit_length() - 1, _MOST_PARTS)
    return [slice(k * length // count, (k + 1) * length // count) for k in range(count)]


def _seconds(pairs: int, Y: Array) -> float:
    return pairs * (10 + Y.shape[1]) * 7e-10


PairOperator = FewPairs | ManyPairs


def pair_operator(points: Coordinates, pairs: IntArray, compact: bool = False) -> PairOperator:
    """``compact`` says that no point is far from the rest."""
    (n, d), is_mapped = points.X.shape, points.basis is None
    is_dense = len(pairs) > n * (1 if d > _WIDE or len(pairs) * d > _STORED / 4 else 4)
    many = (compact or d > _WIDE) and is_mapped and is_dense and len(pairs) * d >= _MANY
    return ManyPairs(points.X, pairs) if many else FewPairs(points, pairs)


class StackOperator:
    """Every pair under every one of K metrics, each with its own points (often the same ones).

    With many metrics of few columns, the products of coordinates are stored, and all the distances
    are one matrix product. With ``single``, those are in single precision.
    """

    def __init__(self, points: list[Coordinates], pairs: IntArray, *, single: bool = False) -> None:
        shared = {id(X): X for X in points}
        operators = {key: pair_operator(X, pairs) for key, X in shared.items()}
        self.operators = [operators[id(X)] for X in points]
        self._products: Array | None = None
        self._projections: list[Array | None] = []
        self._size = d = points[0].size
        self._triangle = i, j = np.triu_indices(d)
        if len(shared) == 1 and 4 * len(points) > d and len(i) * len(pairs) < _STORED:
            V = self.operators[0].differences()
            single = single and 1e-6 < np.abs(V).max(axis=1).min() <= np.abs(V).max() < 1e6
            self._products = np.empty((len(i), len(pairs)), np.float32 if single else float)
            for row, product in enumerate(self._products):
                np.multiply(V[i[row]], V[j[row]], out=product)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(float) if self._products is None else self._products.dtype

    def distances(self, factors: list[Array]) -> Array:
        """A (K, P) array."""
        if self._products is not None:
            i, j = self._triangle
            metrics = np.stack([L @ L.T for L in factors])
            entries = metrics[:, i, j] * np.where(i == j, 1.0, 2.0)
            return _thin_product(entries, self._products)
        table, self._projections = [], []
        for operator, L in in_turn(zip(self.operators, factors, strict=True)):
            distances, E = operator.measure(L)
            table.append(distances)
            self._projections.append(E if E.size * len(factors) <= _STORED else None)
        return np.stack(table)

    def scatter(self, weights: Array) -> list[Array]:
        """sum_p weights[k, p] z z', for each k."""
        if self._products is None:
            return [op.scatter(w) for op, w in in_turn(zip(self.operators, weights, strict=True))]
        i, j = self._triangle
        sums = np.zeros((len(weights), self._size, self._size))
        sums[:, i, j] = sums[:, j, i] = _thin_product(weights, self._products.T)
        return list(sums)

    def pull_back(self, factors: list[Array], weights: Array) -> list[Array]:
        """Each scatter times its factor. The factors must be those of the last ``distances``."""
        if not self._projections:
            return [S @ L for S, L in zip(self.scatter(weights), factors, strict=True)]
        each = in_turn(zip(self.operators, self._projections, weights, factors, strict=True))
        return [op.scatter(w) @ L if E is None else op.pull_back(E, w) for op, E, w, L in each]


def _thin_product(A: Array, B: Array) -> Array:
    """In B's precision. The BLAS takes rows four at a time, and three cost more than four."""
    padded = np.zeros((-(-len(A) // 4) * 4, A.shape[1]), B.dtype)
    padded[: len(A)] = A
    return (padded @ B)[: len(A)]


def squared_norms(E: Array) -> Array:
    return np.einsum("ij,ij->j", E, E)
