"""Circles and feature patterns, from metrics that explain links (the paper's section 4.1).

Linked pairs are close under some metric, and other pairs under none.
"""

from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from um2l_cvx._base.checks import as_choice, as_count, as_floats, as_generator, as_number, as_points
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.triplets import as_adjacency, linked_sets
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, IntArray, Seed
from um2l_cvx._solve import solve
from um2l_cvx.discovery._metrics import active_features, as_groups
from um2l_cvx.estimators._base import column_scales
from um2l_cvx.estimators.metric.components import best_threshold
from um2l_cvx.problems import UM2LProblem
from um2l_cvx.problems.points import Points

_PER_ROW, _MOST = 30, 10_000  # triplets, by default


def sample_triplets(
    X: ArrayLike, links: ArrayLike, *, n_triplets: int | None = None, random_state: Seed = 0
) -> IntArray:
    """Triplets of a random link and a random row to which the link's first row is not linked.

    ``triplets_from_links`` takes the nearest linked and unlinked rows instead. That sees only links
    which Euclidean distance already explains, and on binary features its impostors are mostly exact
    duplicates, which no metric can move. ``links`` is as there. By default there are 30 triplets
    for each row of X, and at most 10,000.
    """
    n = len(as_points(X))
    count = min(_PER_ROW * n, _MOST) if n_triplets is None else as_count(n_triplets, "n_triplets")
    rng, pairs = as_generator(random_state), linked_pairs(links, n)
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    starts = np.searchsorted(pairs[:, 0], np.arange(n + 1))
    sets = linked_sets(links, n)  # if the links join two sets, only the other set can be unlinked
    candidates = np.bincount(sets + 1, minlength=3)[1 - sets] - (sets == 0)
    usable = pairs[(np.diff(starts) < candidates)[pairs[:, 0]]]
    if len(usable) == 0:
        raise InputError("No triplets: no row has both a linked and an unlinked row.")
    anchor, near = usable[np.sort(rng.integers(len(usable), size=count))].T
    far = []
    for row, draws in zip(*np.unique(anchor, return_counts=True), strict=True):
        unlinked = sets == -sets[row]
        unlinked[row] = unlinked[pairs[starts[row] : starts[row + 1], 1]] = False
        far.append(rng.choice(np.flatnonzero(unlinked), draws))
    return np.column_stack([anchor, near, np.concatenate(far)])


def linked_pairs(links: ArrayLike, n: int) -> IntArray:
    """Each link once, as (i, j) with i < j."""
    i, j = as_adjacency(links, n).nonzero()
    return np.column_stack([i, j])[i < j].astype(np.int64)


def explain_links(
    X: Array,
    links: ArrayLike,
    n_metrics: int,
    lam: float,
    n_triplets: int | None,
    options: dict[str, Any],
) -> tuple[UM2LProblem, Solution]:
    """ADS with the smooth hinge and l2,1, as in the paper's section 4.1."""
    for option in options:
        as_choice(option, "option of solve", list(signature(solve).parameters)[1:])
    rng = as_generator(options.get("random_state", 0))
    triplets = sample_triplets(X, links, n_triplets=n_triplets, random_state=rng)
    problem = UM2LProblem(X, triplets, n_metrics=n_metrics, kappa="ads", penalty="l21", lam=lam)
    asked: dict[str, Any] = {"tol": 1e-3, **options, "random_state": rng}
    return problem, solve(problem, **asked)


@dataclass(frozen=True, eq=False)
class Circles:
    """Circle k is grown from a close-knit group among the links that metric k explains.

    Attributes:
        members: (K, n): a friend may be in several circles, or in none.
        metrics: (K, d, d), in the units of X.
        threshold: A metric explains a link whose squared distance is at most this.
    """

    members: BoolArray = field(repr=False)
    metrics: Array = field(repr=False)
    threshold: float
    solution: Solution


