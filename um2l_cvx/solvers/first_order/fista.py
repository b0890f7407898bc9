"""The paper's batch solver: accelerated proximal gradient, with backtracking and restarts.

FISTA needs a gradient, which the hinge lacks, and so does a minimum or maximum that kappa leaves in
a convex problem. Those are smoothed around their multipliers, which move after each stage; the
smoothing then leaves no bias. For a smooth loss with both sides fixed, this is plain FISTA.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.pairs import Coordinates, pair_operator
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.solvers.first_order.losses import smooth_loss
from um2l_cvx.solvers.first_order.prox import prox_of
from um2l_cvx.solvers.presolve.frames import Framed
from um2l_cvx.solvers.rounds import Progress

_CHECK = 20  # iterations between certificates
_PATIENCE = 4000  # iterations in which the gap must fall by a tenth, unless max_iter is given
_STAGE = 500  # the most iterations between moves of the multipliers
_SETTLED = 0.3  # they move sooner once the residual is this share of the stage's largest
_ROUND = 50  # steps of ``accelerated`` between two certificates
_RHO = 0.1  # the width of the smoothing, in margins


def solve_fista(problem: MarginProblem, run: Run) -> None:
    margins = problem.margins
    run.offer(run.x)
    fista = _Fista(margins, run.x, run.request.multipliers or {})
    framed, progress = Framed(margins), Progress(_PATIENCE, 0.9)
    while not run.done:
        accuracy = 0.03 * min(run.gap, 0.1)
        for _ in range(run.iterations_left(_CHECK)):
            fista.iterate(accuracy)
            run.n_iter += 1
            if run.request.expired():
                break
        run.offer(framed.complete(fista.M), fista.multipliers())
        if run.request.max_iter is None and not progress.continues(run.gap, _CHECK):
            run.notes.append(
                f"FISTA's gap fell by less than a tenth in {_PATIENCE} iterations. It works in the "
                "columns as given, and is slow if they differ in scale."
            )
            return


class _Fista:
    def __init__(self, margins: Margins, M: Array, multipliers: Multipliers) -> None:
        self.margins, self.M = margins, M
        self.rows = margins.comparisons.rows(np.arange(margins.comparisons.n_keys))
        self.adjoint = self.rows.matrix.T.tocsr()
        self.fit, points = margins.fit_of(self.rows.keys), Coordinates(margins.points.centred)
        self.operators = [pair_operator(points, pairs) for pairs in self.rows.pairs]
        self.proxes = [prox_of(penalty, margins.points.d) for penalty in margins.penalties]
        keys, alpha, _ = margins.unpack(multipliers)
        self.beta = np.bincount(keys, alpha, len(self.rows.keys)).astype(float)
        self.shortfall = self._shortfall(M)
        spread = float(margins.points.centred[margins.points.used].var(axis=0).sum()) or 1.0
        self.step = self.first_step = 1 / spread**2
        self._new_stage()
        self._restart()

    def _shortfall(self, M: Array) -> Array:
        return self.fit.margin - self.rows.margins(self.margins.points, M)

    def _new_stage(self) -> None:
        fit = self.fit
        self.loss = smooth_loss(fit.loss, fit, self.rows.group, self.beta, _RHO * fit.unit)
        self.age, self.peak = 0, 0.0

    def _restart(self) -> None:
        self.theta, self.ahead, self.shortfall_ahead = 1.0, self.M, self.shortfall

    def iterate(self, accuracy: float) -> None:
        """A proximal step from the extrapolated point, whose margins follow by linearity."""
        weight = self.fit.scale
        slope = self.loss(self.shortfall_ahead)[1]
        pulls = self.rows.split(weight * (self.adjoint @ self.fit.weigh(slope)))
        descent = np.stack([op.scatter(w) for op, w in zip(self.operators, pulls, strict=True)])
        self.step = min(1.05 * self.step, 1e12 * self.first_step)
        for _ in range(100):
            targets = zip(self.proxes, self.ahead + self.step * descent, strict=True)
            M = np.stack([prox(V, self.step, accuracy=accuracy, sweeps=3) for prox, V in targets])
            shortfall, move = self._shortfall(M), M - self.ahead
            self.beta = self.loss(shortfall)[1]
            # Differences of slopes still measure curvature when those of values are rounding.
            turn = weight * self.fit.weigh(self.beta - slope)
            curvature = turn @ (shortfall - self.shortfall_ahead)
            if self.step * curvature <= np.vdot(move, move) or not move.any():
                break
            self.step /= 2
        theta = (1 + math.sqrt(1 + 4 * self.theta**2)) / 2
        momentum = (self.theta - 1) / theta
        uphill = np.vdot(move, M - self.M) < 0
        self.ahead = M + momentum * (M - self.M)
        self.shortfall_ahead = shortfall + momentum * (shortfall - self.shortfall)
        self.M, self.shortfall, self.theta = M, shortfall, theta
        if uphill:
            self._restart()
        residual = float(np.linalg.norm(move)) / self.step
        self.age, self.peak = self.age + 1, max(self.peak, residual)
        settled = self.age >= _CHECK and residual <= _SETTLED * self.peak
        if self.loss.has_centre and (settled or self.age >= _STAGE):
            self._new_stage()

    def multipliers(self) -> Multipliers:
        return self.margins.pack(self.rows.keys, self.beta, [prox.witness for prox in self.proxes])


def accelerated(
    step: Callable[[Array], Array], x: Array, run: Run, metric: Array | float = 1.0
) -> Iterator[Array]:
    """Nesterov's iterates for a ``step`` that is a gradient step in this diagonal metric: those
    that end a round. They restart whenever the momentum points uphill."""
    ahead, t = x, 1.0
    while True:
        for _ in range(run.iterations_left(_ROUND)):
            moved = step(ahead)
            change = moved - x
            last = 1.0 if np.vdot(metric * (ahead - moved), change) > 0 else t
            x, t = moved, (1 + math.sqrt(1 + 4 * last**2)) / 2
            ahead = x + (last - 1) / t * change
            run.n_iter += 1
        yield x
