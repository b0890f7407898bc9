"""An interior-point method for the dual of an SVM whose kernel weights are learned with it.

Alternating between an SVM and the weights stalls wherever the SVM's solution is not unique, as with
low-rank kernels or a weight at zero. Newton steps on the joint problem do not, and each costs one
factorisation of an n x n matrix and two passes over the kernels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import definite_solver, longest_step
from um2l_cvx._numerics.svm.terms import DualForm, Hinges, inner_point, kernel_products

_STEPS = 300
#: The barrier's weight mu falls by this factor whenever the point is near the path.
_FALL = 0.1
#: The path ends when its gap is this fraction of the objective.
_NARROWEST = 1e-15
#: It also ends if rounding has driven the gap to this many times the first.
_DIVERGED = 1e12
#: A warm start joins the path no nearer its end than this relative gap.
_NEAREST_JOIN = 1e-4
#: A line search shortens its step by this factor, at most so many times.
_BACKTRACK, _BACKTRACKS = 0.75, 240
#: The least fraction of each slack that a step must leave.
_KEPT = 0.005


@dataclass(frozen=True, eq=False)
class PathPoint:
    beta: Array  # strictly dual feasible
    weights: Array
    sparse_weights: Array  # without those that only the barrier keeps above zero
    lower: float  # an estimate of the dual objective at beta
    gap: float  # of the primal objective less that, or the path's own gap if it applies and is less


def central_path(
    kernels: Array, loss: Hinges, penalty: DualForm, known: tuple[Array, float, float] | None = None
) -> Iterator[PathPoint]:
    """One point for each Newton step, until rounding leaves no progress.

    With a ``known`` beta, relative gap and objective, the path is joined near that beta.
    """
    path = _Path(kernels, loss, penalty)
    widest = _DIVERGED * path.width
    if known is not None and 0 < known[1] < 0.5:
        path.move_near(known[0], max(known[1], _NEAREST_JOIN), known[2])
    for _ in range(_STEPS):
        centred = path.step()
        yield (point := path.point(centred))
        if not path.prices @ path.slacks < widest:
            return
        if centred:
            if path.width < _NARROWEST * abs(point.lower):
                return
            path.mu *= _FALL


class _Path:
    """``slacks`` holds alpha, C - alpha and the penalty's room; ``prices`` their multipliers."""

    def __init__(self, kernels: Array, loss: Hinges, penalty: DualForm) -> None:
        self.kernels, self.loss, self.penalty = kernels, loss, penalty
        self.hinges = len(loss.signs)
        alpha, self.G, self.q = inner_point(kernels, loss, penalty)
        self.slacks = np.concatenate([alpha, loss.C - alpha, penalty.room(self.q)])
        # Curved walls get as much barrier as the box has, or the path would hug them and crawl.
        walls = len(self.slacks) - 2 * self.hinges
        share = max(self.hinges / np.sqrt(max(walls, 1)), 1.0)
        self.shares = np.repeat([1.0, share], [2 * self.hinges, walls])
        self.mu = loss.unit * loss.C / 4
        self.prices = self.mu * self.shares / self.slacks

    def move_near(self, beta: Array, share: float, objective: float) -> None:
        """Keep only ``share`` of the present point, and take the rest from a feasible beta."""
        loss = self.loss
        alpha = share * self.slacks[: self.hinges] + (1 - share) * loss.alpha(beta)
        G = kernel_products(self.kernels, loss.beta(alpha))
        q = G @ loss.beta(alpha) / 2
        slacks = np.concatenate([alpha, loss.C - alpha, self.penalty.room(q)])
        if (slacks > 0).all():
            self.G, self.q, self.slacks = G, q, slacks
            self.mu = share * objective / float(self.shares.sum())
            self.prices = self.mu * self.shares / slacks

    @property
    def width(self) -> float:
        """The duality gap on the path."""
        return self.mu * float(self.shares.sum())

    def _split(self, values: Array) -> tuple[Array, Array, Array]:
        h = self.hinges
        return values[:h], values[h : 2 * h], values[2 * h :]

    def point(self, centred: bool) -> PathPoint:
        loss, penalty = self.loss, self.penalty
        alpha, _, room = self._split(self.slacks)
        prices = self._split(self.prices)[2]
        q = np.maximum(self.q, 0)
        w, beta = penalty.weights(q, prices), loss.beta(alpha)
        upper = float(w @ q) + loss.least(w @ self.G)[0] + penalty.value(w)
        lower = float(loss.margins @ loss.alpha(beta)) - penalty.cost(q)
        binding = prices * penalty.lam**2 > room * abs(lower)
        gap = min(upper - lower, self.width if centred else np.inf)
        return PathPoint(beta, w, penalty.weights(q, prices * binding), lower, gap)

    def _direction(self) -> tuple[Array, Array, float]:
        """Newton's change to alpha and to the slacks, and the barrier function's fall along it."""
        loss, G, n = self.loss, self.G, self.G.shape[1]
        prices = self._split(self.prices)[2]
        low, high, stiffness = self._split(self.prices / self.slacks)
        push_up, push_down, push_in = self._split(self.mu * self.shares / self.slacks)
        bend, jacobian = self.penalty.curvature(self.q, prices)
        rows = np.vstack([np.sqrt(stiffness)[:, None] * (jacobian @ G), np.sqrt(bend) * G])
        H = np.tensordot(np.maximum(self.penalty.weights(self.q, prices), 0), self.kernels, 1)
        H += rows.T @ rows

        descent = loss.shortfalls(self.penalty.weights(self.q, push_in) @ G) + push_up - push_down
        box = low + high
        # The intercept cannot change the step, but left in it would swamp the rest.
        descent -= loss.signs * ((loss.signs * descent) @ (1 / box) / np.sum(1 / box))
        give = np.bincount(loss.rows, 1 / box)
        H.flat[:: n + 1] += 1 / give
        solve = definite_solver(H)
        free, level = solve(np.c_[loss.beta(descent / box) / give, np.ones(n)]).T
        d_beta = (
            free - level * (free.sum() + loss.beta(self.slacks[: self.hinges]).sum()) / level.sum()
        )
        if self.hinges == n:
            d_alpha = loss.signs * d_beta
        else:
            both, total = descent[:n] + descent[n:], box[:n] + box[n:]
            d_alpha = np.r_[(both + box[n:] * d_beta) / total, (both - box[:n] * d_beta) / total]
        change = np.concatenate([d_alpha, -d_alpha, -jacobian @ (G @ d_beta)])
        return d_beta, change, float(descent @ d_alpha)

    def step(self) -> bool:
        """Take one Newton step, and say whether the point is now near enough to the path."""
        d_beta, change, fall = self._direction()
        d_alpha, d_G = change[: self.hinges], kernel_products(self.kernels, d_beta)
        linear, square = self.G @ d_beta, np.maximum(d_G @ d_beta, 0)
        box = slice(2 * self.hinges)

        def moved(t: float) -> tuple[Array, Array]:
            q = self.q + t * linear + t**2 / 2 * square
            return q, np.concatenate([self.slacks[box] + t * change[box], self.penalty.room(q)])

        def slope(q: Array, slacks: Array, t: float) -> float:
            push_up, push_down, push_in = self._split(self.mu * self.shares / slacks)
            kernel_part = self.penalty.weights(q, push_in) @ (linear + t * square)
            return float(kernel_part + (push_down - push_up) @ d_alpha)

        # Slopes, unlike values, still resolve progress near the end. They are taken relative to
        # the start, where the slope is -fall.
        initial = slope(self.q, self.slacks, 0.0) + fall
        length = longest_step(self.slacks, change)
        for _ in range(_BACKTRACKS):
            q, slacks = moved(length)
            inside = (slacks > _KEPT * self.slacks).all()
            if inside and slope(q, slacks, length) - initial <= max(fall, self.mu):
                break
            length *= _BACKTRACK
        else:
            return True
        d_prices = (self.mu * self.shares - self.prices * change) / self.slacks - self.prices
        self.prices = self.prices + longest_step(self.prices, d_prices) * d_prices
        self.q, self.slacks, self.G = q, slacks, self.G + length * d_G
        if fall > 100 * self.width and length < 0.5:  # mu fell before the point was near the path
            self.mu /= _FALL
        return length > 0.5 and max(fall, float(self.prices @ slacks) / 2) <= self.width
