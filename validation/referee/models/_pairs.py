"""Pairs on either side of a threshold, which is given or is the best there is."""

from typing import Any, ClassVar

import numpy as np
from flint import fmpq
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, distances, exact, number, rounded
from validation.referee._tables import Table, pick
from validation.referee.models._margins import ShapedStatement
from validation.referee.models._statement import Weight, one_of
from validation.referee.models._terms import (
    HINGES,
    PENALTIES,
    draw_sum,
    penalty,
    rebased_penalty,
    vanishes_only_at_zero,
)


class Pairs(ShapedStatement):
    model, like = um.PairProblem, "lmnn"
    options: ClassVar = {
        "loss": one_of(*HINGES, "logistic"),
        "threshold": one_of(None, None, None, 0.0, 3.0, -0.5),
        "penalty": one_of(*PENALTIES),
        "lam": Weight(1e-4, 1, extremes=(1e-14, 1e-10, 1e-7, 1e4, 1e10)),
    }
    variants: ClassVar = tuple(name for name in ShapedStatement.variants if name != "rank")

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """One sign may be much the rarer."""
        signs = posed["signs"]
        kept = (signs == pick(rng, (1, -1))) | (np.arange(len(signs)) % pick(rng, (1, 1, 4)) == 0)
        return {"pairs": posed["pairs"][kept], "signs": signs[kept]}

    @property
    def n_owners(self) -> int:
        return len(self.arguments["pairs"])

    @staticmethod
    def penalties(arguments: dict[str, Any]) -> list[Any]:
        return [arguments["penalty"]]

    def draw_penalty(self, rng: Generator) -> dict[str, Any]:
        return {"penalty": draw_sum(rng, self.table, rng.integers(2, 4))}

    @property
    def survives_mixing(self) -> bool:
        return False

    def rebased(self, W: Array) -> dict[str, Any]:
        return {"penalty": rebased_penalty(self.arguments["penalty"], W)}

    def score(self, x: Exact) -> Interval:
        given, apart = self.arguments, distances(self.gram(x), self.arguments["pairs"])
        if given["threshold"] is None:
            hint = self.problem.best_threshold(rounded(x))  # type: ignore[attr-defined]
            loss = self._least_loss(apart, number(hint))
        else:
            loss = self._loss_at(apart, number(given["threshold"]))
        mass = exact(given.get("weights", np.ones(len(apart)))).sum()
        return loss.times(1 / mass).plus(penalty(given["penalty"], x, given["lam"]))

    def _loss_at(self, apart: Exact, b: fmpq) -> Interval:
        return self.loss(exact(self.arguments["signs"]) * (apart - b))

    def _least_loss(self, apart: Exact, b: fmpq) -> Interval:
        """A convex function that rises on both sides of b dips by no more than it rises there."""
        here, size = (
            self._loss_at(apart, b),
            abs(b) + number(np.mean(self.arguments.get("margin", 1))),
        )
        for bits in range(52, -40, -6):
            sides = [self._loss_at(apart, b + way * size / fmpq(2) ** bits) for way in (1, -1)]
            if size and all(side.low >= here.high for side in sides):
                rise = max(side.high for side in sides) - here.low
                return Interval(max(here.low - rise, fmpq(0)), here.high)
        return Interval(fmpq(0), here.high)

    def cannot_be_zero(self) -> bool:
        nothing = exact(np.zeros(self.problem.shape))
        return vanishes_only_at_zero(self.arguments["penalty"]) and bool(
            self.score(nothing).low > 0
        )
