"""A rough minimiser of a margin objective, whose only use is to guess the first working set.

It is a few hundred steps of SciPy's L-BFGS on factors of the metrics. Its point is never offered
as an answer, and a wrong guess costs only further conic solves.
"""

from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import consecutive
from um2l_cvx.oracle.conditioning import selection
from um2l_cvx.oracle.conditioning.working_set import Batch, Objective
from um2l_cvx.oracle.terms.metric import Limits

#: In margins: over how much a kink in the loss is rounded, stage by stage.
WIDTHS = (1.0, 0.3, 0.1, 0.03)
STEPS = 80  # in each stage
_FIRMNESS = 3.0  # units of loss for each comparison, charged for missing a constraint by its size
_VOID = 1e-12  # a constraint that cancels to this share of its terms is met by every metric

#: The pairs that one metric measures, the matrix that takes their differences, and its transpose.
Edges = tuple[IntArray, sparse.csr_array, sparse.csr_array]


class Descent:
    """Metric k is F F', with F = axes[k] @ L[k]. The axes make L = I a fair start.

    A diagonal metric keeps L diagonal, and a unit trace divides F by its norm.
    """

    def __init__(self, objective: Objective, batch: Batch, deadline: float) -> None:
        self.objective, self.deadline = objective, deadline
        # Without margins, the size of the distances is set by a trace or a constraint.
        self.unit = objective.unit(batch) or float(
            np.mean([m.distances(np.eye(len(m.basis)), batch.near) for m in objective.measures])
            / len(objective.measures[0].basis)
            or 1.0
        )
        self.typical_w = float(batch.w.mean())
        self.price = objective.weight * self.typical_w  # of a unit of a typical comparison's loss
        spans = [measure.whitened(batch.near, self.unit) for measure in objective.measures]
        self.axes, self.points = [axes for axes, _ in spans], [points for _, points in spans]
        self.flat = np.concatenate([np.eye(axes.shape[1]).ravel() for axes in self.axes])
        both = zip(objective.measures, self.axes, strict=True)
        self.limit_units = [_limit_units(measure.terms.limits, axes) for measure, axes in both]
        unit_loss = objective.loss.estimate(np.array([self.unit]), self.unit)[0][0]
        self.firmness = _FIRMNESS * float(unit_loss)

    @staticmethod
    def can_estimate(objective: Objective) -> bool:
        return all(each.estimate for m in objective.measures for each in m.terms.penalties)

    def _factors(self, flat: Array) -> list[Array]:
        sides = [axes.shape[1] for axes in self.axes]
        parts = consecutive(side**2 for side in sides)
        return [flat[part].reshape(side, side) for part, side in zip(parts, sides, strict=True)]

    def _norm(self, k: int, L: Array) -> float | None:
        """What metric k's factor must be divided by, if its trace is fixed."""
        fixed = self.objective.measures[k].terms.fixes_trace
        return float(np.linalg.norm(self.axes[k] @ L)) + 1e-300 if fixed else None

    def advance(self, batch: Batch, width: float) -> Array:
        """Go on from the last point, and return the stack of metrics."""
        pairs, n = batch.distinct[0], len(self.points[0])
        incidence = selection(pairs[:, 0], n) - selection(pairs[:, 1], n)
        needed = [batch.measured(k) for k in range(len(self.axes))]
        edges = [(own, incidence[own], incidence[own].T.tocsr()) for own in needed]
        if self.flat.size:
            settings = {"method": "L-BFGS-B", "jac": True, "callback": self._watch_clock}
            options = {"maxiter": STEPS, "ftol": 1e-7, "gtol": 0.0}
            given = batch, edges, width
            self.flat = minimize(self._cost, self.flat, given, options=options, **settings).x
        raw = enumerate(self._factors(self.flat))
        factors = (self.axes[k] @ L / (self._norm(k, L) or 1.0) for k, L in raw)
        return np.stack([F @ F.T for F in factors])

    def _watch_clock(self, _: Array) -> None:
        if perf_counter() >= self.deadline:
            raise StopIteration  # SciPy then returns the last point

    def _cost(
        self, flat: Array, batch: Batch, edges: list[Edges], width: float
    ) -> tuple[float, Array]:
        """The objective over the price of one loss, and its gradient."""
        objective, factors, (pairs, near, far) = self.objective, self._factors(flat), batch.distinct
        norms = [self._norm(k, L) for k, L in enumerate(factors)]
        factors = [L / (norm or 1.0) for L, norm in zip(factors, norms, strict=True)]
        table, mapped = np.zeros((len(factors), len(pairs))), []
        for k, (own, incidence, _) in enumerate(edges):
            mapped.append(incidence @ (self.points[k] @ factors[k]))
            table[k, own] = np.einsum("ij,ij->i", mapped[k], mapped[k])
        nears, fars = table.take(near, axis=1), table.take(far, axis=1)
        near_weights, far_weights = batch.shares(nears, fars)
        r = batch.margin + batch.offset + np.sum(near_weights * nears - far_weights * fars, axis=0)
        if objective.free_threshold:
            r -= batch.signs * objective.best_threshold(batch, r, width * self.unit)
        losses, slope = objective.loss.estimate(r, width * self.unit)
        w = batch.w / self.typical_w
        cost, slope = float(w @ losses), w * slope
        gradients = []
        for k, (own, _, gather) in enumerate(edges):
            pull = np.bincount(near, slope * near_weights[k], len(pairs))
            pull -= np.bincount(far, slope * far_weights[k], len(pairs))
            F, terms = self.axes[k] @ factors[k], objective.measures[k].terms
            penalty, G = self._penalty(k, F @ F.T, len(batch))
            cost += penalty
            from_loss = self.points[k].T @ (gather @ (pull[own, None] * mapped[k]))
            gradient = 2 * from_loss + self.axes[k].T @ (G + G.T) @ F
            if norm := norms[k]:
                gradient = (gradient - np.vdot(gradient, factors[k]) * self.axes[k].T @ F) / norm
            gradients.append(np.diag(np.diag(gradient)) if terms.diagonal else gradient)
        return cost, np.concatenate([each.ravel() for each in gradients])

    def _penalty(self, k: int, M: Array, count: int) -> tuple[float, Array]:
        """Likewise for one metric's terms. A constraint is charged the square of its miss."""
        terms = self.objective.measures[k].terms
        estimates = [each.estimate(M) for each in terms.penalties if each.estimate]
        cost = sum(value for value, _ in estimates) / self.price
        G = sum((gradient for _, gradient in estimates), np.zeros_like(M)) / self.price
        if len(limits := terms.limits):
            values, firmness = np.tensordot(limits.A, M), count * self.firmness
            miss = (values - np.clip(values, limits.lower, limits.upper)) / self.limit_units[k]
            cost += firmness * float(miss @ miss)
            G = G + np.tensordot(2 * firmness * miss / self.limit_units[k], limits.A, 1)
        return cost, G


def _limit_units(limits: Limits, axes: Array) -> Array:
    """Each constraint's limit, or else its size at the start. It is infinite if M cannot miss."""
    seen = np.linalg.norm(axes.T @ limits.A @ axes, axis=(1, 2))
    full = np.linalg.norm(np.abs(axes).T @ np.abs(limits.A) @ np.abs(axes), axis=(1, 2))
    return np.where(seen > _VOID * full, np.where(limits.sizes > 0, limits.sizes, seen), np.inf)
