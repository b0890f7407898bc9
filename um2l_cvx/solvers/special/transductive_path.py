"""Newton's equations for transductive MKL's weights and the SVM's multipliers together.

With q_j = beta' K_j beta / 2, the optimum has q + (the cone's pull) = nu traces, and the SVM's own
conditions. A step factors one matrix on the labelled rows, and one of the size of v.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.types import Array, BoolArray, Multipliers
from um2l_cvx._numerics.interior import Orthant, PredictorCorrector, Semidefinite, Target
from um2l_cvx._numerics.linalg import definite_solver, symmetrize
from um2l_cvx._numerics.svm.path import SVMBlock
from um2l_cvx._numerics.svm.terms import kernel_products
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem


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
