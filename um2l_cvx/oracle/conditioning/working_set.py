"""Comparisons "this pair is nearer than that one", a working set of them, and its program."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning.measures import Measure, selection
from um2l_cvx.oracle.terms.losses import LossForm
from um2l_cvx.oracle.terms.metric import Parts

BAND = 0.02  # of the distance that a far pair must reach: how near a bend counts as on it
POOLS = 8
FEWEST = 50  # a guess keeps this many of the hardest comparisons, even if they seem satisfied

_OUT, _SINGLE, _POOLED = range(3)
_PER_COMPARISON = "near", "far", "near_weights", "far_weights", "w", "margin"


@dataclass(frozen=True, eq=False)
class Batch:
    """Each side has a pair for each comparison, and the (T, K) weights of a sum over the metrics.

    Without those, the near side takes the maximum and the far side the minimum. ``w`` and
    ``margin`` are each comparison's own. A comparison whose weights leave out one side has the
    ``threshold`` there instead.
    """

    near: IntArray
    far: IntArray
    near_weights: Array | None
    far_weights: Array | None
    w: Array
    margin: Array
    threshold: float = 0.0

    @classmethod
    def of(cls, rows: IntArray, w: Array | None = None, margin: Array | float = 1.0) -> "Batch":
        """Triplets or quadruplets, under one metric."""
        near, far = rows[:, :2], rows[:, [0, 2]] if rows.shape[1] == 3 else rows[:, 2:]
        ones, count = np.ones((len(rows), 1)), len(rows)
        return cls(near, far, ones, ones, each_of(count, w), each_of(count, margin))

    def __len__(self) -> int:
        return len(self.near)

    def __getitem__(self, rows: IntArray | BoolArray) -> "Batch":
        arrays = {name: getattr(self, name) for name in _PER_COMPARISON}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    @property
    def signs(self) -> Array:
        """1 for a pair that should be nearer than the threshold, and -1 for one beyond it."""
        if self.near_weights is None or self.far_weights is None:
            return np.zeros(len(self))
        return self.near_weights[:, 0] - self.far_weights[:, 0]

    @property
    def offset(self) -> Array | float:
        """The threshold's part in each shortfall."""
        return self.threshold and -self.threshold * self.signs

    @property
    def is_linear(self) -> bool:
        return self.near_weights is not None and self.far_weights is not None

    @cached_property
    def distinct(self) -> tuple[IntArray, IntArray, IntArray]:
        """The distinct pairs, and the place of each near and each far pair among them."""
        low, high = np.sort(np.concatenate([self.near, self.far]), axis=1).T
        n = high.max(initial=0) + 1
        codes, place = np.unique(low * n + high, return_inverse=True)
        return np.column_stack(np.divmod(codes, n)), place[: len(self)], place[len(self) :]

    def measured(self, k: int) -> IntArray:
        """The places of the distinct pairs that metric k measures."""
        sides = zip(self.distinct[1:], (self.near_weights, self.far_weights), strict=True)
        near, far = (place if w is None else place[w[:, k] != 0] for place, w in sides)
        return np.union1d(near, far)

    def shares(self, nears: Array, fars: Array) -> tuple[Array, Array]:
        """(K, T) each: the weights on these distances, or those that pick each side's extreme."""
        eye, near, far = np.eye(len(nears)), self.near_weights, self.far_weights
        return (
            eye[:, nears.argmax(axis=0)] if near is None else near.T,
            eye[:, fars.argmin(axis=0)] if far is None else far.T,
        )

    def shortfalls(self, measures: Sequence[Measure], M: Array) -> tuple[Array, Array]:
        """Under the stack M, each shortfall, and the distance that its far pair must reach."""
        pairs, near, far = self.distinct
        table = np.array([each.distances(M[k], pairs) for k, each in enumerate(measures)])
        near_shares, far_shares = self.shares(nears := table[:, near], fars := table[:, far])
        wanted = self.margin + np.sum(near_shares * nears, axis=0)
        shortfall = wanted + self.offset - np.sum(far_shares * fars, axis=0)
        return shortfall, wanted + abs(self.threshold)


