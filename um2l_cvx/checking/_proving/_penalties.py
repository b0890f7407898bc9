"""The penalties in exact arithmetic.

Each bounds <S, M> - g(M) from above, over all PSD M, in two steps. ``ceiling`` is a matrix Z, and
a dual point must have Z >= S, so that <S, M> <= <Z, M>. ``cost`` then bounds <Z, M> - g(M).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from um2l_cvx.checking._proving._evidence import require
from um2l_cvx.checking._proving._rational import Rational
from um2l_cvx.problems import WeightedTrace


def identity(d: int) -> Rational:
    return Rational(np.eye(d, dtype=object))


def symmetric_part(U: Rational) -> Rational:
    return (U + U.T) * Fraction(1, 2)


class ExactPenalty(ABC):
    def stretch(self, L: Rational) -> Fraction:
        """The c >= 0 that makes M = c L L' feasible."""
        return Fraction(1)

    @abstractmethod
    def value(self, L: Rational) -> Fraction:
        """g(M), or a little more."""

    def ceiling(self, U: Rational) -> Rational:
        return symmetric_part(U)

    def admits(self, U: Rational) -> bool:
        return True

    def cost(self, U: Rational) -> Fraction:
        return Fraction(0)


@dataclass(frozen=True, eq=False)
class Linear(ExactPenalty):
    """tr(M B), for a symmetric B."""

    B: Rational

    def value(self, L: Rational) -> Fraction:
        return ((self.B @ L) * L).total()

    def ceiling(self, U: Rational) -> Rational:
        return self.B


@dataclass(frozen=True)
class Quadratic(ExactPenalty):
    """lam ‖M - centre I‖²."""

    lam: Fraction
    centre: Fraction

    def value(self, L: Rational) -> Fraction:
        return self.lam * (L @ L.T - identity(len(L)) * self.centre).squared_rows().total()

    def cost(self, U: Rational) -> Fraction:
        return self.centre * U.trace() + self.ceiling(U).squared_rows().total() / (4 * self.lam)


@dataclass(frozen=True)
class RowLengths(ExactPenalty):
    """lam sum_i ‖M_i‖, which is at least <U, M> if no row of U is longer than lam."""

    lam: Fraction

    def value(self, L: Rational) -> Fraction:
        return self.lam * (L @ L.T).squared_rows().roots_up().total()

    def admits(self, U: Rational) -> bool:
        return U.squared_rows().largest() <= self.lam**2


class TraceOne(ExactPenalty):
    """The constraint tr M = 1. Only U[0, 0] is read."""

    def stretch(self, L: Rational) -> Fraction:
        trace = L.squared_rows().total()
        require(trace > 0, "a zero factor cannot have unit trace")
        return 1 / trace

    def value(self, L: Rational) -> Fraction:
        return Fraction(0)

    def ceiling(self, U: Rational) -> Rational:
        return identity(len(U)) * self.cost(U)

    def cost(self, U: Rational) -> Fraction:
        return U[:1, :1].total()


def exact_penalty(choice: str | WeightedTrace, lam: Fraction, d: int) -> ExactPenalty:
    if isinstance(choice, WeightedTrace):
        return Linear(symmetric_part(Rational.of(choice.B)) * lam)
    return {
        "trace": Linear(identity(d) * lam),
        "frobenius": Quadratic(lam, Fraction(0)),
        "identity": Quadratic(lam, Fraction(1)),
        "l21": RowLengths(lam),
        "unit_trace": TraceOne(),
    }[choice]
