"""Support vector machines that learn their kernel."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_flag, as_floats, as_number
from um2l_cvx._base.errors import ConvergenceWarning, InputError, warn
from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx.estimators._base import Classifier, Estimator, column_scales, require_room
from um2l_cvx.estimators._calibration import fit_sharpness, held_out_values, probabilities
from um2l_cvx.estimators._kernel_bank import resolve
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe, base_matrices
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.problems.models.product_gmkl import ProductGMKLProblem

Kernels: TypeAlias = str | Sequence[str | Mapping[str, Any]]
KernelProblem: TypeAlias = GMKLProblem | ProductGMKLProblem


class _KernelMachine(Estimator):
    """One machine for each target vector, all on the same base kernels."""

    saved_attributes = (
        *Estimator.saved_attributes,
        "problems_",
        "solutions_",
        "kernels_",
        "mean_",
        "scale_",
        "train_points_",
        "train_rows_",
        "n_training_rows_",
        "dual_coef_",
        "intercept_",
    )

    problem_: KernelProblem

    @property
    def weights_(self) -> Array:
        """The weight of each base kernel; with more than two classes, a row for each class."""
        weights = np.array([solution.x for solution in self.solutions_])
        return weights[0] if len(weights) == 1 else weights

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """With ``kernels="precomputed"``, X holds the m kernel matrices, in shape (m, n, n).

        With ``kernels="pairwise"`` their shape is (n, n, m), which scikit-learn can cut into folds.
        """
        earlier: Sequence[Solution | None] = getattr(self, "solutions_", ())
        warm, started, limit = self._begin() is not None, perf_counter(), self.max_time
        seconds = math.inf if limit is None else as_number(limit, "max_time", closed=True)
        problems = self._pose(X, y)
        problems[0].footprint().require()
        problems[0].stack.matrices  # noqa: B018 (built here, so that no class pays for all)
        starts = earlier if warm and len(earlier) == len(problems) else [None] * len(problems)
        solutions, machines = [], []
        for k, (problem, start) in enumerate(zip(problems, starts, strict=True)):
            left = started + self._solving_share() * seconds - perf_counter()
            share = None if limit is None else max(left, 0) / (len(problems) - k)
            solutions.append(self._solve(problem, start, max_time=share))
            machines.append(_machine(problem, solutions[-1]))
        self.dual_coef_, self.intercept_ = map(np.array, zip(*machines, strict=True))
        self._calibrate(problems, solutions)
        self.problems_, self.solutions_ = tuple(problems), tuple(solutions)
        worst = max(range(len(problems)), key=lambda k: _shortfall(solutions[k]))
        self.problem_, self.solution_ = problems[worst], solutions[worst]
        return self

    def combined_kernel(self, X: ArrayLike = None, Y: ArrayLike = None) -> Array:
        """The learned kernel between the rows of X and of Y; with several classes, one for each.

        Either is by default the training rows that have a target. With precomputed kernels, X
        holds them as for ``predict``, and there is no Y.
        """
        check_is_fitted(self)
        pairs = list(zip(self.problems_, self.solutions_, strict=True))
        if self.kernels_ is None:
            if Y is not None:
                raise InputError("Precomputed kernels hold both sets of rows, so pass only X.")
            matrices = self.problem_.stack.matrices if X is None else self._new_kernels(X)
            shape = matrices.shape[1:]
            parts: Iterable[tuple[slice, Array]] = [(slice(None), matrices)]
        else:
            given = (self.train_points_ if each is None else self._points(each) for each in (X, Y))
            rows, known = map(self._standardized, given)
            shape, parts = (len(rows), len(known)), self._base_parts(rows, known)
        require_memory(8 * len(pairs) * math.prod(shape), "The combined kernel", "Pass fewer rows.")
        kernels = np.empty((len(pairs), *shape))
        for part, matrices in parts:
            for kernel, (problem, found) in zip(kernels, pairs, strict=True):
                kernel[part] = problem.combine(found.x, matrices)
        return kernels[0] if len(kernels) == 1 else kernels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._takes("pairwise")
        return tags

    def _takes(self, *banks: str) -> bool:
        return isinstance(self.kernels, str) and self.kernels in banks

    def _given_kernels(self, X: ArrayLike) -> Array:
        """(m, rows, training rows)."""
        matrices = as_floats(X, "X, the precomputed kernels,", ndim=3)
        return np.moveaxis(matrices, 2, 0) if self._takes("pairwise") else matrices

    def _pose(self, X: ArrayLike, y: ArrayLike) -> list[KernelProblem]:
        if self._takes("precomputed", "pairwise"):
            self.kernels_ = None
            matrices: ArrayLike = self._given_kernels(X)
            if matrices.shape[1] != matrices.shape[2]:
                raise InputError(
                    f"X has shape {np.shape(X)}, but m kernels on n rows have shape (m, n, n) for "
                    "kernels='precomputed', and (n, n, m) for kernels='pairwise', which is the one "
                    "for cross-validation."
                )
            rows, targets = self._targets(y, matrices.shape[1])
            if len(rows) < matrices.shape[1]:
                self.train_rows_, self.n_training_rows_ = rows, matrices.shape[1]
                matrices = matrices[:, rows][:, :, rows]
        else:
            points = self._points(X, reset=True)
            rows, targets = self._targets(y, len(points))
            points = points[rows]
            n, d = points.shape
            self.mean_ = points.mean(axis=0) if self.standardize else np.zeros(d)
            self.scale_ = column_scales(points) if self.standardize else np.ones(d)
            self.train_points_, Z = points, (points - self.mean_) / self.scale_
            self.kernels_ = resolve(self.kernels, Z, list(getattr(self, "feature_names_in_", [])))
            m = len(self.kernels_)
            require_room(m * n * n, f"{m} kernels on {n:,} rows", "Use fewer rows or kernels.")
            matrices = KernelRecipe(self.kernels_, Z)
        options = {"C": self.C, "penalty": self.penalty, "lam": self.lam, **self._task()}
        product = self.kernels_ is not None and self.kernels_[0]["kernel"] == "distance"
        kind = ProductGMKLProblem if product else GMKLProblem
        first = kind(matrices, targets[0], **options)
        return [first, *(kind(first.stack, target, **options) for target in targets[1:])]

    @abstractmethod
    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[IntArray, list[NDArray[Any]]]:
        """The rows that have a target, and each machine's targets for them."""

    @abstractmethod
    def _task(self) -> dict[str, Any]: ...

    def _solving_share(self) -> float:
        """Of ``max_time``; the rest is for ``_calibrate``."""
        return 1.0

    def _calibrate(self, problems: list[KernelProblem], solutions: list[Solution]) -> None:
        pass

    def _values(self, X: ArrayLike) -> Array:
        """(rows, machines): each machine's output."""
        check_is_fitted(self)
        if self.kernels_ is None:
            return self._outputs(self._new_kernels(X), self.dual_coef_)
        support = np.flatnonzero(self.dual_coef_.any(axis=0))
        rows, known = map(self._standardized, (self._points(X), self.train_points_))
        parts, coefficients = self._base_parts(rows, known[support]), self.dual_coef_[:, support]
        return np.vstack([self._outputs(matrices, coefficients) for _, matrices in parts])

    def _new_kernels(self, X: ArrayLike) -> Array:
        """(m, rows, the training rows that have a target)."""
        matrices, (m, _, n) = self._given_kernels(X), self.problem_.stack.shape
        n = getattr(self, "n_training_rows_", n)
        if matrices.shape[::2] != (m, n):
            wanted = f"(n_new, {n}, {m})" if self._takes("pairwise") else f"({m}, n_new, {n})"
            raise InputError(
                f"The kernels must have shape {wanted}, since fit had {m} of them on {n} rows, "
                f"but their shape is {np.shape(X)}."
            )
        return matrices[:, :, self.train_rows_] if hasattr(self, "train_rows_") else matrices

    def _standardized(self, points: Array) -> Array:
        return (points - self.mean_) / self.scale_

    def _base_parts(self, rows: Array, known: Array) -> Iterator[tuple[slice, Array]]:
        assert self.kernels_ is not None
        for part in blocks(len(rows), len(self.kernels_) * len(known), entries=2**19):
            yield part, base_matrices(self.kernels_, rows[part], known)

    def _outputs(self, matrices: Array, coefficients: Array) -> Array:
        weights = np.array([found.x for found in self.solutions_])
        if isinstance(self.problem_, GMKLProblem):  # a sum, so one product serves every class
            return np.einsum("cm,mrc->rc", weights, matrices @ coefficients.T) + self.intercept_
        machines = zip(weights, coefficients, strict=True)
        values = [self.problem_.combine(w, matrices) @ beta for w, beta in machines]
        return np.column_stack(values) + self.intercept_


