"""``solve``, ``solve_path``, ``solve_global`` and ``formulate``: the ways in, for every model."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from um2l_cvx._base.checks import as_choice, as_count, as_floats, as_generator, as_number
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    InputError,
    VanishingMetricWarning,
    muted,
    warn,
)
from um2l_cvx._base.solution import (
    Certificate,
    FactoredSolution,
    Factors,
    Solution,
    Status,
    Step,
    noted,
    point_of,
)
from um2l_cvx._base.types import Array, ArrayLike, Multipliers, Seed
from um2l_cvx._base.workers import progress_line, working
from um2l_cvx._conic import ConicProblem, as_problem
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import Callback, InnerSolver, Request, Run, annotated, last_certificate
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import Problem, require_problem
from um2l_cvx.solvers import METHODS, lacks
from um2l_cvx.solvers.outer import SCHEMES, Starts, alternate, local_certificate
from um2l_cvx.solvers.outer.branch_and_bound import branch_and_bound
from um2l_cvx.solvers.presolve.reductions import (
    DEGENERATE,
    Reduction,
    beside_zeros,
    collapse,
    reduction_of,
)

if TYPE_CHECKING:
    from um2l_cvx.oracle import Program

ORACLES = ("exact", "clarabel", "scs")
SOLVERS = (*METHODS, *ORACLES)
_MOST_DENSE = 3000  # columns on which a solve goes on, if its answer in their span falls short
_NOTHING_LEARNED = (
    "The objective is that of x = 0, so nothing was learned. The penalty may outweigh data in "
    "these units (standardise them, or lower lam), or the comparisons may contradict each other."
)
_PATH_OPTIONS = ("lam", "mu", "C", "gamma", "margin", "epsilon")
_PROPORTIONAL = ("U", "V", "Z")  # witnesses that grow with the weight of their penalty


def solve(
    problem: Problem,
    solver: str = "fast",
    *,
    tol: float = 1e-6,
    init: "ArrayLike | Solution | None" = None,
    max_time: float | None = None,
    max_iter: int | None = None,
    n_init: int = 1,
    n_jobs: int | None = None,
    alternation: str = "majorize",
    random_state: Seed = 0,
    callback: Callback | None = None,
    progress: bool = False,
) -> Solution:
    """Solve a problem, and say how good the answer is.

    The status is ``optimal`` only if the gap, recomputed from the data, is within ``tol``, and
    ``stationary`` if a non-convex problem ends at a point that is certified optimal for its own
    convex subproblem. Any other status comes with a warning and the best point found. After Ctrl-C,
    the ``KeyboardInterrupt`` holds the best so far as its ``solution``, if there is one yet.

    Args:
        problem: Any problem of this package, or a convex ``cvxpy.Problem``: see ``from_cvxpy``.
        solver: ``"fast"`` (NumPy), ``"first_order"`` (the same with no Newton step), ``"exact"``
            (CVXPY; picks a back end and falls back on the other), ``"clarabel"`` or ``"scs"``; for
            UM²L also the paper's ``"fista"`` and ``"stochastic"``.
        tol: The relative gap to certify.
        init: A starting point, or an earlier solution, whose multipliers are kept too.
        max_time: Seconds after which to return the best point so far.
        max_iter: The most solver iterations; for a non-convex problem, rounds of the outer loop.
        n_init: Starts of a non-convex problem. The best result is kept.
        n_jobs: joblib workers for those starts, or for the blocks of one large solve. The result
            does not depend on it.
        alternation: ``"majorize"`` fixes only the non-convex sides and always descends;
            ``"paper"`` fixes both, as the paper does, and may rise or cycle.
        random_state: Seeds the starts.
        callback: Called with each ``Step`` of the history. Returning ``True`` stops the solve.
        progress: Show a progress line on standard error.
    """
    problem = as_problem(problem)
    solver = require_solver(solver, problem)
    starts = Starts(
        scheme=as_choice(alternation, "alternation", SCHEMES),
        n_init=as_count(n_init, "n_init"),
        n_jobs=n_jobs,
    )
    request = make_request(
        problem,
        tol=tol,
        init=init,
        max_time=max_time,
        max_iter=max_iter,
        random_state=random_state,
        callback=callback,
    )
    line = _progress_line(request) if progress else nullcontext(request)
    shown = problem.presented if isinstance(problem, ConicProblem) else lambda found: found
    with line as watched, working(n_jobs=n_jobs), _if_interrupted(shown):
        solution = solve_quietly(problem, solver, watched, starts)
    if abs(solution.objective - (at_zero := problem.objective_at_zero())) <= request.tol * at_zero:
        solution = noted(solution, _NOTHING_LEARNED)
    if not solution.converged:
        warn(_shortfall(solution, request.tol), ConvergenceWarning)
    return shown(solution)


def solve_path(
    problem: Problem,
    solver: str = "fast",
    *,
    lam: ArrayLike | None = None,
    init: "ArrayLike | Solution | None" = None,
    **options: Any,
) -> list[Solution]:
    """Solve a problem at each value of one option, in the order given.

    Each solve starts from the last one's point and multipliers, and has its own certificate.
    ``problem.replace(lam=value)`` is the problem that a solution belongs to.

    Args:
        problem: Any problem that has the option.
        solver: As in ``solve``.
        lam: The values. Instead of ``lam``, a list may be given for ``mu``, ``C``, ``gamma``,
            ``margin`` or ``epsilon``.
        init: Where the first solve starts.
        options: Those of ``solve``. ``max_time`` and ``max_iter`` apply to each value.
    """
    given = {"lam": lam} | {name: options.pop(name) for name in _PATH_OPTIONS if name in options}
    lists = {name: values for name, values in given.items() if values is not None}
    if len(lists) != 1:
        raise InputError(
            f"solve_path needs a list of values for exactly one of {', '.join(_PATH_OPTIONS)}, "
            f"but it has {' and '.join(lists) or 'none'}."
        )
    ((name, listed),) = lists.items()
    values = as_floats(listed, name, ndim=1).tolist()
    if not values:
        raise InputError(f"{name} is empty, but a path needs at least one value.")
    if name == "lam" and getattr(require_problem(problem), "penalty", "") is None:
        raise InputError(
            "This problem has no penalty, so lam does nothing. Give it one, or vary mu."
        )
    problems = [require_problem(problem).replace(**{name: value}) for value in values]

    solutions: list[Solution] = []
    for each, value, last in zip(problems, values, [0, *values], strict=False):
        if name == "lam" and last > 0 and (known := solutions[-1].certificate):
            found = dict(known.multipliers)
            found |= {n: W * (value / last) for n, W in found.items() if n in _PROPORTIONAL}
            init = replace(solutions[-1], certificate=replace(known, multipliers=found))
        solutions.append(init := solve(each, solver, init=init, **options))
    return solutions


def solve_global(
    problem: Problem,
    *,
    tol: float = 1e-6,
    init: "ArrayLike | Solution | None" = None,
    max_time: float | None = 300.0,
    max_iter: int | None = None,
    random_state: Seed = 0,
    callback: Callback | None = None,
) -> Solution:
    """Find the global optimum by branch and bound over the metric that measures each pair.

    The work can grow as K to the power of the number of distinct pairs on the non-convex sides. The
    certificate is global even when a limit ends the search, which also warns, and at any size its
    bound rises with time. It comes from many dual bounds, so it holds no multipliers. The search
    starts from the answer of ``solve``, which is all that a convex problem needs.

    It is ten times quicker under the smooth or squared hinge, without ``diagonal`` or constraints,
    and with any of the penalties l21, trace, frobenius, identity and unit_trace.

    Args:
        problem: A ``UM2LProblem``, or any convex problem.
        tol: The relative gap to certify.
        init: A good point, or an earlier solution.
        max_time: Seconds after which to return the bounds so far; ``None`` for no limit.
        max_iter: The most nodes to visit.
        random_state: Seeds the starts that supply the first upper bound.
        callback: Called with a ``Step`` after each batch of nodes. ``True`` stops the search.
    """
    if not require_problem(problem).is_convex and not isinstance(problem, UM2LProblem):
        raise InputError(
            f"solve_global searches UM²L's assignments, and a {type(problem).__name__} has none. "
            "Use solve with a larger n_init."
        )
    if isinstance(problem, MarginProblem) and problem.margins.rank is not None:
        raise InputError(
            "solve_global cannot search under a limit on the rank. Use solve with a larger n_init."
        )
    request = make_request(
        problem,
        tol=tol,
        init=init,
        max_time=max_time,
        max_iter=max_iter,
        random_state=random_state,
        callback=callback,
    )
    if isinstance(problem, UM2LProblem) and not problem.has_bound:
        starts, locally = [], partial(solve, problem, tol=min(tol, 1e-6), random_state=random_state)
        for start in [None] if init is None else [init, None]:
            left = None if max_time is None else max(request.deadline - perf_counter(), 0)
            with muted(ConvergenceWarning):
                starts.append(locally(init=start, max_time=left))
        with one_blas_thread():
            best = min(starts, key=lambda each: each.objective)
            solution = branch_and_bound(problem, inner_solver("fast"), request, best)
    else:
        solution = solve_quietly(problem, "fast", request)
    if solution.status != Status.OPTIMAL:
        assert solution.certificate is not None
        warn(
            f"solve_global ended with status {solution.status}. The global optimum lies between "
            f"{solution.certificate.lower:.9g} and {solution.certificate.upper:.9g}, and the best "
            "point so far is returned. Raise the limits or tol, or use fewer pairs.",
            ConvergenceWarning,
        )
    return solution


def formulate(problem: Problem) -> "Program":
    """The CVXPY program of a convex problem, with its variables and constraints by name."""
    from um2l_cvx import oracle

    require_problem(problem).require_convex("A CVXPY program")
    return oracle.literal_program(problem)


def why_not(solver: str, problem: Problem) -> str | None:
    """What the solver lacks for this problem; None if it can take it."""
    if isinstance(problem, ConicProblem):
        return None if solver in ("fast", *ORACLES) else "a conic program needs a conic solver"
    if solver not in ORACLES:
        return lacks(solver, problem)
    from um2l_cvx import oracle

    if getattr(problem, "rank", None) is not None and not problem.is_convex:
        # The oracle gives only the bound, and the descent is the first-order solver's.
        return lacks("first_order", problem) or why_not(solver, problem.replace(rank=None))
    return oracle.lacks(problem)


def usual_solver(problem: Problem) -> str:
    """The fast one, but for a term of the caller's that has an expression and no gradient."""
    return "exact" if why_not("fast", problem) and not why_not("exact", problem) else "fast"


