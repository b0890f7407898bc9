"""Find the table in a grid that people laid out: its header, and the lines that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables import cells
from um2l_cvx._base.tables.cells import as_text, fold, is_missing, is_number, quoted
from um2l_cvx._base.tables.comparisons import are_placeholders
from um2l_cvx.cli.tables.containers import Sought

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
        if not (first := self.cells[0]).startswith("#"):
            return False
        spaced = first[1:2] in ("", " ", "#")
        return len(self.filled) == 1 or (spaced and not is_number(self.cells[1]))

    def at(self, columns: Iterable[int]) -> list[str]:
        return [self.cells[j] for j in columns if j < len(self.cells)]


class HeaderInDoubt(InputError):
    def __init__(self, path: str, record: Record) -> None:
        self.cells = set(record.filled)
        super().__init__(
            f"{path}, line {record.line}: {quoted(', '.join(record.filled))} is unlike the rows "
            "below, so it may be a header or data. Pass --header or --no-header."
        )


class Layout:
    """What the first lines show."""

    def __init__(self, records: Iterable[Record], path: str, sought: Sought) -> None:
        rest = (record for record in records if record.filled)
        names = sought.features if isinstance(sought.features, list) else ()
        self._expected = {*sought.expected, *names}
        if not (sample := list(islice(rest, SAMPLE_ROWS))):
            raise InputError(f"{path} is empty.")
        # The width is that of most rows, leaving out lines that may be titles.
        rows = [r.cells for r in sample if not r.is_comment] or [r.cells for r in sample]
        widths = Counter(map(len, [row for row in rows if any(map(is_number, row))] or rows))
        self.path, self.width = path, max(widths, key=lambda width: (widths[width], width))
        self._full = [r.cells for r in sample if len(r.cells) == self.width]
        self._typical = self._full[len(self._full) // 2 :][:20]  # where no title is
        columns = enumerate(zip(*self._typical, strict=True))
        self.numeric = [j for j, column in columns if 2 * sum(map(is_number, column)) > len(column)]
        self.header: list[str] = []
        start, is_header = self._first_line(sample, rest, sought.options.header)
        if is_header:
            self.header = _tidy(sample[start].cells, self.width)
            self.width = max(j + 1 for j, name in enumerate(self.header) if name or j < self.width)
        self.names = list(map(as_text, self.header[: self.width])) or None
        self.rows = [record for record in sample[start + is_header :] if not self._is_aside(record)]
        if not self.rows:
            raise InputError(f"{path} has no rows of data.")
        if is_header and self._has_units():
            units = self.rows.pop(0)
            shown = quoted(", ".join(units.filled))
            warn(f"{path}, line {units.line}: {shown} is read as units; left out.")
        self.start = self.rows[0].line

    def data(self, frame: pd.DataFrame, record: Callable[[int], Record]) -> pd.DataFrame:
        """The grid from ``start`` on, without blank rows, comments, repeated headers and notes."""
        doubtful = frame.count(axis=1) <= (self.width > 1)
        for j, mark in [(0, "#"), *[(j, name) for j, name in enumerate(self.header) if name][:1]]:
            texts = frame[j].unique() if frame[j].dtype.kind == "O" else ()
            doubtful |= frame[j].isin([t for t in texts if str(t).lstrip().startswith(mark)])
        records = {line: record(line) for line in frame.index[doubtful]}
        if aside := [line for line, each in records.items() if self._is_aside(each)]:
            frame = frame.drop(aside)

        def is_alone(word: str) -> bool:
            return not frame.iloc[:-1].select_dtypes(exclude="number").eq(word).any(axis=None)

        while len(self.rows[0].filled) > 1 and (last := records.get(frame.index[-1])):
            note, *more = last.filled
            if more or is_number(note) or is_missing(note) or not is_alone(note):
                break  # a row cut short, which is an error
            warn(f"{self.path}, line {last.line}: {quoted(note)} is read as a note, and left out.")
            frame = frame.iloc[:-1]
        word = as_text(next(iter(frame.iloc[-1].dropna()), ""))
        if _SUMMARY.fullmatch(word) and is_alone(word):
            raise InputError(
                f"{self.path}, line {frame.index[-1]}: {quoted(word)} begins a summary of the rows "
                "above, which is not data. Delete that line."
            )
        for line in frame.index[frame.iloc[:, self.width :].notna().any(axis=1)]:
            if any((found := record(line).cells)[self.width :]):
                raise InputError(
                    f"{self.path}, line {line}, column {self.width + 1}: the row has {len(found)} "
                    f"cells, but the table has {self.width} columns. Correct the row. In a text "
                    "file, quote any value that holds a comma, or name the --delimiter."
                )
        return frame.reindex(columns=range(self.width))

    def _is_aside(self, record: Record) -> bool:
        """Whether it is blank, a comment or the header again. A full row is no comment."""
        if record.filled in ([], [name for name in self.header if name]):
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

    def _first_line(
        self, sample: list[Record], rest: Iterator[Record], header: bool | None
    ) -> tuple[int, bool]:
        """Where in the sample the table begins, and whether with a header."""
        width, numeric, typical = self.width, self.numeric, self._typical
        used = max(sum(map(any, zip(*typical, strict=True))), 1)
        firsts = Counter(row[0] for row in self._full)

        def numbers(record: Record) -> int:
            return sum(map(is_number, record.at(numeric)))

        def is_wide(record: Record) -> bool:
            """Whether it could name every column, but perhaps the one that names the rows."""
            count = len(record.filled)
            if len(record.cells) == width - 1 and count < used:
                return 1 < count == used - 1 and cells.are_row_names([row[0] for row in typical])
            return count >= used or (count == used - 1 and (count > 1 or not record.cells[0]))

        def is_title(record: Record) -> bool:
            short = len(record.filled) < used and not is_number(record.filled[0])
            recurs = record.cells[0] and firsts[record.cells[0]] > (len(record.cells) == width)
            few = 2 * numbers(record) <= len(numeric)
            return self._is_aside(record) or (short and not recurs and few)

        start = next((i for i, record in enumerate(sample) if not is_title(record)), 0)
        if header is False:
            return start, False
        # A header stands no lower than the first row that has all its numbers.
        complete = (i for i, r in enumerate(sample) if i >= start and numbers(r) == len(numeric))
        end = next(complete, len(sample)) + 1 if numeric else start + 3
        top = {i: record for i, record in enumerate(sample[:end]) if is_wide(record)}
        wanted = {fold(name) for name in self._expected if not is_number(name)}
        hits = {i: len(wanted & {fold(c.lstrip("#")) for c in r.cells}) for i, r in top.items()}
        if (most := max(hits.values(), default=0)) > (not numeric and len(sample) > 1):
            return max(hits, key=hits.__getitem__), True
        blank = {i for i, record in top.items() if all(map(is_missing, record.at(numeric)))}
        worded = [i for i, record in top.items() if i not in blank and not numbers(record)]
        if worded:
            distinct = [i for i in worded if len(set(top[i].filled)) == len(top[i].filled)]
            at = (distinct or worded)[-1]
            return at - (at - 1 in distinct and _annotates(top[at], top[at - 1])), True
        above, line, below = sample[start - 1], sample[start], sample[start + 1 :]
        if header is None and below:
            if numeric:
                header = self._numbers_are_names(line, below)
            else:
                header = _words_are_names(line, chain(below, rest), bool(most))
            if header is None:
                raise HeaderInDoubt(self.path, line)
        if not header and start and len(above.filled) > 1 and not above.is_comment:
            doubt = f"{self.path}, line {above.line} has {len(above.filled)} names, but line "
            doubt += f"{line.line} has {width} cells"
            if numeric and all(row[j].lstrip("-").isdigit() for row in typical for j in numeric):
                raise InputError(
                    f"{doubt}. Name every column and quote any decimal commas; or, if that line is "
                    "a title, pass --no-header."
                )
            warn(f"{doubt}, so it is read as a title and not as a header.")
        return start, bool(header)

    def _numbers_are_names(self, line: Record, below: list[Record]) -> bool | None:
        """Whether a first line with numbers is a header, as wavelengths are; None if it may be."""
        counter = [str(j) for j in range(len(line.cells))]  # how pandas names unnamed columns
        numerals = {name for name in self._expected if is_number(name)}  # or columns' numbers
        asked = len(numerals) >= max(len(self.numeric) - 1, 2) and numerals <= {*line.cells}
        if asked or line.cells == ["", *counter[:-1]]:
            return True
        rows = [row for row in below[:50] if len(row.cells) == self.width]
        if not rows or len(line.cells) != self.width:
            return False
        columns = [j for j in self.numeric if is_number(line.cells[j])]
        others = {j for j, word in enumerate(line.cells) if word}.difference(columns)
        texts = [(line.cells[j], [cell for row in below for cell in row.at([j])]) for j in others]
        if any(word in column for word, column in texts):
            return False
        if any(fold(word) in _LABELS for word, _ in texts):
            return True
        spelt = [[cell.replace(",", ".") for cell in r.at(columns[:100])] for r in (line, *rows)]
        grid = np.array([[cells.parse_number(cell, ".") for cell in row] for row in spelt])
        first, later, steps, count = grid[0], grid[1:], np.diff(grid), grid.shape[1]
        if count < 2 or not ((steps[0] > 0).all() or (steps[0] < 0).all()):
            return False
        even = np.flatnonzero(np.isclose(steps, steps[:, :1]).all(axis=1)).tolist() == [0]
        low, high, fractions = np.fmin.reduce(later), np.fmax.reduce(later), later % 1 > 0
        far = (first < 2 * low - high) | (first > 2 * high - low)
        whole = (first % 1 == 0) & (fractions.mean(axis=0) > 0.5)
        unlike = len(rows) > 3 and np.mean(far | whole) >= 0.75
        counts = line.cells[:count] == counter[:count] and (count > 5 or fractions.any())
        if not (unlike or counts or (count > 5 and even)):
            return False
        if any(len(set(column)) <= len(column) / 2 for _, column in texts):
            return True  # a column of labels has this word nowhere else
        return None if count > 2 else False


def _words_are_names(line: Record, below: Iterator[Record], is_expected: bool) -> bool | None:
    """Whether the first line of a table of words is a header; None if it may be."""
    names, second = set(line.filled), next(below)
    if any(not names.isdisjoint(record.cells) for record in chain([second], below)):
        return False
    stems = {re.sub(r"\d+", "", record.filled[0]) for record in (line, second)}
    alike = len(stems) == 1 or len(second.filled[0]) == 1
    is_expected = is_expected or len(names) > 4 or any(fold(name) in _LABELS for name in names)
    return is_expected or (are_placeholders(line.filled) and not alike) or None


def _annotates(record: Record, above: Record) -> bool:
    """Units stand in brackets, or leave blank a column that the line above names."""
    pairs = list(zip(above.cells, record.cells, strict=False))[1:]
    bracketed = all(cell[0] in "([" for cell in record.filled)
    return bracketed or any(name and is_missing(cell) for name, cell in pairs)


def _tidy(header: list[str], width: int) -> list[str]:
    """Without NumPy's comment sign, and with the cell that R leaves out above its row names."""
    first, *others = header[header[0] == "#" and len(header) > width :]
    return [*[""] * (len(others) == width - 2), first.removeprefix("# "), *others]
