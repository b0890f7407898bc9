import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from joblib import parallel_config
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import um2l_cvx as um

X, Y = blobs(0, n=36, d=3, classes=2)
QUICK = {
    "lam": 0.01,
    "targets": "euclidean",
    "tol": 1e-2,
    "n_metrics": [1, 2],
    "penalty": "frobenius",
    "diagonal": False,
    "n_neighbors": 2,
    "cv": 2,
}

SHORT = {"lam": [300, 3], "n_neighbors": 2, "targets": "euclidean", "cv": 2, "tol": 1e-4}
OPTIONS = {
    um.LMNNCV: SHORT,
    um.UM2LCV: QUICK,
    um.UM2LClassifierCV: QUICK,
    um.GNMDSCV: {"lam": [9, 1], "loss": "logistic", "cv": 2},
}


def plane(seed, n=12, count=300):
    rng = np.random.default_rng(seed)
    apart, rows = (
        squareform(pdist(rng.normal(size=(n, 2)))),
        rng.random((count, n)).argsort()[:, :3],
    )
    wrong = apart[rows[:, 0], rows[:, 1]] > apart[rows[:, 0], rows[:, 2]]
    return np.where(wrong[:, None], rows[:, [0, 2, 1]], rows)


def views(K, n=70):
    """Rows are linked if they are close in one of K pairs of columns."""
    points = np.random.default_rng(K).normal(size=(n, 2 * K + 1))
    apart = [pdist(points[:, 2 * k : 2 * k + 2]) for k in range(K)]
    return points, squareform(np.any([each < np.quantile(each, 0.08) for each in apart], axis=0))


@pytest.fixture(scope="module", params=list(OPTIONS))
def case(request):
    kind = request.param
    data = (plane(0), None) if kind is um.GNMDSCV else (pd.DataFrame(X, columns=list("abc")), Y)
    return kind(**OPTIONS[kind]).fit(*data), *data


def test_the_refit_is_certified_and_is_what_predicts(case):
    model = case[0]
    assert model.solution_.converged
    assert um.verify(model.problem_, model, tol=model.tol).status == model.solution_.status
    assert model.problem_.lam == pytest.approx(model.lam_)


def test_the_results_name_the_choice(case):
    model = case[0]
    results = pd.DataFrame(model.cv_results_)
    assert results.params[model.best_index_] == model.best_params_
    assert results.mean_test_score[model.best_index_] == model.best_score_
    assert results.rank_test_score[results.mean_test_score.idxmax()] == 1
    both = results[["split0_test_score", "split1_test_score"]].mean(axis=1)
    assert np.allclose(both, results.mean_test_score, atol=0.01)


def test_a_copy_gives_the_same_answers(case, tmp_path):
    model, *data = case
    um.save(model, tmp_path / "m")
    for copy in um.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)), clone(model).fit(*data):
        assert copy.score(*data) == model.score(*data)
        assert np.array_equal(copy.transform(data[0]), model.transform(data[0]))
        assert copy.cv_results_["params"] == model.cv_results_["params"]


def test_without_time_the_first_setting_is_returned_with_a_warning(case):
    model, *data = case
    with pytest.warns(um.ConvergenceWarning) as caught:
        hurried = clone(model).set_params(max_time=0).fit(*data)
    assert any("time ran out after 1 of" in str(each.message) for each in caught)
    assert any("time ran out" in note for note in hurried.solution_.notes)


def test_units_do_not_matter():
    units = np.array([1e-6, 1, 1e5])
    plain, scaled = um.LMNNCV(**SHORT).fit(X, Y), um.LMNNCV(**SHORT).fit(X * units + 7, Y)
    assert plain.best_index_ == scaled.best_index_
    assert np.allclose(pdist(plain.transform(X)), pdist(scaled.transform(X * units)), atol=0.02)


def test_lmnn_moves_only_where_held_out_rows_gain():
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    hidden = np.c_[y + 0.2 * rng.normal(size=240), rng.normal(size=(240, 12))]
    assert (
        um.LMNNCV(**SHORT | {"lam": None, "tol": 1e-2})
        .fit(hidden[:60], y[:60])
        .score(hidden[60:], y[60:])
        > 0.95
    )
    wide = rng.normal(size=(240, 50)) + 0.6 * y[:, None]  # Euclidean distance is the right one
    model = um.LMNNCV(cv=2, tol=1e-2).fit(wide[:40], y[:40])
    assert model.solution_.status == "optimal"
    euclidean = KNeighborsClassifier(3).fit(wide[:40], y[:40]).score(wide[40:], y[40:])
    assert model.score(wide[40:], y[40:]) >= euclidean - 0.02


@pytest.mark.parametrize("K", [1, 2])
def test_planted_views_are_counted(K):
    points, links = views(K)
    model = um.UM2LCV(penalty="trace", lam=3e-4, targets="random", diagonal=False, cv=2, tol=0.1)
    assert model.fit(points, links=links).n_metrics_ == K


@pytest.mark.parametrize("kind", [um.LMNNCV, um.UM2LCV])
def test_triplets_links_and_sets_of_labels_all_teach(kind):
    points, links = views(1, n=40)
    apart, rows = squareform(pdist(points[:, :2])), plane(0, n=40)
    wrong = apart[rows[:, 0], rows[:, 1]] > apart[rows[:, 0], rows[:, 2]]
    rows = np.where(wrong[:, None], rows[:, [0, 2, 1]], rows)
    sets = [{int(a > 0), 2 + int(b > 0)} for a, b in points[:, :2]]
    options = QUICK | {"n_metrics": 1} if kind is um.UM2LCV else SHORT | {"lam": 3, "tol": 1e-2}
    model = kind(**options | {"targets": "random"})
    for data, given in (
        (points, {"triplets": rows}),
        (points[rows], {}),
        (points, {"links": links}),
        (points, {"y": sets}),
    ):
        weights = np.diag(model.fit(data, **given).get_mahalanobis_matrix().reshape(3, 3))
        assert weights[2] < 0.5 * weights[:2].max()


