"""Assertions and reports built on ``verify``."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

from um2l_cvx._base.checks import as_flag, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import ArrayLike, Seed
from um2l_cvx.checking import Verdict, verify
from um2l_cvx.problems import Problem
from um2l_cvx.problems.models.budget import BudgetProblem
from um2l_cvx.testing._battery import battery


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
    """One case: the verdict on the solver's answer, or the error that left it without one."""

    name: str
    problem: Problem = field(repr=False)
    verdict: Verdict | None = None
    error: Exception | None = None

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
        cell = '<td style="text-align:left">{}</td>'.format
        rows = "".join(
            f"<tr>{cell(escape(outcome.name))}{cell(escape(outcome.summary()))}"
            f"{cell(escape(' '.join(outcome.hints)))}</tr>"
            for outcome in self.outcomes
        )
        return f"<div><p>{self._headline()}</p><table>{rows}</table></div>"


def check_solver(
    fn: Callable[[Any], Any],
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
    fn: Callable[[Any], Any],
    problems: Mapping[str, Problem],
    *,
    tol: float,
    rescale: bool,
    factor: bool,
) -> SolverReport:
    tol = as_number(tol, "tol", high=1.0)
    if as_flag(factor, "factor") and any(len(each.shape) == 1 for each in problems.values()):
        raise InputError("This model's answer is a vector of weights, which has no factor.")
    if rescale and not all(isinstance(problem, BudgetProblem) for problem in problems.values()):
        raise InputError("rescale is for MMC's budget, and this model has none.")

    def attempt(name: str, problem: Problem) -> Outcome:
        try:
            answer = fn(problem)
        except Exception as error:
            return Outcome(name=name, problem=problem, error=error)
        try:
            if answer is None:
                raise InputError("The solver returned None.")
            x, L = (None, answer) if factor else (answer, None)
            verdict = verify(problem, x, components=L, tol=tol, rescale=rescale)
        except InputError as error:  # NaN, or the wrong shape
            return Outcome(name=name, problem=problem, error=error)
        return Outcome(name=name, problem=problem, verdict=verdict)

    return SolverReport(tuple(attempt(name, problem) for name, problem in problems.items()))
