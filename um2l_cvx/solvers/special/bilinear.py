"""The bilinear similarity, in the principal axes of the anchors and of the differences."""

from functools import partial

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks, gram_factor, medians
from um2l_cvx._numerics.pairs import ManyPairs, pair_differences
from um2l_cvx._run import Run
from um2l_cvx.problems.models.bilinear import BilinearProblem
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.hinge import HingeProgram, Method, interior_point, multiplier_method

#: Entries of W up to which Newton steps go first, and up to which they are taken at all.
_NEWTON_FIRST, _NEWTON_MOST = 900, 5000


def _axes(rows: Array) -> tuple[Array, Array]:
    """Orthonormal columns that span the rows, and the rows' norm along each."""
    _, norms, turn = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    return turn.T, norms


def _differences_root(points: Array, pairs: IntArray) -> Array:
    """A square matrix with the scatter of the pairs' differences, which are not formed."""
    L, d = gram_factor(ManyPairs(points, pairs).scatter(np.ones(len(pairs)))), points.shape[1]
    return np.pad(L.T, ((0, d - L.shape[1]), (0, 0)))


class _Program(HingeProgram):
    """The weights are P'WQ. Outside the spans of P and Q, W stays the identity.

    A lead is the difference of two pairs' similarities, so nothing is stored for each triplet but
    the numbers of those pairs.
    """

    def __init__(self, problem: BilinearProblem) -> None:
        rows, triplets, self.count = problem.rows, problem.triplets, len(problem.triplets)
        anchors, owner, shares = np.unique(triplets[:, 0], return_inverse=True, return_counts=True)
        others, sides = np.unique(triplets[:, 1:], return_inverse=True)
        self.sides, points = sides.reshape(-1, 2), rows[others]
        span = _axes(points)[0] if len(points) < points.shape[1] else np.eye(points.shape[1])
        points = (points - medians(points)) @ span  # differences ignore the origin
        self.P, left = _axes(rows[anchors] * np.sqrt(shares)[:, None])
        turn, right = _axes(_differences_root(points, self.sides))
        self.Q, self.U, self.V = span @ turn, rows[anchors] @ self.P, points @ turn
        keys, pairs = np.unique(owner[:, None] * len(others) + self.sides, return_inverse=True)
        self.near, self.far = pairs.reshape(-1, 2).T
        self.owner, self.other = np.divmod(keys, len(others))
        self.first_pairs = np.searchsorted(self.owner, np.arange(len(anchors) + 1))
        self.order, self.cuts = np.argsort(owner, kind="stable"), np.cumsum(shares)[:-1]
        self.norms = np.outer(left, right).ravel() / np.sqrt(self.count)
        self.stiffness, self.centre = 2 * problem.lam * self.count, (self.P.T @ self.Q).ravel()

    def matrix(self, w: Array) -> Array:
        P, Q = self.P, self.Q
        if P.shape[1] == Q.shape[1] == len(P):  # then a tiny W keeps its digits
            return P @ w.reshape(len(P), -1) @ Q.T
        return np.eye(len(P)) + P @ (w - self.centre).reshape(P.shape[1], -1) @ Q.T

    def apply(self, w: Array) -> Array:
        mapped, alike = self.U @ w.reshape(self.U.shape[1], -1), np.empty(len(self.owner))
        for part in blocks(len(alike), self.V.shape[1], entries=2**15):
            both = mapped.take(self.owner[part], 0), self.V.take(self.other[part], 0)
            alike[part] = np.einsum("ij,ij->i", *both)
        return alike[self.near] - alike[self.far]

    def adjoint(self, alpha: Array) -> Array:
        pulls = np.bincount(self.near, alpha, len(self.owner))
        pulls -= np.bincount(self.far, alpha, len(self.owner))
        (live,), shape = pulls.nonzero(), (len(self.U), len(self.V))
        starts = np.searchsorted(live, self.first_pairs)
        sums = sparse.csr_array((pulls[live], self.other[live], starts), shape=shape)
        return (self.U.T @ (sums @ self.V)).ravel()

    def gram(self, weights: Array) -> Array:
        """The sum over anchors of uu' ⊗ (the weighted scatter of its differences)."""
        p, q = self.U.shape[1], self.V.shape[1]
        Z = pair_differences(self.V, self.sides[self.order]) * np.sqrt(weights[self.order, None])
        groups = np.split(Z, self.cuts)
        total = np.zeros((p * p, q * q))
        for part in blocks(len(groups), max(p, q) ** 2, entries=2**22):
            U, scatters = self.U[part], np.array([(G.T @ G).ravel() for G in groups[part]])
            total += (U[:, :, None] * U[:, None]).reshape(len(U), -1).T @ scatters
        return total.reshape(p, p, q, q).transpose(0, 2, 1, 3).reshape(p * q, p * q)


def _solve(problem: BilinearProblem, run: Run, *, newton: bool) -> None:
    run.offer(run.x)
    if run.done:
        return
    program = _Program(problem)
    methods: list[Method] = [multiplier_method]
    if newton and len(program.norms) <= _NEWTON_MOST:
        methods.insert(len(program.norms) > _NEWTON_FIRST, interior_point)
    for method in methods:
        for w, alpha, _ in () if run.done else method(program, run):
            run.offer(program.matrix(w), {"alpha": alpha})


solve_fast.register(BilinearProblem)(partial(_solve, newton=True))
solve_first_order.register(BilinearProblem)(partial(_solve, newton=False))
