"""The conditioning of a stated program that sees its metric only through rows of differences.

Since v' (W N W') v = (W'v)' N (W'v), the same program on the rows V W finds N, and it has the same
multipliers. W is chosen so that N = I is a fair guess.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import gram_factor, psd_factor, symmetrize
from um2l_cvx.oracle._driver import Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.size import Size


def whitening(*rows: Array) -> Array:
    """W, for rows of full rank whose squared distances are about 1 at the optimum, or less."""
    return np.linalg.inv(np.linalg.qr(np.vstack(rows), mode="r"))


@dataclass(eq=False)
class Whitened(Formulation):
    """``state(*rows)`` is the stated program, and ``read`` names a solved one's multipliers."""

    state: Callable[..., Program]
    rows: Sequence[Array]
    read: Callable[[Program], Multipliers]
    W: Array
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
        d, count = len(self.W), sum(map(len, self.rows[1:]))
        entries = d if self.diagonal else d * (d + 1) // 2
        cones = () if self.diagonal else (2 * d if self._is_definite else d,)
        return Size(cones, nonzeros=count * (entries + 4), dense=entries)

    def evaluate(self, x: Array) -> float:
        """In the coordinates where x is the identity, no determinant is lost to rounding."""
        if not self._is_definite:
            return super().evaluate(np.diag(x) if self.diagonal else x)
        L = np.linalg.cholesky(x)
        return self.state(*(V @ L for V in self.rows)).value_at(M=np.eye(len(x)))

    def conditioned(self, best: Array | None) -> Program:
        """In a retry, a definite matrix is sought in the coordinates where the best one is I."""
        W = gram_factor(best) if best is not None and self._is_definite else self.W
        W = W if W.shape == self.W.shape else self.W
        inner = self._program([V @ W for V in self.rows])

        def read_x() -> Array:
            N = symmetrize(inner.read_x())
            L = W @ (np.sqrt(np.maximum(N, 0)) if self.diagonal else psd_factor(N))
            return L @ L.T

        return replace(inner, read_x=read_x)
