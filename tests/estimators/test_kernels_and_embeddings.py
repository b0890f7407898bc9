import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.datasets import make_circles
from sklearn.svm import SVC

import um2l_cvx as um
from um2l_cvx.estimators import GNMDS, GMKLClassifier, GMKLRegressor

TRIPLETS = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0], [3, 2, 1], [1, 2, 3], [2, 1, 0]])


def test_precomputed_kernels_give_libsvm_s_machine():
    X, y = blobs(0, n=60, classes=2)
    kernels = np.array([um.linear_kernel(X, X[:40]), um.rbf_kernel(X, X[:40])])
    model = GMKLClassifier(kernels="precomputed", C=2).fit(kernels[:, :40], y[:40])
    combined = np.tensordot(model.weights_, kernels, 1)
    svm = SVC(C=2, kernel="precomputed", tol=1e-8).fit(combined[:40], y[:40])
    expected = svm.decision_function(combined[40:])
    assert model.decision_function(kernels[:, 40:]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kernels", ["auto", "per_feature", "product", ["polynomial"]])
def test_rings_are_separated_in_any_units(kernels):
    X, y = make_circles(120, noise=0.05, factor=0.4, random_state=0)
    X = X * [1e-3, 1e4] + 5
    assert GMKLClassifier(kernels=kernels).fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.95


def test_kernels_may_name_their_columns():
    X, y = blobs(0, classes=2, d=2, spread=0)
    frame = pd.DataFrame({"noise": X[:, 0], "signal": y + 0.1 * X[:, 1]})
    kernels = [{"kernel": "linear", "columns": [name]} for name in frame]
    weights = GMKLClassifier(kernels=kernels).fit(frame, y).weights_
    assert weights[0] < weights[1] / 20
    with pytest.raises(um.InputError, match="'gamma'"):
        GMKLClassifier(kernels=[{"kernel": "rbf", "gamma": 1}]).fit(X, y)


def test_many_classes_report_the_widest_gap():
    X, y = blobs(0, spread=3)
    model = GMKLClassifier().fit(X, np.array(["c", "b", "a"])[y])
    assert model.weights_.shape == (3, 5)
    assert model.score(X, np.array(["c", "b", "a"])[y]) > 0.9
    gaps = [solution.certificate.relative_gap for solution in model.solutions_]
    assert model.certificate_.relative_gap == max(gaps) <= 1e-6


def test_regression_in_any_units():
    X = np.random.default_rng(0).uniform(-3, 3, size=(120, 1))
    y = 1e6 + 1e4 * np.sin(2 * X[:, 0])
    assert GMKLRegressor().fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.95


def test_too_many_rows_for_kernels_are_refused():
    with pytest.raises(um.TooLargeError, match="20,000 rows"):
        GMKLClassifier().fit(*blobs(0, n=20_000))


def test_the_embedding_factors_the_gram_matrix():
    model = GNMDS(lam=0.1).fit(TRIPLETS)
    assert model.embedding_ @ model.embedding_.T == pytest.approx(model.solution_.x, abs=1e-7)
    assert model.score(TRIPLETS) == 1
    assert (model.predict(TRIPLETS[:, [0, 2, 1]]) == -1).all()
    assert GNMDS(3).fit_transform(TRIPLETS).shape == (4, 3)


def test_names_responses_and_quadruplets_pose_the_same_problem():
    expected = GNMDS(lam=0.1).fit(TRIPLETS).solution_.objective
    names = np.array(["d", "c", "b", "a"])[TRIPLETS]
    for arguments in [
        (TRIPLETS[:, [0, 1, 0, 2]],),
        (TRIPLETS[:, [0, 2, 1]], [False] * 6),
        (TRIPLETS[:, [0, 2, 0, 1]], [-1] * 6),
        (pd.DataFrame(names),),
    ]:
        model = GNMDS(lam=0.1).fit(*arguments)
        assert model.solution_.objective == pytest.approx(expected, rel=2e-6)
        assert model.score(*arguments) == 1
    assert model.objects_.tolist() == ["a", "b", "c", "d"]
    with pytest.raises(um.InputError, match="names 'e'"):
        model.predict([["a", "b", "e"]])
