"""Squared distances of pairs, and the sum of their outer products, each with its rounding bound."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import cuts_short, in_threads
from um2l_cvx._numerics.linalg import blocks, medians, quadratic_forms
from um2l_cvx._numerics.pairs import ManyPairs, pair_differences
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.rounding import gamma, split_product

# These choose between ways to compute. Every way has its own bound, so none affects validity.
_MANY_COLUMNS = 48  # from here, mapping each point once is much cheaper than mapping each pair
_MANY_DISTANCES = 100_000  # from here, many metrics share the products of coordinates
_SHARP = 1e-9  # a mapped distance less accurate than this is computed again from its difference
_MANY_PAIRS = 2**15  # coordinates of their differences, from which a Laplacian may be quicker
_BLOCK = 256  # pairs in one product, at least; its rounding bound grows with their number


class Points:
    """The rows of X, measured from their differences, which is as accurate as the data allow.

    ``used`` lists the rows that the problem refers to. No other row affects any result.
    """

    def __init__(self, X: Array, used: IntArray) -> None:
        self.X, self.used = X, used
        self.n, self.d = X.shape

    @staticmethod
    def of(X: Array, pairs: IntArray) -> "Points":
        return Points(X, np.flatnonzero(np.bincount(pairs.ravel())))

    @cached_property
    def centred(self) -> Array:
        """X less the median of each column, which no outlier moves. Unused rows are zero."""
        rows, centred = self.X[self.used], np.zeros(self.X.shape)
        centred[self.used] = rows - medians(rows)
        return centred

    def differences(self, pairs: IntArray) -> Array:
        return pair_differences(self.X, pairs)

    def distances(self, M: Array, pairs: IntArray) -> Array:
        """(K, P): z'Mz for each of the K matrices and each pair, with no bound on its rounding."""
        out = np.empty((len(M), len(pairs)))
        if self.d >= 128 and len(pairs) > self.n:  # map the points once, not each difference
            for k, metric in enumerate(M):
                mapped = self.centred @ metric
                for block in blocks(len(pairs), self.d, entries=2**16):
                    both = self.differences(pairs[block]), pair_differences(mapped, pairs[block])
                    out[k, block] = np.einsum("ij,ij->i", *both)
        elif 2 * len(M) > self.d:  # with many metrics, share the products of coordinates
            i, j = np.triu_indices(self.d)
            entries = M[:, i, j] * np.where(i == j, 1.0, 2.0)
            for block in blocks(len(pairs), len(i), entries=2**16):
                V = np.ascontiguousarray(self.differences(pairs[block]).T)
                out[:, block] = entries @ (V[i] * V[j])
        else:
            for block in blocks(len(pairs), self.d, entries=2**15):
                V = self.differences(pairs[block])
                for k, metric in enumerate(M):
                    out[k, block] = quadratic_forms(V, metric)
        return out

    def measure(self, metrics: Sequence[Metric], pairs: IntArray) -> tuple[Array, Array]:
        """Two (K, P) arrays, between which lies each pair's distance under each metric."""
        if 2 * len(metrics) > self.d and len(metrics) * len(pairs) > _MANY_DISTANCES:
            return self._measure_by_products(metrics, pairs)
        if self.d >= _MANY_COLUMNS and len(pairs) > 2 * self.n:
            each = [
                self._at_most(metric, pairs)
                if k and metric.L.size and cuts_short()
                else Images(self, metric).measure(pairs)
                for k, metric in enumerate(metrics)
            ]
            return np.stack([low for low, _ in each]), np.stack([high for _, high in each])
        return self.measure_differences(metrics, pairs)

    def extents(self, metric: Metric) -> Array:
        """For each point, a t such that the t of a pair is at most the sum of its points'."""
        return self._sizes @ metric.root

    @cached_property
    def _sizes(self) -> Array:
        return np.abs(self.centred)

    def _at_most(self, metric: Metric, pairs: IntArray) -> tuple[Array, Array]:
        """Limits that need no product: a distance is at most about t², since |M_ij| is at most
        about root_i root_j. The factor 2 is far more than the rounding of t."""
        t = self.extents(metric)[pairs].sum(axis=1)
        return np.zeros(len(t)), metric.enclose(2 * (1 + metric.defect) * t * t, t)[1]

    def measure_differences(
        self, metrics: Sequence[Metric], pairs: IntArray
    ) -> tuple[Array, Array]:
        """``measure``, in the most accurate way."""
        low, high = np.empty((2, len(metrics), len(pairs)))
        for block in blocks(len(pairs), self.d, entries=2**16):
            V = self.differences(pairs[block])
            sizes = np.abs(V)
            for k, metric in enumerate(metrics):
                E = V @ metric.L
                computed = np.einsum("ij,ij->i", E, E)
                low[k, block], high[k, block] = metric.enclose(computed, sizes @ metric.root)
        return low, high

    def _measure_by_products(
        self, metrics: Sequence[Metric], pairs: IntArray
    ) -> tuple[Array, Array]:
        """z'Mz is a sum of d (d + 1) / 2 products, whose sizes add up to t² at most."""
        computed = self.distances(np.stack([metric.M for metric in metrics]), pairs)
        roots, error = np.stack([metric.root for metric in metrics]), np.empty_like(computed)
        for block in blocks(len(pairs), self.d, entries=2**16):
            error[:, block] = (roots @ np.abs(self.differences(pairs[block])).T) ** 2
        terms = gamma(self.d * (self.d + 1) // 2 + 2 * self.d + 6)
        error *= np.array([[m.absolute + m.stretch + terms] for m in metrics])
        return computed - error, np.add(computed, error, out=computed)

    def quick_scatter(
        self, pairs: IntArray, weights: Array, basis: Array | None, spare: Callable[[Array], Any]
    ) -> tuple[Array, Array]:
        """``scatter`` as Y' Laplacian Y for the mapped points Y, if its e is within ``spare(S)``.

        That sums the same terms with |y_i| + |y_j| for |z|, whose m² is at most 2 sum degree y².
        No term is rounded more often than there are points, and pairs at one point.
        """
        if np.count_nonzero(weights) > max(2 * self.n, _MANY_PAIRS / self.d):
            Y = self.centred if basis is None else self.centred @ basis
            S, ends = ManyPairs(Y, pairs).scatter(weights), pairs.ravel()
            degrees = 2 * np.bincount(ends, np.repeat(np.abs(weights), 2), self.n)
            squares, error = degrees @ Y**2, gamma(self.n + int(np.bincount(ends).max()) + 48)
            bound = len(S) * 1.01 * error * squares
            if basis is not None:
                bound += _mapping_error(degrees @ self.centred**2, basis, squares)
            if S.size and (bound <= spare(S)).all():
                return S, bound
        return self.scatter(pairs, weights, basis)

    def scatter(
        self, pairs: IntArray, weights: Array, basis: Array | None = None, *, sharp: bool = False
    ) -> tuple[Array, Array]:
        """S and a vector e such that S - diag(e) <= sum_p weights_p z z' <= S + diag(e) as
        matrices, for the differences z, or z @ basis. ``sharp`` takes longer for a smaller e.

        With m_i² = sum |weights| z_i², entry (i, j) is off by at most c m_i m_j, where c counts
        the roundings; and such a matrix is below d c diag(m²). The last few of c leave room for S
        to be scaled and for e to be added to it.
        """
        size = self.d if basis is None else basis.shape[1]
        S, squares, raw = np.zeros((size, size)), np.zeros(size), np.zeros(self.d)
        live = np.flatnonzero(weights)
        pairs, roots, signs = pairs[live], np.sqrt(np.abs(weights[live])), np.sign(weights[live])
        length = max(4096 if sharp else min(len(pairs) // 16, 8 * _BLOCK), _BLOCK, self.d)
        error = gamma(min(length, len(pairs))) * (not sharp)

        def block(start: int) -> tuple[Array, Array, Array | float, float]:
            part = slice(start, start + length)
            A, unmapped = self.differences(pairs[part]) * roots[part, None], 0.0
            if basis is not None:
                unmapped, A = np.einsum("ij,ij->j", A, A), A @ basis
            mapped = np.einsum("ij,ij->j", A, A)
            if not sharp:
                up = signs[part] > 0  # A'A takes half the work of another product
                plus, minus = A if up.all() else A[up], A[~up]
                return plus.T @ plus - minus.T @ minus, mapped, unmapped, 0.0
            head, tail, slip = split_product(A.T * signs[part], A)
            return head + tail, mapped, unmapped, slip

        starts, together = range(0, len(pairs), length), min(max(2**22 // max(S.size, 1), 2), 16)
        for first in range(0, len(starts), together):
            some = list(starts[first : first + together])
            seconds = 5e-11 * len(some) * length * self.d * size
            for product, mapped, unmapped, slip in in_threads(block, some, seconds):
                S += product
                squares += mapped
                raw += unmapped
                error = max(error, slip)
        bound = size * (error + gamma(len(pairs) // length + 16)) * squares
        if basis is not None:
            bound += _mapping_error(raw, basis, squares)
        return (S + S.T) / 2, bound


def _mapping_error(raw: Array, basis: Array, squares: Array) -> Array:
    """For A' A after A @ basis, given the columns' squared norms before and after.

    A @ basis has column i off by e_i in norm. With a = m + e, entry (i, j) is then off by
    a_i e_j + e_i a_j, and weighting the rows by a bounds that matrix by a diagonal one.
    """
    e = gamma(len(basis) + 3) * (np.sqrt(raw) @ np.abs(basis))
    a = np.sqrt(squares) + e
    return a * (a * np.sum(e[a > 0] / a[a > 0]) + len(e) * e)


class Images:
    """The points under one metric's factor, for measuring very many pairs.

    The difference of two images is as accurate as the image of a difference whose t is the sum of
    the two points' ``extents``.
    """

    def __init__(self, points: Points, metric: Metric) -> None:
        self.points, self.metric = points, metric
        self.Y, self.extents = points.centred @ metric.L, points.extents(metric)

    def measure(self, pairs: IntArray) -> tuple[Array, Array]:
        """Two vectors, between which lies each pair's distance."""
        computed = np.empty(len(pairs))
        for block in blocks(len(pairs), self.Y.shape[1], entries=2**15):
            E = pair_differences(self.Y, pairs[block])
            computed[block] = np.einsum("ij,ij->i", E, E)
        t = self.extents[pairs[:, 0]] + self.extents[pairs[:, 1]]
        low, high = self.metric.enclose(computed, t)
        accuracy = min(_SHARP, 1e3 * self.metric.relative) + 2 * self.metric.relative
        vague = np.flatnonzero(high - low > accuracy * computed)
        if vague.size:
            (low[vague],), (high[vague],) = self.points.measure_differences(
                [self.metric], pairs[vague]
            )
        return low, high


class Objects(Points):
    """Objects without features: X is the identity, and the metric is their Gram matrix."""

    def __init__(self, n: int, used: IntArray) -> None:
        self.n, self.d, self.used = n, n, used

    @cached_property
    def X(self) -> Array:  # type: ignore[override]
        return np.eye(self.n)

    def distances(self, M: Array, pairs: IntArray) -> Array:
        i, j = pairs.T
        return M[:, i, i] + M[:, j, j] - M[:, i, j] - M[:, j, i]

    def measure(self, metrics: Sequence[Metric], pairs: IntArray) -> tuple[Array, Array]:
        (metric,) = metrics
        computed, t = self.distances(metric.M[None], pairs), metric.root[pairs].sum(axis=1)
        error = (metric.absolute + gamma(4)) * t * t
        return computed - error, computed + error

    def quick_scatter(self, pairs: IntArray, weights: Array, *_: Any) -> tuple[Array, Array]:
        return self.scatter(pairs, weights)

    def scatter(
        self, pairs: IntArray, weights: Array, basis: Array | None = None, *, sharp: bool = False
    ) -> tuple[Array, Array]:
        """A Laplacian. Each row's errors add up to a few roundings of its degree, and a symmetric
        matrix is below the diagonal of its rows' absolute sums."""
        assert basis is None
        i, j = pairs.T
        links = np.bincount(i * self.n + j, weights * (i != j), self.n**2).reshape(self.n, self.n)
        links = np.add(links, links.T, dtype=float)  # a count of nothing is of whole numbers
        degrees = np.bincount(pairs.ravel(), np.repeat(np.abs(weights), 2), self.n)
        terms = np.bincount(pairs.ravel(), minlength=self.n)
        return np.diag(links.sum(axis=1)) - links, gamma(1) * (3 * terms + 12) * degrees
