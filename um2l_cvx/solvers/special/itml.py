"""ITML by Bregman projections. If they crawl, interior Newton steps on the dual finish the work."""

import math

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, cg

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import definite_solver, longest_step
from um2l_cvx._numerics.lbfgs import minimize
from um2l_cvx._numerics.linalg import gram_factor, quadratic_forms
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._run import Run
from um2l_cvx.problems.models.itml import ITMLProblem
from um2l_cvx.solvers.progress import rounds_with_progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order

# These steer the search, and none can affect validity.
#: Projections go on while two sweeps shrink the gap by this factor.
_SWEEP_GAIN = 0.25
#: Newton systems are factored up to this side, and left to conjugate gradients beyond it.
_DIRECT_SIDE = 1000
#: So few pairs are factored directly, and no table of their features has more entries than this.
_FEW_PAIRS, _TABLE_ENTRIES = 150, 2**25
_CG_OPTIONS = {"rtol": 1e-3, "maxiter": 500}
_NEWTON_STEPS = 300
#: The barrier's weight falls by this factor, until its gap is this fraction of the objective.
_FALL, _NARROWEST = 0.1, 1e-17
#: A step is shortened by this factor, down to this length, until it gains this share of its slope.
_BACKTRACK, _SHORTEST, _ARMIJO = 0.7, 1e-12, 0.25
#: A Newton step is offered when its estimated gap has shrunk by this factor, or is within tol.
_REPORT = 0.1
#: A round takes at most so many steps, and ends when the gradient has shrunk by this factor.
_STEPS, _REDUCTION = 200, 0.03
#: How far a multiplier moves for each unit by which its pair's ratio misses: at first, and the
#: factor by which that grows after a round that reached its goal.
_FIRST_RATE, _GROWTH = 10.0, 3.0
#: No diagonal entry of a round's change may exceed this, which keeps its exponential in range.
_LONGEST = 10.0
#: The rounds for which the gap may stand still.
_PATIENCE = 20


@solve_fast.register
def _solve_itml(problem: ITMLProblem, run: Run) -> None:
    alpha = project_while_it_pays(problem, run)
    if not run.done:
        _newton(problem, alpha, run)


def slacks_of(problem: ITMLProblem, ratios: Array) -> Array:
    """The best slack of each pair, from its squared distance over its bound."""
    return np.where(problem.signs > 0, np.maximum(ratios, 1), np.clip(ratios, 1e-50, 1))


def _minimizer(problem: ITMLProblem, alpha: Array) -> Array | None:
    return inverse_factor(problem.root, problem.Z, problem.signs * alpha)


def project_while_it_pays(problem: ITMLProblem, run: Run) -> Array:
    """Offer the start, then sweeps of projections. Return the last multipliers."""
    implied = None
    if run.request.init is not None:
        slacks = slacks_of(problem, np.sum((problem.Z @ gram_factor(run.x)) ** 2, axis=1))
        implied = {"alpha": problem.gamma * np.abs(1 - 1 / slacks)}
    run.offer(run.x, implied)
    if not math.isfinite(run.objective):
        run.offer(problem.start())
    alpha = np.array(run.multipliers["alpha"])
    L = _minimizer(problem, alpha)
    assert L is not None  # the run holds dual feasible multipliers
    gaps = [np.inf] * 2
    while not run.done:
        run.n_iter += 1
        swept = _project_in_turn(problem, alpha, L, run)
        if swept is None or (factor := _minimizer(problem, swept)) is None:
            break
        alpha, L = swept, factor
        run.offer(L @ L.T, {"alpha": alpha})
        gaps.append(run.gap)
        if not gaps[-1] < _SWEEP_GAIN * gaps[-3]:
            break
    return alpha


def _estimated_gap(problem: ITMLProblem, alpha: Array, ratios: Array, on_metric: float) -> float:
    """The objective at ``on_metric`` times alpha's minimiser, less alpha's dual value."""
    a, gamma, ratios = problem.signs * alpha, problem.gamma, on_metric * ratios
    slacks = slacks_of(problem, ratios)
    pairs = gamma * (slacks - 1 - np.log(slacks) - np.log1p(-a / gamma)) - a * ratios
    return float(pairs.sum()) + len(problem.root) * (on_metric - 1 - math.log(on_metric))


