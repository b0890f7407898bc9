"""A learned similarity that need not be a distance."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.triplets import linked_sets
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._solve import solve
from um2l_cvx.estimators._base import (
    SolverOptions,
    column_scales,
    mean_score,
    options,
    require_room,
)
from um2l_cvx.estimators._comparisons import Weighted, tuple_size
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators._votes import Neighbours, Voter, nearest
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.tuning.base import MetricFold
from um2l_cvx.estimators.tuning.folds import Ruler, Task, TripletExam, exams_of
from um2l_cvx.estimators.tuning.search import (
    FOLD_TOL,
    Deadline,
    Marks,
    Search,
    Setting,
    clearly_positive,
)
from um2l_cvx.problems.measures import unit_rows
from um2l_cvx.problems.models.bilinear import BilinearProblem

#: For rows of length 1. The first leaves W the identity, to a thousandth of any row's lead.
_LAMS = 1e3, 1e-1, 1e-2, 1e-3, 1e-4
_UNCHANGED = "No W was clearly better than the identity on held-out anchors, so lam holds it there."


@options
class Bilinear(Voter, SolverOptions):
    """The similarity s(query, item) = query' W item, with W in ``matrix_``.

    By default it leaves the cosine only as far as held-out anchors clearly gain. The distances of
    ``kneighbors`` are negated similarities.

    Args:
        lam: The price of leaving W = I. ``"auto"`` chooses it on three folds.
        normalize: Give every row length 1, so that W = I is the cosine. A row of zeros is then in
            no triplet from labels or links, and has similarity 0 to everything.
        standardize: Take z-scores first, so that W acts on ``(X - mean_) / scale_``. ``"auto"``
            does if that alone is clearly better; otherwise there are no such attributes.
        n_neighbors, n_impostors: Classmates or linked rows, and others, in each row's triplets.

    The other arguments are those of ``LMNN``.
    """

    saved_attributes = (*Voter.saved_attributes, "mean_", "scale_")
    _rescales = False
    _textbook: ClassVar = {"lam": 1e-3, "standardize": False}

    lam: float | str = "auto"
    standardize: bool | str = "auto"
    normalize: bool = True
    n_neighbors: int = 3
    n_impostors: int = 10
    warm_start: bool = False
    problem_: BilinearProblem = field(init=False)

    @property
    def matrix_(self) -> Array:
        return self.solution_.x

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        links: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels or triplets, given as for ``LMNN``, or from ``links`` between rows.
        If those join two sets, the first holds the queries, and the second their items."""
        return self._fit(X, y, triplets=triplets, links=links)

    def similarity(self, queries: ArrayLike, items: ArrayLike) -> Array:
        """A matrix with a row for each query, and a column for each item."""
        left, right = (self._scaled(self._points(X)) for X in (queries, items))
        return left @ self.matrix_ @ right.T

    def pair_score(self, pairs: ArrayLike) -> Array:
        """The similarity within each (query, item) of an ``(n, 2, n_features)`` array."""
        return self._within(pairs, 2)[0]

    def predict_triplets(self, triplets: ArrayLike) -> IntArray:
        """+1 where the first point is more like the second than the third, and otherwise -1."""
        near, far = self._within(triplets, 3)
        return np.where(near > far, 1, -1)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """For rows, the vote of the most similar training rows. For triplets of points,
        ``predict_triplets``."""
        return self.predict_triplets(X) if tuple_size(X) else super().predict(X)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """For labelled rows, the accuracy. For triplets of points, the share satisfied."""
        if tuple_size(X):
            return mean_score(self.predict_triplets(X) == 1, sample_weight)
        return self._accuracy(self.predict(X), y, sample_weight)

    def _neighbors(self, points: Array, count: int) -> Neighbours:
        queries, items = self._scaled(points) @ self.matrix_, self.problem_.rows[self.train_rows_]
        parts = blocks(len(queries), len(items), entries=2**17)
        unlike, rows = zip(*(nearest(-queries[p] @ items.T, count) for p in parts), strict=True)
        return np.vstack(unlike), np.vstack(rows)

    def _scaled(self, X: Array) -> Array:
        X = (X - self.mean_) / self.scale_ if hasattr(self, "mean_") else X
        return unit_rows(X).mid if self.problem_.normalize else X

    def _within(self, tuples: ArrayLike, size: int) -> list[Array]:
        """The similarity of each tuple's first point to each of its others."""
        first, *others = map(self._scaled, self._tuples(tuples, size).swapaxes(0, 1))
        return [np.einsum("ij,ij->i", first @ self.matrix_, other) for other in others]

    def _pose(self, data: Supervision) -> BilinearProblem:
        data.refuse_counts()
        X, normalize = data.X, as_flag(self.normalize, "normalize")
        require_room(X.shape[1] ** 2, f"W on {X.shape[1]:,} features", "Reduce them first, by PCA.")
        mean, scale = X.mean(axis=0), column_scales(X)
        if self._standardizes(data, (X - mean) / scale):
            self.mean_, self.scale_, X = mean, scale, (X - mean) / scale
        Z, usable = self._rows(X), np.asarray(X.any(axis=1) | (not normalize))
        if data.labels is not None:
            data = replace(data, labels=(labels := data.labels.among(usable)))
            self._keep_labels(labels, data.rows)
        if data.links is not None:  # W is not symmetric, so an item is no anchor
            part = data.among(usable)
            rows = part.rows[part.mined(Z[usable], self.n_neighbors, self.n_impostors).rows]
            rows = rows[linked_sets(data.links, len(Z))[rows[:, 0]] >= 0]
            data = replace(data, listed=Weighted.given(rows, None, len(rows), None), links=None)
        rows = data.all_triplets(Z, self.n_neighbors, self.n_impostors).rows
        if not is_auto(self.lam, "lam"):
            return BilinearProblem(X, rows, self.lam, normalize=normalize)  # type: ignore[arg-type]
        problem = BilinearProblem(X, rows, _LAMS[0], normalize=normalize)  # which checks the rows
        return problem.replace(lam=self._choose_lam(Task.of(data, Z)))

    def _rows(self, X: Array) -> Array:
        return unit_rows(X).mid if self.normalize else X

    def _standardizes(self, data: Supervision, Z: Array) -> bool:
        if not is_auto(self.standardize):
            return as_flag(self.standardize, "standardize")
        folds = self._folds(Task.of(replace(data, links=None) if data.labels else data, data.X))
        if not folds or not Z.any(axis=1).all():
            return False
        raw, scaled = (
            [f.exam.mark(_Similarity([self._rows(A)] * 2)) for f in folds] for A in (data.X, Z)
        )
        return _improves(scaled, raw, folds, errors=2)

    def _choose_lam(self, task: Task) -> float:
        unit = float(np.mean(np.sum(task.Z**2, axis=1))) or 1.0
        path, folds = [{"lam": lam * unit} for lam in _LAMS], self._folds(task)
        if not folds:
            return path[0]["lam"]
        search = Search(folds, Deadline.after(time_left(self.max_time, 2)))
        plain, *others = search.walk(path, patience=3)
        better = [trial for trial in others if _improves(trial.marks, plain.marks, folds)]
        return float(search.best(better or [plain]).setting["lam"])

    def _folds(self, task: Task) -> list[MetricFold]:
        """None if the data are too few to hold any out."""
        fits = _Fits(self.n_neighbors, self.n_impostors)
        with suppress(InputError):
            return [
                MetricFold(fits, part, exam if task.mines else _RetrievalExam(exam.held, task))
                for part, exam in exams_of(task, None, np.random.default_rng(0))
                if part.has_triplets
            ]
        return []

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        if is_auto(self.lam) and np.abs(solution.x - np.eye(len(solution.x))).max() < 1e-3:
            notes.append(_UNCHANGED)


