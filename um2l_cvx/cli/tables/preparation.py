"""Missing values and categories: learned from a training table, and applied to later ones."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.types import Array
from um2l_cvx.cli.tables.labels import warn_of_near_twins
from um2l_cvx.cli.tables.numbers import is_missing
from um2l_cvx.cli.tables.table import Table, quoted, require_size

#: These mark a missing number, but are ordinary categories.
_CATEGORIES = ("none", "-", ".", "–", "—")


@dataclass(frozen=True)
class Preparation:
    """Each list has an entry for each column of features. Saved models hold these fields."""

    names: list[str] | None
    categories: list[list[str] | None]  # None for a column of numbers
    fills: list[Any]  # the mean, or the commonest category
    missing: str | None  # "drop" or "impute"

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


def prepare_features(
    table: Table,
    columns: list[int],
    usable: NDArray[np.bool_],
    *,
    one_hot: Collection[int],
    missing: str | None,
    fitted: Preparation | None,
) -> tuple[Array, NDArray[np.bool_], Preparation | None, NDArray[np.bool_] | None]:
    """The features, which of the ``usable`` rows they are for, how they were prepared, and which
    cells of those rows were filled in."""
    if fitted is not None:
        one_hot = {j for j, kinds in zip(columns, fitted.categories, strict=True) if kinds}
    elif missing is None and not one_hot:
        return table.numbers(columns, features=True), usable, None, None
    numeric = [j for j in columns if j not in one_hot]
    numbers = table.numbers(numeric, features=True, gaps=True)
    values = dict(zip(numeric, numbers.T, strict=True)) | {j: _words(table, j) for j in one_hot}
    gaps = np.column_stack(
        [values[j] == "" if j in one_hot else np.isnan(values[j]) for j in columns]
    )
    kept = _kept_rows(table, columns, gaps & usable[:, None], usable, missing)
    if fitted is None:
        known = [values[j][kept & ~gaps[:, at]] for at, j in enumerate(columns)]
        fitted = _fit(table, columns, known, one_hot, missing)
    require_size(f"{table.path}, with a column for each category,", int(kept.sum()), fitted.width)
    parts = []
    for at, j in enumerate(columns):
        filled = np.where(gaps[:, at], fitted.fills[at], values[j])[kept]
        kinds = fitted.categories[at]
        parts.append(filled if kinds is None else _indicators(filled, kinds, table, j))
    return np.column_stack(parts), kept, fitted, gaps[kept]


def prepared_again(
    X: Array, gaps: NDArray[np.bool_], preparation: Preparation, training: NDArray[np.bool_]
) -> Array:
    """X as it would be if only the ``training`` rows had taught the preparation.

    The column of a category that they lack stays, and is zero.
    """
    X, start = X.copy(), 0
    for kinds, absent in zip(preparation.categories, gaps.T, strict=True):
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


def _words(table: Table, column: int) -> NDArray[Any]:
    """Each row's category, or "" if it is missing. 1 and 1.0 are one category."""
    cells = table.tidied(column)
    words = {
        cell: "" if is_missing(cell) and cell.lower() not in _CATEGORIES else cell
        for cell in set(cells)
    }
    words = {cell: re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", word) for cell, word in words.items()}
    return np.array([words[cell] for cell in cells], dtype=object)


def _kept_rows(
    table: Table,
    columns: list[int],
    gaps: NDArray[np.bool_],
    usable: NDArray[np.bool_],
    missing: str | None,
) -> NDArray[np.bool_]:
    kept = usable & ~gaps.any(axis=1) if missing == "drop" else usable
    if gaps.any():
        row, at = np.argwhere(gaps)[0]
        if missing is None:
            raise table.missing_cell(row, columns[at], int(gaps.sum()), features=True)
        done = f"Cells filled in from the training rows: {gaps.sum()}"
        if missing == "drop":
            done = f"Rows left out for a missing value: {gaps.any(axis=1).sum()} of {len(gaps)}"
        warn(f"{table.place(row, columns[at])}: the value is missing. {done}.")
    if not kept.any():
        remedy = "Fill in some labels."
        if usable.any():
            worst = table.flag("--drop", columns[gaps.sum(axis=0).argmax()])
            remedy = f"Pass --missing impute, or leave out the emptiest column with {worst}"
        raise InputError(f"{table.path}: every row lacks a value, so none is left. {remedy}")
    return kept


def _fit(
    table: Table,
    columns: list[int],
    known: list[NDArray[Any]],
    one_hot: Collection[int],
    missing: str | None,
) -> Preparation:
    categories: list[list[str] | None] = []
    fills: list[Any] = []
    for j, values in zip(columns, known, strict=True):
        if len(values) == 0:
            raise InputError(
                f"{table.path}: {table.title(j)} holds no values. Leave it out with "
                f"{table.flag('--drop', j)}"
            )
        if j in one_hot:
            counts = Counter(values)
            warn_of_near_twins(list(counts), f"{table.path}, {table.title(j)}", "categories")
            categories.append(sorted(counts))
            fills.append(max(sorted(counts), key=counts.__getitem__))
        else:
            categories.append(None)
            fills.append(float(values.mean()))
    return Preparation(table.distinct_names(columns), categories, fills, missing)


def _indicators(words: NDArray[Any], categories: list[str], table: Table, column: int) -> Array:
    position = {word: at for at, word in enumerate(categories)}
    codes = np.array([position.get(word, -1) for word in words])
    if set(_words(table, column)).isdisjoint(categories) and (codes < 0).all():
        raise InputError(
            f"{table.path}, {table.title(column)}: none of its categories, such as "
            f"{quoted(words[0])}, was in the training rows, which had {quoted(categories[0])}."
        )
    if (codes < 0).any():
        warn(
            f"{table.path}, {table.title(column)}: {quoted(words[codes < 0][0])} was not in the "
            f"training rows. Rows that are given none of its categories: {(codes < 0).sum()}."
        )
    return (codes[:, None] == np.arange(len(categories))).astype(float)
