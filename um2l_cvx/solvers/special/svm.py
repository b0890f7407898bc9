"""The SVM subproblem by libsvm, polished by linear solves."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.svm.candidates import estimated_gap, libsvm, svm_candidates
from um2l_cvx._numerics.svm.terms import DualForm, Hinges, UnitWeights, kernel_products
from um2l_cvx._run import Run
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.solvers.progress import rounds_with_progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.gmkl import dual_form

#: The most steps in a round, and the rounds for which the gap may stand still. Neither can affect
#: validity.
_STEPS, _PATIENCE = 300, 30
#: A round ends when the gradient has shrunk by this factor. L-BFGS-B remembers so many steps.
_REDUCTION, _MEMORY = 0.05, 20
#: Passing a wall by lam raises its price by this many times the price's own size.
_WALL_RATE = 3.0
#: The balance is this many times as stiff as the kernels are against a shift of all of beta.
_BALANCE_RATE = 3.0
#: However flat the function, a hinge's multiplier is expected to move at most this many times the
#: largest one for a shortfall of one unit.
_SOFTEST = 10.0
#: The multiples of beta that are tried for a primal point. A large C favours one just above 1.
_MULTIPLES = 1 + np.append(0, 10.0 ** np.arange(-12, 0.1, 0.5))


@solve_fast.register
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


@solve_first_order.register
def _solve_gmkl(problem: GMKLProblem, run: Run) -> None:
    """The weights are scored by the method's own coefficients, so that no SVM is solved for it."""
    kernels, loss, form = problem.kernels, problem.svm_loss, dual_form(problem.weight_penalty)
    start = None
    if run.x.any():
        start = libsvm(problem.combine(run.x, kernels), loss)
        run.offer(run.x, {"beta": start}, objective=problem.primal_bound(run.x, start))
    run.offer(problem.start())
    method = MultiplierMethod(kernels, loss, form, start)
    for _ in rounds_with_progress(run, _PATIENCE):
        run.n_iter += method.advance(run.iterations_left(_STEPS), run.request.expired)
        beta = primal_coefficients(
            method.beta, loss, lambda beta: method.weights @ kernel_products(kernels, beta)
        )
        upper = problem.primal_bound(method.weights, beta)
        run.offer(method.weights, {"beta": method.beta}, objective=upper)


@solve_first_order.register
def _svm_first_order(problem: SVMProblem, run: Run) -> None:
    K, loss = problem.kernel, problem.svm_loss
    run.offer(run.x)
    if run.done:
        return
    start = libsvm(K, loss)
    run.offer(problem.with_intercept(start), {"beta": start})
    method = MultiplierMethod(K[None], loss, UnitWeights(1.0), start)
    for _ in rounds_with_progress(run, _PATIENCE):
        run.n_iter += method.advance(run.iterations_left(_STEPS), run.request.expired)
        beta = primal_coefficients(method.beta, loss, K.dot)
        run.offer(problem.with_intercept(beta), {"beta": method.beta})


class _State(NamedTuple):
    G: Array  # K_k beta, one row a kernel
    q: Array
    prices: Array
    intercept: float


class MultiplierMethod:
    """Each ``advance`` improves ``beta`` and ``weights``.

    The kernels act on beta less its mean, which is the same at the end and better conditioned.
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

    def advance(self, steps: int, interrupt: Callable[[], bool]) -> int:
        """One round of at most so many steps, then new prices. Returns the steps taken."""
        from scipy.optimize import Bounds, minimize  # slow to import

        lagrangian, change, taken = _Lagrangian(self), np.zeros(len(self.alpha)), 1
        low, high, units = -self.alpha, self.loss.C - self.alpha, lagrangian.units
        # In these units the curvature and the first gradient are both about 1.
        pull = float(np.abs(np.clip(-lagrangian(change)[1] * units**2, low, high) / units).max())

        def scaled(z: Array) -> tuple[float, Array]:
            value, gradient = lagrangian(z * units * pull)
            return value / pull / pull, gradient * units / pull

        def watch(z: Array) -> None:
            if interrupt():
                raise StopIteration

        if pull > 0:
            found = minimize(
                scaled,
                change,
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(low / units / pull, high / units / pull),
                options={"maxiter": steps, "gtol": _REDUCTION, "ftol": 0.0, "maxcor": _MEMORY},
                callback=watch,
            )
            change, taken = found.x * units * pull, max(found.nit, 1)
        _, q, self.prices, self.intercept = lagrangian.state(change)[0]
        self.weights = self.penalty.weights(np.maximum(q, 0), self.prices)
        self.alpha = np.clip(self.alpha + change, 0, self.loss.C)
        return taken


class _Lagrangian:
    """What one round minimises, as a function of the change in alpha: the negated dual, plus a
    price and a square for each constraint. It sums changes, as values would not resolve the last
    steps."""

    def __init__(self, method: MultiplierMethod) -> None:
        self.method = method
        loss, penalty, beta = method.loss, method.penalty, method.beta
        G, q = method.products(beta)
        jacobian = penalty.curvature(q, method.prices)[1]
        # A price's own size is itself, plus the least one that could matter: to a prediction, or
        # to the objective.
        effect = jacobian @ np.sqrt(2 * method.diagonals.mean(axis=1) * np.maximum(q, penalty.lam))
        largest = float(method.alpha.max()) or loss.C
        least = loss.unit / (effect + penalty.lam / max(float(method.alpha.sum()), largest))
        self.rates = _WALL_RATE * (method.prices + least) / penalty.lam
        stiffness = method.weights @ method.diagonals + self.rates @ (jacobian @ G) ** 2
        stiffness += max(float(np.median(stiffness)), loss.unit / largest / _SOFTEST)
        self.balance_rate = _BALANCE_RATE / float(np.sum(1 / stiffness))
        self.units = 1 / np.sqrt(stiffness[loss.rows])
        intercept = method.intercept + self.balance_rate * float(beta.sum())
        self.origin = _State(G, q, self._prices(q), intercept)

    def _prices(self, q: Array) -> Array:
        return np.maximum(self.method.prices - self.rates * self.method.penalty.room(q), 0)

    def state(self, change: Array) -> tuple[_State, Array]:
        """The state after a change, and the change in q."""
        origin, d_beta = self.origin, self.method.loss.beta(change)
        d_G = self.method.products(d_beta)[0]
        d_q = (origin.G + d_G / 2) @ d_beta
        intercept = origin.intercept + self.balance_rate * float(d_beta.sum())
        return _State(origin.G + d_G, origin.q + d_q, self._prices(origin.q + d_q), intercept), d_q

    def __call__(self, change: Array) -> tuple[float, Array]:
        loss, penalty, origin = self.method.loss, self.method.penalty, self.origin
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
