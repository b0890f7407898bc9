"""An SVM's loss, and bounds on its optimal value from the primal and the dual at one beta."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.checks import (
    as_choice,
    as_floats,
    as_labels,
    as_number,
    as_vector,
    frozen,
    named_multiplier,
)
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Multipliers
from um2l_cvx._numerics.svm import best_multiple, constant_dual, is_late, svm_candidates
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, Product, half_form, ridge
from um2l_cvx.problems.rounding import Ball

TASKS = ("classification", "regression")
_NARROW = 1e-9  # a tube below this fraction of the targets' range is named as an obstacle

# These end a search. None can affect validity.
#: The search ends after so many candidates whose gap was within so many of their own allowances,
_PATIENCE, _ALLOWANCES = 16, 3
#: or at a gap of this many times the ridge's own effect.
_RIDGES = 4


@dataclass(frozen=True, eq=False)
class SVMLoss:
    """C sum_j [margins_j - signs_j f(rows_j)]+ for predictions f, less ``offset``.

    Classification has one hinge a row, and regression two. Each hinge has a multiplier alpha_j in
    [0, C], and beta_i sums signs_j alpha_j over the hinges of row i.
    """

    y: Array
    classes: NDArray[Any] | None
    task: str
    C: float
    epsilon: float
    offset: float  # the intercept absorbs it, so it changes no optimum
    rows: IntArray
    signs: Array
    margins: Array  # each is the exact one, rounded once

    @cached_property
    def unit(self) -> float:
        """The size of a prediction."""
        return float(np.abs(self.margins).max()) or 1.0

    @cached_property
    def at_zero(self) -> float:
        """An estimate of the loss of the best constant."""
        return self.least(np.zeros(len(self.y)))[0]

    @cached_property
    def vanishes(self) -> bool:
        """Whether some constant has no loss at all. ``fsum`` gets the sign of a sum right."""
        excess = math.fsum((self.y.max(), -self.y.min(), -self.epsilon, -self.epsilon))
        return self.task == "regression" and excess <= 0

    def among(self, rows: IntArray) -> "SVMLoss":
        """The loss of these rows alone, which are sorted."""
        kept = np.isin(self.rows, rows)
        part = replace(self, y=self.y[rows], rows=np.searchsorted(rows, self.rows[kept]))
        return replace(part, signs=self.signs[kept], margins=self.margins[kept])

    def beta(self, alpha: Array) -> Array:
        return np.bincount(self.rows, self.signs * alpha).astype(np.float64, copy=False)

    def alpha(self, beta: Array) -> Array:
        return np.minimum(np.maximum(self.signs * beta[self.rows], 0), self.C)

    def shortfalls(self, f: Array) -> Array:
        """What is inside each hinge."""
        return self.margins - self.signs * f[self.rows]

    def least(self, f: Array) -> tuple[float, float]:
        """An estimate of the least loss of f + b, and a b that reaches it."""
        short = self.shortfalls(f)
        b = _best_shift(short, self.signs)
        return self.C * float(np.maximum(short - self.signs * b, 0).sum()), b

    def enclose(self, f: Ball, b: float | None = None) -> tuple[float, float]:
        """Limits on the loss of f + b. b may have been rounded once; by default it is the one that
        makes the upper limit least."""
        short = Ball.rounded(self.margins) - f[self.rows] * self.signs
        b = _best_shift(short.high, self.signs) if b is None else b
        low, high = (
            Ball.rounded(self.C * float(np.maximum(end, 0).sum()), len(end))
            for end in (short - Ball.rounded(self.signs * b)).ends()
        )
        return low.low, high.high

    def beta_of(self, multipliers: Multipliers) -> Array:
        """The caller's beta, made feasible; zero if there are no multipliers."""
        if not multipliers:
            return frozen(np.zeros(len(self.y)))
        return frozen(self.feasible(named_multiplier(multipliers, "beta", self.y.shape)))

    def feasible(self, beta: Array) -> Array:
        """A point near beta that is in the box and sums to zero, both exactly.

        The heavier sign is scaled down. Every entry is then cut to a whole multiple of the largest
        one's last place, so that what is left of the sum can be taken from one entry exactly.
        """
        beta = self.beta(self.alpha(beta))
        if math.fsum(beta.tolist()) == 0:
            return beta
        up, down = beta[beta > 0].sum(), -beta[beta < 0].sum()
        beta[beta > 0 if up > down else beta < 0] *= min(up, down) / max(up, down)
        place = np.spacing(np.abs(beta).max())
        beta = np.trunc(beta / place) * place
        left = math.fsum(beta.tolist())
        at = np.argmax(np.sign(left) * beta)
        if abs(left) > abs(beta[at]):
            return np.zeros(len(beta))
        beta[at] -= left
        return beta

    def gain(self, beta: Array) -> Ball:
        """The dual's linear part at a feasible beta."""
        alpha = self.alpha(beta)
        return Ball.rounded(self.margins[alpha > 0]) @ alpha[alpha > 0]

    def obstacles(self, rounded: float) -> tuple[str, ...]:
        """Why the gap may stay open. ``rounded`` is C times the kernel's largest entry."""
        notes = []
        if self.task == "regression" and self.epsilon < _NARROW * self.unit:
            notes.append(
                f"With epsilon={self.epsilon:g} there is no room inside the tube, so each "
                f"rounding error of a prediction costs C={self.C:g} times its size. Raise epsilon "
                "or lower C."
            )
        if rounded * ridge(len(self.y)) > NEGLIGIBLE * self.unit:
            notes.append(
                f"With C={self.C:g} and kernel entries of this size, the kernels' own rounding "
                "errors can move the objective. Lower C, or centre and scale the data behind the "
                "kernels."
            )
        return tuple(notes)

    def arguments(self) -> dict[str, Any]:
        """With y as the caller named it."""
        y = self.y if self.classes is None else self.classes[(self.y > 0).astype(int)]
        return {"y": y, "task": self.task, "C": self.C, "epsilon": self.epsilon}


