"""A solver's rounds: how long each is, which points are worth judging, and when to give up."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.lbfgs import Function, minimize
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


@dataclass(eq=False)
class MethodOfMultipliers:
    """Budgets the rounds, minimises, and adapts rho.

    Each round minimises an augmented Lagrangian, in which whatever is not smooth has been smoothed
    over a width rho around its multipliers. The slopes at the minimiser are the next multipliers. A
    narrow smoothing moves them further, and makes the minimisation harder. In a solver::

        for _ in method.rounds(progress):
            lagrangian = Lagrangian(multipliers, method.rho)
            x = method.minimise(lagrangian, x)
            multipliers = lagrangian.slopes(x)
            run.offer(x, multipliers)
    """

    run: Run
    _: KW_ONLY
    steps: int  # that the first round may take
    more_steps: int = 0  # for each later one
    most_steps: float = math.inf
    reduction: float = 0.1  # a round is solved once its gradient has shrunk by this factor
    rho: float = 1.0
    least_rho: float = 0.0
    narrowing: float = 0.5  # of rho, after a round that was solved
    widening: float = 1.0  # up to rho = 1, after a round that took ``most_steps``
    minimiser: Callable[..., tuple[Array, int]] = minimize
    interrupt: Callable[[], bool] | None = None  # by default, the deadline
    is_single: bool = False  # whether the Lagrangian is computed in single precision
    count: int = 0  # of the rounds so far
    taken: int = 0  # steps in the last one
    is_solved: bool = False

    def rounds(self, progress: Progress, most: float = math.inf) -> Iterator[int]:
        for count in progress.rounds(self.run, most):
            yield count
            self.adapt()

    def minimise(self, lagrangian: Function, x: Array, **options: object) -> Array:
        """One round from x, whose Hessian should be near the identity."""
        wanted = int(min(self.steps + self.more_steps * self.count, self.most_steps))
        allowed = self.run.iterations_left(wanted)
        interrupt = self.interrupt or self.run.request.expired
        options |= {"is_single": True} if self.is_single else {}
        options |= {"max_iter": allowed, "reduction": self.reduction, "interrupt": interrupt}
        x, self.taken = self.minimiser(lagrangian, x, **options)
        self.run.n_iter += max(self.taken, 1)
        self.count, self.is_solved = self.count + 1, self.taken < allowed
        return x

    def adapt(self, *, may_narrow: bool = True) -> None:
        if self.is_solved and may_narrow:
            self.rho = max(self.narrowing * self.rho, self.least_rho)
        elif self.taken == self.most_steps:
            self.rho = min(self.widening * self.rho, 1.0)
