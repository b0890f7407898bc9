import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import um2l_cvx as um
from um2l_cvx.compat import (
    ITML,
    LMNN,
    MMC,
    Constraints,
    ITML_Supervised,
    MMC_Supervised,
    wrap_pairs,
)

X, y = blobs(0, spread=1.5)
ROWS = np.random.default_rng(0).permutation(np.column_stack(np.triu_indices(len(X), 1)))[:90]
SIGNS = np.where(y[ROWS[:, 0]] == y[ROWS[:, 1]], 1, -1)
ON_LABELS = [LMNN(), MMC_Supervised(n_constraints=60), ITML_Supervised(n_constraints=60)]
PREPROCESSORS = [X, X.tolist(), pd.DataFrame(X), sparse.csr_matrix(X), lambda rows: X[rows]]


@pytest.mark.parametrize("model", [*ON_LABELS, MMC(), ITML()])
def test_indices_and_a_preprocessor_stand_for_points(model):
    keys, target = (ROWS, SIGNS) if hasattr(model, "predict") else (np.arange(len(X)), y)
    expected = clone(model).fit(X[keys], target)
    for preprocessor in PREPROCESSORS:
        found = clone(model).set_params(preprocessor=preprocessor).fit(keys, target)
        assert np.array_equal(found.components_, expected.components_)
        assert np.array_equal(found.transform([3, 1]), expected.transform(X[[3, 1]]))
        assert np.array_equal(found.pair_score(ROWS), -expected.pair_distance(X[ROWS]))
    assert found.converged_
    assert um.verify(found.problem_, found).status == "optimal"


def test_bad_indices_are_refused():
    with pytest.raises(um.InputError, match="rows of the preprocessor are 0 to 29"):
        MMC(preprocessor=X).fit(ROWS + 1, SIGNS)
    with pytest.raises(um.InputError, match="with a preprocessor"):
        MMC().fit(ROWS, SIGNS)
    with pytest.raises(NotFittedError):
        MMC().predict(X[ROWS])


def test_regularization_weighs_the_pull():
    found = LMNN(n_neighbors=2, regularization=0.2).fit(X, y)
    own = um.LMNN.textbook(n_neighbors=2, mu=0.8).fit(X, y)
    assert np.array_equal(found.components_, own.components_)


def test_tuning_options_draw_one_warning():
    with pytest.warns(um.DataWarning, match="no use for init, max_iter, learn_rate") as caught:
        LMNN(np.eye(4), max_iter=5, learn_rate=1e-6, random_state=3).fit(X, y)
    assert len(caught) == 1


def test_itml_has_the_defaults_of_metric_learn():
    points = X[np.unique(ROWS)]
    bounds = np.percentile(cdist(points, points), [5, 95])
    found, own = ITML().fit(X[ROWS], SIGNS), um.ITML.textbook(prior="identity", bounds=bounds)
    assert found.bounds_ == pytest.approx(bounds)
    assert found.components_ == pytest.approx(own.fit(X[ROWS], SIGNS).components_)
    prior = ITML(prior="covariance").fit(X[ROWS], SIGNS).problem_.prior
    assert prior @ np.cov(points.T) == pytest.approx(np.eye(4))
    assert ITML_Supervised(n_constraints=20).fit(X, y, [1, 9]).bounds_.tolist() == [1, 9]


def test_an_infinite_gamma_meets_the_bounds_or_says_so():
    pairs = np.array([[[0, 0], [2, 0]], [[0, 0], [0, 1]]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = ITML(gamma=np.inf).fit(pairs, [1, -1], bounds=[1, 9])
    assert model.get_mahalanobis_matrix() == pytest.approx(np.diag([0.25, 9]), rel=1e-4)
    with pytest.warns(um.DataWarning, match="2 pairs miss theirs"):
        model.fit(pairs[[0, 0]], [1, -1], bounds=[1, 9])


def test_itml_leaves_out_equal_points_that_are_called_dissimilar():
    with pytest.warns(um.DataWarning, match=r"pairs\[90\]"):
        model = ITML(preprocessor=X).fit([*ROWS, [4, 4]], [*SIGNS, -1])
    assert model.converged_


@pytest.mark.parametrize("kind", [MMC, ITML])
def test_pairs_are_classified_and_calibrated(kind):
    calibration = {"strategy": "max_tnr", "min_rate": 1.0}
    model = kind(preprocessor=X).fit(ROWS, SIGNS, calibration_params=calibration)
    assert (model.predict(ROWS[SIGNS == 1]) == 1).all()
    assert (model.set_threshold(-1).predict(ROWS) == -1).all()
    assert cross_val_score(model, ROWS, SIGNS, cv=2, scoring="roc_auc").min() > 0.7
    with pytest.raises(um.InputError, match="strategy"):
        model.fit(ROWS, SIGNS, calibration_params={"strategy": "best"})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ON_LABELS)
def test_in_a_pipeline_under_cross_validation(model):
    pipeline = make_pipeline(clone(model), KNeighborsClassifier(1))
    expected = cross_val_score(pipeline, X, y, cv=5, error_score="raise")
    pipeline.set_params(**{f"{type(model).__name__.lower()}__preprocessor": X})
    pipeline.set_output(transform="pandas")
    assert cross_val_score(pipeline, np.arange(len(X)), y, cv=5).tolist() == expected.tolist()


def test_negative_labels_are_unknown():
    partial = np.where(np.arange(len(y)) < 6, -1 - y, y)
    a, b, c, d = Constraints(partial).positive_negative_pairs(40, random_state=0)
    assert (y[a] == y[b]).all()
    assert (y[c] != y[d]).all()
    assert np.min([a, b, c, d]) == 6
    for model in ON_LABELS[1:]:
        problem = clone(model).fit(X, partial).problem_
        assert min(problem.similar.min(), problem.dissimilar.min()) >= 6


def test_components_that_are_assigned_are_used():
    model = MMC().fit(X[ROWS], SIGNS)
    model.components_ = np.eye(4)
    assert np.array_equal(model.transform(X), X)


def test_keeping_a_model(tmp_path):
    model = LMNN().fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))
    with pytest.raises(um.InputError, match="Cannot save"):
        um.save(model, tmp_path / "model.um2l")
    um.save(model.estimator_, tmp_path / "model.um2l")
    assert np.array_equal(um.load(tmp_path / "model.um2l").transform(X), model.transform(X))


def test_triplets_and_wrapped_pairs_keep_the_callers_row_numbers():
    rows, labels = np.array([[0.0], [9], [1], [3], [10], [5], [12]]), [7, 2, 7, 7, 2, -1, 2]
    constraints = Constraints(labels)
    assert constraints.generate_knntriplets(rows, 1, 2).tolist() == [
        *([1, 4, 3], [1, 4, 2], [4, 1, 3], [4, 1, 2], [6, 4, 3], [6, 4, 2]),
        *([0, 2, 1], [0, 2, 4], [2, 0, 1], [2, 0, 4], [3, 2, 1], [3, 2, 4]),
    ]
    a, b, c, d = constraints.positive_negative_pairs(4)
    pairs, signs = wrap_pairs(rows, (a, b, c[:3], d[:3]))
    assert signs.tolist() == [1] * 4 + [-1] * 3
    assert np.array_equal(pairs, np.stack([rows[np.r_[a, c[:3]]], rows[np.r_[b, d[:3]]]], axis=1))
    with pytest.raises(um.InputError, match="7 labels"):
        constraints.generate_knntriplets(rows[:5], 1, 1)
