"""SDML as a graphical lasso, in the units that give S a unit diagonal."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.logdet import ascent
from um2l_cvx._run import Run
from um2l_cvx.problems.models.sdml import SDMLProblem
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import Progress, checkpoints

_NEWTON_STEPS = 60
#: ADMM's steps between two offers, its relaxation, and the offers without progress that end it.
_ROUND, _RELAXATION, _PATIENCE = 20, 1.7, 100


def _scaled(problem: SDMLProblem) -> tuple[Array, Array, Array]:
    root = np.sqrt(problem.S.diagonal())
    units = np.outer(root, root)
    return problem.S / units, problem.prices / units, units


@solve_fast.register(SDMLProblem)
def _newton(problem: SDMLProblem, run: Run) -> None:
    """Where U is inside its box, M is zero at the optimum, so it is offered with those zeros."""
    S, box, units = _scaled(problem)
    run.offer(run.x)
    point: list[Array] = []

    def gaps() -> Iterator[float]:
        for U, M in islice(ascent(S, box, run.multipliers["U"] / units), _NEWTON_STEPS):
            loose = np.abs(U) < box
            point[:] = M * ~loose / units, U * units
            stray = (M * loose) @ (S + U)  # the zeros cost half its squared norm
            gap = float(np.vdot(box * np.abs(M) - U * M, ~loose) + np.vdot(stray, stray.T) / 2)
            yield gap / problem.gap_scale(run.bound)

    for _ in checkpoints(gaps(), run):
        run.offer(point[0], {"U": point[1]})
    if not run.done:
        _admm(problem, run)


@solve_first_order.register(SDMLProblem)
def _admm(problem: SDMLProblem, run: Run) -> None:
    """M takes the determinant and its copy N the penalty. rho keeps their residuals alike."""
    S, box, units = _scaled(problem)
    run.offer(run.x)
    N, U, rho = run.x * units, run.multipliers["U"] / units, 1.0
    for _ in Progress(_PATIENCE, 0.8).rounds(run):
        for _ in range(run.iterations_left(_ROUND)):
            run.n_iter += 1
            values, vectors = np.linalg.eigh(rho * N - S - U)
            total = np.abs(values) + np.sqrt(values**2 + 4 * rho)
            spectrum = np.where(values > 0, total / (2 * rho), 2 / total)
            M = (vectors * spectrum) @ vectors.T
            before, moved = N, U + rho * (N + _RELAXATION * (M - N))
            U = np.clip(moved, -box, box)
            N = (moved - U) / rho
        run.offer(N / units, {"U": U * units})
        # Each residual is measured in the norm in which it spoils its own bound.
        roots = np.sqrt(np.outer(spectrum, spectrum))
        primal = np.linalg.norm(vectors.T @ (M - N) @ vectors / roots)
        dual = rho * np.linalg.norm(vectors.T @ (N - before) @ vectors * roots)
        rho *= 2.0 if primal > 3 * dual else 0.5 if dual > 3 * primal else 1.0
