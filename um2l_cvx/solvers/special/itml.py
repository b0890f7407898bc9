"""ITML by Bregman projections, which find the size of the multipliers, and then by the method of
multipliers. Where a large gamma makes that crawl, interior-point steps finish the work."""

import math
from contextlib import suppress

import numpy as np
from scipy.linalg import blas

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import InteriorPoint, LineSearch, Orthant, Target
from um2l_cvx._numerics.linalg import definite_solver, gram_factor
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._run import Run
from um2l_cvx.problems.models.itml import ITMLProblem
from um2l_cvx.solvers.first_order.logdet import solve_logdet
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import checkpoints

# These steer the search, and none can affect validity.
#: Rounds of the method of multipliers, after which Newton steps take over; none from this gamma.
_ROUNDS, _STIFF = 5, 100.0
_SIDE, _TABLE_ENTRIES = 3000, 2**25  # the most, of a Newton system and of the pairs' features
_FEW_PAIRS = 150  # so few are factored directly, however few the columns
_SWEEP_GAIN = 0.25  # projections go on while two sweeps shrink the gap by this factor
_ARMIJO = 0.25  # the share of its slope that a Newton step must gain


@solve_first_order.register(ITMLProblem)
def _first_order(problem: ITMLProblem, run: Run) -> None:
    _project(problem, run)
    solve_logdet(problem, run)


