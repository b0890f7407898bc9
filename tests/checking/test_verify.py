import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import X8, Y8, blobs, reference_case
from sklearn.datasets import load_wine
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import um2l_cvx as um
from um2l_cvx.checking import _verify

MODELS = [
    "lmnn_raw",
    "lmnn_constant_and_repeated",
    "mmc_sqrt_raw",
    "mmc_squared_raw",
    "itml",
    "gnmds_triplets",
    "gmkl_classification_l1",
    "gmkl_regression_l2",
    "um2l_rgs",
    "um2l_ads_near_fixed",
]


@pytest.fixture(scope="module")
def lmnn():
    problem = um.LMNNProblem.from_labels(X8, Y8)
    return problem, um.solve(problem, tol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_accepts_our_answer_and_beats_a_slightly_wrong_one(name):
    problem, optimum = reference_case(name)
    x = um.solve(problem).x
    right = um.verify(problem, x)
    assert right.status == "optimal"
    assert right.better is None
    assert problem.certify(right.x, right.certificate.multipliers).relative_gap <= 1e-6

    wrong = um.verify(problem, 0.98 * x)
    assert wrong.status == "suboptimal"
    assert not wrong
    least, most = wrong.improvement
    assert abs(wrong.objective - problem.objective(wrong.better)) == pytest.approx(least)
    assert least - 1e-7 * optimum <= abs(wrong.objective - optimum) <= most + 1e-7 * optimum
    assert wrong.certificate.within(1e-6)


@pytest.mark.parametrize(("excess", "status"), [(0.95e-6, "optimal"), (1.05e-6, "suboptimal")])
def test_the_verdict_is_sharp_at_the_tolerance(lmnn, excess, status):
    problem, best = lmnn
    slope = (problem.objective(best.x + 1e-5 * np.eye(2)) / best.objective - 1) / 1e-5
    assert um.verify(problem, best.x + excess / slope * np.eye(2)).status == status


def test_metric_learn_is_three_times_above_the_optimum_on_raw_wine():
    stored = json.loads(Path(__file__).with_name("metric_learn_wine.json").read_text())
    fitted = SimpleNamespace(components_=np.array(stored["components"]))
    verdict = um.verify(um.LMNNProblem.from_labels(*load_wine(return_X_y=True)), fitted)
    assert verdict.status == "suboptimal"
    assert verdict.certificate.lower == pytest.approx(258.3718, rel=1e-6)
    assert verdict.excess == pytest.approx((3.04, 3.04), abs=0.01)
    assert "304% worse" in str(verdict)
    assert "304% worse" in verdict._repr_html_()


def with_negative_eigenvalue(M, size):
    values, vectors = np.linalg.eigh(M)
    return M - (values[0] + size * values[-1]) * np.outer(vectors[:, 0], vectors[:, 0])


def test_a_rounding_sized_eigenvalue_is_repaired_and_reported(lmnn):
    problem, best = lmnn
    verdict = um.verify(problem, with_negative_eigenvalue(best.x, 1e-9))
    assert verdict.status == "optimal"
    assert 1e-10 < verdict.infeasibility < 1e-8
    assert 0 < verdict.repair_shift < 1e-8
    assert "repaired" in str(verdict)


def test_the_same_eigenvalue_is_infeasible_on_badly_scaled_data():
    problem = um.LMNNProblem.from_labels(X8 * [1e-3, 1e3], Y8)
    verdict = um.verify(problem, with_negative_eigenvalue(um.solve(problem).x, 1e-9))
    assert verdict.status == "infeasible"
    assert np.isnan(verdict.objective)
    assert problem.infeasibility(verdict.x) == 0


def test_a_repair_that_moves_the_objective_is_not_optimal(lmnn):
    problem, best = lmnn
    verdict = um.verify(problem, with_negative_eigenvalue(best.x, 5e-7), tol=1e-8)
    assert verdict.status == "undecided"
    assert verdict.repair_shift > 1e-8

    mmc, _ = reference_case("mmc_squared_raw")
    verdict = um.verify(mmc, um.solve(mmc).x * (1 + 5e-7), tol=1e-7)
    assert verdict.status == "undecided"
    assert verdict.repair_shift == pytest.approx(5e-7, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("lmnn_scaled", lambda x: -x),
        ("lmnn_scaled", lambda x: np.triu(x)),
        ("gnmds_triplets", lambda x: x + 1),
        ("gmkl_classification_l1", lambda x: x - x.max() / 2),
        ("mmc_sqrt_raw", lambda x: 1.001 * x),
    ],
)
def test_infeasible_candidates(name, spoil):
    problem, _ = reference_case(name)
    assert um.verify(problem, spoil(um.solve(problem, tol=1e-3).x)).status == "infeasible"


