"""The first-order stages of the factored method, and the working set that they keep."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._base.workers import Alarm, announce
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.impostors import AllImpostors
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.solvers.first_order.all_pairs_descent import roam
from um2l_cvx.solvers.first_order.factor_descent import Iterate, Scaled, minimise_stage
from um2l_cvx.solvers.first_order.initialisation import nearest_impostor_rows, opening
from um2l_cvx.solvers.first_order.losses import BestThreshold, SmoothLoss, smooth_loss
from um2l_cvx.solvers.first_order.multipliers import MethodOfMultipliers
from um2l_cvx.solvers.first_order.penalties import SmoothPenalty
from um2l_cvx.solvers.first_order.working_set import RowLoss, WorkingSet

# Tuning. None of it can affect validity, since the run judges every point on every row.
_MAX_ROWS = 2**23  # of those that are not listed anyway
_STEPS, _MAX_STEPS = 10, 100  # that each stage may take beyond the last; in one stage
_FEW_ROWS, _MANY_ROWS = 1000, 200_000  # too few to screen; too many to take a whole margin of
_LEAST_RHO, _LEAST_SHARED_RHO = 0.003, 0.02  # for lone rows, and for rows that choose a metric
_LEAST_REACH = 0.02
_LEAST_SLOPE = 1e-9  # the smoothing follows the multipliers' size down to here
#: By which the gradient shrinks in one stage: as a rule, under a Hessian, and at most.
_REDUCTION, _NEWTON_REDUCTION, _DEEPEST = 0.1, 0.02, 3e-3
_TIGHT, _HEAD_START = 1e-5, 4  # a warm solve to this tol skips so many of the first, short stages
_SPARSE = 0.02  # with fewer rows than this for each point, the classes count as far apart
_OPENING_RHO, _OPENING_REACH = 0.16, 0.15  # after a start that was chosen with care
_MATCHED, _NEARLY_MATCHED = 2.0, 6.0  # mismatches, in tolerances: rho stays; stages go deep
_WIDE = 48  # columns from which LMNN first descends without a working set
_BOUND_EVERY = 3  # stages, among so many columns, while the gap cannot close
_COMPACT = 1e3  # near distances from the centre, within which points may be summed before pairs
_BLIND = 0.2  # a stage is blind if rows outside the working set cost this share of the gap
_TENURE = 3  # stages that a row stays after its multiplier has gone; more as the solve goes on

HessianRoot = Callable[[RowLoss, list[SmoothPenalty], list[Scaled]], Array | None]


class Stages(Iterate):
    """An iterate with a working set of rows, and their multipliers ``beta``.

    ``method.rho`` is the width of the smoothing, and ``reach`` how far beyond its margin a row may
    lie and still be in the working set. Both are in margins.
    """

    working: WorkingSet
    is_opened = is_wide = False  # whether the start was chosen with care; and among many columns
    #: The share of the objective by which the multipliers differ from slopes of the loss. Only this
    #: part of the gap needs a sharper smoothing, which slows the rest. It is kept once opened.
    mismatch = math.inf
    step_work = 0.0  # rough seconds for one step of the last stage

    def __init__(self, problem: MarginProblem, run: Run) -> None:
        super().__init__(problem, run)
        comparisons = self.margins.comparisons
        keys, beta, _ = self.margins.unpack(self.given)
        self.keys = self.framed.costly(keys) if keys.size else keys
        self.beta = beta[np.searchsorted(keys, self.keys)]
        self.tenure = np.zeros(len(self.keys), dtype=np.int64)  # stages that each row may yet stay
        self.widest = 1.0 if comparisons.listed and comparisons.n_keys < _MANY_ROWS else 0.3
        rho, self.reach = (0.1, 0.2) if self.keys.size else (1.0, self.widest)
        self.method = MethodOfMultipliers(
            run,
            steps=_STEPS,
            more_steps=_STEPS,
            most_steps=_MAX_STEPS,
            rho=rho,
            least_rho=_LEAST_RHO if comparisons.width == 1 else _LEAST_SHARED_RHO,
            narrowing=0.4,
            widening=2.0,
        )
        self.exhaustive = comparisons.listed and comparisons.n_keys <= _FEW_ROWS
        self.unsettled = 1.0  # stands in for the gap where there is no bound
        self.is_warm = bool(self.keys.size) and run.request.tol <= _TIGHT
        self.widening = 1.0  # of the reach, after blind stages
        wanted = max(8 * len(comparisons.near_pairs(0)), 2 * self.keys.size, 2000)
        self.limit = min(wanted, _MAX_ROWS)
        if isinstance(comparisons, AllImpostors) and not math.isfinite(run.objective):
            with run.request.in_time():
                self._open(comparisons)
        close = self.judge(self.factors)
        if run.request.expired():
            return
        self.admit(close)
        if self.is_wide:  # that descent has done the work of a first stage
            distances = self.working.distances(self.factors)
            loss = self._smoothing(distances, self.working.sizes(distances))
            self.beta = loss(self.working.shortfall(distances))[1]
        if isinstance(comparisons, AllImpostors) and len(self.keys) < _SPARSE * comparisons.n:
            mapped = self.margins.points.centred @ (self.frames[0].basis @ self.factors[0])
            seeds = self.framed.costly(nearest_impostor_rows(comparisons, mapped))
            self.admit(np.union1d(self.keys, seeds))
            self.tenure[:] = 2 * _TENURE
            self.widest = self.reach = _LEAST_REACH

    @cached_property
    def is_compact(self) -> bool:
        both = zip(self.points, self.natural, strict=True)
        return all(
            basis is None and np.abs(X @ L).max(initial=0) < _COMPACT for (X, basis), L in both
        )

    @cached_property
    def _one_of_each_sign(self) -> IntArray:
        """A working set with only one kind of pair would have no best threshold."""
        if (signs := self.margins.fit.signs) is None:
            return np.zeros(0, dtype=np.int64)
        keys = self.framed.costly(np.arange(len(signs)))
        return keys[np.unique(signs[keys], return_index=True)[1]]

    def _open(self, source: AllImpostors) -> None:
        """Find a good first point for LMNN, at which few pairs are inside the margin."""
        margins, (penalty,), d = self.margins, self.penalties, self.frames[0].size
        is_bound = margins.constraints(0) or self.shape.rank is not None
        is_odd = margins.has_free_directions or self.points[0].basis is not None
        if is_bound or is_odd or not (d and margins.fit.margin) or Alarm().rings():
            return
        announce("choosing a start")
        X, fit, diagonal = self.points[0].X, margins.fit, self.shape.diagonal
        self.factors = [
            opening(X, self.natural[0], source, fit, lambda L: penalty(L)[0], diagonal=diagonal)
        ]
        self.method.rho, self.is_opened = _OPENING_RHO, True
        if d >= _WIDE and not diagonal and self.is_compact:
            self.method.rho = roam(self, source)
            self.reach, self.is_wide = _OPENING_REACH, True

    def judge(
        self, factors: list[Array], beta: Array | None = None, witnesses: Sequence[Witness] = ()
    ) -> IntArray:
        """Offer a point, with multipliers if there are any; return the rows within its reach."""
        with self.run.request.in_time():
            M = self.lift(factors)
        x = self.problem.make_feasible(M.reshape(self.problem.shape))
        self.judged = self.problem.stack(x)
        self.was_repaired = bool(self.margins.n_constraints) and not np.array_equal(M, self.judged)
        self.was_repaired |= any(map(self.margins.fixes_trace, range(len(M))))  # by ``lift``
        score, scan = self.run.scan(x, self.reach, self.limit)
        self.loss, (self.objective, self.rounding) = scan.most, score
        if not scan.complete:
            self.limit = min(int(1.5 * self.limit), _MAX_ROWS)
        multipliers = None
        if beta is not None and self.shape.rank is None and self._has_time_to_bound(beta):
            multipliers = {"alpha": beta, "index": self.keys, **self.lift_witnesses(witnesses)}
        self.run.offer(x, multipliers, objective=self.objective)
        every = self.margins.comparisons.n_keys
        return self.framed.costly(np.arange(every) if self.exhaustive else scan.keys)

    def _has_time_to_bound(self, beta: Array) -> bool:
        """With all impostors a bound may sum millions of pairs, and nothing can cut that short."""
        if self.margins.comparisons.listed:
            return True
        seconds = np.count_nonzero(beta) * (4e-7 + 5e-11 * self.margins.points.d**2)
        return self.run.request.has_time_for(float(seconds))

    def working_set(self, keys: IntArray) -> WorkingSet:
        rows = self.margins.comparisons.rows(keys)
        return WorkingSet(rows, self.margins.fit_of(keys), self.points, compact=self.is_compact)

    def admit(self, close: IntArray) -> None:
        """The next working set: the close rows, and those that had a multiplier not long ago."""
        self.tenure = np.where(self.beta > 0, _TENURE + self.method.count // 4, self.tenure - 1)
        stay = self.tenure > 0
        keys = np.sort(
            np.concatenate([close, self.keys[stay], self._one_of_each_sign]), kind="stable"
        )
        keys = keys[np.diff(keys, prepend=-1) != 0]
        if self.method.count and 0.8 * len(self.keys) < len(keys) <= len(self.keys):
            position = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            if np.array_equal(self.keys[position], keys):
                return  # nothing new, and too little to drop to be worth a rebuild
        beta, tenure = np.zeros(len(keys)), np.zeros(len(keys), dtype=np.int64)
        position = np.searchsorted(keys, self.keys[stay])
        beta[position], tenure[position] = self.beta[stay], self.tenure[stay]
        self.keys, self.beta, self.tenure = keys, beta, tenure
        self.working = self.working_set(keys)

    @property
    def is_lost_in_rounding(self) -> bool:
        """Whether the rounding allowance alone exceeds the tolerance, and is most of the gap."""
        share = self.rounding / (2 * self.run.certificate.scale)
        if self.objective <= min(self.rounding, self.run.objective):  # it may be 0, for all we see
            return True
        near_best = self.objective - self.rounding <= self.run.objective
        return near_best and share > 2 * self.run.request.tol and self.run.gap < min(8 * share, 0.5)

    def _smoothing(self, distances: Array, sizes: Array) -> SmoothLoss | BestThreshold:
        fit, group = self.working.fit, self.working.rows.group
        typical = max(float(sizes.mean()) / 3, fit.unit) if sizes.size else fit.unit
        slope = min(2 * float(self.beta.max(initial=0)), 1.0) or 1.0  # small if the margin is hard
        typical /= max(slope, _LEAST_SLOPE)
        loss = smooth_loss(fit.loss, fit, group, self.beta, self.method.rho * typical)
        if fit.signs is None or not sizes.size:
            return loss
        return BestThreshold(loss, fit.signs, fit.threshold(self.working.shortfall(distances))[0])

    def _is_bound_due(self, shortfall: Array, beta: Array) -> bool:
        """Measure the mismatch. Among many columns a bound costs as much as the stage did."""
        if not self.is_opened:
            return True
        fit, run = self.working.fit, self.run
        tangent = fit.gain(beta) - float(fit.weigh(beta) @ (fit.margin - shortfall))
        self.mismatch = fit.scale * (self.working.loss(shortfall) - tangent) / self.objective
        may_close = self.mismatch < run.request.tol or self.method.count % _BOUND_EVERY == 1
        is_due = may_close or run.done or not self.is_wide
        self.unsettled = 1.0 if is_due else 10 * self.mismatch
        return bool(is_due)

    def stage(self, hessian_root: HessianRoot | None = None) -> float:
        """One round of the augmented Lagrangian. Returns its work, in rough seconds."""
        working, fit, run, previous = self.working, self.working.fit, self.run, self.objective
        method = self.method
        announce("descending")
        before = working.distances(self.factors)
        sizes = working.sizes(before)
        loss = self._smoothing(before, sizes)
        self.tighten(method.rho, self.objective)
        # Where no multiplier of the loss has to move, a stage that starts near can go all the way.
        reduction = _NEWTON_REDUCTION if hessian_root else _REDUCTION
        if not loss.has_centre and (hessian_root or self.is_warm):
            reduction = min(max(0.1 * run.request.tol / min(run.gap, 1), _DEEPEST), reduction)
        method.steps, method.reduction = _STEPS * (1 + _HEAD_START * self.is_warm), reduction
        if self.mismatch < _NEARLY_MATCHED * run.request.tol:
            method.steps, method.reduction = _MAX_STEPS, min(reduction, _NEWTON_REDUCTION)
        term = RowLoss(working, loss)
        root = partial(hessian_root, term, self.penalties) if hessian_root else None
        factors = minimise_stage(self, term, method, root)

        after = working.distances(factors)
        shortfall = working.shortfall(after)
        moves = working.matrix @ (after - before) / sizes
        spread = float(np.sqrt(np.mean(moves**2))) if moves.size else 1.0
        beta = loss(shortfall)[1]
        is_due = self._is_bound_due(shortfall, beta)
        reach = self.widening * max(3 * spread, min(run.gap, self.unsettled, 1), _LEAST_REACH)
        self.reach = min(reach, self.widest)
        close = self.judge(factors, beta if is_due else None, self.witnesses(factors))

        if self.was_repaired:  # the score is that of a nearby point, so measure these rows there
            shortfall = fit.margin - working.rows.margins(self.margins.points, self.judged)
        seen = working.loss(fit.shifted(shortfall)) if shortfall.size else 0.0
        unseen = fit.scale * (self.loss - seen) - self.rounding
        blind = unseen > _BLIND * min(run.gap, self.unsettled, 1) * previous
        if blind:  # the stage gained at the cost of rows that it could not see
            self.widening = min(2 * self.widening, 1e3)
            self.tenure = np.maximum(self.tenure, _TENURE + 1)
        else:
            self.widening = max(0.8 * self.widening, 1.0)
        if blind and self.objective > previous:
            self.objective = previous  # try again from the same point, with those rows in sight
        else:
            self.beta = beta
            self.accept(factors)
            method.adapt(may_narrow=self.mismatch > _MATCHED * run.request.tol)
        if not run.done:
            self.admit(close)
        flops = sum(L.size * len(p) for L, p in zip(factors, working.rows.pairs, strict=True))
        self.step_work = 4e-5 * (1 + len(factors)) + 2e-10 * flops + 2e-8 * len(sizes)
        return (method.taken + 10) * self.step_work
