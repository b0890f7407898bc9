"""A program in the standard form that the file formats share, and the lines that they share."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.compiling import Compiled

_COMMENT_WIDTH = 200  # readers hold a line in a buffer of fixed size, the smallest of 256 bytes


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
