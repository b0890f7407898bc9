"""What a model supplies to the oracle, and the table of models that do."""

import math
from abc import ABC, abstractmethod

import cvxpy as cp

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.compiling import optimal_value
from um2l_cvx.oracle.conic.size import Size


class Formulation(ABC):
    """One problem's programs, built from the caller's arguments alone.

    The driver asks for ``conditioned`` programs until the gap is closed.
    """

    @abstractmethod
    def stated(self) -> Program:
        """The program as the paper writes it: the caller's coordinates, the objective's scale."""

    def evaluate(self, x: Array) -> float:
        """The objective of the stated program at x, without help from ``problem.objective``."""
        program = self.stated()
        (name, candidate), *others = program.variables.items()
        if all(other in program.slacks for other, _ in others):
            return program.value_at(**{name: x})
        # x is feasible only up to rounding, so the constraints on x alone are left out.
        coupling = [
            constraint
            for constraint in program.constraints.values()
            if any(variable is not candidate for variable in constraint.variables())
        ]
        return optimal_value(cp.Problem(program.objective, [*coupling, candidate == x]))

    def size(self) -> Size:
        """The size of the next conditioned program."""
        conic = self.stated().to_cvxpy()
        cones = tuple(each.shape[0] for each in conic.constraints if isinstance(each, cp.PSD))
        return Size(cones, nonzeros=int(conic.size_metrics.num_scalar_data))

    def stated_size(self) -> Size:
        return self.size()

    def prepare(self, deadline: float = math.inf) -> None:  # noqa: B027
        """Work on the data that can wait until the program is known to fit in memory.

        ``deadline`` is on the clock of ``perf_counter``.
        """

    def conditioned(self, best: Array | None, tol: float) -> Program:
        """An equivalent program that conic solvers handle well, or a relaxation of one.

        The driver scales it. ``best`` is None at first, and the best point so far in a retry.
        """
        return self.stated()

    def revise(self, x: Array) -> bool:
        """Learn from the last program's solution, and say whether the next program differs."""
        return False


FORMULATIONS: Forms[Formulation] = Forms("CVXPY formulation")


def formulation_of(problem: object) -> Formulation:
    if not FORMULATIONS.supports(problem):
        raise InputError(
            f"{type(problem).__name__} has no CVXPY formulation. Give it one with "
            "um2l_cvx.oracle.register_model."
        )
    return FORMULATIONS(problem)
