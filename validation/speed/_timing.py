"""Timed solves. The clock runs from the data to the answer, so it includes building the problem."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

from threadpoolctl import threadpool_limits

import um2l_cvx as um

Build = Callable[[], um.Problem]
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "RAYON")}
CAP = 120.0
REPEATS = 5  # of a run that takes under a second; the median counts

Result = TypeVar("Result")


@dataclass(frozen=True)
class Timed:
    solution: um.Solution
    seconds: float

    def timeline(self) -> list[tuple[float, um.Step]]:
        """Each step of the history, with the seconds from the start of the build."""
        offset = self.seconds - self.solution.elapsed
        return [(offset + step.elapsed, step) for step in self.solution.history]


def median_run(task: Callable[[], Result]) -> tuple[float, Result]:
    """The task's seconds on one thread, and its result. A quick one is repeated."""
    runs: list[tuple[float, Result]] = []
    with threadpool_limits(1):
        while not runs or (min(seconds for seconds, _ in runs) < 1 and len(runs) < REPEATS):
            start = perf_counter()
            result = task()
            runs.append((perf_counter() - start, result))
    return sorted(runs, key=lambda run: run[0])[len(runs) // 2]


def timed(build: Build, solver: str, tol: float, max_time: float = CAP) -> Timed:
    seconds, solution = median_run(lambda: um.solve(build(), solver, tol=tol, max_time=max_time))
    return Timed(solution, seconds)


def warm_up() -> None:
    """Import CVXPY here and in the oracle's child process, so that no conic time includes that."""
    from um2l_cvx.oracle.conic.backends import call_in_child

    _tiny_solves(None)
    call_in_child(_tiny_solves, None, timeout=CAP)


def _tiny_solves(_: None) -> None:
    for solver in ("fast", "clarabel", "scs"):
        um.solve(um.GNMDSProblem([[0, 1, 2]]), solver)
