"""From the caller's arguments to a stated program, its multipliers and its conditioning.

The kernel models have their own file in ``conditioning``.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from um2l_cvx import problems
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx.oracle._driver import FORMULATIONS, AsStated, Formulation, Whitened
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning.margins import EveryImpostor, MarginFormulation
from um2l_cvx.oracle.conditioning.measures import GramMeasure, Measure, differences, row_space
from um2l_cvx.oracle.conditioning.working_set import Batch, Objective, each_of
from um2l_cvx.oracle.conic.backends import Size
from um2l_cvx.oracle.stated import kernels, metrics
from um2l_cvx.oracle.terms.losses import loss_form
from um2l_cvx.oracle.terms.metric import Limits, MetricTerms, Parts
from um2l_cvx.oracle.terms.penalties import pull

_SOFT = 100.0  # times lam: a weighted distance below this makes a soft loss in LSML
#: The paper's operators. They are written out again here, so that a slip in either copy shows.
_KAPPAS = {
    "ads": {"near": "min", "far": "min"},
    "ovs": {"near": "min", "far": "max"},
    "rgs": {"near": "max", "far": "min"},
    "acs": {"near": "sum", "far": "sum"},
}


def _terms_of(problem: Any, choice: object) -> MetricTerms:
    d = problem.X.shape[1]
    return MetricTerms.of(choice, problem.lam, d, problem.constraints, problem.diagonal)


def _sides(X: Array, batch: Batch) -> tuple[Array, Array]:
    return differences(X, batch.near), differences(X, batch.far)


def _measures(X: Array, terms: list[MetricTerms], listed: Batch) -> list[Measure]:
    return [Measure(X, each, np.union1d(listed.near, listed.far)) for each in terms]


@FORMULATIONS.register(problems.UM2LProblem)
def um2l(problem: problems.UM2LProblem) -> Formulation:
    """A convex problem, or a subproblem under fixed assignments."""
    X, K, given, loss = problem.X, problem.n_metrics, problem.penalty, loss_form(problem.loss)
    choices = given if isinstance(given, tuple) else (given,) * K
    terms = [_terms_of(problem, choice) for choice in choices]
    listed = Batch.of(problem.triplets, problem.weights, problem.margin)
    near, far = _weights(problem, "near", listed.near), _weights(problem, "far", listed.far)
    listed = replace(listed, near_weights=near, far_weights=far)

    def state(batch: Batch, parts: Parts) -> Program:
        return metrics.um2l(
            *_sides(X, batch),
            kappa_near=parts.kappa("near", batch.near_weights),
            kappa_far=parts.kappa("far", batch.far_weights),
            w=batch.w,
            margin=batch.margin,
            loss=loss,
            penalties=[parts.penalty(each, f"_{k}") for k, each in enumerate(terms)],
        )

    objective = Objective(1 / listed.w.sum(), loss, _measures(X, terms, listed))
    return MarginFormulation(state, objective, (K, X.shape[1], X.shape[1]), listed)


def _weights(problem: problems.UM2LProblem, side: str, pairs: IntArray) -> Array | None:
    """The (T, K) weights of one side's distances; None for a minimum or maximum left in place."""
    K, fixed, kappa = problem.n_metrics, getattr(problem, side), problem.kappa
    if fixed is not None:
        return np.eye(K)[fixed]
    if isinstance(kappa, problems.ClassKappa):
        return 1.0 * (kappa.y[pairs[:, 1], None] == np.unique(kappa.y))
    if isinstance(kappa, problems.LocalKappa):
        return kappa.weights[pairs[:, 1]]
    return np.ones((len(pairs), K)) if K == 1 or _operator(problem, side) == "sum" else None


def _operator(problem: problems.UM2LProblem, side: str) -> str:
    kappa = problem.kappa
    return _KAPPAS[kappa][side] if isinstance(kappa, str) else getattr(kappa, side)


def kappa_choices(problem: problems.UM2LProblem, x: Array) -> dict[str, IntArray]:
    """The metric that a minimum or maximum picks at x, for each triplet on each such side."""
    choices, listed = {}, Batch.of(problem.triplets)
    for side, pairs in ("near", listed.near), ("far", listed.far):
        if _weights(problem, side, pairs) is None:
            V = differences(problem.X, pairs)
            pick = np.argmin if _operator(problem, side) == "min" else np.argmax
            choices[side] = pick(np.sum(V @ x * V, axis=2), axis=0)
    return choices