class _Similarity(Ruler):
    """The negated similarity. Its two images are the rows times W, and the rows."""

    def apart(self, anchors: IntArray, others: IntArray) -> Array:
        return -self.images[0][anchors] @ self.images[1][others].T

    def within(self, pairs: IntArray) -> Array:
        queries, items = self.images[0][pairs[:, 0]], self.images[1][pairs[:, 1]]
        return -np.einsum("ij,ij->i", queries, items)[None]


class _RetrievalExam:
    """For each held-out anchor: the share of its triplets that hold, and the mean reciprocal rank
    of its near rows among all items. Hard negatives are chosen to defeat the cosine, so that mere
    noise holds more of their triplets; it lowers the ranks."""

    def __init__(self, held: Weighted, task: Task) -> None:
        assert task.listed is not None
        self.triplets, self.items = TripletExam(held), np.unique(task.listed.rows[:, 1:])
        self.wanted = np.unique(held.rows[:, :2], axis=0)
        self.anchors = np.unique(self.wanted[:, 0])
        self.weights = np.ones(len(self.anchors))

    def mark(self, ruler: Ruler) -> Marks:
        anchors, near = self.wanted.T
        ranks = np.empty(len(near))
        for part, apart in ruler.between(self.anchors, self.items):
            apart[part[:, None] == self.items] = np.inf
            own = np.isin(anchors, part)
            at = np.searchsorted(part, anchors[own]), np.searchsorted(self.items, near[own])
            ranks[own] = rankdata(apart, "max", axis=1)[at]
        holds = self._by_anchor(self.triplets.held.rows[:, 0], self.triplets.mark(ruler).right)
        return Marks(holds, self._by_anchor(anchors, 1 / ranks))

    def _by_anchor(self, anchors: IntArray, values: Array) -> Array:
        return np.bincount(anchors, values)[self.anchors] / np.bincount(anchors)[self.anchors]


@dataclass(frozen=True)
class _Fits:
    n_neighbors: int
    n_impostors: int

    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        rows = task.triplets(self.n_neighbors, self.n_impostors).rows
        problem = BilinearProblem(task.Z, rows, setting["lam"])
        return solve(problem, tol=FOLD_TOL, init=start, max_time=deadline.left)

    def ruler(self, task: Task, x: Array) -> Ruler:
        return _Similarity([task.Z @ x, task.Z])


def _improves(
    new: Sequence[Marks], old: Sequence[Marks], folds: list[MetricFold], errors: float = 1
) -> bool:
    """Whether the scores clearly rise, and the other measure does not fall."""
    weights = np.concatenate([fold.weights for fold in folds])
    both = list(zip(new, old, strict=True))
    scores = np.concatenate([a.scores - b.scores for a, b in both])
    right = np.concatenate([a.right - b.right for a, b in both])
    return clearly_positive(scores, weights, errors) and bool(right @ weights >= 0)
