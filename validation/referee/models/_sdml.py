"""SDML. A matrix that is not definite scores infinity, so any symmetric one is feasible."""

from typing import Any, ClassVar

import numpy as np
from flint import arb, fmpq
from numpy.random import Generator

import um2l_cvx as um
from um2l_cvx.testing.batteries import safe_eta
from validation.referee._exact import (
    HUGE,
    Exact,
    Interval,
    array,
    distances,
    exact,
    is_definite,
    matrix,
    number,
    sum_of,
)
from validation.referee._tables import Table, pick
from validation.referee.models._itml import ITML, draw_prior
from validation.referee.models._statement import one_of


class SDML(ITML):
    model = um.SDMLProblem
    options: ClassVar = {"lam": one_of(0.0, 1e-3, 0.01, 0.1, 1.0, 1e3)}
    like = "itml"

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """eta is a share of the largest that has an optimum without the penalty."""
        values, vectors = np.linalg.eigh(prior := draw_prior(rng, table))
        rows = (table.used - table.used[0]) @ (vectors * np.sqrt(np.abs(values)))
        shares = (1e-9, 1e-4, 1 - 1e-9, 1.01, 2.0) if table.extreme else (0.3, 0.9, 0.999)
        eta = safe_eta(rows, posed["similar"], posed["dissimilar"], pick(rng, shares))
        return {"prior": prior, "eta": eta}

    def score(self, x: Exact) -> Interval:
        if not is_definite(x):
            return Interval.at(HUGE)
        G, given, relative = self.gram(x), self.arguments, matrix(x) * self.precision
        pairs = distances(G, given["similar"]).sum() - distances(G, given["dissimilar"]).sum()
        rest = number(given["eta"]) * pairs + number(given["lam"]) * (abs(x).sum() - x.trace())
        linear = Interval.at(array(relative).trace() - len(x) + rest)
        return linear.plus(sum_of(arb.log, [relative.det()]).times(fmpq(-1)))

    def twin(self, *, noise: bool) -> Any:
        """The penalty is on the caller's own columns, so no change of them keeps the problem."""
        return self, self.feasible

    def planted(self) -> list[Exact]:
        return [exact(self.arguments["prior"])]

    def cannot_be_zero(self) -> bool:
        return True  # it may be, but the model never claims so
