"""metric-learn's methods of a metric, its LMNN, RCA and LFDA, and its constraints from labels."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import ClassifierTags, Tags

from um2l_cvx import estimators
from um2l_cvx._base.checks import (
    as_count,
    as_floats,
    as_generator,
    as_indices,
    as_number,
    as_points,
)
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.triplets import make_triplets
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx.compat._adapter import Adapter, seed, their_options
from um2l_cvx.estimators._labels import read_labels
from um2l_cvx.estimators.metric.components import best_threshold
from um2l_cvx.estimators.metric.supervision import pairs_from_labels

UNKNOWN = -1


class MetricAdapter(Adapter):
    """``preprocessor`` is a table of points, or a function from a vector of keys to points."""

    preprocessor: Any = None

    @property
    def components_(self) -> Array:
        return self._fitted().components_

    @components_.setter
    def components_(self, L: ArrayLike) -> None:
        model = self._fitted()
        given = np.atleast_2d(as_floats(L, "components_"))
        if given.shape[1:] != (model.n_features_in_,):
            raise InputError(
                f"components_ needs {model.n_features_in_} columns, but its shape is {given.shape}."
            )
        model.components_ = given

    def transform(self, X: ArrayLike) -> Array:
        return self._fitted().transform(self._points(X))

    def pair_distance(self, pairs: ArrayLike) -> Array:
        return self._fitted().pair_distance(self._pairs(pairs))

    def pair_score(self, pairs: ArrayLike) -> Array:
        return -self.pair_distance(pairs)

    def get_metric(self) -> Callable[..., float]:
        return self._fitted().get_metric()

    def get_mahalanobis_matrix(self) -> Array:
        return self._fitted().get_mahalanobis_matrix()

    def _points(self, X: Any) -> Any:
        if self.preprocessor is None or sparse.issparse(X) or np.asarray(X).ndim != 1:
            return X
        return self._look_up(np.asarray(X))

    def _pairs(self, pairs: Any) -> Any:
        keys = np.asarray(pairs)
        if keys.ndim == 2 and self.preprocessor is not None:
            return np.stack([self._look_up(column) for column in keys.T], axis=1)
        if keys.ndim != 3:
            raise InputError(
                f"pairs has shape {keys.shape}, but it must hold points, in shape (n, 2, "
                "n_features); or, with a preprocessor, indices in shape (n, 2)."
            )
        return keys

    def _look_up(self, keys: NDArray[Any]) -> NDArray[Any]:
        source = self.preprocessor
        if callable(source):
            found = source(keys)
        else:
            table = sparse.csr_array(source) if sparse.issparse(source) else np.asarray(source)
            if table.ndim != 2:
                raise InputError(
                    "preprocessor must be a table with a point in each row, a function or None, "
                    f"but this {type(source).__name__} has shape {table.shape}."
                )
            size, counted = table.shape[0], "rows of the preprocessor"
            found = table[as_indices(keys, "indices", size=size, widths=None, counted=counted)]
        return np.asarray(found.toarray() if sparse.issparse(found) else found)


class LabelAdapter(TransformerMixin, MetricAdapter):
    """A metric that is learned from labelled rows."""

    def transform(self, X: ArrayLike) -> Array:  # here, so that set_output can wrap it
        return super().transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        return self._fitted().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


class PairAdapter(MetricAdapter):
    """A metric that is learned from pairs labelled +1 and -1, and that classifies pairs."""

    classes_ = np.array([-1, 1])

    def fit(
        self, pairs: ArrayLike, y: ArrayLike, calibration_params: Mapping[str, Any] | None = None
    ) -> Self:
        return self._fit_and_calibrate(pairs, y, calibration_params)

    def predict(self, pairs: ArrayLike) -> IntArray:
        return np.where(self.pair_distance(pairs) <= self.threshold_, 1, -1)

    def decision_function(self, pairs: ArrayLike) -> Array:
        return self.pair_score(pairs)

    def score(self, pairs: ArrayLike, y: ArrayLike) -> float:
        """The area under the ROC curve."""
        return float(self._fitted().score(self._pairs(pairs), y))

    def set_threshold(self, threshold: Any) -> Self:
        model = self._fitted()
        try:
            model.threshold_ = float(threshold)
        except (TypeError, ValueError):
            raise InputError(f"threshold must be a number, but it is {threshold!r}.") from None
        return self

    def calibrate_threshold(
        self,
        pairs_valid: ArrayLike,
        y_valid: ArrayLike,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        options = {"strategy": strategy, "min_rate": min_rate, "beta": beta}
        self._fitted().calibrate_threshold(self._pairs(pairs_valid), y_valid, **options)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        tags.target_tags.required = True
        return tags

    def _fit_and_calibrate(
        self, pairs: ArrayLike, y: ArrayLike, calibration: Mapping[str, Any] | None, **options: Any
    ) -> Self:
        self._begin()
        calibration = calibration or {}
        best_threshold(np.arange(2.0), np.array([True, False]), **calibration)  # to fail early
        points = self._pairs(pairs)
        self.estimator_ = self._learn(points, y, **options)
        return self.calibrate_threshold(points, y, **calibration)

    @abstractmethod
    def _learn(self, pairs: ArrayLike, y: ArrayLike, **options: Any) -> Any:
        """One of our estimators, fitted on pairs of points."""


class TupleAdapter(MetricAdapter):
    """Its tuples come in the right order, and so without labels."""

    _size: int

    def decision_function(self, tuples: ArrayLike) -> Array:
        """The distance that should be the larger, less the other."""
        return self._fitted().decision_function(self._tuples(tuples))

    def predict(self, tuples: ArrayLike) -> IntArray:
        return self._fitted().predict(self._tuples(tuples))

    def score(self, tuples: ArrayLike) -> float:
        """The share that are in order."""
        return float(np.mean(self.predict(tuples) == 1))

    def _tuples(self, tuples: Any) -> Any:
        shape, dimensions = np.shape(tuples), (3,) if self.preprocessor is None else (2, 3)
        if len(shape) not in dimensions or shape[1] != self._size:
            raise InputError(
                f"The tuples have shape {shape}, but they must hold points, in shape (n, "
                f"{self._size}, n_features); or, with a preprocessor, indices in shape (n, "
                f"{self._size})."
            )
        return self._pairs(tuples)


class Constraints:
    """Draws pairs, triplets and chunks among the rows whose label is not negative."""

    def __init__(self, partial_labels: ArrayLike) -> None:
        self.partial_labels = with_one_marker(partial_labels)

    def positive_negative_pairs(
        self, n_constraints: int, same_length: bool = False, random_state: Seed = None
    ) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """Row numbers a, b, c and d: a[t] and b[t] share a label, and c[t] and d[t] do not."""
        count, rng = as_count(n_constraints, "n_constraints"), as_generator(seed(random_state))
        labels = read_labels(self.partial_labels, len(self.partial_labels), UNKNOWN)
        similar, dissimilar = map(rng.permutation, pairs_from_labels(labels, count, rng))
        fewest = min(len(similar), len(dissimilar))
        if fewest < count:
            warn(
                f"{count} pairs of each kind were asked for, but the labels give {len(similar)} "
                f"similar and {len(dissimilar)} dissimilar ones."
            )
        (a, b), (c, d) = (p[: fewest if same_length else None].T for p in (similar, dissimilar))
        return a, b, c, d

    def generate_knntriplets(self, X: ArrayLike, k_genuine: int, k_impostor: int) -> IntArray:
        """Row numbers of each row, its nearest classmates and its nearest rows of other classes."""
        points = as_points(X)
        labels = read_labels(self.partial_labels, len(points), UNKNOWN)
        known, y = points[labels.rows], labels.classes[labels.codes]
        found = make_triplets(known, y, n_neighbors=k_genuine, n_impostors=k_impostor)
        return labels.rows[found[np.argsort(labels.codes[found[:, 0]], kind="stable")]]

    def chunks(
        self, n_chunks: int = 100, chunk_size: int = 2, random_state: Seed = None
    ) -> IntArray:
        """Each row's chunk, or -1. A chunk is ``chunk_size`` rows that share a label."""
        count, size = as_count(n_chunks, "n_chunks"), as_count(chunk_size, "chunk_size")
        labels = read_labels(self.partial_labels, len(self.partial_labels), UNKNOWN)
        rng = as_generator(seed(random_state))
        classes = (rng.permutation(labels.rows[labels.codes == c]) for c in np.unique(labels.codes))
        groups = np.vstack([rows[len(rows) % size :].reshape(-1, size) for rows in classes])
        if len(groups) < count:
            raise InputError(
                f"The labels give at most {len(groups)} chunks of {size} rows, but n_chunks is "
                f"{count}. Lower it."
            )
        chunks = np.full(len(self.partial_labels), UNKNOWN)
        chunks[rng.permutation(groups)[:count]] = np.arange(count)[:, None]
        return chunks


