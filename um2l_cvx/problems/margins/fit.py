"""How comparisons are charged: the loss, their weights and their margins."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.losses import Loss
from um2l_cvx.problems.rounding import gamma

_LOSS_ROUNDINGS = 16  # the most that one value of a loss or of its conjugate may be off by


@dataclass(frozen=True, eq=False)
class DataFit:
    """scale * sum_t weights_t loss(margin_t - (far_t - near_t)).

    The weights and the margin are each one number, or one for each comparison. The multiplier alpha
    of a comparison is a slope of the loss, whatever its weight. Sums here leave out ``scale``,
    which may itself have been rounded ``scale_roundings`` times.
    """

    loss: Loss
    scale: float
    weights: float | Array = 1.0
    margin: float | Array = 1.0
    scale_roundings: int = 1
    spacing: float = 1.0  # a typical distance, which is the unit where there is no margin

    @cached_property
    def unit(self) -> float:
        """The size of a typical margin, by which solvers measure their steps."""
        return float(np.mean(self.margin)) or self.spacing

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.weights, float) and isinstance(self.margin, float)

    def of(self, which: IntArray) -> "DataFit":
        """The same for some of the comparisons, in this order."""
        if self.is_uniform:
            return self
        weights, margin = (
            each if isinstance(each, float) else each[which] for each in (self.weights, self.margin)
        )
        chosen = replace(self, weights=weights, margin=margin)
        vars(chosen)["unit"] = self.unit
        return chosen

    def weigh(self, values: Array) -> Array:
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
        slip = gamma(roundings + 5)
        least = self.total((1 - slip) * (self.margin + near[0]) - (1 + slip) * far[1])
        most = self.total((1 + slip) * (self.margin + near[1]) - (1 - slip) * far[0])
        growth = gamma(len(near[0]) + _LOSS_ROUNDINGS + self.scale_roundings)
        return least * (1 - growth), most * (1 + growth)

    def gain(self, alpha: Array) -> float:
        """At most sum_t weights_t (alpha_t margin_t - conjugate(alpha_t)): the loss's part of the
        dual, for slopes inside their box."""
        linear, cost = self.weigh(alpha * self.margin), self.weigh(self.loss.conjugate(alpha))
        growth = gamma(len(alpha) + _LOSS_ROUNDINGS + self.scale_roundings)
        return float(linear.sum() - cost.sum() - growth * (linear.sum() + np.abs(cost).sum()))
