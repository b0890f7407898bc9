"""What the CV estimators share: the clock, the folds, and the record of the search."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from um2l_cvx._base.checks import as_choice, as_generator, as_number
from um2l_cvx._base.errors import ConvergenceWarning, InputError, warn
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._solve import SOLVERS
from um2l_cvx.estimators._base import Estimator
from um2l_cvx.estimators.tuning._exams import Exam, RankExam, TripletExam, VoteExam
from um2l_cvx.estimators.tuning._folds import part_of, split_comparisons, split_rows
from um2l_cvx.estimators.tuning._search import Deadline, Fold, Marks, Search, Setting, Trial
from um2l_cvx.estimators.tuning._task import Ruler, Task
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, Kappa
from um2l_cvx.solvers.outer import Starts

SEARCH_ATTRIBUTES = "cv_results_", "best_index_", "best_params_", "best_score_"
_SEARCH_SHARE = 0.6  # of max_time; the rest is for the refit


class Tuned(Estimator):
    """Subclasses also take ``cv``, ``n_jobs`` and ``random_state``."""

    _prints_progress = True

    @property
    def lam_(self) -> float:
        """The lam that was chosen, which is ``problem_.lam``."""
        return float(self.best_params_["lam"])

    def _pose(self, X: ArrayLike, y: ArrayLike, **arguments: ArrayLike) -> Any:
        raise InputError(
            f"The problem of a {type(self).__name__} is chosen by fit. Fit it, and read problem_."
        )

    def _start(self) -> tuple[Deadline, np.random.Generator]:
        """Forget the last fit, and refuse now the options that only the refit would read."""
        self._begin()
        as_choice(self.solver, "solver", SOLVERS)
        as_number(self.tol, "tol", high=1.0)
        Starts(n_jobs=self.n_jobs)
        rng = as_generator(self.random_state)
        if self.max_time is None:
            return Deadline(), rng
        return Deadline(time.time() + as_number(self.max_time, "max_time", closed=True)), rng

    def _search(self, folds: Sequence[Fold], deadline: Deadline) -> Search:
        return Search(folds, deadline.share(_SEARCH_SHARE), self.n_jobs, bool(self.verbose))

    def _record(self, search: Search, chosen: Trial, solution: Solution) -> Solution:
        """Keep the search's results. The solution gains a note if the search was cut short."""
        self.cv_results_, self.best_index_ = search.table(), search.trials.index(chosen)
        self.best_params_, self.best_score_ = dict(chosen.setting), search.mean(chosen)
        if not search.cut_short:
            return solution
        note = f"The time ran out after {len(search.trials)} of the search's settings."
        warn(f"{note} The best of those is used. Raise max_time.", ConvergenceWarning)
        return replace(solution, notes=(*solution.notes, note))


class Learner(Protocol):
    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        """A fit that is good enough to score."""

    def ruler(self, task: Task, x: Array) -> Ruler: ...


@dataclass(frozen=True, eq=False)
class MetricFold:
    learner: Learner
    task: Task  # the training part
    exam: Exam

    @property
    def weights(self) -> Array:
        return self.exam.weights

    def attempt(self, setting: Setting, start: Any, deadline: Deadline) -> tuple[Any, Marks]:
        solution = self.learner.rough_fit(self.task, setting, start, deadline)
        return solution, self.exam.mark(self.learner.ruler(self.task, solution.x))


def _row_exams(
    task: Task, cv: Any, rng: np.random.Generator, **exam: int
) -> Iterator[VoteExam | RankExam]:
    for train, test in split_rows(cv, task.Z, task.codes, rng):
        part, held = task.without_rows((task.codes >= 0) & ~train), np.flatnonzero(test)
        yield VoteExam(part, held, **exam) if task.has_classes else RankExam.of(part, held)


def exams_of(task: Task, rng: np.random.Generator) -> list[Exam]:
    """For a distance that was not learned from the task."""
    return list(_row_exams(task, None, rng)) if task.mines else [TripletExam(task.triplets(0, 0))]


def folds_of_rows(
    learner: Learner, task: Task, cv: Any, rng: np.random.Generator, **exam: int
) -> list[MetricFold]:
    """Each holds out rows, with their labels, their links and every triplet that names them."""
    return [MetricFold(learner, each.task, each) for each in _row_exams(task, cv, rng, **exam)]


def folds_of_triplets(
    learner: Learner,
    task: Task,
    cv: Any,
    rng: np.random.Generator,
    kappa: Kappa = NAMED_KAPPAS["ads"],
) -> list[MetricFold]:
    assert task.listed is not None
    return [
        MetricFold(
            learner,
            replace(task, listed=part_of(task.listed, train)),
            TripletExam(part_of(task.listed, test), kappa),
        )
        for train, test in split_comparisons(cv, task.listed, 3, rng)
    ]
