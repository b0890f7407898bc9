"""What y says about each row: one class, several labels, or nothing."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from um2l_cvx._base.checks import as_choice, as_floats, as_labels
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.types import Array, BoolArray, IntArray

_COLLECTIONS = list, tuple, set, frozenset, np.ndarray
_MANY_CLASSES = 20
_CHANCE = 1e-4  # that identifiers would follow some column so closely


@dataclass(frozen=True, eq=False)
class Labels:
    """Row ``rows[t]`` has the label ``classes[codes[t]]``. A row may occur any number of times."""

    classes: NDArray[Any]  # sorted
    rows: IntArray  # sorted
    codes: IntArray

    @property
    def several(self) -> bool:
        """Whether some row has more than one label."""
        return bool((np.diff(self.rows) == 0).any())

    @property
    def known(self) -> IntArray:
        """The rows that have a label."""
        return _distinct(self.rows)

    def among(self, present: BoolArray) -> "Labels":
        """As if the other rows had no label. A class that only they have is gone."""
        kept = present[self.rows]
        if not kept.any():
            raise InputError("Every row that has a label has a sample_weight of zero.")
        used, codes = np.unique(self.codes[kept], return_inverse=True)
        return Labels(self.classes[used], self.rows[kept], codes)

    def membership(self, n_rows: int) -> sparse.csr_array:
        """(rows, classes): 1 where a row has a label."""
        shape = n_rows, len(self.classes)
        return sparse.csr_array((np.ones(len(self.rows)), (self.rows, self.codes)), shape=shape)

    def by_row(self, n_rows: int) -> IntArray:
        """Each row's position among the classes, and -1 for a row without a label."""
        codes = np.full(n_rows, -1)
        codes[self.rows] = self.codes
        return codes


def read_labels(y: Any, n_rows: int, unlabeled: Any = None) -> Labels:
    """From a vector, an indicator matrix, a table of label columns, or a set of labels a row."""
    if np.ndim(unlabeled) != 0:
        raise InputError(f"unlabeled must be one label, such as -1, but it is {unlabeled!r}.")
    if (found := _spread_out(y)) is None:
        values = column_or_1d(y, warn=True)
        rows, length = np.arange(len(values)), len(values)
    else:
        rows, values, length = found
    if length != n_rows:
        raise InputError(f"y has {length} labels, but the data have {n_rows} rows.")
    known = np.ones(len(values), dtype=bool)
    if unlabeled is not None and not is_auto(unlabeled):
        known[:] = [not _is_marker(value, unlabeled) for value in values.tolist()]
    if not known.any():
        raise InputError("y gives no row a label.")
    # Filling the gaps, and not closing them, keeps the row numbers in messages right.
    values = values[np.where(known, np.arange(len(values)), known.argmax())]
    classes, codes = as_labels(values, None)
    if values.dtype.kind == "O" and not isinstance(classes[0], str):
        values = np.array(values.tolist())  # such as a data frame's nullable integers
        classes = np.unique(values)
    if values.dtype.kind == "f" and (values % 1).any():
        check_classification_targets(values)
    rows, codes = np.divmod(_distinct((rows * len(classes) + codes)[known]), len(classes))
    return Labels(classes, rows, codes)


def require_classes(labels: Labels, unlabeled: object, X: Array | None = None) -> None:
    """Refuse to learn from one class, from a -1 that may mean "no label", or from measurements."""
    names = labels.classes.tolist()
    if len(names) < 2:
        raise InputError(f"y has only one class ({names[0]!r}), but at least two are needed.")
    if is_auto(unlabeled) and may_mean_unlabeled(labels):
        raise InputError(
            f"y holds -1 beside {len(names) - 1} other labels, none of them negative. Pass "
            "unlabeled=-1 if it means that the label is not known, or unlabeled=None if it is a "
            "class."
        )
    if look_measured(labels, X):
        alone = np.sum(np.bincount(labels.codes) == 1)
        raise InputError(
            f"y looks like measurements, and not classes: it has {len(names):,} different numbers "
            f"in {len(labels.rows):,} rows, and {alone:,} of them occur once. Bin them, or use "
            "GMKLRegressor. If they are classes, pass them as text: y.astype(str)."
        )


