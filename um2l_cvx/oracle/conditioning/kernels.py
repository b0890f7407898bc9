"""The kernel models. GMKL is solved through its dual, and the transductive SDP is whitened."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.oracle._driver import FORMULATIONS, AsStated, Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conic.backends import Size
from um2l_cvx.oracle.conic.compiling import optimal_value
from um2l_cvx.oracle.stated.kernels import (
    REGULARIZERS,
    Supervision,
    easy_mkl,
    gmkl,
    nonnegative_mkl,
    svm,
    transductive_mkl,
)
from um2l_cvx.problems import EasyMKLProblem, GMKLProblem, TransductiveMKLProblem
from um2l_cvx.problems.models.svm import SVMProblem

#: Combinations of the kernels that are this much smaller than the largest are left out.
_DEPENDENT = 1e-12
#: The share of the ridge that is used, so that a point a little outside is still feasible.
_INSIDE = 0.75


def kernel_factor(K: Array) -> Array:
    """L with L L' = K and no more columns than it needs, by pivoted Cholesky."""
    noise = 8 * EPS * max(float(np.diag(K).max()), 0)
    factor, pivots, rank, _ = lapack.dpstrf(K, lower=True, tol=noise)
    L = np.zeros((len(K), max(rank, 1)))
    L[pivots - 1, :rank] = np.tril(factor)[:, :rank]
    return L


def centred(labels: Supervision) -> Supervision:
    """With targets around 0, which moves only the intercept."""
    is_regression = labels.task == "regression"
    return replace(labels, y=labels.y - np.median(labels.y)) if is_regression else labels


def read_beta(labels: Supervision, margins: dict[str, cp.Constraint]) -> Array:
    if labels.task == "classification":
        return labels.y * margins["margin"].dual_value
    return margins["below"].dual_value - margins["above"].dual_value


def with_beta(primal: Program, labels: Supervision) -> Program:
    return replace(primal, read_multipliers=lambda: {"beta": read_beta(labels, primal.constraints)})


def read_cone(labels: Supervision, held: dict[str, Any], W: Array | None = None) -> Multipliers:
    """beta and F, where the cone's multiplier is [[F F' + beta beta' / 2, -beta / 2], [.., 1 / 2]].
    W takes F to the caller's coordinates."""
    Y = held["psd"].dual_value
    values, vectors = np.linalg.eigh(Y[:-1, :-1] - 2 * np.outer(Y[-1, :-1], Y[-1, :-1]))
    F = vectors * np.sqrt(np.maximum(values, 0))
    return {"beta": read_beta(labels, held), "root": F if W is None else W @ F}


def svm_value(K: Array, labels: Supervision) -> float:
    """The optimum of the stated SVM, which a kernel model's program is once its weights are set."""
    return max(optimal_value(svm(kernel_factor(K), centred(labels)).to_cvxpy()), 0.0)


@FORMULATIONS.register(SVMProblem)
class SVMFormulation(Formulation):
    def __init__(self, problem: SVMProblem) -> None:
        self.kernel = problem.kernel
        self.labels = Supervision(problem.y, problem.task, problem.C, problem.epsilon)

    def size(self) -> Size:
        n = len(self.kernel)
        return Size((), nonzeros=n * n, dense=n)

    def stated(self) -> Program:
        primal = with_beta(svm(kernel_factor(self.kernel), self.labels), self.labels)
        b = primal.variables["b"]
        return replace(primal, read_x=lambda: np.append(primal.read_multipliers()["beta"], b.value))

    def evaluate(self, x: Array) -> float:
        L = kernel_factor(self.kernel)
        return svm(L, self.labels).value_at(v=L.T @ x[:-1], b=x[-1])


def gmkl_dual(factors: list[Array], labels: Supervision, *, penalty: str, lam: float) -> Program:
    """The dual of ``gmkl``. The weights are the multipliers of the bounds on beta' K_k beta / 2."""
    beta = cp.Variable(len(labels.y))
    gain, size = labels.y @ beta, cp.multiply(labels.y, beta)
    constraints = {"balance": cp.sum(beta) == 0, "low": size >= 0, "high": size <= labels.C}
    if labels.task == "regression":
        gain -= labels.epsilon * cp.norm1(beta)
        constraints |= {"low": beta >= -labels.C, "high": beta <= labels.C}
    variables, unit = {"beta": beta}, 1.0
    if penalty == "l1":
        unit = np.sqrt(2 * lam)
        bounds = [cp.norm2(L.T @ beta) <= unit for L in factors]
    else:
        variables["q"] = q = cp.Variable(len(factors))
        bounds = [cp.sum_squares(L.T @ beta) / 2 <= q[k] for k, L in enumerate(factors)]
        if penalty == "l2":
            constraints["norm"] = cp.norm2(q) <= lam
        else:
            gain = gain - cp.sum_squares(q) / (2 * lam)
    return Program(
        cp.Maximize(gain),
        variables,
        constraints | {f"kernel{k}": bound for k, bound in enumerate(bounds)},
        lambda: np.hstack([bound.dual_value for bound in bounds]) / unit,
        lambda: {"beta": beta.value},
    )


