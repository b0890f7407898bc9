"""With far more columns than rows, nothing of size d × d is formed unless it is asked for."""

import pickle
import tracemalloc

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx._base.solution import FactoredSolution
from um2l_cvx.problems.twin import Twin
from um2l_cvx.solvers.presolve import reductions


def table(n, d):
    rng, y = np.random.default_rng(0), np.arange(n) % 3
    return rng.normal(size=(n, d)) + 0.3 * rng.normal(size=(3, d))[y] + 5, y


X, Y = table(12, 16)
T = um.make_triplets(X, Y, n_neighbors=2, n_impostors=3)
PROBLEMS = {
    "lmnn": lambda: um.LMNNProblem.from_labels(X, Y, n_neighbors=2),
    "lmnn frobenius": lambda: um.LMNNProblem(X, T, penalty="frobenius", lam=300),
    "trace": lambda: um.UM2LProblem(X, T, penalty="trace", lam=0.1),
    "identity": lambda: um.UM2LProblem(X, T, penalty="identity", lam=0.1, margin=50),
    "unit trace": lambda: um.UM2LProblem(X, T, penalty="unit_trace", margin=50),
    "acs": lambda: um.UM2LProblem(X, T, penalty="frobenius", lam=0.1, n_metrics=2, kappa="acs"),
}


@pytest.fixture
def all_are_wide(monkeypatch):
    monkeypatch.setattr(reductions, "WIDE", 0)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_bounds_enclose_the_exact_ones(name, all_are_wide):
    problem = PROBLEMS[name]()
    solution = um.solve(problem)
    assert (type(solution), solution.status) == (FactoredSolution, "optimal")
    proof = um.prove(problem, solution)
    assert solution.certificate.lower <= proof.upper
    assert proof.lower <= solution.certificate.upper
    assert problem.objective(solution.x) == pytest.approx(solution.objective, rel=1e-9, abs=1e-9)


def test_axes_that_miss_a_direction_give_no_certificate(all_are_wide, monkeypatch):
    problem = PROBLEMS["trace"]()
    truth = um.solve(problem, "exact").certificate
    axes = reductions.data_axes(problem.margins.points, spare=False)[:, 1:]
    twin = Twin.of(problem.margins.points, axes, spare=False)
    smaller = problem.replace(X=twin.rows)
    found = um.solve(smaller)
    assert found.certificate.lower > 1.01 * truth.upper
    assert twin.lift(problem, smaller, found.x, found.certificate)[1].lower <= truth.upper


@pytest.mark.parametrize(
    "model",
    [
        um.LMNN(),
        um.UM2L(n_metrics=2),
        um.UM2LClassifier(),
        um.UM2L(penalty="identity", n_metrics=1),
    ],
    ids=repr,
)
def test_an_estimator_uses_the_metric_that_it_solved_for(model, all_are_wide):
    model.fit(X, Y)
    scale = getattr(model, "scale_", np.ones(16))
    solved = model.solution_.x / np.outer(scale, scale)
    L = model.components_
    assert L.shape[-2:] == (16, 16)
    np.testing.assert_allclose(np.swapaxes(L, -1, -2) @ L, solved, atol=1e-10)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), solved, atol=1e-10)
    np.testing.assert_allclose(model.transform(X), X @ L.reshape(-1, 16).T, atol=1e-10)


def test_no_square_matrix_is_formed(tmp_path):
    X, y = table(15, 3000)
    um.save(um.LMNN().fit(X[:, :5], y), tmp_path / "model.um2l")  # imports what is needed
    tracemalloc.start()
    try:
        problem = um.UM2LProblem(X, um.make_triplets(X, y), penalty="trace")
        assert all(each.converged for each in um.solve_path(problem, lam=[10, 3, 1], tol=1e-3))
        for model in um.LMNN(warm_start=True), um.UM2LClassifier(warm_start=True):
            model.fit(X, y).fit(X, y)
            um.save(model, tmp_path / "model.um2l")
            for copy in um.load(tmp_path / "model.um2l"), pickle.loads(pickle.dumps(model)):
                assert np.array_equal(copy.transform(X), model.transform(X))
                assert copy.solution_.converged
        assert tracemalloc.get_traced_memory()[1] < 8 * 3000**2 / 2
    finally:
        tracemalloc.stop()


def test_the_shares_of_a_subproblem_carry_over_from_the_span(monkeypatch):
    problem = um.UM2LProblem(X, T, n_metrics=2, penalty="frobenius", lam=10)
    by_rows = um.solve(problem, tol=1e-3)
    monkeypatch.setattr("um2l_cvx.solvers.first_order.soft_minimum._MANY_ROWS", 0)
    by_pairs = um.solve(problem, tol=1e-3)
    assert "shares" in by_pairs.history[-1].certificate.multipliers
    assert by_pairs.status == "stationary"
    assert by_pairs.objective == pytest.approx(by_rows.objective, rel=2e-3)
