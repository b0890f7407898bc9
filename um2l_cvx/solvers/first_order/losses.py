"""Augmented-Lagrangian smoothings of the losses.

Each replaces max_y <y, x> - f*(y) by the same maximum with a proximal term around the last
multiplier. The result has a gradient, and that gradient is the next multiplier.
"""

from abc import ABC, abstractmethod

import numpy as np

from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.loss import Hinge, Loss
from um2l_cvx.problems.margins.fit import DataFit

_NEAR_KINK = 0.02  # the share of a kink's curvature that is given to the rows away from it
_ROOT_STEPS = 120
_BALANCE = 1e-12  # the share of the slopes by which the two signs may differ at a threshold


class SmoothLoss(ABC):
    """Per group, the maximum of beta'r - loss*(sum beta) - rho ‖beta - centre‖² / 2, weighted.

    ``fit`` is that of the rows. A smooth loss needs no proximal term for a row that is alone.
    """

    def __init__(self, fit: DataFit, group: IntArray, centre: Array, rho: float, smooth: bool):
        self.fit, self.rho = fit, rho
        is_any = group.size and group[-1] < len(group) - 1  # the groups are 0, 1, ... in order
        shared = np.bincount(group)[group] > 1 if is_any else np.zeros(len(group), dtype=bool)
        self.shared = np.flatnonzero(shared)
        first = np.diff(group[self.shared], prepend=-1) != 0
        self._starts, self._member = np.flatnonzero(first), np.cumsum(first) - 1
        self._shared_fit = fit.of(self.shared)
        self._group_fit = self._shared_fit.of(self._starts)
        self._alone = 0.0 if smooth else rho
        self.has_centre = bool(not smooth or self.shared.size)  # and so a bias, until that moves
        self._shift = np.where(shared, rho, self._alone) * centre
        self._constant = float(fit.weigh(self._shift) @ centre) / 2

    @abstractmethod
    def __call__(self, shortfall: Array) -> tuple[float, Array]:
        """The value, and the slopes beta, which leave out the weights."""

    @abstractmethod
    def _level(self, total: Array, count: Array) -> Array:
        """The level at which ``count`` rows that add up to ``total`` match the loss's slope."""

    @abstractmethod
    def _bend(self, shortfall: Array, beta: Array, near_kink: float) -> Array: ...

    def _split(self, v: Array) -> tuple[Array, Array]:
        """beta = [v - level]+ / rho, raising each group's level until its sum is consistent."""
        total, count = np.maximum.reduceat(v, self._starts), np.ones(len(self._starts))
        previous = -1
        while True:
            level = self._level(total, count)
            excess = np.maximum(v - level[self._member], 0)
            above = excess > 0
            if 0 <= previous <= np.count_nonzero(above):
                return excess / self.rho, level
            previous = int(np.count_nonzero(above))
            count = np.add.reduceat(above, self._starts, dtype=float)
            total = np.where(count > 0, np.add.reduceat(v * above, self._starts), total)
            count = np.maximum(count, 1)

    def curvature(self, shortfall: Array, beta: Array, near_kink: float = _NEAR_KINK) -> Array:
        """Roughly the second derivative in each row, with a little for rows near a kink."""
        h = self._bend(shortfall, beta, near_kink)
        if self.shared.size:
            active = beta[self.shared] > 0
            contested = np.add.reduceat(active, self._starts, dtype=float)[self._member] > 1
            h[self.shared[active & contested]] = 1 / self.rho
        return self.fit.weigh(h)


#: (loss, fit, group, centre, rho) -> its smoothing.
smooth_loss: Forms[SmoothLoss] = Forms("gradient or prox")


@smooth_loss.register(Hinge)
class _SmoothHinge(SmoothLoss):
    def __init__(self, loss: Hinge, fit: DataFit, group: IntArray, centre: Array, rho: float):
        super().__init__(fit, group, centre, rho, smooth=bool(loss.q))
        self.q, self.cap = loss.q, loss.cap

    def __call__(self, shortfall: Array) -> tuple[float, Array]:
        stiffness = self.q + self._alone
        v = shortfall + self._shift
        beta = np.maximum(v, 0)
        beta *= 1 / stiffness
        np.minimum(beta, self.cap, out=beta)
        value = -self._constant
        if self.shared.size:
            beta[self.shared] = split = self._split(v[self.shared])[0]
            totals = np.add.reduceat(split, self._starts)
            value += (stiffness - self.rho) * float(self._shared_fit.weigh(split) @ split) / 2
            value -= self.q * float(self._group_fit.weigh(totals) @ totals) / 2
        weighted = self.fit.weigh(beta)
        return value + float(weighted @ v - weighted @ (stiffness * beta) / 2), beta

    def _level(self, total: Array, count: Array) -> Array:
        curved = self.q * total / (self.rho + self.q * count)
        return np.maximum(np.maximum(curved, (total - self.rho * self.cap) / count), 0)

    def _bend(self, shortfall: Array, beta: Array, near_kink: float) -> Array:
        return (((beta > 0) & (beta < self.cap)) + near_kink) / (self.q + self._alone)


