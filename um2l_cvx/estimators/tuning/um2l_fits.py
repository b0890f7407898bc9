"""One fit of UM²L at one setting of the search: its problem, and where it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, muted
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array
from um2l_cvx._solve import make_request, solve
from um2l_cvx.estimators.tuning.search import FOLD_TOL, Deadline, Setting
from um2l_cvx.estimators.tuning.task import Ruler, Task, never_zero
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, ClassKappa, Kappa
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.outer.annealing import anneal

_SEVERAL_TOL, _ROUNDS = 5e-2, 1  # of a rough fit of several metrics


@dataclass(frozen=True, eq=False)
class UM2LFits:
    kappa: str | Kappa | ClassKappa
    loss: str | Loss
    n_impostors: int
    seed: int

    @property
    def sides(self) -> Kappa:
        """How a pair's distances combine. A ruler leaves a class's pairs only their own metric."""
        if isinstance(self.kappa, ClassKappa):
            return NAMED_KAPPAS["ads"]
        return NAMED_KAPPAS[self.kappa] if isinstance(self.kappa, str) else self.kappa

    @property
    def is_convex(self) -> bool:
        return self.sides.near != "min" and self.sides.far != "max"

    def pose(self, task: Task, setting: Setting, ruler: Ruler | str) -> UM2LProblem:
        listed = task.triplets(setting.get("n_neighbors", 0), self.n_impostors, ruler)
        one = isinstance(self.kappa, ClassKappa) and setting["n_metrics"] == 1
        return UM2LProblem(
            task.Z,
            listed.rows,
            weights=listed.weights,
            kappa="ads" if one else self.kappa,
            loss=self.loss,
            **{name: setting[name] for name in ("n_metrics", "penalty", "lam", "diagonal")},
        )

    def prepare(
        self, task: Task, setting: Setting, earlier: Sequence[Solution], deadline: Deadline
    ) -> tuple[UM2LProblem, Solution | Array | None]:
        """The setting's problem, and where its solve starts, given any ``earlier`` fits."""
        targets = setting.get("targets", "euclidean")
        problem = self.pose(task, setting, "euclidean" if targets == "learned" else targets)
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            start = self._start(problem, task, earlier, deadline.share(0.4))
            if targets != "learned":
                return problem, start
            if problem.is_convex:
                start = self._roughly(problem, start, deadline.share(0.4))
        x = start.x if isinstance(start, Solution) else start
        assert x is not None
        return self.pose(task, setting, self.ruler(task, never_zero(x))), x

    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        problem, init = self.prepare(task, setting, [start] if start else [], deadline)
        return self._roughly(problem, init, deadline)

    def ruler(self, task: Task, x: Array) -> Ruler:
        if isinstance(self.kappa, ClassKappa) and len(x) > 1:
            return Ruler.of(task.Z, x, self.kappa.weights.T > 0)
        return Ruler.of(task.Z, x)

    def _roughly(self, problem: UM2LProblem, init: Any, deadline: Deadline) -> Solution:
        return solve(
            problem,
            init=init,
            tol=FOLD_TOL if problem.n_metrics == 1 else _SEVERAL_TOL,
            max_iter=None if problem.is_convex else _ROUNDS,
            max_time=deadline.left,
            random_state=self.seed,
        )

    def _start(
        self, problem: UM2LProblem, task: Task, earlier: Sequence[Solution], deadline: Deadline
    ) -> Solution | Array | None:
        K = problem.n_metrics
        if fitting := [each for each in earlier if len(each.x) == K]:
            if len(fitting) == 1 and len(earlier) == 1:
                return fitting[0]
            return min((each.x for each in fitting), key=problem.objective)
        one = np.repeat(earlier[0].x, K, axis=0) if earlier and len(earlier[0].x) == 1 else None
        if problem.is_convex:
            return one
        anchors = task.codes[problem.triplets[:, 0]]
        by_class = task.has_classes and task.codes.max() + 1 == K and anchors.min() >= 0
        if by_class and self.sides == NAMED_KAPPAS["ads"]:
            return self._roughly(problem.fix(near=anchors), one, deadline).x
        request = make_request(problem, tol=_SEVERAL_TOL, max_time=deadline.left)
        return anneal(problem, np.random.default_rng(self.seed), request)
