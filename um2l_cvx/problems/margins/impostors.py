"""LMNN's comparisons with every impostor, searched in blocks and never listed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._base.workers import Alarm, Remake, spread
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import distinct_pairs, pair_differences, squared_norms
from um2l_cvx.problems.margins.comparisons import Comparisons, Rows, Scan, row_matrix
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.shortlist import Cell, Shortlist, Tile, arrange
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Images, Points
from um2l_cvx.problems.rounding import Ball, gamma

# These choose between ways to compute. Every way has its own bound, so none affects validity.
_CROWDED = 500_000  # a tile is scored from a product if its pairs have this many coordinates,
_CROWDED_SHARE = 1 / 32  # and are this share of its entries, or more if the rank is low
_SHARP = 1e-9  # a distance less accurate than this is computed again from its difference

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples, modulo 2**64, are evenly spread


class Folding(NamedTuple):
    """Asks a scan for a ``Fold``."""

    basis: Array | None  # in which to sum
    cells: IntArray | None  # a row whose far pair joins two of these gets no slope
    named: IntArray  # sorted keys: no other row is returned, unless there are none


@dataclass(frozen=True, eq=False)
class Fold(Scan):
    """A scan that gives every row the slope of its loss, and returns their sums with a sample.

    Any slopes inside the loss's box are a dual point, so nothing rests on their accuracy. It rests
    on each row being summed once, with the very slope that is returned for it.
    """

    slopes: Array  # of the keys
    chances: Array  # that each key had of being in the sample: 1 near the kink of the loss
    gain: float  # ``DataFit.gain`` of all the slopes
    S: Array  # with the allowance on its diagonal, above sum weight slope (far - near), as zz'
    allowance: Array


class AllImpostors(Comparisons):
    """Each target pair (i, j) against each point l of another class. A key is target * n + l.

    The loss must vanish beyond the margin, which is one number. A weight belongs to the anchor i.
    """

    listed = False

    def __init__(self, targets: IntArray, codes: IntArray) -> None:
        self.targets, self.codes, self.n = targets, codes, len(codes)
        self.n_keys = len(targets) * self.n
        # The targets are sorted by anchor. Row i of this table lists those of i, padded with -1.
        anchors = targets[:, 0]
        rank = np.arange(len(targets)) - np.searchsorted(anchors, anchors)
        self.table = np.full((self.n, rank.max() + 1), -1)
        self.table[anchors, rank] = np.arange(len(targets))
        self.count = int(self.counts().sum())

    def scan(
        self,
        points: Points,
        metrics: Sequence[Metric],
        fit: DataFit,
        reach: float | None,
        limit: int,
        folding: Folding | None = None,
    ) -> Scan:
        (metric,) = metrics
        if not metric.root.any() and reach is None:
            total = fit.total(np.full(self.n, fit.margin), self.counts())
            limits = total * (1 - gamma(self.n + 20)), total * (1 + gamma(self.n + 20))
            return Scan(*limits, np.zeros(0, dtype=np.int64))
        scanner = _Scanner(self, points, fit, metric, reach, limit, folding)
        cells, seconds = scanner.search.cells, scanner.search.seconds
        again = partial(_Scanner, metric=metric, reach=reach, limit=limit, folding=folding)
        remake = Remake(partial(again, arranged=(scanner.order, cells)), (self, points, fit))
        found = spread(scanner, cells, "scoring the impostors", seconds, remake)
        parts = [part or scanner.unseen(cell) for part, cell in zip(found, cells, strict=True)]
        close, growth = _Highest(limit), gamma(len(parts) + 1)
        for part in parts:
            close.add(*part.close)
        keys, priorities, slopes, floors = close.trim()
        is_whole = all(found)
        least, most = sum(p.least for p in parts), sum(p.most for p in parts)
        scan = least * (1 - growth), most * (1 + growth), np.sort(keys)
        complete = is_whole and max(close.floor, *(part.floor for part in parts)) <= 0
        told: dict[str, Any] = {"complete": complete, "n_inside": sum(p.n_inside for p in parts)}
        if folding is None or not is_whole:
            return Scan(*scan, **told)
        chances = np.minimum(priorities * _draws(keys) / np.maximum(floors, 1e-100), 1)
        order = np.argsort(keys)
        S, allowance, _ = _Sums.of([part.sums[0] for part in parts], 16)
        gain = float(Ball(np.array([part.gain for part in parts])).sum().low)
        return Fold(*scan, slopes[order], chances[order], gain, S, allowance, **told)

    def owners(self, keys: IntArray) -> IntArray:
        return self.targets[keys // self.n, 0]

    def counts(self) -> IntArray:
        return (self.table >= 0).sum(axis=1) * (self.n - np.bincount(self.codes)[self.codes])

    def all_escape(self, cells: IntArray, charged: BoolArray) -> bool:
        kinds = np.unique(cells * self.n + self.codes) // self.n
        return bool((np.bincount(kinds)[cells[charged]] == 1).all())

    def rows(self, keys: IntArray) -> Rows:
        target, impostor = np.divmod(keys, self.n)
        first = np.diff(target, prepend=-1) != 0
        near = self.targets[target[first]]
        far, position = distinct_pairs(self.targets[target, 0], impostor)
        columns = np.column_stack([np.cumsum(first) - 1, len(near) + position])
        values = np.tile([-1.0, 1.0], (len(keys), 1))
        matrix = row_matrix(columns, values, len(near) + len(far))
        return Rows(keys, np.arange(len(keys)), (np.concatenate([near, far]),), matrix)

    def near_pairs(self, k: int) -> IntArray:
        return self.targets

    def exists(self, keys: IntArray) -> bool:
        target, impostor = np.divmod(keys, self.n)
        return bool((self.codes[self.targets[target, 0]] != self.codes[impostor]).all())


class _Sums(NamedTuple):
    """A signed sum of scatters, with its allowance. Entry (i, j) of any part of it is at most the
    root of ``sizes[i] * sizes[j]``, so an error of a share c of that is below d c diag(sizes)."""

    S: Array
    allowance: Array
    sizes: Array

    @classmethod
    def scatter(cls, S: Array, allowance: Array, sign: float) -> "_Sums":
        """For weights that are not negative."""
        return cls(sign * S, allowance, S.diagonal() + allowance)

    @classmethod
    def of(cls, parts: list["_Sums"], roundings: int) -> "_Sums":
        """Their sum, if its weights were or will be rounded so many times."""
        S, allowance, sizes = (sum(each[1:], each[0]) for each in zip(*parts, strict=True))
        slip = gamma(len(parts) + roundings)
        return cls(S, (1 + slip) * allowance + len(S) * slip * sizes, sizes)


_Close = tuple[IntArray, Array, Array, Array]


class _Part(NamedTuple):
    """A scan of the anchors in one cell."""

    least: float
    most: float
    close: _Close
    floor: float
    gain: float
    sums: list[_Sums]  # one, in a fold
    n_inside: int = 0


def _draws(keys: IntArray) -> Array:
    """For each key, always the same number in (0, 1]."""
    return ((keys.view(np.uint64) * _GOLDEN).view(np.int64) + (2.0**63 + 2048)) * 2.0**-64


class _Highest:
    """Keeps the ``quota`` rows of the highest priority. Each has its key, its priority, its slope,
    and the ``floor`` that its priority has had to pass."""

    def __init__(self, quota: int) -> None:
        self.quota, self.count, self.floor, none = quota, 0, -np.inf, np.zeros(0)
        self.parts: list[_Close] = [(np.zeros(0, dtype=np.int64), none, none, none)]

    def add(self, keys: IntArray, priorities: Array, slopes: Array, floors: Array) -> None:
        (high,) = (priorities > self.floor).nonzero()
        self.parts.append((keys[high], priorities[high], slopes[high], floors[high]))
        self.count += len(high)
        if self.count > 2 * self.quota:
            self.trim()

    def trim(self) -> _Close:
        keys, priorities, slopes, floors = map(np.concatenate, zip(*self.parts, strict=True))
        kept: IntArray | slice = slice(None)
        if len(keys) > self.quota:
            order = np.argpartition(-priorities, self.quota)
            kept, self.floor = order[: self.quota], float(priorities[order[self.quota]])
        rows = keys[kept], priorities[kept], slopes[kept], np.maximum(floors[kept], self.floor)
        self.parts, self.count = [rows], len(rows[0])
        return rows


class _Scanner:
    """Scores the anchors of one cell at a time. Its points are numbered in the cells' order.

    A distance that is computed from the images as c stands for at least
    (1 - b) c - a (t_i + t_l)², in the metric's terms, and (t_i + t_l)² <= 2 t_i² + 2 t_l². The
    search is widened by both, so that it misses no pair that has a loss.
    """

    def __init__(
        self,
        source: AllImpostors,
        points: Points,
        fit: DataFit,
        metric: Metric,
        reach: float | None,
        limit: int,
        folding: Folding | None,
        arranged: tuple[IntArray, list[Cell]] | None = None,
    ) -> None:
        """Another machine is told how the points are ``arranged``, as it may round otherwise."""
        self.points, self.metric, self.reach, self.limit = points, metric, reach, limit
        self.targets, self.folding, images = source.targets, folding, Images(points, metric)
        self.order, cells = arranged or arrange(images.Y, source.codes)
        self.table, self.codes = source.table[self.order], source.codes[self.order]
        self.extents, self.fit = images.extents[self.order], fit.of(self.order)
        (low,), (high,) = points.measure([metric], source.targets)
        self.near = [np.append(each, -np.inf)[self.table] for each in (low, high)]
        self.radii = (fit.margin + self.near[1]) * (1 + gamma(12))  # beyond them there is no loss
        self.wider = self.radii + reach * (fit.unit + self.near[1]) if reach else self.radii
        if folding:  # in these coordinates, a long row has more effect than a short one
            X, basis = points.centred, folding.basis
            self.white = X / (X.std(axis=0) + 1e-100) if basis is None else X @ basis
            self.lengths = self._lengths(source.targets)[self.table]
        keep = max(1 - 2 * metric.relative, 1e-9)
        doubt = 2 * metric.absolute * self.extents**2 / keep
        self.search = Shortlist(images.Y[self.order], cells, self.wider.max(axis=1) / keep, doubt)

    def __call__(self, cell: Cell, alarm: Alarm) -> _Part | None:
        (n, width), folding, own = self.table.shape, self.folding, self.table[cell.rows].ravel()
        share = 1 if folding and folding.named.size else min(8 / len(self.search.cells), 1)
        close, totals = _Highest(int(share * self.limit) + 1), [(0.0, 0.0, 0.0)]
        pulls, sums, inside = np.zeros(len(own)), list[_Sums](), 0
        for batch in self.search.batches(cell, alarm):
            anchor, other, low, high = self._measure(batch)
            (hits,) = (low[:, None] < self.wider.take(anchor, axis=0)).ravel().nonzero()
            row = hits // width
            place = hits + (anchor[row] - row) * width
            low, near, fit = low[row], self.near[1].take(place), self.fit.of(anchor[row])
            limits, gain = fit.enclose((self.near[0].take(place), near), (low, high[row])), 0.0
            if self.reach is not None:
                keys = self.table.take(place) * n + self.order[other][row]
                shortfall = fit.margin + near - low
                priorities = slopes = shortfall / (fit.unit + near)
                inside += int(np.count_nonzero(shortfall > 0))
                if folding:
                    pairs = np.column_stack([self.order[anchor], self.order[other]])
                    slopes = np.clip(fit.loss.gradient(shortfall), 0, min(fit.loss.cap, 1e60))
                    if folding.cells is not None:
                        slopes *= np.equal(*folding.cells[pairs].T)[row]
                    weighted, gain = fit.weigh(slopes), fit.gain(slopes)
                    pulls += np.bincount(place - cell.rows.start * width, weighted, len(own))
                    pushes = np.bincount(row, weighted, len(pairs)).astype(float)
                    far = self.points.quick_scatter(
                        pairs, pushes, folding.basis, lambda S: _SHARP * S.diagonal()
                    )
                    sums = [_Sums.of([*sums, _Sums.scatter(*far, 1)], 0)]
                    lengths = self._lengths(pairs)[row] + self.lengths.take(place)
                    depths = np.where((slopes > 0) & (slopes < fit.loss.cap), 0, priorities)
                    priorities = self._priorities(keys, depths, lengths, folding.named)
                close.add(keys, priorities, slopes, np.zeros(len(keys)))
            totals.append((*limits, gain))
        if alarm.rings():
            return None
        if folding:  # a target's weight is a sum of up to n slopes, and a far pair's of ``width``
            near_sum = self.points.scatter(self.targets[own], pulls, folding.basis)
            sums = [_Sums.of([*sums, _Sums.scatter(*near_sum, -1)], n + width + 2)]
        least, most, gains = (Ball(each).sum() for each in np.transpose(totals))
        loss = max(least.low, 0.0), most.high
        return _Part(*loss, close.trim(), close.floor, gains.low, sums, inside)

    def _lengths(self, pairs: IntArray) -> Array:
        return squared_norms(pair_differences(self.white, pairs).T) + 1e-50

    def _priorities(self, keys: IntArray, depths: Array, lengths: Array, named: IntArray) -> Array:
        """Priority sampling, which favours long rows near where the loss bends."""
        if named.size:
            return np.where(named.take(named.searchsorted(keys), mode="clip") == keys, 1.0, -np.inf)
        return lengths / ((np.abs(depths) + (self.reach or 0.0) / 5 + 1e-12) * _draws(keys))

    def unseen(self, cell: Cell) -> _Part:
        """For a cell that there was no time to search: no impostor is nearer than 0."""
        row, rank = np.nonzero(self.table[cell.rows] >= 0)
        row += cell.rows.start
        counts = len(self.codes) - np.bincount(self.codes)[self.codes[row]]
        most = self.fit.of(row).total(self.radii[row, rank], counts) * (1 + gamma(len(row) + 20))
        return _Part(0.0, most, _Highest(0).trim(), np.inf, 0.0, [])

    def _measure(self, batch: list[Tile]) -> tuple[IntArray, IntArray, Array, Array]:
        """The pairs of different classes, and limits on their distances.

        In a crowded tile the images' distance is ‖y‖² + ‖y'‖² - 2 y·y', from one product. Its terms
        add up to at most 2 (‖y‖² + ‖y'‖²) in size, so it is off by gamma(r + 4) times that.
        """
        Y, norms, metric = self.search.Y, self.search.norms, self.metric
        batch = sorted(batch, key=self._is_crowded)
        anchor = np.concatenate([tile.anchors[tile.i] for tile in batch])
        other = np.concatenate([tile.others[tile.j] for tile in batch])
        dots = [(Y[t.anchors] @ Y[t.others].T)[t.i, t.j] for t in batch if self._is_crowded(t)]
        first, computed = len(anchor) - sum(map(len, dots)), np.empty(len(anchor))
        for block in blocks(first, Y.shape[1], entries=2**15):
            E = Y.take(anchor[block], axis=0)
            E -= Y.take(other[block], axis=0)
            computed[block] = np.einsum("ij,ij->i", E, E)
        sizes = norms[anchor[first:]] + norms[other[first:]]
        if dots:
            computed[first:] = np.maximum(sizes - 2 * np.concatenate(dots), 0)
        low, high = metric.enclose(computed, self.extents[anchor] + self.extents[other])
        if dots:
            slip = 2 * gamma(Y.shape[1] + 6) * (1 + metric.relative) * sizes
            low[first:] -= slip
            high[first:] += slip
        (apart,) = (self.codes[anchor] != self.codes[other]).nonzero()
        if len(apart) < len(anchor):
            anchor, other, low, high = anchor[apart], other[apart], low[apart], high[apart]
        accuracy = min(_SHARP, 1e3 * metric.relative) + 2 * metric.relative
        (vague,) = (high - low > accuracy * low).nonzero()
        if vague.size:
            vague = vague[low[vague] < self.radii[anchor[vague]].max(axis=1)]
            pairs = self.order[np.column_stack([anchor[vague], other[vague]])]
            (low[vague],), (high[vague],) = self.points.measure_differences([metric], pairs)
        return anchor, other, low, high

    def _is_crowded(self, tile: Tile) -> bool:
        rank, count = self.search.Y.shape[1], len(tile.i)
        share = count / (len(tile.anchors) * len(tile.others))
        return rank * count >= _CROWDED and share * rank / (rank + 48) >= _CROWDED_SHARE
