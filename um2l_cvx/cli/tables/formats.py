"""Choose the reader for a file, and read the formats that a library parses: workbooks, Parquet,
ARFF and svmlight."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import arff
import numpy as np
import pandas as pd

from um2l_cvx._base.errors import InputError, require_library
from um2l_cvx._base.tables.cells import as_text, is_number, quoted
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.cli.tables import containers
from um2l_cvx.cli.tables.arrays import MATLAB_REMEDY, open_arrays, read_arrays
from um2l_cvx.cli.tables.containers import Sought, choose_part, is_binary, open_zip, reading
from um2l_cvx.cli.tables.delimited import read_delimited
from um2l_cvx.cli.tables.layout import Layout, Record
from um2l_cvx.files import disk
from um2l_cvx.files.disk import PathLike

_TABLES = (".csv", ".tsv", ".data", ".arff", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
_PROSE = re.compile(r"(?i)(^|/)(readme|licen[cs]e|index$)|\.(md|pdf|docx?|html?|names|png|jpe?g)$")
# openpyxl shows neither of these while it streams values.
_MERGED = re.compile(r'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(r'<(?:\w+:)?c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*>\s*<(?:\w+:)?f[ />]')
_RELATION = re.compile(r"\s*+(?:%[^\n]*+\s*+)*+@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+('(?:\\.|[^'\\])*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.I)
_ARFF_KINDS = {"date": "string", "integer": "real", "real": "real"}
_JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H"}
_JAVA_DATES |= {"mm": "%M", "ss": "%S", "SSS": "%f", "Z": "%z"}
_SVMLIGHT_ROW = re.compile(r"[-+\d.,eE]+([ \t]+(?:qid|\d+):[-+\d.eE]+)*")


def read_table(path: PathLike, options: TableOptions, **more: Any) -> Table:
    """Read a table in any format. ``more`` holds the other fields of ``Sought``."""
    path, head, suffix = str(path), containers.first_bytes(path), Path(path).suffix.lower()
    sought = Sought(options, **more)
    if (arrays := open_arrays(path)) is not None:
        return read_arrays(arrays, sought)
    if suffix in _UNREAD and is_binary(head):
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or .xlsx.")
    if head and zipfile.is_zipfile(path):
        with reading(path, "zip archive"), open_zip(path, path, disk.MAX_TEXT_BYTES) as archive:
            if "[Content_Types].xml" in archive.namelist():
                return _read_workbook(archive, path, sought)
            asked, _, sheet = re.sub(r"(\.xls[xm])/", "\\1\0", options.sheet or "").partition("\0")
            member = _member(archive, path, asked or None, sought.parts)
            path, data = f"{path}, {member}", archive.read(member)
            if data.startswith(b"PK\3\4"):
                inner = sought._replace(options=replace(options, sheet=sheet or None))
                book = open_zip(io.BytesIO(data), path, disk.MAX_TEXT_BYTES)
                return _read_workbook(book, path, inner)
        if data.startswith(b"PAR1") and is_binary(data):
            return _read_parquet(io.BytesIO(data), path)
    elif options.sheet is not None:
        raise InputError(f"--sheet does not apply to {path}, which is no workbook or archive.")
    elif head.startswith(b"PAR1") and is_binary(head):
        with open(path, "rb") as file:
            return replace(_read_parquet(file, path), decimal=options.decimal)
    elif suffix in (".xlsx", ".xlsm", ".zip", ".parquet") and is_binary(head):
        raise InputError(f"{path} is damaged, or protected by a password. Save or copy it again.")
    else:
        data = disk.read_bytes(path)
    encoding = options.encoding or disk.encoding_of(data)
    data = disk.decode(data, path, encoding).encode()
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    start = data[: 2**22].decode(errors="ignore")
    if start.startswith("# Created by Octave") and data.count(b"\n# name: ") > 1:
        raise InputError(f"{path} holds several variables as text. {MATLAB_REMEDY}")
    if _RELATION.match(start):
        table = _read_arff(data, path)
    elif _is_svmlight(start):
        table = _read_svmlight(data, path, sought)
    else:
        table = read_delimited(data, path, sought)
    return replace(table, encoding=encoding, decimal=options.decimal)


def _member(archive: zipfile.ZipFile, path: str, asked: str | None, parts: Sequence[str]) -> str:
    """The table in an archive, which may also hold a README, and what macOS adds."""
    sizes = {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}
    files = [name for name in sizes if not PurePosixPath(name).name.startswith(".")]
    if "manifest.json" in files and all(name.endswith((".json", ".npy")) for name in files):
        raise InputError(f"{path} is a saved model or problem, not a table.")
    # A file of another ending may be the data, if it is larger than a table that may be a codebook.
    least = min((sizes[name] for name in files if name.lower().endswith(_TABLES)), default=0)
    tables = [name for name in files if name.lower().endswith(_TABLES) or sizes[name] > least]
    tables = [name for name in tables if not _PROSE.search(name)]
    usual = [name for name in files if PurePosixPath(name).stem in parts and ".xls" not in name]
    return choose_part(path, "files", files if asked else tables or files, asked, usual)


def _read_workbook(archive: zipfile.ZipFile, path: str, sought: Sought) -> Table:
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


def _read_parquet(file: BinaryIO, path: str) -> Table:
    arrow = require_library("pyarrow", "parquet", path)
    parquet = require_library("pyarrow.parquet", "parquet", path)
    with reading(path, "Parquet file"):
        metadata = parquet.read_metadata(file)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        if metadata.num_rows == 0:
            raise InputError(f"{path} has no rows of data.")
        cells = sum(chunk.num_values for chunk in chunks)
        require_size(path, metadata.num_rows, cells // metadata.num_rows)
        size = sum(c.total_uncompressed_size for c in chunks if "BYTE_ARRAY" in c.physical_type)
        disk.refuse_above(size, disk.MAX_TEXT_BYTES, path)
        # As a dictionary, a text that is repeated in every row can be measured before it is.
        source = parquet.ParquetFile(file, read_dictionary=[c.path for c in metadata.schema])
        frame = source.read(use_threads=False).to_pandas(integer_object_nulls=True)
    coded = frame.select_dtypes("category")
    counts = (each for name in coded for each in coded[name].value_counts().items())
    disk.refuse_above(sum(len(str(word)) * n for word, n in counts), disk.MAX_TEXT_BYTES, path)
    schema = metadata.schema.to_arrow_schema()
    described = (schema.pandas_metadata or {}).get("columns", ())
    nominal = {field.name for field in schema if arrow.types.is_dictionary(field.type)}
    nominal |= {each["name"] for each in described if each["pandas_type"] == "categorical"}
    kinds = dict.fromkeys(coded, "object") | {n: "category" for n in frame if str(n) in nominal}
    return Table.of_frame(frame.astype(kinds), path)


def _read_arff(data: bytes, path: str) -> Table:
    """The label is the attribute named class, or else the last if it is nominal."""
    line, kinds, lines, rows = 0, [], [], []

    def stream() -> Iterator[str]:
        """The library refuses dates, truncates integers, and is strict about spaces."""
        nonlocal line
        for content in map(str.strip, io.TextIOWrapper(io.BytesIO(data), "utf-8")):
            line += 1
            if declared := _ATTRIBUTE.fullmatch(content):
                kinds.append(declared[2])
                kind = _ARFF_KINDS.get(re.split(r"\W", declared[2])[0].lower(), declared[2])
                content = f"@attribute {declared[1]} {kind}"
            yield "@relation table" if _RELATION.match(content) else content

    with reading(path, "ARFF file", "Correct it."):
        try:
            parsed = arff.load(stream(), return_type=arff.DENSE_GEN)
            require_size(path, data.count(b"\n") - data.count(b"\n%") - line, len(kinds))
            for row in parsed["data"]:
                lines.append(line)
                rows.append(row)
        except arff.ArffException as error:
            raise InputError(
                f"{path}, line {line}: not valid ARFF ({type(error).__name__}). A row has one "
                "value for each attribute, as declared, and quotes any with spaces or commas."
            ) from None
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    frame = pd.DataFrame(rows, columns=[name for name, _ in parsed["attributes"]])
    for name, kind in zip(frame, kinds, strict=True):
        if kind.startswith("{"):
            frame[name] = frame[name].astype("category")
        elif stated := re.fullmatch(r"""(?i)date\s+["']?(.*?)["']?""", kind):
            layout = re.sub("|".join(_JAVA_DATES), lambda m: _JAVA_DATES[m[0]], stated[1])
            layout = re.sub(r"['\\]", "", layout)
            dates = pd.to_datetime(frame[name], format=layout, utc=True, errors="coerce")
            frame[name] = dates if dates.count() == frame[name].count() else frame[name]
    table = Table.of_frame(frame, path)
    table.frame.index = lines
    last = len(kinds) - 1 if kinds[-1].startswith("{") else None
    return replace(table, unit="line", label=next(iter(table.matches("class")), last))


def _is_svmlight(head: str) -> bool:
    """It has no ending of its own, but no other table has rows of ``label index:value ...``."""
    rows = filter(None, (line.partition("#")[0].strip() for line in head.split("\n", 1000)[:1000]))
    found = [_SVMLIGHT_ROW.match(row) for row in list(rows)[:5]]
    return all(found) and any(m and m[1] and m.end() == len(m.string) for m in found)


def _read_svmlight(data: bytes, path: str, sought: Sought) -> Table:
    """Columns are named by their index, as in ``7:``, so that two files always line up.

    A file ends at the last column that it uses. It is made to fit a model's ``features``.
    """
    from sklearn.datasets import load_svmlight_file

    features, base = sought.features, sought.options.index_base
    require_size(path, data.count(b"\n"), 0)
    with reading(path, "svmlight file", "A row is one label, then index:value in rising order."):
        X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
    end, by_index = X.shape[1], isinstance(features, list) and features[0].endswith(":")
    if said := re.search(rb"(?m)^# Column indices are (zero|one)-based", data[:4096]):
        base = int(said[1] == b"one") if base is None else base
    if (X.indices == 0).any():
        if base:
            raise InputError(f"{path} has a column 0, so it does not count from 1.")
        base = 0
    if isinstance(features, list) and by_index:
        base, end = 0, max(end, *(int(name.partition(":")[0]) + 1 for name in features))
    elif features is not None:
        count = features if isinstance(features, int) else len(features)
        if base is None and end <= count:
            raise InputError(
                f"{path} uses neither column 0 nor column {count}, so it may count from 0, as "
                "scikit-learn does, or from 1, as LIBSVM does. Pass --index-base 0 or 1."
            )
        end = max(end, count + (base != 0))
    first = int(base != 0)
    require_size(path, len(y), end)
    X.resize(len(y), end)
    frame = pd.DataFrame(np.column_stack([y, X[:, first:].toarray()]), range(1, len(y) + 1))
    names = ["label", *(f"{index}:" for index in range(first, end))]
    keys = ("label", "y", "class", "first", "last", "1")
    named = features is None or by_index
    return Table(path, names if named else None, frame, "row", label=0, label_keys=keys)
