"""Positive definite linear systems: by Cholesky's method, and by conjugate gradients."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array

Operator = Callable[[Array], Array]


def definite_solver(A: Array) -> Operator:
    """b -> A⁻¹ b for a PSD A with a positive diagonal, which is raised if rounding demands it."""
    potrf, potrs = lapack.get_lapack_funcs(("potrf", "potrs"), (A,))
    for slack in 0.0, *(np.finfo(A.dtype).eps * 10.0 ** np.arange(1, 19)):
        raised = A.copy()
        raised.flat[:: len(A) + 1] *= 1 + slack
        factor, failed = potrf(raised.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            break
    return lambda b: potrs(factor, b, lower=True)[0]


def conjugate_gradients(
    product: Operator,
    right: Array,
    precondition: Operator,
    *,
    max_iter: int,
    reduction: float,
    interrupt: Callable[[], bool] = lambda: False,
) -> Array:
    """x with product(x) near ``right``: the squared residual has shrunk by ``reduction``."""
    x, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    size = first = float(np.vdot(residual, direction))
    for _ in range(max_iter):
        if size <= reduction * first or interrupt():
            break
        image = product(direction)
        length = size / np.vdot(direction, image)
        x += length * direction
        residual -= length * image
        scaled = precondition(residual)
        size, previous = float(np.vdot(residual, scaled)), size
        direction = scaled + size / previous * direction
    return x
