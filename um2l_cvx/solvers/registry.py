"""Which solver takes which problem, and what a solver lacks. A model's module registers its own."""

from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._run import Run
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import Problem
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.first_order.penalties import smooth_penalty
from um2l_cvx.solvers.first_order.prox import prox_of

#: (problem, run) -> None. Each offers points and multipliers until the run is done, or it stalls.
#: A model whose only method takes no Newton step registers it once, as its first-order solver.
solve_fast: Forms[None] = Forms("fast solver")
solve_first_order: Forms[None] = Forms("first-order solver")


def run_fast(problem: Problem, run: Run) -> None:
    (solve_fast if solve_fast.supports(problem) else solve_first_order)(problem, run)


def run_first_order(problem: Problem, run: Run) -> None:
    solve_first_order(problem, run)
    if problem.is_convex and not run.done and solve_fast.supports(problem):
        run.notes.append("First-order steps stalled. solver='fast' may get further.")


def lacks(solver: str, problem: Problem) -> str | None:
    """Why the solver cannot take the problem; None if it can."""
    if is_general := solver in ("fast", "first_order"):
        has_own = solver == "fast" and solve_fast.supports(problem)
        if problem.is_convex and not (has_own or solve_first_order.supports(problem)):
            return f"{type(problem).__name__} has no such solver"
    elif not isinstance(problem, UM2LProblem):
        return "it is a method of the UM²L paper and solves only UM2LProblem"
    if not isinstance(problem, MarginProblem):
        return None
    margins, loss = problem.margins, problem.margins.fit.loss
    if solver == "stochastic" and not overrides(loss, Loss, "gradient"):
        return f"the loss {loss!r} has no gradient"
    if not smooth_loss.supports(loss):
        return f"the loss {loss!r} has no {smooth_loss.what}"
    if is_general:
        parts = (part for penalty in margins.penalties for part in penalty.parts)
        missing = next((part for part in parts if not smooth_penalty.supports(part)), None)
        return None if missing is None else f"the penalty {missing!r} has no {smooth_penalty.what}"
    has_prox = all(map(prox_of.supports, margins.penalties))
    if not margins.support.is_whole or margins.rank or not has_prox:
        return "it takes only the paper's own penalties, alone and without constraints"
    return None
