"""Programs that are equivalent to the stated ones, or relax them, and that solvers handle well."""

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray


def differences(X: Array, pairs: IntArray) -> Array:
    return X[pairs[:, 0]] - X[pairs[:, 1]]


def selection(columns: IntArray, width: int, values: Array | None = None) -> sparse.csr_array:
    """The matrix whose row t holds values[t], or else 1, in column columns[t]."""
    values = np.ones(len(columns)) if values is None else values
    rows = np.flatnonzero(values)
    return sparse.csr_array((values[rows], (rows, columns[rows])), (len(columns), width))
