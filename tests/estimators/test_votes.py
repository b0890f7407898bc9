"""Every estimator that was fitted on labels predicts them, by a vote of its nearest rows."""

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsClassifier

import um2l_cvx as um
from um2l_cvx.estimators._votes import nearest_under, vote

X, y = blobs(0, n=36, classes=2, spread=1.5)
NEW = X + np.random.default_rng(0).normal(size=X.shape)
NAMES = np.array(["no", "yes", "?"])
ROUGH = {"tol": 0.1}
MODELS = [
    *(kind(**ROUGH) for kind in (um.LMNN, um.MMC, um.ITML, um.SDML, um.LSML, um.LDML, um.DMLEig)),
    um.RCA(),
    um.LFDA(kernel="linear"),
    um.SCML(n_basis=8, **ROUGH),
    um.UM2L(kappa="class", **ROUGH),
    um.PLML(n_metrics=2, **ROUGH),
    um.Bilinear(lam=0.01, **ROUGH),
    um.LMNNCV(lam=10, n_neighbors=2, targets="euclidean", cv=2, **ROUGH),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_listed_neighbours_are_the_voters(model, tmp_path):
    labels = NAMES[np.where(np.arange(36) % 5 == 0, 2, y)]
    um.save(clone(model).set_params(n_votes=5, unlabeled="?").fit(X, labels), tmp_path / "m")
    model = um.load(tmp_path / "m")
    distances, rows = model.kneighbors(NEW)
    assert rows.shape == (36, 5)
    assert (np.diff(distances) >= 0).all()
    assert np.array_equal(model.kneighbors(NEW, 2)[1], rows[:, :2])
    assert "?" not in labels[model.kneighbors(NEW, 999)[1]]
    yes = np.mean(labels[rows] == "yes", axis=1)
    assert model.predict_proba(NEW) == pytest.approx(np.c_[1 - yes, yes])
    assert np.array_equal(model.predict(NEW), NAMES[1 * (yes > 0.5)])
    assert model.score(NEW, NAMES[y]) == np.mean((yes > 0.5) == y)


def test_a_vote_is_scikit_learn_s_on_the_transformed_rows():
    model = um.LMNN(n_votes=7, **ROUGH).fit(X, y)
    theirs = KNeighborsClassifier(7).fit(model.transform(X), y)
    assert model.predict_proba(NEW) == pytest.approx(theirs.predict_proba(model.transform(NEW)))
    np.testing.assert_allclose(model.kneighbors(NEW), theirs.kneighbors(model.transform(NEW)))


def test_scikit_learn_s_scorers_work_on_rows_and_on_pairs():
    scorers = ["f1_macro", "roc_auc", "neg_brier_score"]
    found = cross_validate(um.LMNN(**ROUGH), X, y, cv=2, scoring=scorers, error_score="raise")
    assert min(found["test_f1_macro"].min(), found["test_roc_auc"].min()) > 0.7
    pairs = np.random.default_rng(0).choice(36, (18, 2), replace=False).repeat(3, axis=0)
    signs = np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1, -1)
    found = cross_validate(um.ITML(**ROUGH), X[pairs], signs, cv=2, scoring=scorers[:2])
    assert found["test_roc_auc"].mean() > 0.5


@pytest.mark.parametrize("count", [1, 4, 99])
def test_ties_go_to_the_lower_row_under_several_metrics(count):
    rng = np.random.default_rng(count)
    half, factors = rng.integers(3, size=(20, 2)), rng.integers(3, size=(3, 2, 2)) / 1.0
    known, points = np.r_[half, -half] / 1.0, rng.integers(3, size=(9, 2)) / 1.0  # exact in floats
    measured = [np.arange(40), np.arange(0, 40, 2), np.arange(2)]
    apart = np.full((3, 9, 40), np.inf)
    for each, L, own in zip(apart, factors, measured, strict=True):
        each[:, own] = cdist(points @ L.T, known[own] @ L.T)
    distances, rows = nearest_under(factors, points, known, measured, count)
    assert np.array_equal(rows, apart.min(axis=0).argsort(kind="stable")[:, :count])
    assert distances == pytest.approx(np.sort(apart.min(axis=0))[:, :count])


def test_a_weighted_vote():
    assert vote(np.array([[1, 0, 0, 1]]), 2, np.array([3.0, 1, 1])).tolist() == [[0.4, 0.6]]


@pytest.mark.parametrize(
    "model",
    [
        um.LMNNCV(lam=1e3, n_neighbors=1, targets="euclidean", **ROUGH),
        um.UM2LCV(
            n_metrics=1, lam=1, penalty="identity", diagonal=False, targets="random", **ROUGH
        ),
    ],
    ids=["lmnn", "um2l"],
)
def test_noisy_labels_get_many_voters_and_clean_ones_three(model):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2))
    clean = rows[:, 0] > 0
    assert model.fit(rows, clean ^ (rng.random(300) < 0.25)).n_votes_ >= 9
    assert model.kneighbors(rows[:1])[1].shape == (1, model.n_votes_)
    assert model.fit(rows + 9 * clean[:, None], clean).n_votes_ == 3


def test_refusals():
    with pytest.raises(um.InputError, match="n_votes"):
        um.LMNN(n_votes=0).pose(X, y)
    with pytest.raises(um.InputError, match="without labels"):
        um.LMNN(**ROUGH).fit(X, triplets=um.make_triplets(X, y)).kneighbors(X)
    several = um.MMC().fit(X, np.c_[y, 1 - y, X[:, 0] > 1])
    assert np.array_equal(several.kneighbors(X, 1)[1][:, 0], np.arange(36))
    with pytest.raises(um.InputError, match="several labels"):
        several.predict(X)
