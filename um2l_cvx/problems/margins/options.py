"""The options that UM²L, LMNN and GNMDS share: their checks, and what they are made into."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_count, as_floats, as_number, frozen, shared
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import tame
from um2l_cvx.problems.margins.constraints import LinearConstraint, linear_term
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.several import sum_of
from um2l_cvx.problems.penalties.unit_trace import UnitTrace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.support import Support

LARGEST = 1e30  # of a weight or a margin, and the inverse of the least that their largest may be


def _per_item(values: ArrayLike, name: str, count: int, item: str) -> Array:
    array = as_floats(values, name)
    if array.shape != (count,):
        raise InputError(
            f"{name} must hold one number for each of the {count} {item}, but its shape is "
            f"{array.shape}."
        )
    if (array < 0).any():
        at = int(array.argmin())
        raise InputError(f"{name} cannot be negative, but {name}[{at}] is {array[at]:g}.")
    if array.any() and not 1 / LARGEST <= array.max() <= LARGEST:
        raise InputError(f"The largest of {name} is {array.max():.1e}. Rescale them towards 1.")
    return shared(values, array)


def as_weights(weights: ArrayLike | None, count: int, item: str) -> Array | None:
    if weights is None:
        return None
    checked = _per_item(weights, "weights", count, item)
    if not checked.any():
        raise InputError("The weights are all zero, so no comparison counts.")
    return checked


def as_margin(margin: ArrayLike, count: int, item: str) -> float | Array:
    if np.asarray(margin).ndim == 0:
        number = margin.item() if isinstance(margin, np.ndarray) else margin
        return as_number(number, "margin", closed=True, high=LARGEST)
    return _per_item(margin, "margin", count, item)


def as_rank(rank: Any) -> int | None:
    return None if rank is None else as_count(rank, "rank")


def binding_rank(rank: int | None, support: Support, d: int) -> int | None:
    """The limit on the rank, unless every matrix on the support meets it."""
    if rank is None or rank >= d:
        return None
    return rank if support.is_whole or rank < support.basis(d).shape[1] else None


def points_on(X: Array, used: IntArray, support: Support) -> Points:
    """No feasible metric sees an excluded column, so it may as well be zero."""
    return Points(X if support.excluded is None else frozen(X * ~support.excluded), used)


def metric_penalty(
    terms: Sequence[PenaltyTerm],
    constraints: tuple[LinearConstraint, ...],
    support: Support,
    points: Points,
) -> PenaltyTerm:
    """Everything that acts on one metric, as one term."""
    parts = [term.on_diagonal() if support.diagonal else term for term in terms]
    if constraints:
        spread = tame(points.X[points.used]).std(axis=0)
        spread[spread == 0] = spread.max() or 1.0
        if any(term.minimiser(points.d).any() for term in parts):  # the penalty sets the size
            spread = np.ones(points.d)
        unit_trace = any(isinstance(term, UnitTrace) for term in parts)
        if linear := linear_term(constraints, support, spread, unit_trace=unit_trace):
            if all(term.is_nil for term in parts):
                linear = linear.as_only_cost(support)
            parts = [*(term for term in parts if not isinstance(term, UnitTrace)), linear]
    return sum_of(parts)


def warn_if_trivial(margins: Margins) -> None:
    fit = margins.fit
    if fit.loss.vanishes and not np.any(fit.margin) and not margins.minimisers().any():
        warn(
            "With margin=0 and a loss that vanishes, M = 0 has no loss and no penalty, so it is "
            "optimal. Use a positive margin, the logistic loss, or a constraint that rules out 0."
        )
