"""The cone of each loss in the interior-point finish, and the entries that are its unknowns.

A cone linearises its complementarity condition, eliminates its own variables, and leaves a
positive semidefinite term for the Newton system in the metrics.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.interior import Orthant, Target
from um2l_cvx.problems.loss import Hinge, Logistic
from um2l_cvx.problems.margins.fit import DataFit


class Entries(NamedTuple):
    """The free entries of a symmetric matrix, weighted so that vectorising it keeps its norm."""

    size: int
    i: IntArray
    j: IntArray
    weight: Array

    def vector(self, M: Array) -> Array:
        return M[self.i, self.j] * self.weight

    def matrix(self, v: Array) -> Array:
        M = np.zeros((self.size, self.size))
        M[self.i, self.j] = M[self.j, self.i] = v / self.weight
        return M

    def products(self, left: Array, right: Array) -> Array:
        """A row for each pair of rows a and b: the vector of D -> a'D b."""
        i, j = self.i, self.j
        return (left[:, i] * right[:, j] + left[:, j] * right[:, i]) * (self.weight / 2)

    def kronecker(self, A: Array, B: Array) -> Array:
        """The matrix of the quadratic form D -> tr(D A D B)."""
        _, i, j, weight = self
        Ai, Aj, Bi, Bj = A[i], A[j], B[i], B[j]
        half = Ai[:, i] * Bj[:, j] + Aj[:, j] * Bi[:, i]
        cross = Ai[:, j] * Bj[:, i]
        return (half + cross + cross.T) * np.outer(weight / 2, weight / 2)


@cache
def entries_of(d: int, diagonal: bool = False) -> Entries:
    i, j = np.diag_indices(d) if diagonal else np.triu_indices(d)
    return Entries(d, i, j, np.where(i == j, 1.0, np.sqrt(2)))


#: (loss, the fit of the groups, group, shortfall, mu) -> its cone.
margin_cone: Forms["MarginCone"] = Forms("Newton form")


@margin_cone.register(Hinge)
class MarginCone:
    """s = -shortfall + q alpha + v >= 0 against beta, and v >= 0 against nu = cap - alpha.

    Here alpha sums beta over a group, and v is the part of the shortfall that is paid linearly.
    beta includes the weight w, which turns the loss's (q, cap) into (q / w, w cap).
    """

    def __init__(
        self, loss: Hinge, fit: DataFit, group: IntArray, shortfall: Array, mu: float
    ) -> None:
        self.q, self.cap, self.group = loss.q / fit.weights, loss.cap * fit.weights, group
        self.starts = np.flatnonzero(np.diff(group, prepend=-1))
        self.shared = np.flatnonzero(np.bincount(group)[group] > 1)
        self.capped = bool(np.isfinite(loss.cap))
        worst = np.maximum.reduceat(shortfall, self.starts) if len(group) else np.zeros(0)
        if self.capped:  # on the central path of a plain hinge
            width = mu / self.cap + np.zeros(len(worst))
            v = width + (worst + np.hypot(worst, 2 * width)) / 2
            s = np.maximum(v[group] - shortfall, width[group])
        else:
            v, root = np.zeros(0), np.hypot(worst, 2 * np.sqrt(self.q * mu))
            s = worst[group] - shortfall + (2 * self.q * mu / (root + np.abs(worst)))[group]
            s += np.maximum(-worst, 0)[group]
        self.cones = self.rows, self.caps = Orthant(s, mu / s), Orthant(v, mu / v)

    @property
    def beta(self) -> Array:
        return self.rows.z

    def _level(self, alpha: Array) -> tuple[Array, Array | float]:
        """The shortfall at which the loss has the slope alpha, and its derivative."""
        return self.q * alpha, self.q

    def _sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=0) if self.shared.size else values

    def linearise(self, shortfall: Array) -> None:
        """A lone row's ``gain`` is its weight in the Newton system."""
        rows, caps, alpha = self.rows, self.caps, self._sum(self.beta)
        level, q = self._level(alpha)
        self._residual = (level + (caps.s if self.capped else 0))[self.group] - (shortfall + rows.s)
        self._excess = self.cap - alpha - caps.z if self.capped else caps.z
        self._D = rows.z / rows.s
        total = self._sum(self._D)
        self._share = self._D / total[self.group]
        self.gain = 1 / (q + 1 / total + (caps.s / caps.z if self.capped else 0))

    def root(self, A: Array) -> Array:
        """F such that F'F is this cone's term, where A maps the unknowns to the margins."""
        if not self.shared.size:
            return A * np.sqrt(self.gain)[:, None]
        mean, shared = self._sum(A * self._share[:, None]), self.shared
        spread = (A[shared] - mean[self.group[shared]]) * np.sqrt(self._D[shared, None])
        return np.vstack([mean * np.sqrt(self.gain)[:, None], spread])

    def _respond(self, b: Array) -> Array:
        """Solve (diag(s / beta) + e 11') x = b in each group, without cancellation."""
        if not self.shared.size:
            return self.gain * b
        mean = self._sum(self._share * b)
        spread = self._D * (b - mean[self.group])
        return spread + self._share * (self.gain * mean - self._sum(spread))[self.group]

    def aim(self, target: Target) -> Array:
        """The change of beta if the margins stood still."""
        self._h, caps = self.rows.aim(target) / self.beta - self._residual, self.caps
        if self.capped:
            self._h -= ((caps.aim(target) - caps.s * self._excess) / caps.z)[self.group]
        return self._respond(self._h)

    def direct(self, margin_change: Array) -> float:
        """Complete the direction; return 1 / the longest step."""
        return self.direct_dual(self._respond(self._h - margin_change))

    def direct_dual(self, d_beta: Array) -> float:
        rate = self.caps.direct_dual(self._excess - self._sum(d_beta)) if self.capped else 0.0
        return max(self.rows.direct_dual(d_beta), rate)


@margin_cone.register(Logistic)
class _LogisticCone(MarginCone):
    """The same, with log(alpha / nu) in place of q alpha."""

    def __init__(
        self, loss: Logistic, fit: DataFit, group: IntArray, shortfall: Array, mu: float
    ) -> None:
        super().__init__(Hinge(q=0.0, cap=loss.cap), fit, group, shortfall, mu)

    def _level(self, alpha: Array) -> tuple[Array, Array | float]:
        return np.log(alpha / self.caps.z), 1 / alpha + 1 / self.caps.z
