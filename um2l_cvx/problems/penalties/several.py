"""Several terms on one metric."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, Witness
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import Cover, PenaltyTerm
from um2l_cvx.problems.penalties.covers import total_cover
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import gamma


@dataclass(frozen=True, eq=False)
class Sum(PenaltyTerm):
    terms: tuple[PenaltyTerm, ...]

    @property
    def parts(self) -> tuple[PenaltyTerm, ...]:
        return self.terms

    def score(self, metric: Metric) -> Score:
        value, error = map(sum, zip(*(term.score(metric) for term in self.terms), strict=True))
        rounding = gamma(len(self.terms) + 1) * value
        return Score(value + rounding, error + 2 * rounding)

    def cover(self, witness: Witness, d: int) -> Cover:
        return total_cover(self.terms, witness, d)

    def value(self, M: Array) -> float:
        return sum(term.value(M) for term in self.terms)

    def gradient(self, M: Array) -> Array:
        return np.sum([term.gradient(M) for term in self.terms], axis=0)

    def ridge(self, share: float) -> float | Array:
        return sum(term.ridge(share) for term in self.terms)

    def minimiser(self, d: int) -> Array:
        """That of a term which has its own; it need not minimise the sum."""
        return next(filter(np.any, (term.minimiser(d) for term in self.terms)), np.zeros((d, d)))


def sum_of(terms: list[PenaltyTerm]) -> PenaltyTerm:
    return terms[0] if len(terms) == 1 else Sum(tuple(terms))
