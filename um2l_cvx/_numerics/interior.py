"""The interior-point method, and the two cones that most problems need.

A problem supplies Newton's equations, and solves them as its structure allows. The barrier
parameter and the step are chosen here, by one of two rules. ``PredictorCorrector`` takes fewer
steps, but can jam or diverge where the equations are far from linear. ``LineSearch`` is for those.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import symmetrize

# Tuning. None of it can affect validity.
_MAX_STEPS = 300
_FINEST_GAP = 1e-15  # below this share of the objective, steps only add rounding errors
_CRAWL, _MAX_CRAWLS = 0.01, 8  # so many corrector steps in a row this short end the method
_LEAST_CENTRING = 1e-3
_FALL = 0.1  # of mu, whenever a line search ends near the path
_BACKTRACK, _SHORTEST = 0.75, 1e-30  # a line search shortens its step by this factor, down to this
_DIVERGED = 1e12  # times the first gap


class Target(NamedTuple):
    """A direction aims at the central path's point for ``mu``, and corrects for the second-order
    terms of a step of length ``reach`` along the last direction."""

    mu: float
    reach: float = 0.0


class Cone(Protocol):
    """``degree`` pairs of complementary variables, and a direction for them."""

    @property
    def degree(self) -> int: ...

    def gap(self, step: float = 0.0) -> float:
        """The sum of their products after this step."""

    def move(self, step: float) -> None: ...


class NewtonSystem(ABC):
    """A primal-dual point, strictly inside its ``cones``."""

    cones: Sequence[Cone]

    @abstractmethod
    def step(self) -> bool:
        """Take one, and say whether another may gain."""

    @abstractmethod
    def relative_gap(self) -> float:
        """An estimate, by which the caller chooses the points to judge."""

    def gap(self, step: float = 0.0) -> float:
        return sum(cone.gap(step) for cone in self.cones)


class InteriorPoint:
    """Moves a system along its central path, and yields the relative gap after each step.

    ``running`` is false at the last of them. If rounding spoilt that step, its gap is infinite.
    """

    def __init__(self, system: NewtonSystem) -> None:
        self.system, self.steps, self.running = system, 0, True

    def __iter__(self) -> Iterator[float]:
        while self.running:
            moving, gap = False, np.inf
            with (
                suppress(np.linalg.LinAlgError, ArithmeticError),
                np.errstate(all="raise", under="ignore"),
            ):
                moving, gap = self.system.step(), self.system.relative_gap()
            self.steps += 1
            self.running = moving and self.steps < _MAX_STEPS
            yield gap


class PredictorCorrector(NewtonSystem):
    """Mehrotra's rule: the longer a step towards mu = 0 could be, the lower the target."""

    _crawls = 0

    @abstractmethod
    def linearise(self) -> None:
        """Factor Newton's equations at this point."""

    @abstractmethod
    def direct(self, target: Target) -> float:
        """Solve them, and give each cone its direction. Returns 1 / the longest step."""

    def move(self, step: float) -> None:
        for cone in self.cones:
            cone.move(step)

    def step(self) -> bool:
        self.linearise()
        gap, degree = self.gap(), sum(cone.degree for cone in self.cones)
        length = 1 / max(self.direct(Target(0.0)), 1.0)
        centring = max(min(self.gap(length) / gap, 1.0) ** 2, _LEAST_CENTRING)
        rate = max(self.direct(Target(centring * gap / degree, min(2 * length, 1.0))), 1e-9)
        length = min(1.0, (0.9 + 0.09 * min(1.0, 1 / rate)) / rate)
        self.move(length)
        self._crawls = self._crawls + 1 if length < _CRAWL else 0
        return self._crawls < _MAX_CRAWLS and self.relative_gap() > _FINEST_GAP


