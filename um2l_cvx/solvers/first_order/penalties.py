"""Augmented-Lagrangian smoothings of the penalties, as functions of a factor L of N = L L'."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.penalties.base import PenaltyTerm, Sum
from um2l_cvx.problems.penalties.constraints import Linear, UnitTrace
from um2l_cvx.problems.penalties.custom import CustomTerm, Penalty
from um2l_cvx.problems.penalties.data_terms import Pull, WeightedTraceTerm
from um2l_cvx.problems.penalties.norms import L1, L21, Frobenius, Trace
from um2l_cvx.solvers.presolve.frames import Embedded

# A row is smoothed over this share of its own norm, plus this share of a typical row's.
_OWN_WIDTH, _TYPICAL_WIDTH = 0.02, 0.01
_ENTRY_WIDTH = 0.02  # and an entry over this share of its diagonal's
_CONSTRAINT_STIFFNESS = 3.0  # missing by a typical value costs this many objectives, over rho
_INACTIVE = 0.01  # the share of its curvature that a constraint has while it does not bind
_DEAREST = 1e6  # no multiplier prices a typical value above this many objectives
_LARGE_AXES = 4000  # entries from which axes that only pick columns are kept sparse
_PROX_WIDTH = 0.02  # a penalty known by its prox is smoothed over this share of the metric's size


class SmoothPenalty(ABC):
    @abstractmethod
    def __call__(self, L: Array) -> tuple[float, Array]:
        """The value, and the gradient in L."""

    @abstractmethod
    def gradient(self, L: Array) -> Array:
        """With respect to N."""

    def row_curvature(self, L: Array) -> Array | None:
        """c such that the second derivative along a change D of N is about sum_i c_i ‖D_i‖²."""
        return None

    def normals(self, L: Array) -> list[Array]:
        """Matrices A, each of which adds <A, D>² to that second derivative."""
        return []

    def tighten(self, L: Array, rho: float, objective: float) -> None:  # noqa: B027
        """Choose the smoothing for the next stage."""

    def advance(self, L: Array) -> None:
        """Move the multipliers to their values at L."""
        self.adopt(self.witness(L))

    def witness(self, L: Array) -> Witness:
        """What the certificate needs from this penalty, at L."""
        return {}

    def adopt(self, witness: Witness) -> None:  # noqa: B027
        """Start from a witness, such as another solve's."""

    def normalise(self, L: Array) -> Array:
        """L, moved onto a constraint that it nearly meets."""
        return L


#: (penalty, the factor of a metric of typical size) -> its smoothing.
smooth_penalty: Forms[SmoothPenalty] = Forms("gradient or prox")


@smooth_penalty.register(Trace)
@smooth_penalty.register(Pull)
@smooth_penalty.register(WeightedTraceTerm)
class _SmoothLinear(SmoothPenalty):
    def __init__(self, penalty: PenaltyTerm, natural: Array) -> None:
        self._B = penalty.gradient(np.zeros((len(natural),) * 2))
        self._costs = self._B.diagonal()[:, None] if isinstance(penalty, Trace) else None

    def __call__(self, L: Array) -> tuple[float, Array]:
        half = self._B @ L if self._costs is None else self._costs * L
        return float(np.vdot(half, L)), 2 * half

    def gradient(self, L: Array) -> Array:
        return self._B


@smooth_penalty.register(Frobenius)
class _SmoothFrobenius(SmoothPenalty):
    def __init__(self, penalty: Frobenius, natural: Array) -> None:
        self.penalty, self.size = penalty, len(natural)

    def __call__(self, L: Array) -> tuple[float, Array]:
        lam, centre = self.penalty.lam, self.penalty.centre
        offset = L.T @ L  # has the non-zero eigenvalues of N
        offset.flat[:: len(offset) + 1] -= centre
        missing = (self.size - len(offset)) * centre
        return lam * (float(np.vdot(offset, offset)) + missing), 4 * lam * L @ offset

    def gradient(self, L: Array) -> Array:
        return self.penalty.gradient(L @ L.T)

    def row_curvature(self, L: Array) -> Array:
        return np.full(self.size, 2 * self.penalty.lam)


