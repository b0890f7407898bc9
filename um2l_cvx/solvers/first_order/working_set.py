"""The rows that matter, as a function of the factors L_k in their frames."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.many_pairs import ManyPairs
from um2l_cvx._numerics.pairs import Coordinates, PairOperator, squared_norms
from um2l_cvx.problems.margins.comparisons import Rows
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.solvers.first_order.factor_descent import Curvature
from um2l_cvx.solvers.first_order.losses import BestThreshold, SmoothLoss

_MANY = 2**20  # coordinates of differences, from which they are not stored


class _FewPairs(PairOperator):
    def measure(self, L: Array) -> tuple[Array, Array]:
        """The distances, and what ``pull_back`` needs."""
        E = self.project(L)
        return squared_norms(E), E


def _operator(points: Coordinates, pairs: IntArray, compact: bool) -> _FewPairs | ManyPairs:
    n, d = points.X.shape
    many = compact and len(pairs) > n and len(pairs) * d >= _MANY and points.basis is None
    return ManyPairs(points.X, pairs) if many else _FewPairs(points, pairs)


class WorkingSet:
    def __init__(
        self, rows: Rows, fit: DataFit, points: list[Coordinates], *, compact: bool = False
    ) -> None:
        """``fit`` is that of these rows. ``compact`` says that no point is far from the rest."""
        self.rows, self.fit = rows, fit
        both = zip(points, rows.pairs, strict=True)
        self.operators = [_operator(X, pairs, compact) for X, pairs in in_turn(both)]
        self.matrix, self.adjoint = rows.matrix, rows.matrix.T
        self._starts = np.flatnonzero(np.diff(rows.group, prepend=-1))
        self.group_fit = fit.of(self._starts)

    def shortfall(self, distances: Array) -> Array:
        """Before any threshold that is still to be chosen."""
        return self.fit.margin - self.matrix @ distances

    def pulls(self, beta: Array) -> list[Array]:
        """For each metric and pair, how much these slopes reward its distance."""
        return self.rows.split(self.adjoint @ self.fit.weigh(beta))

    def loss(self, shortfall: Array) -> float:
        """The exact loss of these rows: that of the worst in each group."""
        if not shortfall.size:
            return 0.0
        return self.group_fit.total(np.maximum.reduceat(shortfall, self._starts))

    def distances(self, factors: list[Array]) -> Array:
        both = zip(self.operators, factors, strict=True)
        return np.concatenate([operator.measure(L)[0] for operator, L in in_turn(both)])

    def sizes(self, distances: Array) -> Array:
        """For each row, a margin plus the mean of its two sides: the scale on which it moves."""
        terms = np.abs(self.matrix.data) * distances[self.matrix.indices]
        sums = np.add.reduceat(terms, self.matrix.indptr[:-1]) if terms.size else terms
        return self.fit.unit + sums / 2


@dataclass(frozen=True, eq=False)
class Settled:
    """Rows so far inside the margin that their loss is linear: constant - sum_k <sums_k, N_k>,
    less ``balance`` times the threshold."""

    count: int
    constant: float
    sums: list[Array]
    balance: float

    @classmethod
    def of(cls, working: WorkingSet, which: BoolArray) -> "Settled":
        fit = working.fit
        beta = np.where(which, fit.loss.cap, 0.0)
        pulls = working.pulls(beta)
        sums = [op.scatter(pull) for op, pull in zip(working.operators, pulls, strict=True)]
        balance = 0.0 if fit.signs is None else float(fit.signs @ fit.weigh(beta))
        return cls(int(which.sum()), fit.gain(beta), sums, balance)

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
        return scale * value, [-2 * scale * op.pull_back(E, pull) for op, (_, E), pull in each]

    def curvature(self, factors: list[Array]) -> tuple[float, list[Curvature]]:
        working, rows, scale = self.working, self.working.rows, self.working.fit.scale
        shortfall = working.shortfall(working.distances(factors))
        value, beta = self.loss(shortfall)
        pulls = working.pulls(scale * beta)
        stiffness = rows.split(rows.unsigned_sums(scale * self.loss.curvature(shortfall, beta)))
        return scale * value, [
            Curvature.sampled(operator.scatter(pull), operator, h)
            for operator, pull, h in in_turn(zip(working.operators, pulls, stiffness, strict=True))
        ]
