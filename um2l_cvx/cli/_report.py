"""What a command says, to a person or to a script, and how it ends."""

import dataclasses
import inspect
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import ZERO_TOL, Certificate
from um2l_cvx.checking import Proof

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

ZERO = f"the optimum is zero to within {ZERO_TOL:g}"

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TUNED = re.compile(r"\b(LMNN|UM2L|GNMDS)(?:Classifier)?CV\b")
_FAILURES = (InputError, OSError, MemoryError, BrokenExecutor)
_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]


@dataclass(frozen=True)
class Report:
    fields: dict[str, Any]  # for --json
    text: str
    passed: bool = True
    is_data: bool = False  # the text is a table, which reaches a pipe unchanged
    errors: Sequence[str] = ()  # of outputs that could not be written, after the work was done


def printable(text: str) -> str:
    """Text in which nothing can act on a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(kind: str, message: object) -> None:
    print(printable(f"{kind}: {message}"), file=sys.stderr)


def bounds(certificate: Certificate | Proof | None) -> dict[str, Any]:
    names = ("lower", "upper", "relative_gap", "zero")
    return {name: getattr(certificate, name) if certificate else None for name in names}


def summary(fields: dict[str, Any]) -> str:
    """One line for each field that has a value."""
    lines = []
    for name, value in fields.items():
        if name == "zero":
            value = ZERO if value else None
        elif isinstance(value, float):
            value = f"{value:.3g}" if name in ("relative_gap", "seconds") else f"{value:.9g}"
        elif isinstance(value, dict):
            value = settings_text(value)
        elif isinstance(value, list):
            value = f"\n{'':15}".join(map(str, value)) or None
        if value is not None:
            lines.append(f"{name.replace('_', ' '):<14} {value}")
    return "\n".join(lines)


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )


@contextmanager
def working(message: str) -> Iterator[None]:
    """A moving bar on a terminal, for work whose length is unknown."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = message, BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        bar.add_task("", total=None)
        yield


@contextmanager
def writing(path: object, errors: list[str]) -> Iterator[None]:
    """Note why an output failed, and go on: the result and the other outputs must not be lost."""
    try:
        yield
    except _FAILURES as error:
        errors.append(f"{path} was not written. {_explain(error)}")


def as_command(function: Callable[..., Report]) -> Callable[..., None]:
    """Give each field of a dataclass argument its own option, add --json, and print the report."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = group = parameter.annotation
            parameters += inspect.signature(group).parameters.values()  # type: ignore[arg-type]
        else:
            parameters.append(parameter)
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters.append(inspect.Parameter("as_json", keyword, default=False, annotation=_JSON))

    def command(as_json: bool, **values: Any) -> None:
        def work() -> Report:
            for name, group in groups.items():
                fields = {f.name: values.pop(f.name) for f in dataclasses.fields(group)}
                values[name] = group(**fields)  # type: ignore[operator]
            return function(**values)

        raise typer.Exit(_run(work, as_json))

    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    signature = inspect.Signature([parameter.replace(kind=keyword) for parameter in parameters])
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command


def _run(work: Callable[[], Report], as_json: bool) -> int:
    heard: list[str] = []

    def hear(message: Warning | str, *_: object, **__: object) -> None:
        text = str(message)
        if tuned := _TUNED.search(text):
            text = re.sub(r"^Column (\d+)", lambda found: f"Feature {int(found[1]) + 1}", text)
            text += f" On the command line, {tuned[0]} is '{tuned[1].lower()} --tune'."
        if text not in heard:
            heard.append(text)
            tell("warning", text)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = hear
            report = work()
        if as_json:
            failed = {"error": " ".join(report.errors)} if report.errors else {}
            print(json.dumps(_finite(report.fields | failed | {"warnings": heard})))
        else:
            raw = report.is_data and not sys.stdout.isatty()
            print(
                report.text if raw else printable(report.text), end="" if report.is_data else "\n"
            )
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("stopped", "interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _FAILURES as error:
        message = _explain(error)
        tell("error", message)
        if as_json:
            print(json.dumps({"error": message, "warnings": heard}))
        return BAD_INPUT
    for message in report.errors:
        tell("error", message)
    return BAD_INPUT if report.errors else 0 if report.passed else CHECK_FAILED


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. Use fewer rows or columns. {error}".strip()
    if isinstance(error, BrokenExecutor):
        return "A worker process died, perhaps for want of memory. Lower --n-jobs."
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
