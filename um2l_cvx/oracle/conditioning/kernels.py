"""The kernel models. Most are solved through their duals, in units that make beta about 1."""

from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy.linalg import lapack

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.oracle._backends import optimal_value
from um2l_cvx.oracle._formulation import FORMULATIONS, Attempt, Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle._size import Size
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

_RESCALINGS = 3  # the most solves of one SVM; each finds the scale for the next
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


def rescaled(labels: Supervision, objective: float | None) -> tuple[Supervision, float, float]:
    """The labels in units that make y and beta about 1, and those two units.

    beta is about C, unless a known ``objective`` shows it to be smaller.
    """
    y = labels.y - np.median(labels.y) if labels.task == "regression" else labels.y
    y_unit = float(np.abs(y).max()) or 1.0
    beta_unit = labels.C if not objective else min(labels.C, 10 * objective / y_unit / len(y))
    scaled = Supervision(y / y_unit, labels.task, labels.C / beta_unit, labels.epsilon / y_unit)
    return scaled, y_unit, beta_unit


def linear_dual(
    labels: Supervision, beta: cp.Variable
) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
    """The dual's linear part and its constraints. The intercept multiplies ``balance``."""
    y, C, balance = labels.y, labels.C, {"balance": cp.sum(beta) == 0}
    if labels.task == "classification":
        alpha = cp.multiply(y, beta)
        return y @ beta, {"low": alpha >= 0, "high": alpha / C <= 1, **balance}
    gain = y @ beta - labels.epsilon * cp.norm1(beta)
    return gain, {"low": beta / C >= -1, "high": beta / C <= 1, **balance}


def read_beta(labels: Supervision, margins: dict[str, cp.Constraint]) -> Array:
    if labels.task == "classification":
        return labels.y * margins["margin"].dual_value
    return margins["below"].dual_value - margins["above"].dual_value


def with_beta(primal: Program, labels: Supervision) -> Program:
    return replace(primal, read_multipliers=lambda: {"beta": read_beta(labels, primal.constraints)})


def cone_root(Y: Array) -> Array:
    """F, where the cone's multiplier Y is [[F F' + beta beta' / 2, -beta / 2], [.., 1 / 2]]."""
    values, vectors = np.linalg.eigh(Y[:-1, :-1] - 2 * np.outer(Y[-1, :-1], Y[-1, :-1]))
    return vectors * np.sqrt(np.maximum(values, 0))


def svm_value(K: Array, labels: Supervision) -> float:
    """The optimum of the stated SVM, which a kernel model's program is once its weights are set."""
    L, value = kernel_factor(K), 0.0
    for _ in range(_RESCALINGS):
        scaled, y_unit, beta_unit = rescaled(labels, value)
        found = optimal_value(svm(L * np.sqrt(beta_unit / y_unit), scaled).to_cvxpy())
        value = max(y_unit * beta_unit * found, 0.0)
        if not 1e-15 < found <= 1e-2:  # well scaled, or zero to rounding
            break
    return value


def svm_primal(L: Array, labels: Supervision) -> Program:
    primal = with_beta(svm(L, labels), labels)
    b = primal.variables["b"]
    return replace(primal, read_x=lambda: np.append(primal.read_multipliers()["beta"], b.value))


def svm_dual(L: Array, labels: Supervision) -> Program:
    beta = cp.Variable(len(L))
    gain, constraints = linear_dual(labels, beta)
    return Program(
        cp.Maximize(gain - cp.sum_squares(L.T @ beta) / 2),
        {"beta": beta},
        constraints,
        lambda: np.append(beta.value, constraints["balance"].dual_value),
        lambda: {"beta": beta.value},
    )


@FORMULATIONS.register(SVMProblem)
class SVMFormulation(Formulation):
    def __init__(self, problem: SVMProblem) -> None:
        self.kernel = problem.kernel
        self.labels = Supervision(problem.y, problem.task, problem.C, problem.epsilon)

    def size(self) -> Size:
        n = len(self.kernel)
        return Size((), nonzeros=n * n, dense=n)

    def stated(self) -> Program:
        return svm_primal(kernel_factor(self.kernel), self.labels)

    def evaluate(self, x: Array) -> float:
        L = kernel_factor(self.kernel)
        return svm(L, self.labels).value_at(v=L.T @ x[:-1], b=x[-1])

    def conditioned(self, attempt: Attempt) -> Program:
        known = None if attempt.best is None else attempt.objective
        labels, y_unit, unit = rescaled(self.labels, known)
        L = kernel_factor(self.kernel) * np.sqrt(unit / y_unit)
        inner = (svm_primal if attempt.number == 2 else svm_dual)(L, labels)
        centre = np.median(self.labels.y) if labels.task == "regression" else 0.0

        def read_x() -> Array:
            x = inner.read_x()
            return np.append(unit * x[:-1], y_unit * x[-1] + centre)

        return replace(inner, read_x=read_x, read_multipliers=lambda: {"beta": read_x()[:-1]})


