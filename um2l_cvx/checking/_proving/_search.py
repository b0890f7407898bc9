"""Find the evidence of a proof, near a floating-point solution. It need not be right."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat
from scipy import linalg, sparse

from um2l_cvx import check_proof as exact
from um2l_cvx import problems
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array, Multipliers, Witness
from um2l_cvx._conic import ConicProblem
from um2l_cvx._numerics.linalg import project_psd
from um2l_cvx.check_proof import ONE, ZERO, Composite, identity, is_semidefinite, number
from um2l_cvx.checking._proving import _points as points
from um2l_cvx.checking._proving import _rationals as rationals
from um2l_cvx.checking._proving._rationals import (
    exact_matrix,
    first_rung,
    floats,
    limits_of,
    nearest,
)
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.conic.program import Point
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.penalties.constraints import Linear

Evidence = tuple[Array, dict[str, Array]]
#: ``evidence(problem, model, x, multipliers)``: a proof's ``factor`` and ``multipliers``, from the
#: problem as the checker has read it, a repaired point, and repaired multipliers.
evidence: Forms[Evidence] = Forms("search for exact points")

_NEGLIGIBLE = 1e-30  # a multiplier below this share of the largest would only lengthen the integers
_STRETCHES = rationals.GROW[:32:3]  # since under a large C no margin may fall short
_ROUNDS = 8  # each copes with about twelve more digits of a condition number
_ENOUGH = fmpq(2) ** 400


def _stacked(factors: list[Array]) -> Array:
    width = max(1, *(L.shape[1] for L in factors))
    return np.stack([np.pad(L, ((0, 0), (0, width - L.shape[1]))) for L in factors])


@evidence.register(CompositeProblem)
@evidence.register(problems.PLMLWeightsProblem)
def _composite(problem: Any, model: Composite, x: Array, given: Multipliers) -> Evidence:
    """The floating-point bound allows for rounding, so its multipliers are feasible as they are."""
    (variable,), found = model.variables, {name: np.array(each) for name, each in given.items()}
    if limits_of(variable, "budget"):
        slopes = points.slopes_of(problem, model.data, found)
        (slope,) = model.data.measure.adjoint(model.data.slopes(slopes), slopes)
        found["ratio"] = np.array([_ratio(variable, -slope)])
    if isinstance(variable, exact.Semidefinite) and not points.has(variable, exact.LogDet):
        return _stacked([rationals.find_feasible(variable, x, None)]), found
    return x.copy(), found


def _ratio(metric: exact.Semidefinite, H: fmpq_mat) -> float:
    """A number that is at least the greatest <H, M> within the budget."""
    S = metric.penalties[0].A
    if metric.diagonal:
        each = zip(exact.diagonal_of(H), exact.diagonal_of(S), strict=True)
        ratio = nearest(max((a / b for a, b in each if b), default=ZERO))
    else:
        ratio = _largest_ratio(H, S)
    S, H = metric.seen(S), metric.seen(H)
    growth = first_rung(rationals.GROW, lambda by: is_semidefinite(S * number(ratio * by) - H))
    if growth is None:
        raise InputError(
            "No finite bound can be proved. With X taken as exact, a dissimilar pair that counts "
            "differs along a direction in which no similar pair does. Drop the columns that are "
            "combinations of others."
        )
    return ratio * growth


def _largest_ratio(H: fmpq_mat, S: fmpq_mat) -> float:
    """An estimate of lambda_max(H, S) in the range of the PSD matrix S, however ill-conditioned.

    Both matrices go through the same exact congruences, until floats can resolve S.
    """
    if not (basis := exact.independent_columns(S)):
        return 0.0
    H, S = rationals.part(H, basis, basis), rationals.part(S, basis, basis)
    for _ in range(_ROUNDS):
        W = exact_matrix(np.diag(floats(S).diagonal() ** -0.5))
        values, vectors = np.linalg.eigh(floats(W * S * W))
        W *= exact_matrix(vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1])))
        H, S = W.transpose() * H * W, W.transpose() * S * W
        if values[0] > 1e-12 * values[-1]:
            break
    return max(float(linalg.eigvalsh(floats(H), floats(S))[-1]), 0.0)


# The margin models


@evidence.register(MarginProblem)
def _margins(problem: MarginProblem, model: Composite, x: Array, given: Multipliers) -> Evidence:
    data, factors, U, nu = model.data, [], [], []
    index, alpha, _ = problem.margins.unpack(given)
    keep = alpha > _NEGLIGIBLE * alpha.max(initial=0)
    found = {"alpha": alpha[keep], "index": index[keep]}
    unscaled = points.slopes_of(problem, data, found)
    slopes = data.measure.adjoint(data.slopes(unscaled), unscaled)
    hints = problem.margins.witnesses(given)
    for k, M in enumerate(problem.stack(x)):
        metric = model.variables[k]
        inner = [g.inner for g in problem.margins.constraints(k) if isinstance(g, Linear)]
        factors.append(rationals.find_feasible(metric, M, inner[0] if inner else None))
        nu.append(_nu(metric, hints[k]))
        U += _witnesses(metric, -slopes[k], nu[k], hints[k])
    found["U"] = np.reshape(U, (-1, *model.variables[0].shape))
    if isinstance(problem, problems.PairProblem) and problem.threshold is None:
        found["threshold"] = np.array([problem.best_threshold(x)])
    found |= {"nu": np.stack(nu)} if nu[0].size else {}

    def holds(rung: float) -> bool:
        """A negative bound is passed over, since the last rung gives 0."""
        scale = number(rung)
        each = zip(model.variables, slopes, points.witnesses(model, found, scale), strict=True)
        rest = sum(variable.bound(slope * scale, own) for variable, slope, own in each)
        return rest >= exact.above(data.fit.conjugate(data.slopes(points.scaled(unscaled, scale))))

    if (scale := first_rung(rationals.SHRINK, holds)) is None:
        raise InputError(
            "No finite bound can be proved. Taken as exact, the B of WeightedTrace has a negative "
            "eigenvalue the size of a rounding error. Add a small multiple of the identity to it."
        )
    return _stacked(factors), found | {"scale": np.array([scale])}


def _nu(metric: exact.Semidefinite, hint: Witness) -> Array:
    """The constraints' multipliers, without those that lean on no limit."""
    limits = limits_of(metric, "constraints")
    each = zip(limits, hint.get("nu", np.zeros(len(limits))), strict=True)
    return np.array([0.0 if (c.upper if nu > 0 else c.lower) is None else nu for c, nu in each])


