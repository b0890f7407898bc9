"""The passage between floats and rationals, and the search for the least correction that holds."""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np
from flint import fmpq, fmpq_mat

from um2l_cvx._base.types import Array
from um2l_cvx.check_proof import Invalid, number

#: Factors that shrink, factors that grow, and shares to add.
SHRINK = [1.0, *(1 - 2.0 ** np.arange(-52, 0)), *(2.0 ** -np.arange(2, 40)), 0.0]
GROW = [1.0, *(1 + 2.0 ** np.arange(-52, 40))]
PAD = [0.0, *(4.0 ** np.arange(-45, 2))]
_EAGER_RUNGS = (0, 4, 8)  # tried before any bisection, since one of them nearly always holds


def first_rung(ladder: Sequence[float], test: Callable[[float], object]) -> float | None:
    """An early rung that passes the test, given that all later ones then do. A rung at which the
    checker objects has failed."""

    def holds(rung: float) -> bool:
        try:
            return bool(test(rung))
        except Invalid:
            return False

    for position in _EAGER_RUNGS:
        if holds(ladder[position]):
            return ladder[position]
    position = bisect_left(ladder, True, lo=_EAGER_RUNGS[-1] + 1, key=holds)
    return ladder[position] if position < len(ladder) else None


def exact_list(values: Array) -> list[fmpq]:
    return list(map(number, values.ravel().tolist()))


def exact_matrix(A: Array) -> fmpq_mat:
    """A vector becomes a row."""
    return fmpq_mat(*np.atleast_2d(A).shape, exact_list(A))


def nearest(value: fmpq) -> float:
    return int(value.p) / int(value.q)


def floats(A: fmpq_mat) -> Array:
    return np.reshape(list(map(nearest, A.entries())), (A.nrows(), A.ncols()))


def part(A: fmpq_mat, rows: Sequence[int], columns: Sequence[int]) -> fmpq_mat:
    return fmpq_mat(len(rows), len(columns), [A[i, j] for i in rows for j in columns])


def round_up(value: fmpq | None) -> float:
    """The least float that is not below the value. None is no bound."""
    largest = number(sys.float_info.max)
    if value is None or value > largest:
        return math.inf
    close = nearest(max(value, -largest))
    return close if number(close) >= value else math.nextafter(close, math.inf)


def round_down(value: fmpq | None) -> float:
    return 0.0 - round_up(None if value is None else -value)