def require_solver(solver: object, problem: Problem, name: str = "solver") -> str:
    solver = as_choice(solver, name, SOLVERS if name == "solver" else ORACLES)
    if reason := why_not(solver, problem):
        able = ", ".join(repr(other) for other in SOLVERS if not why_not(other, problem))
        remedy = f"These solvers can: {able}." if able else "No solver can."
        raise InputError(f"{name}={solver!r} cannot take this problem: {reason}. {remedy}")
    return solver


def make_request(
    problem: Problem,
    *,
    tol: float,
    init: "ArrayLike | Solution | None" = None,
    max_time: float | None = None,
    max_iter: int | None = None,
    random_state: Seed = 0,
    callback: Callback | None = None,
) -> Request:
    """Check a caller's options, and start the clock."""
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one Step, but it is {callback!r}.")
    started = perf_counter()
    seconds = math.inf if max_time is None else as_number(max_time, "max_time", closed=True)
    multipliers, point = None, point_of(init) if isinstance(init, Solution) else init
    if isinstance(init, Solution) and (last := last_certificate(init)):
        multipliers = last.multipliers
    factors = point if isinstance(point, Factors) else None
    if factors is not None and factors.shape != problem.shape:
        raise InputError(f"init has shape {factors.shape}, but the problem needs {problem.shape}.")
    given: Any = point if factors is None else None
    return Request(
        tol=as_number(tol, "tol", high=1.0),
        init=None if given is None else problem.make_feasible(problem.as_candidate(given)),
        factors=factors,
        multipliers=multipliers or None,
        deadline=started + seconds,
        max_iter=None if max_iter is None else as_count(max_iter, "max_iter"),
        callback=callback,
        seed=int(as_generator(random_state).integers(2**63)),
        started=started,
    )