def may_mean_unlabeled(labels: Labels) -> bool:
    """Whether -1 stands beside two or more other labels, none of which is negative."""
    negative = [name for name in labels.classes.tolist() if re.match(r"-\d", str(name))]
    return len(labels.classes) > 2 and len(negative) == 1 and _is_marker(negative[0], -1)


def look_measured(labels: Labels, X: Array | None = None) -> bool:
    """Whether the labels are many numbers, and either most rows have one to themselves, or many do
    and a column of X rises or falls with them. The order of identifiers means nothing."""
    sizes = np.bincount(labels.codes)
    count, alone = len(sizes), np.sum(sizes == 1)
    if labels.classes.dtype.kind not in "iuf" or labels.several or count <= _MANY_CLASSES:
        return False
    if 2 * alone > len(labels.rows):
        return True
    if X is None or 5 * alone < count:
        return False
    means = labels.membership(len(X)).T @ X / sizes[:, None]
    ranks = stats.rankdata(means[:, np.ptp(X, axis=0) > 0], axis=0) - (count + 1) / 2
    order = np.arange(count) - (count - 1) / 2
    z = np.abs(order @ ranks).max(initial=0) / (order @ order) * np.sqrt(count - 1)  # Spearman's
    return bool(2 * stats.norm.sf(z) * X.shape[1] < _CHANCE)


def is_auto(value: object, name: str | None = None) -> bool:
    """With the ``name`` of an option that is otherwise a number, other text is refused."""
    if name is not None and isinstance(value, str):
        as_choice(value, name, ["auto"], also="a number")
    return isinstance(value, str) and value == "auto"


def _is_marker(label: Any, marker: object) -> bool:
    """NaN stands for every kind of missing value; among text, -1 has become "-1"."""
    if isinstance(marker, Real) and marker != marker:
        return label is None or (label == label) is not True
    if isinstance(label, Real) and isinstance(marker, Real) and float(label) == float(marker):
        return True
    return (label == marker) is True or str(label) == str(marker)


def _spread_out(y: Any) -> tuple[IntArray, NDArray[Any], int] | None:
    """For several labels a row: each label's row, the labels, and the number of rows."""
    if sparse.issparse(y):
        entries = sparse.coo_array(y)
        on = as_floats(entries.data, "y") > 0
        return entries.coords[0][on].astype(np.int64), entries.coords[-1][on], y.shape[0]
    if isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind != "O":
        return None
    cells = np.asarray(y) if hasattr(y, "__array__") else np.asarray(y, dtype=object)
    if cells.ndim == 2 and cells.shape[1] > 1:
        if (found := _indicators(cells)) is not None:
            return found
        if not isinstance(y, list | tuple):
            return _label_columns(cells)
    elif cells.ndim != 1 or not any(isinstance(cell, _COLLECTIONS) for cell in cells):
        return None
    sets = [list(cell) if isinstance(cell, _COLLECTIONS) else [cell] for cell in cells]
    rows = np.repeat(np.arange(len(sets)), [len(each) for each in sets])
    return rows, np.array([label for each in sets for label in each]), len(sets)


def _indicators(cells: NDArray[Any]) -> tuple[IntArray, IntArray, int] | None:
    """A table of 0 and 1, or of -1 and 1, has a column for each label."""
    distinct = set(cells.ravel().tolist())
    if not (distinct <= {0, 1} or distinct <= {-1, 1}):
        return None
    rows, columns = np.nonzero(cells == 1)
    return rows, columns, len(cells)


def _label_columns(cells: NDArray[Any]) -> tuple[IntArray, NDArray[Any], int]:
    """Each column classifies the rows in its own way."""
    columns = [read_labels(column, len(cells)) for column in cells.T]
    names = [[str(name) for name in column.classes.tolist()] for column in columns]
    if len(set().union(*names)) < sum(map(len, names)):
        warn(
            "Some label occurs in several columns of y. Rows are similar only if they agree within "
            "a column; if a label means the same in any column, pass a set of labels for each row."
        )
    values = [np.char.add(f"{j}: ", names[j])[column.codes] for j, column in enumerate(columns)]
    return np.tile(np.arange(len(cells)), len(columns)), np.concatenate(values), len(cells)


def _distinct(numbers: IntArray) -> IntArray:
    """``np.unique`` for numbers >= 0. That hashes them, which takes seconds for a million."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) != 0]
