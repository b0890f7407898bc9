"""One stage of the factored method: L-BFGS on the smoothed objective over a working set."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._lbfgs import minimize
from um2l_cvx._typing import Array
from um2l_cvx.fast._smoothing import SmoothLoss, SmoothPenalty
from um2l_cvx.problems._comparisons import Rows
from um2l_cvx.problems._pairs import PairOperator, squared_norms


class WorkingSet:
    """Some rows of a problem, as a function of the factors L_k in their frames."""

    def __init__(self, rows: Rows, points: list[Array]) -> None:
        self.rows = rows
        self.operators = [PairOperator(X, p) for X, p in zip(points, rows.pairs, strict=True)]
        self.matrix, self.adjoint = rows.matrix, rows.matrix.T
        self.magnitudes = self.matrix.copy()
        self.magnitudes.data = np.abs(self.matrix.data)

    def distances(self, factors: list[Array]) -> Array:
        both = zip(self.operators, factors, strict=True)
        return np.concatenate([squared_norms(operator.project(L)) for operator, L in both])


@dataclass(frozen=True, eq=False)
class _Chart:
    """L = axes (scale * Y): variables Y in which the Hessian is roughly the identity."""

    axes: Array
    scale: Array
    start: Array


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
        charts = self._charts(factors)
        ends = np.cumsum([chart.start.size for chart in charts])
        parts = [slice(end - c.start.size, end) for c, end in zip(charts, ends, strict=True)]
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
        y, steps = minimize(function, start, max_iter=max_iter, reduction=reduction, interrupt=stop)
        return unpack(y), steps

    def _charts(self, factors: list[Array]) -> list[_Chart]:
        working = self.working
        _, beta = self.loss(1 - working.matrix @ working.distances(factors))
        pulls = working.rows.split(self.weight * (working.adjoint @ beta))
        stiffness = working.rows.split(
            self.weight * (working.magnitudes.T @ self.loss.curvature(beta))
        )
        return [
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
    ridge = 1e-9 * np.diag(C) + (0 if c is None else np.sqrt(c))
    C[np.diag_indices(d)] += np.where(ridge > 0, ridge, max(ridge.max(), 1e-12))
    R = np.linalg.cholesky(C)
    whiten = lapack.dtrtri(R, lower=True)[0].T
    slack, turn = np.linalg.eigh(whiten.T @ Z @ whiten)
    axes = whiten @ turn
    Y = _adapt_rank(turn.T @ (R.T @ L), slack)
    L = axes @ Y
    along = axes.T @ V
    diagonal = 4 * (along**2 * h) @ ((Y.T @ along) ** 2).T
    if c is not None:
        diagonal += np.outer(c @ axes**2, (L**2).sum(axis=0))
        diagonal += np.outer((axes**2).sum(axis=0), c @ L**2)
    diagonal += 2 * np.abs(slack)[:, None]
    diagonal += 1e-9 * diagonal.max(initial=0) + 1e-300
    return _Chart(axes, diagonal**-0.5, Y)


def _sample(operator: PairOperator, h: Array, size: int = 6000) -> tuple[Array, Array]:
    """At most ``size`` differences, with weights whose sums estimate those under h."""
    if len(h) <= size:
        return operator.differences(), h
    mass = np.cumsum(h)
    draws = np.searchsorted(mass, (np.arange(size) + 0.5) * (mass[-1] / size))
    which, counts = np.unique(draws, return_counts=True)
    return operator.differences(which), counts * (mass[-1] / size)


def _adapt_rank(Y: Array, slack: Array) -> Array:
    """Orthogonal columns for Y Y', without those that the slack has squeezed out, and with a new
    one for each direction outside them in which the slack is negative: a factor would stall there.
    """
    weights, vectors = np.linalg.eigh(Y.T @ Y)
    Y = Y @ vectors
    pressure = slack @ Y**2 / np.maximum(weights, 1e-300)
    keep = (weights > 1e-14 * weights.max(initial=0)) & (weights > 1e-5 * pressure)
    Y, weights = Y[:, keep], weights[keep]
    if slack[0] >= 0 or Y.shape[1] == len(Y):
        return Y
    others = np.linalg.qr(Y, mode="complete")[0][:, Y.shape[1] :]
    values, vectors = np.linalg.eigh((others.T * slack) @ others)
    new = np.flatnonzero(values < 0)[: max(4, Y.shape[1])]
    return np.column_stack([Y, others @ vectors[:, new] * np.sqrt(-0.1 * values[new])])