@solve_fast.register(ITMLProblem)
def _solve_itml(problem: ITMLProblem, run: Run) -> None:
    pairs, d = problem.Z.shape
    side = min(pairs, d * (d + 1) // 2)
    fits = side <= _SIDE and pairs * side <= _TABLE_ENTRIES
    alpha = _project(problem, run)
    solve_logdet(problem, run, _ROUNDS * (problem.gamma < _STIFF) if fits else math.inf)
    if fits and not run.done:
        with suppress(np.linalg.LinAlgError):  # of a start that rounding has left outside the cone
            system = _System(problem, alpha, run)
            for _ in checkpoints(InteriorPoint(system), run):
                run.offer(system.on_metric * (system.L @ system.L.T), {"alpha": system.pairs.s})


def _slacks(problem: ITMLProblem, ratios: Array) -> Array:
    """The best slack of each pair, from its squared distance over its bound."""
    return np.where(problem.signs > 0, np.maximum(ratios, 1), np.clip(ratios, 1e-50, 1))


def _minimizer(problem: ITMLProblem, alpha: Array) -> Array:
    """A factor of the M that minimises the Lagrangian."""
    if (L := inverse_factor(problem.root, problem.Z, problem.signs * alpha)) is None:
        raise np.linalg.LinAlgError
    return L


def _project(problem: ITMLProblem, run: Run) -> Array:
    """Offer the start, then sweeps of projections. Return the last multipliers."""
    implied = None
    if run.request.init is not None:
        slacks = _slacks(problem, np.sum((problem.Z @ gram_factor(run.x)) ** 2, axis=1))
        implied = {"alpha": problem.gamma * np.abs(1 - 1 / slacks)}
    run.offer(run.x, implied)
    if not math.isfinite(run.objective):
        run.offer(problem.start())
    alpha, gaps = np.array(run.multipliers["alpha"]), [np.inf] * 2
    with suppress(np.linalg.LinAlgError):
        L = _minimizer(problem, alpha)
        while not run.done:
            run.n_iter += 1
            swept = _project_in_turn(problem, alpha, L, run)
            L, alpha = _minimizer(problem, swept), swept
            run.offer(L @ L.T, {"alpha": alpha})
            gaps.append(run.gap)
            if not gaps[-1] < _SWEEP_GAIN * gaps[-3]:
                break
    return alpha


def _project_in_turn(problem: ITMLProblem, alpha: Array, L: Array, run: Run) -> Array:
    """One LogDet projection on each pair that is violated or held. Raises if rounding spoils it."""
    gamma, signs = problem.gamma, problem.signs
    Z = problem.Z @ L
    N = np.eye(len(L), order="F")
    alpha = alpha.copy()
    for p in np.flatnonzero((alpha > 0) | (signs * (np.sum(Z**2, axis=1) - 1) > 0)):
        moved = N @ Z[p]
        ratio, sign, held = float(moved @ Z[p]), float(signs[p]), float(alpha[p])
        if not ratio > 0:
            raise np.linalg.LinAlgError
        change = max(sign * gamma / (gamma + 1) * (1 - sign * held / gamma - 1 / ratio), -held)
        alpha[p] += change
        divisor = 1 + sign * change * ratio
        if not (divisor > 0 and sign * alpha[p] < gamma):
            raise np.linalg.LinAlgError
        N = blas.dger(-sign * change / divisor, moved, moved, a=N, overwrite_a=True)
        if run.request.expired():
            break
    return alpha


def _newton_step(Z: Array, diagonal: Array, right: Array) -> Array:
    """Solve ((Z Z')² + diag(diagonal)) x = right, where the square is entrywise."""
    pairs, d = Z.shape
    entries = d * (d + 1) // 2
    if pairs <= max(entries, _FEW_PAIRS):
        return definite_solver((Z @ Z.T) ** 2 + np.diag(diagonal))(right)
    i, j = np.triu_indices(d)
    root, x = np.sqrt(diagonal), np.zeros(pairs)
    F = Z[:, i] * Z[:, j] * np.where(i == j, 1, np.sqrt(2)) / root[:, None]
    inner = definite_solver(np.eye(entries) + F.T @ F)
    for _ in range(2):  # the Woodbury identity cancels digits, which a second pass restores
        residual = right / root - x - F @ (x @ F)
        x += residual - F @ inner(residual @ F)
    return x / root


class _System(LineSearch):
    """The dual, with ``pairs`` holding alpha against how far each pair is inside its bound.

    While mu is large, the dual's own logarithms get the weight mu too. Otherwise the path hugs the
    edge of their domain, where Newton steps are tiny. M is then ``on_metric`` times L L'.
    """

    def __init__(self, problem: ITMLProblem, alpha: Array, run: Run) -> None:
        self.problem, self.run, gamma, signs = problem, run, problem.gamma, problem.signs
        alpha = alpha * (1 - min(run.gap, 0.5))
        # A nudge that is small against the present metric keeps the dual point feasible.
        ratios = np.maximum(np.sum((problem.Z @ _minimizer(problem, alpha)) ** 2, axis=1), 1)
        nudge = min(run.gap, 0.1) / (len(alpha) * ratios)
        alpha = alpha + np.minimum(nudge, (gamma - signs * alpha) / 2)
        mu = min(run.certificate.gap / len(alpha), 10 * max(gamma, 1.0))
        self.pairs = Orthant(alpha, mu / alpha)
        self.L, self.on_metric = _minimizer(problem, alpha), 1.0
        super().__init__([self.pairs], mu, len(alpha))

    def relative_gap(self) -> float:
        problem, on_metric, gamma = self.problem, self.on_metric, self.problem.gamma
        a = problem.signs * self.pairs.s
        ratios = on_metric * np.sum((problem.Z @ self.L) ** 2, axis=1)
        slacks = _slacks(problem, ratios)
        pairs = gamma * (slacks - 1 - np.log(slacks) - np.log1p(-a / gamma)) - a * ratios
        gap = float(pairs.sum()) + len(self.L) * (on_metric - 1 - math.log(on_metric))
        return gap / self.run.certificate.scale

    def direct(self) -> tuple[float, float]:
        gamma, signs, mu, alpha = self.problem.gamma, self.problem.signs, self.mu, self.pairs.s
        Z, room, d = self.problem.Z @ self.L, gamma - signs * alpha, len(self.L)
        on_metric, on_slacks = max(1.0, mu * max(len(Z) / d, 1)), max(gamma, mu)
        gradient = signs * (on_metric * np.sum(Z**2, axis=1) - on_slacks / room) + mu / alpha
        diagonal = (on_slacks / room**2 + self.pairs.z / alpha) / on_metric
        step = signs * _newton_step(Z, diagonal, signs * gradient / on_metric)
        self.pairs.aim(Target(mu))
        self.pairs.direct(step)
        # Along the step, each term of the objective is a multiple of log(1 + t * rate).
        spectrum = np.linalg.eigvalsh((Z.T * (signs * step)) @ Z)
        self._rates = np.concatenate([spectrum, -signs * step / room, step / alpha])
        self._weights = np.repeat([on_metric, on_slacks, mu], [d, len(Z), len(Z)])
        self.on_metric, self.objective = on_metric, self.run.bound
        return float(gradient @ step), -float(self._rates.min())

    def descends(self, length: float, fall: float) -> bool:
        return bool(self._weights @ np.log1p(length * self._rates) >= _ARMIJO * length * fall)

    def move(self, length: float) -> None:
        alpha = self.pairs.s + length * self.pairs.ds
        self.L, self.pairs.s = _minimizer(self.problem, alpha), alpha
