"""Two steps that every interior-point method takes."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array


def longest_step(positive: Array, change: Array) -> float:
    """The longest step up to 1 that leaves each entry a hundredth of its value."""
    return 0.99 / max(float(np.max(-change / positive, initial=0)), 0.99)


def definite_solver(A: Array) -> Callable[[Array], Array]:
    """b -> A⁻¹ b for a PSD A with a positive diagonal, which is raised if rounding demands it."""
    potrf, potrs = lapack.get_lapack_funcs(("potrf", "potrs"), (A,))
    for slack in 0.0, *(np.finfo(A.dtype).eps * 10.0 ** np.arange(1, 19)):
        raised = A.copy()
        raised.flat[:: len(A) + 1] *= 1 + slack
        factor, failed = potrf(raised.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            break
    return lambda b: potrs(factor, b, lower=True)[0]
