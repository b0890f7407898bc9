"""Why a proof is wide where floats, taken as exact, state another problem than was meant."""

from typing import Any

import numpy as np

from um2l_cvx import check_proof as exact
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.checking._proving._points import has, is_budget, metrics_of, priced, scalar
from um2l_cvx.checking._proving._rationals import floats
from um2l_cvx.problems.margins.problem import MarginProblem

_NOISE = 64 * EPS  # a direction that varies by less, relative to the values, is rounding noise
_FLAT = 1e-6  # an eigenvalue of a matrix with unit diagonal, below which a direction is cheap
_HARMLESS = 1e-9  # raising an SVM's margins by less explains no wide proof


def obstacle(problem: Any, model: exact.Composite | exact.Conic, found: Multipliers) -> str | None:
    """The cause and its remedy, if there is such a cause."""
    if isinstance(model, exact.Conic):
        return None
    data, first = model.data, model.variables[0]
    if isinstance(problem, MarginProblem):
        return _in_margins(problem, model)
    if is_budget(first) and not first.diagonal:
        return _rounded_columns(problem.terms.penalty.X, problem.terms.penalty.pairs)
    if has(first, exact.KernelCone) and problem.basis.left_out.size:
        return (
            "Some kernel is a combination of the others up to rounding: taken as exact, its "
            "rounding errors are one more kernel. Leave it out."
        )
    if isinstance(data, exact.SVM) and scalar(found, "shift") * data.C >= exact.number(_HARMLESS):
        return (
            "Taken as exact, the combined kernel has a negative eigenvalue the size of a rounding "
            "error, which C magnifies. Add a small multiple of the identity to each kernel."
        )
    if isinstance(data, exact.QuadraticForm) and scalar(found, "shift"):
        return "Taken as exact, the kernels' sum has a tiny negative eigenvalue. Raise lam."
    return None


def _in_margins(problem: Any, model: exact.Composite) -> str | None:
    measure, first, guess = model.data.measure, model.variables[0], problem.margins.support.Q
    width = measure.rows.d if first.face is None else first.face.ncols()
    if guess is not None and len(guess.T) != width:
        return (
            "The A of a constraint is singular only up to rounding: taken as exact, it excludes "
            "other directions. Build it from whole numbers."
        )
    is_cheap = any(all(map(_is_flat, priced(each))) for each in metrics_of(model))
    if measure.rows.X is None or not is_cheap:
        return None  # rounding errors are too small to be worth their price
    if isinstance(measure, exact.Impostors):
        rows = np.arange(len(problem.X))
        return _rounded_columns(problem.X, np.column_stack([rows[:-1], rows[1:]]))
    return _rounded_columns(problem.X, problem.margins.comparisons.pairs)


def _is_flat(penalty: Any) -> bool:
    """Whether M can grow along some direction almost for free."""
    if not isinstance(penalty, exact.Linear):
        return False
    B = floats(exact.symmetric_part(penalty.B))
    roots = np.sqrt(np.where(B.diagonal() > 0, B.diagonal(), 1.0))
    return bool(np.linalg.eigvalsh(B / roots / roots[:, None])[0] < _FLAT)


def _rounded_columns(X: Array, pairs: IntArray) -> str | None:
    """The obstacle, if the pairs differ along some direction, but only by rounding errors."""
    spread = exact.Rows(X.tolist()).scatter(pairs.tolist(), [exact.ONE] * len(pairs))
    first, second = X[:, exact.independent_columns(spread)][pairs.T]
    sizes = np.abs(first) + np.abs(second)
    # Each column and then each pair gets its own unit, so that a few huge values hide nothing.
    columns = np.array([np.median(column[column > 0]) for column in sizes.T])
    rows = np.maximum(np.linalg.norm(sizes / columns, axis=1, keepdims=True), EPS)
    spectrum = np.linalg.svd((first - second) / columns / rows, compute_uv=False)
    if spectrum.min(initial=np.inf) > _NOISE * np.sqrt(len(pairs)):
        return None
    return (
        "Some columns are dependent up to rounding: taken as exact, their rounding errors are one "
        "more feature. Drop such columns."
    )
