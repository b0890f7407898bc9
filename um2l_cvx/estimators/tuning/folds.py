"""What each fold trains on and holds out, and how it scores a metric on that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata
from sklearn.model_selection import check_cv

from um2l_cvx._base.checks import as_count, as_flag, as_indices
from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, InputError, muted
from um2l_cvx._base.solution import FactoredSolution, Factors
from um2l_cvx._base.triplets import as_adjacency, linked_sets
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._base.workers import Alarm, out_of_time, spread
from um2l_cvx._numerics.linalg import blocks, gram_factor
from um2l_cvx._solve import solve
from um2l_cvx.estimators._comparisons import Weighted, squared_distances
from um2l_cvx.estimators._folds import Split, row_blocks, split_comparisons, split_rows
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._votes import nearest, vote
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.estimators.tuning.search import Deadline, Marks, clearly_positive
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, Kappa

#: How a row's targets and impostors are picked: by Euclidean distance, by the distance of a first
#: fit on those, or by lot.
TARGETS = ("euclidean", "learned", "random")
TOO_FEW = (
    "There are no triplets to learn from, in the data or in the training part of a fold: no row "
    "has both another that is like it and one that is not. Cross-validation needs more rows."
)
#: The penalties that no rotation changes, and whether each leaves the identity outside the span.
ROTATABLE = {"frobenius": False, "trace": False, "identity": True}
#: The weights of a held-out row's neighbours, nearest first. On a few hundred rows the accuracy of
#: three votes is too noisy to choose by, and the Brier score of this vote chooses better.
SOFT_VOTE: Array = np.power(0.8, np.arange(15))
_ENOUGH_ROWS, _ENOUGH_COMPARISONS = 500, 1500  # held out in all, when cv is None
#: So many columns, none with more than this many times the median spread, may share a unit.
_MANY_COLUMNS, _LIKE_SPREAD = 32, 10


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


class Exam(Protocol):
    @property
    def weights(self) -> Array: ...

    def mark(self, ruler: Ruler) -> Marks: ...


@dataclass(frozen=True, eq=False)
class _RowExam:
    task: Task  # the training part
    held: IntArray

    @property
    def weights(self) -> Array:
        given = self.task.data.row_weights
        return np.ones(len(self.held)) if given is None else given[self.held]


@dataclass(frozen=True, eq=False)
class VoteExam(_RowExam):
    """The training rows vote on the class of each held-out row."""

    n_voters: int

    @property
    def truth(self) -> IntArray:
        return self.task.codes[self.held]

    def mark(self, ruler: Ruler) -> Marks:
        rows, codes = self.task.rows, self.task.codes
        found = [nearest(apart, self.n_voters)[1] for _, apart in ruler.between(self.held, rows)]
        voters, n_classes = codes[rows[np.concatenate(found)]], codes.max() + 1
        shares = vote(voters, n_classes, SOFT_VOTE)
        own = shares[np.arange(len(shares)), self.truth]
        right = vote(voters[:, :3], n_classes).argmax(axis=1) == self.truth
        return Marks(own + (1 - (shares**2).sum(axis=1)) / 2, right.astype(float), voters)


class RankExam(_RowExam):
    """For each held-out row, how often a training row like it is nearer than one that is not."""

    @classmethod
    def of(cls, task: Task, held: IntArray) -> "RankExam":
        def has_both(part: IntArray) -> Any:
            alike = task.alike(part)
            return part[alike.any(axis=1) & ~(alike | task.strangers(part)).all(axis=1)]

        usable = np.concatenate([has_both(held[b]) for b in blocks(len(held), len(task.rows))])
        if not usable.size:
            raise InputError(
                "A fold cannot be scored: none of its rows is like one training row and unlike "
                "another. Cross-validation needs more links or labels."
            )
        return cls(task, usable)

    def mark(self, ruler: Ruler) -> Marks:
        areas, right = [], []
        for part, apart in ruler.between(self.held, self.task.rows):
            alike, strangers = self.task.alike(part), self.task.strangers(part)
            apart[strangers], count = np.inf, alike.sum(axis=1)
            losses = (rankdata(apart, axis=1) * alike).sum(axis=1) - count * (count + 1) / 2
            areas.append(1 - losses / (count * ((~strangers).sum(axis=1) - count)))
            right.append(alike[np.arange(len(part)), apart.argmin(axis=1)])
        return Marks(np.concatenate(areas), np.concatenate(right).astype(float))


@dataclass(frozen=True, eq=False)
class TripletExam:
    """Whether each held-out triplet holds, with the distances combined as kappa says."""

    held: Weighted
    kappa: Kappa = NAMED_KAPPAS["ads"]

    @property
    def weights(self) -> Array:
        return self.held.counts

    def mark(self, ruler: Ruler) -> Marks:
        near, far = map(ruler.within, sides_of(self.held.rows))
        near, far = getattr(np, self.kappa.near)(near, 0), getattr(np, self.kappa.far)(far, 0)
        right = (near < far).astype(float)
        return Marks(right, right)


def exams_of(
    task: Task,
    cv: Any,
    rng: np.random.Generator,
    *,
    kappa: Kappa = NAMED_KAPPAS["ads"],
    n_voters: int = 0,
    by_row: bool = False,
) -> list[tuple[Task, Any]]:
    """Each fold's training part, and its exam.

    A fold holds out rows, with their labels, their links and every triplet that names them. If
    only triplets teach, it holds out those of some anchors, unless ``by_row``. The marks of a vote
    list at least ``n_voters``.
    """
    data, listed = task.data, task.listed
    by_tuple = data.groups is not None and data.tuple_size is not None
    blocks = row_blocks(data.X, None if data.groups is None or by_tuple else data.groups[data.rows])
    if listed is not None and not task.mines and not by_row:
        groups = data.groups
        if groups is not None and not by_tuple and not _is_ours(cv):
            groups = _spread(groups[data.rows[listed.rows[:, 0]]], listed.origin, listed.n_given)
        elif not by_tuple:
            groups = None  # the blocks keep them together
        return [
            (replace(task, listed=listed.among(train)), TripletExam(listed.among(test), kappa))
            for train, test in comparison_splits(cv, listed, 3, rng, groups, blocks)
        ]
    known, exams = np.flatnonzero(task.codes >= 0), list[tuple[Task, Any]]()
    if _is_ours(cv):
        split = partial(split_rows, blocks[known], rng=rng, classes=task.codes[known])
        splits = _own_splits(cv, split, 3, _ENOUGH_ROWS)
    else:
        X, y = (_spread(each, data.rows, data.n_given) for each in (task.Z, task.codes + 1))
        splits = _callers_splits(cv, X, y - 1, data.groups, data.rows[known])
    for train, test in splits:
        part = task.without_rows(np.isin(np.arange(len(task.Z)), known[~train]))
        if task.has_classes:
            exams.append((part, VoteExam(part, known[test], max(n_voters, len(SOFT_VOTE)))))
        else:
            exams.append((part, RankExam.of(part, known[test])))
    return exams


def comparison_splits(
    cv: Any,
    given: Weighted,
    default: int,
    rng: np.random.Generator,
    groups: IntArray | None,
    blocks: IntArray | None = None,
) -> list[Split]:
    """``groups`` and a caller's splitter go by the rows that the comparisons came from."""
    assert given.origin is not None
    if not _is_ours(cv):
        return _callers_splits(cv, np.zeros((given.n_given, 1)), None, groups, given.origin)
    split = partial(split_comparisons, given.rows, rng=rng, blocks=blocks)
    if groups is not None:
        split = partial(split_rows, groups[given.origin], rng=rng)
    return _own_splits(cv, split, default, _ENOUGH_COMPARISONS)


