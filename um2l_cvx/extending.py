"""What a model of your own is built from. Its CVXPY program goes to ``um2l_cvx.oracle``."""

from collections.abc import Callable
from typing import TypeVar

from um2l_cvx._base.checks import as_floats, as_number, named_multiplier, shared
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import Footprint
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._catalogue import Model, register_model
from um2l_cvx._run import Run
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import gamma, proves_psd
from um2l_cvx.solvers.registry import solve_fast, solve_first_order

__all__ = [
    "Footprint",
    "Model",
    "Problem",
    "Run",
    "Score",
    "as_data",
    "as_number",
    "gamma",
    "named_multiplier",
    "proves_psd",
    "register_model",
    "register_solvers",
]

P = TypeVar("P", bound=Problem)


def as_data(values: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    """Finite floats that a problem may keep: a read-only copy, or another problem's own array."""
    return shared(values, as_floats(values, name, ndim=ndim))


def register_solvers(
    model: type[P],
    *,
    fast: Callable[[P, Run], None],
    first_order: Callable[[P, Run], None] | None = None,
) -> None:
    """Give a class of convex problems to ``solve``.

    A solver takes a problem and a ``Run``. It calls ``run.offer(x, multipliers)`` and adds to
    ``run.n_iter`` until ``run.done``, or until it can get no further. The run judges each offer.

    Args:
        model: A subclass of ``Problem``.
        fast: What ``solver="fast"`` calls.
        first_order: What ``solver="first_order"`` calls, if there is one without Newton steps.
    """
    if not (isinstance(model, type) and issubclass(model, Problem)):
        raise InputError(f"model must be a subclass of Problem, but it is {model!r}.")
    for solver in (fast,) if first_order is None else (fast, first_order):
        if not callable(solver):
            raise InputError(f"A solver is a function of a problem and a Run, not {solver!r}.")
    solve_fast.register(model)(fast)
    if first_order is not None:
        solve_first_order.register(model)(first_order)
