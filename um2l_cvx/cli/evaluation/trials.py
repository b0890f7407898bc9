"""What is held out, and how it is scored, for each kind of supervision."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_regressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC, SVR

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.stress import as_quadruplets
from um2l_cvx.cli._fitted import predictions
from um2l_cvx.cli._sample import Sample, some
from um2l_cvx.cli._task import Task
from um2l_cvx.estimators._base import column_scales
from um2l_cvx.estimators._folds import Split, row_blocks, split_comparisons, split_rows
from um2l_cvx.estimators._votes import vote


@dataclass(frozen=True, eq=False)
class Trial(ABC):
    task: Task

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """In words: the ``measure``, the ``items`` that are held out, and the ``baseline_name``."""

    @abstractmethod
    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        """For each fold, the items to train on and those to hold out."""

    @abstractmethod
    def run(self, train: BoolArray, held: BoolArray, seed: int) -> tuple[Any, float, float]:
        """A model fitted on ``train``, its score on the ``held`` items, and the baseline's."""

    def _blocks(self) -> IntArray:
        return row_blocks(self.task.sample.X, self.task.sample.groups)


def trial_for(task: Task) -> Trial:
    if task.dataset is None:
        return OfMap(task)
    if task.sample.y is not None:
        return OfValues(task) if is_regressor(task.estimator) else OfLabels(task)
    widths = {found.rows.shape[1] == 2 for found in task.sample.listed.values()}
    if len(widths) > 1:
        raise InputError("Pairs and comparisons have no score in common. Evaluate on one kind.")
    return OfPairs(task) if widths.pop() else OfOrders(task)


def _require(found: int, count: int, what: str, least: int = 1) -> None:
    if found < least * count:
        remedy = "Lower --folds." if found >= 2 * least else "That is too few to evaluate."
        raise InputError(
            f"{count} folds need {least * count} {what}, but there are {found}. {remedy}"
        )


def _among_all(splits: list[Split], scored: BoolArray) -> list[Split]:
    """Folds of the ``scored`` items as folds of all. The others are always trained on."""
    whole = np.tile([~scored, np.zeros_like(scored)], (len(splits), 1, 1))
    whole[:, :, scored] = splits
    return [(train, held) for train, held in whole]


def _dealt(
    rows: IntArray,
    weights: Array | None,
    count: int,
    rng: np.random.Generator,
    blocks: IntArray | None = None,
) -> list[Split]:
    scored = np.ones(len(rows), dtype=bool) if weights is None else weights > 0
    return _among_all(split_comparisons(rows[scored], count, rng, blocks), scored)


def _z_scores(X: Array, like: Array) -> Array:
    return (X - like.mean(axis=0)) / column_scales(like)


class _OfRows(Trial):
    def _scored(self) -> BoolArray:
        sample, dataset = self.task.sample, self.task.dataset
        assert dataset is not None
        assert sample.y is not None
        counts = True if sample.weights is None else sample.weights > 0
        return (sample.y != dataset.unlabeled) & counts

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> tuple[Any, float, float]:
        sample, dataset = self.task.sample, self.task.dataset
        assert dataset is not None
        if dataset.preparation is not None:
            sample = replace(sample, X=dataset.preparation.again(sample.X, dataset.gaps, train))
        test, known = sample.rows(held), sample.rows(self._scored() & train)
        plain = self._baseline(_z_scores(known.X, known.X), known.y, _z_scores(test.X, known.X))
        model = sample.rows(train).fit(clone(self.task.estimator))
        return model, self._score(predictions(model, test.X), test), self._score(plain, test)

    @abstractmethod
    def _baseline(self, known: Array, y: Any, new: Array) -> NDArray[Any]: ...

    @abstractmethod
    def _score(self, predicted: NDArray[Any], test: Sample) -> float: ...


