"""ITML: the metric nearest a prior that respects distance bounds (Davis et al., 2007)."""

import math
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx.problems import rounding
from um2l_cvx.problems.cone import MetricCone
from um2l_cvx.problems.definite import definite_factor, is_surely_singular
from um2l_cvx.problems.divergence import ILL_CONDITIONED, Divergence, distances, phi_between
from um2l_cvx.problems.dual_input import named_multiplier
from um2l_cvx.problems.links import as_pairs
from um2l_cvx.problems.problem import Problem, Score

#: Multipliers that are not dual feasible are tried with those of the dissimilar pairs scaled so.
_SHRINKS = 1.0, 1 - 1e-6, 0.99, 0.5, 0.01


class ITMLProblem(Problem):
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
        self._divergence = Divergence(prior, d)
        self.prior, self.root = self._divergence.prior, self._divergence.root
        self.signs = np.repeat([1.0, -1.0], counts)
        pairs = np.vstack([self.similar, self.dissimilar])
        self.Z = self.X[pairs[:, 0]] - self.X[pairs[:, 1]]
        self.Z /= np.sqrt(np.repeat(self.bounds, counts))[:, None]  # three roundings in all
        same = np.flatnonzero(~self.Z[counts[0] :].any(axis=1))
        if same.size:
            raise InputError(
                f"dissimilar[{same[0]}] = {self.dissimilar[same[0]].tolist()} joins two identical "
                f"points ({same.size} of {counts[1]} pairs do). No metric separates them, so the "
                "objective is infinite for every M. Drop those pairs."
            )
        self.cone = MetricCone(self.X[np.unique(pairs)], unit=1e-3 * float(self.bounds.min()))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.prior.shape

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
        near, far = self._divergence.enclose(x, factor)
        low, high = distances(self.Z, factor)
        similar = self.signs > 0
        slacks = (np.where(similar, np.maximum(r, 1), np.minimum(r, 1)) for r in (low, high))
        least, most = phi_between(*slacks)
        value = (far + self.gamma * most) * (1 + rounding.gamma(3))
        lower = (near + self.gamma * least) * (1 - rounding.gamma(3))
        return Score(value, (value - lower) * (1 + rounding.gamma(2)))

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if multipliers:
            limit = np.where(self.signs > 0, self.gamma * (1 - 4 * EPS), 1e100)
            alpha = np.clip(named_multiplier(multipliers, "alpha", limit.shape), 0, limit)
            for shrink in _SHRINKS:
                trial = np.where(self.signs > 0, alpha, shrink * alpha)
                L = inverse_factor(self.root, self.Z, self.signs * trial)
                if L is not None and 0 < (value := self._dual_value(trial, L)) < math.inf:
                    return value, {"alpha": frozen(trial)}
        return 0.0, {"alpha": frozen(np.zeros(len(self.Z)))}

    def _dual_value(self, alpha: Array, L: Array) -> float:
        """A lower bound on the dual value, from any L. The argument of log(1 - a / gamma) is first
        rounded down."""
        a = self.signs * alpha
        share = -a / self.gamma
        logs = self.gamma * np.log1p(share - rounding.gamma(3) * np.abs(share))
        terms = logs - rounding.gamma(12) * np.abs(logs)
        total = math.fsum([*terms.tolist(), self._divergence.least_with(self.Z, a, L)])
        return total * (1 - rounding.gamma(2))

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

    def arguments(self) -> dict[str, Any]:
        names = "X", "similar", "dissimilar", "bounds", "gamma", "prior"
        return {name: getattr(self, name) for name in names}
