"""Find the table in a grid that people laid out: its header, and the lines that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from um2l_cvx._base.cells import as_text, fold, is_missing, is_number, parse_number, quoted
from um2l_cvx._base.comparison_tables import are_placeholders
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.table import names_rows

SAMPLE_ROWS = 200
#: A number, or a botched one such as 5.l or #DIV/0!. The unit 1/s is neither.
_NUMBER_LIKE = re.compile(r"[-+−<>$€ ]*[.,]?\d(?! ?/ ?[^\W\d])|#\w|-?inf$|true$|false$", re.I)
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_LABELS = ("label", "labels", "class", "target", "y", "kind", "category", "id", "name")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_comment(self) -> bool:
        """A first cell such as #12 or #DIV/0! is data, if there is more on its line."""
        cells = self.cells
        if not cells[0].startswith("#"):
            return False
        return not any(cells[1:]) or (cells[0][1:2] in ("", " ", "#") and not is_number(cells[1]))

    def at(self, columns: Iterable[int]) -> list[str]:
        return [self.cells[j] for j in columns if j < len(self.cells)]


class HeaderInDoubt(InputError):
    def __init__(self, path: str, record: Record) -> None:
        self.cells = record.filled
        super().__init__(
            f"{path}, line {record.line}: {quoted(', '.join(self.cells))} is unlike the rows "
            "below, so it may be a header or data. Pass --header or --no-header."
        )


