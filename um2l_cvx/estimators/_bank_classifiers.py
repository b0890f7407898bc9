"""Classifiers that weigh a bank of kernels: transductive MKL and EasyMKL."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import Classifier, Estimator, column_scales, require_room
from um2l_cvx.estimators._kernel_bank import resolve
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe, base_matrices
from um2l_cvx.problems.kernels.stack import Stack
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem


class _BankClassifier(Classifier, Estimator):
    """One machine for two classes, or one for each class against the rest."""

    saved_attributes = (
        *Estimator.saved_attributes,
        *("classes_", "problems_", "solutions_", "weights_", "dual_coef_", "intercept_"),
        *("kernels_", "mean_", "scale_", "train_points_"),
    )

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """With ``kernels="precomputed"``, X holds the m kernel matrices, in shape (m, n, n).

        With ``kernels="pairwise"`` their shape is (n, n, m), which scikit-learn can cut into folds.
        """
        self._begin()
        problems, rows, n = self._state(X, y)
        solutions = tuple(
            self._solve(problem, max_time=time_left(self.max_time, len(problems) - k))
            for k, problem in enumerate(problems)
        )
        machines = map(self._machine, problems, solutions)
        weights, coefficients, self.intercept_ = map(np.array, zip(*machines, strict=True))
        self.weights_ = weights[0] if len(weights) == 1 else weights
        self.dual_coef_ = np.zeros((len(problems), n))
        self.dual_coef_[:, rows] = coefficients
        self.problems_, self.solutions_ = tuple(problems), solutions
        gaps = [found.certificate.relative_gap for found in solutions if found.certificate]
        self.problem_, self.solution_ = problems[np.argmax(gaps)], solutions[np.argmax(gaps)]
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """For two classes one value a row, positive for ``classes_[1]``; else one for each class.

        Precomputed kernels have the shape (m, new rows, rows of fit); pairwise ones have m last.
        """
        check_is_fitted(self)
        if self.kernels_ is None:
            return self._outputs(self._given(X))
        Z, known = ((A - self.mean_) / self.scale_ for A in (self._points(X), self.train_points_))
        parts = blocks(len(Z), len(self.kernels_) * len(known), entries=2**21)
        return np.concatenate(
            [self._outputs(base_matrices(self.kernels_, Z[part], known)) for part in parts]
        )

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self._winners(self.decision_function(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._bank == "pairwise"
        return tags

    @property
    def _bank(self) -> str | None:
        return self.kernels if isinstance(self.kernels, str) else None

    def _winners(self, values: Array) -> NDArray[Any]:
        return self.classes_[values.argmax(axis=1) if values.ndim == 2 else (values > 0) * 1]

    def _given(self, X: ArrayLike) -> Array:
        matrices = as_floats(X, "X, the precomputed kernels,", ndim=3)
        return np.moveaxis(matrices, 2, 0) if self._bank == "pairwise" else matrices

    def _outputs(self, matrices: Array) -> Array:
        weights, n = np.atleast_2d(self.weights_), self.dual_coef_.shape[1]
        if matrices.shape[::2] != (weights.shape[1], n):
            raise InputError(
                f"There are {len(matrices)} kernels of {matrices.shape[2]} columns, but fit had "
                f"{weights.shape[1]} kernels and {n} rows."
            )
        values = np.einsum("kic,ck->ic", matrices @ self.dual_coef_.T, weights) + self.intercept_
        return values[:, 0] if len(weights) == 1 else values

    def _matrices(self, X: ArrayLike) -> Array | KernelRecipe:
        """The base kernels on all the rows of a fit."""
        if self._bank in ("precomputed", "pairwise"):
            self.kernels_, matrices = None, self._given(X)
            if matrices.shape[1] != matrices.shape[2]:
                raise InputError(
                    f"X has shape {np.shape(X)}, but it must be (m, n, n) for precomputed kernels "
                    "and (n, n, m) for pairwise ones, which are those for cross-validation."
                )
            return matrices
        if self._bank == "product":
            raise InputError(f"{type(self).__name__} sums its kernels. Use 'per_feature'.")
        self.train_points_ = points = self._points(X, reset=True)
        n, d = points.shape
        self.mean_, self.scale_ = np.zeros(d), np.ones(d)
        if self.standardize:
            self.mean_, self.scale_ = points.mean(axis=0), column_scales(points)
        Z = (points - self.mean_) / self.scale_
        self.kernels_ = bank = resolve(
            self.kernels, Z, list(getattr(self, "feature_names_in_", []))
        )
        what = f"{len(bank)} kernels on {n:,} rows"
        require_room(self._copies * len(bank) * n * n, what, "Use fewer rows or kernels.")
        return KernelRecipe(bank, Z)

    def _state(self, X: ArrayLike, y: ArrayLike) -> tuple[list[Any], IntArray, int]:
        """The problems, the rows that they hold, and the number of all rows."""
        matrices: ArrayLike = self._matrices(X)
        n = matrices.shape[1]
        labels = self._labels(y, n)
        self.classes_, count = labels.classes, len(labels.classes)
        rows = self._rows_used(labels.rows, n)
        codes = labels.by_row(n)[rows]
        if isinstance(matrices, KernelRecipe):
            matrices = KernelRecipe(matrices.specs, matrices.rows[rows])
        elif len(rows) < n:
            matrices = matrices[:, rows[:, None], rows]
        problems = []
        for code in [1] if count == 2 else range(count):
            problems.append(self._problem(matrices, np.where(codes == code, 1, -1) * (codes >= 0)))
            matrices = problems[-1].stack  # checked, so that the next problem shares them
        return problems, rows, n

    def _pose(self, X: ArrayLike, y: ArrayLike) -> list[Any]:
        return self._state(X, y)[0]

    @property
    @abstractmethod
    def _copies(self) -> int:
        """About how many stacks of kernels a fit holds at once."""

    @abstractmethod
    def _rows_used(self, labelled: IntArray, n: int) -> IntArray: ...

    @abstractmethod
    def _problem(self, matrices: ArrayLike, signs: IntArray) -> Any: ...

    @abstractmethod
    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, Array, float]:
        """The kernels' weights, the rows' coefficients and the intercept."""


class TransductiveMKLClassifier(_BankClassifier):
    """An SVM whose kernel is learned on the labelled and the unlabelled rows together.

    Give ``fit`` the rows to be classified too, with the label ``unlabeled``, and read their classes
    in ``transduction_``. ``predict`` takes new rows as well, but with negative weights the kernel
    is known to be PSD only on the rows of the fit. Several classes are as in ``GMKLClassifier``.

    Args:
        kernels: As in ``GMKLClassifier``, but for ``"product"``.
        C, trace, nonnegative, ridge: As in ``TransductiveMKLProblem``.
        standardize: Take z-scores first.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        solver, tol, max_iter, max_time: As in ``solve``, for each problem.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        kernels: str | Sequence[str | Mapping[str, Any]] = "auto",
        C: float = 1.0,
        trace: float | None = None,
        nonnegative: bool = False,
        ridge: float | None = None,
        standardize: bool = True,
        unlabeled: object = "auto",
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.trace = trace
        self.nonnegative = nonnegative
        self.ridge = ridge
        self.standardize = standardize
        self.unlabeled = unlabeled
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose

    @property
    def transduction_(self) -> NDArray[Any]:
        """The class that the machines give to each row of the fit, labelled or not."""
        return self._winners(self._outputs(self.problems_[0].kernels))

    @property
    def _copies(self) -> int:
        return 3 if self.nonnegative else 8

    def _rows_used(self, labelled: IntArray, n: int) -> IntArray:
        return np.arange(n)

    def _problem(self, matrices: ArrayLike, signs: IntArray) -> TransductiveMKLProblem:
        options = self._params("C", "trace", "nonnegative", "ridge")
        return TransductiveMKLProblem(matrices, signs, **options)

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, Array, float]:
        coefficients, intercept = problem.svm(solution.x)
        return solution.x, coefficients, intercept


