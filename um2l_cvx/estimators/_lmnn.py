"""Large-margin nearest neighbours."""

from typing import Self

import numpy as np

from um2l_cvx._base.checks import as_count, as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import point_of
from um2l_cvx._base.triplets import class_targets, make_triplets, triplets_from_label_sets
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx.estimators._advice import advise
from um2l_cvx.estimators._base import only_one
from um2l_cvx.estimators._constraints import (
    ONE_MARGIN,
    Constraints,
    Weighted,
    as_limits,
    warn_if_in_a_fold,
)
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._metric import MetricLearner
from um2l_cvx.estimators._pairs import draw_pairs
from um2l_cvx.estimators._supervision import Supervision, read_supervision
from um2l_cvx.problems.loss import Loss, as_loss
from um2l_cvx.problems.models.lmnn import LMNNProblem
from um2l_cvx.problems.penalties import PenaltyChoice

_THRESHOLD_PAIRS = 2000
#: Where the labels' triplets must be listed, each target gets the nearest impostors that keep the
#: list within this length, but no fewer than the second number.
_MOST_LISTED, _FEWEST_IMPOSTORS = 100_000, 10


class LMNN(MetricLearner):
    """The metric that pulls each row's nearest classmates in and pushes other classes out.

    From labels it solves ``LMNNProblem.from_labels(X, y, n_neighbors=..., mu=...)``. ``problem_``
    and ``solution_`` are in the units of X.

    Args:
        n_neighbors: Target neighbours of each row, by Euclidean distance.
        mu: The weight of the push, in (0, 1); the pull has 1 - mu.
        loss, margin, penalty, lam, diagonal, constraints: As in ``LMNNProblem``, in the units of X.
        rank: Fit a metric of at most this rank, which is not convex. ``components_`` then has that
            many rows.
        standardize: Choose the targets among z-scored rows. It changes nothing else.
        kernel: Learn the metric in this kernel's feature space: ``"rbf"``, ``"polynomial"``,
            ``"linear"``, or a mapping such as ``{"kernel": "rbf", "sigma": 2}``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time, n_jobs: As in ``solve``. The last two also cover the
            choice of neighbours.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        mu: float = 0.5,
        loss: str | Loss = "hinge",
        margin: ArrayLike = 1.0,
        penalty: PenaltyChoice | None = None,
        lam: float = 1.0,
        diagonal: bool = False,
        constraints: Constraints = (),
        rank: int | None = None,
        standardize: bool = False,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mu = mu
        self.loss = loss
        self.margin = margin
        self.penalty = penalty
        self.lam = lam
        self.diagonal = diagonal
        self.constraints = constraints
        self.rank = rank
        self.standardize = standardize
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn from labels, from ``triplets`` of row numbers, or from triplets of points as X.

        Labels and ``triplets`` may be given together. With several labels a row, rows that share a
        label are classmates.

        With labels, ``sample_weight`` has a number for each row, which weighs the triplets that it
        anchors; otherwise one for each triplet. Whatever has weight 0 is as if absent.
        """
        init = self._begin()
        X, labels, given = self._read(X, y, triplets, sample_weight)
        kept = X
        notes: tuple[str, ...] = ()
        if self._ignores_units(X.shape[1]):
            rows = None if given.triplets is None else given.triplets.rows
            sides = None if rows is None else (rows[:, [0, 1]], rows[:, [0, 2]])
            kept, notes = self._without_rounding(X, labels, sides)
        problem = self._problem(X, kept, labels, given)
        advise(self, X, "LMNNCV", penalised=self.penalty is not None, mined=labels is not None)
        solution = self._solve_noting(problem, init, notes)
        x = point_of(solution)
        if problem.triplets is None:  # it holds only the rows that have a label and a weight
            pairs = draw_pairs(self.train_classes_, _THRESHOLD_PAIRS, np.random.default_rng(0))
            self._set_metric(x, problem.X, *pairs)
        else:
            pairs = problem.triplets[:, [0, 1]], problem.triplets[:, [0, 2]]
            counts = None if problem.weights is None else np.tile(problem.weights, 2)
            self._set_metric(x, problem.X, *pairs, present=given.present, counts=counts)
        self.problem_, self.solution_ = problem, solution
        return self

    def _ignores_units(self, d: int) -> bool:
        """Whether the objective treats all directions alike. Only then is a column that repeats
        the others of no use: a penalty, a diagonal or a constraint tells it from them."""
        diagonal, limits = as_flag(self.diagonal, "diagonal"), as_limits(self.constraints, d)
        return self.penalty is None and not diagonal and not limits

    def _pose(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> LMNNProblem:
        X, labels, given = self._read(X, y, triplets, sample_weight)
        return self._problem(X, X, labels, given)

    def _read(
        self, X: ArrayLike, y: ArrayLike, triplets: ArrayLike, sample_weight: ArrayLike
    ) -> tuple[Array, Labels | None, Supervision]:
        warn_if_in_a_fold(triplets=triplets)
        X, formed = self._training_rows(X, 3)
        only_one(**{"triplets of points": formed}, y=y)
        only_one(**{"triplets of points": formed}, triplets=triplets)
        given = read_supervision(len(X), formed, triplets, sample_weight, by_row=y is not None)
        if y is None and given.triplets is not None:
            return X, None, given
        return X, self._keep_labels(X, y, "triplets=", given.row_weights), given

    def _problem(
        self, X: Array, kept: Array, labels: Labels | None, given: Supervision
    ) -> LMNNProblem:
        """Neighbours are chosen in X, and the problem is posed on ``kept``."""
        options = self._params("mu", "loss", "penalty", "lam", "diagonal", "rank")
        options["constraints"] = as_limits(self.constraints, X.shape[1])
        listed, weights = given.triplets, given.row_weights
        if labels is not None:
            if np.ndim(self.margin):
                raise InputError(ONE_MARGIN)
            count, rows = as_count(self.n_neighbors, "n_neighbors"), labels.rows
            Z = X / self._scales(X, given.present) if self.standardize else X
            if listed is None and not labels.several and as_loss(self.loss).vanishes:
                targets = class_targets(Z[rows], labels.classes, labels.codes, count)
                if len(targets) == len(rows):  # a repeated pair shows that they are no table
                    targets = np.concatenate([targets, targets[:1]])
                options["weights"] = None if weights is None else weights[rows]
                names = labels.classes[labels.codes]
                return LMNNProblem.from_labels(
                    kept[rows], names, targets=targets, margin=self.margin, **options
                )
            mined = _mine(Z, labels, count).by_rows(weights)
            listed = mined if listed is None else listed.followed_by(mined)
        assert listed is not None
        return LMNNProblem(kept, listed.rows, **listed.options(self.margin), **options)


def _mine(Z: Array, labels: Labels, count: int) -> Weighted:
    impostors = max(_MOST_LISTED // (count * len(labels.known)), _FEWEST_IMPOSTORS)
    if labels.several:
        return Weighted(triplets_from_label_sets(Z, labels.membership(len(Z)), count, impostors))
    rows, names = labels.rows, labels.classes[labels.codes]
    return Weighted(rows[make_triplets(Z[rows], names, n_neighbors=count, n_impostors=impostors)])
