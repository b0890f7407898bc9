"""What leaves a program no interior: equalities, and inequalities that expose a face of a cone.

If M and A are PSD and tr(A M) <= 0, then M A = 0. No feasible M is then definite, and solvers that
work from the inside stall. So the equalities are stated, and only a part of M is held in the cone.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle.export.conic import Cone, ConicForm

_ROUNDING = 1e-13  # an eigenvalue below this share of the largest counts as zero
_DEPENDENT = 1e-11  # an equality that the others shrink to this share of its size follows from them


@dataclass(frozen=True, eq=False)
class Face:
    rows: IntArray  # of the form: the inequalities that now hold by themselves
    equalities: sparse.csr_array  # M A = 0
    kept: IntArray  # given those, M is PSD if the submatrix on these indices is


def face_of(form: ConicForm, cone: Cone) -> Face | None:
    """The face to which single inequalities confine a cone that holds a matrix variable."""
    if (name := form.variable_in(cone)) is None:
        return None
    at, own = form.columns[name], np.zeros(form.A.shape[1])
    own[at] = 1
    rows, ranges = [], []
    for part in form.of_kind("nonnegative"):
        touches_others = abs(form.A[part.rows]) @ (1 - own) > 0
        for row in part.start + np.flatnonzero(~touches_others):
            A = -form.A[[row]].toarray()[0][at] / (2 - np.eye(cone.size))
            if (span := _range_if_psd(A)) is not None:
                rows.append(row)
                ranges.append(span)
    if not rows:
        return None
    V = linalg.orth(np.hstack(ranges))
    d, r = V.shape
    pivots = linalg.qr(V.T, mode="r", pivoting=True)[1]
    V = V @ np.linalg.inv(V[pivots[:r]])  # an excluded column becomes a column of the identity
    V[np.abs(V) < _ROUNDING] = 0
    i, j, k = np.indices((d, d, r)).reshape(3, -1)
    equalities = sparse.csr_array((V[j, k], (i * r + k, at[i, j])), (d * r, form.A.shape[1]))
    equalities.eliminate_zeros()
    return Face(np.array(rows), equalities, np.sort(pivots[r:]))


def _range_if_psd(A: Array) -> Array | None:
    """Judged with a unit diagonal, so that the columns' units do not matter."""
    diagonal = A.diagonal()
    if not A.any() or (diagonal < 0).any() or A[diagonal == 0].any():
        return None
    root = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    values, vectors = np.linalg.eigh(A / np.outer(root, root))
    if values[0] < -_ROUNDING * values[-1]:
        return None
    span = (root * (diagonal > 0))[:, None] * vectors[:, values > _ROUNDING * values[-1]]
    return np.linalg.qr(span)[0]


def solved(E: sparse.csr_array) -> tuple[sparse.csr_array, IntArray]:
    """T and ``kept``, such that the solutions of E @ (1, x) = 0 are (1, x) = T @ (1, y), where y
    are the variables that remain. ``kept`` has their columns, and begins with the constant's 0.

    The equalities must be consistent.
    """
    T, kept = sparse.eye_array(E.shape[1], format="csr"), np.arange(E.shape[1])
    sizes = _largest(E)
    while (live := np.flatnonzero(_largest(E) > _DEPENDENT * sizes)).size:
        E, sizes = E[live], sizes[live]
        rows, pivots = _pivots(E)
        others = np.setdiff1d(np.arange(E.shape[1]), pivots)
        values = sparse.diags_array(-1 / E[rows, pivots]) @ E[rows][:, others]
        step = sparse.vstack([sparse.eye_array(len(others)), values], format="csr")
        step = step[np.argsort(np.r_[others, pivots])]
        E, T, kept = E @ step, T @ step, kept[others]
    return T, kept


def _largest(E: sparse.csr_array) -> np.ndarray:
    """The largest coefficient of a variable, in each row."""
    entries, largest = E[:, 1:].tocoo(), np.zeros(E.shape[0])
    np.maximum.at(largest, entries.row, np.abs(entries.data))
    return largest


def _pivots(E: sparse.csr_array) -> tuple[IntArray, IntArray]:
    """Rows, and the columns to solve them for.

    An equality that defines a variable, which then appears in no other, is solved without rounding,
    and all of those at once. The later variable is taken, since the candidate's come first.
    """
    entries = E.tocoo()
    alone = np.bincount(entries.col, minlength=E.shape[1])[entries.col] == 1
    defined = alone & (np.abs(entries.data) == 1) & (entries.col > 0)
    if not defined.any():
        best = np.argmax(np.abs(entries.data) * (entries.col > 0), keepdims=True)
        return entries.row[best], entries.col[best]
    last = np.zeros(E.shape[0], dtype=np.int64)
    np.maximum.at(last, entries.row[defined], entries.col[defined])
    return np.flatnonzero(last), last[last > 0]
