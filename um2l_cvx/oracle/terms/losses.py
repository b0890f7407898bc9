"""The losses: each is convex, never negative, and never falls as the shortfall r grows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import cvxpy as cp
import numpy as np
from scipy.special import expit

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array
from um2l_cvx.oracle.terms import checked, look_up, own_expression
from um2l_cvx.problems import Loss

_FLAT = 36.0  # this far from 0, the logistic loss is within a rounding of 0 or of r
_TAIL = -11.0  # below this it has nearly the same optimum as exp(r)
_STEP = 1e-3  # of the width that an estimate may round: the step of a difference quotient

Estimate: TypeAlias = Callable[[Array, float], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class LossForm:
    #: Of a slack that covers the shortfall, and that is not negative if the loss vanishes.
    expression: Callable[[cp.Expression], cp.Expression]
    #: Each loss and its slope, with kinks rounded over a width. It steers the conditioning.
    estimate: Estimate
    zero_below: float = -math.inf  # the loss is 0 for smaller r, to within a rounding
    linear_above: float = math.inf  # and it is a straight line for larger r
    #: ``split(count)``: what new variables cover of each shortfall, and each loss, in fewer
    #: variables than CVXPY gives the expression.
    split: Callable[[int], tuple[cp.Expression, cp.Expression]] | None = None
    #: ``tail(r, top)``: nearly the loss, in a form that a solver can resolve where the greatest
    #: shortfall ``top`` leaves almost none.
    tail: Callable[[cp.Expression, float], cp.Expression] | None = None

    def __call__(self, xi: cp.Expression) -> cp.Expression:
        return self.expression(xi)

    @property
    def vanishes(self) -> bool:
        return self.zero_below >= 0

    @property
    def has_kink(self) -> bool:
        return self.zero_below == self.linear_above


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

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        slope = np.clip(r / width + 0.5, 0, 1)
        return slope * (r + width * (1 - slope) / 2), slope

    return LossForm(lambda xi: xi, estimate, 0.0, 0.0)


@LOSSES.register("squared_hinge")
def squared_hinge(_: str) -> LossForm:
    """max(r, 0)²."""
    return LossForm(cp.square, lambda r, _: (np.maximum(r, 0) ** 2, 2 * np.maximum(r, 0)), 0.0)


@LOSSES.register("smooth_hinge")
def smooth_hinge(_: str) -> LossForm:
    """0 up to r = 0, then r² / 2 up to r = 1, then r - 1 / 2."""

    def split(count: int) -> tuple[cp.Expression, cp.Expression]:
        u, xi = cp.Variable(count), cp.Variable(count, nonneg=True)
        return u + xi, cp.square(u) / 2 + xi

    def estimate(r: Array, width: float) -> tuple[Array, Array]:
        slope = np.clip(r, 0, 1)
        return slope * (r - slope / 2), slope

    return LossForm(lambda xi: cp.huber(xi) / 2, estimate, 0.0, 1.0, split)


@LOSSES.register("logistic")
def logistic(_: str) -> LossForm:
    """log(1 + exp(r))."""

    def tail(r: cp.Expression, top: float) -> cp.Expression:
        return math.exp(top) * cp.exp(r - top) if top < _TAIL else cp.logistic(r)

    return LossForm(
        cp.logistic, lambda r, _: (np.logaddexp(0, r), expit(r)), -_FLAT, _FLAT, tail=tail
    )


@LOSSES.register(Loss)
def custom(loss: Loss) -> LossForm:
    expression = own_expression(loss, Loss)
    return LossForm(expression, _by_differences(loss.value), 0.0 if loss.vanishes else -math.inf)
