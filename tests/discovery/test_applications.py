"""Circles, feature patterns, views and missing labels, on data whose answers are planted."""

import numpy as np
import pandas as pd
import pytest
from helpers import X8, Y8
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans

import um2l_cvx as um
from um2l_cvx import discovery
from um2l_cvx.discovery import balanced_error_rate
from um2l_cvx.discovery._links import grow_circles
from validation.paper._synthetic import link_views, made_up_ego, mixed_views


def test_error_rates_of_a_worked_example():
    true, found = [[1, 1, 1, 1, 0, 0, 0, 0, 0, 0]], [[0, 1, 1, 1, 1, 1, 0, 0, 0, 0]]
    assert balanced_error_rate(true, found) == pytest.approx((1 / 4 + 2 / 6) / 2)
    assert balanced_error_rate(true, found, form="paper") == pytest.approx((1 / 4 + 2 / 5) / 2)


@pytest.mark.parametrize(("form", "of_nothing"), [("usual", 0.5), ("paper", 1.0)])
def test_groups_are_matched_one_to_one(form, of_nothing):
    true = np.repeat(np.eye(3), 2, axis=1)
    assert balanced_error_rate(true, [*true[::-1], np.ones(6)], form=form) == 0
    assert balanced_error_rate(true, true[:2], form=form) == pytest.approx(of_nothing / 3)
    assert balanced_error_rate(true, true[[0, 0, 0]], form=form) >= 0.5


def test_the_papers_error_rate_prefers_everyone_in_every_circle_to_a_real_guess():
    rng = np.random.default_rng(0)
    true = rng.random((6, 2000)) < 0.1
    everyone = np.ones_like(true)
    guess = rng.random(true.shape) < np.where(true, 0.5, 0.1)  # five times better than chance
    trivial = balanced_error_rate(true, everyone, form="paper")
    assert trivial == pytest.approx((1 - true.mean()) / 2)
    assert trivial < balanced_error_rate(true, guess, form="paper") - 0.1
    assert balanced_error_rate(true, everyone) == 0.5
    assert balanced_error_rate(true, guess) == pytest.approx(0.3, abs=0.02)


@pytest.fixture(scope="module")
def ego():
    X, links, true = made_up_ego(20)
    return X, links, true, discovery.find_circles(X, links, 4, tol=1e-2)


def test_circles_overlap_and_beat_both_baselines(ego):
    X, _, true, found = ego
    clusters = KMeans(4, n_init=10, random_state=0).fit_predict(X) == np.arange(4)[:, None]
    assert balanced_error_rate(true, found.members) < min(balanced_error_rate(true, clusters), 0.2)
    assert found.members.sum(axis=0).max() > 1
    assert found.members.sum(axis=0).min() == 0


def test_the_threshold_tells_links_from_other_pairs(ego):
    X, links, _, found = ego
    i, j = np.triu_indices(len(X), 1)
    V = X[i] - X[j]
    close = np.einsum("pi,kij,pj->kp", V, found.metrics, V).min(axis=0) <= found.threshold
    assert close[links[i, j]].mean() > close[~links[i, j]].mean() + 0.3


def test_an_ego_means_absolute_differences():
    X, links, _ = made_up_ego(0, n=40, n_circles=1)
    X = X + np.random.default_rng(0).normal(size=X.shape) / 10
    given = discovery.find_circles(pd.DataFrame(X), np.argwhere(links), 1, ego=X[0])
    direct = discovery.find_circles(np.abs(X - X[0]), sparse.csr_array(links), 1)
    np.testing.assert_array_equal(given.metrics, direct.metrics)