class LineSearch(NewtonSystem):
    """The rule of Fiacco and McCormick: descend on the barrier function, and lower mu once near its
    minimiser. Each step is feasible. The multipliers only scale it, and take a step of their own.
    """

    objective: float  # its size, roughly
    known_gap = np.inf  # the path's own, while the point is near it

    def __init__(self, cones: Sequence["Orthant"], mu: float, weight: float) -> None:
        """The barrier's terms have the total weight ``weight`` times mu."""
        self.cones = self._orthants = cones
        self.mu, self._first_mu, self._weight = mu, mu, weight

    @property
    def width(self) -> float:
        """The gap on the path."""
        return self.mu * self._weight

    @abstractmethod
    def direct(self) -> tuple[float, float]:
        """Give each cone Newton's direction for ``mu``. Returns the barrier function's rate of fall
        along it, and 1 / the longest feasible step."""

    @abstractmethod
    def descends(self, length: float, fall: float) -> bool:
        """Whether this step gains enough."""

    @abstractmethod
    def move(self, length: float) -> None:
        """Take the step that was last tried, in everything but the multipliers."""

    def step(self) -> bool:
        fall, rate = self.direct()
        length = 0.99 / max(rate, 0.99)
        while length > _SHORTEST and not self.descends(length, fall):
            length *= _BACKTRACK
        is_centred = length <= _SHORTEST  # as nearly as rounding allows
        if not is_centred:
            self.move(length)
            for cone in self._orthants:
                cone.z = cone.z + 0.99 / max(cone.dual_rate, 0.99) * cone.dz
            if fall > 100 * self.width and length < 0.5:  # mu fell too soon
                self.mu = min(self.mu / _FALL, self._first_mu)
            is_centred = length > 0.5 and max(fall, self.gap() / 2) <= self.width
        self.known_gap = self.width if is_centred else np.inf
        self.mu *= _FALL if is_centred else 1.0
        has_diverged = not self.gap() < _DIVERGED * self._first_mu * self._weight
        return not has_diverged and self.known_gap > _FINEST_GAP * self.objective


class Orthant:
    """Slacks s >= 0 against multipliers z >= 0, entry by entry."""

    def __init__(self, s: Array, z: Array) -> None:
        self.s, self.z, self.degree = s, z, s.size
        self.ds = self.dz = np.zeros(s.shape)

    def gap(self, step: float = 0.0) -> float:
        return float(np.vdot(self.s + step * self.ds, self.z + step * self.dz))

    def aim(self, target: Target) -> Array:
        """What z ds + s dz should be."""
        self._wanted = target.mu - self.s * self.z - target.reach**2 * self.ds * self.dz
        return self._wanted

    def direct(self, ds: Array) -> float:
        """Complete the direction; return 1 / the longest step."""
        return self._set(ds, (self._wanted - self.z * ds) / self.s)

    def direct_dual(self, dz: Array) -> float:
        return self._set((self._wanted - self.s * dz) / self.z, dz)

    def _set(self, ds: Array, dz: Array) -> float:
        self.ds, self.dz = ds, dz
        self.rate = -float((ds / self.s).min(initial=0))
        self.dual_rate = -float((dz / self.z).min(initial=0))
        return max(self.rate, self.dual_rate)

    def move(self, step: float) -> None:
        self.s, self.z = self.s + step * self.ds, self.z + step * self.dz


class Semidefinite:
    """N = R diag(level) R' against Z = R^-T diag(level) R^-1, which is Nesterov-Todd scaling.

    The changes are R dN R' and R^-T dZ R^-1. The start is N = L L', with N Z = mu I.
    """

    def __init__(self, L: Array, mu: float, diagonal: bool = False) -> None:
        self.degree, self.diagonal = L.shape[1], diagonal
        self.R, self.level = L / mu**0.25, np.full(self.degree, np.sqrt(mu))
        self.dN = self.dZ = np.zeros((self.degree, self.degree))

    @property
    def factor(self) -> Array:
        """Of N."""
        return self.R * np.sqrt(self.level)

    def gap(self, step: float = 0.0) -> float:
        level = np.diag(self.level)
        return float(np.vdot(level + step * self.dN, level + step * self.dZ))

    def aim(self, target: Target) -> Array:
        """What dN + dZ should be."""
        wanted = np.diag(target.mu - self.level**2)
        if target.reach:
            wanted -= target.reach**2 * symmetrize(self.dN @ self.dZ)
        self._wanted = 2 * wanted / np.add.outer(self.level, self.level)
        return self._wanted

    def direct(self, dN: Array) -> float:
        """Complete the direction; return 1 / the longest step."""
        self.dN, self.dZ, root = dN, self._wanted - dN, self.level**-0.5
        both = np.stack([self.dN, self.dZ]) * np.outer(root, root)
        return -float(np.linalg.eigvalsh(both).min(initial=0))

    def direct_dual(self, dZ: Array) -> float:
        return self.direct(self._wanted - dZ)

    def move(self, step: float) -> None:
        primal, dual = np.linalg.cholesky(np.diag(self.level) + step * np.stack([self.dN, self.dZ]))
        both = dual.T @ primal
        if self.diagonal:
            level, turn = both.diagonal(), np.eye(self.degree)
        else:
            squares, turn = np.linalg.eigh(both.T @ both)
            level = np.sqrt(squares)
        self.R, self.level = self.R @ (primal @ turn) / np.sqrt(level), level