class OfLabels(_OfRows):
    @property
    def _votes(self) -> int | None:
        """The neighbours that vote; None for a kernel machine."""
        model = self.task.estimator
        if hasattr(model, "kernels"):
            return None
        return count if isinstance(count := getattr(model, "n_votes", None), int) else 3

    def describe(self) -> dict[str, str]:
        voting = f"{self._votes} nearest neighbours by standardised Euclidean distance"
        name = voting if self._votes else "an SVM with one RBF kernel on standardised columns"
        return {"measure": "accuracy", "items": "rows", "baseline_name": name}

    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        scored, y = self._scored(), self.task.sample.y
        assert y is not None
        sizes = np.unique(y[scored], return_counts=True)[1]
        _require(int(sizes.max(initial=0)), count, "rows in the largest class")
        if sizes.min() < count:
            warn(
                f"A class has only {sizes.min()} rows, so some of the {count} folds never test it."
            )
        splits = _among_all(split_rows(self._blocks()[scored], count, rng, y[scored]), scored)
        for number, (train, held) in enumerate(splits, start=1):
            if not np.isin(y[held], y[train & scored]).any():
                raise InputError(
                    f"Fold {number} holds out only classes that it never trains on, so no answer "
                    "could be right. Each class needs rows in several groups of --id or --groups."
                )
        return splits

    def _baseline(self, known: Array, y: Any, new: Array) -> NDArray[Any]:
        if len(classes := np.unique(y)) == 1:  # which the fit will refuse
            return classes.repeat(len(new))
        if not (count := self._votes):
            return SVC().fit(known, y).predict(new)
        classes, codes = np.unique(y, return_inverse=True)
        search = NearestNeighbors(n_neighbors=min(count, len(known))).fit(known)
        voters = search.kneighbors(new, return_distance=False)
        return classes[vote(codes[voters], len(classes)).argmax(axis=1)]

    def _score(self, predicted: NDArray[Any], test: Sample) -> float:
        return float(np.average(predicted == test.y, weights=test.weights))


class OfValues(_OfRows):
    def describe(self) -> dict[str, str]:
        name = "support vector regression with one RBF kernel on standardised columns"
        return {"measure": "r2", "items": "rows", "baseline_name": name}

    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        scored = self._scored()
        _require(int(scored.sum()), count, "rows", least=2)
        return _among_all(split_rows(self._blocks()[scored], count, rng), scored)

    def _baseline(self, known: Array, y: Any, new: Array) -> NDArray[Any]:
        return SVR().fit(known, _z_scores(y, y)).predict(new) * column_scales(y) + y.mean()

    def _score(self, predicted: NDArray[Any], test: Sample) -> float:
        return float(r2_score(test.y, predicted, sample_weight=test.weights))


class _OfListed(Trial):
    """Every row stays, and some of what is said about them is held out."""

    def _all(self) -> tuple[IntArray, Array]:
        """The comparisons of every file in turn, triplets as quadruplets, and their weights."""
        listed = self.task.sample.listed.values()
        weights = [np.ones(len(f.rows)) if f.weights is None else f.weights for f in listed]
        return np.vstack([as_quadruplets(f.rows) for f in listed]), np.concatenate(weights)

    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        """Each file is shared out on its own."""
        blocks, sample = self._blocks(), self.task.sample
        parts = [_dealt(f.rows, f.weights, count, rng, blocks) for f in sample.listed.values()]
        return [tuple(np.hstack(splits)) for splits in zip(*parts, strict=True)]

    def _fit(self, train: BoolArray) -> Any:
        sample = self.task.sample
        ends = np.cumsum([len(found.rows) for found in sample.listed.values()])
        parts = zip(sample.listed.items(), np.split(train, ends[:-1]), strict=True)
        listed = {role: some(found, kept) for (role, found), kept in parts}
        return replace(sample, listed=listed).fit(clone(self.task.estimator))

    def _plain_scores(self, pairs: IntArray) -> Array:
        Z = _z_scores(self.task.sample.X, self.task.sample.X)
        return -np.linalg.norm(Z[pairs[:, 0]] - Z[pairs[:, 1]], axis=1)


