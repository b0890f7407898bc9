"""The deadline, worker count and progress line of block-wise loops.

The blocks never depend on the workers, and their results come back in order, so neither does any
sum of them.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from time import perf_counter, time
from typing import Any, NamedTuple, TypeVar
from uuid import UUID, uuid4
from weakref import WeakKeyDictionary

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from um2l_cvx._base.errors import InputError
from um2l_cvx._numerics.threads import one_blas_thread

Block = TypeVar("Block")
Result = TypeVar("Result")
#: Takes any of ``completed``, from 0 to 1, and ``description``.
Draw = Callable[..., None]

#: Rough seconds of work from which joblib's workers, and plain threads, repay their start.
_WORTH_WORKERS, _WORTH_THREADS = 0.03, 0.002
_NEGLIGIBLE = 0.001  # and below which it is done even after the cutoff


@dataclass(frozen=True)
class Conditions:
    cutoff: float = math.inf  # on the clock of perf_counter; no block goes on after it
    n_jobs: int | None = None
    listener: Callable[[str], object] | None = None
    draw: Draw | None = None  # on the progress line, while one is open
    on_cut: Callable[[], object] | None = None  # called when blocks are left undone
    abandon_at: float = math.inf  # see ``abandoned_after``


_CURRENT: ContextVar[Conditions] = ContextVar("conditions", default=Conditions())  # noqa: B039


@contextmanager
def working(**changes: Any) -> Iterator[None]:
    """Change some ``Conditions``, for this thread."""
    token = _CURRENT.set(replace(_CURRENT.get(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def cutoff_for(started: float, deadline: float) -> float:
    """Work that is under way at a deadline may go on until then, since half of it is of no use."""
    return deadline + 1.0 + 0.05 * max(deadline - started, 0.0)


class _Abandoned(Exception):
    pass


@contextmanager
def abandoned_after(cutoff: float) -> Iterator[None]:
    """For work whose result can be done without. It ends at the first ``in_turn`` that is late."""
    with working(abandon_at=cutoff), suppress(_Abandoned):
        yield


def in_turn(parts: Iterable[Block]) -> Iterator[Block]:
    """The parts of some work, such as its metrics, between which it may be abandoned."""
    cutoff = _CURRENT.get().abandon_at
    for k, part in enumerate(parts):
        if k and perf_counter() >= cutoff:
            raise _Abandoned
        yield part


def cuts_short() -> bool:
    """Whether to make do with a looser score: time is up, and the caller hears of it."""
    now = _CURRENT.get()
    if now.on_cut is None or perf_counter() < now.cutoff:
        return False
    now.on_cut()
    return True


def as_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def announce(phase: str) -> None:
    """Say on the progress line, if there is one, what is being done."""
    if listener := _CURRENT.get().listener:
        listener(phase)


@contextmanager
def progress_line() -> Iterator[Draw]:
    """On standard error; it names each phase that is announced. A solve within a fit draws on the
    fit's line."""
    if (draw := _CURRENT.get().draw) is not None:
        yield draw
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    text = "{task.description}", TimeElapsedColumn(), "{task.fields[phase]}"
    with Progress(
        SpinnerColumn(),
        BarColumn(),
        *text,
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        draw = partial(bar.update, bar.add_task("starting", total=1.0, phase=""))
        with working(draw=draw, listener=lambda phase: draw(phase=phase)):
            yield draw
        draw(completed=1.0, phase="")


class Alarm:
    """The cutoff by the wall clock, which other machines share."""

    def __init__(self, seconds: float = math.inf) -> None:
        """``seconds`` is a guess at the work that it watches."""
        cutoff = _CURRENT.get().cutoff if seconds >= _NEGLIGIBLE else math.inf
        self.at = cutoff - perf_counter() + time()

    def rings(self) -> bool:
        """Once it has rung it goes on, even if the clock is put back: a search that ended early
        must never pass for a whole one."""
        if time() >= self.at:
            self.at = -math.inf
        return self.at == -math.inf

    @property
    def left(self) -> float:
        return self.at - time()


def out_of_time(n_rows: int) -> InputError:
    return InputError(
        f"max_time ran out while the neighbours of {n_rows:,} rows were being chosen, so no "
        "problem could be posed. Raise max_time or n_jobs, or pass fewer rows."
    )


Task = Callable[[Block, Alarm], Result | None]


class Remake(NamedTuple):
    """``make(*data)`` builds a task again. The data never change, so a worker keeps them."""

    make: Callable[..., Any]
    data: tuple[object, ...]


_NAMES: WeakKeyDictionary[object, UUID] = WeakKeyDictionary()  # of data, in the caller
_KEPT: dict[tuple[UUID, ...], tuple[object, ...]] = {}  # the latest data, in a worker


def spread(
    task: Task[Block, Result],
    blocks: list[Block],
    phase: str,
    seconds: float,
    remake: Remake | None = None,
) -> list[Result | None]:
    """The result for each block, or None if time ran out; a long task should watch its alarm.

    ``seconds`` is a guess at the whole work. Each joblib worker gets one job, so a worker in
    another process is sent the task once, however many blocks there are. With ``remake``, it is
    sent the data only if it has not kept them from an earlier call.
    """
    alarm, results = Alarm(seconds), list[Result | None]()
    workers = _workers(len(blocks)) if seconds >= _WORTH_WORKERS else 1
    if workers == 1:
        for block in blocks:
            announce(f"{phase} ({len(results) / len(blocks):.0%})")
            results.append(None if alarm.rings() else task(block, alarm))
    else:
        announce(f"{phase} ({workers} workers)")
        tries: list[tuple[Any, ...]] = [(_share, task)]
        if remake and not getattr(get_active_backend(prefer="threads")[0], "uses_threads", False):
            name = tuple(_NAMES.setdefault(each, uuid4()) for each in remake.data)
            tries = [(_remade_share, remake.make, name, data) for data in (None, remake.data)]
        shares: dict[int, Any] = {}
        try:
            for job, *given in tries:
                left = [k for k in range(workers) if shares.get(k) is None]
                jobs = (delayed(job)(*given, blocks[k::workers], alarm) for k in left)
                pool = Parallel(n_jobs=workers, prefer="threads", batch_size=1)
                shares.update(zip(left, pool(jobs), strict=True))
        finally:
            alarm.at = -math.inf  # or threads would outlive an interrupt
        results = [shares[k % workers][k // workers] for k in range(len(blocks))]
    if (on_cut := _CURRENT.get().on_cut) and any(each is None for each in results):
        on_cut()
    return results


def _share(task: Task[Block, Result], blocks: list[Block], alarm: Alarm) -> list[Result | None]:
    with one_blas_thread(), working(n_jobs=1):
        return [None if alarm.rings() else task(block, alarm) for block in blocks]


def _remade_share(
    make: Callable[..., Any],
    name: tuple[UUID, ...],
    data: tuple[object, ...] | None,
    blocks: list[Block],
    alarm: Alarm,
) -> list[Any] | None:
    """None if this worker lacks the data."""
    if (data := data or _KEPT.get(name)) is None:
        return None
    if name not in _KEPT:
        _KEPT.clear()
        _KEPT[name] = data
    with one_blas_thread():
        return _share(make(*data), blocks, alarm)


def in_threads(
    task: Callable[[Block], Result], blocks: list[Block], seconds: float
) -> list[Result]:
    """The same for an inner loop, which stays in this process and ignores the cutoff.

    joblib looks for finished jobs every hundredth of a second, and these often take less.
    """
    workers = _workers(min(len(blocks), os.cpu_count() or 1)) if seconds >= _WORTH_THREADS else 1
    if workers == 1:
        return [task(block) for block in blocks]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(task, blocks))


def _workers(most: int) -> int:
    return max(min(int(effective_n_jobs(_CURRENT.get().n_jobs)), most), 1)
