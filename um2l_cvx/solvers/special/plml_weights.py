"""PLML's local weights: accelerated projected gradient, and interior-point steps if that is slow.

The basis metrics are a margin problem, which the factored method solves.
"""

import math
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.simplex import project_rows
from um2l_cvx._run import Run
from um2l_cvx.problems.models.plml_weights import PLMLWeightsProblem
from um2l_cvx.solvers.progress import rounds_with_progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order

# Tuning. None of it can affect validity.
_STEPS = 50  # between two certificates
_PATIENCE = 40  # rounds without progress
_MOST_FOR_NEWTON = 20_000  # weights; beyond it the factor of the Hessian may fill the memory
_WEIGHTS_A_ROUND = 50  # Newton steps on so many more weights cost about one more round
_NEWTON_STEPS, _TO_BOUNDARY = 60, 0.99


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


@solve_first_order.register
def _accelerate(problem: PLMLWeightsProblem, run: Run, rounds: int | None = None) -> None:
    """Each row has its own step, from a diagonal matrix above the Hessian."""
    f, W = _Quadratic(problem), run.x
    run.offer(W, None if run.request.expired() else f.multipliers(W))
    curvature = np.linalg.eigvalsh(f.gram)[-1] + 2 * f.laplacian.diagonal()[:, None]
    curvature = np.maximum(curvature, 1e-150)
    linear, ahead, t = problem.costs - 2 * f.X @ f.U.T, W, 1.0
    for _ in islice(rounds_with_progress(run, _PATIENCE), rounds):
        for _ in range(run.iterations_left(_STEPS)):
            gradient = linear + ahead @ f.gram + f.laplacian @ ahead
            moved = project_rows(ahead - gradient / curvature)
            step = moved - W
            t = 1.0 if np.vdot(curvature * (ahead - moved), step) > 0 else t  # it overshot
            t, last = (1 + math.sqrt(1 + 4 * t * t)) / 2, t
            W, ahead = moved, moved + (last - 1) / t * step
            run.n_iter += 1
        run.offer(W, f.multipliers(W))


@solve_fast.register
def _(problem: PLMLWeightsProblem, run: Run) -> None:
    size = math.prod(problem.shape)
    if size > _MOST_FOR_NEWTON:
        _accelerate(problem, run)
        return
    _accelerate(problem, run, rounds=4 + size // _WEIGHTS_A_ROUND)
    if not run.done:
        run.notes.clear()  # of a stall, which need not be the end
        _interior_point(_Quadratic(problem), run)


def _interior_point(f: _Quadratic, run: Run) -> None:
    """Mehrotra's method, where Z holds the multipliers of W >= 0.

    The residuals and differences follow the steps, and are not computed again from W. Under stiff
    links the rounding of W alone would spoil them as multipliers.
    """
    n, K = f.problem.shape
    rows, scale = sparse.eye_array(n), run.objective / n
    hessian = (sparse.kron(rows, f.gram) + sparse.kron(f.laplacian, sparse.eye_array(K))) / scale
    sums = sparse.kron(rows, np.ones((1, K)))
    W = np.full((n, K), 1 / K)
    state = f.multipliers(W)
    gradient = f.gradient(**state) / scale
    level = gradient.min(axis=1, keepdims=True) - np.ptp(gradient, axis=1).mean() - 1
    Z = gradient - level
    for _ in range(run.iterations_left(_NEWTON_STEPS)):
        barrier = sparse.diags_array((Z / W).ravel())
        system = sparse.block_array([[hessian + barrier, sums.T], [sums, None]], format="csc")
        try:
            factor = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
        except RuntimeError:  # singular, once the barrier is lost in the Hessian's rounding
            return
        slack, mean, wanted = f.gradient(**state) / scale - level, np.mean(W * Z), np.zeros((n, K))
        for predicting in True, False:
            found = factor.solve(np.r_[(wanted / W - slack).ravel(), 1 - W.sum(axis=1)])
            dW = found[: n * K].reshape(n, K)
            dZ = (wanted - Z * dW) / W - Z
            reach = _TO_BOUNDARY / max(np.max(-dW / W), np.max(-dZ / Z), _TO_BOUNDARY)
            if predicting:
                shrink = np.mean((W + reach * dW) * (Z + reach * dZ)) / mean
                wanted = shrink**3 * mean - reach * dW * dZ
        W, Z, level = W + reach * dW, Z + reach * dZ, level - reach * found[n * K :, None]
        state["residuals"] -= reach * dW @ f.U
        state["differences"] += reach * (f.problem.incidence @ dW)
        run.n_iter += 1
        run.offer(W, state)
        if run.done or not mean > 1e-20:
            return