def test_like_cliques_become_separate_circles_and_spare_circles_stay_empty():
    pairs = np.argwhere(np.triu(np.kron(np.eye(2), np.ones((5, 5))), 1))
    members = grow_circles(pairs, np.ones((3, len(pairs)), dtype=bool), 11)
    assert [np.flatnonzero(row).tolist() for row in members] == [[*range(5)], [*range(5, 10)], []]


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
def test_more_circles_than_the_links_support_warns():
    with pytest.warns(um.DataWarning, match="are empty"):
        found = discovery.find_circles(X8, [[0, 1]], 2, tol=1e-2)
    assert found.members.sum() == 2


def test_sampled_triplets_follow_the_links_in_any_form():
    X, links, _ = made_up_ego(0, n=30)
    links[0] = links[:, 0] = True  # linked to all, itself included, so never an anchor
    triplets = discovery.sample_triplets(X, links, n_triplets=500)
    anchor, near, far = triplets.T
    assert len(triplets) == 500
    assert links[anchor, near].all()
    assert not links[anchor, far].any()
    assert ((anchor != near) & (anchor != far)).all()
    for form in (np.argwhere(np.triu(links))[::-1], sparse.coo_array(links)):
        np.testing.assert_array_equal(discovery.sample_triplets(X, form, n_triplets=500), triplets)


def test_feature_patterns_are_recovered_whatever_the_units():
    rng = np.random.default_rng(0)
    X, links, true = link_views(mixed_views(rng, 120, [2, 3, 3]), rng)
    X = np.column_stack([X * 10.0 ** np.arange(-4, 4), rng.normal(size=120), np.full(120, 0.1)])
    found = discovery.find_feature_patterns(X, links, 3)
    assert balanced_error_rate(np.pad(true, ((0, 0), (0, 2))), found.features) == 0
    v = X[0] - X[1]
    z = v / np.r_[X[:, :-1].std(axis=0), 1]
    np.testing.assert_allclose(v @ found.metrics @ v, z @ found.solution.x @ z)


@pytest.mark.filterwarnings("ignore::um2l_cvx._base.errors.TiedMetricsWarning")
@pytest.mark.parametrize(("seed", "n_patterns"), [(0, 4), (1, 5)])
def test_spare_metrics_have_no_active_feature(seed, n_patterns):
    rng = np.random.default_rng(seed)
    X, links, true = link_views(mixed_views(rng, 80, [2, 3]), rng)
    features = discovery.find_feature_patterns(X, links, n_patterns).features
    assert sorted(features[features.any(axis=1)].tolist()) == sorted(true.tolist())


def test_feature_weights_are_the_row_norms_of_any_factor():
    L = np.random.default_rng(0).normal(size=(3, 5, 2))
    weights = discovery.feature_weights(L @ L.transpose(0, 2, 1))
    np.testing.assert_allclose(weights, np.linalg.norm(L, axis=2))


def test_zero_rows_are_judged_within_each_metric():
    M = np.diag([1.0, 0.2, 0.05])
    active = discovery.active_features([M, 1e-3 * M, 1e-12 * M, 0 * M])
    assert active.tolist() == [[True, True, False]] * 2 + [[False] * 3] * 2
    assert discovery.active_features(M, threshold=0.5).tolist() == [[True, False, False]]


def test_a_matrix_a_solution_and_an_estimator_are_all_metrics():
    solution = um.solve(um.LMNNProblem.from_labels(X8, Y8))
    for form in (
        solution,
        solution.x.tolist(),
        um.LMNN(penalty=None, standardize=False).fit(X8, Y8),
    ):
        weights = discovery.feature_weights(form)
        np.testing.assert_allclose(weights**2, [np.diag(solution.x)], atol=0.02)


def test_views_keep_the_metrics_distances_and_ignore_units():
    rng = np.random.default_rng(0)
    X, L, units = rng.normal(size=(20, 4)), rng.normal(size=(4, 2)), np.array([1e-3, 1, 1, 1e3])
    views = discovery.project_views(X, [L @ L.T, np.zeros((4, 4))], n_components=3)
    np.testing.assert_allclose(pdist(views[0]), pdist(X @ L))
    assert np.abs(views[0, :, 2]).max() < 1e-6
    assert not views[1].any()
    M = L @ L.T + np.eye(4)
    rescaled = discovery.project_views(X * units, M / np.outer(units, units))
    np.testing.assert_allclose(rescaled, discovery.project_views(X, M), atol=1e-9)


