"""How comparisons are charged: the loss, their weights and their margins."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.rounding import UNIT, gamma

_LOSS_ROUNDINGS = 16  # the most that one value of a loss or of its conjugate may be off by
_BALANCE_ROUNDINGS = 16  # the most by which balanced slopes must still shrink to balance exactly


@dataclass(frozen=True, eq=False)
class DataFit:
    """scale * sum_t weights_t loss(margin_t - (far_t - near_t)).

    The weights and the margin are each one number, or one for each comparison. The multiplier alpha
    of a comparison is a slope of the loss, whatever its weight. Sums here leave out ``scale``,
    which may itself have been rounded ``scale_roundings`` times. A margin may be negative, and may
    have been rounded once.

    With ``signs``, each shortfall is lower by its sign times a threshold, and the fit is the least
    over that. ``enclose`` and the methods below it know this; ``total`` takes shortfalls as given.
    """

    loss: Loss
    scale: float
    weights: float | Array = 1.0
    margin: float | Array = 1.0
    scale_roundings: int = 1
    spacing: float = 1.0  # a typical distance, which is the unit where there is no margin
    signs: Array | None = None

    def mean(self, count: int) -> "DataFit":
        """Over the total weight of so many comparisons."""
        total = math.fsum(self.weights.tolist()) if isinstance(self.weights, np.ndarray) else count
        return replace(self, scale=1 / total, scale_roundings=2)

    def with_threshold(self, signs: Array) -> "DataFit":
        return replace(self, signs=signs, scale_roundings=self.scale_roundings + _BALANCE_ROUNDINGS)

    @cached_property
    def unit(self) -> float:
        """The size of a typical margin, by which solvers measure their steps."""
        return float(np.mean(np.abs(self.margin))) or self.spacing

    @property
    def is_uniform(self) -> bool:
        return not any(isinstance(e, np.ndarray) for e in (self.weights, self.margin, self.signs))

    def of(self, which: IntArray) -> "DataFit":
        """The same for some of the comparisons, in this order."""
        if self.is_uniform:
            return self
        arrays: dict[str, Any] = {
            n: e[which] for n, e in vars(self).items() if isinstance(e, np.ndarray)
        }
        chosen = replace(self, **arrays)
        vars(chosen)["unit"] = self.unit
        return chosen

    def weigh(self, values: NDArray[Any]) -> Array:
        is_one = isinstance(self.weights, float) and self.weights == 1
        return values if is_one else self.weights * values

    def total(self, shortfall: Array, counts: IntArray | None = None) -> float:
        losses = self.weigh(self.loss.value(shortfall))
        return float(losses.sum() if counts is None else losses @ counts)

    def enclose(
        self, near: tuple[Array, Array], far: tuple[Array, Array], roundings: int = 0
    ) -> tuple[float, float]:
        """The least and the most that ``total`` can be, for distances between these limits, each of
        which has since been rounded ``roundings`` times."""
        slip = gamma(roundings + 7)
        doubt = slip * np.abs(self.margin)
        low = (self.margin - doubt) + (1 - slip) * near[0] - (1 + slip) * far[1]
        high = (self.margin + doubt) + (1 + slip) * near[1] - (1 - slip) * far[0]
        growth = gamma(len(high) + _LOSS_ROUNDINGS + self.scale_roundings)
        if self.signs is None:
            return self.total(low) * (1 - growth), self.total(high) * (1 + growth)
        if not np.isfinite(high - low).all():
            return 0.0, math.inf
        # Any threshold limits the least loss from above, and any balanced slopes from below.
        b, alpha = self.threshold(high)
        low, high = low - self.signs * b, high - self.signs * b
        least = replace(self, margin=low).gain(self.balanced(alpha))
        return max(least, 0.0), self.total(high + gamma(2) * np.abs(high)) * (1 + growth)

    def gain(self, alpha: Array) -> float:
        """At most sum_t weights_t (alpha_t margin_t - conjugate(alpha_t)): the loss's part of the
        dual, for slopes inside their box."""
        linear, cost = self.weigh(alpha * self.margin), self.weigh(self.loss.conjugate(alpha))
        growth = gamma(len(alpha) + _LOSS_ROUNDINGS + self.scale_roundings)
        return float(linear.sum() - cost.sum() - growth * (np.abs(linear) + np.abs(cost)).sum())

    def balanced(self, alpha: Array) -> Array:
        """Slopes with the heavier sign scaled down, so that the threshold drops out of the dual.

        Exact balance takes a further factor within a few roundings of 1. The gain is concave and
        not negative at 0, so that costs it, like S, no more than ``scale_roundings`` allows.
        """
        if self.signs is None:
            return alpha
        up, weighted = self.signs > 0, self.weigh(alpha)
        plus, minus = math.fsum(weighted[up].tolist()), math.fsum(weighted[~up].tolist())
        if plus == minus:
            return alpha
        return np.where(up == (plus > minus), alpha * (min(plus, minus) / max(plus, minus)), alpha)

    # The rest only proposes.

    def shifted(self, shortfall: Array) -> Array:
        """The shortfalls of all the comparisons at the best threshold, if one is to be chosen."""
        if self.signs is None:
            return shortfall
        return shortfall - self.signs * self.threshold(shortfall)[0]

    def threshold(self, shortfall: Array, lean: float = 0.0) -> tuple[float, Array]:
        """A threshold at which the loss is least, and slopes there that balance. Where several are,
        a ``lean`` of 1 gives the lowest, and -1 the highest."""
        from scipy.optimize import brentq  # slow to import

        signs, found = self.signs, {}  # by the sign of the slope: the latest, and so the nearest
        assert signs is not None

        def slope(b: float) -> float:
            alpha = self.loss.gradient(shortfall - signs * b)
            value = -float(self.weigh(signs) @ alpha) or lean * 1e-300
            found[np.sign(value)] = value, alpha
            return value

        last = b = 0.0
        way, step = -np.sign(slope(b)), self.unit + float(np.median(np.abs(shortfall)))
        while way and len(found) == 1 and step < 1e150:
            last, b, step = b, b + way * step, 4 * step
            slope(b)
        if found.keys() == {-1, 1}:
            b = brentq(slope, last, b, xtol=UNIT * self.unit, maxiter=500, disp=False)
        if found.keys() != {-1, 1}:
            return float(b), found[min(found, key=abs)][1]
        (below, left), (above, right) = found[-1], found[1]
        mixed = left + (right - left) * (below / (below - above))
        return float(b), np.clip(mixed, 0, self.loss.cap)
