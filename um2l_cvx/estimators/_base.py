"""What every estimator does: check its input, solve its problem, and keep the evidence."""

from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from um2l_cvx._base.checks import as_floats, as_points
from um2l_cvx._base.errors import InputError, TooLargeError
from um2l_cvx._base.solution import Certificate, Factors, Solution, point_of
from um2l_cvx._base.types import Array, ArrayLike, BoolArray
from um2l_cvx._solve import solve
from um2l_cvx.estimators._labels import Labels, read_labels, require_classes
from um2l_cvx.estimators._limits import after_posing, within_limits
from um2l_cvx.problems.problem import Problem

#: Entries in the dense arrays that define a model: its matrices, its kernels or its data.
MAX_ENTRIES = 500_000_000

_SOLVE_OPTIONS = ("tol", "max_iter", "max_time", "n_init", "n_jobs", "random_state")


class Estimator(BaseEstimator):
    """Subclasses take ``solver``, ``tol``, ``max_iter``, ``max_time`` and ``verbose``.

    Beyond scikit-learn's interface, other packages may use ``saved_attributes``, ``pose``, the
    fitted attributes, and a metric learner's ``predict_labels``.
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

    problem_: Problem
    solution_: Solution
    # For the estimators that have no such options:
    unlabeled: object = None
    rank: int | None = None
    _prints_progress = False  # whether ``verbose`` prints lines, instead of drawing one

    def __init_subclass__(cls, **options: Any) -> None:
        if "fit" in vars(cls):
            cls.fit = within_limits(cls.fit)
        super().__init_subclass__(**options)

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

    def pose(self, X: ArrayLike, y: ArrayLike = None, **constraints: ArrayLike) -> Any:
        """The problem that these arguments of ``fit`` state, unsolved and on all their columns.

        A kernel machine gives a list, with one for each of its machines. The estimator is left
        unfitted, but with the attributes that give the problem's units, such as ``scale_``.
        """
        self._begin()
        return self._pose(X, y, **constraints)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An option that is newer than the pickle takes its textbook value, or its default."""
        options = signature(type(self)).parameters.values()
        defaults = {each.name: each.default for each in options if each.default is not each.empty}
        super().__setstate__(defaults | self._textbook | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _begin(self) -> Solution | None:
        """Forget the last fit, so that a failed one cannot leave a mixture; return a warm start."""
        previous = getattr(self, "solution_", None) if getattr(self, "warm_start", False) else None
        for name in self.saved_attributes:
            self.__dict__.pop(name, None)
        return previous

    def _params(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _solve(
        self, problem: Problem, init: Solution | Array | Factors | None = None, **changes: Any
    ) -> Solution:
        if isinstance(init, Solution) and point_of(init).shape != problem.shape:
            init = None
        params = self.get_params(deep=False) | changes
        options = {name: params[name] for name in _SOLVE_OPTIONS if name in params}
        if "max_time" not in changes:
            options["max_time"] = after_posing(options.get("max_time"))
        return solve(problem, self.solver, init=init, progress=bool(self.verbose), **options)

    def _points(self, X: ArrayLike, *, reset: bool = False) -> Array:
        """X as floats, with scikit-learn's record and check of the columns."""
        if not reset:
            check_is_fitted(self)
        if sparse.issparse(X):
            require_room(X.shape[0] * X.shape[-1], "X as a dense array", "Select fewer columns.")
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

    def _require_target(self, y: ArrayLike, alternative: str = "") -> None:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
                + (f" Pass labels, or {alternative}." if alternative else "")
            )

    def _target(self, y: ArrayLike) -> NDArray[Any]:
        self._require_target(y)
        return column_or_1d(y, warn=True)

    def _labels(
        self,
        y: ArrayLike,
        n_rows: int,
        alternative: str = "",
        weights: Array | None = None,
        X: Array | None = None,
    ) -> Labels:
        """Labels to learn from, of at least two classes. A classifier takes at most one a row."""
        self._require_target(y, alternative)
        labels = read_labels(y, n_rows, self.unlabeled)
        if weights is not None:
            labels = labels.among(weights > 0)
        if labels.several and is_classifier(self):
            raise InputError(
                f"{type(self).__name__} predicts one class, but y has several labels a row. "
                "LMNN, MMC, ITML and UM2L learn from those."
            )
        require_classes(labels, self.unlabeled, X)
        return labels


class Classifier(ClassifierMixin):
    unlabeled: object

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """The accuracy on the rows that have a label."""
        predicted = self.predict(X)
        labels = read_labels(y, len(predicted), self.unlabeled)
        right = predicted[labels.rows] == labels.classes[labels.codes]
        return mean_score(right, sample_weight, len(predicted), labels.rows)


def mean_score(
    right: NDArray[Any],
    sample_weight: ArrayLike,
    n_rows: int,
    rows: ArrayLike = slice(None),
    counts: Array | None = None,
) -> float:
    """The share of answers that are right. They belong to ``rows``, and count ``counts`` times."""
    weights = np.ones(len(right)) if counts is None else counts
    if sample_weight is not None:
        given = as_floats(sample_weight, "sample_weight", ndim=1)
        if len(given) != n_rows or given.min() < 0:
            raise InputError(f"sample_weight must hold {n_rows} numbers, none of them negative.")
        weights = weights * given[rows]
    if not weights.any():
        raise InputError("Every weight is 0, so there is nothing to score.")
    return float(np.average(right, weights=weights))


def require_room(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"{what} would take {entries:,} numbers ({8 * entries / 1e9:,.1f} GB), and the limit "
            f"is {MAX_ENTRIES:,}. {remedy}"
        )


def column_scales(X: Array, present: BoolArray | None = None) -> Array:
    """Each column's standard deviation; 1 for a column that is constant, up to rounding."""
    X = X if present is None else X[present]
    spread = X.std(axis=0)
    return np.where(spread > 1e-14 * np.abs(X).max(axis=0), spread, 1.0)


def only_one(**given: object) -> None:
    """Refuse two sources of constraints, since one of them would be ignored."""
    names = [name for name, value in given.items() if value is not None]
    if len(names) > 1:
        raise InputError(f"Pass either {names[0]} or {names[1]}, not both.")
