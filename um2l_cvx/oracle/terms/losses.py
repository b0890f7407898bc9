"""The losses: each is convex, never negative, and never falls as the shortfall r grows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import cvxpy as cp
import numpy as np
from scipy.special import expit

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array
from um2l_cvx.oracle.terms import checked, look_up, own_expression
from um2l_cvx.problems import Loss

_FLAT = 36.0  # this far from 0, the logistic loss is within a rounding of 0 or of r
#: A solver cannot resolve log(1 + u) for a u this small, and u itself has nearly the same optimum.
_TINY = 1e-5
_STEP = 1e-3  # of the width that an estimate may round: the step of a difference quotient

#: What new variables cover of each shortfall, and each loss.
Slacks: TypeAlias = tuple[cp.Expression, cp.Expression]
Estimate: TypeAlias = Callable[[Array, float], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class LossForm:
    #: Of a slack that covers the shortfall, and that is not negative if the loss vanishes.
    expression: Callable[[cp.Expression], cp.Expression]
    #: Each loss and its slope, with kinks rounded over a width. It steers the conditioning.
    estimate: Estimate
    zero_below: float = -math.inf  # the loss is 0 for smaller r, to within a rounding
    linear_above: float = math.inf  # and it is a straight line for larger r
    #: So many slacks, in units that suit a typical loss of the given size.
    scaled: Callable[[int, float], Slacks] | None = None
    #: The second derivative, for a loss whose cones cost a solver its last digits.
    curvature: Callable[[Array], Array] | None = None

    def __call__(self, xi: cp.Expression) -> cp.Expression:
        return self.expression(xi)

    @property
    def vanishes(self) -> bool:
        return self.zero_below >= 0

    @property
    def has_kink(self) -> bool:
        return self.zero_below == self.linear_above

    def slacks(self, count: int, typical: float) -> Slacks:
        if self.scaled is not None:
            return self.scaled(count, typical)
        xi = cp.Variable(count)
        return xi, self.expression(xi)

    def around(self, r: Array) -> "LossForm":
        """Its expansion to second order at r, less a constant. Solving that is a Newton step."""
        assert self.curvature is not None
        slope, curvature = self.estimate(r, 1.0)[1], self.curvature(r)

        def scaled(count: int, _: float) -> Slacks:
            step = cp.Variable(count)
            return r + step, cp.multiply(slope, step) + cp.multiply(curvature / 2, step**2)

        return replace(self, scaled=scaled)


LOSSES: Forms[LossForm] = Forms("CVXPY form")


def loss_form(loss: object) -> LossForm:
    return look_up(LOSSES, "loss", loss)


def register_loss(
    key: str | type, expression: Callable[..., cp.Expression], *, zero_below: float = -math.inf
) -> None:
    """Give the oracle a loss: convex, never negative, and never falling as the shortfall grows.

    Args:
        key: The loss's name, or its class.
        expression: ``expression(r)`` for a name and ``expression(loss, r)`` for a class: the loss
            of each entry of the CVXPY vector r.
        zero_below: A shortfall below which the loss is 0, so that the oracle may leave those out.
    """

    @LOSSES.register(key)
    def form(loss: object) -> LossForm:
        stated = checked("loss", loss, expression)
        return LossForm(stated, _by_differences(lambda r: stated(cp.Constant(r)).value), zero_below)


def _by_differences(value: Callable[[Array], Array]) -> Estimate:
    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        step = _STEP * width
        below, above = value(r - step), value(r + step)
        return (below + above) / 2, (above - below) / (2 * step)

    return estimate


@LOSSES.register("hinge")
def hinge(_: str) -> LossForm:
    """max(r, 0)."""

    def scaled(count: int, typical: float) -> Slacks:
        xi = typical * cp.Variable(count, nonneg=True)
        return xi, xi

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        slope = np.clip(r / width + 0.5, 0, 1)
        return slope * (r + width * (1 - slope) / 2), slope

    return LossForm(lambda xi: xi, estimate, 0.0, 0.0, scaled)


@LOSSES.register("squared_hinge")
def squared_hinge(_: str) -> LossForm:
    """max(r, 0)²."""

    def scaled(count: int, typical: float) -> Slacks:
        u = cp.Variable(count)
        return typical**0.5 * u, typical * cp.square(u)

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        u = np.maximum(r, 0)
        return u**2, 2 * u

    return LossForm(cp.square, estimate, 0.0, math.inf, scaled)


@LOSSES.register("smooth_hinge")
def smooth_hinge(_: str) -> LossForm:
    """0 up to r = 0, then r² / 2 up to r = 1, then r - 1 / 2."""

    def scaled(count: int, typical: float) -> Slacks:
        """The cheapest split of r into a part that costs half its square, and one that costs r."""
        unit, u = min(typical**0.5, 1.0), cp.Variable(count)
        xi = typical * cp.Variable(count, nonneg=True)
        return unit * u + xi, unit**2 * cp.square(u) / 2 + xi

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        slope = np.clip(r, 0, 1)
        return slope * (r - slope / 2), slope

    return LossForm(lambda xi: cp.huber(xi) / 2, estimate, 0.0, 1.0, scaled)


@LOSSES.register("logistic")
def logistic(_: str) -> LossForm:
    """log(1 + exp(r))."""

    def scaled(count: int, typical: float) -> Slacks:
        r = max(typical, 1.0) * cp.Variable(count)
        return r, typical * cp.exp(r - np.log(typical)) if typical < _TINY else cp.logistic(r)

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        return np.logaddexp(0, r), expit(r)

    return LossForm(cp.logistic, estimate, -_FLAT, _FLAT, scaled, lambda r: expit(r) * expit(-r))


@LOSSES.register(Loss)
def custom(loss: Loss) -> LossForm:
    expression = checked("loss", loss, own_expression(loss, Loss))
    return LossForm(expression, _by_differences(loss.value), 0.0 if loss.vanishes else -math.inf)
