"""Generalised non-metric multidimensional scaling (Agarwal et al., 2007)."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_count, as_number, as_rank
from um2l_cvx._base.errors import TooLargeError, warn
from um2l_cvx._base.memory import Footprint
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import EPS, principal_factor, psd_factor
from um2l_cvx.problems.cone import WHOLE
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.constraints import LinearConstraint, as_constraints, find_support
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.norms import Trace
from um2l_cvx.problems.points import Objects, Points
from um2l_cvx.problems.problem import Problem, Score

MAX_OBJECTS = 10_000  # the Gram matrix is dense, and every certificate factorises it
_MANY = 200


class GNMDSProblem(MarginProblem):
    """min sum [1 + d_G(a, b) - d_G(c, d)]+ + lam tr G, over centred PSD Gram matrices G.

    Args:
        comparisons: Quadruplets (a, b, c, d), saying that a and b are nearer than c and d, or
            triplets (a, b, c), which stand for (a, b, a, c). Objects count from 0.
        n_objects: By default, one more than the largest index.
        lam: The positive weight of the trace. It may be 0 if there are constraints.
        loss: As in ``LMNNProblem``. The logistic loss with ``margin=0`` is the convex form of STE.
        weights: One number >= 0 for each comparison. Whole weights act as repeated rows.
        margin: A number >= 0, or one for each comparison.
        rank: The most dimensions that the objects may span, which is not convex.
        constraints: ``LinearConstraint`` objects on G, or mappings with their keys.

    Multipliers: ``alpha`` has an entry in [0, 1] for each comparison, and ``nu`` (1, m) one for
    each constraint, positive at an upper limit.
    """

    feasible_set = "symmetric, positive semidefinite and centred (its rows sum to 0)"
    _is_stack = False

    def __init__(
        self,
        comparisons: ArrayLike,
        *,
        n_objects: int | None = None,
        lam: float = 1.0,
        loss: str | Loss = "hinge",
        weights: ArrayLike | None = None,
        margin: ArrayLike = 1.0,
        rank: int | None = None,
        constraints: Iterable[LinearConstraint | Mapping[str, Any]] = (),
    ) -> None:
        size = None if n_objects is None else as_count(n_objects, "n_objects")
        self.comparisons = as_comparisons(
            comparisons, "comparisons", size=size, widths=(3, 4), counted="objects"
        )
        self.n_objects = n = size or int(self.comparisons.max()) + 1
        if n > MAX_OBJECTS:
            raise TooLargeError(
                f"{n:,} objects need a Gram matrix of {8e-9 * n * n:,.1f} GB, and the limit is "
                f"{MAX_OBJECTS:,} objects. If the indices are ids, renumber them from 0."
            )
        self.constraints = as_constraints(constraints, n, f"there are {n} objects")
        self.lam = as_number(lam, "lam", closed=bool(self.constraints))
        self.listed = Listed.of(self.comparisons)
        absent = np.setdiff1d(np.arange(n), self.comparisons)
        if absent.size:
            shown = ", ".join(map(str, absent[:10])) + (", ..." if absent.size > 10 else "")
            fate = "" if self.constraints else ", and go to the origin"
            warn(f"{absent.size} objects are in no comparison{fate}: {shown}.")
        fit = self._data_fit(loss, weights, margin, len(self.comparisons), "comparisons")
        self.rank = as_rank(rank)
        limit = self.rank if self.rank and self.rank < n - 1 else None  # centring takes one
        objects, support = Objects(n, self.listed.used_points()), WHOLE
        if self.constraints:  # without them, centring only lowers the trace, and needs no face
            centred = LinearConstraint(np.ones((n, n)), upper=0)
            support = find_support((*self.constraints, centred), n, diagonal=False)
        self._build(objects, self.listed, fit, support, limit)

    def _terms(self, lam: float, points: Points) -> list[list[PenaltyTerm]]:
        return [[Trace(lam)]]

    def replace(self, **changes: Any) -> Self:
        return Problem.replace(self, **changes) if self.constraints else super().replace(**changes)

    def embedding(self, x: ArrayLike, n_components: int | None = None) -> Array:
        """The objects' coordinates on the leading axes of the Gram matrix x; all by default."""
        G = self.repair(x)
        L = principal_factor(G)
        weight = (L**2).sum(axis=0)
        L = L[:, weight > len(G) * EPS * weight.max(initial=0)]
        L[~G.any(axis=0)] = 0
        L = L * np.sign(L[np.abs(L).argmax(axis=0), np.arange(L.shape[1])])
        width = (
            max(L.shape[1], 1) if n_components is None else as_count(n_components, "n_components")
        )
        return np.pad(L[:, :width], ((0, 0), (0, max(width - L.shape[1], 0))))

    def _shaped(self, M: Array) -> Array:
        """For many objects, the cut comes from a pivoted factor rather than from every axis."""
        rank = self.margins.rank
        if rank is None or len(M) < _MANY or self.constraints:
            return super()._shaped(M)
        L = principal_factor(M)
        weight = (L**2).sum(axis=0)
        if weight[rank:].sum() <= 16 * len(M) * EPS * weight.sum():
            return M
        return L[:, :rank] @ L[:, :rank].T

    def _off_centre(self, G: Array) -> float:
        """The largest row mean, relative to the objects' squared distance from the origin."""
        size = max(np.abs(np.diag(G)).max(), 1e-3 * self.margins.fit.unit)
        return float(np.abs(G.mean(axis=1)).max() / size)

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        if x.any() or self.constraints:
            return super().score(x)
        # All that a short time limit may leave, so it must not cost a factorisation.
        margins, zero = self.margins, [Metric(x, x[:, :0], x[0], 0.0)]
        return margins.total(zero, self.listed.scan(margins.points, zero, margins.fit, None, 0))

    def footprint(self) -> Footprint:
        n, count = self.n_objects, len(self.comparisons)
        return Footprint(
            (11 if self.is_convex else 20) * n * n + 35 * count,
            f"the Gram matrix of {n:,} objects",
            "Use fewer objects. If the indices are ids, renumber them from 0.",
        )

    def start(self) -> Array:
        return super().start() if self.constraints else np.zeros(self.shape)

    def violation(self, x: Array) -> float:
        return max(super().violation(x), self._off_centre(x))

    def make_feasible(self, x: Array) -> Array:
        if self.constraints:
            return super().make_feasible(x)
        if not x.any():
            return x
        G = super().make_feasible(x)
        if self._off_centre(G) <= 1e-13:
            return G
        L = psd_factor(G)[:, : self.margins.rank]
        absent = ~G.any(axis=0) & ~np.isin(np.arange(len(G)), self.listed.used_points())
        L[absent] = 0
        L[~absent] -= L[~absent].mean(axis=0)
        return L @ L.T
