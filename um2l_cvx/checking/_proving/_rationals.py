"""The passage between floats and rationals, and the search for the least correction that holds."""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from flint import fmpq, fmpq_mat
from scipy.linalg import qr

from um2l_cvx import check_proof as exact
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.check_proof import ONE, Constraint, Free, Semidefinite, dot, number

#: Factors that shrink, factors that grow, and shares to add.
SHRINK = [1.0, *(1 - 2.0 ** np.arange(-52, 0)), *(2.0 ** -np.arange(2, 40)), 0.0]
GROW = [1.0, *(1 + 2.0 ** np.arange(-52, 40))]
PAD = [0.0, *(4.0 ** np.arange(-45, 2))]
_EAGER_RUNGS = (0, 4, 8)  # tried before any bisection, since one of them nearly always holds
_DEPTHS = 4.0 ** np.arange(-25, -4)  # how far to move inside the constraints, as a share
_NEAR = 16  # depths
_FARTHEST = 0.01  # the most that an entry may move, as a share of its row's and column's size
_NEWTON_STEPS = 3
_UNDER_A_RANK = (
    "Each equality needs a dimension of its own to be met in rational numbers: give it a narrow "
    "range, or prove problem.replace(rank=None) for the lower bound alone. "
)


def first_rung(ladder: Sequence[float], test: Callable[[float], object]) -> float | None:
    """An early rung that passes the test, given that all later ones then do. A rung at which the
    checker objects has failed."""

    def holds(rung: float) -> bool:
        try:
            return bool(test(rung))
        except exact.Invalid:
            return False

    for position in _EAGER_RUNGS:
        if holds(ladder[position]):
            return ladder[position]
    position = bisect_left(ladder, True, lo=_EAGER_RUNGS[-1] + 1, key=holds)
    return ladder[position] if position < len(ladder) else None


def exact_list(values: Array) -> list[fmpq]:
    return list(map(number, values.ravel().tolist()))


def exact_matrix(A: Array) -> fmpq_mat:
    """A vector becomes a row."""
    return fmpq_mat(*np.atleast_2d(A).shape, exact_list(A))


def nearest(value: fmpq) -> float:
    return int(value.p) / int(value.q)


def floats(A: fmpq_mat) -> Array:
    return np.reshape(list(map(nearest, A.entries())), (A.nrows(), A.ncols()))


def part(A: fmpq_mat, rows: Sequence[int], columns: Sequence[int]) -> fmpq_mat:
    return fmpq_mat(len(rows), len(columns), [A[i, j] for i in rows for j in columns])


def round_up(value: fmpq | None) -> float:
    """The least float that is not below the value. None is no bound."""
    largest = number(sys.float_info.max)
    if value is None or value > largest:
        return math.inf
    close = nearest(max(value, -largest))
    return close if number(close) >= value else math.nextafter(close, math.inf)


def round_down(value: fmpq | None) -> float:
    return 0.0 - round_up(None if value is None else -value)


# A factor of an exactly feasible metric, next to a matrix that is feasible up to rounding


def limits_of(variable: Free, *names: str) -> list[Constraint]:
    """The constraints with these names."""
    return [c for c in variable.penalties if isinstance(c, Constraint) and c.name in names]


def _limits(metric: Semidefinite) -> list[Constraint]:
    return limits_of(metric, "constraints") + limits_of(metric, "unit trace")


def _equalities(metric: Semidefinite) -> list[Constraint]:
    return [each for each in _limits(metric) if each.lower is not None and each.lower == each.upper]


def _stretched(metric: Semidefinite) -> list[Constraint]:
    """The constraint that is met by scaling M, which only a term on its own may do."""
    return limits_of(metric, "unit trace", "budget") if len(metric.penalties) == 1 else []


def on_face(metric: Semidefinite, L: fmpq_mat) -> fmpq_mat:
    """The projection of each column."""
    if metric.face is None:
        return L
    N = exact.null_space(metric.face.transpose())
    return L - N * (N.transpose() * N).solve(N.transpose() * L)


def restrict(metric: Semidefinite, S: fmpq_mat) -> fmpq_mat:
    """S without the part that no feasible M sees."""
    return on_face(metric, on_face(metric, metric.seen(S)).transpose())


def _shares(limits: list[Constraint], L: fmpq_mat) -> fmpq_mat:
    """Entry (i, j) is what column j adds to <A_i, L L'>."""
    columns = L.transpose()
    return fmpq_mat([list(map(dot, (columns * c.A).tolist(), columns.tolist())) for c in limits])


