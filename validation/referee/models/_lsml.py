"""LSML. It has ITML's divergence, and so its feasible points and its twin."""

from typing import Any, ClassVar

import numpy as np
from flint import arb, fmpq
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import (
    HUGE,
    Exact,
    Interval,
    distances,
    exact,
    is_definite,
    number,
    sum_of,
)
from validation.referee._tables import Table
from validation.referee.models._itml import ITML, draw_prior
from validation.referee.models._statement import Weight


class LSML(ITML):
    model = um.LSMLProblem
    like = "itml"
    options: ClassVar = {"lam": Weight(1e-2, 1e2, extremes=(1e-12, 1e-6, 1e5, 1e8, 1e12))}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Perhaps with a few quadruplets of any four rows."""
        odd = rng.integers(len(table.y), size=(rng.choice([0, 0, 8]), 4))
        rows = np.vstack([posed["quadruplets"], odd])
        weights = rng.integers(7, size=len(rows)) / 3 if rng.random() < 0.4 else None
        return {"quadruplets": rows, "prior": draw_prior(rng, table), "weights": weights}

    def score(self, x: Exact) -> Interval:
        if not is_definite(x):
            return Interval.at(HUGE)
        G, rows, weights = self.gram(x), self.arguments["quadruplets"], self.arguments["weights"]
        a, b = distances(G, rows[:, :2]), distances(G, rows[:, 2:])
        w = exact(np.ones(len(rows)) if weights is None else weights)
        a, b, w = (each[a > b] for each in (a, b, w))
        loss = Interval.at((w * (a + b)).sum()).plus(sum_of(arb.sqrt, a * b, w).times(fmpq(-2)))
        return loss.plus(self.divergence(x).times(number(self.arguments["lam"])))
