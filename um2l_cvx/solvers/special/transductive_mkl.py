"""Transductive MKL along a central path, or by cutting planes.

With q_j = beta' K_j beta / 2, the optimum has q + (the cone's pull) = nu traces, and the SVM's own
conditions. A Newton step factors one matrix on the labelled rows, and one of the size of v.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array, BoolArray, IntArray, Multipliers
from um2l_cvx._numerics.interior import (
    InteriorPoint,
    Orthant,
    PredictorCorrector,
    Semidefinite,
    Target,
)
from um2l_cvx._numerics.linalg import definite_solver, symmetrize
from um2l_cvx._numerics.svm import SVMBlock, kernel_products
from um2l_cvx._numerics.threads import product_seconds
from um2l_cvx._run import Run
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import Progress, checkpoints

#: The planes for which the gap may stand still, for each coordinate.
_IDLE_PLANES = 10
#: A step with weights of any sign costs so many matrix products, and so many more for each kernel.
_PRODUCTS, _PRODUCTS_EACH = 25, 3
_OVERRUN = 1.0  # seconds by which a step may pass max_time
#: The most planes that one point adds to the cone's.
_EIGENVECTORS = 4
#: No feasible coordinate is beyond 1.
_BOX = 2.0
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True, eq=False)
class Pencil:
    """W' (K + ridge I) W = base + sum_j v_j matrices[j], which is I at the start."""

    W: Array
    base: Array
    matrices: Array

    def at(self, v: Array) -> Array:
        return self.base + np.tensordot(v, self.matrices, 1)


@dataclass(frozen=True, eq=False)
class WeightSpace:
    """Coordinates v in which the feasible set is about a unit wide.

    The weights are ``weights @ v``, and have the right trace if ``traces @ v`` is 1.
    """

    weights: Array
    kernels: Array  # one for each coordinate, on the labelled rows
    traces: Array
    start: Array
    pencil: Pencil | None  # which must stay PSD; without one, v must not be negative


def weight_space(problem: TransductiveMKLProblem) -> WeightSpace:
    rows, trace, start = problem.labelled, problem.trace, problem.start()
    if problem.nonnegative:
        live = np.flatnonzero(start)
        scale, ones = trace / problem.traces[live], np.ones(len(live))
        kernels = problem.kernels[np.ix_(live, rows, rows)] * scale[:, None, None]
        return WeightSpace(
            np.eye(len(start))[:, live] * scale, kernels, ones, ones / len(live), None
        )
    basis, eye = problem.basis, np.eye(len(problem.y))
    matrices, K = trace * basis.matrices, np.tensordot(start, problem.kernels, 1)
    ridge = problem.ridge - 1.5 * problem.margin(start, problem.ridge)  # so repairs stay small
    L, failed = lapack.dpotrf(K + ridge * eye, lower=True)
    if failed:
        L, ridge = np.linalg.cholesky(K + problem.ridge * eye), problem.ridge
    V = lapack.dtrtri(L, lower=True)[0]
    whitened = V @ matrices @ V.T
    pencil = Pencil(V.T, ridge * V @ V.T, (whitened + whitened.swapaxes(1, 2)) / 2)
    traces = np.trace(basis.matrices, axis1=1, axis2=2)
    v = np.tensordot(basis.matrices, K, 2) / trace
    known = np.ascontiguousarray(matrices[:, rows[:, None], rows])
    return WeightSpace(trace * basis.weights, known, traces, v, pencil)


class _NonNegative(Orthant):
    """v >= 0. After a change dv, the cone pulls on v by ``pull - hessian @ dv``."""

    def hessian(self) -> Array:
        return np.diag(self.z / self.s)

    def pull(self, target: Target) -> Array:
        return self.z + self.aim(target) / self.s

    def follow(self, dv: Array) -> float:
        return self.direct(dv)

    def witness(self) -> Multipliers:
        return {}


class _PencilCone(Semidefinite):
    """The same for a pencil that stays PSD. It is Z, and N is its multiplier."""

    def __init__(self, pencil: Pencil, v: Array, mu: float) -> None:
        V = lapack.dtrtri(np.linalg.cholesky(pencil.at(v)), lower=True)[0]
        super().__init__(np.sqrt(mu) * V.T, mu)
        self.pencil = pencil

    def hessian(self) -> Array:
        self._flat = (self.R.T @ self.pencil.matrices @ self.R).reshape(-1, self.R.size)
        return self._flat @ self._flat.T

    def pull(self, target: Target) -> Array:
        return self._flat @ (np.diag(self.level) + self.aim(target)).ravel()

    def follow(self, dv: Array) -> float:
        return self.direct_dual(symmetrize((dv @ self._flat).reshape(self.R.shape)))

    def witness(self) -> Multipliers:
        return {"root": self.pencil.W @ self.factor}


