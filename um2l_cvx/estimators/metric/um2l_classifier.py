"""Classification under the metrics of UM²L, as in section 4.2 of the paper."""

from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.checks import as_choice, as_count
from um2l_cvx._base.errors import SmallClassWarning, TiedMetricsWarning, muted
from um2l_cvx._base.solution import Factors, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._solve import make_request
from um2l_cvx.estimators._base import Classifier, noted, options
from um2l_cvx.estimators._comparisons import Weighted
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._limits import share_of_time, time_left
from um2l_cvx.estimators.metric import remining
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.metric.um2l import UM2LLearner
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.outer.assignments import tied_metrics


@options
class UM2LClassifier(Classifier, UM2LLearner):  # type: ignore[misc]  # score needs y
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

    lam: float | str = "auto"  # type: ignore[assignment]
    n_neighbors: int | str = "auto"  # type: ignore[assignment]
    remine: bool = True
    n_votes: int = 3
    tol: float = 1e-3
    init: str = "auto"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike | None = None,
        extra_triplets: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn the metrics from the labels, or from ``triplets`` of row numbers if given.

        ``extra_triplets`` are added to either. ``sample_weight`` has a number for each row, which
        weighs the triplets that it anchors, and not its vote. A row of weight 0 is as if absent.
        """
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

    def _read(self, X: ArrayLike, y: ArrayLike, **arguments: ArrayLike) -> Supervision:
        as_count(self.n_votes, "n_votes")
        self._require_target(y)
        return super()._read(X, y, **arguments)

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        started = perf_counter()
        problem, start = self._prepare(data)
        if (warm := self._warm_start(earlier, problem)) is not None:
            start = warm
        with muted(TiedMetricsWarning) if self.n_metrics is None else nullcontext():
            solution = self._solve(problem, start, max_time=time_left(self.max_time))
        small = remining.in_their_span(problem, point_of(solution))
        if not problem.has_bound and (tie := tied_metrics(*small)):
            note = f"Metrics {tie[0]} and {tie[1]} are tied, so fewer would vote alike."
            solution = noted(solution, note)
        self._keep(data, problem, replace(solution, elapsed=perf_counter() - started))

    def _pose(self, data: Supervision) -> UM2LProblem:
        return self._prepare(data)[0]

    def _prepare(self, data: Supervision) -> tuple[UM2LProblem, Array | Factors | None]:
        """The problem, and any start that posing it has found. Neither depends on an option of the
        final solve, unless ``max_time`` runs short."""
        by_class = as_choice(self.init, "init", ("auto", "anneal")) == "auto"
        problem = super()._pose(data)
        if (half := time_left(self.max_time, 2)) == 0:
            return problem, None
        assert data.labels is not None
        classes = data.labels.by_row(len(problem.X))
        request = make_request(
            problem, tol=remining.PILOT_TOL, max_time=half, random_state=self.random_state
        )
        solver = self.solver if remining.has_own_terms(problem) else "fast"
        x = remining.class_start(problem, classes, solver, request) if by_class else None
        if not self.remine or data.listed is not None or data.random_impostors:
            return problem, x
        if x is None or not request.expired():
            x = remining.pilot(problem, x, solver, request)
        with share_of_time(self.max_time, 2):
            mined = remining.mine_again(problem, x, classes, self._targets(), self.n_impostors)
        if mined is None:
            return problem, x
        triplets = Weighted(mined).by_rows(data.row_weights)
        return self._problem(data, problem.X, triplets, problem.lam), x

    def _targets(self) -> int:
        if is_auto(self.n_neighbors, "n_neighbors"):
            return remining.target_count(len(self.train_classes_))
        return as_count(self.n_neighbors, "n_neighbors")

    def _mine(self, data: Supervision, Z: Array) -> Weighted:
        ample = np.bincount(self.train_classes_).min() > 3  # a tinier class may be a misspelt label
        with muted(SmallClassWarning) if is_auto(self.n_neighbors) and ample else nullcontext():
            return data.mined(Z, self._targets(), self.n_impostors)

    def _problem(self, data: Supervision, Z: Array, triplets: Weighted, lam: Any) -> UM2LProblem:
        if is_auto(lam, "lam"):
            lam = remining.natural_lam(super()._problem(data, Z, triplets, 1.0))
        return super()._problem(data, Z, triplets, lam)
