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
from um2l_cvx.solvers.interior.cones import Entries, SecondOrderCones, entries_of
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


@newton_block.register(L21)
class _L21Block(Block):
    def __init__(self, penalty: L21, scale: float, N: Array, mu: float) -> None:
        self.rows, self.scale = SecondOrderCones(penalty.lam / scale, N, mu), scale
        self.cones = (self.rows,)

    def gradient(self, N: Array) -> Array:
        return symmetrize(self.rows.U)

    def linearise(self, R: Array, entries: Entries) -> Array:
        return self.rows.linearise(R, entries)

    def aim(self, target: Target) -> Array:
        return symmetrize(self.rows.aim(target))

    def direct(self, R: Array, D: Array) -> float:
        return self.rows.direct(R @ D @ R.T) if len(R) else 0.0

    def witness(self) -> Witness:
        return {"U": self.rows.U * self.scale}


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
        above, below = (
            np.flatnonzero(live & (lower < upper) & np.isfinite(b)) for b in (upper, lower)
        )
        self._rows, self._signs = (
            np.r_[above, below],
            np.repeat([1.0, -1.0], [len(above), len(below)]),
        )
        self.A, self.b = (
            A[self._rows] * self._signs[:, None, None],
            np.r_[upper[above], -lower[below]],
        )
        root = np.sqrt(N.diagonal())
        s = np.maximum(
            self.b - np.tensordot(self.A, N, 2),
            0.1 * (np.abs(self.A) @ root @ root + np.abs(self.b)),
        )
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
        terms = [
            H for part in self.parts if (H := part.linearise(self.axes @ R, entries)) is not None
        ]
        return sum(terms[1:], terms[0]) if terms else None

    def aim(self, target: Target) -> Array | None:
        drifts = [drift for part in self.parts if (drift := part.aim(target)) is not None]
        return self._restrict(drifts) if drifts else None

    def direct(self, R: Array, D: Array) -> float:
        return max(part.direct(self.axes @ R, D) for part in self.parts)

    def witness(self) -> Witness:
        return {name: W for part in self.parts for name, W in part.witness().items()}
