"""Products of kernels with a vector, as balls.

A kernel of low rank is rarely PSD once its entries are rounded. So every radius here also
covers K + t diag(K), for any t from 0 to ``needed_ridge(K)``. A certificate then holds for each
such set of kernels that is PSD, and for the kernels themselves if they are. Whatever their
eigenvalues, its lower end is at most the dual formula and its upper end at least the primal
formula, both evaluated exactly on the kernels as they are stored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks, is_psd
from um2l_cvx.problems.rounding import UNIT, Ball, gamma, split_product

#: From beta, and whether to take longer for a sharper answer, to K beta.
Product = Callable[[Array, bool], Ball]

#: The quick product is used unless its allowance exceeds this fraction of an objective. Both ways
#: are valid, so this only trades time for tightness.
NEGLIGIBLE = 1e-10
_CLEARLY_POSITIVE = 1e-7  # a pivot, beside a diagonal near 1


def weighted_span(w: Array) -> slice:
    """The shortest slice with every weight that is not zero. Unlike a list, it copies nothing."""
    used = np.flatnonzero(w)
    return slice(used[0], used[-1] + 1) if used.size else slice(0)


def ridge(n: int) -> float:
    """The ridge that a certificate covers for every kernel.

    It is the spectral norm that n x n independent errors of one rounding each typically have.
    """
    return 2 * math.sqrt(n) * UNIT


def needed_ridge(K: Array) -> float:
    """A t, at least ``ridge(n)``, for which K + t diag(K) is PSD, given that a small one will do.

    The errors of Cholesky's method and of an eigenvalue are far above that ridge. So K is split
    into a clearly positive L L' and a small rest, which a split product gives accurately, and only
    the rest is tested, on the null space V of L'.
    """
    t, live = ridge(len(K)), K.diagonal() > 0
    powers = np.ldexp(1.0, np.frexp(np.sqrt(K.diagonal()[live]))[1])
    K = K[np.ix_(live, live)] / np.outer(powers, powers)  # exactly
    factor, order, rank, _ = lapack.dpstrf(K, lower=True, tol=_CLEARLY_POSITIVE)
    K, L = K[np.ix_(order - 1, order - 1)], np.tril(factor[:, :rank])
    head, tail, _ = split_product(L, L.T)
    top = -solve_triangular(L[:rank], L[rank:].T, lower=True, trans="T")  # V is this above I
    rest = (K - head) - tail
    rest = rest[:, :rank] @ top + rest[:, rank:]
    rest = top.T @ rest[:rank] + rest[rank:]
    diagonal = (top.T * K.diagonal()[:rank]) @ top + np.diag(K.diagonal()[rank:])
    while t < 1 and not is_psd(rest + t * diagonal):
        t *= 2
    return t


@dataclass(frozen=True, eq=False)
class Kernels:
    """Symmetric matrices with |K_k[i, j]| <= roots[k, i] roots[k, j], up to rounding."""

    matrices: Array  # (m, n, n)
    roots: Array  # (m, n)
    needed: float = 0.0  # the ridge that is covered, if it is above the usual one

    @classmethod
    def of(cls, matrices: Array, needed: float) -> "Kernels":
        """For PSD matrices."""
        return cls(matrices, np.sqrt(np.diagonal(matrices, 0, 1, 2)), needed)

    @cached_property
    def ridges(self) -> Array:
        t = max(self.needed, ridge(self.roots.shape[1]))
        return t * np.abs(np.diagonal(self.matrices, 0, 1, 2))

    def product(self, w: Array, K: Array | None, beta: Array, sharp: bool) -> Ball:
        """sum_k w_k K_k beta. K is the rounded sum of those kernels, if it has been formed."""
        if sharp:
            chosen = np.flatnonzero(w)
            return w[chosen] @ self.sharp(beta, chosen)
        if K is None:
            used = weighted_span(w)
            return w[used] @ Kernels(self.matrices[used], self.roots[used], self.needed).quick(beta)
        sizes = (np.abs(w) * (self.roots @ np.abs(beta))) @ self.roots
        rounding = gamma(int(np.count_nonzero(beta) + np.count_nonzero(w))) * sizes
        return Ball(K @ beta, rounding + (np.abs(w) @ self.ridges) * np.abs(beta))

    def quick(self, beta: Array) -> Ball:
        """K_k beta, one row a kernel. The error is that of a sum, to which a zero adds nothing."""
        products = (self.matrices.reshape(-1, len(beta)) @ beta).reshape(-1, len(beta))
        sizes = self.roots * (self.roots @ np.abs(beta))[:, None]
        rounding = gamma(int(np.count_nonzero(beta))) * sizes
        return Ball(products, rounding + self.ridges * np.abs(beta))

    def sharp(self, beta: Array, chosen: IntArray) -> Ball:
        """``quick`` for the chosen kernels, with about the error of a single rounding.

        The error is that of ``split_product``, and of adding its two parts. Its factors are first
        balanced by powers of two, which is exact, so that one huge row does not spoil the others.
        """
        n, used = len(beta), np.flatnonzero(beta)
        products, errors = np.zeros((len(chosen), n)), self.ridges[chosen] * np.abs(beta)
        for row, k in enumerate(chosen if used.size else ()):
            powers = np.ldexp(1.0, np.frexp(self.roots[k, used])[1])  # at least the roots
            vector = beta[used] * powers
            for block in blocks(n, len(used), entries=2**15):
                part = self.matrices[k, block].take(used, axis=1) / powers
                head, tail, c = split_product(part, vector[:, None])
                products[row, block] = (head + tail)[:, 0]
            errors[row] += c * np.abs(vector).max() * self.roots[k]
        return Ball.rounded(products).widened(errors)


def single_kernel(K: Array) -> Product:
    """For any symmetric K: an entry is at most the largest of its row, and of its column."""
    return partial(Kernels(K[None], np.sqrt(np.abs(K).max(axis=1))[None]).product, np.ones(1), K)


def half_form(beta: Array, f: Ball) -> tuple[Array, Array]:
    """Limits on beta' K beta / 2, from f = K beta; for each row, if f has several."""
    used = beta != 0
    low, high = (f[..., used] @ (beta[used] / 2)).ends()
    return np.maximum(low, 0), np.maximum(high, 0)
