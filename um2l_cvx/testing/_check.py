"""Callers' solvers, judged by our bounds: one on a battery, or several in a benchmark."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_flag, as_number
from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted, warn
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import ArrayLike, Seed
from um2l_cvx._conic import as_problem
from um2l_cvx._solve import make_request, solve, usual_solver
from um2l_cvx.checking import Proof, Track, Verdict, prove, verify
from um2l_cvx.checking._track import excess_of, score_iterate, track_of
from um2l_cvx.checking._verdict import as_html
from um2l_cvx.checking._verify import verdict_on
from um2l_cvx.files import export, save
from um2l_cvx.files.disk import replacing
from um2l_cvx.problems import Problem
from um2l_cvx.problems.models.budget import BudgetProblem
from um2l_cvx.testing.batteries import battery

if TYPE_CHECKING:
    import pandas as pd

Solver: TypeAlias = Callable[[Any], Any]
INDEX = "index.json"


def assert_optimal(
    problem: Problem,
    x: Any = None,
    *,
    components: ArrayLike | None = None,
    tol: float = 1e-6,
    rescale: bool = False,
) -> Verdict:
    """Raise an ``AssertionError`` that shows the verdict, unless ``verify`` says ``optimal``.

    For a non-convex problem ``stationary`` passes. The arguments are those of ``verify``.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    verdict = verify(problem, x, components=components, tol=tol, rescale=rescale)
    if not verdict:
        raise AssertionError(str(verdict))
    return verdict


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """One case: the verdict on the solver's answer, or the error that left it without one.

    Attributes:
        seconds: The time spent in the solver itself.
        track: The scores of its iterates, if it yielded any.
    """

    name: str
    problem: Problem = field(repr=False)
    verdict: Verdict | None = None
    error: Exception | None = None
    seconds: float = 0.0
    track: Track | None = field(default=None, repr=False)

    @property
    def passed(self) -> bool:
        return bool(self.verdict)

    @property
    def hints(self) -> tuple[str, ...]:
        return () if self.verdict is None else self.verdict.hints

    def summary(self) -> str:
        """The verdict or the error, in one line."""
        if self.verdict is None:
            return " ".join(f"error: {type(self.error).__name__}: {self.error}".split())
        return str(self.verdict).splitlines()[0]


@dataclass(frozen=True, eq=False, repr=False)
class SolverReport:
    """Every case of a battery. It is true if all of them passed."""

    outcomes: tuple[Outcome, ...]

    @property
    def failures(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if not outcome.passed)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def _headline(self) -> str:
        return f"{len(self.outcomes) - len(self.failures)} of {len(self.outcomes)} cases passed."

    def __repr__(self) -> str:
        width = max((len(outcome.name) for outcome in self.outcomes), default=0)
        rows = []
        for outcome in self.outcomes:
            rows.append(f"  {outcome.name:<{width}}  {outcome.summary()}")
            rows += [f"  {'':<{width}}    {hint}" for hint in outcome.hints]
        return "\n".join([self._headline(), *rows])

    def _repr_html_(self) -> str:
        rows = ((each.name, each.summary(), " ".join(each.hints)) for each in self.outcomes)
        return as_html(self._headline(), rows)


def check_solver(
    fn: Solver,
    model: str | type[Problem],
    *,
    tol: float = 1e-6,
    options: Mapping[str, Any] | None = None,
    cases: Iterable[str] | None = None,
    factor: bool = False,
    rescale: bool = False,
    random_state: Seed = 0,
) -> SolverReport:
    """Run a solver over small easy and nasty problems, and verify each answer.

    A shortfall or a crash is reported, not raised: end a test with ``assert report, report``.

    Args:
        fn: Takes a problem, and returns a matrix M or anything else that ``verify`` takes as x.
            It may yield iterates instead, as in ``benchmark``.
        model: A name such as ``"um2l"``, ``"lmnn"``, ``"pairs"`` or ``"gmkl"``; one given to
            ``register_model``; or the problem's class.
        tol: The relative distance from the optimum that passes.
        options: Keywords for every problem, such as ``{"loss": "squared_hinge"}`` or
            ``{"n_metrics": 2}``. ``weights``, ``margin`` and ``constraints`` may be ``"random"``.
            These, ``kappa``, ``penalty``, ``prior`` and ``bounds`` may be functions, which get the
            case's problem without them. LMNN's problems are made by ``from_labels``, unless
            ``"listed"`` is true, or the loss or the margins need listed triplets. UM²L's have
            quadruplets if ``"quadruplets"`` is true.
        cases: The names of the cases to run. By default, all.
        factor: ``fn`` returns L, with M = L'L.
        rescale: For MMC and DML-eig, scale each answer onto the budget first.
        random_state: Seeds the battery.
    """
    if not callable(fn):
        raise InputError(f"fn must be a function of one problem, but it is {fn!r}.")
    problems = battery(model, options or {}, random_state, cases)
    return judge_solver(fn, problems, tol=tol, rescale=rescale, factor=factor)


