"""Labels, frames and folds, as people really pass them."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import blobs
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    StratifiedKFold,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import um2l_cvx as um
from um2l_cvx import GNMDS, ITML, LMNN, MMC, UM2L, GMKLClassifier, UM2LClassifier

X, y = blobs(0, spread=1.5)
IRIS, SPECIES = load_iris(return_X_y=True)
T = um.make_triplets(X, y, n_neighbors=2, n_impostors=2)
KNOWN = np.flatnonzero(np.arange(len(y)) % 5 != 1)
PARTIAL = np.where(np.isin(np.arange(len(y)), KNOWN), y, -1)
ONE_METRIC = UM2L(n_metrics=1, standardize=False)
LEARNERS = [LMNN(), MMC(), ITML(prior="identity"), ONE_METRIC]
CLASSIFIERS = [UM2LClassifier(n_metrics=1, standardize=False), GMKLClassifier(kernels=["rbf"])]


def rows_of(array):
    return set(map(tuple, array.tolist()))


@pytest.mark.parametrize("model", [*LEARNERS, *CLASSIFIERS, UM2L(kappa="class")])
def test_unlabeled_rows_give_no_constraints(model, tmp_path):
    model = clone(model).set_params(**{"standardize": False} if isinstance(model, UM2L) else {})
    with pytest.raises(um.InputError, match=r"unlabeled=-1 .* unlabeled=None"):
        model.pose(X, PARTIAL)
    expected = clone(model).fit(X[KNOWN], y[KNOWN])
    model.set_params(unlabeled=-1).fit(X, PARTIAL)
    assert model.solution_.objective == pytest.approx(expected.solution_.objective, rel=1e-3)
    assert model.classes_.tolist() == [0, 1, 2]
    um.save(model, tmp_path / "model.um2l")
    assert um.load(tmp_path / "model.um2l").score(X, PARTIAL) == expected.score(X[KNOWN], y[KNOWN])


@pytest.mark.parametrize("kind", [MMC, ITML])
def test_a_few_labels_are_enough_to_cluster_iris(kind):
    partial = np.where(np.random.default_rng(0).random(150) < 0.7, -1, SPECIES)
    Z = kind(unlabeled=-1).fit_transform(IRIS, partial)
    assert adjusted_rand_score(SPECIES, KMeans(3, n_init=5, random_state=0).fit_predict(Z)) > 0.85


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        (np.where(PARTIAL < 0, np.nan, y), np.nan),
        (pd.Series(y, dtype="Int64").mask(PARTIAL < 0), np.nan),
        (np.array(["a", "b", "c", -1], dtype=object)[PARTIAL], -1),
        ([["a", "b", "c", -1][code] for code in PARTIAL], -1),
        (np.array(["a", "b", "c", "?"])[PARTIAL], "?"),
    ],
)
def test_any_marker_will_do(labels, marker):
    assert np.array_equal(LMNN.textbook(unlabeled=marker).pose(X, labels).X, X[KNOWN])


def test_two_classes_may_be_called_minus_one_and_one():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(LMNN().pose(X, np.where(y == 0, -1, 1)).X) == len(X)


def test_neighbours_keep_the_callers_row_numbers():
    model = UM2LClassifier(n_metrics=1, unlabeled=-1).fit(X, PARTIAL)
    assert np.array_equal(model.kneighbors(X[KNOWN], 1)[1][:, 0], KNOWN)


@pytest.mark.parametrize("diagonal", [False, True])
def test_mmc_mends_its_own_draw_of_pairs(diagonal):
    rare = np.column_stack([IRIS, np.arange(150) == 7])
    mended = 0
    for seed in range(12):
        model = MMC.textbook(n_constraints=40, random_state=seed, diagonal=diagonal)
        mended += len(model.pose(rare, SPECIES).similar) > 40
    assert mended
    with pytest.raises(um.UnboundedError, match="column 4 is equal across every similar pair"):
        model.fit(np.column_stack([IRIS, SPECIES]), SPECIES)


@pytest.mark.filterwarnings("error")
def test_itml_names_equal_points_once_and_as_they_were_given():
    pairs, signs = np.array([[0, 3], [5, 1], [6, 9], [8, 8], [2, 4]]), np.array([1, -1, 1, -1, -1])
    with pytest.raises(um.InputError, match=r"^pairs\[3\], labelled dissimilar, joins"):
        ITML().fit(X[pairs], signs)
    with pytest.raises(um.InputError, match=r"^dissimilar\[1\] = \[8, 8\] joins"):
        ITML().fit(X, similar=pairs[signs == 1], dissimilar=pairs[signs == -1])
    with pytest.warns(um.DataWarning, match=r"such as pairs\[3\]") as caught:
        ITML().pose(X[pairs], -signs)
    assert len(caught) == 1


COUNTS = np.arange(len(T)) % 3
SWAPPED = np.where(COUNTS[:, None] == 1, T[:, [0, 2, 1]], T)
NAMED = pd.DataFrame(T, columns=["anchor", "near", "far"])
FRAMES = {
    "another order": (NAMED[["anchor", "far", "near"]], T),
    "records": (NAMED[["far", "anchor", "near"]].to_records(index=False), T),
    "counts": (NAMED.assign(count=COUNTS), T.repeat(COUNTS, axis=0)),
    "votes": (
        NAMED.assign(votes_near=2, votes_far=1),
        np.hstack([T, T, T[:, [0, 2, 1]]]).reshape(-1, 3),
    ),
    "log": (
        pd.DataFrame(SWAPPED, columns=["head", "left", "right"]).assign(winner=T[:, 1], time=0.5),
        T,
    ),
    "odd one out": (
        pd.DataFrame(T[:, ::-1], columns=["odd", "b", "a"])[["odd", "a", "b"]],
        np.hstack([T, T[:, [1, 0, 2]]]).reshape(-1, 3),
    ),
}


def repeated(rows, weights):
    return rows if weights is None else rows.repeat(weights.astype(int), axis=0)


@pytest.mark.parametrize("name", FRAMES)
def test_frames_are_read_by_name(name):
    frame, meant = FRAMES[name]
    for model in LMNN(), UM2L():
        problem = model.pose(X, triplets=frame)
        assert np.array_equal(repeated(problem.triplets, problem.weights), meant)
    model = GNMDS(tol=1e-2).fit(frame)
    assert np.array_equal(repeated(model.problem_.comparisons, model.problem_.weights), meant)
    assert model.score(frame) == pytest.approx(model.score(meant))
    if name != "odd one out":
        assert np.array_equal(model.predict(frame), model.predict(T))


def test_a_column_of_unknown_meaning_is_not_passed_over():
    with pytest.raises(um.InputError, match=r"column 4 \('response'\)"):
        GNMDS().fit(NAMED.assign(response=1))


@pytest.mark.parametrize("model", [MMC(), CLASSIFIERS[1], um.Bilinear(lam=1.0)], ids=repr)
def test_a_fold_of_unseen_classes_is_refused(model):
    with pytest.raises(um.InputError, match=r"50 of 50 rows .*StratifiedKFold"):
        cross_val_score(model, IRIS, SPECIES, cv=KFold(3), error_score="raise")


def test_the_default_folds_of_sorted_rows_are_stratified():
    assert cross_val_score(LMNN(tol=1e-2), IRIS, SPECIES, cv=3).mean() > 0.94


def test_row_numbers_in_a_fold_are_refused():
    early = T[T.max(axis=1) < 20]  # in range in every fold
    with pytest.raises(um.InputError, match=r"numbers its rows anew.*X\[triplets\]"):
        cross_validate(ONE_METRIC, X, y, params={"triplets": early}, cv=3, error_score="raise")
    search = GridSearchCV(make_pipeline(ITML()), {"itml__gamma": [1.0]}, cv=3)
    with pytest.raises(ValueError, match="similar= holds row numbers"):
        search.fit(X, y, itml__similar=early[:, :2])
    assert cross_validate(LMNN(), X[T], cv=3, error_score="raise")["test_score"].mean() > 0.6


class MinesItsOwn(BaseEstimator):
    def fit(self, X, y):
        self.score = LMNN(tol=1e-2).fit(X, y, triplets=um.make_triplets(X, y)).score
        return self


@pytest.mark.filterwarnings("error")
def test_row_numbers_made_within_a_fold_are_trusted():
    scoring = lambda model, X, y: model.score(X, y)  # noqa: E731
    assert cross_val_score(MinesItsOwn(), X, y, cv=2, scoring=scoring, error_score="raise").all()


def test_precomputed_kernels_go_through_folds():
    kernels = np.array([um.linear_kernel(X), um.rbf_kernel(X, sigma=2)])
    labels, folds = y == 0, StratifiedKFold(2)
    expected = [
        GMKLClassifier(kernels="precomputed")
        .fit(kernels[:, train][:, :, train], labels[train])
        .score(kernels[:, test][:, :, train], labels[test])
        for train, test in folds.split(X, labels)
    ]
    model, stacked = GMKLClassifier(kernels="pairwise"), np.dstack(kernels)
    assert cross_val_score(model, stacked, labels, cv=folds).tolist() == expected
    search = GridSearchCV(model, {"C": [1.0]}, cv=folds).fit(stacked, labels)
    assert search.best_score_ == np.mean(expected)
    with pytest.raises(um.InputError, match="kernels='pairwise'"):
        GMKLClassifier(kernels="precomputed").fit(stacked, labels)
    partial = model.set_params(unlabeled=-1).fit(stacked, np.where(PARTIAL < 0, -1, labels))
    subset = clone(model).fit(stacked[KNOWN][:, KNOWN], labels[KNOWN])
    assert partial.decision_function(stacked) == pytest.approx(
        subset.decision_function(stacked[:, KNOWN])
    )


def test_get_metric_checks_its_points():
    metric = MMC().fit(X, y).get_metric()
    assert metric(X[:1], X[1:2]) == metric(X[0], X[1]) > 0
    for wrong in X[0, :1], 0.0, X[0, :3], X[:2], X[0].reshape(2, 2):
        with pytest.raises(um.InputError, match="two points of 4 features"):
            metric(X[0], wrong)


@pytest.mark.parametrize(("kappa", "near", "far"), [("ovs", min, max), ("rgs", max, min)])
@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
def test_triplets_are_scored_as_kappa_scores_them(kappa, near, far):
    model = UM2L(n_metrics=2, kappa=kappa, penalty="unit_trace", tol=1e-2).fit(X, triplets=T)
    to_near, to_far = (model.pair_distance_per_metric(X[T[:, [0, side]]]) for side in (1, 2))
    held = [near(a) < far(b) for a, b in zip(to_near, to_far, strict=True)]
    assert model.score(X[T]) == pytest.approx(np.mean(held))
    assert np.mean(held) > 0.5


MEMBER = np.column_stack([y == 0, y == 1, y == 2, X[:, 0] > np.quantile(X[:, 0], 0.7)])
MEMBER[4] = False
SHARED = MEMBER @ MEMBER.T
SETS = [set(np.array(list("abcd"))[row].tolist()) for row in MEMBER]


@pytest.mark.parametrize(
    "labels",
    [MEMBER, 2 * MEMBER - 1, sparse.csr_array(MEMBER), pd.DataFrame(MEMBER), SETS, pd.Series(SETS)],
    ids=["indicators", "signs", "sparse", "frame", "sets", "series"],
)
def test_rows_that_share_a_label_are_similar(labels):
    for model in LMNN(), UM2L():
        anchor, near, far = model.pose(X, labels).triplets.T
        assert SHARED[anchor, near].all()
        assert not SHARED[anchor, far].any()
        assert 4 not in far
    model = MMC.textbook().fit(X, labels)
    pairs = np.column_stack(np.triu_indices(len(X), 1))
    pairs = pairs[(pairs != 4).all(axis=1)]
    assert rows_of(np.sort(model.problem_.similar)) == rows_of(pairs[SHARED[*pairs.T]])
    assert rows_of(np.sort(model.problem_.dissimilar)) == rows_of(pairs[~SHARED[*pairs.T]])
    assert model.score(X, labels) == 1  # each row is its own nearest
    with pytest.raises(um.InputError, match="several labels"):
        UM2LClassifier().fit(X, labels)


def test_label_columns_and_one_hot_labels():
    table = pd.DataFrame({"kind": y, "size": np.arange(len(y)) // 8})
    with pytest.warns(um.DataWarning, match="several columns"):
        i, j = MMC.textbook().pose(X, table).similar.T
    assert (table.to_numpy()[i] == table.to_numpy()[j]).any(axis=1).all()
    assert np.array_equal(LMNN().pose(X, np.eye(3)[y]).targets, LMNN().pose(X, y).targets)


def test_labels_and_extra_constraints_are_both_used():
    extra = T[:3, [0, 2, 1]]
    for kind in MMC, ITML:
        both = kind().pose(X, y, similar=extra[:, :2])
        assert np.array_equal(both.similar, np.vstack([extra[:, :2], kind().pose(X, y).similar]))
    every = rows_of(um.make_triplets(X, y, n_impostors=None))
    assert rows_of(LMNN.textbook().fit(X, y, triplets=extra).problem_.triplets) == every | rows_of(
        extra
    )
    for model in ONE_METRIC, CLASSIFIERS[0]:
        mined = clone(model).pose(X, y).triplets
        both = clone(model).fit(X, y, extra_triplets=extra).problem_.triplets
        assert (len(both), both[:3].tolist()) == (len(mined) + 3, extra.tolist())


@pytest.mark.parametrize("model", [MMC(), CLASSIFIERS[1]])
def test_a_pipeline_scores_with_metadata_routing_on(model):
    pipeline = make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    expected = pipeline.score(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        assert pipeline.score(X, y) == expected
    wrong = np.where(np.arange(len(y)) < 10, (y + 1) % 3, y)
    weighted = pipeline.score(X, wrong, sample_weight=np.arange(len(y)) >= 10)
    assert weighted == pytest.approx(pipeline.score(X[10:], y[10:]))


def test_gnmds_under_set_output():
    names = pd.DataFrame(np.array(list("abcd"))[[[0, 1, 2], [1, 0, 3], [2, 3, 0]]])
    frame = clone(make_pipeline(GNMDS(2)).set_output(transform="pandas")).fit_transform(names)
    assert (frame.index.tolist(), frame.columns.tolist()) == (list("abcd"), ["gnmds0", "gnmds1"])
    assert np.array_equal(frame, GNMDS(2).fit_transform(names))
    with sklearn.config_context(enable_metadata_routing=True):
        assert make_pipeline(GNMDS(2)).fit(names).score(names) == GNMDS(2).fit(names).score(names)


@pytest.mark.parametrize("model", [*LEARNERS, CLASSIFIERS[0]])
def test_a_fit_leaves_the_global_random_state_alone(model):
    before = np.random.get_state()  # noqa: NPY002
    clone(model).fit(X, y)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_restarts_on_the_multiprocessing_back_end():
    model = UM2L(n_metrics=2, n_init=2, tol=1e-2)
    expected = clone(model).fit(X, triplets=T).components_
    with joblib.parallel_config(backend="multiprocessing"):
        assert np.array_equal(model.set_params(n_jobs=2).fit(X, triplets=T).components_, expected)


@pytest.mark.parametrize("model", [*LEARNERS, *CLASSIFIERS])
def test_the_first_order_solver_is_taken(model):
    solution = clone(model).set_params(solver="first_order", tol=1e-3).fit(X, y).solution_
    assert (solution.solver, solution.status) == ("first_order", "optimal")
