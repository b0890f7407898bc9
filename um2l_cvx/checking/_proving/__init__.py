"""The search for the exact points that ``check_proof`` tests. Importing this needs python-flint.

A ``Proof`` keeps its evidence as floats. ``_search`` finds that evidence, and ``_points``
completes it to exactly feasible rational points. Neither need be right. Only
``_statements`` is trusted beside the checker, to say which problem is meant.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from um2l_cvx import check_proof as exact
from um2l_cvx._base.checks import named_multiplier
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.check_proof import Json
from um2l_cvx.checking._proving import _points as points
from um2l_cvx.checking._proving._rationals import floats, limits_of, round_down, round_up
from um2l_cvx.checking._proving._search import evidence
from um2l_cvx.checking._proving._statements import plain, stated
from um2l_cvx.problems import Problem
from um2l_cvx.problems.margins.problem import MarginProblem

_NOISE = 64 * EPS  # a direction that varies by less, relative to the values, is rounding noise
_FLAT = 1e-6  # an eigenvalue of a matrix with unit diagonal, below which a direction is cheap
_HARMLESS = exact.number(1e-9)  # raising an SVM's margins by less explains no wide proof


@contextmanager
def _checking() -> Iterator[None]:
    try:
        with exact.precision():
            yield
    except exact.Invalid as error:
        raise InputError(f"The proof does not hold: {error}. Make a new one with prove.") from error


class ExactProblem:
    """One problem, as ``prove``, ``Proof.check`` and ``export`` put it to the checker."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.statement = problem, stated(problem)
        with _checking():
            self.model = exact.read(self.statement)

    @_checking()
    def find(self, x: Array, multipliers: Multipliers) -> tuple[Array, dict[str, Array]]:
        """The evidence, from a repaired point and repaired multipliers."""
        return evidence(self.problem, self.model, x, multipliers)

    @_checking()
    def enclosure(self, factor: Array, multipliers: Multipliers) -> tuple[float, float]:
        """The bounds that the evidence proves, rounded outwards."""
        lower, upper = exact.bounds(self.model, **self._points(factor, multipliers))
        if lower is not None and lower < 0 and self._zero_point(multipliers):
            lower = exact.ZERO
        return round_down(lower), round_up(upper)

    @_checking()
    def checked(self, lower: float, upper: float, factor: Array, multipliers: Multipliers) -> Json:
        """The content of the proof's file, once the checker has accepted it."""
        numbers = isinstance(lower, float) and isinstance(upper, float)
        if not numbers or not isinstance(multipliers, Mapping):
            raise InputError("The proof does not hold: it needs two floats and named multipliers.")
        proof = self.statement | {"lower": _as_text(lower), "upper": _as_text(upper)}
        proof |= self._points(factor, multipliers)
        if lower == 0 and (zero := self._zero_point(multipliers)):
            proof["multipliers"] = zero
        exact.check(self.model, proof)
        return proof

    def text(self, proof: Json) -> str:
        return json.dumps(proof, default=_as_json, allow_nan=False, separators=(",", ":"))

    def obstacle(self, found: Multipliers) -> str | None:
        """Why a proof is wide where floats, taken as exact, state another problem than was meant,
        and the remedy."""
        problem: Any = self.problem
        model = self.model
        if isinstance(model, exact.Conic):
            return None
        data, first = model.data, model.variables[0]
        if isinstance(problem, MarginProblem):
            return _in_margins(problem, model)
        if limits_of(first, "budget") and not first.diagonal:
            return _rounded_columns(problem.terms.penalty.X, problem.terms.penalty.pairs)
        if points.has(first, exact.KernelCone) and problem.basis.left_out.size:
            return (
                "Some kernel is a combination of the others up to rounding: taken as exact, its "
                "rounding errors are one more kernel. Leave it out."
            )
        if isinstance(data, exact.SVM) and points.scalar(found, "shift") * data.C >= _HARMLESS:
            return (
                "Taken as exact, the combined kernel has a negative eigenvalue the size of a "
                "rounding error, which C magnifies. Add a small multiple of the identity to each "
                "kernel."
            )
        if isinstance(data, exact.QuadraticForm) and points.scalar(found, "shift"):
            return "Taken as exact, the kernels' sum has a tiny negative eigenvalue. Raise lam."
        return None

    def _points(self, factor: Array, multipliers: Multipliers) -> Json:
        problem, model = self.problem, self.model
        if isinstance(model, exact.Conic):
            return plain({"point": factor, "multipliers": dict(multipliers)})
        with exact.well_formed():
            x = points.variables(problem, model, factor)
            if len(x) == 1 < len(model.variables):
                x.append([[named_multiplier(multipliers, "threshold", (1,)).item()]])
            point = {"x": x} if x else None
            if point and isinstance(model.data, exact.SVM):
                point |= points.svm_point(model.data, point["x"][0], multipliers)
            dual = points.dual_point(problem, model, multipliers)
        return {"point": point, "multipliers": dual}

    def _zero_point(self, multipliers: Multipliers) -> Json:
        """The dual point without any slopes, if it shows that the optimum is at least 0."""
        problem, model = self.problem, self.model
        if isinstance(model, exact.Composite) and not model.maximize:
            zeros = {name: np.zeros_like(each) for name, each in multipliers.items()}
            with suppress(exact.Invalid):
                found = points.dual_point(problem, model, zeros)
                return found if model.dual(found) >= 0 else None
        return None


def _as_text(bound: float) -> str:
    return str(Fraction(bound)) if math.isfinite(bound) else str(bound)


def _as_json(value: fmpq | fmpq_mat) -> Any:
    """A number that a double can hold is written as one."""
    if isinstance(value, fmpq_mat):
        return value.tolist()
    close = round_up(value)
    return close if math.isfinite(close) and exact.number(close) == value else str(value)


def _in_margins(problem: Any, model: exact.Composite) -> str | None:
    measure, first, guess = model.data.measure, model.variables[0], problem.margins.support.Q
    width = measure.rows.d if first.face is None else first.face.ncols()
    if guess is not None and len(guess.T) != width:
        return (
            "The A of a constraint is singular only up to rounding: taken as exact, it excludes "
            "other directions. Build it from whole numbers."
        )
    is_cheap = any(all(map(_is_flat, points.priced(each))) for each in points.metrics_of(model))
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
