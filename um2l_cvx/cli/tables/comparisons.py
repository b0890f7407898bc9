"""Pairs, triplets and quadruplets from a file, as row numbers or as names."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.cells import NO_NAME, fold, is_number, quoted
from um2l_cvx._base.tables.comparisons import HEADERS, Answers, is_tally
from um2l_cvx._base.tables.table import Table
from um2l_cvx.cli import _options
from um2l_cvx.cli._options import FOR_COMPARISONS, SourceOptions, TableOptions, given
from um2l_cvx.cli._sample import Sample
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.cli.tables.layout import HeaderInDoubt
from um2l_cvx.files.disk import PathLike

_REMEMBERED = (*FOR_COMPARISONS, "index_base", "missing", "weights", "subject")  # by a saved map


def read_comparisons(
    path: PathLike,
    options: TableOptions,
    source: SourceOptions,
    *,
    role: str | None = None,
    objects: Sequence[str] | int | None = None,
    width: int | None = None,
    header: list[str] | None = None,
) -> Sample:
    """Comparisons as whole numbers from 0, or as text where the file names its objects.

    ``role`` is the option that gave the file, unless it is the data file. ``objects`` gives the
    number of objects, or their names, whose positions are then returned. A fitted map gives the
    ``width`` of its comparisons, and the ``header`` that its options suit.
    """
    if role is None:
        _options.refuse_options(given(options).keys() & _options.FOR_FEATURES, "a map")
        if options.missing == "impute":
            raise InputError("An answer cannot be filled in. Pass --missing drop.")
    known = set() if objects is None or isinstance(objects, int) else set(objects)
    parts = [role] if role else ["comparisons", "triplets", "quadruplets"]
    keys = [source.groups, source.subject]
    expected = [*HEADERS, *(options.drop or ()), *filter(None, [source.weights, *keys])]
    try:
        table = read_table(path, options, expected=expected, parts=parts)
    except HeaderInDoubt as doubt:
        if not known:
            raise
        table = read_table(path, replace(options, header=not known & doubt.cells), parts=parts)
    if width and source.subject and not (source.subject.isdigit() or table.matches(source.subject)):
        warn(f"{path} has no column {quoted(source.subject)}, so the common map answers for all.")
        keys[1] = None
    tags = [None if key is None else table.find(key) for key in keys]
    used = table.remaining(table.find_all(options.drop) | {j for j in tags if j is not None})
    found = [table.name(j) or f"({j + 1})" for j in used]
    if header not in (None, found):
        options = replace(options, columns=None, coding=None)
    names = _names(table, dict(zip(used, found, strict=True)), options, source.weights, width)

    widths = [_options.WIDTHS[role]] if role else [3, 4]
    coding = options.coding.split(",") if options.coding else None
    fours = 4 in (widths[0], width) or table.path.lower().endswith("'quadruplets'")
    lenient = options.missing == "drop"
    answers = Answers(table, names, bool(options.odd_one_out), coding, lenient, fours)
    rows, counts, sources = np.arange(len(table)), None, np.tile([*names], (len(table), 1))
    if min(len(names), *widths) > 2 and (said := answers.read()):
        rows, counts, sources = said.rows, said.weights, said.columns
    if sources.shape[1] not in widths:
        raise InputError(
            f"{table.path}: a comparison has {' or '.join(map(str, widths))} objects, but there "
            f"are {sources.shape[1]}. Keep only the columns that hold them."
        )

    used, live = np.unique(sources).tolist(), np.isin(np.arange(len(table)), rows)
    table = replace(table, kept=used if table.find_all(options.keep) else ())
    if not (live.any() and (live := live & _whole(table, used, live, known, lenient)).any()):
        raise InputError(f"{path}: no comparison is left, or every count is 0.")
    values = _objects(table.rows(live), used, source.names, objects, options.index_base)
    whole = live[rows]
    rows, sources = rows[whole], np.searchsorted(used, sources[whole])
    groups, subjects = (None if j is None else table.full(j, "subject")[rows] for j in tags)

    reading = {k: v for k, v in (given(options) | given(source)).items() if k in _REMEMBERED}
    return Sample(
        values[(np.cumsum(live) - 1)[rows, None], sources],
        weights=None if counts is None else counts[whole],
        groups=groups,
        subjects=subjects,
        reading=reading | ({"fitted_header": found} if options.columns or coding else {}),
        encoding=table.encoding,
        lines=None if np.array_equal(rows, range(len(table))) else table.frame.index[rows].tolist(),
    )


def require_base(found: Collection[Sample], path: object, options: TableOptions) -> None:
    """Row numbers that never name row 0 may count from 1."""
    open_question = found and options.index_base is None and options.row_id is None
    if open_question and all(each.X.dtype.kind == "i" and each.X.min() > 0 for each in found):
        raise InputError(
            f"{path} never names 0, so it may count from 1, as MATLAB and R do. Pass "
            "--index-base 1 if it does, and --index-base 0 if it does not."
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
                raise InputError(f"{table.place(j)} holds the weights. Keep it.")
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


def _whole(table: Table, columns: list[int], live: Any, known: set[str], drop: bool) -> Any:
    """Whether each row names all its objects. Only the ``live`` ones are asked to."""
    words = pd.DataFrame({j: table.words(j) for j in columns})
    absent = {word for word in pd.unique(words.to_numpy().ravel()) if word.lower() in NO_NAME}
    gaps = words.isin({""} if table.kept else absent - known).to_numpy() & live[:, None]
    return table.complete(gaps, columns, "object", "leave such rows out with --missing drop.", drop)


def _objects(
    table: Table, columns: list[int], named: bool, objects: Any, base: int | None
) -> NDArray[Any]:
    words = np.column_stack([table.words(j) for j in columns])
    distinct = pd.unique(words.ravel())
    if objects is None:
        named = named or 2 * sum(map(is_number, distinct)) < len(distinct)
    if base and (named or not isinstance(objects, int | None)):
        raise InputError(f"--index-base does not apply to {table.path}, which is read as names.")
    if objects is not None and not isinstance(objects, int):
        if (index := pd.Index(objects)).has_duplicates:
            twice = quoted(index[index.duplicated()][0])
            raise InputError(f"{table.path} names rows, but several rows are named {twice}.")
        places = index.get_indexer(words.ravel()).reshape(words.shape)
        if cell := table.first(places < 0, columns):
            raise InputError(f"{cell.place}: no object is named {quoted(cell.text)}. Correct it.")
        return places
    if named:
        table.refuse_twins(distinct, columns[0], "objects")
        return words.astype(str)
    base, limit = base or 0, objects or 2**31
    values = table.parsed(columns) - base
    valid = (values == np.floor(values)) & (values >= 0) & (values < limit)
    if cell := table.first(~valid, columns):
        from_one = not base and values.max() == limit
        hint = " If they count from 1, pass --index-base 1." if from_one else ""
        option = "--names" if objects is None else "--id and the column of the data that has them"
        raise InputError(
            f"{cell.place}: {quoted(cell.text)} is not a whole number from {base} to "
            f"{limit - 1 + base}.{hint} If these are names, pass {option}."
        )
    return values.astype(np.int64)
