"""The directions in which a metric must be solved for.

The oracle finds them by itself, so that a mistake in the bound's own choice shows as a gap.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.oracle.conditioning import differences
from um2l_cvx.oracle.terms.metric import Limits, MetricTerms

_ROUNDINGS = 8  # a difference within this many roundings of its points is taken for zero
_FACE_ROUNDINGS = 32  # for each column: how far from zero a computed zero may be
_MOST_NOISE = 1e-8  # of a column's own variation, however large its offset


@dataclass(frozen=True, eq=False)
class RowSpace:
    """The directions that the rows of a matrix V see, and those that they do not."""

    whiten: Array  # (d, r): V @ whiten has orthonormal columns
    colour: Array  # (d, r): colour' whiten = I
    null: Array  # (d, d - r): V @ null is rounding noise
    noise: Array  # (d - r,): the most that each column of V @ null can measure


def row_space(V: Array, errors: Array) -> RowSpace:
    """``errors`` bounds the norm of the rounding error that each column of V came with."""
    norms = np.linalg.norm(V, axis=0)
    live, axes = norms > 0, np.eye(len(norms))
    if not live.any():
        return RowSpace(axes[:, :0], axes[:, :0], axes, norms)
    _, found, turn = np.linalg.svd(np.linalg.qr(V[:, live] / norms[live], mode="r"))
    singular = np.pad(found, (0, len(turn) - len(found)))
    noise = np.minimum(np.abs(turn) @ (errors[live] / norms[live]), _MOST_NOISE)
    noise += _ROUNDINGS * EPS * np.sqrt(max(V.shape)) * singular[0]
    seen = singular > noise
    directions = axes[:, live] @ (turn / norms[live]).T
    colour = axes[:, live] @ (turn * norms[live]).T[:, seen] * singular[seen]
    null = np.hstack([directions[:, ~seen], axes[:, ~live]])
    noise = np.r_[noise[~seen], norms[~live]]
    return RowSpace(directions[:, seen] / singular[seen], colour, null, noise)


def difference_errors(X: Array, pairs: IntArray) -> Array:
    """For each column, the error that the pairs' differences inherit from their points."""
    return EPS * np.linalg.norm(np.abs(X[pairs[:, 0]]) + np.abs(X[pairs[:, 1]]), axis=0)


@dataclass(frozen=True, eq=False)
class FreeDirections:
    """Directions that cost nothing and that no near pair sees, yet which separate some points.

    Enough weight on them satisfies every comparison whose far pair they separate. The dual bound
    holds only if those comparisons have no multiplier.
    """

    directions: Array  # (d, s)
    position: Array  # (n, s)
    error: Array  # (n, s): how far rounding may have moved each position

    def separate(self, i: IntArray, j: IntArray) -> BoolArray:
        """For indices i and j that broadcast together."""
        apart = np.zeros(np.broadcast_shapes(i.shape, j.shape), dtype=bool)
        for position, error in zip(self.position.T, self.error.T, strict=True):
            apart |= np.abs(position[i] - position[j]) > error[i] + error[j]
        return apart


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Some optimum is basis N basis' + rest, with weight added on the free directions."""

    basis: Array  # (d, r)
    cobasis: Array  # (d, r), with cobasis' basis = I
    rest: Array | float = 0.0
    free: FreeDirections | None = None
    #: Whether the penalties that are not linear are the same function of N as they are of M.
    keeps_penalties: bool = True
    live: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))  # constraints


