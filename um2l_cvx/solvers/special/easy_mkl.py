"""EasyMKL's quadratic program over two simplices."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.interior import definite_solver
from um2l_cvx._numerics.svm.candidates import svm_candidates
from um2l_cvx._run import Run
from um2l_cvx.problems.kernels.svm_loss import as_svm_loss
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.solvers.progress import rounds_with_progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order

# None of these can affect validity.
_PIVOTS = 25
#: The C that stands for a hard margin, when the kernel's diagonal is about 1.
_HARD = 1e11
#: Gradient steps between two offers, and the offers for which the gap may stand still.
_ROUND, _PATIENCE = 50, 100


def _centred(problem: EasyMKLProblem) -> Array:
    """Q, about the rows' mean. No feasible beta sees the difference."""
    means = problem.total.mean(axis=0)
    Q = problem.total - means
    Q -= (means - means.mean())[:, None]
    Q *= 1 - problem.lam
    Q.flat[:: len(Q) + 1] += problem.lam
    return Q


def _started(problem: EasyMKLProblem, run: Run) -> bool:
    run.offer(run.x, {"beta": problem.y * run.x})
    return not run.done


@solve_fast.register
def _solve(problem: EasyMKLProblem, run: Run) -> None:
    """Pivoting is quick if Q is well conditioned. The same points also give the hard margin of an
    SVM on Q, whose solver is sure."""
    if not _started(problem, run):
        return
    Q, y = _centred(problem), problem.y
    Q /= float(np.diag(Q).mean()) or 1.0
    pivots = _pivots(Q + 1, y, run.x) if problem.lam > 0 else ()
    loss = replace(as_svm_loss(y, len(y), task="classification", C=1.0, epsilon=0.0), C=_HARD)
    for beta in chain(pivots, svm_candidates(Q, loss)):
        run.n_iter += 1
        if run.done or (y * beta).min() >= 0:
            run.offer(y * beta, {"beta": beta})
        if run.done:
            return


def _pivots(Q: Array, y: Array, gamma: Array) -> Iterator[Array]:
    """Guess which rows have weight, solve for those, and exchange all on the wrong side."""
    free, sides = gamma > 0, np.column_stack([y > 0, y < 0]).astype(float)
    for _ in range(_PIVOTS):
        rows = np.flatnonzero(free)
        solved = definite_solver(Q.take(rows, 0).take(rows, 1))(sides[rows])
        levels = np.linalg.lstsq(sides[rows].T @ solved, [1, -1], rcond=None)[0]
        beta = np.zeros(len(y))
        beta[rows] = solved @ levels
        yield beta
        before, free = free, np.where(free, y * beta > 0, y * (Q @ beta - sides @ levels) < 0)
        if np.array_equal(free, before) or not free.any():
            return


@solve_first_order.register
def _first_order(problem: EasyMKLProblem, run: Run) -> None:
    """Accelerated projected gradients, with a restart whenever the momentum points uphill."""
    if not _started(problem, run):
        return
    Q, y = _centred(problem), problem.y
    Q *= np.outer(y, y)
    gamma, ahead, momentum = run.x, run.x, 1.0
    curvature = float(np.diag(Q).mean()) or 1.0
    for _ in rounds_with_progress(run, _PATIENCE):
        for _ in range(run.iterations_left(_ROUND)):
            run.n_iter += 1
            slope = Q @ ahead
            while True:
                step = _projected(ahead - slope / curvature, y) - ahead
                if not step @ Q @ step > curvature * (step @ step):
                    break
                curvature *= 2
            change = ahead + step - gamma
            last = 1.0 if step @ change < 0 else momentum
            gamma, momentum = ahead + step, (1 + math.sqrt(1 + 4 * last**2)) / 2
            ahead = gamma + (last - 1) / momentum * change
        run.offer(gamma, {"beta": y * gamma})


def _projected(point: Array, y: Array) -> Array:
    nearest = np.empty(len(y))
    for side in y > 0, y < 0:
        part = point[side]
        shift = np.max((np.cumsum(-np.sort(-part)) - 1) / np.arange(1, len(part) + 1))
        nearest[side] = np.maximum(part - shift, 0)
    return nearest
