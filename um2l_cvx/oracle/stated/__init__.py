"""Each model as its paper writes it: a function from arrays to a ``Program``, in plain CVXPY.

A matrix that a metric measures has a row for each difference of two points.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import cvxpy as cp

from um2l_cvx._base.types import Array

#: A penalty of a metric, with its weight, or an operator kappa on a table of distances.
Function: TypeAlias = Callable[[cp.Expression], cp.Expression]


class Loss(Protocol):
    """The loss of each slack xi. If it ``vanishes`` where the margin is met, xi is not negative."""

    @property
    def vanishes(self) -> bool: ...

    def __call__(self, xi: cp.Expression) -> cp.Expression: ...


def d(M: cp.Expression, V: Array) -> cp.Expression:
    """The squared distance v' M v, for each row v of V."""
    return cp.sum(cp.multiply(V @ M, V), axis=1)


def symmetric(name: str, side: int) -> cp.Variable:
    """Declared so, since ``M >> 0`` alone does not make M symmetric."""
    return cp.Variable((side, side), symmetric=True, name=name)
