"""Starts for a map, and the descent from them. Nothing here gives a bound."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from um2l_cvx._base.errors import DataWarning, muted
from um2l_cvx._base.solution import ZERO_TOL, Solution, Status, Step
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.lbfgs import minimize
from um2l_cvx._numerics.linalg import principal_factor
from um2l_cvx._numerics.stress import Stress
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import Request
from um2l_cvx._solve import solve_quietly
from um2l_cvx.estimators._limits import interrupted, wind_up
from um2l_cvx.problems.models.gnmds import GNMDSProblem

# A start needs only the convex solution's leading axes, which settle long before its last digits.
_START_TOL, _START_STEPS, _START_TIME = 0.05, 100, 0.5
_START_COMPARISONS = 100  # for each object; more are thinned out
_ROUND = 50  # steps of L-BFGS between two looks at the gain
SPARE_AXES, _PLACINGS = 4, 6
_PRESSURES = np.geomspace(0.03, 15, 10)  # on the spare axes, as shares of the objective
_MOST_CONVEX = 1000  # objects; each step of the convex solver costs their number cubed
MOST_OBJECTS = 1_000_000
_SIZES = np.geomspace(1 / 16, 16, 9)


def convex_axes(
    quadruplets: IntArray, weights: Array, n_objects: int, count: int, request: Request
) -> Array:
    """The leading axes of a rough solution of convex GNMDS."""
    most = _START_COMPARISONS * n_objects
    if len(quadruplets) > most:
        kept = np.random.default_rng(request.seed).choice(len(quadruplets), most, replace=False)
        quadruplets, weights = quadruplets[kept], weights[kept]
    with muted(DataWarning):
        problem = GNMDSProblem(quadruplets, n_objects=n_objects, weights=weights / weights.mean())
    now = perf_counter()
    deadline = now + _START_TIME * (request.deadline - now)
    rough = replace(request, tol=_START_TOL, max_iter=_START_STEPS, deadline=deadline)
    return leading_coordinates(solve_quietly(problem, "fast", rough).x, count)


def spectral_axes(stress: Stress, count: int, rng: np.random.Generator) -> Array:
    """The directions in which far pairs most outgrow near ones, for each object's comparisons.

    They come from a sparse matrix, and so suit more objects than a Gram matrix does.
    """
    n, scale = len(stress.degrees), stress.steps
    scaled = stress.differences @ sparse.diags_array(scale)
    lead = scaled.T @ sparse.diags_array(stress.by_pair(-1.0, 1.0)) @ scaled
    lead = lead - sparse.diags_array(lead.diagonal())  # which would single out remote objects
    if n <= 10 * count or not lead.count_nonzero():
        return rng.normal(size=(n, count))
    return eigsh(lead, count, which="LA", v0=rng.normal(size=n), tol=1e-3)[1][:, ::-1]


def sized(stress: Stress, E: Array, unit: float, rng: np.random.Generator) -> Array:
    """E at the size that suits the objective, and shaken a little: no gradient parts two objects
    that coincide, or opens an axis that is empty."""
    E = E / (np.sqrt(np.mean(E**2)) or 1.0) + 1e-3 * rng.normal(size=E.shape)
    return min((unit * size * E for size in _SIZES), key=lambda each: stress(each)[0])


def descend(stress: Stress, E: Array, request: Request, free: Array | float = 1.0) -> Solution:
    """Rounds of L-BFGS, each begun afresh, until one gains less than ``tol``. x is the map, in
    which an object stays where it is if ``free`` is 0 in its row."""
    assert request.max_iter is not None
    steps = stress.steps[:, None]

    def scaled(z: Array) -> tuple[float, Array]:
        value, gradient = stress(z.reshape(E.shape) * steps)
        return value, (gradient * steps * free).ravel()

    def is_late() -> bool:
        return request.expired() or interrupted()

    z, done, status = (E / steps).ravel(), 0, None
    history = [Step(0, scaled(z)[0], None, perf_counter() - request.started)]
    while status is None:
        allowed = min(_ROUND, request.max_iter - done)
        try:
            z, taken = minimize(scaled, z, max_iter=allowed, reduction=1e-9, interrupt=is_late)
        except KeyboardInterrupt as interrupt:
            wind_up(interrupt)
            taken = 0
        done, value, before = done + taken, scaled(z)[0], history[-1].objective
        history.append(Step(done, value, None, perf_counter() - request.started))
        whole_round = allowed == _ROUND or taken < allowed
        if is_late():
            status = Status.TIME_LIMIT
        elif value <= ZERO_TOL or (whole_round and before - value <= request.tol * value):
            status = Status.STATIONARY
        elif done >= request.max_iter:
            status = Status.ITERATION_LIMIT
    x = z.reshape(E.shape) * steps
    return Solution(x, value, status, None, tuple(history), "lbfgs", done, history[-1].elapsed)


def placed(stress: Stress, quadruplets: IntArray, known: Array) -> Array:
    """The coordinates of the objects that follow the ``known`` ones. Each starts a last descent
    from wherever its own comparisons cost least, of a few descents from known objects."""
    rng, count = np.random.default_rng(0), len(stress.degrees) - len(known)
    free = np.r_[np.zeros(len(known)), np.ones(count)][:, None]
    stress, request = stress.with_lam(stress.lam * free), Request(tol=1e-6, max_iter=20 * _ROUND)
    best, least = np.zeros((count, known.shape[1])), np.full(count, np.inf)
    with one_blas_thread():
        for _ in range(_PLACINGS):
            start = rng.choice(known, count) + 0.01 * known.std() * rng.normal(size=best.shape)
            E = descend(stress, np.r_[known, start], replace(request, max_iter=_ROUND), free).x
            a, b, c, d = E[quadruplets.T]
            each = stress.weights * stress.loss(*np.square([a - b, c - d]).sum(axis=2))[0]
            costs = np.bincount(quadruplets.ravel(), each.repeat(4), len(E))[len(known) :]
            best[costs < least], least = E[len(known) :][costs < least], np.minimum(costs, least)
        return descend(stress, np.r_[known, best], request, free).x[len(known) :]


def flattened(stress: Stress, E: Array, count: int, request: Request) -> Array:
    """E in ``count`` dimensions, reached by descending while its other axes cost more and more.

    Objects that a cut would leave on the wrong side of each other can pass through those axes.
    """
    brief = replace(request, max_iter=min(request.max_iter or _ROUND, _ROUND))
    scale = stress(E[:, :count])[0]
    E = upright(descend(stress, E, brief).x)
    costs = stress.degrees[:, None] * scale / (stress.degrees @ (E**2).sum(axis=1) or 1.0)
    for share in _PRESSURES:
        pressed = stress.with_lam(stress.lam + share * costs * (np.arange(E.shape[1]) >= count))
        E = upright(descend(pressed, E, brief).x)
    return E[:, :count]


def starts(
    stress: Stress, quadruplets: IntArray, count: int, unit: float, request: Request
) -> Iterator[Array]:
    """The leading axes with the next few flattened away, and then ever new mixtures of them all."""
    rng, n = np.random.default_rng(request.seed), len(stress.degrees)
    wide = min(count + SPARE_AXES, n)
    if n <= _MOST_CONVEX:
        axes = convex_axes(quadruplets, stress.weights, n, wide, request)
    else:
        axes = spectral_axes(stress, wide, rng)
    mixture = np.eye(wide)
    while True:
        yield flattened(stress, sized(stress, axes @ mixture, unit, rng), count, request)
        mixture = rng.normal(size=(wide, wide))


def leading_coordinates(gram: Array, count: int | None) -> Array:
    """The objects on the ``count`` leading axes of a Gram matrix; by default, on all in use."""
    axes = principal_factor(gram)
    values = (axes**2).sum(axis=0)
    count = min(count or max(int((values > 1e-9 * values.max(initial=0)).sum()), 1), len(gram))
    return _signed(np.pad(axes[:, :count], ((0, 0), (0, max(count - len(values), 0)))))


def upright(E: Array) -> Array:
    """Centred, and turned so that the first axis is the longest. No distance changes."""
    E = E - E.mean(axis=0)
    return _signed(E @ np.linalg.eigh(E.T @ E)[1][:, ::-1])


def _signed(coordinates: Array) -> Array:
    """With each axis pointing to its furthest object, so that a map is the same on every run."""
    furthest = coordinates[np.abs(coordinates).argmax(axis=0), np.arange(coordinates.shape[1])]
    return coordinates * np.where(furthest < 0, -1, 1)
