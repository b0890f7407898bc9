"""Base kernels between the rows of X and those of Y, and recipes that describe them as data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_count, as_floats, as_number, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._base.workers import Alarm, announce
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.problems.cone import MetricCone
from um2l_cvx.problems.problem import FEASIBILITY_TOL


def _tables(X: ArrayLike, Y: ArrayLike | None, matrices: int = 1) -> tuple[Array, Array]:
    """The rows, if there is room for so many matrices between them; 0 means one a column."""
    left = as_points(X)
    right = left if Y is None else as_points(Y, "Y")
    if left.shape[1] != right.shape[1]:
        raise InputError(
            f"X has {left.shape[1]} columns but Y has {right.shape[1]}. They need the same columns."
        )
    require_memory(
        8 * len(left) * len(right) * (matrices or left.shape[1]),
        f"Comparing {len(left):,} rows with {len(right):,}",
        "Use fewer rows.",
    )
    return left, right


def linear_kernel(X: ArrayLike, Y: ArrayLike | None = None) -> Array:
    """x.y for each row x of X and y of Y."""
    left, right = _tables(X, Y)
    return left @ right.T


def polynomial_kernel(
    X: ArrayLike, Y: ArrayLike | None = None, *, degree: int = 2, c: float = 1.0
) -> Array:
    """(x.y + c) to the power ``degree``, for c >= 0."""
    power, constant = as_count(degree, "degree"), as_number(c, "c", closed=True)
    left, right = _tables(X, Y, 2)
    return raised(left @ right.T + constant, power)


def raised(products: Array, power: int) -> Array:
    with np.errstate(over="ignore"):
        K = products**power
    if not np.isfinite(K).all():
        raise InputError(f"The kernel of degree {power} overflows. Rescale X or lower the degree.")
    return K


def rbf_kernel(
    X: ArrayLike, Y: ArrayLike | None = None, *, sigma: float = 1.0, metric: ArrayLike | None = None
) -> Array:
    """exp(-d_M(x, y) / (2 sigma²)), where M is the PSD ``metric``, or else the identity."""
    left, right = _tables(X, Y, 2)
    width = as_number(sigma, "sigma")
    if metric is not None:
        L = _metric_factor(metric, right)
        left, right = (left - right[0]) @ L, (right - right[0]) @ L
    return bell(squared_distances(left, right), width)


def squared_distances(left: Array, right: Array) -> Array:
    """From differences, which lose no digits however far the rows are from the origin."""
    from scipy.spatial.distance import cdist  # slow to import

    return cdist(left, right, "sqeuclidean")


def bell(distances: Array, sigma: float) -> Array:
    with np.errstate(over="ignore"):
        exponent = distances / -sigma
        exponent /= 2 * sigma
    return np.exp(exponent, out=exponent)


def _metric_factor(metric: ArrayLike, points: Array) -> Array:
    M, d = as_floats(metric, "metric"), points.shape[1]
    if M.shape not in ((d, d), (1, d, d)):
        raise InputError(f"metric must be {d} x {d}, but its shape is {M.shape}.")
    M = M.reshape(d, d)
    cone = MetricCone(points)
    if cone.infeasibility(M) > FEASIBILITY_TOL:
        raise InputError(
            "metric is asymmetric or indefinite, but it must be positive semidefinite. "
            "For components L, pass L.T @ L."
        )
    return gram_factor(cone.repair(M))


def feature_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Array:
    """(x_k - y_k)² for each feature k, with shape (features, rows of X, rows of Y)."""
    left, right = _tables(X, Y, 0)
    differences = np.subtract(left.T[:, :, None], right.T[:, None, :], order="C")
    return np.square(differences, out=differences)


#: ``kernel``, ``columns`` (None for all), and the kernel's own parameter.
Spec: TypeAlias = dict[str, Any]

_TILE = 256  # rows and columns of a part that stays in cache


def base_matrices(specs: list[Spec], rows: Array, known: Array) -> Array:
    """(m, rows, known). Inner products are averaged over the columns, to keep their size near 1."""
    matrices = np.empty((len(specs), len(rows), len(known)))
    for k, matrix in enumerate(_each_matrix(specs, rows, known)):
        matrices[k] = matrix
    return matrices


def _each_matrix(specs: list[Spec], rows: Array, known: Array) -> Iterator[Array]:
    """Kernels that follow each other on the same columns share their distances."""
    distances = np.zeros(0)
    measured: object = ()
    for spec in specs:
        columns = slice(None) if spec["columns"] is None else spec["columns"]
        left, right = rows[:, columns], known[:, columns]
        root = math.sqrt(left.shape[1])
        if spec["kernel"] == "linear":
            yield (left / root) @ (right / root).T
        elif spec["kernel"] == "polynomial":
            yield raised((left / root) @ (right / root).T + 1, spec["degree"])
        else:
            if measured != spec["columns"]:
                distances, measured = squared_distances(left, right), spec["columns"]
            yield bell(distances, spec["sigma"]) if spec["kernel"] == "rbf" else distances


@dataclass(frozen=True, eq=False)
class KernelRecipe:
    """The matrices of ``specs`` among ``rows``, which need no test of their eigenvalues.

    Each formula is PSD in exact arithmetic, or is a squared distance. Distances come from
    differences, so nothing cancels: an entry errs by a few ``roundings``, relative to the root
    of its two diagonal entries, and the bounds cover a ridge that is larger by as much.
    """

    specs: list[Spec]
    rows: Array

    def __post_init__(self) -> None:
        frozen(self.rows)

    @property
    def name(self) -> str:
        """Of the problems' argument that these matrices can be."""
        kinds = {spec["kernel"] == "distance" for spec in self.specs}
        if len(kinds) != 1:
            raise InputError("A recipe must hold either kernels or distances.")
        return "distances" if kinds.pop() else "kernels"

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.specs), len(self.rows), len(self.rows)

    @property
    def roundings(self) -> float:
        """Of a typical entry: those of a sum over the columns, which a power multiplies."""
        degree = max(spec.get("degree", 1) for spec in self.specs)
        return degree * math.sqrt(self.rows.shape[1] + 8)

    def build(self) -> Array:
        """Exactly symmetric matrices."""
        (m, n, _), alarm = self.shape, Alarm()
        what = f"{m} kernels on {n:,} rows"
        require_memory(8 * m * n * n, f"Building {what}", "Use fewer rows or kernels.")
        matrices = np.empty(self.shape)
        for i in range(0, n, _TILE):
            announce(f"building the kernels ({(i / n) ** 2:.0%})")
            for j in range(0, i + 1, _TILE):
                if j + i and alarm.rings():
                    raise InputError(
                        f"max_time ran out with {(i * i + 2 * j * _TILE) / n**2:.0%} of {what} "
                        "built, so no problem could be posed. Raise it, or use fewer of either."
                    )
                down, across = slice(i, i + _TILE), slice(j, j + _TILE)
                tiles = _each_matrix(self.specs, self.rows[down], self.rows[across])
                for matrix, tile in zip(matrices, tiles, strict=True):
                    matrix[down, across] = part = np.minimum(tile, tile.T) if i == j else tile
                    matrix[across, down] = part.T
        return matrices
