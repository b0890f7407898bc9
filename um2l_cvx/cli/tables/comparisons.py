"""Pairs, triplets and quadruplets from a table, as row numbers or as names."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.cells import is_missing, is_number, quoted
from um2l_cvx._base.comparison_tables import HEADERS, is_tally, read_by_name
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.table import Table
from um2l_cvx._base.types import IntArray
from um2l_cvx.cli._sample import Comparisons
from um2l_cvx.cli.tables import Dialect
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.cli.tables.layout import HeaderInDoubt
from um2l_cvx.files.disk import PathLike


def read_comparisons(
    path: PathLike,
    dialect: Dialect | None = None,
    *,
    widths: Collection[int] = (3, 4),
    role: str | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    named: bool = False,
    objects: Sequence[str] | int | None = None,
    index_base: int | None = None,
    odd_one_out: bool = False,
    columns: str | None = None,
    coding: str | None = None,
    missing: str | None = None,
    weights: str | None = None,
    groups: str | None = None,
    bare_width: int | None = None,
    fitted_header: list[str] | None = None,
) -> Comparisons:
    """Read comparisons. ``role`` is the option that gave the file, unless it is the data file.

    ``named`` reads even numbers as names. ``objects`` gives the number of objects, or their names,
    whose positions are then returned. ``index_base`` is the number of the first object.

    ``weights`` names a column of counts. With ``bare_width``, a fitted map's, the table need not
    have it. With ``fitted_header``, ``columns`` and ``coding`` hold only under that header.
    """
    parts = [role] if role else ["comparisons", "triplets", "quadruplets"]
    expected = [*HEADERS, *drop, *filter(None, [weights, groups])]
    try:
        table = read_table(path, dialect, expected=expected, parts=parts)
    except HeaderInDoubt as doubt:
        if objects is None or isinstance(objects, int):
            raise
        header = set(objects).isdisjoint(doubt.cells)  # the known names settle it
        table = read_table(path, replace(dialect or Dialect(), header=header), parts=parts)
    grouped = [] if groups is None else [table.find(groups)]
    used = table.remaining(table.find_all(drop).union(grouped))
    names = found_header = [table.name(j) or f"({j + 1})" for j in used]
    if fitted_header not in (None, found_header):
        columns = coding = None
    if columns is not None:
        names = [name.strip() for name in columns.split(",")]
        if len(names) != len(used):
            raise InputError(
                f"--columns has {len(names)} names, but {path} has {len(used)} columns."
            )
        used, names = (
            [j for j, n in zip(used, names, strict=True) if n != "skip"],
            [n for n in names if n != "skip"],
        )
    if weights is not None:
        by_position = weights.lstrip("@-").isdigit() or weights.lower() in ("first", "last")
        if not bare_width or table.matches(weights) or (by_position and len(used) > bare_width):
            if (counted := table.find(weights)) not in used:
                raise InputError(f"{path}: {table.title(counted)} holds the weights. Keep it.")
            if not is_tally(names[used.index(counted)]):
                names[used.index(counted)] = "weight"
    if odd_one_out and table.names is None and columns is None:
        names[max(at for at, name in enumerate(names) if name != "weight")] = "odd"
    found = min(len(used), *widths) > 2 and read_by_name(
        names,
        [
            table.numbers([j])[:, 0] if is_tally(n) else table.words(j)
            for j, n in zip(used, names, strict=True)
        ],
        odd_one_out=odd_one_out,
        coding=coding.split(",") if coding else None,
        lenient=missing == "drop",
        quadruplets=4 in (min(widths), bare_width) or table.path.endswith("'quadruplets'"),
        place=lambda row, at: table.place(row, used[at]),
    )
    rows, counts, sources = np.arange(len(table)), None, np.tile(used, (len(table), 1))
    if found:
        rows, counts, sources = found.rows, found.weights, np.array(used)[found.columns]
    if sources.shape[1] not in widths:
        raise InputError(
            f"{table.path}, {table.unit} {table.frame.index[0]}: a comparison has "
            f"{' or '.join(map(str, widths))} objects, but there are {sources.shape[1]}. Keep only "
            "the columns that hold them."
        )
    used = np.unique(sources).tolist()
    if missing == "drop":
        gaps = np.any([list(map(is_missing, table.words(j))) for j in used], axis=0)
        for row in np.flatnonzero(gaps)[:1].tolist():
            warn(f"{table.place(row, used[0])}: an object is missing. Rows left out: {gaps.sum()}.")
        whole = ~gaps[rows]
        rows, sources, counts = (
            rows[whole],
            sources[whole],
            None if counts is None else counts[whole],
        )
    if len(rows) == 0:
        raise InputError(f"{path}: no comparison is left, or every count is 0.")
    read, at = np.unique(rows, return_inverse=True)
    part = replace(table, frame=table.frame.iloc[read], kept=used if keep else ())
    values = _objects(part, used, named, objects, index_base)
    return Comparisons(
        values[at[:, None], np.searchsorted(used, sources)],
        counts,
        None if np.array_equal(rows, range(len(table))) else table.frame.index[rows].tolist(),
        table.full(grouped[0], "group")[rows] if grouped else None,
        table.encoding,
        found_header,
    )


def require_base(found: Collection[Comparisons], path: object) -> None:
    """Row numbers that never name row 0 may count from 1."""
    if all(each.rows.dtype.kind == "i" and each.rows.min() > 0 for each in found):
        raise InputError(
            f"{path} never names 0, so it may count from 1, as MATLAB and R do. Pass "
            "--index-base 1 if it does, and --index-base 0 if it does not."
        )


def _objects(
    table: Table,
    columns: list[int],
    named: bool,
    objects: Sequence[str] | int | None,
    base: int | None,
) -> NDArray[Any]:
    cells = np.column_stack([table.full(j, "object") for j in columns])
    distinct = pd.unique(cells.ravel())
    if objects is None:
        named = named or 2 * sum(map(is_number, distinct)) < len(distinct)
    if base and (named or not isinstance(objects, int | None)):
        raise InputError(f"--index-base does not apply to {table.path}, which is read as names.")
    if objects is not None and not isinstance(objects, int):
        return _positions(table, columns, cells, pd.Index(objects))
    if named:
        table.refuse_twins(distinct, columns[0], "objects")
        return cells.astype(str)
    try:
        return _indices(table, columns, objects, base or 0)
    except InputError as error:
        option = "--names" if objects is None else "--id and the column of the data that has them"
        raise InputError(f"{error} If these are names, pass {option}.") from None


def _indices(table: Table, columns: list[int], size: int | None, base: int) -> IntArray:
    values = table.numbers(columns) - base
    limit = 2**31 if size is None else size
    for row, at in np.argwhere((values != np.floor(values)) | (values < 0) | (values >= limit))[:1]:
        hint = " If they count from 1, pass --index-base 1." * bool(
            not base and values.max() == size
        )
        raise InputError(
            f"{table.place(row, columns[at])}: {quoted(table.words(columns[at])[row])} is not a "
            f"whole number from {base} to {limit - 1 + base}.{hint}"
        )
    return values.astype(np.int64)


def _positions(
    table: Table, columns: list[int], cells: NDArray[Any], objects: pd.Index
) -> IntArray:
    for twice in objects[objects.duplicated()][:1]:
        raise InputError(
            f"{table.path} refers to rows by name, but several rows are named {quoted(twice)}."
        )
    found = objects.get_indexer(cells.ravel()).reshape(cells.shape)
    for row, at in np.argwhere(found < 0)[:1]:
        raise InputError(
            f"{table.place(row, columns[at])}: no object is named {quoted(cells[row, at])}. "
            "Check its spelling."
        )
    return found
