"""Tables for spreadsheets and scripts."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import savemat

from um2l_cvx._base.errors import InputError, require_library
from um2l_cvx._base.tables.cells import is_formula
from um2l_cvx._base.types import Array
from um2l_cvx.files.disk import PathLike, replacing

_PACKERS: Any = {".gz": partial(gzip.compress, mtime=0), ".bz2": bz2.compress, ".xz": lzma.compress}
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")  # in XML


def guarded(value: object) -> object:
    """Text that a spreadsheet would run as a formula, behind the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and is_formula(value) else value


def csv_text(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """Numbers keep every digit, and text stays text."""
    text = io.StringIO()
    writer = partial(csv.writer, text, delimiter=delimiter, lineterminator="\n")
    # A spreadsheet may cut lines at semicolons or tabs instead, and so expose part of a cell.
    plain, quoting = writer(), writer(quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        risky = any(isinstance(value, str) and not set(value).isdisjoint(";\t\r") for value in row)
        (quoting if risky else plain).writerow(map(guarded, row))
    return text.getvalue()


def write_csv(path: PathLike, rows: Iterable[Sequence[object]]) -> None:
    """Write rows atomically: with tabs if the name says .tsv, and compressed if it says so."""
    endings = Path(str(path).lower()).suffixes[-2:]
    pack = _PACKERS.get(endings[-1]) if endings else None
    text = csv_text(rows, "\t" if ".tsv" in (endings if pack else endings[-1:]) else ",")
    data = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
    with replacing(path) as file:
        file.write(pack(data) if pack else data)


def write_table(
    path: PathLike, names: Sequence[str] | None, rows: Sequence[Sequence[object]]
) -> None:
    """Write the format that the name says, and CSV if it says none. None is an empty cell."""
    ending, header = Path(path).suffix.lower(), [] if names is None else [names]
    if ending not in (".xlsx", ".parquet", ".npy"):
        write_csv(path, [*header, *rows])
        return
    with replacing(path) as file:
        if ending == ".xlsx":
            _workbook([*header, *rows], path).save(file)
            return
        frame = pd.DataFrame(rows, columns=names).rename(columns=str)
        if ending == ".parquet":
            require_library("pyarrow", "parquet", path)
            frame.to_parquet(file, index=False)
        elif frame.select_dtypes(["number", "bool"]).shape == frame.shape:
            np.save(file, frame.to_numpy())
        else:
            raise InputError(f"{path}: an array holds numbers, and this has text. Write .csv.")


def write_matrix(path: PathLike, array: Array) -> None:
    """Write what ``read_matrix`` reads, in the format that the name asks for."""
    name = str(path).lower()
    if not name.endswith((".npy", ".mat")):
        write_table(path, None, array.reshape(-1, array.shape[-1]).tolist())
        return
    with replacing(path) as file:
        if name.endswith(".npy"):
            np.save(file, array)
        else:
            savemat(file, {"M": np.moveaxis(array, 0, 2) if array.ndim == 3 else array})


def _workbook(rows: Sequence[Sequence[object]], path: PathLike) -> Any:
    openpyxl = require_library("openpyxl", "excel", path)
    if len(rows) > 2**20 or len(rows[0]) > 2**14:
        raise InputError(f"{path}: a sheet has no room for so many rows or columns. Write .csv.")
    book = openpyxl.Workbook()
    for line, row in enumerate(rows, start=1):
        for column, value in enumerate(row, start=1):
            if isinstance(value, str) and (len(value) >= 2**15 or _UNWRITABLE.search(value)):
                raise InputError(f"{path}: a sheet cannot hold {value[:60]!r}. Write .csv.")
            # Left to itself, openpyxl makes a formula of =a, and rounds numbers to 16 digits.
            if value is not None:
                cell = book.active.cell(line, column, str(value))
                cell.data_type = "s" if isinstance(value, str) else "n"
    return book
