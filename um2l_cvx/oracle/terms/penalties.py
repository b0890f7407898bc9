"""The penalties of a metric, each with its weight lam."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.oracle._program import Term
from um2l_cvx.oracle.terms import checked, own_expression
from um2l_cvx.problems import Penalty, WeightedTrace

_NULL = 1e-13  # an eigenvalue of B below this share of the largest is the rounding of a zero
_ROUNDED = 1e-2  # of sqrt(M_ii M_jj): over how much an estimate rounds the kink of |M_ij|
_ENVELOPE = 1e-2  # of M's largest entry: the step of a prox that stands in for a gradient

Estimate = Callable[[Array], tuple[float, Array]]


@dataclass(frozen=True, eq=False)
class PenaltyForm:
    """A convex penalty of M. The defaults assume nothing about it.

    ``write(M)`` states it, and reads the multipliers that its dual bound needs.
    """

    write: Callable[[cp.Expression], Term]
    #: On a column that no comparison sees, the best M is this multiple of I, whatever the rest is.
    unseen: float | None = None
    #: Whether a rotation leaves the penalty unchanged, so that any direction is like a column.
    rotates: bool = False
    #: Whether it asks for tr M = 1, so that M may gain by spending weight on an unseen direction.
    fixes_trace: bool = False
    #: Whether it sees only directions in which the compared points differ, as a pull does.
    within_data: bool = False
    #: R, if the penalty is tr(R M R').
    rows: Array | None = None
    #: The penalty of diag(m), where that is simpler and needs no multipliers.
    on_diagonal: Callable[[cp.Expression], cp.Expression] | None = None
    #: For guessing a working set: the penalty of a matrix, and its gradient.
    estimate: Estimate | None = None


class Triangle:
    """A symmetric matrix's upper triangle."""

    def __init__(self, M: cp.Expression) -> None:
        i, j = np.triu_indices(M.shape[0])
        self.entries = M[i, j]
        self.weights = np.where(i == j, 1.0, 2.0)  # of each, in the sum of all entries
        self.place = np.empty(M.shape, dtype=np.int64)
        self.place[i, j] = self.place[j, i] = np.arange(len(i))

    def gradient(self, slopes: Array) -> Array:
        """The symmetric Z for which <Z, M> = slopes @ entries."""
        return (slopes / self.weights)[self.place]


#: ``PENALTIES(penalty, lam, d)``, for a metric on d columns.
PENALTIES: Forms[PenaltyForm] = Forms("CVXPY form")


def register_penalty(key: str | type, expression: Callable[..., cp.Expression]) -> None:
    """Give the oracle a convex penalty.

    Args:
        key: The penalty's name, or its class.
        expression: ``expression(M)`` for a name and ``expression(penalty, M)`` for a class: the
            penalty of the CVXPY matrix M, which the oracle multiplies by lam.
    """

    @PENALTIES.register(key)
    def form(penalty: object, lam: float, d: int) -> PenaltyForm:
        return _on_a_copy(checked("penalty", penalty, expression), lam)


def _on_a_copy(expression: Callable[..., cp.Expression], lam: float) -> PenaltyForm:
    """Any expression acts on a copy of M, whose multiplier is the subgradient Z."""

    def write(M: cp.Expression) -> Term:
        upper = Triangle(M)
        copy = cp.Variable(upper.entries.shape)
        same = copy == upper.entries
        return Term(
            lam * expression(copy[upper.place]),
            {"copy": same},
            {"copy": (copy, upper.entries)},
            lambda: {"Z": upper.gradient(-same.dual_value)},
        )

    return PenaltyForm(write)


def _trace_on_diagonals(write: Callable[..., Term], estimate: Estimate, lam: float) -> PenaltyForm:
    """A norm that is the trace wherever M is diagonal."""
    return PenaltyForm(write, 0.0, on_diagonal=lambda m: lam * cp.sum(m), estimate=estimate)


@PENALTIES.register("trace")
def trace(_: str, lam: float, d: int) -> PenaltyForm:
    form = _trace_on_diagonals(
        lambda M: Term(lam * cp.sum(cp.diag(M))),
        lambda M: (lam * np.trace(M), lam * np.eye(d)),
        lam,
    )
    return replace(form, rotates=True)


