"""A nearest-neighbour classifier that pools the votes of the best fits of UM²L."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from copy import copy
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import InputError, TiedMetricsWarning, muted
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.estimators._base import Classifier, options
from um2l_cvx.estimators._votes import weighted_vote
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.metric.um2l_classifier import UM2LClassifier
from um2l_cvx.estimators.tuning.base import MetricFold
from um2l_cvx.estimators.tuning.scoring import SOFT_VOTE, VoteExam, exams_of
from um2l_cvx.estimators.tuning.search import Search, Trial, as_grid
from um2l_cvx.estimators.tuning.um2l import TunedUM2L
from um2l_cvx.problems.models.um2l import UM2LProblem

#: What a voter counts, as a share of the one before it. Of equals, the first wins.
_DECAYS = 0.8, 0.7, 0.9, 0.5, 0.99


@options
class UM2LClassifierCV(Classifier, TunedUM2L):  # type: ignore[misc]  # score needs y
    """A vote of nearest neighbours, under metrics whose options are chosen as in ``UM2LCV``.

    The best few settings are each fitted again on all rows, and their votes are pooled. Those fits
    are ``members_``: each is a ``UM2LClassifier`` with its own problem and evidence. The first is
    that of ``best_params_``, and ``problem_``, ``solution_``, ``transform`` and distances are its.

    Args:
        n_members: The most fits to pool. They differ in more than lam.
        n_votes: The number of rows that vote under each fit, or a list of numbers to try. By
            default fifteen vote, each counting a share of the one before, and that share is chosen.
            ``vote_weights_`` is the result.

    The other arguments are those of ``UM2LCV``.
    """

    saved_attributes = (*TunedUM2L.saved_attributes, "members_", "vote_weights_")

    n_members: int = 4
    n_votes: int | Sequence[int] | None = None
    tol: float = 1e-3

    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from the labels, or from ``triplets`` of row numbers, as ``UM2LClassifier.fit``.
        ``groups`` are as in ``LMNNCV.fit``."""
        return self._fit(X, y, triplets=triplets, sample_weight=sample_weight, groups=groups)

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        deadline, rng = self._start()
        self._require_target(data.labels)
        size = as_count(self.n_members, "n_members")
        decaying = [decay ** np.arange(len(SOFT_VOTE)) for decay in _DECAYS]
        ballots = as_grid(
            self.n_votes, "n_votes", decaying, lambda *given: np.ones(as_count(*given))
        )
        learner, span = self._learner(self._task(data, rng, both=False))
        voters = max(len(each) for each in (*ballots, SOFT_VOTE))
        parts = exams_of(span.task, self.cv, rng, n_voters=voters)
        folds = [MetricFold(learner, *each) for each in parts]
        search = self._search(folds, deadline)
        chosen = self._explore(search, learner, span.task)
        trials, pool, members = self._pool(search, chosen)[:size], [], list[UM2LClassifier]()
        for place, trial in enumerate(trials):
            if members and deadline.left == 0:
                search.cut_short = True
                break
            share = deadline.share(max(1 / (len(trials) - place), 0.5))
            with muted(TiedMetricsWarning):  # a tie does no harm to the vote
                fit = self._refit(learner, span, trial, share)
            with suppress(InputError) if members else nullcontext():  # a metric of 0 has no vote
                members.append(self._member(data, trial, *fit))
                pool.append(trial)
        self.members_ = members
        self.vote_weights_ = _best_ballot(ballots, pool, folds, len(self.classes_))
        self._keep(data, members[0].problem_, self._record(search, chosen, members[0].solution_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_labels(self, X: ArrayLike) -> NDArray[Any]:
        return self.predict(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The share of the pooled votes for each of ``classes_``."""
        points, weights = self._points(X), self.vote_weights_
        rows = self._training_numbers()
        found = [member.kneighbors(points, len(weights))[1] for member in self.members_]
        voters = [self.train_classes_[np.searchsorted(rows, each)] for each in found]
        return _pooled(voters, len(self.classes_), weights)

    def kneighbors(self, X: ArrayLike, n_neighbors: int | None = None) -> tuple[Array, IntArray]:
        """The distances and row numbers of the first member's voters, or of so many rows."""
        check_is_fitted(self)
        count = len(self.vote_weights_) if n_neighbors is None else n_neighbors
        return self.members_[0].kneighbors(self._points(X), count)

    def _pool(self, search: Search, chosen: Trial) -> list[Trial]:
        """The chosen trial, and then the best of each other path, in order of merit."""
        allowed = {chosen.setting["n_metrics"]} if self.kappa == "class" else None
        pool = [chosen]
        for trial in sorted(search.trials, key=lambda trial: -round(search.mean(trial), 9)):
            new = all(
                trial.setting != each.setting | {"lam": trial.setting["lam"]} for each in pool
            )
            if new and (allowed is None or trial.setting["n_metrics"] in allowed):
                pool.append(trial)
        return pool

    def _member(
        self, data: Supervision, trial: Trial, problem: UM2LProblem, solution: Solution
    ) -> UM2LClassifier:
        """One fit as a classifier of its own, which takes plain arrays."""
        fitted = copy(self)
        fitted._keep(data, problem, solution)  # noqa: SLF001
        chosen = {name: value for name, value in trial.setting.items() if name != "targets"}
        shared = self._params("kappa", "loss", "n_impostors", "unlabeled", "n_components", "tol")
        member = UM2LClassifier(**chosen, **shared)
        names = (set(member.saved_attributes) & set(vars(fitted))) - {"feature_names_in_"}
        member.__dict__.update({name: vars(fitted)[name] for name in names})
        return member


def _pooled(voters: list[IntArray], n_classes: int, weights: Array) -> Array:
    """A tie between the members goes the way of the first."""
    shares = [weighted_vote(each, n_classes, weights) for each in voters]
    return np.average(shares, axis=0, weights=1 + 1e-6 * (np.arange(len(shares)) == 0))


def _best_ballot(
    ballots: list[Array], pool: list[Trial], folds: list[MetricFold], n_classes: int
) -> Array:
    """The voters' weights with which the pool gets most held-out rows right."""

    def right(weights: Array) -> float:
        total = 0.0
        for k, fold in enumerate(folds):
            voters: list[Any] = [trial.marks[k].voters for trial in pool]
            winners = _pooled(voters, n_classes, weights).argmax(axis=1)
            total += fold.weights @ (winners == cast(VoteExam, fold.exam).truth)
        return total

    return max(ballots, key=right)