class TransductiveSystem(PredictorCorrector):
    """The equations in v, once beta and the intercept are eliminated."""

    def __init__(
        self, problem: TransductiveMKLProblem, space: WeightSpace, objective: float
    ) -> None:
        """``objective`` is about that of the space's start."""
        y, v = problem.svm_loss.y, space.start
        counts, mu = np.where(y > 0, np.sum(y > 0), np.sum(y < 0)), 2 * objective / len(y)
        alpha = min(problem.C / 2 * counts.min(), objective) / counts
        self.kernels, self.svm = space.kernels, SVMBlock(problem.svm_loss, alpha, mu)
        self.traces, self.ridge, self.v, self.dv = space.traces, problem.ridge, v, 0 * v
        self.cone: _NonNegative | _PencilCone = (
            _NonNegative(v, objective / len(v) / v)
            if space.pencil is None
            else _PencilCone(space.pencil, v, mu)
        )
        self.cones = [self.svm.box, self.cone]

    def relative_gap(self) -> float:
        return self.gap() / float(np.abs(self.svm.beta).sum() / 2)

    def multipliers(self) -> Multipliers:
        return {"beta": self.svm.beta, **self.cone.witness()}

    def used(self) -> BoolArray:
        """The coordinates that more than the barrier keeps above zero."""
        if isinstance(self.cone, _NonNegative):
            return self.v * np.abs(self.svm.beta).sum() > self.cone.z
        return np.ones(len(self.v), dtype=bool)

    def linearise(self) -> None:
        self.G = kernel_products(self.kernels, self.svm.beta)
        H = np.tensordot(self.v, self.kernels, 1)
        H.flat[:: len(H) + 1] += self.ridge
        self.svm.factor(H)
        self._moves = self.svm.balanced(self.G.T)
        schur = self.cone.hessian() + symmetrize(self.G @ self._moves)
        traces = self.traces  # a step keeps the trace, so their square changes nothing
        self._outer = definite_solver(schur + np.outer(traces, traces) * schur.diagonal().min())
        self._scaling = self._outer(traces)

    def direct(self, target: Target) -> float:
        traces, predictions = self.traces, self.v @ self.G + self.ridge * self.svm.beta
        q = self.G @ self.svm.beta / 2
        if target.reach:  # the second-order terms
            d_G = target.reach**2 * kernel_products(self.kernels, self.svm.d_beta)
            q, predictions = q + d_G @ self.svm.d_beta / 2, predictions + self.dv @ d_G
        d_beta = self.svm.aim(target, predictions)
        dv = q + self.G @ d_beta + self.cone.pull(target)
        dv = self._outer(dv - traces * (self.v @ dv))  # without most of nu, which is large
        self.dv = dv - self._scaling * (traces @ dv) / (traces @ self._scaling)
        return max(self.svm.direct(d_beta - self._moves @ self.dv), self.cone.follow(self.dv))

    def move(self, step: float) -> None:
        super().move(step)
        self.v = self.v + step * self.dv


def _begin(problem: TransductiveMKLProblem, run: Run) -> None:
    """Score the start, and bring the deadline forward so that no step begins too late."""
    if not problem.nonnegative and run.request.deadline < math.inf:
        m, n, _ = problem.kernels.shape
        step = (_PRODUCTS + _PRODUCTS_EACH * m) * product_seconds(n)
        if step > _OVERRUN:
            run.request = replace(run.request, deadline=run.request.deadline + _OVERRUN - step)
            run.notes.append(
                f"A step takes about {step:,.0f} s, so none begins in that last part of max_time. "
                "Steps are far quicker with nonnegative=True."
            )
    run.offer(run.x)


