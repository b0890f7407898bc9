"""The machines that learn their kernel: GMKL under a penalty, and two within a budget."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax
from sklearn.base import RegressorMixin, is_regressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from um2l_cvx._base.checks import as_flag, as_floats
from um2l_cvx._base.errors import ConvergenceWarning, InputError, warn
from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._base.workers import announce
from um2l_cvx._numerics.svm import is_late, libsvm, submatrix
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx.estimators._base import column_scales, options
from um2l_cvx.estimators._folds import row_blocks, split_rows
from um2l_cvx.estimators.kernel.base import KernelClassifier, KernelMachine, Training, class_scores
from um2l_cvx.problems.kernels.stack import Stack
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.problems.models.product_gmkl import ProductGMKLProblem
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem

_FOLDS, _TOL = 5, 1e-3
_PROBES = 200  # rows; two rows that every kernel finds equally like all of these count as equal
_RANGE = 1e-3, 1e3  # of the scale


@options
class _GMKL(KernelMachine):
    C: float = 1.0
    penalty: str = "l1"
    lam: float = 1.0
    warm_start: bool = False

    @property
    def weights_(self) -> Array:
        """The weight of each base kernel; with more than two classes, a row for each class."""
        weights = np.array([solution.x for solution in self.solutions_])
        return weights[0] if len(weights) == 1 else weights

    def combined_kernel(self, X: ArrayLike | None = None, Y: ArrayLike | None = None) -> Array:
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

    def _problem(self, kernels: Any, target: NDArray[Any]) -> GMKLProblem | ProductGMKLProblem:
        kind = ProductGMKLProblem if self._takes("product") else GMKLProblem
        task = {"task": "regression", "epsilon": self.epsilon} if is_regressor(self) else {}
        return kind(kernels, target, **self._params("C", "penalty", "lam"), **task)

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, float]:
        known = solution.certificate.multipliers["beta"] if solution.certificate else np.zeros(1)
        with one_blas_thread():
            return problem.svm(solution.x, start=known if known.any() else None)

    def _outputs(self, matrices: Array, coefficients: Array) -> Array:
        if isinstance(self.problem_, GMKLProblem):
            return super()._outputs(matrices, coefficients)
        machines = zip(self.problems_, self.solutions_, coefficients, strict=True)
        values = [problem.combine(found.x, matrices) @ beta for problem, found, beta in machines]
        return np.column_stack(values) + self.intercept_


@options
class GMKLClassifier(KernelClassifier, _GMKL):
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
        unlabeled: As in ``LMNN``.
        probability: Fit ``predict_proba`` too, by five more SVMs for each problem.
        solver, tol, max_iter: As in ``solve``, for each problem.
        max_time: Seconds for the whole fit, the building of the kernels included.
        warm_start: Start from the last fit's solutions.
        verbose: Show progress on standard error.
    """

    saved_attributes = (*KernelClassifier.saved_attributes, "sharpness_")

    probability: bool = False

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
        return softmax(self.sharpness_ * class_scores(self._values(X)), axis=1)

    @property
    def _solving_share(self) -> float:
        return 0.6 if as_flag(self.probability, "probability") else 1.0

    def _adopt(self, data: Training, problem: Any, solution: Solution, notes: list[str]) -> None:
        if not as_flag(self.probability, "probability"):
            return
        codes = class_scores(np.column_stack(data.targets)).argmax(axis=1)
        with one_blas_thread():
            values, rows = held_out_values(self.problems_, [s.x for s in self.solutions_], codes)
        if len(rows) < len(codes):
            warn(
                f"max_time ran out, so predict_proba is calibrated on {len(rows):,} of the "
                f"{len(codes):,} rows. Raise max_time.",
                ConvergenceWarning,
            )
        self.sharpness_ = fit_sharpness(values, codes[rows])


@options
class GMKLRegressor(RegressorMixin, _GMKL):
    """Support vector regression whose kernel is a learned combination of base kernels.

    ``problem_`` and ``solution_`` are for the target ``(y - target_mean_) / target_scale_``.

    Args:
        epsilon: Errors smaller than this are free; in standard deviations of y if ``standardize``.
        standardize: Take z-scores of X and of y first.

    The other arguments are those of ``GMKLClassifier``, but for ``unlabeled``.
    """

    saved_attributes = (*KernelMachine.saved_attributes, "target_mean_", "target_scale_")

    epsilon: float = 0.1

    def predict(self, X: ArrayLike) -> Array:
        return self._values(X)[:, 0] * self.target_scale_ + self.target_mean_

    def _targets(self, y: Any, n_rows: int, X: Array | None) -> tuple[IntArray, list[NDArray[Any]]]:
        self._require_target(y)
        values = as_floats(column_or_1d(y, warn=True), "y")
        if len(values) != n_rows:
            raise InputError(f"y has {len(values)} values, but the data have {n_rows} rows.")
        self.target_mean_ = float(values.mean()) if self.standardize else 0.0
        self.target_scale_ = float(column_scales(values)) if self.standardize else 1.0
        return np.arange(n_rows), [(values - self.target_mean_) / self.target_scale_]


