"""Missing values and categories: learned from a training table, and applied to later ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from um2l_cvx._base.cells import NO_NAME, quoted
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.table import Table, require_size
from um2l_cvx._base.types import Array, BoolArray


class Features:
    """Some columns of a table: the numbers, with NaN for a gap, and the categories, with ""."""

    def __init__(self, table: Table, columns: list[int], one_hot: Collection[int]) -> None:
        self.table, self.columns = table, columns
        self.coded = np.isin(columns, list(one_hot))
        self.numeric = [j for j in columns if j not in one_hot]
        self.numbers = table.numbers(self.numeric, features=True, gaps=True)
        self.words = {j: self._categories(j) for j in columns if j in one_hot}

    def _categories(self, column: int) -> NDArray[Any]:
        """1 and 1.0 are one category."""
        codes, distinct = pd.factorize(self.table.words(column))
        words = [re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", word) for word in distinct]
        if column not in self.table.kept:
            words = ["" if w.lower() in NO_NAME else w for w in words]
        return np.array(words, dtype=object)[codes]

    @property
    def times(self) -> list[int]:
        """The positions of the columns of dates and of durations, which became seconds."""
        kinds = [dtype.kind for dtype in self.table.frame.dtypes]
        others = (j for j in self.numeric if kinds[j] in "OMm")
        return [self.columns.index(j) for j in others if kinds[j] == "m" or self.table.is_dated(j)]

    @cached_property
    def gaps(self) -> BoolArray:
        gaps = np.empty((len(self.table), len(self.columns)), dtype=bool)
        gaps[:, ~self.coded] = np.isnan(self.numbers)
        for at in np.flatnonzero(self.coded):
            gaps[:, at] = self.words[self.columns[at]] == ""
        return gaps

    def rows(self, usable: BoolArray, missing: str | None) -> BoolArray:
        """Those of the ``usable`` rows that are left, once ``missing`` has dealt with the gaps."""
        table, gaps = self.table, self.gaps & usable[:, None]
        kept = usable & ~gaps.any(axis=1) if missing == "drop" else usable
        emptiest = self.columns[gaps.sum(axis=0).argmax()]
        if not kept.any():
            remedy = f"leave out the emptiest column with {table.flag('--drop', emptiest)}"
            remedy = f"Pass --missing impute, or {remedy}" if usable.any() else "Fill in labels."
            raise InputError(f"{table.path}: every row lacks a value, so none is left. {remedy}")
        for row, at in np.argwhere(gaps)[:1]:
            if missing is None:
                raise table.missing_cell(row, self.columns[at], int(gaps.sum()), features=True)
            done = f"Cells filled in from the training rows: {gaps.sum()}"
            if missing == "drop":
                done = f"Rows left out for a missing value: {gaps.any(axis=1).sum()} of {len(gaps)}"
            warn(f"{table.place(row, self.columns[at])}: the value is missing. {done}.")
        return kept


@dataclass(frozen=True)
class Preparation:
    """Each list has an entry for each column of features. Saved models hold these fields."""

    names: list[str] | None
    categories: list[list[str] | None]  # None for a column of numbers
    fills: list[Any]  # the mean, or the commonest category
    missing: str | None  # "drop" or "impute"

    @classmethod
    def fit(cls, found: Features, rows: BoolArray, missing: str | None) -> Self:
        table, columns = found.table, found.columns
        fills: dict[int, Any] = {}
        categories = {}
        if found.numeric:
            means = SimpleImputer(keep_empty_features=True).fit(found.numbers[rows]).statistics_
            fills.update(zip(found.numeric, means.tolist(), strict=True))
        for j, words in found.words.items():
            known = words[rows & (words != ""), None]
            table.refuse_twins(known.flat, j, "categories")
            fills[j] = SimpleImputer(strategy="most_frequent").fit(known).statistics_[0]
            categories[j] = OneHotEncoder().fit(known).categories_[0].tolist()
        names = table.distinct_names(columns)
        return cls(names, list(map(categories.get, columns)), [fills[j] for j in columns], missing)

    @property
    def output_names(self) -> list[str] | None:
        if self.names is None:
            return None
        return [
            name if category is None else f"{name}={category}"
            for name, categories in zip(self.names, self.categories, strict=True)
            for category in categories or [None]  # type: ignore[list-item]
        ]

    @property
    def width(self) -> int:
        return sum(len(categories) if categories else 1 for categories in self.categories)

    def transform(self, found: Features, rows: BoolArray) -> Array:
        table, numbers, parts = found.table, iter(found.numbers.T), []
        require_size(f"{table.path}, with a column for each category,", rows.sum(), self.width)
        for at, (j, kinds) in enumerate(zip(found.columns, self.categories, strict=True)):
            cells = next(numbers) if kinds is None else found.words[j]
            filled = np.where(found.gaps[:, at], self.fills[at], cells)[rows, None]
            if kinds is None:
                parts.append(filled)
                continue
            encoder = OneHotEncoder(categories=[kinds], handle_unknown="ignore")
            parts.append(encoder.fit_transform(filled).toarray())
            if (new := filled[~parts[-1].any(axis=1), 0]).size:
                fault = (
                    f"{table.path}, {table.title(j)}: {quoted(new[0])} was not in the training rows"
                )
                if set(cells).isdisjoint(kinds):
                    raise InputError(
                        f"{fault}, and none of its categories was. Those had {quoted(kinds[0])}."
                    )
                warn(f"{fault}. Rows that are given none of its categories: {len(new)}.")
        return np.hstack(parts)

    def again(self, X: Array, gaps: BoolArray, training: BoolArray) -> Array:
        """X as it would be if only the ``training`` rows had taught the preparation.

        The column of a category that they lack stays, and is zero.
        """
        X, start = X.copy(), 0
        for kinds, absent in zip(self.categories, gaps.T, strict=True):
            block = X[:, start : (start := start + (len(kinds) if kinds else 1))]
            known = block[training & ~absent]
            if len(known) == 0:
                block[:] = 0
            elif kinds:
                block[absent] = np.arange(len(kinds)) == known.sum(axis=0).argmax()
                block[:, ~known.any(axis=0)] = 0
            else:
                block[absent] = known.mean()
        return X


@dataclass(frozen=True)
class Schema:
    """What a fitted model needs of a table."""

    names: list[str] | None  # of the columns before their preparation
    count: int
    preparation: Preparation | None
    reading: Mapping[str, Any]  # the model's ``reading_``
    classes: Sequence[str] = ()

    @classmethod
    def of(cls, reading: Mapping[str, Any], names: Sequence[str] | None, count: int) -> Self:
        features = None if names is None else list(names)
        if "preparation" in reading:
            saved = Preparation(**reading["preparation"])
            if (saved.output_names, saved.width) == (features, count):  # or it was fitted again
                return cls(saved.names, len(saved.categories), saved, reading)
        return cls(features, count, None, reading)

    def features(self, table: Table, taken: Collection[int]) -> Features:
        """Columns go by name if both sides have names, and are otherwise those not ``taken``."""
        if table.names and self.names:
            if absent := [name for name in self.names if not table.matches(name)]:
                raise InputError(
                    f"{table.path} lacks {len(absent)} of the model's {self.count} features: "
                    f"{', '.join(map(quoted, absent[:10]))}. Name its columns as in the training "
                    "file."
                )
            columns = [table.find(name) for name in self.names]
        elif len(columns := table.remaining(taken)) != self.count:
            raise InputError(
                f"{table.path} has {len(columns)} columns of features, but the model was fitted on "
                f"{self.count}. Set others aside with --label or --drop."
            )
        kept = {*table.kept, *(columns[at] for at in self.reading.get("keep", ()))}
        table = replace(table, kept=kept, na=[*table.na, *self.reading.get("na", ())])
        kinds = self.preparation.categories if self.preparation else ()
        found = Features(table, columns, {j for j, k in zip(columns, kinds, strict=False) if k})
        for at in sorted({*found.times} ^ {*self.reading.get("times", ())}):
            if not found.gaps[:, at].all():
                raise InputError(
                    f"{table.place(0, columns[at])}: this column holds dates or durations in only "
                    "one of this table and the training one. The unit of the other's numbers is "
                    "not known, so write them alike."
                )
        return found


def as_fitted(X: Any, reading: Mapping[str, Any], names: Sequence[str] | None, count: int) -> Any:
    """A raw data frame as the ``count`` features of a model that the command line fitted."""
    schema = Schema.of(reading, names, count)
    if not isinstance(X, pd.DataFrame):
        return X
    prepared = X.shape[1] == count if names is None else list(X.columns) == list(names)
    if prepared and schema.count < count:
        return X
    table = Table.of_frame(X, "X", first=0)
    if isinstance(X.columns, pd.RangeIndex):
        table = replace(table, names=None)
    found, saved = schema.features(table, ()), schema.preparation
    fills = saved is not None and saved.missing == "impute"
    rows = found.rows(np.ones(len(X), dtype=bool), "impute" if fills else None)
    values = saved.transform(found, rows) if saved else found.numbers
    return values if names is None else pd.DataFrame(values, X.index, names)
