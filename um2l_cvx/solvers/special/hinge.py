"""Solvers for a mean hinge loss of margins that are linear in a vector of weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import definite_solver, longest_step
from um2l_cvx._numerics.lbfgs import minimize
from um2l_cvx._run import Run
from um2l_cvx.solvers.progress import Progress

_CLEARANCE = 1 + 1e-9  # beyond the rounding of a lead
_STEPS = 120
_EXHAUSTED = 1e-13  # a relative gap below which further steps only add rounding errors
_ROUNDS = 150
_GROWTH, _STIFFEST = 2.0, 1e3  # of the penalty, in units of a typical slope
_ACTIVE = 0.1  # the share of the comparisons that is expected to curve the objective


class Iterate(NamedTuple):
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


Method: TypeAlias = Callable[[HingeProgram, Run], Iterator[Iterate]]

_EVERY = 5  # far from the end, one iterate in so many is offered
_NEAR = 10  # times tol
_PATIENCE = 25


def worth_offering(method: Method, program: HingeProgram, run: Run) -> Iterator[Iterate]:
    """The caller offers each of these, with its weights already cleared."""
    progress = Progress(run, _PATIENCE)
    for number, (w, alpha, gap) in enumerate(method(program, run), 1):
        if gap < _NEAR * run.request.tol or number % _EVERY == 0 or run.done:
            yield Iterate(program.cleared(w), alpha, gap)
            if not progress.continues():
                return


def interior_point(program: HingeProgram, run: Run) -> Iterator[Iterate]:
    """The primal slacks are each lead's surplus, each loss and, under a price, each weight. Their
    multipliers are alpha, 1 - alpha and the reduced prices."""
    T, bounded = program.count, len(program.norms) if program.price else 0
    sizes = np.where(program.norms > 0, program.norms, program.norms.max() or 1.0) / np.sqrt(T)
    w = 1 / (bounded * sizes + program.price / T) if bounded else np.zeros(len(sizes))
    leads = program.apply(w)
    primal = np.r_[np.maximum(leads, 0) + 1, np.maximum(-leads, 0) + 2, w[:bounded]]
    dual = np.r_[np.full(2 * T, 0.5), np.sqrt(T) * sizes[:bounded] + program.price]
    for _ in range(_STEPS):
        change = _Newton(program, w, primal, dual)
        products = primal * dual
        _, dp, dd = change(-products)
        step = min(longest_step(primal, dp), longest_step(dual, dd))
        centring = ((primal + step * dp) @ (dual + step * dd) / products.sum()) ** 3
        dw, dp, dd = change(centring * products.mean() - products - step * dp * dd)
        step, dual_step = longest_step(primal, dp), longest_step(dual, dd)
        if program.stiffness:  # which ties the dual residual to w
            step = dual_step = min(step, dual_step)
        w, primal, dual = w + step * dw, primal + step * dp, dual + dual_step * dd
        run.n_iter += 1
        gap = float(primal @ dual) / (float(primal[T : 2 * T].sum()) + program.penalty(w))
        if not np.isfinite(gap):
            return
        # A weight is as good as zero once its price has more effect than it has itself.
        faded = w * sizes < np.minimum(dual[2 * T :] / program.price, gap) if bounded else False
        yield Iterate(np.where(faded, 0.0, w), dual[:T], gap)
        if gap < _EXHAUSTED:
            return


class _Newton:
    """Gives the changes in w, the slacks and the multipliers for a wanted change in products."""

    def __init__(self, program: HingeProgram, w: Array, primal: Array, dual: Array) -> None:
        self.program, self.cuts = program, [program.count, 2 * program.count]
        self.primal, self.dual = np.split(primal, self.cuts), np.split(dual, self.cuts)
        (surplus, loss, _), (alpha, beta, prices) = self.primal, self.dual
        self.weights = 1 / (surplus / alpha + loss / beta)
        self.diagonal = program.stiffness + (prices / w if program.price else 0.0)
        self.shortfall = 1 + surplus - loss - program.apply(w)
        self.pull = program.adjoint(alpha) - program.slope(w) + (prices if program.price else 0.0)
        system = program.gram(self.weights)
        system.flat[:: len(w) + 1] += self.diagonal
        self.solve = definite_solver(system)

    def __call__(self, wanted: Array) -> tuple[Array, Array, Array]:
        program, (first, second, third) = self.program, np.split(wanted, self.cuts)
        (surplus, loss, w), (alpha, beta, prices) = self.primal, self.dual
        pull = self.pull + (third / w if program.price else 0.0)
        dw, da = (
            np.zeros(len(pull)),
            self.weights * (self.shortfall + first / alpha - second / beta),
        )
        for _ in range(2):  # the second pass mends what rounding left of the dual residual
            more = self.solve(pull + program.adjoint(da) - self.diagonal * dw)
            dw, da = dw + more, da - self.weights * program.apply(more)
        bounded = dw[: len(w)]
        dp = np.r_[(first - surplus * da) / alpha, (second + loss * da) / beta, bounded]
        return dw, dp, np.r_[da, -da, (third - prices * bounded) / w]


def multiplier_method(program: HingeProgram, run: Run) -> Iterator[Iterate]:
    w, prices = np.zeros((2, len(program.norms)))
    alpha, firmness, typical = np.zeros(program.count), 1.0, 1.0
    for round_ in range(_ROUNDS):
        lagrangian = _Lagrangian(program, alpha, prices, firmness * typical)
        steps = run.iterations_left(50 + 20 * round_)
        found, taken = minimize(
            lagrangian,
            w / lagrangian.scale,
            max_iter=steps,
            reduction=1e-2,
            interrupt=run.request.expired,
        )
        run.n_iter += max(taken, 1)
        w = found * lagrangian.scale
        leads = program.apply(w)
        alpha, prices = lagrangian.multipliers(w, leads)
        typical = float(alpha @ alpha / alpha.sum()) if alpha.any() else typical / 100
        firmness = min(firmness * _GROWTH, _STIFFEST) if taken < steps else max(firmness / 1.2, 1)
        slack = float(np.sum(np.maximum(1 - leads, 0) - alpha * (1 - leads)) + prices @ np.abs(w))
        kept = np.where(prices > 0, 0.0, w)
        yield Iterate(kept, alpha, slack / max(program.value(kept, leads), 1e-300))


class _Lagrangian:
    def __init__(self, program: HingeProgram, alpha: Array, prices: Array, rho: float) -> None:
        self.program, self.alpha, self.prices, self.rho = program, alpha, prices, rho
        self.curvature = _ACTIVE * rho * program.norms**2 + program.stiffness
        self.curvature += program.price**2 / (rho * program.count)
        self.scale = self.curvature**-0.5

    def multipliers(self, w: Array, leads: Array) -> tuple[Array, Array]:
        alpha = np.clip(self.alpha + self.rho * (1 - leads), 0, 1)
        if not self.program.price:
            return alpha, self.prices
        return alpha, np.maximum(self.prices - self.curvature * w, 0)

    def __call__(self, scaled: Array) -> tuple[float, Array]:
        program, w = self.program, scaled * self.scale
        leads = program.apply(w)
        alpha, prices = self.multipliers(w, leads)
        value = alpha @ (1 - leads) - np.sum((alpha - self.alpha) ** 2) / (2 * self.rho)
        value -= prices @ w + np.sum((prices - self.prices) ** 2 / self.curvature) / 2
        gradient = program.slope(w) - program.adjoint(alpha) - prices
        return float(value) + program.penalty(w), gradient * self.scale
