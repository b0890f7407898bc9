"""What is held out, and how it is scored, for each kind of supervision."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.metrics import r2_score, recall_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC, SVR

from um2l_cvx._base.checks import as_count
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.triplets import linked_sets
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.stress import as_quadruplets
from um2l_cvx.cli._sample import Dataset, Sample
from um2l_cvx.cli._task import Task
from um2l_cvx.estimators._base import column_scales
from um2l_cvx.estimators._folds import Split, row_blocks, split_comparisons, split_rows
from um2l_cvx.estimators._votes import vote

#: The model of a fold, and by name its ``score``, the ``baseline`` and any further measures.
Result: TypeAlias = tuple[Any, dict[str, Any]]

_MANY_CLASSES, _SMALL_CLASS = 30, 10  # the second is for the median
_PLAIN = "standardised Euclidean distance"
_MOST_QUERIES = 2000


class Trial(ABC):
    measure, items, baseline_name = "accuracy", "comparisons", _PLAIN

    def __init__(self, task: Task) -> None:
        self.estimator, self.sample = task.estimator, task.sample

    @abstractmethod
    def folds(self, count: int, rng: Generator) -> list[Split]:
        """For each fold, the items to train on and those to hold out."""

    @abstractmethod
    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        """Fit on ``train``, and score on the ``held`` items."""


def trial_for(task: Task, retrieval: bool | None) -> Trial:
    """Unless ``retrieval`` says, a search is scored where the data look like one."""
    sample, able = task.sample, hasattr(task.estimator, "pair_score")
    search: type[Trial] | None
    plain: type[Trial]
    if not isinstance(sample, Dataset):
        plain, search, usual = OfMap, None, False
    elif sample.y is None:
        if len(paired := {each.X.shape[1] == 2 for each in sample.listed.values()}) > 1:
            raise InputError("Pairs and comparisons have no score in common. Evaluate on one kind.")
        (role, first), *others = sample.listed.items()
        usual = not (others or role in ("dissimilar", "quadruplets"))
        usual = usual and _join_two_sets(first.X, len(sample.X))
        plain, search = OfPairs if paired.pop() else OfOrders, OfQueries if usual else None
    else:
        sizes = np.unique(sample.y, return_counts=True)[1]
        usual = len(sizes) >= _MANY_CLASSES and 1 < float(np.median(sizes)) <= _SMALL_CLASS
        usual = usual and (sample.groups is None or len(np.unique(sample.groups)) >= len(sizes))
        plain, search = OfValues if is_regressor(task.estimator) else OfLabels, OfClasses
    if retrieval and not (able and search):
        raise InputError(
            "--retrieval needs a model that scores pairs, with labels or with one file whose first "
            "column holds queries that are in no other column."
        )
    searches = usual if retrieval is None else retrieval
    return (search if searches and able and search else plain)(task)


def _join_two_sets(rows: IntArray, n: int) -> bool:
    """Whether the first column holds queries, and the others their documents."""
    links = np.column_stack([rows[:, 0].repeat(rows.shape[1] - 1), rows[:, 1:].ravel()])
    return bool(linked_sets(links, n).any())


def _require(found: int, count: int, what: str, least: int = 1) -> None:
    if found < (needed := least * count):
        remedy = "Lower --folds." if found >= 2 * least else "That is too few to evaluate."
        raise InputError(f"{count} folds need {needed} {what}, but there are {found}. {remedy}")


def _counted(sample: Sample) -> BoolArray:
    return np.ones(len(sample.X), dtype=bool) if sample.weights is None else sample.weights > 0


def _z_scores(X: Array, like: Array) -> Array:
    return (X - like.mean(axis=0)) / column_scales(like)


class _OfRows(Trial):
    items = "rows"
    sample: Any  # a Dataset with labels

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.scored = _counted(self.sample) & (self.sample.y != self.sample.unlabeled)
        self.blocks = row_blocks(self.sample.X, self.sample.groups)[self.scored]

    def _split(self, blocks: IntArray, count: int, rng: Generator, y: Any = None) -> list[Split]:
        """Folds of the rows that are scored. The others are always trained on."""
        whole = np.tile([~self.scored, np.zeros_like(self.scored)], (count, 1, 1))
        whole[:, :, self.scored] = split_rows(blocks, count, rng, y)
        return [(train, held) for train, held in whole]

    def _fit(self, train: BoolArray, held: BoolArray) -> tuple[Any, Any, Any]:
        """The model, the training rows that count, and the held-out rows."""
        sample = self.sample
        if sample.schema.fills is not None:
            sample = replace(sample, X=sample.schema.again(sample.X, sample.gaps, train))
        model = sample.part(train).fit(clone(self.estimator))
        return model, sample.part(self.scored & train), sample.part(held)


class OfLabels(_OfRows):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        votes = getattr(self.estimator, "n_votes", None)
        self.votes = votes if isinstance(votes, int) else 3
        self.baseline_name = f"{self.votes} nearest neighbours by {_PLAIN}"
        if hasattr(self.estimator, "kernels"):
            self.votes, self.baseline_name = 0, "an SVM with one RBF kernel on standardised columns"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        scored, y = self.scored, self.sample.y
        sizes = np.unique(y[scored], return_counts=True)[1]
        _require(int(sizes.max(initial=0)), count, "rows in the largest class")
        if (least := sizes.min()) < count:
            warn(f"A class has only {least} rows, so some of the {count} folds never test it.")
        splits = self._split(self.blocks, count, rng, y[scored])
        for number, (train, held) in enumerate(splits, start=1):
            if not np.isin(y[held], y[train & scored]).any():
                raise InputError(
                    f"Fold {number} holds out only classes that it never trains on, so no answer "
                    "could be right. Each class needs rows in several groups of --id or --groups. "
                    "--retrieval scores a search among new classes instead."
                )
        return splits

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, known, test = self._fit(train, held)
        Z, new = _z_scores(known.X, known.X), _z_scores(test.X, known.X)
        classes, codes = np.unique(known.y, return_inverse=True)
        if self.votes:
            search = NearestNeighbors(n_neighbors=min(self.votes, len(Z))).fit(Z)
            plain = classes[vote(codes[search.kneighbors(new)[1]], len(classes)).argmax(axis=1)]
        else:
            plain = SVC().fit(Z, known.y).predict(new)
        ours, commonest = model.predict(test.X), classes[np.bincount(codes, known.weights).argmax()]
        answers = {"score": ours, "baseline": plain, "floor": commonest}
        scores = {key: np.average(y == test.y, weights=test.weights) for key, y in answers.items()}
        each = {"labels": np.unique(test.y), "average": "macro", "sample_weight": test.weights}
        for key, y in ("balanced_accuracy", ours), ("baseline_balanced_accuracy", plain):
            scores[key] = recall_score(test.y, y, **each)
        return model, scores


class OfValues(_OfRows):
    measure = "r2"
    baseline_name = "support vector regression with one RBF kernel on standardised columns"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        _require(len(self.blocks), count, "rows", least=2)
        return self._split(self.blocks, count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, known, test = self._fit(train, held)
        machine = SVR().fit(_z_scores(known.X, known.X), _z_scores(y := known.y, y))
        plain = machine.predict(_z_scores(test.X, known.X)) * column_scales(y) + y.mean()
        r2 = partial(r2_score, test.y, sample_weight=test.weights)
        return model, {"score": r2(model.predict(test.X)), "baseline": r2(plain)}


class OfClasses(_OfRows):
    """Each row of the held-out classes searches among the others for its own class."""

    measure, items, baseline_name = "map_at_r", "classes", "the plain cosine"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        y = self.sample.y[self.scored]
        _require(len(np.unique(y)), count, "classes", least=2)
        return self._split(row_blocks(self.blocks[:, None].astype(float), y), count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, _, test = self._fit(train, held)
        y, copies = test.y, row_blocks(test.X)

        def relevance(rows: IntArray) -> Array:
            return np.where(copies[rows, None] == copies, np.nan, y[rows, None] == y)

        return model, _search_scores(model, test.X, test.X, relevance, test.weights, seed)


class _OfListed(Trial):
    """Every row stays, and some of what is said about them is held out."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        listed = {role: each.part(_counted(each)) for role, each in self.sample.listed.items()}
        self.X, self.sample = self.sample.X, replace(self.sample, listed=listed)
        self.roles = np.repeat(list(listed), [len(each.X) for each in listed.values()])
        self.rows = np.vstack([as_quadruplets(each.X) for each in listed.values()])
        weights = [np.ones(len(f.X)) if f.weights is None else f.weights for f in listed.values()]
        self.weights, self.blocks = np.concatenate(weights), row_blocks(self.X, self.sample.groups)

    def folds(self, count: int, rng: Generator) -> list[Split]:
        """Each file is shared out on its own."""
        files = self.sample.listed.values()
        parts = [split_comparisons(each.X, count, rng, self.blocks) for each in files]
        return [tuple(np.hstack(splits)) for splits in zip(*parts, strict=True)]

    def _fit(self, train: BoolArray) -> Any:
        listed = {r: each.part(train[self.roles == r]) for r, each in self.sample.listed.items()}
        return replace(self.sample, listed=listed).fit(clone(self.estimator))

    def _plain_scores(self, pairs: IntArray) -> Array:
        Z = _z_scores(self.X, self.X)
        return -np.linalg.norm(Z[pairs[:, 0]] - Z[pairs[:, 1]], axis=1)


