"""DML-eig: part the closest dissimilar pair, under a budget (Ying and Li, 2012)."""

import math
from typing import Any

import numpy as np

from um2l_cvx._base.checks import frozen
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, Multipliers
from um2l_cvx.problems.budget import BudgetProblem
from um2l_cvx.problems.dual_input import named_multiplier
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import gamma
from um2l_cvx.problems.subspace import Subspace

_CONTRAST = 1e6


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
        self.escapes: BoolArray = np.asarray(self.far[:, self.spread == 0].any(axis=1))
        if self.view is not None and (outside := self.view.subspace.escapes(self.dissimilar)).any():
            if self._is_clear_cut(self.view.subspace, outside):
                self.escapes |= outside
            else:
                self.view = None
        if self.escapes.all():
            where = "along a direction in which no similar pair differs, as do all the others"
            self._unbounded(self.escapes, where, "reduce the dimension")

    def _is_clear_cut(self, subspace: Subspace, outside: BoolArray) -> bool:
        """Whether the pairs that escape differ far more along a free direction than any other pair.

        If not, what passes for noise in large rows may be the very signal that parts small ones.
        """
        columns = subspace.redundant.kept
        V = subspace.free.directions(len(columns))
        inside = np.vstack([self.points.differences(self.similar), self.far[~outside]])[:, columns]
        noise = np.abs(inside @ V) + gamma(len(V) + 1) * (np.abs(inside) @ np.abs(V))
        signal = np.abs(self.far[np.ix_(outside, columns)] @ V)
        return bool((signal > _CONTRAST * noise.max(axis=0)).any(axis=1).all())

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        if not self.apart.all():
            return Score(0.0, 0.0)
        low, high = (float(each.min()) for each in self._far_distances(x))
        value = low - gamma(4) * abs(low)
        return Score(value, (high - value) * (1 + gamma(2)))

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if not self.apart.all():
            return 0.0, {"weights": frozen(1.0 * ~self.apart)}
        u = np.where(self.escapes, 0.0, 1.0)
        if multipliers:
            given = u * np.maximum(named_multiplier(multipliers, "weights", u.shape), 0)
            u = given / given.max() if given.any() else u
        u[u < 1e-100] = 0
        ratio = self._largest_ratio(self.dissimilar, u) / math.fsum(u)
        return ratio * (1 + gamma(4)), {"weights": frozen(u)}

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("X", "similar", "dissimilar")}
