"""Refuse a column that would mislead a fit: it gives the labels away, or it lacks values."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.preparation import Features
from um2l_cvx._base.types import Array, BoolArray

_ROWS = 20  # with fewer, a pattern may be chance
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|key)|id[\W_].*|row[\W_]?(id|n\w*)?|no\.?|nr\.?|#)|.*[a-z]I[dD]"
)
_TIME_NAME = re.compile(r"(?i)(^|[\W_])((date)?time(stamp)?|date|ts|created|updated)($|[\W_])")
_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 2, 3)]
_CODES = np.outer([*_NINES, 99.9, 99.99, 999.9, 999.25, 9999.9], [1, -1])


def refuse_empty(found: Features, rows: BoolArray | slice = slice(None)) -> None:
    if (empty := found.gaps[rows].all(axis=0)).any():
        table, j = found.table, found.columns[empty.argmax()]
        raise InputError(f"{table.place(j)} holds no values. Pass {table.flag('--drop', j)}")


def refuse_leaks(found: Features, rows: BoolArray, y: NDArray[Any] | None, unlabeled: Any) -> None:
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


def refuse_codes(found: Features) -> None:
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
