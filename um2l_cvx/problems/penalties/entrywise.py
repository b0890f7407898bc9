"""Penalties on an x that is not a metric, so that each entry has its own conjugate."""

import math
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx.problems.ball import Ball
from um2l_cvx.problems.composite import Conjugate, Regulariser


@dataclass(frozen=True, eq=False)
class WeightSum(Regulariser):
    """lam sum w, for w >= 0. Its conjugate is 0 once no weight gains more than lam."""

    lam: float

    def value(self, point: Array) -> Ball:
        return Ball(point).sum() * self.lam

    def conjugate(self, S: Ball) -> Conjugate:
        if (gain := S.high.max()) <= self.lam:
            return Conjugate(0.0)
        return Conjugate(0.0, (Ball(self.lam) / gain).low) if gain < math.inf else Conjugate(gain)


@dataclass(frozen=True, eq=False)
class FromIdentity(Regulariser):
    """lam ‖W - I‖²_F, over all W. Its conjugate is tr S + ‖S‖² / (4 lam)."""

    lam: float

    def value(self, point: Array) -> Ball:
        return (Ball(point) - np.eye(len(point))).square().sum() * self.lam

    def conjugate(self, S: Ball) -> Conjugate:
        identity = np.eye(len(S.mid))
        W = S / (2 * self.lam) + identity
        costs = S.smooth(lambda s: s * identity + s.square() / (4 * self.lam), slope=W)
        return Conjugate(costs.sum().high)
