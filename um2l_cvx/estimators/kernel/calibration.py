"""Probabilities from a kernel machine's decision values, by one scale fitted on held-out rows.

This is Platt's method without its intercept, so that the likeliest class is the predicted one.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax, softmax

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import announce
from um2l_cvx._numerics.svm.candidates import is_late, libsvm, submatrix
from um2l_cvx.estimators._folds import row_blocks, split_rows
from um2l_cvx.problems.kernels.weighted_svm import WeightedSVM

_FOLDS, _TOL = 5, 1e-3
_PROBES = 200  # rows; two rows that every kernel finds equally like all of these count as equal
_RANGE = 1e-3, 1e3  # of the scale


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


def _scores(values: Array) -> Array:
    """Two classes have one machine, for the second."""
    return values if values.shape[1] > 1 else np.c_[np.zeros(len(values)), values]


def probabilities(values: Array, sharpness: float) -> Array:
    return softmax(sharpness * _scores(values), axis=1)


def fit_sharpness(values: Array, codes: IntArray) -> float:
    """The likeliest scale. Labels are doubted a little, or separable rows would set no limit."""
    from scipy.optimize import minimize_scalar  # slow to import

    if not len(codes):
        return 1.0
    scores, doubt = _scores(values), 2 / (len(codes) + 4)
    targets = (1 - doubt) * np.eye(scores.shape[1])[codes] + doubt / scores.shape[1]

    def cost(power: float) -> float:
        return -float(np.vdot(targets, log_softmax(math.exp(power) * scores, axis=1)))

    return math.exp(minimize_scalar(cost, bounds=np.log(_RANGE), method="bounded").x)
