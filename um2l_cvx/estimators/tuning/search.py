"""Walk paths of settings on every fold, and keep the held-out scores."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import rankdata

from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted, warn
from um2l_cvx._base.processes import follow
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.threads import one_blas_thread

Setting: TypeAlias = dict[str, Any]
SEARCH_ATTRIBUTES = "cv_results_", "best_index_", "best_params_", "best_score_"
#: The gap to which a fold is solved. Held-out scores hardly change beyond it.
FOLD_TOL = 1e-2
_FALL = 0.015  # of the score, from which a path does not recover


@dataclass(frozen=True)
class Deadline:
    """By the wall clock, which worker processes share."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> Self:
        return cls() if seconds is None else cls(time.time() + seconds)

    @property
    def left(self) -> float | None:
        return None if math.isinf(self.at) else max(self.at - time.time(), 0.0)

    def share(self, fraction: float) -> "Deadline":
        return self if self.left is None else Deadline(time.time() + fraction * self.left)


@dataclass(frozen=True, eq=False)
class Marks:
    """What a fit makes of each held-out item."""

    scores: Array  # in [0, 1], and higher is better
    right: Array  # the same, for a plain right or wrong answer
    voters: IntArray | None = None  # the classes of a row's neighbours, nearest first


class Fold(Protocol):
    @property
    def weights(self) -> Array:
        """Of the held-out items."""

    def attempt(self, setting: Setting, start: Any, deadline: Deadline) -> tuple[Any, Marks]:
        """Fit and score. The first result is the ``start`` of this fold's next attempt."""


@dataclass(frozen=True, eq=False)
class Trial:
    setting: Setting
    marks: Sequence[Marks]  # one a fold
    fits: list[Any]  # likewise; emptied once nothing will start from them

    @property
    def scores(self) -> Array:
        return np.concatenate([each.scores for each in self.marks])


