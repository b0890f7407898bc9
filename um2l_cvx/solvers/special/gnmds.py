"""GNMDS by an augmented Lagrangian on a factor of G, which decomposes no n x n matrix."""

import math
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import EPS, blocks, psd_factor, symmetrize
from um2l_cvx._run import Request, Run
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.models.gnmds import GNMDSProblem
from um2l_cvx.solvers.first_order.losses import SmoothLoss, smooth_loss
from um2l_cvx.solvers.margins import solve_margins
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import MethodOfMultipliers, Progress


class Graph:
    """The compared pairs as edges. It works on factors L of G = L L', in their own precision,
    and never forms G.

    L has a row for each of ``objects``, those that are in some comparison.
    """

    def __init__(self, listed: Listed) -> None:
        self.objects = listed.used_points()
        self.n = n = len(self.objects)
        rows = listed.rows(np.arange(listed.count))
        i, j = np.searchsorted(self.objects, rows.pairs[0]).T  # sorted, with i <= j
        self._i, self._j, self._matrix = i, j, rows.matrix
        self._adjoint = rows.matrix.T.tocsr()
        self._tiles = []
        for block in blocks(n, n):
            part = slice(*np.searchsorted(i, (block.start, block.stop)))
            places = (i[part] - block.start) * (n - block.start) + j[part] - block.start
            self._tiles.append((block, part, places))

        edges = np.flatnonzero(i != j)
        ends, others = np.r_[i[edges], j[edges]], np.r_[j[edges], i[edges]]
        twice = np.tile(edges, 2)
        self._incidence = sparse.csr_array((np.ones(len(ends)), (ends, twice)), (n, len(i)))
        # Each entry of the Laplacian names its number among the edges' weights and the degrees.
        own = np.arange(n)
        entries = np.r_[twice, len(i) + own], (np.r_[ends, own], np.r_[others, own])
        self._pattern = sparse.csr_array(entries, (n, n))
        #: (n, T): whether an object is in a comparison, and the square of its G_ii's coefficient.
        self.members = (self._incidence @ abs(self._adjoint)).sign()
        self.radial = (self._incidence @ self._adjoint).power(2)

    def margins(self, L: Array) -> Array:
        """Each comparison's far distance less its near one."""
        inner, squares = np.empty(len(self._i), L.dtype), np.einsum("ij,ij->i", L, L)
        for block, part, places in self._tiles:
            inner[part] = (L[block] @ L[block.start :].T).take(places)
        return self._matrix @ (squares.take(self._i) + squares.take(self._j) - 2 * inner)

    def pull_back(self, weights: Array, L: Array) -> Array:
        """S L, where the Laplacian S is the gradient in G of the weighted sum of margins."""
        edges, pattern = self._adjoint @ weights, self._pattern
        entries = np.concatenate([-edges, self._incidence @ edges], dtype=L.dtype)
        parts = entries.take(pattern.data), pattern.indices.copy(), pattern.indptr.copy()
        S = sparse.csr_array(parts, pattern.shape)
        S.eliminate_zeros()
        return S @ L


_SMALL = 30  # up to this many objects, the general method and its Newton finish are quicker,
_MANY, _DENSE = 200, 20  # and below this many, if each pair is in so many comparisons
_FIRST_RANK = 0.8  # times the root of the number of comparisons
_STIFFNESS = 4.0  # a shortfall of one margin moves a slope by this many typical slopes
_MEMORY = 8  # of one stage's L-BFGS
_IDLE = 1e-3  # an axis with less than this share of the mean variance is spare
_SPARE, _FEWEST_SPARE = 0.04, 6  # such axes are kept, as a share of the others and at least
_GROWTH, _SETTLED = 0.15, 7  # with none left after so many stages, the rank grows by this share
_SINGLE_GAP, _SINGLE_RANGE = 1e-4, 1e6  # single precision serves above this gap, in this range
_FIRST_SLOPE = 0.2
_ROOM = 0.02  # the share of the gap that is given up so that the bound passes its first test
_SHORT = 2.0  # an axis is short if the loss bends it less than this many times the penalty does
#: Tried on the Gram matrix. Where few comparisons fail, the best is a little above 1.
_MULTIPLES = np.r_[0, 1, 1 + np.geomspace(1e-5, 0.1, 9)]
_STEPS, _MOST_STEPS = 10, 100  # in a stage
#: Stages grow by this factor after so many have not taken the gap to this share of its record.
_LONGER, _SLOW, _PROGRESS = 1.5, 5, 0.7
#: Another method takes over if so many steps an object have not cut the gap to this share. One of
#: its own steps costs more as the objects grow in number.
_PATIENCE, _BRISK = 1.5, 0.3
_REPORT = 100  # steps between certificates that are not expected to close the gap
#: The cost of a point and of a bound, in Cholesky factorisations and in passes over the matrix.
_POINT, _BOUND = (2, 200), (8, 60)
_SAMPLE = 600  # the side at which those two are timed
_OVERRUN = 1.0  # seconds by which judging may pass max_time
_HANDOVER = 30  # another method needs the time of so many certificates


