"""The penalties on a metric, and the names by which callers choose them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_choice, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.custom import CustomTerm, Penalty
from um2l_cvx.problems.penalties.data_terms import WeightedTrace, WeightedTraceTerm
from um2l_cvx.problems.penalties.norms import L1, L21, Frobenius, Trace

#: Each name's term, given its weight.
PENALTIES: dict[str, Callable[[float], PenaltyTerm]] = {
    "trace": Trace,
    "frobenius": Frobenius,
    "l21": L21,
    "identity": partial(Frobenius, centre=1.0),
    "unit_trace": lambda lam: UnitTrace(),
    "l1": L1,
}

PenaltyChoice: TypeAlias = str | WeightedTrace | Penalty | Mapping[Any, float]


class Mixture(Mapping[Any, float]):
    """A read-only mapping from penalties to their weights in a sum."""

    def __init__(self, weights: Mapping[Any, Any]) -> None:
        self._weights = {
            choice: as_number(weight, f"The weight of the penalty {choice!r}", closed=True)
            for choice, weight in weights.items()
        }
        if not any(self._weights.values()):
            raise InputError("A sum of penalties needs at least one weight that is positive.")
        if sum(isinstance(choice, Penalty) for choice in weights) > 1:
            raise InputError("A sum may hold one um.Penalty. Add yours together in one class.")

    def __getitem__(self, choice: Any) -> float:
        return self._weights[choice]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return repr(self._weights)


def as_penalty(choice: Any) -> PenaltyChoice:
    """The choice in a form that cannot change."""
    return Mixture(choice) if isinstance(choice, Mapping) else choice


def penalty_terms(choice: object, lam: float, d: int) -> list[PenaltyTerm]:
    """The terms of the penalty that a caller chose, at weight lam."""
    if choice is None:  # a cost that sees no direction, so that the free ones are found
        return [WeightedTraceTerm(np.broadcast_to(0.0, (d, d)), 1.0)]
    if isinstance(choice, Mapping):
        terms = [(_term(each, lam * (weight or 1), d), weight) for each, weight in choice.items()]
        return [term for term, weight in terms if weight]
    return [_term(choice, lam, d)]


def _term(choice: object, lam: float, d: int) -> PenaltyTerm:
    if isinstance(choice, Penalty):
        return CustomTerm(choice, lam, d)
    if isinstance(choice, WeightedTrace):
        if choice.B.shape != (d, d):
            raise InputError(f"The B of WeightedTrace is {choice.B.shape}, but X has {d} columns.")
        return WeightedTraceTerm(choice.B, lam)
    also = (
        "None, WeightedTrace(B), an instance of um.Penalty, a mapping from these to their "
        "weights, or for UM²L a list with one per metric"
    )
    return PENALTIES[as_choice(choice, "penalty", PENALTIES, also=also)](lam)
