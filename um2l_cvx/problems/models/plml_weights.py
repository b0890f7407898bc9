"""PLML's first problem: each row's weights on the anchors (Wang, Woznica and Kalousis, 2012)."""

import math
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from um2l_cvx._base.checks import as_amounts, as_number, as_pairs, as_points, named_multiplier
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import blocks, project_rows
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import Ball, gamma

#: Multiples of this add up without rounding while their sum is below 2.
_GRAIN = 2.0**-52
_LARGEST_MULTIPLIER = 1e70  # so that no product overflows
_CACHED = 2**14  # entries of X that are compared with every anchor before the next


class PLMLWeightsProblem(Problem):
    """min sum ‖r_i‖² + locality sum W_ik ‖x_i - u_k‖² + smoothness sum s_ij ‖W_i - W_j‖².

    ``x`` is W, (n, K), whose rows are not negative and sum to 1. So r_i = sum_k W_ik (x_i - u_k) is
    row i of X - W U, in a form that does not depend on the origin. The last sum is over the links,
    and is tr(W' L W) for their Laplacian L.

    Args:
        X: The points, (n, d).
        anchors: U, (K, d), such as the centres that k-means finds.
        links: Pairs of row numbers whose weights should be alike. Each counts as often as listed.
        similarities: s, a number >= 0 for each link; 1 by default.
        locality: The positive price of using a distant anchor; the paper's lambda_1.
        smoothness: The price >= 0 of a difference along a link; the paper's lambda_2.

    Multipliers: any ``residuals`` (n, d) and ``differences`` (links, K). At the optimum they are
    X - W U and each link's W_i - W_j. They replace each square ‖r‖² by its tangent 2 R'r - ‖R‖².
    What is left is linear, so each row does best on one anchor.

    Solvers may use ``costs``, the (n, K) prices of locality; ``stiffness``, each link's price; and
    ``incidence``, the sparse matrix that takes W to its differences.
    """

    feasible_set = "a table whose rows are not negative and sum to 1"

    def __init__(
        self,
        X: ArrayLike,
        anchors: ArrayLike,
        links: ArrayLike,
        *,
        similarities: ArrayLike | None = None,
        locality: float = 1.0,
        smoothness: float = 1.0,
    ) -> None:
        self.X = as_points(X)
        self.anchors = as_points(anchors, "anchors", d=self.X.shape[1])
        self.links = as_pairs(links, "links", size=len(self.X))
        given = np.ones(len(self.links)) if similarities is None else similarities
        self.similarities = as_amounts(given, "similarities", len(self.links), "links")
        self.locality = as_number(locality, "locality")
        self.smoothness = as_number(smoothness, "smoothness", closed=True)
        self.stiffness = self.smoothness * self.similarities  # rounded once
        squared = [np.square(self.X - u).sum(axis=1) for u in self.anchors]
        self.costs = self.locality * np.column_stack(squared)  # d + 3 roundings

    @cached_property
    def incidence(self) -> sparse.csr_array:
        count = len(self.links)
        entries = np.tile([1.0, -1.0], count), self.links.ravel(), 2 * np.arange(count + 1)
        return sparse.csr_array(entries, shape=(count, len(self.X)), copy=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.costs.shape

    @property
    def zero_scale(self) -> float:
        return float(self.costs.mean())

    def start(self) -> Array:
        return np.eye(len(self.anchors))[self.costs.argmin(axis=1)]

    def violation(self, x: Array) -> float:
        return float(max(-x.min(), np.abs(x.sum(axis=1) - 1).max()))

    def make_feasible(self, x: Array) -> Array:
        """Its rows sum to exactly 1, so the point that is scored is itself feasible."""
        W = x if self.violation(x) <= 1e-12 and x.min() >= 0 else project_rows(x)
        W = np.rint(W / _GRAIN) * _GRAIN
        W[np.arange(len(W)), W.argmax(axis=1)] += 1 - W.sum(axis=1)
        return W

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        (n, d), K = self.X.shape, len(self.anchors)
        residuals, doubt = np.zeros((2, n, d))
        for rows, (k, u) in product(blocks(n, d, entries=_CACHED), enumerate(self.anchors)):
            term = x[rows, k, None] * (self.X[rows] - u)
            residuals[rows] += term
            doubt[rows] += np.abs(term)
        differences = Ball.rounded(x[self.links[:, 0]] - x[self.links[:, 1]])
        squares = self._squares(Ball(residuals, gamma(K + 2) * doubt), differences)
        low, high = (squares + (Ball.rounded(self.costs, d + 3) * x).sum()).ends()
        return Score.between(max(low, 0.0), high)

    def _squares(self, residuals: Ball, differences: Ball) -> Ball:
        links = differences.squared_norms() * Ball.rounded(self.stiffness)
        return residuals.square().sum() + links.sum()

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        (n, d), K = self.X.shape, len(self.anchors)
        shapes = {"residuals": (n, d), "differences": (len(self.links), K)}
        found = {name: np.zeros(shape) for name, shape in shapes.items()}
        for name in shapes if multipliers else ():
            given = named_multiplier(multipliers, name, shapes[name])
            found[name] = np.clip(given, -_LARGEST_MULTIPLIER, _LARGEST_MULTIPLIER)
        R, Q = found.values()

        # The slope of the linearised objective in W_ik, and the sum of the sizes of its terms.
        forces = 2 * self.stiffness[:, None] * Q
        slopes, sizes = self.costs.copy(), self.costs.copy()
        for ends, sign in zip(self.links.T, (1, -1), strict=True):
            np.add.at(slopes, ends, sign * forces)
            np.add.at(sizes, ends, np.abs(forces))
        parts = blocks(n, d, entries=_CACHED) if R.any() else ()
        for rows, (k, u) in product(parts, enumerate(self.anchors)):
            products = R[rows] * (self.X[rows] - u)
            slopes[rows, k] += 2 * products.sum(axis=1)
            sizes[rows, k] += 2 * np.abs(products).sum(axis=1)
        degrees = np.bincount(self.links.ravel(), minlength=n)
        best = (slopes - gamma(1) * (d + degrees[:, None] + 6) * sizes).min(axis=1)
        value = float((Ball.rounded(best).sum() - self._squares(Ball(R), Ball(Q))).low)
        return (max(value, 0.0) if math.isfinite(value) else 0.0), found
