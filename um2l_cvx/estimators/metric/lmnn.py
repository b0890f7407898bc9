"""Large-margin nearest neighbours, shrunk by a fixed rule or as far as held-out rows ask."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_flag, as_number
from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted
from um2l_cvx._base.solution import Factors, Solution, point_of
from um2l_cvx._base.triplets import class_targets
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.pairs import distinct_rows
from um2l_cvx._solve import solve
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import ONE_MARGIN, Constraints, squared_distances
from um2l_cvx.estimators._labels import Labels, is_auto
from um2l_cvx.estimators.metric.base import MetricLearner, SolvedMetricOptions, threshold_pairs
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.estimators.tuning.base import Learner, MetricFold, TunedMetric
from um2l_cvx.estimators.tuning.folds import (
    TARGETS,
    TOO_FEW,
    Ruler,
    Span,
    Task,
    exams_of,
    never_zero,
    standard_scales,
)
from um2l_cvx.estimators.tuning.search import FOLD_TOL, Deadline, Search, Setting, Trial, as_grid
from um2l_cvx.problems.loss import Loss, as_loss
from um2l_cvx.problems.models.lmnn import LMNNProblem
from um2l_cvx.problems.penalties import PenaltyChoice

#: Where the labels' triplets must be listed, each target gets the nearest impostors that keep the
#: list within this length, but no fewer than the second number.
_MOST_LISTED, _FEWEST_IMPOSTORS = 100_000, 10
#: Under the default penalty, the median squared Euclidean distance of a target pair.
_TARGET_DISTANCE = 4.0
#: mu and lam under that penalty, with labels and without. Labels give each target many impostors.
#: A listed triplet has a pull to itself, which at mu = 0.5 would outweigh noisy answers.
_OF_LABELS, _OF_TRIPLETS = (0.1, 20.0), (0.95, 3.0)
_MOST_FULL = 2048  # columns, beyond which the default metric of wide data is kept thin
#: In units of the target pairs' weight for each column. The first leaves the metric near Euclidean.
_LAMS = 30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01
_IMPOSTORS = 10  # for each target, where the triplets must be listed
_WIDE_TOL = 3e-2  # of a fold whose metric has as many directions as rows, and dear steps


class LMNNLearner(MetricLearner):
    """What ``LMNN`` and ``LMNNCV`` share: ``problem_`` is an ``LMNNProblem`` on ``X / scale_``."""

    penalty: Any = "auto"  # for LMNNCV, which has no such option
    _why_zero = (
        "No metric gains as much on the triplets as its pull and penalty cost. Check that near "
        "comes before far; or raise mu or the weights, or lower the lam of a penalty."
    )

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        x, weights = point_of(solution), None
        if isinstance(x, Factors) and is_auto(self.penalty) and self._width > _MOST_FULL:
            x = replace(x, padded=(False,))
            notes.append("components_ leaves out the directions in which no training rows differ.")
        if problem.triplets is None:  # it holds only the rows that have a label
            sides = threshold_pairs(self.train_classes_)
        else:
            sides, weights = sides_of(problem.triplets), problem.weights
        X = problem.X * self.scale_
        self._set_metric(x, problem, solution, X, sides, weights=weights)


@options
class LMNN(LMNNLearner, SolvedMetricOptions):
    """The metric that pulls each row's nearest classmates in and pushes other classes out.

    By default it is shrunk towards Euclidean distance on standardised columns. ``LMNN.textbook()``
    solves ``LMNNProblem.from_labels(X, y)`` itself. ``components_`` and distances are in the units
    of X; ``problem_`` and ``solution_`` are in those of ``X / scale_``. On more than 2,048 columns
    and fewer rows, the default leaves out the directions in which no training rows differ. That
    changes no vote, and spares a square matrix.

    Args:
        n_neighbors: Target neighbours of each row, by Euclidean distance on ``X / scale_``.
        mu: The weight of the push, in (0, 1); the pull has 1 - mu. ``"auto"`` is 0.5, but under
            the default penalty 0.1 with labels and 0.95 without.
        penalty: As in ``LMNNProblem``. ``"auto"`` is ``"identity"``, in the unit in which the
            median target pair has the squared distance 4.
        lam: Its weight. ``"auto"`` is 1, but under the default penalty 20 with labels, else 3.
        loss, margin, diagonal: As in ``LMNNProblem``.
        constraints: As in ``LMNNProblem``, on the metric in the units of X.
        rank: Fit a metric of at most this rank, which is not convex. ``components_`` then has that
            many rows.
        standardize: Divide each column by its standard deviation. ``"auto"`` does, except for many
            columns of like spread, such as word weights, on which Euclidean distance is clearly
            better without.
        kernel: Learn the metric in this kernel's feature space: ``"rbf"``, ``"polynomial"``,
            ``"linear"``, or a mapping such as ``{"kernel": "rbf", "sigma": 2}``.
        unlabeled: The value of y, such as -1, for a row whose label is not known. ``None`` makes
            every value a class, and so does ``"auto"``, but it refuses a -1 that may be either.
        n_components: Keep only this many directions of the solution.
        n_votes: The number of nearest training rows that vote in ``predict`` and ``score``.
        solver, tol, max_iter, max_time, n_jobs: As in ``solve``. The last two also cover the
            choice of neighbours.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    _textbook: ClassVar = {"mu": 0.5, "penalty": None, "lam": 1.0, "standardize": False}

    n_neighbors: int = 3
    mu: float | str = "auto"
    loss: str | Loss = "hinge"
    margin: ArrayLike = 1.0
    penalty: PenaltyChoice | None = "auto"
    lam: float | str = "auto"
    diagonal: bool = False
    constraints: Constraints = ()
    rank: int | None = None
    standardize: bool | str = "auto"
    n_jobs: int | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, or from triplets of points as X.

        Labels and ``triplets`` may be given together. With several labels a row, rows that share a
        label are classmates.

        With labels, ``sample_weight`` has a number for each row, which weighs the triplets that it
        anchors; otherwise one for each triplet. Whatever has weight 0 is as if absent.
        """
        return self._fit(X, y, triplets=triplets, sample_weight=sample_weight)

    def _ignores_units(self) -> bool:
        plain = self.penalty is None and not as_flag(self.diagonal, "diagonal")
        return plain and isinstance(self.constraints, list | tuple) and not self.constraints

    def _pose(self, data: Supervision) -> LMNNProblem:
        labels, count = data.labels, as_count(self.n_neighbors, "n_neighbors")
        if labels is not None and np.asarray(self.margin).ndim:
            raise InputError(ONE_MARGIN)
        self.scale_ = standard_scales(self.standardize, data, self._scales(data.in_use))
        Z = data.X / self.scale_
        if data.listed or not labels or labels.several or not as_loss(self.loss).vanishes:
            rows = len(labels.known if labels else Z)
            impostors = max(_MOST_LISTED // (count * rows), _FEWEST_IMPOSTORS)
            listed = data.all_triplets(Z, count, impostors)
            given = listed.options(self.margin) | self._terms(data, Z, listed.rows[:, :2])
            return LMNNProblem(data.columns / self.scale_, listed.rows, **given)
        known = labels.rows
        targets = class_targets(Z[known], labels.classes, labels.codes, count)
        given = self._terms(data, Z, known[targets]) | {"margin": self.margin}
        columns = data.columns / self.scale_
        return from_targets(columns, labels, known[targets], data.row_weights, **given)

    def _terms(self, data: Supervision, Z: Array, targets: IntArray) -> dict[str, Any]:
        """The problem's options, with every ``"auto"`` settled. That may change ``scale_``."""
        given, usual = self._params("loss", "penalty", "diagonal", "rank"), (0.5, 1.0)
        if is_auto(self.penalty):
            self.scale_, given["penalty"] = self.scale_ * target_unit(Z, targets), "identity"
            usual = _OF_LABELS if data.labels else _OF_TRIPLETS
        for name, value in zip(("mu", "lam"), usual, strict=True):
            given[name] = value if is_auto(getattr(self, name)) else getattr(self, name)
        return given | {"constraints": self._scaled_constraints()}