def test_ads_separates_two_hidden_views():
    rng = np.random.default_rng(1)
    X, links, true = link_views(mixed_views(rng, 100, [2, 2]), rng)
    X = X / X.std(axis=0)
    problem = um.UM2LProblem(X, discovery.sample_triplets(X, links), n_metrics=2, penalty="trace")
    views = discovery.project_views(X, um.solve(problem, tol=1e-3))
    likeness = [[np.corrcoef(pdist(v), pdist(X[:, c]))[0, 1] for c in true] for v in views]
    assert min(np.max(likeness, axis=0)) > 0.9
    assert max(np.min(likeness, axis=0)) < 0.3


def test_a_hidden_label_is_found_under_the_metric_that_sees_it():
    X = [[0, 0], [0, 0.1], [9, 9], [9, 9.1], [0.1, 9], [3, 6], [3, 6.1]]
    y = ["sea", "sea", "sun", "sun", "sea", "tree", "tree"]
    found = discovery.complete_labels(X, y, [np.diag([1, 0]), np.diag([0, 1])], n_neighbors=2)
    assert found.classes.tolist() == ["sea", "sun", "tree"]
    assert (found.suggested[4], found.metric[4, 1]) == ("sun", 1)
    np.testing.assert_allclose(found.distances[4], [0.1, 0.05, 2.9])
    assert discovery.complete_labels(X, y, np.eye(2)).suggested[4] == "tree"


def test_an_item_is_not_its_own_neighbour():
    found = discovery.complete_labels([[0], [1], [3]], ["a", "a", "b"], [[1]])
    np.testing.assert_allclose(found.distances, [[1, 3], [1, 2], [2.5, np.inf]])
    assert found.suggested.tolist() == ["b", "b", "a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: balanced_error_rate([[0, 2]], [[0, 1]]), "row 0, column 1 holds 2"),
        (lambda: balanced_error_rate([[0, 1]], [[0, 1, 1]]), "2 items"),
        (lambda: balanced_error_rate([[0, 0]], [[0, 1]]), "group 0 is empty"),
        (lambda: balanced_error_rate([[0, 1]], [[0, 1]], form="ber"), "'usual', 'paper'"),
        (lambda: discovery.sample_triplets(X8, np.ones((8, 8))), "No triplets"),
        (lambda: discovery.sample_triplets(X8, [[3, 3]]), "No triplets"),
        (lambda: discovery.find_circles(X8, [[0, 8]], 2), "count from 1"),
        (lambda: discovery.find_circles(X8, [[0, 1]], 0), "n_circles"),
        (lambda: discovery.find_circles(X8, [[0, 1]], 1, ego=[1]), "ego has 1"),
        (lambda: discovery.find_circles(X8, [[0, 1]], 1, rounds=3), "Allowed: .*max_iter"),
        (lambda: discovery.find_feature_patterns(X8, [[0, 1]], 1, threshold=1), "threshold"),
        (lambda: discovery.feature_weights(np.ones((2, 3))), "shape is"),
        (lambda: discovery.feature_weights([np.eye(2), -np.eye(2)]), "Metric 1 is indefinite"),
        (lambda: discovery.project_views(X8, np.eye(3)), "2 columns"),
        (lambda: discovery.complete_labels(X8, np.zeros(8), np.eye(2)), "only one label"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(um.InputError, match=message):
        call()


def test_links_between_two_sets_are_compared_with_the_other_set():
    X, links = np.random.default_rng(0).normal(size=(20, 2)), [(i, 10 + i) for i in range(10)]
    anchor, near, far = (discovery.sample_triplets(X, links) < 10).T
    assert (anchor != near).all()
    assert (near == far).all()
