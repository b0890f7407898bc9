"""One case: solve it, gather exact evidence, and put the library's claims to the referee."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from time import process_time
from typing import Any
from unittest.mock import patch

import numpy as np

import um2l_cvx as um
from validation.referee._cases import Case
from validation.referee._equivalents import equivalents
from validation.referee._exact import HUGE, Array, nearest
from validation.referee._referee import Referee
from validation.referee.models._statement import MetricStatement

NOISE_WORDS = "rounding noise"
#: Caps on a hopeless case: a solver's iterations and seconds, and the seconds of ``verify``.
CAPS = {
    "ordinary": {"max_iter": 20_000, "max_time": 20.0},
    "hostile": {"max_iter": 300, "max_time": 0.4},
    "twin": {"max_iter": 300, "max_time": 0.2},
}
VERIFY_SECONDS = 0.1
TWIN_TOL = 1e-9  # a twin is solved a hundred times as closely as its case, down to this
TWIN_ANYWAY = 7  # one seed in so many has a twin even if its bound is proved
EXCESS = {"inside": 0.9, "outside": 1.1}  # a candidate's distance from the optimum, in units of tol
JITTERS = (1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 0.3)  # relative noise on the multipliers
OCTAVES = (-20, -8, 8, 20)  # of the other units, which one ordinary seed in three is solved in too
BENIGN = ("plain", "units", "scaled")  # kinds on which single precision moves no point far
#: Thresholds at which a small problem takes the code that is meant for a large one.
AS_IF_LARGE = {
    "um2l_cvx.solvers.special.gnmds._MANY": 0,
    "um2l_cvx.problems.models.gnmds._MANY": 0,
    "um2l_cvx.solvers.special.gmkl._MANY_ROWS": 0,
    "um2l_cvx.problems.models.gmkl._MANY_ROWS": 0,
    "um2l_cvx.solvers.special.kernel_weights._FIRST_ROWS": 6,
    "um2l_cvx.problems.points._MANY_COLUMNS": 1,
    "um2l_cvx.problems.points._MANY_DISTANCES": 0,
    "um2l_cvx.problems.points._MANY_PAIRS": 0,
    "um2l_cvx.problems.points._BLOCK": 8,
    "um2l_cvx.problems.margins.shortlist._OWN_CELL": 4,
    "um2l_cvx.problems.margins.shortlist._CELL": 8,
    "um2l_cvx.problems.margins.shortlist._MIXED_CELL": 5,
    "um2l_cvx.problems.margins.shortlist._ANCHORS": 3,
    "um2l_cvx.problems.margins.shortlist._TILE": 18,
    "um2l_cvx.problems.margins.shortlist._BATCH": 100,
    "um2l_cvx.problems.margins.impostors._CROWDED": 12,
    "um2l_cvx.problems.margins.impostors._CROWDED_SHARE": 0,
    "um2l_cvx.solvers.first_order.soft_minimum._MANY_ROWS": 0,
    "um2l_cvx.solvers.presolve.reductions.WIDE": 0,
    "um2l_cvx.solvers.first_order.impostor_stages._WIDE": 4,
    "um2l_cvx.solvers.first_order.impostor_stages._SAMPLE": 60,
    "um2l_cvx.solvers.first_order.impostor_stages._EACH_UNKNOWN": 2,
    "um2l_cvx.solvers.first_order.impostor_stages._FOLDS": 0,
    "um2l_cvx.solvers.first_order.impostor_stages._MOST_LISTED": 0,
    "um2l_cvx._numerics.pairs._MANY": 0,
}
_LEEWAY = 0.05  # the share of that distance by which the search may miss
_SEARCH_STEPS = 12

Say = Callable[[str], object]


@dataclass(frozen=True)
class Outcome:
    seed: int
    model: str
    kind: str
    solver: str
    tol: float
    ordinary: bool
    status: str = ""  # a solution's, or "unbounded" (rightly refused), "refused" or "crashed"
    faults: tuple[str, ...] = ()
    proved: bool = False  # the dual bound is not only unrefuted, but confirmed by a proof
    seconds: float = 0.0  # of processor time
    variants: tuple[str, ...] = ()
    same_gap: bool | None = None  # in other units, if they were tried


def try_case(case: Case, say: Say = lambda _: None) -> Outcome:
    started = process_time()
    blank = Outcome(case.seed, case.model, case.kind, case.solver, case.tol, case.ordinary)
    with warnings.catch_warnings(), ExitStack() as patches:
        for name, value in AS_IF_LARGE.items() if case.as_if_large else ():
            patches.enter_context(patch(name, value))
        warnings.simplefilter("ignore", UserWarning)  # the referee goes by the numbers alone
        try:
            outcome = _solve_and_judge(case, blank, say)
        except Exception as error:  # one crash must not lose the other seeds
            say(error)
            outcome = replace(blank, status="crashed", faults=(f"crash: {error!r}",))
    return replace(outcome, seconds=process_time() - started, variants=case.variants)


def _solve_and_judge(case: Case, blank: Outcome, say: Say) -> Outcome:
    try:
        problem = case.statement.problem
    except um.InputError as error:
        say(f"refused: {error}")
        if isinstance(error, um.InfeasibleError):  # every region is drawn around a point
            return replace(blank, status="refused", faults=(f"false infeasible: {error}",))
        unbounded = case.statement.is_unbounded(noise=True)
        return replace(blank, status="unbounded" if unbounded else "refused")
    options = {"tol": case.tol, **CAPS["ordinary" if case.ordinary else "hostile"]}
    try:
        solver, solution = _solve(problem, case.solver, options)
    except um.InfeasibleError:
        if "rank" not in case.variants:
            raise
        return replace(blank, status="refused")  # the region may hold no matrix of that rank
    say(f"{solver}: {solution}")
    say(f"multipliers: {', '.join(solution.certificate.multipliers)}")
    referee = gather_evidence(case, solution, say)
    faults, same_gap = list(find_faults(case, solution, referee)), None
    faults += _lost_on_restart(problem, solution, case.tol) if case.seed % 5 == 0 else ()
    is_tried = case.ordinary and case.seed // 9 % 3 == 0
    for name, other, factor in equivalents(problem, OCTAVES[case.seed % 4]) if is_tried else ():
        found = um.solve(other, solver, **options)
        say(f"with {name}: {found}")
        faults += (f"{fault}, with {name}" for fault in _differences(solution, found, factor))
        if factor is not None:
            gaps = (each.certificate.relative_gap for each in (solution, found))
            same_gap = math.isclose(*gaps, rel_tol=1e-3)
    return replace(
        blank,
        solver=solver,
        status=str(solution.status),
        faults=tuple(faults),
        same_gap=same_gap,
        proved=referee.confirms(solution.certificate),
    )


def _lost_on_restart(problem: um.Problem, solution: um.Solution, tol: float) -> Iterator[str]:
    before, after = solution.certificate, um.solve(problem, init=solution, max_time=0).certificate
    lost = after.upper - before.upper if problem.maximize else before.lower - after.lower
    if solution.status == "optimal" and lost > tol * before.scale:
        yield f"lost bound: a restart gives {after}, after {before}"


def _differences(own: um.Solution, other: um.Solution, factor: float | None) -> Iterator[str]:
    """The two problems are the same, but for a factor in the objective that is a power of two."""
    if own.status != other.status and "time_limit" not in (own.status, other.status):
        yield f"other status: {other.status} in place of {own.status}"
    mine, theirs = own.certificate, other.certificate
    if factor is None:
        return
    if own.converged and other.converged and mine.zero != theirs.zero:
        yield "false zero: only one of two equal problems has an optimum of zero"
    if max(mine.lower, theirs.lower / factor) > min(mine.upper, theirs.upper / factor):
        yield "wrong bound: two equal problems have intervals that do not meet"


def _solve(problem: um.Problem, solver: str, options: dict[str, Any]) -> tuple[str, um.Solution]:
    try:
        return solver, um.solve(problem, solver, **options)
    except um.InputError:  # this model lacks that solver
        return "fast", um.solve(problem, **options)


def find_faults(case: Case, solution: um.Solution, referee: Referee) -> Iterator[str]:
    yield from referee.own_faults()
    yield from referee.solution_faults(solution, case.tol)
    for size, multipliers in _jittered(case, solution):
        bound = case.statement.problem.dual_bound(multipliers)
        yield from referee.dual_faults(bound, f"multipliers jittered by {size:g}")
    problem = case.statement.problem
    if case.kind in BENIGN and isinstance(case.statement, MetricStatement):
        away = problem.infeasibility(solution.x.astype(np.float32))
        if away > 1e-6 and not problem.maximize:  # a budget may be spent on thin directions
            yield f"wrong verdict: x in single precision is called infeasible, by {away:.1e}"
    for name, x in _candidates(case, solution, referee):
        seconds = VERIFY_SECONDS if solution.converged else 0
        candidate = replace(solution, x=x)  # whose multipliers save verify a solve
        verdict = um.verify(case.statement.problem, candidate, tol=case.tol, max_time=seconds)
        yield from referee.verdict_faults(x, verdict, name)


def _jittered(case: Case, solution: um.Solution) -> Iterator[tuple[float, dict[str, Array]]]:
    """Multipliers that are slightly infeasible, which a bound must repair before it uses them."""
    rng, given = np.random.default_rng(case.seed), solution.certificate.multipliers
    for size in rng.choice(JITTERS, 2, replace=False):
        shift = size * rng.integers(2)  # all of them too large, or each in its own way
        factors = {
            name: 1 + shift + size * rng.normal(size=np.shape(given[name])) for name in given
        }
        yield size, {name: v if name == "index" else v * factors[name] for name, v in given.items()}


def gather_evidence(case: Case, solution: um.Solution, say: Say = lambda _: None) -> Referee:
    """A referee that knows a proof if there is one, the planted points and the twin's optimum."""
    statement, referee = case.statement, Referee(case.statement, say)
    # A solution that says so may leave a rounded column out. Then no point may use that column.
    noise = not (statement.table.noise and any(NOISE_WORDS in note for note in solution.notes))
    if statement.is_unbounded(noise=noise):
        referee.add_ceiling(-HUGE, "a ray")
    if noise:
        referee.add_point(statement.feasible(solution.x), "x, made exactly feasible")
    for point in statement.planted():
        referee.add_point(point, "a planted point")
    with suppress(um.InputError):  # there may be no finite bound, or no point of that rank
        referee.add_proof(um.prove(statement.problem, solution), point=noise)
    # No point can refute a bound that is proved. Some seeds try even so, to test the proofs.
    if not referee.confirms(solution.certificate) or case.seed % TWIN_ANYWAY == 0:
        with suppress(um.InputError):  # the twin may be unbounded
            twin, lift = statement.twin(noise=noise)
            tol = max(case.tol / 100, TWIN_TOL)
            found = um.solve(twin.problem, tol=tol, **CAPS["twin"])
            referee.add_point(lift(found.x), "the twin's solution")
    return referee


