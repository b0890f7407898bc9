"""What every problem can do: score a candidate, repair it, and bound the optimum."""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import FrozenInstanceError
from functools import wraps
from inspect import signature
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_floats, frozen
from um2l_cvx._base.errors import DataWarning, InfeasibleError, InputError, muted
from um2l_cvx._base.memory import Footprint
from um2l_cvx._base.solution import ZERO_TOL, Certificate
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx.problems.rounding import Ball

#: A candidate further than this from the feasible set is refused rather than repaired.
FEASIBILITY_TOL = 1e-6


class Score(NamedTuple):
    """The objective at a point x, on the safe side of every rounding error.

    In exact arithmetic neither x nor the optimum scores worse than ``value``, and x scores no
    better than that by more than ``error``.
    """

    value: float
    error: float

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """Of a problem that minimises, from limits on its objective."""
        if not high < math.inf:
            return cls(math.inf, math.inf)
        return cls(float(high), (Ball(float(high)) - float(low)).high)


class Problem(ABC):
    """An optimisation problem with checked data. It knows no solver, and it cannot be changed:
    ``replace`` makes a variant.

    The first group of methods checks its input, and is for callers. The second is what solvers may
    use, and takes arrays of the right shape on trust.
    """

    maximize: ClassVar[bool] = False
    feasible_set: ClassVar[str] = "symmetric and positive semidefinite"

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of a candidate."""

    @property
    def is_convex(self) -> bool:
        return True

    def objective(self, x: ArrayLike) -> float:
        """Score a candidate. Rounding-sized infeasibility is repaired first; more is an error."""
        return self.value(self._accepted(x))

    def _accepted(self, x: ArrayLike) -> Array:
        candidate = self.as_candidate(x)
        violation = self.violation(candidate)
        if not violation <= FEASIBILITY_TOL:
            raise InfeasibleError(
                f"The candidate is infeasible by {violation:.3g} (relative; the limit is "
                f"{FEASIBILITY_TOL:g}): it must be {self.feasible_set}. "
                "problem.repair(x) returns a feasible point near it."
            )
        return self.make_feasible(candidate)

    def infeasibility(self, x: ArrayLike) -> float:
        """The relative distance from the feasible set, in coordinates that whiten the data."""
        return self.violation(self.as_candidate(x))

    def repair(self, x: ArrayLike) -> Array:
        """A feasible point near x; x itself if it is feasible."""
        return self.make_feasible(self.as_candidate(x))

    def dual_bound(self, multipliers: Multipliers) -> float:
        """A bound on the optimum, valid for any multipliers: they are made dual feasible first."""
        if not self.has_bound:
            self.require_convex("A dual bound")
        return self.bound(multipliers)[0]

    def certify(self, x: ArrayLike, multipliers: Multipliers) -> Certificate:
        """Bracket the optimum between the objective at x and the multipliers' dual bound."""
        if not self.has_bound:
            self.require_convex("A certificate")
        return self.bracket(self.objective(x), *self.bound(multipliers), self.repair(x))

    def replace(self, **changes: Any) -> Self:
        """A new problem with some arguments changed. It shares the data that did not change."""
        arguments = self.stored_arguments()
        for name in changes:
            as_choice(name, f"argument of {type(self).__name__}", arguments)
        return self.from_arguments(arguments | changes)

    # What solvers may use. Nothing that a certificate rests on has a default.

    @abstractmethod
    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        """The objective at an x that is feasible, or within ``FEASIBILITY_TOL`` of it.

        A model whose objective is itself an optimisation may start it from these multipliers.
        """

    @abstractmethod
    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """A bound that holds despite rounding, and the repaired multipliers that give it. An empty
        mapping gives a trivial bound."""

    @abstractmethod
    def violation(self, x: Array) -> float:
        """``infeasibility``, without the checks."""

    @abstractmethod
    def make_feasible(self, x: Array) -> Array:
        """``repair``, without the checks. It leaves its own result unchanged."""

    @abstractmethod
    def start(self) -> Array:
        """Some feasible point."""

    def arguments(self) -> dict[str, Any]:
        """Keywords from which ``from_arguments`` makes this problem again. By default, those of the
        constructor, each kept under its own name."""
        names = signature(self._built_in() or type(self)).parameters
        return {name: getattr(self, name) for name in names}

    def stored_arguments(self) -> dict[str, Any]:
        """``arguments``, in the form that a file or a pickle keeps."""
        return self.arguments()

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    @property
    def has_bound(self) -> bool:
        """Whether ``bound`` holds for the global optimum."""
        return self.is_convex

    @property
    def zero_scale(self) -> float:
        """A typical size of the objective, which stands in for an optimum of zero. It must change
        with the problem's units as the objective does."""
        return 1.0

    def costless_points(self, x: Array | None) -> Iterable[Array]:
        """Feasible points, perhaps made from x, at which every penalty is zero by construction."""
        return [self.start()]

    def shows_zero(self, x: Array | None = None) -> bool:
        """Whether the optimum is shown to be zero: a costless point has no loss beyond the rounding
        of its score. That it might be zero is not enough."""
        return any(map(self._scores_zero, self.costless_points(x)))

    def _scores_zero(self, x: Array) -> bool:
        value, error = self.score(x)
        return abs(value) <= min(error, ZERO_TOL * self.zero_scale)

    def objective_at_zero(self) -> float:
        """About the objective at x = 0, for a model that has learned nothing there; else NaN."""
        return math.nan if (start := self.start()).any() else self.value(start)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What the bound leaves out as rounding noise, for the notes of every solution."""
        return ()

    def obstacles(self) -> tuple[str, ...]:
        """What in the data may keep the gap open, for the notes of a solution that fell short."""
        return ()

    def footprint(self) -> Footprint:
        """What ``solve`` must find room for. By default, a number of arrays like a candidate."""
        what = f"a candidate of shape {self.shape}"
        return Footprint(16 * math.prod(self.shape), what, "Use fewer features, say by PCA.")

    def value(self, x: Array) -> float:
        return self.score(x).value

    def gap_scale(self, objective: float) -> float:
        """What a gap is relative to: the objective's size, and nothing else."""
        return abs(objective) or 1e-300

    def bracket(
        self, objective: float, bound: float, multipliers: Multipliers, x: Array | None = None
    ) -> Certificate:
        """``x`` is the best feasible point known, which may show that the optimum is zero."""
        lower, upper = (objective, bound) if self.maximize else (bound, objective)
        zero = lower == 0 == upper or (
            not self.maximize
            and lower == 0 < upper <= ZERO_TOL * self.zero_scale
            and self.shows_zero(x)
        )
        return Certificate(lower, upper, self.gap_scale(objective), multipliers, bool(zero))

    def require_convex(self, wanted: str) -> None:
        if not self.is_convex:
            remedy = "Take a convex subproblem with problem.fix(...)."
            if self.has_bound and getattr(self, "rank", None):
                remedy = "problem.replace(rank=None) is its convex relaxation."
            raise InputError(
                f"{wanted} needs a convex problem, and this {type(self).__name__} is not. {remedy}"
            )

    def as_candidate(self, x: ArrayLike) -> Array:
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

    def __repr__(self) -> str:
        """The data by their shapes, and the options that are in use."""
        shown = []
        for name, value in self.stored_arguments().items():
            if getattr(value, "shape", ()):
                shown.append(f"{name} {value.shape}")
            elif value or isinstance(value, float):
                shown.append(f"{name}={reprlib.repr(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    # A problem is frozen once its constructor returns.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        construct = cls.__init__

        @wraps(construct)
        def construct_and_freeze(self: Problem, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            if type(self) is cls:  # and not a subclass whose own constructor is still running
                self._freeze()

        cls.__init__ = construct_and_freeze  # type: ignore[assignment, method-assign]

    def _freeze(self) -> Self:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                frozen(value)
        vars(self)["_frozen"] = True
        return self

    def _require_unfrozen(self, name: str) -> None:
        if "_frozen" in vars(self):
            raise FrozenInstanceError(
                f"A {type(self).__name__} cannot be changed. problem.replace({name}=...) returns a "
                "new one with another argument."
            )

    def __setattr__(self, name: str, value: object) -> None:
        self._require_unfrozen(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._require_unfrozen(name)
        super().__delattr__(name)

    # A built-in problem is pickled as its arguments, which outlive any change to what it derives.

    @classmethod
    def _built_in(cls) -> "type[Problem] | None":
        kind = next((each for each in cls.__mro__ if each.__module__ == "um2l_cvx"), Problem)
        return None if kind is Problem else kind

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        if type(self).__module__ == "um2l_cvx":
            return {"_arguments": self.stored_arguments()}
        return vars(self) | {"_arguments": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind: Any = self._built_in()
        if "_arguments" not in state and kind:  # as version 0.1 wrote it
            state = resolve_name("um2l_cvx.files._pickles:migrated")(kind, state, type(self))
        vars(self).update(state)
        if (arguments := vars(self).pop("_arguments", None)) is not None:
            with muted(DataWarning):  # the original has given any warning
                vars(self).update(vars(kind.from_arguments(arguments)))
        self._freeze()  # a copied or unpickled array is writeable again


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem, such as UM2LProblem or LMNNProblem, not {type(problem).__name__}."
        )
    return problem
