"""What a model learns from, once the files are read."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.types import Array, BoolArray

_FIELDS = [("anchor", int), ("near", int), ("far", int), ("weight", float)]


@dataclass(frozen=True, eq=False)
class Comparisons:
    rows: NDArray[Any]  # whole numbers from 0, or text where the file names its objects
    weights: Array | None  # one a row, if the file has counts or votes
    lines: list[int] | None = None  # where each came from, unless each line gave exactly one
    groups: NDArray[Any] | None = None
    encoding: str | None = None
    header: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    X: NDArray[Any]  # rows of features; for a map, the comparisons
    y: NDArray[Any] | None = None
    weights: Array | None = None  # one for each row of X
    groups: NDArray[Any] | None = None  # one for each row of X; a group shares a fold
    listed: dict[str, Comparisons] = field(default_factory=dict)  # of those rows, by their role

    @property
    def arguments(self) -> dict[str, Any]:
        """For ``fit`` and ``pose``."""
        weighted = {} if self.weights is None else {"sample_weight": self.weights}
        arguments = {"X": self.X, "y": self.y, **weighted}
        for role, found in self.listed.items():
            arguments |= _counted(role, found)
        return arguments

    def fit(self, model: Any) -> Any:
        """A model that makes folds of its own is given the groups."""
        grouped = self.groups is not None and "groups" in inspect.signature(model.fit).parameters
        return model.fit(**self.arguments, **({"groups": self.groups} if grouped else {}))

    def rows(self, kept: BoolArray) -> "Sample":
        """Some of the rows, and the comparisons that name no other."""
        y, weights, groups = (
            None if each is None else each[kept] for each in (self.y, self.weights, self.groups)
        )
        listed = {role: among(found, kept) for role, found in self.listed.items()}
        return Sample(self.X[kept], y, weights, groups, listed)


def some(found: Comparisons, which: BoolArray) -> Comparisons:
    return Comparisons(found.rows[which], None if found.weights is None else found.weights[which])


def among(found: Comparisons, kept: BoolArray) -> Comparisons:
    """The comparisons among the rows that are kept, in the new numbers of those."""
    whole = some(found, kept[found.rows].all(axis=1))
    return replace(whole, rows=(np.cumsum(kept) - 1)[whole.rows])


def _counted(role: str, found: Comparisons) -> dict[str, Any]:
    if found.weights is None:
        return {role: found.rows}
    if role == "quadruplets":
        return {role: found.rows, "weights": found.weights}
    return {role: np.rec.fromarrays([*found.rows.T, found.weights], dtype=_FIELDS)}
