"""Starts for a non-convex UM²L problem: anneal a soft minimum and maximum over the metrics.

Majorisation from a random point tends to collapse to K equal metrics. A soft selection lets the
metrics share each pair at first, and hardens as they specialise.
"""

import numpy as np

from um2l_cvx._lbfgs import minimize
from um2l_cvx._linalg import gram_factor
from um2l_cvx._run import Request
from um2l_cvx._typing import Array, IntArray
from um2l_cvx.problems._comparisons import Side
from um2l_cvx.problems._losses import LOSSES
from um2l_cvx.problems._pairs import PairOperator, squared_norms
from um2l_cvx.problems._penalties import UnitTrace
from um2l_cvx.problems._um2l import UM2LProblem

TEMPERATURES = (1.0, 0.3, 0.05)
_MAX_DISTANCES = 300_000  # pairs times metrics; a larger problem is annealed on a sample


def anneal(
    problem: UM2LProblem, rng: np.random.Generator, request: Request, around: Array | None = None
) -> Array:
    """A start from random metrics, or from a perturbation of ``around``."""
    soft = SoftObjective(problem, rng)
    variables = []
    for k, (frame, natural) in enumerate(zip(soft.frames, soft.natural, strict=True)):
        noise = rng.normal(size=natural.shape) / np.sqrt(max(frame.size, 1))
        L = gram_factor(
            frame.penalty.minimiser(frame.size) if around is None else frame.restrict(around[k])
        )
        if L.size:
            given = np.pad(np.linalg.solve(natural, L), ((0, 0), (0, frame.size - L.shape[1])))
            noise = given + 0.3 * noise * np.sqrt(max((given**2).sum() / frame.size, 0.1))
        variables.append(noise.ravel())
    y = np.concatenate(variables)
    steps = 100 if soft.work < 5e7 else 30
    for temperature in TEMPERATURES if y.size else ():
        soft.temperature = temperature
        y += 0.02 * np.sqrt(np.mean(y**2)) * rng.normal(size=y.size)  # parts metrics that merged
        y, _ = minimize(soft, y, max_iter=steps, reduction=1e-3, interrupt=request.expired)
    metrics = [frame.lift(L) for frame, L in zip(soft.frames, soft.factors(y), strict=True)]
    return problem._repair(np.stack(metrics))


class SoftObjective:
    """The objective with soft selections and a smooth loss, in whitened factors."""

    def __init__(self, problem: UM2LProblem, rng: np.random.Generator) -> None:
        margins, listed = problem._margins, problem._listed
        self.frames, self.temperature = margins.frames, 1.0
        self.natural = [margins.natural_factor(k) for k in range(problem.n_metrics)]
        self.loss = margins.loss if margins.loss.q else LOSSES["smooth_hinge"]
        share = _MAX_DISTANCES / (len(listed.pairs) * problem.n_metrics)
        chosen = (rng.random(len(problem.X)) < share)[problem.triplets[:, 0]]
        which = np.flatnonzero(chosen) if chosen.any() else np.arange(listed.count)
        which = which[np.lexsort(problem.triplets[which].T)]  # the same sums in any given order
        used, position = np.unique(
            np.r_[listed.near.pair[which], listed.far.pair[which]], return_inverse=True
        )
        self.near, self.far = (
            _subset(side, which, pair)
            for side, pair in zip((listed.near, listed.far), np.split(position, 2), strict=True)
        )
        shared = {
            frame: PairOperator(margins.points.centred @ frame.basis, listed.pairs[used])
            for frame in set(self.frames)
        }
        self.operators = [shared[frame] for frame in self.frames]
        self.work = len(used) * sum(W.size for W in self.natural)

    def _raw_factors(self, y: Array) -> list[Array]:
        parts = np.split(y, np.cumsum([W.size for W in self.natural])[:-1])
        return [W @ part.reshape(W.shape) for W, part in zip(self.natural, parts, strict=True)]

    def factors(self, y: Array) -> list[Array]:
        return [
            L / np.linalg.norm(L) if isinstance(frame.penalty, UnitTrace) else L
            for frame, L in zip(self.frames, self._raw_factors(y), strict=True)
        ]

    def __call__(self, y: Array) -> tuple[float, Array]:
        factors = self.factors(y)
        projections = [op.project(L) for op, L in zip(self.operators, factors, strict=True)]
        distances = np.stack([squared_norms(E) for E in projections])
        softened = {
            extreme: _soft_extreme(distances, self.temperature * (-1 if extreme == "min" else 1))
            for extreme in {self.near.extreme, self.far.extreme} - {None}
        }
        near, far = (
            softened[side.extreme][0][side.pair] if side.extreme else side.values(distances)
            for side in (self.near, self.far)
        )
        value = self.loss.total(1 + near - far) / len(near)
        slope = self.loss.slope(1 + near - far) / len(near)
        pulls, P = np.zeros_like(distances), distances.shape[1]
        for side, signed in ((self.near, slope), (self.far, -slope)):
            if side.extreme:
                pulls += softened[side.extreme][1] * np.bincount(side.pair, signed, P)
            else:
                metric, weight = side.terms(np.arange(len(near)), side.pair)
                places = (metric * P + side.pair[:, None]).ravel()
                pulls += np.bincount(
                    places, (weight * signed[:, None]).ravel(), pulls.size
                ).reshape(-1, P)
        gradients = []
        for k, (L, frame) in enumerate(zip(factors, self.frames, strict=True)):
            N = L @ L.T
            value += frame.penalty.value(N)
            G = 2 * (
                self.operators[k].pull_back(projections[k], pulls[k])
                + frame.penalty.gradient(N) @ L
            )
            if isinstance(frame.penalty, UnitTrace):
                G = (G - np.vdot(G, L) * L) / np.linalg.norm(self._raw_factors(y)[k])
            gradients.append((self.natural[k].T @ G).ravel())
        return value, np.concatenate(gradients)


def _subset(side: Side, which: IntArray, pair: IntArray) -> Side:
    metric = None if side.metric is None else side.metric[which]
    weights = None if side.weights is None else side.weights[which]
    return Side(pair, side.extreme, metric, weights)


def _soft_extreme(distances: Array, temperature: float) -> tuple[Array, Array]:
    """temperature * log mean exp(d / temperature) over the metrics, and its gradient."""
    scaled = distances / temperature
    peak = scaled.max(axis=0)
    shares = np.exp(np.maximum(scaled - peak, -50))
    total = shares.sum(axis=0)
    return temperature * (peak + np.log(total / len(shares))), shares / total
