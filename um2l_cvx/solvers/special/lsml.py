"""LSML by L-BFGS on a triangular factor, in coordinates where the last point is the identity.

Where distances dwarf lam, a squared residual is as stiff as a constraint. So each loss is softened
around its last slope, as in the method of multipliers, which leaves its minimiser where it was.
"""

import numpy as np
from scipy.linalg import solve_triangular

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._numerics.pairs import squared_norms
from um2l_cvx._run import Run
from um2l_cvx.problems.definite import definite_factor
from um2l_cvx.problems.models.lsml import LSMLProblem
from um2l_cvx.solvers.first_order.multipliers import MethodOfMultipliers
from um2l_cvx.solvers.progress import Progress
from um2l_cvx.solvers.registry import solve_first_order

# Tuning. None of it can affect validity.
_ROUNDS, _PATIENCE = 150, 20
_FIRST_RHO, _LEAST_RHO = 1 / 30, 1e-6  # a loss may curve 1 / rho times as much as the divergence
_TINY = 1e-150


class _Lagrangian:
    """The objective over lam at M = L F F' L', as a function of the lower triangle of F."""

    def __init__(self, problem: LSMLProblem, L: Array, slopes: Array, rho: float) -> None:
        self.Y, self.slopes = (problem.Z @ L).T, slopes
        self.T, self.lower = problem.root @ L, np.tril_indices(len(L))
        self.curvature = 2 * problem.counts / problem.lam
        size = np.maximum(squared_norms(self.Y).reshape(2, -1).max(axis=0), _TINY)
        self.kept = 1 / (1 + self.curvature * size * rho)

    def factor(self, entries: Array) -> Array:
        F = np.zeros(self.T.shape)
        F[self.lower] = entries
        return F

    def measure(self, F: Array) -> tuple[Array, Array, Array]:
        """The mapped differences, their lengths, and each softened loss's slope."""
        E = F.T @ self.Y
        near, far = roots = np.maximum(np.sqrt(squared_norms(E)), _TINY).reshape(2, -1)
        slopes = self.kept * self.curvature * (near - far) + (1 - self.kept) * self.slopes
        return E, roots, np.maximum(slopes, 0)

    def __call__(self, entries: Array) -> tuple[float, Array]:
        F = self.factor(entries)
        if not (diagonal := F.diagonal()).min() > 0:
            return np.inf, entries
        (E, roots, slopes), R = self.measure(F), self.T @ F
        loss = np.sum(slopes**2 / np.maximum(2 * self.kept * self.curvature, _TINY))
        # Summed as a divergence, so that a tiny one is not lost beside the dimension.
        ratios = R.diagonal() ** 2
        value = loss + np.sum(np.tril(R, -1) ** 2) + np.sum(ratios - 1 - np.log(ratios))
        pulls = (slopes / roots * [[1], [-1]]).ravel()
        gradient = self.Y @ (E * pulls).T + 2 * (self.T.T @ R - np.diag(1 / diagonal))
        return float(value) / 2, gradient[self.lower] / 2


@solve_first_order.register(LSMLProblem)
def _solve_lsml(problem: LSMLProblem, run: Run) -> None:
    run.offer(run.x)
    if run.done:
        return
    L, slopes = _start(problem, run), np.zeros(len(problem.counts))
    method = MethodOfMultipliers(run, steps=30, more_steps=15, reduction=1e-2)
    method.rho, method.least_rho, method.narrowing = _FIRST_RHO, _LEAST_RHO, 1 / 3
    for _ in method.rounds(Progress(_PATIENCE), _ROUNDS):
        lagrangian = _Lagrangian(problem, L, slopes, method.rho)
        F = lagrangian.factor(method.minimise(lagrangian, np.eye(len(L))[lagrangian.lower]))
        L, (_, (_, far), slopes) = L @ F, lagrangian.measure(F)
        run.offer(L @ L.T, {"alpha": slopes / np.maximum(lagrangian.curvature * far, _TINY)})


def _start(problem: LSMLProblem, run: Run) -> Array:
    """A factor of the caller's start, or of the prior, shrunk where it fails comparisons."""
    if run.request.init is not None and (factor := definite_factor(run.x)) is not None:
        return factor.L
    under_prior = solve_triangular(problem.root, problem.Z.T, lower=True, trans="T")
    near, far = squared_norms(under_prior).reshape(2, -1)
    pull = problem.counts / problem.lam * np.maximum(1 - np.sqrt(far / np.maximum(near, _TINY)), 0)
    L = inverse_factor(problem.root, problem.Z[: len(near)], 0.1 * pull)
    assert L is not None  # no term is negative
    return L * np.sign(L.diagonal())
