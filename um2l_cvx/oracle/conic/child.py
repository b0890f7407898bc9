"""A reusable child process, for native code that overruns its time limit and ignores Ctrl-C."""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from um2l_cvx._base.processes import die_with_parent

A = TypeVar("A")
R = TypeVar("R")

_IDLE_SECONDS = 60  # after which an unused child ends

#: Each thread's idle pool, by process id: a fork inherits the pool, but not its threads.
_idle = threading.local()


def call_in_child(function: Callable[[A], R], argument: A, *, timeout: float) -> R:
    """``function(argument)``; the child is killed on a timeout, an error or an interrupt."""
    if multiprocessing.current_process().daemon:  # may have no children of its own
        return function(argument)
    pools, pid = vars(_idle).setdefault("pools", {}), os.getpid()
    pool = pools.pop(pid, None) or ProcessPoolExecutor(
        max_workers=1, timeout=_IDLE_SECONDS, initializer=die_with_parent, initargs=(pid,)
    )
    try:
        result = pool.submit(function, argument).result(None if math.isinf(timeout) else timeout)
    except BaseException as error:
        pool.shutdown(wait=True, kill_workers=True)
        if isinstance(error, TimeoutError):
            raise TimeoutError("it was stopped at the time limit") from None
        if isinstance(error, BrokenProcessPool):
            raise ChildProcessError("its process died, probably for lack of memory") from None
        raise
    if multiprocessing.parent_process() is None:
        pools[pid] = pool
    else:  # a worker cannot end before its children do
        pool.shutdown(wait=True, kill_workers=True)
    return result
