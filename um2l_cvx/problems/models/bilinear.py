"""A bilinear similarity x'Wy, or its cosine form, learned from triplets (Chechik et al., 2009)."""

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_flag, as_number, as_points
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import ArrayLike
from um2l_cvx._numerics.linalg import tame
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import Cone
from um2l_cvx.problems.fits import MeanHinge
from um2l_cvx.problems.measures import SimilarityLeads
from um2l_cvx.problems.penalties.norms import FromIdentity

_FAR = 1e4  # a column whose values are this many times its spread is named as an obstacle


class BilinearProblem(CompositeProblem):
    """Minimise mean [1 - s(anchor, near) + s(anchor, far)]+ + lam ‖W - I‖²_F over all matrices W,
    where s(i, j) = x_i' W x_j. W need not be symmetric, and s depends on where the origin is.

    Args:
        X: One point a row.
        triplets: Rows of (anchor, near, far).
        lam: The price of leaving the plain dot product.
        normalize: Divide s by ‖x_i‖ ‖x_j‖, which makes it the cosine at W = I.

    ``dual_bound`` takes ``{"alpha": alpha}``, a slope in [0, 1] for each triplet. With
    S = mean alpha x_anchor (x_near - x_far)', the bound is mean alpha - tr S - ‖S‖² / (4 lam).

    Solvers may use ``rows``: X, normalised if the problem says so.
    """

    feasible_set = "a square matrix"

    def __init__(
        self, X: ArrayLike, triplets: ArrayLike, lam: float, *, normalize: bool = False
    ) -> None:
        self.X = as_points(X)
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X))
        self.lam, self.normalize = as_number(lam, "lam"), as_flag(normalize, "normalize")
        zero = np.intersect1d(self.triplets, np.flatnonzero(~self.X.any(axis=1)))
        if self.normalize and zero.size:
            raise InputError(
                f"Row {zero[0]} of X is all zeros ({zero.size} rows in the triplets are), so it "
                "has no cosine with any other. Drop those rows, or pass normalize=False."
            )
        measure = SimilarityLeads(self.X, self.triplets, self.normalize)
        self.rows = measure.rows.mid
        terms = Terms(measure, MeanHinge(len(self.triplets)), FromIdentity(self.lam), Cone())
        super().__init__(terms, np.eye(self.X.shape[1]))

    def obstacles(self) -> tuple[str, ...]:
        rows = self.X[np.unique(self.triplets)]
        spread = tame(rows).std(axis=0)
        far = np.flatnonzero((spread > 0) & (np.abs(rows).max(axis=0) > _FAR * spread))
        return tuple(
            f"Column {column} has values far larger than its spread, so products of rows lose the "
            "digits that tell them apart. Centre it, or look for a missing-value code."
            for column in far[:1]
        )