def test_a_row_without_weight_or_label_is_as_if_absent():
    noise, extra = np.r_[X, 9 * X[:5]], np.r_[Y, [-1] * 5]
    weighed = um.LMNNCV(**SHORT).fit(noise, np.abs(extra), sample_weight=extra >= 0)
    assert np.allclose(weighed.components_, um.LMNNCV(**SHORT).fit(X, Y).components_, atol=1e-3)
    assert len(um.LMNNCV(**SHORT, unlabeled=-1).fit(noise, extra).problem_.X) == len(X)


def test_a_comparison_and_its_repeats_are_held_out_together():
    rows = np.random.default_rng(0).random((150, 30)).argsort()[:, :3]  # nothing to learn
    assert um.GNMDSCV(lam=0.1, loss="hinge", cv=2).fit(np.tile(rows, (4, 1))).best_score_ < 0.65


def test_the_first_member_is_the_single_fit_and_each_has_evidence():
    pooled = um.UM2LClassifierCV(**QUICK).fit(X, Y)
    alone = um.UM2LClassifierCV(**QUICK, n_members=1, n_votes=3).fit(X, Y)
    assert len(pooled.members_) > 1
    assert np.array_equal(pooled.members_[0].predict_proba(X + 0.3), alone.predict_proba(X + 0.3))
    assert all(each.solution_.converged for each in pooled.members_)
    assert np.allclose(pooled.predict_proba(X).sum(axis=1), 1)
    assert not np.allclose(pooled.predict_proba(X), alone.predict_proba(X))


@pytest.mark.parametrize(("kappa", "K"), [("class", 2), ("rgs", 1)])
def test_kappa_may_decide_the_count(kappa, K):
    model = um.UM2LClassifierCV(**QUICK | {"n_metrics": None}, kappa=kappa).fit(X, Y)
    assert {each.n_metrics_ for each in model.members_} == {K}


def test_a_splitter_and_workers_change_nothing_else():
    folds = list(KFold(2).split(X))
    with parallel_config("threading"):
        shared = um.LMNNCV(**SHORT | {"cv": folds}, n_jobs=2).fit(X, Y)
    assert np.array_equal(
        shared.components_, um.LMNNCV(**SHORT | {"cv": KFold(2)}).fit(X, Y).components_
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": []}, "lam is empty"),
        ({"lam": [1, -1]}, "lam must be a positive"),
        ({"targets": "best"}, "targets"),
        ({"cv": 1}, "cv must be"),
        ({"cv": 99}, "99 folds need"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [([0, 1], [99])]}, "A fold of cv"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_time": -1}, "max_time"),
        ({"solver": "quick"}, "solver"),
    ],
)
@pytest.mark.parametrize("kind", [um.LMNNCV, um.UM2LClassifierCV])
def test_bad_options_are_named(kind, options, message):
    with pytest.raises(um.InputError, match=message):
        kind(**options).fit(X, Y)


@pytest.mark.parametrize("kind", [um.LMNNCV, um.UM2LClassifierCV])
def test_very_wide_rows_are_searched_in_their_span_and_certified_in_all_columns(kind):
    wide, y = blobs(0, n=18, d=1000, classes=2, spread=0.5)
    model = kind(cv=2, lam=0.1, n_neighbors=2, targets="euclidean").fit(wide[:12], y[:12])
    assert model.problem_.X.shape == (12, 1000)
    assert model.solution_.converged
    assert model.score(wide[12:], y[12:]) == 1


def test_columns_that_share_a_unit_keep_it_if_that_is_clearly_better():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    words = np.c_[np.eye(3)[y] + 0.2 * rng.normal(size=(90, 3)), 0.1 * rng.normal(size=(90, 40))]
    options = SHORT | {"lam": 1e4, "tol": 0.1}
    assert np.ptp(um.LMNNCV(**options).fit(words, y).scale_) == 0
    assert np.ptp(um.LMNNCV(**options).fit(words * np.r_[[0.05] * 3, [1] * 40], y).scale_) > 0


@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    model = um.UM2LClassifierCV(**QUICK | {"n_metrics": 1, "tol": 0.1}, n_impostors=2)
    results = check_estimator(model, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    # A copy of a row is its nearest neighbour, so repeats do not act as weights.
    assert all("sample_weight_equivalence" in name for name in failed), failed


def test_links_between_two_sets_are_learned_and_scored_across_them():
    rng = np.random.default_rng(0)
    documents = rng.normal(size=(30, 3))
    rows = np.r_[documents + [0, 0, 50] + 0.01 * rng.normal(size=(30, 3)), documents]
    links = np.c_[np.arange(30), 30 + np.arange(30)]
    tuned = um.LMNNCV(**SHORT | {"lam": 3, "tol": 1e-2}).fit(rows, links=links)
    assert tuned.best_score_ > 0.9
    for problem in tuned.problem_, um.UM2L().pose(rows, links=links):
        anchor, _, far = problem.triplets.T
        assert ((anchor < 30) != (far < 30)).all()
