"""A problem as the checker reads it: by its own arguments, or else by its terms."""

from typing import Any

import numpy as np
from flint import fmpq_mat
from scipy import sparse

from um2l_cvx import check_proof as exact
from um2l_cvx import problems
from um2l_cvx._base.errors import InputError
from um2l_cvx._catalogue import BUILT_IN
from um2l_cvx.check_proof import Json, number, term
from um2l_cvx.checking._proving._forms import statement
from um2l_cvx.checking._proving._ladders import exact_list, exact_matrix
from um2l_cvx.files._export_arguments import describe
from um2l_cvx.problems import cone, fits, measures
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.penalties import budget, entrywise, logdet


def stated(problem: problems.Problem) -> Json:
    if not statement.supports(problem):
        raise InputError(
            f"prove has no exact form of the model {type(problem).__name__}. State it in CVXPY, "
            "and prove that program. verify needs neither."
        )
    return plain(statement(problem))


def plain(tree: Any) -> Json:
    """With lists in the place of arrays and tuples."""
    if isinstance(tree, np.ndarray | np.generic):
        return tree.tolist()
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    return list(map(plain, tree)) if isinstance(tree, list | tuple) else tree


def _by_arguments(problem: problems.Problem) -> Json:
    """A subclass is taken for the model that it extends."""
    kinds = {row.problem for row in BUILT_IN}
    kind: Any = next(kind for kind in type(problem).__mro__ if kind in kinds)
    own = problem if type(problem) is kind else kind.from_arguments(kind.arguments(problem))
    try:
        return describe(own)
    except InputError as error:
        raise InputError(
            f"{str(error).partition('. ')[0]}, so prove has no exact form of it. State the problem "
            "in CVXPY, and prove that program. verify needs neither."
        ) from error


for _kind in (
    problems.UM2LProblem,
    problems.LMNNProblem,
    problems.GNMDSProblem,
    problems.MMCProblem,
    problems.ITMLProblem,
    problems.GMKLProblem,
):
    statement.register(_kind)(_by_arguments)


def _by_terms(data: Json, *variables: Json, maximize: bool = False) -> Json:
    arguments = {"data": data, "variables": variables, "maximize": maximize}
    return {"problem": "CompositeProblem", "args": arguments}


# A composite problem, and each of its terms. A vector is a matrix of one row.


@statement.register(CompositeProblem)
def _composite(problem: CompositeProblem) -> Json:
    terms, shape = problem.terms, (1, *problem.shape)[-2:]
    measure = statement(terms.measure, shape)
    if isinstance(terms.fit, fits.Roots):  # as in the checker's MMC: equal rows add nothing
        measure["pairs"] = measure["pairs"][terms.fit.apart]
    variable = statement(terms.cone) | {"shape": shape}
    variable["penalties"] = statement(terms.penalty, shape)
    data = term(exact.Fitted, measure=measure, fit=statement(terms.fit))
    return _by_terms(data, variable, maximize=problem.maximize)


@statement.register(measures.Distances)
def _distances(measure: measures.Distances, shape: exact.Pair) -> Json:
    return term(exact.Distances, X=measure.X, pairs=measure.pairs)


@statement.register(measures.Entries)
def _entries(measure: measures.Entries, shape: exact.Pair) -> Json:
    at = np.arange(np.prod(shape))
    return term(exact.Sparse, count=len(at), shape=shape, rows=at, columns=at, values=at**0)


@statement.register(measures.BasisLeads)
def _basis_leads(measure: measures.BasisLeads, shape: exact.Pair) -> Json:
    return term(exact.BasisLeads, X=measure.X, comparisons=measure.triplets, basis=measure.basis)


@statement.register(measures.SimilarityLeads)
def _similarity_leads(measure: measures.SimilarityLeads, shape: exact.Pair) -> Json:
    X, triplets, normalize = measure.X, measure.triplets, measure.normalize
    return term(exact.SimilarityLeads, X=X, triplets=triplets, normalize=normalize)


@statement.register(fits.MeanHinge)
def _mean_hinge(fit: fits.MeanHinge) -> Json:
    weights = [exact.ONE / fit.count] * fit.count
    return term(exact.Loss, name="hinge", weights=weights, margins=np.ones(fit.count))


@statement.register(fits.Slacks)
def _slacks(fit: fits.Slacks) -> Json:
    return term(exact.Slacks, signs=fit.signs, bounds=fit.bounds, gamma=fit.gamma)


statement.register(fits.Residuals)(lambda fit: term(exact.Residuals, weights=fit.weights))
statement.register(fits.AbsoluteValues)(
    lambda fit: term(exact.AbsoluteValues, prices=fit.prices.ravel())
)
statement.register(fits.Roots)(lambda _: term(exact.Roots))
statement.register(fits.Total)(lambda _: term(exact.Total))
statement.register(fits.Minimum)(lambda _: term(exact.Minimum))

statement.register(cone.Cone, when=lambda it: type(it) is cone.Cone)(lambda _: term(exact.Free))
statement.register(cone.Orthant)(lambda _: term(exact.Orthant))
statement.register(cone.MetricCone)(lambda _: term(exact.Semidefinite))
statement.register(cone.DiagonalCone)(lambda _: term(exact.Semidefinite, diagonal=True))


@statement.register(logdet.LogDet)
def _log_det(penalty: logdet.LogDet, shape: exact.Pair) -> Json:
    return [term(exact.LogDet, lam=penalty.lam, prior=penalty.prior)]


@statement.register(logdet.TiltedLogDet)
def _tilted_log_det(penalty: logdet.TiltedLogDet, shape: exact.Pair) -> Json:
    rows = exact.Rows(penalty.X.tolist())
    tilt = rows.scatter(penalty.pairs.tolist(), exact_list(penalty.weights))
    return [term(exact.Linear, B=tilt), term(exact.LogDet, lam=1, prior=penalty.prior)]


