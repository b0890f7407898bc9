"""Classifiers that weigh a bank of kernels within a budget: transductive MKL and EasyMKL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators.kernel.base import KernelClassifier, Training
from um2l_cvx.problems.kernels.stack import Stack
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem


class _BankClassifier(KernelClassifier):
    saved_attributes = (*KernelClassifier.saved_attributes, "weights_")
    _keeps_all_rows = True

    def _pose(self, data: Training) -> list[Any]:
        if self._takes("product"):
            raise InputError(f"{type(self).__name__} sums its kernels. Use 'per_feature'.")
        return super()._pose(data)

    def _adopt(self, data: Training, problem: Any, solution: Solution) -> tuple[str, ...]:
        weights = np.array(list(map(self._weights, self.problems_, self.solutions_)))
        self.weights_ = weights[0] if len(weights) == 1 else weights
        held, self.dual_coef_ = self.dual_coef_, np.zeros((len(weights), data.n_rows))
        self.dual_coef_[:, data.rows] = held
        return ()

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

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, float]:
        return problem.svm(solution.x)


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

    lam: float = 0.1

    @property
    def _copies(self) -> int:
        return 2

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
