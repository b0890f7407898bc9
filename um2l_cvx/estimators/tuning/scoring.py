"""What each fold holds out, and how it scores a metric on that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.model_selection import check_cv

from um2l_cvx._base.checks import as_count, as_flag, as_indices
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._comparisons import Weighted
from um2l_cvx.estimators._folds import Split, row_blocks, split_comparisons, split_rows
from um2l_cvx.estimators._labels import is_auto
from um2l_cvx.estimators._votes import nearest, vote
from um2l_cvx.estimators.metric.supervision import Supervision, sides_of
from um2l_cvx.estimators.tuning.search import Marks, clearly_positive
from um2l_cvx.estimators.tuning.task import Ruler, Task
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, Kappa

#: The weights of a held-out row's neighbours, nearest first. On a few hundred rows the accuracy of
#: three votes is too noisy to choose by, and the Brier score of this vote chooses better.
SOFT_VOTE: Array = np.power(0.8, np.arange(15))
_ENOUGH_ROWS, _ENOUGH_COMPARISONS = 500, 1500  # held out in all, when cv is None
#: So many columns, none with more than this many times the median spread, may share a unit.
_MANY_COLUMNS, _LIKE_SPREAD = 32, 10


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
        near, far = (
            getattr(np, operator)(ruler.within(pairs), axis=0)
            for pairs, operator in zip(
                sides_of(self.held.rows), (self.kappa.near, self.kappa.far), strict=True
            )
        )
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