def test_a_singular_matrix_is_infinitely_bad_for_itml():
    problem, optimum = reference_case("itml")
    verdict = um.verify(problem, np.zeros(problem.shape))
    assert verdict.status == "suboptimal"
    assert problem.objective(verdict.better) == pytest.approx(optimum, rel=1e-6)
    assert "infinitely worse" in str(verdict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one candidate"),
        ({"x": np.eye(2), "components": np.eye(2)}, "one candidate"),
        ({"x": np.eye(3)}, r"needs shape \(2, 2\)"),
        ({"x": np.ones((1, 2))}, "components=L"),
        ({"x": [[1, np.nan], [0, 1]]}, "row 0, column 1"),
        ({"x": 1e200 * np.eye(2)}, "diverged"),
        ({"components": np.ones((2, 1))}, "transpose"),
        ({"components": np.ones((3, 2, 2))}, "3 factors"),
        ({"x": NeighborhoodComponentsAnalysis()}, "Fit it first"),
        ({"x": np.eye(2), "rescale": True}, "MMC"),
        ({"x": np.eye(2), "tol": 0}, "tol"),
    ],
)
def test_bad_input(lmnn, arguments, message):
    with pytest.raises(um.InputError, match=message):
        um.verify(lmnn[0], **arguments)


def test_factors_and_estimators(lmnn):
    problem, best = lmnn
    values, vectors = np.linalg.eigh(best.x)
    assert um.verify(problem, components=(vectors * np.sqrt(np.abs(values))).T)
    assert um.verify(problem, SimpleNamespace(get_mahalanobis_matrix=lambda: best.x))
    nca = NeighborhoodComponentsAnalysis(n_components=1).fit(X8, Y8)
    expected = problem.objective(nca.components_.T @ nca.components_)
    assert um.verify(problem, nca).objective == pytest.approx(expected)

    several, _ = reference_case("um2l_acs")
    factors = [np.eye(8)[:2], np.eye(8)[3:]]
    expected = several.objective([L.T @ L for L in factors])
    assert um.verify(several, components=factors).objective == pytest.approx(expected)


def test_our_own_estimators(lmnn):
    fitted = um.LMNN(penalty=None, standardize=False).fit(X8, Y8)
    assert um.verify(fitted.problem_, fitted).status == "optimal"
    assert um.verify(lmnn[0], fitted).status == "optimal"
    machine = um.GMKLClassifier().fit(X8, Y8)
    assert um.verify(machine.problem_, SimpleNamespace(weights_=machine.weights_))


def test_an_embedding_is_centred():
    problem, _ = reference_case("gnmds_triplets")
    embedding = problem.embedding(um.solve(problem).x) + 5
    assert um.verify(problem, SimpleNamespace(embedding_=embedding)).status == "optimal"


@pytest.mark.parametrize(("factor", "status"), [(40, "infeasible"), (1e-9, "suboptimal")])
def test_mmc_is_rescaled_only_on_request(factor, status):
    problem, _ = reference_case("mmc_sqrt_raw")
    x = factor * um.solve(problem).x
    verdict = um.verify(problem, x)
    assert verdict.status == status
    assert "rescale=True" in str(verdict)
    assert um.verify(problem, x, rescale=True).status == "optimal"
    assert um.verify(problem, 0 * x, rescale=True).status == "suboptimal"


def test_no_solver_is_believed(lmnn, monkeypatch):
    problem, best = lmnn
    x = 2 * best.x
    value = problem.objective(x)
    lie = replace(best, x=x, objective=value, certificate=um.Certificate(value, value, value))
    assert um.verify(problem, lie).status == "suboptimal"
    monkeypatch.setattr(_verify, "solve_quietly", lambda *arguments: lie)
    assert um.verify(problem, x).status == "undecided"


def test_without_time_it_is_undecided(lmnn):
    problem, best = lmnn
    verdict = um.verify(problem, best.x, max_time=0)
    assert verdict.status == "undecided"
    assert "max_time" in str(verdict)
    assert um.verify(problem, best, max_time=0).status == "optimal"  # it brings its multipliers


@pytest.mark.parametrize(("kappa", "penalty"), [("ads", "trace"), ("ovs", "identity")])
def test_non_convex_um2l(kappa, penalty):
    X, y = blobs(0, n=18, d=3)
    triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
    problem = um.UM2LProblem(X, triplets, n_metrics=2, kappa=kappa, penalty=penalty, lam=1e-2)
    x = um.solve(problem).x
    verdict = um.verify(problem, x)
    assert verdict.status == "stationary"
    assert verdict.certificate is None
    wrong = um.verify(problem, 1.5 * x)
    assert wrong.status == "suboptimal"
    assert problem.objective(wrong.better) < wrong.objective


def test_tied_metrics_are_beaten_or_undecided():
    problem, _ = reference_case("global_um2l_ads")
    single = um.UM2LProblem(problem.X, problem.triplets, penalty="trace", lam=2 * problem.lam)
    equal = np.repeat(um.solve(single).x, 2, axis=0)
    assert um.verify(problem, equal).status == "suboptimal"

    heavy = um.UM2LProblem(problem.X, problem.triplets, n_metrics=2, penalty="trace", lam=1e3)
    verdict = um.verify(heavy, np.zeros(heavy.shape))
    assert verdict.status == "undecided"
    assert "tied" in str(verdict)


def test_product_kernel():
    X, y = blobs(1, n=24, d=3, classes=2)
    problem = um.ProductGMKLProblem(um.feature_distances(X), y, C=5.0, lam=0.5)
    w = um.solve(problem).x
    assert um.verify(problem, w).status == "stationary"
    wrong = um.verify(problem, w + 0.2)
    assert wrong.status == "suboptimal"
    assert problem.objective(wrong.better) < wrong.objective


def test_notes_stay_text_in_a_notebook(lmnn):
    verdict = replace(um.verify(*lmnn), notes=("<b>",))
    assert "&lt;b&gt;" in verdict._repr_html_()
