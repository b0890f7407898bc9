"""What a learned metric offers: projections, distances, and verdicts on pairs and triplets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count, as_number
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    TuningWarning,
    muted,
    warn,
)
from um2l_cvx._base.solution import Factors, Solution, noted
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import (
    NothingLearned,
    SolverOptions,
    column_scales,
    cut_short,
    mean_score,
    options,
    require_room,
    vanishes,
)
from um2l_cvx.estimators._comparisons import as_list, as_signs, tuple_size
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._votes import Neighbours, Voter, nearest_under
from um2l_cvx.estimators.metric.components import (
    FormedWhenRead,
    best_threshold,
    components_of,
    with_zeros,
)
from um2l_cvx.estimators.metric.kernel_map import KernelChoice, KernelMap, apply_map, fit_map
from um2l_cvx.estimators.metric.redundancy import REMAINDERS, redundancy_note, redundant_columns
from um2l_cvx.estimators.metric.supervision import Supervision, draw_pairs, in_order
from um2l_cvx.problems.margins.constraints import LinearConstraint, as_constraints
from um2l_cvx.problems.problem import Problem

#: Turns squared distances under K metrics, along the first axis, into one.
Combine = Callable[..., Array]

_PRODUCT_SECONDS, _MOMENT = 5e-11, 0.3
_THRESHOLD_PAIRS = 2000
#: With so many rows for each column, a scatter matrix is shrunk halfway.
_ROWS_AT_HALF = 6
#: A kernel can make any class a point, so its scatter is shrunk at least this far.
_KERNEL_SHRINKAGE = 0.1
#: So many rows for each column are too few without shrinkage, except in a tiny worked example.
_FEW_ROWS, _FEW_COLUMNS = 3, 4
_REDRAWN = (
    "The classes overlap so much that 0 was the best metric against the nearest impostors, so "
    "these were drawn at random."
)


@options
class MetricOptions:
    kernel: KernelChoice = None
    n_components: int | None = None


@options
class SolvedMetricOptions(SolverOptions, MetricOptions):
    warm_start: bool = False


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Voter):
    """A Mahalanobis metric, or K of them. Everything here is in the units of the caller's X.

    A subclass that takes ``kernel`` sees only ``kernel_features(X)``, since ``_read`` and
    ``_tuples`` return those. It must ask ``_width`` and ``_scales`` about their columns.
    """

    saved_attributes = (
        *Voter.saved_attributes,
        *("components_", "thin_components_", "threshold_", "tuple_size_", "kernel_map_"),
        *("train_points_", "train_labels_", "problem_rows_", "scale_"),
    )
    _takes_label_sets = True

    #: Why a fit may end at M = 0, and what to do.
    _why_zero: ClassVar[str] = "No direction brings the similar rows closer than the others."

    kernel: KernelChoice = None  # for estimators without that option
    kernel_map_: KernelMap
    components_: Array = FormedWhenRead()  # type: ignore[assignment]
    thin_components_: tuple[Array, int]  # on very many columns: its non-zero rows, and its height
    train_points_: Array  # the rows that have a label
    train_rows_: IntArray  # their numbers in the X of fit
    train_classes_: IntArray  # their positions in classes_, if no row has several labels
    train_labels_: IntArray  # or else rows of (position in train_points_, position in classes_)
    problem_rows_: IntArray  # the numbers of problem_'s rows, if it lacks some of weight 0

    def transform(self, X: ArrayLike) -> Array:
        """Coordinates in which the metric is Euclidean; for K metrics, K sets side by side."""
        points = self.kernel_features(X)
        return self._coordinates(points).swapaxes(0, 1).reshape(len(points), -1)

    def kernel_features(self, X: ArrayLike) -> Array:
        """The coordinates on which ``components_`` acts and ``problem_`` is posed: the principal
        components of the ``kernel``, or without one X itself."""
        return self._mapped(self._points(X))

    def get_mahalanobis_matrix(self) -> Array:
        """M = L'L for L = ``components_``; for K metrics, an array of K matrices."""
        check_is_fitted(self)
        return np.swapaxes(self._held[0], -1, -2) @ self._held[0]

    def get_metric(self) -> Callable[..., float]:
        """A function ``metric(u, v, squared=False)`` that later fits do not change. It matches the
        entries of a pandas Series by name."""
        check_is_fitted(self)
        kernel_map, names = (vars(self).get(key) for key in ("kernel_map_", "feature_names_in_"))
        factors = self._factors.copy()
        return partial(_distance, factors, self._combiner(), kernel_map=kernel_map, names=names)

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """The distance, not squared, within each pair of an ``(n, 2, n_features)`` array."""
        return np.sqrt(self._combiner()(self._squared(self._tuples(pairs, 2), 1), axis=0))

    def pair_score(self, pairs: ArrayLike) -> Array:
        """The negated distance, so that more similar pairs score higher."""
        return -self.pair_distance(pairs)

    def predict_pairs(self, pairs: ArrayLike) -> IntArray:
        """+1 for each pair no further apart than ``threshold_``, and -1 for the others."""
        return np.where(self.pair_distance(pairs) <= self.threshold_, 1, -1)

    def predict_triplets(self, triplets: ArrayLike) -> IntArray:
        """+1 where the first point is nearer to the second than to the third, and otherwise -1."""
        return np.where(self._leads(triplets, 3) > 0, 1, -1)

    def predict_quadruplets(self, quadruplets: ArrayLike) -> IntArray:
        """+1 where the first two points are closer than the last two, and otherwise -1."""
        return np.where(self._leads(quadruplets, 4) > 0, 1, -1)

    def set_threshold(self, threshold: float) -> Self:
        check_is_fitted(self)
        self.threshold_ = as_number(threshold, "threshold", closed=True)
        return self

    def calibrate_threshold(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        *,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        """Set ``threshold_`` from pairs labelled +1 (similar) or -1.

        ``strategy`` is ``"accuracy"``, ``"f_beta"``, ``"max_tpr"`` (with a true negative rate of at
        least ``min_rate``) or ``"max_tnr"`` (with a true positive rate of at least ``min_rate``).
        """
        distances = self.pair_distance(pairs)
        similar = as_signs(y, len(distances))
        self.threshold_ = best_threshold(distances, similar, strategy, min_rate, beta)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """For rows, the vote of their nearest training rows. For tuples of points,
        ``predict_pairs``, ``predict_triplets`` or ``predict_quadruplets``."""
        size = getattr(self, "tuple_size_", None) or tuple_size(X)
        if size in (3, 4):
            return np.where(self._leads(X, size) > 0, 1, -1)
        return self.predict_pairs(X) if size else super().predict(X)

    @available_if(lambda model: getattr(model, "tuple_size_", None) is not None)
    def decision_function(self, X: ArrayLike) -> Array:
        """After a fit on pairs, ``pair_score``; on triplets or quadruplets, the far distance less
        the near one."""
        return self.pair_score(X) if self.tuple_size_ == 2 else self._leads(X, self.tuple_size_)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Higher is better.

        For labelled rows, the accuracy of the vote; with several labels a row, the share that have
        a label of the nearest training row. For labelled pairs of points, the area under the ROC
        curve. For triplets or quadruplets, the share that hold.
        """
        if not (size := tuple_size(X)):
            several = hasattr(self, "train_labels_")
            answers = self._nearest(X, 1)[1][:, 0] if several else self.predict(X)
            return self._accuracy(answers, y, sample_weight)
        if size in (3, 4):
            return mean_score(self._leads(X, size) > 0, sample_weight)
        scores = self.pair_score(X)
        return float(roc_auc_score(as_signs(y, len(scores)), scores, sample_weight=sample_weight))

    def _fits(self, answers: NDArray[Any], codes: IntArray) -> Any:
        if not hasattr(self, "train_labels_"):
            return super()._fits(answers, codes)
        width = len(self.classes_)
        return np.isin(answers * width + codes, self.train_labels_ @ [width, 1])

    @property
    def _n_features_out(self) -> int:
        return len(self._factors) * self._held[1]

    @property
    def _has_kernel(self) -> bool:
        return hasattr(self, "kernel_map_")

    @property
    def _width(self) -> int:
        """The number of coordinates that the metric acts on."""
        return len(self.kernel_map_["centre"]) if self._has_kernel else self.n_features_in_

    def _scales(self, X: Array) -> Array:
        """What standardises the coordinates X. A kernel's components share one scale, since their
        variances are all that tells its smooth directions from its rough ones."""
        scales = column_scales(X)
        return np.full(len(scales), np.sqrt(np.mean(scales**2))) if self._has_kernel else scales

    def _scarcity(self, n_rows: int) -> float:
        """Columns for each row. Of a kernel's many components, few have any variance."""
        return min(self.n_features_in_, self._width) / n_rows

    def _shrinkage(self, n_rows: int, *, high: float = 1.0) -> float:
        """How far a scatter matrix of so many rows is moved towards the columns' variances."""
        if self.shrinkage is not None and not is_auto(self.shrinkage):
            return as_number(self.shrinkage, "shrinkage", closed=True, high=high)
        odds = _ROWS_AT_HALF * self._scarcity(n_rows)
        return max(odds / (1 + odds), _KERNEL_SHRINKAGE * self._has_kernel)

    def _mapped(self, points: Array) -> Array:
        return apply_map(self.kernel_map_, points) if self._has_kernel else points

    @property
    def _held(self) -> tuple[Array, int]:
        """``components_``, perhaps without its last rows of zeros, and its whole number of rows."""
        if "thin_components_" in vars(self) and "components_" not in vars(self):
            return self.thin_components_
        return self.components_, self.components_.shape[-2]

    @property
    def _factors(self) -> Array:
        return self._held[0].reshape(-1, *self._held[0].shape[-2:])

    def _coordinates(self, points: Array) -> Array:
        """(K, n, n_components)"""
        return with_zeros(points @ np.swapaxes(self._factors, 1, 2), self._held[1], -1)

    def _combiner(self, side: str = "near") -> Combine:
        return np.min

    def _tuples(self, tuples: Any, size: int) -> Array:
        return self._mapped(super()._tuples(tuples, size))

    def _squared(self, tuples: Array, other: int) -> Array:
        """(K, n): squared distances from each tuple's first point to another of its points."""
        differences = tuples[:, 0] - tuples[:, other]
        return np.stack([((differences @ L.T) ** 2).sum(axis=1) for L in self._factors])

    def _leads(self, tuples: ArrayLike, size: int) -> Array:
        """The far distance of each triplet or quadruplet of points, less the near one."""
        points = self._tuples(tuples, size)
        far = self._squared(points, 2) if size == 3 else self._squared(points[:, 2:], 1)
        near = self._combiner()(self._squared(points, 1), axis=0)
        return np.sqrt(self._combiner("far")(far, axis=0)) - np.sqrt(near)

    def _read(self, X: Any, y: Any, **arguments: Any) -> Supervision:
        data = super()._read(X, y, **arguments)
        if self.kernel is not None and not self._has_kernel:
            standardize, seed = getattr(self, "standardize", True), getattr(self, "random_state", 0)
            standardize = is_auto(standardize) or standardize
            self.kernel_map_ = fit_map(self.kernel, data.X, standardize=standardize, seed=seed)
        data, self.tuple_size_ = replace(data, X=self._mapped(data.X)), data.tuple_size
        self._require_room(1, len(data.X))
        self._n_directions()
        self._keep_rows(data)
        return data

    def _require_room(self, n_metrics: int, n_rows: int) -> None:
        d = self._width
        if n_rows < d:  # the span of the rows may do, and if not the solver refuses
            return
        remedy = "Lower n_landmarks." if self._has_kernel else "Reduce them first, by PCA."
        require_room(n_metrics * d * d, f"Metrics on {d:,} features", remedy)

    def _n_directions(self) -> int:
        d = self._width
        if self.n_components is None:
            return d if self.rank is None else min(as_count(self.rank, "rank"), d)
        count = as_count(self.n_components, "n_components")
        if count > d:
            holder = "the kernel" if self._has_kernel else "X"
            raise InputError(f"n_components is {count}, but {holder} has only n_features = {d}.")
        return count

    def _keep_rows(self, data: Supervision) -> None:
        """Keep the labelled rows for votes, and the numbers of the rows that count."""
        self.__dict__.pop("problem_rows_", None)  # of a stream's last batch
        if len(data.rows) < data.n_given:
            self.problem_rows_ = data.rows
        if (labels := data.labels) is None:
            if data.tuple_size and not hasattr(self, "classes_"):
                self.classes_ = np.array([-1, 1])  # what predict gives, for scikit-learn's scorers
            return
        self._keep_labels(labels, data.rows)
        known = labels.known
        self.train_points_ = data.X if len(known) == len(data.X) else data.X[known]
        self.__dict__.pop("train_classes_" if labels.several else "train_labels_", None)
        if labels.several:
            self.train_labels_ = np.c_[np.searchsorted(known, labels.rows), labels.codes]

    def _fit_data(self, data: Supervision, earlier: dict[str, Any]) -> None:
        if self._ignores_units() and not self._has_kernel:  # whose components are uncorrelated
            self._warn_if_few_rows(data.in_use)
            for columns in (redundant_columns(data, share) for share in REMAINDERS):
                if len(columns) > len(data.left_out):  # only if there is no certificate with them
                    with muted(ConvergenceWarning, DataWarning), suppress(InputError):
                        if (found := self._solve(self._pose(data))).converged or cut_short(found):
                            break
                    data = replace(data, left_out=tuple(columns))
        try:
            self._learn(data, earlier)
        except NothingLearned:
            if data.listed is not None or not self._may_redraw_impostors():
                raise
            self._learn(replace(data, random_impostors=True), {})
            self.solution_ = noted(self.solution_, _REDRAWN)

    def _warn_if_few_rows(self, X: Array) -> None:
        columns = np.count_nonzero(np.ptp(X, axis=0))
        if columns > _FEW_COLUMNS and len(X) < _FEW_ROWS * columns and self.rank is None:
            warn(
                f"{len(X):,} rows are few for a metric on {columns:,} columns that nothing holds "
                "back: it can fit them exactly and still lose to Euclidean distance on new rows. "
                f"The defaults of um2l_cvx.{type(self).__name__}() shrink it.",
                TuningWarning,
            )

    def _may_redraw_impostors(self) -> bool:
        """Whether a metric of 0 is due to the impostors that we chose, not to the caller's lam."""
        return hasattr(self, "n_impostors") and self.lam == type(self).lam

    def _ignores_units(self) -> bool:
        """Whether the objective treats all directions alike. Only then is a column that repeats
        the others of no use: a penalty, a diagonal or a constraint tells it from them."""
        return False

    def _keep(self, data: Supervision, problem: Problem, solution: Solution, *notes: str) -> None:
        if data.left_out:
            notes += (redundancy_note(data.left_out, list(getattr(self, "feature_names_in_", []))),)
            warn(notes[-1])
        super()._keep(data, problem, solution, *notes)

    def _scaled_constraints(self) -> list[LinearConstraint]:
        """``constraints``, for the metric of ``X / scale_``."""
        given = as_constraints(as_list(self.constraints), self._width)
        return [replace(each, A=each.A / np.outer(self.scale_, self.scale_)) for each in given]

    def _set_metric(
        self,
        M: Array | Factors,
        problem: Problem,
        solution: Solution,
        X: Array,
        sides: tuple[IntArray, IntArray],
        weights: Array | None = None,
    ) -> None:
        """Factor M, which is for ``X / scale_`` if there is a scale, along the rows of X. Choose
        the threshold that best separates the near from the far pairs, which share ``weights``."""
        count = self._n_directions()
        components = components_of(M, X, count, getattr(self, "scale_", None))
        if components.shape[-2] < count:
            self.thin_components_ = components, count
        else:
            self.components_ = components
        longest = self._set_threshold(X, *sides, None if weights is None else np.tile(weights, 2))
        if not vanishes(problem, solution, longest**2):
            return
        if not cut_short(solution):
            self._refuse_zero("metric", self._why_zero)
        warn(
            "The solve stopped at M = 0, so components_ holds Euclidean distance on z-scores.",
            ConvergenceWarning,
        )
        plain = np.diag(1 / self._scales(X))[:count]
        self.components_ = np.broadcast_to(plain, (*components.shape[:-2], *plain.shape)).copy()
        self._set_threshold(X, *sides)

    def _set_threshold(
        self, X: Array, similar: IntArray, dissimilar: IntArray, counts: Array | None = None
    ) -> float:
        """Past ``max_time``, on as many of the pairs as a moment allows. Returns the longest of
        their distances, under any of the metrics."""
        pairs = np.concatenate([similar, dissimilar])
        seconds = _PRODUCT_SECONDS * len(pairs) * self._factors.size
        some = slice(None, None, 1 + int(seconds / max(Alarm().left, _MOMENT)))
        pairs, alike = pairs[some], (np.arange(len(pairs)) < len(similar))[some]
        counts = None if counts is None else counts[some]
        squared = [self._squared(X[pairs[part]], 1) for part in blocks(len(pairs), X.shape[1])]
        distances = np.sqrt(self._combiner()(np.concatenate(squared, axis=1), axis=0))
        self.threshold_ = best_threshold(distances, alike, counts=counts)
        return float(np.sqrt(max(part.max() for part in squared)))

    def _neighbors(self, points: Array, count: int) -> Neighbours:
        known, measured = self.train_points_, self._rows_of_each_metric()
        return nearest_under(self._factors, self._mapped(points), known, measured, count)

    def _rows_of_each_metric(self) -> list[IntArray]:
        return [np.arange(len(self.train_points_))] * len(self._factors)


def threshold_pairs(codes: IntArray) -> tuple[IntArray, IntArray]:
    """Pairs within and between classes, for a model that has learned from no list of them."""
    return draw_pairs(codes, _THRESHOLD_PAIRS, np.random.default_rng(0))


def _distance(
    factors: Array,
    combine: Combine,
    u: ArrayLike,
    v: ArrayLike,
    squared: bool = False,
    *,
    kernel_map: KernelMap | None = None,
    names: NDArray[Any] | None = None,
) -> float:
    d = factors.shape[-1] if kernel_map is None else len(kernel_map["mean"])
    first, second = (np.asarray(point, dtype=float) for point in in_order((u, v), names))
    if first.shape != (d,) or second.shape != (d,):
        if any(point.size != d or point.squeeze().ndim > 1 for point in (first, second)):
            raise InputError(
                f"The metric takes two points of {d} features, but their shapes are {first.shape} "
                f"and {second.shape}. For many pairs, use pair_distance."
            )
        first, second = first.ravel(), second.ravel()
    if kernel_map is not None:
        first, second = apply_map(kernel_map, np.stack([first, second]))
    value = float(combine(((factors @ (first - second)) ** 2).sum(axis=1), axis=0))
    return value if squared else value**0.5
