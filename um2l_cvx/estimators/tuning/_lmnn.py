"""LMNN, shrunk towards Euclidean distance by as much as held-out rows ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_number
from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted
from um2l_cvx._base.solution import Solution, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._solve import solve
from um2l_cvx.estimators._pairs import draw_pairs
from um2l_cvx.estimators.tuning._base import SEARCH_ATTRIBUTES, folds_of_rows, folds_of_triplets
from um2l_cvx.estimators.tuning._metric import TunedMetric
from um2l_cvx.estimators.tuning._search import FOLD_TOL, Deadline, Search, Setting, as_grid
from um2l_cvx.estimators.tuning._span import Span
from um2l_cvx.estimators.tuning._task import TARGETS, TOO_FEW, Ruler, Task, mean_squared, never_zero
from um2l_cvx.problems.models.lmnn import LMNNProblem

#: The mean squared Euclidean distance to a target, in margins.
_TARGET_DISTANCE = 4.0
#: In units of the pull on one direction at M = I. The first leaves the metric all but Euclidean.
_LAMS = 30.0, 3.0, 0.3, 0.03, 0.003
_IMPOSTORS = 10  # for each target, where the triplets must be listed
_THRESHOLD_PAIRS = 2000
_WIDE_TOL = 3e-2  # of a fold whose metric has as many directions as rows, and dear steps


@dataclass(frozen=True, eq=False)
class _Learner:
    mu: float
    size: float  # of the whole task, to which a setting's lam belongs

    def pose(self, task: Task, setting: Setting, ruler: Ruler | str) -> LMNNProblem:
        lam = setting["lam"] * _size(task) / self.size  # the other terms are sums
        options: dict[str, Any] = {"mu": self.mu, "penalty": "identity", "lam": lam}
        count = setting.get("n_neighbors", 0)
        if task.listed is not None or not task.has_classes:
            listed = task.triplets(count, _IMPOSTORS, ruler)
            return LMNNProblem(task.Z, listed.rows, weights=listed.weights, **options)
        rows, pairs = task.rows, _target_pairs(task, count, ruler)
        if np.ptp(task.codes[rows]) == 0:
            raise InputError(TOO_FEW)
        return LMNNProblem.from_labels(
            task.Z[rows],
            task.codes[rows],
            # A repeated pair shows that they are no table.
            targets=np.searchsorted(rows, pairs if len(pairs) != len(rows) else [*pairs, pairs[0]]),
            weights=None if task.row_weights is None else task.row_weights[rows],
            **options,
        )

    def prepare(
        self, task: Task, setting: Setting, start: Solution | Array | None, deadline: Deadline
    ) -> tuple[LMNNProblem, Solution | Array]:
        """The setting's problem, and where its solve starts."""
        targets = setting.get("targets", "euclidean")
        start = np.eye(task.Z.shape[1]) if start is None else start
        if targets != "learned":
            return self.pose(task, setting, targets), start
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            first = setting | {"targets": "euclidean"}
            pilot = self.rough_fit(task, first, start, deadline.share(0.5))
        return self.pose(task, setting, Ruler.of(task.Z, never_zero(pilot.x))), pilot.x

    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        problem, init = self.prepare(task, setting, start, deadline)
        tol = _WIDE_TOL if task.Z.shape[1] >= len(task.rows) - 1 else FOLD_TOL
        return solve(problem, tol=tol, init=init, max_time=deadline.left)

    def ruler(self, task: Task, x: Array) -> Ruler:
        return Ruler.of(task.Z, x)


