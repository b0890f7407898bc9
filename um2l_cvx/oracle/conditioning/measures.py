"""One metric M, as a linear function of the variable N that a conic solver sees."""

from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, gram_factor, psd_factor, symmetrize
from um2l_cvx.oracle._program import Term
from um2l_cvx.oracle.conditioning import differences, selection
from um2l_cvx.oracle.conditioning.subspace import SearchSpace, restricted, subspace
from um2l_cvx.oracle.stated import symmetric
from um2l_cvx.oracle.terms.metric import MetricTerms
from um2l_cvx.oracle.terms.penalties import PenaltyForm

_RIDGE = 1e-2  # of each variance: keeps whitening from stretching a direction that is all noise
_BALANCINGS = 4  # each halves the logarithm by which a quadratic penalty's scale is off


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
