"""EasyMKL: kernel weights from the two classes' nearest points (Aiolli and Donini, 2015)."""

import math
from functools import cached_property

import numpy as np

from um2l_cvx._base.checks import as_labels, as_number, frozen, named_multiplier
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx.problems.kernels.products import NEGLIGIBLE, Kernels, half_form, ridge
from um2l_cvx.problems.kernels.stack import StackProblem, as_kernels
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import Ball

#: Whole multiples of this add without rounding, as long as their sum is below 2.
_PLACE = 2.0**-52


class EasyMKLProblem(StackProblem):
    """Minimise (1 - lam) beta' K beta + lam |gamma|², where beta = y gamma and K = sum_k K_k.

    The candidate gamma is not negative, and sums to 1 within each class. So it picks a point in
    each class's convex hull, and beta' K beta is their squared distance. ``weights`` turns it into
    the weights of the kernels.

    Args:
        kernels: m PSD matrices, each n x n, as in ``GMKLProblem``.
        y: Labels of two classes. They are kept as -1, and +1 for the one that sorts last.
        lam: In [0, 1]. At 0 the points are the hulls' nearest, and at 1 their centroids.

    ``dual_bound`` takes ``{"beta": beta}``, any n numbers. With Q = (1 - lam) K + lam I, it is the
    squared margin by which Q beta separates the classes, over beta' Q beta.

    Solvers may use ``total``, which is K.
    """

    feasible_set = "a vector that is not negative, and that sums to 1 within each class"
    _scratch = 4

    def __init__(self, kernels: ArrayLike, y: ArrayLike, *, lam: float = 0.1) -> None:
        self.stack = as_kernels(kernels)
        self.kernels = self.stack.matrices
        classes, codes = as_labels(y, self.kernels.shape[1])
        if len(classes) != 2:
            raise InputError(
                f"EasyMKL separates two classes, but y has {len(classes)}. "
                "EasyMKLClassifier takes more."
            )
        self.y = 2.0 * codes - 1
        self.lam = as_number(lam, "lam", closed=True, high=math.nextafter(1, 2))
        self.total = self.kernels.sum(axis=0)
        self._sides = self.y > 0, self.y < 0
        self._products = Kernels.of(self.kernels, self.stack.ridge)

    def weights(self, gamma: ArrayLike) -> Array:
        """Each kernel's share of the squared distance; equal shares if that distance is zero."""
        beta = self.y * self.repair(gamma)
        least, most = half_form(beta, self._products.quick(beta))
        shares = (least + most) if least.any() else np.ones(len(least))
        return shares / shares.sum()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.y.shape

    @cached_property
    def zero_scale(self) -> float:
        """The rows' mean squared distance from their mean; their size, if they are all alike."""
        size = float(np.diag(self.total).mean())
        return max(size - float(self.total.mean()), 0.0) or size

    def costless_points(self, x: Array | None) -> list[Array]:
        """Without lam, the optimum is zero if the hulls meet."""
        return [] if self.lam or x is None else [x]

    def start(self) -> Array:
        return self.make_feasible(np.ones(self.shape))

    def violation(self, x: Array) -> float:
        sums = (abs(float(x[side].sum()) - 1) for side in self._sides)
        return max(float(np.maximum(-x, 0).sum()), *sums)

    def make_feasible(self, x: Array) -> Array:
        """Both sums become exactly 1."""
        gamma = np.maximum(x, 0)
        for side in self._sides:
            part = gamma[side] if gamma[side].any() else np.ones(side.sum())
            part = np.rint(part / part.sum() / _PLACE) * _PLACE
            part[part.argmax()] += 1 - part.sum()
            gamma[side] = part
        return gamma

    def _product(self, beta: Array, sharp: bool) -> Ball:
        """Q beta."""
        f = self._products.product(np.ones(len(self.kernels)), self.total, beta, sharp)
        return f * Ball.rounded(1 - self.lam) + Ball(beta) * self.lam

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        for sharp in False, True:
            least, most = map(float, half_form(self.y * x, self._product(self.y * x, sharp)))
            if most - least <= NEGLIGIBLE * most:
                break
        return Score.between(2 * least, 2 * most)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """For any feasible b, b' Q beta is at least the margin. Cauchy-Schwarz does the rest."""
        beta = named_multiplier(multipliers, "beta", self.shape) if multipliers else 0 * self.y
        if not 1e-60 < np.abs(beta).max() < 1e60:
            return 0.0, {"beta": frozen(np.zeros(self.shape))}
        for sharp in False, True:
            f = self._product(beta, sharp)
            margin = sum(float((f * self.y).low[side].min()) for side in self._sides)
            if f.radius.max() <= NEGLIGIBLE * abs(margin):
                break
        most = 2 * float(half_form(beta, f)[1])
        value = Ball.rounded(margin * (margin / most), 4).low if margin > 0 < most else 0.0
        return value, {"beta": frozen(beta)}

    def obstacles(self) -> tuple[str, ...]:
        if ridge(len(self.y)) * np.diag(self.total).max() <= 1e-8 * self.lam:
            return ()
        return (
            f"Beside kernel entries of this size, lam={self.lam:g} is near rounding error. Raise "
            "it, or centre and scale the data behind the kernels.",
        )
