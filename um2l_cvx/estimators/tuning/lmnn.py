"""LMNN, shrunk towards Euclidean distance by as much as held-out rows ask for."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_number
from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._solve import solve
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators.metric.lmnn import (
    MU_OF_LABELS,
    MU_OF_TRIPLETS,
    LMNNLearner,
    from_targets,
    target_unit,
)
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.tuning.base import MetricFold, TunedMetric
from um2l_cvx.estimators.tuning.scoring import exams_of
from um2l_cvx.estimators.tuning.search import FOLD_TOL, Deadline, Search, Setting, Trial, as_grid
from um2l_cvx.estimators.tuning.task import TARGETS, TOO_FEW, Ruler, Span, Task, never_zero
from um2l_cvx.problems.models.lmnn import LMNNProblem

#: In units of the target pairs' weight for each column. The first leaves the metric near Euclidean.
_LAMS = 30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01
_IMPOSTORS = 10  # for each target, where the triplets must be listed
_WIDE_TOL = 3e-2  # of a fold whose metric has as many directions as rows, and dear steps


@dataclass(frozen=True, eq=False)
class _Learner:
    mu: float
    size: float  # of the whole task, to which a setting's lam belongs

    def pose(self, task: Task, setting: Setting, ruler: Ruler | str) -> LMNNProblem:
        lam = setting["lam"] * _size(task) / self.size  # the other terms are sums
        given: dict[str, Any] = {"mu": self.mu, "penalty": "identity", "lam": lam}
        count, labels = setting.get("n_neighbors", 0), task.data.labels
        if task.listed is not None or not task.has_classes:
            listed = task.triplets(count, _IMPOSTORS, ruler)
            return LMNNProblem(task.Z, listed.rows, weights=listed.weights, **given)
        if not task.has_triplets:
            raise InputError(TOO_FEW)
        assert labels is not None
        labels = labels.among(np.isin(np.arange(len(task.Z)), task.rows))
        targets = _target_pairs(task, count, ruler)
        return from_targets(task.Z, labels, targets, task.data.row_weights, **given)

    def prepare(
        self, task: Task, setting: Setting, start: Solution | Array | None, deadline: Deadline
    ) -> tuple[LMNNProblem, Solution | Array]:
        """The setting's problem, and where its solve starts. Learned targets are chosen twice:
        under the start, and under the fit that those give."""
        targets = setting.get("targets", "euclidean")
        start = np.eye(task.Z.shape[1]) if start is None else start
        if targets != "learned":
            return self.pose(task, setting, targets), start
        x = start.x if isinstance(start, Solution) else start
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            first = self.pose(task, setting, Ruler.of(task.Z, never_zero(x)))
            x = solve(first, tol=_WIDE_TOL, init=x, max_time=deadline.share(0.5).left).x
        return self.pose(task, setting, Ruler.of(task.Z, never_zero(x))), x

    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        problem, init = self.prepare(task, setting, start, deadline)
        tol = _WIDE_TOL if task.Z.shape[1] >= len(task.rows) - 1 else FOLD_TOL
        return solve(problem, tol=tol, init=init, max_time=deadline.left)

    def ruler(self, task: Task, x: Array) -> Ruler:
        return Ruler.of(task.Z, x)


@options
class LMNNCV(TunedMetric, LMNNLearner):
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
        n_votes: Likewise, the rows that vote in ``predict``; ``n_votes_`` is the result. By default
            3, unless another number from 1 to 41 is right more often by a standard error.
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

    mu: float | str = "auto"

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        deadline, rng = self._start()
        task = self._task(data, rng, both=True)
        near = (
            _target_pairs(task, 3, "euclidean") if task.mines else task.triplets(0, 0).rows[:, :2]
        )
        task = self._rescaled(task, target_unit(task.Z, near))
        span, usual = Span.of(task), MU_OF_LABELS if task.mines else MU_OF_TRIPLETS
        mu = usual if is_auto(self.mu, "mu") else as_number(self.mu, "mu", high=1.0)
        learner = _Learner(mu, _size(task))
        parts = exams_of(span.task, self.cv, rng, n_voters=max(self._vote_counts()))
        spans = [Span.of(part) for part, _ in parts]
        wide = any(each.axes is not None for each in spans)
        folds = [
            MetricFold(learner, each.task, exam)
            for each, (_, exam) in zip(spans, parts, strict=True)
        ]
        search = self._search(folds, deadline)
        pull = (1 - mu) * len(np.unique(near, axis=0)) / span.task.Z.shape[1]
        chosen = self._explore(search, pull, mines=task.mines, wide=wide)
        self._choose_votes(search, chosen)
        rough = None if wide else chosen.fits[0].x
        problem, init = learner.prepare(span.task, chosen.setting, rough, deadline)
        problem, init = span.widen(problem, init, self.tol, deadline)
        solution = self._solve(problem, init)
        self._keep(data, problem, solution, *search.record(self, chosen))

    def _explore(self, search: Search, pull: float, *, mines: bool, wide: bool) -> Trial:
        """A metric on ``wide`` data fits any targets, so by default no others are tried."""
        lams = as_grid(self.lam, "lam", [pull * each for each in _LAMS], as_number)
        counts = as_grid(self.n_neighbors, "n_neighbors", [3] if wide else [7, 3], as_count)
        default = ["euclidean"] if wide else ["learned", "euclidean"]
        kinds = as_grid(self.targets, "targets", default, partial(as_choice, allowed=TARGETS))
        first = {"n_neighbors": counts[0], "targets": kinds[0]} if mines else {}
        path = [{"lam": lam} | first for lam in sorted(lams, reverse=True)]
        patience = (2 if wide else 3) if self.lam is None else math.inf
        best = search.best(search.walk(path, patience=patience, keep=True))
        for name, values in (("targets", kinds), ("n_neighbors", counts)) if mines else ():
            others = [search.attempt(best.setting | {name: value}, best) for value in values[1:]]
            best = search.first_good([best, *filter(None, others)])
        return best


def _size(task: Task) -> float:
    return len(task.rows) if task.mines else len(task.triplets(0, 0).rows)


def _target_pairs(task: Task, count: int, ruler: Ruler | str) -> IntArray:
    near = task.neighbours(count, 1, ruler)[0]
    anchors, ranks = np.nonzero(near >= 0)
    if not anchors.size:
        raise InputError(TOO_FEW)
    return np.column_stack([task.rows[anchors], near[anchors, ranks]])
