"""The stages for LMNN with all its impostors, where a scan is dear and rows may number millions.

Among very many rows a scan returns their sum at their present slopes, and a sample. The sum gives
the exact gradient, and the sample how it changes.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._base.workers import Alarm, announce
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.impostors import AllImpostors, Fold
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.solvers.first_order.all_pairs_descent import descend_on_all_pairs
from um2l_cvx.solvers.first_order.initialisation import nearest_impostor_rows, opening
from um2l_cvx.solvers.first_order.stages import LEAST_REACH, TENURE, Round, Stages
from um2l_cvx.solvers.first_order.working_set import Astray

_OPENING_RHO, _OPENING_REACH = 0.16, 0.15  # after a start that was chosen with care
_WIDE = 48  # columns from which the first descent does without a working set
_SPARSE = 0.02  # with fewer rows than this for each point, the classes count as far apart
_DEAR_ROWS, _SMALL_GAIN = 10_000, 0.03  # a bound on so many rows waits for a gain this small
#: A sample has at least so many rows, so many for each unknown, and this share of them all.
_SAMPLE, _EACH_UNKNOWN, _SHARE, _MAX_SAMPLE = 15_000, 80, 0.02, 2**19
_FOLDS = 12  # times a sample's rows, from which folding pays
_LATE = 30  # tolerances in a small gap, from which a thin sample serves the last digits
_ROUNDS, _GAIN = 4, 0.03  # on one sample, while each adds this share to the gain
_HALVINGS, _OVERSHOOT = 3, 1.5  # of a sample's step; another is halved if it costs this much more
_BOLD = 0.25  # a step that promises this gain is halved unseen, since a bad point is slow to scan
_MOST_LISTED = 2**22  # rows up to which a solution lists its multipliers


class ImpostorStages(Stages):
    fold: Fold | None = None  # of which the working set is a sample, at the metric ``at``
    is_late = False

    def __init__(self, problem: MarginProblem, run: Run) -> None:
        source = problem.margins.comparisons
        assert isinstance(source, AllImpostors)
        self.source, self.growth, self.is_wide = source, 1.0, False
        self.count = min(12.0 * len(source.targets), source.n_keys / 20)  # of the rows that matter
        super().__init__(problem, run)
        if run.request.expired():
            return
        if not (self.scan.complete or self.fold):  # without its rows at the kink, a step collapses
            self.limit *= 2
            self.admit(self.judge(self.factors))
        if self.is_wide and not self.fold:  # that descent has done the work of a first stage
            distances = self.working.distances(self.factors)
            loss = self.smoothing(self.working, distances, self.working.sizes(distances))
            self.beta = loss(self.working.shortfall(distances))[1]
        if len(self.keys) < _SPARSE * source.n:
            mapped = self.margins.points.centred @ (self.frames[0].basis @ self.factors[0])
            seeds = self.framed.costly(nearest_impostor_rows(source, mapped))
            self.admit(np.union1d(self.keys, seeds))
            self.tenure[:] = 2 * TENURE
            self.widest = self.reach = LEAST_REACH

    def open(self) -> None:
        """Find a good first point, at which few pairs are inside the margin."""
        margins, (penalty,), d = self.margins, self.penalties, self.frames[0].size
        is_bound = margins.constraints(0) or self.rank is not None
        is_odd = self.points[0].basis is not None or not (d and margins.fit.margin)
        if is_bound or is_odd or math.isfinite(self.run.objective) or Alarm().rings():
            return
        announce("choosing a start")
        X, diagonal = self.points[0].X, self.diagonal
        plain = self.natural[0], self.framed.factor(0, np.eye(margins.points.d))
        self.factors = [opening(X, plain, margins, lambda L: penalty(L)[0])]
        self.method.rho = _OPENING_RHO
        if d >= _WIDE and self.is_compact and not (diagonal or margins.has_free_directions):
            self.method.rho = descend_on_all_pairs(self, self.source)
            self.reach, self.is_wide = _OPENING_REACH, True

    def scan_options(self, factors: list[Array]) -> tuple[Any, ...]:
        unknowns = len(factors[0]) * (1 if self.diagonal else factors[0].shape[1] + 1)
        is_late = _LATE * self.run.request.tol < self.run.gap < _SMALL_GAIN / 3
        self.is_late = self.is_late or is_late
        least = max(_SAMPLE / (4 if self.is_late else 1), _EACH_UNKNOWN * unknowns)
        size = int(self.growth * max(least, min(_SHARE * self.count, _MAX_SAMPLE)))
        times = 6 if self.fold or self.is_late else _FOLDS
        pays = self.count > max(min(times, _FOLDS) * least, 2 * size)
        if pays and self.margins.can_fold and not self.frames[0].is_partial:
            return size, self.keys[:0]
        return (self.limit,)

    def admit(self, close: IntArray) -> None:
        """``working`` has each row of a sample once, and so gives multipliers. In ``sample`` a row
        also stands for those like it, which gives better steps. Both have the fold's gradient."""
        fold, was_folded = self.scan, self.fold is not None
        self.count = len(fold.keys) if fold.complete else 2 * max(fold.n_inside, len(fold.keys))
        if not isinstance(fold, Fold) or fold.complete:
            self.fold = None
            super().admit(close)
            if was_folded and self.working.settled:
                self.working = self.working_set(self.keys)
            return
        self.fold, self.at, keys = fold, self.judged[0], self.framed.costly(fold.keys)
        place = fold.keys.searchsorted(keys)
        slopes, chances, beta = fold.slopes[place], fold.chances[place], fold.slopes[place]
        _, old, new = np.intersect1d(self.keys, keys, assume_unique=True, return_indices=True)
        beta[new] = np.where(chances[new] == 1, self.beta[old], beta[new])
        self.keys, self.beta, self.tenure = keys, beta, np.zeros(len(keys), dtype=np.int64)
        axes = self.frames[0].basis  # the bound's own coordinates, if it has any
        S = axes.T @ fold.S @ axes if self.margins.basis(0) is None else fold.S
        self.working = self.working_set(keys)
        self.sample = self.working.reweighted(1 / chances)
        for each in self.working, self.sample:
            each.settle(int(self.count), fold.gain, S, slopes)

    def multipliers(self, beta: Array, witnesses: Any) -> Multipliers | None:
        """None if the bound would sum more pairs than there is time for."""
        seconds = np.count_nonzero(beta) * (4e-7 + 5e-11 * self.margins.points.d**2)
        found = super().multipliers(beta, witnesses)
        if found is None or not self.run.request.has_time_for(float(seconds)):
            return None
        return {**found, "at": self.at, "rest": np.ones(())} if self.fold else found

    def descend(self, curved: bool) -> Round:
        """A scan that folds costs as much as several rounds. They go on until they gain little,
        and if they have gained little in all, the working set is tried for a bound."""
        if not self.fold:
            return super().descend(curved)
        run, tol, level, moves = self.run, self.run.request.tol, self.objective, np.zeros(())
        start = self.factors
        for _ in range(_ROUNDS):
            try:
                found = self.round(self.sample, curved)
            except Astray:  # the sample alone is less accurate, but has a minimum
                self.sample.settled = None
                found = self.round(self.sample, curved)
            self.advance(found, 0.1)
            penalty = self.frames[0].penalty.value(found.factors[0] @ found.factors[0].T)
            last, level = level, self.margins.fit.scale * found.loss + penalty
            moves, self.unsettled = moves + found.moves, abs(1 - level / self.objective)
            change = max(abs(last - level) / self.objective, self.mismatch)
            if run.done or change < max(_GAIN * self.unsettled, 0.1 * tol):
                break
        with suppress(Astray):
            for _ in range(_ROUNDS * (self.unsettled < tol and self.rank is None)):
                gap, dual = run.gap, self.round(self.working, curved)
                run.offer(None, self.multipliers(dual.beta, self.witnesses(dual.factors)))
                self.advance(dual, 0.1)
                if run.done or run.gap > 0.7 * gap:
                    break
        is_bold = self.unsettled > _BOLD and self.rank is None
        factors = self._halfway(start, found.factors) if is_bold else found.factors
        return found._replace(factors=factors, moves=moves)

    def _halfway(self, start: list[Array], end: list[Array]) -> list[Array]:
        """There, no distance has fallen by more than half."""
        return [self.framed.factor(0, (self.lift(start) + self.lift(end))[0] / 2)]

    def judge_round(self, found: Round) -> IntArray:
        """A bound can cost as much as the stage did, and is of no use while stages gain much."""
        if len(self.keys) < _DEAR_ROWS:
            return super().judge_round(found)
        run, previous, gap = self.run, self.objective, self.run.gap
        close, gain = self.judge(found.factors), abs(1 - self.objective / previous)
        is_due = run.gap > run.request.tol and (gain < _SMALL_GAIN or run.done)
        if is_due:
            run.offer(None, self.multipliers(found.beta, self.witnesses(found.factors)))
            if self.fold and gain < run.request.tol and run.gap > 0.7 * gap:
                self.growth *= 2  # as where many rows tie at the kink
        self.unsettled = min(self.unsettled, gain) if self.fold else 1.0 if is_due else gain
        return close

    def retreat(
        self, start: list[Array], previous: float, found: Round, close: IntArray
    ) -> IntArray:
        """Shorten the step. Far out, the rows that cost most say little."""
        run, factors, may_halve = self.run, found.factors, self.rank is None
        for count in range(_HALVINGS if self.fold else self.objective > _OVERSHOOT * previous):
            if run.done or not may_halve:
                break
            factors = self._halfway(start, factors)
            close = self.judge(factors)
            if self.objective < previous:
                self.factors, self.growth = factors, self.growth * (1.5 if count else 1.2)
                return close
        self.growth *= 2 if self.fold else 1
        return super().retreat(start, previous, found, close)

    def close(self) -> None:
        """List the best multipliers, if they are folded and few enough."""
        run, margins = self.run, self.margins
        if "at" in run.multipliers and self.count <= _MOST_LISTED and not run.request.expired():
            keys, alpha, _ = margins.unpack(run.multipliers)
            run.multipliers = margins.pack(keys, alpha, margins.witnesses(run.multipliers))
