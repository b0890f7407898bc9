"""``max_time``, ``n_jobs`` and ``verbose`` for the whole of a fit, and not only its solve."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from um2l_cvx._base.checks import as_number
from um2l_cvx._base.progress_line import progress_line
from um2l_cvx._base.workers import announce, as_jobs, cutoff_for, working


@dataclass
class _Fit:
    started: float
    posing: float | None = None  # the seconds before its first solve
    closing: float = 0.0  # the seconds that it will need after its last


_CURRENT: ContextVar[_Fit | None] = ContextVar("fit", default=None)


@contextmanager
def within_limits(estimator: Any) -> Iterator[None]:
    now, conditions = perf_counter(), dict[str, Any]()
    if (seconds := getattr(estimator, "max_time", None)) is not None:
        conditions["cutoff"] = cutoff_for(now, now + as_number(seconds, "max_time", closed=True))
    if (n_jobs := getattr(estimator, "n_jobs", None)) is not None:
        conditions["n_jobs"] = as_jobs(n_jobs)
    draws = getattr(estimator, "verbose", False) and not estimator.prints_progress
    token = _CURRENT.set(_Fit(now))
    try:
        with working(**conditions), progress_line() if draws else nullcontext():
            announce("posing the problem")
            yield
    finally:
        _CURRENT.reset(token)


def set_aside(seconds: float) -> None:
    """Keep this much of the fit's time for what follows its solves."""
    if (fit := _CURRENT.get()) is not None:
        fit.closing = seconds


def after_posing(max_time: float | None) -> float | None:
    """What is left for a solve, once the fit has chosen its neighbours and posed its problem."""
    if max_time is None or (fit := _CURRENT.get()) is None:
        return max_time
    if fit.posing is None:
        fit.posing = perf_counter() - fit.started
    return max(as_number(max_time, "max_time", closed=True) - fit.posing - fit.closing, 0.0)


def time_left(max_time: float | None, parts: int = 1) -> float | None:
    """What is left of a fit's time now, shared among so many solves."""
    if max_time is None:
        return None
    spent = 0.0 if (fit := _CURRENT.get()) is None else perf_counter() - fit.started + fit.closing
    return max(as_number(max_time, "max_time", closed=True) - spent, 0.0) / parts


def share_of_time(max_time: float | None, parts: int) -> AbstractContextManager[None]:
    """Within this, a search that the fit can do without stops after its share of what is left."""
    seconds = time_left(max_time, parts)
    return nullcontext() if seconds is None else working(cutoff=perf_counter() + seconds)