def target_unit(Z: Array, targets: IntArray) -> float:
    """The divisor of Z that puts the median target pair at its distance, equal rows apart."""
    squared = squared_distances(Z, distinct_rows(targets, len(Z)))
    typical = np.median(squared[squared > 0]) if squared.any() else Z.var(axis=0).sum() or 1.0
    return math.sqrt(typical / _TARGET_DISTANCE)


def from_targets(
    Z: Array, labels: Labels, targets: IntArray, weights: Array | None, **given: Any
) -> LMNNProblem:
    """LMNN with all impostors, on the rows of Z that have a label."""
    rows = labels.rows
    if len(targets) == len(rows):  # a repeated pair shows that they are no table
        targets = np.concatenate([targets, targets[:1]])
    given |= {"targets": np.searchsorted(rows, targets)}
    given |= {"weights": None if weights is None else weights[rows]}
    return LMNNProblem.from_labels(Z[rows], labels.classes[labels.codes], **given)


@dataclass(frozen=True, eq=False)
class _Learner(Learner):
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
        span, (usual, _) = Span.of(task), _OF_LABELS if task.mines else _OF_TRIPLETS
        mu = usual if is_auto(self.mu, "mu") else as_number(self.mu, "mu", high=1.0)
        learner = _Learner(mu, _size(task))
        parts = exams_of(span.task, self.cv, rng, n_voters=max(self._vote_counts()))
        spans = [(Span.of(part), exam) for part, exam in parts]
        wide = any(each.axes is not None for each, _ in spans)
        folds = [MetricFold(learner, each.task, exam) for each, exam in spans]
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
