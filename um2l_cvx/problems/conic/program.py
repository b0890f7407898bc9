"""A conic program in arrays, and the objective at a point that is proved feasible."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.checks import as_floats, frozen, shared
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.equations import Affine, Equations
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import Ball

_SHARES = np.r_[0, 2.0 ** np.arange(-52, 1)]
_LARGEST = 1e100  # of an entry of the arrays


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """Minimise c'v + offset, with b - A v in the cones."""

    A: sparse.csr_array
    b: Array
    c: Array
    offset: float
    cones: Cones
    zeros: tuple[int, ...] = ()  # variables that are held at zero, to prove a sparse point feasible

    @cached_property
    def slack(self) -> Affine:
        return Affine(self.A, self.b)

    @cached_property
    def equations(self) -> Equations:
        return Equations(self.A[: self.cones.zero], self.b[: self.cones.zero], self.zeros)

    @cached_property
    def dual(self) -> "ConicProgram":
        """Minimise b'y - offset, with A'y + c = 0 and y in the dual cone.

        For feasible v and y, the two objectives add up to y'(b - A v), which is not negative. So
        any score of the dual, negated, is a lower bound on this program.
        """
        T, cones = self.cones.dual(equalities=len(self.c))
        A = sparse.csr_array(sparse.vstack([self.A.T, -T]))
        return ConicProgram(A, np.r_[-self.c, np.zeros(T.shape[0])], self.b, -self.offset, cones)

    @property
    def rays(self) -> "ConicProgram":
        """The directions in which no constraint is ever met. If one scores below zero, the dual has
        no feasible point, and this program is infeasible or unbounded."""
        return replace(self, b=np.zeros(len(self.b)), offset=0.0)

    def without(self, variables: BoolArray) -> "ConicProgram":
        return replace(self, zeros=tuple(np.flatnonzero(variables).tolist()))

    def enclose(self, v: Array) -> Ball | None:
        """A ball around v that holds a feasible point, if one can be shown to."""
        with np.errstate(all="ignore"):  # an overflow fails the tests
            ball = self.equations.enclose(v)
            return ball if ball is not None and self.cones.contain(self.slack(ball)) else None

    def score(self, v: Array) -> Score:
        """No less than the objective at v and at a feasible point beside it; or infinity."""
        if (ball := self.enclose(v)) is not None:
            with np.errstate(all="ignore"):
                value = cost(self.c, ball) + self.offset
            if math.isfinite(value.high):
                return Score(float(value.high), float(value.high - value.low))
        return Score(math.inf, math.inf)

    def term_sizes(self, units: Array) -> Array:
        """The summed sizes of each row's terms, when the variables are as large as ``units``."""
        return self.slack.sizes @ units + abs(self.b)

    def shortfall(self, v: Array, units: Array) -> float:
        """How far v is from feasible, to a factor of two, as a share of each row's terms. Nothing
        rests on this."""
        zero, s = self.cones.zero, self.b - self.A @ v
        sizes = np.maximum(self.term_sizes(units), 1e-100)
        e = self.cones.inward(sizes)
        share = _least(lambda share: self.cones.contain(Ball(s + share * e)))
        return float(np.max(abs(s[:zero]) / sizes[:zero], initial=min(share, 1.0)))


@dataclass(frozen=True, eq=False)
class Point:
    """A point, and the program in which it is tested: the whole one, or else that on ``faces``."""

    v: Array
    program: ConicProgram
    faces: tuple[Array, ...] = ()

    @cached_property
    def score(self) -> Score:
        return self.program.score(self.v)

    def pull(self, v: Array) -> "Point":
        """About the first point from v towards this feasible one that can be proved feasible."""
        project = self.program.equations.project
        v = project(v)

        def at(share: float) -> Point:
            return replace(self, v=project(v + share * (self.v - v)))

        share = _least(lambda share: self.program.enclose(at(share).v) is not None)
        further = at(min(2 * share, 1.0))  # which leaves room for an exact point
        return further if further.score.value < math.inf else self


def cost(c: Array, v: Ball) -> Ball:
    """c'v, which is exactly zero if every term is."""
    terms = v * c
    return terms.widened(np.where((c != 0) & (abs(v).high != 0), 1e-300, 0.0)).sum()  # underflow


def _least(suffices: Callable[[float], bool]) -> float:
    """The least of 0 and the powers of two up to 1 that suffices; infinity if none does."""
    at = 0 if suffices(0.0) else bisect_left(_SHARES, True, lo=1, key=suffices)
    return float(_SHARES[at]) if at < len(_SHARES) else math.inf


# The checks of the arrays, which may come from a file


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
