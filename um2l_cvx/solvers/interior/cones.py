"""The cones of the interior-point finish, each under Nesterov-Todd scaling.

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


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


def _determinant(a: Array) -> Array:
    tail = np.sqrt(_dot(a[:, 1:], a[:, 1:]))
    return (a[:, 0] - tail) * (a[:, 0] + tail)


def _jordan(a: Array, b: Array) -> Array:
    return np.column_stack([_dot(a, b), a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:]])


def _boost(w: Array, a: Array, sign: float) -> Array:
    """The hyperbolic rotation that takes (1, 0) to w, or for sign -1 its inverse, applied to a."""
    inner = sign * _dot(w[:, 1:], a[:, 1:])
    tail = a[:, 1:] + (sign * (a[:, 0] + inner / (1 + w[:, 0])))[:, None] * w[:, 1:]
    return np.column_stack([w[:, 0] * a[:, 0] + inner, tail])


class SecondOrderCones:
    """(t_i, M_i) in the second-order cone against (lam, -U_i), for each row i of M."""

    def __init__(self, lam: float, M: Array, mu: float) -> None:
        t = mu / lam + np.hypot(mu / lam, np.linalg.norm(M, axis=1))
        self.s = np.column_stack([t, M])
        self.z = lam * np.column_stack([np.ones(len(M)), -M / t[:, None]])
        self.ds = self.dz = self._scaled_ds = self._scaled_dz = np.zeros_like(self.s)
        self.degree = len(M)

    @property
    def U(self) -> Array:
        return -self.z[:, 1:]

    def gap(self, step: float = 0.0) -> float:
        return float(np.vdot(self.s + step * self.ds, self.z + step * self.dz))

    def linearise(self, R: Array, entries: Entries) -> Array:
        """This cone's term, for the unknown D in the change R D R' of M."""
        size_s, size_z = np.sqrt(_determinant(self.s)), np.sqrt(_determinant(self.z))
        s, z = self.s / size_s[:, None], self.z / size_z[:, None]
        w = s - z
        w[:, 0] = s[:, 0] + z[:, 0]
        self._w = w = w / np.sqrt(2 * (1 + _dot(s, z)))[:, None]
        self._eta = np.sqrt(size_s / size_z)[:, None]
        self._point = self._eta * _boost(w, self.z, 1)
        self._size = (size_s * size_z)[:, None]  # the determinant of the scaled point
        self._pivot = 2 * w[:, :1] ** 2 - 1
        left, right = w[:, 1:] @ R * np.sqrt(2 / self._pivot) / self._eta, R
        radial = entries.products(left, right)
        return entries.kronecker(R.T @ R, R.T @ (R / self._eta**2)) - radial.T @ radial

    def aim(self, target: Target) -> Array:
        """The change of U if M stood still."""
        p, w = self._point, self._w
        c = -_jordan(p, p) - target.reach**2 * _jordan(self._scaled_ds, self._scaled_dz)
        c[:, 0] += target.mu
        head = (p[:, :1] * c[:, :1] - _dot(p[:, 1:], c[:, 1:])[:, None]) / self._size
        quotient = np.column_stack([head, (c[:, 1:] - head * p[:, 1:]) / p[:, :1]])
        self._g = g = _boost(w, quotient, -1) / self._eta
        self._drift = -g[:, 1:] - 2 * w[:, :1] * w[:, 1:] * g[:, :1] / self._pivot
        return self._drift

    def direct(self, change: Array) -> float:
        w, eta = self._w, self._eta
        along = _dot(w[:, 1:], change)[:, None]
        dt = (eta**2 * self._g[:, :1] + 2 * w[:, :1] * along) / self._pivot
        dU = self._drift + (change - 2 * w[:, 1:] * along / self._pivot) / eta**2
        self.ds, self.dz = np.column_stack([dt, change]), np.column_stack([0 * dt, -dU])
        self._scaled_ds, self._scaled_dz = _boost(w, self.ds, -1) / eta, eta * _boost(w, self.dz, 1)
        root = np.sqrt(self._size)
        seen = (
            _boost(self._point / root, d / root, -1) for d in (self._scaled_ds, self._scaled_dz)
        )
        return max(float((np.linalg.norm(d[:, 1:], axis=1) - d[:, 0]).max()) for d in seen)

    def move(self, step: float) -> None:
        self.s, self.z = self.s + step * self.ds, self.z + step * self.dz
