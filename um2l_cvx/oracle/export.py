"""A stated program as a file for other conic solvers, and their solution read back."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning.measures import face_of
from um2l_cvx.oracle.conic.compiling import Compiled
from um2l_cvx.oracle.terms.metric import Limits
from um2l_cvx.problems.conic.faces import rotated

_COMMENT_WIDTH = 200  # readers hold a line in a buffer of fixed size, the smallest of 256 bytes
_DEPENDENT = 1e-11  # an equality that the others shrink to this share of its size follows from them
_ROUNDING = 1e-13  # of an entry of a basis whose pivots are 1


class ConicForm(Compiled):
    """In a file, (1, x) is the constant, the program's named variables, and then the rest."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.to_cvxpy(), "SCIPY", program.variables)
        self._read_x, places = program.read_x, self.columns
        listed = np.concatenate([*(at[at >= 0] for at in places.values()), range(len(self.c))])
        self._order = listed[np.sort(np.unique(listed, return_index=True)[1])]
        self._numbers = np.r_[np.argsort(self._order) + 1, -1]
        #: For each named variable, the place of each of its entries in (1, x).
        self.places = {name: self._numbers[at] for name, at in places.items()}
        self.cost: Array = np.r_[self.offset, self.c[self._order]]

    def rows(self, A: sparse.csr_array, b: Array) -> sparse.csr_array:
        """The matrix that takes (1, x) to b - A v."""
        return sparse.hstack([sparse.csr_array(b[:, None]), -A[:, self._order]], format="csr")

    def candidate(self, x: Array) -> Array:
        """The problem's candidate at these values of the variables. One that the program reads
        from its multipliers comes out as NaN."""
        self.unpack(x[self._numbers[:-1] - 1], np.full(len(self.b), np.nan))
        return np.asarray(self._read_x(), dtype=float)


def legend(columns: dict[str, IntArray]) -> Iterator[str]:
    """Which of a file's variables are which of the program's, given the file's own numbers."""
    for name, at in columns.items():
        is_symmetric = at.ndim == 2 and len(at) > 1 and np.array_equal(at, at.T)
        entries = at[np.triu_indices(len(at))] if is_symmetric else at.ravel()
        if entries.size and entries.min() >= 0 and (np.diff(entries) == 1).all():
            order = "" if at.ndim < 2 else ", row by row"
            what = f"the upper triangle of {name}" if is_symmetric else name
            yield f"Variables {entries[0]} to {entries[-1]} are {what}{order}."


def comments(mark: str, texts: Iterable[str]) -> Iterator[str]:
    """Each text as one short line of printable ASCII, so that no name in it can become data."""
    return (f"{mark} {re.sub('[^ -~]', '?', text)[:_COMMENT_WIDTH]}" for text in texts)


def coordinates(*columns: Any) -> Iterator[str]:
    """A line for each entry of the columns. Every float is written so as to read back exactly."""
    whole = np.broadcast_arrays(*columns)
    for block in blocks(len(whole[0]), len(whole)):
        rows = zip(*(column[block].tolist() for column in whole), strict=True)
        yield from (" ".join(map(repr, row)) for row in rows)


def cbf_lines(form: ConicForm, title: str) -> Iterator[str]:
    """The Conic Benchmark Format, in the lowest version that has the program's cones. All variables
    are free scalars, and a matrix is held in its cone by a ``PSDCON``."""
    cones, n, exponents = form.cones, len(form.c), list(dict.fromkeys(form.cones.power))
    yield from comments("#", [title, *legend({name: at - 1 for name, at in form.places.items()})])
    yield from ("", "VER", "3" if cones.power else "2" if cones.exp else "1")
    if exponents:
        yield from ("", "POWCONES", f"{len(exponents)} {2 * len(exponents)}")
        yield from (str(line) for each in exponents for line in (2, each, 1 - each))
    yield from ("", "OBJSENSE", "MAX" if form.maximize else "MIN", "", "VAR", f"{n} 1", f"F {n}")
    yield from _listed("PSDCON", np.array(cones.psd))

    u, p = cones.starts["exp"][:, None], cones.starts["power"][:, None]
    before = cones.zero + cones.nonneg + sum(cones.soc)
    rows = np.r_[:before, (u + [2, 1, 0]).ravel(), (p + [0, 1, 2]).ravel()]  # noqa: RUF005
    domains = [f"{name} {m}" for name, m in (("L=", cones.zero), ("L+", cones.nonneg)) if m]
    domains += [f"Q {size}" for size in cones.soc] + ["EXP 3"] * cones.exp
    domains += [f"@{exponents.index(each)}:POW 3" for each in cones.power]
    if domains:
        yield from ("", "CON", f"{len(rows)} {len(domains)}", *domains)

    objective, G = -form.cost if form.maximize else form.cost, form.rows(form.A, form.b)
    used = np.flatnonzero(objective[1:])
    yield from _listed("OBJACOORD", used, objective[1:][used])
    yield from ("", "OBJBCOORD", repr(float(objective[0]))) if objective[0] else ()
    linear, constant = G[rows][:, 1:].tocoo(), G[:, :1][rows].tocoo()
    yield from _listed("ACOORD", linear.row, linear.col, linear.data)
    yield from _listed("BCOORD", constant.row, constant.data)

    places = [(k, *at) for k, d in enumerate(cones.psd) for at in np.transpose(np.tril_indices(d))]
    (k, i, j), G = np.reshape(places, (-1, 3)).T, G[before : before + len(places)]
    H, D = G[:, 1:].tocoo(), G[:, :1].tocoo()
    yield from _listed("HCOORD", k[H.row], H.col, i[H.row], j[H.row], H.data)
    yield from _listed("DCOORD", k[D.row], i[D.row], j[D.row], D.data)


def _listed(keyword: str, *columns: Any) -> Iterator[str]:
    if len(columns[0]):
        yield from ("", keyword, str(len(columns[0])))
        yield from coordinates(*columns)


class SDPAForm:
    """SDPA's sparse format: minimise c'y over free y, with sum_i y_i F_i - F_0 PSD.

    It has matrix blocks and a diagonal one, and nothing else. So equalities are solved for some of
    the variables, as (1, x) = T @ (1, y). Second-order cones become matrices, and the objective's
    constant a variable. An exposed face is removed, since solvers stall without an interior.
    """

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
        limits = Limits(A, np.where(own < zero, 0, -np.inf), np.zeros(len(A)))
        Q, live = face_of(limits, diagonal=False)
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
