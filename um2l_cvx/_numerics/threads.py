"""The BLAS: one thread for as long as any solve is running, and how quick that thread is."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from time import perf_counter
from types import SimpleNamespace

import numpy as np
from threadpoolctl import ThreadpoolController

_SIDE = 256

_pools = cache(ThreadpoolController)


#: The limit belongs to the whole process, so the first solve sets it and the last lifts it.
_limit = SimpleNamespace(lock=threading.Lock(), users=0, restore=ExitStack())
if hasattr(os, "register_at_fork"):  # a forked child must not inherit a lock that is held
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "lock", threading.Lock()))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each bring a pool of spinning threads, and together they run slower than one.

    One thread also makes the rounding, and so the result, the same in every worker.
    """
    with _limit.lock:
        if not _limit.users:
            _limit.restore.enter_context(_pools().limit(limits=1, user_api="blas"))
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _limit.restore.close()


def product_seconds(n: int) -> float:
    """For one product of two n x n matrices."""
    return _sample_seconds() * (n / _SIDE) ** 3


@cache
def _sample_seconds() -> float:
    (A, B), times = np.ones((2, _SIDE, _SIDE)), []
    for _ in range(3):
        started = perf_counter()
        np.matmul(A, B)
        times.append(perf_counter() - started)
    return min(times)
