"""DML-eig. A point that overspends the budget is scored after it is scaled back onto it."""

from typing import Any, ClassVar

import numpy as np
from flint import fmpq
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Exact, Interval, distances, matrix
from validation.referee._tables import Table, pick
from validation.referee.models._statement import MetricStatement


class DMLEig(MetricStatement):
    model = um.DMLEigProblem
    like = "mmc"
    options: ClassVar = {}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Now and then too few similar pairs to span the columns."""
        return {"similar": posed["similar"][: pick(rng, (4, 12, None, None, None))]}

    def score(self, x: Exact) -> Interval:
        G = self.gram(x)
        spent = max(distances(G, self.arguments["similar"]).sum(), fmpq(1))
        return Interval.at(distances(G, self.arguments["dissimilar"]).min() / spent)

    def _differences(self, kind: str) -> Exact:
        first, second = self.rows[self.arguments[kind].T]
        return first - second

    def is_unbounded(self, *, noise: bool) -> bool:
        kept = slice(-1 if self.table.noise and not noise else None)
        near, far = (self._differences(kind)[:, kept] for kind in ("similar", "dissimilar"))
        rank = matrix(near).rank()
        return all(matrix(np.vstack([near, z])).rank() > rank for z in far)

    def cannot_be_zero(self) -> bool:
        return bool((self._differences("dissimilar") != 0).any(axis=1).all())
