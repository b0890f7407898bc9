"""What a model supplies to the oracle, and the loop that solves it, believing no solver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import gram_factor, psd_factor, symmetrize
from um2l_cvx._run import Run
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.backends import USE_FAST, Effort, Size, affordable, importable
from um2l_cvx.oracle.conic.compiling import Solver, optimal_value
from um2l_cvx.oracle.conic.search import ladder, within_limits
from um2l_cvx.problems import Problem

#: Beyond this many coefficients, CVXPY compiles a program sooner with SciPy than by its default.
_LARGE_NONZEROS = 100_000
_FAIR_DIGITS = 3.5  # by which the variables of a program in fair units may differ from 1


class Formulation(ABC):
    """One problem's programs, built from the caller's arguments alone.

    The driver asks for ``conditioned`` programs until the gap is closed.
    """

    is_scaled = False  # whether their variables and costs are known to be about 1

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

    @abstractmethod
    def size(self) -> Size:
        """The size of the next conditioned program."""

    def stated_size(self) -> Size:
        return self.size()

    def prepare(self, deadline: float = math.inf) -> None:  # noqa: B027
        """Work on the data that can wait until the program is known to fit in memory.

        ``deadline`` is on the clock of ``perf_counter``.
        """

    def conditioned(self, best: Array | None) -> Program:
        """An equivalent program that conic solvers handle well, or a relaxation of one.

        The driver scales it. ``best`` is None at first, and the best point so far in a retry.
        """
        return self.stated()

    def revise(self, x: Array) -> bool:
        """Learn from the last program's solution, and say whether the next program differs."""
        return False


@dataclass(frozen=True, eq=False)
class AsStated(Formulation):
    """A program that needs no conditioning. ``read`` names the multipliers of a solved one."""

    state: Callable[[], Program]
    read: Callable[[Program], Multipliers] = lambda solved: solved.read_multipliers()
    known_size: Size | None = None

    def stated(self) -> Program:
        return replace(program := self.state(), read_multipliers=lambda: self.read(program))

    def size(self) -> Size:
        if self.known_size is not None:
            return self.known_size
        conic = self.state().to_cvxpy()
        cones = tuple(each.shape[0] for each in conic.constraints if isinstance(each, cp.PSD))
        return Size(cones, nonzeros=int(conic.size_metrics.num_scalar_data))


@dataclass(eq=False)
class Whitened(Formulation):
    """A program ``state(*rows)`` that sees its metric only through rows of differences. ``read``
    names the multipliers of a solved one.

    Since v' (W N W') v = (W'v)' N (W'v), the same program on the rows V W finds N, and it has the
    same multipliers. W is chosen so that N = I is a fair guess.
    """

    state: Callable[..., Program]
    rows: Sequence[Array]
    read: Callable[[Program], Multipliers]
    W: Array
    diagonal: bool = False  # whether the program's first variable is only M's diagonal

    def _program(self, rows: Sequence[Array]) -> Program:
        program = self.state(*rows)
        read_x = (lambda: np.diag(program.read_x())) if self.diagonal else program.read_x
        return replace(program, read_x=read_x, read_multipliers=lambda: self.read(program))

    def stated(self) -> Program:
        return self._program(self.rows)

    @cached_property
    def _is_definite(self) -> bool:
        return cp.log_det in self.stated().objective.atoms()

    def size(self) -> Size:
        d, count = len(self.W), sum(map(len, self.rows[1:]))
        entries = d if self.diagonal else d * (d + 1) // 2
        cones = () if self.diagonal else (2 * d if self._is_definite else d,)
        return Size(cones, nonzeros=count * (entries + 4), dense=entries)

    def evaluate(self, x: Array) -> float:
        """In the coordinates where x is the identity, no determinant is lost to rounding."""
        if not self._is_definite:
            return super().evaluate(np.diag(x) if self.diagonal else x)
        L = np.linalg.cholesky(x)
        return self.state(*(V @ L for V in self.rows)).value_at(M=np.eye(len(x)))

    def conditioned(self, best: Array | None) -> Program:
        """In a retry, a definite matrix is sought in the coordinates where the best one is I."""
        W = gram_factor(best) if best is not None and self._is_definite else self.W
        W = W if W.shape == self.W.shape else self.W
        inner = self._program([V @ W for V in self.rows])

        def read_x() -> Array:
            N = symmetrize(inner.read_x())
            L = W @ (np.sqrt(np.maximum(N, 0)) if self.diagonal else psd_factor(N))
            return L @ L.T

        return replace(inner, read_x=read_x)


