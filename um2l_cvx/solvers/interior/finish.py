"""The Newton finish: a primal-dual interior-point method on the working set.

First-order steps find the few rows that matter; this gets the last digits from them. Its
multipliers lie strictly inside the dual cone, which keeps the bound tight on badly scaled data.
Everything here is the objective divided by the fit's scale.
"""

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.solution import ZERO_TOL
from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._numerics.interior import InteriorPoint, PredictorCorrector, Semidefinite, Target
from um2l_cvx._numerics.linalg import consecutive, definite_solver
from um2l_cvx.solvers.first_order.stages import Stages
from um2l_cvx.solvers.first_order.working_set import WorkingSet
from um2l_cvx.solvers.interior.blocks import Block, newton_block
from um2l_cvx.solvers.interior.cones import entries_of, margin_cone
from um2l_cvx.solvers.presolve.frames import Framed

_MAX_ENTRIES = 3e7  # of the dense matrices
_LEAST_START = 0.03  # the first gap, as a share of the loss at zero, if the objective is smaller
_INSIDE = 0.03  # the share of a typical metric that is added to make the start definite
_FOLDED_GAIN = 1e-4  # a fold is near enough for Newton steps once its rounds gain this little
_WATCHED_GAP, _WATCH_EVERY = 1e-2, 3  # from this gap on, every third step is judged on all rows


