"""What a metric is learned from: labels, links or triplets, and the part that a fold trains on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted
from um2l_cvx._base.solution import FactoredSolution, Factors
from um2l_cvx._base.triplets import as_adjacency, linked_sets
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._base.workers import Alarm, out_of_time, spread
from um2l_cvx._numerics.linalg import blocks, gram_factor
from um2l_cvx._solve import solve
from um2l_cvx.estimators._comparisons import Weighted, squared_distances
from um2l_cvx.estimators._votes import nearest
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.tuning.search import Deadline

#: How a row's targets and impostors are picked: by Euclidean distance, by the distance of a first
#: fit on those, or by lot.
TARGETS = ("euclidean", "learned", "random")
TOO_FEW = (
    "There are no triplets to learn from, in the data or in the training part of a fold: no row "
    "has both another that is like it and one that is not. Cross-validation needs more rows."
)
#: The penalties that no rotation changes, and whether each leaves the identity outside the span.
ROTATABLE = {"frobenius": False, "trace": False, "identity": True}


@dataclass(frozen=True, eq=False)
class Ruler:
    """The smallest of several squared distances between rows."""

    images: list[Array]  # the centred rows, in the coordinates of each metric
    measures: BoolArray | None = None  # (K, n): the rows that each metric may be a distance to

    @classmethod
    def of(cls, Z: Array, x: Array | None = None, measures: BoolArray | None = None) -> Self:
        """Under the metrics x, or the Euclidean one, in a unit that makes the distances about 1."""
        centred, d = Z - Z.mean(axis=0), Z.shape[1]
        metrics = () if x is None else x.reshape(-1, d, d)
        images = [centred @ gram_factor(M) for M in metrics] or [centred]
        unit = max(float(np.linalg.norm(image)) for image in images) / len(Z) ** 0.5 or 1.0
        return cls([image / unit for image in images], measures)

    def apart(self, anchors: IntArray, others: IntArray) -> Array:
        """A row for each anchor, and a column for each of the others."""
        least = np.full((len(anchors), len(others)), np.inf)
        for k, image in enumerate(self.images):
            own, ends = image[anchors], image[others]
            under = (-2 * own) @ ends.T
            under += np.einsum("ij,ij->i", ends, ends)
            under += np.einsum("ij,ij->i", own, own)[:, None]
            measured = True if self.measures is None else self.measures[k, others]
            np.minimum(least, under, out=least, where=measured)
        return np.maximum(least, 0).round(10)  # so that rounding breaks no tie

    def between(self, anchors: IntArray, others: IntArray) -> Iterator[tuple[IntArray, Array]]:
        """Blocks of the anchors, each with its distances to the others."""
        for block in blocks(len(anchors), len(others)):
            yield anchors[block], self.apart(anchors[block], others)

    def within(self, pairs: IntArray) -> Array:
        """(K, pairs): the squared distance of each pair under each metric."""
        found = np.array([squared_distances(image, pairs) for image in self.images])
        if self.measures is None:
            return found
        return np.where(self.measures[:, pairs[:, 1]], found, np.inf)


@dataclass(frozen=True, eq=False)
class Task:
    """Rows are alike if they are linked; or, without links, if they share a label."""

    data: Supervision
    Z: Array
    rows: IntArray  # those that may be targets, impostors and voters
    listed: Weighted | None  # the caller's triplets
    mines: bool  # whether further triplets come from the labels or links
    seed: int
    _found: dict[Any, tuple[IntArray, IntArray]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, data: Supervision, Z: Array, seed: int = 0, *, both: bool = True) -> Self:
        """Given labels and triplets, ``both`` teach, or else the triplets alone."""
        rows = data.labels.known if data.labels and data.links is None else np.arange(len(Z))
        mines = data.listed is None or (both and data.labels is not None)
        return cls(data, Z, rows, data.listed, mines, seed)

    @cached_property
    def has_classes(self) -> bool:
        labels = self.data.labels
        return self.data.links is None and labels is not None and not labels.several

    @property
    def has_triplets(self) -> bool:
        if not self.has_classes:
            return self.mines or bool(self.listed and len(self.listed.rows))
        return 1 < len(np.unique(self.codes[self.rows])) < len(self.rows)

    @cached_property
    def codes(self) -> IntArray:
        """Each row's class, or 0 if rows have none. It is -1 for a row that takes no part."""
        if self.data.labels is not None and self.has_classes:
            return self.data.labels.by_row(len(self.Z))
        return np.where(np.isin(np.arange(len(self.Z)), self.rows), 0, -1)

    def alike(self, anchors: IntArray) -> BoolArray:
        """A row for each anchor, and a column for each of ``rows``."""
        if self.data.links is not None:
            return np.asarray(self._links[0][anchors][:, self.rows].toarray() != 0)
        if self.has_classes:
            return np.asarray(self.codes[anchors, None] == self.codes[self.rows])
        assert self.data.labels is not None
        membership = self.data.labels.membership(len(self.Z))
        return np.asarray((membership[anchors] @ membership[self.rows].T).toarray() > 0)

    def strangers(self, anchors: IntArray) -> BoolArray:
        """Likewise, whether links join two sets, and the row is not in the anchor's opposite."""
        if self.data.links is None:
            return np.zeros((len(anchors), len(self.rows)), dtype=bool)
        return np.asarray(self._links[1][anchors, None] != -self._links[1][self.rows])

    @cached_property
    def _links(self) -> tuple[Any, IntArray]:
        links, n = sparse.csr_array(self.data.links), len(self.Z)
        return as_adjacency(links, n), linked_sets(links, n)

    def without_rows(self, gone: BoolArray) -> Self:
        listed = self.listed and self.listed.among(gone[self.listed.rows].sum(axis=1) == 0)
        return replace(self, rows=self.rows[~gone[self.rows]], listed=listed)

    def neighbours(
        self, n_targets: int, n_impostors: int, ruler: Ruler | str = "euclidean"
    ) -> tuple[IntArray, IntArray]:
        """The targets and the impostors of each of ``rows``, with -1 where there are too few."""
        if isinstance(ruler, Ruler):
            return self._choose((n_targets, n_impostors), ruler.apart)
        if (key := (n_targets, n_impostors, ruler)) not in self._found:
            apart = self._lots if ruler == "random" else Ruler.of(self.Z).apart
            self._found[key] = self._choose(key[:2], apart)
        return self._found[key]

    def _lots(self, anchors: IntArray, others: IntArray) -> Array:
        return np.random.default_rng([self.seed, anchors[0]]).random((len(anchors), len(others)))

    def _choose(
        self, counts: tuple[int, int], apart: Callable[[IntArray, IntArray], Array]
    ) -> tuple[IntArray, IntArray]:
        def among(squared: Array, count: int) -> IntArray:
            columns = nearest(squared, count)[1]
            real = np.arange(columns.shape[1]) < np.isfinite(squared).sum(axis=1, keepdims=True)
            return np.where(real, self.rows[columns], -1)

        def choose(part: IntArray, alarm: Alarm) -> list[IntArray]:
            squared, alike = apart(part, self.rows), self.alike(part)
            squared[np.arange(len(part)), np.searchsorted(self.rows, part)] = np.inf
            squared[self.strangers(part)] = np.inf
            sides = np.where(alike, squared, np.inf), np.where(alike, np.inf, squared)
            return list(map(among, sides, counts))

        n = len(self.rows)
        parts = [self.rows[block] for block in blocks(n, n)]
        found = [*filter(None, spread(choose, parts, "choosing neighbours", 1e-9 * n * n))]
        if len(found) < len(parts):
            raise out_of_time(n)
        near, far = map(np.concatenate, zip(*found, strict=True))
        return near, far

    def triplets(
        self, n_targets: int, n_impostors: int, ruler: Ruler | str = "euclidean"
    ) -> Weighted:
        """The caller's triplets, and each row's targets with each of its impostors."""
        found = self.listed
        if self.mines:
            near, far = self.neighbours(n_targets, n_impostors, ruler)
            if self.data.random_impostors:
                far = self.neighbours(n_targets, n_impostors, "random")[1]
            columns = np.broadcast_arrays(self.rows[:, None, None], near[..., None], far[:, None])
            rows = np.stack(columns, axis=-1).reshape(-1, 3)
            mined = Weighted(rows[rows.min(axis=1) >= 0]).by_rows(self.data.row_weights)
            found = mined if found is None else found.followed_by(mined)
        if found is None or not len(found.rows):
            raise InputError(TOO_FEW)
        return found


