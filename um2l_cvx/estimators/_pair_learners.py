"""MMC and ITML, which learn from similar and dissimilar pairs."""

from abc import abstractmethod
from contextlib import nullcontext
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_generator, as_indices, as_psd
from um2l_cvx._base.errors import DataWarning, InputError, UnboundedError, muted, warn
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray, Seed
from um2l_cvx._numerics.linalg import quadratic_forms
from um2l_cvx.estimators._advice import advise
from um2l_cvx.estimators._base import only_one
from um2l_cvx.estimators._constraints import warn_if_in_a_fold
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._metric import MetricLearner
from um2l_cvx.estimators._pairs import as_signs, pairs_from_labels, spanning_pairs
from um2l_cvx.problems import ITMLProblem, MMCProblem
from um2l_cvx.problems.models.budget import BudgetProblem
from um2l_cvx.problems.models.sdml import SDMLProblem

_PairProblem: TypeAlias = BudgetProblem | ITMLProblem | SDMLProblem

_TOO_RICH = (
    "MMC is unbounded with this kernel: some function in its space is equal across every similar "
    "pair, and yet tells rows apart. Take far fewer landmarks than rows, as in "
    "kernel={'kernel': 'rbf', 'n_landmarks': 20}, pass diagonal=True, or use LMNN or ITML."
)


class Pairs(NamedTuple):
    """The caller's own pairs come first in each list, so that messages number them as given."""

    similar: IntArray
    dissimilar: IntArray
    given: tuple[IntArray, IntArray]
    labels: Labels | None
    signs: BoolArray | None  # for pairs of points: which of them are similar


class PairLearner(MetricLearner):
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        *,
        similar: ArrayLike = None,
        dissimilar: ArrayLike = None,
    ) -> Self:
        """Learn from labels, from ``similar`` and ``dissimilar`` pairs of row numbers, or both.

        X may also hold pairs of points, in shape ``(n, 2, n_features)``, each with y = +1 or -1.
        """
        init = self._begin()
        X, pairs = self._read(X, y, similar, dissimilar)
        X, notes = self._columns(X, pairs)
        problem = self._stated(X, pairs)
        if isinstance(problem, MMCProblem):  # ITML's prior holds it near z-scores
            advise(self, X, "LMNNCV", penalised=False, mined=False)
        solution = self._solve_noting(problem, init, notes)
        self._set_metric(solution.x, problem.X, problem.similar, problem.dissimilar)
        self.problem_, self.solution_ = problem, solution
        return self

    def _pose(
        self, X: ArrayLike, y: ArrayLike, *, similar: ArrayLike = None, dissimilar: ArrayLike = None
    ) -> _PairProblem:
        return self._stated(*self._read(X, y, similar, dissimilar))

    def _read(
        self, X: ArrayLike, y: ArrayLike, similar: ArrayLike, dissimilar: ArrayLike
    ) -> tuple[Array, Pairs]:
        warn_if_in_a_fold(similar=similar, dissimilar=dissimilar)
        X, formed = self._training_rows(X, 2)
        signs = None
        if formed is not None:
            only_one(**{"pairs of points": formed}, similar=similar, dissimilar=dissimilar)
            signs = as_signs(y, len(formed))
            similar, dissimilar, y = formed[signs], formed[~signs], None
        if y is None and (similar is not None or dissimilar is not None):
            given = _rows(similar, "similar", len(X)), _rows(dissimilar, "dissimilar", len(X))
            return X, Pairs(*given, given, None, signs)
        labels = self._keep_labels(X, y, "similar= and dissimilar=")
        near, far = (
            np.zeros((0, 2), np.int64)
            if rows is None or not len(rows)
            else _rows(rows, kind, len(X))
            for kind, rows in (("similar", similar), ("dissimilar", dissimilar))
        )
        alike, unlike = self._from_labels(X, labels)
        pairs = Pairs(np.vstack([near, alike]), np.vstack([far, unlike]), (near, far), labels, None)
        if not len(pairs.similar):
            raise InputError("No two rows share a label, so there are no similar pairs.")
        if not len(pairs.dissimilar):
            raise InputError("All rows share a label, or nearly, so there are no dissimilar pairs.")
        return X, pairs

    def _columns(self, X: Array, pairs: Pairs) -> tuple[Array, tuple[str, ...]]:
        """The table on which to pose the problem, and notes on how it differs from X."""
        return X, ()

    def _stated(self, X: Array, pairs: Pairs) -> _PairProblem:
        # For pairs of points the problem's warnings would give row numbers of our own making.
        with nullcontext() if pairs.signs is None else muted(DataWarning):
            problem = self._problem(X, pairs)
        if pairs.signs is not None:
            places = np.argsort(~pairs.signs, kind="stable")
            first, second = np.vstack(pairs.given).T
            if (equal := places[first == second]).size:
                warn(
                    f"{equal.size} of {len(places)} pairs join two equal points, such as "
                    f"pairs[{equal.min()}]. They are scored as written."
                )
        return problem

    @abstractmethod
    def _from_labels(self, X: Array, labels: Labels) -> tuple[IntArray, IntArray]:
        """Similar and dissimilar pairs."""

    @abstractmethod
    def _problem(self, X: Array, pairs: Pairs) -> _PairProblem: ...