@solve_fast.register(TransductiveMKLProblem)
def _follow_path(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if run.done:
        return
    space = weight_space(problem)
    first = run.objective if run.request.init is None else problem.value(problem.start())
    with suppress(np.linalg.LinAlgError):
        system = TransductiveSystem(problem, space, first)
        for _ in checkpoints(InteriorPoint(system), run):
            used, multipliers = system.used(), system.multipliers()
            if is_sparse := used.any() and not used.all():  # exact zeros, if those certify too
                run.offer(space.weights @ (system.v * used), multipliers)
            if not (is_sparse and run.done):
                run.offer(space.weights @ system.v, multipliers)
        if system.relative_gap() <= run.request.tol:  # whatever gap is left is rounding
            return
    if not run.done:
        _cut(problem, space, run)


@solve_first_order.register(TransductiveMKLProblem)
def _first_order(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if not run.done:
        _cut(problem, weight_space(problem), run)


def _cut(problem: TransductiveMKLProblem, space: WeightSpace, run: Run) -> None:
    """Every other trial is only half way from the best point, which damps the method's swings."""
    planes = Planes(space, problem.labelled, problem.ridge)
    beta = problem.fit(run.x, None).beta
    for _ in Progress(_IDLE_PLANES * (len(space.start) + 2), 0.8).rounds(run):
        run.n_iter += 1
        planes.add_floor(beta)
        if (found := planes.lowest(run.objective)) is None:
            return
        w = space.weights @ planes.enter(found[0])
        w = problem.make_feasible((w + run.x) / 2 if run.n_iter % 2 else w)
        machine = problem.fit(w, beta)
        beta = machine.beta
        run.offer(w, found[1], objective=machine.upper)


class Planes:
    """Cutting planes in the weights (Kelley, 1960), which need only SVMs and eigenvectors.

    A plane is a row (a, b). Each SVM gives a floor: the objective is at least b - a.v. Each
    negative eigenvalue gives a wall: the cone needs b + a.v >= 0. The multipliers of a linear
    program combine them into a dual point.
    """

    def __init__(self, space: WeightSpace, rows: IntArray, ridge: float) -> None:
        self.space, self.rows, self.ridge = space, rows, ridge
        self.betas: list[Array] = []
        self.floors: list[Array] = []
        self.vectors: list[Array] = []
        self.walls: list[Array] = []

    def add_floor(self, beta: Array) -> None:
        q = kernel_products(self.space.kernels, beta) @ beta / 2
        self.betas.append(beta)
        self.floors.append(np.append(q, np.abs(beta).sum() - self.ridge * (beta @ beta) / 2))

    def enter(self, v: Array) -> Array:
        """The last point of the cone on the way from the start to v. Planes cut off the rest."""
        pencil = self.space.pencil
        if pencil is None:
            return v
        values, vectors = np.linalg.eigh(pencil.at(v))
        for u in vectors.T[values < 0][:_EIGENVECTORS]:
            wall = np.append(pencil.matrices @ u @ u, u @ pencil.base @ u)
            size = np.linalg.norm(wall)
            self.walls.append(wall / size)
            self.vectors.append(pencil.W @ u / np.sqrt(size))
        return self.space.start + (v - self.space.start) / (1 - min(values[0], 0))

    def lowest(self, unit: float) -> tuple[Array, Multipliers] | None:
        """The point that the planes favour, and the dual point that bounds the objective there."""
        from scipy.optimize import linprog  # slow to import

        count, size = len(self.floors), len(self.space.start)
        floors, walls = np.array(self.floors) / unit, np.reshape(self.walls, (-1, size + 1))
        heights = np.repeat([1.0, 0.0], [count, len(walls)])
        found = linprog(
            np.eye(size + 1)[-1],
            A_ub=-np.column_stack([np.vstack([floors, walls])[:, :-1], heights]),
            b_ub=np.concatenate([-floors[:, -1], walls[:, -1]]),
            A_eq=[np.append(self.space.traces, 0)],
            b_eq=[1],
            bounds=[(0 if self.space.pencil is None else -_BOX, _BOX)] * size + [(None, None)],
            options=_OPTIONS,
        )
        if found.x is None:
            return None
        shares, prices = np.split(np.maximum(-found.ineqlin.marginals, 0), [count])
        betas = np.array(self.betas)
        beta = shares @ betas
        if self.space.pencil is None:
            return found.x[:-1], {"beta": beta}
        # The mean of the beta beta' exceeds that of their mean by a PSD matrix, which joins F F'.
        n, used = len(self.space.pencil.W), shares > 0
        spread = np.zeros((n, used.sum()))
        spread[self.rows] = (betas[used] - beta).T * np.sqrt(shares[used] / 2)
        walled = (np.reshape(self.vectors, (-1, n)).T * np.sqrt(unit * prices))[:, prices > 0]
        return found.x[:-1], {"beta": beta, "root": np.hstack([spread, walled])}
