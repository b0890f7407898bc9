"""What a command says, to a person or to a script, and how it ends."""

import inspect
import json
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import Field, dataclass, is_dataclass
from typing import Any

import typer

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import ZERO_TOL, Certificate
from um2l_cvx.checking import Proof

CHECK_FAILED, BAD_INPUT = 1, 2

ZERO = f"the optimum is zero to within {ZERO_TOL:g}"

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
FAILURES = (InputError, OSError, ImportError, MemoryError, BrokenExecutor)
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_JSON = typer.Option(False, "--json", help="Print one JSON object, for scripts.")


@dataclass(frozen=True)
class Report:
    fields: dict[str, Any]  # for --json
    text: str
    passed: bool = True
    is_data: bool = False  # the text is a table, which reaches a pipe unchanged
    errors: Sequence[str] = ()  # of outputs that could not be written, after the work was done
    interrupt: KeyboardInterrupt | None = None  # what cut the work short


def printable(text: str) -> str:
    """Text in which nothing can act on a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(kind: str, message: object) -> None:
    print(printable(f"{kind}: {message}"), file=sys.stderr)


def bounds(certificate: Certificate | Proof | None) -> dict[str, Any]:
    names = ("lower", "upper", "relative_gap", "zero")
    return {name: getattr(certificate, name) if certificate else None for name in names}


def described(found: Any) -> dict[str, Any]:
    """The fields of a solution or a verdict, which are empty if there is none."""
    if found is None:
        return {"status": None, "objective": None, **bounds(None), "notes": []}
    fields = {"status": found.status, "objective": found.objective, **bounds(found.certificate)}
    solved = {"solver": found.solver, "seconds": found.elapsed} if hasattr(found, "solver") else {}
    return fields | solved | {"notes": list(found.notes)}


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
    shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in settings.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


@contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on a terminal, for work whose length is unknown."""
    from rich.console import Console

    with Console(stderr=True).status(message) if sys.stderr.isatty() else nullcontext():
        yield


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """The first SIGTERM or SIGHUP acts as Ctrl-C does, so that there is time to tidy up."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt(number)

    is_main = threading.current_thread() is threading.main_thread()
    known = [each for each in signal.Signals if is_main and each.name in ("SIGTERM", "SIGHUP")]
    handled = [each for each in known if signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in handled:
            signal.signal(each, interrupt)
        yield
    finally:
        for each in handled:
            signal.signal(each, signal.SIG_DFL)


def as_command(function: Callable[..., Report]) -> Callable[..., None]:
    """Give each field of a dataclass argument its own option, add --json, and print the report."""

    def command(as_json: bool, **values: Any) -> None:
        raise typer.Exit(_run(lambda: _call(function, values), as_json))

    extra = inspect.Parameter("as_json", _KEYWORD, default=_JSON, annotation=bool)
    parameters = [*_parameters(function), extra]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    for name, each in inspect.signature(function).parameters.items():
        if is_dataclass(each.annotation):
            yield from _parameters(each.annotation)
            continue
        default = getattr(function, "__dataclass_fields__", {}).get(name, each.default)
        declared = default.metadata["typer"] if isinstance(default, Field) else default
        yield each.replace(kind=_KEYWORD, default=declared)


def _call(function: Any, values: dict[str, Any]) -> Any:
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    groups = {name: _call(kind, values) for name, kind in kinds.items() if is_dataclass(kind)}
    return function(**{name: (values | groups)[name] for name in kinds})


def _run(work: Callable[[], Report], as_json: bool) -> int:
    heard: list[str] = []

    def hear(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in heard:
            heard.append(str(message))
            tell("warning", message)

    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = hear
            report = work()
        if as_json:
            failed = {"error": " ".join(report.errors)} if report.errors else {}
            text = json.dumps(report.fields | failed | {"warnings": heard})
            print(json.dumps(json.loads(text, parse_constant=lambda _: None)))  # NaN and infinity
        elif report.is_data:
            print(printable(report.text) if sys.stdout.isatty() else report.text, end="")
        else:
            print(printable(report.text))
        sys.stdout.flush()
        for message in report.errors:
            tell("error", message)
        if report.interrupt:
            raise report.interrupt
    except KeyboardInterrupt as interrupt:
        tell("stopped", "interrupted.")
        return 128 + next(iter(interrupt.args), signal.SIGINT)
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except FAILURES as error:
        tell("error", message := explained(error))
        if as_json:
            print(json.dumps({"error": message, "warnings": heard}))
        return BAD_INPUT
    return BAD_INPUT if report.errors else 0 if report.passed else CHECK_FAILED


def explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. Use fewer rows or columns. {error}".strip()
    if isinstance(error, BrokenExecutor):
        return "A worker process died, perhaps for want of memory. Lower --n-jobs."
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return str(error)