def clearly_better(
    first: Ruler, second: Callable[[Task], Ruler], task: Task, errors: float
) -> bool:
    """Whether the first scores more than the second, which is made from each fold's training part,
    by so many standard errors."""
    try:
        folds = exams_of(task, None, np.random.default_rng(task.seed))
        gains = [exam.mark(first).scores - exam.mark(second(part)).scores for part, exam in folds]
    except InputError:  # too few to hold any out
        return False
    weights = np.concatenate([exam.weights for _, exam in folds])
    return clearly_positive(np.concatenate(gains), weights, errors)


def standard_scales(standardize: object, data: Supervision, scales: Array) -> Array:
    """The ``scales`` that standardise the columns, or ones. Under ``"auto"``, word weights and
    principal components are left alone if scaling them only amplifies their noise."""
    if not is_auto(standardize):
        return scales if as_flag(standardize, "standardize") else np.ones(len(scales))
    spread = scales[np.ptp(data.X, axis=0) > 0]
    if len(spread) < _MANY_COLUMNS or spread.max() > _LIKE_SPREAD * np.median(spread):
        return scales
    raw, scaled = Ruler.of(data.X), Ruler.of(data.X / scales)
    better = clearly_better(raw, lambda part: scaled, Task.of(data, data.X), errors=2)
    return np.ones(len(scales)) if better else scales


def _is_ours(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _own_splits(
    cv: Any, split: Callable[[int], list[Split]], default: int, enough: int
) -> list[Split]:
    """Left to us, there are fewer folds of few items, and they end once enough is held out."""
    if cv is not None:
        return split(as_count(cv, "cv", low=2))
    try:
        splits = split(default)
    except InputError:
        splits = split(2)
    held = np.cumsum([test.sum() for _, test in splits])
    return splits[: np.searchsorted(held, enough) + 1]


def _callers_splits(
    cv: Any, X: Array, y: IntArray | None, groups: IntArray | None, items: IntArray
) -> list[Split]:
    """A splitter sees the caller's rows. ``items`` holds the row of each item to be split."""
    try:
        given = list(check_cv(cv).split(X, y, groups))
    except ValueError as error:
        raise InputError(f"cv cannot split these data: {error}") from error
    splits = []
    for number, parts in enumerate(given):
        train, test = (np.isin(items, _numbers(part, len(X))) for part in parts)
        if not (train.any() and test.any()):
            raise InputError(f"Fold {number} of cv has nothing to train on, or nothing to score.")
        splits.append((train, test))
    if not splits:
        raise InputError("cv gives no folds. A generator serves only once, so pass a list.")
    return splits


def _numbers(part: Any, size: int) -> IntArray:
    part = np.asarray(part)
    if part.dtype == bool or part.size == 0:
        return np.flatnonzero(part)
    return as_indices(part, "A fold of cv", size=size, widths=None)


def _spread(values: NDArray[Any], places: Any, size: int) -> NDArray[Any]:
    """The values at their places among zeros."""
    whole = np.zeros((size, *values.shape[1:]), values.dtype)
    whole[places] = values
    return whole
