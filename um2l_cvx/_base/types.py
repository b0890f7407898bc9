"""Type names shared by the whole package."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]


class Dense(Protocol):
    """An array, a data frame, a series or a tensor."""

    def __array__(self) -> NDArray[Any]: ...


class Sparse(Protocol):
    def toarray(self) -> NDArray[Any]: ...


#: Whatever a caller may pass for an array.
ArrayLike: TypeAlias = Dense | Sparse | Sequence[Any] | float

#: A dual point, as named arrays. Each problem's ``dual_bound`` documents its names.
Multipliers: TypeAlias = Mapping[str, NDArray[Any]]

#: What the penalty of one metric needs, beyond the comparisons' multipliers, to show its bound.
Witness: TypeAlias = Mapping[str, Array]

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
