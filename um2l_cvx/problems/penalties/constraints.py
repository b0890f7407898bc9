"""Constraints on a metric: the unit trace, and linear ones with a matrix strictly inside them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from um2l_cvx._base.types import Array, BoolArray, Witness
from um2l_cvx._numerics.linalg import gram_factor, is_psd
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import COVER_ROUNDINGS, Constraint, Cover, Slack, cover_of
from um2l_cvx.problems.rounding import UNIT, gamma

_NEWTON_STEPS = 12
_SLIGHT = 1e-7  # the most that a metric may be stretched into the constraints
_MET = 8.0  # a constraint that misses by this many of its rounding bounds needs no repair


@dataclass(frozen=True, eq=False)
class UnitTrace(Constraint):
    """tr M = 1. Its witness ``tau`` is found if no other term takes up the slack."""

    witnesses = ("tau",)
    slack = Slack.LEVEL
    unit_trace = True

    def violation(self, M: Array) -> float:
        return abs(float(np.trace(M)) - 1)

    def repair(self, M: Array) -> Array:
        trace = np.trace(M)
        if abs(trace - 1) <= 2 * gamma(len(M) + 2):
            return M
        return M / trace if trace > 0 else self.minimiser(len(M))

    def settle(self, metric: Metric) -> Metric:
        """L L' divided by its trace is feasible, and that trace is within this much of 1."""
        off = self.violation(metric.M)
        doubt = metric.defect * float(metric.root @ metric.root) + gamma(len(metric.M))
        off += (1 + off) * 1.01 * doubt
        return replace(metric, stretch=metric.stretch + (off / (1 - off) if off < 1 else math.inf))

    def cover(self, witness: Witness, d: int) -> Cover:
        tau = float(witness.get("tau", 0.0))
        return cover_of(tau * np.eye(d), tau)

    def minimiser(self, d: int) -> Array:
        return np.eye(d) / d


