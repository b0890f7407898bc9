"""What ``partial_fit`` carries from batch to batch: the solver's state, as plain data that can be
saved, and the rows that vote."""

from dataclasses import replace
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from um2l_cvx._base.checks import as_generator
from um2l_cvx._base.solution import Solution, Status
from um2l_cvx._base.types import Array, Seed
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.first_order.stochastic import MetricStream

StreamState: TypeAlias = dict[str, Any]
_FIELDS = ("metrics", "average", "radius", "n_steps", "squared_gradients")
_STEPS_OF_A_FIT = 1000


def begin(problem: UM2LProblem, random_state: Seed, solved: Array | None = None) -> StreamState:
    """A new stream; or one that goes on from the solution ``solved`` of ``problem``.

    A stream's first steps are long enough to undo a solution, so a solution counts as many steps
    already taken.
    """
    rng = as_generator(random_state)
    stream = MetricStream.start(problem, rng, solved)
    if solved is not None:
        stream.sweep(problem, rng)
        steps = max(stream.n_steps, _STEPS_OF_A_FIT)
        stream.squared_gradients *= steps / stream.n_steps
        stream.metrics, stream.average, stream.n_steps = solved, solved, steps
    return _state(stream, int(rng.integers(2**63)))


def advance(state: StreamState, batch: UM2LProblem) -> tuple[StreamState, Solution]:
    """One pass over a batch. The solution is scored on that batch, and claims nothing."""
    started = perf_counter()
    stream = MetricStream(**{name: state[name] for name in _FIELDS})
    stream.sweep(batch, np.random.default_rng([state["seed"], stream.n_steps]))
    x = batch.repair(stream.average)
    solution = Solution(
        x=x,
        objective=batch.objective(x),
        status=Status.ITERATION_LIMIT,
        certificate=None,
        solver="stochastic",
        n_iter=stream.n_steps,
        elapsed=perf_counter() - started,
    )
    return _state(stream, state["seed"]), solution


def _state(stream: MetricStream, seed: int) -> StreamState:
    return {name: getattr(stream, name) for name in _FIELDS} | {"seed": seed}


def with_voters(batch: Supervision, points: Array, earlier: Labels) -> Supervision:
    """The batch, followed by as many of the latest voters as keep every class at its size.

    Those of a class that the batch lacks also take part in its triplets; the others only vote.
    """
    assert batch.labels is not None
    new, n = batch.labels, len(batch.X)
    classes = np.union1d(earlier.classes, new.classes)
    codes = [np.searchsorted(classes, each.classes)[each.codes] for each in (earlier, new)]
    before, now = (np.bincount(each, minlength=len(classes)) for each in codes)
    latest = [earlier.rows[codes[0] == k][:count] for k, count in enumerate((before - now).clip(0))]
    kept = np.unique(np.concatenate(latest))
    theirs = np.isin(earlier.rows, kept)
    rows = n + np.searchsorted(kept, earlier.rows[theirs])
    idle = np.arange(n + len(kept)) >= n
    idle[rows[now[codes[0][theirs]] == 0]] = False
    weights = batch.row_weights
    return replace(
        batch,
        X=np.vstack([batch.X, points[kept]]),
        rows=np.r_[batch.rows, batch.n_given + np.arange(len(kept))],
        n_given=batch.n_given + len(kept),
        labels=Labels(classes, np.r_[new.rows, rows], np.r_[codes[1], codes[0][theirs]]),
        row_weights=None if weights is None else np.pad(weights, (0, len(kept)), "mean"),
        idle=idle,
    )
