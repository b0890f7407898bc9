"""What every estimator does: read its input, pose its problem, solve it, and keep the evidence."""

from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn, Self, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from um2l_cvx._base.checks import as_amounts, as_floats, as_points
from um2l_cvx._base.errors import ConvergenceWarning, InputError, TooLargeError, muted, warn
from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.solution import Certificate, Solution, Status, in_units, noted, point_of
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._solve import solve
from um2l_cvx.estimators._labels import Labels, read_labels, require_classes
from um2l_cvx.estimators._limits import interrupted, time_left, wind_up, within_limits
from um2l_cvx.problems.problem import Problem

#: Entries in the dense arrays that define a model: its matrices, its kernels or its data.
MAX_ENTRIES = 500_000_000
#: A metric counts as 0 if no squared distance reaches this share of the margin; or the second
#: share, if it also scores no better than 0, as where a loose ``tol`` stops short of it.
_NEGLIGIBLE, _SMALL = 1e-6, 1e-2
#: How many arrays as large as X are held at once, in posing a problem and in using a fit.
_FIT_COPIES, _USE_COPIES = 12, 5
_STOPPED = "The solve was interrupted."
_SOLVE_OPTIONS = ("tol", "max_iter", "max_time", "n_init", "n_jobs", "random_state")

T = TypeVar("T")


class NothingLearned(InputError):
    """The optimum is a metric of 0."""


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def options(kind: type[T]) -> type[T]:
    """Make a class's annotated attributes the keyword arguments of its constructor."""
    return dataclass(kw_only=True, eq=False, repr=False)(kind)


@options
class SolverOptions:
    solver: str = "fast"
    tol: float = 1e-6
    max_iter: int | None = None
    max_time: float | None = None
    verbose: bool = False


