"""The SVM with a fixed kernel: the convex subproblem of the product kernel's outer loop."""

import math
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_psd, frozen
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, half_form, single_kernel
from um2l_cvx.problems.kernels.svm_value import SVMLoss, as_svm_loss, svm_values
from um2l_cvx.problems.problem import Problem, Score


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
        self._product = single_kernel(self.kernel)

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
        values = svm_values(loss, beta, self._product(beta, False), b)
        if values.upper - values.lower > 2 * NEGLIGIBLE * values.upper:
            values = svm_values(loss, beta, self._product(beta, True), b)
        return Score.between(values.lower, values.upper)

    def violation(self, x: Array) -> float:
        return 0.0

    def make_feasible(self, x: Array) -> Array:
        return x

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if not (beta := self.svm_loss.beta_of(multipliers)).any():
            return 0.0, {"beta": beta}
        gain = self.svm_loss.gain(beta)
        least, most = half_form(beta, self._product(beta, False))
        if most - least > 2 * NEGLIGIBLE * (gain.mid - least) > 0:
            most = half_form(beta, self._product(beta, True))[1]
        value = float((gain - most).low)
        return (value, {"beta": beta}) if 0 < value < math.inf else self.bound({})

    def obstacles(self) -> tuple[str, ...]:
        loss = self.svm_loss
        notes = loss.obstacles(self.C * float(np.diag(self.kernel).max()))
        if np.spacing(abs(loss.offset)) <= NEGLIGIBLE * loss.unit:
            return notes
        return (
            *notes,
            f"y is near {loss.offset:.3g}, where the intercept has too few digits left. Centre y.",
        )

    def arguments(self) -> dict[str, Any]:
        return self.stored_arguments() | {"y": self.y}

    def stored_arguments(self) -> dict[str, Any]:
        return {"kernel": self.kernel, **self.svm_loss.arguments()}

    def replace(self, **changes: Any) -> Self:
        """A kernel that stays is not tested again."""
        options = self.svm_loss.arguments()
        if changes.keys() - options.keys():
            return super().replace(**changes)
        return type(self)(self.kernel, as_svm_loss(n=len(self.kernel), **options | changes))

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        options = dict(arguments)
        kernel = as_psd(options.pop("kernel"), "kernel", rtol=1e-6)
        return cls(kernel, as_svm_loss(n=len(kernel), **options))
