"""A penalty on M, seen from a frame in which M = axes N axes'."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, Witness
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm
from um2l_cvx.problems.problem import Score


@dataclass(frozen=True, eq=False)
class Embedded(PenaltyTerm):
    """For a penalty that has no form of its own in fewer coordinates. Its witness stays in M's."""

    term: PenaltyTerm
    axes: Array

    def score(self, metric: Metric) -> Score:
        raise TypeError("A frame only steers. Score the metric that it lifts to.")

    def cover(self, witness: Witness, d: int) -> Cover:
        raise TypeError("A frame only steers. Bound the problem itself.")

    def value(self, M: Array) -> float:
        return self.term.value(self.axes @ M @ self.axes.T)

    def gradient(self, M: Array) -> Array:
        return self.axes.T @ self.term.gradient(self.axes @ M @ self.axes.T) @ self.axes

    def ridge(self, share: float) -> Array:
        return (self.term.ridge(share) * np.ones(len(self.axes))) @ self.axes**2

    def minimiser(self, d: int) -> Array:
        return self.axes.T @ self.term.minimiser(len(self.axes)) @ self.axes