class Estimator(BaseEstimator):
    """A subclass's ``fit`` names its arguments and passes them to ``_fit``, whose steps are
    ``_read``, ``_pose``, ``_solve`` and ``_adopt``. ``_learn`` joins the last three.

    Beyond scikit-learn's interface, other packages may use ``saved_attributes``, ``textbook``,
    ``pose``, ``start_from`` and the fitted attributes.

    Ctrl-C in ``fit`` leaves any earlier fit as it was. If it had reached a point, the
    ``KeyboardInterrupt`` has the best one as ``solution``, and a copy of the estimator that uses
    that point as ``estimator``, which can be saved.
    """

    #: The fitted attributes that ``save`` keeps. Predictions may depend on nothing else.
    saved_attributes: ClassVar[tuple[str, ...]] = (
        "n_features_in_",
        "feature_names_in_",
        "problem_",
        "solution_",
    )
    #: The options under which nothing is added to the paper's objective.
    _textbook: ClassVar[dict[str, Any]] = {}

    problem_: Any  # a Problem, of the class that ``_pose`` makes
    solution_: Solution
    # For estimators without such options:
    unlabeled: object = None
    rank: int | None = None
    prints_progress = False  # whether ``verbose`` prints lines, instead of drawing one
    _takes_a_start: ClassVar[bool] = True
    _takes_label_sets: ClassVar[bool] = False
    _rescales: ClassVar[bool] = True  # whether x is a metric of ``X / scale_``, given a scale

    @classmethod
    def textbook(cls, **options: Any) -> Self:
        """The estimator with its paper's objective, which the defaults may regularise."""
        return cls(**cls._textbook | options)

    @property
    def certificate_(self) -> Certificate | None:
        """Bounds on the optimum of ``problem_``; ``None`` if that problem is not convex."""
        return self.solution_.certificate

    @property
    def n_iter_(self) -> int:
        return max(self.solution_.n_iter, 1)  # scoring the start is one pass

    def pose(self, X: ArrayLike, y: ArrayLike | None = None, **constraints: ArrayLike) -> Any:
        """The problem that these arguments of ``fit`` state, unsolved and on all their columns.

        A kernel machine gives a list, with one for each of its machines. The estimator is left
        unfitted, but with the attributes that give the problem's units, such as ``scale_``.
        """
        self._begin()
        return self._pose(self._read(X, y, **constraints))

    def start_from(self, other: Self) -> Self:
        """Let the next ``fit`` go on from where another estimator of this class ended."""
        name = type(self).__name__
        if not self._takes_a_start:
            raise InputError(f"{name} has no single descent that could go on from another fit.")
        if not (isinstance(other, type(self)) and other.__sklearn_is_fitted__()):
            raise InputError(f"{name} can start only from a fitted {name}, and not from {other!r}.")
        self._given_start = vars(other) | {"required": True}
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An option that is newer than the pickle takes its textbook value, or its default."""
        super().__setstate__(self._textbook | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        before = vars(self).copy()
        try:
            earlier = self._begin() | self.__dict__.pop("_given_start", {})
            with within_limits(self) as fit:
                self._fit_data(self._read(X, y, **arguments), earlier)
        except KeyboardInterrupt as interrupt:
            vars(interrupt).clear()  # what it holds is for a fold, or a pilot
            self.__dict__ = before
            raise
        if fit.interrupt is not None:
            self.solution_ = _as_interrupted(self.solution_)
            vars(fit.interrupt).update(solution=self.solution_, estimator=copy(self))
            self.__dict__ = before
            raise fit.interrupt
        return self

    def _begin(self) -> dict[str, Any]:
        """Forget the last fit, so that a failed one cannot leave a mixture. Under ``warm_start``,
        return its attributes."""
        names = {*self.saved_attributes, "reading_"} & vars(self).keys()
        earlier = {name: self.__dict__.pop(name) for name in names}
        return earlier if getattr(self, "warm_start", False) else {}

    def _read(self, *data: Any, **arguments: Any) -> Any:
        """The arguments of ``fit``, checked, in the form that the other steps take."""
        raise NotImplementedError

    def _pose(self, data: Any) -> Any:
        raise InputError(
            f"{type(self).__name__} poses no problem that can be bounded, verified or exported."
        )

    def _fit_data(self, data: Any, earlier: dict[str, Any]) -> None:
        """For what a family does around ``_learn``."""
        self._learn(data, earlier)

    def _learn(self, data: Any, earlier: dict[str, Any]) -> None:
        problem = self._pose(data)
        self._keep(data, problem, self._solve(problem, self._warm_start(earlier, problem)))

    def _warm_start(self, earlier: dict[str, Any], problem: Problem) -> Any:
        """The earlier solution, in the units of this problem; None if it has another shape."""
        solution = earlier.get("solution_")
        if solution is None or point_of(solution).shape != problem.shape:
            if "required" in earlier:
                raise InputError(
                    "The fit to start from does not suit these data: it has another number of "
                    f"columns, metrics, kernels or objects than x of shape {problem.shape} needs."
                )
            return None
        ratio: Any = vars(self).get("scale_", 1) / earlier.get("scale_", 1) if self._rescales else 1
        return solution if np.all(ratio == 1) else in_units(point_of(solution), ratio)

    def _solve(self, problem: Problem, init: Any = None, **changes: Any) -> Solution:
        params = self.get_params(deep=False) | changes
        given = {name: params[name] for name in _SOLVE_OPTIONS if name in params}
        if "max_time" not in changes or interrupted():
            given["max_time"] = time_left(given.get("max_time"))
        try:
            with muted(ConvergenceWarning) if interrupted() else nullcontext():
                return solve(problem, self.solver, init=init, progress=bool(self.verbose), **given)
        except KeyboardInterrupt as interrupt:
            if (best := vars(interrupt).get("solution")) is None:
                raise
            wind_up(interrupt)
            return best

    def _keep(self, data: Any, problem: Problem, solution: Solution, *notes: str) -> None:
        self._adopt(data, problem, solution, all_notes := list(notes))
        self.problem_, self.solution_ = problem, noted(solution, *all_notes)

    def _adopt(self, data: Any, problem: Any, solution: Solution, notes: list[str]) -> None:
        """Set the attributes that predictions need, and add to the solution's notes."""

    def _refuse_zero(self, what: str, cause: str) -> NoReturn:
        name = type(self).__name__
        raise NothingLearned(f"{name} ended at a {what} of 0, which tells nothing apart. {cause}")

    def _params(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _points(self, X: Any, *, reset: bool = False) -> Array:
        """X as floats, with scikit-learn's record and check of the columns."""
        if not reset:
            check_is_fitted(self)
        if not reset and hasattr(self, "reading_") and hasattr(X, "columns"):
            from um2l_cvx._base.tables.preparation import as_fitted  # which loads pandas

            names = getattr(self, "feature_names_in_", None)  # the command line's coded columns
            X = as_fitted(X, self.reading_, names, self.n_features_in_)
        if sparse.issparse(X):
            what, remedy = f"A dense copy of X {X.shape}", "Reduce it first, by TruncatedSVD."
            require_room(entries := X.shape[0] * X.shape[-1], what, remedy)
            require_memory(8 * entries * (_FIT_COPIES if reset else _USE_COPIES), what, remedy)
        if np.ma.is_masked(X):
            as_floats(X, "X")
        try:
            checked = validate_data(
                self, X, reset=reset, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False
            )
        except ValueError as error:
            if "could not convert" in str(error):
                as_floats(X, "X")  # raises, and names the cell
            raise InputError(str(error)) from error
        return as_points(checked) if reset else as_floats(checked, "X")

    def _require_target(self, y: Any, alternative: str = "") -> None:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
                + (f" Pass labels, or {alternative}." if alternative else "")
            )

    def _labels(
        self,
        y: Any,
        n_rows: int,
        alternative: str = "",
        weights: Array | None = None,
        X: Array | None = None,
    ) -> Labels:
        """Labels to learn from, of at least two classes."""
        self._require_target(y, alternative)
        labels = read_labels(y, n_rows, self.unlabeled)
        if weights is not None:
            labels = labels.among(weights > 0)
        if labels.several and not self._takes_label_sets:
            raise InputError(
                f"{type(self).__name__} needs one label a row, but y has several labels. "
                "LMNN, MMC, ITML and UM2L learn from those."
            )
        if len(labels.classes) > 1 or not hasattr(self, "classes_"):  # a stream knows further ones
            require_classes(labels, self.unlabeled, X)
        return labels


