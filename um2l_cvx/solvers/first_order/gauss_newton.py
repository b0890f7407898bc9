"""The Gauss-Newton matrix of a stage, as its preconditioner.

Thin factors have few entries, and near the end few rows have any curvature. Factoring that matrix
then costs as much as a few L-BFGS steps, and saves dozens.
"""

import numpy as np
from scipy.linalg import blas, lapack

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import consecutive
from um2l_cvx.solvers.first_order.factor_descent import Scaled
from um2l_cvx.solvers.first_order.penalties import SmoothPenalty
from um2l_cvx.solvers.first_order.working_set import RowLoss

_MAX_ENTRIES = 1e7  # of the Jacobian
_DAMPING = 1e-3  # of the diagonal preconditioner, for rows that are about to gain curvature


def gauss_newton_work(unknowns: int, n_rows: int) -> float:
    """Rough seconds for one factorisation; infinite if it would be too large."""
    if unknowns * (n_rows + unknowns) > _MAX_ENTRIES:
        return np.inf
    return 5e-4 + unknowns * (
        n_rows * (3e-9 + 1.2e-11 * unknowns) + unknowns * (8e-9 + 1.5e-11 * unknowns)
    )


def gauss_newton_root(
    term: RowLoss, penalties: list[SmoothPenalty], scaled: list[Scaled]
) -> Array | None:
    """An upper triangular R, with R'R about the Hessian in the scaled variables."""
    working, factors = term.working, [each.axes @ each.start for each in scaled]
    shortfall = working.shortfall(working.distances(factors))
    h = working.fit.scale * term.loss.curvature(shortfall, term.loss(shortfall)[1], near_kink=0.0)
    curved = np.flatnonzero(h > 1e-4 * h.max(initial=0))
    matrix, parts = working.matrix[curved], consecutive(each.start.size for each in scaled)
    # A preconditioner can do with single precision, once its entries are scaled into range.
    J = np.empty((len(curved), parts[-1].stop), dtype=np.float32)
    largest = float(h.max(initial=0)) or 1.0
    matrix.data = matrix.data * np.repeat(np.sqrt(h[curved] / largest), np.diff(matrix.indptr))
    units = np.ones(J.shape[1])
    for k, (each, part) in enumerate(zip(scaled, parts, strict=True)):
        block = matrix[:, working.rows.parts[k]].astype(np.float32)
        pairs = np.unique(block.indices)
        along = working.operators[k].differences(pairs).T @ each.axes
        sides = [along, along @ each.start]
        sizes = [np.abs(side).max(axis=0, initial=1e-150) for side in sides]
        left, right = (
            (side / size).astype(np.float32) for side, size in zip(sides, sizes, strict=True)
        )
        slopes = np.einsum("pi,pj->pij", left, right).reshape(len(pairs), each.start.size)
        J[:, part], units[part] = (
            block[:, pairs] @ slopes,
            2 * np.sqrt(largest) * np.outer(*sizes).ravel(),
        )
    if working.fit.signs is not None and len(J):  # the threshold takes up this change of the rows
        along = working.fit.signs[curved] * np.sqrt(h[curved] / h[curved].sum())
        J -= np.outer(along, along @ J)
    H = np.zeros((J.shape[1],) * 2, order="F")
    if len(J):
        np.multiply(blas.ssyrk(1.0, J.T), np.outer(units, units), out=H)
    for each, L, penalty, part in zip(scaled, factors, penalties, parts, strict=True):
        _add_penalty(H[part, part], each, L, penalty)
    scale = np.concatenate([each.scale.ravel() for each in scaled])
    H *= scale
    H *= scale[:, None]
    H.flat[:: len(H) + 1] += _DAMPING
    root, failed = lapack.dpotrf(H, overwrite_a=True, clean=False)
    return None if failed else root


def _add_penalty(H: Array, scaled: Scaled, L: Array, penalty: SmoothPenalty) -> None:
    """The slack's term, and sum_i c_i ‖D_i‖² for the change D = E L' + L E' with E = axes Y."""
    axes, rank = scaled.axes, L.shape[1]
    H[np.diag_indices(len(H))] += np.repeat(2 * np.abs(scaled.slack), rank)
    if (c := penalty.row_curvature(L)) is not None:
        cross = (axes.T * c) @ L, axes.T @ L
        term = ((axes.T * c) @ axes)[:, None, :, None] * (L.T @ L)[None, :, None, :]
        term += (axes.T @ axes)[:, None, :, None] * ((L.T * c) @ L)[None, :, None, :]
        for first, second in (cross, cross[::-1]):
            term += first[:, None, None, :] * second.T[None, :, :, None]
        H += term.reshape(H.shape)
    for A in penalty.normals(L):
        normal = 2 * (axes.T @ A @ L).ravel()
        H += np.outer(normal, normal)
