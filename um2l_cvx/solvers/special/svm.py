"""An SVM by libsvm and linear solves; an SVM or GMKL by the method of multipliers."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.lbfgs import minimize_in_box
from um2l_cvx._numerics.svm import (
    UNIT_WEIGHTS,
    DualForm,
    Hinges,
    estimated_gap,
    kernel_products,
    libsvm,
    svm_candidates,
)
from um2l_cvx._run import Run
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress
from um2l_cvx.solvers.special.gmkl import dual_form

_STEPS, _REDUCTION = 300, 0.05  # of one round
_PATIENCE = 30  # rounds without progress
#: Passing a wall by lam raises its price by this many times the price's own size.
_WALL_RATE = 3.0
#: The balance is this many times as stiff as the kernels are against a shift of all of beta.
_BALANCE_RATE = 3.0
#: However flat the function, a hinge's multiplier is expected to move at most this many times the
#: largest one for a shortfall of one unit.
_SOFTEST = 10.0
#: The multiples of beta that are tried for a primal point. A large C favours one just above 1.
_MULTIPLES = 1 + np.append(0, 10.0 ** np.arange(-12, 0.1, 0.5))


@solve_fast.register(SVMProblem)
def _solve_svm(problem: SVMProblem, run: Run) -> None:
    """Candidates that are plainly outside tol are not scored, but for the best of them."""
    K, loss, init = problem.kernel, problem.svm_loss, run.request.init
    if problem.shows_zero():
        run.offer(problem.start())
    if run.done:
        return
    best, least = None, math.inf
    for beta in svm_candidates(K, loss, None if init is None else init[:-1]):
        run.n_iter += 1
        gap = estimated_gap(K, loss, beta)
        if gap <= run.request.tol:
            run.offer(problem.with_intercept(beta), {"beta": beta})
        elif gap < least:
            best, least = beta, gap
        if run.done:
            break
    if run.gap > run.request.tol:
        run.offer(problem.start() if init is None else init)
        if best is not None:
            run.offer(problem.with_intercept(best), {"beta": best})


@solve_first_order.register(GMKLProblem)
def _solve_gmkl(problem: GMKLProblem, run: Run) -> None:
    """The weights are scored by the method's own coefficients, so that no SVM is solved for it."""
    kernels, loss, form = problem.kernels, problem.svm_loss, dual_form(problem.weight_penalty)
    start = None
    if run.x.any():
        start = libsvm(problem.combine(run.x, kernels), loss)
        run.offer(run.x, {"beta": start}, objective=problem.primal_bound(run.x, start))
    run.offer(problem.start())
    dual = _Dual(kernels, loss, form, start)
    for _ in dual.rounds(run):
        beta = primal_coefficients(
            dual.beta, loss, lambda beta: dual.weights @ kernel_products(kernels, beta)
        )
        upper = problem.primal_bound(dual.weights, beta)
        run.offer(dual.weights, {"beta": dual.beta}, objective=upper)


@solve_first_order.register(SVMProblem)
def _svm_first_order(problem: SVMProblem, run: Run) -> None:
    K, loss = problem.kernel, problem.svm_loss
    run.offer(run.x)
    if run.done:
        return
    start = libsvm(K, loss)
    run.offer(problem.with_intercept(start), {"beta": start})
    dual = _Dual(K[None], loss, UNIT_WEIGHTS, start)
    for _ in dual.rounds(run):
        beta = primal_coefficients(dual.beta, loss, K.dot)
        run.offer(problem.with_intercept(beta), {"beta": dual.beta})


class _State(NamedTuple):
    G: Array  # K_k beta, one row a kernel
    q: Array
    prices: Array
    intercept: float


