"""One metric, as a linear function of the variable N that a conic solver sees."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, psd_factor, symmetrize
from um2l_cvx.oracle._program import Term
from um2l_cvx.oracle.conditioning import differences, selection
from um2l_cvx.oracle.conditioning.subspace import SearchSpace
from um2l_cvx.oracle.stated import symmetric
from um2l_cvx.oracle.terms.metric import MetricTerms
from um2l_cvx.oracle.terms.penalties import PenaltyForm


class SolverView(ABC):
    """Unless a view says otherwise, N is a PSD matrix and its entries are its upper triangle."""

    side: int  # of N

    def variable(self) -> tuple[cp.Variable, cp.Constraint]:
        """N, and its cone."""
        N = symmetric("N", self.side)
        return N, N >> 0

    def entries(self, N: cp.Variable) -> cp.Expression:
        return N[np.triu_indices(self.side)]

    def trace(self, N: cp.Variable) -> cp.Expression:
        return cp.trace(N)

    @abstractmethod
    def rows(self, mix: sparse.csr_array, pairs: IntArray) -> Array | sparse.csr_array:
        """The coefficients, on the entries of N, of mix @ (the pairs' distances)."""

    @abstractmethod
    def penalty(self, N: cp.Variable) -> Term:
        """The metric's cost and constraints, with multipliers in the caller's coordinates."""

    @abstractmethod
    def metric(self, N: Array) -> Array: ...

    def typical_distance(self, pairs: IntArray) -> float:
        """The pairs' mean squared difference along one coordinate."""
        return 1.0


class FeatureView(SolverView):
    """M = basis W N W' basis' + rest."""

    def __init__(self, X: Array, terms: MetricTerms, space: SearchSpace, W: Array) -> None:
        self.X, self.terms, self.space, self.W = X, terms, space, W
        self.side, self.axes = W.shape[1], space.basis @ W
        #: The penalties that are not linear act on frame N frame'.
        self.frame = W if space.keeps_penalties else self.axes

    @cached_property
    def sizes(self) -> Array:
        norms = np.linalg.norm(self.frame @ self.frame.T, axis=1)
        return np.where(norms > 0, norms, norms[norms > 0].min(initial=1.0))

    def _of_vectors(self, V: Array) -> Array:
        """For each row v, the coefficients of v'N v."""
        i, j = np.triu_indices(self.side)
        return V[:, i] * V[:, j] * np.where(i == j, 1.0, 2.0)

    def _of_matrices(self, B: Array) -> Array:
        """For each symmetric matrix in the stack B, the coefficients of tr(B N)."""
        i, j = np.triu_indices(self.side)
        return B[:, i, j] * np.where(i == j, 1.0, 2.0)

    def rows(self, mix: sparse.csr_array, pairs: IntArray) -> Array:
        needed = np.unique(mix.indices)
        V, columns = differences(self.X, pairs[needed]) @ self.axes, mix.tocsc()[:, needed]
        total = np.zeros((mix.shape[0], self._of_vectors(V[:0]).shape[1]))
        for block in blocks(len(V), total.shape[1], entries=2**22):
            total += columns[:, block] @ self._of_vectors(V[block])
        return total

    def typical_distance(self, pairs: IntArray) -> float:
        return float(np.mean((differences(self.X, pairs) @ self.axes) ** 2))

    def penalty(self, N: cp.Variable) -> Term:
        if len(self.W) == 0:
            return Term(self.trace(N))
        parts = [self._lifted(self._write(each, N)) for each in self.terms.curved]
        for each in self.terms.penalties:
            if each.rows is not None:
                paid = each.rows @ self.axes
                parts.append(Term(self._of_matrices((paid.T @ paid)[None])[0] @ self.entries(N)))
        if len(self.space.live):
            parts.append(self._limits(N))
        return Term.sum(parts)

    def _limits(self, N: cp.Variable) -> Term:
        limits = self.terms.limits[self.space.live]
        rows = self._of_matrices(self.axes.T @ limits.A @ self.axes)
        units = np.maximum(np.linalg.norm(rows, axis=1), limits.sizes) + 1e-300
        term = limits.write(rows, self.entries(N), units)
        place = selection(self.space.live, len(self.terms.limits)).T
        return replace(term, read_multipliers=lambda: {"nu": place @ term.read_multipliers()["nu"]})

    def _lifted(self, term: Term) -> Term:
        def read_multipliers() -> Multipliers:
            lift, found = self.space.cobasis, term.read_multipliers()
            return {name: lift @ W @ lift.T if W.ndim == 2 else W for name, W in found.items()}

        keeps = self.space.keeps_penalties
        return replace(term, read_multipliers=read_multipliers) if keeps else term

    def _write(self, penalty: PenaltyForm, N: cp.Variable) -> Term:
        E, scale = self.frame, np.diag(self.frame)
        is_scaling = np.array_equal(E, np.diag(scale))
        M = cp.multiply(np.outer(scale, scale), N) if is_scaling else E @ N @ E.T
        return penalty.write(M, self.sizes)

    def metric(self, N: Array) -> Array:
        L = self.axes @ psd_factor(symmetrize(N))
        return L @ L.T + self.space.rest


class DiagonalView(FeatureView):
    """The same with diag(N) in place of N, for a diagonal W and a basis of columns."""

    def variable(self) -> tuple[cp.Variable, cp.Constraint]:
        N = cp.Variable(self.side)
        return N, N >= 0

    def entries(self, N: cp.Variable) -> cp.Expression:
        return N

    def trace(self, N: cp.Variable) -> cp.Expression:
        return cp.sum(N)

    def _of_vectors(self, V: Array) -> Array:
        return V**2

    def _of_matrices(self, B: Array) -> Array:
        return np.diagonal(B, axis1=1, axis2=2)

    def _write(self, penalty: PenaltyForm, N: cp.Variable) -> Term:
        m = self.frame**2 @ N
        if penalty.on_diagonal is not None:
            return Term(penalty.on_diagonal(m))
        return penalty.write(cp.diag(m), self.sizes)

    def metric(self, N: Array) -> Array:
        return np.diag(self.axes**2 @ np.maximum(N, 0)) + self.space.rest