def _project_in_turn(problem: ITMLProblem, alpha: Array, L: Array, run: Run) -> Array | None:
    """One LogDet projection on each pair that is violated or held; None if rounding spoils it."""
    gamma, signs = problem.gamma, problem.signs
    Z = problem.Z @ L
    N = np.eye(len(L), order="F")
    alpha = alpha.copy()
    for p in np.flatnonzero((alpha > 0) | (signs * (np.sum(Z**2, axis=1) - 1) > 0)):
        moved = N @ Z[p]
        ratio, sign, held = float(moved @ Z[p]), float(signs[p]), float(alpha[p])
        if not ratio > 0:
            return None
        change = max(sign * gamma / (gamma + 1) * (1 - sign * held / gamma - 1 / ratio), -held)
        alpha[p] += change
        divisor = 1 + sign * change * ratio
        if not (divisor > 0 and sign * alpha[p] < gamma):
            return None
        N = blas.dger(-sign * change / divisor, moved, moved, a=N, overwrite_a=True)
        if run.request.expired():
            break
    return alpha


def _newton_step(Z: Array, diagonal: Array, target: Array, run: Run) -> Array:
    """Solve ((Z Z')² + diag(diagonal)) x = target, where the square is entrywise."""
    pairs, d = Z.shape
    entries = d * (d + 1) // 2
    if pairs <= min(max(entries, _FEW_PAIRS), _DIRECT_SIDE):
        return definite_solver((Z @ Z.T) ** 2 + np.diag(diagonal))(target)
    if entries <= _DIRECT_SIDE and pairs * entries <= _TABLE_ENTRIES:
        i, j = np.triu_indices(d)
        root = np.sqrt(diagonal)
        F = Z[:, i] * Z[:, j] * np.where(i == j, 1, np.sqrt(2)) / root[:, None]
        inner = definite_solver(np.eye(entries) + F.T @ F)
        x, scaled = np.zeros(pairs), target / root
        for _ in range(2):  # the Woodbury identity cancels digits, which a second pass restores
            residual = scaled - x - F @ (x @ F)
            x += residual - F @ inner(residual @ F)
        return x / root

    def product(x: Array) -> Array:
        if run.request.expired():
            raise TimeoutError
        return quadratic_forms(Z, (Z.T * x) @ Z) + diagonal * x

    jacobi = np.sum(Z**2, axis=1) ** 2 + diagonal
    root = np.sqrt(jacobi)
    scaled_system = LinearOperator(
        (pairs, pairs), lambda x: product(x / root) / root, dtype=np.float64
    )
    try:
        return cg(scaled_system, target / root, **_CG_OPTIONS)[0] / root
    except TimeoutError:
        return np.zeros(pairs)


def _newton(problem: ITMLProblem, alpha: Array, run: Run) -> None:
    """Follow the maximisers of the dual plus mu sum log alpha as mu falls.

    While mu is large, the dual's own logarithms get the weight mu too. Otherwise the path hugs the
    edge of their domain, where Newton steps are tiny.
    """
    gamma, signs = problem.gamma, problem.signs
    alpha = alpha * (1 - min(run.gap, 0.5))
    L = _minimizer(problem, alpha)
    if L is None:
        return
    # A nudge that is small against the present metric keeps the dual point feasible.
    ratios = np.maximum(np.sum((problem.Z @ L) ** 2, axis=1), 1)
    nudge = min(run.gap, 0.1) / (len(alpha) * ratios)
    alpha = alpha + np.minimum(nudge, (gamma - signs * alpha) / 2)
    mu = min(run.certificate.gap / len(alpha), 10 * max(gamma, 1.0))
    spare = mu / alpha  # how far each pair is inside its bound
    L = _minimizer(problem, alpha)
    reported, least, waiting = run.certificate.gap, math.inf, None
    for _ in range(_NEWTON_STEPS):
        if L is None or run.done or mu * len(alpha) < _NARROWEST * run.objective:
            break
        run.n_iter += 1
        on_metric, on_slacks = max(1.0, mu * max(len(alpha) / len(L), 1)), max(gamma, mu)
        Z, room = problem.Z @ L, gamma - signs * alpha
        gradient = signs * (on_metric * np.sum(Z**2, axis=1) - on_slacks / room) + mu / alpha
        diagonal = (on_slacks / room**2 + spare / alpha) / on_metric
        step = signs * _newton_step(Z, diagonal, signs * gradient / on_metric, run)
        # Along the step, each term of the objective is a multiple of log(1 + t * rate).
        spectrum = np.linalg.eigvalsh((Z.T * (signs * step)) @ Z)
        rates = np.concatenate([spectrum, -signs * step / room, step / alpha])
        weights = np.repeat([on_metric, on_slacks, mu], [len(L), len(Z), len(Z)])
        length = longest_step(np.ones(len(rates)), rates)
        gain = float(gradient @ step)
        while length > _SHORTEST and weights @ np.log1p(length * rates) < _ARMIJO * length * gain:
            length *= _BACKTRACK
        change = mu / alpha - spare - spare * step / alpha
        spare = spare + longest_step(spare, change) * change
        alpha = alpha + length * step
        L = _minimizer(problem, alpha)
        if L is not None:
            gap = _estimated_gap(problem, alpha, np.sum((problem.Z @ L) ** 2, axis=1), on_metric)
            if gap <= max(_REPORT * reported, run.request.tol * run.objective):
                run.offer(on_metric * (L @ L.T), {"alpha": alpha})
                reported, least, waiting = gap, gap, None
            elif gap < least:
                least, waiting = gap, (on_metric * (L @ L.T), {"alpha": alpha})
        if (gain <= mu * len(alpha) and np.abs(spectrum).max() < 0.5) or length <= _SHORTEST:
            mu *= _FALL
    if waiting is not None and run.gap > run.request.tol:
        run.offer(*waiting)


