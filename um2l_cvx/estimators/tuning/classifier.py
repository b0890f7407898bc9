"""A nearest-neighbour classifier that pools the votes of the best fits of UM²L."""

from contextlib import nullcontext, suppress
from copy import copy
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import InputError, TiedMetricsWarning, muted
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._limits import interrupted
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.metric.um2l_classifier import UM2LClassifier
from um2l_cvx.estimators.tuning.base import MetricFold, votes_right
from um2l_cvx.estimators.tuning.scoring import SOFT_VOTE, exams_of
from um2l_cvx.estimators.tuning.search import Search, Trial, as_grid
from um2l_cvx.estimators.tuning.um2l import TunedUM2L
from um2l_cvx.problems.models.um2l import UM2LProblem

#: What a voter counts, as a share of the one before it. Of equals, the first wins.
_DECAYS = 0.8, 0.7, 0.9, 0.5, 0.99


@options
class UM2LClassifierCV(TunedUM2L):
    """A vote of nearest neighbours, under metrics whose options are chosen as in ``UM2LCV``.

    The best few settings are each fitted again on all rows, and their votes are pooled. Those fits
    are ``members_``: each is a ``UM2LClassifier`` with its own problem and evidence. The first is
    that of ``best_params_``, and ``problem_``, ``solution_``, ``transform`` and distances are its,
    and so are those of ``kneighbors``.

    Args:
        n_members: The most fits to pool. They differ in more than lam.
        n_votes: The number of rows that vote under each fit, or a list of numbers to try. By
            default fifteen vote, each counting a share of the one before, and that share is chosen.
            ``vote_weights_`` is the result.

    The other arguments are those of ``UM2LCV``.
    """

    saved_attributes = (*TunedUM2L.saved_attributes, "members_", "vote_weights_")
    _takes_label_sets = False

    n_members: int = 4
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
        parts = exams_of(span.task, self.cv, rng, n_voters=max(map(len, ballots)), by_row=True)
        search = self._search([MetricFold(learner, *each) for each in parts], deadline)
        chosen = self._explore(search, learner, span.task)
        trials, pool, members = self._pool(search, chosen)[:size], [], list[UM2LClassifier]()
        for place, trial in enumerate(trials):
            if members and (deadline.left == 0 or interrupted()):
                search.cut_short = True
                break
            share = deadline.share(max(1 / (len(trials) - place), 0.5))
            with muted(TiedMetricsWarning):  # a tie does no harm to the vote
                fit = self._refit(learner, span, trial, share)
            with suppress(InputError) if members else nullcontext():  # a metric of 0 has no vote
                members.append(self._member(data, trial, *fit))
                pool.append(trial)
        self.members_ = members
        self.vote_weights_ = max(
            ballots, key=lambda w: votes_right(search, pool, w) @ search.weights
        )
        self._keep(data, members[0].problem_, members[0].solution_, *search.record(self, chosen))

    @property
    def _ballot(self) -> Array:
        return vars(self).get("vote_weights_", SOFT_VOTE)

    def _voters(self, X: ArrayLike) -> list[IntArray]:
        points, count = self._points(X), len(self._ballot)
        found = [member.kneighbors(points, count)[1] for member in self.members_]
        return [self.train_classes_[self._training_numbers().searchsorted(rows)] for rows in found]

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
