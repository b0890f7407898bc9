"""Missing values and categories: learned from a training table, and applied to later ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.cells import NO_NAME, listed, quoted
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx._base.types import Array, BoolArray

_PREPARATION, _READING = ("names", "categories", "fills", "missing"), ("keep", "na", "times")


def text_columns(values: Array, columns: Sequence[int]) -> list[int]:
    """The columns in which ``Table.parsed`` found more text than numbers."""
    most = np.isinf(values).sum(axis=0) > np.isfinite(values).sum(axis=0)
    return [columns[at] for at in np.flatnonzero(most & ~np.isfinite(values[-1])).tolist()]


class Features:
    """Some columns of a table: the numbers, with NaN for a gap, and the categories, with ""."""

    def __init__(self, table: Table, columns: list[int], one_hot: Collection[int]) -> None:
        self.table, self.columns = table, columns
        self.numeric = [j for j in columns if j not in one_hot]
        self.numbers = self._numbers()
        self.words = {j: self._categories(j) for j in columns if j in one_hot}
        coded = np.isin(columns, list(one_hot))
        self.gaps = np.empty((len(table), len(columns)), dtype=bool)
        self.gaps[:, ~coded] = np.isnan(self.numbers)
        self.gaps.T[coded] = np.reshape([*self.words.values()], (-1, len(table))) == ""

    def _numbers(self) -> Array:
        table, values = self.table, self.table.parsed(self.numeric)
        text = text_columns(values, self.numeric) if np.isinf(values).any() else []
        if text and (cell := table.first(np.isinf(table.parsed(text[:1])), text[:1])):
            others = f", as do {len(text) - 1} more columns" * (len(text) > 1)
            encode = table.flag("--one-hot", *text) if len(text) < 30 else "--one-hot all"
            raise InputError(
                f"{cell.place}: the column holds text, such as {quoted(cell.text)}{others}. Write "
                f"it as numbers or ISO dates, fit with {encode} for categories, or leave it out "
                f"with {table.flag('--drop', *text)}"
            )
        return table.readable(values, self.numeric)

    def _categories(self, column: int) -> Any:
        """1 and 1.0 are one category."""
        codes, distinct = pd.factorize(self.table.words(column))
        words = [re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", word) for word in distinct]
        if column not in self.table.kept:
            words = ["" if word.lower() in NO_NAME else word for word in words]
        return np.array(words, dtype=object)[codes]

    @property
    def times(self) -> list[int]:
        """The positions of the columns of dates and of durations, which became seconds."""
        kinds = [dtype.kind for dtype in self.table.frame.dtypes]
        others = (j for j in self.numeric if kinds[j] in "OMm")
        return [self.columns.index(j) for j in others if kinds[j] == "m" or self.table.is_dated(j)]

    def rows(self, usable: BoolArray, missing: str | None) -> BoolArray:
        """Those of the ``usable`` rows that are left, once ``missing`` has dealt with the gaps."""
        table, gaps = self.table, self.gaps & usable[:, None]
        if missing != "impute":
            remedy = "pass --missing drop or --missing impute."
            kept = usable & table.complete(gaps, self.columns, "value", remedy, missing == "drop")
        elif (kept := usable).any() and (cell := table.first(gaps, self.columns)):
            done = f"Cells filled in from the training rows: {gaps.sum()}"
            warn(f"{cell.place}: the value is missing. {done}.")
        if not kept.any():
            emptiest = table.flag("--drop", self.columns[gaps.sum(axis=0).argmax()])
            remedy = f"Pass --missing impute, or leave out the emptiest column with {emptiest}"
            remedy = remedy if usable.any() else "Fill in labels."
            raise InputError(f"{table.path}: every row lacks a value, so none is left. {remedy}")
        return kept


@dataclass(frozen=True)
class Schema:
    """How the columns of a table become a model's features. It is saved as ``reading_``."""

    names: list[str] | None  # this list and the next two have an entry for each column
    categories: list[list[str] | None]  # None for a column of numbers
    fills: list[Any] | None = None  # the means and the commonest categories, if anything is done
    missing: str | None = None  # "drop" or "impute"
    keep: Sequence[int] | None = None  # the columns that the user vouched for; None if never asked
    na: Sequence[str] = ()
    times: Sequence[int] = ()

    @classmethod
    def fit(cls, found: Features, rows: BoolArray, missing: str | None) -> Self:
        table, columns = found.table, found.columns
        fills: dict[int, Any] = {}
        categories = {}
        if found.numeric and (missing or found.words):
            means = SimpleImputer(keep_empty_features=True).fit(found.numbers[rows]).statistics_
            fills.update(zip(found.numeric, means.tolist(), strict=True))
        for j, words in found.words.items():
            known = words[rows & (words != ""), None]
            table.refuse_twins(known.flat, j, "categories")
            fills[j] = SimpleImputer(strategy="most_frequent").fit(known).statistics_[0]
            categories[j] = OneHotEncoder().fit(known).categories_[0].tolist()
        names = [table.name(j) for j in columns]
        return cls(
            names if all(names) and len(set(names)) == len(names) else None,
            [categories.get(j) for j in columns],
            [fills[j] for j in columns] if fills else None,
            missing,
            keep=[at for at, j in enumerate(columns) if j in table.kept],
            na=list(table.na),
            times=found.times,
        )

    @classmethod
    def of(cls, reading: Mapping[str, Any], names: Sequence[str] | None, count: int) -> Self:
        """For a model with this ``reading_``, whose ``count`` features have these ``names``."""
        kept = {key: reading[key] for key in _READING if key in reading}
        plain = cls(None if names is None else list(names), [None] * count, **kept)
        saved = replace(plain, **reading.get("preparation", {}))
        fitted_again = (saved.feature_names, saved.width) != (plain.names, count)
        return plain if fitted_again else saved

    @property
    def reading(self) -> dict[str, Any]:
        prepared = {"preparation": {key: getattr(self, key) for key in _PREPARATION}}
        return (prepared if self.fills else {}) | {key: getattr(self, key) for key in _READING}

    @property
    def feature_names(self) -> list[str] | None:
        return self.names and [
            f"{name}={category}" if categories else name
            for name, categories in zip(self.names, self.categories, strict=True)
            for category in categories or [""]
        ]

    @property
    def width(self) -> int:
        return sum(len(categories) if categories else 1 for categories in self.categories)

    def features(self, table: Table, taken: Collection[int] = ()) -> Features:
        """Columns go by name if both sides have names, and are otherwise those not ``taken``."""
        count = len(self.categories)
        if table.names and self.names:
            if absent := [name for name in self.names if not table.matches(name)]:
                raise InputError(
                    f"{table.path} lacks {len(absent)} of the model's {count} features: "
                    f"{listed(absent)}. Name its columns as in the training file."
                )
            columns = [table.find(name) for name in self.names]
        elif len(columns := table.remaining(taken)) != count:
            raise InputError(
                f"{table.path} has {len(columns)} columns of features, but the model was fitted on "
                f"{count}. Set others aside with --label or --drop."
            )
        kept = {*table.kept, *(columns[at] for at in self.keep or ())}
        coded = {j for j, kinds in zip(columns, self.categories, strict=True) if kinds}
        found = Features(replace(table, kept=kept, na=[*table.na, *self.na]), columns, coded)
        for at in sorted({*found.times} ^ {*self.times}):
            if not found.gaps[:, at].all():
                raise InputError(
                    f"{table.place(columns[at], 0)}: this column holds dates or durations in only "
                    "one of this table and the training one. The unit of the other's numbers is "
                    "not known, so write them alike."
                )
        return found

    def transform(self, found: Features, rows: BoolArray) -> Array:
        if self.fills is None:
            return found.numbers[rows]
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
                fault = f"{table.place(j)}: {quoted(new[0])} was not in the training rows"
                if set(cells).isdisjoint(kinds):
                    known = f"Those had {listed(kinds)}."
                    raise InputError(f"{fault}, and none of its categories was. {known}")
                warn(f"{fault}. Rows that are given none of its categories: {len(new)}.")
        return np.hstack(parts)

    def again(self, X: Array, gaps: BoolArray, training: BoolArray) -> Array:
        """X as it would be if only the ``training`` rows had been seen.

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


def as_fitted(X: Any, reading: Mapping[str, Any], names: Sequence[str] | None, count: int) -> Any:
    """A raw data frame as the ``count`` features of a model that the command line fitted."""
    schema = Schema.of(reading, names, count)
    prepared = X.shape[1] == count if names is None else list(X.columns) == list(names)
    if not isinstance(X, pd.DataFrame) or (prepared and any(schema.categories)):
        return X
    table = Table.of_frame(X, "X", first=0)
    unnamed = isinstance(X.columns, pd.RangeIndex)
    found = schema.features(replace(table, names=None) if unnamed else table)
    rows = found.rows(np.ones(len(X), dtype=bool), "impute" if schema.missing == "impute" else None)
    values = schema.transform(found, rows)
    return values if names is None else pd.DataFrame(values, X.index, names)
