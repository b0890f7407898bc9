"""EasyMKL. A squared distance that the kernels' rounding makes negative counts as 0."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from flint import fmpq
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, exact, is_definite, number
from validation.referee._tables import Table, pick
from validation.referee.models._gmkl import GMKL
from validation.referee.models._statement import Statement


class EasyMKL(Statement):
    model = um.EasyMKLProblem
    options: ClassVar = {}
    like = "gmkl"

    @classmethod
    def pose(cls, rng: Generator, table: Table) -> dict[str, Any]:
        return GMKL.pose(rng, table)

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        lams = (0.0, 0.0, 1e-14, 1e-8, 1 - 1e-12) if table.extreme else (0.01, 0.1, 0.1, 0.7, 1.0)
        return {"kernels": posed["kernels"][: rng.integers(1, 5)], "lam": pick(rng, lams)}

    @cached_property
    def total(self) -> Exact:
        """From the problem, which states that it removes small negative eigenvalues."""
        return exact(self.problem.kernels).sum(axis=0)

    def feasible(self, x: Array) -> Exact:
        gamma, up = exact(np.maximum(x, 0)), self.arguments["y"] > 0
        return gamma / np.where(up, gamma[up].sum(), gamma[~up].sum())

    def score(self, x: Exact) -> Interval:
        beta, lam = x * exact(self.arguments["y"]), number(self.arguments["lam"])
        return Interval.at((1 - lam) * max(beta @ self.total @ beta, fmpq(0)) + lam * (x @ x))

    def cannot_be_zero(self) -> bool:
        """The kernels are known only up to rounding, so definite means by more than that."""
        slack = np.diag(self.total.diagonal()) * number(1e-12)
        return self.arguments["lam"] > 0 or is_definite(self.total - slack)
