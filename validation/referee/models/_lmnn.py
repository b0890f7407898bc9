"""LMNN, with listed triplets or with every impostor."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from um2l_cvx.testing.batteries import triplets_of
from validation.referee._exact import Array, Exact, Interval, distances, number
from validation.referee._tables import Table
from validation.referee.models._margins import ShapedStatement
from validation.referee.models._statement import Weight, one_of
from validation.referee.models._terms import (
    HINGES,
    draw_sum,
    penalty,
    rebased_penalty,
    vanishes_only_at_zero,
)

_LAM = Weight(1e-2, 1e2, extremes=(1e-14, 1e-7, 1e4, 1e10))


class LMNN(ShapedStatement):
    options: ClassVar = {
        "loss": one_of(*HINGES),
        "mu": Weight(0.05, 0.95, extremes=(1e-12, 1e-6, 1 - 1e-6, 1 - 1e-12)),
    }

    @classmethod
    def draw(cls, rng: Generator, table: Table) -> Self:
        """The referee lists every impostor itself, so it must know the targets."""
        options = {name: option(rng, table) for name, option in cls.options.items()}
        triplets = triplets_of(table.used, table.y, int(rng.integers(1, 3)))
        if len(table.X) > len(table.y) or rng.random() < 0.5:
            return cls(table, options | {"X": table.X, "triplets": triplets})
        targets = np.unique(triplets[:, :2], axis=0)
        return cls(table, options | cls.pose(rng, table) | {"targets": targets})

    def build(self) -> um.Problem:
        make = um.LMNNProblem.from_labels if "y" in self.arguments else um.LMNNProblem
        return make(**self.stated)

    def varied(self, rng: Generator, names: Collection[str]) -> Self:
        if "logistic" not in names or self.is_listed:
            return super().varied(rng, names)
        kept = {name: self.arguments[name] for name in ("X", *self.options)}
        return type(self)(self.table, kept | {"triplets": self.triplets[::3]}).varied(rng, names)

    @property
    def is_listed(self) -> bool:
        return "triplets" in self.arguments

    @property
    def n_owners(self) -> int:
        return len(self.triplets if self.is_listed else self.table.X)

    @staticmethod
    def penalties(arguments: dict[str, Any]) -> list[Any]:
        return [arguments.get("penalty")]

    def draw_penalty(self, rng: Generator) -> dict[str, Any]:
        terms = draw_sum(rng, self.table, rng.integers(1, 4))
        choice = terms if len(terms) > 1 else next(iter(terms))
        return {"penalty": choice, "lam": _LAM(rng, self.table)}

    @property
    def survives_mixing(self) -> bool:
        return not self.arguments.keys() & {"penalty", "region"}

    def rebased(self, W: Array) -> dict[str, Any]:
        return {"penalty": rebased_penalty(self.arguments.get("penalty"), W)}

    @cached_property
    def triplets(self) -> Array:
        if "triplets" in self.arguments:
            return self.arguments["triplets"]
        y, targets = self.arguments["y"], self.arguments["targets"]
        target, impostor = np.nonzero(y[targets[:, :1]] != y)
        return np.column_stack([targets[target], impostor])

    def score(self, x: Exact) -> Interval:
        G, mu = self.gram(x), number(self.arguments["mu"])
        targets, target = np.unique(self.triplets[:, :2], axis=0, return_inverse=True)
        near, far = distances(G, targets), distances(G, self.triplets[:, [0, 2]])
        owners = slice(None) if self.is_listed else self.triplets[:, 0]
        push = self.loss(near[target.ravel()] - far, owners)
        cost = penalty(self.arguments.get("penalty"), x, self.arguments.get("lam", 1))
        return push.times(mu).plus(Interval.at((1 - mu) * near.sum())).plus(cost)

    def cannot_be_zero(self) -> bool:
        """Without a direction that the pull does not see, only M = 0 has no pull."""
        near = self.triplets[:, :2]
        every = np.unique(np.vstack([near, self.triplets[:, [0, 2]]]), axis=0)
        paid = vanishes_only_at_zero(self.arguments.get("penalty"))
        paid = paid or (not self.table.noise and self.rank(near) == self.rank(every))
        return paid and self.has_loss_at_zero
