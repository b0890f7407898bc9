"""Turn callers' input into private, read-only arrays, or say what is wrong with it."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.comparisons import read_frame
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray, Seed, Sparse

A = TypeVar("A", bound=NDArray[Any])

#: Objectives hold fourth powers of the data, which must stay inside the range of a float.
_LARGEST, _SMALLEST = 1e60, 1e-60
#: Of a weight or a margin, and the inverse of the least that their largest may be.
MAX_WEIGHT = 1e30

#: The arrays that ``frozen`` has sealed, by id. Nothing else writes to them, so they can be shared.
_SEALED: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()


def frozen(array: A) -> A:
    """A private array, made read-only."""
    array.flags.writeable = False
    _SEALED[id(array)] = array
    return array


def is_frozen(values: object) -> bool:
    return _SEALED.get(id(values)) is values and not np.asarray(values).flags.writeable


def shared(values: Any, checked: A) -> A:
    """The checked copy of some values, frozen; or they themselves, if they are just that."""
    same = is_frozen(values) and (values.dtype, values.strides) == (checked.dtype, checked.strides)
    return values if same else frozen(checked)


def _place(index: NDArray[Any]) -> str:
    if len(index) == 2:
        return f"row {index[0]}, column {index[1]}"
    return f"row {index[0]}" if len(index) == 1 else f"position {tuple(index.tolist())}"


def _first_non_number(raw: NDArray[Any]) -> str:
    for index, value in np.ndenumerate(raw.astype(object)):
        try:
            float(value)
        except (TypeError, ValueError):
            return f"{_place(np.array(index))} holds {value!r}"
    return f"it holds {raw.dtype}"


def without_tensors(values: Any) -> Any:
    """PyTorch's tensors, alone or in a list, as arrays. NumPy cannot read one that has a gradient,
    is in bfloat16 or is on a GPU. Anything else is returned as it is."""
    if isinstance(values, list | tuple) and any(hasattr(type(each), "detach") for each in values):
        return [without_tensors(each) for each in values]
    if not hasattr(type(values), "detach"):
        return values
    tensor = values.detach().cpu()
    return (tensor if "complex" in str(tensor.dtype) else tensor.double()).numpy()


def as_floats(values: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    """A finite, C-ordered float64 copy of ``values``."""
    if np.ma.is_masked(values := without_tensors(values)):
        raise InputError(f"{name} has masked entries. Fill them or drop their rows.")
    try:
        raw = cast(Sparse, values).toarray() if sparse.issparse(values) else np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be rectangular, but its rows differ in length.") from error
    if raw.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers, but it holds {raw.dtype}.")
    try:
        array = np.array(raw, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, but {_first_non_number(raw)}.") from error
    if ndim is not None and array.ndim != ndim:
        raise InputError(f"{name} must have {ndim} dimensions, but its shape is {array.shape}.")
    finite = np.isfinite(array)
    if not finite.all():
        bad = np.argwhere(~np.atleast_1d(finite))
        kind = "NaN" if np.isnan(np.atleast_1d(array)[tuple(bad[0])]) else "infinity"
        raise InputError(
            f"{name} has {kind} at {_place(bad[0])} ({len(bad)} of {array.size} entries are not "
            "finite). Fill those entries or drop their rows."
        )
    return array


def as_points(X: ArrayLike, name: str = "X", *, d: int | None = None) -> Array:
    """A table with one point a row; if they lie beside those of X, with its d columns."""
    points = as_floats(X, name, ndim=2)
    if 0 in points.shape:
        raise InputError(f"{name} needs rows and columns, but its shape is {points.shape}.")
    if d not in (None, points.shape[1]):
        raise InputError(f"{name} has {points.shape[1]} columns, but X has {d}.")
    size = np.abs(points).max(axis=0)
    extreme = np.flatnonzero((size > _LARGEST) | ((size > 0) & (size < _SMALLEST)))
    if extreme.size:
        raise InputError(
            f"Column {extreme[0]} of {name} has values of size {size[extreme[0]]:.1e}, whose "
            "powers leave the range of a float. Rescale it."
        )
    return shared(X, points)


def as_indices(
    values: ArrayLike,
    name: str,
    *,
    size: int | None,
    widths: Collection[int] | None,
    counted: str = "rows of X",
) -> IntArray:
    """Whole numbers below ``size``, in rows of one of the ``widths`` (a vector for ``None``)."""
    array = as_floats(values, name)
    if array.size == 0:
        raise InputError(f"{name} is empty, but at least one is needed: there are no {name}.")
    if widths is None and array.ndim != 1:
        raise InputError(f"{name} must be a vector, but its shape is {array.shape}.")
    if widths is not None and (array.ndim != 2 or array.shape[1] not in widths):
        columns = " or ".join(map(str, widths))
        raise InputError(f"{name} must have {columns} columns, but its shape is {array.shape}.")

    def refuse(bad: NDArray[Any], fault: str, remedy: str) -> None:
        if bad.any():
            rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1))
            shown = ", ".join(f"{value:.15g}" for value in np.atleast_1d(array[rows[0]]))
            raise InputError(
                f"{name}[{rows[0]}] is [{shown}], but {fault} (row {rows[0]} is the first of "
                f"{len(rows)} such rows). {remedy}"
            )

    refuse(array != np.floor(array), "indices must be whole numbers", "Pass positions, not values.")
    refuse(array < 0, "indices cannot be negative", "They count from 0.")
    limit = 2**31 if size is None else size
    remedy = "If they count from 1, subtract 1." if array.max() == size else "They count from 0."
    refuse(array >= limit, f"that is out of range: the {counted} are 0 to {limit - 1}", remedy)
    return shared(values, array.astype(np.int64))


def as_comparisons(
    values: ArrayLike,
    name: str,
    *,
    size: int | None,
    widths: Collection[int] = (3,),
    counted: str = "rows of X",
) -> IntArray:
    """Triplets or quadruplets, with one warning for those that repeat an object.

    A data frame is read by its column names.
    """
    if (table := read_frame(values)) is not None:
        if table.weights is not None:
            raise InputError(
                f"{name} has a column of counts or votes. A problem takes those apart, as "
                "weights=, with one for each comparison; an estimator takes the table as it is."
            )
        values = table.objects
    rows = as_indices(values, name, size=size, widths=widths, counted=counted)
    if rows is values:  # those of another problem, which has given the warning
        return rows
    a, b, c, d = rows.T[[0, 1, 0, 2]] if rows.shape[1] == 3 else rows.T
    same_pair = ((a == c) & (b == d)) | ((a == d) & (b == c))
    return _warn_of_repeats(rows, (a == b) | (c == d) | same_pair, name, name)


def _warn_of_repeats(rows: IntArray, repeats: BoolArray, name: str, what: str) -> IntArray:
    if repeats.any():
        warn(
            f"{repeats.sum()} of {len(rows)} {what} repeat an object, such as "
            f"{name}[{repeats.argmax()}] = {rows[repeats.argmax()].tolist()}. They are scored as "
            "written."
        )
    return rows


def as_labels(y: ArrayLike, n_rows: int | None, name: str = "y") -> tuple[NDArray[Any], IntArray]:
    """The sorted classes, and each row's position among them."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{name} must hold one label a row, but its shape is {labels.shape}.")
    if n_rows is not None and len(labels) != n_rows:
        raise InputError(f"{name} has {len(labels)} labels, but the data have {n_rows} rows.")
    if labels.dtype.kind in "fO":
        for row, label in enumerate(labels.tolist()):
            if _is_missing(label):
                raise InputError(
                    f"{name} has a missing label ({label}) at row {row}. Drop the row."
                )
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name} mixes labels of different types. Use one type.") from error
    return classes, frozen(codes.astype(np.int64))


