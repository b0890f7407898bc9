"""The evidence for the data terms on kernels, and the exact points that it stands for."""

from typing import Any

import numpy as np
from flint import arb, fmpq, fmpq_mat

from um2l_cvx import check_proof as exact
from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.check_proof import ONE, SVM, ZERO, Composite, Json, identity, number
from um2l_cvx.checking._proving._forms import evidence
from um2l_cvx.checking._proving._ladders import (
    GROW,
    PAD,
    SHRINK,
    exact_list,
    exact_matrix,
    first_rung,
    nearest,
    part,
)
from um2l_cvx.checking._proving._points import balanced, dual_point, has, scalar, variables
from um2l_cvx.checking._proving._search import Evidence
from um2l_cvx.problems import EasyMKLProblem, GMKLProblem, TransductiveMKLProblem
from um2l_cvx.problems.dual_input import named_multiplier

_STRETCHES = GROW[:32:3]  # of the coefficients, since under a large C no margin may fall short


def _shift(K: fmpq_mat) -> float:
    """A small s that makes K + s I semidefinite."""
    size, eye = nearest(sum(exact.diagonal_of(K))), identity(K.nrows())
    pad = first_rung(PAD, lambda rung: exact.is_semidefinite(K + eye * number(rung * size)))
    return (pad or 0.0) * size


# The SVM


@evidence.register(GMKLProblem)
@evidence.register(TransductiveMKLProblem)
def _svm_evidence(problem: Any, model: Composite, x: Array, given: Multipliers) -> Evidence:
    svm, (weights,) = model.data, variables(problem, model, x)
    found = {"beta": np.zeros(len(svm.y))} | {name: np.array(each) for name, each in given.items()}
    K = exact.combined(svm.kernels, weights, svm.ridge)
    shift, best = number(_shift(K)), problem.svm(x)[0]
    if isinstance(problem, TransductiveMKLProblem):
        best = best[problem.labelled]
    else:
        found["scale"] = np.array([_scale(model, found)])
    trials = np.array([a * stretch for a in (best, found["beta"]) for stretch in _STRETCHES])
    A = exact_matrix(trials)
    values = [
        svm.primal(a, Ka, _intercept(svm, Ka, shift), shift)
        for a, Ka in zip(A.tolist(), (A * K + A * shift).tolist(), strict=True)
    ]
    found["coefficients"] = trials[values.index(min(values))]
    return x.copy(), found | {"shift": np.array([nearest(shift)])}


def _intercept(svm: SVM, Ka: list[fmpq], shift: fmpq) -> fmpq:
    """The loss's slope starts at minus the number of positive signs, and each kink adds 1."""
    kinks = sorted(sign * (margin + shift * svm.C / 2) - Ka[i] for i, sign, margin in svm.hinges)
    return kinks[sum(sign > 0 for _, sign, _ in svm.hinges) - 1]


def svm_point(svm: SVM, weights: fmpq_mat, multipliers: Multipliers) -> Json:
    """The SVM's primal point: the ``coefficients``, with their best intercept."""
    a = exact_matrix(named_multiplier(multipliers, "coefficients", (len(svm.y),)))
    shift = scalar(multipliers, "shift")
    Ka = (a * exact.combined(svm.kernels, weights, svm.ridge + shift)).entries()
    return {"coefficients": a.entries(), "intercept": _intercept(svm, Ka, shift), "shift": shift}


def _balanced(svm: SVM, multipliers: Multipliers) -> list[fmpq]:
    return balanced(exact_list(named_multiplier(multipliers, "beta", (len(svm.y),))))


def _gains(slope: fmpq_mat) -> fmpq_mat:
    """beta'K_k beta / 2 for each kernel, where that is positive."""
    return fmpq_mat([[max(-entry, ZERO) for entry in slope.entries()]])


