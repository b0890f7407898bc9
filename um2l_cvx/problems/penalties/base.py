"""What a penalty must supply.

For a matrix S from the multipliers, a bound needs the most that <S, M> - g(M) can be over PSD M.
If Z >= S, then <S, M> <= <Z, M>, so the conjugate at Z will do. Each term turns its *witness* into
such a Z and its cost; ``covers`` holds the one test of Z >= S.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.ball import Ball
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import gamma
from um2l_cvx.problems.whitened import Whitened

#: Room for a cover to be symmetrised and added to the others of a sum, of which there are few.
COVER_ROUNDINGS = 12


class Cover(NamedTuple):
    """<Z, M> - g(M) <= cost for all feasible M, once Z is lowered by diag(slop)."""

    Z: Array
    slop: Array
    cost: float


def cover_of(Z: Array, cost: float) -> Cover:
    """A symmetric matrix is below the diagonal of its rows' absolute sums, as Z's errors are."""
    sizes = np.abs(Z)
    return Cover(symmetrize(Z), gamma(COVER_ROUNDINGS) * (sizes + sizes.T).sum(axis=1) / 2, cost)


class Slack(IntEnum):
    """How a term makes up for a cover that falls short of S. The highest in a sum does it."""

    FIXED = 0  # it has one cover, which is PSD, so the multipliers must shrink
    GIVEN = 1  # its cover is what its witness says, and shrinks with the multipliers
    BOUNDED = 2  # it can raise its cover, but the multipliers may then have to shrink
    LEVEL = 3  # it can add any multiple of I, at a price
    ANY = 4  # it can add any PSD matrix, at a price


class PenaltyTerm(ABC):
    """A convex g(M) >= 0 on the PSD cone, with its weight.

    A certificate rests on ``score`` and ``cover``, which have no default. The other methods propose
    or steer: a mistake in them weakens a bound or slows a solver, and no more.
    """

    #: The public multipliers, beyond the comparisons', that this term's cover reads.
    witnesses: ClassVar[tuple[str, ...]] = ()
    slack = Slack.GIVEN

    @abstractmethod
    def score(self, metric: Metric) -> Ball:
        """g at the metric's matrix and at the PSD matrix beside it, with the rounding of both."""

    @abstractmethod
    def cover(self, witness: Witness, d: int) -> Cover:
        """A matrix Z, and at least the conjugate at Z, which may be infinite. Any entry of the
        witness may be missing."""

    def take(self, witness: Witness, excess: Array, level: float) -> Witness:
        """Propose a witness whose cover is higher by the PSD ``excess``, or else by level I."""
        return {**witness, self.witnesses[0]: witness.get(self.witnesses[0], 0.0) + excess}

    def gauge(self, witness: Witness) -> float:
        """Propose the least s >= 1 for which witness / s has a finite cost."""
        return 1.0

    def seen(self) -> list[Array] | None:
        """Symmetric matrices such that this term ignores the directions which none of them, and no
        near pair, sees. None if it ignores no direction, which is always safe."""
        return None

    @property
    def parts(self) -> tuple["PenaltyTerm", ...]:
        return (self,)

    @property
    def is_nil(self) -> bool:
        """Whether it is zero at every M."""
        return False

    def on_diagonal(self) -> "PenaltyTerm":
        """A simpler term that is equal to this one on diagonal matrices, if there is one."""
        return self

    @abstractmethod
    def value(self, M: Array) -> float:
        """g(M), with no care for rounding."""

    def gradient(self, M: Array) -> Array:
        """A subgradient, ignoring the cone."""
        return np.zeros_like(M)

    def ridge(self, share: float) -> float | Array:
        """The c for which an eigenvalue 1 / c of M costs about ``share``."""
        return 1.0

    def minimiser(self, d: int) -> Array:
        return np.zeros((d, d))


class Constraint(PenaltyTerm):
    """A penalty that is 0 on a set and infinite outside it, and so comes with a way into it."""

    unit_trace: bool  # whether it asks for tr M = 1, which a solver's start can meet by scaling

    @abstractmethod
    def violation(self, M: Array) -> float:
        """How far a PSD M is from the set, as a fraction."""

    @abstractmethod
    def repair(self, M: Array) -> Array:
        """A PSD matrix in the set, up to rounding."""

    @abstractmethod
    def settle(self, metric: Metric) -> Metric:
        """The metric of a repaired matrix, widened to cover a PSD matrix exactly in the set."""

    def take(self, witness: Witness, excess: Array, level: float) -> Witness:
        return {**witness, "tau": np.asarray(witness.get("tau", 0.0) + level)}

    def score(self, metric: Metric) -> Ball:
        return Ball(0.0)

    def value(self, M: Array) -> float:
        return 0.0


class DataTerm(PenaltyTerm):
    """tr(M B) for a B that may be singular or badly conditioned. Alone, it is bounded in
    coordinates that whiten B, where it is a plain trace."""

    slack = Slack.FIXED

    @property
    @abstractmethod
    def scatter(self) -> tuple[Array, Array | float]:
        """B with its weight, and a diagonal that is above its error, beyond one rounding."""

    @abstractmethod
    def whiten(self, points: Points, near: IntArray) -> Whitened | None:
        """Those coordinates, given the near pairs; None if there are none to be had."""

    def cover(self, witness: Witness, d: int) -> Cover:
        """|B_ij| <= sqrt(B_ii B_jj), so d times the diagonal is above any share of B's entries."""
        B, allowance = self.scatter
        return Cover(B, allowance + gamma(COVER_ROUNDINGS) * d * B.diagonal(), 0.0)

    def value(self, M: Array) -> float:
        return float((self.scatter[0] * M).sum(axis=1).sum())

    def gradient(self, M: Array) -> Array:
        return self.scatter[0]

    def ridge(self, share: float) -> Array:
        return self.scatter[0].diagonal() / share
