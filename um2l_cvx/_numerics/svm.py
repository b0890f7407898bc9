"""Ever better solutions of an SVM's dual. They propose, and no constant here can affect a bound.

libsvm's answer only tells which multipliers are free. Their values then come from a linear system,
and an interior-point method steps in when that fails.

That method also learns kernel weights. Alternating between an SVM and the weights stalls wherever
the SVM's solution is not unique, as with low-rank kernels or a weight at zero. Steps on the joint
problem do not, and each costs one factorisation of an n x n matrix and two passes over the kernels.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx._numerics.interior import InteriorPoint, LineSearch, Orthant, Target
from um2l_cvx._numerics.linalg import EPS, blocks, definite_solver

#: A warm start joins the path no nearer its end than this relative gap.
_NEAREST_JOIN = 1e-4
#: The least fraction of each slack that a step must leave.
_KEPT = 0.005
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


class Hinges(Protocol):
    """C sum_j [margins_j - signs_j f(rows_j)]+. ``SVMLoss`` documents each member."""

    @property
    def C(self) -> float: ...
    @property
    def rows(self) -> IntArray: ...
    @property
    def signs(self) -> Array: ...
    @property
    def margins(self) -> Array: ...
    @property
    def unit(self) -> float: ...
    def among(self, rows: IntArray) -> "Hinges": ...
    def beta(self, alpha: Array) -> Array: ...
    def alpha(self, beta: Array) -> Array: ...
    def shortfalls(self, f: Array) -> Array: ...
    def least(self, f: Array) -> tuple[float, float]: ...
    def feasible(self, beta: Array) -> Array: ...


class DualForm:
    """A penalty as the dual meets it, through q_k = beta' K_k beta / 2.

    The dual pays ``cost(q)``, and must keep ``room(q) >= 0``. Each entry of the room is a wall, and
    its multiplier is its price. The defaults are those of w = 1, which leaves a plain SVM.
    """

    lam = 1.0

    def value(self, w: Array) -> float:
        """The penalty itself."""
        return 0.0

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        """Its gradient and Hessian, at weights that are not all zero."""
        return np.zeros(len(w)), np.zeros((len(w), len(w)))

    def cost(self, q: Array) -> float:
        return float(q.sum())

    def room(self, q: Array) -> Array:
        """Concave functions of q, in the units of lam."""
        return np.zeros(0)

    def weights(self, q: Array, prices: Array) -> Array:
        """The gradient in q of cost - prices.room; at the optimum, the kernel weights."""
        return np.ones(len(q))

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        """That function's Hessian as a multiple of I, and the Jacobian of -room."""
        return 0.0, np.zeros((0, len(q)))

    def shrinkage(self, q: Array) -> float:
        """A t <= 1 that brings t * beta within the walls, when beta has this q."""
        return 1.0


UNIT_WEIGHTS = DualForm()


def kernel_products(kernels: Array, beta: Array) -> Array:
    """K_k beta, one row a kernel."""
    return (kernels.reshape(-1, len(beta)) @ beta).reshape(-1, len(beta))


def inner_point(kernels: Array, loss: Hinges, penalty: DualForm) -> Array:
    """A strictly feasible alpha of moderate cost."""
    positive = loss.signs > 0
    counts = np.where(positive, positive.sum(), (~positive).sum())
    alpha = loss.C / 2 * counts.min() / counts
    q = kernel_products(kernels, loss.beta(alpha)) @ loss.beta(alpha) / 2
    shrink = penalty.shrinkage(2 * q)
    while penalty.cost(shrink**2 * q) > shrink * loss.unit * alpha.sum():
        shrink /= 2
    return shrink * alpha


class SVMBlock:
    """The SVM's own part: a ``box`` of alpha and C - alpha, and sum(beta) = 0."""

    def __init__(self, loss: Hinges, alpha: Array, mu: float) -> None:
        slacks = np.concatenate([alpha, loss.C - alpha])
        self.loss, self.box, self.d_beta = loss, Orthant(slacks, mu / slacks), 0 * loss.beta(alpha)

    @property
    def beta(self) -> Array:
        return self.loss.beta(self.box.s[: len(self.loss.signs)])

    def factor(self, H: Array) -> None:
        """H is the derivative of the predictions in beta."""
        self._stiffness = (self.box.z / self.box.s).reshape(2, -1).sum(axis=0)
        self._give = np.bincount(self.loss.rows, 1 / self._stiffness)
        H.flat[:: len(H) + 1] += 1 / self._give
        self._solve = definite_solver(H)
        self._level = self._solve(np.ones(len(H)))

    def balanced(self, right: Array, total: float = 0.0) -> Array:
        """The solution for each column, under the change of intercept that gives it this sum."""
        free = self._solve(right)
        return free - np.multiply.outer(self._level, (free.sum(axis=0) - total) / self._level.sum())

    def aim(self, target: Target, predictions: Array) -> Array:
        """The change in beta, from these predictions."""
        loss, box, stiffness = self.loss, self.box, self._stiffness
        up, down = (box.z + box.aim(target) / box.s).reshape(2, -1)
        descent = loss.shortfalls(predictions) + up - down
        # The intercept cannot change the step, but left in it would swamp the rest.
        descent -= loss.signs * ((loss.signs * descent) @ (1 / stiffness) / np.sum(1 / stiffness))
        self.descent = descent
        return self.balanced(loss.beta(descent / stiffness) / self._give, -self.beta.sum())

    def direct(self, d_beta: Array) -> float:
        self.d_beta = d_beta
        if len(self.loss.signs) == len(d_beta):
            d_alpha = self.loss.signs * d_beta
        else:  # a regression's two hinges share the change
            both, (low, high) = self.descent.reshape(2, -1).sum(0), self._stiffness.reshape(2, -1)
            d_alpha = (np.array([both + high * d_beta, both - low * d_beta]) / (low + high)).ravel()
        return self.box.direct(np.concatenate([d_alpha, -d_alpha]))