def held_out_values(
    problems: Sequence[WeightedSVM], weights: Sequence[Array], codes: IntArray
) -> tuple[Array, IntArray]:
    """Each machine's outputs when it is refitted, with the same weights, on the other folds.

    Also the rows that these are for: all of them, unless time runs out.
    """
    n = len(codes)
    values, K = np.zeros((n, len(problems))), problems[0].stack.matrices
    blocks = row_blocks(K[:, :, :: -(-n // _PROBES)].transpose(1, 0, 2).reshape(n, -1))
    splits = split_rows(blocks, min(_FOLDS, blocks.max() + 1), np.random.default_rng(0), codes)
    folds = np.argmax([test for _, test in splits], axis=0)
    for fold in np.unique(folds):
        announce(f"calibrating ({fold / _FOLDS:.0%})")
        held, kept = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        for k, (problem, w) in enumerate(zip(problems, weights, strict=True)):
            if is_late(n):
                return values[folds < fold], np.flatnonzero(folds < fold)
            loss, beta = problem.svm_loss.among(kept), np.zeros(n)
            if len(np.unique(loss.signs)) < 2:  # a class of one row
                values[held, k] = loss.signs[:1].sum()
                continue
            K = problem.kernel(w)
            beta[kept] = libsvm(submatrix(K, kept, np.float64), loss, _TOL)
            f = K @ beta
            values[held, k] = f[held] + loss.least(f[kept])[1]
    return values, np.arange(n)


def fit_sharpness(values: Array, codes: IntArray) -> float:
    """The likeliest scale: Platt's method without its intercept, so that the likeliest class is the
    predicted one. Labels are doubted a little, or separable rows would set no limit."""
    from scipy.optimize import minimize_scalar  # slow to import

    if not len(codes):
        return 1.0
    scores, doubt = class_scores(values), 2 / (len(codes) + 4)
    targets = (1 - doubt) * np.eye(scores.shape[1])[codes] + doubt / scores.shape[1]

    def cost(power: float) -> float:
        return -float(np.vdot(targets, log_softmax(math.exp(power) * scores, axis=1)))

    return math.exp(minimize_scalar(cost, bounds=np.log(_RANGE), method="bounded").x)


class _BankClassifier(KernelClassifier):
    saved_attributes = (*KernelClassifier.saved_attributes, "weights_")
    _keeps_all_rows = True

    def _pose(self, data: Training) -> list[Any]:
        if self._takes("product"):
            raise InputError(f"{type(self).__name__} sums its kernels. Use 'per_feature'.")
        return super()._pose(data)

    def _adopt(self, data: Training, problem: Any, solution: Solution, notes: list[str]) -> None:
        weights = np.array(list(map(self._weights, self.problems_, self.solutions_)))
        self.weights_ = weights[0] if len(weights) == 1 else weights
        held, self.dual_coef_ = self.dual_coef_, np.zeros((len(weights), data.n_rows))
        self.dual_coef_[:, data.rows] = held

    def _weights(self, problem: Any, solution: Solution) -> Array:
        return solution.x


@options
class TransductiveMKLClassifier(_BankClassifier):
    """An SVM whose kernel is learned on the labelled and the unlabelled rows together.

    Give ``fit`` the rows to be classified too, with the label ``unlabeled``, and read their classes
    in ``transduction_``. ``predict`` takes new rows as well, but with negative weights the kernel
    is known to be PSD only on the rows of the fit. Several classes are as in ``GMKLClassifier``.

    Args:
        kernels: As in ``GMKLClassifier``, but for ``"product"``.
        C, trace, nonnegative, ridge: As in ``TransductiveMKLProblem``.
        standardize: Take z-scores first.
        unlabeled: As in ``LMNN``.
        solver, tol, max_iter, max_time: As in ``solve``, for each problem.
        verbose: Show progress on standard error.
    """

    _transductive = True

    C: float = 1.0
    trace: float | None = None
    nonnegative: bool = False
    ridge: float | None = None

    @property
    def transduction_(self) -> NDArray[Any]:
        """The class that the machines give to each row of the fit, labelled or not."""
        return self._winners(self._outputs(self.problems_[0].kernels, self.dual_coef_))

    @property
    def _copies(self) -> int:
        return 3 if self.nonnegative else 8

    def _problem(self, kernels: Any, target: NDArray[Any]) -> TransductiveMKLProblem:
        given = self._params("C", "trace", "nonnegative", "ridge")
        return TransductiveMKLProblem(kernels, target, **given)


@options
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

    _copies = 2

    lam: float = 0.1

    def _problem(self, kernels: Any, target: NDArray[Any]) -> EasyMKLProblem:
        return EasyMKLProblem(kernels, target, lam=self.lam)

    def _weights(self, problem: Any, solution: Solution) -> Array:
        return problem.weights(solution.x)

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, float]:
        weights = problem.weights(solution.x)
        combined = np.tensordot(weights[None], problem.kernels, 1)  # PSD, since its parts are
        final = problem.replace(kernels=Stack("kernels", combined))
        found = self._solve(final, solution.x)
        if found.certificate is not None and found.certificate.zero:
            raise InputError("The classes' hulls meet, so lam=0 gives no boundary. Raise lam.")
        beta = final.y * found.x
        f = final.total @ beta
        half = float(beta @ f) / 2 or 1.0
        return beta / half, -float(found.x @ f) / 2 / half