def _machine(problem: KernelProblem, found: Solution) -> tuple[Array, float]:
    known = found.certificate.multipliers["beta"] if found.certificate else np.zeros(1)
    with one_blas_thread():
        return problem.svm(found.x, start=known if known.any() else None)


def _shortfall(solution: Solution) -> tuple[bool, float]:
    gap = 0.0 if solution.certificate is None else solution.certificate.relative_gap
    return not solution.converged, gap


class GMKLClassifier(Classifier, _KernelMachine):
    """An SVM whose kernel is a learned combination of base kernels.

    More than two classes are learned one against the rest. ``problems_`` and ``solutions_`` then
    have an entry for each class, and ``problem_``, ``solution_`` and ``certificate_`` are those of
    the class with the widest gap. Kernels are taken on ``(X - mean_) / scale_``.

    Args:
        kernels: ``"auto"`` (a linear kernel and RBF kernels of four widths), ``"per_feature"`` (an
            RBF kernel on each column), ``"product"`` (the product of those; not convex),
            ``"precomputed"`` or ``"pairwise"`` (see ``fit``), or a list of ``"linear"``,
            ``"polynomial"``, ``"rbf"`` and dictionaries
            such as ``{"kernel": "rbf", "sigma": 2, "columns": [0, 3]}``.
        C, penalty, lam: As in ``GMKLProblem``.
        standardize: Take z-scores first.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        probability: Fit ``predict_proba`` too, by five more SVMs for each problem.
        solver, tol, max_iter: As in ``solve``, for each problem.
        max_time: Seconds for the whole fit, the building of the kernels included.
        warm_start: Start from the last fit's solutions.
        verbose: Show progress on standard error.
    """

    saved_attributes = (*_KernelMachine.saved_attributes, "classes_", "sharpness_")

    def __init__(
        self,
        *,
        kernels: Kernels = "auto",
        C: float = 1.0,
        penalty: str = "l1",
        lam: float = 1.0,
        standardize: bool = True,
        unlabeled: object = "auto",
        probability: bool = False,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.penalty = penalty
        self.lam = lam
        self.standardize = standardize
        self.unlabeled = unlabeled
        self.probability = probability
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose

    def decision_function(self, X: ArrayLike) -> Array:
        """For two classes one value a row, positive for ``classes_[1]``; else one for each class.

        Precomputed kernels have the shape (m, new rows, training rows); pairwise ones have m last.
        """
        values = self._values(X)
        return values[:, 0] if len(self.classes_) == 2 else values

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        values = self.decision_function(X)
        return self.classes_[(values > 0).astype(int) if values.ndim == 1 else values.argmax(1)]

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs GMKLClassifier(probability=True).")
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Array:
        """A column for each of ``classes_``. The likeliest class is the one that ``predict`` gives.

        They are the softmax of ``sharpness_`` times the decision values.
        """
        check_is_fitted(self, "sharpness_", msg="Fit this %(name)s with probability=True first.")
        return probabilities(self._values(X), self.sharpness_)

    def _solving_share(self) -> float:
        return 0.6 if self.probability else 1.0

    def _calibrate(self, problems: list[KernelProblem], solutions: list[Solution]) -> None:
        if not self.probability:
            return
        signs = np.column_stack([problem.y for problem in problems])
        codes = signs.argmax(axis=1) if len(problems) > 1 else (signs[:, 0] > 0).astype(int)
        with one_blas_thread():
            values, rows = held_out_values(problems, [found.x for found in solutions], codes)
        if len(rows) < len(codes):
            warn(
                f"max_time ran out, so predict_proba is calibrated on {len(rows):,} of the "
                f"{len(codes):,} rows. Raise max_time.",
                ConvergenceWarning,
            )
        self.sharpness_ = fit_sharpness(values, codes[rows])

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[IntArray, list[NDArray[Any]]]:
        as_flag(self.probability, "probability")
        labels = self._labels(y, n_rows)
        self.classes_ = labels.classes
        positive = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        return labels.rows, [np.where(labels.codes == code, 1, -1) for code in positive]

    def _task(self) -> dict[str, Any]:
        return {"task": "classification"}


class GMKLRegressor(RegressorMixin, _KernelMachine):
    """Support vector regression whose kernel is a learned combination of base kernels.

    ``problem_`` and ``solution_`` are for the target ``(y - target_mean_) / target_scale_``.

    Args:
        epsilon: Errors smaller than this are free; in standard deviations of y if ``standardize``.
        standardize: Take z-scores of X and of y first.

    The other arguments are those of ``GMKLClassifier``, but for ``unlabeled``.
    """

    saved_attributes = (*_KernelMachine.saved_attributes, "target_mean_", "target_scale_")

    def __init__(
        self,
        *,
        kernels: Kernels = "auto",
        C: float = 1.0,
        epsilon: float = 0.1,
        penalty: str = "l1",
        lam: float = 1.0,
        standardize: bool = True,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.epsilon = epsilon
        self.penalty = penalty
        self.lam = lam
        self.standardize = standardize
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose

    def predict(self, X: ArrayLike) -> Array:
        return self._values(X)[:, 0] * self.target_scale_ + self.target_mean_

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[IntArray, list[NDArray[Any]]]:
        values = as_floats(self._target(y), "y")
        if len(values) != n_rows:
            raise InputError(f"y has {len(values)} values, but the data have {n_rows} rows.")
        self.target_mean_ = float(values.mean()) if self.standardize else 0.0
        self.target_scale_ = float(column_scales(values)) if self.standardize else 1.0
        return np.arange(n_rows), [(values - self.target_mean_) / self.target_scale_]

    def _task(self) -> dict[str, Any]:
        return {"task": "regression", "epsilon": self.epsilon}
