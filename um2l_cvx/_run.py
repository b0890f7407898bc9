"""The books of one solve. Solvers offer points; only these books decide how good they are."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from um2l_cvx._base.solution import ZERO_TOL, Certificate, Factors, Solution, Status, Step
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._base.workers import abandoned_after, announce, cutoff_for, working
from um2l_cvx.problems.margins.comparisons import Scan
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.problem import Problem, Score

#: Called with each new step. Returning ``True`` stops the solve.
Callback = Callable[[Step], object]
T = TypeVar("T")

_LOOSE = (
    "Time ran out before every comparison was scored, so the objective is only an upper bound on "
    "that of x, and may be far above it. problem.objective(x) scores x in full."
)
ZERO = (
    f"The optimum is shown to be zero, and the objective is zero to within {ZERO_TOL:g} of the "
    "problem's scale, which stands in for tol."
)


@dataclass(frozen=True, eq=False)
class Request:
    """What is asked of a solver: where to start, how close to get, and when to give up."""

    tol: float = 1e-6
    init: Array | None = None  # feasible
    factors: Factors | None = None  # in place of init, until a reduction has been chosen
    multipliers: Multipliers | None = None  # a hint, dropped if it is of another problem's form
    deadline: float = math.inf  # on the clock of perf_counter
    max_iter: int | None = None
    callback: Callback | None = None
    seed: int = 0
    is_first_start: bool = True  # of several, which should then differ from it
    started: float = field(default_factory=perf_counter)

    def expired(self) -> bool:
        return perf_counter() >= self.deadline

    def has_time_for(self, seconds: float) -> bool:
        """Whether work of about this length, which cannot be interrupted, would end soon enough."""
        return seconds < 0.1 or perf_counter() + seconds < cutoff_for(self.started, self.deadline)

    def in_time(self, on_cut: Callable[[], object] | None = None) -> AbstractContextManager[None]:
        """Within this, a long search stops soon after the deadline, and its score is looser."""
        return working(cutoff=cutoff_for(self.started, self.deadline), on_cut=on_cut)

    def or_abandoned(self) -> AbstractContextManager[None]:
        """Within this, work on many metrics is dropped soon after the deadline."""
        return abandoned_after(cutoff_for(self.started, self.deadline))


#: Solves one convex problem, without warnings. The outer loops take one as an argument.
InnerSolver = Callable[[Problem, Request], Solution]


class Ledger:
    """The history, limits, callback and notes of one loop, whatever it iterates on."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self.problem, self.request = problem, request
        self.history: list[Step] = []
        self.notes: list[str] = []
        self.cancelled = False
        self._loose: set[float] = set()

    def in_time(self, score: Callable[[], T], objective: Callable[[Any], float] = float) -> T:
        """If the deadline cuts the score short, a solution with that objective says so."""
        cuts: list[None] = []
        with self.request.in_time(lambda: cuts.append(None)):
            found = score()
        self._loose.update(objective(found) for _ in cuts)
        return found

    def record(
        self, iteration: int, objective: float, certificate: Certificate, reassigned: int = 0
    ) -> None:
        elapsed = perf_counter() - self.request.started
        self.history.append(step := Step(iteration, objective, certificate, elapsed, reassigned))
        if self.request.callback is not None and self.request.callback(step) is True:
            self.cancelled = True

    def limit(self, n_iter: int, default: float = math.inf) -> Status | None:
        """Why the loop must end after ``n_iter`` iterations, if it must.

        ``default`` is the most iterations when the caller has set no limit.
        """
        if self.request.expired():
            return Status.TIME_LIMIT
        if n_iter >= (self.request.max_iter or default):
            return Status.ITERATION_LIMIT
        return Status.INACCURATE if self.cancelled else None

    def close(
        self,
        x: Array,
        objective: float,
        status: Status,
        certificate: Certificate | None,
        *,
        solver: str,
        n_iter: int,
    ) -> Solution:
        loose = [_LOOSE] * (objective in self._loose)
        notes = (*self.notes, *loose, *["The callback stopped the solve."] * self.cancelled)
        elapsed = perf_counter() - self.request.started
        history = tuple(self.history)
        found = Solution(x, objective, status, certificate, history, solver, n_iter, elapsed, notes)
        is_late = perf_counter() > cutoff_for(self.request.started, self.request.deadline)
        return annotated(self.problem, found, explain=not is_late)


def last_certificate(solution: Solution) -> Certificate | None:
    """Without a global one, that of the last convex subproblem."""
    return solution.certificate or (solution.history[-1].certificate if solution.history else None)


