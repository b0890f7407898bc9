"""metric-learn's methods of a metric, where indices and a preprocessor may stand for points."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import ClassifierTags, Tags

from um2l_cvx._base.checks import as_floats, as_indices
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.compat._adapter import Adapter
from um2l_cvx.estimators.metric.components import best_threshold


class MetricAdapter(Adapter):
    """``preprocessor`` is a table of points, or a function from a vector of keys to points."""

    preprocessor: Any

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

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
        tags.input_tags.sparse = True
        return tags


class PairAdapter(MetricAdapter):
    """A metric that is learned from pairs labelled +1 and -1, and that classifies pairs."""

    classes_ = np.array([-1, 1])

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _tuples(self, tuples: Any) -> Any:
        shape, dimensions = np.shape(tuples), (3,) if self.preprocessor is None else (2, 3)
        if len(shape) not in dimensions or shape[1] != self._size:
            raise InputError(
                f"The tuples have shape {shape}, but they must hold points, in shape (n, "
                f"{self._size}, n_features); or, with a preprocessor, indices in shape (n, "
                f"{self._size})."
            )
        return self._pairs(tuples)
