"""One metric M, as a linear function of the variable N that a conic solver sees.

N covers only the directions in which M must be solved for. The oracle finds them by itself, so that
a mistake in the bound's own choice shows as a gap.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import EPS, blocks, gram_factor, psd_factor, symmetrize
from um2l_cvx.oracle._program import Term
from um2l_cvx.oracle.stated import symmetric
from um2l_cvx.oracle.terms.metric import Limits, MetricTerms
from um2l_cvx.oracle.terms.penalties import PenaltyForm

_ROUNDINGS = 8  # a difference within this many roundings of its points is taken for zero
_FACE_ROUNDINGS = 32  # for each column: how far from zero a computed zero may be
_MOST_NOISE = 1e-8  # of a column's own variation, however large its offset
_RIDGE = 1e-2  # of each variance: keeps whitening from stretching a direction that is all noise
_BALANCINGS = 4  # each halves the logarithm by which a quadratic penalty's scale is off


def differences(X: Array, pairs: IntArray) -> Array:
    return X[pairs[:, 0]] - X[pairs[:, 1]]


def selection(columns: IntArray, width: int, values: Array | None = None) -> sparse.csr_array:
    """The matrix whose row t holds values[t], or else 1, in column columns[t]."""
    values = np.ones(len(columns)) if values is None else values
    rows = np.flatnonzero(values)
    return sparse.csr_array((values[rows], (rows, columns[rows])), (len(columns), width))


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


@dataclass(frozen=True, eq=False)
class Measure:
    """A Mahalanobis metric on the rows of X: M = basis N basis' + rest.

    N is a PSD matrix, whose entries are its upper triangle, or else the diagonal of one.
    """

    X: Array
    terms: MetricTerms
    used: IntArray  # the points that are compared

    dense = True  # whether a distance involves every entry of N

    @property
    def side(self) -> int:
        """No less than the side of N, and found without decomposing the data."""
        d, terms = self.X.shape[1], self.terms
        if terms.diagonal or len(terms.limits):
            return d
        if not terms.curved:
            rows = sum(len(each.rows) for each in terms.penalties if each.rows is not None)
            return min(d, rows + len(self.used))
        reduces = terms.unseen is not None and all(each.rotates for each in terms.curved)
        return min(d, len(self.used)) if reduces else d

    @cached_property
    def space(self) -> SearchSpace:
        return subspace(self.X, self.terms, self.used)

    @cached_property
    def basis(self) -> Array:
        """Where the data see nothing it has a column of zeros: CVXPY has no empty variables."""
        basis = self.space.basis
        return basis if basis.size else np.zeros((len(basis), 1))

    def _along_basis(self, V: Array) -> Array:
        """For differences of points, or a penalty's rows. A solver would make use of the noise."""
        return V @ self.basis * (np.arange(self.basis.shape[1])[::-1] >= self.space.unseen)

    def distances(self, M: Array, pairs: IntArray) -> Array:
        return np.sum((differences(self.X, pairs) @ gram_factor(M)) ** 2, axis=1)

    def whitened(self, near: IntArray, unit: float) -> tuple[Array, Array]:
        """Axes along which the near pairs are about ``unit`` apart, or less where the penalties
        charge more than that, and the points along them."""
        basis = self.space.basis
        points = (self.X - self.X[self.used].mean(axis=0)) @ basis
        V = differences(points, near)
        C = V.T @ V / len(V)
        C += np.diag(_RIDGE * (np.diag(C) + points[self.used].var(axis=0)) + 1e-300)
        C = (np.diag(np.diag(C)) if self.terms.diagonal else C) / unit
        total = np.diag(C)
        for _ in range(_BALANCINGS):
            G = sum(g.estimate(basis / total @ basis.T)[1] for g in self.terms.chosen if g.estimate)
            prices = np.sum(np.dot(G, basis) * basis, axis=0).clip(0) / unit
            total = np.sqrt(total * (np.diag(C) + prices))
        np.fill_diagonal(C, total)
        W = np.linalg.inv(np.linalg.cholesky(C * len(C) / 2)).T
        return basis @ W, points @ W

    # The variable

    @cached_property
    def _places(self) -> tuple[IntArray, IntArray, Array]:
        """Each entry's row and column, and how often it stands in the matrix."""
        side = self.basis.shape[1]
        i, j = np.diag_indices(side) if self.terms.diagonal else np.triu_indices(side)
        return i, j, np.where(i == j, 1.0, 2.0)

    def variable(self) -> tuple[cp.Variable, cp.Constraint]:
        """N, and its cone."""
        if self.terms.diagonal:
            return (N := cp.Variable(self.basis.shape[1])), N >= 0
        return (N := symmetric("N", self.basis.shape[1])), N >> 0

    def entries(self, N: cp.Variable) -> cp.Expression:
        return N if self.terms.diagonal else N[self._places[:2]]

    def metric(self, N: Array) -> Array:
        if self.terms.diagonal:
            return np.diag(self.basis**2 @ np.maximum(N, 0)) + self.space.rest
        L = self.basis @ gram_factor(symmetrize(N))
        return L @ L.T + self.space.rest

    def rows(self, mix: sparse.csr_array, pairs: IntArray) -> Array | sparse.csr_array:
        """The coefficients, on the entries of N, of mix @ (the pairs' distances)."""
        needed, (i, j, counts) = np.unique(mix.indices), self._places
        V, columns = self._along_basis(differences(self.X, pairs[needed])), mix.tocsc()[:, needed]
        total = np.zeros((mix.shape[0], len(i)))
        for block in blocks(len(V), len(i), entries=2**22):
            total += columns[:, block] @ (V[block][:, i] * V[block][:, j] * counts)
        return total

    def penalty(self, N: cp.Variable) -> Term:
        """The metric's cost and constraints, with multipliers in the caller's coordinates."""
        if not self.basis.any():
            return Term(cp.sum(N))
        (i, j, counts), entries, live = self._places, self.entries(N), self.space.live
        parts = [self._curved(each, N) for each in self.terms.curved]
        for paid in (self._along_basis(g.rows) for g in self.terms.penalties if g.rows is not None):
            parts.append(Term((paid.T @ paid)[i, j] * counts @ entries))
        if len(live):
            every = self.terms.limits
            limits, place = every[live], selection(live, len(every) - every.implied).T
            rows = np.array([restricted(A, self.basis, diagonal=False)[i, j] for A in limits.A])
            term = limits.write(rows * counts, entries)
            read = term.read_multipliers
            parts.append(replace(term, read_multipliers=lambda: {"nu": place @ read()["nu"]}))
        return Term.sum(parts)

    def _curved(self, penalty: PenaltyForm, N: cp.Variable) -> Term:
        """A penalty that is not given by rows acts on N itself, if that is the same."""
        E, keeps = self.basis, self.space.keeps_penalties
        if not self.terms.diagonal:
            term = penalty.write(N if keeps else sparse.csr_array(E) @ N @ sparse.csr_array(E.T))
        elif penalty.on_diagonal is None:
            term = penalty.write(cp.diag(N if keeps else E**2 @ N))
        else:
            term = Term(penalty.on_diagonal(N if keeps else E**2 @ N))

        def lifted() -> Multipliers:
            found = term.read_multipliers().items()
            return {name: E @ W @ E.T if W.ndim == 2 else W for name, W in found}

        return replace(term, read_multipliers=lifted) if keeps else term


class GramMeasure(Measure):
    """A Gram matrix, for which X is the identity. It is solved for on the objects compared.

    The constraint that centres it is left out, as it leaves no interior. A trace centres G anyway.
    """

    dense = False

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(self.X[:, self.used])

    def distances(self, M: Array, pairs: IntArray) -> Array:
        i, j = pairs.T
        return M[i, i] - 2 * M[i, j] + M[j, j]

    def whitened(self, near: IntArray, unit: float) -> tuple[Array, Array]:
        return self.basis * unit**0.5, self.basis * unit**0.5

    def metric(self, N: Array) -> Array:
        factor = psd_factor(symmetrize(N))
        L = self.basis @ (factor - factor.mean(axis=0))
        return L @ L.T

    def rows(self, mix: sparse.csr_array, pairs: IntArray) -> sparse.csr_array:
        i, j = np.sort(np.searchsorted(self.used, pairs), axis=1).T
        row, column = np.r_[i, i, j], np.r_[i, j, j]
        place = row * self.side - row * (row + 1) // 2 + column
        entries = np.repeat([1.0, -2, 1], len(i)), (np.tile(np.arange(len(i)), 3), place)
        return mix @ sparse.csr_array(entries, (len(i), self.side * (self.side + 1) // 2))
