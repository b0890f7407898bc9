"""Classification under the metrics of UM²L, as in section 4.2 of the paper."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.checks import as_choice, as_count
from um2l_cvx._base.errors import SmallClassWarning, TiedMetricsWarning, muted
from um2l_cvx._base.solution import Factors, Solution, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._solve import make_request
from um2l_cvx.estimators import _training
from um2l_cvx.estimators._base import Classifier
from um2l_cvx.estimators._constraints import Constraints, Weighted
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._limits import share_of_time, time_left
from um2l_cvx.estimators._um2l import MultiMetricLearner, Posed
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import AnyKappa
from um2l_cvx.problems.models.um2l import PenaltyChoice, UM2LProblem
from um2l_cvx.solvers.outer.assignments import tied_metrics


class UM2LClassifier(Classifier, MultiMetricLearner):  # type: ignore[misc]  # score needs y
    """A vote among the distinct training rows nearest under the smallest of K learned distances.

    A tied vote goes to the class of the nearest voter. Units are as in ``UM2L``.

    Args:
        penalty: ``"auto"`` is ``"unit_trace"`` under OVS, and otherwise ``"frobenius"``.
        lam: ``"auto"`` scales the penalty's weight to K and to the distances in the triplets.
            ``problem_.lam`` is the result.
        n_neighbors: Targets of each row. ``"auto"`` takes 10 for up to 500 rows, falling to 3
            beyond 1,250, and as many as there are in a small class.
        remine: Choose the triplets again under the metrics of a rough first fit, and solve the
            problem that those pose. Triplets given to ``fit`` are always kept.
        n_votes: The number of rows that vote.
        init: ``"auto"`` starts ADS from one metric for each class if K is the number of classes.
            Otherwise, and with ``"anneal"``, a non-convex problem starts as in ``solve``.

    The other arguments are those of ``UM2L``.
    """

    usual_penalty = "frobenius"

    def __init__(
        self,
        *,
        n_metrics: int | None = None,
        kappa: str | AnyKappa = "ads",
        loss: str | Loss = "smooth_hinge",
        penalty: PenaltyChoice | Sequence[PenaltyChoice] = "auto",
        lam: float | str = "auto",
        margin: ArrayLike = 1.0,
        diagonal: bool = False,
        constraints: Constraints = (),
        rank: int | None = None,
        n_neighbors: int | str = "auto",
        n_impostors: int | None = 10,
        remine: bool = True,
        n_votes: int = 3,
        standardize: bool = True,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-3,
        max_iter: int | None = None,
        max_time: float | None = None,
        init: str = "auto",
        n_init: int = 1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_metrics = n_metrics
        self.kappa = kappa
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.margin = margin
        self.diagonal = diagonal
        self.constraints = constraints
        self.rank = rank
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.remine = remine
        self.n_votes = n_votes
        self.standardize = standardize
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.init = init
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike = None,
        extra_triplets: ArrayLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn the metrics from the labels, or from ``triplets`` of row numbers if given.

        ``extra_triplets`` are added to either. ``sample_weight`` has a number for each row, which
        weighs the triplets that it anchors, and not its vote. A row of weight 0 is as if absent.
        """
        as_count(self.n_votes, "n_votes")
        self._require_target(y)
        given = {"triplets": triplets, "extra_triplets": extra_triplets}
        return self._fit(X, y, sample_weight=sample_weight, **given)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self._classify(X, as_count(self.n_votes, "n_votes"))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The share of the votes for each of ``classes_``."""
        return self._shares(X, as_count(self.n_votes, "n_votes"))

    def kneighbors(self, X: ArrayLike, n_neighbors: int | None = None) -> tuple[Array, IntArray]:
        """The distances and row numbers of the voters, or of another number of nearest rows."""
        count = self.n_votes if n_neighbors is None else n_neighbors
        distances, found = self._neighbors(X, as_count(count, "n_neighbors"))
        return distances, self._training_numbers()[found]

    def _prepare(self, X: ArrayLike, y: ArrayLike, **arguments: ArrayLike) -> Posed:
        """The problem depends on no option of the final solve, unless ``max_time`` runs short."""
        by_class = as_choice(self.init, "init", ("auto", "anneal")) == "auto"
        posed = super()._prepare(X, y, **arguments)
        if (half := time_left(self.max_time, 2)) == 0:
            return posed
        problem, labels = posed.problem, posed.labels
        assert labels is not None
        classes = labels.by_row(len(problem.X))
        request = make_request(
            problem, tol=_training.PILOT_TOL, max_time=half, random_state=self.random_state
        )
        solver = self.solver if _training.has_own_terms(problem) else "fast"
        x = _training.class_start(problem, classes, solver, request) if by_class else None
        if not self.remine or posed.given.triplets is not None:
            return replace(posed, start=x)
        if x is None or not request.expired():
            x = _training.pilot(problem, x, solver, request)
        with share_of_time(self.max_time, 2):
            mined = _training.mine_again(problem, x, classes, self._targets(), self.n_impostors)
        if mined is None:
            return replace(posed, start=x)
        triplets = Weighted(mined).by_rows(posed.given.row_weights)
        if posed.extra is not None:
            triplets = posed.extra.followed_by(triplets)
        again = self._problem(problem.X, triplets, labels, problem.lam)
        return replace(posed, problem=again, start=x)

    def _targets(self) -> int:
        if _is_auto(self.n_neighbors, "n_neighbors"):
            return _training.target_count(len(self.train_classes_))
        return as_count(self.n_neighbors, "n_neighbors")

    def _mine(self, Z: Array, labels: Labels, n_neighbors: Any) -> IntArray:
        ample = np.bincount(self.train_classes_).min() > 3  # a tinier class may be a misspelt label
        quiet = _is_auto(n_neighbors, "n_neighbors") and ample
        with muted(SmallClassWarning) if quiet else nullcontext():
            return super()._mine(Z, labels, self._targets())

    def _problem(
        self, Z: Array, triplets: Weighted, labels: Labels | None, lam: Any
    ) -> UM2LProblem:
        if _is_auto(lam, "lam"):
            lam = _training.natural_lam(super()._problem(Z, triplets, labels, 1.0))
        return super()._problem(Z, triplets, labels, lam)

    def _finish(
        self, problem: UM2LProblem, init: Array | Factors | None, started: float
    ) -> Solution:
        with muted(TiedMetricsWarning) if self.n_metrics is None else nullcontext():
            solution = self._solve(problem, init, max_time=time_left(self.max_time))
        notes = solution.notes
        small = _training.in_their_span(problem, point_of(solution))
        if not problem.has_bound and (tie := tied_metrics(*small)):
            notes += (f"Metrics {tie[0]} and {tie[1]} are tied, so fewer would vote alike.",)
        return replace(solution, notes=notes, elapsed=perf_counter() - started)


def _is_auto(value: object, name: str) -> bool:
    return isinstance(value, str) and as_choice(value, name, ["auto"], also="a number") == "auto"