@smooth_penalty.register(L21)
class _SmoothL21(SmoothPenalty):
    def __init__(self, penalty: L21, natural: Array) -> None:
        self.lam, self._U = penalty.lam, np.zeros((len(natural),) * 2)
        self._typical = np.linalg.norm(natural @ natural.T, axis=1)
        self._typical[self._typical == 0] = self._typical.max(initial=0) or 1.0  # off the support
        self._sigma = np.ones(len(natural))

    def _clip(self, L: Array) -> tuple[Array, Array, Array]:
        """The rows of U + sigma N, their squared norms, and the factors that clip them to lam."""
        V = (self._sigma[:, None] * L) @ L.T
        V += self._U
        squares = np.einsum("ij,ij->i", V, V)
        return V, squares, self.lam / np.maximum(np.sqrt(squares), self.lam)

    def __call__(self, L: Array) -> tuple[float, Array]:
        V, squares, shrink = self._clip(L)
        V *= shrink[:, None]
        value = (squares * shrink * (1 - shrink / 2)) @ (1 / self._sigma)
        return float(value), (V + V.T) @ L

    def gradient(self, L: Array) -> Array:
        return symmetrize(self.witness(L)["U"])

    def row_curvature(self, L: Array) -> Array:
        return self._sigma * self._clip(L)[2]

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        """Each row is smoothed on its own scale; one near zero, on that of a typical row."""
        norms = np.linalg.norm(L @ L.T, axis=1)
        size = max(float(np.max(norms / self._typical, initial=0)), 0.01)
        self._sigma = self.lam / (_OWN_WIDTH * norms + _TYPICAL_WIDTH * rho * size * self._typical)

    def witness(self, L: Array) -> Witness:
        V, _, shrink = self._clip(L)
        return {"U": V * shrink[:, None]}

    def adopt(self, witness: Witness) -> None:
        self._U = witness.get("U", self._U)


@smooth_penalty.register(L1)
class _SmoothL1(SmoothPenalty):
    def __init__(self, penalty: L1, natural: Array) -> None:
        self.lam, self._V = penalty.lam, np.zeros((len(natural),) * 2)
        self._typical, self._sigma = np.einsum("ij,ij->i", natural, natural), np.ones(self._V.shape)
        self._typical[self._typical == 0] = self._typical.max(initial=0) or 1.0  # off the support

    def __call__(self, L: Array) -> tuple[float, Array]:
        moved = self._V + self._sigma * (L @ L.T)
        V = np.minimum(np.maximum(moved, -self.lam), self.lam)
        return float(np.vdot(V / self._sigma, moved - V / 2)), 2 * V @ L

    def gradient(self, L: Array) -> Array:
        return np.clip(self._V + self._sigma * (L @ L.T), -self.lam, self.lam)

    def row_curvature(self, L: Array) -> Array:
        return (self._sigma * (np.abs(self.gradient(L)) < self.lam)).mean(axis=1)

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        """Each entry is smoothed on the scale of its row and column."""
        own = np.einsum("ij,ij->i", L, L)
        size = max(float(np.mean(own / self._typical)), 0.01)
        root = np.sqrt(_ENTRY_WIDTH * (own + size * self._typical) + 1e-150)
        self._sigma = self.lam / np.outer(root, root)

    def witness(self, L: Array) -> Witness:
        return {"V": self.gradient(L)}

    def adopt(self, witness: Witness) -> None:
        self._V = symmetrize(witness.get("V", self._V))


class _SmoothConstraint(SmoothPenalty):
    _last: Any = (np.inf, 1.0)

    def _stiffness(self, miss: Any, price: Any, rho: float) -> Any:
        """Near an optimum of zero, a multiplier may have to climb far above the objective. So the
        penalty is raised for as long as its relative ``miss`` stays where it was."""
        before, boost = self._last
        stays = (miss > 1e-3) & (abs(before - miss) < 0.05 * miss)
        self._last = miss, (boost := np.clip(10 * boost * stays, 1, _DEAREST))
        return boost * _CONSTRAINT_STIFFNESS * price / rho


@smooth_penalty.register(UnitTrace)
class _SmoothUnitTrace(_SmoothConstraint):
    def __init__(self, penalty: UnitTrace, natural: Array) -> None:
        self.size, self._multiplier, self._sigma = len(natural), 0.0, 1.0

    def _slope(self, L: Array) -> float:
        return self._multiplier + self._sigma * (float(np.vdot(L, L)) - 1)

    def __call__(self, L: Array) -> tuple[float, Array]:
        slope = self._slope(L)
        return slope**2 / (2 * self._sigma), 2 * slope * L

    def gradient(self, L: Array) -> Array:
        return self._slope(L) * np.eye(self.size)

    def row_curvature(self, L: Array) -> Array:
        return np.full(self.size, self._sigma / self.size)

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        miss, price = abs(float(np.vdot(L, L)) - 1), objective + abs(self._multiplier) or 1.0
        self._sigma = float(self._stiffness(miss, price, rho))

    def witness(self, L: Array) -> Witness:
        return {"tau": np.asarray(self._slope(L))}

    def adopt(self, witness: Witness) -> None:
        self._multiplier = float(witness.get("tau", self._multiplier))

    def normalise(self, L: Array) -> Array:
        return L / np.linalg.norm(L) if L.any() else np.eye(len(L)) / np.sqrt(len(L))


