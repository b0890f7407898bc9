"""Bounds on the optimal value of an SVM, from its primal and its dual at the same coefficients."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.svm.candidates import best_multiple, constant_dual, is_late, svm_candidates
from um2l_cvx.problems.ball import Ball
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, Product, half_form, ridge
from um2l_cvx.problems.kernels.svm_loss import SVMLoss

# These end a search. None can affect validity.
#: The search ends after so many candidates whose gap was within so many of their own allowances,
_PATIENCE, _ALLOWANCES = 16, 3
#: or at a gap of this many times the ridge's own effect.
_RIDGES = 4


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
    if loss.vanishes:
        return constant_machine(loss)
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
