"""Unified multi-metric learning as a transformer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Factors, Solution, in_units, point_of
from um2l_cvx._base.triplets import (
    as_adjacency,
    make_triplets,
    triplets_from_label_sets,
    triplets_from_links,
)
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray, Seed
from um2l_cvx._numerics.pairs import distinct_rows
from um2l_cvx._numerics.threads import product_seconds
from um2l_cvx.estimators import _stream
from um2l_cvx.estimators._advice import advise
from um2l_cvx.estimators._base import only_one
from um2l_cvx.estimators._constraints import (
    Constraints,
    Weighted,
    as_limits,
    as_triplets,
    warn_if_in_a_fold,
)
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._limits import set_aside
from um2l_cvx.estimators._metric import Combine, MetricLearner
from um2l_cvx.estimators._supervision import Supervision, read_supervision
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, AnyKappa, ClassKappa, Kappa
from um2l_cvx.problems.models.um2l import PenaltyChoice, UM2LProblem

_UNLABELLED_METRICS = 3
_CLOSING = 25  # matrix products that it takes to score, factor and calibrate a metric
_OVERRUN = 0.3  # seconds by which that may pass max_time


@dataclass(frozen=True, eq=False)
class Posed:
    """A problem, and what it was made from."""

    problem: UM2LProblem
    labels: Labels | None
    given: Supervision
    extra: Weighted | None
    start: Array | Factors | None = None  # if posing the problem has found one


class MultiMetricLearner(MetricLearner):
    """K metrics learned by UM²L. ``components_`` has shape (K, n_components, n_features)."""

    saved_attributes = (*MetricLearner.saved_attributes, "scale_")

    #: What ``penalty="auto"`` stands for, unless kappa is OVS.
    usual_penalty: ClassVar[str] = "trace"

    problem_: UM2LProblem

    @property
    def n_metrics_(self) -> int:
        return len(self._factors)

    def transform_per_metric(self, X: ArrayLike) -> Array:
        """(K, n, n_components): the rows' coordinates under each metric."""
        return self._coordinates(self._points(X))

    def pair_distance_per_metric(self, pairs: ArrayLike) -> Array:
        """(n, K): each pair's distance, not squared, under each metric."""
        return np.sqrt(self._squared(self._tuples(pairs, 2), 1)).T

    def explain_pairs(self, pairs: ArrayLike) -> IntArray:
        """The metric under which each pair is closest, and which so explains their likeness."""
        return self.pair_distance_per_metric(pairs).argmin(axis=1)

    def get_feature_names_out(self, input_features: ArrayLike = None) -> Any:
        """Names such as ``metric1_0``, for the first coordinate under the second metric."""
        check_is_fitted(self)
        super().get_feature_names_out(input_features)  # checks the names that came in
        K, rank = self.n_metrics_, self._held[1]
        return np.array([f"metric{k}_{j}" for k in range(K) for j in range(rank)], dtype=object)

    @property
    def _combine(self) -> Combine:
        """A pair's distance is what kappa makes of a near pair."""
        kappa = self.problem_.resolved_kappa
        return getattr(np, kappa.near) if isinstance(kappa, Kappa) else np.min

    @property
    def _combine_far(self) -> Combine:
        kappa = self.problem_.resolved_kappa
        return getattr(np, kappa.far) if isinstance(kappa, Kappa) else np.min

    def _rows_of_each_metric(self) -> list[Any]:
        kappa = self.problem_.resolved_kappa
        if isinstance(kappa, ClassKappa):  # each metric has only ever measured its own class
            return [
                np.flatnonzero(members) for members in kappa.weights[self._training_numbers()].T
            ]
        return super()._rows_of_each_metric()

    def _fit(self, X: ArrayLike, y: ArrayLike, **arguments: ArrayLike) -> Self:
        previous_scale = getattr(self, "scale_", 1.0)
        previous = self._begin()
        started = perf_counter()
        posed = self._prepare(X, y, **arguments)
        tuned = "UM2LClassifierCV" if is_classifier(self) else "UM2LCV"
        advise(self, posed.problem.X, tuned, penalised=True, mined=posed.given.triplets is None)
        init = posed.start
        if previous is not None and point_of(previous).shape == posed.problem.shape:
            init = in_units(point_of(previous), self.scale_ / previous_scale)
        self._adopt(posed, self._finish(posed.problem, init, started))
        return self

    def _finish(
        self, problem: UM2LProblem, init: Array | Factors | None, started: float
    ) -> Solution:
        return self._solve(problem, init)

    def _adopt(self, posed: Posed, solution: Solution) -> None:
        self.problem_ = problem = posed.problem
        anchors, *sides = problem.triplets.T
        pairs = (distinct_rows(np.column_stack([anchors, side]), len(problem.X)) for side in sides)
        X, present = problem.X * self.scale_, posed.given.present
        self._set_metric(point_of(solution), X, *pairs, present=present, scale=self.scale_)
        self.solution_ = solution

    def _pose(self, X: ArrayLike, y: ArrayLike, **arguments: ArrayLike) -> UM2LProblem:
        return self._prepare(X, y, **arguments).problem

    def _prepare(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike = None,
        links: ArrayLike = None,
        extra_triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Posed:
        warn_if_in_a_fold(triplets=triplets, links=links, extra_triplets=extra_triplets)
        X, formed = self._training_rows(X, 3)
        only_one(**{"triplets of points": formed}, triplets=triplets, links=links)
        only_one(**{"triplets of points": formed}, y=y)
        only_one(**{"triplets of points": formed}, extra_triplets=extra_triplets)
        given = read_supervision(len(X), formed, triplets, sample_weight, by_row=y is not None)
        weights, d = given.row_weights, X.shape[1]
        if not self.__sklearn_is_fitted__():  # a stream keeps the units of its first batch
            self.scale_ = self._scales(X, given.present) if self.standardize else np.ones(d)
        Z, labels, listed, extra = X / self.scale_, None, given.triplets, None
        if y is not None or (listed is None and links is None):
            labels = self._keep_labels(X, y, "triplets= or links=", weights)
        if links is not None:
            listed = Weighted(self._link(Z, links, given.present)).by_rows(weights)
        elif listed is None:
            assert labels is not None
            listed = Weighted(self._mine(Z, labels, self.n_neighbors)).by_rows(weights)
        if extra_triplets is not None:
            extra = as_triplets(extra_triplets, len(Z)).by_rows(weights)
            listed = extra.followed_by(listed)
        problem = self._problem(Z, listed, labels, self.lam)
        if self.max_time is not None:
            closing = _CLOSING * problem.n_metrics * product_seconds(min(Z.shape))
            set_aside(max(closing - _OVERRUN, 0.0))
        return Posed(problem, labels, given, extra)

    def _link(self, Z: Array, links: ArrayLike, present: BoolArray | None) -> IntArray:
        counts = self._params("n_neighbors", "n_impostors")
        if present is None:
            return triplets_from_links(Z, links, **counts)
        rows = np.flatnonzero(present)
        among = as_adjacency(links, len(Z))[rows][:, rows]
        return rows[triplets_from_links(Z[rows], among, **counts)]

    def _mine(self, Z: Array, labels: Labels, n_neighbors: Any) -> IntArray:
        if labels.several:
            membership = labels.membership(len(Z))
            return triplets_from_label_sets(Z, membership, n_neighbors, self.n_impostors)
        counts = {"n_neighbors": n_neighbors, "n_impostors": self.n_impostors}
        return labels.rows[make_triplets(Z[labels.rows], labels.classes[labels.codes], **counts)]

    def _problem(
        self, Z: Array, triplets: Weighted, labels: Labels | None, lam: Any
    ) -> UM2LProblem:
        kappa, K = self.kappa, self.n_metrics
        if isinstance(kappa, str):
            also = "Kappa(near=..., far=...), LocalKappa(weights)"
            if as_choice(kappa, "kappa", [*NAMED_KAPPAS, "class"], also=also) == "class":
                kappa = _class_kappa(labels, triplets.rows, len(Z))
        implied = not isinstance(kappa, str | Kappa) or isinstance(self.penalty, list | tuple)
        if K is None and self.__sklearn_is_fitted__():
            K = self.n_metrics_
        elif K is None and not implied:
            K = _UNLABELLED_METRICS if labels is None or labels.several else len(self.classes_)
        self._require_room(K if isinstance(K, int) else 1, len(Z))
        scale, given = self.scale_, as_limits(self.constraints, Z.shape[1])
        return UM2LProblem(
            Z,
            triplets.rows,
            n_metrics=K,
            kappa=kappa,
            penalty=self._penalty(kappa),
            lam=lam,
            constraints=[replace(each, A=each.A / np.outer(scale, scale)) for each in given],
            **triplets.options(self.margin),
            **self._params("loss", "diagonal", "rank"),
        )

    def _penalty(self, kappa: str | AnyKappa) -> Any:
        """Under OVS one metric can shrink to take every near pair and another grow to take every
        far one, which leaves the rest idle. A unit trace rules that out."""
        if not (isinstance(self.penalty, str) and self.penalty == "auto"):
            return self.penalty
        return "unit_trace" if kappa in ("ovs", NAMED_KAPPAS["ovs"]) else self.usual_penalty


def _class_kappa(labels: Labels | None, triplets: IntArray, n_rows: int) -> ClassKappa:
    if labels is None or labels.several:
        raise InputError("kappa='class' has a metric for each class, so it needs y: one a row.")
    codes = labels.by_row(n_rows)
    if (codes[triplets[:, 1:]] < 0).any():
        raise InputError("Under kappa='class' the near and the far row of a triplet need labels.")
    return ClassKappa(labels.classes[np.maximum(codes, 0)])  # nothing measures the other rows


class UM2L(MultiMetricLearner):
    """K metrics, each of which may explain a different kind of likeness.

    ``components_``, distances and the Mahalanobis matrices are in the units of X. ``problem_`` and
    ``solution_`` are in those of ``X / scale_``.

    Args:
        n_metrics: K. By default the number of classes, and 3 without one label a row.
        kappa: As in ``UM2LProblem``; or ``"class"``, for one metric a class (mmLMNN).
        penalty: As in ``UM2LProblem``. ``"auto"`` is ``"unit_trace"`` under OVS, where ``lam`` then
            has no effect, and otherwise ``"trace"``.
        loss, lam, margin, diagonal: As in ``UM2LProblem``.
        constraints: As in ``UM2LProblem``, on the metrics in the units of X.
        rank: Fit metrics of at most this rank, which is not convex. Each has that many components.
        n_neighbors, n_impostors: As in ``make_triplets``.
        standardize: Divide each column by its standard deviation, ``scale_``.
        kernel: Learn the metric in this kernel's feature space: ``"rbf"``, ``"polynomial"``,
            ``"linear"``, or a mapping such as ``{"kernel": "rbf", "sigma": 2}``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of each metric.
        solver, tol, max_iter, max_time, n_init, n_jobs, random_state: As in ``solve``.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    saved_attributes = (*MultiMetricLearner.saved_attributes, "stream_")

    stream_: _stream.StreamState

    def __init__(
        self,
        *,
        n_metrics: int | None = None,
        kappa: str | AnyKappa = "ads",
        loss: str | Loss = "smooth_hinge",
        penalty: PenaltyChoice | Sequence[PenaltyChoice] = "auto",
        lam: float = 1e-3,
        margin: ArrayLike = 1.0,
        diagonal: bool = False,
        constraints: Constraints = (),
        rank: int | None = None,
        n_neighbors: int = 3,
        n_impostors: int | None = 10,
        standardize: bool = True,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_init: int = 1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_metrics = n_metrics
        self.kappa = kappa
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.margin = margin
        self.diagonal = diagonal
        self.constraints = constraints
        self.rank = rank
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
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        triplets: ArrayLike = None,
        links: ArrayLike = None,
        extra_triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, or from ``links`` between rows.

        ``triplets`` and ``links`` take the place of the labels' own triplets, and the labels then
        serve for K, ``kappa="class"`` and votes. ``extra_triplets`` are added to any of the three.
        X may also hold triplets of points, in shape ``(n, 3, n_features)``.

        With labels or links, ``sample_weight`` has a number for each row, which weighs the triplets
        that it anchors; otherwise one for each triplet. Whatever has weight 0 is as if absent.
        """
        given = {"triplets": triplets, "links": links, "extra_triplets": extra_triplets}
        return self._fit(X, y, sample_weight=sample_weight, **given)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        triplets: ArrayLike = None,
        links: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """One pass of the paper's stochastic method over a batch, given as for ``fit``.

        The first batch, or an earlier ``fit``, sets ``scale_`` and K. ``problem_`` and
        ``solution_`` then describe the latest batch alone, and there is no certificate.
        """
        if self.rank is not None:
            raise InputError("partial_fit cannot hold a rank. Use fit, or cut with n_components.")
        if not self.__sklearn_is_fitted__():
            self._begin()
        before = vars(self).copy()
        try:
            posed = self._prepare(X, y, triplets=triplets, links=links, sample_weight=sample_weight)
            batch = posed.problem
            self.stream_, solution = _stream.advance(self._stream_so_far(batch), batch)
            self._adopt(posed, solution)
        except BaseException:  # a batch that is refused must not cost the stream so far
            self.__dict__ = before
            raise
        return self

    def _stream_so_far(self, batch: UM2LProblem) -> _stream.StreamState:
        if hasattr(self, "stream_"):
            return self.stream_
        if self.__sklearn_is_fitted__():
            return _stream.begin(self.problem_, self.random_state, self.solution_.x)
        return _stream.begin(batch, self.random_state)
