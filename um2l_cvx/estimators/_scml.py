"""Sparse compositional metric learning."""

from typing import Self

import numpy as np

from um2l_cvx._base.checks import as_count, as_flag, as_generator
from um2l_cvx._base.errors import warn
from um2l_cvx._base.types import Array, ArrayLike, Seed
from um2l_cvx.estimators._base import only_one, require_room
from um2l_cvx.estimators._bases import local_directions
from um2l_cvx.estimators._constraints import warn_if_in_a_fold
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._listing import list_triplets
from um2l_cvx.estimators._metric import MetricLearner
from um2l_cvx.problems.models.scml import SCMLProblem


class SCML(MetricLearner):
    """A metric that is a weighted sum of a few directions, each of which works well somewhere.

    ``weights_`` has a weight for each row of ``basis_``. ``problem_`` is in the units of X.

    Args:
        lam: The price of a unit of weight. A higher one leaves fewer directions.
        basis: One direction a row, in the units of X. By default, Fisher's discriminants of many
            small regions of the data.
        n_basis: The most such directions to make.
        n_neighbors, n_impostors: Classmates and rows of other classes in each row's triplets.
        standardize: Choose neighbours and directions among z-scored rows, so that the result does
            not depend on the units of X.
        kernel: Learn the metric in this kernel's feature space, as in ``LMNN``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        random_state: Seeds the choice of regions.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        lam: float = 1e-2,
        basis: ArrayLike = None,
        n_basis: int = 400,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        standardize: bool = True,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.lam = lam
        self.basis = basis
        self.n_basis = n_basis
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.standardize = standardize
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    @property
    def weights_(self) -> Array:
        return self.solution_.x

    @property
    def basis_(self) -> Array:
        return self.problem_.arguments()["basis"]

    def fit(self, X: ArrayLike, y: ArrayLike = None, *, triplets: ArrayLike = None) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, from both, or from triplets of
        points as X."""
        init = self._begin()
        problem = self._pose(X, y, triplets=triplets)
        solution, rows = self._solve(problem, init), problem.triplets
        if solution.converged and not solution.x.any():
            warn(f"With lam={problem.lam:g} no direction is worth its price, so the metric is 0.")
        self._set_metric(problem.metric(solution.x), problem.X, rows[:, :2], rows[:, ::2])
        self.problem_, self.solution_ = problem, solution
        return self

    def _pose(self, X: ArrayLike, y: ArrayLike, *, triplets: ArrayLike = None) -> SCMLProblem:
        warn_if_in_a_fold(triplets=triplets)
        X, formed = self._training_rows(X, 3)
        only_one(**{"triplets of points": formed}, y=y)
        only_one(**{"triplets of points": formed}, triplets=triplets)
        given = triplets if formed is None else formed
        labels = None if y is None and given is not None else self._keep_labels(X, y, "triplets=")
        scales = self._scales(X) if as_flag(self.standardize, "standardize") else 1.0
        Z, basis, count = X / scales, self.basis, as_count(self.n_basis, "n_basis")
        rows = list_triplets(Z, labels, given, self.n_neighbors, self.n_impostors)
        if basis is None:
            require_room(count * X.shape[1], "The basis", "Lower n_basis.")
            rng = as_generator(self.random_state)
            basis = local_directions(Z - Z.mean(axis=0), labels, rows, count, rng)
            basis = np.where(np.abs(basis) > 1e-14, basis, 0.0) / scales
        return SCMLProblem(X, rows, basis, self.lam)
