"""An interior-point method for the dual of an SVM whose kernel weights are learned with it.

Alternating between an SVM and the weights stalls wherever the SVM's solution is not unique, as with
low-rank kernels or a weight at zero. Newton steps on the joint problem do not, and each costs one
factorisation of an n x n matrix and two passes over the kernels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from um2l_cvx._typing import Array
from um2l_cvx.problems._barrier import definite_solver, longest_step
from um2l_cvx.problems._svm_loss import SVMLoss
from um2l_cvx.problems._weight_penalties import WeightPenalty

_STEPS = 300


@dataclass(frozen=True, eq=False)
class Iterate:
    beta: Array  # strictly dual feasible
    weights: Array
    sparse_weights: Array  # without those that only the barrier keeps above zero
    upper: float  # the primal objective at (weights, beta)
    lower: float  # the dual objective at beta


def central_path(kernels: Array, loss: SVMLoss, penalty: WeightPenalty) -> Iterator[Iterate]:
    """One iterate for each Newton step, until rounding leaves no progress."""
    path = _Path(kernels, loss, penalty)
    for _ in range(_STEPS):
        centred = path.step()
        yield (iterate := path.iterate())
        if centred:
            if path.mu * len(path.slacks) < 1e-15 * max(iterate.lower, 1e-6 * loss.at_zero):
                return
            path.mu *= 0.1


class _Path:
    """``slacks`` holds alpha, C - alpha and the penalty's room; ``prices`` their multipliers."""

    def __init__(self, kernels: Array, loss: SVMLoss, penalty: WeightPenalty) -> None:
        self.kernels, self.loss, self.penalty = kernels, loss, penalty
        self.hinges = len(loss.signs)
        positive = loss.signs > 0
        counts = np.where(positive, positive.sum(), (~positive).sum())
        alpha = loss.C / 2 * counts.min() / counts
        G = self._products(loss.beta(alpha))
        q = G @ loss.beta(alpha) / 2
        shrink = penalty.shrinkage(2 * q)
        while penalty.cost(shrink**2 * q) > shrink * loss.reach * alpha.sum():
            shrink /= 2
        alpha, self.G, self.q = shrink * alpha, shrink * G, shrink**2 * q
        self.slacks = np.concatenate([alpha, loss.C - alpha, penalty.room(self.q)])
        self.mu = loss.reach * float(alpha.mean())
        self.prices = self.mu / self.slacks

    def _products(self, beta: Array) -> Array:
        return (self.kernels.reshape(-1, len(beta)) @ beta).reshape(-1, len(beta))

    def _split(self, values: Array) -> tuple[Array, Array, Array]:
        h = self.hinges
        return values[:h], values[h : 2 * h], values[2 * h :]

    def iterate(self) -> Iterate:
        loss, penalty = self.loss, self.penalty
        alpha, _, room = self._split(self.slacks)
        prices = self._split(self.prices)[2]
        q = np.maximum(self.q, 0)
        w, beta = penalty.weights(q, prices), loss.beta(alpha)
        upper = float(w @ q) + loss.least(w @ self.G)[0] + penalty.value(w)
        lower = loss.gain(beta) - penalty.cost(q)
        binding = prices * penalty.lam**2 > room * abs(upper)
        return Iterate(beta, w, penalty.weights(q, prices * binding), upper, lower)

    def _direction(self) -> tuple[Array, Array, float]:
        """Newton's change to alpha and to the slacks, and the barrier function's fall along it."""
        loss, G, n = self.loss, self.G, self.G.shape[1]
        prices = self._split(self.prices)[2]
        low, high, stiffness = self._split(self.prices / self.slacks)
        push_up, push_down, push_in = self._split(self.mu / self.slacks)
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
        d_alpha, d_G = change[: self.hinges], self._products(d_beta)
        linear, square = self.G @ d_beta, np.maximum(d_G @ d_beta, 0)
        box = slice(2 * self.hinges)

        def moved(t: float) -> tuple[Array, Array]:
            q = self.q + t * linear + t**2 / 2 * square
            return q, np.concatenate([self.slacks[box] + t * change[box], self.penalty.room(q)])

        def slope(q: Array, slacks: Array, t: float) -> float:
            push_up, push_down, push_in = self._split(self.mu / slacks)
            kernel_part = self.penalty.weights(q, push_in) @ (linear + t * square)
            return float(kernel_part + (push_down - push_up) @ d_alpha)

        # Slopes, unlike values, still resolve progress near the end. They are taken relative to
        # the start, where the slope is -fall.
        initial = slope(self.q, self.slacks, 0.0) + fall
        length = longest_step(self.slacks, change)
        for _ in range(80):
            q, slacks = moved(length)
            inside = (slacks > 0.005 * self.slacks).all()
            if inside and slope(q, slacks, length) - initial <= max(fall, self.mu):
                break
            length *= 0.75
        else:
            return True
        d_prices = (self.mu - self.prices * change) / self.slacks - self.prices
        self.prices = self.prices + longest_step(self.prices, d_prices) * d_prices
        self.q, self.slacks, self.G = q, slacks, self.G + length * d_G
        return fall <= self.mu * len(slacks) and length > 0.5
