"""Delimited text. Its first lines give the layout, and pandas reads the rest."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import pandas as pd

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.cells import MISSING, is_number, proven_marks
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx.cli.tables.containers import FEATURES, Sought, reading
from um2l_cvx.cli.tables.layout import SAMPLE_ROWS, Layout, Record

_DELIMITERS = ("\t", ";", "|", ",")  # in a tie, the first: it is the least likely inside a cell
_HINT = re.compile(rb'"?sep=(.)"?[ ,;]*(?=\n)', re.IGNORECASE)  # Excel's first line
_NA = sorted({*MISSING, *map(str.lower, MISSING), "NULL"})
#: Before version 3.1, pandas rounds the last digit unless it is asked not to.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}
_AS_IT_IS = {"index_col": False, "keep_default_na": False, "skip_blank_lines": False, **_EXACT}


def read_delimited(data: bytes, path: str, sought: Sought) -> Table:
    """``data`` is UTF-8, with one kind of line end."""
    options, delimiter = sought.options, sought.options.delimiter or ""
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
    if delimiter and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"The delimiter is one ASCII character, tab or space, not {delimiter!r}.")
    if hint := _HINT.match(data):
        delimiter, data = delimiter or hint[1].decode(), data[hint.end() :]
    require_size(path, count := data.count(b"\n") + (not data.endswith(b"\n")), 0)
    csv.field_size_limit(2**31 - 1)
    delimiter = delimiter or _likely_delimiter(data[: 2**22])
    records = partial(_records, path, delimiter)
    layout = Layout(records(io.BytesIO(data)), path, sought)
    require_size(path, count - layout.start + 1, layout.width)
    marks = proven_marks(islice(chain.from_iterable(row.cells for row in layout.rows), 1000))
    # Without one mark that is known, pandas gets none, and leaves such numbers to the table.
    known = [options.decimal] if options.decimal else list(marks) or ["."] * (delimiter == ",")
    dialect = {"sep": r"\s+" if delimiter == " " else delimiter, "skipinitialspace": True}
    dialect |= {"decimal": known[0] if len(known) == 1 else "\a", **_AS_IT_IS}
    keys = {**{str(j + 1): j for j in range(layout.width)}, "last": layout.width - 1}
    keys |= {name: j for j, name in enumerate(layout.names or ())}
    # Labels and comparisons are needed as they are spelt, and this saves reading them again.
    typed = {*layout.numeric} - {keys.get(options.label or "")} if sought.parts == FEATURES else ()

    def body() -> io.BytesIO:
        stream = io.BytesIO(data)
        stream.seek(sum(map(len, islice(stream, layout.start - 1))))
        return stream

    def parse(width: int, typed: Collection[int], **more: Any) -> pd.DataFrame:
        more["dtype"] = {j: object for j in range(width) if j not in typed}
        more["na_values"] = {j: _NA if j in typed else [""] for j in range(width)}
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(body(), names=range(width), **dialect, **more)

    frame, widest = None, max(layout.width, *(len(row.cells) for row in layout.rows))
    with suppress(pd.errors.ParserError):
        frame = parse(widest + 1, typed)  # the spare column shows a row that is too long
    lines: Any = range(layout.start, count + 1)
    if frame is None or len(frame) != len(lines):  # a longer row yet, or a cell of several lines
        sizes = {row.line: len(row.cells) for row in records(body(), layout.start)}
        require_size(path, len(lines := list(sizes)), widest := max(widest, *sizes.values()))
        with reading(f"{path}, line {lines[-1]},", "row", "Is a quotation mark left open?"):
            frame = parse(widest, typed) if frame is None else frame
    frame.index, split = lines, cache(lambda: data.split(b"\n"))

    def record(line: int) -> Record:
        return next(records(map(split().__getitem__, range(line - 1, count)), line))

    @cache
    def spelt(j: int) -> pd.Series:
        return parse(j + 1, (), usecols=[j])[j].set_axis(lines) if j in typed else frame[j]

    found: dict[str, Any] = {"spelt": spelt, "marks": marks, "doubts_points": delimiter == ";"}
    return Table(path, layout.names, layout.data(frame, record), **found)


def _records(path: str, delimiter: str, lines: Iterable[bytes], first: int = 1) -> Iterator[Record]:
    texts = (line.decode(errors="ignore") for line in lines)
    if delimiter == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
    reader, line = csv.reader(texts, delimiter=delimiter, skipinitialspace=True), first
    for cells in reader:
        for number, cell in enumerate(cells if first + reader.line_num > line + 1 else (), start=1):
            if cell.count(delimiter) > 1 and _holds_rows(cell, delimiter):
                place = f"{path}, line {line}, column {number}"
                raise InputError(f"{place}: a quotation mark is left open.")
        yield Record(line, list(map(str.strip, cells)))
        line = first + reader.line_num


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A cell may span lines, but one that holds whole rows of numbers has swallowed them."""
    rows = (line.split(delimiter) for line in cell.splitlines()[1:])
    return any(1 < len(row) <= 2 * sum(is_number(part.strip()) for part in row) for row in rows)


def _likely_delimiter(head: bytes) -> str:
    """The one that cuts most lines alike, and into the most numbers. Spaces are a last resort."""

    def merit(delimiter: str) -> tuple[float, float]:
        sample: list[Record] = []
        with suppress(InputError):  # the full reading will report it
            records = _records("", delimiter, io.BytesIO(head))
            sample.extend(islice((each for each in records if each.filled), SAMPLE_ROWS))
        rows = [record.cells for record in sample if not record.is_comment]
        cut = [row[:40] for row in rows if len(row) > 1]
        if not cut or (2 * len(cut) < len(rows) and len(rows[-1]) == 1):
            return -1, 0
        cells = [cell for row in cut for cell in row if cell]
        alike = Counter(map(len, cut)).most_common(1)[0][1] / len(rows)
        return round(alike * sum(map(is_number, cells)) / max(len(cells), 1), 1), round(alike, 1)

    merits = {each: merit(each) for each in _DELIMITERS if each.encode() in head}
    best = max(merits, key=merits.__getitem__, default=",")
    score, spaced = merits.get(best, (-1, 0)), merit(" ")
    # Without numbers to judge by, a line such as "1,5 2,5" is still better cut at its spaces.
    if spaced > score and (score[0] < 0 or (best == "," and spaced[0] >= score[0] + 0.3)):
        return " "
    return best
