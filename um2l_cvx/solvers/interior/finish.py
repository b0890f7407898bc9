"""The Newton finish: a primal-dual interior-point method on the working set.

First-order steps find the few rows that matter; this gets the last digits from them. Its
multipliers lie strictly inside the dual cone, which keeps the bound tight on badly scaled data.
Everything here is the objective divided by the fit's scale.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.linalg import blas, lapack

from um2l_cvx._base.solution import ZERO_TOL
from um2l_cvx._base.types import Array, BoolArray, IntArray, Witness
from um2l_cvx._numerics.linalg import consecutive, symmetrize
from um2l_cvx.presolve.framed import Framed
from um2l_cvx.solvers.first_order.stages import Stages
from um2l_cvx.solvers.first_order.working_set import Settled, WorkingSet
from um2l_cvx.solvers.interior.blocks import Block, newton_block
from um2l_cvx.solvers.interior.cones import entries_of, margin_cone

# Tuning. None of it can affect validity, since the run judges every point afresh.
_MAX_STEPS = 100
_MAX_ENTRIES = 3e7  # of the dense matrices
_LEAST_START = 0.03  # the first gap, as a share of the loss at zero, if the objective is smaller
_INSIDE = 0.03  # the share of a typical metric that is added to make the start definite
_CRAWL, _MAX_CRAWLS = 0.01, 8  # so many steps in a row this short end the method
_FINEST_GAP = 1e-13
_BAND = 2000.0  # rows around the kink that Newton steps take at first
_SETTLED_GAP = 3e-2  # only nearer the optimum than this are the other rows left settled
_WATCHED_GAP, _WATCH_EVERY = 1e-2, 3  # from this gap on, every third step is judged on all rows


def interior_work(sides: list[int], n_rows: int, diagonal: bool) -> float:
    """Rough seconds for a finish; infinite if its dense matrices would be too large."""
    unknowns = sum(side if diagonal else side * (side + 1) // 2 for side in sides)
    if unknowns == 0 or unknowns * (n_rows + unknowns) > _MAX_ENTRIES:
        return np.inf
    dense = unknowns * (n_rows * (1e-8 + 2.5e-11 * unknowns) + 1e-11 * unknowns**2)
    return 16 * (3e-4 * (1 + len(sides)) + dense + 2e-7 * n_rows)


class _Cone:
    """One metric N = R diag(level) R' and its slack Z = R^-T diag(level) R^-1."""

    def __init__(self, block: Block, L: Array, mu: float, diagonal: bool) -> None:
        self.block, self.size, self.diagonal = block, len(L), diagonal
        self.entries = entries_of(len(L), diagonal)
        self.R, self.level = L / mu**0.25, np.full(len(L), np.sqrt(mu))
        self.degree = self.size + block.degree

    @property
    def factor(self) -> Array:
        return self.R * np.sqrt(self.level)

    def gap(self, step: float = 0.0) -> float:
        level = np.diag(self.level)
        own = np.vdot(level + step * self.dN, level + step * self.dZ)
        return float(own) + self.block.gap(step)

    def linearise(self, pull: Array) -> Array | None:
        """The penalty's term of the Newton system. ``pull`` is R' S R."""
        R, L = self.R, self.factor
        self.dN = self.dZ = np.zeros((self.size, self.size))
        self.residual = R.T @ self.block.gradient(L @ L.T) @ R - pull - np.diag(self.level)
        return self.block.linearise(R, self.entries)

    def aim(self, mu: float) -> Array:
        """This metric's right-hand side. Corrects for the last direction."""
        wanted = np.diag(mu - self.level**2) - symmetrize(self.dN @ self.dZ)
        self._total = 2 * wanted / np.add.outer(self.level, self.level)
        right = self._total - self.residual
        if (drift := self.block.aim(mu)) is not None:
            right -= self.R.T @ drift @ self.R
        return self.entries.vector(right)

    def direct(self, change: Array) -> float:
        """Complete the direction; return 1 / the longest step."""
        self.dN = self.entries.matrix(change)
        self.dZ = self._total - self.dN
        root = self.level**-0.5
        both = np.stack([self.dN, self.dZ]) * np.outer(root, root)
        rate = -float(np.linalg.eigvalsh(both).min(initial=0))
        return max(rate, self.block.direct(self.R, self.dN))

    def move(self, step: float) -> None:
        level = np.diag(self.level)
        primal, dual = np.linalg.cholesky(level + step * np.stack([self.dN, self.dZ]))
        if self.diagonal:
            level, turn = (dual * primal).diagonal().copy(), np.eye(self.size)
        else:
            _, level, turn = np.linalg.svd(dual.T @ primal)
        self.R, self.level = self.R @ (primal @ turn.T) / np.sqrt(level), level
        self.block.move(step)