def _witnesses(metric: exact.Semidefinite, S: fmpq_mat, nu: Array, hint: Witness) -> list[Array]:
    """A U for each penalty, such that their slopes together lie above S. Each starts from its hint,
    and those that can rise most cheaply share what is left."""
    penalties = points.priced(metric)
    starts = [_start(penalty, hint, S.nrows()) for penalty in penalties]
    freedoms = [_freedom(metric, penalty) for penalty in penalties]
    if not any(freedoms):
        return starts
    slopes = [_slope(metric, penalty, U) for penalty, U in zip(penalties, starts, strict=True)]
    each = zip(limits_of(metric, "constraints"), rationals.exact_list(nu), strict=True)
    left = rationals.restrict(
        metric, S - sum([c.A * own for c, own in each] + slopes[1:], slopes[0])
    )
    shares = [
        (freedom == max(freedoms)) * (p.lam if isinstance(p, exact.Quadratic) else ONE)
        for p, freedom in zip(penalties, freedoms, strict=True)
    ]
    return [
        _raised(metric, penalty, start, slope + left * (share / sum(shares))) if share else start
        for penalty, start, slope, share in zip(penalties, starts, slopes, shares, strict=True)
    ]


def _freedom(metric: exact.Semidefinite, penalty: Any) -> int:
    """How freely a penalty's slope can rise: in any way, by a multiple of I, a little, or not."""
    if isinstance(penalty, exact.Quadratic | exact.Constraint):
        return 3 if isinstance(penalty, exact.Quadratic) else 2
    return int(not (metric.diagonal or isinstance(penalty, exact.Linear)))


def _start(penalty: Any, hint: Witness, d: int) -> Array:
    if isinstance(penalty, exact.Quadratic):  # the gradient at M = 0, which costs least
        return -2 * nearest(penalty.lam * penalty.centre) * np.eye(d)
    if isinstance(penalty, exact.Constraint):
        return hint.get("tau", 0.0) * np.eye(d)
    name = {exact.RowLengths: "U", exact.EntrySizes: "V"}.get(type(penalty), "")
    return hint.get(name, np.zeros((d, d)))


def _slope(metric: exact.Semidefinite, penalty: Any, U: Array) -> fmpq_mat:
    own = points.witness(metric, penalty, U)
    is_slope = isinstance(penalty, exact.Penalty)
    return exact.symmetric_part(own if is_slope else penalty.minorant(own)[0])


def _raised(metric: exact.Semidefinite, penalty: Any, U: Array, S: fmpq_mat) -> Array:
    """A cheap U whose slope lies above S."""
    near, eye = floats(S), np.eye(len(U))
    if isinstance(penalty, exact.Quadratic):
        U = U + project_psd(near - U)
    if isinstance(penalty, exact.Constraint):
        U = np.linalg.eigvalsh(near)[-1] * eye
    unit = (np.linalg.norm(near) + np.linalg.norm(U)) * eye
    pad = first_rung(
        rationals.PAD, lambda by: is_semidefinite(_slope(metric, penalty, U + by * unit) - S)
    )
    return U + (pad or 0.0) * unit


# The kernel models