@FORMULATIONS.register(problems.LMNNProblem)
def lmnn(problem: problems.LMNNProblem) -> Formulation:
    """The conditioning takes the pull as one more penalty."""
    X, y, triplets, mu = problem.X, problem.y, problem.triplets, problem.mu
    loss, terms = loss_form(problem.loss), _terms_of(problem, problem.penalty)
    targets = problem.targets if triplets is None else np.unique(triplets[:, :2], axis=0)
    pulled = differences(X, targets)

    def state(batch: Batch, parts: Parts) -> Program:
        (near, far), w, m, penalty = _sides(X, batch), batch.w, batch.margin, parts.penalty(terms)
        return metrics.lmnn(pulled, near, far, mu=mu, w=w, margin=m, loss=loss, penalty=penalty)

    used = np.arange(len(X)) if triplets is None else np.unique(triplets)
    measure = Measure(X, terms.with_first(pull(np.sqrt(1 - mu) * pulled)), used)
    objective = Objective(mu, loss, [measure])
    if triplets is not None:
        listed = Batch.of(triplets, problem.weights, problem.margin)
        return MarginFormulation(state, objective, (X.shape[1],) * 2, listed)
    assert y is not None
    w = each_of(len(y), problem.weights)[targets[:, 0]]
    return EveryImpostor(state, objective, Batch.of(np.tile(targets, 2), w, problem.margin), X, y)


@FORMULATIONS.register(problems.PairProblem)
def pairs(problem: problems.PairProblem) -> Formulation:
    """A similar pair is a comparison with only a near side, and any other has only a far side."""
    X, b, s = problem.X, problem.threshold, problem.signs
    loss, terms = loss_form(problem.loss), _terms_of(problem, problem.penalty)
    listed = Batch.of(np.tile(problem.pairs, 2), problem.weights, problem.margin)
    near, far = (1.0 * (s == sign)[:, None] for sign in (1, -1))
    listed = replace(listed, near_weights=near, far_weights=far, threshold=b or 0.0)

    def state(batch: Batch, parts: Parts) -> Program:
        Z, w, m, penalty = differences(X, batch.near), batch.w, batch.margin, parts.penalty(terms)
        return metrics.pairs(Z, s, threshold=b, w=w, margin=m, loss=loss, penalty=penalty)

    objective = Objective(1 / listed.w.sum(), loss, _measures(X, [terms], listed), b is None)
    return MarginFormulation(state, objective, (X.shape[1],) * 2, listed)


@FORMULATIONS.register(problems.GNMDSProblem)
def gnmds(problem: problems.GNMDSProblem) -> Formulation:
    """G is a metric on the rows of the identity. Under constraints, one more keeps it centred."""
    n, lam, loss = problem.n_objects, problem.lam, loss_form(problem.loss)
    listed = Batch.of(problem.comparisons, problem.weights, problem.margin)

    def state(batch: Batch, parts: Parts) -> Program:
        rows = np.hstack([batch.near, batch.far])
        program = kernels.gnmds(rows, n, lam=lam, w=batch.w, margin=batch.margin, loss=loss)
        parts.penalty(MetricTerms.of(None, lam, n, problem.constraints))(program.variables["G"])
        return program

    terms = MetricTerms.of("trace" if lam else None, lam, n)
    if problem.constraints:
        centring = problems.LinearConstraint(np.ones((n, n)), upper=0)
        terms = replace(terms, limits=Limits.of([*problem.constraints, centring], n, implied=1))
    kind = Measure if problem.constraints else GramMeasure
    measure = kind(np.eye(n), terms, np.unique(problem.comparisons))
    return MarginFormulation(state, Objective(1.0, loss, [measure]), (n, n), listed)


