"""The conditioning of every model that charges a loss on margins: a working set."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np
from scipy.spatial.distance import cdist

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, gram_factor
from um2l_cvx.oracle._driver import Formulation
from um2l_cvx.oracle._program import Program, Term
from um2l_cvx.oracle.conditioning.descent import WIDTHS, Descent
from um2l_cvx.oracle.conditioning.working_set import Batch, MarginProgram, Objective, WorkingSet
from um2l_cvx.oracle.conic.size import Size
from um2l_cvx.oracle.stated import Function
from um2l_cvx.oracle.terms.metric import MetricTerms, kappa, shared_out, stacked

# These steer the search, and none can affect a bound's validity.
_FEWEST_TO_GUESS = 1000  # comparisons
_LIKELY_SHARE = 0.05  # of listed comparisons; a working set is seldom smaller
_SETTLED = 1.02  # the descent moves on once its list grows by less than this factor
_SEARCHES = 20  # the most searches for comparisons that a point violates
_LOOKAHEAD = 1.1  # an impostor this many times the margin's radius away is taken in early


class Parts:
    """Hands plain functions to a stated program, and keeps the terms that their values rest on."""

    def __init__(self) -> None:
        self.penalties: dict[str, Term] = {}
        self.sides: dict[str, Term] = {}

    def penalty(self, terms: MetricTerms, suffix: str = "") -> Function:
        return lambda M: self.penalties.setdefault(suffix, terms.write(M)).value

    def kappa(self, side: str, weights: Array | None) -> Function:
        return lambda D: self.sides.setdefault(f"_{side}", kappa(side, weights, D)).value

    def added_to(self, program: Program, w: Array) -> Program:
        """The cost holds sum_t w_t loss_t, so that the multiplier of ``margin`` is w alpha."""

        def read_multipliers() -> Multipliers:
            alpha = np.divide(program.dual("margin"), w, out=np.zeros(len(w)), where=w > 0)
            if self.sides:
                alpha = shared_out(alpha, self.sides["_near"], self.sides["_far"])
            return {"alpha": alpha, **stacked(list(self.penalties.values()))}

        whole = program.with_terms(self.penalties | self.sides)
        return replace(whole, read_multipliers=read_multipliers)


class MarginFormulation(Formulation):
    """``state`` writes the stated program of any comparisons, with the metrics as its first
    variables. A key names a comparison; where all of them are ``listed``, it is the row number."""

    def __init__(
        self,
        state: Callable[[Batch, Parts], Program],
        objective: Objective,
        shape: tuple[int, ...],
        listed: Batch,
    ) -> None:
        self.state, self.shape, self.listed, self.count = state, shape, listed, len(listed)
        self.objective, self.measures = objective, objective.measures
        self._working: WorkingSet | None = None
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

    def _point(self, M: Array) -> Array:
        return M[0].diagonal().copy() if len(self.shape) == 1 else M.reshape(self.shape)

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

    def likely_rows(self) -> int:
        """A low guess at the size of the working set, so that a hopeless one is refused at once."""
        return math.ceil(_LIKELY_SHARE * self.count)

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
        if self._working is None:  # not yet worth decomposing the data for
            rows = self.likely_rows()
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
        self._working = working

    def _is_worth_a_guess(self) -> bool:
        """The descent works on a square factor, even of a diagonal metric."""
        fewest = max(_FEWEST_TO_GUESS, self.shape[0] ** 2 / 4 * (len(self.shape) == 1))
        return self.count >= fewest and Descent.can_estimate(self.objective)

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
        paid = self.listed if self._working is None else self.batch(self._keys)
        best = self.objective.best_threshold(paid, paid.shortfalls(self.measures, M)[0])
        return replace(batch, threshold=best)

    @property
    def working(self) -> WorkingSet:
        assert self._working is not None
        return self._working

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

        def read_multipliers() -> Multipliers:
            return {**(found := inner.read_multipliers()), **self.named(keys, found["alpha"])}

        return replace(
            inner, read_x=lambda: self._point(inner.read_x()), read_multipliers=read_multipliers
        )


class EveryImpostor(MarginFormulation):
    """``targets`` has a row for each target pair, whose far pair is not used.

    The key of target pair t against the impostor l is n t + l.
    """

    def __init__(
        self,
        state: Callable[[Batch, Parts], Program],
        objective: Objective,
        targets: Batch,
        X: Array,
        y: IntArray,
    ) -> None:
        super().__init__(state, objective, (X.shape[1],) * 2, targets)
        self.X, self.y, self.targets = X, y, targets.near
        self.count = int((len(y) - np.bincount(y)[y[self.targets[:, 0]]]).sum())

    def stated(self) -> Program:
        keys = np.flatnonzero(self.y[self.targets[:, :1]] != self.y)
        program = self._stated_on(self.batch(keys))
        return replace(
            program, read_multipliers=lambda: {**program.read_multipliers(), "index": keys}
        )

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

    def likely_rows(self) -> int:
        return len(self.targets)

    def further_keys(self, M: Array, known: IntArray) -> IntArray:
        crowd = int(np.bincount(known // len(self.X), minlength=1).max())
        if np.isin(self._intruders(M[0], most=crowd + 1, radii=1.0), known).all():
            return known[:0]
        close = self._intruders(M[0], most=2 * crowd + 2, radii=_LOOKAHEAD)
        return np.setdiff1d(close, known)
