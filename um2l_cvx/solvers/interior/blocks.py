"""Each penalty's part of the Newton system. A penalty without one is solved without a finish.

The unknown D is a change R D R' of the metric, and everything is divided by the fit's scale.
"""

from abc import ABC, abstractmethod

import numpy as np

from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.interior import Cone, Orthant, Target
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.constraints import Linear, UnitTrace
from um2l_cvx.problems.penalties.custom import CustomTerm, Penalty
from um2l_cvx.problems.penalties.data_terms import Pull, WeightedTraceTerm
from um2l_cvx.problems.penalties.norms import L1, L21, Frobenius, Trace
from um2l_cvx.solvers.interior.cones import Entries, entries_of
from um2l_cvx.solvers.presolve.frames import Embedded


class Equality:
    """tr(A M) = value, with its multiplier. M is axes N axes', if a frame has set ``axes``."""

    def __init__(self, A: Array, value: float) -> None:
        self.A, self.value, self.multiplier = A, value, 0.0
        self.axes = np.eye(len(A))


class Block(ABC):
    """The defaults are those of a smooth term, which has no variables of its own."""

    cones: tuple[Cone, ...] = ()
    equalities: tuple[Equality, ...] = ()

    @abstractmethod
    def gradient(self, N: Array) -> Array:
        """What this term adds to the dual slack."""

    def linearise(self, R: Array, entries: Entries) -> Array | None:
        """Its term of the Newton system, in these entries of D."""
        return None

    def aim(self, target: Target) -> Array | None:
        """The change of ``gradient`` if the metric stood still."""
        return None

    def direct(self, R: Array, D: Array) -> float:
        """Complete the direction; return 1 / the longest step."""
        return 0.0

    def witness(self) -> Witness:
        return {}


#: (penalty, the fit's scale, N, mu) -> its block, on the central path at mu.
newton_block: Forms[Block] = Forms("Newton form")


@newton_block.register(Trace)
@newton_block.register(Pull)
@newton_block.register(WeightedTraceTerm)
class _LinearBlock(Block):
    def __init__(self, penalty: PenaltyTerm, scale: float, N: Array, mu: float) -> None:
        self.penalty, self.scale = penalty, scale

    def gradient(self, N: Array) -> Array:
        return self.penalty.gradient(N) / self.scale


@newton_block.register(Frobenius)
class _FrobeniusBlock(_LinearBlock):
    penalty: Frobenius

    def linearise(self, R: Array, entries: Entries) -> Array:
        gram = R.T @ R
        return entries.kronecker(gram, 2 * self.penalty.lam / self.scale * gram)


@newton_block.register(CustomTerm, when=lambda term: overrides(term.penalty, Penalty, "gradient"))
class _CustomBlock(_LinearBlock):
    """A smooth penalty of the caller's, whose second derivative comes from its gradients."""

    def __init__(self, penalty: PenaltyTerm, scale: float, N: Array, mu: float) -> None:
        super().__init__(penalty, scale, N, mu)
        self._N = N

    def gradient(self, N: Array) -> Array:
        self._N = N
        return super().gradient(N)

    def linearise(self, R: Array, entries: Entries) -> Array:
        N, here, rows = self._N, super().gradient(self._N), []
        for unit in np.eye(len(entries.i)):
            way = R @ entries.matrix(unit) @ R.T
            step = 1e-6 * np.linalg.norm(N) / np.linalg.norm(way)
            rows.append(entries.vector(R.T @ (super().gradient(N + step * way) - here) @ R) / step)
        return symmetrize(np.array(rows))

    def witness(self) -> Witness:
        return {"Z": self.penalty.gradient(self._N)}


@newton_block.register(UnitTrace)
class _UnitTraceBlock(Block):
    def __init__(self, penalty: UnitTrace, scale: float, N: Array, mu: float) -> None:
        self.equalities, self.scale = (Equality(np.eye(len(N)), 1.0),), scale

    def gradient(self, N: Array) -> Array:
        return self.equalities[0].multiplier * np.eye(len(N))

    def witness(self) -> Witness:
        return {"tau": np.asarray(self.equalities[0].multiplier * self.scale)}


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


