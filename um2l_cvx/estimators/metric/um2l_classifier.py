"""Classification under the metrics of UM²L, as in section 4.2 of the paper."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count
from um2l_cvx._base.errors import (
    DataWarning,
    InputError,
    SmallClassWarning,
    TiedMetricsWarning,
    VanishingMetricWarning,
    muted,
)
from um2l_cvx._base.solution import Factors, noted, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._base.workers import Alarm
from um2l_cvx._run import Request
from um2l_cvx._solve import make_request, solve_quietly
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import Weighted, squared_distances
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._limits import share_of_time, time_left, wind_up
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.metric.um2l import UM2LLearner
from um2l_cvx.estimators.tuning.folds import Ruler, Task, never_zero
from um2l_cvx.problems import Penalty
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, ClassKappa
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.outer.assignments import tied_metrics

#: The weight of the mean penalty of the K metrics, in units in which the mean squared distance of
#: the far pairs is 2.
_WEIGHT = 1e-3
_START_TOL = 3e-2
PILOT_TOL, _PILOT_ROUNDS = 2e-2, 1


@options
class UM2LClassifier(UM2LLearner):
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
        init: ``"auto"`` starts ADS from one metric for each class if K is the number of classes.
            Otherwise, and with ``"anneal"``, a non-convex problem starts as in ``solve``.

    The other arguments are those of ``UM2L``.
    """

    usual_penalty = "frobenius"
    _takes_label_sets = False

    lam: float | str = "auto"  # type: ignore[assignment]
    n_neighbors: int | str = "auto"  # type: ignore[assignment]
    remine: bool = True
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

    def _read(self, X: Any, y: Any, **arguments: Any) -> Supervision:
        self._require_target(y)
        return super()._read(X, y, **arguments)

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        started = perf_counter()
        problem, start = self._prepare(data)
        if (warm := self._warm_start(earlier, problem)) is not None:
            start = warm
        with muted(TiedMetricsWarning) if self.n_metrics is None else nullcontext():
            solution = self._solve(problem, start)
        small = in_their_span(problem, point_of(solution))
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
            problem, tol=PILOT_TOL, max_time=half, random_state=self.random_state
        )
        own = any(isinstance(term, Loss | Penalty) for term in (problem.loss, *_penalties(problem)))
        solver = self.solver if own else "fast"  # a caller's term may suit only one solver
        x, mined, counts = None, None, (self._targets(), self.n_impostors or len(classes))
        try:
            x = class_start(problem, classes, solver, request) if by_class else None
            if self.remine and data.listed is None and not data.random_impostors:
                if x is None or not request.expired():
                    x = pilot(problem, x, solver, request)
                with share_of_time(self.max_time, 2):
                    mined = mine_again(data, problem, x, *counts)
        except KeyboardInterrupt as interrupt:
            if (best := vars(interrupt).get("solution")) is None and x is None:
                raise
            wind_up(interrupt)
            x = x if best is None else point_of(best)
        return problem if mined is None else self._problem(data, problem.X, mined, problem.lam), x

    def _targets(self) -> int:
        if is_auto(self.n_neighbors, "n_neighbors"):
            return target_count(len(self.train_classes_))
        return as_count(self.n_neighbors, "n_neighbors")

    def _mine(self, data: Supervision, Z: Array) -> Weighted:
        ample = np.bincount(self.train_classes_).min() > 3  # a tinier class may be a misspelt label
        with muted(SmallClassWarning) if is_auto(self.n_neighbors) and ample else nullcontext():
            return data.mined(Z, self._targets(), self.n_impostors)

    def _problem(self, data: Supervision, Z: Array, triplets: Weighted, lam: Any) -> UM2LProblem:
        if is_auto(lam, "lam"):
            lam = natural_lam(super()._problem(data, Z, triplets, 1.0))
        return super()._problem(data, Z, triplets, lam)


def target_count(n_rows: int) -> int:
    """Ten targets steady the metrics of a small set; a large one has enough triplets with three."""
    return min(max(5000 // n_rows, 3), 10)


def natural_lam(problem: UM2LProblem) -> float:
    """A lam that penalises equally whatever K, the number of columns and their common unit."""
    far = squared_distances(problem.X, problem.triplets[:, [0, 2]])
    unit = float(np.average(far, weights=problem.weights)) / 2 or 1.0
    quadratic = all(choice in ("frobenius", "identity") for choice in _penalties(problem))
    return _WEIGHT * unit * (unit if quadratic else 1.0) / problem.n_metrics


def _penalties(problem: UM2LProblem) -> list[object]:
    sums = (each if isinstance(each, Mapping) else {each: 1} for each in problem.penalty_choices)
    return [choice for each in sums for choice, weight in each.items() if weight]


def class_start(
    problem: UM2LProblem, classes: IntArray, solver: str, request: Request
) -> Array | Factors | None:
    """A loose solution in which metric k measures the near pairs of class k's anchors.

    That subproblem lies above the ADS objective, so no metric can shrink to nothing unpunished.
    There is none unless the problem is ADS with a metric for each class, and every anchor has a
    class: ``classes`` is -1 for a row that has none.
    """
    if problem.resolved_kappa != NAMED_KAPPAS["ads"] or problem.n_metrics != classes.max() + 1:
        return None
    anchors = classes[problem.triplets[:, 0]]
    if (anchors < 0).any():
        return None
    subproblem = problem.fix(near=anchors)
    return point_of(solve_quietly(subproblem, solver, replace(request, tol=_START_TOL)))


def pilot(
    problem: UM2LProblem, start: Array | Factors | None, solver: str, request: Request
) -> Array | Factors:
    """Metrics that are good enough to choose neighbours with."""
    rounds = None if problem.has_bound else _PILOT_ROUNDS
    given: Any = {"factors" if isinstance(start, Factors) else "init": start}
    asked = replace(request, max_iter=rounds, **given)
    with muted(TiedMetricsWarning, VanishingMetricWarning):  # the final solve speaks for itself
        return point_of(solve_quietly(problem, solver, asked))


def in_their_span(problem: UM2LProblem, x: Array | Factors) -> tuple[UM2LProblem, Array]:
    """A problem and matrices that measure the same distances, without forming those of factors."""
    if not isinstance(x, Factors):
        return problem, x
    with muted(DataWarning):
        return problem.replace(X=problem.margins.points.centred @ x.axes), x.seen_from(x.axes)


def mine_again(
    data: Supervision, problem: UM2LProblem, point: Array | Factors, *counts: int
) -> Weighted | None:
    """So many targets and impostors under the distance that the classifier would vote with, given
    metrics. None if the time runs out."""
    problem, x = in_their_span(problem, point)
    kappa, clock = problem.resolved_kappa, Alarm()
    measures = kappa.weights.T > 0 if isinstance(kappa, ClassKappa) else None
    with suppress(InputError):  # the clock's
        if not clock.rings():
            ruler = Ruler.of(problem.X, never_zero(x), measures)
            return Task.of(data, problem.X).triplets(counts[0], counts[1], ruler)
    return None
