"""Complete a proof's evidence, which is floats, to the exact points that the checker tests.

Saved proofs hold that evidence, so what each of its arrays stands for must never change.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from flint import arb, fmpq, fmpq_mat

from um2l_cvx import check_proof as exact
from um2l_cvx._base.checks import as_floats, named_multiplier
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.check_proof import ONE, SVM, ZERO, Composite, Json, identity, number, require
from um2l_cvx.checking._proving import _rationals as rationals
from um2l_cvx.checking._proving._rationals import exact_list, exact_matrix, limits_of, on_face, part
from um2l_cvx.problems import Problem


def scalar(multipliers: Multipliers, name: str) -> fmpq:
    return exact.nonnegative(named_multiplier(multipliers, name, (1,)).item(), f"its {name}")


def balanced(values: list[fmpq]) -> list[fmpq]:
    """With the heavier sign scaled down, so that they sum to zero."""
    up, down = sum(v for v in values if v > 0), -sum(v for v in values if v < 0)
    return [v * min(up, down) / (up if v > 0 else down) if v else v for v in values]


def metrics_of(model: Composite) -> list[exact.Semidefinite]:
    return [each for each in model.variables if isinstance(each, exact.Semidefinite)]


def has(variable: exact.Free, kind: type) -> bool:
    return any(isinstance(penalty, kind) for penalty in variable.penalties)


# The primal side


def variables(problem: Problem, model: Composite, factor: Array) -> list[Json]:
    """The value of each variable, or of none if the objective is infinite there."""
    first, given = model.variables[0], as_floats(factor, "The proof's factor")
    if isinstance(first, exact.Semidefinite) and not has(first, exact.LogDet):
        metrics = metrics_of(model)
        size = len(metrics), first.shape[0]
        require(given.ndim == 3 and given.shape[:2] == size, f"its factor must be {(*size, 'r')}")
        factors = [on_face(each, exact_matrix(L)) for each, L in zip(metrics, given, strict=True)]
        each = zip(metrics, factors, strict=True)
        return [{"factor": L, "weights": rationals.column_weights(metric, L)} for metric, L in each]
    require(given.shape == problem.shape, f"its factor must be {problem.shape}")
    x = exact_matrix(given)
    if isinstance(first, exact.Semidefinite):
        M = exact.symmetric_part(x)
        return [M] if M.det() and exact.is_semidefinite(M) else []
    for trace in limits_of(first, "trace"):
        require((reached := exact.inner(trace.A, x)) > 0, "its weights give no positive trace")
        x *= trace.upper / reached
    return [x]


# The slopes of each fit


def _read(multipliers: Multipliers, name: str, *shape: int) -> list[fmpq]:
    return exact_list(named_multiplier(multipliers, name, shape))


def _indexed(fit: exact.Loss, measure: Any, multipliers: Multipliers) -> Json:
    """A margin model's slopes. A maximum or minimum splits an alpha among the metrics."""
    given = as_floats(multipliers["alpha"], "The multiplier 'alpha'", ndim=1)
    index = named_multiplier(multipliers, "index", given.shape)
    rules = getattr(measure, "rules", {})
    split = {side: measure.K for side, rule in rules.items() if rule in ("max", "min")}
    shape = fit.count, *split.values()
    inside = (index == np.floor(index)) & (index >= 0) & (index < np.prod(shape, dtype=float))
    require(inside.all() and (given >= 0).all(), "an alpha is negative, or names no comparison")
    comparison, *choices = np.unravel_index(index[given > 0].astype(np.int64), shape)
    distinct, position = np.unique(comparison, return_inverse=True)
    alpha = np.array(exact_list(given[given > 0]), dtype=object)
    totals = np.full(len(distinct), ZERO)
    np.add.at(totals, position, alpha)
    found = {"index": distinct.tolist()}
    each = zip(found["index"], totals, strict=True)
    found["slopes"] = [-fit.weights[t // fit.run] * a for t, a in each]
    if getattr(measure, "threshold", False):  # the slopes in it must cancel
        signs = [measure.signs[t] for t in found["index"]]
        pulls = balanced(list(map(operator.mul, signs, found["slopes"])))
        found["slopes"] = list(map(operator.mul, signs, pulls))
    for side, choice in zip(split, choices, strict=True):
        shares = np.full((len(distinct), measure.K), ZERO)
        np.add.at(shares, (position, choice), alpha / totals[position])
        found[side] = shares.tolist()
    return found


def _every_slope(problem: Any, fit: Any, count: int, given: Multipliers) -> Iterable[fmpq]:
    match fit:
        case exact.Loss():
            return (-w * a for w, a in zip(fit.weights, _read(given, "alpha", count), strict=True))
        case exact.Slacks():
            each = zip(fit.signs, _read(given, "alpha", count), fit.bounds, strict=True)
            return (sign * alpha / bound for sign, alpha, bound in each)
        case exact.Residuals():  # s / (1 + s) is rounded down, so that all share a denominator
            both = list(zip(fit.weights, _read(given, "alpha", count // 2), strict=True))
            near = [w * (2**exact.BITS * s / (1 + s)).floor() / 2**exact.BITS for w, s in both]
            return near + [-w * s for w, s in both]
        case exact.AbsoluteValues():
            return _read(given, "U", *problem.shape)
        case exact.Squares():
            offsets = [-r for r in _read(given, "residuals", *problem.X.shape)]
            offsets += _read(given, "differences", len(problem.links), problem.shape[1])
            return (2 * p * offset for p, offset in zip(fit.prices, offsets, strict=True))
        case exact.Roots():
            apart = problem.terms.fit.apart
            return exact_list(-named_multiplier(given, "weights", apart.shape)[apart])
        case exact.Minimum():
            return (-u for u in _read(given, "weights", count))
    return [-ONE] * count


def slopes_of(problem: Problem, data: exact.Fitted, multipliers: Multipliers) -> Json:
    """The data term's multipliers, before any scale."""
    if "index" in multipliers:
        return _indexed(data.fit, data.measure, multipliers)
    return {"slopes": list(_every_slope(problem, data.fit, data.measure.count, multipliers))}


def scaled(found: Json, scale: fmpq) -> Json:
    return found | {"slopes": [slope * scale for slope in found["slopes"]]}


# The witnesses of the penalties


def witness(metric: exact.Semidefinite, penalty: Any, U: Array, scale: fmpq = ONE) -> Json:
    """What a margin model's U stands for."""
    if isinstance(penalty, exact.Linear):
        return None
    if isinstance(penalty, exact.Constraint):  # the unit trace
        return number(U[0, 0]) * scale
    if isinstance(penalty, exact.Quadratic):
        return exact.symmetric_part(exact_matrix(U)) * scale
    return exact.identity(len(U)) * penalty.lam if metric.diagonal else exact_matrix(U) * scale


def priced(metric: exact.Free) -> list[Any]:
    """The penalties that have a U. The caller's constraints and the centring follow them."""
    later = limits_of(metric, "constraints", "centring")
    return metric.penalties[: len(metric.penalties) - len(later)]


def witnesses(model: Composite, multipliers: Multipliers, scale: fmpq) -> Iterator[list[Json]]:
    """For each variable of a margin model, from ``U`` and ``nu``."""
    K = len(metrics := metrics_of(model))
    count, m = sum(map(len, map(priced, metrics))), len(limits_of(metrics[0], "constraints"))
    U = iter(named_multiplier(multipliers, "U", (count, *metrics[0].shape)))
    nu = named_multiplier(multipliers, "nu", (K, m)) if m else np.zeros((K, 0))
    for metric, own in zip(metrics, nu, strict=True):
        found = [witness(metric, penalty, next(U), scale) for penalty in priced(metric)]
        found += [each * scale for each in exact_list(own)]
        yield found + [ZERO] * len(limits_of(metric, "centring"))
    yield from ([] for _ in model.variables[K:])


def _fitted(problem: Problem, model: Composite, given: Multipliers) -> Json:
    data = model.data
    found, first = slopes_of(problem, data, given), model.variables[0]
    if "index" in given:
        scale = scalar(given, "scale")
        return scaled(found, scale) | {"witnesses": list(witnesses(model, given, scale))}
    if limits_of(first, "budget"):
        scale = _budget_scale(data.fit, found["slopes"], ratio := scalar(given, "ratio"))
        return scaled(found, scale) | {"witnesses": [[ratio * scale]]}
    if type(first) is exact.Orthant and has(first, exact.Linear):
        # The slopes shrink until no weight gains more than its price.
        (slope,), (penalty,) = data.minorant(found)[0], first.penalties
        each = zip(slope.entries(), penalty.B.entries(), strict=True)
        found = scaled(found, min((price / -s for s, price in each if -s > price), default=ONE))
    return found | {"witnesses": [[None] * len(first.penalties)]}


def _budget_scale(fit: Any, slopes: list[fmpq], ratio: fmpq) -> fmpq:
    """The scale of the slopes at which the bound is best."""
    if isinstance(fit, exact.Roots) and ratio > 0 and slopes:
        return exact.above((fit.conjugate(dict(enumerate(slopes))) / arb(ratio)).sqrt())
    return -1 / sum(slopes) if isinstance(fit, exact.Minimum) else ONE


# The data terms on kernels


def best_intercept(svm: SVM, Ka: list[fmpq], shift: fmpq) -> fmpq:
    """The loss's slope starts at minus the number of positive signs, and each kink adds 1."""
    kinks = sorted(sign * (margin + shift * svm.C / 2) - Ka[i] for i, sign, margin in svm.hinges)
    return kinks[sum(sign > 0 for _, sign, _ in svm.hinges) - 1]


def svm_point(svm: SVM, weights: fmpq_mat, multipliers: Multipliers) -> Json:
    """The SVM's primal point: the ``coefficients``, with their best intercept."""
    a = exact_matrix(named_multiplier(multipliers, "coefficients", (len(svm.y),)))
    shift = scalar(multipliers, "shift")
    Ka = (a * exact.combined(svm.kernels, weights, svm.ridge + shift)).entries()
    intercept = best_intercept(svm, Ka, shift)
    return {"coefficients": a.entries(), "intercept": intercept, "shift": shift}


def beta_of(svm: SVM, multipliers: Multipliers) -> list[fmpq]:
    return balanced(_read(multipliers, "beta", len(svm.y)))


def gains(slope: fmpq_mat) -> fmpq_mat:
    """beta'K_k beta / 2 for each kernel, where that is positive."""
    return fmpq_mat([[max(-entry, ZERO) for entry in slope.entries()]])


def _svm_dual(problem: Any, model: Composite, multipliers: Multipliers) -> Json:
    svm, (weights,), beta = model.data, model.variables, beta_of(model.data, multipliers)
    if not has(weights, exact.Constraint):
        scale = scalar(multipliers, "scale")
        witness = gains(svm.slope(beta)) * scale**2
        return {"beta": [b * scale for b in beta], "witnesses": [[witness]]}
    # Under a fixed trace, the bound at t beta is t gain - t² cost.
    (trace, *cone), gain, q = weights.penalties, sum(map(abs, beta)), -svm.slope(beta)
    if cone:
        root = exact_matrix(as_floats(multipliers.get("root", []), "The proof's root", ndim=2))
        nu, Z = _cone_multipliers(cone[0].kernels, q, trace.A, root)
        found, spent = [nu, Z], exact.dot(beta, beta) / 2 + sum(exact.diagonal_of(Z))
    else:
        nu = max(a / b for a, b in zip(gains(-q).entries(), trace.A.entries(), strict=True) if b)
        found, spent = [nu], ZERO
    cost = nu * trace.upper + svm.ridge * spent
    t = ONE if 2 * cost <= gain else gain / (2 * cost)
    return {"beta": [b * t for b in beta], "witnesses": [[each * t**2 for each in found]]}


def _cone_multipliers(
    kernels: fmpq_mat, q: fmpq_mat, traces: fmpq_mat, F: fmpq_mat
) -> tuple[fmpq, fmpq_mat]:
    """nu and a PSD matrix Z near F F', such that q_k + <Z, K_k> = nu tr K_k for every kernel.

    At Z = F F' and the best nu, these miss by <R, K_k>, for an R in the kernels' span. So take R
    from Z, and add its norm both to the diagonal of Z and to nu.
    """
    Z, n = F * F.transpose(), F.nrows()
    gram, seen = kernels * kernels.transpose(), q + exact.products(kernels, Z)
    J = exact.independent_columns(gram)
    sides = fmpq_mat([[seen[0, k], traces[0, k]] for k in J])
    solved = part(gram, J, J).solve(sides)
    aa, at, _, tt = (sides.transpose() * solved).entries()
    weights = fmpq_mat([[1, -at / tt]]) * solved.transpose()
    R = exact.combined(part(kernels, J, range(n * n)), weights, ZERO)
    norm = exact.above(arb(aa - at**2 / tt).sqrt())
    return at / tt + norm, Z - R + identity(n) * norm


def _form_dual(problem: Any, model: Composite, given: Multipliers) -> Json:
    """The tangent is at the best multiple of beta, if that separates the classes."""
    b = exact_matrix(problem.y * named_multiplier(given, "beta", problem.shape))
    form, shift = model.data, scalar(given, "shift")
    slope = b * form.Q + b * (form.lam + shift)
    margin = model.variables[0].least(slope)
    tangent = (b * (margin / exact.inner(b, slope))).entries() if margin > 0 else None
    return {"tangent": tangent, "shift": shift, "witnesses": [[]]}


def dual_point(problem: Problem, model: Composite, multipliers: Multipliers) -> Json:
    complete = {exact.Fitted: _fitted, SVM: _svm_dual, exact.QuadraticForm: _form_dual}
    return complete[type(model.data)](problem, model, multipliers)
