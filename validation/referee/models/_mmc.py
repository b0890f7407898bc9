"""MMC. A point that overspends the budget is scored after it is scaled back onto it."""

from typing import ClassVar

import numpy as np
from flint import arb, fmpq

import um2l_cvx as um
from validation.referee._exact import (
    Array,
    Exact,
    Interval,
    distances,
    exact,
    matrix,
    positive_part,
    sum_of,
)
from validation.referee.models._statement import MetricStatement, one_of


class MMC(MetricStatement):
    model = um.MMCProblem
    options: ClassVar = {"form": one_of("sqrt", "squared"), "diagonal": one_of(False, False, True)}

    def score(self, x: Exact) -> Interval:
        G = self.gram(x)
        spent = max(distances(G, self.arguments["similar"]).sum(), fmpq(1))
        apart = distances(G, self.arguments["dissimilar"]) / spent
        if self.arguments["form"] == "squared":
            return Interval.at(apart.sum())
        return sum_of(arb.sqrt, positive_part(apart))

    def feasible(self, x: Array) -> Exact:
        if self.arguments["diagonal"]:
            return exact(np.diag(np.maximum(np.diag(x), 0)))
        return super().feasible(x)

    @property
    def survives_mixing(self) -> bool:
        return not self.arguments["diagonal"]

    def planted(self) -> list[Exact]:
        return super().planted() if self.survives_mixing else []

    def is_unbounded(self, *, noise: bool) -> bool:
        rows = self.rows[:, :-1] if self.table.noise and not noise else self.rows
        near, far = (
            rows[pairs[:, 0]] - rows[pairs[:, 1]]
            for pairs in (self.arguments["similar"], self.arguments["dissimilar"])
        )
        if self.arguments["diagonal"]:
            return bool(((far != 0).any(axis=0) & (near == 0).all(axis=0)).any())
        return bool(matrix(np.vstack([near, far])).rank() > matrix(near).rank())

    def cannot_be_zero(self) -> bool:
        return self.rank(self.arguments["dissimilar"]) > 0