class EasyMKLClassifier(_BankClassifier):
    """A classifier on the kernel that EasyMKL's weights give.

    The same problem is solved again on that one kernel (KOMD), and the boundary lies midway between
    its two points, at which ``decision_function`` is -1 and +1. ``solution_.x`` holds the first
    problem's gamma. Several classes are as in ``GMKLClassifier``.

    Args:
        lam: As in ``EasyMKLProblem``.

    The other arguments are those of ``TransductiveMKLClassifier``. Unlabelled rows count only for
    the z-scores and the kernels' default widths.
    """

    def __init__(
        self,
        *,
        kernels: str | Sequence[str | Mapping[str, Any]] = "auto",
        lam: float = 0.1,
        standardize: bool = True,
        unlabeled: object = "auto",
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernels = kernels
        self.lam = lam
        self.standardize = standardize
        self.unlabeled = unlabeled
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose

    @property
    def _copies(self) -> int:
        return 2

    def _rows_used(self, labelled: IntArray, n: int) -> IntArray:
        return labelled

    def _problem(self, matrices: ArrayLike, signs: IntArray) -> EasyMKLProblem:
        return EasyMKLProblem(matrices, signs, lam=self.lam)

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, Array, float]:
        weights = problem.weights(solution.x)
        combined = np.tensordot(weights[None], problem.kernels, 1)  # PSD, since its parts are
        final = problem.replace(kernels=Stack("kernels", combined))
        found = self._solve(final, solution.x, max_time=time_left(self.max_time))
        if found.certificate is not None and found.certificate.zero:
            raise InputError("The classes' hulls meet, so lam=0 gives no boundary. Raise lam.")
        beta = final.y * found.x
        f = final.total @ beta
        half = float(beta @ f) / 2 or 1.0
        return weights, beta / half, -float(found.x @ f) / 2 / half
