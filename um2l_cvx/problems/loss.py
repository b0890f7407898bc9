"""The losses of a comparison's shortfall."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array


class Loss(ABC):
    """A convex, non-decreasing loss >= 0 of the shortfall r = margin - (far - near).

    Subclass it, and pass an instance as ``loss=``. ``value`` and ``conjugate`` give a certificate,
    ``expression`` the oracle, and ``gradient`` or ``prox`` the fast solver. Each works entry by
    entry. A certificate takes the first two on trust, and says so.
    """

    #: The largest slope. The conjugate is finite from 0 to here.
    cap: float = math.inf
    #: Whether the loss is 0 for r <= 0, so that comparisons beyond the margin need not be listed.
    vanishes: bool = False

    @abstractmethod
    def value(self, r: Array) -> Array: ...

    @abstractmethod
    def conjugate(self, alpha: Array) -> Array:
        """The maximum over r of alpha r - value(r), for alpha from 0 to ``cap``."""

    def expression(self, r: Any) -> Any:
        """``value`` for a CVXPY expression."""
        raise NotImplementedError

    def gradient(self, r: Array) -> Array:
        """The slope; at a kink, any of the slopes."""
        raise NotImplementedError

    def prox(self, r: Array, step: Array | float) -> Array:
        """The s that minimises step value(s) + (s - r)² / 2."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Hinge(Loss):
    """The maximum of alpha r - q alpha² / 2 over 0 <= alpha <= cap."""

    q: float
    cap: float
    vanishes = True

    def value(self, r: Array) -> Array:
        if not self.q:
            return self.cap * np.maximum(r, 0)
        alpha = self.gradient(r)
        return alpha * (r - self.q / 2 * alpha)

    def conjugate(self, alpha: Array) -> Array:
        return self.q / 2 * alpha * alpha

    def gradient(self, r: Array) -> Array:
        """The maximising alpha."""
        if not self.q:
            return np.where(r > 0, self.cap, 0.0)
        return np.minimum(np.maximum(r / self.q, 0), self.cap)


@dataclass(frozen=True)
class Logistic(Loss):
    """Its allowances assume that exp and log are right to a few units in the last place."""

    cap: float = 1.0

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0) + np.log1p(np.exp(-np.minimum(np.abs(r), 700)))

    def conjugate(self, alpha: Array) -> Array:
        return xlogy(alpha, alpha) + xlog1py(1 - alpha, -alpha)

    def gradient(self, r: Array) -> Array:
        return expit(r)


LOSSES: dict[str, Loss] = {
    "hinge": Hinge(q=0.0, cap=1.0),
    "squared_hinge": Hinge(q=0.5, cap=math.inf),
    "smooth_hinge": Hinge(q=1.0, cap=1.0),
    "logistic": Logistic(),
}


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        if not loss.cap > 0:
            raise InputError(f"The cap of {loss!r} must be positive, but it is {loss.cap!r}.")
        _require_entrywise(loss, loss.value, np.array([-1.0, 0.5, 2.0]))
        _require_entrywise(loss, loss.conjugate, min(loss.cap, 1) * np.array([0.2, 0.3, 0.5]))
        return loss
    return LOSSES[as_choice(loss, "loss", LOSSES, also="or an instance of um.Loss")]


def _require_entrywise(loss: Loss, method: Callable[[Array], Array], probe: Array) -> None:
    """The fit adds up whatever it is given, so it would certify another objective."""
    whole, part = method(probe.copy()), method(probe[1:].copy())
    shapes = np.shape(whole), np.shape(part)
    if shapes != ((3,), (2,)) or not np.allclose(whole[1:], part, atol=0, equal_nan=True):
        raise InputError(
            f"A loss acts entry by entry, but the {method.__name__} of {loss!r} does not: it must "
            f"return one number for each entry, which depends on that entry alone. For "
            f"{probe.tolist()} it returns {whole}, and for the last two {part}."
        )
