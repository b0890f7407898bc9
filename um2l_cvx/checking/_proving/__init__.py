"""The search for the exact points that ``check_proof`` tests. Importing this needs python-flint.

A ``Proof`` keeps its evidence as floats. ``_search`` finds that evidence, and ``_points``
completes it to exactly feasible rational points. Neither need be right. Only
``_statements`` is trusted beside the checker, to say which problem is meant.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from um2l_cvx import check_proof
from um2l_cvx._base.checks import named_multiplier
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.check_proof import Json
from um2l_cvx.checking._proving import _conic as _conic  # which registers its search
from um2l_cvx.checking._proving._obstacles import obstacle
from um2l_cvx.checking._proving._points import dual_point, svm_point, variables
from um2l_cvx.checking._proving._rationals import round_down, round_up
from um2l_cvx.checking._proving._search import evidence
from um2l_cvx.checking._proving._statements import plain, stated
from um2l_cvx.problems import Problem


@contextmanager
def _checking() -> Iterator[None]:
    try:
        with check_proof.precision():
            yield
    except check_proof.Invalid as error:
        raise InputError(f"The proof does not hold: {error}. Make a new one with prove.") from error


class ExactProblem:
    """One problem, as ``prove``, ``Proof.check`` and ``export`` put it to the checker."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.statement = problem, stated(problem)
        with _checking():
            self.model = check_proof.read(self.statement)

    @_checking()
    def find(self, x: Array, multipliers: Multipliers) -> tuple[Array, dict[str, Array]]:
        """The evidence, from a repaired point and repaired multipliers."""
        return evidence(self.problem, self.model, x, multipliers)

    @_checking()
    def enclosure(self, factor: Array, multipliers: Multipliers) -> tuple[float, float]:
        """The bounds that the evidence proves, rounded outwards."""
        points = self._points(factor, multipliers)
        lower, upper = check_proof.bounds(self.model, points["point"], points["multipliers"])
        if lower is not None and lower < 0 and self._zero_point(multipliers):
            lower = check_proof.ZERO
        return round_down(lower), round_up(upper)

    @_checking()
    def checked(self, lower: float, upper: float, factor: Array, multipliers: Multipliers) -> Json:
        """The content of the proof's file, once the checker has accepted it."""
        proof = self.statement | {"lower": _as_text(lower), "upper": _as_text(upper)}
        proof |= self._points(factor, multipliers)
        if lower == 0 and (zero := self._zero_point(multipliers)):
            proof["multipliers"] = zero
        check_proof.check(self.model, proof)
        return proof

    def obstacle(self, multipliers: Multipliers) -> str | None:
        return obstacle(self.problem, self.model, multipliers)

    def _points(self, factor: Array, multipliers: Multipliers) -> Json:
        problem, model = self.problem, self.model
        if isinstance(model, check_proof.Conic):
            return plain({"point": factor, "multipliers": dict(multipliers)})
        with check_proof.well_formed():
            x = variables(problem, model, factor)
            if len(x) == 1 < len(model.variables):
                x.append([[named_multiplier(multipliers, "threshold", (1,)).item()]])
            point = {"x": x} if x else None
            if point and isinstance(model.data, check_proof.SVM):
                point |= svm_point(model.data, point["x"][0], multipliers)
            dual = dual_point(problem, model, multipliers)
        return {"point": point, "multipliers": dual}

    def _zero_point(self, multipliers: Multipliers) -> Json:
        """The dual point without any slopes, if it shows that the optimum is at least 0."""
        problem, model = self.problem, self.model
        if isinstance(model, check_proof.Composite) and not model.maximize:
            zeros = {name: np.zeros_like(each) for name, each in multipliers.items()}
            with suppress(check_proof.Invalid):
                found = dual_point(problem, model, zeros)
                return found if model.dual(found) >= 0 else None
        return None


def _as_text(bound: float) -> str:
    return str(Fraction(bound)) if math.isfinite(bound) else str(bound)


def json_text(proof: Json) -> str:
    return json.dumps(proof, default=_as_json, allow_nan=False, separators=(",", ":"))


def _as_json(value: fmpq | fmpq_mat) -> Any:
    """A number that a double can hold is written as one."""
    if isinstance(value, fmpq_mat):
        return value.tolist()
    close = round_up(value)
    return close if math.isfinite(close) and check_proof.number(close) == value else str(value)
