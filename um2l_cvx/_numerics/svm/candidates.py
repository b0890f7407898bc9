"""Ever better solutions of an SVM, up to rounding error.

libsvm's answer only tells which multipliers are free. Their values then come from a linear system,
and an interior-point method steps in when that fails.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx._numerics.interior import InteriorPoint
from um2l_cvx._numerics.linalg import EPS, blocks, definite_solver
from um2l_cvx._numerics.svm.path import PenalisedSystem
from um2l_cvx._numerics.svm.terms import Hinges, UnitWeights

#: Active-set steps from a warm start, from libsvm's answer and from a point of the central path.
_WARM_ROUNDS, _COLD_ROUNDS, _PATH_ROUNDS = 6, 8, 3
#: A point of the path is polished below this relative gap, whenever the gap has shrunk this much.
_POLISH_GAP, _POLISH_AGAIN = 1e-5, 0.03
#: Added to the diagonal of a linear system, relative to the kernel's own.
_DAMPING = 1e-14
#: By how many typical rounding errors of a prediction the margins are exceeded, in turn.
_HAIRS = 2, 16, 256
#: A start is taken as it is unless a multiple this much larger is better.
_SHRUNK = 1e-11
#: About the time of a factorisation on one core, over the cube of its side.
_SECONDS = 1e-11
_STEPS_PER_ROW = 100
_RANGE = 1e30  # of C
_AS_IS = 1e-3  # a kernel further than this factor from 1 is scaled, to suit single precision


def svm_candidates(K: Array, loss: Hinges, start: Array | None = None) -> Iterator[Array]:
    """Dual feasible points, from the cheapest way of finding the optimum to the surest."""
    if start is not None:
        yield from polished(K, loss, best_multiple(K.dot, loss, start), rounds=_WARM_ROUNDS)
    yield from polished(K, loss, libsvm(K, loss), rounds=_COLD_ROUNDS)
    system, last = PenalisedSystem(K[None], loss, UnitWeights()), math.inf
    for gap in InteriorPoint(system):
        close = gap < min(_POLISH_GAP, _POLISH_AGAIN * last)
        last = gap if close else last
        yield from polished(K, loss, loss.feasible(system.beta), rounds=_PATH_ROUNDS * close)


def is_late(n: int) -> bool:
    """Whether one more candidate on n rows, which cannot be interrupted, would pass the cutoff."""
    return Alarm().left <= _SECONDS * n**3


def best_multiple(product: Callable[[Array], Array], loss: Hinges, beta: Array) -> Array:
    """A certificate holds the SVM's solution shrunk a little, and this restores it."""
    beta = loss.feasible(beta)
    gain, bend = float(loss.margins @ loss.alpha(beta)), float(beta @ product(beta))
    if not (gain > 0 and bend > 0):
        return beta
    multiple = min(gain / bend, loss.C / np.abs(beta).max())
    return beta if multiple < 1 + _SHRUNK else loss.feasible(multiple * beta)


def constant_dual(loss: Hinges) -> Array:
    """The dual optimum for a kernel of zeros: pairs of opposite hinges, while their sum gains."""
    sides = [np.flatnonzero(loss.signs == sign) for sign in (1, -1)]
    up, down = (side[np.argsort(-loss.margins[side])][: min(map(len, sides))] for side in sides)
    alpha = np.zeros(len(loss.signs))
    alpha[up] = alpha[down] = loss.C * (loss.margins[up] + loss.margins[down] > 0)
    return loss.feasible(loss.beta(alpha))


def submatrix(K: Array, rows: IntArray, dtype: DTypeLike) -> Array:
    part = np.empty((len(rows), len(rows)), dtype)
    for block in blocks(len(rows), len(K), entries=2**16):
        part[block] = K[rows[block]].take(rows, axis=1)
    return part


def estimated_gap(K: Array, loss: Hinges, beta: Array) -> float:
    """The relative duality gap at a feasible beta, with no thought for rounding."""
    f = K @ beta
    half = float(beta @ f) / 2
    upper = half + loss.least(f)[0]
    return (upper + half - float(loss.margins @ loss.alpha(beta))) / (abs(upper) or 1.0)


