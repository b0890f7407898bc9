"""A sheet of an Excel workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import pandas as pd

from um2l_cvx._base.tables.cells import as_text, is_number, quoted
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx.cli.tables.containers import Sought, choose_part, reading, require_library
from um2l_cvx.cli.tables.layout import Layout, Record
from um2l_cvx.files import disk

# openpyxl shows neither of these while it streams values.
_MERGED = re.compile(r'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(r'<(?:\w+:)?c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*>\s*<(?:\w+:)?f[ />]')


def read_workbook(archive: zipfile.ZipFile, path: str, sought: Sought) -> Table:
    """Numbers are read as stored, not as shown, and formulas as their last computed values."""
    openpyxl, options = require_library("openpyxl", "excel", path), sought.options
    with reading(path, "workbook"), warnings.catch_warnings():
        # It warns of styles and extensions that it would lose on saving.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        book = openpyxl.load_workbook(archive.fp, read_only=True, data_only=True, keep_links=False)
        names = [each.title for each in book.worksheets if options.sheet or _has_data(each, path)]
        sheet = book[choose_part(path, "sheets", names, options.sheet, sought.parts)]
        rows = dict(_rows(sheet, path))
        markup = sheet._get_source().read().decode(errors="ignore")  # noqa: SLF001
        books = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        stale = any(b'fullCalcOnLoad="1"' in each for each in books)
    path, width = f"{path}, sheet {quoted(sheet.title)}", max(map(len, rows.values()), default=0)
    grid = {line: values + [None] * (width - len(values)) for line, values in rows.items()}
    for left, top, _, bottom in map(openpyxl.utils.range_boundaries, _MERGED.findall(markup)):
        for line in range(top + 1, min(bottom, next(reversed(grid), 0)) + 1):
            if top in grid and line in grid and left <= width:
                grid[line][left - 1] = grid[top][left - 1]

    # A program that cannot compute a formula stores no value, or 0 and a request to compute.
    places = map(openpyxl.utils.coordinate_to_tuple, _FORMULA.findall(markup))
    formulas = {(i, j - 1): grid[i][j - 1] for i, j in places if i in grid and j <= width}
    stale = stale and not any(formulas.values())
    unknown = [cell for cell, value in formulas.items() if stale or value is None]
    for line, column in unknown:
        grid[line][column] = 0

    def record(line: int) -> Record:
        return Record(line, list(map(as_text, grid[line])))

    layout = Layout(map(record, grid), path, sought)
    frame = pd.DataFrame(list(grid.values()), list(grid), dtype=object).loc[layout.start :]
    faults: dict[int, str] = {}
    frame = layout.data(frame, record).infer_objects()
    table = Table(path, layout.names, frame, decimal=options.decimal, faults=faults)
    for line, column in unknown:
        if column not in faults and line in frame.index and column < table.width:
            faults[column] = (
                f"{path}, line {line}, {table.title(column)}: the formula was never computed. Open "
                "the workbook in a spreadsheet program, and save it again."
            )
    return table


def _has_data(sheet: Any, path: str) -> bool:
    """Lines of prose, as on a sheet of notes, are no table."""
    rows = (list(filter(None, map(as_text, values))) for _, values in _rows(sheet, path))
    return sheet.sheet_state == "visible" and any(r[1:] or any(map(is_number, r)) for r in rows)


def _rows(sheet: Any, path: str) -> Iterator[tuple[int, list[Any]]]:
    """The rows that have cells, by their lines."""
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    count = width = size = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        count, width = count + bool(values), max(width, len(values))
        require_size(path, line, 0)
        require_size(path, count, width)
        # A workbook stores a repeated text only once.
        size += sum(len(value) for value in filter(None, values) if isinstance(value, str))
        disk.refuse_above(size, disk.MAX_TEXT_BYTES, path)
        if values:
            yield line, [None if isinstance(v, str) and not v.strip() else v for v in values]
