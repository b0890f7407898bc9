import warnings

import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import um2l_cvx as um
from um2l_cvx.estimators import UM2LClassifier
from um2l_cvx.estimators._labels import read_labels
from um2l_cvx.estimators.metric import um2l_classifier as remining
from um2l_cvx.estimators.metric.supervision import Supervision

X, y = blobs(2, n=45)
DATA = Supervision(X, np.arange(45), 45, read_labels(y, 45))


def test_the_defaults_see_through_noisy_columns():
    features, labels = load_iris(return_X_y=True)
    Z = np.c_[features / features.std(axis=0), np.random.default_rng(0).normal(size=(150, 6))]
    learned, plain = (
        model.fit(Z[::2], labels[::2]).score(Z[1::2], labels[1::2])
        for model in (UM2LClassifier(), KNeighborsClassifier(3))
    )
    assert learned > plain + 0.05


@pytest.mark.parametrize("penalty", ["frobenius", "trace", "l21"])
def test_the_automatic_lam_ignores_the_common_unit_and_k(penalty):
    options = {"kappa": "rgs", "penalty": penalty, "standardize": False, "tol": 1e-6}
    options["remine"] = False
    first, *others = (
        UM2LClassifier(n_metrics=K, **options).fit(unit * X, y).solution_.objective
        for K, unit in [(1, 1), (1, 64), (4, 1)]
    )
    assert others == pytest.approx([first, first], rel=1e-5)


def test_given_numbers_are_used_as_they_are():
    problem = UM2LClassifier(kappa="rgs", lam=0.25, n_neighbors=2, remine=False).fit(X, y).problem_
    assert problem.lam == 0.25
    assert np.array_equal(problem.triplets, um.make_triplets(problem.X, y, n_neighbors=2))


def test_mining_again_replaces_only_our_own_triplets():
    first = UM2LClassifier(remine=False).fit(X, y).problem_
    again = UM2LClassifier().fit(X, y).problem_
    assert (again.lam, again.triplets.shape) == (first.lam, first.triplets.shape)
    assert not np.array_equal(again.triplets, first.triplets)
    given = first.triplets[::7]
    assert np.array_equal(UM2LClassifier().fit(X, y, triplets=given).problem_.triplets, given)


@pytest.mark.parametrize("kappa", ["ads", um.ClassKappa(y)])
def test_mining_again_measures_as_the_vote_does(kappa):
    L = np.random.default_rng(0).normal(size=(3, 4, 4))
    squared = (np.einsum("ijd,kde->kije", X[:, None] - X, L) ** 2).sum(axis=-1)
    squared = squared.min(axis=0) if kappa == "ads" else squared[y, :, np.arange(45)].T
    expected = [
        [i, near, far]
        for i, order in enumerate(np.argsort(squared, axis=1)[:, 1:])
        for near in order[y[order] == y[i]][:2]
        for far in order[y[order] != y[i]][:3]
    ]
    problem = um.UM2LProblem(X, [[0, 3, 1]], n_metrics=3, kappa=kappa)
    assert remining.mine_again(DATA, problem, L @ L.swapaxes(1, 2), 2, 3).rows.tolist() == expected


@pytest.mark.parametrize("n_impostors", [4, None])
def test_zero_metrics_leave_the_euclidean_triplets(n_impostors):
    triplets = um.make_triplets(X, y, n_impostors=n_impostors)
    problem = um.UM2LProblem(X, triplets)
    again = remining.mine_again(DATA, problem, np.zeros(problem.shape), 3, n_impostors or 200).rows
    assert sorted(again.tolist()) == sorted(triplets.tolist())


def test_a_warm_start_continues_the_same_problem():
    model = UM2LClassifier(warm_start=True).fit(X, y)
    cold = model.solution_
    warm = model.fit(X, y).solution_
    assert warm.history[0].objective == pytest.approx(cold.objective, rel=1e-3)
    assert warm.n_iter < cold.n_iter


def test_larger_sets_get_fewer_targets():
    assert len(UM2LClassifier(kappa="rgs").fit(X, y).problem_.triplets) == 45 * 10 * 10
    assert [remining.target_count(n) for n in (500, 1000, 1251, 10**6)] == [10, 5, 3, 3]


def test_ads_starts_by_class_when_it_has_a_metric_for_each():
    def solutions(**options):
        return [UM2LClassifier(random_state=s, **options).fit(X, y).solution_ for s in (0, 1)]

    first, second = solutions()
    assert first.status == "stationary"
    assert np.array_equal(first.x, second.x)
    for options in ({"init": "anneal"}, {"n_metrics": 2}):
        first, second = solutions(**options)
        assert not np.array_equal(first.x, second.x)


def test_only_numbers_that_the_caller_chose_are_warned_about():
    line, labels = np.r_[0:4, 20:24, 40:44][:, None] / 1.0, np.repeat([0, 1, 2], 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = UM2LClassifier().fit(line, labels)
    assert model.score(line, labels) == 1
    assert "are tied" in model.solution_.notes[-1]
    with pytest.warns(um.ConvergenceWarning, match="are tied"):
        UM2LClassifier(n_metrics=3).fit(line, labels)
    with pytest.warns(um.DataWarning, match="Too few rows"):
        UM2LClassifier(n_neighbors=10).fit(line, labels)


def test_equal_rows_and_a_class_of_one_are_fitted():
    assert UM2LClassifier().pose(np.ones((8, 2)), [0, 1] * 4).lam > 0
    with pytest.warns(um.DataWarning, match="class 3"):
        model = UM2LClassifier().fit(np.r_[X, X[:1] + 50], np.r_[y, 3])
    assert model.score(X, y) > 0.8


def test_a_limit_still_warns():
    with pytest.warns(um.ConvergenceWarning, match="time_limit"):
        model = UM2LClassifier(max_time=0).fit(X, y)
    assert model.max_time == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("lam", "best"), ("n_neighbors", "all"), ("init", "class"), ("max_time", "1")],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(um.InputError, match=name):
        UM2LClassifier(**{name: value}).fit(X, y)
