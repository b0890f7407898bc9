"""What a solver returns, with the evidence for it."""

from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.types import Array, Multipliers

#: Where the optimum is shown to be zero, the gap may be this share of the problem's ``zero_scale``.
ZERO_TOL = 1e-8


class Status(StrEnum):
    """How a solve ended, or what ``verify`` found. The manual says what each one promises."""

    OPTIMAL = "optimal"  #: The recomputed gap is within the tolerance.
    STATIONARY = "stationary"  #: Not convex, and optimal for its own convex subproblem.
    INACCURATE = "inaccurate"  #: The solver stopped short of the tolerance.
    TIME_LIMIT = "time_limit"
    ITERATION_LIMIT = "iteration_limit"
    SUBOPTIMAL = "suboptimal"  #: ``verify`` holds a better feasible point.
    INFEASIBLE = "infeasible"  #: ``verify`` found the candidate outside the feasible set.
    UNDECIDED = "undecided"  #: ``verify`` has neither a close bound nor a better point.


@dataclass(frozen=True, eq=False)
class Certificate:
    """``lower <= optimum <= upper``, with every rounding error allowed for.

    One bound is the objective at a feasible point. The other is
    ``problem.dual_bound(multipliers)``, which anyone can recompute. ``scale`` is the size of the
    objective, and ``zero`` says that the optimum is shown to be 0 and that ``upper`` is negligible.
    """

    lower: float
    upper: float
    scale: float
    multipliers: Multipliers = field(default_factory=dict, repr=False)
    zero: bool = field(default=False, repr=False)

    @property
    def gap(self) -> float:
        """Signed, so that crossed bounds show: clearly negative means a bug."""
        return self.upper - self.lower

    @property
    def relative_gap(self) -> float:
        """The gap as a fraction of the objective. No such fraction can be small at an optimum of
        zero, so it counts as 0 there once the gap is negligible, which ``zero`` records."""
        return 0.0 if self.zero else self.gap / self.scale

    def within(self, tol: float) -> bool:
        """Whether the bounds are at most ``tol`` apart, and not crossed by more than rounding."""
        return -min(tol, 1e-8) <= self.relative_gap <= tol


@dataclass(frozen=True, eq=False)
class Step:
    """One entry of a history.

    For a convex problem, the best bounds so far, without their multipliers. For a non-convex one,
    a round of the outer loop: the true objective, and the certificate of that round's subproblem.
    ``elapsed`` is in seconds, and ``reassigned`` counts the pairs whose metric the round changed.
    """

    iteration: int
    objective: float
    certificate: Certificate | None
    elapsed: float
    reassigned: int = 0


@dataclass(frozen=True, eq=False)
class Solution:
    """A feasible point, its objective rescored from the data, and how good it is known to be.

    ``certificate`` is None where no global bound is known. ``notes`` names the reductions that were
    used, what the bounds take on trust, and any trouble that was met.
    """

    x: Array = field(repr=False)
    objective: float
    status: Status
    certificate: Certificate | None
    history: tuple[Step, ...] = field(default=(), repr=False)
    solver: str = ""
    n_iter: int = 0
    elapsed: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.STATIONARY)


@dataclass(frozen=True, eq=False)
class Factors:
    """Metric k is F F' for F = ``thin[k]``, plus I - Q Q' for Q = ``axes`` where ``padded[k]``.

    The axes are orthonormal and span the data, so the padding measures no pair of their rows.
    """

    thin: tuple[Array, ...] = field(repr=False)
    axes: Array = field(repr=False)
    padded: tuple[bool, ...]
    shape: tuple[int, ...]  # of x

    def matrices(self) -> Array:
        size = 8 * (len(self.thin) + any(self.padded)) * len(self.axes) ** 2
        require_memory(
            size, f"x, of shape {self.shape},", "solution.factors holds it in thin form."
        )
        x = np.empty((len(self.thin), *self.shape[-2:]))
        for M, F, padded in zip(x, self.thin, self.padded, strict=True):
            np.matmul(F, F.T, out=M)
            if padded:
                M -= self.axes @ self.axes.T
                M.flat[:: len(M) + 1] += 1
        return x.reshape(self.shape)

    def seen_from(self, axes: Array) -> Array:
        """axes' M axes for each metric, and orthonormal axes."""
        inner = axes.T @ self.axes
        rest = np.eye(len(inner)) - inner @ inner.T
        both = zip((axes.T @ F for F in self.thin), self.padded, strict=True)
        return np.reshape([G @ G.T + rest * p for G, p in both], self.shape[:-2] + rest.shape)


@dataclass(frozen=True, eq=False)
class FactoredSolution(Solution):
    """A ``Solution`` on very many columns: ``x`` is formed from ``factors`` when first read."""

    x: ClassVar[Any] = cached_property(lambda self: self.factors.matrices())  # type: ignore[misc]
    factors: Factors = field(kw_only=True, repr=False)

    def __new__(cls, x: Array | None = None, **others: Any) -> Any:
        """``dataclasses.replace(solution, x=...)`` gives a plain solution."""
        if x is None:
            return super().__new__(cls)
        return Solution(x, **{name: value for name, value in others.items() if name != "factors"})

    @classmethod
    def of(cls, solution: Solution, factors: Factors) -> "FactoredSolution":
        names = [each.name for each in fields(Solution) if each.name != "x"]
        return cls(**{name: getattr(solution, name) for name in names}, factors=factors)


def noted(found: Any, *notes: str) -> Any:
    return replace(found, notes=(*found.notes, *notes)) if notes else found


def point_of(solution: Solution) -> Array | Factors:
    """``solution.x``, unless that would form its matrices."""
    return solution.factors if isinstance(solution, FactoredSolution) else solution.x


def in_units(point: Array | Factors, ratio: Array) -> Array | Factors:
    """A start for columns that were divided by ``ratio``. Any padding stays as it was."""
    if isinstance(point, Factors):
        return replace(point, thin=tuple(F * ratio[:, None] for F in point.thin))
    return point * np.outer(ratio, ratio)
