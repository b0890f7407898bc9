"""A learned similarity that need not be a distance."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._advice import warn_if_units_decide
from um2l_cvx.estimators._base import Classifier, Estimator, mean_score, only_one, require_room
from um2l_cvx.estimators._constraints import warn_if_in_a_fold
from um2l_cvx.estimators._listing import list_triplets
from um2l_cvx.estimators._metric import as_tuples, holds_tuples
from um2l_cvx.estimators._votes import nearest, vote
from um2l_cvx.problems.measures import unit_rows
from um2l_cvx.problems.models.bilinear import BilinearProblem

_VOTES = 3


class Bilinear(Classifier, Estimator):
    """The similarity s(query, item) = query' W item, with W in ``matrix_``.

    It works on X as it is, so it suits rows whose dot products already mean something, such as
    embeddings or word counts. Standardise other tables first.

    Args:
        lam: The price of leaving W = I.
        normalize: Give every row length 1, so that W = I is the cosine. A row of zeros is then in
            no triplet from labels, and has similarity 0 to everything.
        n_neighbors, n_impostors: Classmates and rows of other classes in each row's triplets.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    saved_attributes = (*Estimator.saved_attributes, "classes_", "train_rows_", "train_classes_")

    problem_: BilinearProblem

    def __init__(
        self,
        *,
        lam: float = 1e-3,
        normalize: bool = True,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        unlabeled: object = "auto",
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
    ) -> None:
        self.lam = lam
        self.normalize = normalize
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.unlabeled = unlabeled
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose

    @property
    def matrix_(self) -> Array:
        return self.solution_.x

    def fit(self, X: ArrayLike, y: ArrayLike = None, *, triplets: ArrayLike = None) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, from both, or from triplets of
        points as X."""
        init = self._begin()
        problem = self._pose(X, y, triplets=triplets)
        warn_if_units_decide(problem.X, getattr(self, "feature_names_in_", ()))
        self.problem_, self.solution_ = problem, self._solve(problem, init)
        return self

    def similarity(self, queries: ArrayLike, items: ArrayLike) -> Array:
        """A matrix with a row for each query, and a column for each item."""
        left, right = (self._scaled(self._points(X)) for X in (queries, items))
        return left @ self.matrix_ @ right.T

    def pair_score(self, pairs: ArrayLike) -> Array:
        """The similarity within each (query, item) of an ``(n, 2, n_features)`` array."""
        return self._within(pairs, 2)[0]

    def predict_triplets(self, triplets: ArrayLike) -> IntArray:
        """+1 where the first point is more like the second than the third, and otherwise -1."""
        near, far = self._within(triplets, 3)
        return np.where(near > far, 1, -1)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """For rows, the vote of the three most similar training rows. For triplets of points,
        ``predict_triplets``."""
        if holds_tuples(X):
            return self.predict_triplets(X)
        points = self._points(X)
        if not hasattr(self, "train_rows_"):
            raise InputError("This model was fitted without labels, so it cannot predict them.")
        queries, items = self._scaled(points) @ self.matrix_, self.problem_.rows[self.train_rows_]
        parts = blocks(len(queries), len(items), entries=2**21)
        voters = np.vstack([nearest(-queries[part] @ items.T, _VOTES)[1] for part in parts])
        return self.classes_[vote(self.train_classes_[voters], len(self.classes_)).argmax(axis=1)]

    def score(self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None) -> float:
        """For labelled rows, the accuracy. For triplets of points, the share satisfied."""
        if holds_tuples(X):
            return mean_score(self.predict_triplets(X) == 1, sample_weight, len(X))
        self._require_target(y)
        return super().score(X, y, sample_weight)

    def _scaled(self, X: Array) -> Array:
        return unit_rows(X).mid if self.problem_.normalize else X

    def _within(self, tuples: ArrayLike, size: int) -> list[Array]:
        """The similarity of each tuple's first point to each of its others."""
        check_is_fitted(self)
        points = as_tuples(tuples, size, self.n_features_in_)
        first, *others = map(self._scaled, points.swapaxes(0, 1))
        return [np.einsum("ij,ij->i", first @ self.matrix_, other) for other in others]

    def _pose(self, X: ArrayLike, y: ArrayLike, *, triplets: ArrayLike = None) -> BilinearProblem:
        warn_if_in_a_fold(triplets=triplets)
        if holds_tuples(X):
            only_one(**{"triplets of points": X}, y=y, triplets=triplets)
            points = as_tuples(X, 3, None)
            X, places = np.unique(np.vstack(list(points)), axis=0, return_inverse=True)
            triplets = places.reshape(-1, 3)
        X, normalize = self._points(X, reset=True), as_flag(self.normalize, "normalize")
        require_room(X.shape[1] ** 2, f"W on {X.shape[1]:,} features", "Reduce them first, by PCA.")
        labels = None
        if y is not None or triplets is None:
            labels = self._labels(
                y, len(X), "triplets=", 1.0 * X.any(axis=1) if normalize else None
            )
            self.classes_ = labels.classes
            self.train_rows_, self.train_classes_ = labels.rows, labels.codes
        Z = unit_rows(X).mid if normalize else X
        rows = list_triplets(Z, labels, triplets, self.n_neighbors, self.n_impostors)
        return BilinearProblem(X, rows, self.lam, normalize=normalize)
