from collections import Counter

import numpy as np
import pytest
from helpers import blobs

import um2l_cvx as um
from um2l_cvx.estimators import UM2L, UM2LClassifier
from um2l_cvx.estimators._votes import nearest, vote

X, y = blobs(2, n=45)
X = X * [1e-2, 1, 30, 1e3]
NEW = X + np.random.default_rng(0).normal(size=X.shape) * X.std(axis=0)


def squared_distances(model):
    """(K, new rows, training rows), straight from the matrices."""
    differences = NEW[:, None] - X
    return np.einsum("ijd,kde,ije->kij", differences, model.get_mahalanobis_matrix(), differences)


@pytest.mark.parametrize("kappa", ["ads", "rgs", "acs", "class"])
def test_three_distinct_rows_vote(kappa):
    model = UM2LClassifier(kappa=kappa).fit(X, y)
    assert model.n_metrics_ == 3
    squared = squared_distances(model)
    squared = squared[y, :, np.arange(len(y))].T if kappa == "class" else squared.min(axis=0)
    voters = np.argsort(squared, axis=1)[:, :3]
    expected = [Counter(y[rows]).most_common(1)[0][0] for rows in voters]
    assert model.predict(NEW).tolist() == expected
    assert expected != y[voters[:, 0]].tolist()
    distances, rows = model.kneighbors(NEW)
    assert np.array_equal(rows, voters)
    assert distances**2 == pytest.approx(np.sort(squared, axis=1)[:, :3])


def test_ties_go_to_the_nearest():
    shares = vote(np.array([[2, 0, 1], [2, 0, 0], [1, 2, 0]]), 3)
    assert shares.argmax(axis=1).tolist() == [2, 0, 1]
    assert shares[0] == pytest.approx(1 / 3)
    assert nearest(np.array([[1.0, 0, 1, 1]]), 3)[1].tolist() == [[1, 0, 2]]


def test_each_metric_can_be_read_on_its_own():
    model = UM2L(n_metrics=2).fit(X, y)
    scaled = model.get_mahalanobis_matrix() * np.outer(model.scale_, model.scale_)
    assert model.problem_.objective(scaled) == pytest.approx(model.solution_.objective)
    assert model.solution_.status == "stationary"
    assert model.certificate_ is None
    assert model.transform(NEW) == pytest.approx(np.hstack(model.transform_per_metric(NEW)))
    pairs = np.stack([NEW, X], axis=1)
    each = np.sqrt(np.diagonal(squared_distances(model), axis1=1, axis2=2)).T
    assert model.pair_distance_per_metric(pairs) == pytest.approx(each)
    assert model.pair_distance(pairs) == pytest.approx(each.min(axis=1))
    assert np.array_equal(model.explain_pairs(pairs), each.argmin(axis=1))
    assert UM2L(n_metrics=2, n_components=1).fit_transform(X, y).shape == (45, 2)


def test_both_solvers_reach_the_same_optimum():
    fast, exact = (UM2L(kappa="rgs", solver=s, tol=1e-6).fit(X, y) for s in ("fast", "exact"))
    assert fast.solution_.objective == pytest.approx(exact.solution_.objective, rel=2e-6)
    assert exact.certificate_.within(1e-6)


def test_constraints_may_be_given():
    Z = X / X.std(axis=0)
    triplets = um.make_triplets(Z, y)
    for given in ({"triplets": triplets}, {"links": y[:, None] == y}):
        model = UM2L(n_metrics=1).fit(X, **given)
        assert np.array_equal(model.problem_.triplets, triplets)
    with pytest.raises(um.InputError, match="without labels"):
        model.score(X, y)
    with pytest.raises(um.InputError, match="needs y"):
        UM2L(kappa="class").fit(X, triplets=triplets)
