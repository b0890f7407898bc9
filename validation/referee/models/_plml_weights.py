"""PLML's local weights, with the Laplacian written out."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, exact, number, product
from validation.referee._tables import Table, pick
from validation.referee.models._statement import Statement, Weight


class PLMLWeights(Statement):
    model = um.PLMLWeightsProblem
    like = "um2l"
    options: ClassVar = {
        "locality": Weight(1e-2, 1e1, extremes=(1e-12, 1e-6, 1e6, 1e12)),
        "smoothness": Weight(1e-2, 1e2, extremes=(0.0, 1e-12, 1e6, 1e12)),
    }

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Anchors that are rows or means of rows, and links of any strength."""
        groups = rng.integers(len(table.y), size=(rng.integers(1, 7), pick(rng, (1, 4))))
        links = posed["links"][: pick(rng, (0, 10, None, None))]
        strengths = rng.random(len(links)) * (rng.random(len(links)) < 0.9)
        return {"anchors": table.X[groups].mean(axis=1), "links": links, "similarities": strengths}

    def score(self, x: Exact) -> Interval:
        given = self.arguments
        X, U = exact(given["X"]), exact(given["anchors"])
        S = exact(np.zeros((len(X), len(X))))
        for (i, j), s in zip(given["links"], exact(given["similarities"]), strict=True):
            S[i, j] += s
            S[j, i] += s
        rough = (x * (S.sum(axis=1)[:, None] * x - product(S, x))).sum()
        far = (x * ((X[:, None] - U) ** 2).sum(axis=2)).sum()
        miss = ((x.sum(axis=1)[:, None] * X - product(x, U)) ** 2).sum()  # a feasible row sums to 1
        return Interval.at(
            miss + number(given["locality"]) * far + number(given["smoothness"]) * rough
        )

    def feasible(self, x: Array) -> Exact:
        W = exact(np.maximum(x, 0))
        return W / W.sum(axis=1, keepdims=True)

    def cannot_be_zero(self) -> bool:
        X, U = self.arguments["X"], self.arguments["anchors"]
        return not (X[:, None] == U).all(axis=2).any(axis=1).all()