class _Dual:
    """The dual of an SVM whose kernel weights are learned with it, by products with the kernels.

    The box on alpha is left to L-BFGS-B. The balance sum(beta) = 0 and the penalty's walls are
    priced, and their prices converge to the intercept and the weights. The kernels act on beta less
    its mean, which is the same at the end and better conditioned.
    """

    def __init__(
        self, kernels: Array, loss: Hinges, penalty: DualForm, start: Array | None
    ) -> None:
        self.kernels, self.loss, self.penalty = kernels, loss, penalty
        means = kernels.mean(axis=2)
        centred = np.diagonal(kernels, 0, 1, 2) - 2 * means + means.mean(axis=1, keepdims=True)
        self.diagonals = np.maximum(centred, 0)
        self.alpha = loss.alpha(start if start is not None and start.any() else self._first())
        G, q = self.products(self.beta)
        self.prices = np.zeros(len(penalty.room(q)))
        self.weights = penalty.weights(q, self.prices)
        self.intercept = loss.least(self.weights @ G)[1]

    @property
    def beta(self) -> Array:
        return self.loss.beta(self.alpha)

    def _first(self) -> Array:
        """A feasible beta that pushes on every missed margin, and gains more than it costs."""
        loss = self.loss
        beta = loss.feasible(loss.beta(np.where(loss.margins > 0, loss.C, 0.0)))
        q, gain = self.products(beta)[1], float(loss.margins @ loss.alpha(beta))
        shrink = self.penalty.shrinkage(q)
        while self.penalty.cost(shrink**2 * q) > shrink * gain / 2 > 0:
            shrink /= 2
        return shrink * beta

    def products(self, beta: Array) -> tuple[Array, Array]:
        G = kernel_products(self.kernels, beta - beta.mean())
        G -= G.mean(axis=1, keepdims=True)
        return G, np.maximum(G @ beta, 0) / 2

    def rounds(self, run: Run) -> Iterator[None]:
        """Each improves ``beta`` and ``weights``."""
        method = MethodOfMultipliers(
            run, steps=_STEPS, reduction=_REDUCTION, minimiser=minimize_in_box
        )
        for _ in method.rounds(Progress(_PATIENCE, 0.8)):
            self._advance(method)
            yield

    def _advance(self, method: MethodOfMultipliers) -> None:
        lagrangian, change = _Lagrangian(self), np.zeros(len(self.alpha))
        low, high, units = -self.alpha, self.loss.C - self.alpha, lagrangian.units
        # In these units the curvature and the first gradient are both about 1.
        pull = float(np.abs(np.clip(-lagrangian(change)[1] * units**2, low, high) / units).max())
        pull = pull or 1.0

        def scaled(z: Array) -> tuple[float, Array]:
            value, gradient = lagrangian(z * units * pull)
            return value / pull / pull, gradient * units / pull

        bounds = low / units / pull, high / units / pull
        change = method.minimise(scaled, change, bounds=bounds) * units * pull
        _, q, self.prices, self.intercept = lagrangian.state(change)[0]
        self.weights = self.penalty.weights(np.maximum(q, 0), self.prices)
        self.alpha = np.clip(self.alpha + change, 0, self.loss.C)


class _Lagrangian:
    """What one round minimises, as a function of the change in alpha: the negated dual, plus a
    price and a square for each constraint. It sums changes, as values would not resolve the last
    steps."""

    def __init__(self, dual: _Dual) -> None:
        self.dual = dual
        loss, penalty, beta = dual.loss, dual.penalty, dual.beta
        G, q = dual.products(beta)
        jacobian = penalty.curvature(q, dual.prices)[1]
        # A price's own size is itself, plus the least one that could matter: to a prediction, or
        # to the objective.
        effect = jacobian @ np.sqrt(2 * dual.diagonals.mean(axis=1) * np.maximum(q, penalty.lam))
        largest = float(dual.alpha.max()) or loss.C
        least = loss.unit / (effect + penalty.lam / max(float(dual.alpha.sum()), largest))
        self.rates = _WALL_RATE * (dual.prices + least) / penalty.lam
        stiffness = dual.weights @ dual.diagonals + self.rates @ (jacobian @ G) ** 2
        stiffness += max(float(np.median(stiffness)), loss.unit / largest / _SOFTEST)
        self.balance_rate = _BALANCE_RATE / float(np.sum(1 / stiffness))
        self.units = 1 / np.sqrt(stiffness[loss.rows])
        intercept = dual.intercept + self.balance_rate * float(beta.sum())
        self.origin = _State(G, q, self._prices(q), intercept)

    def _prices(self, q: Array) -> Array:
        return np.maximum(self.dual.prices - self.rates * self.dual.penalty.room(q), 0)

    def state(self, change: Array) -> tuple[_State, Array]:
        """The state after a change, and the change in q."""
        origin, d_beta = self.origin, self.dual.loss.beta(change)
        d_G = self.dual.products(d_beta)[0]
        d_q = (origin.G + d_G / 2) @ d_beta
        intercept = origin.intercept + self.balance_rate * float(d_beta.sum())
        return _State(origin.G + d_G, origin.q + d_q, self._prices(origin.q + d_q), intercept), d_q

    def __call__(self, change: Array) -> tuple[float, Array]:
        loss, penalty, origin = self.dual.loss, self.dual.penalty, self.origin
        (G, q, prices, intercept), d_q = self.state(change)
        middle = (prices + origin.prices) / 2
        if ((prices > 0) == (origin.prices > 0)).all():  # then the midpoint rule is exact
            value = float(penalty.weights(origin.q + d_q / 2, middle) @ d_q)
        else:
            value = penalty.cost(q) - penalty.cost(origin.q)
            value += float((prices - origin.prices) @ (middle / self.rates))
        value += float(((intercept + origin.intercept) / 2 * loss.signs - loss.margins) @ change)
        return value, -loss.shortfalls(penalty.weights(q, prices) @ G + intercept)


def primal_coefficients(beta: Array, loss: Hinges, product: Callable[[Array], Array]) -> Array:
    """beta less its mean, times whichever multiple has the least primal objective."""
    beta = beta - beta.mean()
    f = product(beta)
    half = float(beta @ f) / 2
    return beta * min(_MULTIPLES, key=lambda t: t * t * half + loss.least(t * f)[0])
