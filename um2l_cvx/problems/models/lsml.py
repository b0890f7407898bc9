"""LSML: least squared residuals of relative comparisons (Liu et al., 2012)."""

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_number, as_points, as_weights
from um2l_cvx._base.types import ArrayLike
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import DefiniteCone
from um2l_cvx.problems.fits import Residuals
from um2l_cvx.problems.measures import Distances
from um2l_cvx.problems.penalties.logdet import ILL_CONDITIONED, LogDet, as_prior


class LSMLProblem(CompositeProblem):
    """Minimise sum w [sqrt d_M(a, b) - sqrt d_M(c, d)]+² + lam (tr(M P⁻¹) - log det(M P⁻¹) - d).

    A singular M scores infinity.

    Args:
        X: One point a row.
        quadruplets: Rows (a, b, c, d), in which a and b should be no further apart than c and d.
        lam: The price of leaving the prior.
        prior: The positive definite P; the identity by default.
        weights: One number >= 0 a quadruplet; 1 by default.

    ``dual_bound`` takes ``{"alpha": s}``, one number >= 0 for each quadruplet. At the optimum it is
    the share by which the near distance, not squared, exceeds the far one. For any s the loss is at
    least s d_M(a, b) / (1 + s) - s d_M(c, d). With A the matrix of those terms' weighted sum, the
    bound is lam log det(I + P A / lam).
    """

    def __init__(
        self,
        X: ArrayLike,
        quadruplets: ArrayLike,
        *,
        lam: float = 1.0,
        prior: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        self.X = as_points(X)
        rows = as_comparisons(quadruplets, "quadruplets", size=len(self.X), widths=(4,))
        self.quadruplets, self.lam = rows, as_number(lam, "lam")
        self.weights = as_weights(weights, len(rows), "quadruplet")
        self.counts = np.ones(len(rows)) if self.weights is None else self.weights
        self.prior = as_prior(prior, self.X.shape[1])
        self._divergence = LogDet(self.prior, self.lam)
        measure = Distances(self.X, np.vstack([rows[:, :2], rows[:, 2:]]))
        self._root, self._Z = self._divergence.root, measure.differences
        cone = DefiniteCone(self.X[np.unique(rows[self.counts > 0])], unit=1e-300)
        super().__init__(Terms(measure, Residuals(self.counts), self._divergence, cone), self.prior)

    @property
    def zero_scale(self) -> float:
        return self.lam

    def obstacles(self) -> tuple[str, ...]:
        notes = self._divergence.obstacles()
        squares = np.sum((self._Z @ np.linalg.inv(self._root)) ** 2, axis=1).reshape(2, -1)
        stiffness = self.counts * squares.max(axis=0) / self.lam
        if stiffness.max() > ILL_CONDITIONED:
            notes.append(
                f"Under the prior, the squared distances of quadruplet {stiffness.argmax()} weigh "
                f"{stiffness.max():.0e} times lam. Look for a missing-value code in its rows, or "
                "rescale the columns or the prior."
            )
        return tuple(notes)
