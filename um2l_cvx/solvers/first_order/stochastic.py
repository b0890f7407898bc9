"""The proximal stochastic method of the paper's equation 5, on mini-batches."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._run import Run
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.first_order.prox import Prox, prox_of
from um2l_cvx.solvers.registry import lacks

BATCH_SIZE = 64
_STEPS, _PASSES = 3000, 20  # without max_iter, a solve takes whichever of these is more
_MEMORY = 4  # step s enters the average with a weight that grows as s ** (_MEMORY - 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """A mini-batch's loss, with a subgradient and the multipliers that make it up."""

    loss: float
    gradient: Array
    keys: IntArray
    alpha: Array


@dataclass(eq=False)
class MetricStream:
    """K metrics that take one proximal subgradient step for each mini-batch.

    Step s has size D / (2 G sqrt(s)), as Theorem 1 needs, with the optimum's size D and the
    gradients' size G estimated on the way. The fields are the whole state, so
    ``MetricStream(**vars(stream))`` continues exactly as ``stream`` would. No step changes an array
    in place.
    """

    metrics: Array  # (K, d, d), the last iterate
    average: Array  # of the iterates, favouring late ones; less noisy, so predict with this
    radius: float  # the least size assumed of the optimum
    n_steps: int = 0
    squared_gradients: float = 0.0

    @classmethod
    def start(
        cls, batch: MarginProblem, rng: np.random.Generator, init: Array | None = None
    ) -> Self:
        """Begin at the feasible ``init``, or at unequal random metrics on the batch's scale."""
        if reason := lacks("stochastic", batch) if isinstance(batch, UM2LProblem) else None:
            raise InputError(f"A stream cannot take this problem: {reason}.")
        margins, (K, d, _) = batch.margins, batch.shape
        V = margins.points.differences(_listed(margins).pairs)
        typical = float(np.vdot(V, V)) / len(V) or 1.0
        size = margins.fit.unit / typical  # puts a typical pair a margin apart
        if init is None:
            L = np.eye(d) + 0.5 * rng.normal(size=(K, d, d)) / math.sqrt(d)
            L[:, ~V.any(axis=0)] = 0
            lowest = batch.start()
            init = batch.make_feasible(lowest + size * L @ L.transpose(0, 2, 1))
        return cls(init, init, radius=size * math.sqrt(K * d))

    def update(self, batch: MarginProblem) -> float:
        """One step on all the triplets of ``batch``, under any kappa.

        Returns the batch's objective before the step, which is the term that regret sums.
        """
        margins = self._margins_of(batch)
        penalty = margins.penalty(self.metrics)
        which = np.arange(margins.comparisons.count)
        return self.step(margins, which, len(which), _proxes(margins)).loss + penalty

    def sweep(
        self, problem: MarginProblem, rng: np.random.Generator, batch_size: int = BATCH_SIZE
    ) -> None:
        """One pass over the triplets of ``problem``, in shuffled mini-batches."""
        margins = self._margins_of(problem)
        proxes = _proxes(margins)
        for which in _batches(margins.comparisons.count, batch_size, rng):
            self.step(margins, which, len(which), proxes)

    def _margins_of(self, batch: MarginProblem) -> Margins:
        if batch.shape != self.metrics.shape:
            (K, d, _), (own_K, own_d, _) = batch.shape, self.metrics.shape
            raise InputError(
                f"This batch has {K} metrics on {d} columns, but the stream began with {own_K} on "
                f"{own_d}. Keep both the same, or start a new stream."
            )
        return batch.margins

    def step(self, margins: Margins, which: IntArray, size: float, proxes: list[Prox]) -> Sample:
        sample = _sample(margins, self.metrics, which, size)
        slopes = [g.gradient(M) for g, M in zip(margins.penalties, self.metrics, strict=True)]
        self.squared_gradients += sum(float(np.vdot(G, G)) for G in (sample.gradient, *slopes))
        self.n_steps += 1
        if self.squared_gradients > 0:
            radius = max(self.radius, float(np.linalg.norm(self.average)))
            step = radius / (2 * math.sqrt(self.squared_gradients))
            convexity = min(prox.convexity for prox in proxes)
            if convexity:  # a strongly convex objective allows steps that fall as 1 / s
                step = min(step, 1.5 / (convexity * self.n_steps))
            moved = []
            for prox, V in zip(proxes, self.metrics - step * sample.gradient, strict=True):
                prox.forget()  # one sweep errs by O(step), which the shrinking steps average out
                moved.append(prox(V, step, accuracy=1e-2, sweeps=1))
            self.metrics = np.stack(moved)
        share = _MEMORY / (self.n_steps + _MEMORY - 1)
        self.average = (1 - share) * self.average + share * self.metrics
        return sample


