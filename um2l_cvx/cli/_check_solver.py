"""``um2l-cvx check-solver``."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from um2l_cvx._base.checks import as_choice, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.cli import _external, _options
from um2l_cvx.cli._options import argument, as_settings, option, refuse_options
from um2l_cvx.cli._report import Report, described, signals_as_interrupts, working
from um2l_cvx.files._export import FORMATS, export, read_csdp_solution
from um2l_cvx.testing._check import INDEX, Outcome, judge_solver, write_benchmark
from um2l_cvx.testing.batteries import battery

_ANSWERS = ("csv", "npy", "npz", "mat", "sol")


def check_solver(
    model: str = argument("MODEL", "One that has a battery, such as um2l, lmnn, mmc or gnmds."),
    *,
    run: str | None = option("A command that reads {problem} and writes {answer}."),
    write: Path | None = option("Only write the cases, with proved bounds.", metavar="DIR"),
    form: str = option("Of {problem}: json, npz, mat, dat-s or cbf.", "--format", default="json"),
    answer_format: str | None = option("Of {answer}: csv, npy, npz, mat, or CSDP's sol for dat-s."),
    settings: list[str] | None = option("NAME=VALUE, for every case. May be repeated.", "--option"),
    case: list[str] | None = option("Only this case. May be repeated.", metavar="NAME"),
    components: bool = _options.FACTOR,
    rescale: bool = _options.RESCALE,
    timeout: float = option("Seconds allowed to the command on each case.", default=60.0),
    tol: float = _options.TOL,
    seed: int = option("Seeds the cases.", default=0),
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
    suffix = "." + as_choice(form.lstrip("."), "--format", [f[1:] for f in FORMATS])
    problems = battery(model.lower(), as_settings(settings, "--option"), seed, case or None)
    if write is not None:
        idle = {"answer_format": answer_format, "components": components, "rescale": rescale}
        refuse_options((name for name in idle if idle[name]), "--write")
        with working("solving and proving"):
            return _written(write, write_benchmark(problems, write, suffix, tol=tol))

    assert run is not None
    command = partial(_external.run, _external.split(run), as_number(timeout, "--timeout"))
    usual = "sol" if suffix == ".dat-s" else "csv"
    kind = as_choice((answer_format or usual).lstrip("."), "--answer-format", _ANSWERS)
    if kind == "sol" and (components or suffix != ".dat-s"):
        raise InputError("A sol answer goes with --format dat-s, and without --components.")
    with signals_as_interrupts(), TemporaryDirectory() as scratch, working("running the cases"):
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


def _answer(run: Any, paths: dict[Any, Path], kind: str, factor: bool, problem: Any) -> Array:
    from um2l_cvx.cli.tables.matrix import read_matrix

    answer = paths[problem].with_name(f"answer.{kind}")
    run(paths[problem], answer)
    try:
        if kind == "sol":
            return read_csdp_solution(answer, problem)
        return read_matrix(answer, problem.shape, factor=factor)
    except InputError as error:  # the folder will be gone by the time that this is read
        raise InputError(str(error).replace(str(answer), answer.name)) from error


def _fields(outcome: Outcome) -> dict[str, Any]:
    fields = {"name": outcome.name, "passed": outcome.passed, **described(outcome.verdict)}
    fields["status"] = fields["status"] or "error"
    return fields | {"summary": outcome.summary(), "hints": list(outcome.hints)}


def _written(folder: Path, cases: list[dict[str, Any]]) -> Report:
    rows = [f"Wrote {len(cases)} cases to {folder}, with these bounds in {INDEX}."]
    for case in cases:
        rows.append(f"  {case['file']:<36} {case['evidence']:<11}  {_span(case)}")
        if "without_rounding" in case:
            rows[-1] += f"; without rounding noise, {_span(case['without_rounding'])}"
    return Report({"folder": str(folder), "cases": cases}, "\n".join(rows))


def _span(ends: dict[str, Any]) -> str:
    low, high = ("?" if ends[end] is None else f"{ends[end]:.9g}" for end in ("lower", "upper"))
    return f"{low} to {high}"
