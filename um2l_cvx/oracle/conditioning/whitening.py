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
from um2l_cvx.oracle._formulation import Attempt, Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle._size import Size
from um2l_cvx.oracle.conditioning import differences, selection
from um2l_cvx.oracle.conditioning.rescaling import Rescaled
from um2l_cvx.oracle.conditioning.subspace import difference_errors, free_directions, row_space

_SPREAD = 0.1  # of the entries of the guesses around I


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
    sparse: bool = False  # whether the program has entries of M, which a full W would make dense
    unit: float = 1.0  # of the objective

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
        if self.sparse:
            return Size((2 * d,), nonzeros=6 * d * d)
        entries = d if self.diagonal else d * (d + 1) // 2
        cones = () if self.diagonal else (2 * d if self._is_definite else d,)
        return Size(cones, nonzeros=count * (entries + 4), dense=entries)

    def evaluate(self, x: Array) -> float:
        """In the coordinates where x is the identity, no determinant is lost to rounding."""
        if not self._is_definite:
            return super().evaluate(np.diag(x) if self.diagonal else x)
        L = np.linalg.cholesky(x)
        return self.state(*(V @ L for V in self.rows)).value_at(M=np.eye(len(x)))

    def _frame(self, attempt: Attempt) -> Array:
        """W, such that W W' is the best point so far, or whitens the rows that are paid for."""
        if self._is_definite and attempt.best is not None and attempt.number:
            W = gram_factor(attempt.best)
            if W.shape == attempt.best.shape:
                return W
        if self.diagonal or self.sparse:
            norms = np.linalg.norm(self.paid, axis=0)
            return np.eye(len(norms))[:, norms > 0] / norms[norms > 0]
        return np.linalg.inv(np.linalg.qr(self.paid, mode="r"))

    def _guesses(self, side: int) -> list[Array]:
        """Values of the first variable, near enough to N to show how large its functions get."""
        if self.diagonal:
            return [np.ones(side)]
        shakes = _SPREAD / side**0.5 * np.random.default_rng(0).normal(size=(3, side, side))
        return [F @ F.T for F in np.eye(side) + shakes] + [np.ones((side, side))] * self.sparse

    def _unit(self, program: Program, guess: Array, attempt: Attempt) -> float:
        """Late attempts magnify an objective that is smaller than its unit."""
        small = attempt.number >= 2 and 0 < abs(attempt.objective) < self.unit
        return abs(attempt.objective) if small else self.unit

    def _in_frame(self, W: Array, rows: Sequence[Array], attempt: Attempt) -> Program:
        """It reads a factor of M."""
        program, guesses = self._program([V @ W for V in rows]), self._guesses(W.shape[1])
        inner = Rescaled(program, guesses, 1 / self._unit(program, guesses[0], attempt)).program()

        def read_factor() -> Array:
            N = symmetrize(inner.read_x())
            return W @ (np.sqrt(np.maximum(N, 0)) if self.diagonal else psd_factor(N))

        return replace(inner, read_x=read_factor)

    def conditioned(self, attempt: Attempt) -> Program:
        inner = self._in_frame(self._frame(attempt), self.rows, attempt)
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

    def _unit(self, program: Program, guess: Array, attempt: Attempt) -> float:
        gain = program.value_at(**{"w" if self.diagonal else "M": guess})
        return (gain or 1.0) / len(self.dissimilar) ** 0.5

    def conditioned(self, attempt: Attempt) -> Program:
        (S, D), free = self.rows, None
        if self.diagonal:
            W = self._frame(attempt)
        else:
            space = row_space(S, difference_errors(self.X, self.similar))
            W = space.whiten
            free = free_directions(self.X, np.union1d(self.similar, self.dissimilar), space)
        freed = np.zeros(len(D), bool) if free is None else free.separate(*self.dissimilar.T)
        kept = ~freed & (D @ W).any(axis=1)
        kept |= not kept.any()
        inner = self._in_frame(W / np.sqrt(W.shape[1]), (S, D[kept]), attempt)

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
