"""SDPA's sparse format: minimise c'y over free y, with sum_i y_i F_i - F_0 PSD.

It has matrix blocks and a diagonal one, and nothing else. So equalities are solved for some of the
variables, second-order cones become matrices, and the objective's constant becomes a variable.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle.export.conic import Cone, ConicForm, comments, coordinates, legend
from um2l_cvx.oracle.export.faces import face_of, solved


@dataclass(frozen=True, eq=False)
class _Block:
    size: int  # negative for the diagonal block
    i: IntArray
    j: IntArray
    entries: sparse.csr_array  # row k, times (1, y), is the entry (i[k], j[k])


class SDPAForm:
    """A conic form's variables are (1, x) = T @ (1, y), where y are those of the file."""

    def __init__(self, form: ConicForm, title: str) -> None:
        for cone in form.of_kind("exponential", "power")[:1]:
            raise InputError(
                f"This {title} needs {cone.kind} cones, which SDPA's format cannot hold. "
                "Export it as .cbf, or its arguments as .json, .npz or .mat."
            )
        self._form, self._title = form, title
        self._faces = {cone: face for cone in form.of_kind("psd") if (face := face_of(form, cone))}
        equalities = [form.A[cone.rows] for cone in form.of_kind("zero")]
        faces = [face.equalities for face in self._faces.values()]
        T, kept = solved(sparse.vstack([form.A[:0], *equalities, *faces], format="csr"))
        # CSDP refuses a variable that appears nowhere.
        others = form.A[equalities[0].shape[0] if equalities else 0 :] @ T
        used = np.union1d(0, others.indices[others.data != 0])
        self._T, self._kept = T[:, used], kept[used]
        self._cost = form.cost @ self._T

    @property
    def n_variables(self) -> int:
        return len(self._cost) - 1 + bool(self._cost[0])

    def candidate(self, y: Array) -> Array:
        """The problem's candidate at these values of the file's variables."""
        return self._form.candidate((self._T @ np.r_[1.0, y[: len(self._cost) - 1]])[1:])

    def lines(self) -> Iterator[str]:
        blocks = [*self._matrices(), *self._diagonal()]
        yield from comments("*", self._remarks())
        yield from (str(self.n_variables), str(len(blocks)))
        yield " ".join(str(block.size) for block in blocks)
        yield " ".join(map(repr, self._cost[1:].tolist() + [1.0] * bool(self._cost[0])))
        parts = []
        for number, block in enumerate(blocks, start=1):
            F = block.entries.tocoo()
            F.eliminate_zeros()
            places = F.col, np.full(F.nnz, number), block.i[F.row] + 1, block.j[F.row] + 1
            parts.append((*places, np.where(F.col == 0, -F.data, F.data)))
        table = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.lexsort(table[3::-1])
        yield from coordinates(*(column[order] for column in table))

    def _remarks(self) -> Iterator[str]:
        form = self._form
        yield self._title
        if form.maximize:
            yield "The problem maximises. This file minimises the negative of its objective."
        if self._cost[0]:
            yield f"Variable {self.n_variables} ends at the objective's constant term."
        number = np.full(len(form.cost), -1)
        number[self._kept] = np.arange(len(self._kept))
        yield from legend({name: number[at] for name, at in form.columns.items()})
        for block, (cone, kept) in enumerate(self._parts(), start=1):
            if name := form.variable_in(cone):
                part = "" if len(kept) == cone.size else "a principal submatrix of "
                yield f"Block {block} of sum_i y_i F_i - F_0 is {part}{name}."

    def _parts(self) -> Iterator[tuple[Cone, IntArray]]:
        """Each PSD cone, with the indices of the submatrix that the file holds in it."""
        for cone in self._form.of_kind("psd"):
            kept = self._faces[cone].kept if cone in self._faces else np.arange(cone.size)
            if len(kept):
                yield cone, kept

    def _matrices(self) -> Iterator[_Block]:
        A = self._form.A @ self._T
        for cone, kept in self._parts():
            inside = np.flatnonzero(np.isin(np.triu_indices(cone.size), kept).all(axis=0))
            yield _Block(len(kept), *np.triu_indices(len(kept)), A[cone.start + inside])
        for cone in self._form.of_kind("second_order"):
            yield _second_order(A[cone.rows])

    def _diagonal(self) -> Iterator[_Block]:
        form, width = self._form, self.n_variables + 1
        parts = [sparse.csr_array((0, width))]
        for cone in form.of_kind("nonnegative"):
            implied = [row for face in self._faces.values() for row in face.rows]
            rows = (
                form.A[np.setdiff1d(range(cone.start, cone.rows.stop), implied).astype(int)]
                @ self._T
            )
            rows = rows[np.flatnonzero(abs(rows).sum(axis=1))]  # 0 >= 0 would leave no interior
            rows.resize((rows.shape[0], width))
            parts.append(rows)
        if self._cost[0]:
            floor = [-self._cost[0], 1.0], ([0, 0], [0, width - 1])
            parts.append(sparse.csr_array(floor, shape=(1, width)))
        entries = sparse.vstack(parts, format="csr")
        if count := entries.shape[0]:
            yield _Block(-count, np.arange(count), np.arange(count), entries)


def _second_order(rows: sparse.csr_array) -> _Block:
    """‖u‖ <= t exactly when [[t + u_1, v'], [v, (t - u_1) I]] is PSD, for the rest v of u."""
    if rows.shape[0] < 3:
        rows = sparse.vstack([rows, sparse.csr_array((3 - rows.shape[0], rows.shape[1]))], "csr")
    rest = np.arange(1, rows.shape[0] - 1)
    t, u = rows[:1], rows[1:2]
    entries = sparse.vstack([t + u, rows[2:], (t - u)[0 * rest]], format="csr")
    return _Block(len(rest) + 1, np.r_[0, 0 * rest, rest], np.r_[0, rest, rest], entries)