@newton_block.register(L21)
class _L21Block(Block):
    """(t_i, M_i) in the second-order cone against (lam, -U_i), for each row i of M."""

    def __init__(self, penalty: L21, scale: float, M: Array, mu: float) -> None:
        lam, self.scale = penalty.lam / scale, scale
        t = mu / lam + np.hypot(mu / lam, np.linalg.norm(M, axis=1))
        self.s = np.column_stack([t, M])
        self.z = lam * np.column_stack([np.ones(len(M)), -M / t[:, None]])
        self.ds = self.dz = np.zeros_like(self.s)
        self._scaled = self.ds, self.dz
        self.degree, self.cones = len(M), (self,)

    def gradient(self, N: Array) -> Array:
        return symmetrize(-self.z[:, 1:])

    def witness(self) -> Witness:
        return {"U": -self.z[:, 1:] * self.scale}

    def gap(self, step: float = 0.0) -> float:
        return float(np.vdot(self.s + step * self.ds, self.z + step * self.dz))

    def linearise(self, R: Array, entries: Entries) -> Array:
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
        c = -_jordan(p, p) - target.reach**2 * _jordan(*self._scaled)
        c[:, 0] += target.mu
        head = (p[:, :1] * c[:, :1] - _dot(p[:, 1:], c[:, 1:])[:, None]) / self._size
        quotient = np.column_stack([head, (c[:, 1:] - head * p[:, 1:]) / p[:, :1]])
        self._g = g = _boost(w, quotient, -1) / self._eta
        self._drift = -g[:, 1:] - 2 * w[:, :1] * w[:, 1:] * g[:, :1] / self._pivot
        return symmetrize(self._drift)

    def direct(self, R: Array, D: Array) -> float:
        if not len(R):
            return 0.0
        w, eta, change = self._w, self._eta, R @ D @ R.T
        along = _dot(w[:, 1:], change)[:, None]
        dt = (eta**2 * self._g[:, :1] + 2 * w[:, :1] * along) / self._pivot
        dU = self._drift + (change - 2 * w[:, 1:] * along / self._pivot) / eta**2
        self.ds, self.dz = np.column_stack([dt, change]), np.column_stack([0 * dt, -dU])
        self._scaled = _boost(w, self.ds, -1) / eta, eta * _boost(w, self.dz, 1)
        root = np.sqrt(self._size)
        seen = (_boost(self._point / root, d / root, -1) for d in self._scaled)
        return max(float((np.linalg.norm(d[:, 1:], axis=1) - d[:, 0]).max()) for d in seen)

    def move(self, step: float) -> None:
        self.s, self.z = self.s + step * self.ds, self.z + step * self.dz


@newton_block.register(L1)
class _L1Block(Block):
    """Each entry is p - n, for p >= 0 against lam - V and n >= 0 against lam + V."""

    def __init__(self, penalty: L1, scale: float, N: Array, mu: float) -> None:
        self.entries, self.scale = entries_of(len(N)), scale
        m, lam = self.entries.vector(N), penalty.lam / scale * self.entries.weight
        total = mu / lam + np.hypot(mu / lam, m)
        small = (mu / lam) * total / (total + np.abs(m))  # (total - |m|) / 2, without cancellation
        s = np.stack([small + np.maximum(m, 0), small + np.maximum(-m, 0)])
        self.pairs = Orthant(s, 2 * lam * s[::-1] / s.sum(axis=0))
        self.cones = (self.pairs,)

    def gradient(self, N: Array) -> Array:
        return self.entries.matrix((self.pairs.z[1] - self.pairs.z[0]) / 2)

    def linearise(self, R: Array, entries: Entries) -> Array:
        self._stiffness = 1 / (self.pairs.s / self.pairs.z).sum(axis=0)
        rows = entries.products(R[self.entries.i], R[self.entries.j])
        rows *= (self.entries.weight * np.sqrt(self._stiffness))[:, None]
        return rows.T @ rows

    def aim(self, target: Target) -> Array:
        wanted = self.pairs.aim(target) / self.pairs.z
        self._drift = self._stiffness * (wanted[1] - wanted[0])
        return self.entries.matrix(self._drift)

    def direct(self, R: Array, D: Array) -> float:
        change = self._drift + self._stiffness * self.entries.vector(R @ D @ R.T)
        return self.pairs.direct_dual(np.stack([-change, change]))

    def witness(self) -> Witness:
        return {"V": self.gradient(np.zeros(0)) * self.scale}