class OfOrders(_OfListed):
    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, X, rows = self._fit(train), self.X, self.rows[held]
        near, far = np.hsplit(rows, 2)
        if self.sample.listed.keys() == {"triplets"} and hasattr(model, "predict_triplets"):
            right = model.predict_triplets(X[rows[:, [0, 1, 3]]]) == 1  # far has a rule of its own
        else:
            right = model.pair_score(X[near]) > model.pair_score(X[far])
        plain = self._plain_scores(near) > self._plain_scores(far)
        score, baseline = np.average([right, plain], axis=1, weights=self.weights[held])
        return model, {"score": score, "baseline": baseline}


class OfPairs(_OfListed):
    measure, items = "auc", "pairs"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        if (self.roles == "dissimilar").all():
            raise InputError("Dissimilar pairs alone have no score. Add --similar FILE or --label.")
        return super().folds(count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, unlike = self._fit(train), self.roles == "dissimilar"
        alike, apart = self.rows[held & ~unlike], self.rows[held & unlike]
        pairs = np.vstack([alike, apart if len(apart) else self._unlisted(len(alike), seed)])
        truth = np.arange(len(pairs)) < len(alike)
        scores = {"score": model.pair_score(self.X[pairs]), "baseline": self._plain_scores(pairs)}
        return model, {key: roc_auc_score(truth, each) for key, each in scores.items()}

    def _unlisted(self, count: int, seed: int) -> IntArray:
        """Pairs drawn at random; with one row from each, if the listed ones join two sets."""
        n, count, rng = len(self.X), max(count, 1000), np.random.default_rng(seed)
        sides = map(np.unique, self.rows.T) if _join_two_sets(self.rows, n) else [n, n]
        drawn = np.column_stack([rng.choice(side, 10 * count) for side in sides])
        listed = np.isin(np.sort(drawn) @ [n, 1], np.sort(self.rows) @ [n, 1])
        if not (free := (drawn[:, 0] != drawn[:, 1]) & ~listed).any():
            raise InputError("Nearly every pair is listed as alike, so none is left to tell apart.")
        return drawn[free][:count]


class OfQueries(_OfListed):
    """Each held-out query searches for its documents among all the rows that are no queries."""

    measure, items, baseline_name = "map_at_r", "queries", "the plain cosine"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        return split_rows(self.blocks[self.rows[:, 0]], count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        model, (asked, wanted) = self._fit(train), self.rows[held, :2].T
        queries, documents = np.unique(asked), np.setdiff1d(range(len(self.X)), self.rows[:, 0])
        places = np.searchsorted(queries, asked), np.searchsorted(documents, wanted)
        links = sparse.csr_array((np.ones(len(asked)), places), (len(queries), len(documents)))
        sets = self.X[queries], self.X[documents]
        return model, _search_scores(model, *sets, lambda q: links[q].sign().toarray(), None, seed)


class OfMap(Trial):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        # An object that a fold never compares must still have a place, which a name would not.
        objects, X = np.unique(self.sample.X, return_inverse=True)
        self.sample = replace(self.sample, X=X.reshape(self.sample.X.shape))
        self.n, self.sample = len(objects), self.sample.part(_counted(self.sample))
        self.baseline_name = "the same map, with one metric for all"
        if self.sample.subjects is None:
            self.baseline_name = "the pair whose objects were more often judged near"

    def folds(self, count: int, rng: Generator) -> list[Split]:
        sample, stated = self.sample, self.estimator.n_objects
        if stated is not None and as_count(stated, "n_objects") < self.n:
            raise InputError(f"--n-objects is {stated}, but {self.n} objects are compared.")
        if sample.groups is None:
            return split_comparisons(sample.X, count, rng)
        return split_rows(sample.groups, count, rng)

    def run(self, train: BoolArray, held: BoolArray, seed: int) -> Result:
        training, test = self.sample.part(train), self.sample.part(held)
        if unseen := self.n - len(np.unique(training.X)):
            warn(f"Objects that are only in held-out comparisons, and go to the origin: {unseen}.")
        with warnings.catch_warnings():  # its own remark would give them our numbers
            warnings.filterwarnings("ignore", r"\d+ objects are in no comparison")
            model = training.fit(clone(self.estimator).set_params(n_objects=self.n))
        if test.subjects is None:
            weights = None if training.weights is None else training.weights.repeat(2)
            sides = np.hsplit(as_quadruplets(training.X), 2)
            near, far = (np.bincount(side.ravel(), weights, self.n) + 0.5 for side in sides)
            a, b, c, d = (near / (near + far))[as_quadruplets(test.X).T]
            lead = (a - c) + (b - d)
        else:
            a, b, c, d = model.embedding_[as_quadruplets(test.X).T]
            lead = np.sum((c - d) ** 2 - (a - b) ** 2, axis=1)
        plain = np.average((1 + np.sign(lead)) / 2, weights=test.weights)
        return model, {"score": model.score(**test.arguments), "baseline": plain}


def _search_scores(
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