class Factors:
    """Each ``stage`` improves the factor L and the ``slopes``, and estimates their gap.

    L is kept on its principal axes. The spare ones are never let fall to zero, so that descent acts
    on them as a subspace iteration, and finds any direction that the dual bound still objects to.
    """

    def __init__(self, problem: GNMDSProblem, request: Request) -> None:
        self.graph, self.fit, self.lam = Graph(problem.listed), problem.margins.fit, problem.lam
        self.n_objects = problem.n_objects
        self.rng, self.stages, self.gap = np.random.default_rng(0), 0, 1.0
        n, count = self.graph.n, problem.listed.count
        self.slopes, self.typical = np.zeros(count), _FIRST_SLOPE * min(self.fit.loss.cap, 1)
        self.bends = self.fit.weigh(np.full(count, 1 / self.rho))
        rank = min(max(int(_FIRST_RANK * math.sqrt(count)), _FEWEST_SPARE), n - 1)
        self.L = self.rng.normal(size=(n, rank)) * math.sqrt(0.3 * self.fit.unit / rank)
        if request.init is not None and request.init.any():
            given = Metric.of(request.init).L[self.graph.objects]
            if np.ptp(given, axis=0).any():
                self.L, self.stages = given, _SETTLED
        if request.multipliers and self.stages:
            keys, slopes, _ = problem.margins.unpack(request.multipliers)
            self.slopes[keys] = np.minimum(slopes, self.fit.loss.cap)
            self.typical = self._typical_slope()
        self.multiple, self.upper, self.lower, self._excess = 1.0, math.inf, 0.0, 1.0
        self._seen: Array | None = None  # S, on the axes of L
        self._turn()

    @property
    def rho(self) -> float:
        return self.fit.unit / (_STIFFNESS * self.typical)

    def _typical_slope(self) -> float:
        weights = self.fit.weigh((self.slopes > 0).astype(float))
        return float(weights @ self.slopes / weights.sum()) if weights.any() else self.typical / 4

    def stage(self, method: MethodOfMultipliers) -> None:
        self._move_short_axes()
        self._resize()
        groups = np.arange(len(self.slopes))
        loss = smooth_loss(self.fit.loss, self.fit, groups, self.slopes, self.rho)
        stage = _Stage(self, loss)
        z = method.minimise(stage, np.zeros(self.L.size + 1, self.L.dtype), memory=_MEMORY)
        self.L, self.stages = stage.factor(z), self.stages + 1
        self._turn()
        margins = self.graph.margins(self.L)
        self.slopes = loss(self.fit.margin - margins)[1]
        self.bends = loss.curvature(self.fit.margin - margins, self.slopes)
        self.typical = math.sqrt(self.typical * self._typical_slope())
        self._estimate(margins)

    def _turn(self) -> None:
        """Centre L and turn it to its principal axes, in the precision that the gap calls for."""
        L = self.L - self.L.mean(axis=0, dtype=np.float64)
        squares, axes = np.linalg.eigh(L.T @ L)
        self.squares = np.maximum(squares[::-1], EPS * squares[-1] + 1e-300)
        sizes = np.array([self.lam, self.fit.unit, np.max(self.fit.weights), squares[-1] / len(L)])
        in_range = sizes.min() > 1 / _SINGLE_RANGE and sizes.max() < _SINGLE_RANGE
        single = in_range and self.gap > _SINGLE_GAP
        self.L = (L @ axes[:, ::-1]).astype(np.float32 if single else np.float64)

    def _move_short_axes(self) -> None:
        """A projected gradient step in G itself, on the axes too short to move fast in a factor."""
        # Along a random unit axis, a margin has a mean square of about 12 / n².
        curvature = 12 * float(self.bends.sum()) / len(self.L) ** 2 + 1e-300
        short = curvature * self.squares < _SHORT * self.lam
        if self._seen is None or not short.any():
            return
        old, pull = np.diag(self.squares[short]), self._seen[np.ix_(short, short)]
        pull -= self.lam * np.eye(len(old))
        basis = self.L[:, short] / np.sqrt(self.squares[short])
        new = psd_factor(old + pull / curvature)
        change = self.graph.margins(basis @ new) - self.graph.margins(self.L[:, short])
        gain, cost = np.vdot(pull, new @ new.T - old), self.bends @ change**2
        if gain > 0:
            share = min(gain / max(cost, gain), 0.99)
            values, vectors = np.linalg.eigh((1 - share) * old + share * new @ new.T)
            self.L[:, short] = basis @ (vectors * np.sqrt(np.abs(values)))
            self._turn()

    def _resize(self) -> None:
        (n, rank), mean = self.L.shape, float(self.squares.mean())
        used = int(np.count_nonzero(self.squares > _IDLE * mean))
        wanted = min(used + max(int(_SPARE * used), _FEWEST_SPARE), n - 1)
        floor = 0.1 * _IDLE * min(10 * self.gap, 1) * mean
        if used == rank < wanted and self.stages >= _SETTLED:
            more = min(max(int(_GROWTH * rank), _FEWEST_SPARE), n - 1 - rank)
            self.L = np.hstack([self.L, self.rng.normal(size=(n, more)) * math.sqrt(floor / n)])
            self._turn()
        else:
            self.L, self.squares = self.L[:, :wanted], self.squares[:wanted]
        lifted = np.maximum(self.squares, floor)
        self.L, self.squares = self.L * np.sqrt(lifted / self.squares).astype(self.L.dtype), lifted

    def _estimate(self, margins: Array) -> None:
        """The largest eigenvalue of S is taken on the span of L, so ``lower`` is optimistic."""
        fit, penalty = self.fit, self.lam * float(self.squares.sum())
        values = [fit.total(fit.margin - t * margins) + t * penalty for t in _MULTIPLES]
        self.multiple, self.upper = float(_MULTIPLES[np.argmin(values)]), min(values)
        basis = self.L / np.sqrt(self.squares).astype(self.L.dtype)
        seen = basis.T @ self.graph.pull_back(fit.weigh(self.slopes), basis)
        self._seen = symmetrize(seen.astype(np.float64))
        self._excess = float(np.linalg.eigvalsh(self._seen)[-1]) / self.lam
        self.lower = fit.gain(self.slopes / max(self._excess, 1))
        self.gap = max(1 - self.lower / self.upper, EPS) if self.upper > 0 else EPS

    def multipliers(self) -> Multipliers:
        """Shrunk as far as the bound is likely to need, which spares it an eigenvalue."""
        slopes = self.slopes * np.greater(self.fit.weights, 0)
        return {"alpha": slopes / max(self._excess * (1 + _ROOM * self.gap), 1)}

    def gram(self) -> Array:
        L = np.zeros((self.n_objects, self.L.shape[1]))
        L[self.graph.objects] = self.L - self.L.mean(axis=0, dtype=np.float64)
        L *= math.sqrt(self.multiple)
        return L @ L.T


