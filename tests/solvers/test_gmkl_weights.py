"""GMKL for many rows, run on few so that the central path can check it."""

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx.solvers.special import gmkl


def problem_of(task="classification", **options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    y = X[:, 0] + X[:, 1] ** 2 - 1 + 0.2 * rng.normal(size=120)
    kernels = [um.linear_kernel(X), *(um.rbf_kernel(X, sigma=s) for s in (0.5, 2)), 0 * X @ X.T]
    return um.GMKLProblem(kernels, y > 0 if task == "classification" else y, task=task, **options)


def as_if_large(monkeypatch):
    monkeypatch.setattr(gmkl, "_MANY_ROWS", 0)
    monkeypatch.setattr("um2l_cvx.problems.models.gmkl._MANY_ROWS", 0)
    monkeypatch.setattr("um2l_cvx.solvers.special.kernel_weights._FIRST_ROWS", 20)
    monkeypatch.setattr("um2l_cvx.solvers.special.kernel_weights._SINGLE_ROWS", 0)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("penalty", ["l1", "l2", "squared_l2"])
def test_steps_on_the_weights_reach_the_paths_optimum(monkeypatch, task, penalty):
    problem = problem_of(task, penalty=penalty, C=3)
    expected = um.solve(problem, tol=1e-8).objective
    as_if_large(monkeypatch)
    monkeypatch.setattr(gmkl, "_follow_path", None)
    found = um.solve(problem)
    assert found.status == "optimal"
    assert found.certificate.lower <= expected == pytest.approx(found.objective, rel=1e-6)
    assert um.solve(problem.replace(lam=1.2), init=found).n_iter < found.n_iter
    beta = problem.svm(found.x, start=found.certificate.multipliers["beta"])[0]
    assert np.allclose(problem.kernel(found.x) @ (beta - problem.svm(found.x)[0]), 0, atol=1e-6)


def test_the_path_takes_over_from_a_stall(monkeypatch):
    as_if_large(monkeypatch)
    monkeypatch.setattr("um2l_cvx.solvers.special.kernel_weights._PATIENCE", 0)
    assert um.solve(problem_of()).status == "optimal"


def test_a_score_that_time_cut_short_is_safe_and_says_so(monkeypatch):
    problem = problem_of()
    as_if_large(monkeypatch)
    with monkeypatch.context() as slow:
        slow.setattr("um2l_cvx._numerics.svm._SECONDS", 1.0)
        with pytest.warns(um.ConvergenceWarning, match="before the SVM was solved in full"):
            found = um.solve(problem, max_time=1000, max_iter=4)
    assert problem.objective(found.x) < found.objective < problem.objective(0 * found.x)
