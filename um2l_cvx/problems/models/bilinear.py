"""A bilinear similarity x'Wy, or its cosine form, learned from triplets (Chechik et al., 2009)."""

from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_flag, as_number, as_points, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, tame
from um2l_cvx.problems.mean_hinge import penalised_hinge, read_slopes
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import gamma

_BLOCK = 256  # triplets in one product, since its rounding bound grows with their number
_FAR = 1e4  # a column whose values are this many times its spread is named as an obstacle


def unit_rows(X: Array) -> Array:
    """Each row over its length, with d / 2 + 2 roundings in an entry. A zero row stays zero."""
    rows = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])  # exact
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1.0)


class BilinearProblem(Problem):
    """Minimise mean [1 - s(anchor, near) + s(anchor, far)]+ + lam ‖W - I‖²_F over all matrices W,
    where s(i, j) = x_i' W x_j. W need not be symmetric, and s depends on where the origin is.

    Args:
        X: One point a row.
        triplets: Rows of (anchor, near, far).
        lam: The price of leaving the plain dot product.
        normalize: Divide s by ‖x_i‖ ‖x_j‖, which makes it the cosine at W = I.

    ``dual_bound`` takes ``{"alpha": alpha}``, a slope in [0, 1] for each triplet. With
    S = mean alpha x_anchor (x_near - x_far)', the bound is mean alpha - tr S - ‖S‖² / (4 lam).

    Solvers may use ``rows``: X, normalised if the problem says so.
    """

    feasible_set = "a square matrix"

    def __init__(
        self, X: ArrayLike, triplets: ArrayLike, lam: float, *, normalize: bool = False
    ) -> None:
        self.X = as_points(X)
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X))
        self.lam, self.normalize = as_number(lam, "lam"), as_flag(normalize, "normalize")
        self.rows = unit_rows(self.X) if self.normalize else self.X
        zero = np.intersect1d(self.triplets, np.flatnonzero(~self.X.any(axis=1)))
        if self.normalize and zero.size:
            raise InputError(
                f"Row {zero[0]} of X is all zeros ({zero.size} rows in the triplets are), so it "
                "has no cosine with any other. Drop those rows, or pass normalize=False."
            )
        #: Roundings in a product of an anchor's entry and a difference's, relative to their sizes.
        self._inherited = self.X.shape[1] + 6 if self.normalize else 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.X.shape[1],) * 2

    def start(self) -> Array:
        return np.eye(self.X.shape[1])

    def violation(self, x: Array) -> float:
        return 0.0

    def make_feasible(self, x: Array) -> Array:
        return x

    def _differences(self, triplets: IntArray) -> tuple[Array, Array]:
        """x_near - x_far, and the sizes to which its rounding errors are relative."""
        near, far = self.rows[triplets[:, 1]], self.rows[triplets[:, 2]]
        Z = near - far
        return Z, np.abs(near) + np.abs(far) if self.normalize else np.abs(Z)

    def _leads(self, W: Array) -> tuple[Array, Array]:
        """Bounds on s(anchor, near) - s(anchor, far)."""
        mapped, extents = self.rows @ W, np.abs(self.rows) @ np.abs(W)
        lead, error = np.empty((2, len(self.triplets)))
        for part in blocks(len(lead), len(W), entries=2**15):
            anchors, (Z, sizes) = self.triplets[part, 0], self._differences(self.triplets[part])
            lead[part] = np.einsum("ij,ij->i", mapped[anchors], Z)
            error[part] = np.einsum("ij,ij->i", extents[anchors], sizes)
        error *= gamma(2 * len(W) + self._inherited + 2)
        return lead - error, lead + error

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        penalty = self.lam * float(np.sum((x - self.start()) ** 2))
        return penalised_hinge(*self._leads(x), penalty, x.size + 4)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        count = len(self.triplets)
        alpha = read_slopes(multipliers, count)
        live, (S, error) = np.flatnonzero(alpha), np.zeros((2, *self.shape))
        for start in range(0, len(live), _BLOCK):
            part = live[start : start + _BLOCK]
            Z, sizes = self._differences(self.triplets[part])
            anchors = self.rows[self.triplets[part, 0]].T * (alpha[part] / count)
            S += anchors @ Z
            error += np.abs(anchors) @ sizes
        error *= gamma(min(len(live), _BLOCK) + len(live) // _BLOCK + self._inherited + 5)
        # Each entry's cost is convex in it, and so greatest at an end of its interval.
        ends = np.stack([S - error, S + error])
        linear, squared = ends * self.start(), ends**2 / (4 * self.lam)
        growth = gamma(S.size + 8)
        cost = (linear + squared + growth * (np.abs(linear) + squared)).max(axis=0).sum()
        value = float(alpha.mean() * (1 - gamma(count + 4)) - cost)
        if not value > 0:
            return 0.0, {"alpha": frozen(np.zeros(count))}
        return value, {"alpha": frozen(alpha)}

    def obstacles(self) -> tuple[str, ...]:
        rows = self.X[np.unique(self.triplets)]
        spread = tame(rows).std(axis=0)
        far = np.flatnonzero((spread > 0) & (np.abs(rows).max(axis=0) > _FAR * spread))
        return tuple(
            f"Column {column} has values far larger than its spread, so products of rows lose the "
            "digits that tell them apart. Centre it, or look for a missing-value code."
            for column in far[:1]
        )

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("X", "triplets", "lam", "normalize")}
