"""A problem whose mathematics is a ``Margins``."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_flag, as_margin, as_number, as_rank, as_weights, frozen
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.memory import Footprint, metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import tame
from um2l_cvx.problems.cone import MetricCone, Support
from um2l_cvx.problems.loss import LOSSES, Loss, as_loss
from um2l_cvx.problems.margins.comparisons import Comparisons, Listed
from um2l_cvx.problems.margins.constraints import (
    LinearConstraint,
    as_constraints,
    constraint_obstacles,
    find_support,
    linear_term,
)
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.penalties.base import PenaltyTerm, sum_of
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.custom import CustomTerm
from um2l_cvx.problems.points import Objects, Points
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.whitened import obstacles_of

_ROUNDS = 5


class MarginProblem(Problem):
    X: Array
    lam: float
    #: Whether a candidate is a (K, d, d) stack, or else its one matrix.
    _is_stack = True

    def __init__(self, margins: Margins, cone: MetricCone) -> None:
        self.margins, self.cone = margins, cone

    # The steps of a model's constructor

    def _data_fit(
        self, loss: str | Loss, weights: ArrayLike | None, margin: ArrayLike, count: int, item: str
    ) -> DataFit:
        """The weighted sum of the losses of so many items. It keeps the three options."""
        self.loss, self.weights = loss, as_weights(weights, count, item)
        self.margin = as_margin(margin, count, item)
        weighted = 1.0 if self.weights is None else self.weights
        return DataFit(as_loss(loss), 1.0, weighted, self.margin)

    def _assemble(
        self, source: Comparisons, fit: DataFit, diagonal: bool, constraints: Any, rank: int | None
    ) -> None:
        """The rest, for metrics on the rows of X that may be given these three options."""
        n, d = self.X.shape
        self.diagonal, self.rank = as_flag(diagonal, "diagonal"), as_rank(rank)
        self.constraints = as_constraints(constraints, d)
        support = find_support(self.constraints, d, self.diagonal)
        # No feasible metric sees an excluded column, so it may as well be zero.
        X = self.X if support.excluded is None else frozen(self.X * ~support.excluded)
        points = Points(X, source.used_points() if isinstance(source, Listed) else np.arange(n))
        self._build(points, source, fit, support, binding_rank(self.rank, support, d))

    def _build(
        self, points: Points, source: Comparisons, fit: DataFit, support: Support, rank: int | None
    ) -> None:
        penalties = self._penalties(self.lam, support, points)
        count = len(getattr(self, "constraints", ()))
        self.margins = margins = Margins(points, source, fit, penalties, support, rank, count)
        rows = None if isinstance(points, Objects) else self.X[points.used]
        self.cone = MetricCone(rows, unit=1e-3 * margins.fit.unit)
        if fit.loss.vanishes and not np.any(fit.margin) and not margins.minimisers().any():
            warn(
                "With margin=0 and a loss that vanishes, M = 0 has no loss and no penalty, so it "
                "is optimal. Use a positive margin, the logistic loss, or a constraint that rules "
                "out 0."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        d = self.margins.points.d
        return (len(self.margins.penalties), d, d) if self._is_stack else (d, d)

    def footprint(self) -> Footprint:
        """The metrics, and the distances of listed comparisons under each."""
        source, K = self.margins.comparisons, len(self.margins.penalties)
        metrics = metric_footprint(self.margins.points.d, K)
        # Where both sides choose among the metrics, the bound has a row for each pair of choices.
        rows = 15 * source.width if self.has_bound and source.width > K else 30 + 2 * K
        rows *= source.count * source.listed
        if rows < metrics.numbers:
            return metrics._replace(numbers=metrics.numbers + rows)
        what = f"{metrics.what} from {source.count:,} comparisons"
        return Footprint(metrics.numbers + rows, what, "Use fewer comparisons or metrics.")

    def replace(self, **changes: Any) -> Self:
        if changes.keys() != {"lam"}:
            return super().replace(**changes)
        lam, margins = as_number(changes["lam"], "lam"), self.margins
        penalties = self._penalties(lam, margins.support, margins.points)
        return self._with(lam=lam, margins=dataclasses.replace(margins, penalties=penalties))

    def _with(self, **attributes: Any) -> Self:
        """A copy that shares all else, such as the pairs and the points, and so the frames."""
        other = copy.copy(self)
        for name in [name for name in vars(other) if hasattr(type(self), name)]:
            del vars(other)[name]  # a cached property
        vars(other).update(attributes)
        return other

    def _terms(self, lam: float, points: Points) -> list[list[PenaltyTerm]]:
        """The terms of each metric's penalty. Metrics that share one share the list."""
        raise InputError("An internal reduction of a problem has no arguments.")

    def _penalties(self, lam: float, support: Support, points: Points) -> tuple[PenaltyTerm, ...]:
        terms = self._terms(lam, points)
        distinct = {id(each): each for each in terms}.items()
        made = {
            key: metric_penalty(each, self.constraints, support, points) for key, each in distinct
        }
        return tuple(made[id(each)] for each in terms)

    def stack(self, x: Array) -> Array:
        """x as a (K, d, d) array."""
        return x.reshape(-1, *x.shape[-2:])

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        return self.margins.scan(self.stack(x))[0]

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        return self.margins.bound(multipliers)

    def _shaped(self, M: Array) -> Array:
        """A PSD M, put on the support and cut to the rank."""
        M, rank = self.margins.support.repair(M, self.cone.onto), self.margins.rank
        return M if rank is None else self.cone.cut(M, rank)

    def violation(self, x: Array) -> float:
        margins, faults = self.margins, []
        for k, M in enumerate(self.stack(x)):
            faults.append(self.cone.infeasibility(M))
            faults += [g.violation(M) for g in margins.constraints(k)]
            if margins.rank is not None or not margins.support.is_whole:
                M = self.cone.repair(M)
                faults.append(self.cone.distance(M, self._shaped(M)))
        return max(faults)

    def make_feasible(self, x: Array) -> Array:
        metrics = []
        for k, M in enumerate(self.stack(x)):
            for _ in range(_ROUNDS):  # a constraint's repair may, at worst, raise the rank again
                M = shaped = self._shaped(self.cone.repair(M))
                for constraint in self.margins.constraints(k):
                    M = constraint.repair(M)
                if M is shaped or self.margins.rank is None:
                    break
            metrics.append(M)
        return np.reshape(metrics, x.shape)

    def start(self) -> Array:
        x = self.margins.minimisers().reshape(self.shape)
        return self.make_feasible(x) if x.any() else x

    @property
    def is_convex(self) -> bool:
        return self.margins.rank is None

    @property
    def has_bound(self) -> bool:
        """A limit on the rank leaves the convex problem's bound true."""
        return True

    @property
    def zero_scale(self) -> float:
        return self.margins.zero_scale

    def objective_at_zero(self) -> float:
        """The loss alone, since no penalty that leads to M = 0 charges for it."""
        loss = self.margins.fit.scale * float(self.margins.losses_at_zero.sum())
        return math.nan if not loss and self.zero_scale else loss

    def shows_zero(self, x: Array | None = None) -> bool:
        if self.margins.escapes_for_free:
            return True
        if not self.margins.fit.loss.value(np.zeros(1)).any():
            return super().shows_zero(x)
        ray = self.margins.along_a_ray()
        return ray is not None and MarginProblem(ray, self.cone).shows_zero(x)

    def _scores_zero(self, x: Array) -> bool:
        """Each term by itself, so that the rounding of one cannot hide another."""
        if not super()._scores_zero(x):
            return False
        margins = self.margins
        metrics = margins.metrics(self.stack(x))
        both = zip(margins.penalties, metrics, strict=True)
        scores = [part.score(metric) for g, metric in both for part in g.parts]
        loss = margins.comparisons.scan(margins.points, metrics, margins.fit, None, 0).least
        return loss <= 0 and all(score.low <= 0 for score in scores)

    def costless_points(self, x: Array | None) -> Iterator[Array]:
        """Weight that costs nothing can be raised, which meets the margins with room to spare."""
        yield self.start()
        margins = self.margins
        if x is None:
            return
        for point in x, 2 * x:
            for _ in range(_ROUNDS):  # a constraint's repair may bring back a little of the cost
                part = margins.costless_part(self.stack(point))
                point = self.make_feasible(part.reshape(x.shape))
            yield point
        if self._own_penalties:  # which do not say where they are least
            yield self.make_feasible(np.broadcast_to(np.eye(x.shape[-1]), x.shape))

    @property
    def _own_penalties(self) -> list[object]:
        return [p for g in self.margins.penalties for p in g.parts if isinstance(p, CustomTerm)]

    @property
    def caveats(self) -> tuple[str, ...]:
        margins = self.margins
        views = filter(None, margins.whitened.values())
        notes = [note for view in views for note in view.subspace.caveats()]
        own = self._own_penalties + [margins.fit.loss] * (margins.fit.loss not in LOSSES.values())
        notes += [
            f"The bounds rest on the value and conjugate of {term!r}, which are taken on trust."
            for term in own
        ]
        if margins.support.Q is not None:
            notes.append(
                "A constraint confines M to the null space of its A, which is taken as computed."
            )
        return tuple(dict.fromkeys(notes))

    def obstacles(self) -> tuple[str, ...]:
        notes = [note for view in self.margins.whitened.values() for note in obstacles_of(view)]
        return *notes, *constraint_obstacles(getattr(self, "constraints", ()))


def binding_rank(rank: int | None, support: Support, d: int) -> int | None:
    """The limit on the rank, unless every matrix on the support meets it."""
    if rank is None or rank >= d:
        return None
    return rank if support.is_whole or rank < support.basis(d).shape[1] else None


def metric_penalty(
    terms: Sequence[PenaltyTerm],
    constraints: tuple[LinearConstraint, ...],
    support: Support,
    points: Points,
) -> PenaltyTerm:
    """Everything that acts on one metric, as one term."""
    parts = [term.on_diagonal() if support.diagonal else term for term in terms]
    if constraints:
        spread = tame(points.X[points.used]).std(axis=0)
        spread[spread == 0] = spread.max() or 1.0
        if any(term.minimiser(points.d).any() for term in parts):  # the penalty sets the size
            spread = np.ones(points.d)
        unit_trace = any(isinstance(term, UnitTrace) for term in parts)
        if linear := linear_term(constraints, support, spread, unit_trace=unit_trace):
            if all(term.is_nil for term in parts):
                linear = linear.as_only_cost(support)
            parts = [*(term for term in parts if not isinstance(term, UnitTrace)), linear]
    return sum_of(parts)
