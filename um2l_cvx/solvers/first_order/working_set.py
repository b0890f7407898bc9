"""The rows that matter, as a function of the factors L_k in their frames."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class Settled(NamedTuple):
    """Rows under one metric whose slopes stand still, so that their loss is constant - <S, N>."""

    rows: int
    constant: float
    S: Array

    def loss(self, L: Array) -> float:
        return self.constant - float(np.vdot(self.S @ L, L))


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

    def settle(self, count: int, gain: float, S: Array, slopes: Array) -> None:
        """Take a fold's sums, less what they hold for these rows."""
        own = self.operators[0].scatter(self.pulls(slopes)[0])
        self.settled = Settled(count, gain - self.fit.gain(slopes), S - own)

    def reweighted(self, weights: Array) -> "WorkingSet":
        """For rows that are alone in their groups."""
        other = copy(self)
        other.fit = other.group_fit = replace(self.fit, weights=self.fit.weigh(weights))
        return other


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
            halves[0] = halves[0] + settled.S @ factors[0]
            if (value := value + settled.loss(factors[0])) < 0:
                raise Astray
        return scale * value, [-2 * scale * half for half in halves]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        working, rows, scale = self.working, self.working.rows, self.working.fit.scale
        shortfall = working.shortfall(working.distances(factors))
        value, beta = self.loss(shortfall)
        pulls = working.pulls(scale * beta)
        stiffness = rows.split(rows.unsigned_sums(scale * self.loss.curvature(shortfall, beta)))
        settled = working.settled
        value, S = (value + settled.loss(factors[0]), settled.S) if settled else (value, 0.0)
        return scale * value, [
            Curvature.sampled(operator.scatter(pull) + scale * S, operator, h)
            for operator, pull, h in in_turn(zip(working.operators, pulls, stiffness, strict=True))
        ]
