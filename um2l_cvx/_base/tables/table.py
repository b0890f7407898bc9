"""A data frame that remembers where its cells came from, and reads columns as numbers or words."""

import datetime
import difflib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from numbers import Number
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, TooLargeError, warn
from um2l_cvx._base.tables import cells
from um2l_cvx._base.tables.cells import as_text, fold, listed, parse_number, quoted
from um2l_cvx._base.types import Array, BoolArray

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 200_000, 60_000_000


def require_size(path: object, rows: int, columns: int) -> None:
    """Refuse a table by the size that it declares, before any room is made for it."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise TooLargeError(
            f"{path} has more than {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} "
            "cells, the limit for a table. Use a part of it, or pass arrays from Python."
        )


class Cell(NamedTuple):
    table: "Table"
    row: int
    column: int
    place: str

    @property
    def text(self) -> str:
        """As it was typed, for which a file may have to be parsed again."""
        return self.table.words(self.column)[self.row]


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
        names: list[str] = []
        parts, lists, faults = [], {}, {}
        for name, column in [*frame.items(), *frame.index.to_frame()[levels].items()]:
            part, name = column.reset_index(drop=True).to_frame(), as_text(name)
            if column.dtype == object and any(map(pd.api.types.is_list_like, column.dropna()[:1])):
                part = _spread(part.iloc[:, 0])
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

    def rows(self, which: BoolArray) -> Self:
        return replace(self, frame=self.frame.loc[which])

    # Naming columns and cells in a message

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def title(self, column: int) -> str:
        name = self.name(column)
        return f"column {column + 1}" + (f" ({quoted(name)})" if name else "")

    def place(self, column: int, row: int | None = None) -> str:
        line = "" if row is None else f"{self.unit} {self.frame.index[row]}, "
        return f"{self.path}, {line}{self.title(column)}"

    def first(self, marked: BoolArray, columns: Sequence[int]) -> Cell | None:
        """The first marked cell of these columns, if there is one."""
        if not marked.any():
            return None
        row, at = divmod(int(marked.argmax()), len(columns))
        return Cell(self, row, columns[at], self.place(columns[at], row))

    def flag(self, option: str, *columns: int) -> str:
        """The options that select these columns, ready to paste into a shell."""
        flags = []
        for j in columns:
            name = self.name(j)
            if not re.fullmatch(r"\w[\w .()/-]*", name) or self.matches(name) != [j]:
                name = f"@{j + 1}" if self.matches(f"{j + 1}") else f"{j + 1}"
            flags += [option, name if re.fullmatch(r"[\w.@-]+", name) else f'"{name}"']
        return " ".join(flags)

    # Finding columns

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for column, name in enumerate(self.names or ()):
            found[fold(name)].append(column)
        return found

    @cached_property
    def _used(self) -> list[int]:
        """The columns that are neither blank margins nor an index."""
        filled = self.frame.notna().any().tolist()
        used = (j for j in range(self.width) if self.name(j) or filled[j] or j in self.faults)
        return [j for j in used if j not in self.indices]

    def matches(self, name: str) -> list[int]:
        """The columns with this name; failing that, with this name in another case or spacing."""
        alike = self._by_name.get(fold(name), [])
        return [j for j in alike if self.name(j) == name] or alike

    def find(self, key: str) -> int:
        """A column by name, by number from 1 (or -1 at the end), or as ``first`` or ``last``."""
        if len(found := self.matches(key)) > 1:
            raise InputError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quoted(key)}. Rename one, or give its number."
            )
        if found:
            return found[0]
        digits = {"first": "1", "last": "-1"}.get(fold(key), key.strip().removeprefix("@"))
        number = int(digits) if re.fullmatch(r"-?[1-9]\d{0,8}", digits) else 0
        if number and -len(self._used) <= number <= self.width:
            return number - 1 if number > 0 else self._used[number]
        advice = f"Give a number from 1 to {self.width}, or 'last'."
        if self.names is None:
            raise InputError(f"{self.path} has no header, so no column {quoted(key)}. {advice}")
        close, names = difflib.get_close_matches(key, self.names, n=1), listed(self.names)
        advice = f"Did you mean {quoted(close[0])}?" if close else f"Use a name. Or: {advice}"
        raise InputError(f"{self.path} has no column {quoted(key)}; it has {names}. {advice}")

    def find_all(self, keys: Iterable[str] | None) -> set[int]:
        """Each key is one column, or several with commas between them."""
        parts = chain(*([key] if self.matches(key) else key.split(",") for key in keys or ()))
        return {j for part in parts for j in self.lists.get(part) or [self.find(part)]}

    def remaining(self, taken: Collection[int] = ()) -> list[int]:
        """The other columns that hold data, which a data frame's row names do not."""
        if not self._used:
            raise InputError(f"{self.path} holds no values.")
        first = self._used[0]
        unnamed = self.names and re.fullmatch(r"(Unnamed: 0)?", self.names[first])
        if unnamed and first not in taken and cells.are_row_names(self.words(first).tolist()):
            warn(f"{self.place(first)} only names the rows; left out.")
            taken = {*taken, first}
        return [j for j in self._used if j not in taken]

    # Reading columns

    def complete(
        self, gaps: BoolArray, columns: Sequence[int], what: str, remedy: str, drop: bool = False
    ) -> BoolArray:
        """The rows without ``gaps`` in these columns. The others are refused, unless ``drop``."""
        whole: Any = ~gaps.reshape(len(self), -1).any(axis=1)
        if cell := self.first(gaps, columns):
            fault = f"{cell.place}: the {what} is missing"
            if not drop:
                fault += f" ({quoted(cell.text)})" if cell.text else ""
                more = f"; {gaps.sum()} cells are missing in all" if gaps.sum() > 1 else ""
                raise InputError(f"{fault}{more}. Fill it in, or {remedy}")
            warn(f"{fault}. Rows left out for a missing {what}: {np.sum(~whole)} of {len(self)}.")
        return whole

    def words(self, column: int) -> NDArray[Any]:
        """A column as text, which is empty where it has no value or one of ``na``."""
        if column in self.faults:
            raise InputError(self.faults[column])
        typed = self.spelt(column).loc[self.frame.index] if self.spelt else self.frame[column]
        codes, distinct = pd.factorize(typed)
        na = () if column in self.kept else self.na
        words = ["" if word in na else word for word in map(as_text, distinct.tolist())]
        return np.array([*words, ""], dtype=object)[codes]

    def full(self, column: int, what: str) -> NDArray[Any]:
        """The words of a column that may have no gap."""
        words = self.words(column)
        self.complete(words == "", [column], what, "delete the row.")
        return words

    def refuse_twins(self, words: Iterable[str], column: int, what: str) -> None:
        if column not in self.kept and (twins := cells.near_twins(dict.fromkeys(words))):
            raise InputError(
                f"{self.place(column)}: {' and '.join(map(quoted, twins))} are nearly the same. "
                f"Spell them alike or, if they are different {what}, pass "
                f"{self.flag('--keep', column)}"
            )

    def numbers(self, columns: Sequence[int]) -> Array:
        """These columns as finite numbers, with no gap."""
        values = self.readable(self.parsed(columns), columns)
        self.complete(np.isnan(values), columns, "value", "delete the row.")
        return values

    def weights(self, column: int) -> Array:
        values = self.numbers([column])[:, 0]
        if cell := self.first(values < 0, [column]):
            raise InputError(f"{cell.place}: a weight cannot be negative, but this is {cell.text}.")
        return values

    def readable(self, values: Array, columns: Sequence[int]) -> Array:
        """What ``parsed`` gave for these columns, if each cell is a number or a gap."""
        if (cell := self.first(bad := np.isinf(values), columns)) is None:
            return values
        fault, remedy = "is not a finite number", "Correct it or delete the row."
        if self.is_dated(cell.column):
            fault = "is not a date such as 2024-12-31"
        elif len(cells.possible_marks(cell.text)) == 1:
            fault = "does not use the decimal mark that other values do"
        elif bad[0].any() and self.names is None:
            remedy += " If this line names the columns, pass --header."
        more = f" ({bad.sum()} cells cannot be read)" if bad.sum() > 1 else ""
        raise InputError(f"{cell.place}: {quoted(cell.text)} {fault}{more}. {remedy}")

    def parsed(self, columns: Sequence[int]) -> Array:
        """NaN where a value is missing, and infinite where it cannot be read."""
        if faulty := self.faults.keys() & columns:
            raise InputError(self.faults[min(faulty)])
        kinds = [dtype.kind for dtype in self.frame.dtypes]
        typed = np.array([kinds[j] in "biuf" for j in columns], dtype=bool)
        frame = self.frame[np.array(columns, dtype=int)[typed]].reindex(columns=columns)
        values = np.array(frame.to_numpy(float, na_value=np.nan), order="C")
        for at in np.flatnonzero(~typed).tolist():
            values[:, at] = self._from_text(columns[at])
        if codes := [parse_number(code, ".") for code in self.na]:
            values[np.isin(values, codes) & ~np.isin(columns, list(self.kept))] = np.nan
        return values

    def is_dated(self, column: int) -> bool:
        stored = self.frame[column]
        if stored.dtype.kind != "O":
            return bool(stored.dtype.kind == "M")
        words = [word for word in map(as_text, stored.dropna()[:50]) if not cells.is_missing(word)]
        return 2 * sum(bool(cells.ISO_DATE.match(word)) for word in words) > len(words)

    def _from_text(self, column: int) -> Array:
        """Dates and durations are in seconds."""
        codes, distinct = pd.factorize(self.frame[column])
        stored = distinct.tolist()
        words = list(map(as_text, stored))
        if self.is_dated(column):
            dates = [word if cells.ISO_DATE.match(word) else None for word in words]
            times = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
            values = (times - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds().tolist()
        else:
            mark = self._mark(column, [cell.strip() for cell in stored if isinstance(cell, str)])
            values = [_number(cell, word, mark) for cell, word in zip(stored, words, strict=True)]
            units = {cells.unit_of(w) for w, x in zip(words, values, strict=True) if abs(x) > 0}
            if len(units - {""}) > 1 or units == {"", "%"}:
                shown = " and ".join(unit or "bare numbers" for unit in sorted(units))
                raise InputError(f"{self.place(column)} mixes {shown}. Use one unit.")
        for at in np.flatnonzero(np.isnan(values)).tolist():
            is_gap = cells.is_missing(words[at]) or words[at] in self.na
            values[at] = math.nan if is_gap else math.inf
        return np.array([*values, math.nan])[codes]

    def _mark(self, column: int, texts: list[str]) -> str:
        """A column's own evidence decides its decimal mark; one without any follows the file."""
        marked = [text for text in texts if ("," in text or "." in text) and cells.is_number(text)]
        if self.decimal or not marked:
            return self.decimal or "."
        own = cells.proven_marks(marked)
        if len(evidence := own or self._marks) == 1 or own:
            return max(evidence)
        # Whoever writes 12.400 for 12.4 would write 980.000 for 980.
        padded = any(text.endswith("0") for text in marked) and any(map(str.isdigit, texts))
        doubtful = [text for text in marked if "," in text or self.doubts_points or padded]
        if doubtful and (cell := self.first(self.words(column) == as_text(doubtful[0]), [column])):
            raise InputError(
                f"{cell.place}: {quoted(cell.text)} may be {parse_number(cell.text, ','):g} or "
                f"{parse_number(cell.text, '.'):g}. Pass --decimal , or --decimal ."
            )
        return "."

    @cached_property
    def _marks(self) -> set[str]:
        columns = (each.unique() for _, each in self.frame.items() if each.dtype.kind == "O")
        texts = (cell.strip() for cell in chain.from_iterable(columns) if isinstance(cell, str))
        return {*self.marks} or cells.proven_marks(texts)


def _number(cell: Any, word: str, mark: str) -> float:
    """A number that was stored as one has no decimal mark."""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return float(cell) if isinstance(cell, Number) else parse_number(word, mark)  # type: ignore[arg-type]


def _spread(lists: pd.Series) -> pd.DataFrame:
    """A column for each position; a single empty one if these are not equal lists of numbers."""
    present = lists.dropna()
    with suppress(TypeError, ValueError):
        if (stacked := np.array(present.tolist(), dtype=float).reshape(len(present), -1)).size:
            return pd.DataFrame(stacked, present.index).reindex(lists.index)
    return pd.DataFrame(np.nan, lists.index, [0])
