"""What UM²L, LMNN and GNMDS share: a fit to comparisons, plus a penalty on each metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array, BoolArray, IntArray, Multipliers, Witness
from um2l_cvx._base.workers import in_turn
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx.problems.composite import Conjugate, fenchel_bound
from um2l_cvx.problems.cone import WHOLE, Support
from um2l_cvx.problems.loss import LOSSES, Loss
from um2l_cvx.problems.margins import multipliers as forms
from um2l_cvx.problems.margins.comparisons import Comparisons, Listed, Rows, Scan
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.impostors import AllImpostors, Fold, Folding
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import (
    Constraint,
    DataTerm,
    PenaltyTerm,
    dominates,
    propose,
    sum_of,
)
from um2l_cvx.problems.penalties.constraints import Linear
from um2l_cvx.problems.penalties.custom import CustomTerm
from um2l_cvx.problems.penalties.norms import Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.problem import Score
from um2l_cvx.problems.rounding import Ball
from um2l_cvx.problems.subspace import is_null
from um2l_cvx.problems.whitened import Whitened, keep_columns, unpaid_part

_SAMPLE = 10_000  # pairs that are enough to set a unit
_NO_LOSS = 1e-300  # the logistic loss is held above 1e-304, so that it is never understated
#: S is computed again, more sharply, if its allowance may cost this share of the bound.
_NOTICEABLE = 1e-9
_NO_KEYS = np.zeros(0, dtype=np.int64)
#: By their margins and their point, for as long as a solver holds them. A bound reuses them.
_FOLDS: WeakValueDictionary[tuple["Margins", bytes], Fold] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Margins:
    """The mathematics of a margin problem. Metrics are always a (K, d, d) stack here."""

    points: Points
    comparisons: Comparisons
    fit: DataFit
    penalties: tuple[PenaltyTerm, ...]
    support: Support = WHOLE
    rank: int | None = None  # a limit that the bound ignores
    n_constraints: int = 0

    def __post_init__(self) -> None:
        if self.fit.loss.vanishes and not np.any(self.fit.margin):
            near = self.comparisons.near_pairs(0)[:_SAMPLE]
            distances = self.points.distances(self.minimisers()[:1], near)
            if (distances > 0).any():
                spacing = float(np.median(distances[distances > 0]))
                object.__setattr__(self, "fit", replace(self.fit, spacing=spacing))

    def constraints(self, k: int) -> list[Constraint]:
        return [part for part in self.penalties[k].parts if isinstance(part, Constraint)]

    def fixes_trace(self, k: int) -> bool:
        return any(constraint.unit_trace for constraint in self.constraints(k))

    def fit_of(self, keys: IntArray) -> DataFit:
        """The fit of these rows."""
        return self.fit if self.fit.is_uniform else self.fit.of(self.comparisons.owners(keys))

    # The score

    def metrics(self, M: Array) -> list[Metric]:
        """For matrices that have been repaired."""
        metrics = [self.support.settle(Metric.of(each, self.rank, self.support.Q)) for each in M]
        for k in range(len(metrics)):
            for constraint in self.constraints(k):
                metrics[k] = constraint.settle(metrics[k])
        return metrics

    def scan(
        self, M: Array, reach: float | None = None, limit: int = 0, fold: IntArray | None = None
    ) -> tuple[Score, Scan]:
        """The objective; with ``reach``, also the rows near or inside their margin. With keys to
        ``fold``, the scan is a ``Fold`` that returns those rows, or if there are none, a sample."""
        metrics, source = self.metrics(M), self.comparisons
        if not all(math.isfinite(metric.defect + metric.stretch) for metric in metrics):
            return Score(math.inf, math.inf), Scan(0.0, math.inf, _NO_KEYS)
        if fold is None:
            scan = source.scan(self.points, metrics, self.fit, reach, limit)
        else:
            assert isinstance(source, AllImpostors)
            view = self.whitened.get(0)
            folding = Folding(self.basis(0), view.subspace.cells if view else None, fold)
            scan = source.scan(self.points, metrics, self.fit, reach, limit, folding)
            if isinstance(scan, Fold):
                _FOLDS[self, M.tobytes()] = scan
        return self.total(metrics, scan), scan

    @property
    def can_fold(self) -> bool:
        return not self.comparisons.listed and overrides(self.fit.loss, Loss, "gradient")

    @np.errstate(all="ignore")
    def total(self, metrics: Sequence[Metric], scan: Scan) -> Score:
        loss = Ball.between(scan.least, scan.most) * self.fit.scale
        both = zip(self.penalties, metrics, strict=True)
        low, high = (loss + sum(g.score(metric) for g, metric in both)).ends()
        return Score.between(max(low, 0.0), high)

    def shift(self, given: Array, repaired: Array) -> float:
        """How far a small repair moves the objective, with negative distances taken as they are."""
        source, fit, values = self.comparisons, self.fit, []
        if not isinstance(source, Listed):  # a repair this small reaches no other impostor
            rows = source.rows(self.scan(repaired, reach=0.1, limit=2**21)[1].keys)
            fit = self.fit_of(rows.keys)
        for M in symmetrize(given), repaired:
            if isinstance(source, Listed):
                distances = self.points.distances(M, source.pairs)
                lead = source.far.values(distances) - source.near.values(distances)
            else:
                lead = rows.margins(self.points, M)
            values.append(fit.scale * fit.total(fit.shifted(fit.margin - lead)) + self.penalty(M))
        return abs(values[1] - values[0])

    def threshold(self, M: Array) -> float:
        """The middle one of the best at M; 0 for a fit that has none to choose."""
        if self.fit.signs is None:
            return 0.0
        rows = self.comparisons.rows(np.arange(self.comparisons.count))
        shortfall = self.fit.margin - rows.margins(self.points, M)
        return sum(self.fit.threshold(shortfall, lean)[0] for lean in (1.0, -1.0)) / 2

    def penalty(self, M: Array) -> float:
        return sum(g.value(metric) for g, metric in zip(self.penalties, M, strict=True))

    def minimisers(self) -> Array:
        return np.stack([self.support.repair(g.minimiser(self.points.d)) for g in self.penalties])

    @cached_property
    def losses_at_zero(self) -> Array:
        """At M = 0, summed over the comparisons that share a weight and a margin."""
        counts = self.comparisons.counts()
        shortfall = self.fit.shifted(self.fit.margin + np.zeros(len(counts)))
        return self.fit.weigh(self.fit.loss.value(shortfall)) * counts

    # An optimum of zero

    @cached_property
    def zero_scale(self) -> float:
        """The loss of a typical shortfall over the loss of 1, but no more than the whole fit would
        be with such shortfalls. If M = 0 has no loss and no cost, nothing sets a scale."""
        if not (self.losses_at_zero.any() or self.minimisers().any()):
            return 0.0
        typical, at_one = self.fit.loss.value(np.array([self.fit.unit, 1.0])).tolist()
        weight = self.fit.scale * float(self.fit.weigh(self.comparisons.counts()).sum())
        return typical * min(weight, 1 / at_one if at_one else math.inf)

    @cached_property
    def escapes_for_free(self) -> bool:
        """Whether M = 0 is feasible and costs nothing, and weight on the free directions then takes
        every loss to zero, if only in the limit."""
        view = self.whitened.get(0)
        if len(self.penalties) > 1 or view is None or view.subspace.cells is None:
            return False
        charged = self.losses_at_zero > 0
        escapes = self.comparisons.all_escape(view.subspace.cells, charged)
        return bool(self._loss_dies_away and escapes and not self.minimisers().any())

    @property
    def _loss_dies_away(self) -> bool:
        return bool(self.fit.loss.value(np.array([-1e100]))[0] < _NO_LOSS)

    def along_a_ray(self) -> "Margins | None":
        """For a loss that is never quite zero: margins under the hinge, such that multiples of a
        point that scores zero there take this objective to zero. None if multiples have a cost."""
        is_linear = all(isinstance(g, DataTerm) for each in self.penalties for g in each.parts)
        if not (is_linear and self._loss_dies_away):
            return None
        return replace(self, fit=replace(self.fit, loss=LOSSES["hinge"], margin=self.fit.unit))

    def costless_part(self, M: Array) -> Array:
        """Each metric without what its penalty charges for."""
        parts = self.minimisers()
        for k, penalty in enumerate(self.penalties):
            costs = [g for g in penalty.parts if not isinstance(g, Constraint | CustomTerm)]
            if all(g.is_nil for g in costs):
                parts[k] = M[k]
            elif all(isinstance(g, DataTerm) for g in costs):
                view = self.whitened.get(k)
                if k not in self.whitened or (view and not view.pays_for_all):
                    parts[k] = unpaid_part(M[k], sum_of(costs).gradient(M[k]))
        return parts

    # The coordinates of the bound

    @cached_property
    def whitened(self) -> dict[int, Whitened | None]:
        """The coordinates of each metric whose penalty may be blind to some direction."""
        views = {}
        for k, penalty in enumerate(self.penalties):
            each = [seen for part in penalty.parts if (seen := part.seen()) is not None]
            if len(each) == len(penalty.parts):
                matrices = [A for seen in each for A in seen]
                views[k] = self._view(penalty, matrices, self.comparisons.near_pairs(k))
        return views

    def _view(self, penalty: PenaltyTerm, seen: list[Array], near: IntArray) -> Whitened | None:
        support, d = self.support, self.points.d
        # The points are zero in excluded columns, so a term that sees only them needs no more care.
        handled = support.is_whole or not (support.diagonal or support.Q is not None or seen)
        if isinstance(penalty, DataTerm) and handled:
            return penalty.whiten(self.points, near)
        Q = support.basis(d)  # leaving a column out must not lead off the support
        paid = penalty.gradient(np.zeros((d, d)))
        return keep_columns(self.points, near, [*seen, np.eye(d) - Q @ Q.T], paid, support.diagonal)

    def basis(self, k: int) -> Array | None:
        """In which S_k is judged, unless that is the caller's columns."""
        view = self.whitened.get(k)
        return view.basis if view and not view.is_plain else None

    def share_coordinates(self, other: Self) -> None:
        """Take ``whitened`` from margins that differ only in their limit on the rank."""
        vars(self)["whitened"] = other.whitened

    @cached_property
    def has_free_directions(self) -> bool:
        views = self.whitened.values()
        return any(view is not None and view.subspace.cells is not None for view in views)

    def free_rows(self, rows: Rows) -> BoolArray:
        """The rows that weight on a free direction satisfies at no cost."""
        escapes = [
            view.subspace.escapes(pairs) if (view := self.whitened.get(k)) else np.zeros(len(pairs))
            for k, pairs in enumerate(rows.pairs)
        ]
        return rows.matrix @ np.concatenate(escapes).astype(float) > 0

    # The bound

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """scale * sum w (alpha margin - loss*(alpha)) - sum_k g_k*(S_k), for feasible multipliers
        near the given ones. No loss or penalty is negative, so 0 is a bound when all else fails."""
        found = (each.own_bound(multipliers) for each in (self, *self.relaxations))
        return max(found, key=lambda each: each[0])

    @cached_property
    def relaxations(self) -> list["Margins"]:
        """If the constraints keep a column that the bound could leave out, their multipliers must
        make the slack definite there, which fails when they are zero. So it is also tried without
        any constraints, and without those that see that column."""
        kept = [[g for g in each.parts if not isinstance(g, Constraint)] for each in self.penalties]
        if not (self.n_constraints and self.whitened and all(kept)):
            return []
        bare = replace(self, penalties=tuple(map(sum_of, kept)), n_constraints=0)
        sizes = [
            [len(v.subspace.kept) if v else 0 for v in m.whitened.values()] for m in (self, bare)
        ]
        if sizes[0] == sizes[1]:
            return []

        def blinded(term: PenaltyTerm, view: Whitened | None) -> PenaltyTerm:
            if not (view and isinstance(term, Linear)):
                return term
            blind = [is_null(A, view.subspace.redundant, is_psd=False).all() for A in term.A]
            return replace(term, live=term.live & blind)

        each = enumerate(self.penalties)
        fewer = (sum_of([blinded(part, bare.whitened.get(k)) for part in g.parts]) for k, g in each)
        return [bare, replace(self, penalties=tuple(fewer))]

    def own_bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """``bound``, without a look at the relaxations."""
        witnesses, trivial = self.witnesses(multipliers), (0.0, self.pack(_NO_KEYS, np.zeros(0)))
        if (dual := self._dual_point(multipliers)) is None:
            return trivial
        conjugate = self._conjugate(dual, witnesses)
        value = fenchel_bound(lambda scale: dual.gain(scale) * self.fit.scale, conjugate)
        if value == -math.inf or (value < 0 and not multipliers):
            return trivial
        scaled = {n: A * conjugate.scale for n, A in dual.public.items() if n in ("alpha", "rest")}
        return value, {**dual.public, **scaled, **self.pack_witnesses(conjugate.witnesses)}

    def _conjugate(self, dual: forms.DualPoint, witnesses: Sequence[Witness]) -> Conjugate:
        """The multipliers shrink until each penalty has a cover of its S_k at a finite cost."""
        if None in self.whitened.values():
            return Conjugate(math.inf)
        size = self.fit.scale * (dual.fit.weigh(dual.totals).sum() * self.fit.unit + abs(dual.rest))
        sums = [self._matrix(k, dual, size + 1e-150) for k in in_turn(range(len(self.penalties)))]
        if not all(np.isfinite(A).all() for _, A, _ in sums):
            return Conjugate(math.inf)
        both = in_turn(zip(sums, witnesses, strict=True))
        proposals = [propose(g.parts, A, witness, support) for (g, A, support), witness in both]
        if not (scale := 1 / max(1.0, *(needed for needed, _ in proposals))) > 0:
            return Conjugate(math.inf)
        witnesses = [{name: W * scale for name, W in each.items()} for _, each in proposals]
        cost = Ball(0.0)
        for (penalty, A, support), witness in zip(sums, witnesses, strict=True):
            cover = penalty.cover(witness, len(A))
            if not (cover.cost < math.inf and dominates(cover, A * scale, support)):
                return Conjugate(math.inf)
            cost += cover.cost
        return Conjugate(cost.high, scale, witnesses)

    def _matrix(
        self, k: int, dual: forms.DualPoint, size: float
    ) -> tuple[PenaltyTerm, Array, Support]:
        """The penalty that judges S_k, a matrix above S_k despite rounding, and where M may lie.
        ``size`` is roughly the bound, which says how sharp that matrix must be."""
        penalty, support, view = self.penalties[k], self.support, self.whitened.get(k)
        if view and view.is_plain:
            support = support.without(view.left_out)
        elif view:
            penalty, support = Trace(view.costs), WHOLE
        pairs, weights = dual.pairs[k], self.fit.scale * dual.sums[k]
        basis, unnoticed = self.basis(k), _NOTICEABLE * size * penalty.ridge(size)
        folded = 0.0 if dual.summed is None else self.fit.scale * dual.summed

        def spare(S: Array) -> Array | float:
            """Multipliers that must shrink anyway lose little more by a larger allowance."""
            if view is None or basis is None or not np.isfinite(S + folded).all():
                return unnoticed
            excess = np.linalg.eigvalsh(S + folded - np.diag(view.costs))[-1]
            return np.maximum(1e-3 * excess * view.costs, unnoticed)

        A, allowance = self.points.quick_scatter(pairs, weights, basis, spare)
        if basis is None and (allowance > unnoticed).any():
            A, allowance = self.points.scatter(pairs, weights, sharp=True)
        A.flat[:: len(A) + 1] += allowance
        return penalty, A + folded, support

    def _dual_point(self, multipliers: Multipliers) -> forms.DualPoint | None:
        if "shares" in multipliers and not self.has_free_directions:
            return forms.by_pairs(self.comparisons, multipliers, self.fit)
        keys, alpha = forms.unpack_rows(self.comparisons, multipliers)
        if keys.size == 0 and not (multipliers.keys() & self._witness_names or self._has_floor):
            return None
        rows = self.comparisons.rows(keys)
        if self.has_free_directions:  # S must not see the columns that the bound leaves out
            alpha = np.where(self.free_rows(rows), 0.0, alpha)
        dual = forms.by_rows(self.comparisons, rows, np.minimum(alpha, 1e60), self.fit)
        if "at" not in multipliers:
            return dual
        at, rest = self._folded(multipliers)
        fold: Scan | None = _FOLDS.get((self, at.tobytes()))
        if fold is None or not np.isin(keys, fold.keys, assume_unique=True).all():
            fold = self.scan(at, 0.0, len(keys), keys)[1]
        return forms.with_fold(dual, rows, fold, at, rest) if isinstance(fold, Fold) else None

    def _folded(self, multipliers: Multipliers) -> tuple[Array, float]:
        """The point at which the rows outside ``index`` take their slopes, and their share."""
        rest = as_floats(multipliers.get("rest", ()), "rest")
        if not self.can_fold or rest.size != 1 or not np.size(multipliers.get("index", ())):
            raise InputError("at needs all the impostors, a gradient, an index and one rest.")
        return symmetrize(self._stacked(multipliers, "at")), min(max(rest.item(), 0.0), 1.0)

    @cached_property
    def _has_floor(self) -> bool:
        """Terms that are least at different points cost something even where no row does."""
        return any(len(g.parts) > 1 and g.minimiser(self.points.d).any() for g in self.penalties)

    # Multipliers in their public form

    def pack(self, keys: IntArray, alpha: Array, witnesses: Sequence[Witness] = ()) -> Multipliers:
        return {**forms.pack_rows(self.comparisons, keys, alpha), **self.pack_witnesses(witnesses)}

    def pack_witnesses(self, witnesses: Sequence[Witness]) -> Multipliers:
        """Those that some penalty reads, each stacked over the metrics."""
        shapes = {name: W.shape for each in witnesses for name, W in each.items()}
        return {
            name: np.stack([each.get(name, np.zeros(shape)) for each in witnesses])
            for name, shape in shapes.items()
            if name in self._witness_names
        }

    def unpack(self, multipliers: Multipliers) -> tuple[IntArray, Array, Array | None]:
        """The sorted keys of the rows with a positive multiplier, those multipliers, and U."""
        keys, alpha = forms.unpack_rows(self.comparisons, multipliers)
        if "at" in multipliers:
            at, rest = self._folded(multipliers)
            every = self.scan(at, 0.0, self.comparisons.n_keys, _NO_KEYS)[1]
            slopes = rest * every.slopes if isinstance(every, Fold) else np.zeros(len(every.keys))
            others = np.isin(every.keys, keys, assume_unique=True, invert=True)
            index, alpha = np.r_[keys, every.keys[others]], np.r_[alpha, slopes[others]]
            keys, alpha = forms.unpack_rows(self.comparisons, {"index": index, "alpha": alpha})
        return keys, alpha, self._stacked(multipliers, "U") if "U" in multipliers else None

    @cached_property
    def _witness_names(self) -> set[str]:
        return {name for g in self.penalties for part in g.parts for name in part.witnesses}

    def witnesses(self, multipliers: Multipliers) -> list[Witness]:
        """For each metric, those of the multipliers that its penalty reads."""
        known = dict.fromkeys([*forms.NAMES, *forms.WITNESSES, *sorted(self._witness_names)])
        if unknown := set(multipliers) - set(known):
            raise InputError(f"Unknown multipliers {sorted(unknown)}. Allowed: {', '.join(known)}.")
        stacks = {n: self._stacked(multipliers, n) for n in multipliers if n in self._witness_names}
        return [
            {name: stacks[name][k] for part in g.parts for name in part.witnesses if name in stacks}
            for k, g in enumerate(self.penalties)
        ]

    def _stacked(self, multipliers: Multipliers, name: str) -> Array:
        values, K = as_floats(multipliers[name], name), len(self.penalties)
        shape = {"nu": (K, self.n_constraints), "tau": (K,)}.get(name, (K, *[self.points.d] * 2))
        if values.size != math.prod(shape):
            raise InputError(f"{name} must have the shape {shape}, but it is {values.shape}.")
        return np.clip(values, -1e100, 1e100).reshape(shape)
