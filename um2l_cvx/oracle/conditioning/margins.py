"""Every model that charges a loss on margins is conditioned by a working set, guessed first."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, consecutive, gram_factor
from um2l_cvx.oracle._driver import Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning.measures import selection
from um2l_cvx.oracle.conditioning.working_set import Batch, MarginProgram, Objective, WorkingSet
from um2l_cvx.oracle.conic.backends import Size
from um2l_cvx.oracle.terms.metric import Limits, Parts

# These steer the search, and none can affect a bound's validity.
_FEWEST_TO_GUESS = 1000  # comparisons
_LIKELY_SHARE = 0.05  # of listed comparisons; a working set is seldom smaller
_SETTLED = 1.02  # the descent moves on once its list grows by less than this factor
_SEARCHES = 20  # the most searches for comparisons that a point violates
_LOOKAHEAD = 1.1  # an impostor this many times the margin's radius away is taken in early
#: In margins: over how much a kink in the loss is rounded, stage by stage.
WIDTHS = (1.0, 0.3, 0.1, 0.03)
STEPS = 80  # in each stage
_FIRMNESS = 3.0  # units of loss for each comparison, charged for missing a constraint by its size
_VOID = 1e-12  # a constraint that cancels to this share of its terms is met by every metric

#: The pairs that one metric measures, the matrix that takes their differences, and its transpose.
Edges = tuple[IntArray, sparse.csr_array, sparse.csr_array]


class Descent:
    """A rough minimiser, whose only use is to guess the first working set.

    It is a few hundred steps of SciPy's L-BFGS on factors of the metrics. Its point is never
    offered as an answer, and a wrong guess costs only further conic solves.

    Metric k is F F', with F = axes[k] @ L[k]. The axes make L = I a fair start. A diagonal metric
    keeps L diagonal, and a unit trace divides F by its norm.
    """

    def __init__(self, objective: Objective, batch: Batch, deadline: float) -> None:
        self.objective, self.deadline = objective, deadline
        # Without margins, the size of the distances is set by a trace or a constraint.
        self.unit = objective.unit(batch) or float(
            np.mean([m.distances(np.eye(len(m.basis)), batch.near) for m in objective.measures])
            / len(objective.measures[0].basis)
            or 1.0
        )
        self.typical_w = float(batch.w.mean())
        self.price = objective.weight * self.typical_w  # of a unit of a typical comparison's loss
        spans = [measure.whitened(batch.near, self.unit) for measure in objective.measures]
        self.axes, self.points = [axes for axes, _ in spans], [points for _, points in spans]
        self.flat = np.concatenate([np.eye(axes.shape[1]).ravel() for axes in self.axes])
        both = zip(objective.measures, self.axes, strict=True)
        self.limit_units = [_limit_units(measure.terms.limits, axes) for measure, axes in both]
        unit_loss = objective.loss.estimate(np.array([self.unit]), self.unit)[0][0]
        self.firmness = _FIRMNESS * float(unit_loss)

    def _factors(self, flat: Array) -> list[Array]:
        sides = [axes.shape[1] for axes in self.axes]
        parts = consecutive(side**2 for side in sides)
        return [flat[part].reshape(side, side) for part, side in zip(parts, sides, strict=True)]

    def _norm(self, k: int, L: Array) -> float | None:
        """What metric k's factor must be divided by, if its trace is fixed."""
        fixed = self.objective.measures[k].terms.fixes_trace
        return float(np.linalg.norm(self.axes[k] @ L)) + 1e-300 if fixed else None

    def advance(self, batch: Batch, width: float) -> Array:
        """Go on from the last point, and return the stack of metrics."""
        pairs, n = batch.distinct[0], len(self.points[0])
        incidence = selection(pairs[:, 0], n) - selection(pairs[:, 1], n)
        needed = [batch.measured(k) for k in range(len(self.axes))]
        edges = [(own, incidence[own], incidence[own].T.tocsr()) for own in needed]
        if self.flat.size:
            settings = {"method": "L-BFGS-B", "jac": True, "callback": self._watch_clock}
            options = {"maxiter": STEPS, "ftol": 1e-7, "gtol": 0.0}
            given = batch, edges, width
            self.flat = minimize(self._cost, self.flat, given, options=options, **settings).x
        raw = enumerate(self._factors(self.flat))
        factors = (self.axes[k] @ L / (self._norm(k, L) or 1.0) for k, L in raw)
        return np.stack([F @ F.T for F in factors])

    def _watch_clock(self, _: Array) -> None:
        if perf_counter() >= self.deadline:
            raise StopIteration  # SciPy then returns the last point

    def _cost(
        self, flat: Array, batch: Batch, edges: list[Edges], width: float
    ) -> tuple[float, Array]:
        """The objective over the price of one loss, and its gradient."""
        objective, factors, (pairs, near, far) = self.objective, self._factors(flat), batch.distinct
        norms = [self._norm(k, L) for k, L in enumerate(factors)]
        factors = [L / (norm or 1.0) for L, norm in zip(factors, norms, strict=True)]
        table, mapped = np.zeros((len(factors), len(pairs))), []
        for k, (own, incidence, _) in enumerate(edges):
            mapped.append(incidence @ (self.points[k] @ factors[k]))
            table[k, own] = np.einsum("ij,ij->i", mapped[k], mapped[k])
        nears, fars = table.take(near, axis=1), table.take(far, axis=1)
        near_weights, far_weights = batch.shares(nears, fars)
        r = batch.margin + batch.offset + np.sum(near_weights * nears - far_weights * fars, axis=0)
        if objective.free_threshold:
            r -= batch.signs * objective.best_threshold(batch, r, width * self.unit)
        losses, slope = objective.loss.estimate(r, width * self.unit)
        w = batch.w / self.typical_w
        cost, slope = float(w @ losses), w * slope
        gradients = []
        for k, (own, _, gather) in enumerate(edges):
            pull = np.bincount(near, slope * near_weights[k], len(pairs))
            pull -= np.bincount(far, slope * far_weights[k], len(pairs))
            F, terms = self.axes[k] @ factors[k], objective.measures[k].terms
            penalty, G = self._penalty(k, F @ F.T, len(batch))
            cost += penalty
            from_loss = self.points[k].T @ (gather @ (pull[own, None] * mapped[k]))
            gradient = 2 * from_loss + self.axes[k].T @ (G + G.T) @ F
            if norm := norms[k]:
                gradient = (gradient - np.vdot(gradient, factors[k]) * self.axes[k].T @ F) / norm
            gradients.append(np.diag(np.diag(gradient)) if terms.diagonal else gradient)
        return cost, np.concatenate([each.ravel() for each in gradients])

    def _penalty(self, k: int, M: Array, count: int) -> tuple[float, Array]:
        """Likewise for one metric's terms. A constraint is charged the square of its miss."""
        terms = self.objective.measures[k].terms
        estimates = [each.estimate(M) for each in terms.penalties if each.estimate]
        cost = sum(value for value, _ in estimates) / self.price
        G = sum((gradient for _, gradient in estimates), np.zeros_like(M)) / self.price
        if len(limits := terms.limits):
            values, firmness = np.tensordot(limits.A, M), count * self.firmness
            miss = (values - np.clip(values, limits.lower, limits.upper)) / self.limit_units[k]
            cost += firmness * float(miss @ miss)
            G = G + np.tensordot(2 * firmness * miss / self.limit_units[k], limits.A, 1)
        return cost, G


