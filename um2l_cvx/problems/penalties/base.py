"""What a penalty must supply, and how the terms of a sum cover a matrix together.

For a matrix S from the multipliers, a bound needs the most that <S, M> - g(M) can be over PSD M.
If Z >= S, then <S, M> <= <Z, M>, so the conjugate at Z will do. Each term turns its *witness* into
such a Z and its cost; ``dominates`` is the one test of Z >= S.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Witness
from um2l_cvx._numerics.linalg import is_psd, symmetrize
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import UNIT, Ball, gamma, proves_psd
from um2l_cvx.problems.whitened import Whitened

#: Room for a cover to be symmetrised and added to the others of a sum, of which there are few.
COVER_ROUNDINGS = 12
_PADDINGS = 10  # tries at raising a cover, each by four times as much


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


@dataclass(frozen=True, eq=False)
class Sum(PenaltyTerm):
    parts: tuple[PenaltyTerm, ...] = ()

    def score(self, metric: Metric) -> Ball:
        return sum((term.score(metric) for term in self.parts), Ball(0.0))

    def cover(self, witness: Witness, d: int) -> Cover:
        """The witness splits S among the terms, and each pays for its own part."""
        covers = [term.cover(witness, d) for term in self.parts]
        Z, slop, costs = (np.array(each) for each in zip(*covers, strict=True))
        cost = costs.sum() + gamma(len(costs) + 1) * np.abs(costs).sum()
        return Cover(Z.sum(axis=0), slop.sum(axis=0), float(cost))

    def value(self, M: Array) -> float:
        return sum(term.value(M) for term in self.parts)

    def gradient(self, M: Array) -> Array:
        return np.sum([term.gradient(M) for term in self.parts], axis=0)

    def ridge(self, share: float) -> float | Array:
        return sum(term.ridge(share) for term in self.parts)

    def minimiser(self, d: int) -> Array:
        """That of a term which has its own; it need not minimise the sum."""
        return next(filter(np.any, (term.minimiser(d) for term in self.parts)), np.zeros((d, d)))


def sum_of(terms: Sequence[PenaltyTerm]) -> PenaltyTerm:
    return terms[0] if len(terms) == 1 else Sum(tuple(terms))


def dominates(cover: Cover, S: Array, support: Support, *, room: float = 1.0) -> bool:
    """True only if <Z - diag(slop) - S, M> >= 0 for every PSD M on the support.

    Proposals ask for more ``room``, so that they still pass once they have been scaled.
    """
    slack = cover.Z - S
    slack.flat[:: len(S) + 1] -= room * cover.slop
    return proves_psd(support.reduce(slack))


# The rest only proposes.


def propose(
    terms: Sequence[PenaltyTerm], S: Array, witness: Witness, support: Support
) -> tuple[float, Witness]:
    """A factor s >= 1 and a witness, such that witness / s covers S / s at a finite cost."""
    slack, d = max(term.slack for term in terms), len(S)

    def gauge(each: Witness) -> float:
        return max(term.gauge(each) for term in terms)

    cover = sum_of(terms).cover(witness, d)
    if slack != Slack.LEVEL and dominates(cover, S, support, room=2):
        return gauge(witness), witness
    options = []
    if slack > Slack.GIVEN:
        raised = _raise(terms, S, cover, witness, support)
        options.append((gauge(raised), raised))
    fixed = [term for term in terms if term.slack == Slack.FIXED]
    if fixed and slack < Slack.LEVEL and not (options and options[0][0] == 1):
        rest = S
        if others := [term for term in terms if term not in fixed]:
            theirs = sum_of(others).cover(witness, d)
            rest = S - theirs.Z + np.diag(2 * theirs.slop)
        least = least_multiple(sum_of(fixed).cover(witness, d), rest, support, at_least=1.0)
        options.append((max(least, gauge(witness)), witness))
    return min(options, key=lambda option: option[0], default=(math.inf, witness))


def _raise(
    terms: Sequence[PenaltyTerm], S: Array, cover: Cover, witness: Witness, support: Support
) -> Witness:
    """The witness with what its cover lacks, and just enough more to pass the test of that."""
    slack = max(term.slack for term in terms)
    takers = [term for term in terms if term.slack == slack]
    values, vectors = support.eigh(S - cover.Z)
    excess, level = (vectors * np.maximum(values, 0)) @ vectors.T, float(values.max(initial=-1e300))
    # Shares in proportion to the weights cost least.
    shares = np.array([getattr(term, "lam", 1.0) for term in takers])
    pad = 4 * UNIT * len(S) * np.abs(values).max(initial=0) + 3 * cover.slop.max() + 1e-300
    for _ in range(_PADDINGS):
        raised, more = witness, excess + pad * np.eye(len(S))
        for term, share in zip(takers, shares / shares.sum(), strict=True):
            raised = term.take(raised, share * more, share * (level + pad) if values.size else 0.0)
        if dominates(sum_of(terms).cover(raised, len(S)), S, support, room=2):
            break
        pad *= 4
    return raised


def least_multiple(cover: Cover, S: Array, support: Support, *, at_least: float) -> float:
    """About the least s for which the PSD cover dominates S / s, as tested; or infinity."""
    Z, T = support.reduce(cover.Z), support.reduce(S)
    paid = Z.diagonal() > 0
    if not paid.all():  # the block that costs nothing must be negative by itself
        free, cross = T[np.ix_(~paid, ~paid)], T[np.ix_(~paid, paid)]
        if not is_psd(-free):
            return math.inf
        T = T[np.ix_(paid, paid)] - cross.T @ np.linalg.pinv(free, hermitian=True) @ cross
        Z = Z[np.ix_(paid, paid)]
    root = np.outer(*[np.sqrt(Z.diagonal())] * 2)
    T = T / root
    if np.count_nonzero(Z) > len(Z):
        values, vectors = np.linalg.eigh(Z / root)
        W = vectors / np.sqrt(np.maximum(values, 1e-15))
        T = W.T @ T @ W
    factor = float(np.linalg.eigvalsh(T).max(initial=max(at_least, 1e-300)))
    first = math.ceil(math.log10(4 * gamma(len(S) + 4) * max(len(S), 1)))
    for digits in range(first, 3):  # an eigenvalue only proposes; Cholesky's test decides
        if dominates(cover, S / (factor * (1 + 10.0**digits)), support):
            return factor * (1 + 2 * 10.0**digits)
    return math.inf
