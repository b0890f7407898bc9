"""Sums of terms: whether their covers add up to more than S, and how to make them do so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.linalg import is_psd
from um2l_cvx.problems.ball import Ball
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm, Slack
from um2l_cvx.problems.rounding import UNIT, gamma, proves_psd

_PADDINGS = 10  # tries at raising a cover, each by four times as much


@dataclass(frozen=True, eq=False)
class Sum(PenaltyTerm):
    terms: tuple[PenaltyTerm, ...]

    @property
    def parts(self) -> tuple[PenaltyTerm, ...]:
        return self.terms

    def score(self, metric: Metric) -> Ball:
        return sum((term.score(metric) for term in self.terms), Ball(0.0))

    def cover(self, witness: Witness, d: int) -> Cover:
        """The witness splits S among the terms, and each pays for its own part."""
        covers = [term.cover(witness, d) for term in self.terms]
        Z, slop, costs = (np.array(each) for each in zip(*covers, strict=True))
        cost = costs.sum() + gamma(len(costs) + 1) * np.abs(costs).sum()
        return Cover(Z.sum(axis=0), slop.sum(axis=0), float(cost))

    def value(self, M: Array) -> float:
        return sum(term.value(M) for term in self.terms)

    def gradient(self, M: Array) -> Array:
        return np.sum([term.gradient(M) for term in self.terms], axis=0)

    def ridge(self, share: float) -> float | Array:
        return sum(term.ridge(share) for term in self.terms)

    def minimiser(self, d: int) -> Array:
        """That of a term which has its own; it need not minimise the sum."""
        return next(filter(np.any, (term.minimiser(d) for term in self.terms)), np.zeros((d, d)))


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
