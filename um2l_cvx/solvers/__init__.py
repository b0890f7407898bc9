"""Solvers in NumPy and SciPy. Internal: reach them through ``um2l_cvx.solve``.

They only propose. The run judges every point afresh, so no constant here can affect a bound.
"""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from um2l_cvx._run import Run
from um2l_cvx.solvers import margins as margins
from um2l_cvx.solvers.first_order import logdet as logdet
from um2l_cvx.solvers.first_order.fista import solve_fista
from um2l_cvx.solvers.first_order.stochastic import solve_stochastic
from um2l_cvx.solvers.registry import lacks as lacks
from um2l_cvx.solvers.registry import run_fast, run_first_order

for _each in iter_modules(import_module(f"{__name__}.special").__path__):  # each registers a model
    import_module(f"{__name__}.special.{_each.name}")

METHODS: dict[str, Callable[[Any, Run], None]] = {
    "fast": run_fast,
    "first_order": run_first_order,
    "fista": solve_fista,
    "stochastic": solve_stochastic,
}

__all__: list[str] = []
