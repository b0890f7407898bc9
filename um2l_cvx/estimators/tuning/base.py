"""What the CV estimators share: the clock, the folds, and the record of the search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_generator, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, Seed
from um2l_cvx._solve import SOLVERS
from um2l_cvx.estimators._base import Estimator, options
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators._votes import pooled
from um2l_cvx.estimators.metric.base import MetricLearner
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.tuning.folds import Exam, Ruler, Task, standard_scales
from um2l_cvx.estimators.tuning.search import (
    SEARCH_ATTRIBUTES,
    Deadline,
    Fold,
    Marks,
    Search,
    Setting,
    Trial,
    as_grid,
    clearly_positive,
)

_VOTES = 3, 1, 5, 9, 15, 25, 41
_SEARCH_SHARE = 0.6  # of max_time; the rest is for the refit


@options
class Tuned(Estimator):
    prints_progress = True
    _takes_a_start = False

    cv: Any = None
    solver: str = "fast"
    tol: float = 1e-6
    max_time: float | None = None
    n_jobs: int | None = None
    random_state: Seed = 0
    verbose: bool = False

    @property
    def lam_(self) -> float:
        """The lam that was chosen, which is ``problem_.lam``."""
        return float(self.problem_.lam)

    def pose(self, X: ArrayLike, y: ArrayLike | None = None, **constraints: ArrayLike) -> Any:
        raise InputError(
            f"The problem of a {type(self).__name__} is chosen by fit. Fit it, and read problem_."
        )

    def _start(self) -> tuple[Deadline, np.random.Generator]:
        """Refuse now the options that only the refit would read."""
        as_choice(self.solver, "solver", SOLVERS)
        as_number(self.tol, "tol", high=1.0)
        return Deadline.after(time_left(self.max_time)), as_generator(self.random_state)

    def _search(self, folds: Sequence[Fold], deadline: Deadline) -> Search:
        return Search(folds, deadline.share(_SEARCH_SHARE), self.n_jobs, bool(self.verbose))


class Learner(Protocol):
    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        """A fit that is good enough to score."""

    def ruler(self, task: Task, x: Array) -> Ruler:
        return Ruler.of(task.Z, x)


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


def votes_right(search: Search, pool: Sequence[Trial], weights: Array) -> Array:
    """Whether each held-out row gets its class from the voters of these trials together."""
    right = []
    for k, fold in enumerate(search.folds):
        voters: list[Any] = [trial.marks[k].voters for trial in pool]
        right.append(pooled(voters, weights).argmax(axis=1) == cast(Any, fold).exam.truth)
    return np.concatenate(right).astype(float)


@options
class TunedMetric(Tuned, MetricLearner):
    saved_attributes = (*MetricLearner.saved_attributes, "n_votes_", *SEARCH_ATTRIBUTES)

    lam: float | Sequence[float] | None = None
    n_neighbors: int | Sequence[int] | None = None
    targets: str | Sequence[str] | None = None
    standardize: bool | str = "auto"
    n_components: int | None = None
    n_votes: int | Sequence[int] | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        links: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, ``triplets`` or ``links``, given as for ``LMNN`` or ``UM2L``.

        ``groups`` has a label for each row of X, such as its subject. No fold splits a group.
        """
        given = {"triplets": triplets, "links": links}
        return self._fit(X, y, sample_weight=sample_weight, groups=groups, **given)

    @property
    def _ballot(self) -> Array:
        return np.ones(vars(self).get("n_votes_", _VOTES[0]))

    def _vote_counts(self) -> list[int]:
        return as_grid(self.n_votes, "n_votes", _VOTES, as_count)

    def _choose_votes(self, search: Search, chosen: Trial) -> None:
        """The first count, unless another is clearly right on more held-out rows."""
        counts, best = self._vote_counts(), 0
        if chosen.marks[0].voters is not None:
            right = [votes_right(search, [chosen], np.ones(count)) for count in counts]
            best = int(np.argmax(right @ search.weights))
            best *= clearly_positive(right[best] - right[0], search.weights)
        self.n_votes_ = counts[best]

    def _task(self, data: Supervision, rng: np.random.Generator, *, both: bool) -> Task:
        """The task on ``X / scale_``."""
        self.scale_ = standard_scales(self.standardize, data, self._scales(data.X))
        return Task.of(data, data.X / self.scale_, int(rng.integers(2**63)), both=both)

    def _rescaled(self, task: Task, unit: float) -> Task:
        """One more factor for all columns, so that a lam means the same on any data."""
        self.scale_ = self.scale_ * unit
        return replace(task, Z=task.Z / unit)