@FORMULATIONS.register(GMKLProblem)
class GMKLFormulation(Formulation):
    def __init__(self, problem: GMKLProblem) -> None:
        self.kernels, self.lam = problem.kernels, problem.lam
        self.penalty = as_choice(problem.penalty, "penalty for the conic solvers", REGULARIZERS)
        self.labels = Supervision(problem.y, problem.task, problem.C, problem.epsilon)

    @cached_property
    def factors(self) -> list[Array]:
        return [kernel_factor(K) for K in self.kernels]

    def size(self) -> Size:
        nonzeros = sum(int(np.count_nonzero(L)) for L in self.factors)
        return Size((), nonzeros=nonzeros, dense=len(self.labels.y))

    def stated(self) -> Program:
        primal = gmkl(self.factors, self.labels, penalty=self.penalty, lam=self.lam)
        return with_beta(primal, self.labels)

    def conditioned(self, best: Array | None) -> Program:
        """The dual, and the primal in a retry."""
        if best is not None:
            return self.stated()
        return gmkl_dual(self.factors, centred(self.labels), penalty=self.penalty, lam=self.lam)

    def evaluate(self, x: Array) -> float:
        penalty = float(self.lam * REGULARIZERS[self.penalty](cp.Constant(x)).value)
        return svm_value(np.tensordot(x, self.kernels, 1), self.labels) + penalty


@FORMULATIONS.register(TransductiveMKLProblem)
class TransductiveFormulation(Formulation):
    def __init__(self, problem: TransductiveMKLProblem) -> None:
        self.kernels, self.y, self.trace = problem.kernels, problem.y, problem.trace
        self.nonnegative, self.ridge = problem.nonnegative, problem.ridge
        self.known = np.flatnonzero(self.y)
        self.labels = Supervision(self.y[self.known], "classification", problem.C, 0.0)
        self.traces = np.trace(self.kernels, 0, 1, 2)
        # The weight at which a kernel alone has the whole trace; 0 for a kernel of zeros.
        self.whole = self.trace / np.where(self.traces > 0, self.traces, np.inf)

    @cached_property
    def factors(self) -> list[Array]:
        return [kernel_factor(K[np.ix_(self.known, self.known)]) for K in self.kernels]

    def size(self) -> Size:
        m, n, _ = self.kernels.shape
        if self.nonnegative:
            return Size((), nonzeros=sum(L.size for L in self.factors), dense=len(self.known))
        return Size((n + 1,), nonzeros=(m + 1) * n * n // 2, dense=m)

    def stated(self) -> Program:
        labels, trace = self.labels, self.trace
        if self.nonnegative:
            primal = nonnegative_mkl(self.factors, self.traces, labels, trace=trace)
            return with_beta(primal, labels)
        primal = transductive_mkl(self.kernels, self.known, labels, trace=trace, ridge=self.ridge)
        return replace(primal, read_multipliers=lambda: read_cone(labels, primal.constraints))

    def evaluate(self, x: Array) -> float:
        K = np.tensordot(x, self.kernels, 1)[np.ix_(self.known, self.known)]
        return svm_value(K + self.ridge * np.eye(len(K)), self.labels)

    def conditioned(self, best: Array | None) -> Program:
        """The cone is turned so that the mean kernel is I, and the weights so that their matrices
        are orthonormal. The predictions are then R g, where R R' is that kernel."""
        if self.nonnegative:
            return self.stated()
        n, ridge, labels = len(self.y), _INSIDE * self.ridge, self.labels
        alone = self.kernels * self.whole[:, None, None]
        values, vectors = np.linalg.eigh(alone.sum(axis=0) / np.count_nonzero(self.whole))
        roots = np.sqrt(np.maximum(values + ridge, 1e-16 * self.trace))
        W, R = vectors / roots, (vectors * roots)[self.known]
        left, singular, _ = np.linalg.svd(alone.reshape(len(alone), -1), full_matrices=False)
        kept = singular > _DEPENDENT * singular[0]
        T = left[:, kept] / singular[kept]
        pencil = (W.T @ np.tensordot(T.T, alone, 1) @ W).reshape(T.shape[1], -1)
        turn = np.linalg.inv(np.linalg.qr(pencil.T, mode="r")) * np.sqrt(n)
        T, pencil = T @ turn, turn.T @ pencil

        v, g, t = cp.Variable(len(pencil)), cp.Variable((n, 1)), cp.Variable((1, 1))
        b, xi = cp.Variable(), cp.Variable(len(R), nonneg=True)
        K = cp.reshape(v @ pencil, (n, n), order="C") + np.diag(ridge / roots**2)
        margins = labels.margins(R @ g[:, 0] + b, xi)
        psd = cp.bmat([[K, g], [g.T, t]]) >> 0
        return Program(
            cp.Minimize(t[0, 0] / 2 + labels.C * cp.sum(xi)),
            {"v": v, "g": g, "t": t, "b": b, "xi": xi},
            {**margins, "psd": psd, "trace": (self.whole > 0) @ T @ v == 1},
            lambda: self.whole * (T @ v.value),
            lambda: read_cone(labels, {**margins, "psd": psd}, W),
        )


@FORMULATIONS.register(EasyMKLProblem)
def easy(problem: EasyMKLProblem) -> Formulation:
    y = problem.y
    return AsStated(
        lambda: easy_mkl(kernel_factor(problem.kernels.sum(axis=0)), y, lam=problem.lam),
        lambda solved: {"beta": y * solved.read_x()},
        Size((), nonzeros=len(y) ** 2 // 2, dense=len(y)),
    )