def wrap_pairs(X: ArrayLike, constraints: Sequence[ArrayLike]) -> tuple[NDArray[Any], IntArray]:
    """The pairs of points that ``positive_negative_pairs`` numbers, and +1 or -1 for each."""
    points, (a, b, c, d) = np.asarray(X), map(np.asarray, constraints)
    pairs = np.c_[np.r_[a, c], np.r_[b, d]]
    pairs = as_indices(pairs, "constraints", size=len(points), widths=(2,))
    return points[pairs], np.repeat([1, -1], [len(a), len(c)])


def with_one_marker(y: ArrayLike) -> NDArray[Any]:
    """The labels, with -1 for every negative one."""
    labels = np.asarray(y)
    return np.where(labels < 0, UNKNOWN, labels) if labels.dtype.kind in "if" else labels


@their_options
class LMNN(LabelAdapter):
    """``um2l_cvx.LMNN.textbook`` with ``mu = 1 - regularization`` and ``rank = n_components``."""

    _tuning = "init", "min_iter", "max_iter", "learn_rate", "convergence_tol"

    init: Any = "auto"
    n_neighbors: int = 3
    min_iter: int = 50
    max_iter: int = 1000
    learn_rate: float = 1e-7
    regularization: float = 0.5
    convergence_tol: float = 0.001
    verbose: bool = False
    preprocessor: Any = None
    n_components: int | None = None
    random_state: Seed = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._begin()
        model = estimators.LMNN.textbook(
            n_neighbors=self.n_neighbors,
            mu=1 - as_number(self.regularization, "regularization", high=1.0),
            n_components=self.n_components,
            unlabeled=None,
            rank=self.n_components,
            verbose=self.verbose,
        )
        self.estimator_ = model.set_output(transform="default").fit(self._points(X), y)
        return self


