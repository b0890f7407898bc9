"""A model as a composition of terms: minimise fit(measure(x)) + penalty(x) over a cone.

Multipliers alpha give the fit an affine minorant, fit(m) >= gain - <slopes, m>. With
S = measure*(slopes), the objective is then at least gain - penalty*(S), where penalty*(S) is the
most that <S, x> - penalty(x) can be on the cone. That is Fenchel's bound.

A term is a frozen dataclass whose arguments are the caller's own numbers, so that ``prove`` can
state it again in exact arithmetic. It computes with balls, and so counts no roundings.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from um2l_cvx._base.checks import frozen, named_multiplier
from um2l_cvx._base.types import Array, Multipliers, Witness
from um2l_cvx.problems.cone import Cone
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import Ball

#: Multipliers without a finite bound are tried at these shares of their distance from the centre.
_SHARES = 1 - 1e-6, 0.99, 0.5, 0.01, 0.0


class Measure(ABC):
    """A linear map from x to the numbers that the fit charges."""

    @abstractmethod
    def __call__(self, point: Any) -> Ball:
        """At a point as the cone encloses it."""

    @abstractmethod
    def adjoint(self, slopes: Ball) -> Any:
        """The linear function <slopes, measure(x)> of x."""


class Fit(ABC):
    """A convex function of the measured numbers."""

    #: What callers know its multipliers as; None if it needs none.
    multiplier: ClassVar[str | None] = "alpha"

    @abstractmethod
    def value(self, measured: Ball) -> Ball: ...

    @abstractmethod
    def centre(self) -> Array:
        """The multipliers that stand in when none are given."""

    @abstractmethod
    def project(self, alpha: Array) -> Array:
        """Multipliers near these, for which ``gain`` holds."""

    @abstractmethod
    def slopes(self, alpha: Array) -> Ball: ...

    @abstractmethod
    def gain(self, alpha: Array, scale: float) -> Ball:
        """At most the least that fit(m) + scale <slopes(alpha), m> can be."""

    def best_scale(self, alpha: Array, cost: float) -> float:
        """Propose the scale at which gain - scale * cost is greatest."""
        return 1.0


class Conjugate(NamedTuple):
    """penalty*(scale S) <= cost, which may be infinite."""

    cost: float
    scale: float = 1.0
    witnesses: Sequence[Witness] = ()  # what shows it, beyond S


class Regulariser(ABC):
    """The penalty of a composite problem. A constraint is one that is 0 on its set, and overrides
    the last three methods."""

    #: Whether it is only a constraint. Its conjugate, given at a scale of 1, is then homogeneous.
    is_indicator: ClassVar[bool] = False

    @abstractmethod
    def value(self, point: Any) -> Ball: ...

    @abstractmethod
    def conjugate(self, S: Any) -> Conjugate: ...

    def violation(self, x: Array, cone: Cone) -> float:
        return 0.0

    def repair(self, x: Array, cone: Cone) -> Array:
        return cone.repair(x)

    def settle(self, point: Any) -> Any:
        """The enclosure of a repaired point, widened to hold an exactly feasible one."""
        return point


def fenchel_bound(gain: Callable[[float], Ball], conjugate: Conjugate) -> float:
    """The fit's gain at the conjugate's scale, less the conjugate; -inf if there is no bound."""
    if not conjugate.cost < math.inf:
        return -math.inf
    value = float((gain(conjugate.scale) - conjugate.cost).low)
    return value if math.isfinite(value) else -math.inf


@dataclass(frozen=True, eq=False)
class Terms:
    """The mathematics of a problem whose measured numbers can all be listed. ``Margins`` has the
    same bound, but finds its comparisons by a search."""

    measure: Measure
    fit: Fit
    penalty: Regulariser
    cone: Cone
    floor: float = 0.0  # what the objective is known never to fall below

    @np.errstate(all="ignore")
    def score(self, x: Array) -> Score:
        if (point := self.cone.enclose(x)) is None:
            return Score(math.inf, 0.0 if self.cone.excludes(x) else math.inf)
        point = self.penalty.settle(point)
        low, high = (self.fit.value(self.measure(point)) + self.penalty.value(point)).ends()
        return Score.between(max(low, self.floor), high)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        name, centre = self.fit.multiplier, self.fit.centre()
        value, alpha = -math.inf, centre
        if multipliers and name:
            given = alpha = self.fit.project(named_multiplier(multipliers, name, centre.shape))
            value = self._dual_value(alpha)
            for share in _SHARES:
                if value > -math.inf:
                    break
                alpha = self.fit.project(centre + share * (given - centre))
                value = self._dual_value(alpha)
        elif self.floor == -math.inf:
            value = self._dual_value(centre)
        if not value > self.floor:
            value, alpha = self.floor, centre
        return value, {name: frozen(alpha.copy())} if name else {}

    @np.errstate(all="ignore")
    def _dual_value(self, alpha: Array) -> float:
        """For multipliers that the fit has projected."""
        conjugate = self.penalty.conjugate(self.measure.adjoint(self.fit.slopes(alpha)))
        if self.penalty.is_indicator and conjugate.cost < math.inf:
            scale = self.fit.best_scale(alpha, conjugate.cost)
            conjugate = Conjugate((Ball(conjugate.cost) * scale).high, scale)
        return fenchel_bound(partial(self.fit.gain, alpha), conjugate)


class CompositeProblem(Problem):
    """A subclass checks its arguments, keeps each under its own name, and passes on its terms and
    a feasible point. One that maximises is the negative of its terms."""

    def __init__(self, terms: Terms, start: Array) -> None:
        self.terms, self._start = terms, start

    @property
    def shape(self) -> tuple[int, ...]:
        return self._start.shape

    def start(self) -> Array:
        return self._start.copy()

    def violation(self, x: Array) -> float:
        cone = self.terms.cone
        return max(cone.infeasibility(x), self.terms.penalty.violation(x, cone))

    def make_feasible(self, x: Array) -> Array:
        return self.terms.penalty.repair(x, self.terms.cone)

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        value, error = self.terms.score(x)
        return Score(self._signed(value), error)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        value, repaired = self.terms.bound(multipliers)
        return self._signed(value), repaired

    def _signed(self, value: float) -> float:
        return 0.0 - value if self.maximize else value