@dataclass
class Layout:
    path: str
    width: int
    numeric: list[int]  # the columns that hold mostly numbers
    rows: list[Record]  # the first rows of data
    header: Record | None = None

    @classmethod
    def find(
        cls, records: Iterable[Record], path: str, header: bool | None, expected: Collection[str]
    ) -> Self:
        """``expected`` holds names that the caller is looking for, which mark the header."""
        rest = (record for record in records if record.filled)
        if not (sample := list(islice(rest, SAMPLE_ROWS))):
            raise InputError(f"{path} is empty.")
        # The width is that of most rows, leaving out lines that may be titles.
        rows = [r.cells for r in sample if not r.is_comment] or [r.cells for r in sample]
        counts = Counter(map(len, [row for row in rows if any(map(is_number, row))] or rows))
        width = max(counts, key=lambda width: (counts[width], width))
        later = _typical(sample, width)
        numeric = [j for j in range(width) if 2 * sum(is_number(r[j]) for r in later) > len(later)]
        found = cls(path, width, numeric, sample)
        found.header, start = found._header(header, expected, rest)
        found.rows = [record for record in sample[start:] if not found._is_aside(record)]
        if not found.rows:
            raise InputError(f"{path} has no rows of data.")
        if found.header is not None:
            cells = found.header.cells
            found.width = max(j + 1 for j, cell in enumerate(cells) if cell or j < width)
            if found._has_units():
                units = found.rows.pop(0)
                shown = quoted(", ".join(units.filled))
                warn(f"{path}, line {units.line}: {shown} is read as units; left out.")
        return found

    @property
    def names(self) -> list[str] | None:
        return self.header and list(map(as_text, self.header.cells[: self.width]))

    @property
    def start(self) -> int:
        return self.rows[0].line

    def data(
        self, frame: pd.DataFrame, record: Callable[[int], Record], delimiter: str
    ) -> pd.DataFrame:
        """The grid from ``start`` on, without blank rows, comments, repeated headers and notes."""
        doubtful = frame.count(axis=1) <= (self.width > 1)
        names = enumerate(self.header.cells if self.header else ())
        j, name = next(((j, name) for j, name in names if name), (0, "#"))
        for column, mark in (0, "#"), (j, name):
            marked = (
                [
                    cell
                    for cell in frame[column].unique()
                    if isinstance(cell, str) and cell.lstrip().startswith(mark)
                ]
                if frame[column].dtype.kind == "O"
                else []
            )
            doubtful |= frame[column].isin(marked)
        records = {line: record(line) for line in frame.index[doubtful]}
        aside = [line for line, each in records.items() if self._is_aside(each)]
        frame = frame.drop(aside) if aside else frame

        def is_alone(word: str) -> bool:
            return not frame.iloc[:-1].select_dtypes(exclude="number").eq(word).any(axis=None)

        while len(self.rows[0].filled) > 1 and (last := records.get(frame.index[-1])):
            if (
                len(last.filled) > 1
                or is_number(note := last.filled[0])
                or is_missing(note)
                or not is_alone(note)
            ):
                break  # a row cut short, which is an error
            warn(f"{self.path}, line {last.line}: {quoted(note)} is read as a note, and left out.")
            frame = frame.iloc[:-1]
        for word in map(as_text, frame.iloc[-1].dropna().tolist()[:1]):
            if _SUMMARY.fullmatch(word) and is_alone(word):
                raise InputError(
                    f"{self.path}, line {frame.index[-1]}: {quoted(word)} begins a summary of the "
                    "rows above, which is not data. Delete that line."
                )
        for line in frame.index[frame.iloc[:, self.width :].notna().any(axis=1)]:
            if any((cells := record(line).cells)[self.width :]):
                comma = " Quote any value that holds a comma." if delimiter == "," else ""
                raise InputError(
                    f"{self.path}, line {line}, column {self.width + 1}: the row has {len(cells)} "
                    f"cells, but the table has {self.width} columns. Correct the row, or name the "
                    f"delimiter with --delimiter.{comma}"
                )
        return frame.reindex(columns=range(self.width))

    def _is_aside(self, record: Record) -> bool:
        """Whether it is blank, a comment or the header again. A full row is no comment."""
        if not record.filled or (self.header and record.filled == self.header.filled):
            return True
        if not record.is_comment:
            return False
        values = record.at(j for j in self.numeric if j)
        fits = any(map(is_number, values)) and all(is_number(v) or is_missing(v) for v in values)
        full = len(record.cells) == self.width and len(record.filled) > 1
        return not (full and (fits if values else record.cells[0] == "#"))

    def _has_units(self) -> bool:
        """Whether the first row has words where the others have numbers, and nothing of theirs."""
        first, *rest = self.rows
        units = [cell for cell in first.at(self.numeric) if not is_missing(cell)]
        if not rest or set(first.filled) <= {"-", "–", "—"}:  # no column has a unit
            return bool(rest)
        if not units or any(map(_NUMBER_LIKE.match, units)):
            return False
        pairs = chain.from_iterable(zip(first.cells, row.cells, strict=False) for row in rest)
        return not any(cell == below and not is_missing(cell) for cell, below in pairs)

    def _header(
        self, header: bool | None, expected: Collection[str], rest: Iterator[Record]
    ) -> tuple[Record | None, int]:
        """The header, if there is one, and the position of the first row of data."""
        sample, width, numeric = self.rows, self.width, self.numeric
        later, firsts = (
            _typical(sample, width),
            Counter(r.cells[0] for r in sample if len(r.cells) == width),
        )
        used = max(sum(1 for column in zip(*later, strict=True) if any(column)), 1)

        def numbers(record: Record) -> int:
            return sum(map(is_number, record.at(numeric)))

        def wide(record: Record) -> bool:
            """Whether it could name every column, but perhaps the one that names the rows."""
            cells, count = record.cells, len(record.filled)
            if len(cells) == width - 1 and count < used:
                return 1 < count == used - 1 and names_rows([row[0] for row in later])
            return count >= used or (count == used - 1 and (count > 1 or not cells[0]))

        def is_title(record: Record) -> bool:
            short = len(record.filled) < used and not is_number(record.filled[0])
            recurs = record.cells[0] and firsts[record.cells[0]] > (len(record.cells) == width)
            few = 2 * numbers(record) <= len(numeric)
            return self._is_aside(record) or (short and not recurs and few)

        start = next((i for i, record in enumerate(sample) if not is_title(record)), 0)
        if header is False:
            return None, start
        complete = (i for i, r in enumerate(sample) if i >= start and numbers(r) == len(numeric))
        top = list(enumerate(sample[: next(complete, len(sample)) + 1 if numeric else start + 3]))
        wanted = {fold(name) for name in expected if not is_number(name)}
        named = [(len(wanted & {fold(c.lstrip("#")) for c in r.cells}), -i) for i, r in top]
        hits, first = max((entry for entry in named if wide(sample[-entry[1]])), default=(0, 0))
        if hits and (numeric or hits > 1 or len(sample) == 1):
            return _tidy(sample[-first], width), 1 - first
        worded = [
            i
            for i, r in top
            if wide(r) and not numbers(r) and not all(map(is_missing, r.at(numeric)))
        ]
        if worded:
            distinct = [i for i in worded if len(set(sample[i].filled)) == len(sample[i].filled)]
            at = (distinct or worded)[-1]
            if at - 1 in distinct and _annotates(sample[at], sample[at - 1]):
                at -= 1
            return _tidy(sample[at], width), at + 1
        line, below = sample[start], sample[start + 1 :]
        if header is None and below:
            if numeric:
                header = self._numbers_are_names(line, below, expected)
            else:
                header = _words_are_names(line, chain(below, rest), bool(hits))
            if header is None:
                raise HeaderInDoubt(self.path, line)
        if header:
            return _tidy(line, width), start + 1
        above = sample[start - 1]
        if start and len(above.filled) > 1 and not above.is_comment:
            doubt = (
                f"{self.path}, line {above.line} has {len(above.filled)} names, but line "
                f"{line.line} has {width} cells"
            )
            if numeric and all(row[j].lstrip("-").isdigit() for row in later for j in numeric):
                raise InputError(
                    f"{doubt}. Name every column and quote any decimal commas; or, if that line is "
                    "a title, pass --no-header."
                )
            warn(f"{doubt}, so it is read as a title and not as a header.")
        return None, start

    def _numbers_are_names(
        self, line: Record, below: Sequence[Record], expected: Collection[str]
    ) -> bool | None:
        """Whether a first line with numbers is a header, as wavelengths are; None if it may be."""
        counter = [str(j) for j in range(len(line.cells))]  # how pandas names unnamed columns
        numerals = {name for name in expected if is_number(name)}  # may also be columns' numbers
        if line.cells == ["", *counter[:-1]] or (
            len(numerals) >= max(len(self.numeric) - 1, 2) and numerals <= {*line.cells}
        ):
            return True
        rows = [row for row in below[:50] if len(row.cells) == self.width]
        if not rows or len(line.cells) != self.width:
            return False
        texts = [
            (line.cells[j], [row.cells[j] for row in below if j < len(row.cells)])
            for j in range(self.width)
            if j not in self.numeric or not is_number(line.cells[j])
        ]
        if any(word in cells for word, cells in texts if word):
            return False
        if any(fold(word) in _LABELS for word, _ in texts):
            return True
        columns = [j for j in self.numeric if is_number(line.cells[j])][:100]
        grid = np.array(
            [[parse_number(c.replace(",", "."), ".") for c in r.at(columns)] for r in (line, *rows)]
        )
        first, others, steps = grid[0], grid[1:], np.diff(grid)
        if len(columns) < 2 or not ((steps[0] > 0).all() or (steps[0] < 0).all()):
            return False
        even = np.flatnonzero(np.isclose(steps, steps[:, :1]).all(axis=1)).tolist() == [0]
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        far = (first < 2 * low - high) | (first > 2 * high - low)
        whole = (first % 1 == 0) & (2 * (others % 1 > 0).sum(axis=0) > len(others))
        unlike = len(rows) > 3 and 4 * (far | whole).sum() >= 3 * len(columns)
        counts = line.cells[: len(columns)] == counter[: len(columns)] and (
            len(columns) > 5 or (others % 1 > 0).any()
        )
        if not (unlike or counts or (len(columns) > 5 and even)):
            return False
        if any(word and len(set(cells)) <= len(cells) / 2 for word, cells in texts):
            return True  # a column of labels has this word nowhere else
        return None if len(columns) > 2 else False