def column_weights(metric: Semidefinite, L: fmpq_mat) -> list[fmpq]:
    """Weights c for which L diag(c) L' meets the equalities, if any do. They are 1, except on the
    first columns that can make up what the equalities lack."""
    weights = [ONE] * L.ncols()
    if alone := _stretched(metric):
        return [1 / (sum(_shares(alone, L).entries()) or ONE)] * L.ncols()
    if equalities := _equalities(metric):
        G = _shares(equalities, L)
        rows, columns = exact.independent_columns(G.transpose()), exact.independent_columns(G)
        lacks = [number(c.lower) - sum(row) for c, row in zip(equalities, G.tolist(), strict=True)]
        change = part(G, rows, columns).solve(fmpq_mat(len(rows), 1, [lacks[i] for i in rows]))
        for j, more in zip(columns, change.entries(), strict=True):
            weights[j] += more
    return weights


def _feasible_weights(metric: Semidefinite, trial: Array) -> Array | None:
    limits, L = _limits(metric), on_face(metric, exact_matrix(trial))
    weights = column_weights(metric, L)
    each = zip(limits, _shares(limits, L).tolist(), strict=True)
    met = all(limit.admits(dot(row, weights)) for limit, row in each)
    is_near = all(0 <= c < 2 for c in weights)
    return np.array(list(map(nearest, weights))) if met and is_near else None


def find_feasible(metric: Semidefinite, M: Array, inner: Array | None) -> Array:
    """``inner`` is a factor of a matrix that meets the inequalities strictly."""
    L = _factor(metric, M)
    if _stretched(metric) or not _limits(metric):
        return L
    best, least = None, _FARTHEST
    root = np.sqrt(np.abs(M.diagonal()) + (0 if inner is None else (inner**2).sum(axis=1)))
    root[root == 0] = 1
    for depth, trial in _trials(metric, L, inner):
        trial = _helpful_columns_first(metric, trial) if trial.size else np.zeros((len(M), 1))
        if (weights := _feasible_weights(metric, trial)) is not None:
            moved = trial * weights @ trial.T - M
            if (distance := np.abs(moved / root / root[:, None]).max()) < least:
                best, least = trial, distance
        if least <= _NEAR * depth:  # a deeper trial would be no nearer
            break
    if best is not None:
        return best
    raise InputError(
        "No matrix near the solution was found that meets the constraints exactly. "
        + ("" if metric.rank is None else _UNDER_A_RANK)
        + "An A that excludes a direction must be exactly semidefinite, as from whole numbers."
    )


def _factor(metric: Semidefinite, M: Array) -> Array:
    if not metric.diagonal:
        return gram_factor(M)[:, : metric.rank]
    kept = np.argsort(-M.diagonal())[: metric.rank]
    return np.diag(np.sqrt(np.maximum(M.diagonal(), 0)))[:, kept]


def _trials(metric: Semidefinite, L: Array, inner: Array | None) -> Iterator[tuple[float, Array]]:
    yield _DEPTHS[0], L
    mixes = inner is not None and metric.rank is None
    spare = _spread(metric, inner) if inner is not None and mixes else L[:, :0]
    for depth in _DEPTHS:
        if mixes:
            yield depth, np.column_stack([np.sqrt(1 - depth) * L, np.sqrt(depth) * spare])
        if L.size:
            yield depth, _moved_inside(metric, L, depth)


def _spread(metric: Semidefinite, F: Array) -> Array:
    """A factor of F F' with columns in so many directions that their weights can move every
    equality."""
    if metric.diagonal:
        return np.diag(np.linalg.norm(F, axis=1))
    size = F.shape[1]
    directions = np.random.default_rng(0).normal(size=(size + 2 * len(_equalities(metric)), size))
    return F @ np.linalg.qr(directions)[0].T


def _moved_inside(metric: Semidefinite, L: Array, depth: float) -> Array:
    """Newton steps on the factor, which keep its rank, to this depth inside each inequality."""
    limits = _limits(metric)
    A = np.stack([floats(restrict(metric, each.A)) for each in limits])
    lower = np.array([-math.inf if each.lower is None else nearest(each.lower) for each in limits])
    upper = np.array([math.inf if each.upper is None else nearest(each.upper) for each in limits])
    root = np.linalg.norm(L, axis=1)
    room = np.minimum(depth * (np.abs(A) @ root @ root), (upper - lower) / 2)
    held = lower == upper
    for _ in range(_NEWTON_STEPS):
        values = np.tensordot(A @ L, L, 2)
        misses = np.clip(values, lower + room, upper - room) - values
        held |= misses != 0
        slopes = (2 * root[:, None] * (A[held] @ L)).reshape(-1, L.size)
        sizes = np.linalg.norm(slopes, axis=1) + 1e-300
        step = np.linalg.lstsq(slopes / sizes[:, None], misses[held] / sizes)[0].reshape(L.shape)
        L = L + root[:, None] * (step * (L != 0) if metric.diagonal else step)
    return L


def _helpful_columns_first(metric: Semidefinite, L: Array) -> Array:
    if not (equalities := _equalities(metric)):
        return L
    G = floats(_shares(equalities, on_face(metric, exact_matrix(L))))
    G /= np.abs(G).max(axis=1, keepdims=True) + 1e-300
    return L[:, qr(G, mode="r", pivoting=True)[1]]
