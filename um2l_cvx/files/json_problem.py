"""A problem, or its constraints, from a JSON description."""

import inspect
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._catalogue import models
from um2l_cvx.files._export_arguments import rebuilt
from um2l_cvx.files.disk import PathLike, read_text
from um2l_cvx.problems.margins.constraints import LinearConstraint, as_constraints
from um2l_cvx.problems.problem import Problem

_FORM = '{"problem": "LMNNProblem", "args": {...}}'
_CONSTRAINTS = '[{"A": [[1, 0], [0, 0]], "lower": null, "upper": 2}, ...]'


def read_problem(path: PathLike) -> Problem:
    """JSON holds ``problem``, a class name; ``args``, its keywords; and optionally ``fix``."""
    case = _read_json(path, " If this is a table, put the name of a model before it.")
    if not (isinstance(case, dict) and "problem" in case and isinstance(case.get("args"), dict)):
        raise InputError(f"{path} does not describe a problem. The form is {_FORM}.")
    with _naming(path):
        return described(case)


def read_constraints(path: PathLike, d: int) -> tuple[LinearConstraint, ...]:
    """JSON holds one constraint on a metric of d columns, or a list of them."""
    found = _read_json(path, f" The form is {_CONSTRAINTS}.")
    if not isinstance(found, list | dict):
        raise InputError(f"{path} does not describe constraints. The form is {_CONSTRAINTS}.")
    with _naming(path):
        return as_constraints(found, d)


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def _read_json(path: PathLike, advice: str) -> Any:
    """``advice`` is for a file that does not even begin like JSON."""
    try:
        return json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        hint = "" if error.doc.lstrip().startswith("{") else advice
        raise InputError(f"{place}: not valid JSON ({error.msg}).{hint}") from error
    except (KeyError, RecursionError) as error:
        fault = f"the key {error} is repeated" if isinstance(error, KeyError) else "nested too deep"
        raise InputError(f"{path}: {fault}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def described(case: dict[str, Any]) -> Problem:
    for key in case:
        if key != "fix" and key.strip().lower() in ("fix", "fixed"):
            raise InputError(f'the key {key!r} must be spelt "fix".')
    public = {row.saved_name: row.problem for row in models() if row.name}
    kind: Any = public[as_choice(case["problem"], "problem", public)]
    labelled = hasattr(kind, "from_labels") and "y" in case["args"]
    arguments = {name: rebuilt(value) for name, value in case["args"].items()}
    problem = _call(kind.from_labels if labelled else kind, arguments, "args")
    if case.get("fix") is None:
        return problem
    if not hasattr(problem, "fix") or not isinstance(case["fix"], dict):
        raise InputError('"fix" must be {"near": [...], "far": [...]}, and needs a UM2LProblem.')
    return _call(problem.fix, case["fix"], "fix")


def _call(function: Any, arguments: dict[str, Any], key: str) -> Any:
    signature = inspect.signature(function)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        allowed = ", ".join(signature.parameters)
        raise InputError(f'in "{key}", {error}. Allowed: {allowed}.') from error
    return function(**arguments)