def solve_quietly(
    problem: Problem, solver: str, request: Request, starts: Starts | None = None
) -> Solution:
    """``solve`` for checked options, without the warning about a shortfall."""
    starts = starts or Starts()
    with one_blas_thread():
        # The oracle solves a convex problem as stated, so that a cross-check tests the reduction.
        reduce = collapse if solver in ORACLES else reduction_of
        reduction = None if starts.scheme == "paper" else reduce(problem)
        if reduction is None or reduction.twin is None:  # it is judged on the problem itself
            problem.footprint().require()
            if request.factors is not None:
                init = problem.repair(request.factors.matrices())
                request = replace(request, init=init, factors=None)
        if reduction is None:
            return _solve_whole(problem, solver, request, starts)

        lift = partial(_lifted, problem, reduction, request)
        with _if_interrupted(lift):
            found = solve_quietly(reduction.problem, solver, _reduced(reduction, request), starts)
        lifted, twin = lift(found), reduction.twin
        if reduction.note == DEGENERATE:
            warn(DEGENERATE, VanishingMetricWarning)
            return lifted
        if lifted.converged or not found.converged or (twin and len(twin.axes) > _MOST_DENSE):
            return lifted
        # The reduction lost something that matters.
        hint = lifted.certificate.multipliers if lifted.certificate else None
        onward = replace(
            request, init=problem.make_feasible(lifted.x), factors=None, multipliers=hint
        )
        merge = partial(_best_of, problem, request, lifted)
        with _if_interrupted(merge, before=lifted):
            return merge(_solve_whole(problem, solver, onward, starts))