class _Stage:
    """The smoothed objective, in variables z in which its Hessian is about the identity.

    An entry of L is scaled by its object's degree and its axis's variance. Moving one object away
    from the origin is stiffer by about the rank, as it changes every margin that the object is in.
    Moving them all is not, since those changes cancel; so the last entry of z scales the whole.
    """

    def __init__(self, factors: Factors, loss: SmoothLoss) -> None:
        self.graph, self.fit, self.lam, self.loss = factors.graph, factors.fit, factors.lam, loss
        self.L = L = factors.L
        graph, bends = self.graph, factors.bends
        stiffness = np.outer(graph.members @ bends, 8 * factors.squares / len(L)) + 2 * self.lam
        self.units = (1 / np.sqrt(stiffness)).astype(L.dtype)
        self.outward = L * self.units
        lengths = np.einsum("ij,ij->i", self.outward, self.outward) + 1e-30
        kept = 1 / np.sqrt(1 + 4 * (graph.radial @ bends) * lengths)
        self.damping = ((1 - kept) / lengths).astype(L.dtype)
        whole = 4 * bends @ graph.margins(L) ** 2 + 2 * self.lam * factors.squares.sum()
        self.whole = 1 / math.sqrt(whole)

    def _damped(self, Z: Array) -> Array:
        along = self.damping * np.einsum("ij,ij->i", self.outward, Z)
        return Z - self.outward * along[:, None]

    def factor(self, z: Array) -> Array:
        L = self._damped(z[:-1].reshape(self.L.shape))
        L *= self.units
        L += (1 + self.whole * float(z[-1])) * self.L
        return L

    def __call__(self, z: Array) -> tuple[float, Array]:
        L, gradient = self.factor(z), np.empty_like(z)
        value, slopes = self.loss(self.fit.margin - self.graph.margins(L))
        pull = self.graph.pull_back(-2 * self.fit.weigh(slopes), L)
        pull += 2 * self.lam * L
        gradient[-1] = self.whole * np.vdot(pull, self.L)
        pull *= self.units
        gradient[:-1] = self._damped(pull).ravel()
        return value + self.lam * np.einsum("ij,ij->i", L, L).sum(dtype=np.float64).item(), gradient


