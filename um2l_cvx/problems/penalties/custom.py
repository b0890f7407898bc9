"""A penalty of the caller's own."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm, Slack, cover_of
from um2l_cvx.problems.rounding import Ball, gamma

_HALVINGS = 30  # of the exponent of a factor's excess over 1
_POWERS = 60  # of 4, either way, among which the size of a metric is sought


class Penalty(ABC):
    """A finite, convex penalty g(M) >= 0 on PSD matrices, which ``lam`` multiplies.

    Subclass it, and pass an instance as ``penalty=``. ``value`` and ``conjugate`` give a
    certificate, ``expression`` the oracle, and ``gradient`` or ``prox`` the fast solver. A
    certificate takes the first two on trust, and says so.
    """

    @abstractmethod
    def value(self, M: Array) -> float: ...

    @abstractmethod
    def conjugate(self, Z: Array) -> float:
        """The maximum of <Z, M> - value(M), for a symmetric Z; infinity where there is none.

        M may range over the PSD matrices or over all symmetric ones, whichever is easier.
        """

    def expression(self, M: Any) -> Any:
        """``value`` for a CVXPY matrix."""
        raise NotImplementedError

    def gradient(self, M: Array) -> Array:
        """For a penalty without kinks."""
        raise NotImplementedError

    def prox(self, V: Array, step: float) -> Array:
        """The symmetric M that minimises step value(M) + ‖M - V‖² / 2, over the same matrices as
        ``conjugate``."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class CustomTerm(PenaltyTerm):
    """lam g(M), whose conjugate is lam g*(Z / lam). The witness is Z."""

    penalty: Penalty
    lam: float
    d: int
    _rises: dict[int, float] = field(default_factory=dict, init=False)
    witnesses = ("Z",)
    slack = Slack.BOUNDED

    def score(self, metric: Metric) -> Ball:
        """How g responds to a rounding error is unknown, so it is tried at both matrices."""
        values = [self.value(metric.M), self.value(metric.L @ metric.L.T)]
        error = abs(values[0] - values[1]) + gamma(metric.M.size + 8) * max(map(abs, values))
        return Ball(values[0], error)

    def _cost(self, Z: Array) -> float:
        cost = self.lam * float(self.penalty.conjugate(symmetrize(Z) / self.lam))
        return cost + gamma(Z.size + 8) * abs(cost) if math.isfinite(cost) else math.inf

    def cover(self, witness: Witness, d: int) -> Cover:
        Z = witness.get("Z", np.zeros((d, d)))
        return cover_of(Z, self._cost(Z))

    def gauge(self, witness: Witness) -> float:
        """Since g >= 0, its conjugate is finite at 0, and so on a segment towards it."""
        if "Z" not in witness or math.isfinite(self._cost(witness["Z"])):
            return 1.0
        low, high = -50.0, 200.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            finite = math.isfinite(self._cost(witness["Z"] / (1 + 2**middle)))
            low, high = (low, middle) if finite else (middle, high)
        return (1 + 2**high) * (1 + 1e-13)

    def value(self, M: Array) -> float:
        return self.lam * float(self.penalty.value(M.copy()))

    def gradient(self, M: Array) -> Array:
        if overrides(self.penalty, Penalty, "gradient"):
            return self.lam * symmetrize(np.asarray(self.penalty.gradient(M.copy()), dtype=float))
        if not overrides(self.penalty, Penalty, "prox"):
            return np.zeros_like(M)
        step = 1e-6 * (float(np.abs(M).max()) or 1.0)  # the gradient of a close, smooth envelope
        return self.lam * (M - self.penalty.prox(M.copy(), step)) / step

    def ridge(self, share: float) -> float:
        """1 over the greatest power of 4 whose multiple of I costs no more than share a column."""
        power = 0
        step = 1 if self._rise(power) <= share else -1
        while abs(power) < _POWERS and (self._rise(power + step) <= share) == (step > 0):
            power += step
        return 4.0 ** -(power + min(step, 0))

    def _rise(self, power: int) -> float:
        if power not in self._rises:
            eye = np.eye(self.d)
            self._rises[power] = (self.value(4.0**power * eye) - self.value(0 * eye)) / self.d
        return self._rises[power]

    def __repr__(self) -> str:
        return repr(self.penalty)
