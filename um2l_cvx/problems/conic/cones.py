"""A product of cones: its rows, its dual, and a test of membership that rounding cannot fool."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx.problems.rounding import Ball, gamma, proves_psd


@dataclass(frozen=True, eq=False)
class Cones:
    """Consecutive rows, in the order of these fields."""

    zero: int = 0
    nonneg: int = 0
    soc: tuple[int, ...] = ()  # the rows of each rotated cone (p, q, w): ‖w‖² <= p q, and p, q >= 0
    psd: tuple[int, ...] = ()  # the side of each matrix, whose lower triangle is listed row by row
    exp: int = 0  # cones (u, v, w): v exp(u / v) <= w with v > 0, and their limits
    power: tuple[float, ...] = ()  # the a of each (p, q, w): |w| <= p^a q^(1 - a), and p, q >= 0
    is_dual: bool = False  # then p / a and q / (1 - a) stand for p and q; a is 1/2 for ``soc``

    @cached_property
    def sizes(self) -> IntArray:
        """The rows of each cone. A zero or non-negative row is a cone of its own."""
        triangles = [side * (side + 1) // 2 for side in self.psd]
        triples = np.full(self.exp + len(self.power), 3)
        return np.r_[np.ones(self.zero + self.nonneg), self.soc, triangles, triples].astype(int)

    @cached_property
    def owners(self) -> IntArray:
        """The cone of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def starts(self) -> dict[str, IntArray]:
        """The first row of each cone, by kind."""
        counts = np.cumsum([self.zero, self.nonneg, len(self.soc), len(self.psd), self.exp])
        firsts = np.split(np.cumsum(self.sizes) - self.sizes, counts)
        return dict(zip(("zero", "nonneg", "soc", "psd", "exp", "power"), firsts, strict=True))

    @cached_property
    def heads(self) -> tuple[IntArray, Array]:
        """The row p and the exponent of each (p, q, w): a rotated cone is a power cone too."""
        rows = np.r_[self.starts["soc"], self.starts["power"]]
        return rows, np.r_[np.full(len(self.soc), 0.5), self.power]

    @cached_property
    def tails(self) -> tuple[IntArray, IntArray]:
        """The rows w of those cones, and the place in ``heads`` of each one's cone."""
        p = self.heads[0]
        lengths = self.sizes[self.owners[p]] - 2
        cone = np.repeat(np.arange(len(p)), lengths)
        return np.arange(len(cone)) + (p + 2 - np.cumsum(lengths) + lengths)[cone], cone

    def matrices(self) -> Iterator[IntArray]:
        """For each PSD cone, the row of every entry of its matrix."""
        for start, side in zip(self.starts["psd"], self.psd, strict=True):
            i, j = np.sort(np.indices((side, side)), axis=0)
            yield start + j * (j + 1) // 2 + i

    def only(self, rows: BoolArray) -> "Cones":
        """The cones whose first rows are marked."""
        kept = {kind: rows[starts] for kind, starts in self.starts.items()}
        counts = {kind: int(kept[kind].sum()) for kind in ("zero", "nonneg", "exp")}
        lists = {k: tuple(compress(getattr(self, k), kept[k])) for k in ("soc", "psd", "power")}
        return replace(self, **counts, **lists)  # type: ignore[arg-type]

    def touching(self, rows: BoolArray) -> BoolArray:
        """All the rows of each cone that has a marked row."""
        return (np.bincount(self.owners, rows, len(self.sizes)) > 0)[self.owners]

    def contain(self, s: Ball) -> bool:
        """True only if every vector of the ball lies in the cones. Zero rows are not looked at."""
        with np.errstate(all="ignore"):  # a NaN fails every test
            u, v, w = (s[self.starts["exp"] + k] for k in range(3))
            on_edge = (abs(v).high == 0) & (u.high <= 0) & (w.low >= 0)
            return bool(
                (s[self.starts["nonneg"]].low >= 0).all()
                and (on_edge | ((v * (w.log() - v.log()) - u).low >= 0)).all()
                and self._contain_powers(s)
                and all(_is_psd(s[rows]) for rows in self.matrices())
            )

    def _contain_powers(self, s: Ball) -> bool:
        (rows, exponents), (tails, cone) = self.heads, self.tails
        p, q, a = s[rows], s[rows + 1], Ball(exponents)
        w = abs(s[tails]).high
        w = np.where(w == 0, 0, np.maximum(w, 1e-150))  # so that no square underflows
        squares = np.bincount(cone, w * w, len(rows))
        log_norm = 0.5 * Ball(squares, gamma(1) * self.sizes[self.owners[rows]] * squares).log()
        log_p, log_q = ((p / a).log(), (q / (1 - a)).log()) if self.is_dual else (p.log(), q.log())
        inside = (a * log_p + (1 - a) * log_q - log_norm).low >= 0
        return bool((inside | (squares == 0) & (p.low >= 0) & (q.low >= 0)).all())

    def inward(self, sizes: Array) -> Array:
        """A vector inside the cones whose entries are about as large as ``sizes``, or zero."""
        p, u = self.heads[0], self.starts["exp"]
        rows = np.concatenate([self.starts["nonneg"], p, p + 1, *map(np.diag, self.matrices())])
        e = np.zeros(len(sizes))
        e[rows] = sizes[rows]
        e[u], e[u + 1] = -sizes[u] - sizes[u + 1], sizes[u + 1]
        e[u + 2] = sizes[u + 1] + sizes[u + 2]
        return e

    def dual(self, equalities: int) -> tuple[sparse.csr_array, "Cones"]:
        """T and K such that y is in the dual cone if T y is in K, which gets so many zero rows
        before those. Every entry of T is 1, -1 or 1/2."""
        m, u = len(self.owners), self.starts["exp"]
        diagonal = np.ones(m)
        for rows in self.matrices():  # an entry off the diagonal counts twice in a trace
            diagonal[rows] = (1 + np.eye(len(rows))) / 2
        diagonal[u + 1] = 0  # (u, v, w) is in the dual exponential cone if (u - v, -u, w) is in it
        swaps = sparse.csr_array((np.ones(len(u)), (u, u + 1)), (m, m))
        T = sparse.csr_array(sparse.diags_array(diagonal) - swaps - swaps.T)[self.zero :]
        return T, replace(self, zero=equalities, is_dual=not self.is_dual)


def _is_psd(S: Ball) -> bool:
    """The diagonal's radii set the units of the test. In a second try they follow its size."""
    sizes = np.sqrt(np.outer(S.mid.diagonal(), S.mid.diagonal()))
    share = np.max(S.radii() / sizes, where=S.radii() > 0, initial=0)
    graded = S.widened(share * np.diag(abs(S.mid.diagonal())))
    return proves_psd(S.below()) or proves_psd(graded.below())
