"""GNMDS: by ADMM for few objects, and on a factor of the Gram matrix for many."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linear_systems import conjugate_gradients
from um2l_cvx._run import Run
from um2l_cvx.problems.loss import Hinge
from um2l_cvx.problems.models.gnmds import GNMDSProblem
from um2l_cvx.solvers.margins import solve_margins
from um2l_cvx.solvers.progress import Progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.gram_factor import solve_many_objects

# Tuning. None of it can affect validity, since the run judges every point afresh.
_STEPS = 20  # between certificates
_PATIENCE = 15  # certificates without progress
_SMALL = 30  # up to this many objects, the Newton finish of the factored method is quicker
_MEDIUM, _BRISK = 70, 0.3  # and up to this many, unless ADMM keeps cutting its gap to this share
_MANY = 200  # from this many, the decompositions of ADMM cost more than they gain
_DENSE = 20  # with more comparisons than this for each pair, the factored method's working set wins
_RELAXATION = 1.8
_CG_STEPS, _CG_REDUCTION = 50, 4e-3  # of the squared residual


@solve_fast.register(GNMDSProblem)
def solve_gnmds(problem: GNMDSProblem, run: Run, *, newton: bool = True) -> None:
    """Each method hands over to the next if it stalls."""
    if problem.constraints:
        solve_margins(problem, run, newton=newton)
        return
    start = run.request.init, run.request.multipliers
    if problem.is_convex and problem.n_objects >= _MANY:
        solve_many_objects(problem, run)
        if run.done:
            return
        start = run.x, run.multipliers
    elif problem.n_objects >= _MANY and run.done:  # the others begin with an n x n decomposition
        return
    dense = len(problem.comparisons) > _DENSE * len(problem.listed.pairs)
    splits = problem.is_convex and isinstance(problem.margins.fit.loss, Hinge)
    if dense or not splits or (newton and problem.n_objects <= _SMALL):
        solve_margins(problem, run, newton=newton)
        return
    if run.request.init is not None:
        run.offer(run.request.init)
    splitting = Splitting(problem, *start)
    can_finish = newton and problem.n_objects <= _MEDIUM
    progress = Progress(_PATIENCE, _BRISK) if can_finish else Progress(_PATIENCE)
    for _ in progress.rounds(run):
        for _ in range(run.iterations_left(_STEPS)):
            splitting.step()
            run.n_iter += 1
            if run.request.expired():
                break
        run.offer(splitting.gram(), {"alpha": splitting.slopes})
        splitting.rebalance()
    solve_margins(problem, run, newton=newton)


solve_first_order.register(GNMDSProblem)(partial(solve_gnmds, newton=False))


class Splitting:
    """ADMM, which is sure and quick while an n x n matrix is cheap to decompose.

    It keeps a free matrix G, its margins a = A G and a PSD copy Y = G. One step solves a sparse
    linear system, applies the hinge's prox and projects on the cone.
    """

    def __init__(
        self, problem: GNMDSProblem, init: Array | None, given: Multipliers | None
    ) -> None:
        listed = problem.listed
        self.n_objects, self.lam = problem.n_objects, problem.lam
        self.objects = listed.used_points()
        self.n = n = len(self.objects)
        rows = listed.rows(np.arange(listed.count))
        i, j = np.searchsorted(self.objects, rows.pairs[0]).T
        apart = np.flatnonzero(i != j)
        # The unknowns are the diagonal of G and sqrt(2) times its entries at the compared pairs.
        self.i, self.j = np.r_[np.arange(n), i[apart]], np.r_[np.arange(n), j[apart]]
        self.weight = np.where(self.i == self.j, 1.0, np.sqrt(2))
        entries = np.repeat([1.0, 1.0, -np.sqrt(2)], len(apart))
        places = np.tile(apart, 3), np.r_[i[apart], j[apart], n + np.arange(len(apart))]
        self.A = rows.matrix @ sparse.csr_array((entries, places), (len(i), len(self.i)))
        self.adjoint = self.A.T.tocsr()
        self.c = 1 / max(listed.count / max(len(apart), 1), 1.0)
        self.system = (self.c * self.adjoint @ self.A + sparse.eye_array(len(self.i))).tocsr()
        self.jacobi = 1 / self.system.diagonal()
        self.fit = fit = problem.margins.fit
        assert isinstance(fit.loss, Hinge)
        self.loss, self.weights = fit.loss, fit.weigh(np.ones(listed.count))
        self.sigma = float(self.weights.mean()) / fit.unit
        self.Y = np.zeros((n, n)) if init is None else init[np.ix_(self.objects, self.objects)]
        self.V, self.L = np.zeros((n, n)), np.zeros((n, 0))
        self.z = self.Y[self.i, self.j] * self.weight
        self.a, self.alpha = self.A @ self.z, np.zeros(listed.count)
        self.slopes = self.alpha
        if given and init is not None:  # the dual slack, and the penalty that suits both points
            keys, slopes, _ = problem.margins.unpack(given)
            self.alpha[keys] = self.weights[keys] * np.minimum(slopes, self.loss.cap)
            self.V[self.i, self.j] = self.V[self.j, self.i] = (
                self.adjoint @ self.alpha / self.weight / self.sigma
            )
            for _ in range(3):
                self.rebalance()

    def step(self) -> None:
        stiffness, relax = self.c * self.sigma, _RELAXATION
        u = self.alpha / stiffness
        G = self.Y - self.V
        self._solve(G[self.i, self.j] * self.weight + self.c * (self.adjoint @ (self.a + u)))
        G[self.i, self.j] = G[self.j, self.i] = self.z / self.weight

        target = relax * (self.A @ self.z) + (1 - relax) * self.a - u
        free = (
            stiffness
            * (self.fit.margin - target)
            / (self.weights + stiffness * self.loss.q + 1e-100)
        )
        self.slopes = np.clip(free, 0, self.loss.cap) * (self.weights > 0)
        self.alpha = self.weights * self.slopes
        self.a = target + self.alpha / stiffness

        Q = relax * G + (1 - relax) * self.Y + self.V
        cut = self.lam / self.sigma
        if 0 < self.L.shape[1] < self.n / 8:
            values, vectors = eigh(Q, subset_by_value=(cut, np.inf), check_finite=False)
        else:
            values, vectors = np.linalg.eigh(Q)
        self.L = vectors[:, values > cut] * np.sqrt(values[values > cut] - cut)
        self.Y = self.L @ self.L.T
        self.V = Q - self.Y

    def _solve(self, right: Array) -> None:
        """A few conjugate-gradient steps from the last solution; a factorisation could fill in."""
        self.z += conjugate_gradients(
            self.system.dot,
            right - self.system @ self.z,
            lambda residual: self.jacobi * residual,
            max_iter=_CG_STEPS,
            reduction=_CG_REDUCTION,
        )

    def rebalance(self) -> None:
        """Move sigma towards the ratio of the dual's size to the primal's."""
        primal = np.linalg.norm(self.Y)
        if primal == 0:
            return
        slack = np.linalg.norm(self.lam * np.eye(self.n) - self.sigma * self.V)
        dual = np.sqrt(slack**2 + self.alpha @ self.alpha / self.c)
        wanted = 0.6 * dual / np.sqrt(primal**2 + self.c * self.a @ self.a)
        change = float(np.clip(wanted / self.sigma, 0.2, 5))
        if not 0.7 < change < 1.4:
            self.sigma *= change
            self.V /= change

    def gram(self) -> Array:
        L = np.zeros((self.n_objects, self.L.shape[1]))
        L[self.objects] = self.L - self.L.mean(axis=0)
        return L @ L.T
