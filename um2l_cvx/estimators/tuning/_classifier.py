"""A nearest-neighbour classifier that pools the votes of the best fits of UM²L."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import TiedMetricsWarning, muted
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray, Seed
from um2l_cvx.estimators._base import Classifier
from um2l_cvx.estimators._um2l_classifier import UM2LClassifier
from um2l_cvx.estimators._votes import weighted_vote
from um2l_cvx.estimators.tuning._base import MetricFold, folds_of_rows
from um2l_cvx.estimators.tuning._exams import SOFT_VOTE, VoteExam
from um2l_cvx.estimators.tuning._search import Search, Trial, as_grid
from um2l_cvx.estimators.tuning._um2l import TunedUM2L
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import Kappa
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties import PenaltyChoice

#: What a voter counts, as a share of the one before it. Of equals, the first wins.
_DECAYS = 0.8, 0.7, 0.9, 0.5, 0.99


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

    def __init__(
        self,
        *,
        n_metrics: int | Sequence[int] | None = None,
        kappa: str | Kappa = "ads",
        loss: str | Loss = "smooth_hinge",
        penalty: PenaltyChoice | Sequence[PenaltyChoice] | None = None,
        lam: float | Sequence[float] | None = None,
        diagonal: bool | Sequence[bool] | None = None,
        n_neighbors: int | Sequence[int] | None = None,
        targets: str | Sequence[str] | None = None,
        n_impostors: int = 10,
        n_members: int = 4,
        n_votes: int | Sequence[int] | None = None,
        standardize: bool | str = "auto",
        unlabeled: object = "auto",
        n_components: int | None = None,
        cv: Any = None,
        solver: str = "fast",
        tol: float = 1e-3,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_metrics = n_metrics
        self.kappa = kappa
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.diagonal = diagonal
        self.n_neighbors = n_neighbors
        self.targets = targets
        self.n_impostors = n_impostors
        self.n_members = n_members
        self.n_votes = n_votes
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
        y: ArrayLike,
        *,
        triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn from the labels, or from ``triplets`` of row numbers, as ``UM2LClassifier.fit``."""
        deadline, rng = self._start()
        self._require_target(y)
        size = as_count(self.n_members, "n_members")
        decaying = [decay ** np.arange(len(SOFT_VOTE)) for decay in _DECAYS]
        ballots = as_grid(
            self.n_votes, "n_votes", decaying, lambda *given: np.ones(as_count(*given))
        )
        task, present = self._task(X, y, triplets, None, sample_weight, rng, both=False)
        learner, span = self._learner(task)
        task = span.task
        voters = max(len(each) for each in (*ballots, SOFT_VOTE))
        folds = folds_of_rows(learner, task, self.cv, rng, n_voters=voters)
        search = self._search(folds, deadline)
        chosen = self._explore(search, learner, task)
        pool = self._pool(search, chosen)[:size]
        fits: list[tuple[UM2LProblem, Solution]] = []
        for place, trial in enumerate(pool):
            if fits and deadline.left == 0:
                search.cut_short = True
                break
            share = deadline.share(max(1 / (len(pool) - place), 0.5))
            with muted(TiedMetricsWarning):  # a tie does no harm to the vote
                fits.append(self._refit(learner, span, trial, share))
        pool = pool[: len(fits)]
        self.vote_weights_ = _best_ballot(ballots, pool, folds, len(self.classes_))
        both = zip(pool, fits, strict=True)
        self.members_ = [self._member(trial, *fit, present) for trial, fit in both]
        problem, solution = fits[0]
        self._take(problem, self._record(search, chosen, solution), present)
        return self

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
        self, trial: Trial, problem: UM2LProblem, solution: Solution, present: BoolArray | None
    ) -> UM2LClassifier:
        """One fit as a classifier of its own, which takes plain arrays."""
        fitted = copy(self)
        fitted._take(problem, solution, present)  # noqa: SLF001
        options = {name: value for name, value in trial.setting.items() if name != "targets"}
        shared = self._params("kappa", "loss", "n_impostors", "unlabeled", "n_components", "tol")
        member = UM2LClassifier(**options, **shared)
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
