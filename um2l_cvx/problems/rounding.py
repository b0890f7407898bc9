"""The facts of floating point on which every allowance rests, and an arithmetic that applies them.

The facts are from Higham, Accuracy and Stability of Numerical Algorithms, and hold for any order of
summation, so for any conventional BLAS. Underflow is ignored, since the input checks keep the data
far from it.

A formula written with balls encloses what the same formula gives on real numbers, so its author
counts no roundings. A plain number or array among them is taken as exact.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import is_psd

#: The most by which one operation errs, as a fraction of its result.
UNIT = 2.0**-53
#: The most that an elementary function, or a loss made of a few, is off by, in roundings.
FUNCTION_ROUNDINGS = 16
_RUN = 32  # terms of a total that are added in floating point; the runs are then added exactly

Operand: TypeAlias = "Ball | Array | float"


def gamma(n: int) -> float:
    """A sum of n terms or products errs by at most gamma(n) times the sum of their sizes.

    The textbook constant is n u / (1 - n u). The spare hundredth covers that denominator, terms of
    second order, and the rounding of the allowance itself.
    """
    return 1.01 * UNIT * n


def proves_psd(A: Array) -> bool:
    """True only if the symmetric A is PSD, even if each of its entries was rounded once.

    If Cholesky's method completes on a matrix, it has factored one whose entry (i, j) differs by at
    most gamma(d + 2) sqrt(A_ii A_jj). Such a change is covered by d gamma(d + 2) times the
    diagonal, so the test lowers the diagonal by that much, and by two more roundings, beforehand.
    """
    return bool(np.isfinite(A).all()) and is_psd(A, slack=-len(A) * gamma(len(A) + 4))


def split_product(A: Array, B: Array) -> tuple[Array, Array, float]:
    """``head, tail, c``: A @ B is head + tail, to within c max|A[i]| max|B[:, j]| at entry (i, j).

    Each row of A and column of B is split into leading bits and a rest. The leading parts are so
    short that ``head``, their product, is exact. Only ``tail`` is rounded, and it is about a
    millionth of the whole.
    """
    n = A.shape[1]
    bits = (53 - n.bit_length()) // 2
    A1, B1 = _leading(A, 1, bits), _leading(B, 0, bits)
    return A1 @ B1, A1 @ (B - B1) + (A - A1) @ B, 4 * n * gamma(n + 1) * 2.0**-bits


def _leading(A: Array, axis: int, bits: int) -> Array:
    """A, rounded along ``axis`` to whole multiples, at most 2**bits, of one power of two."""
    largest = np.abs(A).max(axis=axis, keepdims=True, initial=1e-150)
    step = np.ldexp(1.0, np.frexp(largest)[1] - bits)
    return np.rint(A / step) * step


class Ball:
    """Real numbers, each within ``radius`` of ``mid``.

    A radius is made of sums and products of numbers that are not negative, so its own relative
    error stays far below the hundredth that ``low`` and ``high`` add to it. After an overflow they
    are infinite or NaN, so test them with a comparison that NaN fails.
    """

    __slots__ = ("mid", "radius")
    __array_ufunc__ = None  # so that an array on the left leaves the operation to the ball

    def __init__(self, mid: Any, radius: Any = 0.0) -> None:
        self.mid, self.radius = mid, radius

    @classmethod
    def rounded(cls, value: Any, times: int = 1) -> "Ball":
        """What this would be without so many roundings, none of which met any cancellation."""
        return cls(value, gamma(times) * abs(value))

    @classmethod
    def between(cls, low: Any, high: Any) -> "Ball":
        mid = (low + high) / 2
        return cls(mid, np.maximum(high - mid, mid - low))

    @classmethod
    def joined(cls, parts: Sequence["Ball"]) -> "Ball":
        mids, radii = zip(*((part.mid, part.radii()) for part in parts), strict=True)
        return cls(np.concatenate(mids), np.concatenate(radii))

    @property
    def low(self) -> Any:
        return self.mid - self._reach()

    @property
    def high(self) -> Any:
        return self.mid + self._reach()

    def ends(self) -> tuple[Any, Any]:
        reach = self._reach()
        return self.mid - reach, self.mid + reach

    def _reach(self) -> Any:
        """The radius, with room for its own rounding and for that of an end."""
        return 0.0 if self.is_exact else 1.01 * self.radius + 2 * UNIT * abs(self.mid)

    @property
    def is_exact(self) -> bool:
        return isinstance(self.radius, float) and self.radius == 0

    # Rearranging

    def _each(self, change: Callable[[Any], Any]) -> "Ball":
        radius = self.radius
        return Ball(change(self.mid), radius if isinstance(radius, float) else change(radius))

    def __getitem__(self, index: Any) -> "Ball":
        return self._each(lambda part: part[index])

    def reshape(self, *shape: int) -> "Ball":
        return self._each(lambda part: part.reshape(shape))

    def diagonal(self) -> "Ball":
        return self._each(np.diagonal)

    @property
    def T(self) -> "Ball":
        return self._each(np.transpose)

    # Arithmetic

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.radius)

    def __abs__(self) -> "Ball":
        return Ball(abs(self.mid), self.radius)

    def __add__(self, other: Operand) -> "Ball":
        mid, radius = _parts(other)
        total = self.mid + mid
        return Ball(total, UNIT * abs(total) + (self.radius + radius))

    def __sub__(self, other: Operand) -> "Ball":
        mid, radius = _parts(other)
        difference = self.mid - mid
        return Ball(difference, UNIT * abs(difference) + (self.radius + radius))

    def __rsub__(self, other: Operand) -> "Ball":
        return -self + other

    def __mul__(self, other: Operand) -> "Ball":
        return _product(np.multiply, self, other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> "Ball":
        """Unbounded if the divisor may be zero."""
        mid, radius = _parts(other)
        quotient = np.divide(self.mid, mid)
        size, least = abs(quotient), np.maximum(abs(mid) - 1.01 * radius, 0)
        return Ball(quotient, (self.radius + size * radius) / least + UNIT * size)

    def __rtruediv__(self, other: Operand) -> "Ball":
        return Ball(other) / self

    def __matmul__(self, other: Operand) -> "Ball":
        return _product(np.matmul, self, other, self.mid.shape[-1])

    def __rmatmul__(self, other: Array) -> "Ball":
        return Ball(other) @ self

    def dot_rows(self, other: Operand) -> "Ball":
        """The inner product of each row with the same row of the other matrix."""
        return _product(_dot_rows, self, other, self.mid.shape[-1])

    def square(self) -> "Ball":
        size = abs(self.mid)
        square = size * size
        return Ball(square, UNIT * square + self.radius * (2 * size + self.radius))

    def squared_norms(self) -> "Ball":
        """Of the rows. By Cauchy-Schwarz, errors of norm e add at most (2 ‖row‖ + e) e."""
        squares = _dot_rows(self.mid, self.mid)
        errors = np.sqrt(_dot_rows(*[self.radii()] * 2))
        rounding = gamma(self.mid.shape[-1]) * squares
        return Ball(squares, rounding + (2 * np.sqrt(squares) + errors) * errors)

    def gram(self, weights: Array) -> "Ball":
        """sum weights rr' over the rows r, from one product. Cauchy-Schwarz bounds each entry's
        error by the weighted norms of the columns, and of their errors."""
        sizes, errors = (np.sqrt(np.abs(weights) @ (A * A)) for A in (self.mid, self.radii()))
        radius = sizes[:, None] * (gamma(len(weights) + 1) * sizes + errors)
        return Ball((self.mid.T * weights) @ self.mid, radius + errors[:, None] * (sizes + errors))

    def sum(self) -> "Ball":
        """Of all the entries, with an error that does not grow with their number."""
        terms = np.asarray(self.mid).ravel()
        size = float(abs(terms).sum())
        if not size < math.inf:
            return Ball(math.nan, math.inf)
        runs = np.add.reduceat(terms, np.arange(0, len(terms), _RUN))
        rounding = gamma(min(len(terms), _RUN)) * size
        radius = self.radius * len(terms) if isinstance(self.radius, float) else self.radius.sum()
        return Ball(math.fsum(runs.tolist()), rounding + float(radius))

    def sum_by(self, groups: IntArray, count: int) -> "Ball":
        """The sum of each group's entries."""
        mid, radius, size, terms = (
            np.bincount(groups, part, count)
            for part in (self.mid, self.radii(), abs(self.mid), None)
        )
        return Ball(mid, radius + gamma(1) * terms * size)

    def radii(self) -> Array:
        radius = self.radius
        return np.full(np.shape(self.mid), radius) if isinstance(radius, float) else radius

    # Functions

    def rising(self, function: Callable[[Any], Any], roundings: int = FUNCTION_ROUNDINGS) -> "Ball":
        """A function that never falls, whose computed values are right to so many roundings."""
        low, high = self.ends()
        found = Ball.between(function(low), function(high))
        return found.widened(gamma(roundings) * (abs(found.mid) + found.radius))

    def smooth(self, function: Callable[["Ball"], "Ball"], slope: "Ball") -> "Ball":
        """A function of each entry, given its ``slope`` all over this ball. By the mean value
        theorem this stays narrow where the function's terms cancel."""
        return function(Ball(self.mid)).widened(abs(slope).high * self.radius)

    def widened(self, by: Any) -> "Ball":
        return Ball(self.mid, self.radius + by)

    def clip(self, least: Array | float, most: Array | float = math.inf) -> "Ball":
        """Exact wherever the whole ball lies beyond a limit."""
        low, high = self.ends()
        mid = np.minimum(np.maximum(self.mid, least), most)
        return Ball(mid, self.radius * ((high > least) & (low < most)))

    def sqrt(self) -> "Ball":
        """Of numbers that are known not to be negative."""
        return self.rising(lambda end: np.sqrt(np.maximum(end, 0)), 1)

    def log(self) -> "Ball":
        if self.is_exact:
            return Ball.rounded(np.log(self.mid), FUNCTION_ROUNDINGS)
        return self.rising(np.log)

    def log1p(self) -> "Ball":
        return self.rising(np.log1p)

    def below(self) -> Array:
        """A matrix below every symmetric matrix of this ball, in the order of the PSD cone.

        By Gershgorin's theorem, the errors are below the diagonal of their rows' absolute sums, in
        any units. These are the units in which the radii have a diagonal of ones.
        """
        lower, radii = np.minimum(self.mid, self.mid.T), np.maximum(self.radii(), self.radii().T)
        units = np.sqrt(np.where(radii.diagonal() > 0, radii.diagonal(), 1.0))
        np.fill_diagonal(lower, Ball(lower.diagonal(), units * (radii @ (1 / units))).low)
        return lower


def _parts(value: Operand) -> tuple[Any, Any]:
    return (value.mid, value.radius) if isinstance(value, Ball) else (value, 0.0)


def _dot_rows(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->i", A, B)


def _product(times: Callable[[Any, Any], Any], a: Ball, other: Operand, terms: int) -> Ball:
    """For any product whose entries are sums of so many terms a_i b_j."""
    b = other if isinstance(other, Ball) else Ball(other)
    size_a, size_b = abs(a.mid), abs(b.mid)
    if b.is_exact:
        radius = times(gamma(terms) * size_a + a.radius, size_b)
    else:
        radius = times(size_a, gamma(terms) * size_b + b.radius)
        if not a.is_exact:
            radius = radius + times(a.radii(), size_b + b.radius)
    return Ball(times(a.mid, b.mid), radius)