def subspace(X: Array, terms: MetricTerms, used: IntArray, near: IntArray) -> SearchSpace:
    """For a metric that measures the ``near`` pairs, among comparisons of the ``used`` points."""
    Q, live = face_of(terms.limits, terms.diagonal)
    X = X if Q.shape[1] == len(Q) else X @ Q
    if terms.curved:
        space = _under_curved_penalty(X, terms, used, _is_slanted(Q), len(live) > 0)
    else:
        find = _columns_under_linear_penalty if terms.diagonal else _under_linear_penalty
        paid = [each.rows for each in terms.penalties if each.rows is not None]
        rows = np.vstack([Q.T[:0], *paid])
        space = find(X, rows @ Q, Q.T @ terms.limits.A[live] @ Q, used, near)
    return SearchSpace(
        Q @ space.basis,
        Q @ space.cobasis,
        Q @ space.rest @ Q.T if np.ndim(space.rest) else 0.0,
        space.free and replace(space.free, directions=Q @ space.free.directions),
        space.keeps_penalties,
        live,
    )


def _under_curved_penalty(
    X: Array, terms: MetricTerms, used: IntArray, slanted: bool, limited: bool
) -> SearchSpace:
    """Leave out what the data do not see, if every term agrees on what M is there."""
    axes, curved, level = np.eye(X.shape[1]), terms.curved, terms.unseen
    rotates = all(each.rotates for each in curved)
    if not rotates and (slanted or any(each.unseen is None for each in curved)):
        return SearchSpace(axes, axes, keeps_penalties=False)
    if level is None or limited:
        return SearchSpace(axes, axes)
    varies = np.ptp(X[used], axis=0) > 0
    seen, unseen = axes[:, varies], axes[:, ~varies]
    if rotates and not terms.diagonal:
        chain = np.column_stack([used[1:], used[:-1]])
        colour = row_space(differences(X, chain), difference_errors(X, chain)).colour
        if colour.shape[1] < varies.sum():
            turned = seen @ np.linalg.svd(colour[varies])[0]
            seen, dependent = np.split(turned, [colour.shape[1]], axis=1)
            unseen = np.hstack([unseen, dependent])
    if terms.fixes_trace:  # one spare direction can take any weight that the others do not want
        seen, unseen = np.hstack([seen, unseen[:, :1]]), unseen[:, 1:]
    return SearchSpace(seen, seen, rest=level * unseen @ unseen.T)


def _under_linear_penalty(
    X: Array, rows: Array, A: Array, used: IntArray, near: IntArray
) -> SearchSpace:
    """The directions that the penalty or a near pair sees, turned so that both are diagonal, and
    then those that only the constraints' matrices A see."""
    V = differences(X, near)
    balance = np.linalg.norm(rows) / np.linalg.norm(V) if rows.any() and V.any() else 1.0
    space = row_space(np.vstack([rows, balance * V]), 2 * balance * difference_errors(X, near))
    paid = rows @ space.whiten
    turn = np.linalg.eigh(paid.T @ paid)[1]
    basis, cobasis = space.whiten @ turn, space.colour @ turn
    if len(A) and space.null.size:
        stack = np.vstack(A / np.linalg.norm(A, axis=(1, 2), keepdims=True))
        image, error = stack @ space.null, _leak(stack, stack, space)
        limited = row_space(image * (np.abs(image) > error), np.linalg.norm(error, axis=0))
        basis = np.hstack([basis, space.null @ limited.whiten])
        noise = space.noise @ np.abs(limited.null) + limited.noise * space.noise.max()
        space = replace(space, null=space.null @ limited.null, noise=noise)
        cobasis = np.linalg.inv(np.hstack([basis, space.null])).T[:, : basis.shape[1]]
    return SearchSpace(basis, cobasis, free=free_directions(X, used, space))


def _columns_under_linear_penalty(
    X: Array, rows: Array, A: Array, used: IntArray, near: IntArray
) -> SearchSpace:
    """The same for a diagonal metric, whose only directions are the columns."""
    norms = np.linalg.norm(np.vstack([rows, differences(X, near)]), axis=0)
    seen = (norms > 0) | np.diagonal(A, axis1=1, axis2=2).any(axis=0)
    axes, norms = np.eye(len(seen)), np.where(norms > 0, norms, 1.0)[seen]
    space = RowSpace(
        axes[:, seen] / norms, axes[:, seen] * norms, axes[:, ~seen], np.zeros(sum(~seen))
    )
    return SearchSpace(space.whiten, space.colour, free=free_directions(X, used, space))


