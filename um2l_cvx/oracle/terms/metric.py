"""All that the caller asks of a metric, and the operators kappa that combine several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx.oracle._program import Program, Term
from um2l_cvx.oracle.stated import Function
from um2l_cvx.oracle.terms import look_up
from um2l_cvx.oracle.terms.penalties import PENALTIES, PenaltyForm
from um2l_cvx.problems import LinearConstraint


@dataclass(frozen=True, eq=False)
class Limits:
    """The caller's linear constraints: lower <= tr(A M) <= upper."""

    A: Array  # (m, d, d)
    lower: Array
    upper: Array
    implied: int = 0  # so many at the end are the model's own, and their multipliers are not read

    @classmethod
    def of(cls, constraints: Sequence[LinearConstraint], d: int, implied: int = 0) -> Self:
        lower, upper = np.reshape([(each.lower, each.upper) for each in constraints], (-1, 2)).T
        A = np.reshape([each.A for each in constraints], (len(lower), d, d))
        return cls(A, lower, upper, implied)

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, which: IntArray) -> "Limits":
        return Limits(self.A[which], self.lower[which], self.upper[which])

    def write(self, rows: Array, entries: cp.Expression) -> Term:
        """Each tr(A M) is a row times the entries.

        The multiplier nu is positive at an upper limit, and negative at a lower one.
        """
        lower, upper = self.lower, self.upper
        equal = lower == upper
        capped, floored = ~equal & np.isfinite(upper), ~equal & np.isfinite(lower)
        relations = {
            "equality": (equal, 1, lambda at: rows[at] @ entries == upper[at]),
            "upper_limit": (capped, 1, lambda at: rows[at] @ entries <= upper[at]),
            "lower_limit": (floored, -1, lambda at: rows[at] @ entries >= lower[at]),
        }
        held = {name: state(at) for name, (at, _, state) in relations.items() if at.any()}

        def read_multipliers() -> Multipliers:
            nu = np.zeros(len(self))
            for name, constraint in held.items():
                at, sign, _ = relations[name]
                nu[at] += sign * constraint.dual_value
            return {"nu": nu}

        return Term(cp.Constant(0.0), held, read_multipliers=read_multipliers)


@dataclass(frozen=True, eq=False)
class MetricTerms:
    """A sum of penalties, limits, and a shape."""

    penalties: tuple[PenaltyForm, ...]
    limits: Limits
    diagonal: bool = False

    @classmethod
    def of(
        cls, choice: Any, lam: float, d: int, constraints: Any = (), diagonal: bool = False
    ) -> Self:
        """The ``choice`` is no penalty, one, or the terms of a weighted sum."""
        shares = choice.items() if isinstance(choice, Mapping) else [(choice, choice is not None)]
        forms = (look_up(PENALTIES, "penalty", g, lam * share, d) for g, share in shares if share)
        return cls(tuple(forms), Limits.of(constraints, d), diagonal)

    def with_first(self, penalty: PenaltyForm) -> Self:
        return replace(self, penalties=(penalty, *self.penalties))

    @property
    def chosen(self) -> list[PenaltyForm]:
        """The penalties other than a pull."""
        return [each for each in self.penalties if not each.within_data]

    @property
    def curved(self) -> list[PenaltyForm]:
        """The penalties that are not given by rows."""
        return [each for each in self.penalties if each.rows is None]

    @property
    def fixes_trace(self) -> bool:
        return any(each.fixes_trace for each in self.penalties)

    @property
    def unseen(self) -> float | None:
        """The multiple of I that all the penalties want on an unseen column, if they agree."""
        levels = {each.unseen for each in self.chosen}
        spreads = self.fixes_trace and len(self.chosen) > 1  # another term may spread the trace out
        return levels.pop() if len(levels) == 1 and not spreads else None

    def write(self, M: cp.Expression) -> Term:
        """In the caller's coordinates."""
        d, m = M.shape[0], len(self.limits)
        parts = [penalty.write(M) for penalty in self.penalties]
        if self.fixes_trace and len(parts) == 1 and not m:  # then tau follows from alpha
            parts = [replace(parts[0], read_multipliers=dict)]
        if self.diagonal and d > 1:
            parts.append(Term(cp.Constant(0.0), {"diagonal": M[np.triu_indices(d, 1)] == 0}))
        if m:
            parts.append(self.limits.write(self.limits.A.reshape(m, -1), M.flatten("C")))
        return Term.sum(parts)


def _kappa(
    side: str, weights: Array | None, table: cp.Expression, columns: IntArray | None
) -> Term:
    """One distance for each of T ``columns`` (or else all) of a table with a row a metric.

    It is a sum with the (T, K) ``weights``, or without them the near maximum or the far minimum.
    ``shares`` says how its multiplier is split among the metrics: (T, 1) or (T, K).
    """
    at = np.arange(table.shape[1]) if columns is None else columns
    if weights is not None:
        total = cp.sum(cp.multiply(weights.T, table[:, at]), axis=0)
        return Term(total, read_multipliers=lambda: {"shares": np.ones((len(at), 1))})
    distinct, place = np.unique(at, return_inverse=True)
    table, extreme = table[:, distinct], cp.Variable(len(distinct))
    repeated = cp.vstack([extreme] * table.shape[0])
    bound = repeated >= table if side == "near" else repeated <= table

    def read_multipliers() -> Multipliers:
        parts = np.maximum(bound.dual_value, 1e-300)
        return {"shares": (parts / parts.sum(axis=0)).T[place]}

    best = (cp.max if side == "near" else cp.min)(table, axis=0)
    return Term(extreme[place], {"kappa": bound}, {"kappa": (extreme, best)}, read_multipliers)


class Parts:
    """Hands plain functions to a margin program, and keeps the terms that their values rest on."""

    def __init__(self) -> None:
        self.penalties: dict[str, Term] = {}
        self.sides: dict[str, Term] = {}

    def penalty(self, terms: MetricTerms, suffix: str = "") -> Function:
        return lambda M: self.penalties.setdefault(suffix, terms.write(M)).value

    def kappa(self, side: str, weights: Array | None, columns: IntArray | None = None) -> Function:
        return lambda D: self.sides.setdefault(f"_{side}", _kappa(side, weights, D, columns)).value

    def added_to(self, program: Program, w: Array, rows: IntArray | slice = slice(None)) -> Program:
        """The cost holds sum_t w_t loss_t, so that the multiplier of ``margin`` is w alpha. Each
        comparison takes the alpha of its row."""

        def read_multipliers() -> Multipliers:
            prices = program.dual("margin") if len(w) else w
            alpha = np.divide(prices, w, out=np.zeros(len(w)), where=w > 0)[rows]
            return {"alpha": self._shared_out(alpha) if self.sides else alpha, **self._stacked()}

        whole = program.with_terms(self.penalties | self.sides)
        return replace(whole, read_multipliers=read_multipliers)

    def _shared_out(self, alpha: Array) -> Array:
        """alpha, split among the metrics on each side whose kappa is an extreme: (T, [K], [K])."""
        shares = (self.sides[side].read_multipliers()["shares"] for side in ("_near", "_far"))
        split = np.einsum("t,tj,tk->tjk", alpha, *shares)
        return split.reshape(len(alpha), *(K for K in split.shape[1:] if K > 1))

    def _stacked(self) -> Multipliers:
        """Each multiplier that any metric has, over the metrics."""
        found = [term.read_multipliers() for term in self.penalties.values()]
        zeros = {name: np.zeros_like(W) for each in found for name, W in each.items()}
        return {name: np.stack([each.get(name, zeros[name]) for each in found]) for name in zeros}
