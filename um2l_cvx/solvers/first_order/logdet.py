"""ITML and LSML: a fit of pair distances under a LogDet penalty, by the method of multipliers.

Each round works on a triangular factor, in coordinates where the last M is the identity. Where
distances dwarf lam, even a smooth fit is as stiff as a constraint, so it too is softened around its
multipliers. Everything here is the objective divided by lam.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._numerics.pairs import squared_norms
from um2l_cvx._run import Run
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.fits import Residuals, Slacks
from um2l_cvx.problems.measures import Distances
from um2l_cvx.problems.penalties.logdet import LogDet
from um2l_cvx.solvers.registry import solve_first_order
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress

_STEPS, _MOST_STEPS = 30, 200  # that each round may take beyond the last; in one round
_FIRST_RHO, _NARROWING = 1 / 30, 1 / 3  # a fit may curve 1 / rho times as much as the divergence
_PATIENCE = 20  # rounds without progress
_LONGEST = 10.0  # of the logarithm of a diagonal entry in one round, which keeps it in range
_EXACT = 1e-30  # a rho that leaves a fit as it is
_TINY = 1e-150


class SmoothFit(ABC):
    """A fit over lam, as a function of the distances m."""

    @abstractmethod
    def __call__(self, m: Array) -> tuple[float, Array]:
        """The value, up to a constant, and the gradient."""

    @abstractmethod
    def multipliers(self, m: Array) -> Array:
        """Those at which the fit has this gradient."""

    def bend(self, m: Array) -> Array:
        """For a preconditioner: the second derivative in each distance, times its square."""
        return np.zeros(len(m))


#: (fit, lam, the present distances, the multipliers, rho) -> its smoothing around them.
smooth_fit: Forms[SmoothFit] = Forms("smoothing")


def _is_possible(problem: CompositeProblem) -> bool:
    terms = problem.terms
    is_logdet = isinstance(terms.measure, Distances) and isinstance(terms.penalty, LogDet)
    return is_logdet and smooth_fit.supports(terms.fit)


@solve_first_order.register(CompositeProblem, when=_is_possible)
def solve_logdet(problem: CompositeProblem, run: Run, rounds: float = math.inf) -> None:
    measure, fit, penalty = problem.terms.measure, problem.terms.fit, problem.terms.penalty
    assert isinstance(measure, Distances)
    assert isinstance(penalty, LogDet)
    assert fit.multiplier is not None
    Z, alpha = measure.differences.T, run.multipliers[fit.multiplier]
    if is_cold := not math.isfinite(run.objective):
        run.offer(run.x)
    if run.done:
        return
    L, failed = lapack.dpotrf(run.x, lower=True)
    L = np.linalg.inv(penalty.root) if failed else L
    if is_cold and run.request.init is None:  # shrink the prior along the pairs that are too long
        m = squared_norms(L.T @ Z)
        slopes = smooth_fit(fit, penalty.lam, m, alpha, _EXACT)(m)[1]
        shrunk = inverse_factor(penalty.root, Z.T, 0.1 * np.maximum(slopes, 0))
        L = L if shrunk is None else shrunk
    method = MethodOfMultipliers(
        run,
        steps=_STEPS,
        more_steps=_STEPS,
        most_steps=_MOST_STEPS,
        reduction=0.03,
        rho=_FIRST_RHO,
        narrowing=_NARROWING,
    )
    for _ in method.rounds(Progress(_PATIENCE, 0.9), rounds):
        smooth = smooth_fit(fit, penalty.lam, squared_norms(L.T @ Z), alpha, method.rho)
        lagrangian = _Lagrangian(smooth, penalty.root, Z, L)
        change = method.minimise(lagrangian, np.zeros(len(lagrangian.units)))
        L = lagrangian.L @ lagrangian.factor(change)
        alpha = smooth.multipliers(squared_norms(L.T @ Z))
        run.offer(L @ L.T, {fit.multiplier: alpha})


class _Lagrangian:
    """A function of A in M = L A A' L'. A is lower triangular, and its diagonal an exponential.

    Any rotation of L is a factor too. Along the principal axes of the pairs that bend the function,
    scaling each entry of A makes it about equally curved in all of them.
    """

    def __init__(self, fit: SmoothFit, root: Array, Z: Array, L: Array) -> None:
        self.fit, self.entries, T, Y = fit, np.tril_indices(len(L)), root @ L, L.T @ Z
        bend = fit.bend(m := squared_norms(Y))
        bend, ways = bend[bend > 0], Y[:, bend > 0] / _roots(m[bend > 0])
        axes = np.linalg.eigh(T.T @ T + (ways * bend) @ ways.T)[1][:, ::-1]
        self.L, self.T, self.Y, squares = L @ axes, T @ axes, axes.T @ Y, (axes.T @ ways) ** 2
        self.units = 1 / np.sqrt((2 + 4 * (squares * bend) @ squares.T)[self.entries])

    def factor(self, change: Array) -> Array:
        A = np.zeros(self.T.shape)
        A[self.entries] = change * self.units
        np.fill_diagonal(A, np.exp(A.diagonal()))
        return A

    def __call__(self, change: Array) -> tuple[float, Array]:
        if np.abs(change * self.units)[np.equal(*self.entries)].max() > _LONGEST:
            return math.inf, change
        A = self.factor(change)
        T, Y = self.T @ A, A.T @ self.Y
        value, slopes = self.fit(squared_norms(Y))
        value += float(np.vdot(T, T) - 2 * np.log(A.diagonal()).sum())
        gradient = 2 * (self.T.T @ T + self.Y @ (Y * slopes).T)
        np.fill_diagonal(gradient, gradient.diagonal() * A.diagonal() - 2)
        return value, gradient[self.entries] * self.units


@smooth_fit.register(Slacks)
class _SmoothSlacks(SmoothFit):
    """The most that a r + gamma log(1 - a / gamma) - (a - centre)² / (2 rate) can be."""

    def __init__(self, fit: Slacks, lam: float, m: Array, alpha: Array, rho: float) -> None:
        self.fit, self.lam, self.centre = fit, lam, fit.signs * alpha
        # A dissimilar pair that is far too close needs a multiplier of about gamma / ratio.
        self.rate = lam / rho / np.where(fit.signs > 0, 1, np.clip(m / fit.bounds, 1e-50, 1)) ** 2

    def multipliers(self, m: Array) -> Array:
        """The smaller root of a quadratic, written without cancellation."""
        gamma, signs, ratios = self.fit.gamma, self.fit.signs, m / self.fit.bounds
        free = self.centre + self.rate * ratios
        root = np.sqrt((gamma - free) ** 2 + 4 * self.rate * gamma)
        total, product = gamma + free, gamma * (self.centre + self.rate * (ratios - 1))
        a = np.where(total > 0, 2 * product / (np.abs(total) + root), (total - root) / 2)
        return np.clip(signs * a, 0, np.where(signs > 0, np.nextafter(gamma, 0), np.inf))

    def __call__(self, m: Array) -> tuple[float, Array]:
        a, gamma = self.fit.signs * self.multipliers(m), self.fit.gamma
        slopes, moved = a / self.fit.bounds, a - self.centre
        value = slopes @ m + gamma * np.log1p(-a / gamma).sum() - moved @ (moved / self.rate) / 2
        return float(value) / self.lam, slopes / self.lam

    def bend(self, m: Array) -> Array:
        alpha, gamma = self.multipliers(m), self.fit.gamma
        give = 1 / self.rate + gamma / (gamma - self.fit.signs * alpha) ** 2
        return (alpha > 0) * (m / self.fit.bounds) ** 2 / (give * self.lam)


def _roots(m: Array) -> Array:
    return np.maximum(np.sqrt(m), _TINY)


@smooth_fit.register(Residuals)
class _SmoothResiduals(SmoothFit):
    """Each term keeps a share of its curvature, and the rest of its last slope."""

    def __init__(self, fit: Residuals, lam: float, m: Array, alpha: Array, rho: float) -> None:
        self.curvature = np.maximum(2 * fit.weights / lam, _TINY)
        kept = 1 / (1 + self.curvature * m.reshape(2, -1).max(axis=0) * rho)
        self.rate = kept * self.curvature
        self.held = (1 - kept) * alpha * self.curvature * _roots(m[len(alpha) :])

    def _slopes(self, roots: Array) -> Array:
        return np.maximum(self.rate * (roots[0] - roots[1]) + self.held, 0)

    def multipliers(self, m: Array) -> Array:
        roots = _roots(m).reshape(2, -1)
        return self._slopes(roots) / (self.curvature * roots[1])

    def __call__(self, m: Array) -> tuple[float, Array]:
        slopes = self._slopes(roots := _roots(m).reshape(2, -1))
        return float(slopes @ (slopes / self.rate)) / 2, (slopes / roots * [[0.5], [-0.5]]).ravel()
