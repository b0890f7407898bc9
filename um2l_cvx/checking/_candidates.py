"""Read someone's answer: a matrix, a factor, a solution or a fitted estimator of any library."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution, noted
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._conic import ConicProblem
from um2l_cvx.problems import GNMDSProblem, LMNNProblem, Problem
from um2l_cvx.problems.models.budget import BudgetProblem

_LARGEST = 1e140  # a penalty squares the entries
_SAME = 1e-7  # two matrices this close, relative to their size, differ only by rounding


@dataclass(frozen=True, eq=False)
class Candidate:
    x: Array  # of the problem's shape, but perhaps infeasible
    multipliers: Multipliers | None = None  # a hint, like any dual point: its bound is recomputed
    notes: tuple[str, ...] = ()


def read_candidate(problem: Problem, x: Any, components: ArrayLike | None = None) -> Candidate:
    if (x is None) == (components is None):
        raise InputError(
            "Give one candidate: either x (a matrix M, a solution or a fitted estimator), or "
            "components=L for M = L'L."
        )
    if isinstance(problem, ConicProblem):
        hint = _multipliers(x) if isinstance(x, Solution) else None
        return Candidate(problem.as_candidate(x), hint)
    factor = layer_weights(components)
    candidate = _read(problem, x) if factor is None else _from_factor(problem, factor)
    if (size := np.abs(candidate.x).max()) > _LARGEST:
        raise InputError(
            f"The candidate has entries of size {size:.1e}, whose squares leave the range of a "
            "float. The solver that made it has probably diverged."
        )
    if isinstance(problem, LMNNProblem | BudgetProblem):  # their estimators may zero a column
        for column in np.flatnonzero(~problem.X.any(axis=0) & (np.diag(candidate.x) != 0))[:1]:
            note = f"The problem's column {column} is all zero, so the weight on it has no effect."
            candidate = noted(candidate, note)
    return candidate


def _read(problem: Problem, x: Any, /) -> Candidate:
    if isinstance(x, Solution):
        return Candidate(problem.as_candidate(x.x), _multipliers(x))
    if isinstance(getattr(x, "problem_", None), Problem) and hasattr(x, "solution_"):
        return _from_own_estimator(problem, x)
    return _from_attributes(problem, x)


def _multipliers(solution: Solution) -> Multipliers | None:
    return None if solution.certificate is None else solution.certificate.multipliers


def _from_own_estimator(problem: Problem, model: Any) -> Candidate:
    """What the estimator predicts with. Its solution lends multipliers, as a hint."""
    if hasattr(model, "problems_") and len(problem.shape) == 1:
        return _from_kernel_machine(problem, model)
    own, solution = model.problem_, model.solution_
    if not any(hasattr(model, name) for name in ("components_", "embedding_", "weights_")):
        return _read(problem, solution)  # a user's model, which offers nothing else
    candidate, solved = _from_attributes(problem, model), solution.x
    scale = getattr(model, "scale_", None)
    if scale is not None and (scale != 1).any():  # its own problem is posed on X / scale_
        units = np.outer(scale, scale)
        if _same_differences(getattr(problem, "X", None), own.X):
            candidate = replace(candidate, x=candidate.x * units)
        else:
            note = "The estimator's metric is taken in the units of its X, not of X / scale_."
            candidate, solved = noted(candidate, note), solved / units
    if _differs(problem, candidate.x, solved):
        candidate = noted(
            candidate,
            "The estimator does not use its solution_ as it is: it was cut to n_components, or "
            "changed after the fit. The candidate is what the estimator uses.",
        )
    return replace(candidate, multipliers=_multipliers(solution))


def _from_kernel_machine(problem: Problem, model: Any) -> Candidate:
    """The weights of the machine that was trained on this problem's targets."""
    targets: Any = problem.arguments().get("y")
    for own, solution in zip(model.problems_, model.solutions_, strict=True):
        if len(model.problems_) == 1 or np.array_equal(targets, own.arguments()["y"]):
            return _read(problem, solution)
    raise InputError(
        f"This {type(model).__name__} has a machine for each class, and none was trained on this "
        "problem's y. Pass one row of its weights_."
    )


def _same_differences(X: Array | None, other: Array) -> bool:
    """Whether two tables hold the same points, apart from a shift and from rounding."""
    if X is None or X.shape != other.shape:
        return False
    return bool((np.ptp(X - other, axis=0) <= 1e-6 * np.ptp(other, axis=0)).all())