@FORMULATIONS.register(problems.SCMLProblem)
def scml(problem: problems.SCMLProblem) -> Formulation:
    """It is a diagonal metric on the points' coordinates along the basis."""
    X, basis, lam, listed = problem.X, problem.basis, problem.lam, Batch.of(problem.triplets)

    def state(batch: Batch, parts: Parts) -> Program:
        return metrics.scml(*_sides(X, batch), basis, lam=lam)

    points = (X - np.median(X[np.unique(problem.triplets)], axis=0)) @ basis.T
    terms = MetricTerms.of("trace", lam, len(basis), diagonal=True)
    objective = Objective(1 / len(listed), loss_form("hinge"), _measures(points, [terms], listed))
    return MarginFormulation(state, objective, (len(basis),), listed)


@FORMULATIONS.register(problems.PLMLProblem)
def plml(problem: problems.PLMLProblem) -> Formulation:
    """The conditioning gives each metric its share of the pull as one more penalty."""
    X, triplets, W, d = problem.X, problem.triplets, problem.local_weights, problem.X.shape[1]
    targets, first = np.unique(triplets[:, :2], axis=0, return_index=True)
    own, lam = W[triplets[:, 0]], problem.lam

    def state(batch: Batch, parts: Parts) -> Program:
        return metrics.plml(*_sides(X, batch), own, first, alpha_1=lam, alpha_2=problem.pull)

    terms, used, measures = MetricTerms.of("frobenius", lam, d), np.unique(triplets), []
    for share in own[first].T:
        rows = np.sqrt(problem.pull * share[:, None]) * differences(X, targets)
        with_pull = terms.with_first(pull(rows)) if rows.any() else terms
        measures.append(Measure(X, with_pull, used))
    listed = replace(Batch.of(triplets), near_weights=own, far_weights=own)
    objective = Objective(1.0, loss_form("hinge"), measures)
    return MarginFormulation(state, objective, (W.shape[1], d, d), listed)