def as_svm_loss(y: ArrayLike, n: int, *, task: str, C: float, epsilon: float) -> SVMLoss:
    task, C = as_choice(task, "task", TASKS), as_number(C, "C")
    epsilon = as_number(epsilon, "epsilon", closed=True)
    if task == "classification":
        classes, codes = as_labels(y, n)
        _require_two(classes)
        signs, rows = frozen(2.0 * codes - 1), frozen(np.arange(n))
        return SVMLoss(signs, classes, task, C, epsilon, 0.0, rows, signs, frozen(np.ones(n)))
    given = as_floats(y, "y")
    targets = frozen(as_vector(given[:, 0] if given.shape == (n, 1) else given, "y", n, "rows"))
    rows, signs = frozen(np.tile(np.arange(n), 2)), frozen(np.repeat([1.0, -1.0], n))
    # From the best constant, the margins that matter are no larger than the loss itself.
    offset = _best_shift(signs * targets[rows] - epsilon, signs)
    margins = [math.fsum((s * t, -s * offset, -epsilon)) for s in (1, -1) for t in targets.tolist()]
    return SVMLoss(targets, None, task, C, epsilon, offset, rows, signs, frozen(np.array(margins)))


def _best_shift(short: Array, signs: Array) -> float:
    """The b in the middle of those that minimise sum_j [short_j - signs_j b]+."""
    rising = int(np.count_nonzero(signs > 0))  # the slope in b gains 1 at each kink
    kinks = np.partition(signs * short, (rising - 1, rising))
    return float(kinks[rising - 1] + kinks[rising]) / 2


def _require_two(classes: NDArray[Any]) -> None:
    if len(classes) == 1:
        raise InputError(
            f"y has only one class ({classes.tolist()[0]!r}), but classification needs two classes."
        )
    if len(classes) > 2:
        raise InputError(
            f"y has {len(classes)} classes, but an SVM separates two. Solve one problem for each "
            "class against the rest, or pass task='regression' if y holds measurements."
        )


class Values(NamedTuple):
    """What one beta shows. Each number is on its safe side."""

    upper: float  # of the primal objective at beta, and so of the optimum
    lower: float  # of the primal objective at beta
    dual: float  # at most the optimum, if beta is feasible


def svm_values(loss: SVMLoss, beta: Array, f: Ball, b: float | None = None) -> Values:
    """The primal and the dual objective, from f = K beta."""
    least, most = map(float, half_form(beta, f))
    low, high = loss.enclose(f, b)
    if not math.isfinite(upper := (Ball(most) + high).high):
        return Values(math.inf, 0.0, 0.0)
    return Values(upper, (Ball(least) + low).low, max(float((loss.gain(beta) - most).low), 0.0))


@dataclass(frozen=True, eq=False)
class Machine:
    """The best SVM that was found, and ``lower <= optimum <= upper``."""

    beta: Array
    intercept: float
    lower: float
    upper: float


def constant_machine(loss: SVMLoss) -> Machine:
    """The SVM of a kernel of zeros, which predicts its intercept."""
    zero = np.zeros(len(loss.y))
    intercept = loss.least(zero)[1] + loss.offset
    if loss.vanishes:
        return Machine(zero, intercept, 0.0, 0.0)
    values = svm_values(loss, constant_dual(loss), Ball(zero))
    return Machine(zero, intercept, values.dual, values.upper)


def confirm_svm(loss: SVMLoss, product: Product, start: Array) -> Machine | None:
    """The SVM if ``start`` is its solution already, which needs no kernel to be formed."""
    beta = best_multiple(lambda each: product(each, False).mid, loss, start)
    values = svm_values(loss, beta, f := product(beta, False))
    gap = values.upper - values.dual
    if NEGLIGIBLE * values.upper < gap <= _ALLOWANCES * (values.upper - values.lower):
        values = svm_values(loss, beta, f := product(beta, True))
    if not values.upper - values.dual <= NEGLIGIBLE * values.upper < math.inf:
        return None
    return Machine(beta, loss.least(f.mid)[1] + loss.offset, values.dual, values.upper)


def fit_svm(K: Array, loss: SVMLoss, product: Product, start: Array | None = None) -> Machine:
    """Judge the solver's candidates until they meet. K only steers it; the products judge.

    Near the cutoff of a time limit, the bounds are those of the candidates so far.
    """
    best = np.zeros(len(K))
    lower, upper = 0.0, svm_values(loss, best, Ball(best)).upper
    rounded = 0
    flat = not (K.diagonal().any() or K.any())
    candidates = [constant_dual(loss)] if flat else svm_candidates(K, loss, start)
    for beta in map(loss.feasible, candidates):
        values = svm_values(loss, beta, product(beta, False))
        doubt, gap = values.upper - values.lower, values.upper - max(values.dual, lower)
        late = is_late(len(K))
        if NEGLIGIBLE * values.upper < gap <= _ALLOWANCES * doubt and not late:
            values, rounded = svm_values(loss, beta, product(beta, True)), rounded + 1
        if values.upper < upper:
            best, upper = beta, values.upper
        lower = max(lower, values.dual)
        ridge_effect = ridge(len(K)) * float(best**2 @ np.abs(np.diag(K)))  # on beta' K beta
        closed = upper - lower <= NEGLIGIBLE * upper + _RIDGES * ridge_effect
        if closed or late or rounded == _PATIENCE:
            break
    return Machine(best, loss.least(K @ best)[1] + loss.offset, lower, upper)
