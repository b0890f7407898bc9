"""The factored method when each far pair chooses among several metrics.

Most choices are then close, so a working set would hold several rows for each triplet and still
miss some. Here every pair meets every metric in one matrix product, and the minimum is
smoothed once for each pair rather than once for each triplet.
"""

import numpy as np

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import StackOperator
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.multipliers import chooses_far_only, read_shares
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.solvers.first_order.factor_descent import Curvature, Iterate, minimise_stage
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress

_MANY_ROWS = 2_000_000  # from which this method serves any problem of its kind
_SHARED_ROWS, _SHARING = 10_000, 1.5  # and a rough one, if so many triplets share each pair
_STEPS, _PATIENCE = 20, 40  # steps in one stage; stages without progress
_FIRST_RHO, _LEAST_RHO = 0.03, 0.015  # the width of the soft minimum, in margins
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
    run, unit = iterate.run, iterate.margins.fit.unit
    method = MethodOfMultipliers(run, steps=_STEPS, rho=_FIRST_RHO, least_rho=_LEAST_RHO)
    loss, method.is_single = TableLoss(iterate, iterate.given, single=True), True
    objective = min(run.objective, iterate.framed.loss_at_zero)
    for _ in method.rounds(Progress(_PATIENCE)):
        loss.rho = method.rho * unit
        iterate.tighten(method.rho, objective)
        factors = minimise_stage(iterate, loss, method)
        witnesses = iterate.lift_witnesses(iterate.witnesses(factors))
        multipliers = {**loss.advance(factors), **witnesses}
        run.offer(iterate.lift(factors), multipliers)
        iterate.accept(factors)
        objective = run.objective
        is_fine = method.count == _ROUGH_STAGES or run.gap < _ROUGH_GAP
        if method.is_single and is_fine and not run.done:
            loss, method.is_single = TableLoss(iterate, multipliers, single=False), False


class TableLoss:
    """The smoothed loss, with far_p = -rho log sum_k centre_kp exp(-d_kp / rho)."""

    def __init__(self, iterate: Iterate, given: Multipliers, *, single: bool) -> None:
        margins = iterate.margins
        assert isinstance(margins.comparisons, Listed)
        self.listed = listed = margins.comparisons
        self.fit, self.rho = margins.fit, _FIRST_RHO * margins.fit.unit
        self.operator = StackOperator(iterate.points, listed.pairs, single=single)
        metrics, weights = listed.near.terms(np.arange(listed.count), listed.near.pair)
        places = (metrics * len(listed.pairs) + listed.near.pair[:, None]).ravel()
        self._near = *np.unique(places, return_inverse=True), weights
        alpha, shares = np.zeros(listed.count), np.ones((listed.n_metrics, len(listed.pairs)))
        if "shares" in given:
            _, alpha, shares = read_shares(listed, given)
        self._recentre(alpha, shares)

    def _recentre(self, alpha: Array, shares: Array) -> None:
        centre = (shares + _FLOOR) / (shares.sum(axis=0) + _FLOOR * len(shares))
        self._centre = centre.astype(self.operator.dtype, copy=False)
        each = np.arange(len(alpha))
        self._triplets = smooth_loss(self.fit.loss, self.fit, each, alpha, 4 * self.rho)

    def _forward(self, factors: list[Array]) -> tuple[float, Array, Array]:
        """The value, alpha and the shares."""
        table = self.operator.distances(factors)
        near, far = self.listed.near.values(table), np.empty(table.shape[1])
        for block in blocks(table.shape[1], len(table), entries=2**16):
            least = table[:, block].min(axis=0)
            weights = (least - table[:, block]) * (1 / float(self.rho))
            np.exp(np.maximum(weights, -40, out=weights), out=weights)
            weights *= self._centre[:, block]
            total = weights.sum(axis=0)
            np.divide(weights, total, out=table[:, block])
            far[block] = least - self.rho * np.log(total)
        self._shortfall = self.fit.margin + near - far[self.listed.far.pair]
        value, alpha = self._triplets(self._shortfall)
        return self.fit.scale * value, alpha, table

    def _onto_pairs(self, values: Array, shares: Array, near_sign: float) -> Array:
        mass = np.bincount(self.listed.far.pair, self.fit.scale * values, shares.shape[1])
        sums = shares * mass.astype(shares.dtype)
        places, slots, weights = self._near
        terms = weights * (near_sign * self.fit.scale * values)[:, None]
        sums.ravel()[places] += np.bincount(slots, terms.ravel())
        return sums

    def __call__(self, factors: list[Array]) -> tuple[float, list[Array]]:
        value, alpha, shares = self._forward(factors)
        pulls = self._onto_pairs(self.fit.weigh(alpha), shares, -1)
        return value, [-2 * half for half in self.operator.pull_back(factors, pulls)]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        value, alpha, shares = self._forward(factors)
        sums = self.operator.scatter(self._onto_pairs(self.fit.weigh(alpha), shares, -1))
        stiffness = self._onto_pairs(self._triplets.curvature(self._shortfall, alpha), shares, 1)
        stiffness += self._onto_pairs(self.fit.weigh(alpha), shares * (1 - shares) / self.rho, 0)
        each = zip(sums, self.operator.operators, stiffness, strict=True)
        return value, [Curvature.sampled(*parts) for parts in each]

    def advance(self, factors: list[Array]) -> Multipliers:
        """The multipliers at these factors, on which the smoothing is then centred."""
        _, alpha, shares = self._forward(factors)
        self._recentre(alpha, shares)
        return {"alpha": alpha, "shares": shares.astype(float, copy=False)}