@PENALTIES.register("l1")
def l1(_: str, lam: float, d: int) -> PenaltyForm:
    """The sum of the sizes of M's entries. V is a subgradient with no entry beyond lam."""

    def write(M: cp.Expression) -> Term:
        upper = Triangle(M)
        size = cp.Variable(upper.entries.shape)
        above, below = upper.entries <= size, -upper.entries <= size
        return Term(
            lam * upper.weights @ size,
            {"entry_above": above, "entry_below": below},
            {"entry_size": (size, cp.abs(upper.entries))},
            lambda: {"V": upper.gradient(above.dual_value - below.dual_value)},
        )

    def estimate(M: Array) -> tuple[float, Array]:
        diagonal = np.diag(M)
        sizes = np.sqrt(M**2 + _ROUNDED**2 * np.outer(diagonal, diagonal) + 1e-300)
        return lam * sizes.sum(), lam * (M / sizes + _ROUNDED**2 * np.diag((1 / sizes) @ diagonal))

    return _trace_on_diagonals(write, estimate, lam)


@PENALTIES.register("l21")
def l21(_: str, lam: float, d: int) -> PenaltyForm:
    """The sum of the norms of M's rows. U is a subgradient with rows of norm at most lam."""

    def write(M: cp.Expression) -> Term:
        norms = cp.Variable(M.shape[0])
        cones = cp.SOC(norms, M, axis=1)
        return Term(
            lam * cp.sum(norms),
            {"row_norm": cones},
            {"row_norm": (norms, cp.norm(M, 2, axis=1))},
            lambda: {"U": -np.reshape(cones.dual_value[1], M.shape)},
        )

    def estimate(M: Array) -> tuple[float, Array]:
        norms = np.linalg.norm(M, axis=1, keepdims=True) + 1e-300
        return lam * norms.sum(), lam * M / norms

    return _trace_on_diagonals(write, estimate, lam)


@PENALTIES.register("frobenius")
@PENALTIES.register("identity")
def squared_distance(name: str, lam: float, d: int) -> PenaltyForm:
    """‖M‖², or ‖M - I‖²."""
    level = float(name == "identity")

    def estimate(M: Array) -> tuple[float, Array]:
        away = M - level * np.eye(d)
        return lam * np.sum(away**2), 2 * lam * away

    return PenaltyForm(
        lambda M: Term(lam * cp.sum_squares(M - level * np.eye(M.shape[0]))),
        unseen=level,
        rotates=True,
        on_diagonal=lambda m: lam * cp.sum_squares(m - level),
        estimate=estimate,
    )


@PENALTIES.register("unit_trace")
def unit_trace(_: str, lam: float, d: int) -> PenaltyForm:
    """The constraint tr M = 1, in place of a penalty."""

    def write(M: cp.Expression) -> Term:
        one = cp.sum(cp.diag(M)) == 1
        held = {"unit_trace": one}
        return Term(cp.Constant(0.0), held, {}, lambda: {"tau": np.asarray(one.dual_value, float)})

    return PenaltyForm(
        write, unseen=0.0, rotates=True, fixes_trace=True, estimate=lambda M: (0.0, 0 * M)
    )


def _linear(B: Array, rows: Array) -> PenaltyForm:
    """tr(M B), for B = rows' rows."""
    return PenaltyForm(
        lambda M: Term(cp.sum(cp.multiply(B, M))),
        rows=rows,
        estimate=lambda M: (float(np.vdot(B, M)), B),
    )


@PENALTIES.register(WeightedTrace)
def weighted_trace(term: WeightedTrace, lam: float, d: int) -> PenaltyForm:
    return _linear(lam * term.B, gram_factor(lam * term.B, rtol=_NULL).T)


def pull(rows: Array) -> PenaltyForm:
    """The sum of v' M v over these differences of compared points."""
    return replace(_linear(rows.T @ rows, rows), within_data=True)


@PENALTIES.register(Penalty)
def custom(penalty: Penalty, lam: float, d: int) -> PenaltyForm:
    def by_gradient(M: Array) -> tuple[float, Array]:
        return lam * penalty.value(M.copy()), lam * penalty.gradient(M.copy())

    def by_prox(M: Array) -> tuple[float, Array]:
        step = _ENVELOPE * (np.abs(M).max() or 1.0)
        return lam * penalty.value(M.copy()), lam * (M - penalty.prox(M.copy(), step)) / step

    form = _on_a_copy(own_expression(penalty, Penalty), lam)
    ways = {"gradient": by_gradient, "prox": by_prox}
    estimate = next((ways[name] for name in ways if overrides(penalty, Penalty, name)), None)
    return replace(form, estimate=estimate)
