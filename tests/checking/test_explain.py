import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import scale

import um2l_cvx as um
from um2l_cvx.testing.batteries import battery


def easy(model, **options):
    return battery(model, options, 0, ["easy"])["easy"]


def distances(X, M, i, j):
    return np.einsum("ti,...ij,tj->...t", X[i] - X[j], M, X[i] - X[j])


@pytest.mark.parametrize(
    ("model", "options", "names"),
    [
        ("lmnn", {"penalty": "identity"}, "mu margin lam"),
        ("lmnn", {"listed": True, "loss": "logistic", "weights": "random"}, "mu margin lam"),
        ("um2l", {"loss": "hinge", "lam": 0.05}, "lam margin"),
        ("um2l", {"n_metrics": 2, "kappa": "rgs", "penalty": "frobenius"}, "lam margin"),
        ("pairs", {"loss": "hinge"}, "lam margin"),
        ("pairs", {"threshold": 3.0}, "lam margin threshold"),
        ("gnmds", {"lam": 2.0}, "lam margin"),
        ("plml", {}, "lam pull"),
        ("scml", {}, "lam"),
        ("bilinear", {}, "lam"),
        ("itml", {}, "gamma"),
        ("lsml", {}, "lam"),
        ("sdml", {}, "eta lam"),
    ],
)
def test_derivatives_agree_with_finite_differences(model, options, names):
    problem = easy(model, **options)
    solution = um.solve(problem)
    derivatives = um.explain(problem, solution).derivatives
    assert derivatives.keys() == set(names.split())
    for name, found in derivatives.items():
        value = getattr(problem, name)
        low, high = (
            um.solve(problem.replace(**{name: value * share}), tol=1e-8, init=solution).objective
            for share in (0.999, 1.001)
        )
        unit = abs(solution.objective / value)
        assert found == pytest.approx((high - low) / (0.002 * value), rel=2e-3, abs=2e-5 * unit)


def test_a_local_optimum_is_explained_under_its_assignments():
    problem = easy("um2l", n_metrics=2, lam=0.02)
    solution = um.solve(problem)
    report, X = um.explain(problem, solution), problem.X
    i, j, k = report.support[["anchor", "near", "far"]].to_numpy().T
    near, far = (distances(X, solution.x, i, other).min(axis=0) for other in (j, k))
    assert report.support.shortfall.to_numpy() == pytest.approx(1 + near - far, abs=0.02)
    assert report.support.slope.to_numpy() == pytest.approx((1 + near - far).clip(0, 1), abs=0.02)
    norms = np.linalg.norm(solution.x, axis=2).sum()
    assert report.derivatives["lam"] == pytest.approx(norms, rel=5e-3)


def test_the_support_alone_holds_the_optimum():
    X, y = blobs(0)
    problem = um.LMNNProblem.from_labels(X, y)
    solution = um.solve(problem, tol=1e-8)
    report = um.explain(problem, solution.x)
    rows = report.support[["anchor", "near", "far"]].to_numpy()
    slope, shortfall = report.support[["slope", "shortfall"]].to_numpy().T
    near, far = (distances(X, solution.x, rows[:, 0], rows[:, k]) for k in (1, 2))
    assert shortfall == pytest.approx(1 + near - far, abs=1e-3)
    assert shortfall.min() > -1e-3
    assert slope[shortfall > 1e-3] == pytest.approx(1, abs=1e-3)
    assert report.row_scores == pytest.approx(np.bincount(rows[:, 0], slope, len(X)))
    every = um.make_triplets(X, y, n_impostors=None)
    kept = (every[:, None] == rows).all(axis=2).any(axis=1)
    assert kept.sum() == len(rows) < len(every) / 2
    alone = um.solve(um.LMNNProblem(X, every, weights=kept))
    assert alone.objective == pytest.approx(solution.objective, rel=1e-5)


def test_pairs_count_for_both_rows():
    problem = easy("pairs", loss="hinge", weights="random")
    solution = um.solve(problem, tol=1e-8)
    report = um.explain(problem, solution)
    i, j = report.support[["first", "second"]].to_numpy().T
    at = [problem.pairs.tolist().index(pair) for pair in np.c_[i, j].tolist()]
    beyond = distances(problem.X, solution.x, i, j) - problem.best_threshold(solution.x)
    shortfall = 1 + problem.signs[at] * beyond
    assert report.support.shortfall.to_numpy() == pytest.approx(shortfall, abs=1e-3)
    inside = shortfall > 1e-2
    assert report.support.slope[inside].to_numpy() == pytest.approx(problem.weights[at][inside])
    assert report.row_scores.sum() == pytest.approx(2 * report.support.slope.sum())


def test_the_closest_pairs_hold_dml_eig():
    problem = easy("dml_eig")
    solution = um.solve(problem)
    support = um.explain(problem, solution).support
    found = distances(problem.X, solution.x, support["first"], support["second"])
    assert found == pytest.approx(solution.objective, rel=1e-3)
    assert support.slope.sum() == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("load", [load_wine, load_iris])
def test_flipped_labels_come_first(load):
    X, y = load(return_X_y=True)
    rng = np.random.default_rng(0)
    flipped = rng.choice(len(y), 10, replace=False)
    y[flipped] = (y[flipped] + rng.integers(1, 3, size=10)) % 3
    problem = um.LMNNProblem.from_labels(scale(X), y)
    first = np.argsort(-um.explain(problem, um.solve(problem)).row_scores)[:15]
    assert np.isin(flipped, first).sum() >= 8


def test_no_support_at_an_optimum_of_zero():
    report = um.explain(battery("lmnn", {}, 0, ["zero optimum"])["zero optimum"])
    assert report.support.empty
    assert not report.row_scores.any()


def test_what_cannot_be_explained():
    with pytest.raises(um.InputError, match="with comparisons"):
        um.explain(easy("gmkl"))
    with pytest.raises(um.InputError, match="rank=None"):
        um.explain(easy("lmnn", rank=1), np.eye(4))