class PenalisedSystem(LineSearch):
    """Weights under a penalty. ``walls`` holds the slacks of its constraints, and their prices.

    A row of ``G`` is K_k beta, and q_k is beta' K_k beta / 2. With a ``known`` beta, relative gap
    and objective, the path is joined near that beta.
    """

    def __init__(
        self,
        kernels: Array,
        loss: Hinges,
        penalty: DualForm,
        known: tuple[Array, float, float] | None = None,
    ) -> None:
        self.kernels, self.loss, self.penalty = kernels, loss, penalty
        alpha, mu = inner_point(kernels, loss, penalty), loss.unit * loss.C / 4
        walls = len(self._measure(alpha))
        # Curved walls get as much barrier as the box has, or the path would hug them and crawl.
        self._share = max(len(alpha) / np.sqrt(max(walls, 1)), 1.0)
        weight = 2 * len(alpha) + self._share * walls
        if known is not None and 0 < known[1] < 0.5:
            share = max(known[1], _NEAREST_JOIN)
            near = share * alpha + (1 - share) * loss.alpha(known[0])
            if np.r_[self._measure(near), near, loss.C - near].min() > 0:
                alpha, mu = near, share * known[2] / weight
        room = self._measure(alpha)
        self.svm, self.walls = SVMBlock(loss, alpha, mu), Orthant(room, mu * self._share / room)
        super().__init__([self.svm.box, self.walls], mu, weight)
        self._estimate()

    def _measure(self, alpha: Array) -> Array:
        self.G = kernel_products(self.kernels, beta := self.loss.beta(alpha))
        self.q = self.G @ beta / 2
        return self.penalty.room(self.q)

    def _estimate(self) -> None:
        self.beta, q = self.svm.beta, np.maximum(self.q, 0)
        self._lower = float(self.loss.margins @ self.loss.alpha(self.beta)) - self.penalty.cost(q)
        self.objective = abs(self._lower)

    def weights(self, *, sparse: bool = False) -> Array:
        """``sparse`` leaves out those that only the barrier keeps above zero."""
        walls, penalty = self.walls, self.penalty
        binding = walls.z * penalty.lam**2 > walls.s * self.objective
        return penalty.weights(np.maximum(self.q, 0), walls.z * (binding if sparse else 1))

    def relative_gap(self) -> float:
        w = self.weights()
        upper = float(w @ self.q) + self.loss.least(w @ self.G)[0] + self.penalty.value(w)
        gap = min(upper - self._lower, self.known_gap)
        return gap / max(abs(self._lower + gap), 1e-300)

    def direct(self) -> tuple[float, float]:
        svm, walls, penalty, G = self.svm, self.walls, self.penalty, self.G
        bend, jacobian = penalty.curvature(self.q, walls.z)
        rows = np.vstack([np.sqrt(walls.z / walls.s)[:, None] * (jacobian @ G), np.sqrt(bend) * G])
        svm.factor(np.tensordot(self.weights(), self.kernels, 1) + rows.T @ rows)
        walls.aim(Target(self.mu * self._share))
        w = penalty.weights(self.q, self.mu * self._share / walls.s)
        svm.direct(d_beta := svm.aim(Target(self.mu), w @ G))
        self._d_G = kernel_products(self.kernels, d_beta)
        self._linear, self._square = G @ d_beta, np.maximum(self._d_G @ d_beta, 0)
        walls.direct(-jacobian @ self._linear)
        self._first_slope = self._slope(0.0, self.q, svm.box.s, walls.s)
        return float(svm.descent @ svm.box.ds[: len(svm.descent)]), max(svm.box.rate, walls.rate)

    def _slope(self, t: float, q: Array, box: Array, room: Array) -> float:
        """Of the barrier function, up to a constant."""
        w = self.penalty.weights(q, self.mu * self._share / room)
        up, down = (self.mu / box).reshape(2, -1)
        on_box = (down - up) @ self.svm.box.ds[: len(up)]
        return float(w @ (self._linear + t * self._square) + on_box)

    def descends(self, length: float, fall: float) -> bool:
        """By slopes, which unlike values still resolve progress near the end."""
        q = self.q + length * self._linear + length**2 / 2 * self._square
        box, room = self.svm.box.s + length * self.svm.box.ds, self.penalty.room(q)
        self._ahead = q, box, room
        if (room <= _KEPT * self.walls.s).any():
            return False
        return self._slope(length, q, box, room) - self._first_slope - fall <= max(fall, self.mu)

    def move(self, length: float) -> None:
        self.q, self.svm.box.s, self.walls.s = self._ahead
        self.G = self.G + length * self._d_G
        self._estimate()


def svm_candidates(K: Array, loss: Hinges, start: Array | None = None) -> Iterator[Array]:
    """Dual feasible points, from the cheapest way of finding the optimum to the surest."""
    if start is not None:
        yield from polished(K, loss, best_multiple(K.dot, loss, start), rounds=_WARM_ROUNDS)
    yield from polished(K, loss, libsvm(K, loss), rounds=_COLD_ROUNDS)
    system, last = PenalisedSystem(K[None], loss, UNIT_WEIGHTS), math.inf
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