def _scale(model: Composite, multipliers: Multipliers) -> float:
    """The share of beta that C and the penalty allow."""
    svm, (weights,) = model.data, model.variables
    beta = _balanced(svm, multipliers)
    slope, largest = svm.slope(beta), max(map(abs, beta))

    def holds(rung: float) -> bool:
        own = slope * number(rung) ** 2
        return largest * number(rung) <= svm.C and weights.bound(own, [_gains(own)]) is not None

    return first_rung(SHRINK, holds) or 0.0


@dual_point.register(SVM)
def _svm_dual(svm: SVM, problem: Any, model: Composite, multipliers: Multipliers) -> Json:
    (weights,), beta = model.variables, _balanced(svm, multipliers)
    if not has(weights, exact.Constraint):
        scale = scalar(multipliers, "scale")
        witness = _gains(svm.slope(beta)) * scale**2
        return {"beta": [b * scale for b in beta], "witnesses": [[witness]]}
    # Under a fixed trace, the bound at t beta is t gain - t² cost.
    (trace, *cone), gain, q = weights.penalties, sum(map(abs, beta)), -svm.slope(beta)
    if cone:
        root = exact_matrix(as_floats(multipliers.get("root", []), "The proof's root", ndim=2))
        nu, Z = _cone_multipliers(cone[0].kernels, q, trace.A, root)
        found, spent = [nu, Z], exact.dot(beta, beta) / 2 + sum(exact.diagonal_of(Z))
    else:
        nu = max(a / b for a, b in zip(_gains(-q).entries(), trace.A.entries(), strict=True) if b)
        found, spent = [nu], ZERO
    cost = nu * trace.upper + svm.ridge * spent
    t = ONE if 2 * cost <= gain else gain / (2 * cost)
    return {"beta": [b * t for b in beta], "witnesses": [[each * t**2 for each in found]]}


def _cone_multipliers(
    kernels: list[fmpq_mat], q: fmpq_mat, traces: fmpq_mat, F: fmpq_mat
) -> tuple[fmpq, fmpq_mat]:
    """nu and a PSD matrix Z near F F', such that q_k + <Z, K_k> = nu tr K_k for every kernel.

    At Z = F F' and the best nu, these miss by <R, K_k>, for an R in the kernels' span. So take R
    from Z, and add its norm both to the diagonal of Z and to nu.
    """
    Z, n = F * F.transpose(), F.nrows()
    flat = fmpq_mat([K.entries() for K in kernels])
    gram = flat * flat.transpose()
    J = exact.independent_columns(gram)
    sides = fmpq_mat([[q[0, k] + exact.inner(Z, kernels[k]), traces[0, k]] for k in J])
    solved = part(gram, J, J).solve(sides)
    aa, at, _, tt = (sides.transpose() * solved).entries()
    R = exact.combined([kernels[k] for k in J], solved * fmpq_mat([[1], [-at / tt]]), ZERO)
    norm = exact.above(arb(aa - at**2 / tt).sqrt())
    return at / tt + norm, Z - R + identity(n) * norm


# The quadratic form of EasyMKL


@evidence.register(EasyMKLProblem)
def _form_evidence(problem: Any, model: Composite, x: Array, given: Multipliers) -> Evidence:
    shift = _shift(model.data.Q + identity(len(x)) * model.data.lam)
    return x.copy(), {"beta": np.array(given["beta"]), "shift": np.array([shift])}


@dual_point.register(exact.QuadraticForm)
def _form_dual(
    form: exact.QuadraticForm, problem: Any, model: Composite, given: Multipliers
) -> Json:
    """The tangent is at the best multiple of beta, if that separates the classes."""
    b = exact_matrix(problem.y * named_multiplier(given, "beta", problem.shape))
    shift = scalar(given, "shift")
    slope = b * form.Q + b * (form.lam + shift)
    margin = model.variables[0].least(slope)
    tangent = (b * (margin / exact.inner(b, slope))).entries() if margin > 0 else None
    return {"tangent": tangent, "shift": shift, "witnesses": [[]]}