@FORMULATIONS.register(problems.PLMLWeightsProblem)
def plml_weights(problem: problems.PLMLWeightsProblem) -> Formulation:
    """Moving all the points changes nothing."""
    links, origin = problem.links, np.median(problem.anchors, axis=0)
    X, U = problem.X - origin, problem.anchors - origin
    prices = {"lambda_1": problem.locality, "lambda_2": problem.smoothness}

    def read(solved: Program) -> Multipliers:
        return {"residuals": X - (W := solved.read_x()) @ U, "differences": differences(W, links)}

    (n, d), K = X.shape, len(U)  # links fill much of the factor
    size = Size((), K * (n * (d + 2) + 4 * len(links)), dense=n * K // 2 if len(links) else K)
    state = partial(metrics.plml_weights, X, U, links, problem.similarities, **prices)
    return AsStated(state, read, size)


@FORMULATIONS.register(problems.BilinearProblem)
def bilinear(problem: problems.BilinearProblem) -> Formulation:
    used, places = np.unique(problem.triplets, return_inverse=True)
    X, T, d = problem.X[used], len(problem.triplets), problem.X.shape[1]
    if problem.normalize:
        X = X / np.hypot.reduce(X, axis=1, keepdims=True, initial=0)
    return AsStated(
        partial(metrics.bilinear, X, places.reshape(-1, 3), lam=problem.lam),
        lambda solved: {"alpha": T * solved.dual("margin")},
        Size((), X.size * (d + 1) + T * (d + 2), dense=d * d),
    )


@FORMULATIONS.register(problems.MMCProblem)
@FORMULATIONS.register(problems.DMLEigProblem)
def budgeted(problem: problems.MMCProblem | problems.DMLEigProblem) -> Formulation:
    X, state, diagonal, factor = problem.X, metrics.dml_eig, False, 1
    if isinstance(problem, problems.MMCProblem):
        diagonal, factor = problem.diagonal, 2
        state = partial(metrics.mmc, form=problem.form, diagonal=diagonal)
    S, D = differences(X, problem.similar), differences(X, problem.dissimilar)
    if diagonal:
        W = np.eye(X.shape[1])[:, S.any(axis=0)]
    else:
        W = row_space(X, np.union1d(problem.similar, problem.dissimilar), S)[0]

    def read(solved: Program) -> Multipliers:
        is_priced = "distance" in solved.constraints
        return {"weights": factor * solved.dual("distance").ravel()} if is_priced else {}

    return Whitened(state, (S, D), read, W, diagonal)


def _whitening(*rows: Array) -> Array:
    """W, for rows of full rank whose squared distances are about 1 at the optimum, or less."""
    return np.linalg.inv(np.linalg.qr(np.vstack(rows), mode="r"))


def _inverse_root(prior: Array) -> Array:
    """R, such that the prior is (R'R)⁻¹."""
    return solve_triangular(np.linalg.cholesky(prior), np.eye(len(prior)), lower=True)


@FORMULATIONS.register(problems.ITMLProblem)
def itml(problem: problems.ITMLProblem) -> Formulation:
    X, (upper, lower), R = problem.X, problem.bounds, _inverse_root(problem.prior)
    near = differences(X, problem.similar) / np.sqrt(upper)
    far = differences(X, problem.dissimilar) / np.sqrt(lower)
    delta = np.repeat([1.0, -1.0], [len(near), len(far)])
    return Whitened(
        partial(metrics.itml, delta=delta, gamma=problem.gamma),
        (R, np.vstack([near, far])),
        lambda solved: {"alpha": solved.dual("bounds")},
        _whitening(np.sqrt(min(problem.gamma, len(R) / max(len(near), 1))) * near, R),
    )


@FORMULATIONS.register(problems.LSMLProblem)
def lsml(problem: problems.LSMLProblem) -> Formulation:
    listed, R = Batch.of(problem.quadruplets, problem.weights), _inverse_root(problem.prior)
    live = (listed.w > 0) & differences(problem.X, listed.near).any(axis=1)
    live |= not live.any()
    (near, far), w = _sides(problem.X, listed[live]), listed.w[live]
    apart = far.any(axis=1)

    def read(solved: Program) -> Multipliers:
        """Where a loss is soft beside the prior, the point gives a more accurate slope."""
        price, alpha = np.clip(solved.dual("residual"), 0, w), np.zeros(len(live))
        a = np.maximum(solved.constraints["residual"].args[0].value, 0)
        b = np.maximum(apart * solved.constraints["far"].args[1].value, 1e-40 * a + 1e-300)
        stiff = apart & (w * np.maximum(a, b) > _SOFT * problem.lam)
        by_price = price / np.maximum(w - price, 1e-20 * w + 1e-300)
        alpha[live] = np.where(stiff, by_price, np.maximum(np.sqrt(a / b) - 1, 0))
        return {"alpha": alpha}

    W = _whitening(np.sqrt(w / problem.lam / 30)[:, None] * near, R)
    return Whitened(partial(metrics.lsml, w=w, lam=problem.lam), (R, near, far), read, W)


@FORMULATIONS.register(problems.SDMLProblem)
class SDML(Formulation):
    is_scaled = True

    def __init__(self, problem: problems.SDMLProblem) -> None:
        pairs = (differences(problem.X, each) for each in (problem.similar, problem.dissimilar))
        self.rows, self.eta = (_inverse_root(problem.prior), *pairs), problem.eta
        self.lam = np.broadcast_to(problem.lam, problem.prior.shape)

    def _program(self, root: Array, lam: Array) -> Program:
        """On the columns divided by ``root``."""
        units = np.outer(root, root)
        program = metrics.sdml(*(V / root for V in self.rows), eta=self.eta, lam=lam / units)

        def read() -> Multipliers:
            U = np.zeros_like(units)
            U[np.triu_indices(len(U), 1)] = (program.dual("above") - program.dual("below")) / 2
            return {"U": (U + U.T) * units}

        return replace(program, read_x=lambda: program.read_x() / units, read_multipliers=read)

    def stated(self) -> Program:
        return self._program(np.ones(len(self.lam)), self.lam)

    def conditioned(self, best: Array | None) -> Program:
        """M's cost S gets a unit diagonal. No definite S + U then has an entry beyond 1, so a
        higher price than 1 + |S| changes nothing."""
        prior, near, far = (V.T @ V for V in self.rows)
        root = np.sqrt((S := prior + self.eta * (near - far)).diagonal())
        return self._program(root, np.minimum(self.lam, np.outer(root, root) + np.abs(S)))

    def size(self) -> Size:
        return Size((2 * len(self.lam),), nonzeros=6 * self.lam.size)