@options
class Classifier(ClassifierMixin, Estimator):
    unlabeled: object = "auto"

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the rows that have a label."""
        return self._accuracy(self.predict(X), y, sample_weight)

    def _accuracy(self, answers: NDArray[Any], y: Any, sample_weight: Any) -> float:
        """An answer is right if it fits any label of its row."""
        self._require_target(y)
        labels = read_labels(y, len(answers), self.unlabeled)
        codes = codes_among(self.classes_, labels)
        hits = self._fits(answers[labels.rows], codes) & (codes >= 0)
        right = np.bincount(labels.rows, hits)[labels.known] > 0
        return mean_score(right, sample_weight, len(answers), labels.known)

    def _fits(self, answers: NDArray[Any], codes: IntArray) -> Any:
        return answers == self.classes_[codes]


def _as_interrupted(solution: Solution) -> Solution:
    status = Status.INACCURATE if solution.status == Status.TIME_LIMIT else solution.status
    return replace(solution, status=status, notes=tuple(dict.fromkeys((*solution.notes, _STOPPED))))


def vanishes(problem: Problem, solution: Solution, longest: float) -> bool:
    """Whether a solution is 0, given the longest of its squared distances."""
    if not hasattr(problem, "margin"):
        return not longest
    share = _SMALL if solution.objective >= problem.objective_at_zero() else _NEGLIGIBLE
    return bool(longest <= share * (np.max(problem.margin) or 1.0))


def cut_short(solution: Solution) -> bool:
    return solution.status in (Status.TIME_LIMIT, Status.ITERATION_LIMIT) or interrupted()


def codes_among(classes: NDArray[Any], labels: Labels) -> IntArray:
    """Each held-out label's place among the ``classes`` of the fit, or -1 if it is new to them."""
    place = {name: code for code, name in enumerate(classes.tolist())}
    codes = np.array([place.get(name, -1) for name in labels.classes.tolist()])[labels.codes]
    count = len(labels.known)
    if new := count - len(np.unique(labels.rows[codes >= 0])):
        fault = f"{new} of {count} rows have only labels that fit never saw"
        remedy = "In a cross-validation of sorted rows, pass cv=StratifiedKFold(...)."
        if 2 * new > count:
            raise InputError(f"{fault}, so an accuracy would mean nothing. {remedy}")
        warn(f"{fault}, and count as wrong. {remedy}")
    return codes


def mean_score(
    right: NDArray[Any],
    sample_weight: Any,
    n_rows: int = 0,
    rows: Any = slice(None),
    counts: Array | None = None,
) -> float:
    """The share of answers that are right. They belong to ``rows``, and count ``counts`` times."""
    weights, n_rows = np.ones(len(right)) if counts is None else counts, n_rows or len(right)
    if sample_weight is not None:
        weights = weights * as_amounts(sample_weight, "sample_weight", n_rows, "rows")[rows]
    if not weights.any():
        raise InputError("Every weight is 0, so there is nothing to score.")
    return float(np.average(right, weights=weights))


def require_room(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"{what} would take {entries:,} numbers ({8 * entries / 1e9:,.1f} GB), and the limit "
            f"is {MAX_ENTRIES:,}. {remedy}"
        )


def column_scales(X: Array) -> Array:
    """Each column's standard deviation; 1 for a column that is constant, up to rounding."""
    spread = X.std(axis=0)
    return np.where(spread > 1e-14 * np.abs(X).max(axis=0), spread, 1.0)


def only_one(**given: object) -> None:
    """Refuse two sources of constraints, since one of them would be ignored."""
    names = [name for name, value in given.items() if value is not None]
    if len(names) > 1:
        raise InputError(f"Pass either {names[0]} or {names[1]}, not both.")
