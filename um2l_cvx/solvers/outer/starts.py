"""Several starts of an outer loop, of which the best is kept. A model registers its own loop."""

import os
from dataclasses import dataclass, replace
from time import perf_counter, time

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.processes import follow
from um2l_cvx._base.solution import Certificate, Solution
from um2l_cvx._base.workers import as_jobs
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import InnerSolver, Request
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import Problem

SCHEMES = ("majorize", "paper")

#: (problem, inner solver, request, scheme) -> the result of one outer loop, from ``request.init``
#: or from a start drawn from ``request.seed``.
descend: Forms[Solution] = Forms("outer loop")
#: (problem, x, multipliers) -> what they show about x on its own convex subproblem.
local_certificate: Forms[Certificate] = Forms("convex subproblem that touches it")
#: Optional: (problem, solution) -> None, warning of anything doubtful in the result that was kept.
warn_of_doubts: Forms[None] = Forms("doubts")


@dataclass(frozen=True)
class Starts:
    scheme: str = "majorize"
    n_init: int = 1
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        as_jobs(self.n_jobs)

    def alternates(self, problem: Problem) -> bool:
        """The paper's scheme does so wherever kappa selects, even on a convex problem."""
        if self.scheme == "paper" and isinstance(problem, UM2LProblem):
            return not problem.is_convex or any(side.extreme for side in problem.sides.values())
        return not problem.is_convex


def alternate(problem: Problem, inner: InnerSolver, request: Request, starts: Starts) -> Solution:
    """The best of ``starts.n_init`` outer loops; the first starts at ``request.init``."""
    if starts.n_init == 1:
        best = descend(problem, inner, request, starts.scheme)
    else:
        best = min(_every_start(problem, inner, request, starts), key=lambda found: found.objective)
    if warn_of_doubts.supports(problem):
        warn_of_doubts(problem, best)
    return replace(best, elapsed=perf_counter() - request.started)


def _every_start(
    problem: Problem, inner: InnerSolver, request: Request, starts: Starts
) -> list[Solution]:
    """Every start's result. The callback hears each history once that start has ended."""
    seeds = np.random.default_rng(request.seed).integers(2**63, size=starts.n_init - 1)
    first = replace(request, callback=None)
    later = replace(first, init=None, multipliers=None, is_first_start=False)
    requests = [first, *(replace(later, seed=int(seed)) for seed in seeds)]
    offset = time() - perf_counter()
    jobs = (
        delayed(_in_worker)(problem, inner, each, starts.scheme, offset, os.getpid())
        for each in requests
    )
    results, lazy = [], get_active_backend()[0].supports_return_generator
    for found in Parallel(n_jobs=starts.n_jobs, return_as="generator" if lazy else "list")(jobs):
        results.append(found)
        if request.callback and any(request.callback(step) is True for step in found.history):
            break
    return results


def _in_worker(
    problem: Problem, inner: InnerSolver, request: Request, scheme: str, offset: float, caller: int
) -> Solution:
    follow(caller)
    shift = offset - (time() - perf_counter())  # perf_counter has its own origin on each machine
    local = replace(request, deadline=request.deadline + shift, started=request.started + shift)
    with one_blas_thread():  # the same rounding, however many workers there are
        return descend(problem, inner, local, scheme)
