"""``um2l-cvx check-solver``."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from um2l_cvx._base.checks import as_choice, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.cli._external import Command
from um2l_cvx.cli._options import Tolerance
from um2l_cvx.cli._report import Report, bounds, working
from um2l_cvx.cli._task import refuse_options
from um2l_cvx.files._export import FORMATS, export, read_csdp_solution
from um2l_cvx.problems.problem import Problem
from um2l_cvx.testing._cases import INDEX, battery, write_benchmark
from um2l_cvx.testing._check import Outcome, judge_solver

_ANSWERS = ("csv", "npy", "npz", "mat", "sol")


def check_solver(
    model: Annotated[
        str, Argument(help="um2l, lmnn, mmc, itml, gnmds, gmkl or product_gmkl.", metavar="MODEL")
    ],
    *,
    run: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Reads the file {problem} and writes the file {answer}."),
    ] = None,
    write: Annotated[
        Path | None, Option(metavar="DIR", help="Only write the cases, with proved bounds.")
    ] = None,
    problem_format: Annotated[
        str, Option("--format", help="Of {problem}: json, npz, mat, dat-s or cbf.")
    ] = "json",
    answer_format: Annotated[
        str | None,
        Option(
            help="Of {answer}: csv (default), npy, npz, mat, or CSDP's sol (default for dat-s)."
        ),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An argument of every problem. May be repeated."),
    ] = None,
    case: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this case. May be repeated.")
    ] = None,
    components: Annotated[
        bool, Option("--components", help="The answer is L, with M = L'L.")
    ] = False,
    rescale: Annotated[
        bool, Option("--rescale", help="mmc: scale the answer onto the budget first.")
    ] = False,
    timeout: Annotated[float, Option(help="Seconds allowed to the command on each case.")] = 60.0,
    tol: Tolerance = 1e-6,
    seed: Annotated[int, Option(help="Seeds the cases.")] = 0,
) -> Report:
    """Run a program on a battery of small problems, and verify each answer.

    The command runs without a shell. Exits with 1 if a case fails.

    \b
    Examples:
      um2l-cvx check-solver lmnn --run './solver {problem} {answer}' --tol 1e-4
      um2l-cvx check-solver gnmds --format dat-s --run 'csdp {problem} {answer}'
      um2l-cvx check-solver um2l --option loss=hinge --option weights=random --write cases
    """
    if (run is None) == (write is None):
        raise InputError("check-solver needs either --run COMMAND or --write DIR. See --help.")
    suffix = "." + as_choice(problem_format.lstrip("."), "--format", [f[1:] for f in FORMATS])
    problems = battery(model.lower(), _options(option or []), seed, case or None)
    if write is not None:
        idle = {"answer_format": answer_format, "components": components, "rescale": rescale}
        refuse_options((name for name in idle if idle[name]), "--write")
        with working("solving and proving"):
            return _written(write, write_benchmark(problems, write, suffix, tol=tol))

    assert run is not None
    command = Command.parse(run, as_number(timeout, "--timeout"))
    usual = "sol" if suffix == ".dat-s" else "csv"
    kind = as_choice((answer_format or usual).lstrip("."), "--answer-format", _ANSWERS)
    if kind == "sol" and (components or suffix != ".dat-s"):
        raise InputError("A sol answer goes with --format dat-s, and without --components.")
    with tempfile.TemporaryDirectory() as scratch, working("running the cases"):
        # All are written first: a format that cannot hold them is no fault of the solver's.
        paths = {}
        for number, problem in enumerate(problems.values()):
            Path(scratch, str(number)).mkdir()
            paths[problem] = Path(scratch, str(number), f"problem{suffix}")
            export(problem, paths[problem])
        solver = partial(_answer, command, paths, kind, components)
        report = judge_solver(solver, problems, tol=tol, rescale=rescale, factor=components)
    fields = {"passed": report.passed, "cases": [_fields(each) for each in report.outcomes]}
    return Report(fields, str(report), report.passed)


def _options(settings: list[str]) -> dict[str, Any]:
    options = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name in options:
            raise InputError(f"--option takes NAME=VALUE, once for a name, but has {setting!r}.")
        try:
            options[name] = json.loads(text)
        except (ValueError, RecursionError):  # a bare word, such as hinge
            options[name] = text
    return options


def _answer(
    command: Command, paths: dict[Problem, Path], kind: str, factor: bool, problem: Problem
) -> Array:
    from um2l_cvx.cli.tables.matrix import read_matrix

    answer = paths[problem].with_name(f"answer.{kind}")
    command.run(paths[problem], answer)
    try:
        if kind == "sol":
            return read_csdp_solution(answer, problem)
        return read_matrix(answer, problem.shape, factor=factor)
    except InputError as error:  # the folder will be gone by the time that this is read
        raise InputError(str(error).replace(str(answer), answer.name)) from error


def _fields(outcome: Outcome) -> dict[str, Any]:
    verdict = outcome.verdict
    return {
        "name": outcome.name,
        "passed": outcome.passed,
        "status": "error" if verdict is None else str(verdict.status),
        "objective": None if verdict is None else verdict.objective,
        **bounds(None if verdict is None else verdict.certificate),
        "summary": outcome.summary(),
        "notes": [] if verdict is None else list(verdict.notes),
        "hints": [] if verdict is None else list(verdict.hints),
    }


def _written(folder: Path, cases: list[dict[str, Any]]) -> Report:
    width = max(len(case["file"]) for case in cases)
    rows = []
    for case in cases:
        rows.append(f"  {case['file']:<{width}}  {case['evidence']:<11}  {_span(case)}")
        if "without_rounding" in case:
            rows[-1] += f"; without rounding noise, {_span(case['without_rounding'])}"
    headline = f"Wrote {len(cases)} cases to {folder}, with these bounds in {INDEX}."
    return Report({"folder": str(folder), "cases": cases}, "\n".join([headline, *rows]))


def _span(ends: dict[str, Any]) -> str:
    return " to ".join(
        "?" if ends[end] is None else f"{ends[end]:.9g}" for end in ("lower", "upper")
    )