class OfOrders(_OfListed):
    def describe(self) -> dict[str, str]:
        name = "standardised Euclidean distance"
        return {"measure": "accuracy", "items": "comparisons", "baseline_name": name}

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> tuple[Any, float, float]:
        model, X = self._fit(train), self.task.sample.X
        listed, counts = self._all()
        rows, weights = listed[held], counts[held]
        near, far = rows[:, :2], rows[:, 2:]
        if self.task.sample.listed.keys() == {"triplets"} and hasattr(model, "predict_triplets"):
            right = (
                model.predict_triplets(X[rows[:, [0, 1, 3]]]) == 1
            )  # a far pair has its own rule
        else:
            right = model.pair_score(X[near]) > model.pair_score(X[far])
        plain = self._plain_scores(near) > self._plain_scores(far)
        score, baseline = np.average([right, plain], axis=1, weights=weights).tolist()
        return model, score, baseline


class OfPairs(_OfListed):
    def describe(self) -> dict[str, str]:
        name = "standardised Euclidean distance"
        return {"measure": "auc", "items": "pairs", "baseline_name": name}

    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        if not self.task.sample.listed.keys() - {"dissimilar"}:
            raise InputError("Dissimilar pairs alone have no score. Add --similar FILE or --label.")
        return super().folds(count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> tuple[Any, float, float]:
        model, sample, given = self._fit(train), self.task.sample, self._all()[0]
        roles = np.repeat(list(sample.listed), [len(f.rows) for f in sample.listed.values()])
        alike, apart = given[held & (roles != "dissimilar")], given[held & (roles == "dissimilar")]
        if len(apart) == 0:
            apart = _unlisted_pairs(given, len(sample.X), max(len(alike), 1000), seed)
        pairs = np.vstack([alike, apart])
        truth = np.arange(len(pairs)) < len(alike)
        score = roc_auc_score(truth, model.pair_score(sample.X[pairs]))
        return model, float(score), float(roc_auc_score(truth, self._plain_scores(pairs)))


def _unlisted_pairs(given: IntArray, n: int, count: int, seed: int) -> IntArray:
    drawn = np.sort(np.random.default_rng(seed).integers(n, size=(10 * count, 2)))
    free = (drawn[:, 0] < drawn[:, 1]) & ~np.isin(drawn @ [n, 1], np.sort(given) @ [n, 1])
    if not free.any():
        raise InputError("Nearly every pair is listed as alike, so none is left to tell them from.")
    return drawn[free][:count]


class OfMap(Trial):
    def describe(self) -> dict[str, str]:
        name = "the pair whose objects were more often judged near"
        return {"measure": "accuracy", "items": "comparisons", "baseline_name": name}

    def folds(self, count: int, rng: np.random.Generator) -> list[Split]:
        rows, stated = self._numbered(), self.task.estimator.n_objects
        if stated is not None and as_count(stated, "n_objects") <= rows.max():
            raise InputError(f"--n-objects is {stated}, but {rows.max() + 1} objects are compared.")
        sample = self.task.sample
        if sample.groups is None:
            return _dealt(rows, sample.weights, count, rng)
        scored = np.ones(len(rows), dtype=bool) if sample.weights is None else sample.weights > 0
        groups = np.unique(sample.groups[scored], return_inverse=True)[1]
        return _among_all(split_rows(groups, count, rng), scored)

    def _numbered(self) -> IntArray:
        """An object that a fold never compares must still have a place, which a name would not."""
        X = self.task.sample.X
        return np.unique(X, return_inverse=True)[1].reshape(X.shape)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> tuple[Any, float, float]:
        sample = replace(self.task.sample, X=self._numbered())
        training, test, n = sample.rows(train), sample.rows(held), int(sample.X.max()) + 1
        model = clone(self.task.estimator).set_params(n_objects=n)
        if unseen := n - len(np.unique(training.X)):
            warn(f"Objects that are only in held-out comparisons, and go to the origin: {unseen}.")
        with warnings.catch_warnings():  # its own remark would give them our numbers
            warnings.filterwarnings("ignore", r"\d+ objects are in no comparison")
            training.fit(model)
        weights = None if training.weights is None else training.weights.repeat(2)
        near, far = (
            np.bincount(side.ravel(), weights, n) + 0.5
            for side in np.hsplit(as_quadruplets(training.X), 2)
        )
        a, b, c, d = (near / (near + far))[as_quadruplets(test.X).T]
        plain = (1 + np.sign((a - c) + (b - d))) / 2
        score = model.score(test.X, sample_weight=test.weights)
        return model, float(score), float(np.average(plain, weights=test.weights))