def each_of(count: int, given: Array | float | None) -> Array:
    """A weight or a margin for each comparison."""
    return np.full(count, 1.0 if given is None else given)


@dataclass(frozen=True, eq=False)
class Objective:
    """weight * sum_t w_t loss(margin_t + near_t - far_t), plus the penalty of each measure."""

    weight: float
    loss: LossForm
    measures: Sequence[Measure]
    free_threshold: bool = False  # whether it is minimised over, too

    def unit(self, batch: Batch) -> float:
        """The size of the distances that matter. A loss that outlasts the margin has its own."""
        margin = np.average(batch.margin, weights=batch.w + 1e-300) + abs(batch.threshold)
        return float(max(margin, self.loss.zero_below < 0))

    def best_threshold(self, batch: Batch, r: Array, width: float = 0.0) -> float:
        """By how much a free threshold should rise, given the shortfalls r."""
        signs, unit = batch.signs, self.unit(batch) or 1.0
        reach = np.abs(r).max(initial=0) + 50 * unit
        width = width or unit * (1e-14 if self.loss.has_kink else 1e-4)

        def gain(rise: float) -> float:
            return float(batch.w * signs @ self.loss.estimate(r - signs * rise, width)[1])

        if gain(-reach) <= 0 or gain(reach) >= 0:  # the pairs of one sign cost nothing
            return reach if gain(-reach) > 0 else -reach
        return brentq(gain, -reach, reach, xtol=1e-15 * unit, maxiter=200, disp=False)


class WorkingSet:
    """Which comparisons a program lists one by one, which it pools, and which it leaves out.

    A loss is convex and never negative. So leaving a comparison out, or charging a pool the loss of
    its weighted mean shortfall, gives a relaxation, and its multipliers bound the whole problem. It
    is exact once all that is left out has no loss, and all that is pooled lies where the loss is
    straight. A program's rows are first its ``singles``, then its pools. A single stays a single.
    """

    def __init__(self, loss: LossForm, count: int, *, pools: bool) -> None:
        """At first every comparison is a single."""
        self.low, self.high = loss.zero_below, loss.linear_above if pools else np.inf
        self._arrange(np.full(count, _SINGLE))

    def _arrange(self, places: IntArray) -> None:
        self._places = places
        self.singles, pooled = np.flatnonzero(places == _SINGLE), np.flatnonzero(places == _POOLED)
        pool = np.arange(len(pooled)) * min(POOLS, len(pooled)) // max(len(pooled), 1)
        self.members = np.r_[self.singles, pooled]
        #: The row of each member, and the number of members in each row.
        self.row = np.r_[np.arange(len(self.singles)), len(self.singles) + pool]
        self.counts = np.bincount(self.row).astype(float)

    def means(self, values: Array, w: Array) -> Array:
        """For each row, the weighted mean of its members' values."""
        return np.bincount(self.row, w * values) / np.bincount(self.row, w)

    def _places_at(self, shortfall: Array, band: Array | float) -> IntArray:
        beyond = [shortfall < self.low - band, shortfall > self.high + band]
        return np.select(beyond, [_OUT, _POOLED], _SINGLE)

    def guess(self, shortfall: Array, wanted: Array) -> None:
        """Start afresh, from the shortfalls at a rough point."""
        places = self._places_at(shortfall, BAND * wanted)
        hardest = np.argsort(-shortfall / np.maximum(wanted, 1e-100))[:FEWEST]
        places[hardest[places[hardest] == _OUT]] = _SINGLE
        self._arrange(places)

    def revise(self, shortfall: Array, wanted: Array) -> bool:
        """If the last solution misplaces any comparison, single it out, with those near a bend.

        Comparisons beyond those known so far count as left out.
        """
        places = np.pad(self._places, (0, len(shortfall) - len(self._places)))
        misplaced = (places != _SINGLE) & (places != self._places_at(shortfall, 0.0))
        if misplaced.any():
            places[places != self._places_at(shortfall, BAND * wanted)] = _SINGLE
        self._arrange(places)
        return bool(misplaced.any())


