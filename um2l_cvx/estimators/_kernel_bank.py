"""The estimators' ``kernels`` option, resolved into plain data that can be saved."""

import math
from collections.abc import Mapping

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_indices, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.problems.kernels.base_kernels import Spec, base_matrices

__all__ = ["BANKS", "Spec", "base_matrices", "resolve"]

BANKS = ("auto", "per_feature", "product", "precomputed", "pairwise")
_PARAMETERS = {"linear": (), "polynomial": ("degree",), "rbf": ("sigma",)}
_WIDTHS = (0.25, 0.5, 1.0, 2.0)  # times the root mean square distance of the rows from their mean


def resolve(kernels: object, Z: Array, names: list[str]) -> list[Spec]:
    """A bank's name, or a list of kernels, with every default filled in for the rows Z."""
    if isinstance(kernels, list | tuple) and kernels:
        return [_spec(entry, Z, names) for entry in kernels]
    bank = as_choice(kernels, "kernels", BANKS, also="a list such as ['linear', 'rbf']")
    if bank == "product":
        return [{"kernel": "distance", "columns": [j]} for j in range(Z.shape[1])]
    if bank == "per_feature":
        return [_spec({"kernel": "rbf", "columns": [j]}, Z, names) for j in range(Z.shape[1])]
    smooth = [{"kernel": "rbf", "sigma": width * _spread(Z)} for width in _WIDTHS]
    return [_spec(entry, Z, names) for entry in ["linear", *smooth]]


def _spread(Z: Array) -> float:
    return math.sqrt(Z.var(axis=0).sum()) or 1.0


def _spec(entry: object, Z: Array, names: list[str]) -> Spec:
    given = dict(entry) if isinstance(entry, Mapping) else {"kernel": entry}
    kind = as_choice(given.get("kernel"), "kernel", _PARAMETERS)
    for key in given:
        as_choice(key, f"option of the {kind} kernel", ("kernel", "columns", *_PARAMETERS[kind]))
    columns = given.get("columns")
    if columns is not None:
        positions = [_position(column, names) for column in np.array(columns, dtype=object).flat]
        size = Z.shape[1]
        columns = as_indices(positions, "columns", size=size, widths=None, counted="columns")
        Z, columns = Z[:, columns], columns.tolist()
    spec: Spec = {"kernel": kind, "columns": columns}
    if kind == "polynomial":
        spec["degree"] = as_count(given.get("degree", 2), "degree")
    if kind == "rbf":
        spec["sigma"] = as_number(given.get("sigma", _spread(Z)), "sigma")
    return spec


def _position(column: object, names: list[str]) -> object:
    if isinstance(column, str) and column not in names:
        raise InputError(f"A kernel asks for the column {column!r}, but X has none of that name.")
    return names.index(column) if isinstance(column, str) else column
