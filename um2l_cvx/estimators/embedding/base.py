"""What a map of objects offers, however it was fitted: coordinates, and verdicts on comparisons."""

from copy import copy
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_choice, as_count, as_indices, as_labels
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.comparisons import TableComparisons, read_frame
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.stress import PairLoss, Stress, as_quadruplets
from um2l_cvx.estimators._base import Estimator, mean_score
from um2l_cvx.estimators._comparisons import Weighted, as_signs
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators.embedding import descent
from um2l_cvx.estimators.tuning.folds import comparison_splits
from um2l_cvx.estimators.tuning.search import Deadline, Marks, Search, Setting, Trial, as_grid

_DIMENSIONS = 1, 2, 3, 4, 6, 8, 12, 16, 24  # under n_components="auto"


@dataclass(frozen=True, eq=False)
class Answers:
    given: Weighted  # the comparisons that count, each in the order that holds
    size: int  # the number of objects
    groups: IntArray | None  # of the caller's rows
    init: ArrayLike
    subjects: IntArray | None = None  # of the caller's rows, as places among ``subjects_``


class Embedding(Estimator):
    """``embedding_`` has a row for each of ``objects_``, and ``stress_`` is its objective."""

    saved_attributes = (*Estimator.saved_attributes, "embedding_", "objects_", "stress_")

    embedding_: Array

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **arguments: Any) -> Array:
        return self.fit(X, y, **arguments).transform()

    def transform(self, X: ArrayLike | None = None) -> Array:
        """A copy of ``embedding_``. Comparisons X may name only its objects; see ``place``."""
        check_is_fitted(self)
        if X is not None:
            self._sides(X)
        return self._output(self.embedding_.copy(), self.objects_)

    def place(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Coordinates for the objects that are new in comparisons X, given as for ``fit``.

        They descend on the map's own objective while the others are held still, and the map does
        not change. There is a row for each, in sorted order; under ``set_output`` a pandas frame
        is indexed by them.
        """
        check_is_fitted(self)
        table, known = read_frame(X), self.objects_
        cells = np.asarray(X if table is None else table.objects)
        if known.dtype.kind == "U":
            as_labels(cells.ravel(), None, "comparisons")  # none may be missing
            cells = cells.astype(str)
        else:
            cells = as_indices(cells, "comparisons", size=None, widths=(3, 4), counted="objects")
        every = np.r_[known, (new := np.setdiff1d(cells, known))]
        places = (order := every.argsort())[every.searchsorted(cells, sorter=order)]
        given = _answered(self._indices(places, None), table, X, y, sample_weight)
        given = given.among(given.rows.max(axis=1) >= len(known))
        if not len(given.rows) or given.rows.min() >= len(known):
            raise InputError("Some comparison must name both a new object and one of the map's.")
        rows = as_quadruplets(given.rows)
        stress = Stress(rows, given.counts, len(every), *self._terms())
        return self._output(descent.placed(stress, rows, self.embedding_), new)

    def _terms(self) -> tuple[PairLoss, float]:
        """A loss for one comparison that has a gradient, and the weight of the coordinates."""
        raise NotImplementedError

    def _output(self, E: Array, objects: NDArray[Any]) -> Array:
        chosen = getattr(self, "_sklearn_output_config", {})
        output = chosen.get("transform", get_config()["transform_output"])
        if output == "default":
            return E
        names = self.get_feature_names_out().tolist()
        layout = {"columns": names, "index": objects} if output == "pandas" else {"schema": names}
        return import_module(output).DataFrame(E, **layout)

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
        near, far = self._sides(X)
        return (far - near).min(axis=1)

    def _sides(self, X: Any, subjects: Any = None) -> Array:
        """(2, len(X), 1 or 2): the first and second squared distances of what each row states."""
        table = read_frame(X, counted=False)
        return self._squared(X, table, subjects).reshape(2, len(X), -1)

    def _squared(self, X: Any, table: TableComparisons | None, subjects: Any) -> Array:
        return np.square(self._differences(X, table)).sum(axis=2)

    def _differences(self, X: ArrayLike, table: TableComparisons | None) -> Array:
        check_is_fitted(self)
        rows = self._indices(X if table is None else table.objects, len(self.objects_))
        a, b, c, d = self.embedding_[as_quadruplets(rows).T]
        return np.stack([a - b, c - d])

    def _chances(self, X: Any, subjects: Any = None) -> Array:
        """Where the loss is -log p. The odds against an odd one out add up over its two rivals."""
        with np.errstate(over="ignore"):
            against = np.expm1(self._terms()[0](*self._sides(X, subjects))[0]).sum(axis=1)
        return np.column_stack([1 - (holds := 1 / (1 + against)), holds])

    def predict(self, X: ArrayLike) -> IntArray:
        """+1 for each comparison that holds in the embedding, and -1 for the others."""
        return np.where(self.decision_function(X) > 0, 1, -1)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of comparisons that the embedding gets right; a tie is wrong."""
        return self._score(X, y, sample_weight)

    def _score(self, X: Any, y: Any, sample_weight: Any, subjects: Any = None) -> float:
        margins = np.diff(self._squared(X, table := read_frame(X), subjects), axis=0)[0]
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
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        init: Any = None,
        n_objects: int | None = None,
        subjects: Any = None,
    ) -> Answers:
        """It sets ``objects_`` if they have names."""
        table = read_frame(X)
        objects = X if table is None else table.objects
        n_objects = self.n_objects if n_objects is None else n_objects
        size = None if n_objects is None else as_count(n_objects, "n_objects")
        if (names := _names(objects)) is not None:
            self.objects_ = as_labels(names.ravel(), None, "comparisons")[0].astype(str)
            if size not in (None, len(self.objects_)):
                raise InputError(f"n_objects is {size}, but {len(self.objects_)} are named.")
        rows = self._indices(objects, size)
        size = size or int(rows.max()) + 1  # an object with a count of 0 still exists
        if self.n_components is not None and max(self._dimensions(size)) > size:
            raise InputError(f"n_components is {self.n_components}, but there are {size} objects.")
        self.n_features_in_ = rows.shape[1]
        given = _answered(rows, table, X, y, sample_weight)
        groups = None if groups is None else as_labels(groups, given.n_given, "groups")[1]
        if subjects is not None:
            self.subjects_, subjects = as_labels(subjects, given.n_given, "subjects")
        return Answers(given, size, groups, init, subjects)

    def _pose(self, data: Answers) -> Any:
        raise InputError(
            f"{type(self).__name__} poses no problem that can be bounded, verified or exported. "
            "GNMDS learns from the same comparisons, and has a certificate."
        )

    def _dimensions(self, size: int) -> list[int]:
        """The numbers of dimensions to choose among, for so many objects."""
        given = None if is_auto(self.n_components, "n_components") else self.n_components
        usual = [count for count in _DIMENSIONS if count < max(size, 2)]
        return sorted(as_grid(given, "n_components", usual, as_count))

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
                    "which was in no comparison at fit, and so has no coordinates. See place."
                )
        return as_indices(X, "comparisons", size=size, widths=(3, 4), counted="objects")


