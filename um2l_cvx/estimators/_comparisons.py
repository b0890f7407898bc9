"""Comparisons as callers hand them to ``fit``: as points, weighted, and in data frames."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_amounts, as_floats, as_indices
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.comparisons import TableComparisons, read_frame
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import pair_differences
from um2l_cvx._numerics.stress import as_quadruplets
from um2l_cvx.problems import LinearConstraint

Constraints: TypeAlias = Sequence[LinearConstraint | Mapping[str, Any]]

TUPLE_NAMES = {2: "pairs", 3: "triplets", 4: "quadruplets"}
ONE_MARGIN = (
    "margin must be one number here. A margin for each comparison needs all of them to be given to "
    "fit in one argument, with none chosen from labels or links."
)
_NONE_LEFT = "Every comparison has a count or a weight of zero, or names a row that has."
#: The modules of scikit-learn that fit on some of the rows.
_FOLDING = "sklearn.model_selection._validation", "sklearn.calibration"


def as_list(constraints: Constraints) -> Constraints:
    """An estimator reads its options many times, and an iterator would be empty after the first."""
    if isinstance(constraints, Iterator):
        raise InputError("constraints must be a list, and not an iterator. Wrap it in list().")
    return constraints


def as_sample_weight(
    values: Any, count: int, items: str, name: str = "sample_weight"
) -> Array | None:
    if values is None:
        return None
    weights = as_amounts(values, name, count, items)
    if not weights.any():
        raise InputError(f"Every entry of {name} is zero, so there is nothing to learn from.")
    return weights


@dataclass(frozen=True, eq=False)
class Weighted:
    """The comparisons that count. One of weight 0 is left out, so that it has no effect at all."""

    rows: IntArray
    weights: Array | None = None  # positive; None if each counts once
    origin: IntArray | None = None  # each one's place among the ``n_given`` that the caller gave
    n_given: int = 0

    @classmethod
    def given(
        cls, rows: IntArray, table: TableComparisons | None, count: int, sample_weight: Any
    ) -> Self:
        """From ``count`` rows of the caller's, which ``table`` may have read by name."""
        origin = np.arange(count) if table is None else table.rows
        own = as_sample_weight(sample_weight, count, "comparisons")
        weights = None if table is None else table.weights
        if own is not None:
            weights = own[origin] * (1.0 if weights is None else weights)
        if weights is not None and not weights.any():
            raise InputError(_NONE_LEFT)
        return cls(rows, None, origin, count).times(weights)

    def times(self, factors: Array | None) -> Self:
        if factors is None:
            return self
        weights = factors if self.weights is None else factors * self.weights
        kept = weights > 0
        origin = None if self.origin is None else self.origin[kept]
        return type(self)(self.rows[kept], weights[kept], origin, self.n_given)

    def by_rows(self, weights: Array | None) -> Self:
        """Each triplet takes its anchor's weight, unless one of its rows has none."""
        if weights is None:
            return self
        return self.times(weights[self.rows[:, 0]] * (weights[self.rows] > 0).all(axis=1))

    def followed_by(self, other: Self) -> Self:
        """Triplets beside quadruplets become quadruplets."""
        parts = [self.rows, other.rows]
        if self.rows.shape[1] != other.rows.shape[1]:
            parts = [as_quadruplets(rows) for rows in parts]
        plain = self.weights is None and other.weights is None
        return type(self)(np.vstack(parts), None if plain else np.r_[self.counts, other.counts])

    def among(self, chosen: BoolArray) -> Self:
        parts: list[Any] = [self.weights, self.origin]
        weights, origin = (None if each is None else each[chosen] for each in parts)
        return replace(self, rows=self.rows[chosen], weights=weights, origin=origin)

    @property
    def counts(self) -> Array:
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    def options(self, margin: Any) -> dict[str, Any]:
        """The problem's ``weights`` and ``margin``, given the estimator's margin."""
        if not len(self.rows):
            raise InputError(_NONE_LEFT)
        if np.ndim(margin):
            if self.origin is None:
                raise InputError(ONE_MARGIN)
            margin = as_amounts(margin, "margin", self.n_given, "comparisons")[self.origin]
        return {"weights": self.weights, "margin": margin}


def read_comparisons(
    given: Any,
    kind: str,
    widths: tuple[int, ...],
    n_rows: int,
    weights: Any = None,
    name: str = "sample_weight",
) -> Weighted:
    """Triplets or quadruplets of row numbers, with their counts times ``weights``."""
    table = read_frame(given)
    cells = given if table is None else table.objects
    rows = as_indices(cells, kind, size=n_rows, widths=widths if kind == "triplets" else (4,))
    count = len(rows if table is None else given)
    return Weighted.given(rows, table, count, as_sample_weight(weights, count, "comparisons", name))


def squared_distances(Z: Array, pairs: IntArray) -> Array:
    parts = blocks(len(pairs), Z.shape[1], entries=2**15)
    return np.concatenate([np.square(pair_differences(Z, pairs[b])).sum(axis=1) for b in parts])


def tuple_size(X: Any) -> int:
    """The points in each tuple, if X holds tuples of points as metric-learn takes them; or 0."""
    if isinstance(X, list | tuple):
        return len(X[0]) if len(X) and np.asarray(X[0], dtype=object).ndim == 2 else 0
    return int(X.shape[1]) if len(getattr(X, "shape", ())) == 3 else 0


def as_tuples(tuples: ArrayLike, size: int, n_features: int | None) -> Array:
    name = TUPLE_NAMES[size]
    points = as_floats(tuples, name)
    fits = points.ndim == 3 and points.shape[1] == size and n_features in (None, points.shape[2])
    if not fits or points.size == 0:
        raise InputError(
            f"{name} must hold points, in shape (n, {size}, {n_features or 'n_features'}), but "
            f"their shape is {points.shape}. If they are row numbers, pass X[{name}]."
        )
    return points


def as_signs(y: Any, count: int) -> BoolArray:
    """Whether each answer is yes, from +1 and -1, from 1 and 0, or from booleans."""
    if y is None:
        raise InputError("Pairs need y: +1 for each similar pair and -1 for each dissimilar one.")
    signs = as_floats(y, "y").ravel()
    if len(signs) != count:
        raise InputError(f"y has {len(signs)} entries, but {count} are needed.")
    if not any(np.isin(signs, (1, no)).all() for no in (-1, 0)):
        raise InputError(
            f"y must hold +1 and -1, or True and False, but it holds {np.unique(signs)[:6]}."
        )
    return signs == 1


def refuse_in_a_fold(**row_numbers: ArrayLike) -> None:
    """Cross-validation gives ``fit`` some of the rows, but passes other arguments on unchanged.

    Nothing in the arguments shows that, so we look at who is calling. A caller's own code between
    the fold and ``fit`` may well have numbered the fold's rows, and is trusted.
    """
    given = [name for name, value in row_numbers.items() if value is not None]
    frame = inspect.currentframe() if given else None
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module in _FOLDING:
            raise InputError(
                f"{given[0]}= holds row numbers, but each fold of a cross-validation numbers its "
                "rows anew, so they now point to other rows. Split the comparisons instead, by "
                "passing their points as X: cross_validate(model, X[triplets]), or "
                "cross_validate(model, X[pairs], signs)."
            )
        passes_on = module.partition(".")[0] in ("sklearn", "joblib")
        if not (passes_on or module.startswith(__package__)):
            return
        frame = frame.f_back