class _ClosedForm(LabelAdapter):
    def _fit(self, model: Any, X: Any, y: Any) -> Self:
        self._begin()
        model.set_params(n_components=self.n_components).set_output(transform="default")
        self.estimator_ = model.fit(self._points(X), y)
        return self


@their_options
class RCA(_ClosedForm):
    """``um2l_cvx.RCA`` on chunks: rows with one number are alike, and -1 is no chunk."""

    n_components: int | None = None

    def fit(self, X: ArrayLike, chunks: ArrayLike) -> Self:
        return self._fit(estimators.RCA.textbook(unlabeled=UNKNOWN), X, chunks)


@their_options
class RCA_Supervised(_ClosedForm):
    """``RCA`` on chunks that are drawn from the labels."""

    n_components: int | None = None
    n_chunks: int = 100
    chunk_size: int = 2
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        sizes = self.n_chunks, self.chunk_size
        chunks = None if y is None else Constraints(y).chunks(*sizes, self.random_state)
        return self._fit(estimators.RCA.textbook(unlabeled=UNKNOWN), X, chunks)


@their_options
class LFDA(_ClosedForm):
    """``um2l_cvx.LFDA``, in the variant that repeats metric-learn's results."""

    n_components: int | None = None
    k: int | None = None
    embedding_type: str = "weighted"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        model = estimators.LFDA.textbook(
            embedding=self.embedding_type, variant="metric-learn", unlabeled=None
        )
        return self._fit(model if self.k is None else model.set_params(n_neighbors=self.k), X, y)
