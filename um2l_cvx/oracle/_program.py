"""A CVXPY program with named parts, and the terms that can be added to one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, Multipliers


@dataclass(frozen=True, eq=False)
class Term:
    """An expression, with the constraints and auxiliary variables that define it."""

    value: cp.Expression
    constraints: dict[str, cp.Constraint] = field(default_factory=dict)
    #: Each auxiliary variable, with the value that it takes at an optimum.
    slacks: dict[str, tuple[cp.Variable, cp.Expression]] = field(default_factory=dict)
    read_multipliers: Callable[[], Multipliers] = dict

    @classmethod
    def sum(cls, terms: Iterable["Term"]) -> "Term":
        parts = list(terms)
        return cls(
            sum((each.value for each in parts), cp.Constant(0.0)),
            {name: held for each in parts for name, held in each.constraints.items()},
            {name: slack for each in parts for name, slack in each.slacks.items()},
            lambda: {name: y for each in parts for name, y in each.read_multipliers().items()},
        )


@dataclass(frozen=True, eq=False)
class Program:
    """An unsolved CVXPY program, to read or extend.

    Solve ``to_cvxpy(extra_constraints)``; ``read_x()`` and ``read_multipliers()`` then give the
    answer in the form that ``problem.objective`` and ``problem.dual_bound`` take. Unless it is
    given, ``read_x`` reads the first variable.
    """

    objective: cp.Minimize | cp.Maximize
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]
    read_x: Callable[[], Array] = field(default=NotImplemented, repr=False)
    read_multipliers: Callable[[], Multipliers] = field(default=dict, repr=False)
    #: The value that each auxiliary variable takes at an optimum, in terms of earlier variables.
    slacks: dict[str, cp.Expression] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.read_x is NotImplemented:
            first = next(iter(self.variables.values()))
            object.__setattr__(self, "read_x", lambda: np.asarray(first.value))

    def to_cvxpy(self, *extra: cp.Constraint) -> cp.Problem:
        return cp.Problem(self.objective, [*self.constraints.values(), *extra])

    def value_at(self, **values: Array | float) -> float:
        """The objective with the named variables set, and the slacks at their best."""
        for name, value in values.items():
            self.variables[name].project_and_assign(value)
        for name, best in self.slacks.items():
            self.variables[name].project_and_assign(best.value)
        return float(self.objective.value)

    def dual(self, name: str) -> Array:
        """The multiplier of a constraint, after a solve."""
        return np.asarray(self.constraints[name].dual_value, dtype=float)

    def with_terms(self, terms: Mapping[str, Term]) -> "Program":
        """With the variables and constraints of terms that it uses, whose names end in the keys."""
        variables, constraints, slacks = dict(self.variables), dict(self.constraints), {}
        for suffix, term in terms.items():
            constraints |= {name + suffix: each for name, each in term.constraints.items()}
            for name, (variable, best) in term.slacks.items():
                variables[name + suffix], slacks[name + suffix] = variable, best
        slacks |= self.slacks
        return replace(self, variables=variables, constraints=constraints, slacks=slacks)

    def __str__(self) -> str:
        variables = ", ".join(f"{name} {each.shape}" for name, each in self.variables.items())
        constraints = ", ".join(f"{name} {each.shape}" for name, each in self.constraints.items())
        return f"{self.objective.NAME} over {variables}\nsubject to {constraints}"
