"""Any program, in the units that rough guesses at its solution suggest.

A conic solver scales rows and columns by their coefficients. It cannot know how large a variable
will be, and it cannot scale the parts of one cone apart.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from um2l_cvx._base.types import Array
from um2l_cvx.oracle._program import Program

R = TypeVar("R")

_FLOOR = 1e-2  # of the inequality that it relaxes: the unit of a slack that the guesses leave at 0
_POWER = type(cp.sqrt(cp.Variable()))  # whose name depends on CVXPY's version


def _ids(part: cp.Expression) -> set[int]:
    return {variable.id for variable in part.variables()}


class Rescaled:
    """Each slack, each linear row, and each argument of a logarithm, a power or a rotated cone is
    of order one, where the program's first variable is near the ``guesses``."""

    def __init__(self, original: Program, guesses: Sequence[Array], factor: float) -> None:
        """``factor`` multiplies the objective, and should make each of its terms about 1."""
        self.original, self.guesses, self.factor = original, guesses, factor
        self.first = next(iter(original.variables.values()))
        #: By the id of each slack, that slack in terms of a new variable.
        self.slacks: dict[int, cp.Expression] = {}
        for name, best in original.slacks.items():
            slack = original.variables[name]
            unit = self._unit(slack, best)
            slack.save_value(unit)
            self.slacks[slack.id] = cp.multiply(unit, cp.Variable(slack.shape, **slack.attributes))

    def program(self) -> Program:
        """It is read as the original is, from its variables and linear constraints."""
        old, factor, new, divisors = self.original, self.factor, {}, {}
        for name, each in old.constraints.items():
            sides = [self._rewritten(side) for side in each.args]
            if isinstance(each, Equality | Inequality):
                divisors[name] = self._size(*each.args)
                new[name] = each.copy([side / divisors[name] for side in sides])
            elif isinstance(each, cp.SOC) and each.axis == 0 and sides[1].shape[:1] == (2,):
                new[name] = self._rotated(*each.args)
            else:
                new[name] = each.copy(sides)

        def restored(read: Callable[[], R]) -> R:
            for slack in (old.variables[name] for name in old.slacks):
                slack.save_value(self.slacks[slack.id].value)
            for name, divisor in divisors.items():
                old.constraints[name].save_dual_value(new[name].dual_value / divisor / factor)
            return read()

        objective = type(old.objective)(factor * self._rewritten(old.objective.expr))
        readers = (lambda: restored(old.read_x)), (lambda: restored(old.read_multipliers))
        return Program(objective, {"x": self.first}, new, *readers)

    def _sizes(self, part: cp.Expression) -> Array:
        """At each guess."""
        found = []
        for guess in self.guesses:
            self.first.save_value(guess)
            found.append(np.abs(part.value))
        return np.array(found)

    def _size(self, *parts: cp.Expression) -> Array:
        """Entry by entry, the most that any part reaches at any guess."""
        largest = reduce(np.maximum, (self._sizes(part).max(axis=0) for part in parts))
        return np.where(largest > 0, largest, 1.0)

    def _unit(self, slack: cp.Variable, best: cp.Expression) -> Array:
        """Its size. If the objective has a price for it, as for a loss, it may be 0 at the guesses
        and not at the optimum, or be far dearer there than the optimum can afford."""
        cost = self.original.objective.expr
        charged = [part for part in cost.args if _ids(part) == {slack.id} and part.is_affine()]
        if not charged or not slack.size:
            return self._size(best)
        unit = np.zeros(slack.shape)
        for each in self.original.constraints.values():
            if isinstance(each, Inequality) and each.shape == slack.shape:
                left, right = each.args
                if _ids(left) == {self.first.id} and slack.id in _ids(right):
                    unit = _FLOOR * self._size(left)
        unit = np.maximum(unit, self._sizes(best).max(axis=0))
        slack.save_value(unit := np.where(unit > 0, unit, 1.0))
        slope = charged[0].grad[slack]
        price = np.reshape(slope.toarray() if sparse.issparse(slope) else slope, unit.shape, "F")
        return unit / np.maximum(self.factor * np.abs(price) * unit, 1)

    def _rewritten(self, part: cp.Expression) -> cp.Expression:
        if not part.args:
            return self.slacks.get(part.id, part) if isinstance(part, cp.Variable) else part
        args = [self._rewritten(each) for each in part.args]
        if not isinstance(part, cp.log | _POWER):
            return part.copy(args)
        size = self._size(*part.args)
        inner = part.copy([args[0] / size])
        if isinstance(part, cp.log):
            return inner + np.log(size)
        return cp.multiply(size**part.p.value, inner)

    def _rotated(self, t: cp.Expression, X: cp.Expression) -> cp.Constraint:
        """‖(u, v)‖ <= t says that u² <= p q, for p = t + v and q = t - v."""
        u, p, q = X[0], t + X[1], t - X[1]
        p_size, q_size = self._size(p), self._size(q)
        u = self._rewritten(u) / np.sqrt(p_size * q_size)
        p, q = self._rewritten(p) / p_size, self._rewritten(q) / q_size
        return cp.SOC(p + q, cp.vstack([2 * u, p - q]), axis=0)
