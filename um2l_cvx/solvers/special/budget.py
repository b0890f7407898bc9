"""MMC and DML-eig by quasi-Newton steps on a thin factor, where their budget is its squared norm.

MMC's root form maximises sum_D |L'z| on the sphere |L| = 1. Its gradient is H L, with
H = sum_D zz' / |L'z|, and L is optimal exactly when no eigenvalue of H exceeds the objective. So an
eigenvector above the objective becomes a new column, and a fading column below it is dropped.

DML-eig is turned round: the least tr N for which every dissimilar pair is at least 1 apart. The
method of multipliers runs on the pairs that are nearly closest. The multipliers u are optimal when
no eigenvalue of sum u zz' exceeds 1, so an eigenvector above 1 becomes a new row of the factor.
"""

from functools import partial

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor, row_span
from um2l_cvx._numerics.pairs import squared_norms
from um2l_cvx._run import Run
from um2l_cvx.problems.models.budget import DMLEigProblem, MMCProblem
from um2l_cvx.solvers.presolve.frames import whitened_frame
from um2l_cvx.solvers.registry import solve_first_order
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress

_FIRST_RANK, _ROUNDS = 4, 60
_TINY = 1e-150
_FADED = 1e-5  # a direction with less of the budget than this goes, unless it is still gaining
_PATIENCE = 4  # rounds without progress, where rounding may be what keeps the gap open
_EIG_ROUNDS, _EIG_PATIENCE = 200, 25
_EIG_FIRST_RANK = 20
_LEAST_RHO = 1 / 300  # the shortfall that moves a multiplier by a typical one
_REACH = 1.5  # a pair further apart than this, and without a multiplier, sits out a round
_EIG_FADED = 1e-6  # a direction with less of the trace than this goes, unless it is still gaining


def _whitened(problem: MMCProblem | DMLEigProblem) -> tuple[Array, Array, Array | None]:
    """W for which the budget of M = W N W' is tr N, its cobasis, and the free directions."""
    if problem.view is None:
        span = row_span(problem.points.differences(problem.similar))
        return span.whiten, span.colour, None
    frame = whitened_frame(problem.view, problem.points)
    return frame.basis, frame.cobasis, frame.free


class _Full:
    """N = L L', stored as the rows of L'."""

    def __init__(self, Z: Array) -> None:
        self.Z = Z

    def roots(self, L: Array) -> Array:
        return np.maximum(np.linalg.norm(L @ self.Z.T, axis=0), _TINY)

    def value_and_gradient(self, L: Array) -> tuple[float, Array]:
        projected = L @ self.Z.T
        roots = np.maximum(np.sqrt(np.einsum("ij,ij->j", projected, projected)), _TINY)
        projected /= roots
        return float(roots.sum()), projected @ self.Z

    def directions(self, weights: Array) -> tuple[Array, Array]:
        """The eigenvalues of H, largest first, and its eigenvectors as rows."""
        scaled = self.Z * np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled)
        return values[::-1], vectors.T[::-1]

    def join(self, L: Array, more: Array) -> Array:
        return self.canonical(np.vstack([L, more]))

    def canonical(self, L: Array) -> Array:
        """The same N from orthogonal rows, so that a fading direction is a row."""
        _, singular, rows = np.linalg.svd(L, full_matrices=False)
        return singular[:, None] * rows

    def without_fading(self, L: Array) -> Array:
        L = self.canonical(L)
        value, gradient = self.value_and_gradient(L)
        mass = np.sum(L**2, axis=1)
        return L[(mass > _FADED) | (np.sum(gradient * L, axis=1) > 0.99 * value * mass)]

    def lift(self, L: Array, W: Array) -> Array:
        factor = W @ L.T
        return factor @ factor.T


class _Diagonal(_Full):
    """N = diag(l²), stored as the one row l."""

    def __init__(self, Z: Array) -> None:
        self.squares = Z**2

    def roots(self, L: Array) -> Array:
        return np.maximum(np.sqrt(self.squares @ L[0] ** 2), _TINY)

    def value_and_gradient(self, L: Array) -> tuple[float, Array]:
        roots = self.roots(L)
        return float(roots.sum()), L * (1 / roots @ self.squares)

    def directions(self, weights: Array) -> tuple[Array, Array]:
        values = weights @ self.squares
        order = np.argsort(-values, kind="stable")
        return values[order], np.eye(len(values))[order]

    def canonical(self, L: Array) -> Array:
        return np.linalg.norm(L, axis=0, keepdims=True)

    def without_fading(self, L: Array) -> Array:
        value, gradient = self.value_and_gradient(L)
        return L * ((L**2 > _FADED) | (gradient * L > 0.99 * value * L**2))

    def lift(self, L: Array, W: Array) -> Array:
        return np.diag(W**2 @ L[0] ** 2)