def judge_solver(
    fn: Solver, problems: Mapping[str, Problem], *, tol: float, rescale: bool, factor: bool
) -> SolverReport:
    found = benchmark({"": fn}, problems, tol=tol, factor=factor, rescale=rescale)
    return SolverReport(tuple(found.outcomes.values()))


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """Each solver's ``Outcome`` on each problem, as ``outcomes[problem, solver]``."""

    outcomes: Mapping[tuple[str, str], Outcome]
    tol: float

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each outcome: its ``problem``, ``solver`` and ``status``, the most that its
        ``excess`` can be, its ``seconds``, and its ``time_to_tol``, which is infinite if it failed.
        """
        import pandas as pd

        rows = []
        for (problem, solver), each in self.outcomes.items():
            verdict, needed = each.verdict, each.seconds if each.passed else math.inf
            status = "error" if verdict is None else str(verdict.status)
            excess = math.nan if verdict is None or not verdict.certificate else verdict.excess[1]
            rows.append((problem, solver, status, excess, each.seconds, needed))
        columns = ["problem", "solver", "status", "excess", "seconds", "time_to_tol"]
        return pd.DataFrame(rows, columns=columns)

    def profile(self) -> "pd.DataFrame":
        """Dolan and Moré's performance profile: for each ratio, the share of the problems on which
        a solver reached ``tol`` within that multiple of the quickest solver's time."""
        times = self.table.pivot(index="problem", columns="solver", values="time_to_tol")
        ratios = times.div(times.min(axis=1), axis=0)
        steps = np.unique([1.0, *ratios.to_numpy()[np.isfinite(ratios)]])
        shares = ratios.apply(lambda own: (own.to_numpy() <= steps[:, None]).mean(axis=1).tolist())
        return shares.set_axis(steps).rename_axis("ratio")

    def __repr__(self) -> str:
        return str(self.table.to_string(index=False))


def benchmark(
    solvers: Mapping[str, Solver],
    problems: Mapping[str, Any] | str,
    *,
    tol: float = 1e-6,
    factor: bool = False,
    rescale: bool = False,
    max_time: float = 60.0,
) -> Benchmark:
    """Time several solvers on several problems, and verify every answer against one bound.

    A shortfall or a crash is reported, not raised. Our scoring is never on a solver's clock.

    Args:
        solvers: Functions by their names. Each takes a problem as it was given, and returns what
            ``verify`` takes as x, or yields such iterates until one is within ``tol``. For a CVXPY
            program it may just leave its answer in the variables, which are cleared beforehand.
        problems: This package's problems or convex CVXPY programs, by their names; or the name of
            a battery, as in ``check_solver``.
        tol, factor, rescale: As in ``check_solver``.
        max_time: Seconds after which a solver is asked for no more iterates, scoring included.
    """
    if not isinstance(solvers, Mapping) or not solvers or not all(map(callable, solvers.values())):
        raise InputError(
            "solvers must be a dictionary of functions of one problem, by their names."
        )
    named = battery(problems, {}, 0) if isinstance(problems, str | type) else problems
    if not isinstance(named, Mapping) or not named:
        raise InputError("problems must be a dictionary of problems by their names, or a battery.")
    contests = [
        _Contest(name, each, tol, rescale, factor, max_time) for name, each in named.items()
    ]
    outcomes = {(c.name, name): c.attempt(fn) for c in contests for name, fn in solvers.items()}
    return Benchmark(outcomes, tol)