@dataclass(frozen=True, eq=False)
class MapFold:
    """Scores a map by the share of held-out comparisons that hold."""

    model: Any
    train: Weighted
    held: Weighted
    share: float  # of the comparisons' weight that is trained on
    who: IntArray | None  # the subjects of the caller's rows

    @classmethod
    def all_of(cls, model: Any, data: Answers, cv: Any, rng: np.random.Generator) -> list[Self]:
        given, shares = data.given, data.given.counts / data.given.counts.sum()
        return [
            cls(model, given.among(train), given.among(test), shares @ train, data.subjects)
            for train, test in comparison_splits(cv, given, 5, rng, data.groups)
        ]

    @property
    def weights(self) -> Array:
        return self.held.counts

    def attempt(self, setting: Setting, start: Any, deadline: Deadline) -> tuple[Any, Marks]:
        model = copy(start or self.model).set_params(**setting, max_time=deadline.left)
        if "lam" in setting:  # which grows as the root of the comparisons
            model.lam *= self.share**0.5
        train, held = (
            {"X": part.rows} | ({} if self.who is None else {"subjects": self.who[part.origin]})
            for part in (self.train, self.held)
        )
        right = 1.0 * (model.fit(**train, sample_weight=self.train.weights).predict(**held) == 1)
        return model, Marks(right, right)


def choose_dimension(
    search: Search, counts: list[int], setting: Setting, start: Trial | None = None
) -> Trial:
    """Add dimensions while they help, and take the fewest that are about as good as the best."""
    path = [setting | {"n_components": count} for count in counts]
    walked = search.walk(path, start, patience=2)
    return search.first_good(walked) if walked else search.best()


def _answered(
    rows: IntArray, table: TableComparisons | None, X: Any, y: Any, weights: Any
) -> Weighted:
    """The comparisons that were read from X, each in the order that holds."""
    count = len(rows if table is None else X)
    if y is not None:
        holds = as_signs(y, count)[slice(None) if table is None else table.rows]
        reverse = [0, 2, 1] if rows.shape[1] == 3 else [2, 3, 0, 1]
        rows = np.where(holds[:, None], rows, rows[:, reverse])
    return Weighted.given(rows, table, count, weights)


def _names(X: ArrayLike) -> NDArray[Any] | None:
    """The comparisons as an array, if they hold text."""
    if isinstance(X, np.ndarray) and X.dtype.kind not in "OUT":
        return None
    cells = np.asarray(X, dtype=object)
    return cells if any(isinstance(cell, str) for cell in cells.flat) else None
