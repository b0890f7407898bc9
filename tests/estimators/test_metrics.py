import numpy as np
import pandas as pd
import pytest
from helpers import X8, Y8, blobs
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import um2l_cvx as um
from um2l_cvx.estimators import ITML, LMNN, MMC, UM2L
from um2l_cvx.estimators.metric.components import best_threshold
from um2l_cvx.estimators.metric.supervision import draw_pairs

SINGLE = [LMNN, MMC, ITML]
X, y = blobs(0, spread=1.5)
UNITS = np.array([1e-3, 1, 50, 1e4])
INDEX = np.column_stack(np.triu_indices(len(X), 1))
PAIRS, SIGNS = X[INDEX], np.where(y[INDEX[:, 0]] == y[INDEX[:, 1]], 1, -1)


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_lmnn_solves_the_stated_problem(solver):
    model = LMNN.textbook(solver=solver).fit(X8, Y8)
    assert model.solution_.objective == pytest.approx(13.191, rel=1e-4)
    assert model.certificate_.within(1e-6)
    stated = um.LMNNProblem.from_labels(X8, Y8)
    assert stated.objective(model.get_mahalanobis_matrix()) == pytest.approx(13.191, rel=1e-4)


@pytest.mark.parametrize("kind", SINGLE)
def test_every_view_of_the_metric_agrees(kind):
    model = kind().fit(X * UNITS, y)
    M, pairs = model.get_mahalanobis_matrix(), PAIRS * UNITS
    whitened = np.outer(UNITS, UNITS)
    scale = getattr(model, "scale_", np.ones(4))
    solved = model.solution_.x / np.outer(scale, scale)
    assert M * whitened == pytest.approx(solved * whitened, abs=1e-9)
    differences = pairs[:, 0] - pairs[:, 1]
    expected = np.sqrt(np.einsum("ij,jk,ik->i", differences, M, differences))
    assert model.pair_distance(pairs) == pytest.approx(expected)
    assert model.pair_score(pairs) == pytest.approx(-expected)
    assert pdist(model.transform(X * UNITS)) == pytest.approx(expected)
    assert model.get_metric()(*pairs[0], squared=True) == pytest.approx(expected[0] ** 2)
    assert np.mean(model.predict_pairs(pairs) == SIGNS) > np.mean(SIGNS == -1)


@pytest.mark.parametrize(
    "model", [LMNN(), MMC(), ITML(), ITML(prior="covariance"), UM2L(n_metrics=1)]
)
def test_units_do_not_matter(model):
    model.set_params(n_components=2, tol=1e-8)
    expected = model.fit_transform(X, y)
    found = model.fit_transform(X * UNITS + 7, y)
    assert pdist(found) == pytest.approx(pdist(expected), abs=3e-3 * pdist(expected).max())


FORMS = {
    "strings": (X8, np.array(["z", "a"])[Y8]),
    "booleans": (X8, Y8 == 0),
    "signs": (X8, 1 - 2 * Y8),
    "frames": (pd.DataFrame(X8), pd.Series(Y8).map({0: "b", 1: "a"}).astype("category")),
    "nullable": (pd.DataFrame(X8).astype("Float64"), pd.Series(Y8, dtype="Int64")),
    "objects": (X8.astype(object), Y8.astype(object)),
    "sparse": (sparse.coo_array(X8), Y8),
    "lists": (X8.tolist(), Y8.tolist()),
}


@pytest.mark.parametrize("kind", [*SINGLE, UM2L])
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(kind, form):
    expected = kind().fit(X8, Y8).get_mahalanobis_matrix()
    assert kind().fit(*FORMS[form]).get_mahalanobis_matrix() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", [LMNN, MMC, UM2L])
def test_a_constant_column_gets_no_weight(kind):
    model = kind.textbook().fit(np.column_stack([X, np.full(len(X), 0.1)]), y)
    assert not model.components_[..., -1].any()


@pytest.mark.parametrize("kind", [*SINGLE, UM2L])
def test_bad_input_is_named(kind):
    spoilt = X.copy()
    spoilt[3, 2] = np.nan
    text = X.astype(object)
    text[5, 1] = "tall"
    for arguments, message in [
        ((spoilt, y), "NaN at row 3, column 2"),
        ((text, y), "row 5, column 1 holds 'tall'"),
        ((X, np.zeros(len(X))), "only one class"),
        ((X, y[1:]), "29 labels"),
        ((X,), "Pass labels, or"),
    ]:
        with pytest.raises(um.InputError, match=message):
            kind().fit(*arguments)
    with pytest.raises(um.InputError, match="n_components is 5"):
        kind(n_components=5).fit(X, y)


