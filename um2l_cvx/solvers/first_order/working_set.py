"""The rows that matter, as a function of the factors L_k in their frames."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.pairs import Coordinates, pair_operator
from um2l_cvx.problems.margins.comparisons import Rows
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.solvers.first_order.factor_descent import Curvature
from um2l_cvx.solvers.first_order.losses import BestThreshold, SmoothLoss


class Astray(Exception):
    """The loss has turned negative, so the point is far from where its rows were settled."""


class WorkingSet:
    def __init__(
        self, rows: Rows, fit: DataFit, points: list[Coordinates], *, compact: bool = False
    ) -> None:
        """``fit`` is that of these rows. ``compact`` says that no point is far from the rest."""
        self.rows, self.fit = rows, fit
        both = zip(points, rows.pairs, strict=True)
        self.operators = [pair_operator(X, pairs, compact) for X, pairs in in_turn(both)]
        self.matrix, self.adjoint = rows.matrix, rows.matrix.T
        self._starts = np.flatnonzero(np.diff(rows.group, prepend=-1))
        self.group_fit = fit.of(self._starts)
        self.settled: Settled | None = None  # the rows that are left out

    def shortfall(self, distances: Array) -> Array:
        """Before any threshold that is still to be chosen."""
        return self.fit.margin - self.matrix @ distances

    def pulls(self, beta: Array) -> list[Array]:
        """For each metric and pair, how much these slopes reward its distance."""
        return self.rows.split(self.adjoint @ self.fit.weigh(beta))

    def loss(self, shortfall: Array, *, shift: bool = False) -> float:
        """The exact loss of these rows, which is that of the worst in each group. To ``shift`` is
        to choose any threshold."""
        if not shortfall.size:
            return 0.0
        shortfall = self.fit.shifted(shortfall) if shift else shortfall
        return self.group_fit.total(np.maximum.reduceat(shortfall, self._starts))

    def distances(self, factors: list[Array]) -> Array:
        both = zip(self.operators, factors, strict=True)
        return np.concatenate([operator.measure(L)[0] for operator, L in in_turn(both)])

    def sizes(self, distances: Array) -> Array:
        """For each row, a margin plus the mean of its two sides: the scale on which it moves."""
        terms = np.abs(self.matrix.data) * distances[self.matrix.indices]
        sums = np.add.reduceat(terms, self.matrix.indptr[:-1]) if terms.size else terms
        return self.fit.unit + sums / 2

    def settle(self, beta: Array, fold: "Settled | None" = None) -> "Settled":
        """What these rows add to ``settled`` at fixed slopes; or what is left of a ``fold``."""
        fit, both = self.fit, zip(self.operators, self.pulls(beta), strict=True)
        base = fold or self.settled or Settled(0, 0.0, [np.zeros(())] * len(self.operators), 0.0)
        sign, sums = -1 if fold else 1, [operator.scatter(pull) for operator, pull in both]
        return Settled(
            base.count + sign * int(np.count_nonzero(beta)),
            base.constant + sign * fit.gain(beta),
            [S + sign * own for S, own in zip(base.sums, sums, strict=True)],
            0.0 if fit.signs is None else float(fit.signs @ fit.weigh(beta)),
        )

    def reweighted(self, weights: Array) -> "WorkingSet":
        """For rows that are alone in their groups."""
        other = copy(self)
        other.fit = other.group_fit = replace(self.fit, weights=self.fit.weigh(weights))
        return other


@dataclass(frozen=True, eq=False)
class Settled:
    """Rows whose slopes stand still, so that their loss is linear: constant - sum_k <sums_k, N_k>,
    less ``balance`` times the threshold."""

    count: int
    constant: float
    sums: list[Array]
    balance: float

    def loss(self, factors: list[Array]) -> float:
        both = zip(self.sums, factors, strict=True)
        return self.constant - sum(float(np.vdot(S @ L, L)) for S, L in both)


@dataclass(frozen=True, eq=False)
class RowLoss:
    working: WorkingSet
    loss: SmoothLoss | BestThreshold

    def __call__(self, factors: list[Array]) -> tuple[float, list[Array]]:
        working = self.working
        both = zip(working.operators, factors, strict=True)
        measured = [operator.measure(L) for operator, L in in_turn(both)]
        distances = np.concatenate([each for each, _ in measured])
        value, beta = self.loss(working.shortfall(distances))
        pulls, scale = working.pulls(beta), working.fit.scale
        each = in_turn(zip(working.operators, measured, pulls, strict=True))
        halves = [op.pull_back(E, pull) for op, (_, E), pull in each]
        if settled := working.settled:
            value += settled.loss(factors)
            halves = [G + S @ L for G, S, L in zip(halves, settled.sums, factors, strict=True)]
            if value < 0:
                raise Astray
        return scale * value, [-2 * scale * half for half in halves]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        working, rows, scale = self.working, self.working.rows, self.working.fit.scale
        shortfall = working.shortfall(working.distances(factors))
        value, beta = self.loss(shortfall)
        pulls = working.pulls(scale * beta)
        stiffness = rows.split(rows.unsigned_sums(scale * self.loss.curvature(shortfall, beta)))
        rest: list[Array] | list[float] = [0.0] * len(factors)
        if settled := working.settled:
            value, rest = value + settled.loss(factors), settled.sums
        each = in_turn(zip(working.operators, pulls, stiffness, rest, strict=True))
        return scale * value, [
            Curvature.sampled(op.scatter(pull) + scale * S, op, h) for op, pull, h, S in each
        ]
