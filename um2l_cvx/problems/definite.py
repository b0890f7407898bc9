"""Triangular factors of definite matrices, with a proof of how near they are.

The entries of an ill-conditioned M fix its small eigenvalues only through cancellation, so nothing
is computed from M itself. It is replaced by L L', and the two are compared in the order of PSD
matrices, which carries over to every distance and to every eigenvalue of M P⁻¹.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array
from um2l_cvx.problems.rounding import Ball, gamma, split_product

# These choose between valid answers.
#: A factor is refined if Cholesky's own error bound leaves a wider spread than this.
_REFINE_ABOVE = 1e-11
#: The largest side at which definiteness is settled in rational arithmetic.
_EXACT_SIDE = 24

_exactly: Any = np.frompyfunc(Fraction, 1, 1)


@dataclass(frozen=True, eq=False)
class Factor:
    """(1 - spread) L L' <= M <= (1 + spread) L L', and the norm of V L - I is at most ``skew``."""

    M: Array
    L: Array  # lower triangular
    V: Array  # the same
    spread: float
    skew: float

    @property
    def inverse_spread(self) -> float:
        """The eigenvalues of V M V' lie between 1 less this and the reciprocal of that."""
        return self.spread + 2 * self.skew

    def log_det(self) -> Ball:
        """Of M. The spread moves each eigenvalue by that fraction at most."""
        logs = Ball(np.abs(self.L.diagonal())).log().sum() * 2.0
        return logs.widened(len(self.L) * self.spread / (1 - self.spread))


def norm_bound(sizes: Array) -> float:
    """The spectral norm of any matrix whose entries have at most these sizes is at most the root of
    the largest row sum times the largest column sum."""
    sums = float(sizes.sum(axis=0).max()) * float(sizes.sum(axis=1).max())
    return math.sqrt(sums) * (1 + gamma(len(sizes) + 4))


def definite_factor(M: Array) -> Factor | None:
    """A factor of the symmetric M, or None if M cannot be shown to be positive definite.

    M = L (I + F) L' for F = L⁻¹ (M - L L') L⁻ᵀ, and L⁻¹ = (V L)⁻¹ V. Cholesky's method leaves a
    residual of at most gamma(d + 1) |L| |L'|. Where that says too little, the residual is measured,
    L is corrected for it, and it is measured again.
    """
    L, failed = lapack.dpotrf(M, lower=True)
    if not failed:
        V, skew, growth = _inverse(L)
        spread = gamma(len(M) + 2) * growth**2
        if spread <= _REFINE_ABOVE:
            return Factor(M, L, V, spread / (1 - skew) ** 2, skew)
    elif (L := _raised_factor(M)) is None:
        return None
    correction, failed = lapack.dpotrf(np.eye(len(M)) + _misfit(M, L, _inverse(L)[0])[0], True)
    if failed:
        return None
    L = L @ correction
    V, skew, _ = _inverse(L)
    F, doubt = _misfit(M, L, V)
    spread = norm_bound(np.abs(F) + doubt)
    return Factor(M, L, V, spread / (1 - skew) ** 2, skew) if spread + skew < 0.1 else None


def is_surely_singular(M: Array) -> bool:
    """True only if the symmetric M is not positive definite."""
    if np.diag(M).min() <= 0:
        return True
    if len(M) <= _EXACT_SIDE:
        return _has_bad_pivot(M)
    if (L := _raised_factor(M)) is None:
        return False
    V = _inverse(L)[0]
    v = _exactly(np.linalg.eigh(_misfit(M, L, V)[0])[1][:, 0] @ V)
    return bool(v.any() and v @ _exactly(M) @ v <= 0)


def _has_bad_pivot(M: Array) -> bool:
    """Gaussian elimination without rounding."""
    rest = _exactly(M)
    while rest.size:
        if rest[0, 0] <= 0:
            return True
        rest = rest[1:, 1:] - np.outer(rest[1:, 0] / rest[0, 0], rest[0, 1:])
    return False


def _raised_factor(M: Array) -> Array | None:
    """A first guess at L, where rounding made Cholesky's method fail on M itself."""
    L, failed = lapack.dpotrf(M + np.diag(np.diag(M)) * 32 * gamma(len(M)), lower=True)
    return None if failed else L


def _inverse(L: Array) -> tuple[Array, float, float]:
    """V near L⁻¹, and bounds on the norms of V L - I and of |V| |L|."""
    V, d = lapack.dtrtri(L, lower=True)[0], len(L)
    growth = norm_bound(np.abs(V) @ np.abs(L)) * (1 + gamma(d))
    return V, norm_bound(np.abs(V @ L - np.eye(d))) + gamma(d + 1) * growth, growth


def _misfit(M: Array, L: Array, V: Array) -> tuple[Array, Array]:
    """V (M - L L') V' and each entry's error: that of ``split_product``, of two subtractions, and
    of two more products."""
    head, tail, c = split_product(L, L.T)
    residual, largest = (M - head) - tail, np.abs(L).max(axis=1)
    doubt = c * np.outer(largest, largest) + gamma(1) * np.abs(M - head)
    doubt += gamma(2 * len(M) + 1) * np.abs(residual)
    return V @ residual @ V.T, np.abs(V) @ doubt @ np.abs(V).T * (1 + gamma(2 * len(M) + 4))