@newton_block.register(Linear)
class _ConstraintBlock(Block):
    """Each limit of an inequality is tr(A M) + s = b, which the start need not meet."""

    def __init__(self, penalty: Linear, scale: float, N: Array, mu: float) -> None:
        self.term, self.scale = penalty, scale
        A, lower, upper, live = penalty.moves, penalty.lower, penalty.upper, penalty.live
        self._equal = np.flatnonzero(live & (lower == upper))
        self.equalities = tuple(Equality(A[at], upper[at]) for at in self._equal)
        ranged = live & (lower < upper)
        above, below = (np.flatnonzero(ranged & np.isfinite(b)) for b in (upper, lower))
        self._rows = np.r_[above, below]
        self._signs = np.repeat([1.0, -1.0], [len(above), len(below)])
        self.A = A[self._rows] * self._signs[:, None, None]
        self.b = np.r_[upper[above], -lower[below]]
        root = np.sqrt(N.diagonal())
        sizes = np.abs(self.A) @ root @ root + np.abs(self.b)
        s = np.maximum(self.b - np.tensordot(self.A, N, 2), 0.1 * sizes)
        self.pairs = Orthant(s, mu / s)
        self.cones = (self.pairs,)

    def _multipliers(self) -> Array:
        nu = np.bincount(self._rows, self._signs * self.pairs.z, len(self.term.A)).astype(float)
        nu[self._equal] = [equality.multiplier for equality in self.equalities]
        return nu

    def gradient(self, N: Array) -> Array:
        self._residual = self.b - np.tensordot(self.A, N, 2) - self.pairs.s
        return np.tensordot(self._multipliers(), self.term.moves, 1)

    def linearise(self, R: Array, entries: Entries) -> Array:
        rows = (R.T @ self.A @ R)[:, entries.i, entries.j] * entries.weight
        return (rows.T * (self.pairs.z / self.pairs.s)) @ rows

    def aim(self, target: Target) -> Array:
        pairs = self.pairs
        return np.tensordot((pairs.aim(target) - pairs.z * self._residual) / pairs.s, self.A, 1)

    def direct(self, R: Array, D: Array) -> float:
        return self.pairs.direct(self._residual - np.tensordot(self.A, R @ D @ R.T, 2))

    def witness(self) -> Witness:
        return self.term.witness(self._multipliers() * self.scale)


@newton_block.register(Embedded, when=lambda term: all(map(newton_block.supports, term.term.parts)))
class _EmbeddedBlock(Block):
    """The sum of a penalty's parts, in the caller's columns."""

    def __init__(self, penalty: Embedded, scale: float, N: Array, mu: float) -> None:
        self.axes = axes = penalty.axes
        self.parts = [newton_block(g, scale, axes @ N @ axes.T, mu) for g in penalty.term.parts]
        self.cones = tuple(cone for part in self.parts for cone in part.cones)
        self.equalities = tuple(each for part in self.parts for each in part.equalities)
        for equality in self.equalities:
            equality.axes = axes

    def _restrict(self, matrices: list[Array]) -> Array:
        return self.axes.T @ np.sum(matrices, axis=0) @ self.axes

    def gradient(self, N: Array) -> Array:
        return self._restrict([part.gradient(self.axes @ N @ self.axes.T) for part in self.parts])

    def linearise(self, R: Array, entries: Entries) -> Array | None:
        found = (part.linearise(self.axes @ R, entries) for part in self.parts)
        terms = [H for H in found if H is not None]
        return sum(terms[1:], terms[0]) if terms else None

    def aim(self, target: Target) -> Array | None:
        drifts = [drift for part in self.parts if (drift := part.aim(target)) is not None]
        return self._restrict(drifts) if drifts else None

    def direct(self, R: Array, D: Array) -> float:
        return max(part.direct(self.axes @ R, D) for part in self.parts)

    def witness(self) -> Witness:
        return {name: W for part in self.parts for name, W in part.witness().items()}
