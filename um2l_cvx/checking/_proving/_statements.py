"""A problem as the checker reads it: by its own arguments, or else by its terms."""

from functools import partial
from typing import Any

import numpy as np
from flint import fmpq_mat
from scipy import sparse

from um2l_cvx import check_proof as exact
from um2l_cvx import problems
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import Forms
from um2l_cvx._catalogue import BUILT_IN
from um2l_cvx._conic import ConicProblem
from um2l_cvx.check_proof import Json, number, term
from um2l_cvx.checking._proving._rationals import exact_list, exact_matrix
from um2l_cvx.files.json_problem import describe
from um2l_cvx.problems import cone, fits, measures
from um2l_cvx.problems.composite import CompositeProblem
from um2l_cvx.problems.penalties import budget, logdet, norms

#: ``statement(problem)``: the ``problem`` and ``args`` of its proof file, with arrays or lists.
#: ``statement(term, shape)``: that term of a composite problem, as the checker reads it.
statement: Forms[Any] = Forms("exact form, so prove cannot take it. verify needs none")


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


for _row in BUILT_IN:
    if _row.name and _row.saved_name in exact.MODELS:
        statement.register(_row.problem)(_by_arguments)


@statement.register(ConicProblem)
def _conic(problem: ConicProblem) -> dict[str, Any]:
    arguments = problem.arguments()
    del arguments["variables"]
    return {"problem": "ConicProblem", "args": arguments}


def _by_terms(data: Json, *variables: Json, maximize: bool = False) -> Json:
    arguments = {"data": data, "variables": variables, "maximize": maximize}
    return {"problem": "CompositeProblem", "args": arguments}


# A composite problem, and each of its terms. A vector is a matrix of one row.


@statement.register(CompositeProblem)
def _composite(problem: CompositeProblem) -> Json:
    terms, shape = problem.terms, (1, *problem.shape)[-2:]
    parts = terms.measure, terms.fit, terms.penalty, terms.cone
    measure, fit, penalty, variable = (statement(each, shape) for each in parts)
    if isinstance(terms.fit, fits.Roots):  # as in the checker's MMC: equal rows add nothing
        measure["pairs"] = measure["pairs"][terms.fit.apart]
    variable |= {"shape": shape, "penalties": penalty if isinstance(penalty, list) else [penalty]}
    data = term(exact.Fitted, measure=measure, fit=fit)
    return _by_terms(data, variable, maximize=problem.maximize)


def _form(ours: type, theirs: type, *copied: str, **given: Any) -> None:
    """Register a term that is the checker's, with these of its fields and these other arguments."""
    statement.register(ours, when=lambda it: type(it) is ours)(
        lambda it, shape: term(theirs, **{name: getattr(it, name) for name in copied}, **given)
    )


_form(measures.Distances, exact.Distances, "X", "pairs")
_form(measures.BasisLeads, exact.BasisLeads, "X", "triplets", "basis")
_form(measures.SimilarityLeads, exact.SimilarityLeads, "X", "triplets", "normalize")
_form(fits.Slacks, exact.Slacks, "signs", "bounds", "gamma")
_form(fits.Residuals, exact.Residuals, "weights")
_form(fits.AbsoluteValues, exact.AbsoluteValues, "prices")
_form(fits.Roots, exact.Roots)
_form(fits.Total, exact.Total)
_form(fits.Minimum, exact.Minimum)
_form(logdet.LogDet, exact.LogDet, "lam", "prior")
_form(norms.FromIdentity, exact.Quadratic, "lam", centre=1)
_form(cone.Cone, exact.Free)
_form(cone.Orthant, exact.Orthant)
_form(cone.MetricCone, exact.Semidefinite)
_form(cone.DefiniteCone, exact.Semidefinite)
_form(cone.DiagonalCone, exact.Semidefinite, diagonal=True)


@statement.register(measures.Entries)
def _entries(measure: measures.Entries, shape: exact.Pair) -> Json:
    at = np.arange(np.prod(shape))
    return term(exact.Sparse, count=len(at), shape=shape, rows=at, columns=at, values=at**0)


@statement.register(fits.MeanHinge)
def _mean_hinge(fit: fits.MeanHinge, shape: exact.Pair) -> Json:
    return exact.summed_loss({"loss": "hinge", "weights": None, "margin": 1}, fit.count, None)


@statement.register(logdet.TiltedLogDet)
def _tilted_log_det(penalty: logdet.TiltedLogDet, shape: exact.Pair) -> Json:
    rows = exact.Rows(penalty.X.tolist())
    tilt = rows.scatter(penalty.pairs.tolist(), exact_list(penalty.weights))
    return [term(exact.Linear, B=tilt), term(exact.LogDet, lam=1, prior=penalty.prior)]


@statement.register(budget.Budget)
def _budget(penalty: budget.Budget, shape: exact.Pair) -> Json:
    return exact.budget(penalty.X.tolist(), penalty.pairs.tolist())


@statement.register(norms.WeightSum)
def _weight_sum(penalty: norms.WeightSum, shape: exact.Pair) -> Json:
    return term(exact.Linear, B=np.full(shape, penalty.lam))


# The models that keep no terms of their own


@statement.register(problems.PairProblem)
def _pairs(problem: problems.PairProblem) -> Json:
    """A free threshold is a second variable, and a given one moves the margins."""
    given, free = plain(_by_arguments(problem)["args"]), problem.threshold is None
    signs, b, d = exact_list(-problem.signs), number(problem.threshold or 0), problem.shape[0]
    measure = term(exact.Distances, X=given["X"], pairs=given["pairs"], signs=signs, threshold=free)
    fit = exact.summed_loss(given, len(signs), None)
    fit["margins"] = [number(m) + s * b for m, s in zip(fit["margins"], signs, strict=True)]
    penalties = exact.penalties(given["penalty"], number(problem.lam), d)
    M = exact.metric(d, penalties, given["constraints"], diagonal=problem.diagonal)
    threshold = [term(exact.Free, shape=(1, 1), penalties=[])] if free else []
    return _by_terms(term(exact.Fitted, measure=measure, fit=fit), M, *threshold)


@statement.register(problems.PLMLProblem)
def _plml(problem: problems.PLMLProblem) -> Json:
    X, triplets, W = exact_matrix(problem.X), problem.triplets, problem.local_weights
    rows, own, ones = exact.Rows(X), W[triplets[:, 0]], np.ones(len(triplets))
    targets = np.unique(triplets[:, :2], axis=0)
    pulls = (rows.scatter(targets.tolist(), exact_list(share)) for share in W[targets[:, 0]].T)
    norm, pull = term(exact.Quadratic, lam=problem.lam, centre=0), number(problem.pull)
    metrics = [exact.metric(rows.d, [term(exact.Linear, B=B * pull), norm], ()) for B in pulls]
    measure = term(exact.Leads, X=X, comparisons=triplets, K=len(metrics), near=own, far=own)
    fit = term(exact.Loss, name="hinge", weights=ones, margins=ones)
    return _by_terms(term(exact.Fitted, measure=measure, fit=fit), *metrics)


@statement.register(problems.PLMLWeightsProblem)
def _plml_weights(problem: problems.PLMLWeightsProblem) -> Json:
    """The measured numbers are the entries of W U, and then those of each link's W_i - W_j."""
    (n, K), X, U = problem.shape, exact_matrix(problem.X), exact_matrix(problem.anchors)
    eye, (first, second) = partial(sparse.eye_array, format="csr"), problem.links.T
    incidence = eye(n)[first] - eye(n)[second]
    blocks = sparse.kron(eye(n), problem.anchors.T), sparse.kron(incidence, eye(K))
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
