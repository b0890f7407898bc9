"""The first descent of LMNN among many columns, which searches all the impostors at every step.

Far from the optimum, the rows that matter change faster than a working set can follow. But under a
thin factor a search of all pairs costs little more than a large working set does.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import Alarm, announce, in_threads
from um2l_cvx._numerics.pairs import ManyPairs
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.impostors import AllImpostors
from um2l_cvx.solvers.first_order.factor_descent import Curvature, Iterate, minimise_stage
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.rounds import MethodOfMultipliers

_MOST_PAIRS = 2**23  # inside the margin, at a point that is worth a visit
_BAND, _TILE = 512, 512  # the rows and the columns of one product
_STEPS, _MAX_STAGES = 15, 12
_WORTHWHILE = 0.2  # the share of the objective that a stage must gain, for another to follow
_TIME_SHARE = 0.8  # of max_time; the rest is for scoring the point
_FIRST_RHO, _LAST_RHO = 1.0, 0.16


class _GiveUp(Exception):
    """The point is far worse than the last one, or time is up."""


class _Band(NamedTuple):
    """What the pairs that start in some rows add."""

    value: float
    exact: float
    pairs: IntArray
    far: Array  # a column for each pair: its slope, and perhaps its curvature
    near: Array  # the same for each place in the table of targets


class EveryRow:
    """The smoothed loss over all the impostors, as a function of the factor.

    It is rough, in single precision. The points are sorted by falling radius, so that a pair is
    inside either point's radius only if it is inside the first one's: half the products suffice.
    """

    def __init__(self, X: Array, source: AllImpostors, fit: DataFit) -> None:
        self.unit = float(np.abs(X).max())
        self.X, self.source, self.fit = _single(X / self.unit), source, fit
        self._targets = ManyPairs(self.X, source.targets)
        self.width, self.ceiling = 1.0, math.inf  # of the smoothing; on the loss
        self.exact = math.inf  # the loss at the last point, without smoothing

    def near(self, L: Array) -> tuple[Array, Array]:
        """The targets' distances, and the images of the points."""
        if not np.abs(L).max(initial=0) * self.unit < 1e12:
            raise _GiveUp
        return self._targets.measure(_single(L * self.unit))

    def __call__(self, factors: list[Array]) -> tuple[float, list[Array]]:
        (L,) = factors
        try:
            value, pairs, Y, (pull,) = self._survey(L, bend=False)
        except _GiveUp:
            return math.inf, [np.zeros(L.shape)]
        return value, [-2 * self.unit * pairs.pull_back(Y, _single(pull)).astype(float)]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        value, pairs, _, (pull, bend) = self._survey(factors[0], bend=True)
        S = self.unit**2 * pairs.scatter(_single(pull)).astype(float)
        local = Curvature.sampled(S, pairs, bend)
        return value, [Curvature(S, self.unit * local.differences.astype(float), local.weights)]

    def _survey(self, L: Array, *, bend: bool) -> tuple[float, ManyPairs, Array, Array]:
        """The value, the pairs that have a part in it, the images, and each pair's weights."""
        source, scale, (distances, Y) = self.source, self.fit.scale, self.near(L)
        radii = self.fit.margin + np.append(distances, -1e30)[source.table]
        widest = radii.max(axis=1)
        order = np.argsort(-widest)
        Z, ones = Y[order], np.ones(len(Y), dtype=Y.dtype)
        norms = np.einsum("ij,ij->i", Z, Z)
        left = np.column_stack([-2 * Z, norms - _single(widest[order]), ones])
        right = np.column_stack([Z, ones, norms])
        task = partial(self._band, left, right, order, radii, widest, bend, Alarm())
        bands = in_threads(task, list(range(0, len(Y), _BAND)), 1e-11 * len(Y) * right.size)
        self.exact = scale * sum(band.exact for band in bands)
        near = np.add.reduce([band.near for band in bands])[:, source.table.ravel() >= 0]
        near[0] *= -1
        pairs = ManyPairs(self.X, np.concatenate([source.targets, *(b.pairs for b in bands)]))
        weights = scale * np.hstack([near, *(band.far for band in bands)])
        return scale * sum(band.value for band in bands), pairs, Y, weights

    def _band(
        self,
        left: Array,
        right: Array,
        order: IntArray,
        radii: Array,
        widest: Array,
        bend: bool,
        alarm: Alarm,
        top: int,
    ) -> _Band:
        codes, (n, k), found = self.source.codes, radii.shape, []
        room = _MOST_PAIRS * min(8 * _BAND / n, 1)
        for start in range(top, n, _TILE):
            product = left[top : top + _BAND] @ right[start : start + _TILE].T
            (hits,) = (product.ravel() < 0).nonzero()
            row = hits // product.shape[1]
            column = hits - row * product.shape[1]
            i, j = order[top + row], order[start + column]
            (new,) = ((codes[i] != codes[j]) & (start + column > top + row)).nonzero()
            found.append((i[new], j[new], product.take(hits[new])))
            if (room := room - len(new)) < 0 or alarm.rings():
                raise _GiveUp
        i, j, excess = map(np.concatenate, zip(*found, strict=True))
        pairs, distance = np.column_stack([i, j]), excess + widest[i]
        shortfall = (radii.take(pairs, axis=0) - distance[:, None, None]).ravel()
        (hits,) = (shortfall > 0).nonzero()
        side, shortfall = hits // k, shortfall[hits]
        anchor = pairs.take(side)
        fit = self.fit.of(anchor)
        if fit.scale * (exact := fit.total(shortfall)) > self.ceiling:
            raise _GiveUp
        loss = smooth_loss(fit.loss, fit, np.arange(len(hits)), np.zeros(len(hits)), self.width)
        value, beta = loss(shortfall)
        weights = [fit.weigh(beta), *([loss.curvature(shortfall, beta)] if bend else [])]
        far = np.stack([np.bincount(side // 2, each, len(pairs)) for each in weights])
        near = np.stack([np.bincount(hits + (anchor - side) * k, each, n * k) for each in weights])
        return _Band(value, exact, pairs, np.asarray(far, float), np.asarray(near, float))


def _single(A: Array) -> Array:
    return cast(Array, A.astype(np.float32))


def descend_on_all_pairs(state: Iterate, source: AllImpostors) -> float:
    """Move ``state.factors`` until they slow down. Returns the last width of the smoothing."""
    run, fit, (penalty,) = state.run, state.margins.fit, state.penalties
    term, rho, objective = EveryRow(state.points[0].X, source, fit), _FIRST_RHO, math.inf
    started, deadline = run.request.started, run.request.deadline
    is_late = replace(run.request, deadline=started + _TIME_SHARE * (deadline - started)).expired
    method = MethodOfMultipliers(run, steps=_STEPS, interrupt=is_late, is_single=True)
    for _ in range(_MAX_STAGES):
        if run.done or is_late():
            break
        announce("descending on all the impostors")
        state.tighten(rho, objective)
        try:
            near = float(term.near(state.factors[0])[0].mean())
            term.width = rho * max((fit.unit + near) / 3, fit.unit)
            factors = minimise_stage(state, term, method)
        except _GiveUp:
            break
        if not method.taken:  # as when dropping columns has put the start beyond the ceiling
            break
        state.accept(factors)
        previous, objective = objective, term.exact + penalty(factors[0])[0]
        term.ceiling = 2 * objective
        if rho < 2 * _LAST_RHO and objective > (1 - _WORTHWHILE) * previous:
            break
        rho = max(0.5 * rho, _LAST_RHO)
    return rho
