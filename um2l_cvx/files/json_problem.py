"""A problem's arguments as plain data and as JSON, and a problem or its constraints read back."""

import dataclasses
import inspect
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._catalogue import models
from um2l_cvx.files.disk import MAX_TEXT_BYTES, PathLike, read_text, refuse_above
from um2l_cvx.problems import (
    ClassKappa,
    Kappa,
    LinearConstraint,
    LMNNProblem,
    LocalKappa,
    Problem,
    UM2LProblem,
    WeightedTrace,
)
from um2l_cvx.problems.margins.constraints import as_constraints

#: The objects among the arguments. Each is written as its fields, and its name under "type".
_RECORDS = {kind.__name__: kind for kind in (Kappa, ClassKappa, LocalKappa, WeightedTrace)}
_SUM = "Sum"  # of penalties that are not all names, which JSON cannot use as keys
_LEAST_BYTES = 2  # of a number in JSON, with its comma
_FORM = '{"problem": "LMNNProblem", "args": {...}}'
_CONSTRAINTS = '[{"A": [[1, 0], [0, 0]], "lower": null, "upper": 2}, ...]'


def describe(problem: Problem) -> dict[str, Any]:
    """The form of a JSON problem, with arrays in the place of nested lists."""
    name = next(
        (row.saved_name for row in models() if row.name and row.problem is type(problem)), ""
    )
    if not name:
        raise InputError(
            f"The arguments of a {type(problem).__name__} cannot be exported, since it is not a "
            "named model. Export its conic program, or add a model of your own by register_model."
        )
    arguments, case = dict(problem.arguments()), {}
    if isinstance(problem, UM2LProblem):
        fix = {side: arguments.pop(side) for side in ("near", "far")}
        case = {"fix": fix} if any(each is not None for each in fix.values()) else {}
    if isinstance(problem, LMNNProblem) and len(arguments.get("targets", ())) == len(problem.X):
        # n pairs could pass for a table of two targets a row, unless a row names its own number.
        arguments["targets"] = np.roll(problem.targets, problem.targets[0, 0], axis=0)
    plain = {key: _plain(value, key) for key, value in arguments.items()}
    return {"problem": name, "args": plain, **case}


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(name, str) for name in value):
            return {name: _plain(item, key) for name, item in value.items()}
        return _plain({"type": _SUM, "terms": [*value], "weights": [*value.values()]}, key)
    if isinstance(value, LinearConstraint):
        limits = {"lower": value.lower, "upper": value.upper}
        return {"A": value.A} | {name: at for name, at in limits.items() if math.isfinite(at)}
    if type(value) is ClassKappa:  # its labels may be of any type, and only their order matters
        return {"type": "ClassKappa", "y": value.weights.argmax(axis=1)}
    if type(value) in _RECORDS.values():
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    raise InputError(
        f"The problem's {key} holds a {type(value).__name__}, which is Python code and not data. "
        "Export the conic program, as .dat-s or .cbf."
    )


def _rebuilt(value: Any) -> Any:
    """An argument as it was read, with the objects in it made again."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [_rebuilt(item) for item in value]
    if not (isinstance(value, dict) and "type" in value):
        return value
    name, fields = value["type"], {key: item for key, item in value.items() if key != "type"}
    try:
        if name == _SUM:
            return dict(zip(_rebuilt(fields["terms"]), fields["weights"], strict=True))
        return _RECORDS[name](**fields)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"the type {name!r} is unknown, or its fields {list(fields)} are not the right ones. "
            f"The types are {', '.join(_RECORDS)} and {_SUM}."
        ) from error


def leaves(tree: Any) -> Iterator[Any]:
    """Everything in nested lists and dictionaries that is neither."""
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def json_text(problem: Problem, path: PathLike) -> str:
    """A text that is too long to read back is refused."""
    case, what = describe(problem), f"What is to be exported as {path}"
    refuse_above(_LEAST_BYTES * sum(map(np.size, leaves(case))), MAX_TEXT_BYTES, what)
    text = json.dumps(case, default=np.ndarray.tolist, allow_nan=False, separators=(",", ":"))
    refuse_above(len(text) + 1, MAX_TEXT_BYTES, what)
    return text


def read_problem(path: PathLike) -> Problem:
    """JSON holds ``problem``, a class name; ``args``, its keywords; and optionally ``fix``."""
    case = _read_json(path, " If this is a table, put the name of a model before it.")
    if not (isinstance(case, dict) and "problem" in case and isinstance(case.get("args"), dict)):
        raise InputError(f"{path} does not describe a problem. The form is {_FORM}.")
    with naming(path):
        return described(case)


def read_constraints(path: PathLike, d: int) -> tuple[LinearConstraint, ...]:
    """JSON holds one constraint on a metric of d columns, or a list of them."""
    found = _read_json(path, f" The form is {_CONSTRAINTS}.")
    if not isinstance(found, list | dict):
        raise InputError(f"{path} does not describe constraints. The form is {_CONSTRAINTS}.")
    with naming(path):
        return as_constraints(found, d)


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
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
    arguments = {name: _rebuilt(value) for name, value in case["args"].items()}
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
