"""GMKL with a product of kernels (Varma and Babu, 2009), which is not convex."""

import numpy as np

from um2l_cvx._base.checks import require_symmetric
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import EPS, is_psd, symmetrize
from um2l_cvx.problems.kernels.products import single_kernel
from um2l_cvx.problems.kernels.stack import Checked, as_stack
from um2l_cvx.problems.kernels.svm_value import Machine, fit_svm
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.problems.problem import Problem
from um2l_cvx.problems.rounding import Ball, gamma

_ROUNDING = 5e-7  # single precision passes
_DOUBLE_ROUNDING = 64 * EPS  # and what fails only this test gets a note
_LARGEST_EXPONENT = 100.0


def _as_distances(matrix: Array, name: str) -> Checked:
    D = symmetrize(matrix)
    require_symmetric(matrix, name, rtol=2 * _ROUNDING)
    means = D.mean(axis=0)
    gram = means[:, None] + means - means.mean() - D
    size = np.linalg.norm(D) * np.eye(len(D))
    if not D.any() or is_psd(gram + _DOUBLE_ROUNDING * size):
        return Checked(D)
    if not is_psd(gram + _ROUNDING * size):
        raise InputError(
            f"{name} is not conditionally negative definite (centred, it has the eigenvalue "
            f"{-np.linalg.eigvalsh(gram)[0]:.3g}), so exp(-w D) can be indefinite. Pass squared "
            "Euclidean distances, such as feature_distances(X), rather than kernels."
        )
    return Checked(
        D,
        f"{name} is conditionally negative definite only to single precision, so the kernel can be "
        "slightly indefinite. The objective is the SVM's primal formula on the kernel as it is.",
    )


class ProductGMKLProblem(WeightedSVM):
    """Minimise over w >= 0 the SVM's optimal value with kernel exp(-sum_k w_k D_k), plus lam r(w).

    That kernel is the entrywise product of the kernels exp(-D_k), each to the power w_k.
    ``distances`` holds m conditionally negative definite matrices, each n x n, such as those of
    ``feature_distances``; the other arguments are those of ``GMKLProblem``. The problem is not
    convex, so it has no dual bound, and ``solve`` ends with the status ``stationary``.
    """

    is_convex = False
    _scratch = 7

    def __init__(
        self,
        distances: ArrayLike,
        y: ArrayLike,
        *,
        task: str = "classification",
        C: float = 1.0,
        epsilon: float = 0.1,
        penalty: str = "l1",
        lam: float = 1.0,
    ) -> None:
        stack = as_stack(distances, "distances", _as_distances)
        super().__init__(stack, y, task, C, epsilon, penalty, lam)

    @property
    def distances(self) -> Array:
        return self.stack.matrices

    def fix(self, w: ArrayLike) -> Problem:
        """The convex SVM at the weights w, without their penalty.

        Its candidates are the n signed coefficients followed by the intercept, and its
        ``dual_bound`` takes ``{"beta": coefficients}``.
        """
        return SVMProblem(self.kernel(w), self.svm_loss)

    def combine(self, w: Array, matrices: Array) -> Array:
        exponent = np.tensordot(-w, matrices, 1)
        if exponent.max(initial=0) > _LARGEST_EXPONENT:
            raise InputError(
                "The kernel overflows at these weights, because some distances are negative. "
                "Use smaller weights, or distances that are zero on the diagonal."
            )
        exponent[exponent < -_LARGEST_EXPONENT] = -np.inf  # subnormal numbers are slow
        return np.exp(exponent)

    def _fit(self, w: Array, start: Array | None) -> Machine:
        """Each entry of the kernel errs by its exponent's error, that of a sum of products, and by
        the 4 units in the last place that NumPy allows ``exp``; or it was tiny and set to zero."""
        K = self.combine(w, self.distances)
        K = np.minimum(K, K.T)
        sizes = sum(w[k] * np.abs(self.distances[k]) for k in np.flatnonzero(w))
        doubt = np.minimum(gamma(int(np.count_nonzero(w))) * sizes, _LARGEST_EXPONENT)
        errors = K * (np.expm1(doubt) + gamma(8) * (sizes > 0))
        errors = 1.01 * np.where(K > 0, errors, np.exp(doubt - _LARGEST_EXPONENT))
        rounded = single_kernel(K)

        def product(beta: Array, sharp: bool) -> Ball:
            return rounded(beta, sharp).widened(errors @ np.abs(beta))

        return fit_svm(K, self.svm_loss, product, start)

    def obstacles(self) -> tuple[str, ...]:
        return self.svm_loss.obstacles(self.C)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        return 0.0, {}
