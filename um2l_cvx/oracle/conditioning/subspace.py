"""The directions in which a metric must be solved for.

The oracle finds them by itself, so that a mistake in the bound's own choice shows as a gap.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.oracle.terms.metric import Limits, MetricTerms

_ROUNDINGS = 8  # a difference within this many roundings of its points is taken for zero
_FACE_ROUNDINGS = 32  # for each column: how far from zero a computed zero may be
_MOST_NOISE = 1e-8  # of a column's own variation, however large its offset


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Some optimum is basis N basis' + rest."""

    basis: Array  # (d, r)
    rest: Array | float = 0.0
    #: Whether the penalties that are not linear are the same function of N as they are of M.
    keeps_penalties: bool = True
    live: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))  # constraints
    #: So many columns at the end are there for the constraints: all else sees them only as noise.
    unseen: int = 0


def row_space(X: Array, used: IntArray, rows: Array) -> tuple[Array, Array]:
    """The directions that these ``rows`` or the differences of the used points see, as columns that
    whiten them; and the directions that they see only as rounding noise."""
    first, second = X[used[1:]], X[used[:-1]]
    V, errors = first - second, EPS * np.linalg.norm(np.abs(first) + np.abs(second), axis=0)
    balance = np.linalg.norm(rows) / np.linalg.norm(V) if rows.any() and V.any() else 1.0
    norms = np.linalg.norm(V := np.vstack([rows, balance * V]), axis=0)
    live, axes = norms > 0, np.eye(len(norms))
    if not live.any():
        return axes[:, :0], axes
    _, found, turn = np.linalg.svd(np.linalg.qr(V[:, live] / norms[live], mode="r"))
    singular = np.pad(found, (0, len(turn) - len(found)))
    noise = np.minimum(2 * balance * np.abs(turn) @ (errors[live] / norms[live]), _MOST_NOISE)
    seen = singular > noise + _ROUNDINGS * EPS * np.sqrt(max(V.shape)) * singular[0]
    directions = axes[:, live] @ (turn / norms[live]).T
    whiten = directions[:, seen] / singular[seen]
    paid = rows @ whiten  # which a turn makes diagonal too
    null = np.hstack([directions[:, ~seen], axes[:, ~live]])
    return whiten @ np.linalg.eigh(paid.T @ paid)[1], null


def subspace(X: Array, terms: MetricTerms, used: IntArray) -> SearchSpace:
    """For a metric that measures pairs of the ``used`` points."""
    Q, live = face_of(terms.limits, terms.diagonal)
    X = X if Q.shape[1] == len(Q) else X @ Q
    if terms.curved:
        space = _under_curved_penalty(X, terms, used, _is_slanted(Q), len(live) > 0)
    elif terms.diagonal:
        space = SearchSpace(np.eye(X.shape[1])[:, (np.ptp(X[used], axis=0) > 0) | (len(live) > 0)])
    else:
        rows = np.vstack([Q.T[:0], *(g.rows for g in terms.penalties if g.rows is not None)])
        seen, unseen = row_space(X, used, rows @ Q)
        spread = (X[used] @ seen).std(axis=0).max(initial=0)  # in units of which N is about I
        seen = seen / (spread or 1.0)
        space = SearchSpace(seen)
        if len(live):
            space = SearchSpace(np.hstack([seen, unseen]), unseen=unseen.shape[1])
    rest = Q @ space.rest @ Q.T if np.ndim(space.rest) else 0.0
    return replace(space, basis=Q @ space.basis, rest=rest, live=live)


def _under_curved_penalty(
    X: Array, terms: MetricTerms, used: IntArray, slanted: bool, limited: bool
) -> SearchSpace:
    """Orthonormal directions, without those that the data do not see if every term agrees on what
    M is there."""
    axes, curved, level = np.eye(X.shape[1]), terms.curved, terms.unseen
    rotates = all(each.rotates for each in curved)
    if not rotates and (slanted or any(each.unseen is None for each in curved)):
        return SearchSpace(axes, keeps_penalties=False)
    if level is None or limited:
        return SearchSpace(axes)
    varies = np.ptp(X[used], axis=0) > 0
    seen, unseen = axes[:, varies], axes[:, ~varies]
    if rotates and not terms.diagonal and (null := row_space(X @ seen, used, seen[:0])[1]).size:
        dependent, seen = np.split(seen @ np.linalg.svd(null)[0], [null.shape[1]], axis=1)
        unseen = np.hstack([unseen, dependent])
    if terms.fixes_trace:  # one spare direction can take any weight that the others do not want
        seen, unseen = np.hstack([seen, unseen[:, :1]]), unseen[:, 1:]
    return SearchSpace(seen, rest=level * unseen @ unseen.T)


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
