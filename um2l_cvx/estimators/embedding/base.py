"""What a map of objects offers, however it was fitted: coordinates, and verdicts on comparisons."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_choice, as_count, as_indices, as_labels
from um2l_cvx._base.comparison_tables import read_frame
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import principal_factor
from um2l_cvx._numerics.stress import as_quadruplets
from um2l_cvx.estimators._base import Estimator, mean_score
from um2l_cvx.estimators._comparisons import Weighted, as_signs


@dataclass(frozen=True, eq=False)
class Answers:
    given: Weighted  # the comparisons that count, each in the order that holds
    size: int  # the number of objects
    groups: IntArray | None  # of the caller's rows
    init: ArrayLike


class Embedding(Estimator):
    """``embedding_`` has a row for each of ``objects_``, and ``stress_`` is its objective."""

    saved_attributes = (*Estimator.saved_attributes, "embedding_", "objects_", "stress_")

    embedding_: Array

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **arguments: Any) -> Array:
        return self.fit(X, y, **arguments).transform()

    def transform(self, X: ArrayLike | None = None) -> Array:
        """A copy of ``embedding_``. Comparisons X may name only the objects that it has."""
        check_is_fitted(self)
        if X is not None:
            table = read_frame(X, counted=False)
            self._indices(X if table is None else table.objects, len(self.objects_))
        chosen = getattr(self, "_sklearn_output_config", {})
        output = chosen.get("transform", get_config()["transform_output"])
        embedding, names = self.embedding_.copy(), self.get_feature_names_out().tolist()
        if output == "default":
            return embedding
        layout = (
            {"columns": names, "index": self.objects_} if output == "pandas" else {"schema": names}
        )
        return import_module(output).DataFrame(embedding, **layout)

    def set_output(self, *, transform: str | None = None) -> Self:
        """As in scikit-learn; a pandas frame is indexed by ``objects_``, not by the rows of X."""
        if transform is not None:
            choice = as_choice(transform, "output", ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": choice}  # which clone copies
        return self

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        check_is_fitted(self)
        prefix = type(self).__name__.lower().removesuffix("cv")
        return np.array([f"{prefix}{j}" for j in range(self.embedding_.shape[1])], dtype=object)

    def decision_function(self, X: ArrayLike) -> Array:
        """The second squared distance of each comparison, less the first.

        There is one value for each row of X. For an odd one out it is the smaller of its two.
        """
        table = read_frame(X, counted=False)
        if table is None:
            return self._margins(X)
        return self._margins(table.objects).reshape(len(X), -1).min(axis=1)

    def _margins(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        rows = self._indices(X, len(self.objects_))
        a, b, c, d = self.embedding_[as_quadruplets(rows).T]
        return ((c - d) ** 2).sum(axis=1) - ((a - b) ** 2).sum(axis=1)

    def predict(self, X: ArrayLike) -> IntArray:
        """+1 for each comparison that holds in the embedding, and -1 for the others."""
        return np.where(self.decision_function(X) > 0, 1, -1)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of comparisons that the embedding gets right; a tie is wrong."""
        table = read_frame(X)
        margins = self._margins(X if table is None else table.objects)
        rows = np.arange(len(margins)) if table is None else table.rows
        if y is not None:
            margins = np.where(as_signs(y, len(X))[rows], margins, -margins)
        counts = None if table is None else table.weights
        return mean_score(margins > 0, sample_weight, len(X), rows, counts)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _read(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        init: ArrayLike | None = None,
        n_objects: int | None = None,
    ) -> Answers:
        """It sets ``objects_`` if they have names."""
        table, count = read_frame(X), None
        n_objects = self.n_objects if n_objects is None else n_objects
        if table is not None:
            count = len(X)
            y = None if y is None else as_signs(y, count)[table.rows]
            X = table.objects
        names = _names(X)
        size = None if n_objects is None else as_count(n_objects, "n_objects")
        if names is not None:
            self.objects_ = as_labels(names.ravel(), None, "comparisons")[0].astype(str)
            if size not in (None, len(self.objects_)):
                raise InputError(f"n_objects is {size}, but {len(self.objects_)} are named.")
        rows = self._indices(X, size)
        if y is not None:
            reverse = [0, 2, 1] if rows.shape[1] == 3 else [2, 3, 0, 1]
            rows = np.where(as_signs(y, len(rows))[:, None], rows, rows[:, reverse])
        size = size or int(rows.max()) + 1  # an object with a count of 0 still exists
        if self.n_components is not None and as_count(self.n_components, "n_components") > size:
            raise InputError(f"n_components is {self.n_components}, but there are {size} objects.")
        self.n_features_in_ = rows.shape[1]
        given = Weighted.given(rows, table, count or len(rows), sample_weight)
        groups = None if groups is None else as_labels(groups, given.n_given, "groups")[1]
        return Answers(given, size, groups, init)

    def _number_objects(self, size: int) -> None:
        """Call this once ``size`` is known to be within the model's limit."""
        if not hasattr(self, "objects_"):
            self.objects_ = np.arange(size)

    def _indices(self, X: ArrayLike, size: int | None) -> IntArray:
        names = _names(X)
        if names is not None:
            position = {str(name): at for at, name in enumerate(self.objects_)}
            X = np.reshape([position.get(str(name), -1) for name in names.flat], names.shape)
            if (X < 0).any():
                raise InputError(
                    f"comparisons[{np.argwhere(X < 0)[0][0]}] names {str(names[X < 0][0])!r}, "
                    "which was in no comparison at fit, and so has no coordinates."
                )
        return as_indices(X, "comparisons", size=size, widths=(3, 4), counted="objects")


def _names(X: ArrayLike) -> NDArray[Any] | None:
    """The comparisons as an array, if they hold text."""
    if isinstance(X, np.ndarray) and X.dtype.kind not in "OUT":
        return None
    cells = np.asarray(X, dtype=object)
    return cells if any(isinstance(cell, str) for cell in cells.flat) else None


def leading_coordinates(gram: Array, count: int | None) -> Array:
    """The objects on the ``count`` leading axes of a Gram matrix; by default, on all in use."""
    axes = principal_factor(gram)
    values = (axes**2).sum(axis=0)
    count = min(count or max(int((values > 1e-9 * values.max(initial=0)).sum()), 1), len(gram))
    return _signed(np.pad(axes[:, :count], ((0, 0), (0, max(count - len(values), 0)))))


def upright(E: Array) -> Array:
    """Centred, and turned so that the first axis is the longest. No distance changes."""
    E = E - E.mean(axis=0)
    return _signed(E @ np.linalg.eigh(E.T @ E)[1][:, ::-1])


def _signed(coordinates: Array) -> Array:
    """With each axis pointing to its furthest object, so that a map is the same on every run."""
    furthest = coordinates[np.abs(coordinates).argmax(axis=0), np.arange(coordinates.shape[1])]
    return coordinates * np.where(furthest < 0, -1, 1)