def _candidates(case: Case, solution: um.Solution, referee: Referee) -> Iterator[tuple[str, Array]]:
    """x, and a point just inside tol for an even seed, or just outside it for an odd one."""
    yield "x", solution.x
    side, known = ("outside", referee.ceiling) if case.seed % 2 else ("inside", referee.floor)
    best = nearest(known)
    if solution.status != "optimal" or not math.isfinite(best):
        return
    excess = EXCESS[side] * (
        nearest(referee.zero) if solution.certificate.zero else case.tol * abs(best)
    )
    x = point_costing(case.statement.problem, solution.x, best + excess, _LEEWAY * excess)
    if x is not None and not any(case.statement.misses(x)):  # a mixture may have a higher rank
        yield f"a point just {side} tol", x


def point_costing(problem: um.Problem, x: Array, wanted: float, leeway: float) -> Array | None:
    """A point between x and a worse one. Floats steer the search; the referee scores the result."""

    def cost(point: Array) -> float:
        return (-1 if problem.maximize else 1) * problem.objective(point)

    start, eye = cost(x), np.eye(*x.shape[-2:]) if x.ndim > 1 else 1.0
    goal, first = wanted - start, np.eye(1, x.size).reshape(x.shape)
    ends = (problem.repair(point) for point in (x / 2, x + eye, x + first))
    rises = ((end, cost(end) - start) for end in ends)
    with suppress(um.InfeasibleError):
        worse, rise = next(((end, rise) for end, rise in rises if rise > goal > 0), (None, 0.0))
        low, high, t, power = 0.0, 1.0, 1.0, 1.5
        for _ in range(0 if worse is None else _SEARCH_STEPS):
            # The rise grows like t at a kink and like t² elsewhere; the last step shows which.
            step = t * (goal / rise) ** (1 / power) if rise > 0 else high
            step = step if low < step < high else (low + high) / 2
            point = (1 - step) * x + step * worse
            if abs((found := cost(point) - start) - goal) <= leeway:
                return point
            if 0 < found < math.inf and 0 < rise < math.inf:
                power = np.clip(math.log(found / rise) / math.log(step / t), 1, 2)
            low, high = (step, high) if found < goal else (low, step)
            t, rise = step, found
    return None
