"""Exact nearest neighbours. A matrix product shortlists them, and differences decide."""

from collections.abc import Callable
from typing import Any

import numpy as np

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._base.workers import Alarm, out_of_time, spread
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.threads import one_blas_thread

_ENTRIES = 2**20  # of one product
_GROUPS = 32  # for each neighbour: groups of candidates, whose minima bound the last one's score
_LONG = 8  # a shortlist this many times too long is made again in double precision


def nearest(
    X: Array,
    anchors: IntArray,
    candidates: IntArray,
    count: int,
    barred: Callable[[IntArray], BoolArray] | None = None,
) -> IntArray:
    """Rows (anchor, neighbour), nearest first, with ties going to the lower row.

    Both lists are sorted. ``barred`` gives, for some anchors, the candidates they may not have.
    """
    search, d = _Search(X, anchors, candidates, count, barred), X.shape[1]
    step = max(_ENTRIES // len(candidates), min(16 + d, 256))
    parts = [anchors[start : start + step] for start in range(0, len(anchors), step)]
    with one_blas_thread():
        seconds = len(anchors) * len(candidates) * (40 + d) * 1.5e-11
        found = spread(search, parts, "choosing neighbours", seconds)
    done = [pairs for pairs in found if pairs is not None]
    if len(done) < len(parts):
        raise out_of_time(len(X))
    return np.concatenate(done)


class _Search:
    def __init__(
        self,
        X: Array,
        anchors: IntArray,
        candidates: IntArray,
        count: int,
        barred: Callable[[IntArray], BoolArray] | None,
    ) -> None:
        self.X, self.candidates, self.count, self.barred = X, candidates, count, barred
        own = X[anchors]
        self.centre = own.mean(axis=0)
        right = np.empty((len(candidates), X.shape[1] + 1))
        others = np.subtract(X[candidates], self.centre, out=right[:, :-1])
        # With entries up to 1, nothing overflows, and what underflows is far below the slack.
        self.unit = max(np.abs(others).max(), np.abs(own - self.centre).max()) or 1.0
        others /= self.unit
        right[:, -1] = np.einsum("ij,ij->i", others, others)
        self.largest = right[:, -1].max()
        self.right: list[Any] = [right.astype(np.float32), right]

    def __call__(self, part: IntArray, alarm: Alarm) -> IntArray:
        for right in self.right:
            hits = self._shortlist(part, right)
            if len(hits) <= _LONG * (self.count + 4) * len(part):
                break
        row, column = np.divmod(hits, len(self.candidates))
        i, j = part[row], self.candidates[column]
        exact = np.empty(len(i))
        for chunk in blocks(len(i), self.X.shape[1]):
            exact[chunk] = ((self.X[i[chunk]] - self.X[j[chunk]]) ** 2).sum(axis=1)
        order = np.lexsort((exact, i))  # it is stable, and j is in order
        rank = np.arange(len(i)) - np.searchsorted(i, i)
        return np.column_stack([i, j[order]])[rank < self.count]

    def _shortlist(self, part: IntArray, right: Any) -> IntArray:
        candidates, own = self.candidates, (self.X[part] - self.centre) / self.unit
        scores = np.column_stack([-2 * own, np.ones(len(own))]).astype(right.dtype) @ right.T
        position = np.minimum(np.searchsorted(candidates, part), len(candidates) - 1)
        present = np.flatnonzero(candidates[position] == part)
        scores[present, position[present]] = np.inf  # no point is its own neighbour
        if self.barred is not None:
            scores[self.barred(part)] = np.inf
        # Candidate c is in the group c % groups, unless it is among the few that are left over.
        last, groups = min(self.count, len(candidates)) - 1, max(_GROUPS * self.count, 256)
        whole = len(candidates) // groups * groups * (len(candidates) >= 2 * groups)
        table = scores[:, :whole].reshape(len(part), whole // groups, groups)
        lowest = table.min(axis=1) if whole else scores
        sizes = self.largest + np.einsum("ij,ij->i", own, own) + 1e-20
        slack = 8 * (own.shape[1] + 6) * float(np.finfo(right.dtype).eps) * sizes
        cutoff = np.minimum(np.partition(lowest, last, axis=1)[:, last] + slack, 1e30)
        cutoff = cutoff.astype(right.dtype)[:, None]
        row, column = _true(scores[:, whole:] <= cutoff)
        hits = row * len(candidates) + whole + column
        if whole:
            row, group = _true(lowest <= cutoff)
            k, place = _true(table[row, :, group] <= cutoff[row])
            hits = np.sort(np.r_[hits, row[k] * len(candidates) + place * groups + group[k]])
        return hits


def _true(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """``nonzero`` of a matrix, several times sooner."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))
