"""What the sum and the product of kernels share: an SVM whose kernel depends on weights.

The dual of GMKL meets the kernels only through q_k = beta' K_k beta / 2, and pays the penalty's
conjugate, max over w >= 0 of w.q - lam r(w). No sum in that has a negative term, so its error is
relative.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice, as_floats, as_number, named_multiplier
from um2l_cvx._base.errors import InfeasibleError, InputError
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx.problems.composite import Conjugate
from um2l_cvx.problems.kernels.stack import Stack, StackProblem
from um2l_cvx.problems.kernels.svm_value import Machine, as_svm_loss, constant_machine
from um2l_cvx.problems.problem import FEASIBILITY_TOL, Score
from um2l_cvx.problems.rounding import Ball


@dataclass(frozen=True)
class WeightPenalty(ABC):
    lam: float

    @abstractmethod
    def value(self, w: Array) -> float:
        """lam r(w) for w >= 0, to within len(w) + 3 roundings."""

    @abstractmethod
    def conjugate(self, q: Array) -> Conjugate:
        """For q >= 0: a scale t <= 1 of beta, and at least the conjugate at t² q."""

    def _shrunk(self, dual_norm: float) -> Conjugate:
        """The conjugate of a norm is 0 once the dual norm is at most lam."""
        if dual_norm <= self.lam:
            return Conjugate(0.0)
        return Conjugate(0.0, Ball.rounded(math.sqrt(self.lam / dual_norm), 2).low)


class L1(WeightPenalty):
    def value(self, w: Array) -> float:
        return self.lam * float(w.sum())

    def conjugate(self, q: Array) -> Conjugate:
        return self._shrunk(q.max())


class L2(WeightPenalty):
    def value(self, w: Array) -> float:
        return self.lam * math.hypot(*w)

    def conjugate(self, q: Array) -> Conjugate:
        return self._shrunk(Ball.rounded(math.hypot(*q), 4).high)


class SquaredL2(WeightPenalty):
    def value(self, w: Array) -> float:
        return float((self.lam * w) @ w) / 2

    def conjugate(self, q: Array) -> Conjugate:
        return Conjugate(Ball.rounded(float((q / self.lam) @ q) / 2, len(q) + 1).high)


PENALTIES: dict[str, type[WeightPenalty]] = {"l1": L1, "l2": L2, "squared_l2": SquaredL2}


class WeightedSVM(StackProblem):
    """Minimise over w >= 0 the SVM's optimal value with the kernel K(w), plus lam r(w).

    Solvers may use ``stack``, ``svm_loss``, ``weight_penalty`` and ``combine``.
    """

    feasible_set = "a vector of weights that are not negative"

    def __init__(
        self, stack: Stack, y: Any, task: str, C: float, epsilon: float, penalty: str, lam: float
    ) -> None:
        self.stack, n = stack, stack.shape[1]
        self.svm_loss = loss = as_svm_loss(y, n, task=task, C=C, epsilon=epsilon)
        self.y, self.classes = loss.y, loss.classes
        self.task, self.C, self.epsilon = loss.task, loss.C, loss.epsilon
        self.penalty = as_choice(penalty, "penalty", PENALTIES)
        self.lam = as_number(lam, "lam")
        self.weight_penalty = PENALTIES[self.penalty](self.lam)

    def kernel(self, w: ArrayLike, matrices: ArrayLike | None = None) -> Array:
        """The combined kernel at the weights w.

        By default it is that of the training rows. For new rows pass ``matrices``, the m base
        matrices between them and the training rows, with shape (m, n_new, n).
        """
        weights = self._feasible(w)
        if matrices is None:
            return self.combine(weights, self.stack.matrices)
        given = as_floats(matrices, "matrices", ndim=3)
        m, _, n = self.stack.shape
        if given.shape[::2] != (m, n):
            raise InputError(
                f"matrices must have shape ({m}, n_new, {n}), new rows by training rows, but its "
                f"shape is {given.shape}."
            )
        return self.combine(weights, given)

    def svm(self, w: ArrayLike, *, start: ArrayLike | None = None) -> tuple[Array, float]:
        """The SVM at the weights w: one signed coefficient a training row, and the intercept.

        ``problem.kernel(w, matrices) @ coefficients + intercept`` predicts. In classification a
        positive value means ``problem.classes[1]``. A guess at the coefficients, such as the
        ``beta`` of a certificate, saves time.
        """
        guess = None if start is None else named_multiplier({"start": start}, "start", self.y.shape)
        machine = self._machine(self._feasible(w), guess)
        return machine.beta, machine.intercept

    def _machine(self, w: Array, start: Array | None) -> Machine:
        """At w = 0 the kernel is constant, and adds nothing to the intercept."""
        is_constant = self.svm_loss.vanishes or not w.any()
        return constant_machine(self.svm_loss) if is_constant else self._fit(w, start)

    def _feasible(self, w: ArrayLike) -> Array:
        weights = self.as_candidate(w)
        if self.violation(weights) > FEASIBILITY_TOL:
            k = int(np.argmin(weights * np.maximum(self.stack.sizes, 1)))
            raise InfeasibleError(f"Weights cannot be negative, but w[{k}] is {weights[k]:.3g}.")
        return self.make_feasible(weights)

    @abstractmethod
    def combine(self, w: Array, matrices: Array) -> Array:
        """``kernel``, without the checks."""

    @abstractmethod
    def _fit(self, w: Array, start: Array | None) -> Machine:
        """The SVM with the kernel K(w), between bounds that allow for that kernel's rounding."""

    @property
    def zero_scale(self) -> float:
        """The price of the weight that brings the largest matrix's entries to about 1."""
        return self.weight_penalty.value(np.array([1 / (self.stack.sizes.max() or 1.0)]))

    def shows_zero(self, x: Array | None = None) -> bool:
        """Any weight is paid for, so only a constant without loss can cost nothing."""
        return self.svm_loss.vanishes

    def start(self) -> Array:
        return np.zeros(self.shape)

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        """The SVM's primal value. The error reaches down to its dual value."""
        machine = self._machine(x, multipliers["beta"] if multipliers else None)
        return self._with_penalty(x, machine.lower, machine.upper)

    def _with_penalty(self, w: Array, lower: float, upper: float) -> Score:
        penalty = Ball.rounded(self.weight_penalty.value(w), len(w) + 3)
        return Score.between((penalty + lower).low, (penalty + upper).high)

    def violation(self, x: Array) -> float:
        """The most negative weight against the largest, as given and by its effect on K(w)."""
        if x.min() >= 0:
            return 0.0
        sizes = self.stack.sizes
        return max(
            float(max(-w.min(), 0) / max(np.abs(w).max(), 1e-2))
            for w in (x * (sizes.max() or 1.0), x * sizes)
        )

    def make_feasible(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def stored_arguments(self) -> dict[str, Any]:
        """``arguments`` with the caller's labels, and the stack in place of its matrices."""
        options = self.svm_loss.arguments() | {"penalty": self.penalty, "lam": self.lam}
        return {self.stack.name: self.stack, **options}
