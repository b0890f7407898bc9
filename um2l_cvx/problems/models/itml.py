"""ITML: the metric nearest a prior that respects distance bounds (Davis et al., 2007)."""

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number, as_pairs, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import ArrayLike
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import DefiniteCone
from um2l_cvx.problems.fits import Slacks
from um2l_cvx.problems.measures import Distances
from um2l_cvx.problems.penalties.logdet import ILL_CONDITIONED, LogDet, as_prior


class ITMLProblem(CompositeProblem):
    """Minimise tr(M P⁻¹) - log det(M P⁻¹) - d + gamma sum (s - log s - 1).

    For a similar pair s = max(d_M / u, 1), and for a dissimilar one s = min(d_M / l, 1). A singular
    M scores infinity.

    Args:
        X: One point a row.
        similar: Pairs of row numbers. Either this list or the next may be empty.
        dissimilar: Pairs of row numbers.
        bounds: ``(u, l)``, on squared distances.
        gamma: The price of missing a bound.
        prior: The positive definite P; the identity by default.

    ``dual_bound`` takes ``{"alpha": alpha}``, one number >= 0 for each pair, the similar pairs
    first. With a = alpha for a similar pair, a = -alpha for a dissimilar one, and z a pair's
    difference over the root of its bound, the dual value is
    log det(I + P sum a zz') + gamma sum log(1 - a / gamma).

    Solvers may use ``Z`` (each z as a row), ``signs`` (those of a) and ``root`` (a lower triangular
    V for which V' V is near P⁻¹).
    """

    def __init__(
        self,
        X: ArrayLike,
        similar: ArrayLike,
        dissimilar: ArrayLike,
        bounds: ArrayLike,
        *,
        gamma: float = 1.0,
        prior: ArrayLike | None = None,
    ) -> None:
        self.X = as_points(X)
        n, d = self.X.shape
        self.similar = as_pairs(similar, "similar", size=n)
        self.dissimilar = as_pairs(dissimilar, "dissimilar", size=n)
        counts = len(self.similar), len(self.dissimilar)
        if not any(counts):
            raise InputError("There are no similar and no dissimilar pairs. ITML needs some.")
        self.bounds = frozen(as_floats(bounds, "bounds"))
        if self.bounds.shape != (2,) or self.bounds.min() <= 0:
            raise InputError(
                "bounds must be two positive squared distances (u, l): the most for a similar "
                f"pair and the least for a dissimilar one. It is {bounds!r}."
            )
        self.gamma = as_number(gamma, "gamma")
        self.prior, self.signs = as_prior(prior, d), np.repeat([1.0, -1.0], counts)
        self._divergence = LogDet(self.prior)
        self.root = self._divergence.root
        measure = Distances(self.X, np.vstack([self.similar, self.dissimilar]))
        fit = Slacks(self.signs, np.repeat(self.bounds, counts), self.gamma)
        self.Z = measure.differences / np.sqrt(fit.bounds)[:, None]
        same = np.flatnonzero(~self.Z[counts[0] :].any(axis=1))
        if same.size:
            raise InputError(
                f"dissimilar[{same[0]}] = {self.dissimilar[same[0]].tolist()} joins two identical "
                f"points ({same.size} of {counts[1]} pairs do). No metric separates them, so the "
                "objective is infinite for every M. Drop those pairs."
            )
        cone = DefiniteCone(self.X[measure.points.used], unit=1e-3 * float(self.bounds.min()))
        super().__init__(Terms(measure, fit, self._divergence, cone), self.prior)

    def obstacles(self) -> tuple[str, ...]:
        notes = self._divergence.obstacles()
        ratios = np.sum((self.Z @ np.linalg.inv(self.root)) ** 2, axis=1)
        worst = np.where(self.signs > 0, ratios, 1 / np.maximum(ratios, 1e-300))
        if worst.max() > ILL_CONDITIONED:
            notes.append(
                f"Under the prior, pair {worst.argmax()} (the similar ones first) misses its bound "
                f"by a factor of {worst.max():.0e}. Look for a missing-value code in its rows, or "
                "rescale the columns or the bounds."
            )
        elif 0 < worst.max() - 1 < ILL_CONDITIONED**-0.5:
            notes.append(
                f"The prior misses the bounds by a fraction of only {worst.max() - 1:.0e}, so the "
                "optimum is too near zero for a relative gap. The prior is as good as any answer."
            )
        if not 1 / ILL_CONDITIONED < self.gamma**2 < ILL_CONDITIONED:
            notes.append(
                f"With gamma={self.gamma:g}, one term of the objective can be lost in the rounding "
                "of the other. Move gamma towards 1."
            )
        return tuple(notes)