def test_a_failed_fit_leaves_no_old_model_behind():
    model = LMNN().fit(X, y)
    with pytest.raises(um.InputError, match="mu"):
        model.set_params(mu=2).fit(X8, Y8)
    with pytest.raises(NotFittedError):
        model.transform(X8)


@pytest.mark.parametrize("kind", [MMC, ITML])
def test_pairs_as_points_or_as_row_numbers(kind):
    formed = kind().fit(PAIRS, SIGNS)
    indexed = kind().fit(X, similar=INDEX[SIGNS == 1], dissimilar=INDEX[SIGNS == -1])
    assert formed.certificate_.within(1e-6)
    assert np.mean(formed.predict(PAIRS) == indexed.predict_pairs(PAIRS)) > 0.95
    assert formed.score(PAIRS, SIGNS) > roc_auc_score(SIGNS, -pdist(X))
    assert np.array_equal(formed.decision_function(PAIRS), formed.pair_score(PAIRS))
    assert not hasattr(indexed, "decision_function")
    with pytest.raises(um.InputError, match=r"pass X\[pairs\]"):
        formed.pair_distance(INDEX)
    with pytest.raises(um.InputError, match="not both"):
        kind().fit(PAIRS, SIGNS, similar=INDEX)


def test_triplets_as_points_or_as_row_numbers():
    triplets = um.make_triplets(X, y)
    formed, indexed = LMNN().fit(X[triplets]), LMNN().fit(X, triplets=triplets)
    assert formed.solution_.objective == pytest.approx(indexed.solution_.objective, rel=2e-6)
    near, far = (indexed.pair_distance(X[triplets[:, [0, side]]]) for side in (1, 2))
    assert np.array_equal(indexed.predict_triplets(X[triplets]), np.sign(far - near))
    assert formed.score(X[triplets]) == np.mean(formed.predict(X[triplets]) == 1) > 0.5


@pytest.mark.parametrize("kind", [LMNN, UM2L])
def test_a_warm_start_begins_at_the_last_solution(kind):
    model = kind(warm_start=True).fit(X, y)
    cold = model.solution_
    warm = model.fit(X, y).solution_
    assert warm.history[0].objective == pytest.approx(cold.objective, rel=1e-3)
    assert model.fit(X8, Y8).n_features_in_ == 2


def test_diagonal_mmc_keeps_its_weights_readable():
    model = MMC.textbook(diagonal=True).fit(
        [[0, 0], [1, 0], [0, 1], [2, 3]], similar=[[0, 1], [0, 2]], dissimilar=[[0, 3]]
    )
    assert model.components_ == pytest.approx(np.diag([0, 1]), abs=1e-3)


def test_thresholds():
    distances = np.array([1.0, 2, 3, 3, 4, 5, 6, 7])
    similar = np.array([1, 1, 1, 0, 0, 0, 1, 0], dtype=bool)
    assert best_threshold(distances, similar) == 2.5  # no cut falls between the two at 3
    assert best_threshold(distances, similar, "f_beta", beta=10) == 6.5
    assert best_threshold(distances, similar, "max_tpr", min_rate=0.5) == 3.5
    assert best_threshold(distances, similar, "max_tnr", min_rate=1) == 6.5
    model = MMC().fit(X, y).calibrate_threshold(PAIRS, SIGNS, strategy="max_tnr", min_rate=1.0)
    assert (model.predict_pairs(PAIRS[SIGNS == 1]) == 1).all()
    assert (model.set_threshold(0).predict_pairs(PAIRS) == -1).all()


def test_drawn_pairs_are_distinct_and_of_the_right_kind():
    rng = np.random.default_rng(0)
    for drawn, sign in zip(draw_pairs(y, 10**6, rng), (1, -1), strict=True):
        assert sorted(np.sort(drawn).tolist()) == INDEX[sign == SIGNS].tolist()
    assert [len(np.unique(pairs, axis=0)) for pairs in draw_pairs(y, 50, rng)] == [50, 50]


def test_very_many_features_are_fitted_in_the_span_of_the_rows():
    model = LMNN().fit(sparse.eye_array(8, 30_000), Y8)
    assert model.solution_.status == "optimal"
    assert model.score(sparse.eye_array(8, 30_000), Y8) == 1
