"""The operators kappa, which turn a pair's K distances into one."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import softmax

from um2l_cvx._base.checks import as_choice, as_floats, as_labels, as_number, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.problems.margins.comparisons import Side

OPERATORS = ("min", "max", "sum")


@dataclass(frozen=True, kw_only=True)
class Kappa:
    """One of ``"min"``, ``"max"`` and ``"sum"`` over the K distances, for each side."""

    near: str
    far: str

    def __post_init__(self) -> None:
        as_choice(self.near, "near operator", OPERATORS)
        as_choice(self.far, "far operator", OPERATORS)


@dataclass(frozen=True, eq=False)
class ClassKappa:
    """mmLMNN: a pair is measured by the metric of its second point's class, in sorted order."""

    y: NDArray[Any]

    def __post_init__(self) -> None:
        classes, codes = as_labels(self.y, None)
        object.__setattr__(self, "y", frozen(classes[codes]))

    @property
    def weights(self) -> Array:
        """The (n, K) class indicators."""
        classes, codes = as_labels(self.y, None)
        return np.eye(len(classes))[codes]


@dataclass(frozen=True, eq=False)
class LocalKappa:
    """A pair is measured by sum_k weights[j, k] d_k, where j is its second point."""

    weights: Array

    def __post_init__(self) -> None:
        weights = as_floats(self.weights, "weights", ndim=2)
        if weights.size == 0 or (weights < 0).any():
            place = np.argwhere(weights < 0)[:1].ravel().tolist()
            fault = f"weights{place} is negative" if place else "there are none"
            raise InputError(f"LocalKappa needs non-negative (n, K) weights, but {fault}.")
        object.__setattr__(self, "weights", frozen(weights))

    @classmethod
    def rbf(cls, X: ArrayLike, centers: ArrayLike, *, sigma: float | None = None) -> "LocalKappa":
        """Weights proportional to exp(-‖x - c_k‖² / (2 sigma²)), summing to 1 at each point.

        ``sigma`` defaults to the root mean square distance of the points to their nearest centre.
        """
        points = as_points(X)
        middles = as_points(centers, "centers", d=points.shape[1])
        squared = cdist(points, middles, "sqeuclidean")
        typical = squared.min(axis=1).mean() or 1.0
        variance = typical if sigma is None else as_number(sigma, "sigma") ** 2
        return cls(softmax(-squared / (2 * variance), axis=1))


AnyKappa: TypeAlias = Kappa | ClassKappa | LocalKappa

NAMED_KAPPAS = {
    "ads": Kappa(near="min", far="min"),
    "ovs": Kappa(near="min", far="max"),
    "rgs": Kappa(near="max", far="min"),
    "acs": Kappa(near="sum", far="sum"),
}


def as_kappa(kappa: str | AnyKappa, n_points: int) -> AnyKappa:
    if isinstance(kappa, ClassKappa | LocalKappa) and len(kappa.weights) != n_points:
        rows = len(kappa.weights)
        raise InputError(f"{type(kappa).__name__} has {rows} rows, but X has {n_points}.")
    if isinstance(kappa, Kappa | ClassKappa | LocalKappa):
        return kappa
    also = "Kappa(near=..., far=...), ClassKappa(y), LocalKappa(weights)"
    return NAMED_KAPPAS[as_choice(kappa, "kappa", NAMED_KAPPAS, also=also)]


def make_side(kappa: AnyKappa, side: str, pair: IntArray, second: IntArray, K: int) -> Side:
    """The ``"near"`` or ``"far"`` side of triplets whose pairs end at the points ``second``."""
    if isinstance(kappa, ClassKappa):
        return Side(pair, metric=kappa.weights.argmax(axis=1)[second])
    if isinstance(kappa, LocalKappa):
        return Side(pair, weights=kappa.weights[second])
    if K == 1:
        return Side(pair, metric=np.zeros(len(pair), dtype=np.int64))
    if getattr(kappa, side) == "sum":
        return Side(pair, weights=np.broadcast_to(1.0, (len(pair), K)))
    return Side(pair, extreme=getattr(kappa, side))
