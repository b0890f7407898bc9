"""The fast solver for UM²L, LMNN and GNMDS: an augmented Lagrangian on factors M = L L'.

Each stage minimises a smoothed objective over the rows that matter, moves the multipliers, and then
judges the result on every row. When the last digits come slowly and the matrices are small, Newton
steps finish the job.
"""

from collections.abc import Sequence

import numpy as np

from um2l_cvx._run import Run
from um2l_cvx._typing import Array, IntArray
from um2l_cvx.fast._crowded import is_crowded, solve_crowded
from um2l_cvx.fast._dispatch import solve_fast
from um2l_cvx.fast._interior import InteriorPoint, interior_work
from um2l_cvx.fast._iterate import Iterate, Progress
from um2l_cvx.fast._smoothing import SmoothLoss
from um2l_cvx.fast._stage import descend
from um2l_cvx.fast._working_set import RowLoss, WorkingSet
from um2l_cvx.problems._margins import MarginProblem

_MAX_ROWS = 2**23
T = dict(
    red=0.1,
    it=100,
    it0=10,
    shrink=0.5,
    rmin=0.01,
    ski=0.5,
    reach=0.3,
    rho=1.0,
    log=False,
    prho=0.01,
    mv=3,
    gr=1,
    bl=0.2,
    wide=5,
)


@solve_fast.register
def solve_margins(problem: MarginProblem, run: Run) -> None:
    if run.request.init is not None:
        run.offer(run.request.init, run.request.multipliers)
    if run.done:
        return
    if is_crowded(problem._margins):
        solve_crowded(Iterate(problem, run))
        return
    search, progress = _Search(problem, run), Progress(run)
    work, finishes = 0.0, 0
    while progress.continues():
        work += search.stage()
        # Switch once the stages have cost about as much as a finish would, or have stalled.
        price = search.finish_work()
        if finishes < 3 and (work >= T["ski"] * 8**finishes * price or progress.nearly_stalled):
            search.finish()
            finishes += 1


