"""A candidate solution as other programs write it: a table, or a NumPy or MATLAB file."""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.cells import as_text
from um2l_cvx._base.types import Array
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.cli.tables.arrays import Arrays, open_arrays
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.files.disk import PathLike


def read_matrix(
    path: PathLike,
    shape: tuple[int, ...],
    options: TableOptions | None = None,
    *,
    variable: str | None = None,
    factor: bool = False,
) -> Array:
    """An array of this shape; for a ``factor`` L, with any number of rows.

    K matrices may be stacked in a CSV file, and lie along the last axis or in a cell array in a
    MATLAB file. A vector may be a row or a column.
    """
    options = options or TableOptions()
    if (arrays := open_arrays(path)) is not None:
        values = _candidate(arrays, variable or options.sheet, shape, factor)
    else:
        values = _read_csv(path, options, shape, factor)
    array = as_floats(values, str(path))
    if (fitted := _fitted(array.shape, shape, factor)) is None:
        is_factor = not factor and len(shape) > 1 and _fitted(array.shape, shape, True)
        hint = " If it is L, with M = L'L, pass --components." if is_factor else ""
        wanted = f"L with {shape[-1]} columns" if factor else " x ".join(map(str, shape))
        found = " x ".join(map(str, array.shape)) or "one number"
        raise InputError(f"{path} is {found}, but the problem needs {wanted}.{hint}")
    return array.reshape(fitted)


def _fitted(found: tuple[int, ...], shape: tuple[int, ...], factor: bool) -> tuple[int, ...] | None:
    """The shape that ``found`` stands for, if it can stand for the one wanted."""
    if len(shape) == 1:
        return shape if math.prod(found) == max(found, default=1) == shape[0] else None
    count = math.prod(shape[:-2])
    if len(found) == 2 and found[0] % count == 0:
        found = (*shape[:-2], found[0] // count, found[1])
    wanted = (*shape[:-2], found[-2], shape[-1]) if factor and len(found) > 1 else shape
    return found if found == wanted else None


def _read_csv(path: PathLike, options: TableOptions, shape: tuple[int, ...], factor: bool) -> Array:
    if options.header is None and not factor and len(shape) > 1 and os.path.isfile(path):
        # The shape settles whether a first line of numbers is a header.
        rows = read_table(path, replace(options, header=False)).frame
        counts = list(map(as_text, rows.iloc[0].tolist())) == list(map(str, rows.columns))
        if (extra := len(rows) - math.prod(shape[:-1])) == 0 or (extra == 1 and counts):
            options = replace(options, header=bool(extra))
    table = read_table(path, options)
    return table.numbers(table.remaining())


def _candidate(arrays: Arrays, variable: str | None, shape: tuple[int, ...], factor: bool) -> Any:
    def stacked_first(size: tuple[int, ...]) -> tuple[int, ...]:
        return (*size[2:], *size[:2]) if arrays.is_matlab else size

    if variable is None or "" in arrays.shapes:
        fitting = [
            name
            for name, size in arrays.shapes.items()
            if name in arrays.cells or _fitted(stacked_first(size), shape, factor)
        ] or list(arrays.shapes)
        variable = fitting[0] if len(fitting) == 1 else None
    if variable not in arrays.shapes:
        raise InputError(f"{arrays.path} holds {list(arrays.shapes)}. Choose one with --variable.")
    values = arrays.read(variable)
    if variable not in arrays.cells:
        return np.moveaxis(values, 2, 0) if arrays.is_matlab and values.ndim == 3 else values
    parts = [as_floats(cell, arrays.path) for cell in values.ravel()]
    if factor and all(part.ndim == 2 for part in parts):  # rows of zeros leave L'L as it is
        rank = max(map(len, parts), default=0)
        parts = [part if part.size else np.zeros((0, shape[-1])) for part in parts]
        parts = [np.pad(part, [(0, rank - len(part)), (0, 0)]) for part in parts]
    return parts


def holds_matrix(path: PathLike, shape: tuple[int, ...] | None) -> bool:
    """Whether the file is one that ``write_matrix`` wrote, or could have. It may also raise."""
    if (arrays := open_arrays(path)) is not None:
        alone = set(arrays.shapes) in ({""}, {"M"})
    else:
        table = read_table(path, TableOptions())
        alone = table.names in (None, [str(j) for j in range(table.width)])
        table.numbers(table.remaining())
    return alone and (shape is None or read_matrix(path, shape).shape == shape)
