"""Coordinates for one metric, without the directions that the problem cannot see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from weakref import WeakKeyDictionary

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._numerics.linalg import gram_factor, row_span, tame
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.norms import L1, L21, Frobenius, Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import Ball
from um2l_cvx.problems.subspace import Subspace
from um2l_cvx.problems.whitened import Whitened


@dataclass(frozen=True, eq=False)
class Embedded(PenaltyTerm):
    """A penalty on M = axes N axes', with no form of its own in N. Its witness stays in M's."""

    term: PenaltyTerm
    axes: Array

    def score(self, metric: Metric) -> Ball:
        raise TypeError("A frame only steers. Score the metric that it lifts to.")

    def cover(self, witness: Witness, d: int) -> Cover:
        raise TypeError("A frame only steers. Bound the problem itself.")

    def value(self, M: Array) -> float:
        return self.term.value(self.axes @ M @ self.axes.T)

    def gradient(self, M: Array) -> Array:
        return self.axes.T @ self.term.gradient(self.axes @ M @ self.axes.T) @ self.axes

    def ridge(self, share: float) -> Array:
        return (self.term.ridge(share) * np.ones(len(self.axes))) @ self.axes**2

    def minimiser(self, d: int) -> Array:
        return self.axes.T @ self.term.minimiser(len(self.axes)) @ self.axes


#: Weight on a direction that varies this many times less than its columns makes the entries of M so
#: large that their rounding spoils every distance by a percent. A point is better off without it.
_UNRESOLVABLE = 3e6


@dataclass(frozen=True, eq=False)
class Frame:
    """M = basis N basis' + rest loses no optimum, and ``penalty`` is the penalty of N.

    Weight on a ``free`` direction costs nothing, moves no near pair, and parts some far ones.
    """

    basis: Array  # (d, r)
    cobasis: Array  # (d, r), with cobasis' basis = I
    penalty: PenaltyTerm
    rest: Array | float = 0.0
    free: Array | None = None  # (d, s)
    is_partial: bool = False  # it leaves out directions that matter, but that floats cannot weigh

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def restrict(self, M: Array) -> Array:
        return self.cobasis.T @ M @ self.cobasis

    def lift(self, L: Array) -> Array:
        """The metric for N = L L'."""
        F = self.basis @ L
        return F @ F.T + self.rest

    def restrict_witness(self, witness: Witness) -> Witness:
        if isinstance(self.penalty, Embedded):
            return witness
        return {n: self.basis.T @ W @ self.basis if W.ndim == 2 else W for n, W in witness.items()}

    def lift_witness(self, witness: Witness) -> Witness:
        if isinstance(self.penalty, Embedded):
            return witness
        return {
            n: self.cobasis @ W @ self.cobasis.T if W.ndim == 2 else W for n, W in witness.items()
        }


@singledispatch
def frame_for(penalty: PenaltyTerm, points: Points) -> Frame:
    """All the columns as they are, which suits any penalty. A term may register a smaller frame."""
    return plain_frame(penalty, np.eye(points.d))


def plain_frame(penalty: PenaltyTerm, axes: Array, free: Array | None = None) -> Frame:
    """For orthonormal axes. The penalty goes on measuring M in the caller's columns."""
    return Frame(axes, axes, Embedded(penalty, axes), free=free)


def kept_frame(penalty: PenaltyTerm, view: Whitened, support: Support, points: Points) -> Frame:
    """The part of the support that lies in the columns which the bound keeps."""
    redundant, axes = view.subspace.redundant, support.basis(points.d)
    if support.Q is not None:  # a face may need the other columns
        axes = axes[:, axes[view.subspace.kept].any(axis=0)]
    else:
        axes = support.without(view.left_out).basis(points.d)
    outer = np.eye(points.d)[:, redundant.kept]
    return plain_frame(penalty, axes, _free_directions(view.subspace, outer, points))


@frame_for.register(Trace)
@frame_for.register(Frobenius)
@frame_for.register(UnitTrace)
def span_frame(penalty: PenaltyTerm, points: Points) -> Frame:
    """The span of the data, for a penalty that no rotation changes."""
    axes = data_axes(points, spare=isinstance(penalty, UnitTrace))
    if isinstance(penalty, Frobenius) and penalty.centre and axes.shape[1] < len(axes):
        unseen = np.eye(len(axes)) - axes @ axes.T
        return Frame(axes, axes, penalty, rest=unseen @ unseen.T)
    return Frame(axes, axes, penalty)


def data_axes(points: Points, *, spare: bool) -> Array:
    """An orthonormal basis of the differences of the used points; columns of I where possible.

    ``spare`` adds one direction that they do not see, if there is one: a unit trace can be spent
    there.
    """
    axes = _span_of(points)
    if spare and axes.shape[1] < points.d:
        unseen = np.eye(1, points.d, int(np.argmin((axes**2).sum(axis=1))))[0]
        for _ in range(2):  # twice is enough to be orthogonal in floating point
            unseen = unseen - axes @ (axes.T @ unseen)
        axes = np.column_stack([axes, unseen / np.linalg.norm(unseen)])
    return axes


def per_points(function: Callable[[Points], Array]) -> Callable[[Points], Array]:
    """Remember the result while the points live. Subproblems and paths share their points."""
    known: WeakKeyDictionary[Points, Array] = WeakKeyDictionary()

    def remembering(points: Points) -> Array:
        if points not in known:
            known[points] = function(points)
        return known[points]

    return remembering


