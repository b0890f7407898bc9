"""Metrics under which the similar pairs' squared distances add up to at most 1."""

import math
from abc import abstractmethod
from typing import NoReturn

import numpy as np

from um2l_cvx._base.checks import as_flag, as_points
from um2l_cvx._base.errors import InputError, UnboundedError
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, BoolArray
from um2l_cvx.problems.composite import CompositeProblem, Fit, Terms
from um2l_cvx.problems.cone import DiagonalCone, MetricCone
from um2l_cvx.problems.links import as_pairs
from um2l_cvx.problems.measures import Distances
from um2l_cvx.problems.penalties.budget import Budget
from um2l_cvx.problems.whitened import obstacles_of


class BudgetProblem(CompositeProblem):
    """What MMC and DML-eig share: all but the way in which they count the dissimilar pairs."""

    #: The method's name in messages.
    _method: str

    maximize = True
    feasible_set = (
        "symmetric and positive semidefinite (and diagonal, if the problem says so), "
        "with the similar pairs' squared distances summing to at most 1"
    )

    def __init__(
        self, X: ArrayLike, similar: ArrayLike, dissimilar: ArrayLike, *, diagonal: bool = False
    ) -> None:
        self.X = as_points(X)
        self.similar = as_pairs(similar, "similar", size=len(self.X))
        self.dissimilar = as_pairs(dissimilar, "dissimilar", size=len(self.X))
        self.diagonal = as_flag(diagonal, "diagonal")
        for name, pairs in ("similar", self.similar), ("dissimilar", self.dissimilar):
            if not len(pairs):
                raise InputError(
                    f"There are no {name} pairs, but {self._method} needs at least one of each "
                    "kind."
                )
        if not self.diagonal:
            metric_footprint(self.X.shape[1]).require()  # whitening takes several such matrices
        measure = Distances(self.X, self.dissimilar)
        self.budget = Budget(self.X, self.similar, self.diagonal, self.dissimilar)
        self.points, self.view = self.budget.points, self.budget.view
        #: The dissimilar differences, and which of them are not zero.
        self.far = measure.differences
        self.apart: BoolArray = np.asarray(self.far.any(axis=1))
        #: The norm of each column of the similar differences.
        self.spread = np.linalg.norm(self.points.differences(self.similar), axis=0)
        rows, unit = self.X[self.points.used], 1e-3 / len(self.similar)
        cone = (
            DiagonalCone(rows, self.spread, unit=unit) if diagonal else MetricCone(rows, unit=unit)
        )
        weights = np.divide(1, self.spread**2, out=0 * self.spread, where=self.spread > 0)
        start = np.diag(weights / max(np.count_nonzero(weights), 1))
        super().__init__(Terms(measure, self._fit(), self.budget, cone, floor=-math.inf), start)

    @abstractmethod
    def _fit(self) -> Fit:
        """How the dissimilar pairs count. Raises if that leaves the problem unbounded."""

    def _unbounded(self, guilty: BoolArray, where: str, remedy: str) -> NoReturn:
        row = int(guilty.argmax())
        raise UnboundedError(
            f"This {self._method} problem is unbounded: the points of dissimilar[{row}] = "
            f"{self.dissimilar[row].tolist()} differ {where}, so M can grow there for free. "
            f"Add similar pairs that differ there, or {remedy}."
        )

    @property
    def caveats(self) -> tuple[str, ...]:
        return () if self.view is None else self.view.subspace.caveats()

    def obstacles(self) -> tuple[str, ...]:
        return () if self.diagonal else obstacles_of(self.view)

    def spent(self, x: Array) -> float:
        """sum_S d_M, for the matrix in the cone that is nearest x."""
        return sum(self.budget.spent(self.terms.cone.repair(x))) / 2
