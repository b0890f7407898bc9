"""SDPA's sparse format: minimise c'y over free y, with sum_i y_i F_i - F_0 PSD.

It has matrix blocks and a diagonal one, and nothing else. So equalities are solved for some of the
variables, second-order cones become matrices, and the objective's constant becomes a variable.
Solvers that work from the inside stall without an interior, so an exposed face is removed first.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle.conditioning.subspace import face_of
from um2l_cvx.oracle.export.form import ConicForm, comments, coordinates, legend
from um2l_cvx.oracle.terms.metric import Limits
from um2l_cvx.problems.conic.faces import rotated

_DEPENDENT = 1e-11  # an equality that the others shrink to this share of its size follows from them
_ROUNDING = 1e-13  # of an entry of a basis whose pivots are 1


class SDPAForm:
    """A conic form's variables are (1, x) = T @ (1, y), where y are those of the file."""

    def __init__(self, form: ConicForm, title: str) -> None:
        if form.cones.exp or form.cones.power:
            raise InputError(
                f"This {title} needs {'exponential' if form.cones.exp else 'power'} cones, which "
                "SDPA's format cannot hold. Export it as .cbf, or its arguments as .json, .npz or "
                ".mat."
            )
        program = rotated(form.A, form.b, form.c, form.offset, form.cones).program
        self._form, self._title, self._cones = form, title, program.cones
        self._rows, self._void = form.rows(program.A, program.b), list[int]()
        self._equalities = [self._rows[: program.cones.zero]]
        self._matrices = [each for each in map(self._on_face, self._cones.matrices()) if each.size]
        T, kept = solved(sparse.vstack(self._equalities, format="csr"))
        # CSDP refuses a variable that appears nowhere.
        used = np.union1d(0, T[np.unique(self._rows[program.cones.zero :].indices)].indices)
        self._T, self._kept = T[:, used], kept[used]
        self._cost = form.cost @ self._T
        self.n_variables = len(self._cost) - 1 + bool(self._cost[0])

    def _variables_in(self, matrix: IntArray) -> IntArray | None:
        """The variable at each entry of a PSD cone, if it holds nothing else."""
        held = self._rows[matrix.ravel()]
        is_plain = (np.diff(held.indptr) == 1).all() and (held.data == 1).all()
        return held.indices.reshape(matrix.shape) if is_plain and held.indices.all() else None

    def _on_face(self, matrix: IntArray) -> IntArray:
        """The part of a PSD cone that the file holds. If A is PSD and tr(A M) <= 0, then M V = 0
        for the range V of A, and M is PSD if it is so without the pivots of V."""
        if (at := self._variables_in(matrix)) is None:
            return matrix
        d, zero, width = len(at), self._cones.zero, self._rows.shape[1]
        elsewhere = (self._rows != 0) @ ~np.isin(np.arange(width), at)
        own = np.flatnonzero(~elsewhere[: zero + self._cones.nonneg])
        A = -self._rows[own][:, at.ravel()].toarray().reshape(-1, d, d) / (2 - np.eye(d))
        Q, live = face_of(
            Limits(A, np.where(own < zero, 0, -np.inf), np.zeros(len(A))), diagonal=False
        )
        if not (r := d - Q.shape[1]):
            return matrix
        V = np.linalg.qr(Q, mode="complete")[0][:, d - r :]
        pivots = linalg.qr(V.T, mode="r", pivoting=True)[1]
        V = V @ np.linalg.inv(V[pivots[:r]])  # an excluded column becomes a column of the identity
        i, j, k = np.nonzero(np.broadcast_to(abs(V) > _ROUNDING, (d, d, r)))
        self._equalities.append(sparse.csr_array((V[j, k], (i * r + k, at[i, j])), (d * r, width)))
        self._void += np.delete(own, live).tolist()
        return matrix[np.ix_(*[np.sort(pivots[r:])] * 2)]

    def candidate(self, y: Array) -> Array:
        """The problem's candidate at these values of the file's variables."""
        return self._form.candidate((self._T @ np.r_[1.0, y[: len(self._cost) - 1]])[1:])

    def lines(self) -> Iterator[str]:
        A, last = self._rows @ self._T, self.n_variables
        if self._cost[0]:  # a last row keeps the last variable above the constant
            A.resize(A.shape[0], last + 1)
            floor = sparse.csr_array(([-self._cost[0], 1.0], ([0, 0], [0, last])))
            A = sparse.vstack([A, floor], format="csr")
        sides, places = zip(*self._blocks(A), strict=True)
        yield from comments("*", self._remarks())
        yield from (str(last), str(len(sides)), " ".join(map(str, sides)))
        yield " ".join(map(repr, self._cost[1:].tolist() + [1.0] * bool(self._cost[0])))
        rows, i, j = np.hstack(places)
        block = np.repeat(np.arange(len(sides)), [each.shape[1] for each in places])
        F = A[rows].tocsc()
        for k in range(last + 1):
            at, values = (each[F.indptr[k] : F.indptr[k + 1]] for each in (F.indices, F.data))
            yield from coordinates(k, block[at] + 1, i[at] + 1, j[at] + 1, values if k else -values)

    def _blocks(self, A: sparse.csr_array) -> Iterator[tuple[int, IntArray]]:
        """Each block's side, negative if it is diagonal, and the row of A at each entry (i, j)."""
        cones = self._cones
        for rows in self._matrices:
            i, j = np.triu_indices(len(rows))
            yield len(rows), np.array([rows[i, j], i, j])
        for p, size in zip(cones.starts["soc"], cones.soc, strict=True):  # [[p, w'], [w, q I]]
            w = np.arange(1, size - 1)
            places = np.r_[p, p + 1 + w, p + 1 + 0 * w], np.r_[0, 0 * w, w], np.r_[0, w, w]
            yield size - 1, np.array(places)
        rows = np.r_[cones.starts["nonneg"], len(cones.owners) : A.shape[0]].astype(np.int64)
        rows = np.setdiff1d(rows[np.diff(A.indptr)[rows] > 0], self._void)  # 0 >= 0 has no room
        if count := len(rows):
            yield -count, np.array([rows, np.arange(count), np.arange(count)])

    def _remarks(self) -> Iterator[str]:
        form = self._form
        yield self._title
        if form.maximize:
            yield "The problem maximises. This file minimises the negative of its objective."
        if self._cost[0]:
            yield f"Variable {self.n_variables} ends at the objective's constant term."
        number = np.full(len(form.cost) + 1, -1)
        number[self._kept] = np.arange(len(self._kept))
        yield from legend({name: number[at] for name, at in form.places.items()})
        for block, rows in enumerate(self._matrices, start=1):
            held = self._variables_in(rows)
            for name, at in form.places.items():
                if held is not None and at.ndim == 2 and np.isin(held, at).all():
                    part = "" if at.shape == rows.shape else "a principal submatrix of "
                    yield f"Block {block} of sum_i y_i F_i - F_0 is {part}{name}."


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
