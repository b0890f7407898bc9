"""Starts for a non-convex UM²L problem: anneal a soft minimum and maximum over the metrics.

Majorisation from a random point tends to collapse to K equal metrics. A soft selection lets the
metrics share each pair at first, and hardens as they specialise.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.lbfgs import minimize
from um2l_cvx._numerics.linalg import consecutive
from um2l_cvx._run import Request, Run
from um2l_cvx.problems.loss import LOSSES, Loss
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.first_order.factor_descent import Iterate, minimise_stage
from um2l_cvx.solvers.first_order.soft_minimum import TableLoss, is_crowded
from um2l_cvx.solvers.presolve.frames import Framed
from um2l_cvx.solvers.registry import lacks
from um2l_cvx.solvers.rounds import MethodOfMultipliers

TEMPERATURES = (1.0, 0.3, 0.05)
_COOLING, _COOLING_STEPS = (0.3, 0.1, 0.03, 0.01, 0.003), 15
_MANY_ROWS = 10_000  # triplets times metrics, from which a round of the outer loop is dear
_TINY, _DRAWS, _QUICK = 100, 16, 30  # triplets up to which so many draws take so many steps
_COLD = (0.05,)
_MAX_DISTANCES = 1_000_000  # pairs times metrics; a larger problem is annealed on a sample


def sampled_share(problem: UM2LProblem) -> float:
    """Below 1 for a large problem."""
    return _MAX_DISTANCES / (len(problem.listed.pairs) * problem.n_metrics)


def anneal(
    problem: UM2LProblem, rng: np.random.Generator, request: Request, around: Array | None = None
) -> Array:
    """A start from random metrics, or from a perturbation of ``around``."""
    if not request.expired() or sampled_share(problem) >= 1:
        with request.or_abandoned():
            return _annealed(problem, rng, request, around)
    return problem.start() if around is None else around


def _annealed(
    problem: UM2LProblem, rng: np.random.Generator, request: Request, around: Array | None
) -> Array:
    """A tiny problem has many local optima and cheap steps. It also tries quick draws that start
    cold, since every draw that starts hot tends to end alike."""
    centre = problem.margins.minimisers() if around is None else around
    soft = SoftObjective(problem, rng)
    steps = 100 if soft.work < 5e7 else 50 if soft.work < 1e9 else 20
    is_tiny = around is None and problem.listed.count <= _TINY and soft.work < 1e5
    found = []
    for temperatures, most in [(TEMPERATURES, steps), *[(_COLD, _QUICK)] * _DRAWS * is_tiny]:
        y = soft.draw(centre, rng)
        for temperature in temperatures if y.size else ():
            soft.loss.rho = temperature * problem.margins.fit.unit
            y += 0.02 * np.sqrt(np.mean(y**2)) * rng.normal(size=y.size)  # parts merged metrics
            y, _ = minimize(soft, y, max_iter=most, reduction=1e-3, interrupt=request.expired)
        metrics = [frame.lift(L) for frame, L in zip(soft.frames, soft.factors(y)[0], strict=True)]
        found.append(problem.make_feasible(np.stack(metrics)))
    return min(found, key=problem.value) if is_tiny else found[0]


def is_worth_cooling(problem: UM2LProblem, request: Request) -> bool:
    """An annealed start is, if it saw only a sample. A given one is, if rounds are dear and it is
    not a solution with its multipliers."""
    is_dear = problem.listed.count * problem.n_metrics >= _MANY_ROWS and not request.multipliers
    is_worth = sampled_share(problem) < 1 if request.init is None else is_dear
    return is_worth and lacks("first_order", problem) is None


def cool(problem: UM2LProblem, run: Run) -> tuple[Array, Multipliers | None]:
    """From the point of a run on the subproblem that touches there: a point at which the
    assignments have settled softly, and perhaps multipliers for the next subproblem.

    The outer loop moves the assignments once a round, and this at every preconditioned step.
    """
    iterate, fit = Iterate(cast(UM2LProblem, run.problem), run), problem.margins.fit
    loss = TableLoss(problem.listed, fit, iterate.points, single=True)
    method = MethodOfMultipliers(run, steps=_COOLING_STEPS, is_single=True)
    for temperature in _COOLING:
        if run.request.expired() or temperature < min(5 * run.request.tol, _COOLING[0]):
            break
        loss.rho = temperature * fit.unit
        iterate.tighten(temperature, run.objective)
        iterate.accept(minimise_stage(iterate, loss, method))
    x, factors = problem.make_feasible(iterate.lift(iterate.factors)), iterate.factors
    if not is_crowded(iterate.margins, run.request.tol / 2):
        return x, None
    return x, {**loss.multipliers(factors), **iterate.lift_witnesses(iterate.witnesses(factors))}


class SoftObjective:
    """The objective with soft selections and a smooth loss, in whitened factors."""

    def __init__(self, problem: UM2LProblem, rng: np.random.Generator) -> None:
        """A large problem is cut down to the triplets of a sample of anchors."""
        margins, listed = problem.margins, problem.listed
        self.framed = framed = Framed(margins)
        self.frames, self.natural = framed.frames, framed.natural
        self.fixes_trace = [margins.fixes_trace(k) for k in range(problem.n_metrics)]
        free = np.eye if margins.support.diagonal else lambda size: np.ones((size, size))
        self.free = np.concatenate([free(frame.size).ravel() for frame in self.frames])
        share = sampled_share(problem)
        chosen = (rng.random(len(problem.X)) < share)[problem.triplets[:, 0]]
        which = np.flatnonzero(chosen) if chosen.any() else np.arange(listed.count)
        which = which[np.lexsort(problem.triplets[which].T)]  # the same sums in any given order
        used, position = np.unique(
            np.r_[listed.near.pair[which], listed.far.pair[which]], return_inverse=True
        )
        near, far = (
            _subset(side, which, pair)
            for side, pair in zip((listed.near, listed.far), np.split(position, 2), strict=True)
        )
        fit = replace(margins.fit, scale=margins.fit.scale * listed.count / len(which))
        if fit.loss == LOSSES["hinge"] or not overrides(fit.loss, Loss, "gradient"):
            fit = replace(fit, loss=LOSSES["smooth_hinge"])
        sample = Listed(listed.pairs[used], near, far, problem.n_metrics)
        self.loss = TableLoss(sample, fit.of(which), framed.coordinates, single=share < 1)
        self.work = len(used) * sum(W.size for W in self.natural)

    def draw(self, centre: Array, rng: np.random.Generator) -> Array:
        """Random variables, near each metric of ``centre`` that is not zero."""
        variables = []
        for k, natural in in_turn(enumerate(self.natural)):
            size = len(natural)
            noise = rng.normal(size=natural.shape) / np.sqrt(max(size, 1))
            if (L := self.framed.factor(k, centre[k])).any():
                given = np.pad(np.linalg.solve(natural, L), ((0, 0), (0, size - L.shape[1])))
                noise = given + 0.3 * noise * np.sqrt(max((given**2).sum() / size, 0.1))
            variables.append(noise.ravel())
        return np.concatenate(variables)

    def factors(self, y: Array) -> tuple[list[Array], list[float]]:
        """The factors in their frames, and what each was divided by to get a unit trace."""
        y, parts = y * self.free, consecutive(W.size for W in self.natural)
        raw = [W @ y[part].reshape(W.shape) for W, part in zip(self.natural, parts, strict=True)]
        lengths = [
            float(np.linalg.norm(L)) if fixed else 1.0
            for fixed, L in zip(self.fixes_trace, raw, strict=True)
        ]
        return [L / length for L, length in zip(raw, lengths, strict=True)], lengths

    def __call__(self, y: Array) -> tuple[float, Array]:
        factors, lengths = self.factors(y)
        value, slopes = self.loss(factors)
        gradients = []
        for k, slope in enumerate(slopes):
            L, penalty = factors[k], self.frames[k].penalty
            N = L @ L.T
            value += penalty.value(N)
            G = slope + 2 * penalty.gradient(N) @ L
            if self.fixes_trace[k]:
                G = (G - np.vdot(G, L) * L) / lengths[k]
            gradients.append((self.natural[k].T @ G).ravel())
        return value, np.concatenate(gradients) * self.free


def _subset(side: Side, which: IntArray, pair: IntArray) -> Side:
    metric = None if side.metric is None else side.metric[which]
    weights = None if side.weights is None else side.weights[which]
    return Side(pair, side.extreme, metric, weights)
