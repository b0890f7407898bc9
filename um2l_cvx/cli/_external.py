"""Run someone's command: without a shell, under a time limit, and leaving no process behind."""

import os
import re
import shlex
import shutil
import signal
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from typing import IO, Any

import psutil

from um2l_cvx._base.errors import InputError

_PLACEHOLDER = re.compile(r"\{(problem|answer)\}")
_CHUNK = 4096  # bytes of output that are read at once; only the last few chunks are kept
_SHOWN = 200  # characters of the output's end, in a message


class SolverError(Exception):
    """The command crashed, hung or left no answer."""


def split(line: str) -> list[str]:
    """Split at spaces and quotes, as a shell would. Nothing else of a shell's applies."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise InputError(f"--run cannot be split into arguments: {error}.") from None
    for name in "{problem}", "{answer}":
        if not any(name in word for word in words):
            raise InputError(f"--run must hold {name}, as in 'solver {{problem}} {{answer}}'.")
    for word in {"|", "<", ">", ">>", "&&"}.intersection(words):
        raise InputError(f"--run has no shell, so {word} would not work. Call a script.")
    if shutil.which(words[0]) is None:
        raise InputError(
            f"--run names {words[0]!r}, which is not a program on the PATH or an executable "
            "file. Begin with ./ for one in this folder."
        )
    return words


def run(words: list[str], timeout: float, problem: Path, answer: Path) -> None:
    """A path goes into its argument after the split, so no character in it is special."""
    paths = {"problem": str(problem), "answer": str(answer)}
    words = [_PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in words]
    tail: deque[bytes] = deque(maxlen=4)
    others, process = set(psutil.Process().children()), None
    try:
        streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
        process = Popen(words, bufsize=0, start_new_session=True, **streams)
        reader = threading.Thread(target=_drain, args=(process.stdout, tail), daemon=True)
        reader.start()
        code = process.wait(timeout)
    except TimeoutExpired:
        raise SolverError(f"It was stopped after {timeout:g} s (--timeout).") from None
    finally:  # an interrupt may come when the command has started, but Popen has not returned
        started = [process] if process else set(psutil.Process().children()) - others
        for each in started:
            _kill_group(each)
    if code == 0 and answer.is_file():
        return
    reader.join(timeout=1)
    said = " ".join(b"".join(tail.copy()).decode(errors="replace").split())[-_SHOWN:]
    raise SolverError(_ending(code) + (f" Its output ended: {said}" if said else ""))


def _ending(code: int) -> str:
    if code < 0:
        return f"It was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"It exited with status {code}." if code else "It wrote no answer file."


def _drain(stream: IO[bytes], tail: deque[bytes]) -> None:
    with stream:
        while chunk := stream.read(_CHUNK):
            tail.append(chunk)


def _kill_group(process: Any) -> None:
    """The command leads a group of its own. Descendants that left the group are ended too."""
    descendants = []
    if getattr(process, "returncode", None) is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # nobody is left in it
            os.killpg(process.pid, signal.SIGKILL)
    for each in (*descendants, process):
        with suppress(psutil.Error):
            each.kill()
    process.wait()