class MarginProgram:
    """The one program that is solved for every model that charges a loss on margins.

    The ``batch`` holds the members of the working set, in their order.
    Each pair's distance is written once, however many comparisons share it.
    """

    def __init__(self, objective: Objective, batch: Batch, working: WorkingSet) -> None:
        self.objective, self.batch, self.working = objective, batch, working
        self.measures = measures = objective.measures
        self.N, cones = zip(*(measure.variable() for measure in measures), strict=True)
        self.constraints = {f"cone_{k}": cone for k, cone in enumerate(cones)}
        self.parts = Parts()
        for k, measure in enumerate(measures):
            self.parts.penalties[f"_{k}"] = measure.penalty(self.N[k])

    def program(self) -> Program:
        """It reads a stack of metrics, and an alpha for each member."""
        cost = sum(each.value for each in self.parts.penalties.values())
        w = self.objective.weight * np.bincount(self.working.row, self.batch.w).astype(float)
        if len(self.batch):
            cost += w @ self._losses()
        variables = {f"N_{k}": N for k, N in enumerate(self.N)}
        program = Program(cp.Minimize(cost), variables, self.constraints, self._read_x)
        return self.parts.added_to(program, w, self.working.row)

    def _read_x(self) -> Array:
        return np.stack([each.metric(self.N[k].value) for k, each in enumerate(self.measures)])

    def _losses(self) -> cp.Expression:
        batch, working, loss = self.batch, self.working, self.objective.loss
        wanted = working.means(batch.margin + batch.offset, batch.w)
        leads = self._linear_leads() if batch.is_linear else self._extreme_leads()
        if self.objective.free_threshold:
            leads += working.means(batch.signs, batch.w) * cp.Variable()
        xi = cp.Variable(len(wanted), nonneg=loss.vanishes)
        xi, losses = loss.split(len(wanted)) if loss.split else (xi, loss(xi))
        self.constraints["margin"] = leads >= wanted - xi
        return losses

    def _mixed(self, k: int, mix: sparse.csr_array) -> cp.Expression:
        """mix @ (the pairs' distances under metric k)."""
        measure = self.measures[k]
        return measure.rows(mix, self.batch.distinct[0]) @ measure.entries(self.N[k])

    def _distances(self, k: int, needed: IntArray) -> cp.Expression:
        """Every pair's distance, with a variable for each that is needed, and zero for the rest."""
        pick = selection(needed, len(self.batch.distinct[0]))
        if len(needed) == 0:
            return cp.Constant(np.zeros(pick.shape[1]))
        distances = cp.Variable(len(needed))
        self.constraints[f"distance_{k}"] = distances == self._mixed(k, pick)
        return pick.T @ distances

    def _extreme_leads(self) -> cp.Expression:
        """far - near for each comparison, where either is an extreme over the metrics."""
        batch, (_, near, far) = self.batch, self.batch.distinct
        table = cp.vstack([self._distances(k, batch.measured(k)) for k in range(len(self.N))])
        nearer = self.parts.kappa("near", batch.near_weights, near)(table)
        return self.parts.kappa("far", batch.far_weights, far)(table) - nearer

    def _linear_leads(self) -> cp.Expression:
        """far - near for each row: a comparison's own, or the mean of a pool's."""
        batch, row, singles = self.batch, self.working.row, len(self.working.singles)
        assert batch.near_weights is not None
        assert batch.far_weights is not None
        (pairs, near, far), count = batch.distinct, len(self.working.counts)
        mean = selection(row, count, batch.w / np.bincount(row, batch.w)[row]).T
        leads = cp.Constant(np.zeros(count))
        for k, measure in enumerate(self.measures):
            gained = selection(far, len(pairs), batch.far_weights[:, k])
            mix = (mean @ (gained - selection(near, len(pairs), batch.near_weights[:, k]))).tocsr()
            alone, touched = mix[:singles], np.flatnonzero(np.diff(mix.indptr))
            shared = np.unique(alone.indices)
            if measure.dense and len(shared) < np.sum(touched < singles):  # fewer dense rows so
                leads += sparse.eye_array(count, singles) @ alone @ self._distances(k, shared)
                touched = touched[touched >= singles]
            if len(touched):
                leads += selection(touched, count).T @ self._mixed(k, mix[touched])
        return leads
