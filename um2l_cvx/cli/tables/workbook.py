"""A sheet of an Excel workbook."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from um2l_cvx.cli.tables.containers import choose_part, reading
from um2l_cvx.cli.tables.delimited import from_records
from um2l_cvx.cli.tables.layout import Record
from um2l_cvx.cli.tables.numbers import as_cell, is_number
from um2l_cvx.cli.tables.table import Dialect, Table, quoted, require_size
from um2l_cvx.cli.tables.write import require_library
from um2l_cvx.files import disk


def read_workbook(
    path: str, dialect: Dialect, expected: Collection[str], parts: Sequence[str]
) -> Table:
    """Numbers are read as stored, not as shown, and formulas as their last computed values."""
    openpyxl = require_library("openpyxl", "excel", path)
    with reading(path, "workbook"), open(path, "rb") as file, warnings.catch_warnings():
        # It warns of styles and extensions that it would lose on saving.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        names = [
            sheet.title
            for sheet in book.worksheets
            if dialect.sheet or (sheet.sheet_state == "visible" and _has_data(sheet, path))
        ]
        name = choose_part(path, "sheets", names, dialect.sheet, parts)
        records = list(_records(book[name], path))
    width = max((len(record.cells) for record in records), default=0)
    for record in records:
        record.cells.extend([""] * (width - len(record.cells)))
    return from_records(records, f"{path}, sheet {quoted(name)}", dialect, expected)


def _has_data(sheet: Any, path: str) -> bool:
    """Lines of prose, as on a sheet of notes, are no table."""
    return any(len(row.filled) > 1 or is_number(row.filled[0]) for row in _records(sheet, path))


def _records(sheet: Any, path: str) -> Iterator[Record]:
    """The rows that are not blank, each up to its last value."""
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    count = width = size = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        require_size(path, line, 0)
        count += bool(values)
        width = max(width, len(values))
        require_size(path, count, width)
        blank = values.count(None) == len(values)
        cells = [] if blank else ["" if value is None else as_cell(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        size += sum(map(len, cells))  # a workbook stores a repeated text only once
        disk.refuse_above(size, disk.MAX_TEXT_BYTES, path)
        if cells:
            yield Record(line, cells)