def _typical(sample: Sequence[Record], width: int) -> list[list[str]]:
    """Some full rows from the middle, where no title is."""
    full = [record.cells for record in sample if len(record.cells) == width]
    return full[len(full) // 2 :][:20]


def _words_are_names(line: Record, below: Iterator[Record], is_expected: bool) -> bool | None:
    """Whether the first line of a table of words is a header; None if it may be."""
    names, second = set(line.filled), next(below)
    if any(not names.isdisjoint(record.cells) for record in chain([second], below)):
        return False
    alike = (
        re.sub(r"\d+", "", second.filled[0]) == re.sub(r"\d+", "", line.filled[0])
        or len(second.filled[0]) == 1
    )
    is_expected = is_expected or len(names) > 4 or any(fold(name) in _LABELS for name in names)
    return is_expected or (are_placeholders(line.filled) and not alike) or None


def _annotates(record: Record, above: Record) -> bool:
    """Units stand in brackets, or leave blank a column that the line above names."""
    pairs = list(zip(above.cells, record.cells, strict=False))[1:]
    bracketed = all(cell[0] in "([" for cell in record.filled)
    return bracketed or any(name and is_missing(cell) for name, cell in pairs)


def _tidy(header: Record, width: int) -> Record:
    """Without NumPy's comment sign, and with the cell that R leaves out above its row names."""
    cells = list(header.cells)
    if cells[0] == "#" and len(cells) > width:
        del cells[0]
    cells[0] = cells[0].removeprefix("# ")
    return Record(header.line, [""] * (len(cells) == width - 1) + cells)
