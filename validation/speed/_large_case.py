"""What a case of the ``large`` section is. Each module ``large_*.py`` lists its own in ``CASES``.

Every measurement runs in a fresh process, so a ``Prepare`` must pickle: a function of a module, or
a ``partial`` of one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOL = 1e-3


@dataclass(frozen=True)
class Setting:
    data: Path | None
    quick: bool  # if so, a case shrinks its data


#: Reads or draws the data, off the clock, and returns the task to time. The task of a case returns
#: a ``Solution``, or a list of them.
Prepare = Callable[[Setting], Callable[[], Any]]


@dataclass(frozen=True)
class Yardstick:
    """Something to divide a case's time by."""

    title: str
    prepare: Prepare
    cap: float = 180.0  # seconds after which its process is stopped


@dataclass(frozen=True)
class Case:
    name: str  # for --cases
    prepare: Prepare
    against: tuple[Yardstick, ...] = ()
    cap: float = 300.0
    by_default: bool = True  # if not, it runs only when it is named
    #: For --large-peers: the X and y on which other libraries learn a metric.
    labelled: Callable[[Setting], tuple[Any, Any]] | None = None
