"""The conditioning of a stated program that sees its metric only through rows of differences.

Since v' (W N W') v = (W'v)' N (W'v), the same program on the rows V W finds N, and it has the same
multipliers. W is chosen so that N = I is a fair guess.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import gram_factor, psd_factor, symmetrize
from um2l_cvx.oracle._formulation import Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning import differences, selection
from um2l_cvx.oracle.conditioning.subspace import difference_errors, free_directions, row_space
from um2l_cvx.oracle.conic.size import Size


@dataclass(eq=False)
class Whitened(Formulation):
    """``state(*rows)`` is the stated program, and ``read`` names the multipliers of a solved one.

    The rows ``paid`` have squared distances of about 1 at the optimum, or less.
    """

    state: Callable[..., Program]
    rows: Sequence[Array]
    read: Callable[[Program], Multipliers]
    paid: Array
    diagonal: bool = False  # whether the program's first variable is only M's diagonal

    def _program(self, rows: Sequence[Array]) -> Program:
        program = self.state(*rows)
        read_x = (lambda: np.diag(program.read_x())) if self.diagonal else program.read_x
        return replace(program, read_x=read_x, read_multipliers=lambda: self.read(program))

    def stated(self) -> Program:
        return self._program(self.rows)

    @cached_property
    def _is_definite(self) -> bool:
        return cp.log_det in self.stated().objective.atoms()

    def size(self) -> Size:
        d, count = self.paid.shape[1], sum(map(len, self.rows[1:]))
        entries = d if self.diagonal else d * (d + 1) // 2
        cones = () if self.diagonal else (2 * d if self._is_definite else d,)
        return Size(cones, nonzeros=count * (entries + 4), dense=entries)

    def evaluate(self, x: Array) -> float:
        """In the coordinates where x is the identity, no determinant is lost to rounding."""
        if not self._is_definite:
            return super().evaluate(np.diag(x) if self.diagonal else x)
        L = np.linalg.cholesky(x)
        return self.state(*(V @ L for V in self.rows)).value_at(M=np.eye(len(x)))

    def _frame(self, best: Array | None) -> Array:
        """W, such that W W' is the best point so far, or whitens the rows that are paid for."""
        if self._is_definite and best is not None:
            W = gram_factor(best)
            if W.shape == best.shape:
                return W
        if self.diagonal:
            norms = np.linalg.norm(self.paid, axis=0)
            return np.eye(len(norms))[:, norms > 0] / norms[norms > 0]
        return np.linalg.inv(np.linalg.qr(self.paid, mode="r"))

    def _in_frame(self, W: Array, rows: Sequence[Array]) -> Program:
        """It reads a factor of M."""
        inner = self._program([V @ W for V in rows])

        def read_factor() -> Array:
            N = symmetrize(inner.read_x())
            return W @ (np.sqrt(np.maximum(N, 0)) if self.diagonal else psd_factor(N))

        return replace(inner, read_x=read_factor)

    def conditioned(self, best: Array | None, tol: float) -> Program:
        inner = self._in_frame(self._frame(best), self.rows)
        return replace(inner, read_x=lambda: (L := inner.read_x()) @ L.T)


class Budgeted(Whitened):
    """The most that the dissimilar pairs can gain, while the similar pairs' distances sum to 1.

    A pair that a free direction parts is left out, and gets weight there.
    """

    def __init__(
        self,
        state: Callable[..., Program],
        read: Callable[[Program], Multipliers],
        X: Array,
        similar: IntArray,
        dissimilar: IntArray,
        diagonal: bool = False,
    ) -> None:
        S, D = differences(X, similar), differences(X, dissimilar)
        super().__init__(state, (S, D), read, S, diagonal)
        self.X, self.similar, self.dissimilar = X, similar, dissimilar

    def conditioned(self, best: Array | None, tol: float) -> Program:
        (S, D), free = self.rows, None
        if self.diagonal:
            W = self._frame(best)
        else:
            space = row_space(S, difference_errors(self.X, self.similar))
            W = space.whiten
            free = free_directions(self.X, np.union1d(self.similar, self.dissimilar), space)
        freed = np.zeros(len(D), bool) if free is None else free.separate(*self.dissimilar.T)
        kept = ~freed & (D @ W).any(axis=1)
        kept |= not kept.any()
        inner = self._in_frame(W, (S, D[kept]))

        def read_x() -> Array:
            L = inner.read_x()
            L = L / (np.linalg.norm(S @ L) or 1.0)  # spend what is left
            if free is not None and freed.any():
                least = np.linalg.norm(D[kept] @ L, axis=1).min()
                reach = np.linalg.norm(D[freed] @ free.directions, axis=1).min()
                L = np.hstack([L, 1.5 * least / reach * free.directions])
            return L @ L.T

        def read_multipliers() -> Multipliers:
            place = selection(np.flatnonzero(kept), len(D)).T
            return {name: place @ y for name, y in inner.read_multipliers().items()}

        return replace(inner, read_x=read_x, read_multipliers=read_multipliers)
