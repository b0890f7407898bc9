"""Constraints that leave no interior.

If A is PSD and tr(A M) <= 0, then M A = 0. No multiplier can enforce that, so it is imposed on the
form of M. Every test here is in each column's own units, or a small one could pass for rounding.
"""

import math
from dataclasses import replace

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import EPS, symmetrize
from um2l_cvx.problems.cone import Support

_ROUNDING = 4 * EPS  # for each column, as a share of the terms that make up an entry
_SINGLE_ROUNDING = 2.0**-23
_DEPENDENT, _INDEPENDENT = 1e-12, 1e-8  # singular values between these are in doubt


def find_face(matrices: list[Array], d: int, diagonal: bool) -> Support:
    """Where M can lie if tr(A M) <= 0 for each A, as far as the PSD ones among them show."""
    support = Support(diagonal=diagonal)
    while True:  # excluding a column may make another A PSD
        factors = [R for A in matrices if (R := psd_rows(support.mask(A))) is not None and len(R)]
        if not factors:
            return support
        definite = [R for R in factors if len(R) == R.any(axis=0).sum()]
        R = np.vstack(definite or factors)
        touched = np.asarray(R.any(axis=0))
        null = np.zeros((0, 0)) if definite else _null_space([each[:, touched] for each in factors])
        if null.size:
            Q = np.zeros((d, null.shape[1]))
            Q[touched] = null
            return replace(support, Q=np.column_stack([support.without(touched).basis(d), Q]))
        support = support.without(touched)


def is_single_precision(A: Array) -> bool:
    """Whether every entry is a float32, and they are not just small whole numbers."""
    size = np.abs(A).max(initial=0)
    is_exact = size <= 2**24 and np.array_equal(A, np.rint(A))
    return bool(size < 1e38 and not is_exact and np.array_equal(A, A.astype(np.float32)))


def without_single_rounding(A: Array) -> Array:
    """If A is PSD and singular up to single precision, the matrix that is so in double."""
    R, sharp = psd_rows(A, 4 * _SINGLE_ROUNDING / math.sqrt(max(len(A), 1))), psd_rows(A)
    return A if R is None or (sharp is not None and len(sharp) == len(R)) else R.T @ R


def psd_rows(A: Array, rounding: float = _ROUNDING) -> Array | None:
    """R with R'R = A and independent rows; None unless A is PSD up to rounding."""
    touched = A.any(axis=0)
    if (A.diagonal()[touched] <= 0).any():
        return None
    size = np.sqrt(A.diagonal()[touched])
    values, vectors = np.linalg.eigh(A[np.ix_(touched, touched)] / np.outer(size, size))
    noise = rounding * len(A) * values.max(initial=0)
    if values.min(initial=0) < -noise:
        return None
    R = np.zeros((np.count_nonzero(values > noise), len(A)))
    R[:, touched] = (vectors * np.sqrt(np.abs(values)))[:, values > noise].T * size
    return R


def _null_space(factors: list[Array]) -> Array:
    logs = np.ma.log([np.linalg.norm(R, axis=0) for R in factors])
    columns = logs.mean(axis=0)
    for _ in range(20):  # geometric means find the columns' units, however far apart they are
        columns = (logs - (logs - columns).mean(axis=1, keepdims=True)).mean(axis=0)
    units = np.exp(columns.filled(0))
    R = np.vstack(factors) / units
    for _ in range(20):  # make the rows and the columns alike in size
        R = R / np.linalg.norm(R, axis=1, keepdims=True)
        sizes = np.linalg.norm(R, axis=0)
        R, units = R / sizes, units * sizes
    _, singular, turn = np.linalg.svd(R)
    if ((singular > _DEPENDENT) & (singular < _INDEPENDENT)).any():
        raise InputError(
            "Some constraints with a limit of 0 exclude directions that are nearly the same, so it "
            "is in doubt how many they exclude. State those directions once, in one matrix."
        )
    null = turn[np.count_nonzero(singular > _DEPENDENT) :].T
    # Several faces may exclude a column together. What the SVD leaves there is its own rounding.
    used = np.flatnonzero(np.abs(null).max(axis=1, initial=0) > _ROUNDING * len(null))
    order = used[np.argsort(units[used])]  # largest first, so that Householder keeps the small
    basis = np.zeros(null.shape)
    if null.size:
        basis[order] = np.linalg.qr(null[order] / units[order, None])[0]
    return basis


def on_support(A: Array, support: Support) -> Array:
    """A as the support sees it, with exact zeros where only rounding is left."""
    A = support.mask(A)
    if support.Q is None:
        return A
    Q = support.Q
    seen, sizes = symmetrize(Q.T @ A @ Q), np.abs(Q).T @ np.abs(A) @ np.abs(Q)
    seen[np.abs(seen) <= _ROUNDING * len(A) * sizes] = 0
    return symmetrize(Q @ seen @ Q.T)
