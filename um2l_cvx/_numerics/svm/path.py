"""Newton's equations for the dual of an SVM whose kernel weights are learned with it.

Alternating between an SVM and the weights stalls wherever the SVM's solution is not unique, as with
low-rank kernels or a weight at zero. Interior-point steps on the joint problem do not, and each
costs one factorisation of an n x n matrix and two passes over the kernels.
"""

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import LineSearch, Orthant, Target
from um2l_cvx._numerics.linalg import definite_solver
from um2l_cvx._numerics.svm.terms import DualForm, Hinges, inner_point, kernel_products

#: A warm start joins the path no nearer its end than this relative gap.
_NEAREST_JOIN = 1e-4
#: The least fraction of each slack that a step must leave.
_KEPT = 0.005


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
        return float(
            w @ (self._linear + t * self._square) + (down - up) @ self.svm.box.ds[: len(up)]
        )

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
