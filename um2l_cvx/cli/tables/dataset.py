"""Features and labels from a table."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.cells import (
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
from um2l_cvx.cli.tables import Dialect
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.cli.tables.screening import refuse_codes, refuse_leaks
from um2l_cvx.estimators._labels import look_measured, may_mean_unlabeled, read_labels
from um2l_cvx.files.disk import PathLike

_NEVER_A_CLASS = ("", "nan", "?", "#n/a", "<na>", "na", "n/a", "null")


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
    dialect: Dialect | None = None,
    *,
    label: str | None = None,
    numeric_label: bool = False,
    needs_label: str | None = None,
    unlabeled: str | None = None,
    row_id: str | None = None,
    weights: str | None = None,
    groups: str | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    one_hot: Collection[str] = (),
    na: Collection[str] = (),
    missing: str | None = None,
    index_base: int | None = None,
    schema: Schema | None = None,
    classes: Collection[str] = (),
) -> Dataset:
    """Every column is a feature but those with a role, and those to ``drop``.

    With ``needs_label``, the format's own label stands in for ``label``; it is the message for a
    file without one. ``schema`` asks for the columns of a fitted model, which has ``classes``.
    """
    roles = [row_id, weights, groups]
    expected = [*filter(None, [label, *roles]), *drop, *one_hot, *((schema and schema.names) or ())]
    table = read_table(
        path,
        dialect,
        expected=expected,
        label=label,
        features=schema and (schema.names or schema.count),
        index_base=index_base,
    )
    if index_base is not None and "first" not in table.label_keys:
        raise InputError(
            f"--index-base does not apply to {path}, which numbers no rows or columns."
        )
    label_at = None if label is None else _find_label(table, label)
    if label is None and needs_label is not None and (label_at := table.label) is None:
        raise InputError(needs_label)
    id_at, weights_at, groups_at = (None if key is None else table.find(key) for key in roles)
    if weights_at is not None and weights_at in (label_at, id_at):
        raise InputError(f"{path}: {table.title(weights_at)} cannot hold the weights as well.")
    apart = table.label if table.label_keys else None
    taken = table.find_all(drop) | {
        j for j in (label_at, id_at, weights_at, groups_at, apart) if j is not None
    }
    vouched = table.find_all(keep) | {j for j in (id_at, groups_at) if j is not None}
    if label_at is not None and (
        near_twins(classes) or any(c.lower() in _NEVER_A_CLASS for c in classes)
    ):
        vouched.add(label_at)  # as it must have been for the fit
    table = replace(table, na=na, kept=vouched)
    found = schema.features(table, taken) if schema else _features(table, taken, one_hot)
    table = found.table
    if schema is None or "keep" in schema.reading:
        refuse_codes(found)
    elif timed := [j for j in found.numeric if table.frame[j].dtype.kind == "m"]:
        raise InputError(
            f"{table.place(0, timed[0])}: this model does not record its unit for durations. Fit "
            "it again, or store the column as numbers in that unit."
        )
    usable, cells = np.ones(len(table), dtype=bool), None
    if label_at is not None:
        cells, usable = _labelled(table, label_at, numeric_label, unlabeled, missing)
    kept = found.rows(usable, missing)
    y, mark = None if cells is None else cells[kept], None
    if label_at is not None and y is not None and not numeric_label:
        y, mark = _classes(table, label_at, y, unlabeled)
    preparation = schema.preparation if schema else None
    if schema is None:
        for at in np.flatnonzero(found.gaps[kept].all(axis=0))[:1]:
            raise _empty(table, found.columns[at])
        labelled = kept.copy()
        labelled[kept] = True if y is None or mark is None else y != mark
        refuse_leaks(found, labelled, None if y is None else y[labelled[kept]], numeric_label)
        if missing is not None or found.words:
            preparation = Preparation.fit(found, kept, missing)
    if preparation is None:
        X = found.numbers if kept.all() else found.numbers[kept]
    else:
        X = preparation.transform(found, kept)
    if schema is None and label_at is not None and y is not None and not numeric_label:
        y, mark = _settled(table, label_at, y, mark, X)
    reading: dict[str, Any] = {"preparation": asdict(preparation)} if preparation else {}
    reading["keep"] = [at for at, j in enumerate(found.columns) if j in vouched]
    reading["na"] = list(na)
    return Dataset(
        X=X,
        feature_names=preparation.output_names
        if preparation
        else table.distinct_names(found.columns),
        y=y,
        row_names=None if id_at is None else table.full(id_at, "name").tolist(),
        kept=kept,
        preparation=preparation,
        unlabeled=mark,
        weights=None if weights_at is None else _weights(table, weights_at, kept),
        groups=None if groups_at is None else table.full(groups_at, "group")[kept],
        gaps=found.gaps[kept],
        reading=reading,
        encoding=table.encoding,
    )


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
    for at in np.flatnonzero(found.gaps.all(axis=0))[:1]:
        raise _empty(table, columns[at])
    return found


def _empty(table: Table, column: int) -> InputError:
    drop = table.flag("--drop", column)
    return InputError(
        f"{table.path}: {table.title(column)} holds no values. Leave it out with {drop}"
    )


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
        none = [c for c in distinct.difference(present) if numerals or c.lower() in _NEVER_A_CLASS]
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
