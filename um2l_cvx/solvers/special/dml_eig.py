"""DML-eig, in coordinates where the budget is a trace, and turned round: the least tr N for which
every dissimilar pair is at least 1 apart.

The method of multipliers runs on a thin factor of N and on the pairs that are nearly closest. The
multipliers u are optimal when no eigenvalue of sum u zz' exceeds 1, so an eigenvector above 1
becomes a new row of the factor.
"""

from functools import partial

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor, row_span
from um2l_cvx._numerics.pairs import squared_norms
from um2l_cvx._run import Run
from um2l_cvx.problems.models.budget import DMLEigProblem
from um2l_cvx.solvers.first_order.multipliers import MethodOfMultipliers
from um2l_cvx.solvers.presolve.frames import whitened_frame
from um2l_cvx.solvers.progress import Progress
from um2l_cvx.solvers.registry import solve_first_order

_ROUNDS, _PATIENCE = 200, 25
_FIRST_RANK = 20
_LEAST_RHO = 1 / 300  # the shortfall that moves a multiplier by a typical one
_REACH = 1.5  # a pair further apart than this, and without a multiplier, sits out a round
_FADED = 1e-6  # a direction with less of the trace than this goes, unless it is still gaining


class _Frame:
    """M = W N W', plus enough weight on the free directions for the pairs that they separate."""

    def __init__(self, problem: DMLEigProblem) -> None:
        self.problem, self.free = problem, None
        if problem.view is None:
            span = row_span(problem.points.differences(problem.similar))
            self.W, self.colour = span.whiten, span.colour
        else:
            frame = whitened_frame(problem.view, problem.points)
            self.W, self.colour, self.free = frame.basis, frame.cobasis, frame.free
        self.Z = (problem.far[~problem.escapes] @ self.W).T

    def offer(self, L: Array, u: Array, run: Run) -> None:
        problem, L = self.problem, L / np.linalg.norm(L)
        factor, weights = self.W @ L.T, np.zeros(len(problem.far))
        weights[~problem.escapes] = u
        if self.free is not None and problem.escapes.any():
            reach = squared_norms(self.free.T @ problem.far[problem.escapes].T)
            need = 2 * squared_norms(L @ self.Z).min() / reach[reach > 0].min(initial=np.inf)
            factor = np.hstack([factor, np.sqrt(need) * self.free])
        run.offer(factor @ factor.T, {"weights": weights})


@solve_first_order.register(DMLEigProblem)
def _solve_dml_eig(problem: DMLEigProblem, run: Run) -> None:
    run.offer(run.x)
    if run.done:
        return
    frame = _Frame(problem)
    lengths = squared_norms(frame.Z)
    if not lengths.all():  # a pair differs only along a direction that floats cannot weigh
        return
    Z = frame.Z / np.sqrt(lengths.min())
    lengths = lengths / lengths.min()
    u = 1 / lengths**3
    values, vectors = np.linalg.eigh((Z * u) @ Z.T)
    L, u = (vectors * np.sqrt(np.maximum(values / values[-1], 0))).T[-_FIRST_RANK:], u / values[-1]
    if run.request.init is not None and run.objective > 0:
        L = gram_factor(run.x).T @ frame.colour
    L = L / np.sqrt(np.quantile(squared_norms(L @ Z), 0.05) or 1.0)
    method = MethodOfMultipliers(run, steps=40, more_steps=20, reduction=0.03, least_rho=_LEAST_RHO)
    for count in method.rounds(Progress(_PATIENCE), _ROUNDS):
        if count:
            L = _adapted(L, (Z[:, u > 0] * u[u > 0]) @ Z[:, u > 0].T, run.request.tol, method.rho)
        rate = max(float(u @ u / u.sum()) if u.any() else 0.0, 0.1) / (method.rho * lengths)
        near = (squared_norms(L @ Z) < _REACH + 10 * 0.5**count) | (u > 0)
        lagrangian = partial(_lagrangian, Z[:, near], u[near], rate[near])
        L = method.minimise(lagrangian, L.ravel()).reshape(L.shape)
        u = np.maximum(u + rate * (1 - squared_norms(L @ Z)), 0)
        if L.any():
            frame.offer(L, u, run)


def _lagrangian(Z: Array, u: Array, rate: Array, flat: Array) -> tuple[float, Array]:
    E = flat.reshape(-1, len(Z)) @ Z
    slopes = np.maximum(u + rate * (1 - squared_norms(E)), 0)
    value = flat @ flat + (slopes - u) @ ((slopes + u) / rate) / 2
    return float(value) / 2, flat - ((E * slopes) @ Z.T).ravel()


def _adapted(L: Array, H: Array, tol: float, rho: float) -> Array:
    """The factor without its faded directions, and with those that it lacks."""
    _, singular, rows = np.linalg.svd(L, full_matrices=False)
    gaining = np.einsum("ij,ij->i", rows @ H, rows) > 0.99
    L = (singular[:, None] * rows)[gaining | (singular**2 > _FADED * singular @ singular)]
    values, vectors = np.linalg.eigh(H)
    excess = np.minimum(values - 1, 1)
    sizes = 0.1 * excess * rho
    wanted = (excess > tol / 2) & (squared_norms(L @ vectors) < 0.1 * sizes)
    return np.vstack([L, (vectors[:, wanted] * np.sqrt(sizes[wanted])).T])
