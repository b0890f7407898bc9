"""A reusable child process, for native code that overruns its time limit and ignores Ctrl-C."""

import math
import multiprocessing
import threading
from collections.abc import Callable
from typing import TypeVar

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

A = TypeVar("A")
R = TypeVar("R")

_local = threading.local()


def call_in_child(function: Callable[[A], R], argument: A, *, timeout: float) -> R:
    """``function(argument)``; the child is killed on a timeout, an error or an interrupt."""
    if multiprocessing.current_process().daemon:  # may have no children of its own
        return function(argument)
    pool = getattr(_local, "pool", None) or ProcessPoolExecutor(max_workers=1, timeout=60)
    _local.pool = None
    try:
        result = pool.submit(function, argument).result(None if math.isinf(timeout) else timeout)
    except BaseException as error:
        pool.shutdown(wait=True, kill_workers=True)
        if isinstance(error, TimeoutError):
            raise TimeoutError("it was stopped at the time limit") from None
        if isinstance(error, BrokenProcessPool):
            raise ChildProcessError("its process died, probably for lack of memory") from None
        raise
    _local.pool = pool
    return result