def _reduced(reduction: Reduction, request: Request) -> Request:
    init = None if request.init is None else reduction.restrict(request.init)
    if request.factors is not None and reduction.twin is not None:
        init = reduction.problem.repair(request.factors.seen_from(reduction.twin.axes))
    tol = request.tol * (0.99 if reduction.twin is None else 0.8)  # lifting costs some of it
    return replace(request, init=init, factors=None, tol=tol)


def _solve_whole(problem: Problem, solver: str, request: Request, starts: Starts) -> Solution:
    if not starts.alternates(problem):
        return inner_solver(solver)(problem, request)
    with _if_interrupted(partial(_as_point_of, problem)):
        found = alternate(problem, inner_solver(solver), request, starts)
        alone = problem.far_pairs_alone if isinstance(problem, UM2LProblem) else None
        is_free = starts.scheme != "paper" and request.init is None and not request.expired()
        if alone is None or not is_free:
            return found
        # No descent from several metrics is likely to find that all but one should vanish.
        quiet = replace(request, callback=None, multipliers=None)
        start = beside_zeros(problem, solve_quietly(alone, solver, quiet).x)
        if problem.value(start) >= found.objective:
            return found
        return alternate(problem, inner_solver(solver), replace(quiet, init=start), Starts())


@contextmanager
def _if_interrupted(
    carry: Callable[[Solution], Solution | None], before: Solution | None = None
) -> Iterator[None]:
    """Ctrl-C leaves the best so far on the exception. ``carry`` takes it up one level."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        inner = vars(interrupt).pop("solution", None)
        if (best := before if inner is None else carry(inner)) is not None:
            vars(interrupt)["solution"] = best
        raise


def _as_point_of(problem: Problem, inner: Solution) -> Solution | None:
    """A subproblem's point suits its outer loop too, but its bound may say nothing there."""
    if inner.x.shape != problem.shape or inner.certificate is None:
        return None
    x, certificate = problem.make_feasible(inner.x), None
    if problem.has_bound:
        with suppress(InputError):
            certificate = _judged(problem, x, inner.certificate.multipliers, False)
    found = replace(inner, x=x, objective=problem.value(x), history=(), certificate=certificate)
    return replace(found, status=Status.INACCURATE)


def _best_of(problem: Problem, request: Request, first: Solution, then: Solution) -> Solution:
    """The better point and the better bound of a minimisation, and of a restart from it."""
    if first.certificate is None or then.certificate is None:
        return then
    best = min(then, first, key=lambda each: each.objective)
    dual = max(then.certificate, first.certificate, key=lambda each: each.lower)
    certificate = problem.bracket(best.objective, dual.lower, dual.multipliers, best.x)
    return replace(
        then,
        x=best.x,
        objective=best.objective,
        status=Status.OPTIMAL if certificate.within(request.tol) else then.status,
        certificate=certificate,
        history=first.history + then.history,
        n_iter=first.n_iter + then.n_iter,
    )


def inner_solver(solver: str) -> InnerSolver:
    return partial(_solve_convex, solver)


def _solve_convex(solver: str, problem: Problem, request: Request) -> Solution:
    """A problem that is convex but for its rank gets one descent, which needs factors."""
    run = Run(problem, request, solver)
    if request.multipliers:
        try:
            run.offer(None, request.multipliers)
        except InputError:
            run.request = replace(request, multipliers=None)
    with run.kept_if_interrupted():
        if isinstance(problem, ConicProblem):
            problem.solve(run)
        elif problem.is_convex and solver in ORACLES:
            from um2l_cvx import oracle

            oracle.solve_conic(problem, run)
        else:
            with request.or_abandoned():
                METHODS[solver if problem.is_convex else "first_order"](problem, run)
    return run.solution()