class Reward(SmoothPenalty):
    """A slight pull outwards, for a metric that has no penalty.

    Its dual slack is then singular at the optimum, and no shrinking repairs multipliers that leave
    it indefinite. Those of the rewarded problem leave it definite, and lose the ``share`` of the
    objective. The reward fades as N grows, so that a direction without a loss stays bounded.
    """

    share = 0.0

    def __init__(self, natural: Array) -> None:
        inverse = np.linalg.inv(natural)
        self._C, self._size, self._height = inverse.T @ inverse, 1.0, 0.0

    def _evaluate(self, L: Array) -> tuple[float, float]:
        """A convex function of tr(C N), and its slope."""
        total = float(np.vdot(self._C @ L, L)) + self._size
        return self._height / total, -self._height / total**2

    def __call__(self, L: Array) -> tuple[float, Array]:
        value, slope = self._evaluate(L)
        return value, 2 * slope * self._C @ L

    def gradient(self, L: Array) -> Array:
        return self._evaluate(L)[1] * self._C

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        self._size = max(float(np.vdot(self._C @ L, L)), 1e-2)
        self._height = 4 * self.share * objective * self._size


@smooth_penalty.register(Sum, when=lambda term: all(map(smooth_penalty.supports, term.parts)))
def _(penalty: Sum, natural: Array) -> SmoothPenalty:
    return SmoothSum([smooth_penalty(term, natural) for term in penalty.parts])


class SmoothSum(SmoothPenalty):
    def __init__(self, parts: list[SmoothPenalty]) -> None:
        self.parts = parts

    def __call__(self, L: Array) -> tuple[float, Array]:
        value, gradient = self.parts[0](L)
        for part in self.parts[1:]:
            more, slope = part(L)
            value, gradient = value + more, gradient + slope
        return value, gradient

    def gradient(self, L: Array) -> Array:
        return np.sum([part.gradient(L) for part in self.parts], axis=0)

    def row_curvature(self, L: Array) -> Array | None:
        found = [c for part in self.parts if (c := part.row_curvature(L)) is not None]
        return np.sum(found, axis=0) if found else None

    def normals(self, L: Array) -> list[Array]:
        return [A for part in self.parts for A in part.normals(L)]

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        for part in self.parts:
            part.tighten(L, rho, objective)

    def witness(self, L: Array) -> Witness:
        return {name: W for part in self.parts for name, W in part.witness(L).items()}

    def adopt(self, witness: Witness) -> None:
        for part in self.parts:
            part.adopt(witness)

    def normalise(self, L: Array) -> Array:
        for part in self.parts:
            L = part.normalise(L)
        return L


@smooth_penalty.register(Embedded, when=lambda term: smooth_penalty.supports(term.term))
class _SmoothEmbedded(SmoothPenalty):
    def __init__(self, penalty: Embedded, natural: Array) -> None:
        self.axes, self.inner = penalty.axes, smooth_penalty(penalty.term, penalty.axes @ natural)
        picks = self.axes.size > _LARGE_AXES and np.count_nonzero(self.axes) <= len(self.axes)
        self._out = sparse.csr_array(self.axes) if picks else self.axes
        self._back = self._out.T

    def __call__(self, L: Array) -> tuple[float, Array]:
        value, gradient = self.inner(self._out @ L)
        return value, self._back @ gradient

    def gradient(self, L: Array) -> Array:
        return self.axes.T @ self.inner.gradient(self.axes @ L) @ self.axes

    def row_curvature(self, L: Array) -> Array | None:
        c = self.inner.row_curvature(self.axes @ L)
        return None if c is None else c @ self.axes**2

    def normals(self, L: Array) -> list[Array]:
        return [self.axes.T @ A @ self.axes for A in self.inner.normals(self.axes @ L)]

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        self.inner.tighten(self.axes @ L, rho, objective)

    def witness(self, L: Array) -> Witness:
        return self.inner.witness(self.axes @ L)

    def adopt(self, witness: Witness) -> None:
        self.inner.adopt(witness)

    def normalise(self, L: Array) -> Array:
        return self.axes.T @ self.inner.normalise(self.axes @ L) if L.any() else L


