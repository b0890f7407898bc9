"""Comparisons of objects as a graph, whose edges are the compared pairs."""

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.problems.margins.comparisons import Listed


class Graph:
    """Works on factors L of G = L L', in their own precision, and never forms G.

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
        ends, others, twice = (
            np.r_[i[edges], j[edges]],
            np.r_[j[edges], i[edges]],
            np.tile(edges, 2),
        )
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
