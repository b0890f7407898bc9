"""The bilinear similarity. Every square matrix is feasible."""

from typing import Any, ClassVar

import numpy as np
from flint import arb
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
    sum_of,
)
from validation.referee._tables import Table
from validation.referee.models._statement import Statement, Weight


class Bilinear(Statement):
    model = um.BilinearProblem
    like = "gmkl"  # which multiplies raw values too
    options: ClassVar = {"lam": Weight(1e-4, 1, extremes=(1e-14, 1e-10, 1e-7, 1e6, 1e12))}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        return {"X": table.X, "normalize": bool(rng.integers(2) and table.used.any(axis=1).all())}

    def score(self, x: Exact) -> Interval:
        rows, (anchor, near, far) = exact(self.table.used), self.arguments["triplets"].T
        low = high = congruence(rows, x)
        if self.arguments["normalize"]:
            inverse = np.array([sum_of(arb.rsqrt, [row @ row]) for row in rows], dtype=object)
            low, high = np.sort([low * np.outer(end, end) for end in inverse.T], axis=0)
        losses = (
            positive_part(1 - first[anchor, near] + second[anchor, far]).sum() / len(anchor)
            for first, second in ((high, low), (low, high))
        )
        penalty = number(self.arguments["lam"]) * ((x - exact(np.eye(len(x)))) ** 2).sum()
        return Interval(*losses).plus(Interval.at(penalty))

    def feasible(self, x: Array) -> Exact:
        return exact(x)

    def planted(self) -> list[Exact]:
        return [exact(np.eye(self.table.X.shape[1]))]

    def cannot_be_zero(self) -> bool:
        return bool(self.score(*self.planted()).low > 0)