def find_circles(
    X: ArrayLike,
    links: ArrayLike,
    n_circles: int,
    *,
    ego: ArrayLike | None = None,
    lam: float = 1e-2,
    n_triplets: int | None = None,
    **options: Any,
) -> Circles:
    """Group a person's friends by the links among them, and by the features behind those links.

    ADS learns a metric for each circle. One threshold on the squared distance is tuned to tell the
    training links from as many unlinked pairs. The metrics then take turns to claim the densest
    group among the links that they explain and no earlier circle holds, and friends who are well
    linked to that core join it.

    Args:
        X: The friends' features, (n, d). Columns should be binary or standardised.
        links: Among the friends: (m, 2) row numbers, or an (n, n) adjacency matrix.
        n_circles: K.
        ego: The person's own features. If given, the metrics measure ``abs(X - ego)``, as in the
            paper; for binary features that changes only the signs of a metric's entries.
        lam: The weight of the l2,1 penalty.
        n_triplets: As in ``sample_triplets``.
        options: For ``solve``, such as ``max_iter`` or ``random_state``; ``tol`` defaults to 1e-3.
    """
    points = as_points(X)
    if ego is not None:
        own = as_floats(ego, "ego").ravel()
        if len(own) != points.shape[1]:
            raise InputError(f"ego has {len(own)} features, but X has {points.shape[1]} columns.")
        points = np.abs(points - own)
    K = as_count(n_circles, "n_circles")
    problem, solution = explain_links(points, links, K, lam, n_triplets, options)
    measure = Points(points, np.arange(len(points))).distances
    near, far = (measure(solution.x, problem.triplets[:, [0, side]]).min(axis=0) for side in (1, 2))
    threshold = best_threshold(np.r_[near, far], np.arange(2 * len(near)) < len(near))
    pairs = linked_pairs(links, len(points))
    members = grow_circles(pairs, measure(solution.x, pairs) <= threshold, len(points))
    if (empty := np.flatnonzero(~members.any(axis=1))).size:
        warn(
            f"Circles {empty.tolist()} are empty: their metrics explain no link outside the other "
            "circles. Ask for fewer circles, or use a smaller lam."
        )
    return Circles(members, solution.x, threshold, solution)


def grow_circles(pairs: IntArray, explained: BoolArray, n: int) -> BoolArray:
    """(K, n) members, given which of the linked ``pairs`` each of K metrics explains."""
    members = np.zeros((len(explained), n), dtype=bool)
    unclaimed, waiting = np.ones(len(pairs), dtype=bool), list(range(len(explained)))
    graph = _graph(pairs, n)
    while waiting:
        cores = {k: _dense_core(pairs[explained[k] & unclaimed], n) for k in waiting}
        k = max(cores, key=lambda k: cores[k][0])
        waiting.remove(k)
        density, core = cores[k]
        if density == 0:
            break
        inward = graph @ core.astype(float)
        # A friend joins with half a typical member's links to the core, or with most of their own.
        needed = np.minimum(inward[core].mean(), graph.sum(axis=1)) / 2
        members[k] = core | (inward > needed)
        unclaimed &= ~members[k][pairs].all(axis=1)
    return members


def _graph(pairs: IntArray, n: int) -> sparse.csr_array:
    return as_adjacency(sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (n, n)), n)


def _dense_core(pairs: IntArray, n: int) -> tuple[float, BoolArray]:
    """The most links per member among the sets that lead the graph's first eigenvector."""
    graph = _graph(pairs, n)
    centrality = 1 + 1e-3 * np.linspace(1, 0, n)  # unequal, so that one of two like groups wins
    for _ in range(100):
        centrality += graph @ centrality
        centrality /= centrality.max()
    rank = np.argsort(np.argsort(-centrality, kind="stable"))
    density = np.cumsum(np.bincount(rank[pairs].max(axis=1), minlength=n)) / np.arange(1, n + 1)
    return float(density.max()), rank <= density.argmax()


@dataclass(frozen=True, eq=False)
class FeaturePatterns:
    """Pattern k holds the features behind the links that metric k explains.

    Attributes:
        features: (K, d).
        metrics: (K, d, d), in the units of X.
        solution: In the units of the standardised columns, on which rows are judged.
    """

    features: BoolArray = field(repr=False)
    metrics: Array = field(repr=False)
    solution: Solution


