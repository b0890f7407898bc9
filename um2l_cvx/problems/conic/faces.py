"""Exact changes of a program's rows, which give its cones an interior.

No ball fits in a cone that the other constraints hold on its boundary, as sum(G) == 0 holds a PSD
G. So the face is written as equalities and a smaller cone. Any face will do for a feasible point,
which is feasible for the whole cone too. A program may be *replaced* by a face only if every
feasible point lies on it, and ``presolve`` proves that.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.equations import combination
from um2l_cvx.problems.conic.program import ConicProgram

#: For each greatest denominator, how near a number must be to such a fraction to stand for it.
_SIMPLE = {1: 1e-3, 10: 1e-3, 100: 1e-5, 1000: 1e-6}


@dataclass(frozen=True, eq=False)
class Rewriting:
    """``program`` has the rows ``rows @ (b - A v)`` of another, without rounding.

    Multipliers y of the new rows are ``rows.T @ y`` on the old, plus enough of ``exposing``.
    """

    program: ConicProgram
    rows: sparse.csr_array
    exposing: NDArray[Any] | None = None  # fractions u in the dual cone, with A'u = 0 and b'u = 0


def presolve(
    A: sparse.csr_array, b: Array, c: Array, offset: float, cones: Cones
) -> list[Rewriting]:
    """Equivalent programs, each made from the last. Here alone, ``cones.soc`` are not rotated."""
    steps = [rotated(A, b, c, offset, cones)]
    program = steps[0].program
    u = np.zeros(len(program.b), dtype=object)
    for rows in program.cones.matrices():
        for weights in _exposing(program, rows):
            u[list(weights)] += list(weights.values())
    if u.any() and (face := on_face(program, u)) is not None:
        steps.append(replace(face, exposing=u))
    return steps


def rotated(A: sparse.csr_array, b: Array, c: Array, offset: float, cones: Cones) -> Rewriting:
    """CVXPY writes ‖x‖² <= t as ‖(1 - t, 2x)‖ <= 1 + t, which loses digits if t is far from 1. So a
    cone (t, u, w) becomes (t + u, t - u, w) if terms cancel and none rounds, else (t, t, u, w)."""
    t, m = cones.starts["soc"], len(b)
    whole = abs(sparse.csr_array(sparse.hstack([A, sparse.csr_array(b[:, None])])))
    shared = (whole[t] != 0) * (whole[t + 1] != 0)
    turned = (shared.sum(axis=1) > 0) & ((shared * (whole[t] != whole[t + 1])).sum(axis=1) == 0)
    p, ones = t[turned], np.ones(turned.sum())
    turn = sparse.csr_array(
        (np.r_[ones, ones, -2 * ones], (np.r_[p, p + 1, p + 1], np.r_[p + 1, p, p + 1])), (m, m)
    )
    rows = (sparse.eye_array(m, format="csr") + turn)[np.sort(np.r_[np.arange(m), t[~turned]])]
    cones = replace(cones, soc=tuple((np.array(cones.soc, dtype=int) + ~turned).tolist()))
    return Rewriting(ConicProgram(rows @ A, rows @ b, c, offset, cones), rows)


def _exposing(program: ConicProgram, matrix: IntArray) -> Iterable[dict[int, Fraction]]:
    """For each row that says <W, S> <= 0 of this PSD cone's matrix S, where W is PSD: the weights
    under which that row and the cone's cancel."""
    A, b, cones = program.A, program.b, program.cones
    held = np.unique(matrix)
    held = held[np.diff(A.indptr)[held] > 0]
    columns, entries = A.indices[A.indptr[held]], A.data[A.indptr[held]]
    linear = slice(cones.zero + cones.nonneg)
    W = sparse.csr_array(A[linear][:, columns] * (-1 / entries))
    miss = abs(A[linear] + W @ A[held]).sum(axis=1) + abs(b[linear] + W @ b[held])
    diagonal = W[:, np.isin(held, matrix.diagonal())]
    rises, falls = (diagonal > 0).sum(axis=1) > 0, (diagonal < 0).sum(axis=1) > 0
    fits = (miss <= 1e-12 * abs(A[linear]).sum(axis=1)) & (rises != falls)
    for row in np.flatnonzero(fits & (rises | (np.arange(len(fits)) < cones.zero))).tolist():
        sign, own = Fraction(1 if rises[row] else -1), combination(A, b, {row: Fraction(1)})
        weights = {
            at: -sign * own[column] / Fraction(entry)
            for at, column, entry in zip(held, columns, entries, strict=True)
            if column in own
        }
        u = np.zeros(len(b), dtype=object)
        u[list(weights)] = list(weights.values())
        if not combination(A, b, weights | {row: sign}) and _range(u[matrix]) is not None:
            yield weights | {row: sign}


