"""What a learned metric offers: projections, distances, and verdicts on pairs and triplets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count, as_floats, as_number
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import Factors, Solution
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import Estimator, column_scales, mean_score, require_room
from um2l_cvx.estimators._components import FormedWhenRead, components_of, with_zeros
from um2l_cvx.estimators._dependence import find_redundancy
from um2l_cvx.estimators._kernel_map import KernelChoice, KernelMap, apply_map, fit_map
from um2l_cvx.estimators._labels import Labels, read_labels
from um2l_cvx.estimators._pairs import as_signs, best_threshold
from um2l_cvx.estimators._votes import nearest, vote
from um2l_cvx.problems.problem import Problem

#: Turns squared distances under K metrics, along the first axis, into one.
Combine = Callable[..., Array]


def holds_tuples(X: ArrayLike) -> bool:
    """Whether X holds pairs or triplets of points, as metric-learn takes them."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and np.asarray(X[0], dtype=object).ndim == 2
    return len(getattr(X, "shape", ())) == 3


_PRODUCT_SECONDS, _MOMENT = 5e-11, 0.3


def _fitted_on_tuples(model: "MetricLearner") -> bool:
    return getattr(model, "tuple_size_", None) is not None


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A Mahalanobis metric, or K of them. Everything here is in the units of the caller's X.

    A subclass that takes ``kernel`` sees only ``kernel_features(X)``, since ``_points`` and
    ``_tuples`` return those. It must ask ``_width`` and ``_scales`` about their columns.
    """

    saved_attributes = (
        *Estimator.saved_attributes,
        "components_",
        "thin_components_",
        "threshold_",
        "tuple_size_",
        "classes_",
        "train_points_",
        "train_classes_",
        "train_rows_",
        "train_labels_",
        "kernel_map_",
    )

    kernel: KernelChoice = None  # also for what was pickled before there was such an option
    kernel_map_: KernelMap
    components_: Array = FormedWhenRead()  # type: ignore[assignment]
    thin_components_: tuple[Array, int]  # on very many columns: its non-zero rows, and its height
    train_points_: Array  # the rows that have a label
    train_rows_: IntArray  # their numbers in the X of fit
    train_classes_: IntArray  # their positions in classes_, if no row has several labels
    train_labels_: IntArray  # or else rows of (position in train_points_, position in classes_)

    def transform(self, X: ArrayLike) -> Array:
        """Coordinates in which the metric is Euclidean; for K metrics, K sets side by side."""
        points = self._points(X)
        return self._coordinates(points).swapaxes(0, 1).reshape(len(points), -1)

    def kernel_features(self, X: ArrayLike) -> Array:
        """The coordinates on which ``components_`` acts and ``problem_`` is posed: the principal
        components of the ``kernel``, or without one X itself."""
        return self._points(X)

    def get_mahalanobis_matrix(self) -> Array:
        """M = L'L for L = ``components_``; for K metrics, an array of K matrices."""
        check_is_fitted(self)
        return np.swapaxes(self._held[0], -1, -2) @ self._held[0]

    def get_metric(self) -> Callable[..., float]:
        """A function ``metric(u, v, squared=False)`` that later fits do not change."""
        check_is_fitted(self)
        metric = partial(_distance, self._factors.copy(), self._combine)
        return partial(metric, kernel_map=self.kernel_map_) if self._has_kernel else metric

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """The distance, not squared, within each pair of an ``(n, 2, n_features)`` array."""
        return np.sqrt(self._combine(self._squared(self._tuples(pairs, 2), 1), axis=0))

    def pair_score(self, pairs: ArrayLike) -> Array:
        """The negated distance, so that more similar pairs score higher."""
        return -self.pair_distance(pairs)

    def predict_pairs(self, pairs: ArrayLike) -> IntArray:
        """+1 for each pair no further apart than ``threshold_``, and -1 for the others."""
        return np.where(self.pair_distance(pairs) <= self.threshold_, 1, -1)

    def predict_triplets(self, triplets: ArrayLike) -> IntArray:
        """+1 where the first point is nearer to the second than to the third, and otherwise -1."""
        return np.where(self._margins(triplets) > 0, 1, -1)

    def predict_labels(self, X: ArrayLike) -> NDArray[Any]:
        """After a fit on labels: each row's label, by a vote of its three nearest training rows."""
        return self._classify(X)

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

    @available_if(_fitted_on_tuples)
    def predict(self, X: ArrayLike) -> IntArray:
        """After a fit on pairs or triplets of points: ``predict_pairs`` or ``predict_triplets``."""
        return self.predict_pairs(X) if self.tuple_size_ == 2 else self.predict_triplets(X)

    @available_if(_fitted_on_tuples)
    def decision_function(self, X: ArrayLike) -> Array:
        """After a fit on pairs, ``pair_score``; on triplets, the far distance less the near one."""
        return self.pair_score(X) if self.tuple_size_ == 2 else self._margins(X)

    def score(self, X: ArrayLike, y: ArrayLike = None, *, sample_weight: ArrayLike = None) -> float:
        """Higher is better.

        For labelled rows, the accuracy of a vote among the three nearest training rows; with
        several labels a row, the share that have a label of the nearest training row. For labelled
        pairs of points, the area under the ROC curve. For triplets, the share satisfied.
        """
        if not holds_tuples(X):
            return self._score_rows(X, y, sample_weight)
        if np.shape(X)[1] == 3:
            return mean_score(self.predict_triplets(X) == 1, sample_weight, len(X))
        scores = self.pair_score(X)
        return float(roc_auc_score(as_signs(y, len(scores)), scores, sample_weight=sample_weight))

    def _score_rows(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike) -> float:
        several = hasattr(self, "train_labels_")
        found = self._neighbors(X, 1)[1][:, 0] if several else self._shares(X).argmax(axis=1)
        self._require_target(y)
        labels = read_labels(y, len(found), self.unlabeled)
        position = {name: code for code, name in enumerate(self.classes_.tolist())}
        codes = np.array([position.get(name, -1) for name in labels.classes.tolist()])[labels.codes]
        if several:
            width = len(self.classes_)
            hits = np.isin(found[labels.rows] * width + codes, self.train_labels_ @ [width, 1])
        else:
            hits = found[labels.rows] == codes
        right, seen = (
            np.bincount(labels.rows, each)[labels.known] > 0
            for each in (hits & (codes >= 0), codes >= 0)
        )
        if not seen.all():
            warn(
                f"{np.sum(~seen)} of {len(seen)} rows have only labels that fit never saw, and "
                "count as wrong. In a cross-validation pass cv=StratifiedKFold(...): scikit-learn "
                "gives a transformer plain folds, which leave classes out if the rows are sorted."
            )
        return mean_score(right, sample_weight, len(found), labels.known)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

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

    def _scales(self, X: Array, present: BoolArray | None = None) -> Array:
        """What standardises the coordinates X. A kernel's components share one scale, since their
        variances are all that tells its smooth directions from its rough ones."""
        scales = column_scales(X, present)
        return np.full(len(scales), np.sqrt(np.mean(scales**2))) if self._has_kernel else scales

    def _points(self, X: ArrayLike, *, reset: bool = False) -> Array:
        points = super()._points(X, reset=reset)
        if reset and self.kernel is not None:
            self.kernel_map_ = fit_map(
                self.kernel,
                points,
                standardize=getattr(self, "standardize", True),
                seed=getattr(self, "random_state", 0),
            )
        return self._mapped(points)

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

    @property
    def _combine(self) -> Combine:
        return np.min

    @property
    def _combine_far(self) -> Combine:
        return self._combine

    def _tuples(self, tuples: ArrayLike, size: int) -> Array:
        check_is_fitted(self)
        return self._mapped(as_tuples(tuples, size, self.n_features_in_))

    def _squared(self, tuples: Array, other: int) -> Array:
        """(K, n): squared distances from each tuple's first point to another of its points."""
        differences = tuples[:, 0] - tuples[:, other]
        return np.stack([((differences @ L.T) ** 2).sum(axis=1) for L in self._factors])

    def _margins(self, triplets: ArrayLike) -> Array:
        points = self._tuples(triplets, 3)
        near = self._combine(self._squared(points, 1), axis=0)
        far = self._combine_far(self._squared(points, 2), axis=0)
        return np.sqrt(far) - np.sqrt(near)

    def _training_rows(self, X: ArrayLike, size: int) -> tuple[Array, IntArray | None]:
        """The rows of X; or, for tuples of points, their distinct points and indices into those."""
        self.tuple_size_, indices = None, None
        if holds_tuples(X):
            tuples = as_tuples(X, size, None)
            X, inverse = np.unique(tuples.reshape(-1, tuples.shape[2]), axis=0, return_inverse=True)
            self.tuple_size_, indices = size, inverse.reshape(-1, size)
        points = self._points(X, reset=not self.__sklearn_is_fitted__())
        self._require_room(1, len(points))
        self._n_directions()
        return points, indices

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

    def _keep_labels(
        self, X: Array, y: ArrayLike, alternative: str, weights: Array | None = None
    ) -> Labels:
        """Keep the labelled rows for votes, but for those of weight 0, and return the labels."""
        labels = self._labels(y, len(X), alternative, weights, X)
        self.classes_, self.train_rows_ = labels.classes, labels.known
        self.train_points_ = X if len(self.train_rows_) == len(X) else X[self.train_rows_]
        for name in "train_classes_", "train_labels_":  # of a stream's last batch
            self.__dict__.pop(name, None)
        if labels.several:
            positions = np.searchsorted(self.train_rows_, labels.rows)
            self.train_labels_ = np.column_stack([positions, labels.codes])
        else:
            self.train_classes_ = labels.codes
        return labels

    def _training_numbers(self) -> IntArray:
        """``train_rows_``, which a model saved by version 0.1 lacks."""
        return getattr(self, "train_rows_", np.arange(len(self.train_points_)))

    def _without_rounding(
        self, X: Array, labels: Labels | None, pairs: tuple[IntArray, IntArray] | None
    ) -> tuple[Array, tuple[str, ...]]:
        """X with zeros in the columns that add only rounding error, and a note if there are any."""
        if self._has_kernel:  # its components are uncorrelated
            return X, ()
        membership = None if labels is None else labels.membership(len(X))
        redundancy = find_redundancy(X, membership=membership, pairs=pairs)
        if redundancy is None:
            return X, ()
        note = redundancy.note(list(getattr(self, "feature_names_in_", [])))
        warn(note)
        return redundancy.without(X), (note,)

    def _solve_noting(
        self, problem: Problem, init: Solution | None, notes: tuple[str, ...]
    ) -> Solution:
        solution = self._solve(problem, init)
        return replace(solution, notes=(*notes, *solution.notes))

    def _set_metric(
        self,
        M: Array | Factors,
        X: Array,
        similar: IntArray,
        dissimilar: IntArray,
        *,
        present: BoolArray | None = None,
        counts: Array | None = None,
        scale: Array | None = None,
    ) -> None:
        """Factor M along the ``present`` rows of X, and choose the threshold that best separates
        these pairs of rows. ``counts`` weighs the pairs, the similar ones first. With ``scale``, M
        is in the units of X / scale."""
        rows, count = X if present is None else X[present], self._n_directions()
        components = components_of(M, rows, count, scale)
        if components.shape[-2] < count:
            self.thin_components_ = components, count
        else:
            self.components_ = components
        self._set_threshold(X, similar, dissimilar, counts)

    def _set_threshold(
        self, X: Array, similar: IntArray, dissimilar: IntArray, counts: Array | None = None
    ) -> None:
        """Past ``max_time``, on as many of the pairs as a moment allows."""
        pairs = np.concatenate([similar, dissimilar])
        seconds = _PRODUCT_SECONDS * len(pairs) * self._factors.size
        some = slice(None, None, 1 + int(seconds / max(Alarm().left, _MOMENT)))
        pairs, alike = pairs[some], (np.arange(len(pairs)) < len(similar))[some]
        counts = None if counts is None else counts[some]
        squared = [self._squared(X[pairs[part]], 1) for part in blocks(len(pairs), X.shape[1])]
        distances = np.sqrt(self._combine(np.concatenate(squared, axis=1), axis=0))
        self.threshold_ = best_threshold(distances, alike, counts=counts)

    def _neighbors(self, X: ArrayLike, count: int) -> tuple[Array, IntArray]:
        """The distinct training rows nearest under the smallest of the K distances."""
        points = self._points(X)
        if not hasattr(self, "train_points_"):
            raise InputError("This model was fitted without labels, so it cannot predict them.")
        centre = self.train_points_.mean(axis=0)
        known = [(self.train_points_ - centre) @ L.T for L in self._factors]
        measured = self._rows_of_each_metric()
        found = []
        for part in blocks(len(points), len(self.train_points_), entries=2**21):
            squared = np.full((part.stop - part.start, len(self.train_points_)), np.inf)
            for L, rows, which in zip(self._factors, known, measured, strict=True):
                under = cdist((points[part] - centre) @ L.T, rows[which], "sqeuclidean")
                squared[:, which] = np.minimum(squared[:, which], under)
            found.append(nearest(squared, count))
        distances, indices = zip(*found, strict=True)
        return np.sqrt(np.concatenate(distances)), np.concatenate(indices)

    def _rows_of_each_metric(self) -> list[Any]:
        return [slice(None)] * len(self._factors)

    def _shares(self, X: ArrayLike, n_votes: int = 3) -> Array:
        _, rows = self._neighbors(X, n_votes)
        if not hasattr(self, "train_classes_"):
            raise InputError("This model was fitted on several labels a row, and cannot pick one.")
        return vote(self.train_classes_[rows], len(self.classes_))

    def _classify(self, X: ArrayLike, n_votes: int = 3) -> NDArray[Any]:
        winners = self._shares(X, n_votes).argmax(axis=1)
        return self.classes_[winners]


def as_tuples(tuples: ArrayLike, size: int, n_features: int | None) -> Array:
    name = {2: "pairs", 3: "triplets", 4: "quadruplets"}[size]
    points = as_floats(tuples, name)
    fits = points.ndim == 3 and points.shape[1] == size and n_features in (None, points.shape[2])
    if not fits or points.size == 0:
        raise InputError(
            f"{name} must hold points, in shape (n, {size}, {n_features or 'n_features'}), but "
            f"their shape is {points.shape}. If they are row numbers, pass X[{name}]."
        )
    return points


def _distance(
    factors: Array,
    combine: Combine,
    u: ArrayLike,
    v: ArrayLike,
    squared: bool = False,
    *,
    kernel_map: KernelMap | None = None,
) -> float:
    d = factors.shape[-1] if kernel_map is None else len(kernel_map["mean"])
    first, second = (np.asarray(point, dtype=float) for point in (u, v))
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
