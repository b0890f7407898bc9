"""The trace, which favours low rank."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, Witness
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import COVER_ROUNDINGS, Cover, PenaltyTerm, Slack
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import gamma


@dataclass(frozen=True, eq=False)
class Trace(PenaltyTerm):
    """sum_i lam_i M_ii, for one weight or one per coordinate. Some weights may be zero."""

    lam: float | Array
    slack = Slack.FIXED

    def costs(self, d: int) -> Array:
        return self.lam * np.ones(d)

    @property
    def is_nil(self) -> bool:
        return not np.any(self.lam)

    def score(self, metric: Metric) -> Score:
        size = float((self.lam * metric.root**2).sum())
        error = 1.01 * (metric.defect + metric.stretch + gamma(len(metric.M) + 3)) * size
        return Score(self.value(metric.M) + error, 2 * error)

    def cover(self, witness: Witness, d: int) -> Cover:
        costs = self.costs(d)
        return Cover(np.diag(costs), gamma(COVER_ROUNDINGS) * costs, 0.0)

    def value(self, M: Array) -> float:
        return float((self.lam * M.diagonal()).sum())

    def gradient(self, M: Array) -> Array:
        return np.diag(self.costs(len(M)))

    def ridge(self, share: float) -> float | Array:
        return self.lam / share