@solve_fast.register(GNMDSProblem)
def solve_gnmds(problem: GNMDSProblem, run: Run, *, newton: bool = True) -> None:
    """The general method takes over if this one stalls."""
    n, is_dense = problem.n_objects, len(problem.comparisons) > _DENSE * len(problem.listed.pairs)
    suits = n >= _MANY or (n > _SMALL and not is_dense)
    if suits and problem.is_convex and not problem.constraints:
        _descend(problem, run)
    if not (run.done and n >= _MANY):  # it begins with an n x n decomposition
        solve_margins(problem, run, newton=newton)


solve_first_order.register(GNMDSProblem)(partial(solve_gnmds, newton=False))


def _descend(problem: GNMDSProblem, run: Run) -> None:
    """Judging a point costs as much as many steps here, so it is done seldom. Under a time limit
    the method stops early enough to judge its point, and the bound if it can."""
    deadline = run.request.deadline + _OVERRUN
    point, bound = _judging_seconds(problem.n_objects) if deadline < math.inf else (0.0, 0.0)

    def left() -> float:
        return deadline - perf_counter()

    reserve = point + bound * (left() > 2 * (point + bound))
    run.request = replace(run.request, deadline=min(run.request.deadline, deadline - reserve))
    if run.request.init is not None and left() > 2 * point:
        run.offer(run.request.init)
    if run.done:
        if run.request.expired():
            run.notes.append(f"To score a point on so many objects takes about {point:.2g} s.")
        return
    factors, method = Factors(problem, run.request), MethodOfMultipliers(run, steps=_STEPS)
    slow, progress = Progress(_SLOW, _PROGRESS), Progress(_PATIENCE * problem.n_objects, _BRISK)
    aim, reported = 0.95 * run.request.tol, 0
    while True:
        factors.stage(method)
        slow.continues(factors.gap)
        if slow.idle % _SLOW == _SLOW - 1:
            method.steps = min(int(_LONGER * method.steps), _MOST_STEPS)
        stalled = not progress.continues(factors.gap, max(method.taken, 1))
        stalled = stalled and left() > _HANDOVER * (point + bound)
        if run.done or stalled or factors.gap <= aim or run.n_iter >= reported + _REPORT:
            bounded = reserve > point or left() > point + bound
            run.offer(factors.gram(), factors.multipliers() if bounded else None)
            aim, reported = factors.gap / 2 if factors.gap <= aim else aim, run.n_iter
            if run.done and not bounded:
                run.notes.append(f"No time was left for a bound, which takes about {bound:.2g} s.")
            if run.done or stalled:
                return


def _judging_seconds(n: int) -> tuple[float, float]:
    """About how long a point and a bound take on this machine."""
    A, times = np.eye(_SAMPLE) + 1, []
    for task, power in (np.linalg.cholesky, 3), (np.abs, 2):
        started = perf_counter()
        task(A)
        times.append((perf_counter() - started) * (n / _SAMPLE) ** power)
    return float(np.dot(_POINT, times)), float(np.dot(_BOUND, times))