class InteriorPoint:
    """Mehrotra's predictor-corrector method, from the factors that the first-order stages found."""

    def __init__(
        self,
        framed: Framed,
        working: WorkingSet,
        settled: Settled,
        factors: list[Array],
        depth: float,
    ) -> None:
        """``depth`` is 1, or more to start further inside the cones."""
        self.framed, self.working, self.settled = framed, working, settled
        self._scale = working.fit.scale
        self.steps, self.running = 0, True
        self._differences = [operator.differences() for operator in working.operators]
        self._blocks = [working.matrix[:, part] for part in working.rows.parts]
        diagonal = framed.margins.support.diagonal
        inside = [
            _interior_factor(L, N, diagonal) for L, N in zip(factors, framed.natural, strict=True)
        ]
        penalties = [frame.penalty for frame in framed.frames]
        for k, L in enumerate(inside):
            inside[k] = L / np.linalg.norm(L) if framed.margins.fixes_trace(k) else L
        self._measure(inside)
        degree = len(self._shortfall) + sum(len(L) for L in inside)
        # Rows near the margin start with large multipliers; too small a gap could not absorb them.
        gap = depth * max(self.objective, _LEAST_START * framed.loss_at_zero)
        mu = gap / (self._scale * (degree + settled.count))
        self._rows = margin_cone(
            working.fit.loss, working.group_fit, working.rows.group, self._shortfall, mu
        )
        self._metrics = [
            _Cone(newton_block(g, self._scale, L @ L.T, mu), L, mu, diagonal)
            for g, L in zip(penalties, inside, strict=True)
        ]
        self._degree = self._rows.degree + sum(metric.degree for metric in self._metrics)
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
        loss = self.working.loss(self._shortfall) + self.settled.loss(factors)
        both = zip(self.framed.frames, factors, strict=True)
        penalty = sum(frame.penalty.value(L @ L.T) for frame, L in both)
        self.objective = self._scale * loss + penalty

    def _gap(self, step: float = 0.0) -> float:
        return self._rows.gap(step) + sum(metric.gap(step) for metric in self._metrics)

    def iterate(self) -> Iterator[float]:
        """Step, and yield the relative gap on the working set, until no more can be gained."""
        margins, crawling = self.framed.margins, 0
        floor = max(ZERO_TOL * margins.zero_scale * margins.escapes_for_free, 1e-300)
        while self.running:
            step, gap = 0.0, np.inf
            with (
                suppress(np.linalg.LinAlgError, FloatingPointError),
                np.errstate(all="raise", under="ignore"),
            ):
                step = self._step()
                self._measure(self.factors())
                gap = self._scale * self._gap() / max(self.objective, floor)
            self.steps += 1
            crawling = crawling + 1 if step < _CRAWL else 0
            moving = step > 0 and crawling < _MAX_CRAWLS
            self.running = moving and gap > _FINEST_GAP and self.steps < _MAX_STEPS
            yield gap

    def _linearise(self) -> tuple[Array, Array]:
        """The map from the unknowns to the margins, and the Cholesky factor of the system."""
        A = np.empty((len(self._shortfall), self._parts[-1].stop))
        for k, metric in enumerate(self._metrics):
            _, i, j, weight = metric.entries
            E = metric.R.T @ self._differences[k]
            products = E[i] * E[j]
            products *= weight[:, None]
            A[:, self._parts[k]] = self._blocks[k] @ products.T
        F = self._rows.linearise(self._shortfall, A)
        H = blas.dsyrk(1.0, F.T) if len(F) else np.zeros((A.shape[1],) * 2, order="F")
        pull = self._rows.beta @ A
        for metric, part, S in zip(self._metrics, self._parts, self.settled.sums, strict=True):
            term = metric.linearise(metric.entries.matrix(pull[part]) + metric.R.T @ S @ metric.R)
            if term is not None:
                H[part, part] += term
        diagonal = H.diagonal() + 1
        for lift in (0.0, 1e-14, 1e-12, 1e-9):
            np.fill_diagonal(H, diagonal * (1 + lift))
            factor, failed = lapack.dpotrf(H, clean=False)
            if not failed:
                return A, factor
        raise np.linalg.LinAlgError

    def _step(self) -> float:
        A, factor = self._linearise()
        both = zip(self._metrics, self._parts, strict=True)
        bound = [(each, metric, part) for metric, part in both for each in metric.block.equalities]
        traces, excess = np.zeros((A.shape[1], len(bound))), np.zeros(len(bound))
        for column, (equality, metric, part) in enumerate(bound):
            R = equality.axes @ metric.R
            seen = R.T @ equality.A @ R
            traces[part, column] = metric.entries.vector(seen)
            excess[column] = seen.diagonal() @ metric.level - equality.value
        responses = lapack.dpotrs(factor, traces)[0] if bound else traces

        def direction(mu: float) -> tuple[float, Array]:
            right = np.concatenate([metric.aim(mu) for metric in self._metrics])
            change = lapack.dpotrs(factor, right + self._rows.aim(mu) @ A)[0]
            shifts = excess
            if bound:
                shifts = np.linalg.solve(traces.T @ responses, change @ traces + excess)
                change -= responses @ shifts
            rates = [m.direct(change[p]) for m, p in zip(self._metrics, self._parts, strict=True)]
            return max(self._rows.direct(A @ change), *rates, 1e-9), shifts

        gap = self._gap()
        rate, _ = direction(0.0)
        centring = min(max(self._gap(min(1 / rate, 1.0)) / gap, 0.0), 1.0) ** 2
        rate, shifts = direction(max(centring, 1e-3) * gap / self._degree)
        step = min(1.0, (0.9 + 0.09 * min(1.0, 1 / rate)) / rate)
        for metric in self._metrics:
            metric.move(step)
        self._rows.move(step)
        for (equality, _, _), shift in zip(bound, shifts, strict=True):
            equality.multiplier += step * shift
        return step


