"""Penalties that are norms."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.composite import Conjugate, Regulariser
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import COVER_ROUNDINGS, Cover, PenaltyTerm, Slack, cover_of
from um2l_cvx.problems.rounding import Ball, gamma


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

    def score(self, metric: Metric) -> Ball:
        size = float((self.lam * metric.root**2).sum())
        error = 1.01 * (metric.defect + metric.stretch + gamma(len(metric.M) + 3)) * size
        return Ball(self.value(metric.M), error)

    def cover(self, witness: Witness, d: int) -> Cover:
        costs = self.costs(d)
        return Cover(np.diag(costs), gamma(COVER_ROUNDINGS) * costs, 0.0)

    def value(self, M: Array) -> float:
        return float((self.lam * M.diagonal()).sum())

    def gradient(self, M: Array) -> Array:
        return np.diag(self.costs(len(M)))

    def ridge(self, share: float) -> float | Array:
        return self.lam / share


@dataclass(frozen=True, eq=False)
class Frobenius(PenaltyTerm):
    """lam ‖M - centre I‖²_F, with centre 0 or 1."""

    lam: float
    centre: float = 0.0
    slack = Slack.ANY

    def score(self, metric: Metric) -> Ball:
        value = self.value(metric.M)
        slope = 2 * math.sqrt(self.lam * value) + self.lam * metric.distance_from_cone
        return _norm_score(value, 1.01 * slope, metric)

    def _matrix(self, witness: Witness, d: int) -> Array:
        """Z starts at the gradient at M = 0, where it costs least. No caller need supply it."""
        return witness.get(f"about {self.centre}", -2 * self.lam * self.minimiser(d))

    def cover(self, witness: Witness, d: int) -> Cover:
        """The conjugate is centre tr Z + ‖Z‖² / (4 lam)."""
        Z = self._matrix(witness, d)
        square, linear = (Z * Z).sum(axis=1).sum() / (4 * self.lam), self.centre * Z.diagonal()
        rounding = gamma(2 * d + 7) * (square + np.abs(linear).sum())
        return cover_of(Z, float(square + linear.sum() + rounding))

    def take(self, witness: Witness, excess: Array, level: float) -> Witness:
        return {**witness, f"about {self.centre}": self._matrix(witness, len(excess)) + excess}

    def value(self, M: Array) -> float:
        offset = M - self.minimiser(len(M)) if self.centre else M
        return self.lam * float((offset * offset).sum(axis=1).sum())

    def gradient(self, M: Array) -> Array:
        return 2 * self.lam * (M - self.minimiser(len(M)))

    def ridge(self, share: float) -> float:
        return 1 / (self.centre + math.sqrt(share / self.lam))

    def minimiser(self, d: int) -> Array:
        return self.centre * np.eye(d)


@dataclass(frozen=True, eq=False)
class _GroupNorm(PenaltyTerm):
    """lam times the sum of the norms of some groups of M's entries. That is at least <W, M> if no
    group of W is longer than lam, so the witness is such a W."""

    lam: float
    slack = Slack.BOUNDED

    @abstractmethod
    def norms(self, M: Array) -> Array:
        """Of the groups, in an array that broadcasts to M's shape."""

    def _longest(self, W: Array) -> float:
        """From above. In a sum, lam is a rounded product, which this allows for."""
        return float(self.norms(W).max()) * (1 + gamma(len(W) + 4))

    def score(self, metric: Metric) -> Ball:
        norms = self.norms(metric.M)
        return _norm_score(self.value(metric.M), self.lam * math.sqrt(norms.size), metric)

    def cover(self, witness: Witness, d: int) -> Cover:
        W = witness.get(self.witnesses[0], np.zeros((d, d)))
        return cover_of(W, 0.0 if self._longest(W) <= self.lam else math.inf)

    def gauge(self, witness: Witness) -> float:
        """With room for the norms to be computed again."""
        W = witness.get(self.witnesses[0], np.zeros((1, 1)))
        size = self._longest(W)
        return 1.0 if size <= self.lam else size / self.lam * (1 + gamma(2 * len(W) + 8))

    def on_diagonal(self) -> PenaltyTerm:
        return Trace(self.lam)

    def value(self, M: Array) -> float:
        return self.lam * float(self.norms(M).sum(axis=1).sum())

    def gradient(self, M: Array) -> Array:
        norms = self.norms(M)
        return symmetrize(self.lam * M / np.where(norms > 0, norms, 1.0))

    def ridge(self, share: float) -> float:
        return self.lam / share


class L1(_GroupNorm):
    """Each entry is a group, which favours few interactions between features."""

    witnesses = ("V",)

    def norms(self, M: Array) -> Array:
        return np.abs(M)


class L21(_GroupNorm):
    """Each row is a group, which favours few features."""

    witnesses = ("U",)

    def norms(self, M: Array) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", M, M))[:, None]


def _norm_score(value: float, lipschitz: float, metric: Metric) -> Ball:
    """For a sum over M's entries that changes by at most ``lipschitz`` times a change's norm."""
    return Ball.rounded(value, 2 * len(metric.M) + 7).widened(lipschitz * metric.distance_from_cone)


# Of an x that is not a metric, so that each entry has its own conjugate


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
