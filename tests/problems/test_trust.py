"""Inputs on which a certificate once lied. Each is held against exact arithmetic or a twin."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_iris, make_blobs

import um2l_cvx as um
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.points import Images, Points
from um2l_cvx.problems.rounding import proves_psd, split_product

exact = np.vectorize(Fraction, otypes=[object])
unresolved = pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")


def exact_distances(X, M, pairs):
    V = exact(X[pairs[:, 0]]) - exact(X[pairs[:, 1]])
    return (V.dot(exact(M)) * V).sum(axis=1)


def nasty(seed, n=8, d=4):
    """Nearly dependent columns in mixed units with an offset, and a metric that whitens them."""
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(d, d)))[0]
    mixing = (
        np.geomspace(1, 10.0 ** -rng.integers(7), d)[:, None]
        * turn
        * 10.0 ** rng.integers(-4, 5, d)
    )
    L = np.linalg.inv(mixing)[:, rng.integers(2) :]
    X = (rng.normal(size=(n, d)) + 10.0 ** rng.integers(5)) @ mixing
    return X, L @ L.T, np.transpose(np.triu_indices(n, 1)), rng


@pytest.mark.parametrize("seed", range(12))
def test_every_way_to_measure_encloses_the_exact_distances(seed):
    X, M, pairs, _ = nasty(seed)
    points, metric = Points(X, np.arange(len(X))), Metric.of(M)
    beside = exact(metric.L).dot(exact(metric.L).T)
    ways = [
        points.measure_differences([metric], pairs),
        points._measure_by_products([metric], pairs),
        Images(points, metric).measure(pairs),
    ]
    for low, high in ways:
        for truth in exact_distances(X, M, pairs), exact_distances(X, beside, pairs):
            assert (exact(low).ravel() <= truth).all()
            assert (truth <= exact(high).ravel()).all()


@pytest.mark.parametrize("way", ["plain", "sharp", "laplacian"])
@pytest.mark.parametrize("seed", range(8))
def test_a_scatter_is_within_its_allowance(seed, way, monkeypatch):
    X, M, pairs, rng = nasty(seed)
    points = Points(X, np.arange(len(X)))
    scatter = partial(points.scatter, sharp=way == "sharp")
    if way == "laplacian":
        pairs = rng.integers(len(X), size=(4 * len(X), 2))
        monkeypatch.setattr("um2l_cvx.problems.points._MANY_PAIRS", 0)
        monkeypatch.delattr(Points, "scatter")
        scatter = partial(points.quick_scatter, spare=lambda S: np.inf)
    weights = rng.normal(size=len(pairs)) * 10.0 ** rng.integers(-6, 6, len(pairs))
    for basis in None, Metric.of(M).L:
        S, allowance = scatter(pairs, weights, basis)
        V = exact(X[pairs[:, 0]]) - exact(X[pairs[:, 1]])
        V = V if basis is None else V.dot(exact(basis))
        error = ((V.T * exact(weights)).dot(V) - exact(S)).astype(float)
        assert 0 < np.linalg.norm(error / np.sqrt(np.outer(allowance, allowance)), 2) < 1


def test_a_split_product_gains_five_digits():
    A, B = np.random.default_rng(0).normal(size=(2, 9, 9))
    head, tail, slip = split_product(A, B)
    error = np.abs((exact(A).dot(exact(B)) - exact(head) - exact(tail)).astype(float))
    assert (error <= slip * np.outer(np.abs(A).max(axis=1), np.abs(B).max(axis=0))).all()
    assert slip < 1e-20


def test_a_matrix_that_is_indefinite_by_a_hair_is_not_proved():
    for seed in range(200):
        A = np.outer(*[np.random.default_rng(seed).normal(size=2)] * 2)
        assert not proves_psd(A)  # plain Cholesky passes about half of these
    assert proves_psd(np.diag([1e-40, 0, 1e40]))
    assert not proves_psd(np.full((2, 2), np.nan))


def test_separated_classes_are_judged_relative_to_their_small_optimum():
    problem = um.LMNNProblem.from_labels(
        *make_blobs(1500, 4, centers=2, cluster_std=0.05, random_state=0)
    )
    best = um.solve(problem)
    assert best.objective == pytest.approx(0.00914417, rel=2e-6)
    assert um.verify(problem, 1.05 * best.x, tol=1e-3).status == "suboptimal"


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_a_tiny_optimum_that_cannot_be_zero_gets_no_absolute_tolerance(solver):
    solution = um.solve(um.LMNNProblem([[0], [1], [3]], [[0, 1, 2]], mu=1e-10), solver)
    assert not solution.certificate.zero
    assert solution.certificate.lower == pytest.approx(1e-10, rel=2e-6)


def test_an_optimum_of_zero_says_so():
    problem = um.LMNNProblem.from_labels(*blobs(0, n=12, d=40))
    solution = um.solve(problem, tol=0.1)
    assert solution.certificate.zero
    assert solution.objective <= 1e-8
    assert "zero to within 1e-08" in " ".join(solution.notes)
    assert str(um.verify(problem, solution.x)).startswith("optimal: zero to within 1e-08")
    assert "which is zero" in str(um.verify(problem, np.eye(40)))


@unresolved
@pytest.mark.parametrize("offset", [0, 1_700_000_000])
@pytest.mark.parametrize("size", [10**2, 10**8, 10**13])
def test_a_fee_of_one_cent_is_no_rounding_noise(size, offset):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    net = rng.integers(0, size, 40)
    X = np.c_[rng.integers(0, 300, 40) + offset, net, net + y]  # v = (0, -1, 1) scores exactly 0
    assert um.solve(um.LMNNProblem.from_labels(X, y)).certificate.lower == 0
    pairs = np.transpose(np.triu_indices(40, 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    try:
        assert um.MMCProblem(X, pairs[same], pairs[~same]).dual_bound({}) == np.inf
    except um.UnboundedError:
        assert size < 10**13


@pytest.mark.parametrize("fill", [1e10, 1e15, 1e20])
def test_a_row_that_nothing_uses_changes_nothing(fill):
    X, y = blobs(0)
    triplets = um.make_triplets(X, y)
    padded = np.r_[X, [[fill] * 4]]
    for model in um.LMNNProblem, um.UM2LProblem:
        plain, other = (um.solve(model(rows, triplets)) for rows in (X, padded))
        np.testing.assert_array_equal(plain.x, other.x)
        assert plain.certificate.lower == other.certificate.lower


@pytest.mark.parametrize("code", [1e6, 1e12, 1e15, 1e20])
def test_a_code_for_missing_values_leaves_the_optimum_alone(code):
    X, y = load_iris(return_X_y=True)
    X[4::5, 2] = code
    bounds = um.solve(um.LMNNProblem.from_labels(X, y)).certificate
    assert bounds.lower <= 283.141821 <= bounds.upper


def test_an_exact_offset_does_not_turn_a_column_into_noise():
    X, y = blobs(0)
    X = np.round(4 * X)
    triplets = um.make_triplets(X, y)
    plain, moved = (um.solve(um.LMNNProblem(rows, triplets)) for rows in (X, X + 2.0**51))
    assert moved.objective == pytest.approx(plain.objective, rel=2e-6)
    assert moved.notes == ()


def test_a_column_that_is_left_out_is_named():
    X, y = blobs(0)
    triplets, optimum = um.make_triplets(X, y), None
    for rows in X, np.c_[X, 1.8 * X[:, 0] + 32]:
        solution = um.solve(um.LMNNProblem((rows - rows.mean(0)) / rows.std(0), triplets))
        optimum = optimum or solution.objective
    assert solution.objective == pytest.approx(optimum, rel=2e-6)
    assert any(f"rounding noise tells column {j}" in solution.notes[0] for j in (0, 4))


@pytest.mark.parametrize("noise", [1e-6, 1e-8, 1e-11])
def test_columns_that_cannot_be_resolved_are_named_and_given_up_on(noise):
    X, y = blobs(0)
    triplets = um.make_triplets(X, y)
    extra = X[:, 0] + X[:, 2] + noise * np.random.default_rng(0).normal(size=30)
    with pytest.warns(um.ConvergenceWarning, match="columns 0, 2 and 4 are nearly dependent"):
        solution = um.solve(um.LMNNProblem(np.c_[X, extra], triplets))
    assert solution.status == "inaccurate"
    assert solution.n_iter < 1000
    assert solution.objective <= 1.01 * um.solve(um.LMNNProblem(X, triplets)).objective


@unresolved
@pytest.mark.parametrize("seed", range(4))
def test_mmc_on_single_precision_keeps_its_budget_and_its_score(seed):
    X, y = blobs(seed)
    X = np.c_[X, X.mean(axis=1)].astype(np.float32).astype(float)
    pairs = np.transpose(np.triu_indices(30, 1))[::5]
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    problem = um.MMCProblem(X, pairs[same], pairs[~same], form="squared")
    solution = um.solve(problem, tol=1e-2)
    assert exact_distances(X, solution.x, problem.similar).sum() <= 1 + 1e-10
    assert exact_distances(X, solution.x, problem.dissimilar).sum() >= solution.certificate.lower
    assert problem.infeasibility(solution.x) <= 1e-6
