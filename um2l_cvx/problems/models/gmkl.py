"""GMKL with a sum of kernels (Varma and Babu, 2009), which is convex."""

import math
from functools import partial

import numpy as np

from um2l_cvx._base.checks import frozen
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx.problems.composite import fenchel_bound
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, Kernels, half_form, weighted_span
from um2l_cvx.problems.kernels.stack import as_kernels
from um2l_cvx.problems.kernels.svm_value import Machine, confirm_svm, fit_svm, svm_values
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM

#: From here, forming the combined kernel costs more than trying to do without.
_MANY_ROWS = 1000


class GMKLProblem(WeightedSVM):
    """Minimise over w >= 0 the SVM's optimal value with kernel sum_k w_k K_k, plus lam r(w).

    Args:
        kernels: m PSD matrices, each n x n. Negative eigenvalues the size of single-precision
            rounding errors are removed.
        y: Labels of two classes, or numbers for regression. Labels are kept as -1 and +1, which
            stand for ``classes[0]`` and ``classes[1]``.
        task: ``"classification"`` or ``"regression"``.
        C: The weight of the summed loss, as in libsvm.
        epsilon: Half the width of the tube in which regression errors are free.
        penalty: r is ``"l1"``, ``"l2"`` (the norm) or ``"squared_l2"`` (half its square).
        lam: The weight of the penalty.

    The objective is the SVM's primal value at its polished solution, so it never lies below the
    true one. ``dual_bound`` takes ``{"beta": beta}``, the n signed dual coefficients. They sum to
    zero, with y_i beta_i in [0, C] for classification and |beta_i| <= C for regression. With
    q_k = beta' K_k beta / 2, the dual value is y.beta, less epsilon |beta|_1 for regression:
    subject to max q <= lam for l1, subject to |q| <= lam for l2, and less |q|² / (2 lam) for
    squared l2.

    A kernel of low rank is PSD only up to rounding. The bounds hold for the kernels as they are if
    those are PSD, and also after raising each diagonal by the tiny fraction that makes them so.
    """

    def __init__(
        self,
        kernels: ArrayLike,
        y: ArrayLike,
        *,
        task: str = "classification",
        C: float = 1.0,
        epsilon: float = 0.1,
        penalty: str = "l1",
        lam: float = 1.0,
    ) -> None:
        super().__init__(as_kernels(kernels), y, task, C, epsilon, penalty, lam)

    @property
    def kernels(self) -> Array:
        return self.stack.matrices

    @property
    def _products(self) -> Kernels:
        return Kernels.of(self.kernels, self.stack.ridge)

    def combine(self, w: Array, matrices: Array) -> Array:
        used = weighted_span(w)
        return np.tensordot(w[used], matrices[used], 1)

    def _fit(self, w: Array, start: Array | None) -> Machine:
        loss, products = self.svm_loss, self._products
        if start is not None and len(start) >= _MANY_ROWS:
            found = confirm_svm(loss, partial(products.product, w, None), start)
            if found is not None:
                return found
        K = self.combine(w, self.kernels)
        return fit_svm(K, loss, partial(products.product, w, K), start)

    def primal_bound(self, w: Array, beta: Array) -> float:
        """An upper bound on the objective at w >= 0 from any coefficients, with no SVM solved."""
        product = self._products.product(w, None, beta, False)
        return self._with_penalty(w, 0.0, svm_values(self.svm_loss, beta, product).upper).value

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if not (beta := self.svm_loss.beta_of(multipliers)).any():
            return 0.0, {"beta": beta}
        gain, conjugate = self.svm_loss.gain(beta), self.weight_penalty.conjugate

        def dual(q: Array) -> float:
            """At the multiple of beta that the conjugate asks for. It falls as q grows."""
            return fenchel_bound(lambda t: gain * t, conjugate(q))

        least, q = half_form(beta, self._products.quick(beta))
        value, hoped = dual(q), dual(least)
        if hoped - value > NEGLIGIBLE * hoped > 0:
            # Sharpen the fewest kernels that will do, the most doubtful of the largest first.
            order = np.argsort(-q * (q - least))
            for chosen in np.split(order, 2 ** np.arange(len(q).bit_length())):
                least[chosen] = q[chosen] = half_form(beta, self._products.sharp(beta, chosen))[1]
                if dual(least) - (value := dual(q)) <= NEGLIGIBLE * hoped:
                    break
        if not value > 0:
            return self.bound({})
        return value, {"beta": frozen(self.svm_loss.feasible(conjugate(q).scale * beta))}

    def obstacles(self) -> tuple[str, ...]:
        # No weight exceeds the one whose penalty equals the loss of a constant.
        budget = self.svm_loss.at_zero / self.lam
        largest = max(budget, math.sqrt(2 * budget)) * float(self._products.roots.max()) ** 2
        return self.svm_loss.obstacles(self.C * largest)
