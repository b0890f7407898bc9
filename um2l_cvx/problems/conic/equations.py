"""Prove that linear equations have an exact solution near a given point."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
from scipy import linalg, sparse

from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.rounding import Ball, gamma, proves_psd

#: Factors below this are counted as this large in a radius, which so covers every underflow.
_TINY = 1e-140
_ROUNDS = 12  # of substitution; in a longer chain the radii could grow without limit
_SMALL_PIVOT = 1e-6  # of the sum of the sizes of its equation's coefficients
_NOISE = 1e-13  # of both its row and its column: an entry that should not steer their scales
_DEPENDENT = 1e-13  # the squared sine of the angle between an equation and the span of others


class Affine:
    """The map from v to b - A v, on balls."""

    def __init__(self, A: sparse.csr_array, b: Array) -> None:
        self.A, self.b, self.sizes = A, b, abs(A)
        self.sizes.data = np.maximum(self.sizes.data, _TINY)
        terms = np.diff(A.indptr)
        self._rounding = gamma(terms + (terms > 0))

    def __call__(self, v: Ball) -> Ball:
        rounding = self._rounding * (self.sizes @ _lifted(abs(v.mid)) + abs(self.b))
        return Ball(self.b - self.A @ v.mid, rounding + self.sizes @ _lifted(v.radii()))


def _lifted(sizes: Array) -> Array:
    return np.where(sizes == 0, 0, np.maximum(sizes, _TINY))


def combination(
    A: sparse.csr_array, b: Array, weights: Mapping[int, Fraction | int]
) -> dict[int, Fraction]:
    """The exact weighted sum of rows: its entries that are not zero, with b as column -1."""
    total: dict[int, Fraction] = {}
    for row, weight in weights.items():
        at = slice(*A.indptr[row : row + 2])
        for column, entry in zip([-1, *A.indices[at].tolist()], [b[row], *A.data[at]], strict=True):
            total[column] = total.get(column, 0) + weight * Fraction(entry)
    return {column: entry for column, entry in total.items() if entry}


class Equations:
    """E v = f and v[zeros] = 0, sorted by how each equation can be met.

    ``pinned`` variables must be zero. Each of the ``rounds`` holds equations with a variable that
    no other equation of that round, of a later one or of the core has: most of those that CVXPY
    writes. The ``core`` is solved together, and any equation that is left follows exactly from it.
    If that cannot be shown, ``are_solvable`` is false.
    """

    def __init__(self, E: sparse.csr_array, f: Array, zeros: Sequence[int] = ()) -> None:
        self.residual, self.pinned = Affine(E, f), np.zeros(E.shape[1], dtype=bool)
        while len(zeros := np.r_[zeros, E[(np.diff(E.indptr) == 1) & (f == 0)].indices]):
            self.pinned[zeros.astype(int)], zeros = True, ()
            E = sparse.csr_array(E * ~self.pinned)
            E.eliminate_zeros()
        left = np.diff(E.indptr) > 0
        self.are_solvable = not f[~left].any()

        self.rounds: list[sparse.coo_array] = []
        entries = E.tocoo()
        row, column, size = entries.row, entries.col, abs(entries.data)
        large = size >= _SMALL_PIVOT * np.bincount(row, size, len(f))[row]
        for _ in range(_ROUNDS):
            alone = np.bincount(column[left[row]], minlength=E.shape[1])[column] == 1
            if not (own := alone & large & left[row]).any():
                break
            self.rounds.append(sparse.coo_array((entries.data[own], (row[own], column[own]))))
            left[row[own]] = False

        self.core = np.flatnonzero(left)
        if self.core.size:
            self.are_solvable &= self._factor_core(E[self.core], f[self.core])

    def _factor_core(self, E: sparse.csr_array, f: Array) -> bool:
        """Keep independent rows B, scaled by powers of two, and a bound on the norm of B⁺."""
        what = f"Checking {len(f):,} coupled equations"
        require_memory(80.0 * len(f) ** 2, what, "Use a smaller program.")
        scales, self.units = _equilibrated(E)
        B = sparse.csr_array(E * scales[:, None] * self.units)
        gram = (B @ B.T).toarray()
        norms = np.sqrt(gram.diagonal())
        if not norms.all():
            return False
        order, rank = linalg.lapack.dpstrf(gram / np.outer(norms, norms), tol=_DEPENDENT)[1:3]
        kept, others = order[:rank] - 1, order[rank:] - 1
        self.core, self._scales, self.B = self.core[kept], scales[kept], B[kept]

        independent = gram[np.ix_(kept, kept)]
        rounding = gamma(np.diff(B.indptr).max() + 1) * np.outer(norms[kept], norms[kept])
        below = Ball(independent, rounding).below()  # by Cauchy-Schwarz
        floors = (t for t in 16.0 ** -np.arange(1, 14) if proves_psd(below - t * np.eye(rank)))
        if not (floor := next(floors, 0.0)):
            return False
        self._inverse_norm, self._factor = floor**-0.5, linalg.cho_factor(independent)
        weights = linalg.cho_solve(self._factor, gram[np.ix_(kept, others)]).T * scales[kept]
        peaks = abs(E).max(axis=1).toarray().ravel()
        return all(
            _follows(E, f, peaks, np.r_[row, kept], np.r_[-1, shares / scales[row]])
            for row, shares in zip(others, weights, strict=True)
        )

    def pivots(self, v: Array) -> list[tuple[IntArray, IntArray, Array]]:
        """The rows, columns and coefficients to solve for, in order: the largest terms at v."""
        chosen = []
        for own in reversed(self.rounds):
            order = np.lexsort((abs(own.data), abs(own.data * v[own.col]), own.row))
            best = order[np.diff(own.row[order], append=-1) != 0]
            chosen.append((own.row[best], own.col[best], own.data[best]))
        return chosen

    def project(self, v: Array) -> Array:
        """A point near v that meets the equations up to rounding. Nothing rests on this."""
        E, f, v = self.residual.A, self.residual.b, np.where(self.pinned, 0.0, v)
        if not self.are_solvable:
            return v
        for _ in range(3 if self.core.size else 0):
            miss = self._scales * (f - E @ v)[self.core]
            v += self.units * (self.B.T @ linalg.cho_solve(self._factor, miss, check_finite=False))
        for rows, columns, coefficients in self.pivots(v):
            v[columns] += (f - E @ v)[rows] / coefficients
        return v

    def enclose(self, v: Array) -> Ball | None:
        """A ball around v that holds an exact solution, which is zero where it is pinned."""
        if not self.are_solvable or v[self.pinned].any():
            return None
        radius = np.zeros(len(v))
        if self.core.size:  # the shortest step u with B u = miss is at most ‖B⁺‖ ‖miss‖ long
            miss = self._scales * abs(self.residual(Ball(v))[self.core]).high
            radius[self.B.indices] = self._inverse_norm * math.hypot(*miss)
            radius *= self.units
        for rows, columns, coefficients in self.pivots(v):
            radius[columns] = abs(self.residual(Ball(v, radius))[rows]).high / abs(coefficients)
        return Ball(v, radius)


def _equilibrated(E: sparse.csr_array) -> tuple[Array, Array]:
    """Powers of two for the columns, after Sinkhorn, and then for rows of about unit length."""
    squares, columns = abs(E), np.ones(E.shape[1])
    across, down = (squares.max(axis=axis).toarray().ravel() for axis in (1, 0))
    noise = _NOISE * np.minimum(across.repeat(np.diff(E.indptr)), down[E.indices])
    squares.data = np.clip(squares.data, 1e-70, 1e70) ** 2 * (squares.data > noise)
    squares.eliminate_zeros()
    flipped, in_row = sparse.csr_array(squares.T), np.diff(squares.indptr)
    for _ in range(20):
        sums = flipped @ (in_row / (squares @ columns))
        columns = np.clip(np.diff(flipped.indptr) / np.maximum(sums, 1e-300), 1e-60, 1e60)
    rows, columns = (np.frexp(each**0.5)[1] for each in (squares @ columns, columns))
    return np.ldexp(1.0, -rows), np.ldexp(0.5, columns)


def _follows(E: sparse.csr_array, f: Array, peaks: Array, rows: IntArray, weights: Array) -> bool:
    """Whether these rows cancel exactly, under the simple fractions that the weights round: as the
    rows stand, or once each is divided by its largest coefficient."""
    used = abs(weights) * peaks[rows] > 1e-9 * peaks[rows[0]]
    rows, weights = rows[used], weights[used]
    for sizes in np.ones(len(rows)), peaks[rows]:
        shares = (Fraction(each).limit_denominator(10_000) for each in weights * sizes / sizes[0])
        parts = zip(rows, shares, sizes, strict=True)
        if not combination(E, f, {row: share / Fraction(size) for row, share, size in parts}):
            return True
    return False
