"""Delimited text. Its first lines give the layout, and pandas reads the rest."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

import pandas as pd

from um2l_cvx._base.cells import MISSING, is_number, proven_marks
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.table import Table, require_size
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.cli.tables.containers import reading
from um2l_cvx.cli.tables.layout import SAMPLE_ROWS, Layout, Record

_DELIMITERS = ("\t", ";", "|", ",")  # in a tie, the first: it is the least likely inside a cell
_HINT = re.compile(rb'"?sep=(.)"?[ ,;]*(?=\n)', re.IGNORECASE)  # Excel's first line
_NA = sorted({*MISSING, *map(str.lower, MISSING), "NULL"})
#: Before version 3.1, pandas rounds the last digit unless it is asked not to.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


def read_delimited(
    data: bytes, path: str, options: TableOptions, expected: Collection[str], *, all_text: bool
) -> Table:
    """``data`` is UTF-8, with one kind of line end."""
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.delimiter or "")
    delimiter = delimiter or options.delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(
            f"The delimiter must be one ASCII character, tab or space, not {delimiter!r}."
        )
    if hint := _HINT.match(data):
        delimiter, data = delimiter or hint[1].decode(), data[hint.end() :]
    count = data.count(b"\n") + (not data.endswith(b"\n"))
    require_size(path, count, 0)
    csv.field_size_limit(2**31 - 1)
    delimiter = delimiter or _likely_delimiter(data[: 2**22])

    def records(lines: Iterable[bytes], first: int = 1) -> Iterator[Record]:
        return _records(lines, path, delimiter, first)

    layout = Layout.find(records(io.BytesIO(data)), path, options.header, expected)
    require_size(path, count - layout.start + 1, layout.width)
    marks = proven_marks(islice(chain.from_iterable(row.cells for row in layout.rows), 1000))
    # Without one mark that is known, pandas gets none, and leaves such numbers to the table.
    known = [options.decimal] if options.decimal else list(marks) or ["."] * (delimiter == ",")
    text = set(range(layout.width)).difference(() if all_text else layout.numeric)
    # Labels are needed as they are spelt, and this saves reading them again.
    keys = [*(layout.names or [""] * layout.width)]
    text.update(
        j
        for j, key in enumerate(keys)
        if options.label in (key, str(j + 1), "last" * (j + 1 == len(keys)))
    )

    def parse(width: int, text: Collection[int], **more: Any) -> pd.DataFrame:
        stream = io.BytesIO(data)
        for _ in range(layout.start - 1):
            stream.readline()
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=r"\s+" if delimiter == " " else delimiter,
                decimal=known[0] if len(known) == 1 else "\a",
                names=range(width),
                index_col=False,
                dtype=dict.fromkeys(text, object),
                na_values={
                    j: [""] if j in text or j >= layout.width else _NA for j in range(width)
                },
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                **_EXACT | more,
            )

    frame, widest = None, max(layout.width, *(len(row.cells) for row in layout.rows))
    with suppress(pd.errors.ParserError):
        frame = parse(widest + 1, text)  # the spare column shows a row that is too long
    lines: Any = range(layout.start, count + 1)
    if frame is None or len(frame) != len(lines):  # a longer row yet, or a cell of several lines
        body = records(islice(io.BytesIO(data), layout.start - 1, None), layout.start)
        lines, widths = zip(*((row.line, len(row.cells)) for row in body), strict=True)
        require_size(path, len(lines), max(widths))
        with reading(f"{path}, line {lines[-1]},", "row", "Is a quotation mark left open?"):
            frame = parse(max(widest, *widths), text) if frame is None else frame
    frame.index = index = pd.Index(lines)
    split = cache(lambda: data.split(b"\n"))

    def record(line: int) -> Record:
        return next(records(map(split().__getitem__, range(line - 1, count)), line))

    @cache
    def spelt(j: int) -> pd.Series:
        typed = j not in text and frame[j].notna().any()
        return parse(j + 1, [j], usecols=[j])[j].set_axis(index) if typed else frame[j]

    rows = layout.data(frame, record, delimiter)
    return Table(
        path,
        layout.names,
        rows,
        spelt=spelt,
        marks=marks,
        decimal=options.decimal,
        doubts_points=delimiter == ";",
    )


def _records(lines: Iterable[bytes], path: str, delimiter: str, first: int) -> Iterator[Record]:
    texts = (line.decode(errors="ignore") for line in lines)
    if delimiter == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    line = first
    for cells in reader:
        # A cell may span lines, but one that holds whole rows of numbers has swallowed them.
        for number, cell in enumerate(cells if first + reader.line_num > line + 1 else (), start=1):
            for parts in (later.split(delimiter) for later in cell.splitlines()[1:]):
                if (
                    len(parts) > 1
                    and 2 * sum(map(is_number, map(str.strip, parts))) >= len(parts)
                    and cell.count(delimiter) > 1
                ):
                    place = f"{path}, line {line}, column {number}"
                    raise InputError(f"{place}: a quotation mark is left open.")
        yield Record(line, list(map(str.strip, cells)))
        line = first + reader.line_num


def _likely_delimiter(head: bytes) -> str:
    """The one that cuts most lines alike, and into the most numbers. Spaces are a last resort."""

    def merit(delimiter: str) -> tuple[float, float]:
        sample: list[Record] = []
        with suppress(InputError):  # the full reading will report it
            records = _records(io.BytesIO(head), "", delimiter, 1)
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
