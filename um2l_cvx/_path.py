"""``solve_path``: one problem at many values of an option, each solve starting from the last."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import FactoredSolution, Solution
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx._solve import solve
from um2l_cvx.problems.problem import Problem, require_problem

_OPTIONS = ("lam", "mu", "C", "gamma", "margin", "epsilon")
_PROPORTIONAL = ("U", "V", "Z")  # witnesses that grow with the weight of their penalty


def solve_path(
    problem: Problem,
    solver: str = "fast",
    *,
    lam: ArrayLike | None = None,
    init: "ArrayLike | Solution | None" = None,
    **options: Any,
) -> list[Solution]:
    """Solve a problem at each value of one option, in the order given.

    Each solve starts from the last one's point and multipliers, and has its own certificate.
    ``problem.replace(lam=value)`` is the problem that a solution belongs to.

    Args:
        problem: Any problem that has the option.
        solver: As in ``solve``.
        lam: The values. Instead of ``lam``, a list may be given for ``mu``, ``C``, ``gamma``,
            ``margin`` or ``epsilon``.
        init: Where the first solve starts.
        options: Those of ``solve``. ``max_time`` and ``max_iter`` apply to each value.
    """
    given = {"lam": lam} | {name: options.pop(name) for name in _OPTIONS if name in options}
    lists = {name: values for name, values in given.items() if values is not None}
    if len(lists) != 1:
        raise InputError(
            f"solve_path needs a list of values for exactly one of {', '.join(_OPTIONS)}, but it "
            f"has {' and '.join(lists) or 'none'}."
        )
    ((name, listed),) = lists.items()
    values = as_floats(listed, name, ndim=1).tolist()
    if not values:
        raise InputError(f"{name} is empty, but a path needs at least one value.")
    if name == "lam" and getattr(require_problem(problem), "penalty", "") is None:
        raise InputError(
            "This problem has no penalty, so lam does nothing. Give it one, or vary mu."
        )
    problems = [require_problem(problem).replace(**{name: value}) for value in values]

    solutions: list[Solution] = []
    for at, each in enumerate(problems):
        if solutions:
            init = _next_start(each, solutions[-2:], values[max(at - 2, 0) : at + 1], name)
        solutions.append(solve(each, solver, init=init, **options))
    return solutions


def _next_start(problem: Problem, last: list[Solution], values: list[float], name: str) -> Solution:
    """The last solution, moved on in the way that it came, and with its witnesses rescaled."""
    start, certificate = last[-1], last[-1].certificate
    if certificate is None or not problem.is_convex or min(values) <= 0:
        return start
    if len(last) == 2 and values[0] != values[1] and not isinstance(start, FactoredSolution):
        step = math.log(values[2] / values[1]) / math.log(values[1] / values[0])
        if 0 < step < 2:
            start = replace(start, x=_extrapolate(problem, last[0].x, start.x, step))
    ratio = values[-1] / values[-2] if name == "lam" else 1.0
    multipliers = {
        key: array * ratio if key in _PROPORTIONAL else array
        for key, array in certificate.multipliers.items()
    }
    return replace(start, certificate=replace(certificate, multipliers=multipliers))


def _extrapolate(problem: Problem, before: Array, now: Array, step: float) -> Array:
    """Metrics move on through their factors, which keeps their rank."""
    if now.ndim == 1:
        return problem.make_feasible(now + step * (now - before))
    ahead = []
    for old, new in zip(*(x.reshape(-1, *x.shape[-2:]) for x in (before, now)), strict=True):
        L, earlier = gram_factor(new), gram_factor(old)
        left, _, right = np.linalg.svd(earlier.T @ L, full_matrices=False)  # turns one to the other
        L = L + step * (L - earlier @ left @ right)
        ahead.append(L @ L.T)
    return problem.make_feasible(np.reshape(ahead, now.shape))
