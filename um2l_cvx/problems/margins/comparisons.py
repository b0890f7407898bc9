"""Comparisons "this pair is nearer than that one", as linear rows over pair distances.

A convex minimum or maximum over the metrics makes a comparison a group of rows, one for each choice
of metric, and its loss is that of the worst row. A row's *key* is ``group * width + choice``.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import consecutive
from um2l_cvx._numerics.pairs import distinct_pairs
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Points


@dataclass(frozen=True, eq=False)
class Rows:
    """margins = matrix @ (the distances of pairs[0] under M_0, then of pairs[1] under M_1, ...)."""

    keys: IntArray  # sorted
    group: IntArray  # 0, 1, ... in order; the rows of a group share one loss
    pairs: tuple[IntArray, ...]
    matrix: sparse.csr_array

    @cached_property
    def parts(self) -> list[slice]:
        """Each metric's columns of the matrix."""
        return consecutive(len(pairs) for pairs in self.pairs)

    def split(self, values: Array) -> list[Array]:
        return [values[part] for part in self.parts]

    def unsigned_sums(self, values: Array) -> Array:
        """abs(matrix)' @ values: for each pair, the total over the rows that it enters."""
        terms = np.abs(self.matrix.data) * np.repeat(values, np.diff(self.matrix.indptr))
        return np.bincount(self.matrix.indices, terms, self.matrix.shape[1]).astype(float)

    def entries(self) -> IntArray:
        """For each pair, the number of rows that it enters."""
        return np.bincount(self.matrix.indices, minlength=self.matrix.shape[1])

    def margins(self, points: Points, M: Array) -> Array:
        distances = [points.distances(M[k, None], pairs)[0] for k, pairs in enumerate(self.pairs)]
        return self.matrix @ np.concatenate(distances)


@dataclass(frozen=True, eq=False)
class Scan:
    least: float  # the loss summed over every comparison lies between these two
    most: float
    keys: IntArray  # sorted: the rows that have a loss, or nearly
    #: False if there were more such rows than were asked for.
    complete: bool = field(default=True, kw_only=True)
    n_inside: int = field(default=0, kw_only=True)  # rows inside the margin, unless they are listed


class Comparisons(ABC):
    count: int  # of groups
    width: int = 1  # rows in a group
    n_keys: int
    listed: bool  # whether an array with an entry for each group is affordable

    @abstractmethod
    def scan(
        self,
        points: Points,
        metrics: Sequence[Metric],
        fit: DataFit,
        reach: float | None,
        limit: int,
    ) -> Scan:
        """The total loss; with ``reach``, also the rows whose shortfall is within
        reach * (a typical margin + near distance) of counting. ``limit`` caps those rows, unless
        they are listed anyway. Neither option affects the total."""

    @abstractmethod
    def rows(self, keys: IntArray) -> Rows: ...

    @abstractmethod
    def owners(self, keys: IntArray) -> IntArray:
        """Where each row's weight and margin stand, in a ``DataFit`` that has arrays of them."""

    @abstractmethod
    def counts(self) -> IntArray:
        """How many comparisons share each of those places."""

    @abstractmethod
    def all_escape(self, cells: IntArray, charged: BoolArray) -> bool:
        """Whether the far pair of every comparison in a ``charged`` place joins two cells."""

    @abstractmethod
    def near_pairs(self, k: int) -> IntArray:
        """The near pairs that metric k may measure."""

    @abstractmethod
    def exists(self, keys: IntArray) -> bool:
        """Whether every key, taken to lie in range(n_keys), names a row."""


@dataclass(frozen=True, eq=False)
class Side:
    """How each comparison measures one of its two pairs. Exactly one rule is set."""

    pair: IntArray  # (T,) positions among the distinct pairs
    extreme: str | None = None  # "min" or "max" over the metrics
    metric: IntArray | None = None  # (T,) one metric each
    weights: Array | None = None  # (T, K) a weighted sum

    def values(self, distances: Array) -> Array:
        if self.metric is not None:
            return distances[self.metric, self.pair]
        if self.weights is not None:
            return np.einsum("tk,kt->t", self.weights, distances[:, self.pair])
        extreme = np.min if self.extreme == "min" else np.max
        return extreme(distances, axis=0)[self.pair]

    def spread(self, values: Array, table: Array) -> Array:
        """Add the adjoint of ``values`` to the table, for a side that takes no extreme."""
        entries, slots, weights = self._entries
        table[entries] += np.bincount(slots, (weights.T * values).T.ravel())
        return table

    @cached_property
    def _entries(self) -> tuple[tuple[IntArray, IntArray], IntArray, Array]:
        """Those of the table that it reads, and each term's entry and weight."""
        metrics, weights = self.terms(np.arange(len(self.pair)), self.pair)
        size = self.pair.max() + 1
        read, slots = np.unique((metrics * size + self.pair[:, None]).ravel(), return_inverse=True)
        return np.divmod(read, size), slots, weights

    def choices(self, distances: Array, values: Array, which: IntArray) -> Array:
        """A (len(which), width) array: the side's value under each choice of metric."""
        return distances[:, self.pair[which]].T if self.extreme else values[which, None]

    def terms(self, which: IntArray, choice: IntArray) -> tuple[IntArray, Array]:
        """The metrics and coefficients of some rows' terms, with a column for each term."""
        if self.weights is not None:
            weights = self.weights[which]
            return np.broadcast_to(np.arange(weights.shape[1]), weights.shape), weights
        metric = choice if self.metric is None else self.metric[which]
        return metric[:, None], np.ones((len(which), 1))