FORMULATIONS: Forms[Formulation] = Forms("CVXPY formulation")


def register_model(model: type, stated: Callable[[Any], Program]) -> None:
    """Give a class of problems to ``formulate``, ``crosscheck`` and the conic solvers.

    ``stated(problem)`` builds a new ``Program``, whose first variable is the candidate x.
    """
    FORMULATIONS.register(model)(lambda problem: AsStated(partial(stated, problem)))


def formulation_of(problem: object) -> Formulation:
    if not FORMULATIONS.supports(problem):
        raise InputError(
            f"{type(problem).__name__} has no CVXPY formulation. Give it one with "
            "um2l_cvx.oracle.register_model."
        )
    return FORMULATIONS(problem)


def lacks(problem: Problem) -> str | None:
    """Why the oracle cannot state the problem's model or one of its terms; None if it can."""
    try:
        if problem.is_convex or FORMULATIONS.supports(problem):
            formulation_of(problem)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def literal_program(problem: Problem, remedy: str = USE_FAST) -> Program:
    formulation = formulation_of(problem)
    affordable(formulation.stated_size(), remedy=remedy)
    return formulation.stated()


def program_value(problem: Problem, x: Array) -> float:
    """The objective at x, as the stated program computes it."""
    return formulation_of(problem).evaluate(x)


def solve_conic(problem: Problem, run: Run) -> None:
    """Try each back end, with tighter settings and better scaling while the gap stays open."""
    formulation, wanted = formulation_of(problem), importable(run.solver, run.notes)
    affordable(formulation.size(), wanted)
    formulation.prepare(run.request.deadline)
    backends = affordable(formulation.size(), wanted)
    run.offer(run.x)
    for is_retry in False, True:  # both back ends get a few tries before either is pressed further
        for backend in backends:
            while not run.done and backend in affordable(formulation.size(), wanted):
                if not _solve_until_revised(formulation, backend, is_retry, run):
                    break
    if run.objective and run.certificate.zero:  # a solver only nears the point that shows this
        for point in problem.costless_points(run.x):
            run.offer(point)


def _solve_until_revised(formulation: Formulation, backend: str, is_retry: bool, run: Run) -> bool:
    """Solve one conditioned program, and say whether an answer showed that it must change."""
    tol, is_large = run.request.tol, formulation.size().nonzeros > _LARGE_NONZEROS
    program = formulation.conditioned(run.x if is_retry else None)
    solver = Solver(program.to_cvxpy(), "SCIPY" if is_large else None)
    efforts = ladder(backend, tol)
    if not is_retry:  # the problem repairs what a quick answer misses
        quick = Effort(backend, max(tol / 50, 1e-13), largest_cost=30.0, hasty=is_large)
        if is_large and np.quantile(abs(np.log10(solver.units)), 0.9) < _FAIR_DIGITS:
            quick = replace(quick, unscaled=True, equilibrate=True)  # which takes fewer steps
        if formulation.is_scaled:  # SCS takes a tenth of the steps that it does in guessed units
            quick = replace(quick, unscaled=True, largest_cost=1.0)
        efforts = [quick, efforts[1], *efforts[-2:]]
    for effort in efforts:
        answer = solver.solve(within_limits(effort, run))
        run.n_iter += answer.n_iter
        if answer.status == "solved":
            run.solver = backend
            run.offer(x := program.read_x(), program.read_multipliers())
        else:
            run.notes.append(f"{backend} returned no point: {answer.status}.")
        if run.done:
            break
        if answer.status == "solved" and formulation.revise(x):
            return True
    return False
