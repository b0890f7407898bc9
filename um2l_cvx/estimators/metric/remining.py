"""The classifier's automatic choices: which triplets, which lam, and where ADS starts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from um2l_cvx._base.errors import DataWarning, TiedMetricsWarning, VanishingMetricWarning, muted
from um2l_cvx._base.solution import Factors, point_of
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._base.workers import Alarm, spread
from um2l_cvx._numerics.linalg import blocks, gram_factor
from um2l_cvx._run import Request
from um2l_cvx._solve import solve_quietly
from um2l_cvx.estimators._votes import nearest
from um2l_cvx.problems import Penalty
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, ClassKappa
from um2l_cvx.problems.models.um2l import UM2LProblem

#: The weight of the mean penalty of the K metrics, in units in which the mean squared distance of
#: the far pairs is 2.
_WEIGHT = 1e-3
_START_TOL = 3e-2
_LARGE_IMAGE = 100_000  # numbers from which distances come from a product, not from differences
PILOT_TOL, _PILOT_ROUNDS = 1e-2, 2


def target_count(n_rows: int) -> int:
    """Ten targets steady the metrics of a small set; a large one has enough triplets with three."""
    return min(max(5000 // n_rows, 3), 10)


def natural_lam(problem: UM2LProblem) -> float:
    """A lam that penalises equally whatever K, the number of columns and their common unit."""
    X, far = problem.X, problem.triplets[:, [0, 2]]
    weights = np.ones(len(far)) if problem.weights is None else problem.weights
    total = sum(
        float(np.sum(weights[part, None] * (X[far[part, 0]] - X[far[part, 1]]) ** 2))
        for part in blocks(len(far), X.shape[1])
    )
    unit = total / (2 * float(weights.sum())) or 1.0
    quadratic = all(choice in ("frobenius", "identity") for choice in _penalties(problem))
    return _WEIGHT * unit * (unit if quadratic else 1.0) / problem.n_metrics


def _penalties(problem: UM2LProblem) -> list[object]:
    sums = (each if isinstance(each, Mapping) else {each: 1} for each in problem.penalty_choices)
    return [choice for each in sums for choice, weight in each.items() if weight]


def has_own_terms(problem: UM2LProblem) -> bool:
    """A caller's loss or penalty may be written for only one of the solvers."""
    return any(isinstance(term, Loss | Penalty) for term in (problem.loss, *_penalties(problem)))


def class_start(
    problem: UM2LProblem, classes: IntArray, solver: str, request: Request
) -> Array | Factors | None:
    """A loose solution in which metric k measures the near pairs of class k's anchors.

    That subproblem lies above the ADS objective, so no metric can shrink to nothing unpunished.
    There is none unless the problem is ADS with a metric for each class, and every anchor has a
    class: ``classes`` is -1 for a row that has none.
    """
    if problem.resolved_kappa != NAMED_KAPPAS["ads"] or problem.n_metrics != classes.max() + 1:
        return None
    anchors = classes[problem.triplets[:, 0]]
    if (anchors < 0).any():
        return None
    subproblem = problem.fix(near=anchors)
    return point_of(solve_quietly(subproblem, solver, replace(request, tol=_START_TOL)))


def pilot(
    problem: UM2LProblem, start: Array | Factors | None, solver: str, request: Request
) -> Array | Factors:
    """Metrics that are good enough to choose neighbours with."""
    rounds = None if problem.has_bound else _PILOT_ROUNDS
    given: Any = {"factors" if isinstance(start, Factors) else "init": start}
    asked = replace(request, max_iter=rounds, **given)
    with muted(TiedMetricsWarning, VanishingMetricWarning):  # the final solve speaks for itself
        return point_of(solve_quietly(problem, solver, asked))


def in_their_span(problem: UM2LProblem, x: Array | Factors) -> tuple[UM2LProblem, Array]:
    """A problem and matrices that measure the same distances, without forming those of factors."""
    if not isinstance(x, Factors):
        return problem, x
    with muted(DataWarning):
        return problem.replace(X=problem.margins.points.centred @ x.axes), x.seen_from(x.axes)


def mine_again(
    problem: UM2LProblem,
    point: Array | Factors,
    classes: IntArray,
    n_targets: int,
    n_impostors: int | None,
) -> IntArray | None:
    """``make_triplets`` under the distance that the classifier would vote with, given metrics.
    None if the time runs out."""
    problem, x = in_their_span(problem, point)
    known = problem.X[classes >= 0]
    X = problem.X - known.mean(axis=0)
    tie_break = 1e-6 / (known.var(axis=0).sum() or 1.0) * np.eye(X.shape[1])  # if a metric is zero
    clock = Alarm()
    images = [X @ gram_factor(M + tie_break) for M in x if not clock.rings()]
    if len(images) < len(x):
        return None
    kappa = problem.resolved_kappa
    measures = kappa.weights.T > 0 if isinstance(kappa, ClassKappa) else [True] * len(x)
    members = {code: np.flatnonzero(classes == code) for code in np.unique(classes[classes >= 0])}
    parts = [own[b] for own in members.values() for b in blocks(len(own), len(X), entries=2**21)]

    def mine(anchors: IntArray, alarm: Alarm) -> IntArray | None:
        code = classes[anchors[0]]
        own, others = members[code], np.flatnonzero((classes != code) & (classes >= 0))
        squared = np.full((len(anchors), len(X)), np.inf)
        for image, rows in zip(images, measures, strict=True):
            if alarm.rings():
                return None
            np.minimum(squared, _squared_from(anchors, image), out=squared, where=rows)
        squared[np.arange(len(anchors)), anchors] = np.inf
        near = own[nearest(squared[:, own], min(n_targets, len(own) - 1))[1]]
        far = others[None]
        if n_impostors is not None:
            far = others[nearest(squared[:, others], n_impostors)[1]]
        columns = np.broadcast_arrays(anchors[:, None, None], near[..., None], far[:, None])
        return np.stack(columns, axis=-1).reshape(-1, 3)

    seconds = 1e-10 * len(X) * sum(image.size for image in images)
    found = [t for t in spread(mine, parts, "mining triplets again", seconds) if t is not None]
    if len(found) < len(parts):
        return None
    triplets = np.concatenate(found)
    return triplets[np.argsort(triplets[:, 0], kind="stable")]


def _squared_from(anchors: IntArray, image: Array) -> Array:
    """The squared distances from some rows of a centred image to all of them."""
    if image.size < _LARGE_IMAGE:
        return cdist(image[anchors], image, "sqeuclidean")
    norms, squared = np.einsum("ij,ij->i", image, image), -2 * image[anchors] @ image.T
    squared += norms
    squared += norms[anchors, None]
    return squared
