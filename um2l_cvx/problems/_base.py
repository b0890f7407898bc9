"""What every problem can do: score a candidate, repair it, and bound the optimum."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from um2l_cvx._checks import as_floats
from um2l_cvx._errors import InfeasibleError, InputError
from um2l_cvx._solution import Certificate
from um2l_cvx._typing import Array, ArrayLike, Multipliers

#: A candidate further than this from the feasible set is refused rather than repaired.
FEASIBILITY_TOL = 1e-6


class Problem(ABC):
    """An optimisation problem with checked, read-only data. It knows no solver."""

    maximize: ClassVar[bool] = False
    _feasible_set: ClassVar[str] = "symmetric and positive semidefinite"

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of a candidate."""

    @property
    def is_convex(self) -> bool:
        return True

    def objective(self, x: ArrayLike) -> float:
        """Score a candidate. Rounding-sized infeasibility is repaired first; more is an error."""
        candidate = self._candidate(x)
        violation = self._infeasibility(candidate)
        if not violation <= FEASIBILITY_TOL:
            raise InfeasibleError(
                f"The candidate is infeasible by {violation:.3g} (relative; the limit is "
                f"{FEASIBILITY_TOL:g}): it must be {self._feasible_set}. "
                "problem.repair(x) returns a feasible point near it."
            )
        return self._value(self._repair(candidate))

    def infeasibility(self, x: ArrayLike) -> float:
        """The relative distance from the feasible set, in coordinates that whiten the data."""
        return self._infeasibility(self._candidate(x))

    def repair(self, x: ArrayLike) -> Array:
        """A feasible point near x; x itself if it is feasible."""
        return self._repair(self._candidate(x))

    def dual_bound(self, multipliers: Multipliers) -> float:
        """A bound on the optimum, valid for any multipliers: they are made dual feasible first."""
        self._require_convex("A dual bound")
        return self._bound(multipliers)[0]

    def certify(self, x: ArrayLike, multipliers: Multipliers) -> Certificate:
        """Bracket the optimum between the objective at x and the multipliers' dual bound."""
        self._require_convex("A certificate")
        return self._bracket(self.objective(x), *self._bound(multipliers))

    def _require_convex(self, wanted: str) -> None:
        if not self.is_convex:
            raise InputError(
                f"{wanted} needs a convex problem, and this {type(self).__name__} is not. "
                "Take a convex subproblem with problem.fix(...)."
            )

    def _candidate(self, x: ArrayLike) -> Array:
        """A private copy of x, of the right shape."""
        candidate = as_floats(x, "The candidate")
        if len(self.shape) == 3 and self.shape == (1, *candidate.shape):
            return candidate[None]
        if candidate.shape != self.shape:
            raise InputError(
                f"The candidate has shape {candidate.shape}, but this {type(self).__name__} "
                f"needs shape {self.shape}."
            )
        return candidate

    def _gap_scale(self, objective: float) -> float:
        return max(abs(objective), 1e-6 * self._scale, 1e-300)

    def _bracket(self, objective: float, bound: float, multipliers: Multipliers) -> Certificate:
        lower, upper = (objective, bound) if self.maximize else (bound, objective)
        return Certificate(lower, upper, self._gap_scale(objective), multipliers)

    def _score(self, x: Array, multipliers: Multipliers | None) -> float:
        """The objective at a feasible x; a model whose objective is itself an optimisation may
        use the multipliers that came with x as a head start."""
        return self._value(x)

    def _reduction(self) -> "Reduction | None":
        """A smaller problem with the same optimum, if there is one."""
        return None

    @property
    @abstractmethod
    def _scale(self) -> float:
        """The objective at zero, or a like magnitude where zero is infeasible or scores nothing."""

    @abstractmethod
    def _start(self) -> Array:
        """Some feasible point."""

    @abstractmethod
    def _value(self, x: Array) -> float:
        """The objective at a feasible point."""

    @abstractmethod
    def _infeasibility(self, x: Array) -> float: ...

    @abstractmethod
    def _repair(self, x: Array) -> Array: ...

    @abstractmethod
    def _bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """The dual value and the repaired multipliers. An empty mapping gives a trivial bound."""

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """Keywords from which ``_rebuild`` makes this problem again."""

    @classmethod
    def _rebuild(cls, arguments: dict[str, Any]) -> "Problem":
        return cls(**arguments)


@dataclass(frozen=True, eq=False)
class Reduction:
    """An equivalent smaller problem, and the maps between it and the original."""

    problem: Problem
    restrict: Callable[[Array], Array]
    lift: Callable[[Array], Array]
    lift_multipliers: Callable[[Multipliers], Multipliers]
    note: str


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem, such as UM2LProblem or LMNNProblem, not {type(problem).__name__}."
        )
    return problem
