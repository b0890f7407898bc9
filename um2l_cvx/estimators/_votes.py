"""Nearest-neighbour votes, with every tie broken the same way on every run."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._base.workers import as_jobs, working
from um2l_cvx._numerics import neighbours
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import Classifier, Estimator, options
from um2l_cvx.estimators._comparisons import squared_distances
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators.metric.supervision import Supervised

_FEW = 100  # smallest entries, which are quicker to pick out one by one than by sorting
#: For each of some rows: the distances to its nearest, in order, and which those are.
Neighbours: TypeAlias = tuple[Array, IntArray]


@options
class Voter(Classifier, Supervised):
    """After a fit on labels, the nearest training rows vote. A tie goes to the nearest voter."""

    saved_attributes = (*Estimator.saved_attributes, "classes_", "train_rows_", "train_classes_")

    n_votes: Any = 3

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Each row's label."""
        voters = self._voters(X)
        parts = blocks(len(voters[0]), len(self.classes_))  # there may be very many classes
        shares = (pooled([v[part] for v in voters], self._ballot) for part in parts)
        return self.classes_[np.concatenate([each.argmax(axis=1) for each in shares])]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The share of the votes for each of ``classes_``."""
        return pooled(self._voters(X), self._ballot, len(self.classes_))

    def kneighbors(self, X: ArrayLike, n_neighbors: int | None = None) -> Neighbours:
        """For each row, the distances to its voters or to so many of the nearest labelled rows, in
        order, and their row numbers in the X of ``fit``."""
        count = None if n_neighbors is None else as_count(n_neighbors, "n_neighbors")
        distances, found = self._nearest(X, count)
        return distances, self._training_numbers()[found]

    @property
    def _ballot(self) -> Array:
        """What each voter counts, nearest first."""
        return np.ones(as_count(self.n_votes, "n_votes"))

    def _read(self, *data: Any, **arguments: Any) -> Any:
        self._ballot  # noqa: B018 (a bad n_votes is refused before the fit)
        return super()._read(*data, **arguments)

    def _keep_labels(self, labels: Labels, rows: IntArray) -> None:
        self.classes_, self.train_classes_ = labels.classes, labels.codes
        self.train_rows_ = rows[labels.known]

    def _training_numbers(self) -> IntArray:
        """``train_rows_``, which a model saved by version 0.1 lacks."""
        known = vars(self).get("train_rows_")
        return np.arange(len(self.train_points_)) if known is None else known

    def _nearest(self, X: ArrayLike, count: int | None = None) -> Neighbours:
        check_is_fitted(self)
        if not vars(self).keys() & {"train_rows_", "train_points_"}:
            raise InputError("This model was fitted without labels, so it cannot predict them.")
        with working(n_jobs=as_jobs(getattr(self, "n_jobs", None))):
            return self._neighbors(self._points(X), count or len(self._ballot))

    def _neighbors(self, points: Array, count: int) -> Neighbours:
        """As places among the labelled rows."""
        raise NotImplementedError

    def _voters(self, X: ArrayLike) -> list[IntArray]:
        """The classes of each row's voters, under each fit that has a say."""
        found = self._nearest(X)[1]
        if not hasattr(self, "train_classes_"):
            raise InputError("This model was fitted on several labels a row, and cannot pick one.")
        return [self.train_classes_[found]]


def nearest_under(
    factors: Array, points: Array, known: Array, measured: Sequence[IntArray], count: int
) -> Neighbours:
    """The distinct ``known`` rows nearest under the smallest of several metrics, each of which is
    a distance only to its own ``measured`` rows."""
    centre, n, found = known.mean(axis=0), len(known), []
    for L, own in zip(factors, measured, strict=True):
        image = np.vstack([(rows - centre) @ L.T for rows in (known, points)])
        asked, rows = neighbours.nearest(image, np.arange(n, len(image)), own, count).T
        squared = squared_distances(image, np.column_stack([asked, rows]))
        found.append((squared.reshape(len(points), -1), rows.reshape(len(points), -1)))
    squared, rows = map(np.hstack, zip(*found, strict=True))
    if len(found) > 1:  # by row, so that each keeps only its smallest distance
        order = np.lexsort((squared, rows))
        squared, rows = (np.take_along_axis(each, order, axis=1) for each in (squared, rows))
        squared[np.diff(rows, prepend=-1) == 0] = np.inf
        squared, order = nearest(squared, min(count, n))
        rows = np.take_along_axis(rows, order, axis=1)
    return np.sqrt(squared), rows


def nearest(distances: Array, count: int) -> Neighbours:
    """Each row's ``count`` smallest entries in order, and their columns; ties go to the first."""
    if count > _FEW:
        columns = distances.argsort(axis=1, kind="stable")[:, :count]
        return np.take_along_axis(distances, columns, axis=1), columns
    remaining, rows = distances.copy(), np.arange(len(distances))
    columns = np.empty((len(distances), min(count, distances.shape[1])), dtype=np.int64)
    for rank in range(columns.shape[1]):
        columns[:, rank] = remaining.argmin(axis=1)
        remaining[rows, columns[:, rank]] = np.inf
    return np.take_along_axis(distances, columns, axis=1), columns


def vote(classes: IntArray, n_classes: int, weights: Array | None = None) -> Array:
    """Each class's share of the votes in each row, which lists the nearest voter first.

    Voter j counts ``weights[j]``, or 1. In a tie, the class of the nearest voter gains a billionth
    of a vote, so the largest share always belongs to the winner.
    """
    rows = np.arange(len(classes))
    weights = np.ones(classes.shape[1]) if weights is None else weights
    classes, counts = classes[:, : len(weights)], np.zeros((len(classes), n_classes))
    for voters, weight in zip(classes.T, weights, strict=False):
        counts[rows, voters] += weight
    leading = counts == counts.max(axis=1, keepdims=True)
    winners = classes[rows, np.take_along_axis(leading, classes, axis=1).argmax(axis=1)]
    counts[rows, winners] += 1e-9 * (leading.sum(axis=1) > 1)
    return counts / counts.sum(axis=1, keepdims=True)


def pooled(voters: Sequence[IntArray], weights: Array, n_classes: int = 0) -> Array:
    """The mean vote under several fits. A tie between them goes the way of the first."""
    shares = [vote(each, n_classes or int(np.max(voters)) + 1, weights) for each in voters]
    return np.average(shares, axis=0, weights=1 + 1e-6 * (np.arange(len(shares)) == 0))
