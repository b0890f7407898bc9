"""Run Clarabel and SCS on a formulation, believing neither their status nor their objective."""

import math
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._run import Run
from um2l_cvx.oracle._backends import import_failure, run_backend
from um2l_cvx.oracle._child import call_in_child
from um2l_cvx.oracle._formulation import FORMULATIONS, Attempt, Formulation, formulation_of
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle._size import BACKENDS, affordable
from um2l_cvx.problems import Problem

_ATTEMPTS = 4
#: A solve expected to take longer runs in a child process, which a deadline or Ctrl-C can end.
_CHILD_SECONDS = 3.0
#: Beyond this many coefficients, CVXPY compiles a program sooner with SciPy than by its default.
_LARGE_NONZEROS = 100_000


@dataclass(frozen=True, eq=False)
class _Job:
    formulation: Formulation
    backend: str
    attempt: Attempt
    max_iter: int
    seconds: float


@dataclass(frozen=True, eq=False)
class _Answer:
    x: Array | None = None
    multipliers: Multipliers | None = None
    n_iter: int = 0
    failure: str = ""


def lacks(problem: Problem) -> str | None:
    """Why the oracle cannot state the problem's model or one of its terms; None if it can."""
    try:
        if problem.is_convex or FORMULATIONS.supports(problem):
            formulation_of(problem)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def literal_program(problem: Problem) -> Program:
    formulation = formulation_of(problem)
    affordable(formulation.stated_size())
    return formulation.stated()


def program_value(problem: Problem, x: Array) -> float:
    """The objective at x, as the stated program computes it."""
    return formulation_of(problem).evaluate(x)


def solve_conic(problem: Problem, run: Run) -> None:
    """Try each back end, with tighter settings and better scaling while the gap stays open."""
    formulation, wanted = formulation_of(problem), _importable(run)
    affordable(formulation.size(), wanted)
    formulation.prepare(run.request.deadline)
    backends = affordable(formulation.size(), wanted)
    run.offer(run.x)
    # Both back ends get two tries before either is pressed further.
    plan = [(backend, number) for backend in backends for number in range(_ATTEMPTS)]
    for backend, number in sorted(plan, key=lambda entry: entry[1] // 2):
        while not run.done and backend in affordable(formulation.size(), wanted):
            answer = _attempt(formulation, backend, number, run)
            run.n_iter += answer.n_iter
            if answer.x is None:
                run.notes.append(f"{backend} returned no point: {answer.failure}.")
                break
            run.solver = backend
            run.offer(answer.x, answer.multipliers)
            if run.done or not formulation.revise(answer.x):
                break


def _importable(run: Run) -> tuple[str, ...]:
    """The back ends that were asked for and can be imported; an error if there is none."""
    wanted = BACKENDS if run.solver == "exact" else (run.solver,)
    failures = {backend: failure for backend in wanted if (failure := import_failure(backend))}
    if len(failures) == len(wanted):
        raise ImportError("\n".join(failures.values()))
    run.notes.extend(failures.values())
    return tuple(backend for backend in wanted if backend not in failures)


def _attempt(formulation: Formulation, backend: str, number: int, run: Run) -> _Answer:
    job = _Job(
        formulation,
        backend,
        Attempt(number, run.x if run.n_iter else None, run.objective, run.request.tol),
        max_iter=run.iterations_left(200 if backend == "clarabel" else 10_000 * 2**number),
        seconds=max(run.request.deadline - perf_counter(), 1e-3),
    )
    if formulation.size().seconds(backend) < _CHILD_SECONDS:
        return _execute(job)
    try:
        return call_in_child(_execute, job, timeout=1.05 * job.seconds + 0.5)
    except (TimeoutError, ChildProcessError) as error:
        return _Answer(failure=str(error))


def _options(job: _Job, seconds: float) -> dict[str, Any]:
    number, tol = job.attempt.number, job.attempt.tol
    if job.backend == "scs":
        eps = max(tol * 0.02 * 0.05**number, 1e-13)
        limit = {} if math.isinf(seconds) else {"time_limit_secs": seconds}
        return {"eps_abs": eps, "eps_rel": eps, "max_iters": job.max_iter, **limit}
    eps = max(tol * (1e-2 if number == 0 else 1e-6), 1e-14)
    options: dict[str, Any] = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), eps)
    size = job.formulation.size()
    if max(size.cones, default=0) <= 16 and not size.supernodal:  # the default pays on large cones
        options["direct_solve_method"] = "qdldl"
    if number == 0 and size.dense:  # already scaled; the defaults stall near a gap of 1e-5
        options |= {"equilibrate_enable": False, "static_regularization_constant": 1e-6}
        options["max_step_fraction"] = 0.95
    if number >= 2:
        options |= {"static_regularization_constant": 1e-11, "max_step_fraction": 0.9}
    return {**options, "max_iter": job.max_iter, "time_limit": seconds, "accept_unknown": True}


def _execute(job: _Job) -> _Answer:
    started = perf_counter()
    program = job.formulation.conditioned(job.attempt)
    conic = program.to_cvxpy()
    options = _options(job, max(job.seconds - (perf_counter() - started), 1e-3))
    large = job.formulation.size().nonzeros > _LARGE_NONZEROS
    outcome = run_backend(conic, job.backend, options, compiler="SCIPY" if large else None)
    if outcome.failure:
        return _Answer(n_iter=outcome.n_iter, failure=outcome.failure)
    if not all(np.isfinite(variable.value).all() for variable in conic.variables()):
        return _Answer(n_iter=outcome.n_iter, failure="it met numerical trouble")
    return _Answer(program.read_x(), program.read_multipliers(), outcome.n_iter)
