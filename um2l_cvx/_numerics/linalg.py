"""Small dense linear algebra that stays accurate when columns differ widely in scale."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array

EPS = float(np.finfo(np.float64).eps)


def symmetrize(M: Array) -> Array:
    return (M + np.swapaxes(M, -1, -2)) / 2


def blocks(length: int, width: int, *, entries: int = 2**18) -> Iterator[slice]:
    """Slices of ``range(length)`` such that a block of ``width`` columns stays in cache."""
    step = max(entries // max(width, 1), 64)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def consecutive(lengths: Iterable[int]) -> list[slice]:
    """The slices that cut a vector into pieces of these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def quadratic_forms(V: Array, M: Array) -> Array:
    """v' M v for each row v of V."""
    return np.einsum("ij,ij->i", V @ M, V)


def medians(X: Array) -> Array:
    """For each column, a middle one of its values."""
    return np.partition(X, len(X) // 2, axis=0)[len(X) // 2]


def tame(X: Array) -> Array:
    """The rows about their mean, with any wild value, such as a code for a missing one, brought in
    to a thousand typical deviations. For choosing scales, and never for a score."""
    rows = X - medians(X)
    sizes = np.sort(np.abs(rows), axis=0)
    typical = sizes[len(X) - 1 - 3 * np.count_nonzero(sizes, axis=0) // 4, range(X.shape[1])]
    rows = np.minimum(np.maximum(rows, -1e3 * typical), 1e3 * typical)
    return rows - rows.mean(axis=0)


def psd_factor(M: Array) -> Array:
    """L such that L L' is the projection of the symmetric M on the cone; largest column first."""
    values, vectors = np.linalg.eigh(M)
    keep = np.flatnonzero(values > 0)[::-1]
    return vectors[:, keep] * np.sqrt(values[keep])


def project_psd(M: Array) -> Array:
    L = psd_factor(symmetrize(M))
    return L @ L.T


def gram_factor(M: Array, *, rtol: float = 0.0) -> Array:
    """L with L L' = M for a PSD M, accurate in every row however its diagonal is graded."""
    scale = np.sqrt(np.maximum(np.diag(M), 0))
    safe = np.where(scale > 0, scale, 1.0)
    L = psd_factor(M / np.outer(safe, safe))
    weight = (L**2).sum(axis=0)
    return scale[:, None] * L[:, weight > max(len(M) * EPS, rtol) * weight.max(initial=0)]


def is_psd(M: Array, *, slack: float = 0.0) -> bool:
    """Whether M, with its diagonal raised by the fraction ``slack``, is positive semidefinite.

    Cholesky's test, unlike an eigenvalue's sign, does not depend on the scale of the rows.
    """
    live = M.any(axis=0)
    block = M.copy() if live.all() else M[np.ix_(live, live)]
    block.flat[:: len(block) + 1] *= 1 + slack
    return bool(block.size == 0 or lapack.dpotrf(block.T, overwrite_a=True, clean=False)[1] == 0)


@dataclass(frozen=True, eq=False)
class Span:
    """The row space of a matrix V, with its rank judged after scaling the columns."""

    whiten: Array  # (d, rank): V @ whiten has orthonormal columns
    colour: Array  # (d, rank): V'V = colour @ colour.T, and colour.T @ whiten = I

    @property
    def rank(self) -> int:
        return self.whiten.shape[1]


def row_span(V: Array, *, size: Array | None = None) -> Span:
    """The span of the rows of V, leaving out directions that hold rounding errors alone.

    If the rows are differences of points, ``size`` gives the largest magnitude in each column of
    those points: their rounding errors are relative to it, not to the differences.
    """
    norms = np.sqrt(np.einsum("ij,ij->j", V, V))
    live = np.flatnonzero(norms > 0)
    if live.size == 0:
        return Span(np.zeros((V.shape[1], 0)), np.zeros((V.shape[1], 0)))
    scaled = V[:, live] / norms[live]
    if len(scaled) > 2 * len(live):
        scaled = np.linalg.qr(scaled, mode="r")
    _, singular, rows = np.linalg.svd(scaled, full_matrices=False)
    noise = np.full(len(singular), 8 * EPS * np.sqrt(max(V.shape)) * singular[0])
    if size is not None:
        inherited = 2 * EPS * np.sqrt(len(V)) * size[live] / norms[live]
        noise += np.minimum(np.sqrt(rows**2 @ inherited**2), 1e-8)
    keep = singular > noise
    whiten, colour = np.zeros((2, V.shape[1], int(keep.sum())))
    whiten[live] = rows[keep].T / singular[keep] / norms[live, None]
    colour[live] = rows[keep].T * singular[keep] * norms[live, None]
    return Span(whiten, colour)


def principal_factor(G: Array) -> Array:
    """L with orthogonal columns, the longest first, such that L L' is G up to rounding."""
    if not (largest := G.diagonal().max()) > 0:
        return np.zeros((len(G), 0))
    factor, order, rank, _ = lapack.dpstrf(G, lower=True, tol=len(G) * EPS * largest)
    L = np.empty((len(G), rank))
    L[order - 1] = np.tril(factor[:, :rank])
    return L @ np.linalg.eigh(L.T @ L)[1][:, ::-1]


def definite_solver(A: Array) -> Callable[[Array], Array]:
    """b -> A⁻¹ b for a PSD A with a positive diagonal, which is raised if rounding demands it.

    The factor overwrites one triangle of A.
    """
    potrf, potrs = lapack.get_lapack_funcs(("potrf", "potrs"), (A,))
    diagonal = A.diagonal().copy()
    for slack in np.finfo(A.dtype).eps * 10.0 ** np.arange(1, 19):
        factor, failed = potrf(A.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            break
        A = np.tril(A, -1) + np.tril(A, -1).T + np.diag(diagonal * (1 + slack)).astype(A.dtype)
    return lambda b: potrs(factor, b, lower=True)[0]


def project_rows(V: Array) -> Array:
    """Each row on the simplex: lowered by the level at which its positive part sums to 1."""
    V = V - V.max(axis=1, keepdims=True)
    levels = (np.cumsum(-np.sort(-V, axis=1), axis=1) - 1) / np.arange(1, V.shape[1] + 1)
    return np.maximum(V - levels.max(axis=1, keepdims=True), 0)
