"""Which solver takes which problem, and what a solver lacks. A model's module registers its own."""

from functools import singledispatch

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import overrides
from um2l_cvx._run import Run
from um2l_cvx.problems.losses import Loss
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import Problem
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.first_order.penalties import smooth_penalty
from um2l_cvx.solvers.first_order.prox import prox_of


@singledispatch
def solve_fast(problem: Problem, run: Run) -> None:
    """Offer points and multipliers to ``run`` until it is done or no progress is left."""
    raise InputError(f"{type(problem).__name__} has no fast solver. Use solver='exact'.")


@singledispatch
def solve_first_order(problem: Problem, run: Run) -> None:
    """The same, with no Newton step."""
    raise InputError(f"{type(problem).__name__} has no first-order solver. Use solver='exact'.")


_DISPATCH = {"fast": solve_fast, "first_order": solve_first_order}


def lacks(solver: str, problem: Problem) -> str | None:
    """Why the solver cannot take the problem; None if it can."""
    if solver in _DISPATCH:
        method = _DISPATCH[solver]
        if problem.is_convex and method.dispatch(type(problem)) is method.dispatch(object):
            return f"{type(problem).__name__} has no such solver"
    elif not isinstance(problem, UM2LProblem):
        return "it is a method of the UM²L paper and solves only UM2LProblem"
    if not isinstance(problem, MarginProblem):
        return None
    margins, loss = problem.margins, problem.margins.fit.loss
    if not smooth_loss.supports(loss) or (
        solver == "stochastic" and not overrides(loss, Loss, "gradient")
    ):
        return (
            f"the loss {loss!r} has no {'gradient' if solver == 'stochastic' else smooth_loss.what}"
        )
    if solver in _DISPATCH:
        parts = (part for penalty in margins.penalties for part in penalty.parts)
        missing = next((part for part in parts if not smooth_penalty.supports(part)), None)
        return None if missing is None else f"the penalty {missing!r} has no {smooth_penalty.what}"
    if (
        not margins.support.is_whole
        or margins.rank
        or not all(map(prox_of.supports, margins.penalties))
    ):
        return "it takes only the paper's own penalties, alone and without constraints"
    return None
