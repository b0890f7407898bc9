"""Objects as JSON trees and plain arrays. Only types named here or in the catalogue are rebuilt."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx import checking
from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Certificate, FactoredSolution, Factors, Solution, Status, Step
from um2l_cvx._catalogue import learners, models, resolve
from um2l_cvx.problems import Loss, Penalty
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe
from um2l_cvx.problems.kernels.stack import Stack
from um2l_cvx.problems.margins.constraints import LinearConstraint
from um2l_cvx.problems.margins.kappa import ClassKappa, Kappa, LocalKappa
from um2l_cvx.problems.penalties.data_terms import WeightedTrace
from um2l_cvx.problems.problem import Problem

# These names are in users' files: add to them, and never rename one.
RECORDS: dict[str, Any] = {
    "Solution": Solution,
    "FactoredSolution": FactoredSolution,
    "Factors": Factors,
    "Certificate": Certificate,
    "Step": Step,
    "Comparison": checking.Comparison,
    "CrossCheck": checking.CrossCheck,
    "Verdict": checking.Verdict,
    "Track": checking.Track,
    "Proof": checking.Proof,
    "Kappa": Kappa,
    "ClassKappa": ClassKappa,
    "LocalKappa": LocalKappa,
    "WeightedTrace": WeightedTrace,
    "LinearConstraint": LinearConstraint,
    "KernelRecipe": KernelRecipe,
}
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def _generator(state: Any, *, legacy: bool = False) -> np.random.Generator | np.random.RandomState:
    bits = getattr(np.random, as_choice(state["bit_generator"], "generator", _BIT_GENERATORS))()
    if legacy:
        (found := np.random.RandomState(bits)).set_state(state)
        return found
    bits.state = state
    return np.random.Generator(bits)


#: From their decoded fields, the values that are neither records nor models.
_BUILDERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "dict": dict,
    "mapping": lambda fields: dict(zip(fields["keys"], fields["values"], strict=True)),
    "objects": lambda fields: np.fromiter(fields["items"], dtype=object).reshape(fields["shape"]),
    "RandomState": lambda fields: _generator(fields, legacy=True),
    "Generator": _generator,
}
#: Names that the format itself uses, so that no model may.
_RESERVED = {"Status", "float", "tuple", "array", *_BUILDERS, *RECORDS}


def _problems() -> dict[str, type[Problem]]:
    return {row.saved_name: row.problem for row in models()}


def _estimator(name: str) -> Any:
    """The class saved under this name, if there is one."""
    found = (row.estimators[name] for row in learners() if name in row.estimators)
    return resolve(next(found, None))


class Encoder:
    """``encode`` returns JSON data, in which each array is a position in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._positions: dict[object, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Status):
            return {"type": "Status", "value": value.value}
        if isinstance(value, Stack):
            value = value.source
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple | range):
            return {"type": "tuple", "value": self.encode(list(value))}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"type": "dict", "value": self._fields(value)}
        if isinstance(value, Mapping):  # such as a sum of penalties with a WeightedTrace
            lists = {"keys": list(value), "values": list(value.values())}
            return {"type": "mapping", "value": self._fields(lists)}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        saved_names = {kind: name for name, kind in _problems().items()}
        name = saved_names.get(type(value), type(value).__name__)
        return {"type": name, "value": self._fields(_parts(value, name))}

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _array(self, array: NDArray[Any]) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            items = {"shape": array.shape, "items": array.ravel().tolist()}
            return {"type": "objects", "value": self._fields(items)}
        digest = hashlib.sha256(array.tobytes()).digest()  # the same data are stored once
        at = self._positions.setdefault((array.dtype.str, array.shape, digest), len(self.arrays))
        if at == len(self.arrays):
            self.arrays.append(array)
        return {"type": "array", "value": at}


def _parts(value: Any, name: str) -> dict[str, Any]:
    is_model = type(value) in (_problems().get(name), _estimator(name))
    if is_model and name in _RESERVED:
        raise InputError(f"Saved files use the name {name!r} already. Give the model another.")
    if is_model and isinstance(value, Problem):
        return value.stored_arguments()
    if type(value) is RECORDS.get(name):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if is_model:
        return {
            "params": value.get_params(deep=False),
            "fitted": {
                key: vars(value)[key] for key in value.saved_attributes if key in vars(value)
            },
            "output": getattr(value, "_sklearn_output_config", {}).get("transform"),
        } | ({"reading": value.reading_} if hasattr(value, "reading_") else {})
    if type(value) is np.random.RandomState:
        return dict(value.get_state(legacy=False))
    if type(value) is np.random.Generator:
        return dict(value.bit_generator.state)
    raise InputError(f"Cannot save a {name}. {_why_not(value)}")


def _why_not(value: object) -> str:
    if isinstance(value, Loss | Penalty):
        return (
            "A loss or penalty of your own is code, and saved files hold none. Save the Solution, "
            "and state the problem again in your program; or use pickle."
        )
    if any(kind.__module__.startswith("um2l_cvx.compat") for kind in type(value).__mro__):
        return "It is from um2l_cvx.compat: once it is fitted, save its estimator_; or use pickle."
    return (
        "save takes this package's own estimators, problems, solutions and proofs, which may hold "
        "arrays, numbers and text. register_model adds a model of your own."
    )


class Refused(InputError):
    """The file is whole, but this release cannot open it. The message follows its path."""


class Decoder:
    """The inverse of ``Encoder``; ``array`` fetches an array by its position."""

    def __init__(self, array: Callable[[int], NDArray[Any]]) -> None:
        self._simple: dict[str, Callable[[Any], Any]] = {
            "array": array,
            "float": float,
            "Status": Status,
            "tuple": lambda items: tuple(self.decode(items)),
        }
        self._stacks: dict[tuple[str, str], Stack] = {}  # kernels that a problem holds

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        name, value = node["type"], node["value"]
        if name in self._simple:
            return self._simple[name](value)
        if name in _problems():
            return self._problem(name, value)
        return _build(name, {key: self.decode(item) for key, item in value.items()})

    def _problem(self, name: str, nodes: dict[str, Any]) -> Problem:
        """The problems of a model's classes share their kernels again."""
        known = {key: self._stacks.get((key, str(node))) for key, node in nodes.items()}
        fields = {k: self.decode(nodes[k]) if held is None else held for k, held in known.items()}
        problem = _build(name, fields)
        if isinstance(stack := getattr(problem, "stack", None), Stack) and stack.name in nodes:
            self._stacks[stack.name, str(nodes[stack.name])] = stack
        return problem


def _build(name: str, fields: dict[str, Any]) -> Any:
    if name in _BUILDERS:
        return _BUILDERS[name](fields)
    if name in RECORDS:
        return RECORDS[name](**fields)
    if problem := _problems().get(name):
        return problem.from_arguments(fields)
    if estimator := _estimator(name):
        model = getattr(estimator, "textbook", estimator)(**fields["params"])
        vars(model).update(
            {k: v for k, v in fields["fitted"].items() if k in model.saved_attributes}
        )
        if "reading" in fields:  # how the command line turned a file into the model's input
            model.reading_ = fields["reading"]
        return model.set_output(transform=fields["output"]) if fields["output"] else model
    raise Refused(
        f"holds the unknown type {name!r}. Upgrade um2l-cvx to open it. If the model is your own, "
        "call register_model first."
    )
