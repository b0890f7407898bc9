"""Least squared-residual metric learning."""

from typing import Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from um2l_cvx._base.checks import as_count, as_generator, as_indices, as_weights
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx.estimators._base import mean_score, only_one
from um2l_cvx.estimators._constraints import warn_if_in_a_fold
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._metric import MetricLearner, holds_tuples
from um2l_cvx.estimators._pair_learners import named_prior
from um2l_cvx.estimators._pairs import pairs_from_labels
from um2l_cvx.problems.models.lsml import LSMLProblem


def _fitted_on_quadruplets(model: "LSML") -> bool:
    return getattr(model, "tuple_size_", None) == 4


class LSML(MetricLearner):
    """The metric nearest a prior under which one pair is seldom much further apart than another.

    ``problem_`` and ``solution_`` are in the units of X; the default prior does the standardising.

    Args:
        lam: The price of leaving the prior.
        prior: As in ``ITML``.
        n_constraints: Quadruplets to draw from labels: a pair within a class, against a pair
            between classes.
        kernel: Learn the metric in this kernel's feature space, as in ``LMNN``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        random_state: Seeds that draw.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        lam: float = 1.0,
        prior: str | ArrayLike = "variance",
        n_constraints: int = 2000,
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
        self.prior = prior
        self.n_constraints = n_constraints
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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        quadruplets: ArrayLike = None,
        weights: ArrayLike = None,
    ) -> Self:
        """Learn from labels, from ``quadruplets`` of row numbers, from both, or from quadruplets of
        points as X. The first two of each should be the closer pair.

        ``weights`` has a number for each quadruplet that is given. Those from labels weigh 1.
        """
        init = self._begin()
        problem = self._pose(X, y, quadruplets=quadruplets, weights=weights)
        solution, rows = self._solve(problem, init), problem.quadruplets
        counts = np.tile(problem.counts, 2)
        self._set_metric(solution.x, problem.X, rows[:, :2], rows[:, 2:], counts=counts)
        self.problem_, self.solution_ = problem, solution
        return self

    def predict_quadruplets(self, quadruplets: ArrayLike) -> IntArray:
        """+1 where the first two points are closer than the last two, and otherwise -1."""
        return np.where(self._leads(quadruplets) > 0, 1, -1)

    @available_if(_fitted_on_quadruplets)
    def predict(self, X: ArrayLike) -> IntArray:
        """After a fit on quadruplets of points: ``predict_quadruplets``."""
        return self.predict_quadruplets(X)

    @available_if(_fitted_on_quadruplets)
    def decision_function(self, X: ArrayLike) -> Array:
        """After a fit on quadruplets of points: the second pair's distance less the first's."""
        return self._leads(X)

    def score(self, X: ArrayLike, y: ArrayLike = None, *, sample_weight: ArrayLike = None) -> float:
        """For quadruplets of points, the share that are in order; otherwise as for any metric."""
        if holds_tuples(X) and np.shape(X)[1] == 4:
            return mean_score(self._leads(X) > 0, sample_weight, len(X))
        return super().score(X, y, sample_weight=sample_weight)

    def _leads(self, quadruplets: ArrayLike) -> Array:
        points = self._tuples(quadruplets, 4)
        (near,), (far,) = self._squared(points, 1), self._squared(points[:, 2:], 1)
        return np.sqrt(far) - np.sqrt(near)

    def _pose(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        quadruplets: ArrayLike = None,
        weights: ArrayLike = None,
    ) -> LSMLProblem:
        warn_if_in_a_fold(quadruplets=quadruplets)
        X, formed = self._training_rows(X, 4)
        only_one(**{"quadruplets of points": formed}, y=y)
        only_one(**{"quadruplets of points": formed}, quadruplets=quadruplets)
        given, rows = quadruplets if formed is None else formed, np.zeros((0, 4), np.int64)
        if given is not None:
            rows = as_indices(given, "quadruplets", size=len(X), widths=(4,))
            weights = as_weights(weights, len(rows), "quadruplet")
        elif weights is not None:
            raise InputError("weights is for quadruplets that are given, and there are none.")
        if y is not None or given is None:
            drawn = self._from_labels(self._keep_labels(X, y, "quadruplets="))
            rows = np.vstack([rows, drawn])
            weights = None if weights is None else np.r_[weights, np.ones(len(drawn))]
        prior = named_prior(self.prior, X, self._scales(X))
        return LSMLProblem(X, rows, lam=self.lam, prior=prior, weights=weights)

    def _from_labels(self, labels: Labels) -> IntArray:
        """The pairs of the scarcer kind are used more than once."""
        count, rng = as_count(self.n_constraints, "n_constraints"), as_generator(self.random_state)
        similar, dissimilar = pairs_from_labels(labels, count, rng)
        if not len(similar):
            raise InputError("No two rows share a label, so there are no quadruplets.")
        if not len(dissimilar):
            raise InputError("All rows share a label, or nearly, so there are no quadruplets.")
        shape = max(len(similar), len(dissimilar)), 2
        return np.hstack([np.resize(rng.permutation(p), shape) for p in (similar, dissimilar)])
