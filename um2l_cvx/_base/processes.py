"""Keep a worker process from outliving the process that it works for."""

import os
import threading
import time
from contextlib import suppress
from functools import cache

import psutil

_POLL_SECONDS = 0.2


@cache  # one watcher is enough, however many jobs a worker takes
def die_with_parent(parent: int) -> None:
    """Run in a worker, with the id that ``os.getpid()`` gave in the caller's process.

    A signal such as SIGTERM ends the caller without any clean-up, so the worker has to notice.
    Pass this as a pool's initializer. In the caller's own process it does nothing.
    """
    if parent != os.getpid():
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def follow(caller: int) -> None:
    """The same from within a job, unless its worker is of some cluster, and has its own life."""
    if os.getppid() == caller:
        die_with_parent(caller)


def _watch(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)
