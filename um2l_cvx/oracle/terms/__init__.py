"""The CVXPY form of each loss, penalty and constraint, and how a caller's own is checked."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import Forms, overrides
from um2l_cvx._base.types import Array

Form = TypeVar("Form")


def look_up(forms: Forms[Form], kind: str, term: object, *arguments: Any) -> Form:
    if not forms.supports(term):
        raise InputError(
            f"The {kind} {term!r} has no CVXPY form, so the conic solvers cannot take it. "
            f"Add one with um2l_cvx.oracle.register_{kind}, or try solver='fast'."
        )
    return forms(term, *arguments)


def own_expression(term: Any, base: type) -> Callable[[cp.Expression], cp.Expression]:
    """The ``expression`` method of a caller's own ``Loss`` or ``Penalty``, checked."""
    kind = base.__name__.lower()
    if not overrides(term, base, "expression"):
        raise InputError(
            f"The {kind} {term!r} has no expression method, which states it for CVXPY."
        )
    return checked(kind, term, lambda term, x: term.expression(x))


def checked(
    kind: str, term: object, expression: Callable[..., cp.Expression]
) -> Callable[[cp.Expression], cp.Expression]:
    """A caller's expression, which must be convex and have the shape of a loss or a penalty."""
    bound = expression if isinstance(term, str) else partial(expression, term)

    def call(x: cp.Expression) -> cp.Expression:
        given, shape = bound(x), x.shape if kind == "loss" else ()
        if not isinstance(given, cp.Expression) or given.shape != shape:
            wanted = "an entry for each shortfall" if shape else "one number"
            found = f"the shape {given.shape}" if isinstance(given, cp.Expression) else repr(given)
            raise InputError(
                f"The expression of the {kind} {term!r} must be a CVXPY expression with {wanted}, "
                f"not {found}."
            )
        if not given.is_convex():
            raise InputError(
                f"CVXPY cannot tell that the expression of the {kind} {term!r} is convex. Write it "
                "by the rules of disciplined convex programming."
            )
        return given

    return call


def evaluate_expression(
    expression: Callable[[Any], Any], points: list[Array]
) -> tuple[bool, list[Array]]:
    """Whether CVXPY's rules show the expression to be convex, and its value at each point.

    The points are vectors of one length, or symmetric matrices of one size.
    """
    variable = cp.Variable(points[0].shape, symmetric=points[0].ndim == 2)
    built, values = expression(variable), []
    if not isinstance(built, cp.Expression):
        raise TypeError(f"it must return a CVXPY expression, not a {type(built).__name__}")
    for point in points:
        variable.value = point
        values.append(np.asarray(built.value, dtype=float))
    return built.is_convex(), values
