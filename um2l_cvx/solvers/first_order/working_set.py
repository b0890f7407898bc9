"""The rows that matter, as a function of the factors L_k in their frames, with its derivatives."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from um2l_cvx._base.types import Array
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.linalg import consecutive
from um2l_cvx._numerics.pairs import Coordinates, pair_operator
from um2l_cvx.problems.margins.comparisons import Rows
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.solvers.first_order.factor_descent import Curvature, Scaled, systematic_sample
from um2l_cvx.solvers.first_order.losses import BestThreshold, SmoothLoss
from um2l_cvx.solvers.first_order.penalties import SmoothPenalty

_MAX_ENTRIES = 1e7  # of the Jacobian
_ROWS_EACH = 4  # of the Jacobian for each unknown, at most; a sample stands for more
_DAMPING = 0.01  # of the diagonal preconditioner, for rows that are about to gain curvature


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


def gauss_newton_work(unknowns: int, n_rows: int, coordinates: int) -> float:
    """Rough seconds for one factorisation; infinite if it would be too large. To sample the rows,
    it reads all the ``coordinates`` of their pairs."""
    n_rows, is_sampled = min(n_rows, _ROWS_EACH * unknowns), n_rows > _ROWS_EACH * unknowns
    if max(unknowns * (n_rows + unknowns), coordinates * is_sampled) > _MAX_ENTRIES:
        return np.inf
    each = n_rows * (3e-9 + 1.2e-11 * unknowns) + unknowns * (8e-9 + 1.5e-11 * unknowns)
    return 5e-4 + 1e-8 * coordinates * is_sampled + unknowns * each


def gauss_newton_root(
    term: RowLoss, penalties: list[SmoothPenalty], scaled: list[Scaled]
) -> Array | None:
    """An upper triangular R, with R'R about the Hessian in the scaled variables.

    Thin factors have few entries, and near the end few rows have any curvature. Factoring the
    Gauss-Newton matrix then costs as much as a few L-BFGS steps, and saves dozens. Many rows
    are sampled by their leverage, so that a rare column keeps its own.
    """
    working, factors = term.working, [each.axes @ each.start for each in scaled]
    shortfall = working.shortfall(working.distances(factors))
    h = working.fit.scale * term.loss.curvature(shortfall, term.loss(shortfall)[1], near_kink=0.0)
    curved = np.flatnonzero(h > 1e-4 * h.max(initial=0))
    parts = consecutive(each.start.size for each in scaled)
    if len(curved) > (size := _ROWS_EACH * parts[-1].stop):
        curved, multiples = systematic_sample(h * _leverages(working, scaled), size)
        h[curved] *= multiples
    matrix = working.matrix[curved]
    # A preconditioner can do with single precision, once its entries are scaled into range.
    J = np.empty((len(curved), parts[-1].stop), dtype=np.float32)
    largest = float(h.max(initial=0)) or 1.0
    matrix.data = matrix.data * np.repeat(np.sqrt(h[curved] / largest), np.diff(matrix.indptr))
    units = np.ones(J.shape[1])
    for k, (each, part) in enumerate(zip(scaled, parts, strict=True)):
        block = matrix[:, working.rows.parts[k]].astype(np.float32)
        pairs = np.unique(block.indices)
        along = working.operators[k].differences(pairs).T @ each.axes
        sides = [along, along @ each.start]
        sizes = [np.abs(side).max(axis=0, initial=1e-150) for side in sides]
        left, right = (
            (side / size).astype(np.float32) for side, size in zip(sides, sizes, strict=True)
        )
        slopes = np.einsum("pi,pj->pij", left, right).reshape(len(pairs), each.start.size)
        J[:, part] = block[:, pairs] @ slopes
        units[part] = 2 * np.sqrt(largest) * np.outer(*sizes).ravel()
    if working.fit.signs is not None and len(J):  # the threshold takes up this change of the rows
        along = working.fit.signs[curved] * np.sqrt(h[curved] / h[curved].sum())
        J -= np.outer(along, along @ J)
    H = np.zeros((J.shape[1],) * 2, order="F")
    if len(J):
        np.multiply(blas.ssyrk(1.0, J.T), np.outer(units, units), out=H)
    for each, L, penalty, part in zip(scaled, factors, penalties, parts, strict=True):
        _add_penalty(H[part, part], each, L, penalty)
    scale = np.concatenate([each.scale.ravel() for each in scaled])
    H *= scale
    H *= scale[:, None]
    H.flat[:: len(H) + 1] += _DAMPING
    root, failed = lapack.dpotrf(H, overwrite_a=True, clean=False)
    return None if failed else root


def _leverages(working: WorkingSet, scaled: list[Scaled]) -> Array:
    """About the squared length of each row of the Jacobian, in the scaled variables."""
    lengths = []
    for operator, each in zip(working.operators, scaled, strict=True):
        along = each.axes.T @ operator.differences()
        left, right = each.scale.T**2 @ along**2, (each.start.T @ along) ** 2
        lengths.append(np.einsum("ij,ij->j", left, right))
    return working.matrix**2 @ np.concatenate(lengths)


def _add_penalty(H: Array, scaled: Scaled, L: Array, penalty: SmoothPenalty) -> None:
    """The slack's term, and sum_i c_i ‖D_i‖² for the change D = E L' + L E' with E = axes Y."""
    axes, rank = scaled.axes, L.shape[1]
    H[np.diag_indices(len(H))] += np.repeat(2 * np.abs(scaled.slack), rank)
    if (c := penalty.row_curvature(L)) is not None:
        cross = (axes.T * c) @ L, axes.T @ L
        term = ((axes.T * c) @ axes)[:, None, :, None] * (L.T @ L)[None, :, None, :]
        term += (axes.T @ axes)[:, None, :, None] * ((L.T * c) @ L)[None, :, None, :]
        for first, second in (cross, cross[::-1]):
            term += first[:, None, None, :] * second.T[None, :, :, None]
        H += term.reshape(H.shape)
    for A in penalty.normals(L):
        normal = 2 * (axes.T @ A @ L).ravel()
        H += np.outer(normal, normal)