@smooth_loss.register(Loss, when=lambda loss: overrides(loss, Loss, "gradient", "prox"))
class _SmoothAnyLoss(SmoothLoss):
    """From the loss's own methods. One with a gradient and no prox is taken to have no kink."""

    def __init__(self, loss: Loss, fit: DataFit, group: IntArray, centre: Array, rho: float):
        self.loss, self._has_prox = loss, overrides(loss, Loss, "prox")
        super().__init__(fit, group, centre, rho, smooth=not self._has_prox)

    def __call__(self, shortfall: Array) -> tuple[float, Array]:
        v = shortfall + self._shift
        level = self.loss.prox(v, self.rho) if self._has_prox else v
        beta = (v - level) / self.rho if self._has_prox else np.array(self.loss.gradient(v), float)
        values = self.loss.value(level) + self._alone / 2 * beta**2
        if self.shared.size:
            beta[self.shared], level = self._split(v[self.shared])
            values[self.shared] = self.rho / 2 * beta[self.shared] ** 2
            values[self.shared[self._starts]] += self.loss.value(level)
        return float(self.fit.weigh(values).sum()) - self._constant, beta

    def _level(self, total: Array, count: Array) -> Array:
        r, step = total / count, self.rho / count
        return self.loss.prox(r, step) if self._has_prox else _prox_by_root(self.loss, r, step)

    def _bend(self, shortfall: Array, beta: Array, near_kink: float) -> Array:
        step = 0.25 * (self._alone if self._has_prox else self.fit.unit)
        h = np.maximum(self(shortfall + step)[1] - self(shortfall - step)[1], 0) / (2 * step)
        return h + near_kink * (h.mean() if h.any() else 1.0)


class BestThreshold:
    """A smoothed loss of shortfall - signs b, at the b that makes it least. Its slopes balance."""

    def __init__(self, loss: SmoothLoss, signs: Array, b: float) -> None:
        self.loss, self.signs, self.b, self.has_centre = loss, signs, b, loss.has_centre
        self._rate = float(np.mean(loss.rho)) / float(loss.fit.weigh(np.abs(signs)).sum())

    def __call__(self, shortfall: Array) -> tuple[float, Array]:
        """By secants from the last b, which fall back on halving a bracket."""
        low, high, last, last_pull = -np.inf, np.inf, self.b, np.nan
        for count in range(_ROOT_STEPS):
            value, beta = self.loss(shortfall - self.signs * (b := self.b))
            weighted = self.loss.fit.weigh(beta)
            if not abs(pull := float(self.signs @ weighted)) > _BALANCE * weighted.sum():
                break
            low, high = (b, high) if pull > 0 else (low, b)
            if count:
                is_bent = (b - last) * (last_pull - pull) > 0
                self._rate = (b - last) / (last_pull - pull) if is_bent else 4 * self._rate
            last, last_pull, guess = b, pull, b + self._rate * pull
            is_slow = count > 5 and count % 2
            if np.isfinite(high - low) and guess != b and (is_slow or not low < guess < high):
                guess = (low + high) / 2
            if not low < guess < high:  # b is as near as a float can be
                break
            self.b = guess
        return value, beta

    def curvature(self, shortfall: Array, beta: Array, near_kink: float = _NEAR_KINK) -> Array:
        """At the last b, as if that stood still."""
        return self.loss.curvature(shortfall - self.signs * self.b, beta, near_kink)


def _prox_by_root(loss: Loss, r: Array, step: Array) -> Array:
    """The s with s + step gradient(s) = r, by secants that fall back on halving a bracket.

    A secant joins two points on one side of the root, since a kink often lies between the sides. A
    long step makes the bracket vast beside the bend of the loss, so it is halved on a scale that is
    logarithmic far from 0.
    """
    high, above = r, step * loss.gradient(r)
    s = low = r - above
    below, slack = -above, 1e-15 * (np.abs(r) + step)
    was_secant = np.zeros(len(r), dtype=bool)
    for _ in range(_ROOT_STEPS):
        excess = s + step * loss.gradient(s) - r
        is_low = excess < 0
        last, last_excess = np.where(is_low, low, high), np.where(is_low, below, above)
        low, below = np.where(is_low, s, low), np.where(is_low, excess, below)
        high, above = np.where(is_low, high, s), np.where(is_low, above, excess)
        found = (np.abs(excess) <= slack) | (high - low <= 1e-15 * np.abs(s))
        if found.all():
            break
        slope = np.divide(excess - last_excess, s - last, out=np.ones(len(s)), where=s != last)
        secant = s - excess / np.maximum(slope, 1)
        gained = ~was_secant | (np.abs(excess) <= np.abs(last_excess) / 2)
        was_secant = gained & (low < secant) & (secant < high)
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        s = np.where(found, s, np.where(was_secant, secant, middle))
    return s
