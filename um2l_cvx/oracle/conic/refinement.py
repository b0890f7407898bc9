"""Solve one conic program again and again, each time in better units or with other settings."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array
from um2l_cvx._run import Run
from um2l_cvx.oracle.conic.backends import Answer, Effort, call
from um2l_cvx.oracle.conic.scaling import natural_units
from um2l_cvx.problems.conic.program import ConicProgram

_NEAR_ZERO = 1e-6  # of the largest term that the objective may have
#: For each attempt: the room as a share of tol, and the other changes to the solver's effort.
_ATTEMPTS: tuple[tuple[float, dict[str, Any]], ...] = (
    (3e-3, {}),
    (3e-3, {"follows": True}),
    (0.0, {"follows": True}),
    (0.0, {"largest_cost": 1e4, "equilibrate": True}),
    (0.0, {"follows": True, "largest_cost": 1.0}),
    (3e-3, {"unscaled": True, "equilibrate": True}),  # since rounding errors can pass for data
    (0.0, {"follows": True}),
)


def ladder(backend: str, tol: float) -> list[Effort]:
    """The efforts to try in turn."""
    rooms = ((share * min(tol, 1e-4), changes) for share, changes in _ATTEMPTS)
    return [Effort(backend, max(room / 30, 1e-12), room=room, **rest) for room, rest in rooms]


def within_limits(effort: Effort, run: Run) -> Effort:
    return replace(effort, deadline=run.request.deadline, max_iter=run.iterations_left(10**6))


class Refinement:
    """Remembers the last optimum that a solver reported, as its ``guess``. P adds v'P v / 2 to the
    objective."""

    def __init__(self, program: ConicProgram, P: sparse.csr_array | None = None) -> None:
        self.program, self.P = program, sparse.csr_array((len(program.c),) * 2) if P is None else P
        self.units = self._start = natural_units(program, P)
        self.guess: Answer | None = None

    def solve(self, effort: Effort) -> Answer:
        if not effort.follows:
            self._start = np.ones(len(self.units)) if effort.unscaled else self.units
        program, units = self.program, self._start
        near = None if self.guess is None or effort.unscaled else self.guess.v
        if self.guess is not None and effort.follows:
            tangent = replace(program, c=program.c + self.P @ self.guess.v)
            units = self.units_at(tangent, self.guess.v, self.guess.y, units)
        answer = call(program, units, effort, near, self.P)
        if effort.room and answer.status in ("infeasible", "unbounded"):  # there may be no room
            answer = call(program, units, replace(effort, room=0.0), near, self.P)
        if answer.status == "solved":
            self.guess = answer
        return answer

    def estimate(self) -> float:
        assert self.guess is not None
        v = self.guess.v
        return float((self.program.c + self.P @ v / 2) @ v + self.program.offset)

    def size(self) -> float:
        """Of the optimum, or a small term of the objective if that is about zero."""
        terms = np.max((abs(self.program.c) + self.P.diagonal() * self.units) * self.units) or 1.0
        return max(abs(self.estimate()), _NEAR_ZERO * terms)

    def is_near_zero(self) -> bool:
        return self.guess is not None and abs(self.estimate()) < self.size()

    def units_at(self, program: ConicProgram, v: Array, y: Array, most: Array) -> Array:
        """A variable that is zero at the optimum gets the size that it has on the central path."""
        pressure = program.slack.sizes[: len(y)].T @ abs(y) + abs(program.c)
        size = abs(self.estimate()) or self.size()
        central = size / len(self.program.b) / np.maximum(pressure, 1e-150)
        return np.maximum(abs(v), np.clip(central, 1e-12 * most, most))