class _Sphere:
    """With M = W N W' the budget is tr N, and the dissimilar differences are the rows of Z."""

    def __init__(self, problem: MMCProblem) -> None:
        self.problem, live = problem, problem.spread > 0
        if problem.view is None and problem.diagonal:
            axes = np.eye(len(live))[:, live]
            self.W, self.colour = axes / problem.spread[live], axes * problem.spread[live]
        else:
            self.W, self.colour, _ = _whitened(problem)
        self.Z = problem.far[problem.apart] @ self.W
        self.lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", self.Z, self.Z)), _TINY)
        self.form = _Diagonal(self.Z) if problem.diagonal else _Full(self.Z)

    def offer(self, L: Array, run: Run) -> tuple[Array, Array]:
        """Offer L, put on the sphere, with the multipliers it implies; return it and its roots."""
        L = L / np.linalg.norm(L)
        roots = self.form.roots(L)
        weights = np.zeros(len(self.problem.dissimilar))
        weights[self.problem.apart] = 1 / roots
        run.offer(self.form.lift(L, self.W), {"weights": weights})
        return L, roots


@solve_first_order.register(MMCProblem)
def _solve_mmc(problem: MMCProblem, run: Run) -> None:
    sphere, start = _Sphere(problem), None
    form = sphere.form
    if not sphere.Z.size:
        run.offer(run.x)
        return
    if run.request.init is not None:
        start = (np.sqrt(run.x) if problem.diagonal else gram_factor(run.x)).T @ sphere.colour
        start = form.canonical(start) if start.any() else None
        run.offer(run.x)
        if start is not None and problem.form == "sqrt":
            start = sphere.offer(start, run)[0]
    if run.done:
        return
    if problem.form == "squared":
        run.n_iter += 1
        run.offer(form.lift(form.directions(np.ones(len(sphere.Z)))[1][:1], sphere.W))
        return
    if start is None:
        values, vectors = form.directions(1 / sphere.lengths)
        rank = len(values) if problem.diagonal else _FIRST_RANK
        start = form.canonical((vectors * (values / values[0])[:, None])[:rank])
    _ascend(sphere, start, run)


def _ascend(sphere: _Sphere, L: Array, run: Run) -> None:
    form, method = sphere.form, MethodOfMultipliers(run, steps=25, more_steps=25)
    progress = Progress(_PATIENCE if sphere.problem.obstacles() else _ROUNDS)
    for _ in method.rounds(progress, _ROUNDS):
        L = form.without_fading(_climb(form, L / np.linalg.norm(L), method))
        L, roots = sphere.offer(L, run)
        if run.done:
            return
        values, vectors = form.directions(1 / np.maximum(roots, 1e-8 * sphere.lengths))
        excess = values / roots.sum() - 1
        # A direction that L already holds needs more steps, not another column.
        held = vectors @ L.T
        wanted = (excess > run.request.tol / 2) & (np.sum(held**2, axis=1) < 0.1 * excess)
        sizes = np.sqrt(0.1 * np.minimum(excess[wanted], 0.1))
        L = form.join(L, sizes[:, None] * vectors[wanted])


def _climb(form: _Full, L: Array, method: MethodOfMultipliers) -> Array:
    """Minimise |L|²/2 - objective / c, whose minimiser is the best L up to scale."""
    scale, gradient = form.value_and_gradient(L)
    residual = float(np.linalg.norm(L - gradient / scale))

    def function(flat: Array) -> tuple[float, Array]:
        value, gradient = form.value_and_gradient(flat.reshape(L.shape))
        return float(flat @ flat) / 2 - value / scale, flat - gradient.ravel() / scale

    method.reduction = min(0.1 * method.run.request.tol / max(residual, _TINY), 0.03)
    flat = method.minimise(function, L.ravel())
    return flat.reshape(L.shape) / np.linalg.norm(flat)


class _EigFrame:
    """M = W N W', plus enough weight on the free directions for the pairs that they separate."""

    def __init__(self, problem: DMLEigProblem) -> None:
        self.problem = problem
        self.W, self.colour, self.free = _whitened(problem)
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
    frame = _EigFrame(problem)
    lengths = squared_norms(frame.Z)
    if not lengths.all():  # a pair differs only along a direction that floats cannot weigh
        return
    Z = frame.Z / np.sqrt(lengths.min())
    lengths = lengths / lengths.min()
    u = 1 / lengths**3
    values, vectors = np.linalg.eigh((Z * u) @ Z.T)
    L, u = (
        (vectors * np.sqrt(np.maximum(values / values[-1], 0))).T[-_EIG_FIRST_RANK:],
        u / values[-1],
    )
    if run.request.init is not None and run.objective > 0:
        L = gram_factor(run.x).T @ frame.colour
    L = L / np.sqrt(np.quantile(squared_norms(L @ Z), 0.05) or 1.0)
    method = MethodOfMultipliers(run, steps=40, more_steps=20, reduction=0.03, least_rho=_LEAST_RHO)
    for count in method.rounds(Progress(_EIG_PATIENCE), _EIG_ROUNDS):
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
    L = (singular[:, None] * rows)[gaining | (singular**2 > _EIG_FADED * singular @ singular)]
    values, vectors = np.linalg.eigh(H)
    excess = np.minimum(values - 1, 1)
    sizes = 0.1 * excess * rho
    wanted = (excess > tol / 2) & (squared_norms(L @ vectors) < 0.1 * sizes)
    return np.vstack([L, (vectors[:, wanted] * np.sqrt(sizes[wanted])).T])
