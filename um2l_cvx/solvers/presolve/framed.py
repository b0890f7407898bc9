"""A margin problem in its frames: what an iterative solver works on."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx._numerics.pairs import Coordinates
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.solvers.presolve.frames import (
    Frame,
    frame_for,
    kept_frame,
    plain_frame,
    scatter_frame,
    tamed,
    whitened_frame,
)

_SAMPLE = 20_000  # near pairs that are enough to set a scale
_FAR_OUT = 1e5  # a point this many near distances from the centre loses digits when it is mapped
_CLEARANCE = 1.001  # free rows are satisfied with this much to spare
_LOGISTIC_TAIL = 60.0  # a loss that never vanishes counts as zero this far beyond the margin


class Framed:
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
        return (
            np.diag(np.sqrt(np.abs(N.diagonal())))
            if self.margins.support.diagonal
            else gram_factor(N)
        )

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
