"""DML-eig: part the closest dissimilar pair, under a budget (Ying and Li, 2012)."""

import numpy as np

from um2l_cvx._base.types import ArrayLike, BoolArray
from um2l_cvx.problems.budget import BudgetProblem
from um2l_cvx.problems.composite import Fit
from um2l_cvx.problems.fits import Minimum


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
    feasible_set = (
        "symmetric and positive semidefinite, with the similar pairs' squared distances summing "
        "to at most 1"
    )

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
