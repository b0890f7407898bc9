"""The factored method when each far pair chooses among several metrics.

Most choices are then close, so a working set would hold several rows for each triplet and still
miss some. Here every pair meets every metric in one matrix product, and the minimum is
smoothed once for each pair rather than once for each triplet.
"""

from collections.abc import Sequence

import numpy as np

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import Coordinates, StackOperator
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.multipliers import chooses_far_only, read_shares
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.solvers.first_order.factor_descent import Curvature, Iterate, minimise_stage
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress

_MANY_ROWS = 2_000_000  # from which this method serves any problem of its kind
_SHARED_ROWS, _SHARING = 10_000, 1.5  # and a rough one, if so many triplets share each pair
_STEPS, _PATIENCE = 30, 40  # steps in one stage; stages without progress
_FIRST_RHO, _LEAST_RHO = 0.015, 0.005  # the width of the soft minimum, in margins
_ROUGH_STAGES, _ROUGH_GAP = 15, 1e-4  # single precision serves until either is reached
_FLOOR = 1e-6  # under every share, so that a metric that has lost a pair can win it back


def is_crowded(margins: Margins, tol: float) -> bool:
    listed = margins.comparisons
    if not isinstance(listed, Listed) or not chooses_far_only(listed):
        return False
    is_shared = tol >= _ROUGH_GAP and listed.count >= _SHARING * len(listed.pairs)
    enough = _SHARED_ROWS if is_shared else _MANY_ROWS
    return listed.n_keys >= min(enough, _MANY_ROWS) and not margins.has_free_directions


def solve_crowded(iterate: Iterate) -> None:
    run, listed, fit = iterate.run, iterate.margins.comparisons, iterate.margins.fit
    assert isinstance(listed, Listed)
    method = MethodOfMultipliers(run, steps=_STEPS, rho=_FIRST_RHO, least_rho=_LEAST_RHO)
    loss, method.is_single = TableLoss(listed, fit, iterate.points, single=True), True
    if "shares" in iterate.given:
        loss.recentre(*read_shares(listed, iterate.given)[1:])
    objective = min(run.objective, iterate.framed.loss_at_zero)
    for _ in method.rounds(Progress(_PATIENCE)):
        loss.rho = method.rho * fit.unit
        iterate.tighten(method.rho, objective)
        factors = minimise_stage(iterate, loss, method)
        witnesses = iterate.lift_witnesses(iterate.witnesses(factors))
        multipliers = loss.multipliers(factors)
        run.offer(iterate.lift(factors), {**multipliers, **witnesses})
        iterate.accept(factors)
        objective = run.objective
        is_fine = method.count == _ROUGH_STAGES or run.gap < _ROUGH_GAP
        if method.is_single and is_fine and not run.done:
            loss, method.is_single = TableLoss(listed, fit, iterate.points, single=False), False
        loss.recentre(multipliers["alpha"], multipliers["shares"])


class TableLoss:
    """The smoothed loss, in which a pair's minimum over the metrics is
    -rho log sum_k centre_k exp(-d_k / rho), and its maximum is the same with -rho for rho."""

    def __init__(
        self, listed: Listed, fit: DataFit, points: list[Coordinates], *, single: bool
    ) -> None:
        self.listed, self.fit, self.rho = listed, fit, _FIRST_RHO * fit.unit
        self.operator = StackOperator(points, listed.pairs, single=single)
        self._sides = listed.near, listed.far
        self._extremes = sorted({side.extreme for side in self._sides if side.extreme})
        self.recentre(np.zeros(listed.count), np.ones((listed.n_metrics, 1)))

    def recentre(self, alpha: Array, shares: Array) -> None:
        centre = (shares + _FLOOR) / (shares.sum(axis=0) + _FLOOR * len(shares))
        centre = centre.astype(self.operator.dtype, copy=False)
        self._centre = np.broadcast_to(centre, (len(centre), len(self.listed.pairs)))
        each = np.arange(len(alpha))
        self._triplets = smooth_loss(self.fit.loss, self.fit, each, alpha, 4 * self.rho)

    def _soften(self, table: Array, rho: float) -> Array:
        """Each pair's soft minimum. The table is overwritten with its gradient, the shares."""
        values = np.empty(table.shape[1])
        for block in blocks(table.shape[1], len(table), entries=2**16):
            hard = (np.min if rho > 0 else np.max)(table[:, block], axis=0)
            weights = (hard - table[:, block]) * (1 / float(rho))
            np.exp(np.maximum(weights, -40, out=weights), out=weights)
            weights *= self._centre[:, block]
            total = weights.sum(axis=0)
            np.divide(weights, total, out=table[:, block])
            values[block] = hard - rho * np.log(total)
        return values

    def _forward(self, factors: list[Array]) -> tuple[float, Array, dict[str, Array]]:
        """The value, alpha, and the shares of each extreme."""
        table = self.operator.distances(factors)
        fixed = {side: side.values(table) for side in self._sides if not side.extreme}
        shares = {name: table.copy() if k else table for k, name in enumerate(self._extremes)}
        rho = {"min": self.rho, "max": -self.rho}
        soft = {name: self._soften(each, rho[name]) for name, each in shares.items()}
        near, far = (soft[s.extreme][s.pair] if s.extreme else fixed[s] for s in self._sides)
        self._shortfall = self.fit.margin + near - far
        value, alpha = self._triplets(self._shortfall)
        return self.fit.scale * value, alpha, shares

    def _onto_pairs(
        self, values: Array, shares: dict[str, Array], signs: Sequence[float] = (-1, 1)
    ) -> Array:
        """Each triplet's value, times a sign for each side, spread over the table."""
        both = list(zip(self._sides, self.fit.scale * np.array(signs), strict=True))
        terms, size = [], len(self.listed.pairs)
        for name, each in shares.items():
            mass = sum(c * np.bincount(s.pair, values, size) for s, c in both if s.extreme == name)
            terms.append(each * np.asarray(mass, each.dtype))
        sums = sum(terms[1:], terms[0])
        for side, sign in both:
            if not side.extreme:
                side.spread(sign * values, sums)
        return sums

    def __call__(self, factors: list[Array]) -> tuple[float, list[Array]]:
        value, alpha, shares = self._forward(factors)
        pulls = self._onto_pairs(self.fit.weigh(alpha), shares)
        return value, [-2 * half for half in self.operator.pull_back(factors, pulls)]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        """An extreme that is not convex adds none."""
        value, alpha, shares = self._forward(factors)
        sums = self.operator.scatter(self._onto_pairs(self.fit.weigh(alpha), shares))
        bends = self._triplets.curvature(self._shortfall, alpha)
        stiffness = self._onto_pairs(bends, shares, (1, 1))
        contested = {name: each * (1 - each) / self.rho for name, each in shares.items()}
        is_convex = self.listed.near.extreme == "max", self.listed.far.extreme == "min"
        stiffness += self._onto_pairs(self.fit.weigh(alpha), contested, is_convex)
        each = zip(sums, self.operator.operators, stiffness, strict=True)
        return value, [Curvature.sampled(*parts) for parts in each]

    def multipliers(self, factors: list[Array]) -> Multipliers:
        """Where the far side takes the minimum."""
        _, alpha, shares = self._forward(factors)
        return {"alpha": alpha, "shares": shares["min"].astype(float, copy=False)}