def never_zero(x: Array) -> Array:
    """Metrics to choose neighbours with: where they are zero, Euclidean distance decides."""
    return x + 1e-6 * (np.abs(x).max() or 1.0) * np.eye(x.shape[-1])


@dataclass(frozen=True, eq=False)
class Span:
    """With more columns than rows, search in the span of the rows, and in all columns last."""

    whole: Task
    axes: Array | None  # orthonormal, and spanning the rows' differences; None for all columns

    @classmethod
    def of(cls, task: Task, *, allowed: bool = True) -> "Span":
        """Another row's part outside the span is equally far from all of the task's rows."""
        Z = task.Z[task.rows] if task.listed is None else task.Z
        wide = allowed and Z.shape[1] >= len(Z) > 1
        return cls(task, np.linalg.qr((Z[1:] - Z[0]).T)[0] if wide else None)

    @cached_property
    def task(self) -> Task:
        return self.whole if self.axes is None else replace(self.whole, Z=self.whole.Z @ self.axes)

    def widen(self, problem: Any, init: Any, tol: float, deadline: Deadline) -> tuple[Any, Any]:
        """A problem of ``task`` on all columns, with its solution in the span as the start."""
        if self.axes is None:
            return problem, init
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            found = solve(problem, tol=tol / 2, init=init, max_time=deadline.share(0.7).left)
            Z = self.whole.Z
            wide = problem.replace(X=Z[self.whole.rows] if problem.triplets is None else Z)
        metrics = found.x.reshape(-1, *found.x.shape[-2:])
        thin = tuple(self.axes @ gram_factor(M) for M in metrics)
        padded = (ROTATABLE[problem.penalty],) * len(thin)
        return wide, FactoredSolution.of(found, Factors(thin, self.axes, padded, wide.shape))
