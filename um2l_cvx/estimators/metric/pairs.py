"""Metrics from similar and dissimilar pairs: LDML, and MMC and DML-eig with their budget."""

import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import qr

from um2l_cvx._base.checks import as_count, as_flag, as_generator
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    UnboundedError,
    muted,
    warn,
)
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.solution import Solution, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics.linalg import quadratic_forms
from um2l_cvx._numerics.pairs import distinct_pairs
from um2l_cvx._solve import solve
from um2l_cvx.estimators._base import cut_short, options
from um2l_cvx.estimators._comparisons import Constraints, squared_distances
from um2l_cvx.estimators._labels import Labels, is_auto
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators.metric.base import MetricLearner, SolvedMetricOptions
from um2l_cvx.estimators.metric.supervision import Supervision, pairs_from_labels
from um2l_cvx.estimators.tuning.folds import Ruler, Task, clearly_better
from um2l_cvx.estimators.tuning.search import FOLD_TOL
from um2l_cvx.problems import Loss, MMCProblem, PairProblem
from um2l_cvx.problems.models.budget import DMLEigProblem
from um2l_cvx.problems.penalties import PenaltyChoice

#: Under LDML's default penalty: the median squared distance of a pair, and lam times the rows.
_PAIR_DISTANCE, _LAM_ROWS = 8.0, 3.0
_ERRORS = 1.5  # standard errors by which the optimum may trail Euclidean distance on held-out rows
_MIXED = (
    "The optimal metric chooses clearly worse neighbours for held-out rows than Euclidean distance "
    "on z-scores, so components_ holds an even mixture of the two. Give shrinkage a number to keep "
    "the optimum."
)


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

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        sides = problem.similar, problem.dissimilar
        self._set_metric(solution.x, problem, solution, problem.X, sides)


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
        given["lam"] = usual if is_auto(self.lam, "lam") else self.lam
        given["constraints"] = self._scaled_constraints()
        signs = np.where(np.arange(len(pairs)) < len(similar), 1, -1)
        return PairProblem(X / self.scale_, pairs, signs, **given)

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        sides = problem.pairs[problem.signs > 0], problem.pairs[problem.signs < 0]
        self._set_metric(point_of(solution), problem, solution, data.X, sides)
        if not cut_short(solution) and self.n_components is None:  # else it is for another metric
            squared = problem.best_threshold(solution.x)
            self.threshold_ = float(np.sign(squared) * np.sqrt(abs(squared)))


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


@options
class _BudgetLearner(PairLearner):
    _textbook: ClassVar = {"shrinkage": 0.0}

    shrinkage: float | str = "auto"

    def _ignores_units(self) -> bool:
        return self.shrinkage == 0 and not getattr(self, "diagonal", False)

    def _shrunk(self, data: Supervision, similar: IntArray) -> tuple[Array, IntArray]:
        """The rows and the similar pairs, with one more pair along each column, which adds to the
        diagonal of the budget's scatter. So the problem remains the paper's."""
        X, (n, d) = data.columns, data.X.shape
        share = self._shrinkage(min(len(np.unique(similar)), len(similar)))
        if not share:
            return X, similar
        metric_footprint(d).require()
        scales = self._scales(data.in_use)
        level = squared_distances(X / scales, similar).sum() / d or 1.0
        steps = np.vstack([np.zeros(d), np.diag(scales * math.sqrt(level * share / (1 - share)))])
        added = np.column_stack([np.full(d, n), n + 1 + np.arange(d)])
        return np.vstack([X, X.mean(axis=0) + steps]), np.vstack([similar, added])

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        """These optima have few directions, or hang on one pair, and no shrinkage cures that."""
        X, M = data.columns, solution.x
        if is_auto(self.shrinkage) and data.labels is not None:
            scales, centred = self._scales(X), X - X.mean(axis=0)
            if clearly_better(Ruler.of(X / scales), self._fold_ruler, Task.of(data, X), _ERRORS):
                level = quadratic_forms(centred, M).sum() / np.sum((centred / scales) ** 2)
                weights = level * (np.ptp(X, axis=0) > 0) / scales**2
                M = (M + np.diag(weights)) / 2
                notes.append(_MIXED)
        similar = problem.similar[problem.similar[:, 0] < len(X)]
        self._set_metric(M, problem, solution, X, (similar, problem.dissimilar))

    def _fold_ruler(self, part: Task) -> Ruler:
        """The distances of a rough fit on the training rows of a fold."""
        data, present = part.data, np.isin(np.arange(len(part.Z)), part.rows)
        assert data.labels is not None
        none = np.zeros((0, 2), np.int64)
        fold = replace(data, labels=data.labels.among(present), pairs=(none, none))
        with muted(ConvergenceWarning, DataWarning):
            problem = self._pose(fold)
            found = solve(problem, tol=FOLD_TOL, max_time=time_left(self.max_time, 3))
        return Ruler.of(part.Z, found.x)

    def _unbounded(self, what: str) -> UnboundedError:
        return UnboundedError(
            f"{type(self).__name__} is unbounded here: {what}, so its weight can grow for free. "
            "Leave shrinkage at its default, which always gives an optimum."
        )