def finish_work(stages: Stages) -> float:
    """Rough seconds for a finish; infinite if its dense matrices would be too large."""
    if stages.working.settled and stages.unsettled > _FOLDED_GAIN:
        return np.inf
    sides, n_rows = [frame.size for frame in stages.frames], len(stages.keys)
    diagonal = stages.diagonal
    unknowns = sum(side if diagonal else side * (side + 1) // 2 for side in sides)
    if unknowns == 0 or unknowns * (n_rows + unknowns) > _MAX_ENTRIES:
        return np.inf
    dense = unknowns * (n_rows * (1e-8 + 2.5e-11 * unknowns) + 1e-11 * unknowns**2)
    return 16 * (3e-4 * (1 + len(sides)) + dense + 2e-7 * n_rows)


class _Metric(Semidefinite):
    """One metric against its dual slack, with its penalty's block."""

    def __init__(self, block: Block, L: Array, mu: float, diagonal: bool) -> None:
        super().__init__(L, mu, diagonal)
        self.block, self.entries = block, entries_of(len(L), diagonal)

    def linearise(self, pull: Array) -> Array | None:
        """The penalty's term of the Newton system. ``pull`` is R' S R."""
        R, L = self.R, self.factor
        self.residual = R.T @ self.block.gradient(L @ L.T) @ R - pull - np.diag(self.level)
        return self.block.linearise(R, self.entries)

    def right_side(self, target: Target) -> Array:
        right = self.aim(target) - self.residual
        if (drift := self.block.aim(target)) is not None:
            right -= self.R.T @ drift @ self.R
        return self.entries.vector(right)

    def direct(self, dN: Array) -> float:
        return max(super().direct(dN), self.block.direct(self.R, dN))


class MarginSystem(PredictorCorrector):
    """Newton's equations in the metrics' entries, from the factors that the stages found.

    If a threshold is to be chosen, it is the last unknown.
    """

    def __init__(self, framed: Framed, working: WorkingSet, factors: list[Array], depth: float):
        """``depth`` is 1, or more to start further inside the cones."""
        self.framed, self.working, self.settled = framed, working, working.settled
        self._scale = working.fit.scale
        self._differences = [operator.differences() for operator in working.operators]
        self._blocks = [working.matrix[:, part] for part in working.rows.parts]
        diagonal = framed.margins.support.diagonal
        inside = []
        for k, (L, natural) in enumerate(zip(factors, framed.natural, strict=True)):
            L = _interior_factor(L, natural, diagonal)
            inside.append(L / np.linalg.norm(L) if framed.margins.fixes_trace(k) else L)
        self._signs, self._threshold = working.fit.signs, 0.0
        if self._signs is not None:
            self._threshold = working.fit.threshold(working.shortfall(working.distances(inside)))[0]
        self._measure(inside)
        degree = len(self._shortfall) + sum(len(L) for L in inside)
        # Rows near the margin start with large multipliers; too small a gap could not absorb them.
        gap = depth * max(self.objective, _LEAST_START * framed.loss_at_zero)
        mu = gap / (self._scale * (degree + (self.settled.rows if self.settled else 0)))
        self._rows = margin_cone(
            working.fit.loss, working.group_fit, working.rows.group, self._shortfall, mu
        )
        self._metrics = [
            _Metric(newton_block(frame.penalty, self._scale, L @ L.T, mu), L, mu, diagonal)
            for frame, L in zip(framed.frames, inside, strict=True)
        ]
        blocks = (cone for metric in self._metrics for cone in metric.block.cones)
        self.cones = [*self._rows.cones, *self._metrics, *blocks]
        self._parts = consecutive(len(metric.entries.i) for metric in self._metrics)

    @property
    def beta(self) -> Array:
        return self._rows.beta / self.working.fit.weights

    def factors(self) -> list[Array]:
        return [metric.factor for metric in self._metrics]

    def witnesses(self) -> list[Witness]:
        return [metric.block.witness() for metric in self._metrics]

    def _measure(self, factors: list[Array]) -> None:
        """The shortfalls, and the objective on the working set."""
        self._shortfall = self.working.shortfall(self.working.distances(factors))
        if self._signs is not None:
            self._shortfall -= self._signs * self._threshold
        loss = self.working.loss(self._shortfall)
        loss += self.settled.loss(factors[0]) if self.settled else 0.0
        both = zip(self.framed.frames, factors, strict=True)
        penalty = sum(frame.penalty.value(L @ L.T) for frame, L in both)
        self.objective = self._scale * loss + penalty

    def relative_gap(self) -> float:
        """On the working set."""
        margins = self.framed.margins
        floor = max(ZERO_TOL * margins.zero_scale * margins.escapes_for_free, 1e-300)
        return self._scale * self.gap() / max(self.objective, floor)

    def linearise(self) -> None:
        """A maps the unknowns to the margins."""
        entries = self._parts[-1].stop
        self._A = A = np.empty((len(self._shortfall), entries + (self._signs is not None)))
        if self._signs is not None:
            A[:, -1] = self._signs
        for k, metric in enumerate(self._metrics):
            _, i, j, weight = metric.entries
            E = metric.R.T @ self._differences[k]
            products = E[i] * E[j]
            products *= weight[:, None]
            A[:, self._parts[k]] = self._blocks[k] @ products.T
        self._rows.linearise(self._shortfall)
        F = self._rows.root(A)
        H, pull = F.T @ F, self._rows.beta @ A
        for metric, part in zip(self._metrics, self._parts, strict=True):
            rest = metric.R.T @ self.settled.S @ metric.R if self.settled else 0.0
            term = metric.linearise(metric.entries.matrix(pull[part]) + rest)
            if term is not None:
                H[part, part] += term
        self._imbalance = pull[entries:]
        H[np.diag_indices(entries)] += 1
        self._solve = definite_solver(H)
        both = zip(self._metrics, self._parts, strict=True)
        bound = [(each, metric, part) for metric, part in both for each in metric.block.equalities]
        self._equalities = [equality for equality, _, _ in bound]
        self._traces, self._excess = np.zeros((len(H), len(bound))), np.zeros(len(bound))
        for column, (equality, metric, part) in enumerate(bound):
            R = equality.axes @ metric.R
            seen = R.T @ equality.A @ R
            self._traces[part, column] = metric.entries.vector(seen)
            self._excess[column] = seen.diagonal() @ metric.level - equality.value
        self._responses = self._solve(self._traces) if bound else self._traces

    def direct(self, target: Target) -> float:
        sides = [each.right_side(target) for each in self._metrics]
        right = np.concatenate([*sides, self._imbalance])
        change = self._solve(right + self._rows.aim(target) @ self._A)
        self._shifts: NDArray[np.floating] = self._excess
        if self._equalities:
            schur = self._traces.T @ self._responses
            self._shifts = np.linalg.solve(schur, change @ self._traces + self._excess)
            change -= self._responses @ self._shifts
        self._rise = float(change[self._parts[-1].stop :].sum())
        both = zip(self._metrics, self._parts, strict=True)
        rates = [metric.direct(metric.entries.matrix(change[part])) for metric, part in both]
        return max(self._rows.direct(self._A @ change), *rates)

    def move(self, step: float) -> None:
        del self._A, self._solve  # or two of each would be in memory at once
        super().move(step)
        for equality, shift in zip(self._equalities, self._shifts, strict=True):
            equality.multiplier += step * shift
        self._threshold += step * self._rise
        self._measure(self.factors())


def _interior_factor(L: Array, natural: Array, diagonal: bool) -> Array:
    """A square factor of L L' plus a little of the natural metric, so that it is definite."""
    if len(L) == 0:
        return natural
    relative = np.linalg.solve(natural, L)
    N = relative @ relative.T
    values, vectors = (N.diagonal(), np.eye(len(N))) if diagonal else np.linalg.eigh(N)
    return natural @ vectors * np.sqrt(np.abs(values) + _INSIDE * max(values.mean(), 0.1))


def can_finish(stages: Stages) -> bool:
    """Whether every term has a Newton form."""
    has_blocks = all(newton_block.supports(frame.penalty) for frame in stages.frames)
    return has_blocks and margin_cone.supports(stages.margins.fit.loss)


def finish(stages: Stages, depth: float) -> None:
    """Solve by Newton steps, and again for as long as rows that were left out turn up."""
    while not stages.run.done and finish_work(stages) < np.inf:
        newton = MarginSystem(stages.framed, stages.working, stages.best_factors(), depth)
        missed, was_folded = _follow(stages, newton), stages.working.settled
        if stages.run.done:
            return
        for penalty, witness in zip(stages.penalties, newton.witnesses(), strict=True):
            penalty.adopt(witness)
        if missed.size:
            stages.admit(missed)
        if was_folded or not missed.size:
            return


def _follow(stages: Stages, newton: MarginSystem) -> IntArray:
    """Step until the run is done, or rows that were left out matter; return their keys."""
    run, method = stages.run, InteriorPoint(newton)
    for gap in method:
        run.n_iter += 1
        last = gap <= 0.7 * run.request.tol or not method.running or run.done
        is_watched = gap <= _WATCHED_GAP and method.steps % _WATCH_EVERY == 0
        if not (last or (is_watched and not stages.working.settled)):
            continue
        stages.factors, stages.beta = newton.factors(), newton.beta
        close = stages.judge(stages.factors, stages.beta, newton.witnesses())
        if run.done or stages.is_lost_in_rounding:
            break
        unseen = (stages.objective - stages.rounding - newton.objective) / run.certificate.scale
        missed = np.setdiff1d(close, stages.keys, assume_unique=True)
        if unseen > max(gap, 0.3 * run.request.tol) and missed.size:
            return missed
    return stages.keys[:0]
