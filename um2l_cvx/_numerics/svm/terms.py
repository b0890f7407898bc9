"""What the SVM solvers need to know of a loss and of a penalty on kernel weights."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from um2l_cvx._base.types import Array, IntArray


class Hinges(Protocol):
    """C sum_j [margins_j - signs_j f(rows_j)]+. ``SVMLoss`` documents each member."""

    @property
    def C(self) -> float: ...
    @property
    def rows(self) -> IntArray: ...
    @property
    def signs(self) -> Array: ...
    @property
    def margins(self) -> Array: ...
    @property
    def unit(self) -> float: ...
    def among(self, rows: IntArray) -> "Hinges": ...
    def beta(self, alpha: Array) -> Array: ...
    def alpha(self, beta: Array) -> Array: ...
    def shortfalls(self, f: Array) -> Array: ...
    def least(self, f: Array) -> tuple[float, float]: ...
    def feasible(self, beta: Array) -> Array: ...


class DualForm(ABC):
    """A penalty as the dual meets it, through q_k = beta' K_k beta / 2.

    The dual pays ``cost(q)``, and must keep ``room(q) >= 0``. Each entry of the room is a wall, and
    its multiplier is its price.
    """

    lam = 1.0

    @abstractmethod
    def value(self, w: Array) -> float:
        """The penalty itself."""

    @abstractmethod
    def derivatives(self, w: Array) -> tuple[Array, Array]:
        """Its gradient and Hessian, at weights that are not all zero."""

    @abstractmethod
    def cost(self, q: Array) -> float: ...

    @abstractmethod
    def room(self, q: Array) -> Array:
        """Concave functions of q, in the units of lam."""

    @abstractmethod
    def weights(self, q: Array, prices: Array) -> Array:
        """The gradient in q of cost - prices.room; at the optimum, the kernel weights."""

    @abstractmethod
    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        """That function's Hessian as a multiple of I, and the Jacobian of -room."""

    @abstractmethod
    def shrinkage(self, q: Array) -> float:
        """A t <= 1 that brings t * beta within the walls, when beta has this q."""


class UnitWeights(DualForm):
    """The constraint w = 1, which leaves a plain SVM."""

    def value(self, w: Array) -> float:
        return 0.0

    def derivatives(self, w: Array) -> tuple[Array, Array]:
        return np.zeros(len(w)), np.zeros((len(w), len(w)))

    def cost(self, q: Array) -> float:
        return float(q.sum())

    def room(self, q: Array) -> Array:
        return np.zeros(0)

    def weights(self, q: Array, prices: Array) -> Array:
        return np.ones(len(q))

    def curvature(self, q: Array, prices: Array) -> tuple[float, Array]:
        return 0.0, np.zeros((0, len(q)))

    def shrinkage(self, q: Array) -> float:
        return 1.0


def kernel_products(kernels: Array, beta: Array) -> Array:
    """K_k beta, one row a kernel."""
    return (kernels.reshape(-1, len(beta)) @ beta).reshape(-1, len(beta))


def inner_point(kernels: Array, loss: Hinges, penalty: DualForm) -> Array:
    """A strictly feasible alpha of moderate cost."""
    positive = loss.signs > 0
    counts = np.where(positive, positive.sum(), (~positive).sum())
    alpha = loss.C / 2 * counts.min() / counts
    q = kernel_products(kernels, loss.beta(alpha)) @ loss.beta(alpha) / 2
    shrink = penalty.shrinkage(2 * q)
    while penalty.cost(shrink**2 * q) > shrink * loss.unit * alpha.sum():
        shrink /= 2
    return shrink * alpha
