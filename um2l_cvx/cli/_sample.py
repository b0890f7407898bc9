"""What a model learns from, once the files are read."""

import hashlib
import inspect
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.types import Array, BoolArray

if TYPE_CHECKING:
    from um2l_cvx._base.tables.preparation import Schema


@dataclass(frozen=True, eq=False)
class Sample:
    X: NDArray[Any]  # rows of features, or comparisons; the next four have an entry for each
    y: NDArray[Any] | None = None
    weights: Array | None = None
    groups: NDArray[Any] | None = None  # a group shares a fold
    subjects: NDArray[Any] | None = None
    listed: dict[str, "Sample"] = field(default_factory=dict)  # comparisons of rows, by their role
    reading: dict[str, Any] = field(default_factory=dict)  # saved, to read later files alike
    feature_names: list[str] | None = None
    encoding: str | None = None  # of the file, if it is text
    lines: list[int] | None = None  # of each comparison, unless each line gave exactly one

    @property
    def arguments(self) -> dict[str, Any]:
        """For ``fit``, ``pose`` and ``score``."""
        arguments = {"X": self.X, "y": self.y, "sample_weight": self.weights}
        arguments["subjects"] = self.subjects
        for role, each in self.listed.items():
            arguments[role] = each.X
            if each.weights is not None:
                names: Any = "anchor,near,far,weight" if role == "triplets" else "a,b,c,d,weight"
                arguments[role] = np.rec.fromarrays([*each.X.T, each.weights], names=names)
        return {name: value for name, value in arguments.items() if value is not None}

    def fit(self, model: Any) -> Any:
        """A model that makes folds of its own is given the groups."""
        grouped = self.groups is not None and "groups" in inspect.signature(model.fit).parameters
        return model.fit(**self.arguments, **({"groups": self.groups} if grouped else {}))

    def part(self, kept: BoolArray) -> "Sample":
        """Some of the rows, and the comparisons that name no other."""
        columns = self.X, self.y, self.weights, self.groups, self.subjects
        parts: list[Any] = [None if each is None else each[kept] for each in columns]
        listed = {role: each.among(kept) for role, each in self.listed.items()}
        return replace(Sample(*parts), listed=listed)

    def among(self, kept: BoolArray) -> "Sample":
        """Of comparisons: those among the rows that are kept, in the new numbers of those."""
        whole = self.part(kept[self.X].all(axis=1))
        return replace(whole, X=(np.cumsum(kept) - 1)[whole.X])

    def in_place(self, values: NDArray[Any]) -> list[Any]:
        return values.tolist()


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Sample):
    """Rows of features, and how they came from a file."""

    schema: "Schema"
    row_names: list[str] | None  # of every row in the file, whether kept or not
    kept: BoolArray  # the file's rows that X holds
    gaps: BoolArray  # by row of X, and by column before its preparation
    unlabeled: Any  # the mark of a row without a class, as y spells it

    def in_place(self, values: NDArray[Any]) -> list[Any]:
        """An entry for each row of the file, so that they line up: None for one left out."""
        entries = iter(values.tolist())
        return [next(entries) if kept else None for kept in self.kept]


def digest(names: list[str]) -> str:
    return hashlib.sha256("\n".join(names).encode()).hexdigest()
