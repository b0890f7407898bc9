"""Coordinates in which a cost tr(M B) is at least a trace with known weights.

M >= 0 is W N W' for some N >= 0 whenever W is invertible, so a bound on N is a bound on M. W only
has to be triangular: how well it whitens affects the bound's sharpness, and not its truth.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.columns import Dependence, whitening
from um2l_cvx._numerics.linalg import EPS, gram_factor, row_span, tame
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import gamma
from um2l_cvx.problems.subspace import NOISE, Subspace, find_subspace, is_null, name_columns

_NEARLY_DEPENDENT = 1e4  # magnified this much, the rounding of M's entries shows in a gap of 1e-8


@dataclass(frozen=True, eq=False)
class Whitened:
    """basis' B basis >= diag(costs). The basis is zero outside the subspace's kept columns."""

    subspace: Subspace
    basis: Array  # (d, r)
    costs: Array  # (r,): about 1, or 0 where no more can be shown
    n_paid: int  # if fewer than the kept columns, M has directions that matter but cost nothing
    root: Array  # (d,): the root of B's diagonal
    is_plain: bool = False  # the basis only picks columns, and ``costs`` is not used

    @property
    def left_out(self) -> BoolArray:
        return np.isin(np.arange(len(self.basis)), self.subspace.kept, invert=True)

    @property
    def pays_for_all(self) -> bool:
        """Whether every direction that moves a pair has a cost."""
        return self.subspace.cells is None and self.n_paid == len(self.subspace.kept)


def unpaid_part(M: Array, B: Array) -> Array:
    """M, confined to the null space of the cost B, in each column's own units."""
    paid = np.flatnonzero(B.diagonal() > 0)
    root, L = np.sqrt(B.diagonal()[paid])[:, None], gram_factor(M)
    values, vectors = np.linalg.eigh(B[np.ix_(paid, paid)] / root / root.T)
    null = vectors[:, values <= NOISE * EPS * values.max(initial=0)]
    L[paid] = null @ (null.T @ (L[paid] * root)) / root
    return L @ L.T


def obstacles_of(view: Whitened | None) -> tuple[str, ...]:
    """Why a gap may stay open in these coordinates, with the columns to blame."""
    if view is None:
        return (
            "Some columns are so nearly dependent, for the size of their values, that no bound can "
            "be shown. Subtract any large offsets, and drop columns that combine others.",
        )
    if view.is_plain:
        return ()
    magnified = np.linalg.norm(view.basis[:, : view.n_paid], axis=1) * view.root
    worst = magnified.max(initial=0)
    if worst < _NEARLY_DEPENDENT:
        return ()
    return (
        f"The {name_columns(np.flatnonzero(magnified > 1e-3 * worst))} are nearly dependent: a "
        f"combination of them varies by only {1 / worst:.0e} of their spread, and a matrix of "
        "floats cannot weigh it accurately. Drop one of them, or subtract the others from it.",
    )


def whiten_pairs(points: Points, pairs: IntArray, weight: float) -> Whitened | None:
    """For B = weight * sum zz' over these pairs. None if B is singular beyond repair."""
    subspace = find_subspace(points, pairs)
    W = None if subspace is None else whitening(subspace.rows[:, subspace.kept] * np.sqrt(weight))
    if subspace is None or W is None:
        return None
    basis = np.zeros((points.d, len(W)))
    basis[subspace.kept] = W
    root = np.linalg.norm(subspace.rows, axis=0) * np.sqrt(weight)
    B, error = points.scatter(pairs, np.full(len(pairs), weight), basis)
    return Whitened(subspace, basis, _diagonal_floor(B, error), len(W), root)


def whiten_matrix(points: Points, near: IntArray, B: Array, weight: float) -> Whitened | None:
    """For weight * B, beside the ``near`` pairs. Where B is singular to rounding, M is unpaid."""
    subspace = find_subspace(points, near, [B], is_psd=True)
    if subspace is None:
        return None
    whole = np.sqrt(weight * np.abs(B.diagonal()))
    B = B[np.ix_(subspace.kept, subspace.kept)]
    root = np.sqrt(np.abs(B.diagonal()))
    root[root == 0] = 1
    W, rank = np.zeros((len(B), len(B))), 0
    if B.any():
        R, order, rank, _ = lapack.dpstrf(B / np.outer(root, root), tol=NOISE * EPS / 2)
        paid, unpaid = np.split(order - 1, [rank])
        inverse = lapack.dtrtri(np.triu(R[:rank, :rank]))[0] / root[paid, None]
        null = Dependence(paid, unpaid, inverse @ R[:rank, rank:] * root[unpaid])
        if not is_null(B, null, is_psd=True).all():
            return None
        W[paid, :rank], W[:, rank:] = inverse / np.sqrt(weight), null.directions(len(B))
    else:
        W = np.eye(len(B))
    P = W[:, :rank]
    error = gamma(2 * len(B) + 4) * weight * (np.abs(P).T @ (np.abs(B) @ np.abs(P).sum(axis=1)))
    basis, costs = np.zeros((points.d, len(W))), np.zeros(len(W))
    basis[subspace.kept], costs[:rank] = W, _diagonal_floor(weight * (P.T @ B @ P), error)
    return Whitened(subspace, basis, costs, rank, whole)


def keep_columns(
    points: Points, near: IntArray, seen: list[Array], paid: Array, diagonal: bool
) -> Whitened | None:
    """For a sum of terms, which stays in the caller's columns. It sees what the near pairs and the
    matrices ``seen`` do, and costs tr(M paid). A diagonal M cannot combine columns."""
    if diagonal:
        seen = [np.diag(1.0 * np.vstack([points.differences(near), *seen]).any(axis=0))]
    subspace = find_subspace(points, near, seen)
    if subspace is None:
        return None
    kept, root = subspace.kept, np.sqrt(paid.diagonal())
    block = paid[np.ix_(kept, kept)] / np.outer(*[np.where(root > 0, root, 1.0)[kept]] * 2)
    rows = tame(points.X[points.used][:, kept])
    if diagonal:
        unpaid = np.count_nonzero(rows.any(axis=0) & (root[kept] == 0))
    else:
        unpaid = row_span(rows).rank - np.count_nonzero(np.linalg.eigvalsh(block) > 1e-13)
    n_paid = len(kept) - max(int(unpaid), 0)
    return Whitened(subspace, np.eye(points.d)[:, kept], root[kept] ** 2, int(n_paid), root, True)


def _diagonal_floor(A: Array, error: Array) -> Array:
    """c with diag(c) <= A - diag(error), by Gershgorin's theorem; zeros unless c is positive."""
    sizes = (np.abs(A).sum(axis=0) + np.abs(A).sum(axis=1)) / 2
    floor = 2 * A.diagonal() - sizes * (1 + gamma(len(A) + 4)) - error
    return floor if (floor > 0).all() else np.zeros(len(A))
