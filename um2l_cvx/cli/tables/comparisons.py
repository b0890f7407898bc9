"""Pairs, triplets and quadruplets from a table, as row numbers or as names."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.cells import NO_NAME, fold, is_number, quoted
from um2l_cvx._base.comparison_tables import HEADERS, is_tally, read_by_name
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.table import Table
from um2l_cvx._base.types import IntArray
from um2l_cvx.cli._options import WIDTHS, SourceOptions, TableOptions
from um2l_cvx.cli._sample import Comparisons
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.cli.tables.layout import HeaderInDoubt
from um2l_cvx.files.disk import PathLike


def read_comparisons(
    path: PathLike,
    options: TableOptions,
    source: SourceOptions,
    *,
    role: str | None = None,
    objects: Sequence[str] | int | None = None,
    fitted: tuple[int, list[str] | None] | None = None,
) -> Comparisons:
    """Read comparisons. ``role`` is the option that gave the file, unless it is the data file.

    ``objects`` gives the number of objects, or their names, whose positions are then returned.
    ``fitted`` has the width of a map's comparisons, and the header that its options were given for.
    """
    known = () if objects is None or isinstance(objects, int) else objects
    parts = [role] if role else ["comparisons", "triplets", "quadruplets"]
    expected = [*HEADERS, *(options.drop or ()), *filter(None, [source.weights, source.groups])]
    try:
        table = read_table(path, options, expected=expected, parts=parts)
    except HeaderInDoubt as doubt:
        if not known:
            raise
        table = read_table(
            path, replace(options, header={*known}.isdisjoint(doubt.cells)), parts=parts
        )
    grouped = [] if source.groups is None else [table.find(source.groups)]
    used = table.remaining(table.find_all(options.drop or ()).union(grouped))
    header = [table.name(j) or f"({j + 1})" for j in used]
    if fitted and fitted[1] not in (None, header):
        options = replace(options, columns=None, coding=None)
    names = _names(
        table, dict(zip(used, header, strict=True)), options, source.weights, fitted and fitted[0]
    )
    widths, used = [WIDTHS[role]] if role else [3, 4], list(names)
    found = min(len(used), *widths) > 2 and read_by_name(
        list(names.values()),
        [table.numbers([j])[:, 0] if is_tally(names[j]) else table.words(j) for j in used],
        odd_one_out=bool(options.odd_one_out),
        coding=options.coding.split(",") if options.coding else None,
        lenient=options.missing == "drop",
        quadruplets=4 in (widths[0], fitted and fitted[0])
        or table.path.lower().endswith("'quadruplets'"),
        place=lambda row, at: table.place(row, used[at]),
    )
    rows, counts, sources = np.arange(len(table)), None, np.tile(used, (len(table), 1))
    if found:
        rows, counts, sources = found.rows, found.weights, np.array(used)[found.columns]
    if sources.shape[1] not in widths:
        raise InputError(
            f"{table.path}: a comparison has {' or '.join(map(str, widths))} objects, but there "
            f"are {sources.shape[1]}. Keep only the columns that hold them."
        )
    used = np.unique(sources).tolist()
    table = replace(table, kept=used if table.find_all(options.keep or ()) else ())
    whole = _whole(table, used, known, options.missing)[rows] if len(rows) else rows > 0
    if not whole.any():
        raise InputError(f"{path}: no comparison is left, or every count is 0.")
    rows, (read, at) = rows[whole], np.unique(rows[whole], return_inverse=True)
    part = replace(table, frame=table.frame.iloc[read])
    values = _objects(part, used, source.names, objects, options.index_base)
    return Comparisons(
        values[at[:, None], np.searchsorted(used, sources[whole])],
        None if counts is None else counts[whole],
        None if np.array_equal(rows, range(len(table))) else table.frame.index[rows].tolist(),
        table.full(grouped[0], "group")[rows] if grouped else None,
        table.encoding,
        header,
    )


def _names(
    table: Table,
    names: dict[int, str],
    options: TableOptions,
    weights: str | None,
    width: int | None,
) -> dict[int, str]:
    """The columns' names, as the options change them. A map of some ``width`` needs no weights."""
    if options.columns is not None:
        if len(roles := options.columns.replace(" ", "").split(",")) != len(names):
            raise InputError(f"--columns names {len(roles)}, but {table.path} has {len(names)}.")
        names = {j: role for j, role in zip(names, roles, strict=True) if role != "skip"}
    if weights is not None:
        by_position = weights.lstrip("@-").isdigit() or weights.lower() in ("first", "last")
        if not width or table.matches(weights) or (by_position and len(names) > width):
            if (j := table.find(weights)) not in names:
                raise InputError(f"{table.path}: {table.title(j)} holds the weights. Keep it.")
            names[j] = names[j] if is_tally(names[j]) else "weight"
    if options.odd_one_out and table.names is None and options.columns is None:
        names[max(j for j in names if names[j] != "weight")] = "odd"
    unanswered = len(names) == 3 and {"left", "right"} < {*map(fold, names.values())}
    if unanswered and not (width or options.odd_one_out):
        raise InputError(
            f"{table.path} has questions, but no answers. If left is always the nearer, name the "
            "options near and far (--columns)."
        )
    return names


def _whole(table: Table, columns: list[int], known: Collection[str], missing: str | None) -> Any:
    """Whether each row names all its objects."""
    words = pd.DataFrame({j: table.words(j) for j in columns})
    absent = {word for word in pd.unique(words.to_numpy().ravel()) if word.lower() in NO_NAME}
    gaps = words.isin({""} if table.kept else absent.difference(known)).to_numpy()
    for row, at in np.argwhere(gaps)[:1]:
        fault = f"{table.place(row, columns[at])}: the object is missing."
        if missing != "drop":
            raise InputError(f"{fault} Fill it in, or leave such rows out with --missing drop.")
        warn(f"{fault} Rows left out for that: {gaps.any(axis=1).sum()}.")
    return ~gaps.any(axis=1)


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
    cells = np.column_stack([table.words(j) for j in columns])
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
