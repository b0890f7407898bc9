"""Large-margin nearest neighbours."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from um2l_cvx._base.checks import as_count, as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Factors, Solution, point_of
from um2l_cvx._base.triplets import class_targets
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.pairs import distinct_rows
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import ONE_MARGIN, Constraints, squared_distances
from um2l_cvx.estimators._labels import Labels, is_auto
from um2l_cvx.estimators.metric.base import (
    MetricLearner,
    SolvedMetricOptions,
    threshold_pairs,
)
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.estimators.tuning.scoring import standard_scales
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
MU_OF_LABELS, MU_OF_TRIPLETS = 0.1, 0.95
_LAM_OF_LABELS, _LAM_OF_TRIPLETS = 20.0, 3.0
_MOST_FULL = 2048  # columns, beyond which the default metric of wide data is kept thin


class LMNNLearner(MetricLearner):
    """What ``LMNN`` and ``LMNNCV`` share: ``problem_`` is an ``LMNNProblem`` on ``X / scale_``."""

    saved_attributes = (*MetricLearner.saved_attributes, "scale_")
    penalty: Any = "auto"  # for LMNNCV, which has no such option
    _why_zero = (
        "No metric gains as much on the triplets as its pull and penalty cost. Check that near "
        "comes before far; or raise mu or the weights, or lower the lam of a penalty."
    )

    def _adopt(self, data: Supervision, problem: Any, solution: Solution) -> tuple[str, ...]:
        x, notes, weights = point_of(solution), tuple[str, ...](), None
        if isinstance(x, Factors) and is_auto(self.penalty) and self._width > _MOST_FULL:
            x = replace(x, padded=(False,))
            notes = ("components_ leaves out the directions in which no training rows differ.",)
        if problem.triplets is None:  # it holds only the rows that have a label
            sides = threshold_pairs(self.train_classes_)
        else:
            sides, weights = sides_of(problem.triplets), problem.weights
        X = problem.X * self.scale_
        self._set_metric(x, problem, solution, X, sides, weights=weights)
        return notes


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
        return from_targets(
            data.columns / self.scale_, labels, known[targets], data.row_weights, **given
        )

    def _terms(self, data: Supervision, Z: Array, targets: IntArray) -> dict[str, Any]:
        """The problem's options, with every ``"auto"`` settled. That may change ``scale_``."""
        given, usual = self._params("loss", "penalty", "diagonal", "rank"), (0.5, 1.0)
        if is_auto(self.penalty):
            self.scale_, given["penalty"] = self.scale_ * target_unit(Z, targets), "identity"
            usual = (
                (MU_OF_LABELS, _LAM_OF_LABELS)
                if data.labels
                else (MU_OF_TRIPLETS, _LAM_OF_TRIPLETS)
            )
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
