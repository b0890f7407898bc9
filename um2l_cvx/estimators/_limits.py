"""``max_time``, ``n_jobs``, ``verbose`` and Ctrl-C for the whole of a fit, not only its solve."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from um2l_cvx._base.checks import as_number
from um2l_cvx._base.workers import announce, as_jobs, cutoff_for, progress_line, working


@dataclass
class _Fit:
    started: float
    closing: float = 0.0  # the seconds that it will need after its last
    interrupt: KeyboardInterrupt | None = None  # to be raised once the fit has wound up


_CURRENT: ContextVar[_Fit | None] = ContextVar("fit", default=None)


@contextmanager
def within_limits(estimator: Any) -> Iterator[_Fit]:
    now, conditions = perf_counter(), dict[str, Any]()
    if (seconds := getattr(estimator, "max_time", None)) is not None:
        conditions["cutoff"] = cutoff_for(now, now + as_number(seconds, "max_time", closed=True))
    if (n_jobs := getattr(estimator, "n_jobs", None)) is not None:
        conditions["n_jobs"] = as_jobs(n_jobs)
    draws = getattr(estimator, "verbose", False) and not estimator.prints_progress
    token = _CURRENT.set(fit := _Fit(now))
    try:
        with working(**conditions), progress_line() if draws else nullcontext():
            announce("posing the problem")
            yield fit
    except Exception as error:
        if fit.interrupt is None:
            raise
        raise fit.interrupt from error
    finally:
        _CURRENT.reset(token)


def wind_up(interrupt: KeyboardInterrupt) -> None:
    """Let the fit end as if its time were up. A second interrupt does not wait."""
    if (fit := _CURRENT.get()) is None or fit.interrupt is not None:
        raise interrupt
    fit.interrupt = interrupt


def interrupted() -> bool:
    return (fit := _CURRENT.get()) is not None and fit.interrupt is not None


def set_aside(seconds: float) -> None:
    """Keep this much of the fit's time for what follows its solves."""
    if (fit := _CURRENT.get()) is not None:
        fit.closing = seconds


def time_left(max_time: float | None, parts: int = 1) -> float | None:
    """What is left of a fit's time now, shared among so many solves."""
    if max_time is None or interrupted():
        return 0.0 if interrupted() else None
    spent = 0.0 if (fit := _CURRENT.get()) is None else perf_counter() - fit.started + fit.closing
    return max(as_number(max_time, "max_time", closed=True) - spent, 0.0) / parts


def share_of_time(max_time: float | None, parts: int) -> AbstractContextManager[None]:
    """Within this, a search that the fit can do without stops after its share of what is left."""
    seconds = time_left(max_time, parts)
    return nullcontext() if seconds is None else working(cutoff=perf_counter() + seconds)
