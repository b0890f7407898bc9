"""Read one array from a caller's multipliers."""

from collections.abc import Mapping

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike


def named_multiplier(
    multipliers: Mapping[str, ArrayLike], name: str, shape: tuple[int, ...]
) -> Array:
    """A private, finite copy of ``multipliers[name]``."""
    if name not in multipliers:
        raise InputError(f"The multipliers need {name!r}, but they hold {list(multipliers)}.")
    values = as_floats(multipliers[name], f"The multiplier {name!r}")
    if values.shape != shape:
        raise InputError(
            f"The multiplier {name!r} must have shape {shape}, but its shape is {values.shape}."
        )
    return values