def _shift(K: fmpq_mat) -> float:
    """A small s that makes K + s I semidefinite."""
    size, eye = nearest(sum(exact.diagonal_of(K))), identity(K.nrows())
    pad = first_rung(rationals.PAD, lambda rung: is_semidefinite(K + eye * number(rung * size)))
    return (pad or 0.0) * size


@evidence.register(problems.GMKLProblem)
@evidence.register(problems.TransductiveMKLProblem)
def _svm_evidence(problem: Any, model: Composite, x: Array, given: Multipliers) -> Evidence:
    svm, (weights,) = model.data, points.variables(problem, model, x)
    found = {"beta": np.zeros(len(svm.y))} | {name: np.array(each) for name, each in given.items()}
    K = exact.combined(svm.kernels, weights, svm.ridge)
    shift, best = number(_shift(K)), problem.svm(x)[0]
    if isinstance(problem, problems.TransductiveMKLProblem):
        best = best[problem.labelled]
    else:
        found["scale"] = np.array([_scale(model, found)])
    trials = np.array([a * stretch for a in (best, found["beta"]) for stretch in _STRETCHES])
    A = exact_matrix(trials)
    values = [
        svm.primal(a, Ka, points.best_intercept(svm, Ka, shift), shift)
        for a, Ka in zip(A.tolist(), (A * K + A * shift).tolist(), strict=True)
    ]
    found["coefficients"] = trials[values.index(min(values))]
    return x.copy(), found | {"shift": np.array([nearest(shift)])}


def _scale(model: Composite, multipliers: Multipliers) -> float:
    """The share of beta that C and the penalty allow."""
    svm, (weights,) = model.data, model.variables
    beta = points.beta_of(svm, multipliers)
    slope, largest = svm.slope(beta), max(map(abs, beta))

    def holds(rung: float) -> bool:
        weights.bound(own := slope * number(rung) ** 2, [points.gains(own)])
        return largest * number(rung) <= svm.C

    return first_rung(rationals.SHRINK, holds) or 0.0


@evidence.register(problems.EasyMKLProblem)
def _form_evidence(problem: Any, model: Composite, x: Array, given: Multipliers) -> Evidence:
    shift = _shift(model.data.Q + identity(len(x)) * model.data.lam)
    return x.copy(), {"beta": np.array(given["beta"]), "shift": np.array([shift])}


# A conic program and its dual: exactly feasible points, from those that floats enclose


@evidence.register(ConicProblem)
def _conic(problem: ConicProblem, model: exact.Conic, x: Array, given: Multipliers) -> Evidence:
    v, y = _exact(problem.point(x)), _exact(problem.dual_point(given)) if given else []
    y = y and _lifted(problem, y)
    return _checked(model.primal, v), {"y": _checked(lambda y: model.dual({"y": y}), y)}


def _checked(check: Callable[[list[fmpq]], object], point: list[fmpq]) -> Any:
    """The point as text; or nothing, which stands for an infinite bound, if it is not feasible."""
    try:
        check(point)
    except exact.Invalid:
        point = []
    return np.array(list(map(str, point)), dtype=object)


def _times(A: sparse.csr_array, v: list[fmpq]) -> list[fmpq]:
    terms = [number(entry) * v[at] for entry, at in zip(A.data, A.indices, strict=True)]
    return [sum(terms[start:end], ZERO) for start, end in pairwise(A.indptr)]


def _exact(point: Point) -> list[fmpq]:
    """The point, with one variable for each independent equation changed so as to meet it."""
    if point.score.value == math.inf:
        return []
    equations, v = point.program.equations, rationals.exact_list(point.v)
    E, f = equations.residual.A, equations.residual.b

    def misses(rows: Any) -> list[fmpq]:
        return [number(b) - Ev for b, Ev in zip(f[rows], _times(E[rows], v), strict=True)]

    if (core := equations.core).size:
        used = np.unique(equations.B.indices)
        order = linalg.qr(equations.B[:, used].toarray(), mode="r", pivoting=True)[1]
        basis = used[order[: len(core)]]
        square = exact_matrix(E[core][:, basis].toarray())
        steps = square.solve(fmpq_mat(len(core), 1, misses(core))).entries()
        for column, step in zip(basis, steps, strict=True):
            v[column] += step
    for rows, columns, coefficients in equations.pivots(point.v):
        for miss, column, coefficient in zip(misses(rows), columns, coefficients, strict=True):
            v[column] += miss / number(coefficient)
    return v


def _lifted(problem: ConicProblem, y: list[fmpq]) -> list[fmpq]:
    """Multipliers of the caller's own rows. The vector that exposed a face costs nothing, and
    enough of it brings those of the smaller cone into the whole one."""
    for step in reversed(problem.steps):
        y = _times(sparse.csr_array(step.rows.T), y)
        if step.exposing is not None:
            y = [own + _ENOUGH * number(str(u)) for own, u in zip(y, step.exposing, strict=True)]
    return y
