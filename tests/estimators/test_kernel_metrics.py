import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone
from sklearn.datasets import make_circles

import um2l_cvx as um
from um2l_cvx.discovery._metrics import as_metrics

FEW = {"kernel": "rbf", "n_landmarks": 12}
MODELS = [
    um.ITML(kernel=FEW),
    um.MMC(kernel=FEW),
    um.LMNN(kernel=FEW, penalty="trace", standardize=True),
    um.UM2L(kernel=FEW, n_metrics=1),
    um.UM2LClassifier(kernel=FEW, n_metrics=1),
]
RINGS, SIDE = make_circles(120, noise=0.05, factor=0.4, random_state=0)


def distances_of(K):
    return squareform(np.diag(K) + np.diag(K)[:, None] - 2 * K, checks=False)


@pytest.mark.parametrize("kind", ["rbf", "polynomial", "linear"])
def test_a_small_set_gets_the_kernels_own_distances(kind):
    X, y = blobs(0)
    X -= X.mean(axis=0)
    spec = {"kernel": kind, "standardize": False} | ({"sigma": 1.5} if kind == "rbf" else {})
    K = {
        "rbf": um.rbf_kernel(X, sigma=1.5),
        "polynomial": um.polynomial_kernel(X / np.sqrt(X.var(axis=0).sum())),
        "linear": um.linear_kernel(X),
    }[kind]
    features = um.ITML(kernel=spec).pose(X, y).X
    np.testing.assert_allclose(pdist(features, "sqeuclidean"), distances_of(K), rtol=1e-9)


def test_landmarks_approximate_the_kernel_of_a_large_set():
    X, y = blobs(0, n=600, d=2)
    features = um.ITML(kernel={"kernel": "rbf", "sigma": 2, "standardize": False}).pose(X, y).X
    exact = distances_of(um.rbf_kernel(X, sigma=2))
    assert features.shape[1] <= 200
    np.testing.assert_allclose(pdist(features, "sqeuclidean"), exact, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Column 3 holds")
@pytest.mark.parametrize("kind", [um.LMNN, um.MMC])
def test_the_linear_kernel_changes_no_optimum(kind):
    X, y = blobs(1)
    X = X * [1e-2, 1, 1, 30] + 50
    plain, linear = (kind(kernel=kernel).fit(X, y) for kernel in (None, "linear"))
    assert linear.solution_.objective == pytest.approx(plain.solution_.objective, rel=2e-6)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_rings_are_told_apart_and_the_model_is_whole(model, tmp_path):
    frame = pd.DataFrame(RINGS, columns=["u", "v"])
    model = clone(model).fit(frame[::2], SIDE[::2])
    Z, tuples = model.transform(frame), RINGS.reshape(-1, 2, 2)
    within, between = Z[SIDE == 0].var(axis=0).sum(), Z.var(axis=0).sum()
    assert within < 0.5 * between  # under a linear map the outer ring spreads more than all rows
    assert model.score(frame[1::2], SIDE[1::2]) == 1
    assert len(model.get_feature_names_out()) == Z.shape[1]
    apart = np.linalg.norm(Z[::2] - Z[1::2], axis=1)
    np.testing.assert_allclose(model.pair_distance(tuples), apart, rtol=1e-7)
    assert model.get_metric()(*tuples[0]) == pytest.approx(apart[0])
    assert um.verify(model.problem_, model, tol=1e-2).status == "optimal"
    um.save(model, tmp_path / "model")
    for copy in um.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.transform(frame), Z)
    with pytest.raises(um.InputError, match="kernel_features"):
        as_metrics(model)
    assert model.set_params(kernel=None).fit(RINGS, SIDE).transform(RINGS).shape == (120, 2)


def test_a_stream_keeps_the_map_of_its_first_batch():
    model = um.UM2L(kernel=FEW, n_metrics=1).partial_fit(RINGS[:60], SIDE[:60])
    first = model.kernel_features(RINGS)
    np.testing.assert_array_equal(
        model.partial_fit(RINGS[60:], SIDE[60:]).kernel_features(RINGS), first
    )


def test_a_pickle_from_before_the_option_still_works():
    model = um.ITML().fit(RINGS, SIDE)
    del model.kernel
    copy = pickle.loads(pickle.dumps(model))
    assert clone(copy).kernel is None
    np.testing.assert_array_equal(copy.fit(RINGS, SIDE).components_, model.components_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (um.ITML(kernel="poly"), "Allowed: 'linear', 'polynomial', 'rbf'"),
        (um.ITML(kernel={"kernel": "rbf", "gamma": 1}), "option of the rbf kernel 'gamma'"),
        (um.ITML(kernel={"kernel": "rbf", "sigma": 1e12}), "sigma is far too large"),
        (um.ITML(kernel={"kernel": "polynomial", "degree": 5000}), "overflows"),
        (um.ITML(kernel=FEW, n_components=13), "the kernel has only"),
        (um.MMC.textbook(kernel="rbf"), "a function in the kernel"),
    ],
)
def test_bad_kernels_are_explained(model, message):
    with pytest.raises(um.InputError, match=message):
        model.fit(*blobs(0))
