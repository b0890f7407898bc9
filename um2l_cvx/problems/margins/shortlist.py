"""The pairs of points of different classes that may be close, found without missing any."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx.problems.rounding import gamma

# These choose how the work is cut up. None affects which pairs are sure to be found.
_OWN_CELL, _FEW_CELLS = 500, 20  # a class of so many points, or one in so many, has its own cells
_CELL = 16384  # the most points in one of those, which can be pruned
_MIXED_CELL = 1024  # the most points in a cell of several classes
_ANCHORS, _TILE = 256, 2**19  # the rows of one product, and its entries
_BATCH = 2**16  # pairs that are handed over together


class Cell(NamedTuple):
    rows: slice
    code: int  # its class, or -1 for a mixture
    centre: Array | None


class Tile(NamedTuple):
    """The pairs (anchors[i], others[j]) that one product found."""

    anchors: IntArray
    others: IntArray
    i: IntArray
    j: IntArray


def arrange(Y: Array, codes: IntArray) -> tuple[IntArray, list[Cell]]:
    """An order of the points, and its cells: compact parts of large classes, or small classes."""
    sizes, most = np.bincount(codes), np.clip(len(Y) // 8, _CELL // 4, _CELL)
    is_large = sizes >= np.clip(len(Y) // _FEW_CELLS, _OWN_CELL // 3, _OWN_CELL)
    order = np.argsort(np.where(is_large[codes], codes, len(sizes)), kind="stable")
    cells, start = [], 0
    for code in np.flatnonzero(is_large):
        pending = [(start, start + sizes[code])]
        while pending:
            low, high = pending.pop()
            Z = Y[order[low : high : 1 + (high - low) // 500]]
            centre = Z.mean(axis=0)
            if high - low <= most:
                cells.append(Cell(slice(low, high), int(code), centre))
                continue
            Z, middle = Z - centre, (low + high) // 2
            Z /= np.abs(Z).max(initial=0) or 1.0
            along = Y[order[low:high]] @ (Z.T @ (Z @ Z[np.abs(Z).sum(axis=1).argmax()]))
            order[low:high] = order[low:high][np.argpartition(along, middle - low)]
            pending += [(middle, high), (low, middle)]
        start += sizes[code]
    for low in range(start, len(Y), _MIXED_CELL):
        cells.append(Cell(slice(low, min(low + _MIXED_CELL, len(Y))), -1, None))
    return order, cells


class Shortlist:
    """Finds every pair of rows with ‖Y_i - Y_l‖² < radius_i + doubt_i + doubt_l, and a few more.

    Y is in the order of the cells, and a radius of -inf leaves out an anchor. Pairs of one class
    are left out where their cells show it.

    The test is one matrix product. That is a sum of r + 2 terms, and errs by a share of the two
    squared norms, the radius and the doubts. The test is widened by as much, which allows single
    precision whenever the widening stays small.

    Between two cells most pairs are never multiplied. Along a unit vector u, a pair that must be
    found lies less than sqrt(radius_i + doubt_i) + sqrt(doubt_l) apart. A computed u is longer than
    1 by at most gamma(r + 3), and a computed u'Y_i is off by gamma(r) ‖Y_i‖, so each point's
    ``reach`` is widened by twice those, which also covers its own rounding. With u along the line
    between the cells' centres, and both sorted along it, each anchor needs only the first few.
    """

    def __init__(self, Y: Array, cells: list[Cell], radius: Array, doubt: Array) -> None:
        self.Y, self.cells, (n, r) = Y, cells, Y.shape
        self.norms = norms = np.einsum("ij,ij->i", Y, Y)
        live = radius > -np.inf
        growth, smallest = 2 * (r + 8), radius[live].min()
        single = growth * float(np.finfo(np.float32).eps) * norms.max() < 0.02 * smallest
        in_range = smallest > 1e-20 and max(radius.max(), doubt.max()) < 1e30
        dtype: Any = np.float32 if single and in_range else np.float64
        error = growth * float(np.finfo(dtype).eps)
        self._left, self._right = np.ones((2, n, r + 2), dtype)
        self._right[:, :r], self._right[:, -1] = (
            Y,
            (low := (1 - error) * norms - (1 + error) * doubt),
        )
        self._left[:, :r] = -2 * self._right[:, :r]
        self._left[:, r] = np.where(live, low - (1 + error) * radius, np.inf)
        if cells[0].code >= 0:
            slip = gamma(2 * r + 16)
            blur = slip * np.sqrt(norms)
            reach = (1 + slip) * (np.sqrt(np.maximum(radius, 0) + doubt) + blur)
            self._forward = np.where(live, reach, -np.inf)
            self._backward = (1 + slip) * (np.sqrt(doubt) + blur)
        self._live = live

    @property
    def seconds(self) -> float:
        """A guess at the work of a whole search."""
        return len(self.Y) ** 2 * (20 + self.Y.shape[1]) * 1.5e-11

    def batches(self, cell: Cell, alarm: Alarm) -> Iterator[list[Tile]]:
        """The pairs whose anchor is in this cell. It ends early if the alarm rings."""
        batch, count = [], 0
        for tile in self._tiles(cell, alarm):
            batch.append(tile)
            count += len(tile.i)
            if count >= _BATCH:
                yield batch
                batch, count = [], 0
        if batch:
            yield batch

    def _tiles(self, cell: Cell, alarm: Alarm) -> Iterator[Tile]:
        own = cell.rows.start + np.flatnonzero(self._live[cell.rows])
        whole = self._left[own]
        for other in self.cells:
            if cell.code == other.code >= 0:
                continue
            if cell.code < 0 or other.code < 0:
                anchors, others = own, np.arange(other.rows.start, other.rows.stop)
                left, right, needs = whole, self._right[other.rows], np.full(len(own), len(others))
            else:
                anchors, others, needs = self._facing(cell, other)
                left, right = self._left.take(anchors, axis=0), self._right.take(others, axis=0)
            height = _ANCHORS * (1 + (self.Y.shape[1] >= 96))
            width = _TILE // _ANCHORS
            for top in range(0, len(anchors), height):
                rows = slice(top, min(top + height, len(anchors)))
                need = int(needs[rows.stop - 1])
                if alarm.rings():
                    return
                for start in range(0, need, width):
                    columns = slice(start, min(start + width, need))
                    product = (left[rows] @ right[columns].T).ravel()
                    (hits,) = (product < 0).nonzero()
                    if hits.size:
                        i = hits // (columns.stop - start)
                        j = hits - i * (columns.stop - start)
                        yield Tile(anchors[rows], others[columns], i, j)

    def _facing(self, cell: Cell, other: Cell) -> tuple[IntArray, IntArray, IntArray]:
        """Anchors, other points, and how many of the latter each anchor needs, which only grows."""
        assert cell.centre is not None
        assert other.centre is not None
        u = other.centre - cell.centre
        length = float(np.sqrt(u @ u))
        u = u / length if 1e-100 < length < np.inf else np.zeros(len(u))
        front = self.Y[cell.rows] @ u + self._forward[cell.rows]
        back = self.Y[other.rows] @ u - self._backward[other.rows]
        (i,), (j,) = (front >= back.min()).nonzero(), (back <= front.max()).nonzero()
        i, j = i[front[i].argsort()], j[back[j].argsort()]
        return cell.rows.start + i, other.rows.start + j, back[j].searchsorted(front[i], "right")
