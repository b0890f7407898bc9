"""What a command says, to a person or to a script, and how it ends."""

import inspect
import json
import math
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import Field, dataclass, is_dataclass
from typing import Any

import typer

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import ZERO_TOL, Certificate
from um2l_cvx.checking import Proof

CHECK_FAILED, BAD_INPUT = 1, 2

ZERO = f"the optimum is zero to within {ZERO_TOL:g}"

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FAILURES = (InputError, OSError, ImportError, MemoryError, BrokenExecutor)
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
            print(json.dumps(_finite(report.fields | failed | {"warnings": heard})))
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
    except _FAILURES as error:
        tell("error", message := _explain(error))
        if as_json:
            print(json.dumps({"error": message, "warnings": heard}))
        return BAD_INPUT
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