class _Search(Iterate):
    """An iterate with a working set of rows, and their multipliers ``beta``."""

    def __init__(self, problem: MarginProblem, run: Run) -> None:
        super().__init__(problem, run)
        comparisons = self.margins.comparisons
        self.keys, self.beta, _ = self.margins.unpack(self.given)
        self.widest = T["wide"] if comparisons.n_keys < 2e5 and comparisons.listed else T["reach"]
        self.rho, self.reach = (0.1, 0.2) if self.keys.size else (T["rho"], self.widest)
        self.caution = 1.0
        self.limit = max(8 * len(comparisons.near_pairs(0)), 2 * self.keys.size, 2000)
        self.working: WorkingSet | None = None
        self.tenure = np.zeros(len(self.keys), dtype=np.int64)
        self.stages = 0
        self._admit(self._judge(self.factors))

    def _judge(
        self,
        factors: list[Array],
        beta: Array | None = None,
        witnesses: Sequence[Array | None] = (),
    ) -> IntArray:
        """Offer a point, with the multipliers if there are witnesses; return its close rows."""
        M = self.lift(factors)
        scan = self.margins.scan(M, self.reach, self.limit)
        self.loss, self.objective = scan.loss, self.margins.value(M, scan)
        if not scan.complete:
            self.limit = min(int(1.5 * self.limit), _MAX_ROWS)
        multipliers = None
        if beta is not None:
            multipliers = {"alpha": beta, "index": self.keys, **self.lift_witnesses(witnesses)}
        self.run.offer(M.reshape(self.problem.shape), multipliers, objective=self.objective)
        return self.margins.costly(scan.keys)

    def _admit(self, close: IntArray) -> None:
        """The next working set: the close rows, and those that had a multiplier not long ago."""
        self.tenure = np.where(self.beta > 0, 3 + self.stages // 4, self.tenure - 1)
        stay = self.tenure > 0
        keys = np.sort(np.concatenate([close, self.keys[stay]]), kind="stable")
        keys = keys[np.diff(keys, prepend=-1) != 0]
        if self.working is not None and 0.8 * len(self.keys) < len(keys) <= len(self.keys):
            position = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            if np.array_equal(self.keys[position], keys):
                return
        beta, tenure = np.zeros(len(keys)), np.zeros(len(keys), dtype=np.int64)
        position = np.searchsorted(keys, self.keys[stay])
        beta[position], tenure[position] = self.beta[stay], self.tenure[stay]
        self.keys, self.beta, self.tenure = keys, beta, tenure
        self.working = WorkingSet(self.margins.comparisons.rows(keys), self.points)

    def stage(self) -> float:
        """One round of the augmented Lagrangian. Returns its work, in rough seconds."""
        working, run = self.working, self.run
        assert working is not None
        before = working.distances(self.factors)
        unit = working.sizes(before)
        typical = max(float(unit.mean()) / 3, 1.0) if unit.size else 1.0
        loss = SmoothLoss(self.margins.loss, working.rows.group, self.beta, self.rho * typical)
        self.tighten(self.rho, self.objective)
        allowed = run.iterations_left(min(T["it0"] * (self.stages + 1), T["it"]))
        factors, steps = descend(
            RowLoss(working, loss, self.margins.weight),
            self.penalties,
            self.factors,
            max_iter=allowed,
            reduction=T["red"],
            stop=run.request.expired,
        )
        run.n_iter += max(steps, 1)
        self.stages += 1

        after = working.distances(factors)
        shortfall = 1 - working.matrix @ after
        moves = (working.matrix @ (after - before)) / unit
        spread = float(np.sqrt(np.mean(moves**2))) if moves.size else 1.0
        self.reach = min(
            self.caution * max(T["mv"] * spread, T["gr"] * min(run.gap, 1), 0.02), self.widest
        )
        beta, previous = loss(shortfall)[1], self.objective
        close = self._judge(factors, beta, self.witnesses(factors))
        unseen = self.loss - working.loss(self.margins.loss, shortfall)
        blind = self.margins.weight * unseen > T["bl"] * min(run.gap, 1) * previous
        if T["log"]:
            print(
                f"{self.stages} it {steps} rows {len(self.keys)} act {(beta > 0).sum()} in {((beta > 0) & (beta < 1)).sum()} rank {[L.shape[1] for L in factors]} rho {self.rho:.3f} reach {self.reach:.2f} f {self.objective:.8g} lo {run.bound:.8g} gap {run.gap:.1e} t {run._history[-1].elapsed:.3f} {blind}"
            )
        if blind:  # the stage exploited rows that it could not see
            self.caution = min(2 * self.caution, 1e3)
            self.tenure[:] = np.maximum(self.tenure, 4)
        if blind and self.objective > previous:
            self.objective = previous
        else:
            self.beta = beta
            self.accept(factors)
            if steps < allowed:
                self.rho = max(T["shrink"] * self.rho, T["rmin"])
        if not run.done:
            self._admit(close)
        flops = sum(L.size * len(p) for L, p in zip(factors, working.rows.pairs, strict=True))
        return (steps + 10) * (4e-5 * (1 + len(factors)) + 2e-10 * flops + 2e-8 * len(unit))

    def finish_work(self) -> float:
        return interior_work([frame.size for frame in self.frames], len(self.keys))

    def finish(self) -> None:
        """Solve the working set by Newton steps, and again for as long as other rows turn up."""
        run = self.run
        while not run.done and self.finish_work() < np.inf:
            assert self.working is not None
            newton = InteriorPoint(self.margins, self.working, self.factors, self.natural)
            solved, missed = self.keys, np.zeros(0, dtype=np.int64)
            for gap in newton.iterate():
                run.n_iter += 1
                if gap > 0.7 * run.request.tol and newton.running and not run.done:
                    if gap > 1e-2 or newton.steps % 3:
                        continue
                self.factors, self.beta = newton.factors(), newton.beta
                close = self._judge(self.factors, self.beta, newton.witnesses())
                if T["log"]:
                    print(
                        f"  newton {newton.steps} rows {len(solved)} own {gap:.1e} f {self.objective:.8g} gap {run.gap:.1e} t {run._history[-1].elapsed:.3f}"
                    )
                unseen = self.objective - newton.objective
                if unseen > max(gap, 0.3 * run.request.tol) * run.certificate.scale:
                    missed = np.setdiff1d(close, solved, assume_unique=True)
                if run.done or missed.size:
                    break
            for penalty, U in zip(self.penalties, newton.witnesses(), strict=True):
                if U is not None:
                    penalty.adopt(U)
            if run.done or missed.size == 0:
                return
            self._admit(missed)
