"""Projection on the simplex, and accelerated descent by projected gradient steps."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from um2l_cvx._base.types import Array


def project_rows(V: Array) -> Array:
    """Each row, lowered by the level at which its positive part sums to 1."""
    V = V - V.max(axis=1, keepdims=True)
    levels = (np.cumsum(-np.sort(-V, axis=1), axis=1) - 1) / np.arange(1, V.shape[1] + 1)
    return np.maximum(V - levels.max(axis=1, keepdims=True), 0)


def accelerated(
    step: Callable[[Array], Array], x: Array, metric: Array | float = 1.0
) -> Iterator[Array]:
    """Nesterov's iterates for a ``step`` that is a gradient step in this diagonal metric. They
    restart whenever the momentum points uphill."""
    ahead, t = x, 1.0
    while True:
        moved = step(ahead)
        change = moved - x
        last = 1.0 if np.vdot(metric * (ahead - moved), change) > 0 else t
        x, t = moved, (1 + math.sqrt(1 + 4 * last**2)) / 2
        ahead = x + (last - 1) / t * change
        yield x
