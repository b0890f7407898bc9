"""Solvers in NumPy and SciPy. Internal: reach them through ``um2l_cvx.solve``."""

from collections.abc import Callable
from typing import Any

from um2l_cvx._run import Run
from um2l_cvx.fast import _factored as _factored
from um2l_cvx.fast import _gmkl as _gmkl
from um2l_cvx.fast import _gnmds as _gnmds
from um2l_cvx.fast import _itml as _itml
from um2l_cvx.fast import _mmc as _mmc
from um2l_cvx.fast import _svm as _svm
from um2l_cvx.fast._dispatch import solve_fast
from um2l_cvx.fast._fista import solve_fista
from um2l_cvx.fast._stochastic import solve_stochastic

METHODS: dict[str, Callable[[Any, Run], None]] = {
    "fast": solve_fast,
    "fista": solve_fista,
    "stochastic": solve_stochastic,
}

__all__: list[str] = []
