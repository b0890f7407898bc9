"""Choose the reader for a file."""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.table import Table
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.cli.tables import declared
from um2l_cvx.cli.tables.arrays import MATLAB_REMEDY, open_arrays, read_arrays
from um2l_cvx.cli.tables.containers import Sought, choose_part, first_bytes, is_binary, reading
from um2l_cvx.cli.tables.delimited import read_delimited
from um2l_cvx.cli.tables.workbook import read_workbook
from um2l_cvx.files import disk
from um2l_cvx.files.disk import PathLike

_TABLES = (".csv", ".tsv", ".data", ".arff", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
_PROSE = re.compile(r"(?i)(^|/)(readme|licen[cs]e|index$)|\.(md|pdf|docx?|html?|names|png|jpe?g)$")


def read_table(path: PathLike, options: TableOptions, **more: Any) -> Table:
    """Read a table in any format. ``more`` holds the other fields of ``Sought``."""
    path, head, suffix = str(path), first_bytes(path), Path(path).suffix.lower()
    sought = Sought(options, **more)
    if (arrays := open_arrays(path)) is not None:
        return read_arrays(arrays, sought)
    if suffix in _UNREAD and is_binary(head):
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or .xlsx.")
    if head and zipfile.is_zipfile(path):
        with reading(path, "zip archive"), _opened(path, path) as archive:
            if "[Content_Types].xml" in archive.namelist():
                return read_workbook(archive, path, sought)
            asked, _, sheet = re.sub(r"(\.xls[xm])/", "\\1\0", options.sheet or "").partition("\0")
            member = _member(archive, path, asked or None, sought.parts)
            path, data = f"{path}, {member}", archive.read(member)
            if data.startswith(b"PK\3\4"):
                inner = sought._replace(options=replace(options, sheet=sheet or None))
                return read_workbook(_opened(io.BytesIO(data), path), path, inner)
        if data.startswith(b"PAR1") and is_binary(data):
            return declared.read_parquet(io.BytesIO(data), path)
    elif options.sheet is not None:
        raise InputError(f"--sheet does not apply to {path}, which is no workbook or archive.")
    elif head.startswith(b"PAR1") and is_binary(head):
        with open(path, "rb") as file:
            return replace(declared.read_parquet(file, path), decimal=options.decimal)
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
    if declared.RELATION.match(start):
        table = declared.read_arff(data, path)
    elif declared.is_svmlight(start):
        table = declared.read_svmlight(data, path, sought)
    else:
        table = read_delimited(data, path, sought)
    return replace(table, encoding=encoding, decimal=options.decimal)


def _opened(file: PathLike | io.BytesIO, path: str) -> zipfile.ZipFile:
    """zipfile never gives more of a member than its declared size, so this bounds the work."""
    archive = zipfile.ZipFile(file)
    size = sum(entry.file_size for entry in archive.infolist())
    disk.refuse_above(size, disk.MAX_TEXT_BYTES, path)
    return archive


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
