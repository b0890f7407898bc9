"""Unified multi-metric learning (Ye, Zhan, Si, Jiang and Zhou, 2016)."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_comparisons, as_count, as_indices, as_number, as_points
from um2l_cvx._base.errors import DataWarning, InputError, TooLargeError, muted
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Multipliers
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.constraints import LinearConstraint
from um2l_cvx.problems.margins.kappa import AnyKappa, Kappa, as_kappa, make_side
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.penalties import PenaltyChoice, as_penalty, penalty_terms
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.data_terms import WeightedTraceTerm
from um2l_cvx.problems.penalties.norms import L1, L21, Trace
from um2l_cvx.problems.points import Points

#: On each side, the operator that makes the problem non-convex.
NON_CONVEX = {"near": "min", "far": "max"}

MAX_METRICS = 100_000

#: Under these, a metric of zero calls every near pair close and takes nothing from a far one.
_VETOES = Kappa(near="min", far="max"), Kappa(near="min", far="sum")


class UM2LProblem(MarginProblem):
    """min mean_t loss(far_t - near_t) + lam sum_k penalty(M_k), over K PSD matrices.

    ``near_t`` and ``far_t`` combine the K squared distances of a triplet's two pairs as ``kappa``
    says. A minimum on the near side or a maximum on the far side makes the problem non-convex.

    Args:
        X: The points, (n, d).
        triplets: Rows of anchor, near and far, counted from 0; or quadruplets (a, b, c, d), in
            which a and b are the near pair, and c and d the far one.
        n_metrics: K. By default what ``kappa`` or a list of penalties implies, and otherwise 1.
        kappa: ``"ads"``, ``"ovs"``, ``"rgs"``, ``"acs"``, or a ``Kappa``, ``ClassKappa`` or
            ``LocalKappa``.
        loss: ``"smooth_hinge"``, ``"hinge"``, ``"squared_hinge"``, ``"logistic"`` or a ``Loss``.
        penalty: ``"l21"``, ``"trace"``, ``"frobenius"``, ``"identity"``, ``"unit_trace"``,
            ``"l1"``, a ``WeightedTrace`` or a ``Penalty``; a mapping from these to their weights in
            a sum; ``None``; or a list with one choice for each metric. ``"auto"`` is ``"l21"``, but
            ``"unit_trace"`` under OVS, whose metrics would otherwise vanish.
        lam: The positive weight of the penalty.
        weights: One number >= 0 for each triplet. Whole weights act as repeated rows.
        margin: A number >= 0, or one for each triplet.
        diagonal: Restrict each M to a diagonal matrix.
        constraints: ``LinearConstraint`` objects, or mappings with their keys.
        rank: The most that the rank may be. Such a problem is not convex, but the bound of the
            problem without it still holds.

    Multipliers: ``alpha`` has an entry for each triplet, in [0, 1] (unbounded above for the squared
    hinge). A minimum or maximum left in place splits that entry over the metrics, as a (T, K)
    array, or (T, K, K) with the near side first. With ``index``, ``alpha`` holds only the entries
    at those flat positions. Where only the far side chooses, ``shares`` (K, P) may instead give the
    split for each distinct unordered pair, in sorted order. Under ``l21``, ``U`` is (K, d, d), with
    rows of norm at most lam. Likewise ``V`` serves ``l1`` and ``Z`` a ``Penalty``; ``nu`` (K, m)
    has the constraints' multipliers, positive at an upper limit, and ``tau`` (K,) the unit trace's.
    """

    def __init__(
        self,
        X: ArrayLike,
        triplets: ArrayLike,
        *,
        n_metrics: int | None = None,
        kappa: str | AnyKappa = "ads",
        loss: str | Loss = "smooth_hinge",
        penalty: PenaltyChoice | Sequence[PenaltyChoice | None] | None = "auto",
        lam: float = 1e-3,
        weights: ArrayLike | None = None,
        margin: ArrayLike = 1.0,
        diagonal: bool = False,
        constraints: Iterable[LinearConstraint | Mapping[str, Any]] = (),
        rank: int | None = None,
    ) -> None:
        self.X = as_points(X)
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X), widths=(3, 4))
        self.kappa, self.resolved_kappa = kappa, as_kappa(kappa, len(self.X))
        if isinstance(penalty, str) and penalty == "auto":
            penalty = "unit_trace" if self.resolved_kappa in _VETOES else "l21"
        listed = isinstance(penalty, list | tuple)
        self.penalty: Any = tuple(map(as_penalty, penalty)) if listed else as_penalty(penalty)  # type: ignore[arg-type]
        T, self.lam = len(self.triplets), as_number(lam, "lam")
        fit = self._data_fit(loss, weights, margin, T, "triplets").mean(T)
        self.n_metrics = K = self._count_metrics(n_metrics)
        #: The metric that ``fix`` gave each triplet's side, or None where kappa still decides.
        self.near: IntArray | None = None
        self.far: IntArray | None = None

        single = Listed.of(self.triplets)
        near = make_side(self.resolved_kappa, "near", single.near.pair, self.triplets[:, 1], K)
        far = make_side(self.resolved_kappa, "far", single.far.pair, self.triplets[:, -1], K)
        self.listed = Listed(single.pairs, near, far, K)
        self._assemble(self.listed, fit, diagonal, constraints, rank)

    def _terms(self, lam: float, points: Points) -> list[list[PenaltyTerm]]:
        choices = self.penalty_choices
        if self.shares_penalty:
            return [penalty_terms(choices[0], lam, points.d)] * len(choices)
        return [penalty_terms(choice, lam, points.d) for choice in choices]

    @property
    def quadruplets(self) -> IntArray:
        """The near pair and then the far one, however the comparisons were given."""
        return self.triplets if self.triplets.shape[1] == 4 else self.triplets[:, [0, 1, 0, 2]]

    def _count_metrics(self, n_metrics: int | None) -> int:
        counts = {} if n_metrics is None else {"n_metrics": as_count(n_metrics, "n_metrics")}
        if not isinstance(self.resolved_kappa, Kappa):
            counts[type(self.resolved_kappa).__name__] = self.resolved_kappa.weights.shape[1]
        if isinstance(self.penalty, tuple):
            counts["the list of penalties"] = as_count(len(self.penalty), "The number of penalties")
        if len(set(counts.values())) > 1:
            claims = ", but ".join(f"{source} gives {count}" for source, count in counts.items())
            raise InputError(f"The number of metrics is in doubt: {claims}.")
        K = next(iter(counts.values()), 1)
        if K > MAX_METRICS:
            numbers = metric_footprint(self.X.shape[1], K).numbers + 2 * K * len(self.triplets)
            raise TooLargeError(
                f"{K:,} metrics need an estimated {8e-9 * numbers:,.1f} GB of memory, and each "
                f"iteration visits them all. The limit is {MAX_METRICS:,}. Lower n_metrics."
            )
        return K

    @property
    def penalty_choices(self) -> tuple[PenaltyChoice, ...]:
        return self.penalty if isinstance(self.penalty, tuple) else (self.penalty,) * self.n_metrics

    @property
    def shares_penalty(self) -> bool:
        return all(choice == self.penalty_choices[0] for choice in self.penalty_choices)

    @property
    def sides(self) -> dict[str, Side]:
        return {"near": self.listed.near, "far": self.listed.far}

    @property
    def non_convex_sides(self) -> list[str]:
        return [name for name, side in self.sides.items() if side.extreme == NON_CONVEX[name]]

    @property
    def is_convex(self) -> bool:
        return super().is_convex and not self.non_convex_sides

    @property
    def has_bound(self) -> bool:
        return not self.non_convex_sides or self.collapses

    @cached_property
    def far_pairs_alone(self) -> "UM2LProblem | None":
        """Where a metric of zero costs nothing and zeroes every near side: the problem that is left
        for one other metric, with the same score."""
        free = self.near is None and self.far is None and self.n_metrics > 1
        if not (free and self.resolved_kappa in _VETOES and self.shares_penalty):
            return None
        d, penalty = self.X.shape[1], self.margins.penalties[0]
        if any(g.minimiser(d if self.constraints else 1).any() for g in penalty.parts):
            return None
        far, choice = self.quadruplets[:, [2, 2, 3]], self.penalty_choices[0]
        with muted(DataWarning):
            return self.replace(triplets=far, n_metrics=1, kappa="ads", penalty=choice)

    @property
    def collapses(self) -> bool:
        """Whether that problem has this one's optimum. The sum of any K metrics parts each far pair
        as well as they do, and under a norm it costs no more."""
        parts = self.margins.penalties[0].parts
        is_norm = all(isinstance(g, Trace | L1 | L21 | WeightedTraceTerm) for g in parts)
        return is_norm and self.margins.rank is None and self.far_pairs_alone is not None

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        alone = self.far_pairs_alone if self.collapses else None
        return super().bound(multipliers) if alone is None else alone.bound(multipliers)

    def assign(self, x: ArrayLike) -> tuple[IntArray | None, IntArray | None]:
        """The metric that kappa selects at x, for each triplet's near and far side.

        Ties go to the lowest metric. A side that sums over the metrics selects none: it is None.
        """
        distances = self.pair_distances(self.as_candidate(x))
        return select(self.listed.near, distances), select(self.listed.far, distances)

    def fix(self, near: ArrayLike | None = None, far: ArrayLike | None = None) -> Self:
        """The convex subproblem in which the given metric measures each triplet's side.

        A side left at None keeps its operator, which must be convex there.
        """
        given, sides = {}, self.sides
        for name, metrics in (("near", near), ("far", far)):
            if metrics is None:
                continue
            chosen = as_indices(metrics, name, size=self.n_metrics, widths=None, counted="metrics")
            if len(chosen) != len(self.triplets):
                raise InputError(
                    f"{name} has {len(chosen)} entries, for {len(self.triplets)} triplets."
                )
            given[name] = chosen
            sides[name] = Side(sides[name].pair, metric=chosen)
        listed = Listed(self.listed.pairs, sides["near"], sides["far"], self.n_metrics)
        margins = dataclasses.replace(self.margins, comparisons=listed)
        fixed = self._with(listed=listed, margins=margins, **given)
        if loose := fixed.non_convex_sides:
            raise InputError(
                f"The {loose[0]} side takes the {NON_CONVEX[loose[0]]} over the metrics, which is "
                f"not convex. Pass {loose[0]}= too, for example from problem.assign(x)."
            )
        return fixed

    def pair_distances(self, x: Array) -> Array:
        """(K, P): each distinct pair under each metric."""
        return np.maximum(self.margins.points.distances(x, self.listed.pairs), 0)

    def arguments(self) -> dict[str, Any]:
        penalty = list(self.penalty) if isinstance(self.penalty, tuple) else self.penalty
        return super().arguments() | {"penalty": penalty, "near": self.near, "far": self.far}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        near, far = arguments.get("near"), arguments.get("far")
        problem = cls(**{k: v for k, v in arguments.items() if k not in ("near", "far")})
        return problem if near is None and far is None else problem.fix(near, far)


def select(side: Side, distances: Array) -> IntArray | None:
    """The metric that measures each triplet on one side, given the (K, P) distances."""
    if side.extreme is None:
        return None if side.metric is None else side.metric.copy()
    return (distances.argmin(0) if side.extreme == "min" else distances.argmax(0))[side.pair]
