"""Timed solves. The clock runs from the data to the answer, so it includes building the problem."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from threadpoolctl import threadpool_limits

import um2l_cvx as um

Build = Callable[[], um.Problem]
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "RAYON")}
CAP = 120.0


@dataclass(frozen=True)
class Timed:
    solution: um.Solution
    seconds: float

    def timeline(self) -> list[tuple[float, um.Step]]:
        """Each step of the history, with the seconds from the start of the build."""
        offset = self.seconds - self.solution.elapsed
        return [(offset + step.elapsed, step) for step in self.solution.history]


def timed(build: Build, solver: str, tol: float, max_time: float = CAP) -> Timed:
    """One thread. A solve of under a second is run three times, and the median counts."""
    runs: list[Timed] = []
    with threadpool_limits(1):
        while not runs or (runs[0].seconds < 1 and len(runs) < 3):
            start = perf_counter()
            solution = um.solve(build(), solver, tol=tol, max_time=max_time)
            runs.append(Timed(solution, perf_counter() - start))
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def warm_up() -> None:
    """Import CVXPY here and in the oracle's child process, so that no conic time includes that."""
    from um2l_cvx.oracle._child import call_in_child

    _tiny_solves(None)
    call_in_child(_tiny_solves, None, timeout=CAP)


def _tiny_solves(_: None) -> None:
    for solver in ("fast", "clarabel", "scs"):
        um.solve(um.GNMDSProblem([[0, 1, 2]]), solver)