@solve_first_order.register
def _first_order(problem: ITMLProblem, run: Run) -> None:
    project_while_it_pays(problem, run)
    L, failed = lapack.dpotrf(run.x, lower=True)
    if failed:
        L = np.linalg.inv(problem.root)
    alpha, rate = np.array(run.multipliers["alpha"]), _FIRST_RATE
    for _ in rounds_with_progress(run, _PATIENCE):
        lagrangian = _Lagrangian(problem, L, alpha, rate)
        change, steps = minimize(
            lagrangian,
            np.zeros(len(lagrangian.entries[0])),
            max_iter=run.iterations_left(_STEPS),
            reduction=_REDUCTION,
            interrupt=run.request.expired,
        )
        run.n_iter += max(steps, 1)
        L = lagrangian.L @ lagrangian.factor(change)
        alpha = lagrangian.multipliers(np.sum((problem.Z @ L) ** 2, axis=1))
        run.offer(L @ L.T, {"alpha": alpha})
        if steps < _STEPS:
            rate *= _GROWTH


class _Lagrangian:
    """The largest value over alpha of the Lagrangian less |alpha - centre|² / (2 rate), as a
    function of A in M = L A A' L'. A is lower triangular, and its diagonal is an exponential."""

    def __init__(self, problem: ITMLProblem, L: Array, centre: Array, rate: float) -> None:
        self.gamma, self.signs = problem.gamma, problem.signs
        self.centre, self.entries = centre, np.tril_indices(len(L))
        T, Y = problem.root @ L, problem.Z @ L
        ratios = np.sum(Y**2, axis=1)
        # A dissimilar pair that is far too close needs a multiplier of about gamma / ratio.
        self.rate = rate / np.minimum(slacks_of(problem, ratios), 1) ** 2
        # Any rotation of L is a factor too. Along the principal axes of the pairs that bend the
        # function, scaling each entry of A makes it about equally curved in all of them.
        alpha = self.multipliers(ratios)
        room = self.gamma - self.signs * alpha
        bend = (alpha > 0) / (1 / self.rate + self.gamma / room**2)
        axes = np.linalg.eigh(T.T @ T + (Y.T * (bend * ratios)) @ Y)[1][:, ::-1]
        self.L, self.T, self.Y = L @ axes, T @ axes, Y @ axes
        curvature = 2 + 4 * (self.Y.T**2 * bend) @ self.Y**2
        self.units = 1 / np.sqrt(curvature[self.entries])

    def factor(self, change: Array) -> Array:
        A = np.zeros(self.T.shape)
        A[self.entries] = change * self.units
        np.fill_diagonal(A, np.exp(A.diagonal()))
        return A

    def multipliers(self, ratios: Array) -> Array:
        """The a that maximises a r + gamma log(1 - a / gamma) - (a - centre)² / (2 rate) is the
        smaller root of a quadratic, written here without cancellation."""
        gamma, rate, centre = self.gamma, self.rate, self.signs * self.centre
        free = centre + rate * ratios
        root = np.sqrt((gamma - free) ** 2 + 4 * rate * gamma)
        total, product = gamma + free, gamma * (centre + rate * (ratios - 1))
        a = np.where(total > 0, 2 * product / (np.abs(total) + root), (total - root) / 2)
        return np.clip(self.signs * a, 0, np.where(self.signs > 0, np.nextafter(gamma, 0), np.inf))

    def __call__(self, change: Array) -> tuple[float, Array]:
        if np.abs(change * self.units)[np.equal(*self.entries)].max() > _LONGEST:
            return math.inf, change
        A = self.factor(change)
        T, Y = self.T @ A, self.Y @ A
        ratios = np.einsum("ij,ij->i", Y, Y)
        alpha = self.multipliers(ratios)
        a, moved = self.signs * alpha, alpha - self.centre
        value = np.vdot(T, T) - 2 * np.log(A.diagonal()).sum() - moved @ (moved / self.rate) / 2
        value += a @ ratios + self.gamma * np.log1p(-a / self.gamma).sum()
        gradient = 2 * (self.T.T @ T + (self.Y.T * a) @ Y)
        np.fill_diagonal(gradient, gradient.diagonal() * A.diagonal() - 2)
        return float(value), gradient[self.entries] * self.units