def _is_missing(label: object) -> bool:
    if isinstance(label, float):
        return not math.isfinite(label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def as_choice(value: object, name: str, allowed: Collection[str], *, also: str = "") -> str:
    if not isinstance(value, str) or value not in allowed:
        options = ", ".join([*map(repr, allowed), *([also] if also else [])])
        raise InputError(f"Unknown {name} {value!r}. Allowed: {options}.")
    return str(value)


def as_number(
    value: object, name: str, *, low: float = 0.0, high: float = math.inf, closed: bool = False
) -> float:
    """A finite number above ``low`` (or equal to it, if ``closed``) and below ``high``."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if (low <= number if closed else low < number) and number < high:
            return number
    kind = "a positive number" if (low, high, closed) == (0, math.inf, False) else "a number"
    interval = f"{'[' if closed else '('}{low:g}, {high:g})"
    raise InputError(f"{name} must be {kind} in {interval}, but it is {value!r}.")


def as_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but it is {value!r}.")
    return bool(value)


def as_count(value: object, name: str, *, low: int = 1) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise InputError(f"{name} must be a whole number of at least {low}, but it is {value!r}.")


def as_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(as_count(random_state, "random_state", low=0))


def require_symmetric(matrix: Array, name: str, *, rtol: float) -> None:
    skew = np.abs(matrix - matrix.T)
    if skew.max() > rtol * np.abs(matrix).max():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(
            f"{name} is not symmetric: entry ({i}, {j}) is {matrix[i, j]:.6g} but entry "
            f"({j}, {i}) is {matrix[j, i]:.6g}."
        )


def as_psd(values: ArrayLike, name: str, *, size: int | None = None, rtol: float = 1e-9) -> Array:
    """A symmetric matrix whose negative eigenvalues, if any, are the size of rounding errors."""
    matrix = as_floats(values, name, ndim=2)
    n = len(matrix) if size is None else size
    if matrix.shape != (n, n) or n == 0:
        raise InputError(f"{name} must be {n} x {n}, but its shape is {matrix.shape}.")
    if getattr(values, "dtype", None) == np.float32:
        rtol = max(rtol, 1e-6)
    require_symmetric(matrix, name, rtol=rtol)
    matrix = (matrix + matrix.T) / 2
    spectrum = np.linalg.eigvalsh(matrix)
    if spectrum[0] < -rtol * np.abs(spectrum).max():
        raise InputError(
            f"{name} is indefinite, not positive semidefinite: its eigenvalues run from "
            f"{spectrum[0]:.3g} to {spectrum[-1]:.3g}."
        )
    return shared(values, matrix)


def as_pairs(values: ArrayLike, name: str, *, size: int) -> IntArray:
    """Pairs of row numbers, perhaps none, with one warning for those that repeat a row."""
    if as_floats(values, name).size == 0:
        return frozen(np.zeros((0, 2), dtype=np.int64))
    pairs = as_indices(values, name, size=size, widths=(2,))
    return _warn_of_repeats(pairs, pairs[:, 0] == pairs[:, 1], name, f"{name} pairs")


def named_multiplier(
    multipliers: Mapping[str, ArrayLike], name: str, shape: tuple[int, ...]
) -> Array:
    """A private, finite copy of ``multipliers[name]``."""
    if name not in multipliers:
        raise InputError(f"The multipliers need {name!r}, but they hold {list(multipliers)}.")
    values = as_floats(multipliers[name], f"The multiplier {name!r}")
    if values.shape != shape:
        raise InputError(
            f"The multiplier {name!r} must have shape {shape}, but its shape is {values.shape}."
        )
    return values


def as_vector(values: ArrayLike, name: str, count: int, item: str) -> Array:
    array = as_floats(values, name)
    if array.shape != (count,):
        raise InputError(
            f"{name} must hold one number for each of the {count} {item}, but its shape is "
            f"{array.shape}."
        )
    return array


def as_amounts(values: ArrayLike, name: str, count: int, item: str) -> Array:
    """One number for each item, and none negative."""
    if ((array := as_vector(values, name, count, item)) < 0).any():
        at = int(array.argmin())
        raise InputError(f"{name} cannot be negative, but {name}[{at}] is {array[at]:g}.")
    return shared(values, array)


def _in_range(array: Array, name: str) -> Array:
    if array.any() and not 1 / MAX_WEIGHT <= array.max() <= MAX_WEIGHT:
        raise InputError(f"The largest of {name} is {array.max():.1e}. Rescale them towards 1.")
    return array


def as_weights(weights: ArrayLike | None, count: int, item: str) -> Array | None:
    if weights is None:
        return None
    checked = _in_range(as_amounts(weights, "weights", count, item), "weights")
    if not checked.any():
        raise InputError("The weights are all zero, so no comparison counts.")
    return checked


def as_margin(margin: ArrayLike, count: int, item: str) -> float | Array:
    if np.asarray(margin).ndim == 0:
        number = margin.item() if isinstance(margin, np.ndarray) else margin
        return as_number(number, "margin", closed=True, high=MAX_WEIGHT)
    return _in_range(as_amounts(margin, "margin", count, item), "margin")


def as_rank(rank: Any) -> int | None:
    return None if rank is None else as_count(rank, "rank")
