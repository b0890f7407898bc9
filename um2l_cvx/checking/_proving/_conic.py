"""Exactly feasible points of a conic program and of its dual, from those that floats enclose."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat
from scipy import linalg, sparse

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._conic import ConicProblem
from um2l_cvx.check_proof import Invalid
from um2l_cvx.checking._proving._search import evidence
from um2l_cvx.problems.conic.program import Point

_ENOUGH = fmpq(2) ** 400


@evidence.register(ConicProblem)
def _(
    problem: ConicProblem, exact: Any, x: Array, multipliers: Multipliers
) -> tuple[Array, dict[str, Array]]:
    v, y = _exact(problem.point(x)), _exact(problem.dual_point(multipliers)) if multipliers else []
    v = _checked(exact.primal, v)
    y = _checked(lambda y: exact.dual({"y": y}), y and _lifted(problem, y))
    return v, {"y": y}


def _checked(check: Callable[[list[fmpq]], object], point: list[fmpq]) -> Any:
    """The point as text; or nothing, which stands for an infinite bound, if it is not feasible."""
    try:
        check(point)
    except Invalid:
        point = []
    return np.array([str(number) for number in point], dtype=object)


def _number(value: Any) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def _times(A: sparse.csr_array, v: list[fmpq]) -> list[fmpq]:
    terms = [_number(entry) * v[at] for entry, at in zip(A.data, A.indices, strict=True)]
    return [
        sum(terms[start:end], fmpq()) for start, end in zip(A.indptr, A.indptr[1:], strict=False)
    ]


def _exact(point: Point) -> list[fmpq]:
    """The point, with one variable for each independent equation changed so as to meet it."""
    if point.score.value == math.inf:
        return []
    equations, v = point.program.equations, [_number(entry) for entry in point.v]
    E, f = equations.residual.A, equations.residual.b

    def misses(rows: Any) -> list[fmpq]:
        return [_number(b) - Ev for b, Ev in zip(f[rows], _times(E[rows], v), strict=True)]

    if (core := equations.core).size:
        used = np.unique(equations.B.indices)
        order = linalg.qr(equations.B[:, used].toarray(), mode="r", pivoting=True)[1]
        basis = used[order[: len(core)]]
        square = fmpq_mat([[*map(_number, row)] for row in E[core][:, basis].toarray()])
        steps = square.solve(fmpq_mat(len(core), 1, misses(core))).entries()
        for column, step in zip(basis, steps, strict=True):
            v[column] += step
    for rows, columns, coefficients in equations.pivots(point.v):
        for miss, column, coefficient in zip(misses(rows), columns, coefficients, strict=True):
            v[column] += miss / _number(coefficient)
    return v


def _lifted(problem: ConicProblem, y: list[fmpq]) -> list[fmpq]:
    """Multipliers of the caller's own rows. The vector that exposed a face costs nothing, and
    enough of it brings those of the smaller cone into the whole one."""
    for step in reversed(problem.steps):
        y = _times(sparse.csr_array(step.rows.T), y)
        if step.exposing is not None:
            y = [own + _ENOUGH * _number(u) for own, u in zip(y, step.exposing, strict=True)]
    return y
