"""The first-order stages of the factored method, and the working set that they keep."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers, Witness
from um2l_cvx._base.workers import announce
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.comparisons import Scan
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.solvers.first_order.factor_descent import Iterate, minimise_stage
from um2l_cvx.solvers.first_order.losses import BestThreshold, SmoothLoss, smooth_loss
from um2l_cvx.solvers.first_order.working_set import RowLoss, WorkingSet, gauss_newton_root
from um2l_cvx.solvers.rounds import MethodOfMultipliers

_MAX_ROWS = 2**23  # of those that are not listed anyway
_STEPS, _MAX_STEPS = 10, 100  # that each stage may take beyond the last; in one stage
_FEW_ROWS, _MANY_ROWS = 1000, 200_000  # too few to screen; too many to take a whole margin of
_LEAST_RHO, _LEAST_SHARED_RHO = 0.003, 0.02  # for lone rows, and for rows that choose a metric
LEAST_REACH = 0.02
_LEAST_SLOPE = 1e-9  # the smoothing follows the multipliers' size down to here
#: By which the gradient shrinks in one stage: as a rule, under a Hessian, and at most.
_REDUCTION, _NEWTON_REDUCTION, _DEEPEST = 0.1, 0.02, 3e-3
_TIGHT, _HEAD_START = 1e-5, 4  # a warm solve to this tol skips so many of the first, short stages
_MATCHED, _NEARLY_MATCHED = 2.0, 6.0  # mismatches, in tolerances: rho stays; stages go deep
_NEAR = 0.03  # and from this gap they may also be long
_COMPACT = 1e3  # near distances from the centre, within which points may be summed before pairs
_BLIND = 0.2  # a stage is blind if rows outside the working set cost this share of the gap
TENURE = 3  # stages that a row stays after its multiplier has gone; more as the solve goes on


class Round(NamedTuple):
    factors: list[Array]
    beta: Array
    loss: float  # of its rows, without smoothing
    moves: Array  # of their margins, each for its size


class Stages(Iterate):
    """An iterate with a working set of rows, and their multipliers ``beta``.

    ``method.rho`` is the width of the smoothing, and ``reach`` how far beyond its margin a row may
    lie and still be in the working set. Both are in margins.
    """

    working: WorkingSet
    #: The share of the objective by which the multipliers differ from slopes of the loss. Only this
    #: part of the gap needs a sharper smoothing, which slows the rest. It is kept for LMNN.
    mismatch = math.inf
    step_work = 0.0  # rough seconds for one step of the last stage

    def __init__(self, problem: MarginProblem, run: Run) -> None:
        super().__init__(problem, run)
        comparisons = self.margins.comparisons
        listed = {name: A for name, A in self.given.items() if name != "at"}
        keys, beta, _ = self.margins.unpack(listed)
        self.keys = self.framed.costly(keys) if keys.size else keys
        self.beta = beta[np.searchsorted(keys, self.keys)]
        self.tenure = np.zeros(len(self.keys), dtype=np.int64)  # stages that each row may yet stay
        self.widest = 1.0 if comparisons.listed and comparisons.n_keys < _MANY_ROWS else 0.2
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
        wanted = max(16 * len(comparisons.near_pairs(0)), 4 * self.keys.size, 4000)
        self.limit = min(wanted, _MAX_ROWS)
        with run.request.in_time():
            self.open()
        close = self.judge(self.factors)
        if not run.request.expired():
            self.admit(close)

    def open(self) -> None:
        """Improve the first factors, if there is a way."""

    def close(self) -> None:
        """Tidy the run's multipliers, if they need it."""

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

    def judge(
        self, factors: list[Array], beta: Array | None = None, witnesses: Sequence[Witness] = ()
    ) -> IntArray:
        """Offer a point, with multipliers if there are any; return the rows within its reach."""
        multipliers = None if beta is None else self.multipliers(beta, witnesses)
        with self.run.request.in_time():
            M = self.lift(factors)
        x = self.problem.make_feasible(M.reshape(self.problem.shape))
        self.judged = self.problem.stack(x)
        self.was_repaired = bool(self.margins.n_constraints) and not np.array_equal(M, self.judged)
        self.was_repaired |= any(map(self.margins.fixes_trace, range(len(M))))  # by ``lift``
        score, self.scan = self.run.scan(x, self.reach, *self.scan_options(factors))
        self.objective, self.rounding = score
        if not self.scan.complete and type(self.scan) is Scan:
            self.limit = min(int(1.5 * self.limit), _MAX_ROWS)
        self.run.offer(x, multipliers, objective=self.objective)
        every = self.margins.comparisons.n_keys
        return self.framed.costly(np.arange(every) if self.exhaustive else self.scan.keys)

    def scan_options(self, factors: list[Array]) -> tuple[Any, ...]:
        return (self.limit,)

    def multipliers(self, beta: Array, witnesses: Sequence[Witness]) -> Multipliers | None:
        found = {"alpha": beta, "index": self.keys, **self.lift_witnesses(witnesses)}
        return found if self.rank is None else None

    def working_set(self, keys: IntArray) -> WorkingSet:
        rows = self.margins.comparisons.rows(keys)
        return WorkingSet(rows, self.margins.fit_of(keys), self.points, compact=self.is_compact)

    def admit(self, close: IntArray) -> None:
        """The next working set: the close rows, and those that had a multiplier not long ago."""
        self.tenure = np.where(self.beta > 0, TENURE + self.method.count // 4, self.tenure - 1)
        stay = self.tenure > 0
        keys = np.concatenate([close, self.keys[stay], self._one_of_each_sign])
        keys.sort(kind="stable")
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

    def smoothing(
        self, working: WorkingSet, distances: Array, sizes: Array
    ) -> SmoothLoss | BestThreshold:
        """A row that is alone is smoothed on its own scale, or a few large ones would be stiffer
        than all the rest."""
        fit, group = working.fit, working.rows.group
        is_alone = self.margins.comparisons.width == 1 and sizes.size
        size = sizes if is_alone else sizes.sum() / max(sizes.size, 1)
        typical = np.maximum(size / 3, fit.unit)
        slope = min(2 * float(self.beta.max(initial=0)), 1.0) or 1.0  # small if the margin is hard
        typical /= max(slope, _LEAST_SLOPE)
        loss = smooth_loss(fit.loss, fit, group, self.beta, self.method.rho * typical)
        if fit.signs is None or not sizes.size:
            return loss
        return BestThreshold(loss, fit.signs, fit.threshold(working.shortfall(distances))[0])

    def round(self, working: WorkingSet, curved: bool) -> Round:
        """Minimise the augmented Lagrangian of these rows; if ``curved``, under their Hessian."""
        method, run, fit, tol = self.method, self.run, working.fit, self.run.request.tol
        before = working.distances(self.factors)
        loss = self.smoothing(working, before, sizes := working.sizes(before))
        self.tighten(method.rho, self.objective)
        # Where no multiplier of the loss has to move, a stage that starts near can go all the way.
        reduction = _NEWTON_REDUCTION if curved else _REDUCTION
        if not loss.has_centre and (curved or self.is_warm):
            reduction = min(max(0.1 * tol / min(run.gap, 1), _DEEPEST), reduction)
        method.steps, method.reduction = _STEPS * (1 + _HEAD_START * self.is_warm), reduction
        if self.mismatch < _NEARLY_MATCHED * tol:
            needed = max(0.3 * tol / max(min(run.gap, self.unsettled), tol), _NEWTON_REDUCTION)
            method.reduction = min(reduction, needed)
            method.steps = _MAX_STEPS if min(run.gap, self.unsettled) < _NEAR else method.steps
        term = RowLoss(working, loss)
        root = partial(gauss_newton_root, term, self.penalties) if curved else None
        factors = minimise_stage(self, term, method, root)
        self.taken += method.taken + 10
        after = working.distances(factors)
        shortfall = working.shortfall(after)
        beta, exact = loss(shortfall)[1], working.loss(shortfall, shift=True)
        if not self.margins.comparisons.listed:
            tangent = fit.gain(beta) - float(fit.weigh(beta) @ (fit.margin - shortfall))
            self.mismatch = fit.scale * (exact - tangent) / (self.objective or 1.0)
        exact += working.settled.loss(factors[0]) if working.settled else 0.0
        return Round(factors, beta, exact, working.matrix @ (after - before) / sizes)

    def advance(self, found: Round, matched: float = _MATCHED) -> None:
        self.beta = found.beta
        self.accept(found.factors)
        self.method.adapt(may_narrow=self.mismatch > matched * self.run.request.tol)

    def descend(self, curved: bool) -> Round:
        return self.round(self.working, curved)

    def judge_round(self, found: Round) -> IntArray:
        return self.judge(found.factors, found.beta, self.witnesses(found.factors))

    def retreat(
        self, start: list[Array], previous: float, found: Round, close: IntArray
    ) -> IntArray:
        """Try again from the same point, with the close rows in sight."""
        self.factors, self.objective, self.rounding = start, previous, 0.0
        return close

    def stage(self, curved: bool = False) -> float:
        """Descend, and judge the result on every row. Returns the work, in rough seconds."""
        working, fit, run, previous = self.working, self.working.fit, self.run, self.objective
        announce("descending")
        self.taken, start = 0, self.factors
        found = self.descend(curved)
        if working.settled and run.gap <= run.request.tol:
            return 0.0
        spread = float(np.sqrt(np.mean(found.moves**2))) if found.moves.size else 1.0
        reach = self.widening * max(3 * spread, min(run.gap, self.unsettled, 1), LEAST_REACH)
        self.reach = min(reach, self.widest)
        close, factors, seen = self.judge_round(found), found.factors, found.loss
        if self.was_repaired and not working.settled:  # so measure these rows where it was scored
            margins = working.rows.margins(self.margins.points, self.judged)
            seen = working.loss(fit.margin - margins, shift=True)
        unseen = fit.scale * (self.scan.most - seen) - self.rounding
        blind = unseen > _BLIND * min(run.gap, self.unsettled, 1) * previous
        if blind and not (working.settled and self.objective < previous):
            # The stage gained at the cost of rows that it could not see.
            self.widening = min(2 * self.widening, 1e3)
            self.tenure = np.maximum(self.tenure, TENURE + 1)
        else:
            self.widening = max(0.8 * self.widening, 1.0)
        if blind and self.objective > previous:
            close = self.retreat(start, previous, found, close)
        elif working.settled:  # its rounds have moved the multipliers
            self.factors, self.beta = factors, found.beta
        else:
            self.advance(found)
        if not run.done:
            self.admit(close)
        flops = sum(L.size * len(p) for L, p in zip(factors, working.rows.pairs, strict=True))
        self.step_work = 4e-5 * (1 + len(factors)) + 2e-10 * flops + 2e-8 * len(found.beta)
        return self.taken * self.step_work
