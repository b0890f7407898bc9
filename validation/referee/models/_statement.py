"""What the referee needs to know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from um2l_cvx.testing import batteries
from validation.referee._exact import (
    Array,
    Exact,
    Interval,
    congruence,
    exact,
    matrix,
    semidefinite_near,
)
from validation.referee._tables import Table, pick

Option = Callable[[Generator, Table], Any]
Lift = Callable[[Array], Exact]  # from a twin's solution to an exactly feasible point


def one_of(*choices: Any) -> Option:
    return lambda rng, table: pick(rng, choices)


@dataclass(frozen=True)
class Weight:
    """A number that is drawn from its usual range, or for an extreme table from the extremes."""

    low: float
    high: float
    extremes: tuple[float, ...]

    def __call__(self, rng: Generator, table: Table) -> float:
        if table.extreme:
            return pick(rng, self.extremes)
        return float(np.exp(rng.uniform(np.log(self.low), np.log(self.high))))


class Statement(ABC):
    """The arguments of one problem, and its objective in exact arithmetic.

    A new option is a row of ``options``, and whatever it changes in ``score``.
    """

    model: ClassVar[Callable[..., um.Problem]]
    options: ClassVar[Mapping[str, Option]]
    #: What ``varied`` can add to the model's usual options.
    variants: ClassVar[tuple[str, ...]] = ()
    #: For a further model, the main one whose kinds of input it gets.
    like: ClassVar[str] = ""

    def __init__(self, table: Table, arguments: dict[str, Any]) -> None:
        self.table, self.arguments = table, arguments

    @classmethod
    def draw(cls, rng: Generator, table: Table) -> Self:
        options = {name: option(rng, table) for name, option in cls.options.items()}
        posed = cls.pose(rng, table)
        return cls(table, posed | options | cls.disguise(rng, table, posed))

    @classmethod
    def pose(cls, rng: Generator, table: Table) -> dict[str, Any]:
        """The arguments with which the model's battery would pose this table."""
        made = getattr(batteries, cls.__module__.rpartition("._")[2]).pose(table.X, table.y, rng)
        return dict(signature(made.func).bind_partial(*made.args, **made.keywords).arguments)

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        """Harder values for some of those, and any option that depends on them."""
        return {}

    def varied(self, rng: Generator, names: Collection[str]) -> Self:
        return self

    def misses(self, x: Array) -> Iterator[str]:
        """The variants' limits that x fails to meet by more than rounding."""
        yield from ()

    def build(self) -> um.Problem:
        return type(self).model(**self.arguments)

    @abstractmethod
    def score(self, x: Exact) -> Interval:
        """The objective's formula at x, even if x is infeasible by a rounding error."""

    @cached_property
    def problem(self) -> um.Problem:
        return self.build()

    def feasible(self, x: Array) -> Exact:
        """An exactly feasible point next to x."""
        return semidefinite_near(x)

    def twin(self, *, noise: bool) -> tuple["Statement", Lift]:
        """A benign problem with the same solution or a similar one, and the way back from it."""
        return self.tamed(), self.feasible

    def planted(self) -> list[Exact]:
        """Exactly feasible points that are known from the way the table was made."""
        return []

    def is_unbounded(self, *, noise: bool) -> bool:
        return False

    @abstractmethod
    def cannot_be_zero(self) -> bool:
        """True only if the optimum is surely not 0, so that no absolute tolerance may apply."""

    def tamed(self, **changes: Any) -> Self:
        """The statement with some changes, and its weights brought into their usual ranges."""
        weights = {
            name: float(np.clip(self.arguments[name], option.low, option.high))
            for name, option in self.options.items()
            if isinstance(option, Weight)
        }
        return type(self)(self.table, self.arguments | weights | changes)


class MetricStatement(Statement):
    """A model whose point is one metric on the columns of X."""

    @property
    def survives_mixing(self) -> bool:
        """Whether a change of basis in the columns gives an equivalent problem."""
        return True

    @cached_property
    def rows(self) -> Exact:
        return exact(self.table.used)

    def gram(self, M: Exact) -> Exact:
        return congruence(self.rows, M)

    def twin(self, *, noise: bool) -> tuple[Statement, Lift]:
        Z, W = self.table.twin(mixing=self.survives_mixing, noise=noise)
        twin = self.tamed(X=Z, **self.rebased(W))
        return twin, lambda N: self.lifted(exact(W), twin.feasible(N))

    def rank(self, pairs: Array) -> int:
        """The dimension that the pairs' differences span."""
        return int(matrix(self.rows[pairs[:, 0]] - self.rows[pairs[:, 1]]).rank())

    def rebased(self, W: Array) -> dict[str, Any]:
        """The arguments, other than X, that change when X becomes X W."""
        return {}

    def lifted(self, W: Exact, N: Exact) -> Exact:
        return congruence(W, N)

    def planted(self) -> list[Exact]:
        v = self.table.planted
        return [] if v is None else [exact(np.outer(v, v))]
