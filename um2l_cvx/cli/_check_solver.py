"""``um2l-cvx check-solver``. It runs someone's command without a shell and under a time limit, and
leaves no process behind."""

import os
import re
import shlex
import shutil
import signal
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from tempfile import TemporaryDirectory, mkdtemp
from typing import IO, Any

import psutil

from um2l_cvx._base.checks import as_choice, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.cli import _options
from um2l_cvx.cli._options import argument, as_settings, option, refuse_options
from um2l_cvx.cli._report import Report, described, signals_as_interrupts, working
from um2l_cvx.files._export import FORMATS, export, read_csdp_solution
from um2l_cvx.testing._check import INDEX, Outcome, judge_solver, write_benchmark
from um2l_cvx.testing.batteries import battery

_ANSWERS = ("csv", "npy", "npz", "mat", "sol")
_PLACEHOLDER = re.compile(r"\{(problem|answer)\}")
_CHUNK = 4096  # bytes of output that are read at once; only the last few chunks are kept
_SHOWN = 200  # characters of the output's end, in a message


class SolverError(Exception):
    """The command crashed, hung or left no answer."""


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
    from um2l_cvx.cli.tables.matrix import read_matrix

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
    words, timeout = _split(run), as_number(timeout, "--timeout")
    usual = "sol" if suffix == ".dat-s" else "csv"
    kind = as_choice((answer_format or usual).lstrip("."), "--answer-format", _ANSWERS)
    if kind == "sol" and (components or suffix != ".dat-s"):
        raise InputError("A sol answer goes with --format dat-s, and without --components.")

    def solver(problem: Any) -> Array:
        _run(words, timeout, paths[problem], answer := paths[problem].with_name(f"answer.{kind}"))
        try:
            if kind == "sol":
                return read_csdp_solution(answer, problem)
            return read_matrix(answer, problem.shape, factor=components)
        except InputError as error:  # the folder will be gone by the time that this is read
            raise InputError(str(error).replace(str(answer), answer.name)) from error

    with signals_as_interrupts(), TemporaryDirectory() as scratch, working("running the cases"):
        # All are written first: a format that cannot hold them is no fault of the solver's.
        paths = {each: Path(mkdtemp(dir=scratch), f"problem{suffix}") for each in problems.values()}
        for problem, path in paths.items():
            export(problem, path)
        report = judge_solver(solver, problems, tol=tol, rescale=rescale, factor=components)
    fields = {"passed": report.passed, "cases": [_fields(each) for each in report.outcomes]}
    return Report(fields, str(report), report.passed)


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


def _split(line: str) -> list[str]:
    """Split at spaces and quotes, as a shell would. Nothing else of a shell's applies."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise InputError(f"--run cannot be split into arguments: {error}.") from None
    for name in "{problem}", "{answer}":
        if not any(name in word for word in words):
            raise InputError(f"--run must hold {name}, as in 'solver {{problem}} {{answer}}'.")
    for word in {"|", "<", ">", ">>", "&&"}.intersection(words):
        raise InputError(f"--run has no shell, so {word} would not work. Call a script.")
    if shutil.which(words[0]) is None:
        raise InputError(
            f"--run names {words[0]!r}, which is not a program on the PATH or an executable "
            "file. Begin with ./ for one in this folder."
        )
    return words


def _run(words: list[str], timeout: float, problem: Path, answer: Path) -> None:
    """A path goes into its argument after the split, so no character in it is special."""
    paths = {"problem": str(problem), "answer": str(answer)}
    words = [_PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in words]
    tail: deque[bytes] = deque(maxlen=4)
    others, process = set(psutil.Process().children()), None
    try:
        streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
        process = Popen(words, bufsize=0, start_new_session=True, **streams)
        reader = threading.Thread(target=_drain, args=(process.stdout, tail), daemon=True)
        reader.start()
        code = process.wait(timeout)
    except TimeoutExpired:
        raise SolverError(f"It was stopped after {timeout:g} s (--timeout).") from None
    finally:  # an interrupt may come when the command has started, but Popen has not returned
        started = [process] if process else set(psutil.Process().children()) - others
        for each in started:
            _kill_group(each)
    if code == 0 and answer.is_file():
        return
    reader.join(timeout=1)
    said = " ".join(b"".join(tail.copy()).decode(errors="replace").split())[-_SHOWN:]
    raise SolverError(_ending(code) + (f" Its output ended: {said}" if said else ""))


def _ending(code: int) -> str:
    if code < 0:
        return f"It was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"It exited with status {code}." if code else "It wrote no answer file."


def _drain(stream: IO[bytes], tail: deque[bytes]) -> None:
    with stream:
        while chunk := stream.read(_CHUNK):
            tail.append(chunk)


def _kill_group(process: Any) -> None:
    """The command leads a group of its own. Descendants that left the group are ended too."""
    descendants = []
    if getattr(process, "returncode", None) is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # nobody is left in it
            os.killpg(process.pid, signal.SIGKILL)
    for each in (*descendants, process):
        with suppress(psutil.Error):
            each.kill()
    process.wait()
