"""EasyMKL's quadratic program over two simplices."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import definite_solver, project_rows
from um2l_cvx._numerics.svm import submatrix, svm_candidates
from um2l_cvx._run import Run
from um2l_cvx.problems.kernels.svm_value import as_svm_loss
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.solvers.first_order.fista import accelerated
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import Progress

_PIVOTS = 25
#: The C that stands for a hard margin, when the kernel's diagonal is about 1.
_HARD = 1e11
_PATIENCE = 100  # offers for which the gap may stand still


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


@solve_fast.register(EasyMKLProblem)
def _solve(problem: EasyMKLProblem, run: Run) -> None:
    """Pivoting is quick if Q is well conditioned. The same points also give the hard margin of an
    SVM on Q, whose solver is sure."""
    if not _started(problem, run):
        return
    Q, y = _centred(problem), problem.y
    Q /= float(np.diag(Q).mean()) or 1.0
    Q += 1  # which no feasible beta sees, and which makes it definite
    pivots = _pivots(Q, y, run.x) if problem.lam > 0 else ()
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
        solved = definite_solver(submatrix(Q, rows, np.float64))(sides[rows])
        levels = np.linalg.lstsq(sides[rows].T @ solved, [1, -1], rcond=None)[0]
        beta = np.zeros(len(y))
        beta[rows] = solved @ levels
        yield beta
        before, free = free, np.where(free, y * beta > 0, y * (Q @ beta - sides @ levels) < 0)
        if np.array_equal(free, before) or not free.any():
            return


@solve_first_order.register(EasyMKLProblem)
def _first_order(problem: EasyMKLProblem, run: Run) -> None:
    """Accelerated projected gradients, with a backtracking estimate of the curvature."""
    if not _started(problem, run):
        return
    Q, y = _centred(problem), problem.y
    Q *= y
    Q *= y[:, None]
    curvature = float(np.diag(Q).mean()) or 1.0

    def step(gamma: Array) -> Array:
        nonlocal curvature
        slope, moved = Q @ gamma, np.empty(len(y))
        while True:
            for side in y > 0, y < 0:
                moved[side] = project_rows((gamma - slope / curvature)[None, side])[0]
            change = moved - gamma
            if not change @ Q @ change > curvature * (change @ change):
                return moved
            curvature *= 2

    iterates = accelerated(step, run.x, run)
    for _ in Progress(_PATIENCE, 0.8).rounds(run):
        run.offer(gamma := next(iterates), {"beta": y * gamma})
