"""The method of multipliers.

Each round minimises an augmented Lagrangian, in which whatever is not smooth has been smoothed over
a width rho around its multipliers. The slopes at the minimiser are the next multipliers. A narrow
smoothing moves them further, and makes the minimisation harder.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.lbfgs import Function, minimize
from um2l_cvx._run import Run
from um2l_cvx.solvers.progress import Progress


@dataclass(eq=False)
class MethodOfMultipliers:
    """Budgets the rounds, minimises, and adapts rho. A solver has its own Lagrangian::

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
        x, self.taken = self.minimiser(
            lagrangian,
            x,
            max_iter=allowed,
            reduction=self.reduction,
            interrupt=interrupt,
            **options,
        )
        self.run.n_iter += max(self.taken, 1)
        self.count, self.is_solved = self.count + 1, self.taken < allowed
        return x

    def adapt(self, *, may_narrow: bool = True) -> None:
        if self.is_solved and may_narrow:
            self.rho = max(self.narrowing * self.rho, self.least_rho)
        elif self.taken == self.most_steps:
            self.rho = min(self.widening * self.rho, 1.0)
