"""What a solver returns, with the evidence for it."""

from dataclasses import dataclass, field
from enum import StrEnum

from um2l_cvx._base.types import Array, Multipliers

#: Where the optimum is shown to be zero, the gap may be this share of the problem's ``zero_scale``.
ZERO_TOL = 1e-8


class Status(StrEnum):
    """How a solve ended, or what ``verify`` found."""

    OPTIMAL = "optimal"  # the recomputed gap is within the tolerance
    STATIONARY = "stationary"  # non-convex: optimal for its own convex subproblem
    INACCURATE = "inaccurate"  # the solver stopped short of the tolerance
    TIME_LIMIT = "time_limit"
    ITERATION_LIMIT = "iteration_limit"
    SUBOPTIMAL = "suboptimal"  # verify holds a better feasible point
    INFEASIBLE = "infeasible"  # verify found the candidate outside the feasible set
    UNDECIDED = "undecided"  # verify has neither a close bound nor a better point


@dataclass(frozen=True, eq=False)
class Certificate:
    """``lower <= optimum <= upper``, with every rounding error allowed for.

    One bound is the objective at a feasible point. The other is
    ``problem.dual_bound(multipliers)``, which anyone can recompute.
    """

    lower: float
    upper: float
    scale: float  # |objective|
    multipliers: Multipliers = field(default_factory=dict, repr=False)
    zero: bool = field(default=False, repr=False)  # the optimum is 0, and upper is negligible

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
    """

    iteration: int
    objective: float
    certificate: Certificate | None
    elapsed: float  # seconds since the solve began
    reassigned: int = 0  # pairs whose metric changed in this round


@dataclass(frozen=True, eq=False)
class Solution:
    """A feasible point, its objective rescored from the data, and how good it is known to be."""

    x: Array = field(repr=False)
    objective: float
    status: Status
    certificate: Certificate | None  # None when no global bound is known
    history: tuple[Step, ...] = field(default=(), repr=False)
    solver: str = ""
    n_iter: int = 0
    elapsed: float = 0.0
    notes: tuple[str, ...] = ()  # reductions that were used, and trouble that was met

    @property
    def converged(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.STATIONARY)