@options
class MMC(_BudgetLearner):
    """The metric that spreads dissimilar pairs furthest while similar ones stay within a budget.

    The result does not depend on the units of X, in which ``problem_`` and ``solution_`` are.

    Args:
        form: ``"sqrt"`` sums distances; ``"squared"`` sums their squares, and has rank one.
        diagonal: Learn only a weight for each feature.
        shrinkage: In [0, 1): how far the similar pairs' scatter is moved towards a multiple of the
            columns' variances. For that, ``problem_`` has d + 1 rows and d similar pairs after the
            caller's. ``"auto"`` is 6d / (6d + n) for n rows. It also mixes the optimum with
            Euclidean distance if held-out labels show it clearly worse, and a note then says so.
        n_constraints: Pairs of each kind to draw from labels.
        random_state: Seeds that draw.

    The other arguments are those of ``LMNN``.
    """

    form: str = "sqrt"
    diagonal: bool = False
    n_constraints: int | None = None

    def _default_count(self) -> int:
        """Enough similar pairs to span what the classes span, or the problem is unbounded."""
        return max(2000, 20 * self._width)

    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> MMCProblem:
        (X, similar), given = self._shrunk(data, similar), self._params("form", "diagonal")
        try:
            return MMCProblem(X, similar, dissimilar, **given)
        except UnboundedError:
            if data.labels is None and data.signs is None and not self._has_kernel:
                raise  # it names a pair by the caller's own numbers
        if data.labels is not None:  # the draw may have missed a column that is rarely set
            similar = np.vstack([similar, _spanning_pairs(X, data.labels)])
            with suppress(UnboundedError):
                return MMCProblem(X, similar, dissimilar, **given)
        within, between = ((X[p[:, 0]] != X[p[:, 1]]).any(axis=0) for p in (similar, dissimilar))
        what = "a function in the kernel's space" if self._has_kernel else "a mix of the columns"
        for column in np.flatnonzero(between & ~within)[:1].tolist():
            what = f"column {getattr(self, 'feature_names_in_', range(X.shape[1]))[column]!r}"
        raise self._unbounded(
            f"{what} is equal across every similar pair, and yet tells rows apart"
        )


def _spanning_pairs(X: Array, labels: Labels) -> IntArray:
    """A few similar pairs that, between them, differ in every direction in which any such does."""
    _, first, inverse = np.unique(labels.codes, return_index=True, return_inverse=True)
    pairs = np.column_stack([labels.rows[first][inverse], labels.rows])
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    differences = X[pairs[:, 0]] - X[pairs[:, 1]]
    lengths = np.linalg.norm(differences, axis=0)
    _, order = qr((differences / np.where(lengths > 0, lengths, 1)).T, mode="r", pivoting=True)
    return pairs[np.sort(order[: X.shape[1]])]


@options
class DMLEig(_BudgetLearner):
    """The metric that parts the closest dissimilar pair furthest, within MMC's budget.

    Only the closest pairs count, so one wrong label can decide the optimum. ``problem_`` and
    ``solution_`` are in the units of X.

    Args:
        n_neighbors: From labels, each row is paired with this many of its nearest classmates, and
            as many of its nearest rows of other classes.
        standardize: Choose those among z-scored rows, so that the result does not depend on the
            units of X.
        shrinkage: As in ``MMC``.
        random_state: Seeds the choice of a kernel's landmarks.

    The other arguments are those of ``LMNN``.
    """

    n_neighbors: int = 3
    standardize: bool = True

    def _from_labels(self, data: Supervision, labels: Labels) -> tuple[IntArray, IntArray]:
        X, count = data.columns, as_count(self.n_neighbors, "n_neighbors")
        Z = X / self._scales(X) if as_flag(self.standardize, "standardize") else X
        anchor, near, far = data.mined(Z, count, count).rows.T
        similar, dissimilar = (distinct_pairs(anchor, other)[0] for other in (near, far))
        return similar, separable(X, dissimilar)

    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> DMLEigProblem:
        refuse_equal_points(data, "every metric scores 0")
        try:
            return DMLEigProblem(*self._shrunk(data, similar), dissimilar)
        except UnboundedError:
            if data.labels is None and data.signs is None and not self._has_kernel:
                raise
            what = "a direction is equal across every similar pair, and yet parts every other"
            raise self._unbounded(what) from None
