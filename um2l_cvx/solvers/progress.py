"""When a solver should give up, and which of its points are worth judging."""

import math
from collections.abc import Iterable, Iterator

from um2l_cvx._run import Run

#: A point is judged when its estimated gap has shrunk by this factor; within tol, by the second.
_REPORT, _RESCORE = 0.03, 0.5
_FINAL_PATIENCE = 3  # points that seem within tol and gain nothing, after which rounding has won


class Progress:
    """The stall test. A round is ``idle`` unless it takes a gap below the share ``worthwhile`` of
    its record, and a method has stalled after more than ``patience`` of those in a row."""

    def __init__(self, patience: float, worthwhile: float = 0.95) -> None:
        self.patience, self._worthwhile = patience, worthwhile
        self._record, self.idle = math.inf, 0

    def is_worthwhile(self, gap: float) -> bool:
        return gap < self._worthwhile * self._record

    def continues(self, gap: float, rounds: int = 1) -> bool:
        if self.is_worthwhile(gap):
            self._record, self.idle = gap, 0
        else:
            self.idle += rounds
        return self.idle <= self.patience

    def rounds(self, run: Run, most: float = math.inf) -> Iterator[int]:
        """Count from 0 until the run is done, or its gap has stalled. That is taken against the
        lower bound, so that a bound which climbs from far below also counts as progress."""
        count = 0
        while count < most and not run.done:
            bounds = run.certificate
            if not self.continues(bounds.gap / (max(bounds.lower, 0) + 1e-100)):
                return
            yield count
            count += 1


def checkpoints(gaps: Iterable[float], run: Run) -> Iterator[bool]:
    """Count a method's steps from its estimates of the relative gap, and yield when the caller
    should offer its point: true if that may be the last one, and so deserves every care."""
    progress, is_final = Progress(_FINAL_PATIENCE, 0.9), True
    reported, judged = 1.0, math.inf
    for gap in () if run.done else gaps:
        run.n_iter += 1
        gap = max(gap, 0.0)
        is_final = run.done or gap <= min(run.request.tol, _RESCORE * judged)
        if is_final or gap <= _REPORT * reported:
            reported, judged = gap, gap if is_final else judged
            yield is_final
            if run.done or (is_final and not progress.continues(run.certificate.gap)):
                return
    if not is_final:
        yield True