def _interior_factor(L: Array, natural: Array, diagonal: bool) -> Array:
    """A square factor of L L' plus a little of the natural metric, so that it is definite."""
    if len(L) == 0:
        return natural
    relative = np.linalg.solve(natural, L)
    N = relative @ relative.T
    values, vectors = (N.diagonal(), np.eye(len(N))) if diagonal else np.linalg.eigh(N)
    return natural @ vectors * np.sqrt(np.abs(values) + _INSIDE * max(values.mean(), 0.1))


class Finish:
    """Where classes overlap, most rows lie deep inside the margin. Near the end those stay settled
    at their cap, and Newton steps take only a band of rows around the kink of the loss."""

    def __init__(self, stages: Stages) -> None:
        self.stages, self.loss = stages, stages.margins.fit.loss
        self.band = _BAND
        self.suspects = np.zeros(0, dtype=np.int64)  # keys that an earlier band wrongly left out

    @property
    def is_possible(self) -> bool:
        """Whether every term has a Newton form."""
        penalties = (frame.penalty for frame in self.stages.frames)
        return margin_cone.supports(self.loss) and all(map(newton_block.supports, penalties))

    def _count(self) -> int:
        stages = self.stages
        capped = int(np.count_nonzero(stages.beta >= self.loss.cap))
        if (
            stages.run.gap > _SETTLED_GAP
            or capped < 2 * self.band
            or stages.margins.comparisons.width > 1
        ):
            return len(stages.keys)
        undecided = int(np.count_nonzero(stages.beta)) - capped
        return min(undecided + int(self.band) + len(self.suspects), len(stages.keys))

    def work(self) -> float:
        sides = [frame.size for frame in self.stages.frames]
        return interior_work(sides, self._count(), self.stages.shape.diagonal)

    def run(self, depth: float) -> None:
        """Solve by Newton steps, and again for as long as rows that were left out turn up."""
        stages = self.stages
        while not stages.run.done and self.work() < np.inf:
            state = stages.factors, stages.beta, stages.objective
            newton, taken = self._prepare(depth)
            missed = self._follow(newton, taken)
            if stages.run.done:
                return
            if taken.all():
                for penalty, witness in zip(stages.penalties, newton.witnesses(), strict=True):
                    penalty.adopt(witness)
                if missed.size == 0:
                    return
                stages.admit(missed)
            else:  # go back, and widen the band
                self.band *= 1.5 if missed.size else 3
                self.suspects = np.union1d(self.suspects, missed)
                stages.factors, stages.beta, stages.objective = state
                stages.admit(np.union1d(stages.keys, missed))

    def _prepare(self, depth: float) -> tuple[InteriorPoint, BoolArray]:
        """The method, and which rows of the working set it takes."""
        stages, loss, count = self.stages, self.loss, self._count()
        working = whole = stages.working
        taken = np.ones(len(stages.keys), dtype=bool)
        if count < len(taken):
            distances = whole.distances(stages.factors)
            shortfall = whole.shortfall(distances)
            curved = np.clip(shortfall, 0, 2 * loss.conjugate(np.ones(1)))  # where the loss bends
            remoteness = np.abs(shortfall - curved) / whole.sizes(distances)
            undecided = (stages.beta > 0) & (stages.beta < loss.cap)
            remoteness[undecided | np.isin(stages.keys, self.suspects)] = -1
            taken[np.argpartition(remoteness, count)[count:]] = False
            working = stages.working_set(stages.keys[taken])
        settled = Settled.of(whole, ~taken & (stages.beta >= loss.cap))
        start = stages.factors if settled.count else stages.best_factors()
        newton = InteriorPoint(stages.framed, working, settled, start, depth)
        return newton, taken

    def _follow(self, newton: InteriorPoint, taken: BoolArray) -> IntArray:
        """Step until the run is done, or rows that were left out matter; return their keys."""
        stages, run = self.stages, self.stages.run
        for gap in newton.iterate():
            run.n_iter += 1
            last = gap <= 0.7 * run.request.tol or not newton.running or run.done
            if not last and (gap > _WATCHED_GAP or newton.steps % _WATCH_EVERY):
                continue
            stages.factors, stages.beta = newton.factors(), stages.beta.copy()
            stages.beta[taken] = newton.beta
            close = stages.judge(stages.factors, stages.beta, newton.witnesses())
            if run.done or stages.is_lost_in_rounding:
                break
            unseen = (stages.objective - stages.rounding - newton.objective) / run.certificate.scale
            if (
                unseen > max(gap, 0.3 * run.request.tol)
                and (missed := self._missed(close, taken)).size
            ):
                return missed
        return np.zeros(0, dtype=np.int64)

    def _missed(self, close: IntArray, taken: BoolArray) -> IntArray:
        """Close rows outside the working set, and those inside that were wrongly settled."""
        stages = self.stages
        slope = self.loss.gradient(
            stages.working.shortfall(stages.working.distances(stages.factors))
        )
        wrong = stages.keys[~taken & (slope != stages.beta)]
        return np.union1d(np.setdiff1d(close, stages.keys, assume_unique=True), wrong)