def polished(K: Array, loss: Hinges, beta: Array, *, rounds: int) -> Iterator[Array]:
    """beta, then active-set steps: guess the free multipliers, and put their rows on the margin.

    A large C makes a margin that is missed by a rounding error expensive. So once the guess has
    settled, the same rows are also put a hair beyond the margin, which costs next to nothing.
    """
    yield beta
    diagonal, solve = np.abs(np.diag(K)), None
    stiffness = np.maximum((diagonal + np.median(diagonal)) / 2, loss.unit / loss.C)[loss.rows]
    alpha, intercept, guess = loss.alpha(beta), loss.least(K @ beta)[1], np.zeros(0, dtype=int)
    for _ in range(rounds):
        trial = alpha + loss.shortfalls(K @ loss.beta(alpha) + intercept) / stiffness
        side = (trial > 0).astype(int) + (trial >= loss.C)
        settled, guess = np.array_equal(side, guess), side
        free = np.flatnonzero(side == 1)
        alpha = np.where(side == 1, alpha, np.clip(trial, 0, loss.C))
        if not free.size:
            yield loss.feasible(loss.beta(alpha))
            continue
        rows, signs, beta = loss.rows[free], loss.signs[free], loss.beta(alpha)
        residual = signs * loss.shortfalls(K @ beta + intercept)[free]
        if solve is None or not settled:
            block = submatrix(K, rows, np.float64)
            block.flat[:: len(rows) + 1] += _DAMPING * stiffness[free]
            solve = definite_solver(block)
        step, outward, level = solve(np.c_[residual, signs, np.ones(len(rows))]).T
        shift = (step.sum() + beta.sum()) / level.sum()
        alpha[free] += signs * (step - shift * level)
        intercept += shift
        yield loss.feasible(loss.beta(alpha))
        if settled:
            outward = signs * (outward - outward.sum() / level.sum() * level)
            terms = np.abs(K[rows]) @ np.abs(beta) + np.abs(loss.margins[free])
            for hair in _HAIRS:
                beyond = alpha.copy()
                beyond[free] += hair * EPS * (terms.max() + abs(intercept)) * outward
                yield loss.feasible(loss.beta(beyond))
            return


@cache
def _machines() -> tuple[Any, Any]:
    """SVC and SVR without the warning about their iteration limit, since the gap will tell.

    A warning filter would do that too, but the filters are shared by all threads.
    """
    from sklearn.svm import SVC, SVR  # slow to import

    quiet = {"_warn_from_fit_status": lambda self: None}
    return type("QuietSVC", (SVC,), quiet), type("QuietSVR", (SVR,), quiet)


def libsvm(K: Array, loss: Hinges, tol: float = 1e-5) -> Array:
    """A feasible beta, by default optimal to about single precision, in which libsvm keeps K."""
    from sklearn import config_context

    n, size = len(K), float(np.diag(K).max())
    size = 1.0 if size == 0 or _AS_IS < size < 1 / _AS_IS else size
    C = min(max(loss.C * size / loss.unit, 1 / _RANGE), _RANGE)
    options = {"kernel": "precomputed", "C": C, "tol": tol, "max_iter": _STEPS_PER_ROW * n}
    classifier, regressor = _machines()
    if len(loss.signs) == n:
        machine, y = classifier(**options), loss.signs
    else:
        below, above = loss.margins.reshape(2, n) / loss.unit
        machine = regressor(epsilon=max(-float(np.mean(below + above)) / 2, 0.0), **options)
        y = (below - above) / 2
    machine.random_state = 0  # or it draws a seed, which it does not use, from NumPy's own state
    with config_context(assume_finite=True):
        machine.fit(K if size == 1 else K / size, y)
    beta = np.zeros(n)
    beta[machine.support_] = machine.dual_coef_[0] * loss.unit / size
    return loss.feasible(beta)
