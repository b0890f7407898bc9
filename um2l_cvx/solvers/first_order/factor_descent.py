"""The factored method's iterate, and preconditioned L-BFGS on a smoothed objective."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from um2l_cvx._base.types import Array, BoolArray, IntArray, Multipliers, Witness
from um2l_cvx._base.workers import announce, in_turn
from um2l_cvx._numerics.linalg import consecutive, quadratic_forms
from um2l_cvx._numerics.pairs import PairOperator
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.solvers.first_order.initialisation import thin_start
from um2l_cvx.solvers.first_order.penalties import Reward, SmoothPenalty, SmoothSum, smooth_penalty
from um2l_cvx.solvers.presolve.frames import Framed
from um2l_cvx.solvers.rounds import MethodOfMultipliers

_SAMPLE = 4000  # pairs that are enough to estimate a preconditioner
_SQUEEZED = 1e-2  # a column goes once its weight is this small beside the slack along it
_NEW_COLUMN = 0.3  # a new column starts this share of the way to its best size
_LEAST_GROWTH = 4  # columns that a factor may gain in a stage, or its rank if that is more
_REWARD = 0.1  # the share of the gap that is given up for strictly feasible multipliers
_LEAST_PENALTY_WIDTH = 0.01  # a penalty is smoothed at least this widely, however sharp the loss


@dataclass(frozen=True, eq=False)
class Curvature:
    """Near a metric M, the loss changes by about -<S, D> + sum_p weights_p (z_p' D z_p)² / 2."""

    S: Array
    differences: Array  # (d, P): the z_p
    weights: Array

    @classmethod
    def sampled(cls, S: Array, operator: PairOperator, weights: Array) -> "Curvature":
        if len(weights) <= _SAMPLE:
            return cls(S, operator.differences(), weights)
        which, multiples = systematic_sample(weights, _SAMPLE)
        return cls(S, operator.differences(which), weights[which] * multiples)


def systematic_sample(weights: Array, size: int) -> tuple[IntArray, Array]:
    """Positions drawn in proportion to the weights, and the multiples that make sums unbiased."""
    mass = np.cumsum(weights)
    step = mass[-1] / size
    which = np.unique(np.searchsorted(mass, (np.arange(size) + 0.5) * step))
    return which, np.maximum(step / np.maximum(weights[which], 1e-300), 1)


class LossTerm(Protocol):
    """The weighted, smoothed loss as a function of the factors."""

    def __call__(self, factors: list[Array]) -> tuple[float, list[Array]]:
        """The value, and the gradient in each factor."""

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        """The value, and a local model for each metric."""


@dataclass(frozen=True, eq=False)
class Scaled:
    """L = axes (scale * Y): variables Y in which the Hessian is roughly the identity."""

    axes: Array
    scale: Array
    start: Array
    fresh: BoolArray  # the columns of start that are new
    slack: Array  # the dual slack, which these axes make diagonal


def minimise_stage(
    iterate: "Iterate",
    loss: LossTerm,
    method: MethodOfMultipliers,
    hessian_root: Callable[[list[Scaled]], Array | None] | None = None,
) -> list[Array]:
    """New factors, of a rank adapted to the slack.

    ``hessian_root`` may give a triangular factor of the Hessian, to precondition further.
    """
    factors, penalties = iterate.factors, iterate.penalties
    before, models = loss.curvature(factors)
    before += sum(penalty(L)[0] for penalty, L in zip(penalties, factors, strict=True))
    precondition = _precondition_diagonal if iterate.diagonal else _precondition
    metrics = in_turn(zip(factors, penalties, models, strict=True))
    scaled = [precondition(*parts, iterate.rank) for parts in metrics]
    pieces = list(zip(scaled, consecutive(each.start.size for each in scaled), strict=True))
    scale = np.concatenate([each.scale.ravel() for each in scaled])

    def unpack(y: Array) -> list[Array]:
        y = y * scale
        return [each.axes @ y[part].reshape(each.start.shape) for each, part in pieces]

    def function(y: Array) -> tuple[float, Array]:
        trial = unpack(y)
        value, gradients = loss(trial)
        flat = np.empty(len(y))
        for k, (each, part) in enumerate(pieces):
            cost, gradient = penalties[k](trial[k])
            value += cost
            flat[part] = (each.axes.T @ (gradient + gradients[k])).ravel()
        return value, flat * scale

    start = np.concatenate([each.start.ravel() for each in scaled]) / np.where(scale, scale, 1)
    fresh = np.concatenate([np.tile(each.fresh, len(each.start)) for each in scaled])
    for count in range(12 if fresh.any() else 0):  # new columns must not make matters worse
        if function(start)[0] <= before + 1e-12 * abs(before):
            break
        start[fresh] *= 0.2 ** max(count - 2, 1)
    root = hessian_root(scaled) if hessian_root and start.size else None
    if root is None:
        return unpack(method.minimise(function, start))

    def whitened(u: Array) -> tuple[float, Array]:
        value, gradient = function(start + blas.dtrsv(root, u))
        return value, blas.dtrsv(root, gradient, trans=1)

    return unpack(start + blas.dtrsv(root, method.minimise(whitened, 0 * start)))


def _precondition(L: Array, penalty: SmoothPenalty, local: Curvature, most: int | None) -> Scaled:
    """Adapt the rank of L, and precondition it.

    In L the Hessian is about 4 C ⊗ L'CL + 2 Z ⊗ I, with C the scatter of the pairs that have
    curvature and Z the gradient in M, which is the dual slack. One change of basis on each side
    makes both terms diagonal.
    """
    d = len(L)
    if d == 0:
        empty = np.zeros((0, 0))
        return Scaled(empty, empty, empty, np.zeros(0, dtype=bool), np.zeros(0))
    Z = penalty.gradient(L) - local.S
    c = penalty.row_curvature(L)
    V, h = local.differences, local.weights
    W = V * np.sqrt(h)
    C = W @ W.T / np.sqrt(h.sum() or 1.0)
    normals = penalty.normals(L)
    ridge = 1e-9 * np.diag(C) + (0 if c is None else np.sqrt(c))
    ridge += sum(np.linalg.norm(A, axis=1) for A in normals)
    C[np.diag_indices(d)] += np.where(ridge > 0, ridge, max(ridge.max(), 1e-12))
    R = np.linalg.cholesky(C)
    whiten = lapack.dtrtri(R, lower=True)[0].T
    slack, turn = np.linalg.eigh(whiten.T @ Z @ whiten)
    axes = whiten @ turn
    along = axes.T @ V
    Y = _drop_columns(turn.T @ (R.T @ L), slack)
    directions, slopes = _descent_directions(Y, slack)
    if most is not None:
        Y = Y[:, -most:]
        directions, slopes = directions[:, : most - Y.shape[1]], slopes[: most - Y.shape[1]]
    if slopes.size:
        curvature = np.maximum(((directions.T @ along) ** 2) ** 2 @ h, 1.0)
        curvature += sum(quadratic_forms((axes @ directions).T, A) ** 2 for A in normals)
        Y = np.column_stack([Y, directions * np.sqrt(-_NEW_COLUMN * slopes / curvature)])
    L = axes @ Y
    weights = 4 * h * (Y.T @ along) ** 2
    diagonal = np.square(along, out=along) @ weights.T
    if c is not None:
        diagonal += np.outer(c @ axes**2, (L**2).sum(axis=0))
        diagonal += np.outer((axes**2).sum(axis=0), c @ L**2)
    for A in normals:
        diagonal += 4 * (axes.T @ A @ L) ** 2
    diagonal += 3 * np.abs(slack)[:, None]
    diagonal += 1e-9 * diagonal.max(initial=0) + 1e-300
    return Scaled(axes, diagonal**-0.5, Y, np.arange(Y.shape[1]) >= Y.shape[1] - slopes.size, slack)


def _precondition_diagonal(
    L: Array, penalty: SmoothPenalty, local: Curvature, most: int | None
) -> Scaled:
    """The same for L = diag(l). Off the diagonal the scale is zero, so nothing moves there."""
    weights, c = L.diagonal() ** 2, penalty.row_curvature(L)
    slack = penalty.gradient(L).diagonal() - local.S.diagonal()
    curvature = local.differences**4 @ local.weights + (0 if c is None else c) + 1e-300
    curvature += sum(A.diagonal() ** 2 for A in penalty.normals(L))
    weights[weights * curvature <= 1e-12 * slack] = 0
    fresh = (slack < 0) & (weights * curvature < -1e-3 * slack)  # stuck at a saddle
    if most is not None:
        gains = np.where(fresh & (weights == 0), slack**2 / curvature, 0)
        room = max(most - np.count_nonzero(weights), 0)
        fresh &= (weights > 0) | np.isin(np.arange(len(L)), np.argsort(-gains)[:room])
    stiffness = np.maximum(curvature, 1e-12 * curvature.max(initial=0))
    start = np.where(fresh, -_NEW_COLUMN * slack / stiffness, weights)
    scale = (4 * start * curvature + 3 * np.abs(slack) + 1e-300) ** -0.5 * (start > 0)
    fresh &= weights == 0
    return Scaled(np.eye(len(L)), np.diag(scale), np.diag(np.sqrt(start)), fresh, slack)


def _drop_columns(Y: Array, slack: Array) -> Array:
    """Orthogonal columns for Y Y', without those that a positive slack has squeezed out."""
    weights, vectors = np.linalg.eigh(Y.T @ Y)
    Y = Y @ vectors
    squeezed = weights**2 <= _SQUEEZED * (slack @ Y**2)
    return Y[:, (weights > 1e-14 * weights.max(initial=0)) & ~squeezed]


def _descent_directions(Y: Array, slack: Array) -> tuple[Array, Array]:
    """Directions outside Y in which the slack is negative, and the slack there.

    A factor has no gradient towards them, so without a new column it would stall at a saddle.
    """
    rank = Y.shape[1]
    if slack[0] >= 0 or rank == len(Y):
        return Y[:, :0], slack[:0]
    # Take the part of diag(slack) outside Y, and put a positive multiple of I inside.
    Q = np.linalg.qr(Y)[0]
    P = slack[:, None] * Q
    inside = Q.T @ P
    inside.flat[:: rank + 1] -= slack[0]
    half = (Q @ inside / 2 - P) @ Q.T
    most = min(max(_LEAST_GROWTH, rank), len(Y) - rank)
    values, vectors, found, *_ = lapack.dsyevr(half + half.T + np.diag(slack), range="I", iu=most)
    new = np.flatnonzero(values[:found] < 0)
    return vectors[:, new], values[new]


class Iterate:
    """A factor for each metric in its frame, from the best point of the run if it has one."""

    def __init__(self, problem: MarginProblem, run: Run) -> None:
        self.problem, self.run, self.margins = problem, run, problem.margins
        announce("preparing coordinates")
        self.framed = Framed(self.margins)
        self.frames, self.natural = self.framed.frames, self.framed.natural
        self.points = self.framed.coordinates
        both = zip(self.frames, self.natural, strict=True)
        self.penalties = [smooth_penalty(frame.penalty, L) for frame, L in both]
        self._rewards = {k: Reward(L) for k, L in enumerate(self.natural) if self._is_free(k)}
        for k, reward in self._rewards.items():
            self.penalties[k] = SmoothSum([self.penalties[k], reward])
        self.given = run.request.multipliers or run.multipliers
        witnesses = self.margins.witnesses(self.given)
        for frame, penalty, witness in zip(self.frames, self.penalties, witnesses, strict=True):
            penalty.adopt(frame.restrict_witness(witness))
        self.diagonal, self.rank = self.margins.support.diagonal, self.margins.rank
        self.factors = self.best_factors()

    def _is_free(self, k: int) -> bool:
        """Whether this metric has no penalty, in a problem whose bound can close."""
        parts, constraints = self.margins.penalties[k].parts, self.margins.constraints(k)
        is_nil = sum(part.is_nil for part in parts) == len(parts) - len(constraints) > 0
        return is_nil and self.problem.is_convex and not self.frames[k].is_partial

    def best_factors(self) -> list[Array]:
        """Those of the best point so far; before there is one, a start."""
        if math.isfinite(self.run.objective):
            best = self.problem.stack(self.run.x)
            return [self.framed.factor(k, M) for k, M in in_turn(enumerate(best))]
        least = self.margins.minimisers()
        lowest = [self.framed.factor(k, M) for k, M in in_turn(enumerate(least))]
        if not lowest[0].any():
            thin = thin_start(self.margins, self.points[0], lambda L: self.penalties[0](L)[0])
            lowest[0] = lowest[0] if thin is None else thin
        return [L if L.any() else N for L, N in zip(lowest, self.natural, strict=True)]

    def lift(self, factors: list[Array]) -> Array:
        """The (K, d, d) metrics for these factors."""
        each = zip(self.frames, self.penalties, factors, strict=True)
        metrics = np.stack([frame.lift(penalty.normalise(L)) for frame, penalty, L in each])
        return self.framed.complete(metrics)

    def witnesses(self, factors: list[Array]) -> list[Witness]:
        return [penalty.witness(L) for penalty, L in zip(self.penalties, factors, strict=True)]

    def lift_witnesses(self, witnesses: Sequence[Witness]) -> Multipliers:
        both = zip(self.frames, witnesses, strict=False)
        return self.margins.pack_witnesses([frame.lift_witness(each) for frame, each in both])

    def tighten(self, rho: float, objective: float) -> None:
        objective = objective if math.isfinite(objective) else self.framed.loss_at_zero
        for reward in self._rewards.values():
            reward.share = _REWARD * min(self.run.gap, 1) / len(self._rewards)
        for penalty, L in zip(self.penalties, self.factors, strict=True):
            penalty.tighten(L, max(rho, _LEAST_PENALTY_WIDTH), objective)

    def accept(self, factors: list[Array]) -> None:
        """Move to these factors, and move the penalties' multipliers with them."""
        self.factors = factors
        for penalty, L in zip(self.penalties, factors, strict=True):
            penalty.advance(L)