def _limit_units(limits: Limits, axes: Array) -> Array:
    """Each constraint's larger limit, or else its size at the start; infinite if M cannot miss."""
    seen = np.linalg.norm(axes.T @ limits.A @ axes, axis=(1, 2))
    full = np.linalg.norm(np.abs(axes).T @ np.abs(limits.A) @ np.abs(axes), axis=(1, 2))
    sizes = np.nan_to_num(np.abs([limits.lower, limits.upper]), posinf=0).max(axis=0)
    return np.where(seen > _VOID * full, np.where(sizes > 0, sizes, seen), np.inf)


State = Callable[[Batch, Parts], Program]


class MarginFormulation(Formulation):
    """``state`` writes the stated program of any comparisons, with the metrics as its first
    variables. A key names a comparison; where all of them are ``listed``, it is the row number."""

    def __init__(
        self, state: State, objective: Objective, shape: tuple[int, ...], listed: Batch
    ) -> None:
        self.state, self.shape, self.listed, self.count = state, shape, listed, len(listed)
        self.objective, self.measures = objective, objective.measures
        #: A low guess at the size of the working set, so that a hopeless one is refused at once.
        self.likely_rows = math.ceil(_LIKELY_SHARE * self.count)
        self.working, self._is_prepared = WorkingSet(objective.loss, 0, pools=False), False
        self._keys = np.zeros(0, dtype=np.int64)  # what the working set chooses from

    def _stated_on(self, batch: Batch) -> Program:
        parts = Parts()
        return parts.added_to(self.state(batch, parts), self.objective.weight * batch.w)

    def stated(self) -> Program:
        program = self._stated_on(self.listed)
        metrics = list(program.variables.values())[: len(self.measures)]
        return replace(program, read_x=lambda: np.reshape([M.value for M in metrics], self.shape))

    def evaluate(self, x: Array) -> float:
        program = self.stated()
        values = list(x.reshape(-1, *next(iter(program.variables.values())).shape))
        if self.objective.free_threshold:
            values.append(self._at_best_threshold(self.listed, self._stack(x)).threshold)
        return program.value_at(**dict(zip(program.variables, values, strict=False)))

    def _stack(self, x: Array) -> Array:
        """A vector weighs the columns, and so is a diagonal metric."""
        return np.diag(x)[None] if x.ndim == 1 else x.reshape(len(self.measures), *x.shape[-2:])

    def batch(self, keys: IntArray) -> Batch:
        return self.listed[keys]

    def first_keys(self) -> IntArray:
        """The comparisons to begin with."""
        return np.arange(self.count)

    def named(self, keys: IntArray, alpha: Array) -> Multipliers:
        """These comparisons' multipliers, as ``problem.dual_bound`` takes them."""
        every = np.zeros((self.count, *alpha.shape[1:]))
        every[keys] = alpha
        return {"alpha": every}

    def further_keys(self, M: Array, known: IntArray) -> IntArray:
        """Comparisons to add, if M violates any that are not ``known``."""
        return known[:0]

    def _size_of(self, sides: list[int], pairs: list[int], rows: int, diagonal: bool) -> Size:
        """The size of a program whose metrics measure so many pairs each."""
        if not self.measures[0].dense:
            return Size(tuple(sides), 8 * rows)
        entries = sides if diagonal else [side * (side + 1) // 2 for side in sides]
        cones = () if diagonal else tuple(sides)
        return Size(cones, int(np.dot(entries, pairs)) + 8 * rows, dense=sum(entries))

    def stated_size(self) -> Size:
        K, rows = len(self.measures), self.count * (1 if self.listed.is_linear else 2)
        return self._size_of([self.shape[-1]] * K, [rows] * K, self.count, len(self.shape) == 1)

    def size(self) -> Size:
        sides, diagonal = [each.side for each in self.measures], self.measures[0].terms.diagonal
        if not self._is_prepared:  # not yet worth decomposing the data for
            rows = self.likely_rows
            return self._size_of(sides, [rows // len(sides)] * len(sides), rows, diagonal)
        batch, rows = self.batch(self._keys[self.working.singles]), len(self.working.counts)
        pairs = [len(batch.measured(k)) + rows - len(batch) for k in range(len(sides))]
        pairs = [min(count, rows) if batch.is_linear else count for count in pairs]
        return self._size_of(sides, pairs, rows, diagonal)

    def prepare(self, deadline: float = math.inf) -> None:
        """Where there are enough comparisons for it to pay, guess which of them matter."""
        keys = self.first_keys()
        self._keys = keys = keys[self.batch(keys).w > 0]
        batch = self.batch(keys)
        working = WorkingSet(self.objective.loss, len(keys), pools=batch.is_linear)
        if len(keys) and self._is_worth_a_guess():
            working.guess(*self._shortfalls(self._rough_metrics(batch, deadline)))
        self.working, self._is_prepared = working, True

    def _is_worth_a_guess(self) -> bool:
        """The descent works on a square factor, even of a diagonal metric."""
        fewest = max(_FEWEST_TO_GUESS, self.shape[0] ** 2 / 4 * (len(self.shape) == 1))
        estimates = (each.estimate for m in self.measures for each in m.terms.penalties)
        return self.count >= fewest and all(estimates)

    def _rough_metrics(self, batch: Batch, deadline: float) -> Array:
        """Comparisons that are not listed are taken in as they come to matter."""
        descent, has_kink = Descent(self.objective, batch, deadline), self.objective.loss.has_kink
        for width in WIDTHS if has_kink else WIDTHS[:2]:
            for _ in range(_SEARCHES):
                M = descent.advance(self.batch(self._keys), width)
                if perf_counter() >= deadline:
                    return M
                known = len(self._keys)
                self._keys = np.r_[self._keys, self.further_keys(M, self._keys)]
                if len(self._keys) <= _SETTLED * known:
                    break
        return M

    def _shortfalls(self, M: Array) -> tuple[Array, Array]:
        return self._at_best_threshold(self.batch(self._keys), M).shortfalls(self.measures, M)

    def _at_best_threshold(self, batch: Batch, M: Array) -> Batch:
        """With a free threshold where the comparisons that cost want it, under the metrics M."""
        if not self.objective.free_threshold:
            return batch
        paid = self.batch(self._keys) if self._is_prepared else self.listed
        best = self.objective.best_threshold(paid, paid.shortfalls(self.measures, M)[0])
        return replace(batch, threshold=best)

    def revise(self, x: Array) -> bool:
        M = self._stack(x)
        self._keys = np.r_[self._keys, self.further_keys(M, self._keys)]
        return self.working.revise(*self._shortfalls(M))

    def conditioned(self, best: Array | None) -> Program:
        keys, objective = self._keys[self.working.members], self.objective
        if best is not None and len(keys) and (tail := objective.loss.tail):
            top = float(self._shortfalls(self._stack(best))[0].max())
            loss = replace(objective.loss, expression=lambda r: tail(r, top))
            objective = replace(objective, loss=loss)
        inner = MarginProgram(objective, self.batch(keys), self.working).program()

        def read_x() -> Array:
            M = inner.read_x()
            return M[0].diagonal().copy() if len(self.shape) == 1 else M.reshape(self.shape)

        def read_multipliers() -> Multipliers:
            return {**(found := inner.read_multipliers()), **self.named(keys, found["alpha"])}

        return replace(inner, read_x=read_x, read_multipliers=read_multipliers)


class EveryImpostor(MarginFormulation):
    """``targets`` has a row for each target pair, whose far pair is not used.

    The key of target pair t against the impostor l is n t + l.
    """

    def __init__(
        self, state: State, objective: Objective, targets: Batch, X: Array, y: IntArray
    ) -> None:
        super().__init__(state, objective, (X.shape[1],) * 2, targets)
        self.X, self.y, self.targets, self.likely_rows = X, y, targets.near, len(targets)
        self.count = int((len(y) - np.bincount(y)[y[self.targets[:, 0]]]).sum())

    def stated(self) -> Program:
        keys = np.flatnonzero(self.y[self.targets[:, :1]] != self.y)
        program = self._stated_on(self.batch(keys))
        read = program.read_multipliers
        return replace(program, read_multipliers=lambda: {**read(), "index": keys})

    def evaluate(self, x: Array) -> float:
        """Triplets well beyond the margin add nothing. Only each target's nearest one is kept."""
        inside = self._intruders(x, most=len(self.X), radii=_LOOKAHEAD)
        nearest = self._intruders(x, most=1, radii=np.inf)
        return self._stated_on(self.batch(np.union1d(inside, nearest))).value_at(M=x)

    def batch(self, keys: IntArray) -> Batch:
        target, impostor = np.divmod(keys, len(self.X))
        own = self.listed[target]
        return replace(own, far=np.column_stack([own.near[:, 0], impostor]))

    def named(self, keys: IntArray, alpha: Array) -> Multipliers:
        return {"alpha": alpha, "index": keys}

    def _intruders(self, M: Array, *, most: int, radii: float) -> IntArray:
        """Each target pair's ``most`` nearest impostors within radii * (margin + d_M(i, j))."""
        Z, y, n = (self.X - np.median(self.X, axis=0)) @ gram_factor(M), self.y, len(self.y)
        found = []
        for block in blocks(len(self.targets), n):
            i, j = self.targets[block].T
            far = cdist(Z[i], Z, "sqeuclidean")
            radius = radii * (self.listed.margin[block] + far[np.arange(len(i)), j] + 1e-300)
            radius[self.listed.w[block] == 0] = 0
            far[y[i, None] == y] = np.inf
            nearest = np.argpartition(far, min(most, n) - 1, axis=1)[:, :most]
            row, rank = np.nonzero(np.take_along_axis(far, nearest, axis=1) < radius[:, None])
            found.append((block.start + row) * n + nearest[row, rank])
        return np.sort(np.concatenate(found))

    def first_keys(self) -> IntArray:
        basis = self.measures[0].basis
        return self._intruders(basis @ basis.T, most=1, radii=np.inf)

    def further_keys(self, M: Array, known: IntArray) -> IntArray:
        crowd = int(np.bincount(known // len(self.X), minlength=1).max())
        if np.isin(self._intruders(M[0], most=crowd + 1, radii=1.0), known).all():
            return known[:0]
        close = self._intruders(M[0], most=2 * crowd + 2, radii=_LOOKAHEAD)
        return np.setdiff1d(close, known)