def _leak(V: Array, sizes: Array, space: RowSpace) -> Array:
    """The error of V @ null, for rows V that were computed from numbers of these sizes."""
    # A null vector is itself inexact: it lets through some of a row's seen part.
    error = np.outer(np.linalg.norm(V @ space.whiten, axis=1), space.noise)
    error += _ROUNDINGS * EPS * np.abs(sizes) @ np.abs(space.null)
    error[:, space.noise == 0] = 0  # an untouched column is free exactly
    return error


def free_directions(X: Array, used: IntArray, space: RowSpace) -> FreeDirections | None:
    centred = X - np.quantile(X[used], 0.5, axis=0, method="nearest")
    position, error = centred @ space.null, _leak(centred, X, space)
    useful = (position - error)[used].max(axis=0) > (position + error)[used].min(axis=0)
    if not useful.any():
        return None
    spread = position[used][:, useful].std(axis=0)
    return FreeDirections(*(each[:, useful] / spread for each in (space.null, position, error)))


def face_of(limits: Limits, diagonal: bool) -> tuple[Array, IntArray]:
    """Orthonormal Q such that M = Q N Q', and the constraints that still restrict N.

    If A is PSD and tr(A M) <= 0, then M A = 0. Such a constraint leaves no interior, and conic
    solvers then lose half their digits. So M is sought in the null space of A, where it is void.
    """
    Q = np.eye(limits.A.shape[1])
    capped = [*limits.A[limits.upper == 0], *-limits.A[limits.lower == 0]]
    while True:  # a matrix may become PSD only on a face that another exposes
        nulls = (_null_space(restricted(A, Q, diagonal)) for A in capped)
        null = next((each for each in nulls if each is not None), None)
        if null is None:
            break
        Q = Q @ null
    # Conic solvers need equalities to be independent, so only the last of a repeated one stays.
    keys = zip(map(np.ndarray.tobytes, limits.A), limits.lower, limits.upper, strict=True)
    distinct = sorted({key: at for at, key in enumerate(keys)}.values())
    live = [at for at in distinct if restricted(limits.A[at], Q, diagonal).any()]
    return Q, np.array(live, dtype=np.int64)


def _is_slanted(Q: Array) -> bool:
    """Whether the face is more than a choice of columns."""
    return np.count_nonzero(Q) > Q.shape[1]


def restricted(A: Array, Q: Array, diagonal: bool) -> Array:
    """Q'A Q as the metric sees it, with zeros in place of rounding errors."""
    B = Q.T @ A @ Q
    if _is_slanted(Q):
        slip, sizes = _FACE_ROUNDINGS * len(A) * EPS, np.abs(A)
        # The product is rounded, and an error in Q itself shows to second order.
        B[np.abs(B) <= slip * np.abs(Q).T @ sizes @ np.abs(Q) + slip**2 * sizes.max()] = 0
    return np.diag(np.diag(B)) if diagonal else B


def _null_space(B: Array) -> Array | None:
    """Orthonormal columns, which keep each axis that B ignores; None unless B is PSD and not 0."""
    touched, axes = B.any(axis=0), np.eye(len(B))
    if not touched.any() or (np.diag(B)[touched] <= 0).any():
        return None
    root = np.sqrt(np.diag(B)[touched])
    values, vectors = np.linalg.eigh(B[np.ix_(touched, touched)] / np.outer(root, root))
    noise = _FACE_ROUNDINGS * len(B) * EPS * values[-1]
    if values[0] < -noise:
        return None
    order = np.argsort(root)  # QR keeps the digits of small rows only if the large ones come first
    null = np.linalg.qr((vectors[:, values <= noise] / root[:, None])[order])[0][np.argsort(order)]
    return np.hstack([axes[:, ~touched], axes[:, touched] @ null])
