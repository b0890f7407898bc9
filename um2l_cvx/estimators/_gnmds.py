"""Coordinates for objects known only through comparisons."""

import math
from time import perf_counter
from typing import Self

import numpy as np

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import ConvergenceWarning, warn
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import Request
from um2l_cvx.estimators import _refinement
from um2l_cvx.estimators._embedding import Embedding, leading_coordinates
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.models.gnmds import GNMDSProblem


class GNMDS(Embedding):
    """Generalised non-metric multidimensional scaling.

    A triplet (a, b, c) says that a is nearer to b than to c, and a quadruplet (a, b, c, d) that
    a and b are nearer than c and d. Objects are numbers from 0, or names. ``embedding_`` has a row
    for each of ``objects_``, and ``solution_.x`` is their Gram matrix, unless ``n_components`` is
    below its rank. ``stress_`` is the objective of ``embedding_`` itself. A data frame is read by
    its column names, such as ``anchor, near, far, count`` or ``head, left, right, winner``.

    Args:
        n_components: Columns of ``embedding_``; by default ``rank``, or all that are in use.
        refine: After cutting the solution to ``n_components``, descend on the same objective in
            that many dimensions. ``solution_`` and its certificate are not affected.
        lam: The weight of the trace, which favours few dimensions.
        loss, margin: As in ``GNMDSProblem``.
        rank: Pose the problem itself in at most this many dimensions, which is not convex.
        n_objects: The number of objects, if the last ones may be in no comparison.
        solver, tol, max_iter, max_time: As in ``solve``. The time covers the refinement too.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        refine: bool = True,
        lam: float = 1.0,
        loss: str | Loss = "hinge",
        margin: ArrayLike = 1.0,
        rank: int | None = None,
        n_objects: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.refine = refine
        self.lam = lam
        self.loss = loss
        self.margin = margin
        self.rank = rank
        self.n_objects = n_objects
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike = None, *, sample_weight: ArrayLike = None) -> Self:
        """Learn from comparisons. Where the response y is -1 or False, the reverse is true.

        ``sample_weight`` has a number for each row of X, and multiplies any counts.
        """
        init = self._begin()
        problem = self._pose(X, y, sample_weight=sample_weight)
        solution = self._solve(problem, init)
        self.embedding_, self.stress_ = self._embed(problem, solution)
        self.problem_, self.solution_ = problem, solution
        return self

    def fit_transform(  # type: ignore[override]
        self, X: ArrayLike, y: ArrayLike = None, *, sample_weight: ArrayLike = None
    ) -> Array:
        return self.fit(X, y, sample_weight=sample_weight).transform()

    def _pose(
        self, X: ArrayLike, y: ArrayLike = None, *, sample_weight: ArrayLike = None
    ) -> GNMDSProblem:
        as_flag(self.refine, "refine")
        given, size = self._read(X, y, sample_weight, self.n_objects)
        options = given.options(self.margin) | self._params("lam", "loss", "rank")
        problem = GNMDSProblem(given.rows, n_objects=size, **options)
        self._number_objects(size)
        return problem

    def _embed(self, problem: GNMDSProblem, solution: Solution) -> tuple[Array, float]:
        """The coordinates, and their objective."""
        count = self.n_components or min(problem.rank or 0, problem.n_objects)
        E = leading_coordinates(solution.x, count)
        if not self.n_components or np.vdot(E, E) >= (1 - 1e-9) * np.trace(solution.x):
            return E, solution.objective
        if self.refine and not _refinement.can_descend(problem.margins.fit.loss):
            warn("The embedding is only cut, and not refined: the loss has no gradient or prox.")
        elif self.refine:
            left = time_left(self.max_time)
            request = Request(deadline=math.inf if left is None else perf_counter() + left)
            with one_blas_thread():
                E = E if left == 0 else _refinement.refined(problem, solution.x, count, request)
            if request.expired() and solution.converged:
                message = "The time ran out while the embedding was being refined. Raise max_time."
                warn(message, ConvergenceWarning)
        return E, _refinement.objective(problem, E)