def gmkl_dual(factors: list[Array], labels: Supervision, *, penalty: str, lam: float) -> Program:
    """The dual of ``gmkl``. The weights are the multipliers of the bounds on beta' K_k beta / 2."""
    beta = cp.Variable(len(labels.y))
    gain, constraints = linear_dual(labels, beta)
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

    def conditioned(self, attempt: Attempt) -> Program:
        """The dual, and the primal on the third try, in units that make lam 1."""
        known = None if attempt.best is None else attempt.objective
        labels, y_unit, beta_unit = rescaled(self.labels, known)
        w_unit = y_unit * beta_unit / self.lam
        if self.penalty == "squared_l2":
            w_unit = np.sqrt(w_unit)
        factors = [L * np.sqrt(w_unit * beta_unit / y_unit) for L in self.factors]
        if attempt.number == 2:
            inner = with_beta(gmkl(factors, labels, penalty=self.penalty, lam=1.0), labels)
        else:
            inner = gmkl_dual(factors, labels, penalty=self.penalty, lam=1.0)
        return replace(
            inner,
            read_x=lambda: w_unit * inner.read_x(),
            read_multipliers=lambda: {"beta": beta_unit * inner.read_multipliers()["beta"]},
        )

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
            return with_beta(
                nonnegative_mkl(self.factors, self.traces, labels, trace=trace), labels
            )
        primal = transductive_mkl(self.kernels, self.known, labels, trace=trace, ridge=self.ridge)
        return replace(
            primal,
            read_multipliers=lambda: {
                "beta": read_beta(labels, primal.constraints),
                "root": cone_root(primal.dual("psd")),
            },
        )

    def evaluate(self, x: Array) -> float:
        K = np.tensordot(x, self.kernels, 1)[np.ix_(self.known, self.known)]
        return svm_value(K + self.ridge * np.eye(len(K)), self.labels)

    def conditioned(self, attempt: Attempt) -> Program:
        """beta is in units that make it about 1."""
        labels, _, unit = rescaled(self.labels, attempt.objective)
        return self._dual(labels, unit) if self.nonnegative else self._whitened(labels, unit)

    def _dual(self, labels: Supervision, unit: float) -> Program:
        """The paper's QCQP. A kernel's share of the trace is the multiplier of its bound."""
        beta, t = cp.Variable(len(labels.y)), cp.Variable()
        gain, constraints = linear_dual(labels, beta)
        scales = np.sqrt(unit * self.whole)
        bounds = [cp.norm2(s * L.T @ beta) <= t for s, L in zip(scales, self.factors, strict=True)]

        def weights() -> Array:
            shares = np.hstack([bound.dual_value for bound in bounds])
            return self.whole * shares / (shares.sum() or 1.0)

        return Program(
            cp.Maximize(gain - cp.square(t) / 2),
            {"beta": beta, "t": t},
            constraints | {f"kernel{k}": bound for k, bound in enumerate(bounds)},
            weights,
            lambda: {"beta": unit * beta.value},
        )

    def _whitened(self, labels: Supervision, unit: float) -> Program:
        """The cone is turned so that the mean kernel is I, and the weights so that their matrices
        are orthonormal. The predictions are then R g, where R R' is that kernel."""
        n, ridge = len(self.y), _INSIDE * self.ridge
        alone = self.kernels * self.whole[:, None, None]
        values, vectors = np.linalg.eigh(alone.sum(axis=0) / np.count_nonzero(self.whole))
        roots = np.sqrt(np.maximum(values + ridge, 1e-16 * self.trace))
        W, R = vectors / roots, (vectors * roots)[self.known] * np.sqrt(unit)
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
            lambda: {
                "beta": unit * read_beta(labels, margins),
                "root": np.sqrt(unit) * W @ cone_root(psd.dual_value),
            },
        )


@FORMULATIONS.register(EasyMKLProblem)
class EasyMKLFormulation(Formulation):
    def __init__(self, problem: EasyMKLProblem) -> None:
        self.kernels, self.y, self.lam = problem.kernels, problem.y, problem.lam

    @cached_property
    def factor(self) -> Array:
        return kernel_factor(self.kernels.sum(axis=0))

    def size(self) -> Size:
        return Size((), nonzeros=len(self.y) ** 2 // 2, dense=len(self.y))

    def stated(self) -> Program:
        program = easy_mkl(self.factor, self.y, lam=self.lam)
        return replace(program, read_multipliers=lambda: {"beta": self.y * program.read_x()})

    def conditioned(self, attempt: Attempt) -> Program:
        """In units of the best objective so far. Retries also move the rows' mean to the origin,
        which changes no distance but fills the triangular factor."""
        L = self.factor - self.factor.mean(axis=0) if attempt.number else self.factor
        program, unit = self.stated(), attempt.objective or 1.0
        gamma = program.variables["gamma"]
        distance = cp.sum_squares(np.sqrt((1 - self.lam) / unit) * (L.T * self.y) @ gamma)
        cost = distance + self.lam / unit * cp.sum_squares(gamma)
        return replace(program, objective=cp.Minimize(cost))