class _Contest:
    """One problem, which we solve once for all who attempt it."""

    def __init__(
        self, name: str, given: Any, tol: float, rescale: bool, factor: bool, max_time: float
    ) -> None:
        self.name, self.given, self.problem = name, given, as_problem(given)
        self.tol, self.max_time = as_number(tol, "tol", high=1.0), as_number(max_time, "max_time")
        self.rescale, self.factor = as_flag(rescale, "rescale"), as_flag(factor, "factor")
        self.solver = usual_solver(self.problem)
        if factor and len(self.problem.shape) == 1:
            raise InputError("This model's answer is a vector of weights, which has no factor.")
        if rescale and not isinstance(self.problem, BudgetProblem):
            raise InputError("rescale is for MMC's budget, and this model has none.")

    @cached_property
    def ours(self) -> Solution:
        with muted(ConvergenceWarning):  # a verdict says so itself if the bounds are too wide
            return solve(self.problem, self.solver, tol=self.tol / 10)

    def attempt(self, fn: Solver) -> Outcome:
        outcome, track = partial(Outcome, name=self.name, problem=self.problem), None
        variables = [] if self.given is self.problem else self.given.variables()
        for variable in variables:
            variable.value = None
        started = perf_counter()
        try:
            answer = fn(self.given)
            seconds = perf_counter() - started
            if isinstance(answer, Iterator):
                answer, seconds, track = self._follow(answer, seconds)
        except Exception as error:
            return outcome(error=error, seconds=perf_counter() - started)
        if variables and (answer is None or isinstance(answer, float)):  # as program.solve() gives
            answer = {each: each.value for each in variables if each.value is not None} or answer
        try:
            if answer is None:
                raise InputError("The solver returned None.")
            x, L = (None, answer) if self.factor else (answer, None)
            known = self.ours if self.problem.is_convex else None
            request = make_request(self.problem, tol=self.tol)
            verdict = verdict_on(self.problem, x, L, self.rescale, self.solver, request, known)
        except InputError as error:  # NaN, or the wrong shape
            return outcome(error=error, seconds=seconds, track=track)
        return outcome(verdict=verdict, seconds=seconds, track=track)

    def _follow(self, iterates: Iterator[Any], seconds: float) -> tuple[Any, float, Track]:
        """The last iterate that is asked for, and the solver's own time up to it."""
        problem, bounds = self.problem, self.ours.certificate
        scores, times, resumed = [], [], perf_counter()
        deadline = resumed + self.max_time
        for number, x in enumerate(iterates):
            times.append(seconds := seconds + perf_counter() - resumed)
            scores.append(score_iterate(problem, number, x, self.factor, self.rescale))
            (excess,) = excess_of(problem, np.array(scores[-1][:1]), bounds)
            if excess <= self.tol or math.isinf(scores[-1][1]) or perf_counter() > deadline:
                break
            resumed = perf_counter()
        if not scores:
            raise InputError("The solver yielded no iterate.")
        return x, seconds, track_of(problem, scores, np.array(times), self.ours)


def write_benchmark(
    problems: dict[str, Problem], folder: Path, suffix: str, *, tol: float
) -> list[dict[str, Any]]:
    """Write each problem, its proof and an index, whose entries are returned."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use already. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    cases = []
    for number, (name, problem) in enumerate(problems.items(), start=1):
        stem = f"{number:02}-{re.sub('[^a-z0-9]+', '-', name.lower())[:60]}"
        export(problem, folder / f"{stem}{suffix}")
        entry, proof = _bounds(problem, tol)
        if proof is not None:
            entry["proof"] = f"{stem}.proof"
            save(proof, folder / entry["proof"])
        about = {"name": name, "file": f"{stem}{suffix}", "maximize": problem.maximize}
        cases.append(about | entry)
    with replacing(folder / INDEX) as file:
        file.write(json.dumps({"cases": cases}, indent=1).encode())
    return cases


def _bounds(problem: Problem, tol: float) -> tuple[dict[str, Any], Proof | None]:
    """Exact bounds; failing that, those of a certificate; failing that, the best value found."""
    solution, proof = solve(problem, tol=tol / 10), None
    try:
        with muted(DataWarning):  # about the case's deliberate oddity
            proof = prove(problem, solution)
    except (InputError, ImportError) as error:
        warn(f"Some bounds are not proved in exact arithmetic: {error}")
    found, certificate = solution.objective, solution.certificate
    if known := proof or certificate:
        entry = _ends(known.lower, known.upper) | {"evidence": "proof" if proof else "certificate"}
    else:
        ends = (found, math.inf) if problem.maximize else (-math.inf, found)
        entry = _ends(*ends) | {"evidence": "point"}
    if proof and certificate and certificate.within(tol) and not proof.relative_gap <= tol:
        # Taken as exact, a column's rounding errors are one more feature. verify sets them aside.
        entry["without_rounding"] = _ends(certificate.lower, certificate.upper)
    return entry, proof


def _ends(lower: float, upper: float) -> dict[str, Any]:
    """JSON has no infinity."""
    ends = {"lower": lower, "upper": upper}
    return {name: float(end) if math.isfinite(end) else None for name, end in ends.items()}
