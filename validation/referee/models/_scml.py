"""SCML. Its point is a vector of weights."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, exact, number, positive_part, product
from validation.referee._tables import Table
from validation.referee.models._statement import Statement, Weight


class SCML(Statement):
    model = um.SCMLProblem
    like = "lmnn"
    options: ClassVar = {"lam": Weight(1e-4, 1, extremes=(1e-14, 1e-10, 1e-7, 1e6, 1e12))}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Directions through pairs of rows are zero or repeated where the rows are."""
        first, second = table.used[rng.integers(len(table.y), size=(2, rng.integers(12)))]
        lengths = np.linalg.norm(first - second, axis=1, keepdims=True)
        parts = [
            posed["basis"][rng.integers(2) :],
            (first - second) / np.where(lengths, lengths, 1),
        ]
        if table.lift is not None and not table.noise and rng.random() < 0.5:  # columns cancel
            parts.append(table.lift.T)
        return {"basis": np.vstack(parts)}

    def score(self, x: Exact) -> Interval:
        Y = product(exact(self.table.used), exact(self.arguments["basis"]).T)
        anchor, near, far = Y[self.arguments["triplets"].T]
        leads = product((anchor - far) ** 2 - (anchor - near) ** 2, x[:, None])
        loss = positive_part(1 - leads).sum() / len(leads)
        return Interval.at(loss + number(self.arguments["lam"]) * x.sum())

    def feasible(self, x: Array) -> Exact:
        return exact(np.maximum(x, 0))

    def cannot_be_zero(self) -> bool:
        return True
