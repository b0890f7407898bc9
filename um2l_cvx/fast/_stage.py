"""One stage of the factored method: L-BFGS on the smoothed objective over a working set."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._lbfgs import minimize
from um2l_cvx._linalg import consecutive
from um2l_cvx._typing import Array, BoolArray
from um2l_cvx.fast._smoothing import SmoothLoss, SmoothPenalty
from um2l_cvx.problems._comparisons import Rows
from um2l_cvx.problems._losses import Loss
from um2l_cvx.problems._pairs import PairOperator, squared_norms


S = dict(drop=1e-2, mem=20, z=2.0, new=0.3, cr=1e-9)


class WorkingSet:
    """Some rows of a problem, as a function of the factors L_k in their frames."""

    def __init__(self, rows: Rows, points: list[Array]) -> None:
        self.rows = rows
        self.operators = [PairOperator(X, p) for X, p in zip(points, rows.pairs, strict=True)]
        self.matrix, self.adjoint = rows.matrix, rows.matrix.T
        self.magnitudes = self.matrix.copy()
        self.magnitudes.data = np.abs(self.matrix.data)

    def loss(self, loss: Loss, shortfall: Array) -> float:
        """The exact loss of these rows: that of the worst in each group."""
        starts = np.flatnonzero(np.diff(self.rows.group, prepend=-1))
        return loss.total(np.maximum.reduceat(shortfall, starts)) if len(starts) else 0.0

    def distances(self, factors: list[Array]) -> Array:
        both = zip(self.operators, factors, strict=True)
        return np.concatenate([squared_norms(operator.project(L)) for operator, L in both])


@dataclass(frozen=True, eq=False)
class _Chart:
    """L = axes (scale * Y): variables Y in which the Hessian is roughly the identity."""

    axes: Array
    scale: Array
    start: Array
    fresh: int = 0  # the last columns of start are new

    def fresh_entries(self) -> BoolArray:
        rows, columns = self.start.shape
        return np.tile(np.arange(columns) >= columns - self.fresh, rows)


class Stage:
    def __init__(
        self, working: WorkingSet, loss: SmoothLoss, weight: float, penalties: list[SmoothPenalty]
    ) -> None:
        self.working, self.loss, self.weight, self.penalties = working, loss, weight, penalties

    def evaluate(self, factors: list[Array]) -> tuple[float, list[Array]]:
        """The smoothed objective, and its gradient in each factor."""
        working = self.working
        projections = [op.project(L) for op, L in zip(working.operators, factors, strict=True)]
        distances = np.concatenate([squared_norms(E) for E in projections])
        value, beta = self.loss(1 - working.matrix @ distances)
        value *= self.weight
        pulls = working.rows.split(working.adjoint @ beta)
        gradients = []
        for k, L in enumerate(factors):
            cost, gradient = self.penalties[k](L)
            gradient -= 2 * self.weight * working.operators[k].pull_back(projections[k], pulls[k])
            value += cost
            gradients.append(gradient)
        return value, gradients

    def descend(
        self, factors: list[Array], *, max_iter: int, reduction: float, stop: Callable[[], bool]
    ) -> tuple[list[Array], int]:
        value, charts = self._charts(factors)
        parts = consecutive(chart.start.size for chart in charts)
        scale = np.concatenate([chart.scale.ravel() for chart in charts])

        def unpack(y: Array) -> list[Array]:
            y = y * scale
            return [
                c.axes @ y[p].reshape(c.start.shape) for c, p in zip(charts, parts, strict=True)
            ]

        def function(y: Array) -> tuple[float, Array]:
            value, gradients = self.evaluate(unpack(y))
            turned = [(c.axes.T @ G).ravel() for c, G in zip(charts, gradients, strict=True)]
            return value, np.concatenate(turned) * scale

        start = np.concatenate([chart.start.ravel() for chart in charts]) / scale
        fresh = np.concatenate([chart.fresh_entries() for chart in charts])
        for _ in range(8 if fresh.any() else 0):  # new columns must not make matters worse
            if function(start)[0] <= value + 1e-12 * abs(value):
                break
            start[fresh] *= 0.2
        y, steps = minimize(
            function, start, max_iter=max_iter, reduction=reduction, interrupt=stop, memory=S["mem"]
        )
        return unpack(y), steps

    def _charts(self, factors: list[Array]) -> tuple[float, list[_Chart]]:
        """The smoothed objective at the factors, and a chart around each."""
        working = self.working
        value, beta = self.loss(1 - working.matrix @ working.distances(factors))
        costs = (penalty(L)[0] for penalty, L in zip(self.penalties, factors, strict=True))
        pulls = working.rows.split(self.weight * (working.adjoint @ beta))
        stiffness = working.rows.split(
            self.weight * (working.magnitudes.T @ self.loss.curvature(beta))
        )
        return self.weight * value + sum(costs), [
            _chart(*each)
            for each in zip(
                factors, working.operators, self.penalties, pulls, stiffness, strict=True
            )
        ]


def _chart(
    L: Array, operator: PairOperator, penalty: SmoothPenalty, pull: Array, h: Array
) -> _Chart:
    """Adapt the rank of L, and precondition it.

    In L the Hessian is about 4 C ⊗ L'CL + 2 Z ⊗ I, with C the scatter of the pairs that have
    curvature and Z the gradient in M, which is the dual slack. One change of basis on each side
    makes both terms diagonal.
    """
    d = len(L)
    if d == 0:
        return _Chart(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0)))
    Z = penalty.gradient(L) - operator.scatter(pull)
    c = penalty.row_curvature(L)
    V, h = _sample(operator, h)
    C = (V * h) @ V.T / np.sqrt(h.sum() or 1.0)
    ridge = S["cr"] * np.diag(C) + (0 if c is None else np.sqrt(c))
    C[np.diag_indices(d)] += np.where(ridge > 0, ridge, max(ridge.max(), 1e-12))
    R = np.linalg.cholesky(C)
    whiten = lapack.dtrtri(R, lower=True)[0].T
    slack, turn = np.linalg.eigh(whiten.T @ Z @ whiten)
    axes = whiten @ turn
    along = axes.T @ V
    Y = _drop_columns(turn.T @ (R.T @ L), slack)
    directions, slopes = _descent_directions(Y, slack)
    if slopes.size:
        curvature = np.maximum(((directions.T @ along) ** 2) ** 2 @ h, 1.0)
        Y = np.column_stack([Y, directions * np.sqrt(-S["new"] * slopes / curvature)])
    L = axes @ Y
    diagonal = 4 * (along**2 * h) @ ((Y.T @ along) ** 2).T
    if c is not None:
        diagonal += np.outer(c @ axes**2, (L**2).sum(axis=0))
        diagonal += np.outer((axes**2).sum(axis=0), c @ L**2)
    diagonal += S["z"] * np.abs(slack)[:, None]
    diagonal += 1e-9 * diagonal.max(initial=0) + 1e-300
    return _Chart(axes, diagonal**-0.5, Y, slopes.size)


def _sample(operator: PairOperator, h: Array, size: int = 6000) -> tuple[Array, Array]:
    """At most ``size`` differences, with weights whose sums estimate those under h."""
    if len(h) <= size:
        return operator.differences(), h
    mass = np.cumsum(h)
    draws = np.searchsorted(mass, (np.arange(size) + 0.5) * (mass[-1] / size))
    which, counts = np.unique(draws, return_counts=True)
    return operator.differences(which), counts * (mass[-1] / size)


def _drop_columns(Y: Array, slack: Array) -> Array:
    """Orthogonal columns for Y Y', without those that a positive slack has squeezed out."""
    weights, vectors = np.linalg.eigh(Y.T @ Y)
    Y = Y @ vectors
    squeezed = weights**2 <= S["drop"] * (slack @ Y**2)
    return Y[:, (weights > 1e-14 * weights.max(initial=0)) & ~squeezed]


def _descent_directions(Y: Array, slack: Array) -> tuple[Array, Array]:
    """Directions outside Y in which the slack is negative, and the slack there.

    A factor has no gradient towards them, so without a new column it would stall at a saddle.
    """
    rank = Y.shape[1]
    if slack[0] >= 0 or rank == len(Y):
        return Y[:, :0], slack[:0]
    others = np.linalg.qr(Y, mode="complete")[0][:, rank:]
    values, vectors = np.linalg.eigh((others.T * slack) @ others)
    new = np.flatnonzero(values < 0)[: max(4, rank)]
    return others @ vectors[:, new], values[new]
