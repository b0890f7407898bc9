"""Show that a rational matrix is positive semidefinite. Floats give hints; integers decide."""

import numpy as np

from um2l_cvx.checking._proving._rational import Integers, Rational, from_flint, to_flint

_ROUNDS = 8  # each copes with about twelve more digits of the condition number


def is_semidefinite(matrix: Rational) -> bool:
    """True only if the symmetric matrix is PSD; False if it is not, or that could not be shown.

    If W'AW is strictly diagonally dominant with a positive diagonal, then it is definite, so the
    square W is invertible and A is definite too, wherever W came from.
    """
    A = matrix.top
    live = (A != 0).any(axis=0)
    A, may_reduce = A[np.ix_(live, live)], True
    for _ in range(_ROUNDS):
        if (2 * A.diagonal() > np.abs(A).sum(axis=1)).all():
            return True
        diagonal = A.diagonal()
        if (diagonal <= 0).any() or (np.outer(diagonal, diagonal) < A * A).any():
            return False
        halves = np.array([entry.bit_length() // 2 for entry in diagonal], dtype=object)
        A = A << np.add.outer(halves.max() - halves, halves.max() - halves)  # a congruence
        values, vectors = np.linalg.eigh(Rational(A, 1 << 2 * halves.max()).nearest_floats())
        if values[0] < -1e-10 * values[-1]:
            return False
        if values[0] < 1e-13 * values[-1] and may_reduce:
            A, may_reduce = _nonsingular_part(A), False
            continue
        hint = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        W = to_flint(Rational.of(np.rint(hint * 2.0**60)).top)
        A = from_flint(W.transpose() * to_flint(A) * W)
        may_reduce = False  # from here only definiteness will do, since W might be singular
    return False


def _nonsingular_part(A: Integers) -> Integers:
    """A[J, J] for a basis J of the columns. If it is PSD, so is A = C' A[J, J] C."""
    echelon, _, rank = to_flint(A).rref()
    basis = (from_flint(echelon)[:rank] != 0).argmax(axis=1)
    return A[np.ix_(basis, basis)]
