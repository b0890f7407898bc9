"""The losses of a comparison's shortfall, one family a file."""

import math
from collections.abc import Callable

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.problems.losses.base import Loss
from um2l_cvx.problems.losses.hinge import Hinge
from um2l_cvx.problems.losses.logistic import Logistic

LOSSES: dict[str, Loss] = {
    "hinge": Hinge(q=0.0, cap=1.0),
    "squared_hinge": Hinge(q=0.5, cap=math.inf),
    "smooth_hinge": Hinge(q=1.0, cap=1.0),
    "logistic": Logistic(),
}


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        if not loss.cap > 0:
            raise InputError(f"The cap of {loss!r} must be positive, but it is {loss.cap!r}.")
        _require_entrywise(loss, loss.value, np.array([-1.0, 0.5, 2.0]))
        _require_entrywise(loss, loss.conjugate, min(loss.cap, 1) * np.array([0.2, 0.3, 0.5]))
        return loss
    return LOSSES[as_choice(loss, "loss", LOSSES, also="or an instance of um.Loss")]


def _require_entrywise(loss: Loss, method: Callable[[Array], Array], probe: Array) -> None:
    """The fit adds up whatever it is given, so it would certify another objective."""
    whole, part = method(probe.copy()), method(probe[1:].copy())
    shapes = np.shape(whole), np.shape(part)
    if shapes != ((3,), (2,)) or not np.allclose(whole[1:], part, atol=0, equal_nan=True):
        raise InputError(
            f"A loss acts entry by entry, but the {method.__name__} of {loss!r} does not: it must "
            f"return one number for each entry, which depends on that entry alone. For "
            f"{probe.tolist()} it returns {whole}, and for the last two {part}."
        )
