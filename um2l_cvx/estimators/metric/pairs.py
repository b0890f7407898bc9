"""Metrics that are learned from similar and dissimilar pairs."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from um2l_cvx._base.checks import as_count, as_flag, as_generator
from um2l_cvx._base.errors import DataWarning, InputError, muted, warn
from um2l_cvx._base.solution import Solution, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx.estimators._base import cut_short, options
from um2l_cvx.estimators._comparisons import Constraints, squared_distances
from um2l_cvx.estimators._labels import Labels, is_auto
from um2l_cvx.estimators.metric.base import MetricLearner, SolvedMetricOptions
from um2l_cvx.estimators.metric.supervision import Supervision, pairs_from_labels
from um2l_cvx.problems import Loss, PairProblem
from um2l_cvx.problems.penalties import PenaltyChoice

#: Under LDML's default penalty: the median squared distance of a pair, and lam times the rows.
_PAIR_DISTANCE, _LAM_ROWS = 8.0, 3.0


@options
class PairLearner(MetricLearner, SolvedMetricOptions):
    _tuple_sizes = (2,)

    random_state: Seed = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, from ``similar`` and ``dissimilar`` pairs of row numbers, or both.

        X may also hold pairs of points, in shape ``(n, 2, n_features)``, each with y = +1 or -1.
        """
        return self._fit(X, y, similar=similar, dissimilar=dissimilar)

    def _pose(self, data: Supervision) -> Any:
        """The caller's own pairs come first in each list, so that messages number them as given."""
        assert data.pairs is not None
        similar, dissimilar = data.pairs
        if data.labels is not None:
            alike, unlike = self._from_labels(data, data.labels)
            similar, dissimilar = np.vstack([similar, alike]), np.vstack([dissimilar, unlike])
            require_both_kinds(similar, dissimilar)
        if data.signs is None:
            return self._problem(data, similar, dissimilar)
        with muted(DataWarning):  # which would give row numbers of our own making
            problem = self._problem(data, similar, dissimilar)
        first, second = np.vstack(data.pairs).T
        if (equal := np.argsort(~data.signs, kind="stable")[first == second]).size:
            warn(
                f"{equal.size} of {len(first)} pairs join two equal points, such as "
                f"pairs[{equal.min()}]. They are scored as written."
            )
        return problem

    def _from_labels(self, data: Supervision, labels: Labels) -> tuple[IntArray, IntArray]:
        count = self._default_count() if self.n_constraints is None else self.n_constraints
        count, rng = as_count(count, "n_constraints"), as_generator(self.random_state)
        return pairs_from_labels(labels, count, rng)

    def _default_count(self) -> int:
        """The pairs of each kind to draw from labels."""
        return 5000

    @abstractmethod
    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> Any: ...

    def _adopt(self, data: Supervision, problem: Any, solution: Solution) -> tuple[str, ...]:
        self._set_metric(
            solution.x, problem, solution, problem.X, (problem.similar, problem.dissimilar)
        )
        return ()


@options
class LDML(PairLearner):
    """Logistic discriminant metric learning (Guillaumin et al., 2009): a metric, and the distance
    below which a pair is called similar, which is ``threshold_``.

    ``components_`` and distances are in the units of X; ``problem_`` and ``solution_`` are in those
    of ``X / scale_``.

    Args:
        penalty: As in ``PairProblem``. ``"auto"`` is ``"identity"``, in the unit in which the
            median pair has the squared distance 8.
        lam: Its weight. ``"auto"`` is 0.001, but under the default penalty 3 / n for n rows.
        threshold: A squared distance to hold fixed, which is otherwise learned.
        loss, margin, diagonal: As in ``PairProblem``.
        constraints: As in ``PairProblem``, on the metric in the units of X.
        standardize: Divide each column by its standard deviation.
        n_constraints: Pairs of each kind to draw from labels.
        random_state: Seeds that draw.

    The other arguments are those of ``LMNN``.
    """

    saved_attributes = (*MetricLearner.saved_attributes, "scale_")
    _textbook: ClassVar = {"penalty": "frobenius", "lam": 1e-3, "standardize": False}
    _why_zero = (
        "No metric parts the dissimilar pairs from the similar ones by as much as its penalty "
        "costs. Check that +1 marks the similar pairs, or lower lam."
    )

    loss: str | Loss = "logistic"
    margin: float = 1.0
    threshold: float | None = None
    penalty: PenaltyChoice | None = "auto"
    lam: float | str = "auto"
    diagonal: bool = False
    constraints: Constraints = ()
    standardize: bool = True
    n_constraints: int = 2000

    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> PairProblem:
        X, pairs = data.X, np.vstack([similar, dissimilar])
        standardize = as_flag(self.standardize, "standardize")
        self.scale_ = self._scales(data.in_use) if standardize else np.ones(X.shape[1])
        given = self._params("loss", "margin", "threshold", "penalty", "lam", "diagonal")
        usual = 1e-3
        if is_auto(self.penalty):
            typical = np.median(squared_distances(X / self.scale_, pairs)) or 1.0
            self.scale_ = self.scale_ * np.sqrt(typical / _PAIR_DISTANCE)
            given["penalty"], usual = "identity", _LAM_ROWS / len(np.unique(pairs))
        if is_auto(self.lam, "lam"):
            given["lam"] = usual
        signs = np.where(np.arange(len(pairs)) < len(similar), 1, -1)
        return PairProblem(
            X / self.scale_, pairs, signs, constraints=self._scaled_constraints(), **given
        )

    def _adopt(self, data: Supervision, problem: Any, solution: Solution) -> tuple[str, ...]:
        sides = problem.pairs[problem.signs > 0], problem.pairs[problem.signs < 0]
        self._set_metric(point_of(solution), problem, solution, data.X, sides)
        if not cut_short(solution) and self.n_components is None:  # else it is for another metric
            squared = problem.best_threshold(solution.x)
            self.threshold_ = float(np.sign(squared) * np.sqrt(abs(squared)))
        return ()


def require_both_kinds(similar: IntArray, dissimilar: IntArray) -> None:
    """Of pairs that come from labels."""
    if not len(similar):
        raise InputError("No two rows share a label, so there are no similar pairs.")
    if not len(dissimilar):
        raise InputError("All rows share a label, or nearly, so there are no dissimilar pairs.")


def refuse_equal_points(data: Supervision, consequence: str) -> None:
    """Refuse the caller's dissimilar pairs that no metric can part."""
    assert data.pairs is not None
    X, dissimilar = data.X, data.pairs[1]
    if (equal := np.flatnonzero((X[dissimilar[:, 0]] == X[dissimilar[:, 1]]).all(axis=1))).size:
        place = f"dissimilar[{equal[0]}] = {dissimilar[equal[0]].tolist()}"
        if data.signs is not None:
            place = f"pairs[{np.flatnonzero(~data.signs)[equal[0]]}], labelled dissimilar,"
        raise InputError(
            f"{place} joins two identical points ({equal.size} such pairs do). No metric "
            f"separates them, so {consequence}. Drop those pairs."
        )


def separable(X: Array, dissimilar: IntArray) -> IntArray:
    """The pairs whose rows differ."""
    apart = (X[dissimilar[:, 0]] != X[dissimilar[:, 1]]).any(axis=1)
    if not apart.any():
        raise InputError("The rows of different classes are identical: no metric parts them.")
    return dissimilar[apart]