class Listed(Comparisons):
    """Comparisons given one by one."""

    listed = True

    def __init__(self, pairs: IntArray, near: Side, far: Side, n_metrics: int) -> None:
        self.pairs, self.near, self.far, self.n_metrics = pairs, near, far, n_metrics
        self.count = len(near.pair)
        self.far_width = n_metrics if far.extreme else 1
        self.width = self.far_width * (n_metrics if near.extreme else 1)
        self.n_keys = self.count * self.width

    @classmethod
    def of(cls, comparisons: IntArray) -> "Listed":
        """Triplets (a, b, c) or quadruplets (a, b, c, d), under a single metric."""
        a, b, c, d = comparisons.T[[0, 1, 0, 2]] if comparisons.shape[1] == 3 else comparisons.T
        pairs, position = distinct_pairs(np.r_[a, c], np.r_[b, d])
        only = np.zeros(len(a), dtype=np.int64)
        near, far = (Side(half, metric=only) for half in np.split(position, 2))
        return cls(pairs, near, far, 1)

    def scan(
        self,
        points: Points,
        metrics: Sequence[Metric],
        fit: DataFit,
        reach: float | None,
        limit: int,
    ) -> Scan:
        return self.scan_distances(*points.measure(metrics, self.pairs), fit, reach)

    def scan_distances(
        self, low: Array, high: Array, fit: DataFit, reach: float | None = None
    ) -> Scan:
        """``scan``, given limits on each pair's distance under each metric. Every side rises with
        each distance, so the limits carry over."""
        nears, fars = ((side.values(low), side.values(high)) for side in (self.near, self.far))
        least, most = fit.enclose(nears, fars, roundings=self.n_metrics)
        if reach is None:
            return Scan(least, most, np.zeros(0, dtype=np.int64))
        near, far = nears[1], fars[1]
        shortfall, slack = fit.shifted(fit.margin + near - far), reach * (fit.unit + near)
        floor = np.maximum(shortfall, 0) if fit.loss.vanishes else shortfall
        close = np.flatnonzero(shortfall >= floor - slack)
        if self.width == 1:
            return Scan(least, most, close)
        lead = self.near.choices(high, near, close)[:, :, None]
        lead = lead - self.far.choices(high, far, close)[:, None, :]
        needed = (floor - slack - fit.margin)[close]
        t, choice = np.divmod(np.flatnonzero(lead >= needed[:, None, None]), self.width)
        return Scan(least, most, close[t] * self.width + choice)

    def rows(self, keys: IntArray) -> Rows:
        which, choice = np.divmod(keys, self.width)
        near_choice, far_choice = np.divmod(choice, self.far_width)
        near_metric, near_weight = self.near.terms(which, near_choice)
        far_metric, far_weight = self.far.terms(which, far_choice)
        P = len(self.pairs)
        near, far = self.near.pair[which, None], self.far.pair[which, None]
        atoms = np.hstack([near_metric * P + near, far_metric * P + far])
        present = np.zeros(self.n_metrics * P, dtype=bool)
        present[atoms] = True
        found = np.flatnonzero(present)
        column = np.empty(len(present), dtype=np.int64)
        column[found] = np.arange(len(found))
        ends = np.searchsorted(found, np.arange(self.n_metrics + 1) * P)
        pairs = tuple(
            self.pairs.take(found[ends[k] : ends[k + 1]] - k * P, axis=0)
            for k in range(self.n_metrics)
        )
        matrix = row_matrix(column[atoms], np.hstack([-near_weight, far_weight]), len(found))
        return Rows(keys, np.cumsum(np.diff(which, prepend=which[:1]) != 0), pairs, matrix)

    def owners(self, keys: IntArray) -> IntArray:
        return keys // self.width

    def counts(self) -> IntArray:
        return np.ones(self.count, dtype=np.int64)

    def all_escape(self, cells: IntArray, charged: BoolArray) -> bool:
        first, second = cells[self.pairs[self.far.pair[charged]]].T
        return bool((first != second).all())

    def near_pairs(self, k: int) -> IntArray:
        side, seen = self.near, np.zeros(len(self.pairs), dtype=bool)
        if side.metric is not None:
            seen[side.pair[side.metric == k]] = True
        else:
            seen[side.pair if side.weights is None else side.pair[side.weights[:, k] > 0]] = True
        return self.pairs[seen]

    def used_points(self) -> IntArray:
        return np.flatnonzero(np.bincount(self.pairs.ravel()))

    def exists(self, keys: IntArray) -> bool:
        return True


def row_matrix(columns: IntArray, values: Array, n_columns: int) -> sparse.csr_array:
    """The sparse matrix with the same number of entries in every row."""
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    entries = values.ravel(), columns.ravel().astype(np.int32, copy=False), starts
    return sparse.csr_array(entries, shape=(len(columns), n_columns))