def _range(pairing: NDArray[Any]) -> dict[int, list[int]] | None:
    """Integer vectors that span a PSD matrix, given with its off-diagonal entries doubled. Each is
    listed under an index at which it alone is not zero.

    For fractions this is exact, and None if the matrix is not PSD. For floats it is a guess.
    """
    is_exact = pairing.dtype == object
    U = (pairing + np.diag(pairing.diagonal())) * (Fraction(1) if is_exact else 1.0)
    noise, pivots = (0 if is_exact else 1e-6) * abs(U.diagonal()), []
    while left := [i for i in range(len(U)) if i not in pivots and U[i, i] > noise[i]]:
        pivots.append(i := max(left, key=lambda i: U[i, i]))
        U[i] /= U[i, i]
        others = np.setdiff1d(np.flatnonzero(U[:, i]), i)
        U[others] -= np.outer(U[others, i], U[i])
    if np.delete(U, pivots, axis=0).any() if is_exact else not np.isfinite(U).all():
        return None
    vectors = {i: list(U[i] if is_exact else map(_simple, U[i])) for i in pivots}
    scales = {i: math.lcm(*(entry.denominator for entry in v)) for i, v in vectors.items()}
    return {i: [int(entry * scales[i]) for entry in v] for i, v in vectors.items()}


def _simple(number: float) -> Fraction:
    """The simple fraction that a solver's number probably stands for."""
    guesses = ((Fraction(number).limit_denominator(most), error) for most, error in _SIMPLE.items())
    return next((guess for guess, error in guesses if abs(guess - number) < error), Fraction())


def on_face(program: ConicProgram, u: NDArray[Any]) -> Rewriting | None:
    """The program on the face that u, a vector of the dual cone, exposes; None if that would round.

    For a PSD cone, S V = 0 with V the range of u, and S is then PSD if it is so without the pivots
    of V. Of any other cone, some rows become zero and the rest get a sign.
    """
    cones, exposed, m = program.cones, (u != 0).astype(bool), len(u)
    p, first, touched = cones.heads[0], cones.starts["exp"], cones.touching(exposed)
    zero, sign = touched.copy(), np.zeros(m)
    zero[: cones.zero] = True
    sign[cones.starts["nonneg"]] = ~touched[cones.starts["nonneg"]]
    for rows in p, p + 1, first + 2:
        sign[rows] = touched[rows] & ~exposed[rows]
    sign[first] = -1.0 * (touched[first] & ~exposed[first])
    zero[sign != 0] = False

    kept, sides, sums = ~touched & ~zero & (sign == 0), [], []
    for matrix in cones.matrices():
        if (V := _range(u[matrix])) is None:
            return None
        rest = np.setdiff1d(np.arange(len(matrix)), list(V))
        zero[matrix], kept[matrix[np.ix_(rest, rest)]] = False, True
        sides += [len(rest)] if len(rest) else []
        for pivot, vector in V.items():  # V'S V is symmetric, so half of the pivots' rows suffice
            for i in [*rest, *(other for other in V if other <= pivot)]:
                sums.append({at: w for at, w in zip(matrix[i], vector, strict=True) if w})

    if any(abs(w) > 2**53 for weights in sums for w in weights.values()):
        return None
    exact = [combination(program.A, program.b, weights) for weights in sums]
    if any(float(entry) != entry for row in exact for entry in row.values()):
        return None
    picked = np.r_[np.flatnonzero(zero), np.flatnonzero(sign), np.flatnonzero(kept)]
    picks = sparse.diags_array(np.where(sign < 0, -1.0, 1.0), format="csr")[picked]
    added = _stacked(exact, len(program.c) + 1)
    A = sparse.csr_array(sparse.vstack([added[:, :-1], picks @ program.A]))
    b = np.r_[added[:, [-1]].toarray().ravel(), picks @ program.b]
    equalities, signed = len(sums) + int(zero.sum()), int(np.count_nonzero(sign))
    smaller = replace(cones.only(kept), zero=equalities, nonneg=signed, psd=tuple(sides))
    rows = sparse.csr_array(sparse.vstack([_stacked(sums, m), picks]))
    return Rewriting(replace(program, A=A, b=b, cones=smaller), rows)


def _stacked(rows: list[dict[int, Any]], width: int) -> sparse.csr_array:
    columns = np.array([column % width for row in rows for column in row], dtype=int)
    entries = np.array([entry for row in rows for entry in row.values()], dtype=float)
    return sparse.csr_array((entries, columns, np.cumsum([0, *map(len, rows)])), (len(rows), width))


def on_faces(program: ConicProgram, faces: Iterable[Array]) -> ConicProgram:
    """The program on one face after another, as far as they fit it."""
    for u in faces:
        if u.shape != program.b.shape or (face := on_face(program, u)) is None:
            break
        program = face.program
    return program
