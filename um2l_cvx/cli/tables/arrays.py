"""NumPy's .npy and .npz, and MATLAB's .mat."""

import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat, matlab, whosmat

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.cells import quoted
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx.cli.tables import containers
from um2l_cvx.cli.tables.containers import FEATURES, Sought, choose_part, reading
from um2l_cvx.files import disk
from um2l_cvx.files.disk import PathLike

_LABELS = ("y", "labels", "label", "target", "gnd")  # the usual names of the array of labels
_NUMPY_REMEDY = "Write arrays of numbers or text, not objects, with np.save or np.savez."
MATLAB_REMEDY = "MATLAB's 7.3 and Octave's text are not read: write it with save(..., '-v7')."


@dataclass(frozen=True)
class Arrays:
    """A file's arrays, whose sizes are known before any is read."""

    path: str
    shapes: dict[str, tuple[int, ...]]  # the one array of a .npy file is named ""
    load: Callable[[str], Any]
    is_matlab: bool = False
    cells: Collection[str] = ()  # the names of MATLAB's cell arrays

    def read(self, name: str) -> Any:
        disk.refuse_above(8 * math.prod(self.shapes[name]), disk.MAX_ARRAY_BYTES, self.path)
        remedy = MATLAB_REMEDY if self.is_matlab else _NUMPY_REMEDY
        with reading(self.path, "file of arrays", remedy):
            return self.load(name)


def open_arrays(path: PathLike) -> Arrays | None:
    """``None`` for a file of another kind."""
    if not os.path.isfile(path):
        return None
    start, suffix = containers.first_bytes(path), Path(path).suffix.lower()
    if suffix == ".npy" or start.startswith(np.lib.format.MAGIC_PREFIX):
        with reading(path, ".npy file", _NUMPY_REMEDY):
            array = np.lib.format.open_memmap(path, mode="r")
        return Arrays(str(path), {"": array.shape}, lambda _: array)
    if suffix == ".npz":
        with reading(path, ".npz file", _NUMPY_REMEDY):
            return _open_npz(str(path))
    if start.startswith(b"MATLAB ") or (suffix == ".mat" and containers.is_binary(start)):
        disk.refuse_above(os.path.getsize(path), disk.MAX_ARRAY_BYTES, path)
        with reading(path, "MATLAB file", MATLAB_REMEDY):
            return _open_mat(str(path))
    return None


def _open_npz(path: str) -> Arrays:
    npy, shapes = np.lib.format, {}
    with containers.open_zip(path, path, disk.MAX_ARRAY_BYTES) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                first = npy.read_magic(member) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shapes[name.removesuffix(".npy")] = header(member)[0]
    if {"format", "shape", "data"} <= set(shapes):  # where data would pass for the table
        raise InputError(f"{path} holds a SciPy sparse matrix. Save it dense, or as svmlight.")
    return Arrays(path, shapes, lambda name: np.load(path, allow_pickle=False)[name])


def _open_mat(path: str) -> Arrays:
    # Each variable is listed on its own, since SciPy cannot list a file that holds an object such
    # as a string or a table.
    with open(path, "rb") as file:
        version, _ = matlab.matfile_version(file)
        parts = [part for _, part in matlab.varmats_from_mat(file)] if version == 1 else [path]
    sources, shapes, cells = {}, {}, set()
    for part in parts:
        with suppress(TypeError):
            for name, shape, kind in whosmat(part):
                if not name.startswith("__") and kind not in ("struct", "object", "function"):
                    sources[name], shapes[name] = part, shape
                    cells |= {name} if kind == "cell" else set()
    return Arrays(path, shapes, lambda n: loadmat(sources[n], variable_names=[n])[n], True, cells)


def read_arrays(arrays: Arrays, sought: Sought) -> Table:
    """One array as a table, with the file's labels, if it has any, as a last column."""
    shapes, parts, asked = arrays.shapes, sought.parts, sought.options.sheet
    labels = [name for wanted in _LABELS for name in shapes if name.lower() == wanted]
    label = sought.options.label if sought.options.label in shapes else next(iter(labels), None)
    tables = [n for n, shape in shapes.items() if n != label and len(shape) == 2 and shape[1] > 1]
    usual = [name for name in shapes if name.casefold() in map(str.casefold, parts)]
    likely = [] if asked else usual or tables
    name = choose_part(arrays.path, "arrays", likely or list(shapes), asked, parts)
    path = f"{arrays.path}, array {quoted(name)}" if name else arrays.path
    if len(shape := shapes[name]) not in (1, 2) or 0 in shape:
        raise InputError(f"{path} has the shape {shape}, but a table has rows and columns.")
    require_size(path, rows := shape[0], math.prod(shape[1:]))
    frame = pd.DataFrame(_cells(arrays.read(name), path).reshape(rows, -1), range(1, rows + 1))
    if label is None or label == name or parts != FEATURES:
        if label and label != name and rows in shapes[label] and not shapes.keys() & FEATURES:
            raise InputError(
                f"{arrays.path} also holds {label!r}, which may be the answers to its comparisons. "
                "Save it as their last column, and name that with --columns."
            )
        return Table(path, None, frame, "row")
    if math.prod(shapes[label]) != rows or rows not in shapes[label]:
        raise InputError(
            f"{path} has {rows} rows, but the labels {quoted(label)} have the shape "
            f"{shapes[label]}. Give each example a row and one label; transpose the table if its "
            "examples are columns."
        )
    frame[last := frame.shape[1]] = _cells(arrays.read(label), path).ravel()
    return Table(path, None, frame, "row", label=last, label_keys=(label, "last"))


def _cells(values: Any, path: str) -> Any:
    values = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind in "US":
        return values.astype(object)
    if values.dtype.kind == "O" and max(map(np.size, values.flat)) <= 1:  # MATLAB's cells
        return np.frompyfunc(lambda cell: cell.item() if cell.size else None, 1, 1)(values)
    raise InputError(f"{path} holds neither real numbers nor text, one value to a cell.")
