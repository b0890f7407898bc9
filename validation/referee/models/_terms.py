"""Losses and penalties in exact arithmetic."""

from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from flint import arb, fmpq
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import (
    Array,
    Exact,
    Interval,
    congruence,
    exact,
    number,
    positive_part,
    rounded,
    sum_of,
)
from validation.referee._tables import Table, pick

_FAR = 2000  # exp(-_FAR) is below every float


class Huber(um.Loss):
    """A loss of the caller's: a smooth hinge that turns straight at r = 2."""

    cap, vanishes = 2.0, True

    def value(self, r: Array) -> Array:
        return self.gradient(r) * (r - self.gradient(r) / 2)

    def conjugate(self, alpha: Array) -> Array:
        return alpha**2 / 2

    def expression(self, r: Any) -> Any:
        return cp.huber(cp.pos(r), 2) / 2

    def gradient(self, r: Array) -> Array:
        return np.clip(r, 0, 2)


class Graded(um.Penalty):
    """A penalty of the caller's: the squared entries, dearer the further from the diagonal."""

    def value(self, M: Array) -> float:
        return float(np.sum(_grades(len(M)) * M**2))

    def conjugate(self, Z: Array) -> float:
        return float(np.sum(Z**2 / _grades(len(Z)))) / 4

    def expression(self, M: Any) -> Any:
        return cp.sum_squares(cp.multiply(np.sqrt(_grades(M.shape[0])), M))

    def gradient(self, M: Array) -> Array:
        return 2 * _grades(len(M)) * M


def _grades(d: int) -> Array:
    return 1.0 + np.abs(np.subtract.outer(range(d), range(d)))


def _smooth_hinge(r: Exact) -> Exact:
    return np.where(r > 1, r - fmpq(1, 2), positive_part(r) ** 2 / 2)


def _logistic(r: Exact, w: Exact) -> Interval:
    tails = sum_of(lambda size: (-size).exp().log1p(), np.minimum(abs(r), _FAR), w)
    low = tails.low - w[abs(r) > _FAR].sum() * fmpq(1, 2**_FAR)
    return Interval(max(low, fmpq(0)), tails.high).plus(Interval.at((w * r)[r > 0].sum()))


#: The loss of some shortfalls r = margin + near - far, summed with weights w.
LOSSES: dict[str, Callable[[Exact, Exact], Interval]] = {
    "hinge": lambda r, w: Interval.at((w[r > 0] * r[r > 0]).sum()),
    "squared_hinge": lambda r, w: Interval.at((w[r > 0] * r[r > 0] ** 2).sum()),
    "smooth_hinge": lambda r, w: Interval.at((w[r > 0] * _smooth_hinge(r[r > 0])).sum()),
    "logistic": _logistic,
    "Huber": lambda r, w: Interval.at(4 * (w * _smooth_hinge(r / 2)).sum()),
}
HINGES = ("hinge", "squared_hinge", "smooth_hinge")

#: The penalty of one metric, without lam.
PENALTIES: dict[str, Callable[[Exact], Interval]] = {
    "trace": lambda M: Interval.at(M.trace()),
    "frobenius": lambda M: Interval.at((M * M).sum()),
    "identity": lambda M: Interval.at(((M - np.eye(len(M), dtype=object)) ** 2).sum()),
    "l21": lambda M: sum_of(arb.sqrt, (M * M).sum(axis=1)),
    "unit_trace": lambda M: Interval.at(0),
    "l1": lambda M: Interval.at(abs(M).sum()),
}
_OWN = {Graded(): lambda M: Interval.at((exact(_grades(len(M))) * M * M).sum())}
#: Of those that vanish only at 0, all of which are homogeneous.
DEGREES = {"trace": 1, "l21": 1, "l1": 1, "frobenius": 2, "Graded": 2}


def terms_of(choice: Any) -> Mapping[Any, float]:
    return choice if isinstance(choice, Mapping) else {} if choice is None else {choice: 1.0}


def penalty(choice: Any, M: Exact, lam: float) -> Interval:
    total = Interval.at(0)
    for term, weight in terms_of(choice).items():
        form = PENALTIES.get(term) or _OWN.get(term)
        cost = form(M) if form else Interval.at((exact(term.B) * M).sum())
        total = total.plus(cost.times(number(lam) * number(weight)))
    return total


def vanishes_only_at_zero(choice: Any) -> bool:
    return any(str(term) in DEGREES for term in terms_of(choice))


def rebased_penalty(choice: Any, W: Array) -> Any:
    """The choice for the columns X W. Only a weighted trace changes."""
    if isinstance(choice, dict):
        return {rebased_penalty(term, W): weight for term, weight in choice.items()}
    if isinstance(choice, um.WeightedTrace):
        return um.WeightedTrace(rounded(congruence(exact(W.T), exact(choice.B))))
    return choice


def draw_weighted_trace(rng: Generator, table: Table) -> um.WeightedTrace:
    d = table.X.shape[1]
    if table.singular_penalty:  # whole numbers, so that B is exactly PSD
        rows = rng.integers(-9, 10, size=(rng.integers(1, d), d))
    else:
        rows = rng.normal(size=(d + 2, d)) * np.maximum(table.used.std(axis=0), 1e-4)
    return um.WeightedTrace(rows.T @ rows)


def draw_sum(rng: Generator, table: Table, count: int) -> dict[Any, float]:
    terms = [*PENALTIES, *_OWN, draw_weighted_trace(rng, table)]
    return {
        terms[at]: pick(rng, (0.1, 0.5, 1.0, 3.0)) for at in rng.permutation(len(terms))[:count]
    }