def annotated(problem: Problem, solution: Solution, *, explain: bool = True) -> Solution:
    """The solution, with what its problem has to say about it added to the notes.

    ``explain`` looks for what kept a gap open, which may take a pass over the data.
    """
    notes = [*solution.notes, *problem.caveats]
    last = last_certificate(solution)
    if last is not None and last.zero and solution.converged:
        notes.append(ZERO)
    if explain and not solution.converged:
        notes.extend(problem.obstacles())
    return replace(solution, notes=tuple(dict.fromkeys(notes)))


class Run(Ledger):
    """Keeps the best feasible point and the best dual bound offered for a convex problem."""

    def __init__(self, problem: Problem, request: Request, solver: str) -> None:
        super().__init__(problem, request)
        self.solver, self.n_iter = solver, 0
        self.x = problem.start() if request.init is None else request.init
        self.bound, self.multipliers = problem.bound({})
        self._sign = -1.0 if problem.maximize else 1.0
        self.objective = self._sign * math.inf  # until a point is scored
        self._rescored = False
        self._certificate: Certificate | None = None
        self._scanned: tuple[bytes, float] | None = None

    def offer(
        self,
        x: Array | None,
        multipliers: Multipliers | None = None,
        *,
        objective: float | None = None,
    ) -> None:
        """Repair and score a point and a dual point, and keep each if it is the best so far.

        A solver that has just scored x may pass its ``objective`` to save the work. That number
        steers the search only: the point is scored again before anything is reported.
        """
        if multipliers is not None and not all(np.isfinite(m).all() for m in multipliers.values()):
            multipliers = None
        if x is not None and np.isfinite(x).all():
            x = self.problem.make_feasible(x)
            if (value := objective) is None:
                value = self.in_time(lambda: self.problem.score(x, multipliers).value)
            if self._sign * value < self._sign * self.objective:
                self.x, self.objective = x, value
                self._rescored = objective is None or self._scanned == (x.tobytes(), value)
        if multipliers is not None:
            announce("bounding the optimum")
            bound, repaired = self.problem.bound(multipliers)
            if self._sign * bound > self._sign * self.bound:
                self.bound, self.multipliers = bound, repaired
        if math.isfinite(self.objective):
            self._record()

    def scan(self, x: Array, reach: float, *options: Any) -> tuple[Score, Scan]:
        """Score a feasible point of a margin problem, and find the rows within ``reach``. If it is
        offered next, with that objective, it need not be scored again."""
        assert isinstance(self.problem, MarginProblem)
        search = partial(self.problem.margins.scan, self.problem.stack(x), reach, *options)
        score, scan = self.in_time(search, lambda found: found[0].value)
        self._scanned = x.tobytes(), score.value
        return score, scan

    def _record(self) -> None:
        self.record(self.n_iter, self.objective, replace(self.certificate, multipliers={}))

    @property
    def certificate(self) -> Certificate:
        known = self._certificate  # kept, since showing that the optimum is zero takes some scores
        is_stale = known is None or known.multipliers is not self.multipliers
        if known is None or is_stale or {known.lower, known.upper} != {self.objective, self.bound}:
            known = self.problem.bracket(self.objective, self.bound, self.multipliers, self.x)
            self._certificate = known
        return known

    @property
    def gap(self) -> float:
        return self.certificate.relative_gap if math.isfinite(self.objective) else math.inf

    def iterations_left(self, wanted: int) -> int:
        """``wanted``, or fewer if ``max_iter`` allows no more. Solvers add to ``n_iter``."""
        limit = self.request.max_iter
        return wanted if limit is None else max(min(wanted, limit - self.n_iter), 0)

    @property
    def done(self) -> bool:
        """Whether the gap is closed or a limit is reached."""
        return self.gap <= self.request.tol or self.limit(self.n_iter) is not None

    @contextmanager
    def kept_if_interrupted(self) -> Iterator[None]:
        """Ctrl-C carries the best so far, with as little further work as may be."""
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if math.isfinite(self.objective):
                self.request = replace(self.request, deadline=perf_counter(), callback=None)
                self.notes.append("The solve was interrupted.")
                found = self.solution()
                status = found.status if found.converged else Status.INACCURATE
                vars(interrupt)["solution"] = replace(found, status=status)
            raise

    def solution(self) -> Solution:
        if not self._rescored:
            self.objective, self._rescored = self.in_time(lambda: self.problem.value(self.x)), True
        if self.bound == 0 and not self.done:
            self.offer(self.problem.start())  # an optimum of zero may lie exactly there
        if not self.history:
            self._record()
        certificate = self.certificate
        status = self.limit(self.n_iter) or Status.INACCURATE
        status = Status.OPTIMAL if certificate.within(self.request.tol) else status
        return self.close(
            self.x, self.objective, status, certificate, solver=self.solver, n_iter=self.n_iter
        )
