"""When a solver should give up."""

import math
from collections.abc import Iterator

from um2l_cvx._run import Run

_WORTHWHILE = 0.95  # a round counts as progress if it takes the gap below this share of the record
#: Progress is a gap below this fraction of the last one that counted.
_PROGRESS = 0.8


class Progress:
    """Ends a loop when the run is done, or when its gap has stopped shrinking."""

    def __init__(self, run: Run, patience: int = 40, worthwhile: float = _WORTHWHILE) -> None:
        self._run, self._patience, self._worthwhile = run, patience, worthwhile
        self._record, self._stalled = math.inf, 0

    def continues(self) -> bool:
        gap = self._run.certificate.gap
        if gap < self._worthwhile * self._record:
            self._record, self._stalled = gap, 0
        else:
            self._stalled += 1
        return not self._run.done and self._stalled <= self._patience

    @property
    def idle_rounds(self) -> int:
        return self._stalled

    @property
    def nearly_stalled(self) -> bool:
        return self._stalled == self._patience


def rounds_with_progress(run: Run, patience: int) -> Iterator[None]:
    """Yield until the run is done, or ``patience`` rounds in a row have made no progress.

    The gap is taken against the lower bound, so that it also falls while it is far above 1.
    """
    idle, mark = 0, math.inf
    while not run.done:
        gap = (run.objective - run.bound) / run.problem.gap_scale(run.bound)
        idle, mark = (0, gap) if gap < _PROGRESS * mark else (idle + 1, mark)
        if idle == patience:
            run.notes.append("First-order steps stalled. solver='fast' may get further.")
            return
        yield