@per_points
def tamed(points: Points) -> Array:
    return tame(points.X[points.used])


@per_points
def _span_of(points: Points) -> Array:
    V = points.centred[points.used]
    live = np.flatnonzero(V.any(axis=0))
    V = V[:, live] - V[np.abs(V).max(axis=1).argmin(), live]
    size = np.abs(points.X[points.used][:, live]).max(axis=0)
    span = row_span(V, size=size)
    hidden = span.rank < len(live) < len(V) and _is_wild(V, tamed(points)[:, live])
    if span.rank == len(live) or (hidden and row_span(tame(V), size=size).rank == len(live)):
        return 1.0 * (np.arange(points.d)[:, None] == live)
    axes = np.zeros((points.d, span.rank))
    axes[live] = np.linalg.svd(span.colour, full_matrices=False)[0]
    return axes


def _is_wild(rows: Array, tamed_rows: Array) -> bool:
    """Whether some value is so far out that it could hide a direction."""
    return bool((np.ptp(rows, axis=0) > 2 * np.ptp(tamed_rows, axis=0)).any())


@frame_for.register(L21)
@frame_for.register(L1)
def column_frame(penalty: PenaltyTerm, points: Points) -> Frame:
    """Drops constant columns only, for a penalty that a rotation would change."""
    axes = np.eye(points.d)[:, points.centred.any(axis=0)]
    return Frame(axes, axes, penalty)


def scatter_frame(B: Array) -> Frame:
    """For tr(M B) when no bound can be shown: a solver may still find a good point in B's range."""
    span = row_span(gram_factor(B, rtol=1e-13).T)
    return Frame(span.whiten, span.colour, Trace(1.0))


def whitened_frame(view: Whitened, points: Points) -> Frame:
    """The coordinates in which the penalty is a trace, and the free directions.

    The bound keeps one of each set of dependent columns. A metric serves new rows better if it
    spreads its weight over them, so each direction is replaced by the shortest that acts alike.
    """
    subspace, d = view.subspace, points.d
    redundant, free = subspace.redundant, subspace.free
    inner = np.zeros((len(redundant.kept), len(free.kept)))
    inner[free.kept], inner[free.dropped] = np.eye(len(free.kept)), free.coefficients.T
    outer = np.zeros((d, len(redundant.kept)))
    outer[redundant.kept], outer[redundant.dropped] = np.eye(len(inner)), redundant.coefficients.T
    spans, W = outer @ inner, view.basis[subspace.kept]
    basis = _shortest(spans, W, points)
    cobasis = spans @ np.linalg.inv(W).T
    frame_penalty = Trace((np.arange(len(W)) < view.n_paid).astype(float))
    loose = _free_directions(subspace, outer, points)
    scaled = view.basis * view.root[:, None]
    if view.n_paid < len(W) or np.linalg.norm(scaled) < _UNRESOLVABLE:
        return Frame(basis, cobasis, frame_penalty, free=loose)
    _, magnified, turn = np.linalg.svd(scaled, full_matrices=False)
    kept = turn[magnified < _UNRESOLVABLE].T
    return Frame(
        basis @ kept, cobasis @ kept, Trace(1.0), free=loose, is_partial=kept.shape[1] < len(W)
    )


def _shortest(spans: Array, directions: Array, points: Points) -> Array:
    """The v with spans' v = directions that is shortest on standardised columns."""
    if np.count_nonzero(spans) == spans.shape[1]:
        return spans @ directions
    spread = tamed(points).std(axis=0)
    spread[spread == 0] = 1
    Q, R = np.linalg.qr(spans / spread[:, None])
    return Q @ np.linalg.solve(R.T, directions) / spread[:, None] * spans.any(axis=1, keepdims=True)


def _free_directions(subspace: Subspace, outer: Array, points: Points) -> Array | None:
    """Directions that move the cells apart, each by about 1."""
    if subspace.cells is None:
        return None
    free, X = subspace.free, points.centred[points.used]
    directions = free.directions(outer.shape[1])
    mixed = free.coefficients.any(axis=0)
    pure = np.eye(points.d)[:, subspace.redundant.kept[free.dropped[~mixed]]]
    F = _shortest(outer, directions[:, mixed], points)
    if mixed.sum() > subspace.cells.max():  # more than can be independent
        F = _refitted(X, X @ F, subspace.cells[points.used])
    elif mixed.any():
        F = F @ row_span((X - X.mean(axis=0)) @ F).whiten
    F = np.column_stack([F, pure])
    spread = (X @ F).std(axis=0)
    return F[:, spread > 0] / spread[spread > 0]


def _refitted(X: Array, moves: Array, cells: IntArray) -> Array:
    """The shortest directions, on standardised columns, that move the cells as these do.

    If the bound has kept a column that adds only noise, the given ones are mostly made of it.
    """
    members = 1.0 * (cells[:, None] == np.unique(cells))
    means = members @ (members.T @ moves / members.sum(axis=0)[:, None])
    means -= means.mean(axis=0)
    wanted = (means @ row_span(means).whiten)[:, : members.shape[1] - 1]
    spread = np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)
    return np.linalg.lstsq((X - X.mean(axis=0)) / spread, wanted)[0] / spread[:, None]