def solve_stochastic(problem: MarginProblem, run: Run) -> None:
    """Averages over the passes give both the point and the multipliers of the certificate."""
    margins, request = problem.margins, run.request
    run.offer(run.x)
    rng = np.random.default_rng(request.seed)
    stream, proxes = MetricStream.start(problem, rng, request.init), _proxes(margins)
    count, every = margins.comparisons.count, np.arange(margins.comparisons.n_keys)
    batch_size = max(BATCH_SIZE, count // 200)
    budget = request.max_iter or max(_STEPS, _PASSES * math.ceil(count / batch_size))
    alpha, U = np.zeros(len(every)), np.zeros(problem.shape)
    passes, due = 0, 0.0
    while not run.done and run.n_iter < budget:
        passes += 1
        share = _MEMORY / (passes + _MEMORY - 1)
        alpha, U = (1 - share) * alpha, (1 - share) * U
        batches = _batches(count, batch_size, rng)
        for which in batches[: budget - run.n_iter]:
            sample = stream.step(margins, which, count / len(batches), proxes)
            alpha[sample.keys] += share * sample.alpha
            witnesses = np.stack([prox.witness.get("U", 0 * U[0]) for prox in proxes])
            U += share / len(batches) * witnesses
            run.n_iter += 1
            if request.expired():
                break
        if run.n_iter >= min(due, budget) or request.expired():
            due = 1.1 * run.n_iter + 10
            run.offer(stream.average, margins.pack(every, alpha, [{"U": each} for each in U]))
    if not run.done:
        run.notes.append(
            f"The stochastic method took its default of {budget} steps. Its error falls as one "
            "over their square root, so it suits a tol of about 1e-2."
        )


def _listed(margins: Margins) -> Listed:
    assert isinstance(margins.comparisons, Listed)
    return margins.comparisons


def _proxes(margins: Margins) -> list[Prox]:
    return [prox_of(penalty, margins.points.d) for penalty in margins.penalties]


def _batches(count: int, batch_size: int, rng: np.random.Generator) -> list[IntArray]:
    return np.array_split(rng.permutation(count), math.ceil(count / batch_size))


def _sample(margins: Margins, M: Array, which: IntArray, size: float) -> Sample:
    """The loss of the triplets ``which``, summed and divided by ``size``."""
    listed = _listed(margins)
    sides = listed.near, listed.far
    near, far = (margins.points.differences(listed.pairs[side.pair[which]]) for side in sides)
    near_value, near_share, near_choice = _measure(listed.near, which, near, M)
    far_value, far_share, far_choice = _measure(listed.far, which, far, M)
    fit = margins.fit.of(which)
    shortfall = fit.margin + near_value - far_value
    alpha, share = fit.loss.gradient(shortfall), fit.scale * listed.count / size
    V = np.concatenate([near, far])
    pulls = np.hstack([fit.weigh(alpha) * near_share, -fit.weigh(alpha) * far_share]) * share
    keys = which * listed.width + near_choice * listed.far_width + far_choice
    return Sample(fit.total(shortfall) * share, (V.T * pulls[:, None]) @ V, keys, alpha)


def _measure(
    side: Side, which: IntArray, V: Array, M: Array
) -> tuple[Array, Array, IntArray | int]:
    """One side's values, the (K, batch) share of each metric in them, and kappa's choices."""
    distances = np.einsum("kij,ij->ki", V @ M, V)
    choice: IntArray | int = 0
    if side.weights is not None:
        shares = side.weights[which].T
    elif side.metric is not None:
        shares = np.eye(len(M))[:, side.metric[which]]
    else:
        choice = distances.argmin(axis=0) if side.extreme == "min" else distances.argmax(axis=0)
        shares = np.eye(len(M))[:, choice]
    return (shares * distances).sum(axis=0), shares, choice
