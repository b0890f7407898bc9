"""Checked stacks of square matrices, and the problems that hold one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from um2l_cvx._base.checks import as_floats, as_psd, frozen, is_frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import Footprint, require_memory
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._base.workers import Alarm, announce
from um2l_cvx._numerics.linalg import EPS, is_psd, project_psd, symmetrize
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe
from um2l_cvx.problems.kernels.products import needed_ridge, ridge
from um2l_cvx.problems.problem import Problem


class Checked(NamedTuple):
    matrix: Array  # the one that is kept
    caveat: str | None = None  # what the notes must say of it
    ridge: float = 0.0  # the share of its diagonal that makes a kernel PSD


#: A kernel is kept as it is if raising its diagonal by this much, times n, makes it definite.
_DOUBLE_ROUNDING = 16 * EPS
#: It is refused if it has a negative eigenvalue of this size, relative to the largest.
_SINGLE_ROUNDING = 5e-7
_SCRATCH = 4  # matrices that a check holds at once


@dataclass(frozen=True, eq=False)
class Stack:
    """Matrices from a recipe are built when they are first read, and are never stored."""

    name: str  # of the argument, which also says what check the matrices passed
    source: Array | KernelRecipe
    caveats: tuple[str, ...] = ()
    ridge: float = 0.0  # the most that any of the kernels needs

    def __post_init__(self) -> None:
        if not isinstance(self.source, KernelRecipe):
            _IN_USE[self.name, id(frozen(self.source))] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self.name, self.source, self.caveats, self.ridge)

    @property
    def shape(self) -> tuple[int, ...]:
        """(m, n, n)."""
        return self.source.shape

    @property
    def unbuilt(self) -> int:
        """The entries that are yet to be allocated."""
        waiting = isinstance(self.source, KernelRecipe) and "matrices" not in vars(self)
        return math.prod(self.shape) * waiting

    @cached_property
    def matrices(self) -> Array:
        if not isinstance(self.source, KernelRecipe):
            return self.source
        matrices = frozen(self.source.build())
        for k, matrix in enumerate(matrices):  # a kernel's largest entry is on its diagonal
            largest = matrix.diagonal() if self.name == "kernels" else matrix
            _require_range(largest.max(), f"{self.name}[{k}]")
        _IN_USE[self.name, id(matrices)] = self
        return matrices

    @cached_property
    def sizes(self) -> Array:
        """The mean size of each matrix's entries."""
        return frozen(np.array([np.abs(matrix).mean() for matrix in self.matrices]))


_IN_USE: WeakValueDictionary[tuple[str, int], Stack] = WeakValueDictionary()


class StackProblem(Problem):
    """A problem about m matrices on the same n rows. By default, a candidate weights them."""

    stack: Stack
    #: The n x n matrices that a solve holds beside the stack.
    _scratch = 5

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape[:1]

    @property
    def caveats(self) -> tuple[str, ...]:
        return self.stack.caveats

    def footprint(self) -> Footprint:
        m, n, _ = self.stack.shape
        numbers = self.stack.unbuilt + self._scratch * n * n
        return Footprint(numbers, f"{m:,} kernels on {n:,} rows", "Use fewer rows or kernels.")

    def stored_arguments(self) -> dict[str, Any]:
        return self.arguments() | {self.stack.name: self.stack}


def _require_range(size: float, name: str) -> None:
    if size > 1e60 or 0 < size < 1e-60:
        raise InputError(f"{name} has entries of size {size:.1e}. Rescale it.")


def as_stack(values: ArrayLike, name: str, check: Callable[[Array, str], Checked]) -> Stack:
    """The matrices in ``values``, each passed through ``check`` unless a problem has done so."""
    if isinstance(values, Stack | KernelRecipe) and values.name == name:
        if isinstance(values, Stack):
            return values
        return Stack(name, values, ridge=values.roundings * ridge(len(values.rows)))
    known = _IN_USE.get((name, id(values)))
    if known is not None and is_frozen(values):
        return known
    wanted = f"{name} must be a list of square matrices of one size, or an (m, n, n) array"
    if isinstance(values, str | dict) or not np.iterable(values):
        raise InputError(f"{wanted}, but it is a {type(values).__name__}.")
    if getattr(values, "ndim", 3) == 2:
        raise InputError(f"{wanted}, but it is one matrix. Put a single matrix in a list.")
    matrices = list(values)
    if not matrices:
        raise InputError(f"{wanted}, but it is empty.")
    m, n, alarm = len(matrices), len(as_floats(matrices[0], f"{name}[0]", ndim=2)), Alarm()
    what = f"{m} {name} on {n:,} rows"
    require_memory(8 * (m + _SCRATCH) * n * n, f"Checking {what}", f"Use fewer rows or {name}.")
    stack, caveats, most = np.empty((m, n, n)), [], 0.0
    for k, given in enumerate(matrices):
        announce(f"checking the {name} ({k / m:.0%})")
        if k and alarm.rings():
            raise InputError(
                f"max_time ran out with {k} of {what} checked, so no problem could be posed. "
                "Raise it, or use fewer of either."
            )
        matrix = as_floats(given, f"{name}[{k}]", ndim=2)
        if matrix.shape != stack.shape[1:] or not matrix.size:
            raise InputError(f"{wanted}, but {name}[{k}] has shape {matrix.shape}.")
        _require_range(np.abs(matrix).max(), f"{name}[{k}]")
        stack[k], caveat, needed = check(matrix, f"{name}[{k}]")
        most = max(most, needed)
        caveats += [caveat] if caveat else []
    if len(caveats) > 1:
        caveats = [f"{caveats[0]} The like holds for {len(caveats) - 1} more of the {name}."]
    return Stack(name, stack, tuple(caveats), most)


def as_kernels(values: ArrayLike) -> Stack:
    return as_stack(values, "kernels", _as_kernel)


def _as_kernel(matrix: Array, name: str) -> Checked:
    """The kernel; if it was rounded to single precision or so, the nearest PSD matrix to it.

    Either way no entry exceeds, beyond rounding, the root of the product of its diagonal entries.
    """
    K, usual = symmetrize(matrix), ridge(len(matrix))
    is_clear = is_psd(K, slack=usual / 4)
    definite = is_clear or is_psd(K, slack=_DOUBLE_ROUNDING * len(K))
    if not (definite and np.abs(K - matrix).max() <= 1e-9 * np.diag(K).max()):
        K = as_psd(matrix, name, rtol=_SINGLE_ROUNDING)
    if not definite:
        nearest = symmetrize(project_psd(K))
        caveat = (
            f"{name} was slightly indefinite, so its entries were moved by up to "
            f"{np.abs(nearest - K).max():.1e}. The bounds are for problem.kernels."
        )
        return Checked(nearest, caveat, needed_ridge(nearest))
    if is_clear or (needed := needed_ridge(K)) == usual:
        return Checked(K)
    caveat = (
        f"Rounding has left {name} indefinite. The bounds were widened to hold for the PSD kernel "
        f"whose diagonal is higher by the fraction {needed:.0e}."
    )
    return Checked(K, caveat, needed)
