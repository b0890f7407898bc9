"""Check the arrays of a conic program, which may come from a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.checks import as_floats, frozen, shared
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.problems.conic.cones import Cones

_LARGEST = 1e100


def as_data(values: ArrayLike, name: str) -> Array:
    data = as_floats(values, name, ndim=1)
    if abs(data).max(initial=0) > _LARGEST:
        raise InputError(f"{name} has entries above {_LARGEST:g}. Rescale the program.")
    return shared(values, data)


def as_whole(values: ArrayLike, name: str, low: int, high: float) -> IntArray:
    numbers = as_floats(values, name)
    if ((numbers != np.floor(numbers)) | (numbers < low) | (numbers >= high)).any():
        raise InputError(f"{name} must be whole numbers from {low} to {high - 1}.")
    return frozen(numbers.astype(np.int64))


def as_matrix(entries: Mapping[str, ArrayLike], m: int, n: int) -> sparse.csr_array:
    if not isinstance(entries, Mapping) or entries.keys() != {"rows", "columns", "values"}:
        raise InputError("A must be a dict of its entries' rows, columns and values.")
    rows = as_whole(entries["rows"], "The rows of A", 0, m)
    columns = as_whole(entries["columns"], "The columns of A", 0, n)
    values = as_data(entries["values"], "The conic program's A")
    if not rows.shape == columns.shape == values.shape or not m * n:
        raise InputError(
            "A needs a row, a column and a value for each entry, and b and c an entry each."
        )
    A = sparse.csr_array((values, (rows, columns)), (m, n))
    if A.nnz < len(values):
        raise InputError("A lists an entry twice.")
    A.eliminate_zeros()
    return A


def as_cones(given: Mapping[str, Any], m: int) -> dict[str, Any]:
    cones: dict[str, Any] = {}
    for kind, value in given.items():
        name = f"cones[{kind!r}]"
        if kind in ("zero", "nonneg", "exp"):
            cones[kind] = int(as_whole(value, name, 0, m + 1))
        elif kind in ("soc", "psd"):
            cones[kind] = tuple(as_whole(value, name, 2 if kind == "soc" else 1, m + 1).tolist())
        elif kind == "power" and all(0 < exponent < 1 for exponent in as_data(value, name)):
            cones[kind] = tuple(map(float, value))
        else:
            raise InputError(f"{name} is no known cone, or has an exponent outside (0, 1).")
    if (rows := Cones(**cones).sizes.sum()) != m:
        raise InputError(f"The cones have {rows} rows, but b has {m}.")
    return cones
