"""Coordinates for each metric, without the directions that the problem cannot see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.linalg import gram_factor, row_span, tame
from um2l_cvx._numerics.pairs import Coordinates
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.norms import L1, L21, Frobenius, Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import Ball
from um2l_cvx.problems.subspace import Subspace
from um2l_cvx.problems.whitened import Whitened

_SAMPLE = 20_000  # near pairs that are enough to set a scale
_FAR_OUT = 1e5  # a point this many near distances from the centre loses digits when it is mapped
_CLEARANCE = 1.001  # free rows are satisfied with this much to spare
_LOGISTIC_TAIL = 60.0  # a loss that never vanishes counts as zero this far beyond the margin
#: Weight on a direction that varies this many times less than its columns makes the entries of M so
#: large that their rounding spoils every distance by a percent. A point is better off without it.
_UNRESOLVABLE = 3e6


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
        return self._turned(witness, self.basis.T)

    def lift_witness(self, witness: Witness) -> Witness:
        return self._turned(witness, self.cobasis)

    def _turned(self, witness: Witness, A: Array) -> Witness:
        if isinstance(self.penalty, Embedded):
            return witness
        return {name: A @ W @ A.T if W.ndim == 2 else W for name, W in witness.items()}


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


def frame_for(penalty: PenaltyTerm, points: Points) -> Frame:
    """The span of the data, for a penalty that no rotation changes. Any other keeps the columns,
    less the constant ones if it is a norm."""
    if isinstance(penalty, L21 | L1):
        axes = np.eye(points.d)[:, points.centred.any(axis=0)]
        return Frame(axes, axes, penalty)
    if not isinstance(penalty, Trace | Frobenius | UnitTrace):
        return plain_frame(penalty, np.eye(points.d))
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
    is_partial = kept.shape[1] < len(W)
    return Frame(basis @ kept, cobasis @ kept, Trace(1.0), free=loose, is_partial=is_partial)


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


class Framed:
    """A margin problem in its frames: what an iterative solver works on."""

    def __init__(self, margins: Margins) -> None:
        self.margins = margins
        frames: list[Frame] = []
        for k, penalty in enumerate(margins.penalties):
            repeats = k and penalty is margins.penalties[k - 1] and k not in margins.whitened
            frames.append(frames[-1] if repeats else self._frame(k, penalty))
        self.frames = tuple(frames)

    def _frame(self, k: int, penalty: PenaltyTerm) -> Frame:
        points, support = self.margins.points, self.margins.support
        if (view := self.margins.whitened.get(k)) and view.is_plain:
            return kept_frame(penalty, view, support, points)
        if view:
            return whitened_frame(view, points)
        if k in self.margins.whitened and len(penalty.parts) == 1 and support.is_whole:
            return scatter_frame(penalty.gradient(np.zeros((points.d, points.d))))
        if not support.is_whole:
            return plain_frame(penalty, support.basis(points.d))
        return frame_for(penalty, points)

    def factor(self, k: int, M: Array) -> Array:
        """A factor of M in frame k: a square and diagonal one, if M must be diagonal."""
        N = self.frames[k].restrict(M)
        if self.margins.support.diagonal:
            return np.diag(np.sqrt(np.abs(N.diagonal())))
        return gram_factor(N)

    @cached_property
    def loss_at_zero(self) -> float:
        margins = self.margins
        return margins.fit.scale * float(margins.losses_at_zero.sum()) or margins.zero_scale or 1.0

    @cached_property
    def natural(self) -> list[Array]:
        """In each frame, the factor of a metric that whitens the near pairs, puts them about a
        margin apart, and is affordable under the penalty. It sets the scale of starts."""
        comparisons, points = self.margins.comparisons, self.margins.points
        own = [comparisons.near_pairs(k) for k in range(len(self.frames))]
        spreads = {frame: (tamed(points) @ frame.basis).var(axis=0) for frame in set(self.frames)}
        factors, known = [], {}
        for frame, pairs in in_turn(zip(self.frames, own, strict=True)):
            near = pairs if len(pairs) >= frame.size else np.concatenate(own)
            near = near[:: 1 + len(near) // _SAMPLE]
            if (key := (frame, near.tobytes())) not in known:
                known[key] = self._whitening(frame, near, spreads[frame])
            factors.append(known[key])
        return factors

    def _whitening(self, frame: Frame, near: IntArray, spread: Array) -> Array:
        V = self.margins.points.differences(near) @ frame.basis
        C = V.T @ V * (frame.size / (2 * max(len(V), 1)))
        C[np.diag_indices_from(C)] += 1e-6 * np.diag(C) + 1e-3 * spread
        C /= self.margins.fit.unit
        share = self.loss_at_zero / (4 * max(frame.size, 1) * len(self.frames))
        C[np.diag_indices_from(C)] += frame.penalty.ridge(share)
        C[np.diag_indices_from(C)] += np.diag(C) == 0
        C = np.diag(C.diagonal()) if self.margins.support.diagonal else C
        return lapack.dtrtri(np.linalg.cholesky(C), lower=True)[0].T if C.size else C

    @cached_property
    def coordinates(self) -> list[Coordinates]:
        """The points in each frame. Metrics that share a frame share these."""
        points, found = self.margins.points, {}
        for frame, natural in zip(self.frames, self.natural, strict=True):
            if frame not in found:
                mapped = points.centred @ frame.basis
                far_out = np.abs(mapped @ natural).max(initial=0) > _FAR_OUT
                found[frame] = (
                    Coordinates(points.X, frame.basis) if far_out else Coordinates(mapped)
                )
        return [found[frame] for frame in self.frames]

    def costly(self, keys: IntArray) -> IntArray:
        """The rows that have a weight, and that no free direction satisfies."""
        margins = self.margins
        if not isinstance(margins.fit.weights, float):
            keys = keys[margins.fit_of(keys).weigh(np.ones(len(keys))) > 0]
        if margins.has_free_directions:
            keys = keys[~margins.free_rows(margins.comparisons.rows(keys))]
        return keys

    def complete(self, M: Array) -> Array:
        """M with just enough weight on the free directions to satisfy every free row."""
        margins = self.margins
        if not margins.has_free_directions:
            return M
        zero = np.zeros((margins.points.d, 0))
        factors = [zero if frame.free is None else frame.free for frame in self.frames]
        push = np.stack([F @ F.T for F in factors])
        weight, beyond = 0.0, 0.0 if margins.fit.loss.vanishes else _LOGISTIC_TAIL
        for _ in range(8):
            raised = M + weight * push
            rows = margins.comparisons.rows(margins.scan(raised, reach=1e-6, limit=2**21)[1].keys)
            gain = rows.margins(margins.points, push)
            free = margins.free_rows(rows) & (gain > 0)
            wanted = margins.fit_of(rows.keys).margin + beyond + margins.threshold(raised)
            needed = (wanted - rows.margins(margins.points, raised))[free] / gain[free]
            if needed.max(initial=0) <= 0:
                break
            weight = _CLEARANCE * (weight + needed.max())
        return M + weight * push
