"""GNMDS's objective on the coordinates themselves, where a step costs no eigendecomposition."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.stress import Stress, Terms, as_quadruplets
from um2l_cvx._run import Request
from um2l_cvx.estimators import _descent
from um2l_cvx.estimators._embedding import leading_coordinates, upright
from um2l_cvx.problems.loss import Hinge, Loss
from um2l_cvx.problems.models.gnmds import GNMDSProblem

#: Over how many margins a kink is rounded off, in one descent after another.
_WIDTHS = 1.0, 0.3, 0.1, 0.03, 0.01, 0.001
_TOL, _STEPS = 1e-4, 1000  # for each descent


def can_descend(loss: Loss) -> bool:
    return overrides(loss, Loss, "gradient", "prox")


def objective(problem: GNMDSProblem, E: Array) -> float:
    loss = problem.margins.fit.loss
    return _stress(problem, lambda r: (loss.value(r), np.zeros(len(r))))(E)[0]


def refined(problem: GNMDSProblem, gram: Array, count: int, request: Request) -> Array:
    """``count`` coordinates for each object, whose objective is no higher than the cut's."""
    fit, request = problem.margins.fit, replace(request, tol=_TOL, max_iter=_STEPS)
    axes = leading_coordinates(gram, min(count + _descent.SPARE_AXES, len(gram)))
    E, best, least = None, axes[:, :count], objective(problem, axes[:, :count])
    for width in _WIDTHS:
        stress = _stress(problem, partial(_rounded, fit.loss, width * fit.unit))
        if E is None:
            E = _descent.sized(stress, axes, fit.unit**0.5, np.random.default_rng(request.seed))
            E = _descent.flattened(stress, E, count, request)
        E, present = _descent.descend(stress, E, request).x, stress.degrees > 0
        E[~present], E[present] = 0, upright(E[present])
        if (value := objective(problem, E)) < least:
            best, least = E, value
        if request.expired():
            break
    return best


def _rounded(loss: Loss, width: float, r: Array) -> tuple[Array, Array]:
    """The values and slopes of the loss's Moreau envelope; of the loss itself if it has no prox."""
    if isinstance(loss, Hinge):
        loss = replace(loss, q=loss.q + width)
    elif overrides(loss, Loss, "prox"):
        slope = (r - (level := loss.prox(r, width))) / width
        return loss.value(level) + width / 2 * slope**2, slope
    return loss.value(r), loss.gradient(r)


def _stress(problem: GNMDSProblem, loss: Callable[[Array], tuple[Array, Array]]) -> Stress:
    fit, rows = problem.margins.fit, as_quadruplets(problem.comparisons)

    def terms(near: Array, far: Array) -> Terms:
        values, slopes = loss(fit.margin + near - far)
        return values, slopes, -slopes

    return Stress(rows, fit.weigh(np.ones(len(rows))), problem.n_objects, terms, problem.lam)
