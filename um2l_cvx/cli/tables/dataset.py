"""Features and labels from a table."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.cells import (
    NO_NAME,
    UNIT,
    is_missing,
    is_number,
    near_twins,
    parse_number,
    possible_marks,
    quoted,
)
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.preparation import Features, Preparation, Schema
from um2l_cvx._base.table import Table
from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx.cli._options import SourceOptions, TableOptions
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.cli.tables.screening import refuse_codes, refuse_leaks
from um2l_cvx.estimators._labels import look_measured, may_mean_unlabeled, read_labels
from um2l_cvx.files.disk import PathLike


@dataclass(frozen=True, eq=False)
class Dataset:
    X: Array
    feature_names: list[str] | None  # None unless each feature has a name of its own
    y: NDArray[Any] | None
    row_names: list[str] | None  # of every row in the file, whether kept or not
    kept: BoolArray  # the file's rows that X and y hold
    preparation: Preparation | None
    unlabeled: Any  # the mark of a row without a class, as y spells it
    weights: Array | None
    groups: NDArray[Any] | None
    gaps: BoolArray  # by row of X and by column before its preparation
    reading: dict[str, Any]  # what a model keeps, to read later tables alike
    encoding: str | None


def read_dataset(
    path: PathLike,
    options: TableOptions,
    source: SourceOptions,
    *,
    needs_label: str | None = None,
    schema: Schema | None = None,
) -> Dataset:
    """Every column is a feature but those with a role, and those that are dropped.

    With ``needs_label``, the format's own label stands in for ``--label``; it is the message for a
    file without one. ``schema`` asks for the columns of a fitted model.
    """
    found, (label, row_id, weights, groups) = _columns(path, options, source, needs_label, schema)
    table, measured = found.table, source.task == "regression"
    if schema is None or "keep" in schema.reading:  # an older model took such codes as they were
        refuse_codes(found)
    y, mark, labelled = None, None, np.ones(len(table), dtype=bool)
    if label is not None:
        y, labelled = _labelled(table, label, measured, source.unlabeled, options.missing)
    kept = found.rows(labelled, options.missing)
    if y is not None and label is not None:
        y, mark = (y[kept], None) if measured else _classes(table, label, y[kept], source.unlabeled)
    preparation = schema.preparation if schema else None
    if schema is None:
        _require_values(found, kept)
        refuse_leaks(found, kept, y, mark, measured)
        if options.missing is not None or found.words:
            preparation = Preparation.fit(found, kept, options.missing)
    X = preparation.transform(found, kept) if preparation else found.numbers[kept]
    if schema is None and label is not None and y is not None and not measured:
        y, mark = _settled(table, label, y, mark, X)
    reading: dict[str, Any] = {"preparation": asdict(preparation)} if preparation else {}
    reading["keep"] = [at for at, j in enumerate(found.columns) if j in table.kept]
    reading |= {"na": list(table.na), "times": found.times}
    names = preparation.output_names if preparation else table.distinct_names(found.columns)
    return Dataset(
        X=X,
        feature_names=names,
        y=y,
        row_names=None if row_id is None else table.full(row_id, "name").tolist(),
        kept=kept,
        preparation=preparation,
        unlabeled=mark,
        weights=None if weights is None else _weights(table, weights, kept),
        groups=None if groups is None else table.full(groups, "group")[kept],
        gaps=found.gaps[kept],
        reading=reading,
        encoding=table.encoding,
    )


def _columns(
    path: PathLike,
    options: TableOptions,
    source: SourceOptions,
    needs_label: str | None,
    schema: Schema | None,
) -> tuple[Features, list[int | None]]:
    """The features, and the columns of the labels, the names, the weights and the groups."""
    keys = [options.row_id, source.weights, source.groups]
    drop, one_hot, names = (
        options.drop or [],
        source.one_hot or [],
        schema.names if schema else None,
    )
    expected = [*filter(None, [options.label, *keys]), *drop, *one_hot, *(names or ())]
    table = read_table(
        path, options, expected=expected, features=names or (schema.count if schema else None)
    )
    if options.index_base is not None and "first" not in table.label_keys:
        raise InputError(f"--index-base does not apply to {path}, which holds no such numbers.")
    label = None if options.label is None else _find_label(table, options.label)
    if label is None and needs_label is not None and (label := table.label) is None:
        raise InputError(needs_label)
    _, row_id, weights, groups = roles = [
        label,
        *(None if key is None else table.find(key) for key in keys),
    ]
    if weights is not None and weights in (label, row_id):
        raise InputError(f"{path}: {table.title(weights)} cannot hold the weights as well.")
    apart = table.label if table.label_keys else None
    taken = table.find_all(drop) | {j for j in (*roles, apart) if j is not None}
    classes = schema.classes if schema else ()  # the user vouched for any that are doubtful
    doubtful = near_twins(classes) or any(name.lower() in NO_NAME for name in classes)
    vouched = {j for j in (row_id, groups, label if doubtful else None) if j is not None}
    table = replace(table, na=options.na or (), kept=vouched | table.find_all(options.keep or ()))
    return schema.features(table, taken) if schema else _features(table, taken, one_hot), roles


def _features(table: Table, taken: set[int], one_hot: Collection[str]) -> Features:
    """A column that the file declares as categories needs no ``--one-hot``."""
    if not (columns := table.remaining(taken)):
        raise InputError(f"{table.path} has no columns left for features. Is --delimiter needed?")
    named = [key for key in one_hot if key != "all" or table.matches(key)]
    encoded = table.find_all(named)
    if stray := encoded.difference(columns):
        raise InputError(
            f"{table.path}: {table.title(min(stray))} is no feature, so --one-hot is idle."
        )
    kinds = table.frame.dtypes.tolist()
    encoded.update(j for j in columns if isinstance(kinds[j], pd.CategoricalDtype))
    if len(named) < len(one_hot):
        encoded.update(table.text_columns([j for j in columns if j not in encoded]))
    found = Features(table, columns, encoded)
    _require_values(found, np.ones(len(table), dtype=bool))
    return found


def _require_values(found: Features, rows: BoolArray) -> None:
    for at in np.flatnonzero(found.gaps[rows].all(axis=0))[:1]:
        table, j = found.table, found.columns[at]
        remedy = f"Leave it out with {table.flag('--drop', j)}"
        raise InputError(f"{table.path}: {table.title(j)} holds no values. {remedy}")


def _weights(table: Table, column: int, rows: BoolArray) -> Array:
    table = replace(table, frame=table.frame.loc[rows])
    values = table.numbers([column])[:, 0]
    if values.min() < 0:
        place = table.place(int(values.argmin()), column)
        raise InputError(f"{place}: a weight cannot be negative, but this is {values.min():g}.")
    return values


def _find_label(table: Table, key: str) -> int:
    if not table.label_keys or table.label is None:
        return table.find(key)
    if key.casefold() not in map(str.casefold, table.label_keys):
        raise InputError(
            f"{table.path} keeps its labels apart from its features, and has none under "
            f"{quoted(key)}. Pass --label {table.label_keys[0]}."
        )
    return table.label


def _labelled(
    table: Table, column: int, numeric: bool, unlabeled: str | None, missing: str | None
) -> tuple[NDArray[Any], BoolArray]:
    """The labels, and the rows that have one. None is made up, under either ``--missing``."""
    if numeric:
        cells = table.numbers([column], features=True, gaps=missing is not None)[:, 0]
        absent = np.isnan(cells)
    else:
        cells = table.words(column)
        distinct = set(pd.unique(cells)) - {unlabeled}
        present = [cell for cell in distinct if not is_missing(cell)]
        numerals = len(present) > 1 and all(map(_is_numeral, present))
        # Among words, a word such as None is a class like any other.
        none = [c for c in distinct.difference(present) if numerals or c.lower() in NO_NAME]
        absent = (
            pd.Series(cells).isin(set(none) & {""} if column in table.kept else none).to_numpy()
        )
    for row in np.flatnonzero(absent)[:1].tolist():
        fault = f"{table.place(row, column)}: the label is missing"
        if missing is None:
            spelt = (
                cells[row]
                and f" If {quoted(cells[row])} is a class, pass {table.flag('--keep', column)}"
            )
            raise InputError(
                f"{fault}. Fill it in, or leave such rows out with --missing drop.{spelt}"
            )
        warn(f"{fault}. Rows left out for that: {absent.sum()}.")
    return cells, ~absent


def _classes(
    table: Table, column: int, cells: NDArray[Any], unlabeled: str | None
) -> tuple[NDArray[Any], Any]:
    """Whole numbers if every label is one, so that 1 and 1.0 are one class; otherwise text.

    Also returns what ``unlabeled``, the mark of a row without a class, has become among them.
    """
    codes, distinct = pd.factorize(cells)
    spelt = [*distinct, *([] if unlabeled is None else [unlabeled])]
    if all(map(_is_numeral, spelt)):
        values = np.array([parse_number(cell, possible_marks(cell)[0]) for cell in spelt])
        whole = ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
        if whole and not any(re.match(r"0\d", cell) for cell in distinct):
            return values.astype(np.int64)[codes], None if unlabeled is None else int(values[-1])
        if not whole and len(distinct) > max(len(cells) / 4, 10) and column not in table.kept:
            raise _measured(table, column, len(distinct))
    table.refuse_twins(distinct, column, "classes")
    return distinct.astype(str)[codes], unlabeled


def _settled(
    table: Table, column: int, y: NDArray[Any], mark: Any, X: Array
) -> tuple[NDArray[Any], Any]:
    """Refuse what an estimator would, but in the command line's words."""
    labels = read_labels(y, len(y), mark)
    if mark is None and column not in table.kept and may_mean_unlabeled(labels):
        raise InputError(
            f"{table.path}, {table.title(column)}: the label -1 often marks a row without a class. "
            f"If so, pass --unlabeled=-1. If it is a class, pass {table.flag('--keep', column)}"
        )
    if not look_measured(labels, X):
        return y, mark
    if column not in table.kept:
        raise _measured(table, column, len(labels.classes))
    return y.astype(str), None if mark is None else str(mark)


def _measured(table: Table, column: int, count: int) -> InputError:
    return InputError(
        f"{table.place(0, column)}: the labels look like {count} different measurements. Choose "
        "another --label, or fit gmkl with --task regression. If they are classes, pass "
        f"{table.flag('--keep', column)}"
    )


def _is_numeral(cell: str) -> bool:
    return is_number(cell) and not cell.isalpha() and not UNIT.search(cell)