def _rows(pairs: ArrayLike, kind: str, n_rows: int) -> IntArray:
    return as_indices([] if pairs is None else pairs, f"{kind} pairs", size=n_rows, widths=(2,))


class _DrawsPairs(PairLearner):
    def _from_labels(self, X: Array, labels: Labels) -> tuple[IntArray, IntArray]:
        count = self._default_count() if self.n_constraints is None else self.n_constraints
        count, rng = as_count(count, "n_constraints"), as_generator(self.random_state)
        return pairs_from_labels(labels, count, rng)

    @abstractmethod
    def _default_count(self) -> int: ...


class MMC(_DrawsPairs):
    """The metric that spreads dissimilar pairs furthest while similar ones stay within a budget.

    The result does not depend on the units of X, in which ``problem_`` and ``solution_`` are.

    Args:
        form: ``"sqrt"`` sums distances; ``"squared"`` sums their squares, and has rank one.
        diagonal: Learn only a weight for each feature.
        n_constraints: Pairs of each kind to draw from labels.
        kernel: Learn the metric in this kernel's feature space: ``"rbf"``, ``"polynomial"``,
            ``"linear"``, or a mapping such as ``{"kernel": "rbf", "sigma": 2}``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        random_state: Seeds the draw of pairs.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        form: str = "sqrt",
        diagonal: bool = False,
        n_constraints: int | None = None,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.form = form
        self.diagonal = diagonal
        self.n_constraints = n_constraints
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _default_count(self) -> int:
        """Enough similar pairs to span what the classes span, or the problem is unbounded."""
        return max(2000, 20 * self._width)

    def _columns(self, X: Array, pairs: Pairs) -> tuple[Array, tuple[str, ...]]:
        if self.diagonal:  # a weight for each column cannot single out a combination of them
            return X, ()
        return self._without_rounding(X, pairs.labels, pairs.given)

    def _problem(self, X: Array, pairs: Pairs) -> MMCProblem:
        options: dict[str, Any] = {"form": self.form, "diagonal": self.diagonal}
        try:
            return MMCProblem(X, pairs.similar, pairs.dissimilar, **options)
        except UnboundedError as error:
            if self._has_kernel and pairs.labels is None:
                raise UnboundedError(_TOO_RICH) from None
            if pairs.signs is not None:
                raise UnboundedError(
                    f"{error} (dissimilar[k] counts the pairs labelled -1, and the numbers after "
                    "it count the distinct points, in sorted order.)"
                ) from None
            if pairs.labels is None:
                raise
        # The draw may have missed a direction, such as a column that is rarely set.
        similar = np.vstack([pairs.similar, spanning_pairs(X, pairs.labels)])
        try:
            return MMCProblem(X, similar, pairs.dissimilar, **options)
        except UnboundedError:
            raise UnboundedError(self._why_unbounded(X, similar, pairs.dissimilar)) from None

    def _why_unbounded(self, X: Array, similar: IntArray, dissimilar: IntArray) -> str:
        if self._has_kernel:
            return _TOO_RICH
        within, between = ((X[p[:, 0]] != X[p[:, 1]]).any(axis=0) for p in (similar, dissimilar))
        what, remedy = "some combination of the columns", "Reduce them by PCA, pass diagonal=True,"
        for column in np.flatnonzero(between & ~within)[:1].tolist():
            name = getattr(self, "feature_names_in_", range(X.shape[1]))[column]
            what, remedy = f"column {name!r}", "Drop that column,"
        return (
            f"MMC is unbounded on these labels: {what} is constant within every class, and yet "
            f"tells rows apart, so its weight can grow for free. {remedy} or use LMNN or ITML."
        )


class ITML(_DrawsPairs):
    """The metric nearest to a prior that keeps similar pairs close and dissimilar ones apart.

    ``problem_`` and ``solution_`` are in the units of X; the default prior does the standardising.

    Args:
        gamma: The weight of the pairs against the prior.
        prior: ``"variance"`` (Euclidean distance on z-scores), ``"identity"``, ``"covariance"``
            (its inverse), or a positive definite matrix.
        bounds: ``(u, l)``: squared distances should be below u if similar and above l if not. By
            default, the 5th and 95th percentiles of the pairs' squared distances under the prior.
        n_constraints: Pairs of each kind to draw from labels.
        kernel: Learn the metric in this kernel's feature space: ``"rbf"``, ``"polynomial"``,
            ``"linear"``, or a mapping such as ``{"kernel": "rbf", "sigma": 2}``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        random_state: Seeds the draw of pairs.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        gamma: float = 1.0,
        prior: str | ArrayLike = "variance",
        bounds: tuple[float, float] | None = None,
        n_constraints: int | None = None,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.gamma = gamma
        self.prior = prior
        self.bounds = bounds
        self.n_constraints = n_constraints
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _default_count(self) -> int:
        return min(max(20 * len(self.classes_) ** 2, 200), 2000)

    def _problem(self, X: Array, pairs: Pairs) -> ITMLProblem:
        prior, bounds, similar, dissimilar = (
            named_prior(self.prior, X, self._scales(X)),
            self.bounds,
            *pairs[:2],
        )
        apart = (X[dissimilar[:, 0]] != X[dissimilar[:, 1]]).any(axis=1)
        if (equal := np.flatnonzero(~apart[: len(pairs.given[1])])).size:
            place = f"dissimilar[{equal[0]}] = {dissimilar[equal[0]].tolist()}"
            if pairs.signs is not None:
                place = f"pairs[{np.flatnonzero(~pairs.signs)[equal[0]]}], labelled dissimilar,"
            raise InputError(
                f"{place} joins two identical points ({equal.size} such pairs do). No metric "
                "separates them, so the objective is infinite for every M. Drop those pairs."
            )
        if not apart.any():
            raise InputError("The rows of different classes are identical: no metric parts them.")
        dissimilar = dissimilar[apart]  # we drew the others ourselves, from different classes
        if bounds is None:
            first, second = np.concatenate([similar, dissimilar]).T
            squared = quadratic_forms(X[first] - X[second], prior)
            if not (squared > 0).any():
                raise InputError("Every pair joins two equal rows, so there is nothing to learn.")
            low, high = np.percentile(squared[squared > 0], [5, 95])
            bounds = float(low), float(high)
        return ITMLProblem(X, similar, dissimilar, bounds=bounds, gamma=self.gamma, prior=prior)


def named_prior(prior: str | ArrayLike, X: Array, scales: Array) -> Array:
    """The matrix that an estimator's ``prior`` stands for."""
    d = X.shape[1]
    metric_footprint(d).require()
    if not isinstance(prior, str):
        return as_psd(prior, "prior", size=d)
    kinds = ("variance", "identity", "covariance")
    if as_choice(prior, "prior", kinds, also="a matrix") == "identity":
        return np.eye(d)
    if prior == "variance":
        return np.diag(scales**-2)
    Z = (X - X.mean(axis=0)) / scales
    inverse = np.linalg.inv(Z.T @ Z / len(Z) + 1e-6 * np.eye(d))  # definite, whatever the rank
    return (inverse + inverse.T) / 2 / np.outer(scales, scales)
