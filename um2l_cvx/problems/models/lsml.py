"""LSML: least squared residuals of relative comparisons (Liu et al., 2012)."""

import math
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_number, as_points, frozen
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._numerics.pairs import pair_differences
from um2l_cvx.problems.cone import MetricCone
from um2l_cvx.problems.definite import definite_factor, is_surely_singular
from um2l_cvx.problems.divergence import ILL_CONDITIONED, Divergence, distances
from um2l_cvx.problems.dual_input import named_multiplier
from um2l_cvx.problems.margins.options import as_weights
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import gamma

#: Multipliers that are not dual feasible are tried at these fractions of their size.
_SHRINKS = 1.0, 1 - 1e-6, 0.99, 0.5, 0.01
_LARGEST = 1e20  # of a multiplier, which is infinite where a far pair joins two equal points


class LSMLProblem(Problem):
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

    Solvers may use ``Z`` (the near differences, then the far ones), ``counts`` (the weights, even
    if none were given) and ``root`` (a lower triangular V for which V' V is near P⁻¹).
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
        self._divergence = Divergence(prior, self.X.shape[1])
        self.prior, self.root = self._divergence.prior, self._divergence.root
        self.Z = pair_differences(self.X, np.vstack([rows[:, :2], rows[:, 2:]]))
        self.cone = MetricCone(self.X[np.unique(rows[self.counts > 0])], unit=1e-300)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.prior.shape

    @property
    def zero_scale(self) -> float:
        return self.lam

    def start(self) -> Array:
        return self.prior.copy()

    def violation(self, x: Array) -> float:
        return self.cone.infeasibility(x)

    def make_feasible(self, x: Array) -> Array:
        return self.cone.repair(x)

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        factor = definite_factor(x)
        if factor is None:
            return Score(math.inf, 0.0 if is_surely_singular(x) else math.inf)
        low, high = np.sqrt(distances(self.Z, factor)).reshape(2, 2, -1)
        low, high = low * (1 - gamma(4)), high * (1 + gamma(4))
        residuals = np.maximum([low[0] - high[1], high[0] - low[1]], 0)
        to_prior = np.array(self._divergence.enclose(x, factor))
        least, most = (residuals**2 @ self.counts + self.lam * to_prior).tolist()
        growth = gamma(len(self.counts) + 8)
        return Score(most * (1 + growth), most - least + 3 * growth * most)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if multipliers:
            given = named_multiplier(multipliers, "alpha", self.counts.shape)
            for shrink in _SHRINKS:
                s = shrink * np.clip(given, 0, _LARGEST)
                # Both coefficients are rounded down, so that the terms stay below the loss.
                far = s * self.counts / self.lam
                a = np.concatenate([far / (1 + s) * (1 - gamma(6)), -far * (1 + gamma(4))])
                Z, a = self.Z[a != 0], a[a != 0]
                L = inverse_factor(self.root, Z, a)
                if L is not None and 0 < (value := self._divergence.least_with(Z, a, L)) < math.inf:
                    return self.lam * value * (1 - gamma(3)), {"alpha": frozen(s)}
        return 0.0, {"alpha": frozen(np.zeros(len(self.counts)))}

    def obstacles(self) -> tuple[str, ...]:
        notes = self._divergence.obstacles()
        squares = np.sum((self.Z @ np.linalg.inv(self.root)) ** 2, axis=1).reshape(2, -1)
        stiffness = self.counts * squares.max(axis=0) / self.lam
        if stiffness.max() > ILL_CONDITIONED:
            notes.append(
                f"Under the prior, the squared distances of quadruplet {stiffness.argmax()} weigh "
                f"{stiffness.max():.0e} times lam. Look for a missing-value code in its rows, or "
                "rescale the columns or the prior."
            )
        return tuple(notes)

    def arguments(self) -> dict[str, Any]:
        names = "X", "quadruplets", "lam", "prior", "weights"
        return {name: getattr(self, name) for name in names}