@statement.register(budget.Budget)
def _budget(penalty: budget.Budget, shape: exact.Pair) -> Json:
    return [exact.budget(penalty.X.tolist(), penalty.pairs.tolist())]


@statement.register(entrywise.WeightSum)
def _weight_sum(penalty: entrywise.WeightSum, shape: exact.Pair) -> Json:
    return [term(exact.Linear, B=np.full(shape, penalty.lam))]


@statement.register(entrywise.FromIdentity)
def _from_identity(penalty: entrywise.FromIdentity, shape: exact.Pair) -> Json:
    return [term(exact.Quadratic, lam=penalty.lam, centre=1)]


# The models that keep no terms of their own


@statement.register(problems.PairProblem)
def _pairs(problem: problems.PairProblem) -> Json:
    """A free threshold is a second variable, and a given one moves the margins."""
    given, free = plain(_by_arguments(problem)["args"]), problem.threshold is None
    signs, b = -problem.signs, number(problem.threshold or 0)
    measure = term(exact.Distances, X=given["X"], pairs=given["pairs"], signs=signs, threshold=free)
    fit = exact.summed_loss(given["loss"], given["weights"], given["margin"], len(signs), None)
    fit["margins"] = [
        number(m) + s * b for m, s in zip(fit["margins"], exact_list(signs), strict=True)
    ]
    options = {name: given[name] for name in ("penalty", "lam", "constraints", "diagonal")}
    threshold = [term(exact.Free, shape=(1, 1), penalties=[])] if free else []
    data = term(exact.Fitted, measure=measure, fit=fit)
    return _by_terms(data, exact.metric(problem.shape[0], **options), *threshold)


@statement.register(problems.PLMLProblem)
def _plml(problem: problems.PLMLProblem) -> Json:
    X, triplets, W = exact_matrix(problem.X), problem.triplets, problem.local_weights
    rows, own, ones = exact.Rows(X), W[triplets[:, 0]], np.ones(len(triplets))
    targets = np.unique(triplets[:, :2], axis=0)
    pulls = (rows.scatter(targets.tolist(), exact_list(share)) for share in W[targets[:, 0]].T)
    metrics = [
        exact.metric(rows.d, "frobenius", problem.lam, (), pull=B * number(problem.pull))
        for B in pulls
    ]
    measure = term(exact.Leads, X=X, comparisons=triplets, K=len(metrics), near=own, far=own)
    fit = term(exact.Loss, name="hinge", weights=ones, margins=ones)
    return _by_terms(term(exact.Fitted, measure=measure, fit=fit), *metrics)


@statement.register(problems.PLMLWeightsProblem)
def _plml_weights(problem: problems.PLMLWeightsProblem) -> Json:
    """The measured numbers are the entries of W U, and then those of each link's W_i - W_j."""
    (n, K), X, U = problem.shape, exact_matrix(problem.X), exact_matrix(problem.anchors)
    incidence = sparse.eye_array(n, format="csr")
    incidence = incidence[problem.links[:, 0]] - incidence[problem.links[:, 1]]
    blocks = (
        sparse.kron(sparse.eye_array(n), problem.anchors.T),
        sparse.kron(incidence, sparse.eye_array(K)),
    )
    A = sparse.vstack(blocks, format="coo")  # its entries are copies, so nothing is rounded
    entries = {"rows": A.row, "columns": A.col, "values": A.data}
    measure = term(exact.Sparse, count=A.shape[0], shape=(n, K), **entries)
    links = [number(problem.smoothness) * s for s in exact_list(problem.similarities.repeat(K))]
    targets = np.r_[problem.X.ravel(), np.zeros(len(links))]
    fit = term(exact.Squares, prices=[1] * problem.X.size + links, targets=targets)
    points, anchors = ([exact.dot(row, row) for row in M.tolist()] for M in (X, U))
    squared = fmpq_mat([[x + u for u in anchors] for x in points]) - 2 * X * U.transpose()
    costs = term(exact.Linear, B=squared * number(problem.locality))
    W = term(exact.Simplices, shape=(n, K), penalties=[costs], groups=np.arange(n).repeat(K))
    return _by_terms(term(exact.Fitted, measure=measure, fit=fit), W)


@statement.register(problems.EasyMKLProblem)
def _easy_mkl(problem: problems.EasyMKLProblem) -> Json:
    y = problem.y
    first, *rest = (exact_matrix(K * np.outer(y, y)) for K in problem.kernels)
    Q = sum(rest, first) * (1 - number(problem.lam))
    gamma = term(exact.Simplices, shape=(1, len(y)), penalties=[], groups=y)
    return _by_terms(term(exact.QuadraticForm, Q=Q, lam=problem.lam), gamma)


@statement.register(problems.TransductiveMKLProblem)
def _transductive_mkl(problem: problems.TransductiveMKLProblem) -> Json:
    kernels, ridge, rows = problem.kernels, problem.ridge, np.flatnonzero(problem.y)
    known = {"kernels": kernels[:, rows[:, None], rows], "y": problem.y[rows]}
    traces = [[sum(exact_list(K.diagonal())) for K in kernels]]
    limits = {"lower": problem.trace, "upper": problem.trace}
    penalties = [term(exact.Constraint, A=traces, name="trace", **limits)]
    if not problem.nonnegative:
        penalties.append(term(exact.KernelCone, kernels=kernels, ridge=ridge))
    kind = exact.Orthant if problem.nonnegative else exact.Free
    weights = term(kind, shape=(1, len(kernels)), penalties=penalties)
    return _by_terms(term(exact.SVM, C=problem.C, epsilon=None, ridge=ridge, **known), weights)
