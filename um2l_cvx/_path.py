"""``solve_path``: one problem at many values of an option, each solve starting from the last."""

import copy
from dataclasses import replace
from typing import Any

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import ArrayLike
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
        solutions.append(init := solve(each, solver, init=init, **options))
        if name == "lam" and at + 1 < len(values) and values[at] > 0 and each.is_convex:
            init = _rescaled(init, values[at + 1] / values[at])
    return solutions


def _rescaled(solution: Solution, ratio: float) -> Solution:
    """``replace`` would form the matrices of a factored solution."""
    other, known = copy.copy(solution), solution.certificate
    assert known is not None
    scaled = {key: W * ratio if key in _PROPORTIONAL else W for key, W in known.multipliers.items()}
    vars(other)["certificate"] = replace(known, multipliers=scaled)
    return other
