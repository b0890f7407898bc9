"""Convex functions of the measured numbers, each with the affine minorants that bound it."""

import math
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx._numerics.linalg import EPS, symmetrize
from um2l_cvx.problems.composite import Fit
from um2l_cvx.problems.rounding import Ball

#: Multipliers stay between these, or are 0, so that their products stay in the range of a float.
_TINY, _HUGE = 1e-100, 1e100


def _clipped(alpha: Array, most: float | Array) -> Array:
    return np.where(alpha > _TINY, np.minimum(alpha, most), 0.0)


def phi(s: Ball) -> Ball:
    """s - 1 - log s: the LogDet divergence of one number from 1."""
    return s.smooth(lambda t: t - 1.0 - t.log(), slope=(s - 1.0) / s)


@dataclass(frozen=True, eq=False)
class MeanHinge(Fit):
    """mean [1 - m]+, which is at least mean alpha (1 - m) for any alpha in [0, 1]."""

    count: int

    def value(self, measured: Ball) -> Ball:
        return (1.0 - measured).clip(0).sum() / self.count

    def centre(self) -> Array:
        return np.zeros(self.count)

    def project(self, alpha: Array) -> Array:
        return _clipped(alpha, 1.0)

    def slopes(self, alpha: Array) -> Ball:
        return Ball(alpha) / self.count

    def gain(self, alpha: Array, scale: float) -> Ball:
        return Ball(alpha).sum() * scale / self.count if scale <= 1 else Ball(-math.inf)


@dataclass(frozen=True, eq=False)
class Slacks(Fit):
    """ITML's gamma sum (s - log s - 1). With r = m / bound, s is max(r, 1) where the sign is 1, and
    min(r, 1) where it is -1. For a = sign alpha, a term is at least a r + gamma log(1 - a / gamma).
    """

    signs: Array
    bounds: Array
    gamma: float

    def value(self, measured: Ball) -> Ball:
        similar = self.signs > 0
        slacks = (measured / self.bounds).clip(
            similar.astype(float), np.where(similar, math.inf, 1.0)
        )
        return phi(slacks[slacks.radius != 0]).sum() * self.gamma  # the others are exactly 1

    def centre(self) -> Array:
        return np.zeros(len(self.signs))

    def project(self, alpha: Array) -> Array:
        return _clipped(alpha, np.where(self.signs > 0, self.gamma * (1 - 8 * EPS), _HUGE))

    def slopes(self, alpha: Array) -> Ball:
        return Ball(-self.signs * alpha) / self.bounds

    def gain(self, alpha: Array, scale: float) -> Ball:
        return (Ball(-self.signs * alpha) * scale / self.gamma).log1p().sum() * self.gamma


class _Homogeneous(Fit):
    """Its minorants pass through zero."""

    def gain(self, alpha: Array, scale: float) -> Ball:
        return Ball(0.0 if scale == 1 else -math.inf)


@dataclass(frozen=True, eq=False)
class Residuals(_Homogeneous):
    """LSML's sum w [sqrt a - sqrt b]+², where m holds every a and then every b. For any s >= 0, a
    term is at least w (s a / (1 + s) - s b)."""

    weights: Array

    def value(self, measured: Ball) -> Ball:
        roots = measured.sqrt().reshape(2, -1)
        return ((roots[0] - roots[1]).clip(0).square() * self.weights).sum()

    def centre(self) -> Array:
        return np.zeros(len(self.weights))

    def project(self, alpha: Array) -> Array:
        return _clipped(alpha, 1e20)  # the best is infinite where a far pair joins equal points

    def slopes(self, alpha: Array) -> Ball:
        far = Ball(alpha) * self.weights
        return Ball.joined([-far / (Ball(alpha) + 1.0), far])


@dataclass(frozen=True, eq=False)
class AbsoluteValues(_Homogeneous):
    """sum prices |m|, which is at least <U, m> for any U within the prices. ``inside`` is such a U
    for which the whole problem has a finite bound."""

    prices: Array
    inside: Array
    multiplier = "U"

    def value(self, measured: Ball) -> Ball:
        return (abs(measured) * self.prices).sum()

    def centre(self) -> Array:
        return self.inside

    def project(self, alpha: Array) -> Array:
        return symmetrize(np.clip(alpha, -self.prices, self.prices))

    def slopes(self, alpha: Array) -> Ball:
        return Ball(-alpha)


@dataclass(frozen=True, eq=False)
class _Spread(Fit):
    """The negative of what a budget is spent on."""

    apart: BoolArray  # which distances can be other than 0

    def centre(self) -> Array:
        return self.apart.astype(float)

    def slopes(self, alpha: Array) -> Ball:
        return Ball(alpha)


class Roots(_Spread):
    """MMC's -sum sqrt m. For any h > 0, sqrt m <= h m + 1 / (4 h)."""

    multiplier = "weights"

    def value(self, measured: Ball) -> Ball:
        return -measured.sqrt().sum()

    def project(self, alpha: Array) -> Array:
        given = alpha[self.apart & (alpha > 0)]
        if len(given) < np.count_nonzero(self.apart):
            alpha = np.where(alpha > 0, alpha, np.median(given) if given.size else 1.0)
        return np.clip(alpha, _TINY, _HUGE) * self.apart

    def gain(self, alpha: Array, scale: float) -> Ball:
        return Ball.rounded(1 / alpha[self.apart]).sum() / (-4 * scale)

    def best_scale(self, alpha: Array, cost: float) -> float:
        return math.sqrt(np.sum(1 / alpha[self.apart]) / (4 * cost)) if cost > 0 else 1.0


class Total(_Spread, _Homogeneous):
    """-sum m, which is its own minorant."""

    multiplier = None

    def value(self, measured: Ball) -> Ball:
        return -measured.sum()

    def project(self, alpha: Array) -> Array:
        return self.centre()


@dataclass(frozen=True, eq=False)
class Minimum(_Spread, _Homogeneous):
    """DML-eig's -min m, which is at least minus any weighted mean. The distances that ``escape``
    can grow at no cost, and so get no weight."""

    escapes: BoolArray
    multiplier = "weights"

    def value(self, measured: Ball) -> Ball:
        if not self.apart.all():
            return Ball(0.0)
        return -Ball.between(*(end.min() for end in measured.ends()))

    def centre(self) -> Array:
        return (~self.escapes if self.apart.all() else ~self.apart).astype(float)

    def project(self, alpha: Array) -> Array:
        given = self.centre() * np.maximum(alpha, 0)
        return _clipped(given / given.max(), 1.0) if given.any() else self.centre()

    def slopes(self, alpha: Array) -> Ball:
        return Ball(alpha) / Ball(alpha).sum()
