"""PLML's local weights: accelerated projected gradient, and interior-point steps if that is slow.

The basis metrics are a margin problem, which the factored method solves.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import InteriorPoint, Orthant, PredictorCorrector, Target
from um2l_cvx._numerics.linalg import project_rows
from um2l_cvx._run import Run
from um2l_cvx.problems.models.plml_weights import PLMLWeightsProblem
from um2l_cvx.solvers.first_order.fista import accelerated
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import Progress, checkpoints

_PATIENCE = 40  # rounds without progress
_MOST_FOR_NEWTON = 20_000  # weights; beyond it the factor of the Hessian may fill the memory
_WEIGHTS_A_ROUND = 50  # Newton steps on so many more weights cost about one more round


class _Quadratic:
    """The objective about the anchors' mean, which changes nothing while the rows sum to 1."""

    def __init__(self, problem: PLMLWeightsProblem) -> None:
        centre, D = problem.anchors.mean(axis=0), problem.incidence
        self.problem, self.X, self.U = problem, problem.X - centre, problem.anchors - centre
        self.gather = (2 * D.T * problem.stiffness).tocsr()
        self.laplacian, self.gram = (self.gather @ D).tocsr(), 2 * self.U @ self.U.T  # both doubled

    def multipliers(self, W: Array) -> dict[str, Array]:
        return {"residuals": self.X - W @ self.U, "differences": self.problem.incidence @ W}

    def gradient(self, residuals: Array, differences: Array) -> Array:
        return self.problem.costs - 2 * residuals @ self.U.T + self.gather @ differences


@solve_first_order.register(PLMLWeightsProblem)
def _accelerate(problem: PLMLWeightsProblem, run: Run, rounds: float = math.inf) -> None:
    """Each row has its own step, from a diagonal matrix above the Hessian."""
    f, W = _Quadratic(problem), run.x
    run.offer(W, None if run.request.expired() else f.multipliers(W))
    curvature = np.linalg.eigvalsh(f.gram)[-1] + 2 * f.laplacian.diagonal()[:, None]
    curvature = np.maximum(curvature, 1e-150)
    linear = problem.costs - 2 * f.X @ f.U.T

    def step(W: Array) -> Array:
        return project_rows(W - (linear + W @ f.gram + f.laplacian @ W) / curvature)

    iterates = accelerated(step, W, run, curvature)
    for _ in Progress(_PATIENCE, 0.8).rounds(run, rounds):
        run.offer(W := next(iterates), f.multipliers(W))


@solve_fast.register(PLMLWeightsProblem)
def _(problem: PLMLWeightsProblem, run: Run) -> None:
    size = math.prod(problem.shape)
    if size > _MOST_FOR_NEWTON:
        _accelerate(problem, run)
        return
    _accelerate(problem, run, rounds=4 + size // _WEIGHTS_A_ROUND)
    if not run.done:
        system = _System(_Quadratic(problem), run)
        for _ in checkpoints(InteriorPoint(system), run):
            run.offer(system.weights.s, system.multipliers)


class _System(PredictorCorrector):
    """The weights against the multipliers of W >= 0, with a ``level`` for each row's sum.

    The residuals and differences follow the steps, and are not computed again from W. Under stiff
    links the rounding of W alone would spoil them as multipliers.
    """

    def __init__(self, f: _Quadratic, run: Run) -> None:
        n, K = f.problem.shape
        self.f, self.run, self.scale, rows = f, run, run.objective / n, sparse.eye_array(n)
        hessian = sparse.kron(rows, f.gram) + sparse.kron(f.laplacian, sparse.eye_array(K))
        self.hessian, self.sums = hessian / self.scale, sparse.kron(rows, np.ones((1, K)))
        self.multipliers = f.multipliers(W := np.full((n, K), 1 / K))
        gradient = f.gradient(**self.multipliers) / self.scale
        self.level = gradient.min(axis=1, keepdims=True) - np.ptp(gradient, axis=1).mean() - 1
        self.weights = Orthant(W, gradient - self.level)
        self.cones = [self.weights]

    def relative_gap(self) -> float:
        return self.scale * self.gap() / self.run.certificate.scale

    def linearise(self) -> None:
        H = self.hessian + sparse.diags_array((self.weights.z / self.weights.s).ravel())
        system = sparse.block_array([[H, self.sums.T], [self.sums, None]], format="csc")
        try:
            self._factor = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
        except RuntimeError as error:  # singular, once the barrier is lost in the rounding of H
            raise np.linalg.LinAlgError from error
        self._residual = self.f.gradient(**self.multipliers) / self.scale - self.level

    def direct(self, target: Target) -> float:
        W = self.weights.s
        right = self.weights.z + self.weights.aim(target) / W - self._residual
        found = self._factor.solve(np.r_[right.ravel(), 1 - W.sum(axis=1)])
        self._fall = found[W.size :, None]
        return self.weights.direct(found[: W.size].reshape(W.shape))

    def move(self, step: float) -> None:
        super().move(step)
        self.level -= step * self._fall
        self.multipliers["residuals"] -= step * self.weights.ds @ self.f.U
        self.multipliers["differences"] += step * (self.f.problem.incidence @ self.weights.ds)
