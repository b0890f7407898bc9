"""Features and labels from a table. A column that would mislead a fit is refused: it gives the
labels away, or it lacks values."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables import cells
from um2l_cvx._base.tables.preparation import Features, Schema, text_columns
from um2l_cvx._base.tables.table import Table
from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx.cli._options import SourceOptions, TableOptions
from um2l_cvx.cli._sample import Dataset, digest
from um2l_cvx.cli.tables.formats import read_table
from um2l_cvx.estimators._labels import look_measured, may_mean_unlabeled, read_labels
from um2l_cvx.files.disk import PathLike

_ROWS = 20  # with fewer, a pattern may be chance
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|key)|id[\W_].*|row[\W_]?(id|n\w*)?|no\.?|nr\.?|#)|.*[a-z]I[dD]"
)
_TIME_NAME = re.compile(r"(?i)(^|[\W_])((date)?time(stamp)?|date|ts|created|updated)($|[\W_])")
_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 2, 3)]
_CODES = np.outer([*_NINES, 99.9, 99.99, 999.9, 999.25, 9999.9], [1, -1])


def read_dataset(
    path: PathLike,
    options: TableOptions,
    source: SourceOptions,
    *,
    needs_label: str | None = None,
    schema: Schema | None = None,
    classes: Collection[str] = (),
) -> Dataset:
    """Every column is a feature but those with a role, and those that are dropped.

    With ``needs_label``, the format's own label stands in for ``--label``; it is the message for a
    file without one. ``schema`` and ``classes`` ask for the columns of a fitted model.
    """
    keys, one_hot = [options.row_id, source.weights, source.groups], source.one_hot or []
    expected = [*filter(None, [options.label, *keys]), *(options.drop or ()), *one_hot]
    features = schema.names or len(schema.categories) if schema else None
    table = read_table(path, options, expected=expected, features=features)
    if options.index_base is not None and "first" not in table.label_keys:
        raise InputError(f"--index-base does not apply to {path}, which holds no such numbers.")
    label = _find_label(table, options.label, needs_label)
    row_id, weights, groups = (None if key is None else table.find(key) for key in keys)
    if weights is not None and weights in (label, row_id):
        raise InputError(f"{table.place(weights)} cannot hold the weights as well.")
    roles = label, row_id, weights, groups, table.label if table.label_keys else None
    taken = table.find_all(options.drop) | {j for j in roles if j is not None}
    doubtful = cells.near_twins(classes) or any(name.lower() in cells.NO_NAME for name in classes)
    vouched = {j for j in (row_id, groups, label if doubtful else None) if j is not None}
    table = replace(table, na=options.na or (), kept=vouched | table.find_all(options.keep))
    found = schema.features(table, taken) if schema else _features(table, taken, one_hot)
    if schema is None or schema.keep is not None:  # an older model took such codes as they were
        _refuse_codes(found)

    table, measured, is_new = found.table, source.task == "regression", schema is None
    y, mark, kept = None, None, np.ones(len(table), dtype=bool)
    if label is not None:
        y, kept = _labels(table, label, measured, source.unlabeled, options.missing)
    kept = found.rows(kept, options.missing)
    if schema is None:
        _refuse_empty(found, kept)
        schema = Schema.fit(found, kept, options.missing)
    X, y = schema.transform(found, kept), None if y is None else y[kept]
    if label is not None and not measured:
        y, mark = _classes(table, label, y, source.unlabeled, X if is_new else None)
    if is_new:
        _refuse_leaks(found, kept, y, mark)
    names = None if row_id is None else table.full(row_id, "name").tolist()
    ids = names and [options.row_id, digest(names)]
    return Dataset(
        X,
        y,
        weights=None if weights is None else table.rows(kept).weights(weights),
        groups=None if groups is None else table.full(groups, "group")[kept],
        reading=schema.reading | {"left_out": np.flatnonzero(~kept).tolist(), "ids": ids},
        feature_names=schema.feature_names,
        encoding=table.encoding,
        schema=schema,
        row_names=names,
        kept=kept,
        gaps=found.gaps[kept],
        unlabeled=mark,
    )


def _features(table: Table, taken: set[int], one_hot: Collection[str]) -> Features:
    """A column that the file declares as categories needs no ``--one-hot``."""
    if not (columns := table.remaining(taken)):
        raise InputError(f"{table.path} has no columns left for features. Is --delimiter needed?")
    coded = table.find_all(named := [key for key in one_hot if key != "all" or table.matches(key)])
    if stray := coded.difference(columns):
        raise InputError(f"{table.place(min(stray))} is no feature, so --one-hot is idle.")
    kinds = table.frame.dtypes.tolist()
    coded.update(j for j in columns if isinstance(kinds[j], pd.CategoricalDtype))
    if len(named) < len(one_hot):
        others = [j for j in columns if j not in coded]
        coded.update(text_columns(table.parsed(others), others))
    _refuse_empty(found := Features(table, columns, coded))
    return found


def _find_label(table: Table, key: str | None, needs_label: str | None) -> int | None:
    if key is None:
        if needs_label and table.label is None:
            raise InputError(needs_label)
        return table.label if needs_label else None
    if table.label_keys and key.casefold() not in map(str.casefold, table.label_keys):
        raise InputError(
            f"{table.path} keeps its labels apart from its features, and has none under "
            f"{cells.quoted(key)}. Pass --label {table.label_keys[0]}."
        )
    return table.label if table.label_keys else table.find(key)


def _labels(
    table: Table, column: int, measured: bool, unlabeled: str | None, missing: str | None
) -> tuple[NDArray[Any], BoolArray]:
    """The labels, and the rows that have one. None is made up, under either ``--missing``."""
    remedy = "leave such rows out with --missing drop."
    if measured:
        labels = table.readable(table.parsed([column]), [column])[:, 0]
        absent = np.isnan(labels)
    else:
        labels = table.words(column)
        distinct = set(pd.unique(labels)) - {unlabeled}
        present = [word for word in distinct if not cells.is_missing(word)]
        numerals = len(present) > 1 and all(map(_is_numeral, present))
        # Among words, a word such as None is a class like any other.
        none = {w for w in distinct.difference(present) if numerals or w.lower() in cells.NO_NAME}
        absent = pd.Series(labels).isin(none & {""} if column in table.kept else none).to_numpy()
        if word := absent.any() and labels[absent.argmax()]:
            remedy += f" If {cells.quoted(word)} is a class, pass {table.flag('--keep', column)}"
    return labels, table.complete(absent, [column], "label", remedy, missing is not None)


def _classes(table: Table, column: int, words: Any, mark: Any, X: Array | None) -> tuple[Any, Any]:
    """Whole numbers if every label is one, so that 1 and 1.0 are one class; otherwise text.

    Also returns what the ``mark`` of a row without a class has become among them. With the X of a
    fit, it refuses what an estimator would, but in the command line's words.
    """
    codes, distinct = pd.factorize(words)
    y, spelt, measured = distinct.astype(str)[codes], [*distinct, *({mark} - {None})], False
    if all(map(_is_numeral, spelt)):
        values = np.array([cells.parse_number(w, cells.possible_marks(w)[0]) for w in spelt])
        whole = ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
        measured = not whole and len(distinct) > max(len(words) / 4, 10)
        if whole and not any(re.match(r"0\d", word) for word in distinct):
            y, mark = values.astype(np.int64)[codes], None if mark is None else int(values[-1])
    table.refuse_twins(distinct if y.dtype.kind == "U" else (), column, "classes")
    if X is None:
        return y, mark
    labels, keep = read_labels(y, len(y), mark), table.flag("--keep", column)
    if mark is None and column not in table.kept and may_mean_unlabeled(labels):
        raise InputError(
            f"{table.place(column)}: the label -1 often marks a row without a class. If so, pass "
            f"--unlabeled=-1. If it is a class, pass {keep}"
        )
    if not (measured or look_measured(labels, X)):
        return y, mark
    if column not in table.kept:
        raise InputError(
            f"{table.place(column, 0)}: the labels look like {len(labels.classes)} different "
            "measurements. Choose another --label, or fit gmkl with --task regression. If they are "
            f"classes, pass {keep}"
        )
    return y.astype(str), None if mark is None else str(mark)


def _is_numeral(word: str) -> bool:
    return cells.is_number(word) and not word.isalpha() and not cells.unit_of(word)


def _refuse_empty(found: Features, rows: BoolArray | slice = slice(None)) -> None:
    if (empty := found.gaps[rows].all(axis=0)).any():
        table, j = found.table, found.columns[empty.argmax()]
        raise InputError(f"{table.place(j)} holds no values. Pass {table.flag('--drop', j)}")


def _refuse_leaks(found: Features, rows: BoolArray, y: NDArray[Any] | None, unlabeled: Any) -> None:
    """``y`` has the labels of these ``rows``: measurements as floats, or else classes."""
    table = found.table
    if y is not None and unlabeled is not None:
        rows = rows.copy()
        rows[rows], y = y != unlabeled, y[y != unlabeled]
    target = None if y is None or len(y) < _ROWS else y if y.dtype == float else pd.factorize(y)[0]
    columns = dict(zip(found.numeric, found.numbers.T, strict=True)) | found.words
    for j in sorted(columns.keys() - table.kept):
        values = columns[j] if rows.all() else columns[j][rows]
        sign = None if j in found.words else _numbers_rows(found, j, values, target)
        if target is not None and _repeats(values, target):
            sign = "repeats the label in other terms"
        if sign:
            raise InputError(f"{table.place(j, 0)}: the column {sign}. {_advice(found, j)}")


def _advice(found: Features, j: int) -> str:
    drop, keep = found.table.flag("--drop", j), found.table.flag("--keep", j)
    return f"Leave it out with {drop}, or use it as a feature with {keep}"


def _numbers_rows(found: Features, j: int, values: Array, target: Array | None) -> str | None:
    """What shows that a column only identifies the rows, or says when they were recorded."""
    table, n, head = found.table, len(values), values[:200]
    name = table.name(j)
    is_id = bool(_ID_NAME.fullmatch(name))
    in_epoch = any(1e9 * unit < head[0] < 2.5e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    is_epoch = in_epoch and np.ptp(head) < head[0] / 2
    is_time = is_epoch or _TIME_NAME.search(name) or table.is_dated(j)
    distinct = len(np.unique(head)) > 0.9 * len(head)
    whole = not (head % 1 > 0).any()
    if n < 3 or not (is_time or (whole and (is_id or distinct))):
        return None
    steps = np.diff(values[~np.isnan(values)])
    if is_id and whole and np.nanmin(values) >= 0 and (distinct or name.lower().endswith("id")):
        return "looks like an id"
    if n >= _ROWS / 2 and abs(steps[:1].sum()) == 1 and (steps == steps[0]).all():
        return "counts the rows"
    rising = steps.any() and ((steps >= 0).all() or (steps <= 0).all())
    dense = len(np.unique(values)) > max(0.9 * n, np.ptp(values) / 2)
    if target is not None and (is_time or rising or dense):
        runs = _runs(target[np.argsort(values, kind="stable")])
        if (is_time and rising and runs > 0.5) or (distinct and runs > 0.9):
            kind = "a timestamp" if is_time else "a serial number"
            return f"looks like {kind}, and its order gives the labels away"
    if j == 0 and not name and distinct and whole and n >= _ROWS / 2 and values.min() >= 1000:
        sign = "holds distinct large whole numbers, as an id does"
        warn(f"{table.place(j)} {sign}. {_advice(found, j)}")
    return None


def _runs(target: Array) -> float:
    """How well each label foretells the next: 0 in a random order, and 1 if they are sorted."""
    if target.dtype == float:
        return float(1 - np.mean(np.diff(target) ** 2) / (2 * target.var() or 1))
    sizes = np.bincount(target)
    least, chance = len(sizes) - 1, len(target) - (sizes**2).sum() / len(target)
    changes = np.count_nonzero(np.diff(target))
    return float((chance - changes) / (chance - least)) if chance > least + 5 else 0.0


def _repeats(values: NDArray[Any], target: Array) -> bool:
    """Whether the column and the labels determine each other, where that cannot be chance."""
    if target.dtype == float:
        order = np.argsort(target[:1000])
        if values.dtype.kind == "O" or not np.ptp(target[order]):
            return False
        signs = np.sign(np.diff(values[order])), np.sign(np.diff(target[order]))
        return bool((signs[0] == signs[1]).all() or (signs[0] == -signs[1]).all())
    if not 0 < target.max() < len(target) / 3:
        return False
    return all(np.array_equal(pd.factorize(values[:n])[0], target[:n]) for n in (200, None))


def _refuse_codes(found: Features) -> None:
    """A value such as -999, repeated and far from all the others, stands for a missing one."""
    table, suspects = found.table, dict[float, list[int]]()
    if len(table) < _ROWS or not found.numeric:
        return
    ends = np.array([np.fmin.reduce(found.numbers), np.fmax.reduce(found.numbers)])
    doubtful = np.isin(ends, _CODES) | ((ends % 1 == 0) & (np.abs(ends) >= 99))
    for side, at in np.argwhere(doubtful).tolist():
        values, code, j = found.numbers[:, at], float(ends[side, at]), found.numeric[at]
        rest = values[(values != code) & ~np.isin(values, _CODES) & ~np.isnan(values)]
        if j in table.kept or len(rest) == 0 or not (spread := np.ptp(rest)):
            continue
        gap = code - rest.max() if side else rest.min() - code
        if code in _CODES:
            far = gap > spread or code < 0 <= rest.min()
        else:
            far = gap > 20 * spread and len(np.unique(rest)) >= 5
        if far:
            suspects.setdefault(code, []).append(at)
    for code, places in suspects.items():
        marked, columns = found.numbers[:, places] == code, [found.numeric[at] for at in places]
        if marked.sum() > 1 and (cell := table.first(marked, columns)):
            raise InputError(
                f"{cell.place}: {code:.15g} lies far from the other values, in {marked.sum()} "
                f"cells. If it marks a missing value, pass --na={code:.15g} and --missing. If it "
                f"is a measurement, pass {table.flag('--keep', *columns)}"
            )