def find_feature_patterns(
    X: ArrayLike,
    links: ArrayLike,
    n_patterns: int,
    *,
    lam: float = 1e-2,
    threshold: float = 0.1,
    n_triplets: int | None = None,
    **options: Any,
) -> FeaturePatterns:
    """Find the features behind each kind of link, when links do not say which kind they are.

    ADS with the l2,1 penalty learns a metric for each kind, on standardised columns. If there
    are fewer kinds than ``n_patterns``, the spare metrics are idle, and have no active feature.

    Args:
        X: The points, (n, d).
        links: (m, 2) row numbers, or an (n, n) adjacency matrix.
        n_patterns: K, the number of kinds.
        lam: The weight of the penalty. More of it makes more rows zero; with much less, a start
            often ends in a poor local minimum in which every metric uses every feature.
        threshold: As in ``active_features``.
        n_triplets: As in ``sample_triplets``.
        options: For ``solve``, such as ``n_init`` or ``random_state``; ``tol`` defaults to 1e-3.
    """
    points, K = as_points(X), as_count(n_patterns, "n_patterns")
    as_number(threshold, "threshold", high=1.0, closed=True)
    scale = column_scales(points)
    problem, solution = explain_links(points / scale, links, K, lam, n_triplets, options)
    features = active_features(solution, threshold=threshold)
    features[_idle(problem, solution.x)] = False
    return FeaturePatterns(features, solution.x / np.outer(scale, scale), solution)


def _idle(problem: UM2LProblem, metrics: Array) -> BoolArray:
    """The metrics that can be taken away, one after another, without raising the objective.

    Under ADS a spare metric cannot fall to zero, where it would call every pair near. It copies
    another, or spreads over all the features so as to be nearest for hardly any pair.
    """
    busy, objective = list(range(len(metrics))), problem.objective(metrics)
    while len(busy) > 1:
        fewer = problem.replace(n_metrics=len(busy) - 1)
        without = [fewer.objective(np.delete(metrics[busy], at, axis=0)) for at in range(len(busy))]
        if min(without) > objective:
            break
        objective = min(without)
        del busy[without.index(objective)]
    return ~np.isin(np.arange(len(metrics)), busy)


def balanced_error_rate(true: ArrayLike, found: ArrayLike, *, form: str = "usual") -> float:
    """The mean error of the true groups, under their best one-to-one matching with found ones.

    Both arguments are boolean, with a row for each group and a column for each item. A true group
    left without a partner is matched with the empty set; found groups left over cost nothing.

    For a true group C and a found one P, the error is the mean of the miss rate |C - P| / |C| and

    - ``form="usual"``: the false-alarm rate |P - C| / |not C|. Any guess that ignores the items,
      "all" and "none" included, scores 0.5.
    - ``form="paper"``: the share of P that is wrong, |P - C| / |P|, taken as 1 for an empty P. This
      reproduces the paper's Table 1, and flatters "all", which always scores below 0.5.
    """
    C, P = as_groups(true, "true"), as_groups(found, "found")
    form = as_choice(form, "form", ("usual", "paper"))
    n = C.shape[1]
    if P.shape[1] != n:
        raise InputError(f"true has {n} items (columns), but found has {P.shape[1]}.")
    sizes = C.sum(axis=1, keepdims=True)
    if not sizes.all():
        raise InputError(f"True group {sizes.argmin()} is empty, so it has no miss rate. Drop it.")
    P = np.pad(P, ((0, max(len(C) - len(P), 0)), (0, 0)))
    shared, claimed = C.astype(float) @ P.T, P.sum(axis=1)
    if form == "usual":
        wrong = (claimed - shared) / np.maximum(n - sizes, 1)
    else:
        wrong = 1 - shared / np.maximum(claimed, 1)
    errors = (1 - shared / sizes + wrong) / 2
    return float(errors[linear_sum_assignment(errors)].mean())
