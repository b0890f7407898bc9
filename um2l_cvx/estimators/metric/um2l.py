"""Unified multi-metric learning, from all the data at once or from a stream of batches."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_choice, as_flag, as_generator
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution, Status, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics.pairs import distinct_rows
from um2l_cvx._numerics.threads import product_seconds
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import Constraints, Weighted
from um2l_cvx.estimators._labels import Labels, require_classes
from um2l_cvx.estimators._limits import set_aside
from um2l_cvx.estimators.metric.base import Combine, MetricLearner, SolvedMetricOptions
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, AnyKappa, ClassKappa, Kappa, LocalKappa
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties import PenaltyChoice
from um2l_cvx.solvers.first_order.stochastic import MetricStream

_UNLABELLED_METRICS = 3
_CLOSING = 25  # matrix products that it takes to score, factor and calibrate a metric
_OVERRUN = 0.3  # seconds by which that may pass max_time
#: What ``partial_fit`` carries from batch to batch, as plain data that can be saved.
StreamState: TypeAlias = dict[str, Any]
_STEPS_OF_A_FIT = 1000


class MultiMetricLearner(MetricLearner):
    """K metrics learned by UM²L. ``components_`` has shape (K, n_components, n_features)."""

    _why_zero = (
        "No metric gains as much on the triplets as its penalty costs. Lower lam, or take "
        "penalty='identity'; in triplets of your own, check that near comes before far."
    )

    problem_: UM2LProblem

    @property
    def n_metrics_(self) -> int:
        return len(self._factors)

    def transform_per_metric(self, X: ArrayLike) -> Array:
        """(K, n, n_components): the rows' coordinates under each metric."""
        return self._coordinates(self.kernel_features(X))

    def pair_distance_per_metric(self, pairs: ArrayLike) -> Array:
        """(n, K): each pair's distance, not squared, under each metric."""
        return np.sqrt(self._squared(self._tuples(pairs, 2), 1)).T

    def explain_pairs(self, pairs: ArrayLike) -> IntArray:
        """The metric under which each pair is closest, and which so explains their likeness."""
        return self.pair_distance_per_metric(pairs).argmin(axis=1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Any:
        """Names such as ``metric1_0``, for the first coordinate under the second metric."""
        check_is_fitted(self)
        super().get_feature_names_out(input_features)  # checks the names that came in
        K, rank = self.n_metrics_, self._held[1]
        return np.array([f"metric{k}_{j}" for k in range(K) for j in range(rank)], dtype=object)

    def _combiner(self, side: str = "near") -> Combine:
        """A pair's distance is what kappa makes of a near pair."""
        kappa = self.problem_.resolved_kappa
        return getattr(np, getattr(kappa, side)) if isinstance(kappa, Kappa) else np.min

    def _rows_of_each_metric(self) -> list[IntArray]:
        kappa, rows = self.problem_.resolved_kappa, self._training_numbers()
        if not isinstance(kappa, ClassKappa):
            return super()._rows_of_each_metric()
        if hasattr(self, "problem_rows_"):
            rows = np.searchsorted(self.problem_rows_, rows)
        return [np.flatnonzero(own) for own in kappa.weights[rows].T]  # each measures its own class

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        self.problem_, X = problem, problem.X * self.scale_  # its kappa combines the distances
        near, far = (distinct_rows(pairs, len(X)) for pairs in sides_of(problem.triplets))
        self._set_metric(point_of(solution), problem, solution, X, (near, far))


@options
class UM2LLearner(MultiMetricLearner, SolvedMetricOptions):
    """What ``UM2L`` and ``UM2LClassifier`` share: their options, and the problem that they pose."""

    #: What ``penalty="auto"`` stands for, unless kappa is OVS.
    usual_penalty: ClassVar[str] = "trace"

    n_metrics: int | None = None
    kappa: str | AnyKappa = "ads"
    loss: str | Loss = "smooth_hinge"
    penalty: PenaltyChoice | Sequence[PenaltyChoice | None] | None = "auto"
    lam: float = 1e-3
    margin: ArrayLike = 1.0
    diagonal: bool = False
    constraints: Constraints = ()
    rank: int | None = None
    n_neighbors: int = 3
    n_impostors: int | None = 10
    standardize: bool = True
    tol: float = 1e-4
    n_init: int = 1
    n_jobs: int | None = None
    random_state: Seed = 0

    def _pose(self, data: Supervision) -> UM2LProblem:
        if not self.__sklearn_is_fitted__():  # a stream keeps the units of its first batch
            standardize = as_flag(self.standardize, "standardize")
            self.scale_ = self._scales(data.X) if standardize else np.ones(self._width)
        Z = data.X / self.scale_
        problem = self._problem(data, Z, data.listed or self._mine(data, Z), self.lam)
        if self.max_time is not None:
            closing = _CLOSING * problem.n_metrics * product_seconds(min(Z.shape))
            set_aside(max(closing - _OVERRUN, 0.0))
        return problem

    def _mine(self, data: Supervision, Z: Array) -> Weighted:
        return data.mined(Z, self.n_neighbors, self.n_impostors)

    def _problem(self, data: Supervision, Z: Array, triplets: Weighted, lam: Any) -> UM2LProblem:
        triplets = triplets if data.extra is None else data.extra.followed_by(triplets)
        kappa, K, labels = self._kappa(data, triplets.rows), self.n_metrics, data.labels
        implied = not isinstance(kappa, str | Kappa) or isinstance(self.penalty, list | tuple)
        if K is None and self.__sklearn_is_fitted__():
            K = self.n_metrics_
        elif K is None and not implied:
            K = _UNLABELLED_METRICS if labels is None or labels.several else len(labels.classes)
        self._require_room(K if isinstance(K, int) else 1, len(Z))
        return UM2LProblem(
            Z,
            triplets.rows,
            n_metrics=K,
            kappa=kappa,
            penalty=self._penalty(kappa),
            lam=lam,
            constraints=self._scaled_constraints(),
            **triplets.options(self.margin),
            **self._params("loss", "diagonal", "rank"),
        )

    def _kappa(self, data: Supervision, triplets: IntArray) -> str | AnyKappa:
        kappa, also = self.kappa, "Kappa(near=..., far=...), LocalKappa(weights)"
        if isinstance(kappa, ClassKappa | LocalKappa) and len(kappa.weights) == data.n_given:
            by_row = kappa.y if isinstance(kappa, ClassKappa) else kappa.weights
            return kappa if len(data.rows) == data.n_given else type(kappa)(by_row[data.rows])
        if isinstance(kappa, str):
            as_choice(kappa, "kappa", [*NAMED_KAPPAS, "class"], also=also)
        return class_kappa(data.labels, triplets, len(data.X)) if kappa == "class" else kappa

    def _penalty(self, kappa: str | AnyKappa) -> Any:
        """Under OVS one metric can shrink to take every near pair and another grow to take every
        far one, which leaves the rest idle. A unit trace rules that out."""
        if not (isinstance(self.penalty, str) and self.penalty == "auto"):
            return self.penalty
        return "unit_trace" if kappa in ("ovs", NAMED_KAPPAS["ovs"]) else self.usual_penalty


def class_kappa(labels: Labels | None, triplets: IntArray | None, n_rows: int) -> ClassKappa:
    if labels is None or labels.several:
        raise InputError("kappa='class' has a metric for each class, so it needs y: one a row.")
    codes = labels.by_row(n_rows)
    if triplets is not None and any((codes[pairs[:, 1]] < 0).any() for pairs in sides_of(triplets)):
        raise InputError("Under kappa='class' the near and the far row of a triplet need labels.")
    return ClassKappa(labels.classes[np.maximum(codes, 0)])  # nothing measures the other rows


class UM2L(UM2LLearner):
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
        kernel, unlabeled, n_votes, warm_start, verbose: As in ``LMNN``.
        n_components: Keep only this many directions of each metric.
        solver, tol, max_iter, max_time, n_init, n_jobs, random_state: As in ``solve``.
    """

    saved_attributes = (*MultiMetricLearner.saved_attributes, "stream_")

    _tuple_sizes = 3, 4

    stream_: StreamState

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        quadruplets: ArrayLike | None = None,
        links: ArrayLike | None = None,
        extra_triplets: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, or from ``links`` between rows.

        ``triplets`` and ``links`` take the place of the labels' own triplets, and the labels then
        serve for K, ``kappa="class"`` and votes. ``extra_triplets`` are added to any of the three.
        X may also hold triplets of points, in shape ``(n, 3, n_features)``. Quadruplets, whose
        first pair is the nearer, serve wherever triplets do.

        With labels or links, ``sample_weight`` has a number for each row, which weighs the triplets
        that it anchors; otherwise one for each triplet. Whatever has weight 0 is as if absent.
        """
        given = {"triplets": triplets, "quadruplets": quadruplets, "links": links}
        return self._fit(X, y, sample_weight=sample_weight, extra_triplets=extra_triplets, **given)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        links: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One pass of the paper's stochastic method over a batch, given as for ``fit``.

        The first batch, or an earlier ``fit``, sets ``scale_`` and K. ``problem_`` and
        ``solution_`` then describe the latest batch, and there is no certificate. The rows of each
        class that vote are its latest, as many as it has had in any one batch. A class may first
        appear in any batch, so ``classes``, which scikit-learn passes, is not needed.
        """
        if self.rank is not None:
            raise InputError("partial_fit cannot hold a rank. Use fit, or cut with n_components.")
        if not self.__sklearn_is_fitted__():
            self._begin()
        before = vars(self).copy()
        try:
            given = {"triplets": triplets, "links": links}
            data = self._read_batch(X, y, sample_weight=sample_weight, **given)
            batch = self._pose(data)
            self.stream_, solution = advance_stream(self._stream_so_far(batch), batch)
            self._keep(data, batch, solution)
        except BaseException:  # a batch that is refused must not cost the stream so far
            self.__dict__ = before
            raise
        return self

    def _read_batch(self, X: Any, y: Any, **arguments: Any) -> Supervision:
        """A batch with labels, and the earlier voters that it does not replace."""
        if y is None or not hasattr(self, "train_points_"):
            return self._read(X, y, **arguments)
        points = self.train_points_
        if hasattr(self, "train_labels_"):
            earlier = Labels(self.classes_, *self.train_labels_.T)
        else:
            earlier = Labels(self.classes_, np.arange(len(points)), self.train_classes_)
        data = with_voters(self._read(X, y, **arguments), points, earlier)
        assert data.labels is not None
        require_classes(data.labels, self.unlabeled)
        self._keep_rows(data)
        return data

    def _stream_so_far(self, batch: UM2LProblem) -> StreamState:
        if hasattr(self, "stream_"):
            return self.stream_
        if self.__sklearn_is_fitted__():
            return begin_stream(self.problem_, self.random_state, self.solution_.x)
        return begin_stream(batch, self.random_state)


def begin_stream(
    problem: UM2LProblem, random_state: Seed, solved: Array | None = None
) -> StreamState:
    """A new stream; or one that goes on from the solution ``solved`` of ``problem``.

    A stream's first steps are long enough to undo a solution, so a solution counts as many steps
    already taken.
    """
    rng = as_generator(random_state)
    stream = MetricStream.start(problem, rng, solved)
    if solved is not None:
        stream.sweep(problem, rng)
        steps = max(stream.n_steps, _STEPS_OF_A_FIT)
        stream.squared_gradients *= steps / stream.n_steps
        stream.metrics, stream.average, stream.n_steps = solved, solved, steps
    return vars(stream) | {"seed": int(rng.integers(2**63))}


def advance_stream(state: StreamState, batch: UM2LProblem) -> tuple[StreamState, Solution]:
    """One pass over a batch. The solution is scored on that batch, and claims nothing."""
    started = perf_counter()
    stream = MetricStream(**{name: value for name, value in state.items() if name != "seed"})
    stream.sweep(batch, np.random.default_rng([state["seed"], stream.n_steps]))
    x = batch.repair(stream.average)
    solution = Solution(
        x=x,
        objective=batch.objective(x),
        status=Status.ITERATION_LIMIT,
        certificate=None,
        solver="stochastic",
        n_iter=stream.n_steps,
        elapsed=perf_counter() - started,
    )
    return state | vars(stream), solution


def with_voters(batch: Supervision, points: Array, earlier: Labels) -> Supervision:
    """The batch, followed by as many of the latest voters as keep every class at its size.

    Those of a class that the batch lacks also take part in its triplets; the others only vote.
    """
    assert batch.labels is not None
    new, n = batch.labels, len(batch.X)
    classes = np.union1d(earlier.classes, new.classes)
    codes = [np.searchsorted(classes, each.classes)[each.codes] for each in (earlier, new)]
    before, now = (np.bincount(each, minlength=len(classes)) for each in codes)
    latest = [earlier.rows[codes[0] == k][:count] for k, count in enumerate((before - now).clip(0))]
    kept = np.unique(np.concatenate(latest))
    theirs = np.isin(earlier.rows, kept)
    rows = n + np.searchsorted(kept, earlier.rows[theirs])
    idle = np.arange(n + len(kept)) >= n
    idle[rows[now[codes[0][theirs]] == 0]] = False
    weights = batch.row_weights
    return replace(
        batch,
        X=np.vstack([batch.X, points[kept]]),
        rows=np.r_[batch.rows, batch.n_given + np.arange(len(kept))],
        n_given=batch.n_given + len(kept),
        labels=Labels(classes, np.r_[new.rows, rows], np.r_[codes[1], codes[0][theirs]]),
        row_weights=None if weights is None else np.pad(weights, (0, len(kept)), "mean"),
        idle=idle,
    )
