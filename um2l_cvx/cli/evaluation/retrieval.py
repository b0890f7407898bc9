"""How well a search ranks what it should find, by the model and by the plain cosine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks

_MOST_QUERIES = 2000


def search_scores(
    model: Any,
    queries: Array,
    items: Array,
    relevance: Callable[[IntArray], Array],
    weights: Array | None,
    seed: int,
) -> dict[str, float]:
    """MAP@R and precision at 1, averaged over the queries that have something to find.

    For some queries, ``relevance`` marks each item: 1 to find, 0 not, and NaN to pass over.
    """
    asked = np.random.default_rng(seed).permutation(len(queries))[:_MOST_QUERIES]
    found = []
    for part in blocks(len(asked), len(items), entries=2**22):
        marks, some = relevance(asked[part]), queries[asked[part]]
        scores = _similarity(model, some, items), cosine_similarity(some, items)
        found.append(np.hstack([ranking(each, marks) for each in scores]))
    values = np.vstack(found)
    if not (counted := ~np.isnan(values[:, 0])).any():
        raise InputError("No held-out row has another of its class to find. Pass --no-retrieval.")
    means = np.average(values[counted], 0, None if weights is None else weights[asked[counted]])
    names = "score", "precision_at_1", "baseline", "baseline_precision_at_1"
    return dict(zip(names, means.tolist(), strict=True))


def _similarity(model: Any, queries: Array, items: Array) -> Array:
    if hasattr(model, "similarity"):
        return model.similarity(queries, items)
    if getattr(model, "n_metrics_", 1) == 1:
        return -euclidean_distances(model.transform(queries), model.transform(items))
    pairs = (np.stack(np.broadcast_arrays(query, items), axis=1) for query in queries)
    return np.array([model.pair_score(each) for each in pairs])


def ranking(scores: Array, marks: Array) -> Array:
    """Each query's average precision over as many places as it has items to find, and whether its
    first is one of those (Musgrave, Belongie and Lim, 2020). A tie goes against the search."""
    wanted = (marks == 1).sum(axis=1)
    order = np.lexsort((marks, np.where(np.isnan(marks), np.inf, -scores)))[:, : wanted.max() or 1]
    places = np.arange(1, order.shape[1] + 1)
    hits = (np.take_along_axis(marks, order, axis=1) == 1) & (places <= wanted[:, None])
    precision = (hits * hits.cumsum(axis=1) / places).sum(axis=1) / np.where(wanted, wanted, np.nan)
    return np.column_stack([precision, hits[:, 0]])
