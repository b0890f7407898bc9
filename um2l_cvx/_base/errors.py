"""Errors and warnings."""

import functools
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

_INSIDE = str(Path(__file__).parents[1]), functools.__file__  # dispatch passes through functools


class InputError(ValueError):
    """The caller's data or options cannot be used; the message says why."""


class InfeasibleError(InputError):
    """A candidate lies outside the problem's feasible set."""


class UnboundedError(InputError):
    """The objective can be improved without limit, so the problem has no optimum."""


class TooLargeError(InputError):
    """The request would not fit in memory, or exceeds a stated limit."""


class ConvergenceWarning(UserWarning):
    """A solver returned a point that it could not certify to the requested tolerance."""


class DataWarning(UserWarning):
    """The input is usable, but probably not what the caller meant."""


class SmallClassWarning(DataWarning):
    """A class has too few rows for the number of neighbours."""


class TuningWarning(DataWarning):
    """On new rows the fit may be worse than no learning at all."""


class VanishingMetricWarning(DataWarning):
    """The penalty lets a metric fall to zero, where it calls every pair similar."""


class TiedMetricsWarning(ConvergenceWarning):
    """Two of several metrics measure every pair alike."""


def require_library(module: str, extra: str, by: object, kind: type[Exception] = InputError) -> Any:
    """Import a module that comes with one of our extras, and is needed ``by`` a file or a plot."""
    try:
        return import_module(module)
    except ImportError as error:
        raise kind(
            f"{by} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"Install it with: pip install 'um2l-cvx[{extra}]'"
        ) from error


_MUTED: ContextVar[tuple[type[Warning], ...]] = ContextVar("muted", default=())


@contextmanager
def muted(*categories: type[Warning]) -> Iterator[None]:
    """Keep ``warn`` from raising these, for a choice that was ours and not the caller's.

    Unlike ``warnings.catch_warnings`` this changes no filter, and no other thread notices.
    """
    token = _MUTED.set((*_MUTED.get(), *categories))
    try:
        yield
    finally:
        _MUTED.reset(token)


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the first line of the call stack that lies outside this package."""
    if issubclass(category, _MUTED.get()):
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
