"""A metric that varies smoothly over the data, and the neighbours' vote under it."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count, as_flag, as_generator
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics import neighbours
from um2l_cvx._numerics.linalg import blocks, gram_factor
from um2l_cvx._numerics.pairs import distinct_pairs
from um2l_cvx.estimators._base import SolverOptions, column_scales, cut_short, options, require_room
from um2l_cvx.estimators._comparisons import squared_distances
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators._votes import Neighbours, Voter, nearest
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.problems.models.plml import PLMLProblem
from um2l_cvx.problems.models.plml_weights import PLMLWeightsProblem

_SAMPLE = 100  # rows for each anchor that k-means sees


@options
class PLML(Voter, SolverOptions):
    """Parametric local metric learning (Wang, Woznica and Kalousis, 2012).

    Each row has its own metric, a convex combination of K basis metrics. The weights are solved
    for first, without labels, and then the metrics. Each of the two problems is certified; nothing
    is claimed of the pair. A new row takes the weights of the nearest training row, and
    finds its voters under that metric.

    ``problem_`` and ``solution_`` are those of the metrics, and ``weights_problem_`` and
    ``weights_solution_`` those of the weights. All four are in the units of ``X / scale_``.

    Args:
        n_metrics: K, the number of anchors that k-means places; fewer if there are fewer rows.
        lam, pull: As in ``PLMLProblem``.
        locality, smoothness: As in ``PLMLWeightsProblem``.
        n_links: Each row is linked to so many of its nearest, at the similarity
            exp(-‖x_i - x_j‖² / (r_i r_j)), where r is a row's distance to the last of them.
        n_neighbors, n_impostors: As in ``make_triplets``.
        n_votes: The number of rows that vote.
        standardize: Give the columns equal variances, which sum to 1, by dividing by ``scale_``.
        unlabeled: The value of y, such as -1, for a row whose label is not known. Such a row helps
            to place the anchors and to smooth the weights.
        solver, tol, max_iter: As in ``solve``, for each problem.
        max_time: Seconds for both, of which the weights get at most half.
        random_state: Seeds k-means.
        verbose: Show progress on standard error.
    """

    saved_attributes = (*Voter.saved_attributes, "weights_problem_", "weights_solution_", "scale_")
    _tuple_sizes = ()

    n_metrics: int = 20
    lam: float = 0.1
    pull: float = 1.0
    locality: float = 1.0
    smoothness: float = 100.0
    n_links: int = 6
    n_neighbors: int = 3
    n_impostors: int | None = 3
    standardize: bool = True
    tol: float = 1e-3
    random_state: Seed = 0
    problem_: PLMLProblem = field(init=False)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self._fit(X, y)

    def local_weights(self, X: ArrayLike) -> Array:
        """(n, K): each row's weights on the basis metrics."""
        return self._weights_at(self._points(X) / self.scale_)

    def get_mahalanobis_matrix(self) -> Array:
        """The K basis metrics, in the units of X."""
        check_is_fitted(self)
        return self.solution_.x / np.outer(self.scale_, self.scale_)

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        if not (solution.x.any() or cut_short(solution)):
            cause = "No metric gains as much on the triplets as its pull costs. Lower pull."
            self._refuse_zero("metric", cause)
        if not (weights := self.weights_solution_).converged:
            notes += [f"The metrics are for local weights whose own solve ended {weights.status}."]

    def _pose(self, data: Supervision) -> PLMLProblem:
        """Stating the problem for the metrics takes the solution of that for the weights."""
        X, labels, (n, d) = data.X, data.labels, data.X.shape
        assert labels is not None
        K = min(as_count(self.n_metrics, "n_metrics"), n)
        require_room(K * d * d, f"{K} metrics on {d:,} features", "Reduce them first, by PCA.")
        self._keep_labels(labels, data.rows)
        self.scale_ = np.ones(d)
        if as_flag(self.standardize, "standardize"):
            self.scale_ = column_scales(X) * np.sqrt(np.count_nonzero(np.ptp(X, axis=0)) or 1)
        Z = X / self.scale_
        triplets = data.mined(Z, self.n_neighbors, self.n_impostors).rows
        # Stated first with one metric, so that a bad option is refused before any solve.
        problem = PLMLProblem(Z, triplets, np.ones((n, 1)), lam=self.lam, pull=self.pull)
        links, similarities = _neighbour_graph(Z, as_count(self.n_links, "n_links"))
        self.weights_problem_ = PLMLWeightsProblem(
            problem.X,
            _anchors(Z, K, self.random_state),
            links,
            similarities=similarities,
            **self._params("locality", "smoothness"),
        )
        half = time_left(self.max_time, 2)
        self.weights_solution_ = self._solve(self.weights_problem_, max_time=half)
        return problem.replace(local_weights=self.weights_solution_.x)

    def _weights_at(self, Z: Array) -> Array:
        known = self.problem_.X
        parts = blocks(len(Z), len(known), entries=2**21)
        rows = [cdist(Z[part], known, "sqeuclidean").argmin(axis=1) for part in parts]
        return self.problem_.local_weights[np.concatenate(rows)]

    def _neighbors(self, points: Array, count: int) -> Neighbours:
        Z, known = points / self.scale_, self.problem_.X[self.train_rows_]
        centre, found = known.mean(axis=0), []
        factors = [gram_factor(M) for M in self.solution_.x]
        images = [(known - centre) @ L for L in factors]
        for part in blocks(len(Z), len(known), entries=2**21):
            squared = np.zeros((part.stop - part.start, len(known)))
            for L, image, share in zip(factors, images, self._weights_at(Z[part]).T, strict=True):
                rows = np.flatnonzero(share)
                under = cdist((Z[part][rows] - centre) @ L, image, "sqeuclidean")
                squared[rows] += share[rows, None] * under
            found.append(nearest(squared, count))
        distances, voters = zip(*found, strict=True)
        return np.sqrt(np.concatenate(distances)), np.concatenate(voters)


def _anchors(Z: Array, count: int, random_state: Seed) -> Array:
    rng = as_generator(random_state)
    seed = int(rng.integers(2**31))
    sample = Z if len(Z) <= _SAMPLE * count else rng.choice(Z, _SAMPLE * count, replace=False)
    for rows in sample, Z:
        if len(distinct := np.unique(rows, axis=0)) > count:
            return KMeans(count, n_init=3, random_state=seed).fit(rows).cluster_centers_
    return distinct


def _neighbour_graph(Z: Array, count: int) -> tuple[IntArray, Array]:
    """The distinct links from each row to its nearest, and their similarities."""
    every, count = np.arange(len(Z)), min(count, len(Z) - 1)
    rows, others = neighbours.nearest(Z, every, every, count).T
    links, _ = distinct_pairs(rows, others)
    reach = np.linalg.norm(Z - Z[others[count - 1 :: count]], axis=1)
    squared = squared_distances(Z, links)
    return links, np.exp(-squared / np.maximum(reach[links].prod(axis=1), 1e-150))
