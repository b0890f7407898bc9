"""MMC (Xing et al., 2003) and DML-eig (Ying and Li, 2012): spread the dissimilar pairs, under a
budget on the similar ones."""

import math
from abc import abstractmethod
from typing import NoReturn

import numpy as np

from um2l_cvx._base.checks import as_choice, as_flag, as_pairs, as_points
from um2l_cvx._base.errors import InputError, UnboundedError
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, BoolArray
from um2l_cvx.problems.composite import CompositeProblem, Fit, Terms
from um2l_cvx.problems.cone import DiagonalCone, MetricCone
from um2l_cvx.problems.fits import Minimum, Roots, Total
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
        metric_footprint(self.X.shape[1]).require()  # before the whitening and the start are formed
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


FORMS = ("sqrt", "squared")


class MMCProblem(BudgetProblem):
    """Maximise sum_D sqrt(d_M) over PSD M, subject to sum_S d_M <= 1.

    Args:
        X: One point a row.
        similar: The pairs S, as rows of two row numbers.
        dissimilar: The pairs D.
        form: ``"sqrt"``, or ``"squared"`` to drop the root. That makes the problem a generalised
            eigenproblem, whose optimum has rank one.
        diagonal: Restrict M to a diagonal matrix, one weight a feature.

    Raises:
        UnboundedError: If some M separates a dissimilar pair at no cost to the budget.

    ``dual_bound`` takes ``{"weights": h}``, one positive number for each dissimilar pair; at the
    optimum h = 1 / sqrt(d_M). With H = sum_D h zz' and S = sum_S zz' over the differences z, the
    bound is sqrt(lambda_max(H, S) * sum 1/h), leaving out zero differences. The squared form needs
    no multipliers: its bound is lambda_max(H, S) at h = 1. For a diagonal M, lambda_max(H, S)
    becomes max_i H_ii / S_ii.
    """

    _method = "MMC"

    def __init__(
        self,
        X: ArrayLike,
        similar: ArrayLike,
        dissimilar: ArrayLike,
        *,
        form: str = "sqrt",
        diagonal: bool = False,
    ) -> None:
        self.form = as_choice(form, "form", FORMS)
        super().__init__(X, similar, dissimilar, diagonal=diagonal)

    def _fit(self) -> Fit:
        for column in np.flatnonzero(self.spread == 0):
            if self.far[:, column].any():
                where = f"in column {column}, in which no similar pair differs"
                self._unbounded(self.far[:, column] != 0, where, "drop that column")
        view = self.budget.whitened
        if view is not None and (outside := view.subspace.escapes(self.dissimilar)).any():
            where = (
                "along a direction in which no similar pair differs (the similar differences span "
                f"{view.n_paid} of {self.X.shape[1]} dimensions)"
            )
            self._unbounded(outside, where, "reduce the dimension, or pass diagonal=True")
        return Roots(self.apart) if self.form == "sqrt" else Total(self.apart)


class DMLEigProblem(BudgetProblem):
    """Maximise min_D d_M over PSD M, subject to sum_S d_M <= 1.

    Args:
        X: One point a row.
        similar: The pairs S, as rows of two row numbers.
        dissimilar: The pairs D. If one of them joins two equal points, every M scores 0.

    Raises:
        UnboundedError: If some M separates every dissimilar pair at no cost to the budget.

    ``dual_bound`` takes ``{"weights": u}``, one number >= 0 for each dissimilar pair. With
    H = sum_D u zz' and S = sum_S zz' over the differences z, the bound is lambda_max(H, S) / sum u.
    A pair that can be separated at no cost gets no weight; solvers find those in ``escapes``.
    """

    _method = "DML-eig"

    def __init__(self, X: ArrayLike, similar: ArrayLike, dissimilar: ArrayLike) -> None:
        super().__init__(X, similar, dissimilar)

    def _fit(self) -> Fit:
        self.escapes: BoolArray = np.asarray(self.far[:, self.spread == 0].any(axis=1))
        if self.view is not None:
            self.escapes |= self.view.subspace.escapes(self.dissimilar)
        if self.escapes.all():
            where = "along a direction in which no similar pair differs, as do all the others"
            self._unbounded(self.escapes, where, "reduce the dimension")
        return Minimum(self.apart, self.escapes)