def _lifted(problem: Problem, reduction: Reduction, request: Request, found: Solution) -> Solution:
    """The solution of a reduced problem, judged afresh on the original."""
    theirs = last_certificate(found)
    multipliers = reduction.lift_multipliers(theirs.multipliers) if theirs else {}
    smaller = reduction.problem
    if reduction.twin is None:
        x = problem.make_feasible(reduction.lift(found.x))
        certificate = _judged(problem, x, multipliers, found.converged)
        if request.multipliers and problem.has_bound and not certificate.within(request.tol):
            with suppress(InputError):  # the reduced problem could not read the caller's own
                given = _judged(problem, x, request.multipliers, found.converged)
                certificate = max(certificate, given, key=lambda each: each.lower)
        lifted = _certified(problem, replace(found, x=x), certificate, request)
        return annotated(problem, replace(lifted, notes=(reduction.note, *found.notes)))
    assert isinstance(problem, MarginProblem)
    assert isinstance(smaller, MarginProblem)
    own = _judged(smaller, found.x, multipliers, found.converged)
    factors, certificate = reduction.twin.lift(problem, smaller, found.x, own)
    by_column = {*smaller.caveats, *smaller.obstacles()}
    notes = (f"In that span: {note}" if note in by_column else note for note in found.notes)
    lifted = _certified(smaller, found, certificate, request)
    return FactoredSolution.of(replace(lifted, notes=(reduction.note, *notes)), factors)


def _judged(problem: Problem, x: Array, multipliers: Multipliers, converged: bool) -> Certificate:
    if problem.has_bound:
        return problem.bracket(problem.value(x), *problem.bound(multipliers), x)
    if converged:
        return local_certificate(problem, x, multipliers)
    return problem.bracket(problem.value(x), 0.0, {}, x)


def _certified(
    problem: Problem, found: Solution, certificate: Certificate, request: Request
) -> Solution:
    """What was found, claiming what this certificate shows and no more."""
    status, history, closed = found.status, found.history, certificate.within(request.tol)
    if problem.has_bound:
        history = tuple(_no_tighter(problem, step, certificate) for step in history)
        short = Status.INACCURATE if status == Status.OPTIMAL else status
        status = Status.OPTIMAL if closed else short
    elif found.converged:
        history = (*history[:-1], replace(history[-1], certificate=certificate))
        status = status if closed else Status.INACCURATE
    return replace(
        found,
        objective=certificate.upper,
        certificate=certificate if problem.has_bound else None,
        status=status,
        history=history,
        elapsed=perf_counter() - request.started,
    )


def _no_tighter(problem: Problem, step: Step, checked: Certificate) -> Step:
    """A step of the reduced problem, claiming no more than has been checked on the original."""
    if step.certificate is None:
        return step
    upper, lower = max(step.objective, checked.upper), min(step.certificate.lower, checked.lower)
    return replace(step, objective=upper, certificate=problem.bracket(upper, lower, {}))


def _shortfall(solution: Solution, tol: float) -> str:
    advice = {
        Status.TIME_LIMIT: "Raise max_time, or continue with init=solution.",
        Status.ITERATION_LIMIT: "Raise max_iter, or continue with init=solution.",
    }.get(solution.status, "Try another solver or a larger tol, or standardise the columns.")
    reached = f"objective {solution.objective:.9g}"
    if solution.certificate is not None:
        reached += f" and relative gap {solution.certificate.relative_gap:.2e} (tol {tol:g})"
    stop = f"Solver {solution.solver!r} ended with status {solution.status} at {reached}."
    return " ".join([stop, "The best point so far is returned.", *solution.notes, advice])


@contextmanager
def _progress_line(request: Request) -> Iterator[Request]:
    """The request, with a callback that also draws how many digits of the gap are certified."""
    forward: Callable[[Step], object] = request.callback or (lambda step: None)
    with progress_line() as line:

        def draw(step: Step) -> object:
            gap = 1.0 if step.certificate is None else step.certificate.relative_gap
            share = math.log(min(max(gap, request.tol), 1.0)) / math.log(request.tol)
            text = f"iteration {step.iteration}  objective {step.objective:.7g}  gap {gap:.1e}"
            line(completed=0.999 * share, description=text)
            return forward(step)

        yield replace(request, callback=draw)