@dataclass(frozen=True, eq=False)
class Linear(Constraint):
    """lower_i <= tr(A_i M) <= upper_i. With ``unit_trace``, the last of them is tr M = 1.

    The witness ``nu`` has a multiplier for each of the caller's constraints, positive at an upper
    limit and negative at a lower one; ``tau`` is that of the trace.

    ``inner`` is a factor F of a matrix on the support that meets every inequality strictly.
    ``moves`` are the A_i as the support sees them, and ``live`` marks those that it sees at all.
    ``tight`` marks the equalities, and any band so narrow that it is best met as one.
    ``ceiling`` holds multipliers whose matrix is at least I on the support, if they are to make up
    for a cover that falls short.
    """

    A: Array
    lower: Array
    upper: Array
    unit_trace: bool
    inner: Array
    moves: Array
    live: BoolArray
    is_diagonal: bool
    tight: BoolArray
    ceiling: Array | None = None
    witnesses = ("nu", "tau")

    @property
    def slack(self) -> Slack:  # type: ignore[override]
        return Slack.LEVEL if self.unit_trace or self.ceiling is not None else Slack.GIVEN

    def values(self, M: Array) -> Array:
        return (self.A * M).sum(axis=2).sum(axis=1)

    def _sizes(self, root: Array) -> Array:
        return np.abs(self.A) @ root @ root

    def _misses(self, M: Array) -> Array:
        """What must be added to each tr(A M) to bring it within its limits."""
        values = self.values(M)
        return (np.clip(values, self.lower, self.upper) - values) * self.live

    def violation(self, M: Array) -> float:
        sizes = self._sizes(np.sqrt(np.abs(M.diagonal())))
        limits = np.abs(np.clip(self.values(M), self.lower, self.upper))
        floor = 1e-3 * self._sizes(np.linalg.norm(self.inner, axis=1)) * (limits == 0)
        return float((np.abs(self._misses(M)) / np.maximum(sizes + floor, limits + 1e-300)).max())

    def _is_met(self, M: Array) -> bool:
        sizes = self._sizes(np.sqrt(np.abs(M.diagonal())))
        return bool((np.abs(self._misses(M)) <= _MET * gamma(2 * len(M)) * sizes).all())

    def repair(self, M: Array) -> Array:
        """Newton steps on a factor, which keep its rank; failing that, from nearer the inside."""
        if self._is_met(M):
            return M
        inside = self.inner @ self.inner.T
        for share in 0.0, 1e-9, 1e-6, 1e-3, 0.1, 0.5:
            L, held = gram_factor((1 - share) * M + share * inside), self.lower == self.upper
            for _ in range(_NEWTON_STEPS):
                trial = L @ L.T
                trial = np.diag(trial.diagonal()) if self.is_diagonal else trial
                if self._is_met(trial):
                    return trial
                misses = self._misses(trial)
                held = (held | (misses != 0)) & self.live
                pulls = self.moves[held] @ L
                ways = inside @ pulls
                response = 2 * np.tensordot(pulls, ways, ((1, 2), (1, 2)))
                size = np.sqrt(np.where(response.diagonal() > 1e-280, response.diagonal(), np.inf))
                y = np.linalg.lstsq(response / np.outer(size, size), misses[held] / size)[0] / size
                L = L + np.tensordot(y, ways, 1)
                if not (y.any() and np.abs(L).max() < 1e60):
                    break
        return inside

    def _response(self, F: Array, error: Array, held: BoolArray) -> tuple[Array, float]:
        """How tr(A F D F') answers to D, given an error for each F'A F: the unit ‖F'A F‖ of each
        constraint, and in those units the least singular value of the map to the held ones."""
        seen = F.T @ self.A @ F
        seen = np.eye(F.shape[1]) * seen if self.is_diagonal else seen
        norms = np.linalg.norm(seen, axis=(1, 2)) + error + 1e-300
        if held.sum() > F.shape[1] ** 2:
            return norms, 0.0
        flat = (seen[held] / norms[held, None, None]).reshape(held.sum(), F.shape[1] ** 2)
        least = np.linalg.svd(flat, compute_uv=False).min(initial=1.0) if flat.size else 1.0
        return norms, float(least - np.linalg.norm(error[held] / norms[held]) - 1e-12)

    @cached_property
    def _room(self) -> tuple[Array, Array, float]:
        """The least slack of F F' in each constraint, which is negative for an equality, and the
        response of the equalities."""
        F = self.inner
        error = gamma(3 * len(F) + 2) * self._sizes(np.linalg.norm(F, axis=1))
        values = np.trace(F.T @ self.A @ F, axis1=1, axis2=2)
        slack = np.minimum(self.upper - values, values - self.lower) - error
        norms, least = self._response(F, error, self.tight)
        return slack / norms, norms, least

    def _most_missed(self, metric: Metric) -> Array:
        """By how much L L' may miss each constraint; negative where it surely has slack."""
        doubt = 1.01 * (metric.defect + gamma(2 * len(metric.M) + 2)) * self._sizes(metric.root)
        values = self.values(metric.M)
        return np.maximum(values + doubt - self.upper, self.lower - values + doubt)

    def settle(self, metric: Metric) -> Metric:
        """By whichever of two moves into the set is the smaller for this metric."""
        inwards = self.settle_inwards(metric)
        if inwards is metric:
            return metric
        stretch = self._own_stretch(metric)
        if math.isfinite(stretch) and (
            math.isinf(inwards.defect)
            or (inwards.defect * inwards.root**2 > (stretch + metric.defect) * metric.root**2).any()
        ):
            return replace(metric, stretch=metric.stretch + stretch)
        return inwards

    def _own_stretch(self, metric: Metric) -> float:
        """An r such that L (I + D) L' is exactly feasible for some D of norm at most r, or inf.

        D makes up the constraints that are within ``_SLIGHT`` of their limits, and is too small to
        break another. No distance changes by more than the fraction r, and the rank is kept.
        """
        misses = self._most_missed(metric)
        error = (3 * metric.defect + gamma(3 * len(metric.M) + 2)) * self._sizes(metric.root)
        norms, _ = self._response(metric.L, error, np.zeros_like(self.live))
        held = self.live & (misses > -_SLIGHT * norms)
        _, least = self._response(metric.L, error, held)
        if not least > 0 or (misses[held] > _SLIGHT * norms[held]).any():
            return math.inf
        r = 1.01 * float(np.linalg.norm(np.maximum(misses[held], 0) / norms[held])) / least
        return r if r < _SLIGHT / 1.01 else math.inf

    def settle_inwards(self, metric: Metric) -> Metric:
        """(1 - t) L L' + t F (I + D) F' is exactly feasible for some D of norm at most r < 1.

        D makes up the ``tight`` limits. The others lose at most r of their slack in F F', and t is
        large enough for the rest to outweigh what L L' misses. All is in units of ‖F'A F‖.
        """
        slack, norms, least = self._room
        misses, equal = self._most_missed(metric) / norms, self.tight
        unequal = self.live & ~equal
        radius = min(slack[unequal].min(initial=1.0), 1.0) / 2
        spare = radius * least - np.linalg.norm(np.minimum(slack[equal], 0))
        if not (radius > 0 and spare > 0):
            return replace(metric, defect=math.inf)
        misses = np.maximum(misses, 0)
        t = max(np.linalg.norm(misses[equal]) / spare, (misses[unequal] / radius).max(initial=0))
        if t == 0:
            return metric
        if not t < 0.5:
            return replace(metric, defect=math.inf)
        # Entry (i, j) of t F (I + D) F' is at most 2 t ‖F_i‖ ‖F_j‖, which wider roots take in.
        defect = max(metric.defect, UNIT)
        wider = math.sqrt(2.01 * t / defect) * np.linalg.norm(self.inner, axis=1)
        root = np.hypot(metric.root, wider) * (1 + gamma(len(wider) + 6))
        return replace(metric, root=root, defect=defect, stretch=metric.stretch + 1.01 * t)

    def multipliers(self, witness: Witness) -> Array:
        """One for each constraint, with none against a limit that is infinite."""
        nu = np.zeros(len(self.A))
        nu[: len(nu) - self.unit_trace] = witness.get("nu", 0.0)
        nu[len(nu) - self.unit_trace :] = witness.get("tau", 0.0)
        return np.where(np.isfinite(np.where(nu > 0, self.upper, self.lower)) & self.live, nu, 0.0)

    def witness(self, nu: Array) -> Witness:
        return {"nu": nu[:-1], "tau": np.asarray(nu[-1])} if self.unit_trace else {"nu": nu}

    def cover(self, witness: Witness, d: int) -> Cover:
        """Weighting the rows as ``inner`` does keeps the allowance small in any units."""
        nu = self.multipliers(witness)
        costs = nu * np.where(nu > 0, self.upper, np.where(nu < 0, self.lower, 0.0))
        sizes, weights = np.tensordot(np.abs(nu), np.abs(self.A), 1), self._weights
        slop = gamma(len(nu) + COVER_ROUNDINGS) * (sizes @ weights) / weights
        cost = costs.sum() + gamma(len(nu) + 2) * np.abs(costs).sum()
        return Cover(np.tensordot(nu, self.A, 1), slop, float(cost))

    @cached_property
    def _weights(self) -> Array:
        root = np.linalg.norm(self.inner, axis=1)
        return np.where(root > 0, root, root.max(initial=0) or 1.0)

    def as_only_cost(self, support: Support) -> "Linear":
        """With a ``ceiling``, if the limits on semidefinite matrices confine M to a bounded set."""
        nu = np.zeros(len(self.A))
        for at in np.flatnonzero(self.live):
            for sign, limit in (1, self.upper[at]), (-1, -self.lower[at]):
                if 0 < limit < math.inf and is_psd(sign * self.A[at], slack=1e-9):
                    nu[at] = sign / limit
        values = support.eigh(np.tensordot(nu, self.A, 1))[0]
        is_bounded = not self.unit_trace and values.min() > 1e-9 * values.max()
        return replace(self, ceiling=nu / values.min()) if is_bounded else self

    def take(self, witness: Witness, excess: Array, level: float) -> Witness:
        if self.ceiling is not None:
            return {**witness, "nu": self.multipliers(witness) + max(level, 0) * self.ceiling}
        return super().take(witness, excess, level)

    def seen(self) -> list[Array]:
        return list(self.A[self.live])

    def ridge(self, share: float) -> float:
        return float(self.unit_trace)

    def minimiser(self, d: int) -> Array:
        zero = np.zeros((d, d))
        return zero if self._is_met(zero) else self.inner @ self.inner.T
