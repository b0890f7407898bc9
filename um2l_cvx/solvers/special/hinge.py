"""Solvers for a mean hinge loss of margins that are linear in a vector of weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import InteriorPoint, Orthant, PredictorCorrector, Target
from um2l_cvx._numerics.linalg import definite_solver
from um2l_cvx._run import Run
from um2l_cvx.problems.loss import Hinge
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.interior.cones import MarginCone
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress, checkpoints

_CLEARANCE = 1 + 1e-9  # beyond the rounding of a lead
_EVERY, _NEAR = 5, 10  # until the gap is within so many tolerances, one round in so many is offered
_ROUNDS, _PATIENCE = 150, 125
_LEAST_RHO = 1e-3  # the shortfall that moves a slope by a typical one
_ACTIVE = 0.1  # the share of the comparisons that is expected to curve the objective

_HINGE = Hinge(q=0.0, cap=1.0)
_FIT = DataFit(_HINGE, 1.0)


class Proposal(NamedTuple):
    w: Array
    alpha: Array  # the slope of each loss
    gap: float  # the solver's own guess at the relative gap


class HingeProgram(ABC):
    """Minimise sum [1 - A w]+ + price * sum w + stiffness ‖w - centre‖² / 2.

    A program with a price keeps w >= 0.
    """

    count: int  # the rows of A
    norms: Array  # of its columns, roughly
    price: float = 0.0
    stiffness: float = 0.0
    centre: Array | float = 0.0

    @abstractmethod
    def apply(self, w: Array) -> Array:
        """A w."""

    @abstractmethod
    def adjoint(self, alpha: Array) -> Array:
        """A' alpha."""

    @abstractmethod
    def gram(self, weights: Array) -> Array:
        """A' diag(weights) A."""

    def true_leads(self, w: Array) -> Array:
        """Those of the problem, if A is not quite its matrix."""
        return self.apply(w)

    def penalty(self, w: Array) -> float:
        return float(self.price * w.sum() + self.stiffness * np.sum((w - self.centre) ** 2) / 2)

    def slope(self, w: Array) -> Array:
        return self.price + self.stiffness * (w - self.centre)

    def value(self, w: Array, leads: Array) -> float:
        return float(np.maximum(1 - leads, 0).sum()) + self.penalty(w)

    def cleared(self, w: Array) -> Array:
        """w, or its multiple that meets the margins which it nearly meets, if that scores better.

        When the penalty is all of a tiny objective, the least shortfall would dwarf it.
        """
        leads = self.true_leads(w)
        factor = _CLEARANCE / leads[leads > 0.9].min(initial=_CLEARANCE)
        as_it_is = self.value(w, leads * (1 - 1e-14))  # the judge allows for rounding
        return factor * w if self.value(factor * w, factor * leads) < as_it_is else w


#: Yields the points that are worth judging. The caller offers each before it asks for the next.
Method: TypeAlias = Callable[[HingeProgram, Run], Iterator[Proposal]]


def interior_point(program: HingeProgram, run: Run) -> Iterator[Proposal]:
    system = _System(program)
    for _ in checkpoints(InteriorPoint(system), run):
        yield system.proposal()