@smooth_penalty.register(Linear)
class _SmoothLimits(_SmoothConstraint):
    def __init__(self, penalty: Linear, natural: Array) -> None:
        self.term, self.live, self.A = penalty, penalty.live, penalty.moves[penalty.live]
        self.lower, self.upper = penalty.lower[self.live], penalty.upper[self.live]
        self._nu, self._sigma = np.zeros(len(self.A)), np.ones(len(self.A))

    def _slopes(self, L: Array) -> tuple[Array, Array, Array]:
        """The multipliers at L, the shifted values tr(A N) + nu / sigma, and each A L."""
        pulls = self.A @ L
        shifted = np.einsum("mij,ij->m", pulls, L) + self._nu / self._sigma
        return self._sigma * (shifted - np.clip(shifted, self.lower, self.upper)), shifted, pulls

    def __call__(self, L: Array) -> tuple[float, Array]:
        nu, _, pulls = self._slopes(L)
        return float(nu @ (nu / self._sigma)) / 2, 2 * np.tensordot(nu, pulls, 1)

    def gradient(self, L: Array) -> Array:
        return np.tensordot(self._slopes(L)[0], self.A, 1)

    def normals(self, L: Array) -> list[Array]:
        active = (self._slopes(L)[0] != 0) | (self._nu != 0) | (self.lower == self.upper)
        return list(self.A * np.sqrt(self._sigma * np.where(active, 1.0, _INACTIVE))[:, None, None])

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        root, values = np.linalg.norm(L, axis=1), np.einsum("mij,ij->m", self.A @ L, L)
        limits = np.clip(values, self.lower, self.upper)
        inner = np.linalg.norm(self.term.inner, axis=1)
        sizes = np.abs(self.A) @ root @ root + abs(limits) + 0.01 * np.abs(self.A) @ inner @ inner
        sizes, objective = np.maximum(sizes, 1e-100), objective or 1.0
        self._nu = np.clip(self._nu, *np.outer([-1, 1], _DEAREST * objective / sizes))
        price = objective + np.abs(self._nu) * sizes
        self._sigma = self._stiffness(abs(values - limits) / sizes, price, rho) / sizes**2

    def witness(self, L: Array) -> Witness:
        nu = np.zeros(len(self.live))
        nu[self.live] = self._slopes(L)[0]
        return self.term.witness(nu)

    def adopt(self, witness: Witness) -> None:
        self._nu = self.term.multipliers(witness)[self.live]


@smooth_penalty.register(
    CustomTerm, when=lambda g: overrides(g.penalty, Penalty, "gradient", "prox")
)
class _SmoothCustom(SmoothPenalty):
    """The penalty itself if it has a gradient, and otherwise its Moreau envelope."""

    def __init__(self, term: CustomTerm, natural: Array) -> None:
        self.term, self.is_smooth = term, overrides(term.penalty, Penalty, "gradient")
        self._typical = natural @ natural.T
        self._Z, self._sigma = np.zeros_like(self._typical), 1.0

    def _evaluate(self, L: Array) -> tuple[float, Array]:
        N = L @ L.T
        if self.is_smooth:
            return self.term.value(N), self.term.gradient(N)
        moved = N + self._Z / self._sigma
        nearest = self.term.penalty.prox(moved.copy(), self.term.lam / self._sigma)
        nearest = symmetrize(np.asarray(nearest))
        Z = self._sigma * (moved - nearest)
        return self.term.value(nearest) + float(np.vdot(Z, Z)) / (2 * self._sigma), Z

    def __call__(self, L: Array) -> tuple[float, Array]:
        value, Z = self._evaluate(L)
        return value, 2 * Z @ L

    def gradient(self, L: Array) -> Array:
        return self._evaluate(L)[1]

    def row_curvature(self, L: Array) -> Array | None:
        """By a difference of gradients along the typical metric."""
        size = max(float(np.linalg.norm(L @ L.T)), 1e-2 * float(np.linalg.norm(self._typical)))
        if not size:
            return None
        extra = np.sqrt(1e-3 * size / len(L) ** 0.5) * np.eye(len(L))
        change = self.gradient(np.column_stack([L, extra])) - self.gradient(L)
        c = np.abs(change.diagonal()) / extra[0, 0] ** 2
        return c + 0.1 * c.mean() if c.any() else None

    def tighten(self, L: Array, rho: float, objective: float) -> None:
        N = L @ L.T + 1e-2 * self._typical
        size = float(np.linalg.norm(N)) or 1.0
        value = max(self.term.value(N), 1e-6 * objective)
        slope = max(float(np.linalg.norm(self._Z)), value / size)
        self._sigma = slope / (_PROX_WIDTH * size) or 1.0

    def witness(self, L: Array) -> Witness:
        return {"Z": self.gradient(L)}

    def adopt(self, witness: Witness) -> None:
        self._Z = symmetrize(witness.get("Z", self._Z))