def _differs(problem: Problem, used: Array, solved: Array) -> bool:
    spread = np.std(problem.X, axis=0) if hasattr(problem, "X") else np.ones(used.shape[-1])
    units = np.outer(spread, spread) if used.ndim > 1 else 1.0
    return bool(np.linalg.norm((used - solved) * units) > _SAME * np.linalg.norm(solved * units))


def _from_attributes(problem: Problem, x: Any) -> Candidate:
    """A matrix or weights, any library's estimator, or a layer of a network for each metric."""
    wanted, read = "components_", _from_factor
    if isinstance(problem, GNMDSProblem):
        wanted, read = "embedding_", _from_embedding
    if (weights := layer_weights(x)) is not x:
        return read(problem, weights)
    if len(problem.shape) == 1:
        wanted, read = "weights_", _read
    if hasattr(x, wanted):
        return read(problem, getattr(x, wanted))
    if wanted == "components_" and hasattr(x, "get_mahalanobis_matrix") and not _is_unfitted(x):
        return Candidate(problem.as_candidate(x.get_mahalanobis_matrix()))
    if hasattr(x, "fit"):
        raise InputError(
            f"This {type(x).__name__} has no {wanted}, which a {type(problem).__name__} needs. "
            "Fit it first; from a pipeline or a search, pass the fitted step itself."
        )
    given = as_floats(x, "The candidate")
    rectangular = given.ndim == 2 and len({*given.shape}) == 2 and given.shape != problem.shape
    if rectangular and len(problem.shape) > 1 and problem.shape[-1] in given.shape:
        raise InputError(
            f"The candidate has shape {given.shape}, but this {type(problem).__name__} needs shape "
            f"{problem.shape}. If it is a factor, pass components=L, with M = L'L."
        )
    return Candidate(problem.as_candidate(given))


def layer_weights(x: Any) -> Any:
    """The weight of PyTorch's nn.Linear or nn.Embedding, or those of a list of them; else x."""
    layers = list(x) if isinstance(x, list | tuple) or type(x).__name__ == "ModuleList" else [x]
    weights = [getattr(layer, "weight", None) for layer in layers]
    if not weights or not all(hasattr(weight, "detach") for weight in weights):
        return x
    return weights[0] if layers[0] is x else weights


def _is_unfitted(estimator: Any) -> bool:
    fitted = any(name.endswith("_") for name in getattr(estimator, "__dict__", ()))
    return hasattr(estimator, "get_params") and not fitted


def _from_factor(problem: Problem, components: Any, /) -> Candidate:
    if len(problem.shape) == 1:
        raise InputError(f"A {type(problem).__name__} takes a vector of weights, not components.")
    listed = components if isinstance(components, list | tuple) else ()
    if listed and as_floats(listed[0], "components[0]").ndim == 2:  # ranks may differ
        factors = [as_floats(L, f"components[{k}]", ndim=2) for k, L in enumerate(listed)]
    else:
        given = np.atleast_2d(as_floats(components, "components"))
        factors = list(given) if given.ndim == 3 else [given]
    d, wanted = problem.shape[-1], problem.shape[0] if len(problem.shape) == 3 else 1
    if len(factors) != wanted:
        raise InputError(f"components holds {len(factors)} factors, but {wanted} are needed.")
    for L in factors:
        if L.ndim != 2 or L.shape[1] != d:
            hint = " If yours is M = L L', transpose it." if len(L) == d else ""
            raise InputError(
                f"components has shape {L.shape}, but M = L'L needs an L with {d} columns.{hint}"
            )
    with np.errstate(over="ignore", invalid="ignore"):
        stack = np.reshape([L.T @ L for L in factors], problem.shape)
    return Candidate(problem.as_candidate(stack))


def _from_embedding(problem: Problem, embedding: Any, /) -> Candidate:
    E = as_floats(embedding, "embedding_", ndim=2)
    if len(E) != problem.shape[0]:
        raise InputError(f"embedding_ has {len(E)} rows, but there are {problem.shape[0]} objects.")
    note = "The embedding was centred, which keeps its distances."
    return replace(_from_factor(problem, (E - E.mean(axis=0)).T), notes=(note,))


def on_budget(problem: Problem, candidate: Candidate) -> Candidate:
    """A candidate, scaled so that it spends the budget exactly."""
    if not isinstance(problem, BudgetProblem):
        raise InputError(f"rescale is for MMC's budget, and a {type(problem).__name__} has none.")
    spent = problem.spent(candidate.x)
    if spent <= np.abs(candidate.x).max() / _LARGEST:
        return noted(candidate, "The candidate spends nothing, so it was not rescaled.")
    note = f"The candidate was divided by {spent:.6g} to meet the budget."
    return noted(replace(candidate, x=candidate.x / spent), note)
