"""SCML: a metric composed of a few given directions (Shi, Bellet and Sha, 2014)."""

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_number, as_points
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import Footprint
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.linalg import tame
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import Orthant
from um2l_cvx.problems.fits import MeanHinge
from um2l_cvx.problems.measures import BasisLeads
from um2l_cvx.problems.penalties.norms import WeightSum

_RANGE = 1e60  # of a row along a direction, as for a column of X


class SCMLProblem(CompositeProblem):
    """Minimise mean [1 + d_M(anchor, near) - d_M(anchor, far)]+ + lam sum w over weights w >= 0,
    where M = sum_b w_b v_b v_b'. This is the paper's global model, a linear program.

    Args:
        X: One point a row.
        triplets: Rows of (anchor, near, far).
        basis: One direction v_b a row.
        lam: The price of a unit of weight.

    ``dual_bound`` takes ``{"alpha": alpha}``, a slope in [0, 1] for each triplet. The bound is
    mean alpha, once alpha is scaled so that no direction gains more than it costs:
    mean alpha ((v'z_far)² - (v'z_near)²) <= lam, for the differences z.

    Solvers may use ``pairs``, and ``near`` and ``far``, each triplet's positions among them.
    """

    feasible_set = "a vector of weights that are not negative"

    def __init__(self, X: ArrayLike, triplets: ArrayLike, basis: ArrayLike, lam: float) -> None:
        self.X = as_points(X)
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X))
        self.basis, self.lam = as_points(basis, "basis"), as_number(lam, "lam")
        if self.basis.shape[1] != self.X.shape[1]:
            raise InputError(
                f"basis needs one direction a row, with the {self.X.shape[1]} columns of X, but "
                f"its shape is {self.basis.shape}."
            )
        reach = np.abs(self.basis) @ np.abs(self.X).max(axis=0)
        for b in np.flatnonzero((reach > _RANGE) | ((reach > 0) & (reach < 1 / _RANGE)))[:1]:
            raise InputError(
                f"Along basis[{b}] the rows of X have a size of {reach[b]:.1e}, whose powers leave "
                "the range of a float. Rescale that direction."
            )
        measure = BasisLeads(self.X, self.triplets, self.basis)
        self.pairs, self.near, self.far = measure.sides
        root = np.linalg.qr(tame(rows := self.X[np.unique(self.triplets)]), mode="r")
        cone = Orthant(np.square(root @ self.basis.T).sum(axis=0) / len(rows) + self.lam)
        terms = Terms(measure, MeanHinge(len(self.triplets)), WeightSum(self.lam), cone)
        super().__init__(terms, np.zeros(len(self.basis)))

    def metric(self, x: ArrayLike) -> Array:
        """The matrix M of these weights."""
        M = (self.basis.T * self.as_candidate(x)) @ self.basis
        return (M + M.T) / 2

    def footprint(self) -> Footprint:
        """The pairs' differences and scatter, and their squares along the first directions."""
        (count, d), P = self.basis.shape, len(self.pairs)
        numbers = 2 * d * d + 2 * (P + count) * d + 2 * P * min(count, 150)
        return Footprint(numbers, f"{P:,} pairs on {d:,} features", "Use fewer of either.")
