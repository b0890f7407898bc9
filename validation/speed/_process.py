"""A worker process that times solvers, and is stopped if it overruns."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from validation.speed._timing import ONE_THREAD, REPEATS

WORKER = Path(__file__).with_name("_conic_worker.py")
GRACE = 1.0  # seconds past its cap for which a solve may go on


@dataclass(frozen=True)
class Time:
    seconds: float
    reached: bool  # if not, the time to the tolerance is longer than this

    def __str__(self) -> str:
        return f"{'' if self.reached else '> '}{self.seconds:.3g}"


class Worker:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def time(self, task: str, case: Any, solver: str, tol: float, cap: float) -> Time:
        """A solve of under a second is repeated, and the median counts."""
        self._ask("warm_up", solver == "exact")
        times: list[Time] = []
        while not times or (times[0].reached and times[0].seconds < 1 and len(times) < REPEATS):
            try:
                times.append(Time(*self._ask(task, case, solver, tol, cap, timeout=cap + GRACE)))
            except TimeoutError:
                return Time(cap, reached=False)
        return sorted(times, key=lambda time: time.seconds)[len(times) // 2]

    def _ask(self, *request: Any, timeout: float | None = None) -> Any:
        if self.process is None:
            environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(WORKER.parents[2])}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen([sys.executable, WORKER], env=environment, **pipes)
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        with ThreadPoolExecutor(1) as reader:
            try:
                return reader.submit(pickle.load, self.process.stdout).result(timeout)
            except BaseException:
                self._kill()
                raise

    def _kill(self) -> None:
        worker = psutil.Process(self.process.pid)
        for process in [*worker.children(recursive=True), worker]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self.process = None

    def close(self) -> None:
        if self.process is not None:
            self.process.communicate()
            self.process = None