class _System(PredictorCorrector):
    """Newton's equations in the weights. Under a price, ``signs`` keeps w positive."""

    def __init__(self, program: HingeProgram) -> None:
        self.program, T, norms = program, program.count, program.norms
        self.sizes = np.where(norms > 0, norms, norms.max() or 1.0) / np.sqrt(T)
        self.w = np.zeros(len(norms))
        self.bounded = slice(len(norms) if program.price else 0)
        sizes = self.sizes[self.bounded]
        self.w[self.bounded] = 1 / (len(sizes) * sizes + program.price / T)
        self.signs = Orthant(self.w[self.bounded], np.sqrt(T) * sizes + program.price)
        self.rows = MarginCone(_HINGE, _FIT, np.arange(T), 1 - program.apply(self.w), 1.0)
        self.cones = [*self.rows.cones, self.signs]

    def relative_gap(self) -> float:
        return self.gap() / (float(self.rows.caps.s.sum()) + self.program.penalty(self.w))

    def proposal(self) -> Proposal:
        """A weight is as good as zero once its price has more effect than it has itself."""
        w, gap, program = self.w, self.relative_gap(), self.program
        if program.price:
            w = np.where(w * self.sizes < np.minimum(self.signs.z / program.price, gap), 0.0, w)
        return Proposal(program.cleared(w), self.rows.beta, gap)

    def linearise(self) -> None:
        program, rows = self.program, self.rows
        rows.linearise(1 - program.apply(self.w))
        self._pull = program.adjoint(rows.beta) - program.slope(self.w)
        self._diagonal = np.full(len(self.w), program.stiffness)
        self._diagonal[self.bounded] += self.signs.z / self.signs.s
        system = program.gram(rows.gain)
        system.flat[:: len(system) + 1] += self._diagonal
        self._solve = definite_solver(system)

    def direct(self, target: Target) -> float:
        program, signs, pull = self.program, self.signs, self._pull.copy()
        pull[self.bounded] += signs.z + signs.aim(target) / signs.s
        self._dw, d_alpha = np.zeros(len(pull)), self.rows.aim(target)
        for _ in range(2):  # the second pass mends what rounding left of the dual residual
            more = self._solve(pull + program.adjoint(d_alpha) - self._diagonal * self._dw)
            self._dw, d_alpha = self._dw + more, d_alpha - self.rows.gain * program.apply(more)
        return max(self.rows.direct_dual(d_alpha), signs.direct(self._dw[self.bounded]))

    def move(self, step: float) -> None:
        super().move(step)
        self.w = self.w + step * self._dw


def multiplier_method(program: HingeProgram, run: Run) -> Iterator[Proposal]:
    w, prices = np.zeros((2, len(program.norms)))
    alpha, typical = np.zeros(program.count), 1.0
    method = MethodOfMultipliers(run, steps=50, more_steps=20, reduction=1e-2, least_rho=_LEAST_RHO)
    for _ in method.rounds(Progress(_PATIENCE), _ROUNDS):
        lagrangian = _Lagrangian(program, alpha, prices, method.rho / typical)
        w = method.minimise(lagrangian, w / lagrangian.scale) * lagrangian.scale
        leads = program.apply(w)
        alpha, prices = lagrangian.loss(1 - leads)[1], lagrangian.prices_at(w)
        typical = float(alpha @ alpha / alpha.sum()) if alpha.any() else typical / 100
        slack = float(np.sum(np.maximum(1 - leads, 0) - alpha * (1 - leads)) + prices @ np.abs(w))
        kept = np.where(prices > 0, 0.0, w)
        gap = slack / max(program.value(kept, leads), 1e-300)
        if gap < _NEAR * run.request.tol or method.count % _EVERY == 0 or run.done:
            yield Proposal(program.cleared(kept), alpha, gap)


class _Lagrangian:
    """A function of w / scale, in which the multipliers of w >= 0 are ``prices``."""

    def __init__(self, program: HingeProgram, alpha: Array, prices: Array, rho: float) -> None:
        self.program, self.prices = program, prices
        self.loss = smooth_loss(_HINGE, _FIT, np.arange(len(alpha)), alpha, rho)
        self.curvature = _ACTIVE / rho * program.norms**2 + program.stiffness
        self.curvature += program.price**2 * rho / program.count
        self.scale = self.curvature**-0.5

    def prices_at(self, w: Array) -> Array:
        return (
            np.maximum(self.prices - self.curvature * w, 0) if self.program.price else self.prices
        )

    def __call__(self, scaled: Array) -> tuple[float, Array]:
        program, w = self.program, scaled * self.scale
        (value, alpha), prices = self.loss(1 - program.apply(w)), self.prices_at(w)
        value -= float(prices @ w + np.sum((prices - self.prices) ** 2 / self.curvature) / 2)
        gradient = program.slope(w) - program.adjoint(alpha) - prices
        return float(value) + program.penalty(w), gradient * self.scale
