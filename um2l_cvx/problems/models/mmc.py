"""MMC: spread the dissimilar pairs under a budget on the similar ones (Xing et al., 2003)."""

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.types import ArrayLike
from um2l_cvx.problems.budget import BudgetProblem
from um2l_cvx.problems.composite import Fit
from um2l_cvx.problems.fits import Roots, Total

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