@dataclass(eq=False)
class Search:
    folds: Sequence[Fold]
    deadline: Deadline
    n_jobs: int | None = None
    verbose: bool = False
    trials: list[Trial] = field(default_factory=list)
    cut_short: bool = False

    def attempt(
        self, setting: Setting, start: Trial | None = None, *, needed: bool = False
    ) -> Trial | None:
        """None once the time is up, unless a result is ``needed``, as the first always is."""
        for trial in self.trials:
            if trial.setting == setting:
                return trial
        needed = needed or not self.trials
        if self._is_late() and not needed:
            return None
        starts = start.fits if start and start.fits else [None] * len(self.folds)
        found = Parallel(n_jobs=self.n_jobs)(
            delayed(_attempt)(fold, setting, fit, self.deadline, os.getpid())
            for fold, fit in zip(self.folds, starts, strict=True)
        )
        if self._is_late() and not needed:  # an unfinished fit says nothing about its setting
            return None
        fits, marks = zip(*found, strict=True)
        self.trials.append(trial := Trial(setting, marks, list(fits)))
        if self.verbose:
            print(f"{self.mean(trial):.4f}  {setting}", file=sys.stderr)
        return trial

    def _is_late(self) -> bool:
        self.cut_short = self.deadline.left == 0
        return self.cut_short

    def walk(
        self,
        path: Iterable[Setting],
        start: Trial | None = None,
        *,
        patience: float = math.inf,
        keep: bool = False,
    ) -> list[Trial]:
        """Try the settings in order, each from the fit before. Unless all ``keep`` their fits,
        only the best does.

        The path ends once ``patience`` settings in a row have not beaten its best, or one has
        fallen far below it. A level start, as where the penalty leaves only zero, does not count.
        """
        walked: list[Trial] = []
        known = set(self.trials)
        for setting in path:
            if (start := self.attempt(setting, start)) is None:
                break
            walked.append(start)
            means = np.round([self.mean(trial) for trial in walked], 9)
            idle = len(means) - 1 - means.argmax() if np.ptp(means) else 0
            fell = patience < math.inf and not self.about_as_good(start, self.best(walked), _FALL)
            if fell or idle >= patience:
                break
        for trial in set(walked) - known:
            if not keep and trial is not self.best(walked):
                trial.fits.clear()
        return walked

    @property
    def weights(self) -> Array:
        return np.concatenate([fold.weights for fold in self.folds])

    def mean(self, trial: Trial) -> float:
        return float(np.average(trial.scores, weights=self.weights))

    def best(self, trials: Iterable[Trial] | None = None) -> Trial:
        """Of equals, the one tried first."""
        among = self.trials if trials is None else trials
        return max(among, key=lambda trial: round(self.mean(trial), 9))

    def about_as_good(self, trial: Trial, best: Trial, slack: float = 0) -> bool:
        """Whether it falls short by at most ``slack`` and one standard error, item against item."""
        return not clearly_positive(best.scores - trial.scores - slack, self.weights)

    def first_good(self, trials: Sequence[Trial], slack: float = 0) -> Trial:
        """The first that is about as good as the best of them."""
        best = self.best(trials)
        return next(trial for trial in trials if self.about_as_good(trial, best, slack))

    def record(self, model: Any, chosen: Trial) -> tuple[str, ...]:
        """Give the model the results. Returns a note for its solution, if the time ran out."""
        model.cv_results_, model.best_index_ = self.table(), self.trials.index(chosen)
        model.best_params_, model.best_score_ = dict(chosen.setting), self.mean(chosen)
        if not self.cut_short:
            return ()
        note = f"The time ran out after {len(self.trials)} of the search's settings."
        warn(f"{note} The best of those is used. Raise max_time.", ConvergenceWarning)
        return (note,)

    def table(self) -> dict[str, Any]:
        """``cv_results_``, with the columns of scikit-learn's searches."""
        settings = [trial.setting for trial in self.trials]
        columns: dict[str, Any] = {"params": settings}
        for name in settings[0]:
            columns[f"param_{name}"] = _column([setting[name] for setting in settings])
        splits = [
            np.average([trial.marks[k].scores for trial in self.trials], 1, fold.weights)
            for k, fold in enumerate(self.folds)
        ]
        columns |= {f"split{k}_test_score": scores for k, scores in enumerate(splits)}
        means = np.array([self.mean(trial) for trial in self.trials])
        right = [np.concatenate([each.right for each in trial.marks]) for trial in self.trials]
        return columns | {
            "mean_test_score": means,
            "std_test_score": np.std(splits, axis=0),
            "rank_test_score": rankdata(-means.round(9), method="min").astype(np.int64),
            "mean_test_accuracy": np.average(right, axis=1, weights=self.weights),
        }


def clearly_positive(gains: Array, weights: Array, errors: float = 1) -> bool:
    """Whether the items' mean gain is more than so many of its standard errors."""
    shares = weights / weights.sum()
    mean = shares @ gains
    return bool(mean > errors * np.linalg.norm(shares * (gains - mean)) + 1e-12)


def as_grid(given: Any, name: str, default: Sequence[Any], check: Callable[..., Any]) -> list[Any]:
    """An option that is searched: None, one value, or a list of values."""
    if given is None:
        return list(default)
    if isinstance(given, np.ndarray):
        given = given.tolist()
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    if not values:
        raise InputError(f"{name} is empty. Give a value, a list of values to try, or None.")
    return [check(value, name) for value in values]


def _column(values: list[Any]) -> Any:
    if all(isinstance(value, str | int | float) for value in values):
        return np.array(values)
    return np.fromiter((dict(v) if isinstance(v, Mapping) else v for v in values), dtype=object)


def _attempt(
    fold: Fold, setting: Setting, start: Any, deadline: Deadline, caller: int
) -> tuple[Any, Marks]:
    follow(caller)
    with one_blas_thread(), muted(ConvergenceWarning, DataWarning):  # the refit speaks for itself
        return fold.attempt(setting, start, deadline)