class LMNNCV(TunedMetric):
    """``LMNN`` that moves from standardised Euclidean distance only as far as held-out rows reward.

    It adds ``lam * ‖M - I‖²`` to LMNN's objective, on the columns ``X / scale_``. It walks lam down
    from where M is almost I, then tries other targets. Of the settings in ``cv_results_`` it takes
    the first that is within a standard error of the best, and fits it again on all the data.

    ``components_`` and distances are in the units of X; ``problem_`` and ``solution_`` are in those
    of ``X / scale_``.

    Args:
        lam: A list to try, or one value. By default a path that is scaled to the data.
        n_neighbors: Likewise, the targets of each row; by default 3 and 7.
        targets: Likewise, how they are picked: by ``"euclidean"`` distance, by the ``"learned"``
            distance of a first fit, or at ``"random"``. By default the first two. With
            more columns than a fold has rows, only the first of each is tried by default.
        mu, unlabeled, n_components: As in ``LMNN``. The search scores the metric before any cut.
        standardize: ``False`` keeps the columns' relative sizes, and ``scale_`` is then one number
            repeated. ``"auto"`` does so only for many columns of like spread, such as word weights,
            and only if Euclidean distance is clearly better that way on held-out data.
        cv: The number of folds, a splitter of scikit-learn's, or a list of (train, test) rows. By
            default three folds, or as few of them as hold out 500 rows or 1,500 triplets.
        solver, tol: For the last fit, as in ``solve``.
        max_time: Seconds for the search and the last fit together.
        n_jobs: joblib workers for the folds. The result does not depend on it.
        random_state: Seeds the folds.
        verbose: Print each setting's score on standard error.
    """

    saved_attributes = (*TunedMetric.saved_attributes, "scale_", *SEARCH_ATTRIBUTES)

    def __init__(
        self,
        *,
        lam: float | Sequence[float] | None = None,
        n_neighbors: int | Sequence[int] | None = None,
        targets: str | Sequence[str] | None = None,
        mu: float = 0.5,
        standardize: bool | str = "auto",
        unlabeled: object = "auto",
        n_components: int | None = None,
        cv: Any = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.lam = lam
        self.n_neighbors = n_neighbors
        self.targets = targets
        self.mu = mu
        self.standardize = standardize
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.cv = cv
        self.solver = solver
        self.tol = tol
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        triplets: ArrayLike = None,
        links: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn from labels or triplets as ``LMNN.fit`` does, or from ``links`` as ``UM2L.fit``."""
        deadline, rng = self._start()
        task, present = self._task(X, y, triplets, links, sample_weight, rng, both=True)
        near = (
            _target_pairs(task, 3, "euclidean") if task.mines else task.triplets(0, 0).rows[:, :2]
        )
        task = self._rescaled(task, mean_squared(task.Z, near) / _TARGET_DISTANCE)
        span = Span.of(task)
        narrow = span.task
        learner = _Learner(as_number(self.mu, "mu", high=1.0), _size(task))
        folds = (folds_of_rows if task.mines else folds_of_triplets)(learner, narrow, self.cv, rng)
        spans = [Span.of(fold.task) for fold in folds]
        wide = any(each.axes is not None for each in spans)
        folds = [replace(fold, task=each.task) for fold, each in zip(folds, spans, strict=True)]
        search = self._search(folds, deadline)
        pull = _TARGET_DISTANCE * len(np.unique(near, axis=0)) / narrow.Z.shape[1]
        self._explore(search, pull, mines=task.mines, wide=wide)

        chosen = search.first_good(search.trials)
        rough = None if wide else chosen.fits[0].x
        problem, init = learner.prepare(narrow, chosen.setting, rough, deadline)
        problem, init = span.widen(problem, init, self.tol, deadline)
        solution = self._solve(problem, init, max_time=deadline.left)
        if problem.triplets is None:
            pairs = draw_pairs(self.train_classes_, _THRESHOLD_PAIRS, np.random.default_rng(0))
            present = None
        else:
            pairs = problem.triplets[:, [0, 1]], problem.triplets[:, [0, 2]]
        rows = problem.X * self.scale_
        self._set_metric(point_of(solution), rows, *pairs, present=present, scale=self.scale_)
        self.problem_, self.solution_ = problem, self._record(search, chosen, solution)
        return self

    def _explore(self, search: Search, pull: float, *, mines: bool, wide: bool) -> None:
        """A metric on ``wide`` data fits any targets, so by default no others are tried."""
        lams = as_grid(self.lam, "lam", [pull * each for each in _LAMS], as_number)
        counts = as_grid(self.n_neighbors, "n_neighbors", [3] if wide else [3, 7], as_count)
        kinds = as_grid(
            self.targets,
            "targets",
            TARGETS[: 1 if wide else 2],
            partial(as_choice, allowed=TARGETS),
        )
        first = {"n_neighbors": counts[0], "targets": kinds[0]} if mines else {}
        path = [{"lam": lam} | first for lam in sorted(lams, reverse=True)]
        patience = (2 if wide else 3) if self.lam is None else math.inf
        walked = search.walk(path, patience=patience, keep=True)
        best = search.best(walked[1:] or walked)  # targets hardly matter where M stays I
        for name, values in (("targets", kinds), ("n_neighbors", counts)) if mines else ():
            others = [search.attempt(best.setting | {name: value}, best) for value in values[1:]]
            best = search.best([best, *filter(None, others)])


def _size(task: Task) -> float:
    return len(task.rows) if task.mines else len(task.triplets(0, 0).rows)


def _target_pairs(task: Task, count: int, ruler: Ruler | str) -> IntArray:
    near = task.neighbours(count, 1, ruler)[0]
    anchors, ranks = np.nonzero(near >= 0)
    if not anchors.size:
        raise InputError(TOO_FEW)
    return np.column_stack([task.rows[anchors], near[anchors, ranks]])
