"""A data frame that remembers where its cells came from, and reads columns as numbers or words."""

import datetime
import difflib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.cells import (
    ISO_DATE,
    UNIT,
    as_text,
    fold,
    is_missing,
    is_number,
    near_twins,
    parse_number,
    proven_marks,
    quoted,
)
from um2l_cvx._base.errors import InputError, TooLargeError, warn
from um2l_cvx._base.types import Array

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 200_000, 60_000_000


def require_size(path: object, rows: int, columns: int) -> None:
    """Refuse a table by the size that it declares, before any room is made for it."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise TooLargeError(
            f"{path} has more than {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} "
            "cells, the limit for a table. Use a part of it, or pass arrays from Python."
        )


@dataclass(frozen=True, eq=False)
class Table:
    path: str
    names: list[str] | None  # None without a header
    frame: pd.DataFrame  # its columns count from 0, and its index holds each row's line
    unit: str = "line"  # what the index counts
    encoding: str | None = None
    spelt: Callable[[int], pd.Series] | None = None  # a column as it was typed, such as 007
    marks: Collection[str] = ()  # the decimal marks that the file is known to use
    decimal: str | None = None  # the one that the user named
    doubts_points: bool = False  # whether 1.250 is as likely to be 1250
    label: int | None = None  # the column that the format itself marks as the label
    label_keys: tuple[str, ...] = ()  # if it is kept apart from the features: what it answers to
    indices: Collection[int] = ()  # columns that only name the rows
    lists: Mapping[str, range] = field(default_factory=dict)  # where a column of lists went
    faults: Mapping[int, str] = field(default_factory=dict)  # why a column cannot be used
    na: Collection[str] = ()  # further spellings of a missing value
    kept: Collection[int] = ()  # columns that the user vouches for, to be read as they stand

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, path: str, first: int = 1) -> Self:
        """Equally long lists, such as embeddings, give a column for each position."""
        levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
        columns = [*frame.items(), *((n, frame.index.get_level_values(n)) for n in levels)]
        names: list[str] = []
        parts, lists, faults = [], {}, {}
        for name, cells in columns:
            part, name = pd.DataFrame(cells).reset_index(drop=True), as_text(name)
            if cells.dtype == object and any(map(pd.api.types.is_list_like, cells.dropna()[:1])):
                part = _spread(cells)
                lists[name] = range(len(names), len(names) + part.shape[1])
                if part.isna().all(axis=None):
                    faults[len(names)] = f"{path}: {quoted(name)} holds no equally long lists."
            names += [name] if part.shape[1] == 1 else [f"{name}{at}" for at in part.columns]
            parts.append(part)
        flat = pd.concat(parts, axis=1, ignore_index=True)
        flat.index += first
        indices = range(len(names) - len(levels), len(names))
        return cls(path, names, flat, "row", indices=indices, lists=lists, faults=faults)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def distinct_names(self, columns: Sequence[int]) -> list[str] | None:
        """The names of these columns, if each has one of its own."""
        names = [self.name(j) for j in columns]
        return names if all(names) and len(set(names)) == len(names) else None

    def title(self, column: int) -> str:
        name = self.name(column)
        return f"column {column + 1}" + (f" ({quoted(name)})" if name else "")

    def place(self, row: int, column: int) -> str:
        return f"{self.path}, {self.unit} {self.frame.index[row]}, {self.title(column)}"

    def flag(self, option: str, *columns: int) -> str:
        """The options that select these columns, ready to paste into a shell."""
        flags = []
        for j in columns:
            name = self.name(j)
            if not re.fullmatch(r"\w[\w .()/-]*", name) or self.matches(name) != [j]:
                name = f"@{j + 1}" if self.matches(f"{j + 1}") else f"{j + 1}"
            flags += [option, name if re.fullmatch(r"[\w.@-]+", name) else f'"{name}"']
        return " ".join(flags)

    def matches(self, name: str) -> list[int]:
        """The columns with this name; failing that, with this name in another case or spacing."""
        exact, folded = self._positions
        return exact.get(name) or folded.get(fold(name), [])

    @cached_property
    def _positions(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        folded: dict[str, list[int]] = {}
        for column, name in enumerate(self.names or ()):
            exact.setdefault(name, []).append(column)
            folded.setdefault(fold(name), []).append(column)
        return exact, folded

    @cached_property
    def _used(self) -> list[int]:
        """The columns that are neither blank margins nor an index."""
        filled = self.frame.notna().any().tolist()
        used = (j for j in range(self.width) if self.name(j) or filled[j] or j in self.faults)
        return [j for j in used if j not in self.indices]

    def find(self, key: str) -> int:
        """A column by name, by number from 1 (or -1 at the end), or as ``first`` or ``last``."""
        found = self.matches(key)
        if len(found) > 1:
            raise InputError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quoted(key)}. Rename one, or give its number."
            )
        if found:
            return found[0]
        number = {"first": "1", "last": "-1"}.get(fold(key), key.strip().removeprefix("@"))
        if (
            re.fullmatch(r"-?[1-9]\d{0,8}", number)
            and -len(self._used) <= int(number) <= self.width
        ):
            return int(number) - 1 if int(number) > 0 else self._used[int(number)]
        advice = f"Give a number from 1 to {self.width}, or 'last'."
        if self.names is None:
            raise InputError(f"{self.path} has no header, so no column {quoted(key)}. {advice}")
        close = difflib.get_close_matches(key, self.names, n=1)
        listed = ", ".join(map(quoted, self.names[:20])) + (", ..." if self.width > 20 else "")
        advice = f"Did you mean {quoted(close[0])}?" if close else f"Use a name. Or: {advice}"
        raise InputError(f"{self.path} has no column {quoted(key)}; it has {listed}. {advice}")

    def find_all(self, keys: Iterable[str]) -> set[int]:
        """Each key is one column, or several with commas between them."""
        parts = chain.from_iterable([key] if self.matches(key) else key.split(",") for key in keys)
        return {j for part in parts for j in self.lists.get(part) or [self.find(part)]}

    def remaining(self, taken: Collection[int]) -> list[int]:
        """The other columns that hold data, which a data frame's row names do not."""
        if not self._used:
            raise InputError(f"{self.path} holds no values.")
        first = self._used[0]
        unnamed = self.names and re.fullmatch(r"(Unnamed: 0)?", self.names[first])
        if unnamed and first not in taken and names_rows(self.words(first).tolist()):
            warn(f"{self.path}: {self.title(first)} only names the rows; left out.")
            taken = {*taken, first}
        return [j for j in self._used if j not in taken]

    def words(self, column: int) -> NDArray[Any]:
        """A column as text, which is empty where it has no value or one of ``na``."""
        if column in self.faults:
            raise InputError(self.faults[column])
        cells = self.spelt(column).loc[self.frame.index] if self.spelt else self.frame[column]
        codes, distinct = pd.factorize(cells)
        na = () if column in self.kept else self.na
        words = ["" if word in na else word for word in map(as_text, distinct.tolist())]
        return np.array([*words, ""], dtype=object)[codes]

    def full(self, column: int, what: str) -> NDArray[Any]:
        """The words of a column that may have no gap."""
        words = self.words(column)
        for row in np.flatnonzero(words == "")[:1].tolist():
            place = self.place(row, column)
            raise InputError(f"{place}: the {what} is missing. Fill it in or delete the row.")
        return words

    def refuse_twins(self, words: Iterable[str], column: int, what: str) -> None:
        if column not in self.kept and (twins := near_twins(dict.fromkeys(words))):
            raise InputError(
                f"{self.path}, {self.title(column)}: {' and '.join(map(quoted, twins))} are nearly "
                f"the same. Spell them alike or, if they are different {what}, pass "
                f"{self.flag('--keep', column)}"
            )

    def is_dated(self, column: int) -> bool:
        cells = self.frame[column]
        if cells.dtype.kind != "O":
            return bool(cells.dtype.kind == "M")
        words = [word for word in map(as_text, cells.dropna()[:50]) if not is_missing(word)]
        return 2 * sum(bool(ISO_DATE.match(word)) for word in words) > len(words)

    def numbers(
        self, columns: Sequence[int], *, features: bool = False, gaps: bool = False
    ) -> Array:
        """These columns as finite numbers, or with ``gaps`` as NaN where a value is missing.

        ``features`` says that the options for features could mend a fault.
        """
        values = self._parsed(columns)
        if np.isfinite(values).all():
            return values
        bad, missing = np.isinf(values), np.isnan(values)
        if features and (text := self._mostly_text(columns, values)):
            words = self.words(text[0])
            row = int(bad[:, columns.index(text[0])].argmax())
            others = f", as do {len(text) - 1} more columns" * (len(text) > 1)
            encode = self.flag("--one-hot", *text) if len(text) < 30 else "--one-hot all"
            raise InputError(
                f"{self.place(row, text[0])}: the column holds text, such as {quoted(words[row])}"
                f"{others}. Write it as numbers or ISO dates, fit with {encode} for categories, "
                f"or leave it out with {self.flag('--drop', *text)}"
            )
        if bad.any():
            row, at = np.argwhere(bad)[0]
            raise self._bad_cell(row, columns[at], int(bad.sum()))
        if not gaps:
            row, at = np.argwhere(missing)[0]
            raise self.missing_cell(row, columns[at], int(missing.sum()), features=features)
        return values

    def text_columns(self, columns: Sequence[int]) -> list[int]:
        return self._mostly_text(columns, self._parsed(columns))

    def _mostly_text(self, columns: Sequence[int], values: Array) -> list[int]:
        most = np.isinf(values).sum(axis=0) > np.isfinite(values).sum(axis=0)
        return [columns[at] for at in np.flatnonzero(most & ~np.isfinite(values[-1])).tolist()]

    def _parsed(self, columns: Sequence[int]) -> Array:
        """NaN where a value is missing, and infinite where it cannot be read."""
        for j in sorted(self.faults.keys() & columns)[:1]:
            raise InputError(self.faults[j])
        kinds = [dtype.kind for dtype in self.frame.dtypes]
        typed = np.array([kinds[j] in "biuf" for j in columns], dtype=bool)
        frame = self.frame[np.array(columns, dtype=int)[typed]].reindex(columns=columns)
        values = np.array(frame.to_numpy(float, na_value=np.nan), order="C")
        for at in np.flatnonzero(~typed).tolist():
            values[:, at] = self._from_text(columns[at])
        if codes := [parse_number(code, ".") for code in self.na]:
            values[np.isin(values, codes) & ~np.isin(columns, list(self.kept))] = np.nan
        return values

    def _from_text(self, column: int) -> Array:
        """Dates and durations are in seconds."""
        codes, distinct = pd.factorize(self.frame[column])
        cells = distinct.tolist()
        words = list(map(as_text, cells))
        if self.is_dated(column):
            dates = [word if ISO_DATE.match(word) else None for word in words]
            times = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
            values = (times - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds().tolist()
        else:
            mark = self._mark(column, [cell.strip() for cell in cells if isinstance(cell, str)])
            values = [_number(cell, word, mark) for cell, word in zip(cells, words, strict=True)]
            units = {
                "".join(UNIT.findall(w)).strip()
                for w, x in zip(words, values, strict=True)
                if abs(x) > 0
            }
            if len(units - {""}) > 1 or units == {"", "%"}:
                shown = " and ".join(unit or "bare numbers" for unit in sorted(units))
                raise InputError(f"{self.path}, {self.title(column)} mixes {shown}. Use one unit.")
        for at in np.flatnonzero(np.isnan(values)).tolist():
            values[at] = math.nan if is_missing(words[at]) or words[at] in self.na else math.inf
        return np.array([*values, math.nan])[codes]

    def _mark(self, column: int, cells: list[str]) -> str:
        """A column's own evidence decides its decimal mark; one without any follows the file."""
        marked = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
        if self.decimal or not marked:
            return self.decimal or "."
        own = proven_marks(marked)
        if len(evidence := own or self._marks) == 1 or own:
            return max(evidence)
        # Whoever writes 12.400 for 12.4 would write 980.000 for 980.
        padded = any(cell.endswith("0") for cell in marked) and any(map(str.isdigit, cells))
        for cell in marked:
            if "," in cell or self.doubts_points or padded:
                row = int(np.argmax(self.words(column) == as_text(cell)))
                raise InputError(
                    f"{self.place(row, column)}: {quoted(cell)} may be {parse_number(cell, ','):g} "
                    f"or {parse_number(cell, '.'):g}. Pass --decimal , or --decimal ."
                )
        return "."

    @cached_property
    def _marks(self) -> set[str]:
        columns = (cells.unique() for _, cells in self.frame.items() if cells.dtype.kind == "O")
        texts = (cell.strip() for cell in chain.from_iterable(columns) if isinstance(cell, str))
        return {*self.marks} or proven_marks(texts)

    def missing_cell(self, row: int, column: int, count: int, *, features: bool) -> InputError:
        cell = self.words(column)[row]
        spelt = f" ({quoted(cell)})" if cell else ""
        more = f"; {count} cells are missing in all" if count > 1 else ""
        remedy = (
            ", or pass --missing drop or --missing impute" if features else " or delete the row"
        )
        return InputError(
            f"{self.place(row, column)}: the value is missing{spelt}{more}. Fill it in{remedy}."
        )

    def _bad_cell(self, row: int, column: int, count: int) -> InputError:
        cell = self.words(column)[row]
        fault, remedy = "is not a finite number", "Correct it or delete the row."
        if self.is_dated(column):
            fault = "is not a date such as 2024-12-31"
        elif math.isfinite(parse_number(cell, ".")) != math.isfinite(parse_number(cell, ",")):
            fault = "does not use the decimal mark that other values do"
        elif row == 0 and self.names is None:
            remedy += " If this line names the columns, pass --header."
        more = f" ({count} cells cannot be read)" if count > 1 else ""
        return InputError(f"{self.place(row, column)}: {quoted(cell)} {fault}{more}. {remedy}")


def names_rows(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(c.isdigit() or not is_number(c) for c in cells)


def _number(cell: Any, word: str, mark: str) -> float:
    """A number that was stored as one has no decimal mark."""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return float(cell) if isinstance(cell, Number) else parse_number(word, mark)  # type: ignore[arg-type]


def _spread(cells: pd.Series) -> pd.DataFrame:
    """A column for each position; a single empty one if these are not equal lists of numbers."""
    present = cells.notna().to_numpy()
    try:
        stacked = np.array(cells[present].tolist(), dtype=float).reshape(present.sum(), -1)
    except (TypeError, ValueError):
        stacked = np.empty((0, 0))
    values = np.full((len(cells), stacked.shape[1] or 1), np.nan)
    if stacked.size:
        values[present] = stacked
    return pd.DataFrame(values)
