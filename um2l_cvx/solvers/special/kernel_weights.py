"""Newton's method on the kernel weights alone, for many rows.

The SVM's value is convex in the weights, with the gradient -q. Its Hessian needs a factorisation on
the rows that lie on the margin only, and libsvm finds those sooner than a central path does. The
method can stall where the SVM's solution is not unique; the central path does not.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import blocks, definite_solver, symmetrize
from um2l_cvx._numerics.svm import (
    DualForm,
    Hinges,
    estimated_gap,
    is_late,
    libsvm,
    polished,
    submatrix,
)
from um2l_cvx.solvers.rounds import Progress

#: The first sample has about so many rows, and each later one at most this many times more.
_FIRST_ROWS, _GROWTH = 250, 4
#: A sample is solved to this gap, or to this share of what the rows left out of it add.
_ROUGH, _SHARE = 0.02, 0.1
#: Rows this many units beyond their margin are left out, if that leaves at most this share.
_REACH, _FEW = 0.3, 0.5
#: libsvm's tolerance, and the gap that it must reach, as shares of the gap in the weights.
_SMO_TOL, _INNER = 0.01, 0.5
_FINEST_SMO = 1e-5
#: Below this gap an SVM is solved in full from the last one's solution, to the second gap.
_WARM, _FINEST = 3e-4, 1e-11
_ROUNDS = 8  # of active-set steps
#: After so many SVMs that libsvm could not solve, the kernels are too ill-conditioned for it.
_FAILURES = 3
_DAMPING, _STIFFER, _SOFTER = 0.1, 8.0, 0.2
_LEAST = 0.1  # one step changes the size of the combined kernel by no more than this factor
_RATIOS = 0.3, 100.0  # of q to the penalty's slope, as far as a step believes them
_PATIENCE, _PROGRESS = 9, 0.8  # SVMs in a row that do not take the gap to this share of its record
_EDGE = 1e-8  # a coefficient this near a bound, relatively, is at it
_SINGLE_RIDGE, _RIDGE = 1e-6, 1e-10  # make a matrix definite, in each precision
_SINGLE_ROWS = 1000  # on the margin, from which the Hessian is found in single precision


@dataclass(frozen=True, eq=False)
class FittedSVM:
    """The SVM at some weights on a sample of the rows. The values are estimates."""

    weights: Array
    beta: Array  # zero on the other rows
    G: Array  # K_k beta, on all rows
    shortfalls: Array  # of each hinge
    merit: float  # the objective on the sample
    upper: float  # on all rows
    lower: float
    size: int  # of the sample

    @property
    def gap(self) -> float:
        return 1 - max(self.lower, 0) / self.upper if self.upper > 0 else 1.0

    @property
    def own_gap(self) -> float:
        return 1 - max(self.lower, 0) / self.merit if self.merit > 0 else 1.0


def weight_steps(
    kernels: Array, loss: Hinges, penalty: DualForm, tol: float, start: Array | None = None
) -> Iterator[FittedSVM]:
    """One trial for each SVM, until progress stalls. One within ``tol`` has been solved in full.

    Random samples of growing size lead up to all the rows, and each leaves out those that the last
    one put far beyond the margin. From ``start``, there is only the last sample.
    """
    (m, n, _), newton = kernels.shape, _Newton(kernels, loss, penalty, tol)
    if not newton.sizes.any():
        return
    # Each class is spread evenly over the turns, so that every sample has both.
    turns, rng = np.empty(n), np.random.default_rng(0)
    for members in loss.signs[:n] > 0, loss.signs[:n] < 0:
        turns[members] = rng.permutation(members.sum()) / max(members.sum(), 1)
    levels = math.ceil(math.log(max(n / _FIRST_ROWS, 1), _GROWTH)) if start is None else 0
    w = start
    if w is None:
        w = loss.unit / loss.C / m / np.where(newton.sizes > 0, newton.sizes, np.inf)
        w = w * min(1, loss.C * loss.unit * _FIRST_ROWS / 10 / penalty.value(w))
    near, before = np.ones(n, dtype=bool), math.inf
    for share in np.geomspace(min(_FIRST_ROWS / n, 1), 1, levels + 1)[:-1]:
        last = yield from newton.descend(w, np.flatnonzero(near & (turns < share)), _ROUGH)
        if newton.failures >= _FAILURES:
            return
        size, near = last.weights @ newton.sizes, _near(last, loss)
        w, before = last.weights * np.clip(size / before, 1, _GROWTH), size  # the growth goes on
    while True:
        last = yield from newton.descend(w, np.flatnonzero(near), 0.0)
        w, missed = last.weights, _near(last, loss) & ~near
        if not missed.any() or last.own_gap > _SHARE * last.gap or newton.failures >= _FAILURES:
            return
        near |= missed


def _near(trial: FittedSVM, loss: Hinges) -> BoolArray:
    close = np.bincount(loss.rows, trial.shortfalls > -_REACH * loss.unit) > 0
    few = close.mean() < _FEW and trial.beta.any()
    return close | (trial.beta != 0) if few else np.ones(len(close), dtype=bool)


class _Newton:
    """``K`` is the combined kernel of the last trial, among ``rows``."""

    def __init__(self, kernels: Array, loss: Hinges, penalty: DualForm, tol: float) -> None:
        self.kernels, self.loss, self.penalty, self.tol = kernels, loss, penalty, tol
        self.sizes = np.diagonal(kernels, 0, 1, 2).mean(axis=1)
        self.failures = 0

    def descend(
        self, w: Array, rows: IntArray, enough: float
    ) -> Generator[FittedSVM, None, FittedSVM]:
        """On these rows, to the gap ``enough``; with none, until the others matter more."""
        self.rows, self.part, self.K = rows, self.loss.among(rows), np.empty((len(rows),) * 2)
        yield (best := self._solve(w, None))
        progress, hessian, damping = Progress(_PATIENCE, _PROGRESS), None, _DAMPING
        while best.own_gap > (enough or max(_SHARE * best.gap, _FINEST)):
            if not progress.continues(best.own_gap) or self.failures >= _FAILURES:
                break
            fresh = hessian is None
            hessian = self._hessian(best) if hessian is None else hessian
            yield (trial := self._solve(self._step(best, hessian, damping, bold=fresh), best))
            if trial.merit < best.merit or progress.is_worthwhile(trial.own_gap):
                best, hessian, damping = trial, None, damping * _SOFTER
            else:
                damping = max(_STIFFER * damping, _DAMPING)
        return best

    def _solve(self, w: Array, last: FittedSVM | None) -> FittedSVM:
        self._combine(w)
        gap = 0.3 if last is None else last.own_gap
        if last is not None and gap < _WARM:
            beta, left = self._refined(last.beta[self.rows], _FINEST)
            if left <= _INNER * gap**2 + _FINEST:
                return self._trial(w, beta)
        rough = libsvm(self.K, self.part, max(_SMO_TOL * gap, _FINEST_SMO))
        beta, left = self._refined(rough, _INNER * gap)
        self.failures += left > _INNER * gap
        trial = self._trial(w, beta)
        if trial.gap <= self.tol or min(gap, trial.gap) < _WARM:
            return self._trial(w, self._refined(beta, _FINEST)[0])
        return trial

    def _combine(self, w: Array) -> None:
        n, used, rows = self.kernels.shape[1], np.flatnonzero(w), self.rows
        if len(rows) == n:
            part = slice(used[0], used[-1] + 1)  # which copies nothing
            np.dot(w[part], self.kernels[part].reshape(-1, n * n), out=self.K.reshape(-1))
            return
        for block in blocks(len(rows), n, entries=2**16):
            parts = (w[k] * self.kernels[k, rows[block]].take(rows, axis=1) for k in used)
            self.K[block] = sum(parts)

    def _refined(self, beta: Array, wanted: float) -> tuple[Array, float]:
        """The best that active-set steps find, and its gap."""
        least = math.inf
        for each in polished(self.K, self.part, beta, rounds=_ROUNDS):
            if (found := estimated_gap(self.K, self.part, each)) < least:
                least, beta = found, each
            if least <= wanted or is_late(len(beta)):
                break
        return beta, least

    def _trial(self, w: Array, own: Array) -> FittedSVM:
        """The merit is the SVM's dual value, which its solver's errors move the least."""
        loss, penalty, beta = self.loss, self.penalty, np.zeros(self.kernels.shape[1])
        beta[self.rows] = own
        support = sparse.csr_array(beta[None])  # so that only those rows of a kernel are read
        G = np.vstack([support @ kernel for kernel in self.kernels])
        f, q, gain = w @ G, np.maximum(G @ beta, 0) / 2, float(loss.margins @ loss.alpha(beta))
        inside, intercept = self.part.least(f[self.rows])
        merit, t = gain - float(w @ q) + penalty.value(w), penalty.shrinkage(q)
        values = merit, merit + loss.least(f)[0] - inside, t * gain - penalty.cost(t * t * q)
        return FittedSVM(w, beta, G, loss.shortfalls(f + intercept), *values, len(own))

    def _hessian(self, at: FittedSVM) -> Array:
        """Of the SVM's value. The free coefficients move to keep their margins, and their sum."""
        size, scale = np.abs(at.beta[self.rows]), float(at.weights @ self.sizes)
        free = np.flatnonzero((size > _EDGE * size.max()) & (size < (1 - _EDGE) * self.loss.C))
        if not free.size:
            return np.zeros((len(at.G), len(at.G)))
        single = len(free) > _SINGLE_ROWS and at.own_gap > _WARM and _RIDGE < scale < 1 / _RIDGE
        K = submatrix(self.K, free, np.float32 if single else np.float64)
        G = at.G[:, self.rows[free]]
        K += single * _SINGLE_RIDGE * scale  # changes no step, and keeps subnormal numbers away
        K.flat[:: len(K) + 1] += (_SINGLE_RIDGE if single else _RIDGE) * scale
        G = G - G.mean(axis=1, keepdims=True)
        solved = definite_solver(K)(np.c_[G.T, np.ones(len(K))]).astype(np.float64)
        moves, level = solved[:, :-1], solved[:, -1]
        return symmetrize(G @ (moves - np.outer(level, moves.sum(axis=0) / level.sum())))

    def _step(self, at: FittedSVM, hessian: Array, damping: float, *, bold: bool) -> Array:
        """The weights >= 0 that minimise a damped quadratic model."""
        from scipy.optimize import nnls  # slow to import

        w, q = at.weights, np.maximum(at.G @ at.beta, 0) / 2
        slope, bend = self.penalty.derivatives(w)
        # Under a hard margin q falls as 1 / w², so the bold step solves for the root of 1 / q. It
        # does so for each kernel if the penalty is linear, and need not then descend.
        ratio = (w @ q) / (w @ slope) if bend.any() else q / slope
        ratio = np.sqrt(np.clip(ratio, *(_RATIOS if bold else (1, 1))))
        pull = (q - slope) * 2 * ratio**2 / (ratio + 1)
        spread = np.maximum(slope, q) * self.sizes / (w @ self.sizes)
        H = hessian + np.diag(damping * spread) + bend * 2 * ratio**2 / (ratio + 1)
        live = (self.sizes > 0) & (H.diagonal() > 0)
        units = 1 / np.sqrt(H.diagonal()[live])
        values, vectors = np.linalg.eigh(H[np.ix_(live, live)] * np.outer(units, units))
        roots = np.sqrt(np.maximum(values, _RIDGE))
        R, new = (vectors * roots).T, np.zeros(len(w))
        target = R @ (w[live] / units) + (units * pull[live]) @ vectors / roots
        new[live] = units * nnls(R, target, maxiter=100 * len(R))[0]
        kept = (new @ self.sizes) / (w @ self.sizes)
        if _LEAST <= kept <= 1 / _LEAST:
            return new
        return w + (new - w) * (np.clip(kept, _LEAST, 1 / _LEAST) - 1) / (kept - 1)
