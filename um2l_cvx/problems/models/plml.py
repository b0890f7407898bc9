"""PLML's second problem: the basis metrics (Wang, Woznica and Kalousis, 2012)."""

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_number, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import ArrayLike
from um2l_cvx._numerics.pairs import distinct_rows
from um2l_cvx.problems.cone import WHOLE, Support
from um2l_cvx.problems.loss import LOSSES
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.penalties.base import PenaltyTerm, Sum
from um2l_cvx.problems.penalties.data_terms import Pull
from um2l_cvx.problems.penalties.norms import Frobenius
from um2l_cvx.problems.points import Points

#: A lam below this share of a typical distance's square is named as an obstacle.
_FAINT = 1e-6


class PLMLProblem(MarginProblem):
    """min sum [1 + d_i(i, j) - d_i(i, l)]+ + pull sum d_i(i, j) + lam sum_k ‖M_k‖²_F.

    Row i measures with its own metric, d_i = sum_k local_weights[i, k] d_{M_k}. The first sum is
    over the triplets (i, j, l), and the second over their distinct pairs (i, j). ``x`` is the
    (K, d, d) stack of PSD basis metrics.

    Args:
        X: The points, (n, d).
        triplets: Rows of anchor, near and far, counted from 0.
        local_weights: (n, K) numbers >= 0, such as a solution of ``PLMLWeightsProblem``.
        lam: The positive weight of the squared norms; the paper's alpha_1.
        pull: The weight >= 0 of the near pairs' distances; the paper's alpha_2.

    Multipliers: ``alpha`` has an entry in [0, 1] for each triplet.
    """

    def __init__(
        self,
        X: ArrayLike,
        triplets: ArrayLike,
        local_weights: ArrayLike,
        *,
        lam: float = 1.0,
        pull: float = 1.0,
    ) -> None:
        self.X = as_points(X)
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X))
        self.local_weights = W = as_points(local_weights, "local_weights")
        if len(W) != len(self.X):
            raise InputError(f"local_weights has {len(W)} rows, but X has {len(self.X)}.")
        if (W < 0).any():
            place = np.argwhere(W < 0)[0].tolist()
            raise InputError(f"local_weights{place} is negative, so that row may have no metric.")
        self.lam, self.pull = as_number(lam, "lam"), as_number(pull, "pull", closed=True)
        self.targets = frozen(distinct_rows(self.triplets[:, :2], len(self.X)))

        single, own = Listed.of(self.triplets), W[self.triplets[:, 0]]
        near, far = (Side(side.pair, weights=own) for side in (single.near, single.far))
        self.listed = Listed(single.pairs, near, far, W.shape[1])
        points = Points(self.X, single.used_points())
        self._build(points, self.listed, DataFit(LOSSES["hinge"], 1.0), WHOLE, None)

    def _penalties(self, lam: float, support: Support, points: Points) -> tuple[PenaltyTerm, ...]:
        pulls = (
            Pull(points, self.targets[shares > 0], self.pull, shares=shares[shares > 0])
            for shares in self.local_weights[self.targets[:, 0]].T
        )
        return tuple(
            Sum((each, Frobenius(lam))) if self.pull and len(each.pairs) else Frobenius(lam)
            for each in pulls
        )

    def obstacles(self) -> tuple[str, ...]:
        squared = np.square(self.margins.points.differences(self.listed.pairs)).sum(axis=1)
        if self.lam >= _FAINT * float(squared.mean()) ** 2:
            return ()
        return (
            f"With squared distances near {squared.mean():.0e}, lam={self.lam:g} counts for so "
            "little that rounding can hide the optimum. Scale the columns down, or raise lam.",
        )
