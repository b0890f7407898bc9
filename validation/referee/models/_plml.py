"""PLML's basis metrics. Each anchor measures with its own combination of them."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import (
    Array,
    Exact,
    Interval,
    congruence,
    distances,
    exact,
    number,
    positive_part,
    semidefinite_near,
)
from validation.referee._tables import Table, pick
from validation.referee.models._statement import MetricStatement, Weight, one_of


class PLML(MetricStatement):
    model = um.PLMLProblem
    like = "um2l"
    options: ClassVar = {
        "lam": Weight(1e-2, 1e2, extremes=(1e-14, 1e-8, 1e6, 1e12)),
        "pull": one_of(0.0, 0.1, 1.0, 1.0),
    }

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Local weights that are smooth, sparse or hard."""
        W = rng.dirichlet(np.full(rng.integers(1, 4), pick(rng, (0.3, 3.0))), len(table.X))
        return {"local_weights": pick(rng, (W, W, W * (W > 0.2), np.round(W)))}

    def score(self, x: Exact) -> Interval:
        triplets, W = self.arguments["triplets"], exact(self.arguments["local_weights"])
        grams = [self.gram(M) for M in x]

        def local(pairs: Array) -> Exact:
            each = [W[pairs[:, 0], k] * distances(G, pairs) for k, G in enumerate(grams)]
            return np.sum(each, axis=0)

        loss = positive_part(1 + local(triplets[:, [0, 1]]) - local(triplets[:, [0, 2]])).sum()
        pull = number(self.arguments["pull"]) * local(np.unique(triplets[:, :2], axis=0)).sum()
        return Interval.at(loss + pull + number(self.arguments["lam"]) * (x * x).sum())

    @property
    def survives_mixing(self) -> bool:
        return False

    def feasible(self, x: Array) -> Exact:
        return np.stack([semidefinite_near(M) for M in x])

    def lifted(self, W: Exact, N: Exact) -> Exact:
        return np.stack([congruence(W, each) for each in N])

    def planted(self) -> list[Exact]:
        return [np.stack([M] * self.problem.shape[0]) for M in super().planted()]

    def cannot_be_zero(self) -> bool:
        return True
