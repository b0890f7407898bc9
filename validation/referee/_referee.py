"""What is known exactly about one optimum, and the claims that it refutes.

Every value is turned into a cost, so that less is better for MMC too.
"""

import math
from collections.abc import Callable, Iterator

from flint import fmpq

import um2l_cvx as um
from validation.referee._exact import HUGE, Array, Exact, Interval, exact, nearest, number
from validation.referee.models import Statement

ZERO_WORDS = "zero to within"


class Referee:
    """Holds ``floor <= optimum <= ceiling``. A fault is a claim that contradicts them."""

    def __init__(self, statement: Statement, say: Callable[[str], object] = lambda _: None) -> None:
        self.statement, self.say = statement, say
        self.sign = -1 if statement.problem.maximize else 1
        self.floor, self.ceiling, self.witness = -2 * HUGE, 2 * HUGE, "nothing"
        self.zero = number(1e-8 * statement.problem.zero_scale)  # the tolerance at an optimum of 0
        self._costs: dict[bytes, Interval] = {}

    def cost(self, x: Array) -> Interval:
        if (key := x.tobytes()) not in self._costs:
            self._costs[key] = self._cost(exact(x))
        return self._costs[key]

    def _cost(self, point: Exact) -> Interval:
        return self.statement.score(point).times(self.sign)

    def add_point(self, point: Exact, name: str) -> None:
        """Take note of an exactly feasible point."""
        self.add_ceiling(self._cost(point).high, name)

    def add_ceiling(self, cost: fmpq, name: str) -> None:
        self.say(f"{name} scores {self._shown(cost)}")
        if cost < self.ceiling:
            self.ceiling, self.witness = cost, name

    def add_proof(self, proof: um.Proof, *, point: bool) -> None:
        """Take a proof's dual bound, and its feasible point too if that may count."""
        dual, primal = self._ends(proof)
        self.say(f"the proof's dual bound is {self._shown(dual)}")
        self.floor = max(self.floor, dual)
        if point:
            self.add_ceiling(primal, "the proof's point")

    def confirms(self, certificate: um.Certificate) -> bool:
        """Whether the certificate's dual bound is known to hold."""
        return bool(self._ends(certificate)[0] <= self.floor)

    def own_faults(self) -> Iterator[str]:
        if self.floor > self.ceiling:
            yield f"wrong proof: its dual bound {self._shown(self.floor)} passes {self._best}"

    def dual_faults(self, bound: float, where: str) -> Iterator[str]:
        if math.isnan(bound):
            yield f"wrong bound: NaN in {where}"
        elif (dual := self.sign * number(bound)) > self.ceiling:
            by = _by(dual, self.ceiling)
            yield f"wrong dual bound: {bound!r} in {where} passes {self._best}{by}"

    def bound_faults(self, certificate: um.Certificate, where: str) -> Iterator[str]:
        if math.isnan(certificate.lower) or math.isnan(certificate.upper):
            yield f"wrong bound: NaN in {where}"
            return
        yield from self.dual_faults(
            certificate.lower if self.sign > 0 else certificate.upper, where
        )
        primal = self._ends(certificate)[1]
        if primal < self.floor:
            proved = f"the proved {self._shown(self.floor)}"
            yield f"wrong primal bound: {self._shown(primal)} in {where} passes {proved}" + _by(
                primal, self.floor
            )

    def solution_faults(self, solution: um.Solution, tol: float) -> Iterator[str]:
        certificate, cost = solution.certificate, self.cost(solution.x)
        self.say(f"x scores {self._shown(cost.low)} to {self._shown(cost.high)}")
        yield from (f"infeasible x: {miss}" for miss in self.statement.misses(solution.x))
        yield from self.bound_faults(certificate, "the certificate")
        steps = (step for step in solution.history if step.certificate is not None)
        earlier = (f for s in steps for f in self.bound_faults(s.certificate, "the history"))
        if fault := next(earlier, None):
            yield fault
        dual, primal = self._ends(certificate)
        if cost.low > primal:
            yield f"wrong score: x scores {self._shown(cost.low)}, not {self._shown(primal)}" + _by(
                cost.low, primal
            )
        if solution.status != "optimal":
            return
        allowed = number(tol) * abs(number(solution.objective))
        if certificate.zero:
            allowed = self.zero
            if self.floor > 0 or self.statement.cannot_be_zero():
                yield "false zero: the optimum cannot be 0, yet an absolute tolerance was used"
            if not any(ZERO_WORDS in note for note in solution.notes):
                yield f"missing note: nothing says {ZERO_WORDS!r}"
        if max(cost.low - min(dual, self.ceiling), dual - cost.high) > allowed:
            against = f"the bound {self._shown(dual)} and {self._best}"
            yield f"false optimal: x scores {self._shown(cost.low)}, against {against}"

    def verdict_faults(self, x: Array, verdict: um.Verdict, name: str) -> Iterator[str]:
        """The faults of a verdict on x, which is feasible up to rounding."""
        if verdict.status == "infeasible":
            yield f"wrong verdict: {name} is called infeasible, by {verdict.infeasibility:.1e}"
            return
        cost, tol = self.cost(x), number(verdict.tol)
        scores = f"{name}, which scores {self._shown(cost.low)},"
        self.say(f"{scores} is called {verdict.status}")
        yield from self.bound_faults(verdict.certificate, f"the verdict on {name}")
        if verdict.status == "optimal":
            size = max(abs(cost.low), abs(cost.high), abs(number(verdict.objective)))
            excess, zero = cost.low - self.ceiling, verdict.certificate.zero
            if zero and tol * size < excess <= self.zero:
                if ZERO_WORDS not in repr(verdict):
                    yield f"missing note: the verdict on {name} does not say {ZERO_WORDS!r}"
            elif excess > tol * size:
                yield f"wrong verdict: {scores} is called optimal, against {self._best}"
        if verdict.status == "suboptimal":
            for miss in self.statement.misses(verdict.better):
                yield f"wrong verdict: a point is said to beat {name}, but {miss}"
            rival = max(self.floor, self.cost(verdict.better).low)
            if cost.high - rival < tol * min(abs(cost.low), abs(cost.high)):
                better = f"nothing better than {self._shown(rival)} is shown"
                yield f"wrong verdict: {scores} is called suboptimal, but {better}"

    def _ends(self, bounds: um.Certificate | um.Proof) -> tuple[fmpq, fmpq]:
        """The dual and the primal bound, as costs."""
        lower, upper = number(bounds.lower), number(bounds.upper)
        return (lower, upper) if self.sign > 0 else (-upper, -lower)

    def _shown(self, cost: fmpq) -> str:
        return repr(nearest(self.sign * cost))

    @property
    def _best(self) -> str:
        return f"{self._shown(self.ceiling)} at {self.witness}"


def _by(first: fmpq, second: fmpq) -> str:
    return f" (by {nearest(abs(first - second) / max(abs(first), abs(second))):.0e})"
