"""The SVM with a fixed kernel: the convex subproblem of the product kernel's outer loop."""

import math
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_psd, frozen, named_multiplier
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, half_form, single_kernel
from um2l_cvx.problems.kernels.svm_loss import SVMLoss, as_svm_loss
from um2l_cvx.problems.kernels.svm_value import loss_obstacles, svm_values
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import gamma

_ONE = frozen(np.ones(1))


class SVMProblem(Problem):
    """Minimise beta' K beta / 2 + C sum_i loss(y_i, (K beta)_i + b).

    A candidate is beta followed by b, and every candidate is feasible. ``dual_bound`` takes
    ``{"beta": beta}``, the signed dual coefficients. If K is PSD only up to rounding, the bounds
    mean what they do for ``GMKLProblem``. Solvers may use ``svm_loss`` and ``with_intercept``.
    """

    def __init__(self, kernel: Array, loss: SVMLoss) -> None:
        symmetric = np.array_equal(kernel, kernel.T)
        self.kernel = frozen(kernel if symmetric else np.minimum(kernel, kernel.T))
        self.svm_loss, self.classes = loss, loss.classes
        self.y, self.task, self.C, self.epsilon = loss.y, loss.task, loss.C, loss.epsilon
        self._products = single_kernel(self.kernel)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.kernel) + 1,)

    @property
    def zero_scale(self) -> float:
        return self.C * self.svm_loss.unit

    def shows_zero(self, x: Array | None = None) -> bool:
        """beta' K beta is zero only if the predictions are constant."""
        return self.svm_loss.vanishes

    def with_intercept(self, beta: Array) -> Array:
        """The best candidate with these coefficients."""
        return np.append(beta, self.svm_loss.least(self.kernel @ beta)[1] + self.svm_loss.offset)

    def start(self) -> Array:
        return self.with_intercept(np.zeros(len(self.kernel)))

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        loss, beta, b = self.svm_loss, x[:-1], float(x[-1]) - self.svm_loss.offset
        values = svm_values(loss, beta, self._products.quick_sum(_ONE, self.kernel, beta), b)
        if values.upper - values.lower > 2 * NEGLIGIBLE * values.upper:
            values = svm_values(loss, beta, self._products.sharp_sum(_ONE, beta), b)
        return Score(values.upper, (values.upper - values.lower) * (1 + gamma(2)))

    def violation(self, x: Array) -> float:
        return 0.0

    def make_feasible(self, x: Array) -> Array:
        return x

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        trivial = 0.0, {"beta": frozen(np.zeros(len(self.y)))}
        if not multipliers:
            return trivial
        beta = self.svm_loss.feasible(named_multiplier(multipliers, "beta", self.y.shape))
        gain = self.svm_loss.gain(beta)
        least, most = half_form(beta, *self._products.quick_sum(_ONE, self.kernel, beta))
        if most - least > 2 * NEGLIGIBLE * (gain - least) > 0:
            most = half_form(beta, *self._products.sharp_sum(_ONE, beta))[1]
        value = float(gain - most) * (1 - gamma(2))
        return (value, {"beta": frozen(beta)}) if 0 < value < math.inf else trivial

    def obstacles(self) -> tuple[str, ...]:
        loss = self.svm_loss
        notes = loss_obstacles(loss, self.C * float(np.diag(self.kernel).max()))
        if np.spacing(abs(loss.offset)) <= NEGLIGIBLE * loss.unit:
            return notes
        return (
            *notes,
            f"y is near {loss.offset:.3g}, where the intercept has too few digits left. Centre y.",
        )

    def arguments(self) -> dict[str, Any]:
        return {"kernel": self.kernel, **self.svm_loss.arguments()}

    def stored_arguments(self) -> dict[str, Any]:
        return self.arguments() | {"y": self.svm_loss.labels}

    def replace(self, **changes: Any) -> Self:
        options: dict[str, Any] = self.svm_loss.arguments() | {"y": self.svm_loss.labels}
        for name in changes:
            as_choice(name, "argument of SVMProblem", self.arguments())
        if "kernel" in changes:
            return self.from_arguments(options | changes)
        return type(self)(self.kernel, as_svm_loss(n=len(self.kernel), **options | changes))

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        options = dict(arguments)
        kernel = as_psd(options.pop("kernel"), "kernel", rtol=1e-6)
        return cls(kernel, as_svm_loss(n=len(kernel), **options))
