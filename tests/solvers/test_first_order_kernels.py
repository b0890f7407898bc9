"""The first-order solvers of ITML, GMKL and the SVM."""

import numpy as np
import pytest
from helpers import assert_solves, reference_case, reference_names
from kernel_referee import nasty_gmkl, nasty_itml, referee_gmkl, referee_itml
from scipy.linalg import lapack
from sklearn.datasets import load_wine

import um2l_cvx as um
from um2l_cvx._run import Request, Run
from um2l_cvx.solvers import METHODS

X, Y = load_wine(return_X_y=True)
X, Y = ((X - X.mean(axis=0)) / X.std(axis=0))[::2], Y[::2]
PAIRS = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(len(X), 1)))[:200]
SAME = Y[PAIRS[:, 0]] == Y[PAIRS[:, 1]]
WINE = {
    "itml": lambda: um.ITMLProblem(X, PAIRS[SAME], PAIRS[~SAME], (6, 50)),
    "itml, large gamma": lambda: WINE["itml"]().replace(gamma=1e4),
    "gmkl": lambda: um.GMKLProblem([um.rbf_kernel(X, sigma=3), X @ X.T], Y == 1),
    "gmkl, rank one": lambda: um.GMKLProblem([np.outer(x, x) for x in X.T], Y == 1),
    "svm": lambda: um.ProductGMKLProblem(um.feature_distances(X), Y == 1, C=1e9).fix([0.02] * 13),
}


@pytest.mark.parametrize("name", ["itml", *reference_names("gmkl*")])
def test_reference(name):
    assert_solves(*reference_case(name), "first_order")


@pytest.mark.parametrize("name", WINE)
def test_wine_is_certified_without_a_linear_solve(name, monkeypatch):
    problem = WINE[name]()
    optimum = um.solve(problem).objective
    monkeypatch.setattr(lapack, "dpotrs", None)  # every Newton step here calls it
    run = Run(problem, Request(tol=1e-7), "first_order")
    METHODS["first_order"](problem, run)
    assert run.gap <= 1e-7
    assert run.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("name", ["itml", "gmkl"])
def test_limits_and_warm_starts(name):
    problem = WINE[name]()
    with pytest.warns(um.ConvergenceWarning):
        short = um.solve(problem, "first_order", max_iter=9)
    assert (short.status, short.n_iter) == ("iteration_limit", 9)
    assert um.solve(problem, "first_order", init=short).status == "optimal"


@pytest.mark.parametrize(
    ("problem", "referee"), [(nasty_itml(15), referee_itml), (nasty_gmkl(9), referee_gmkl)]
)
def test_a_stall_ends_honestly(problem, referee):
    with pytest.warns(um.ConvergenceWarning, match="stalled"):
        solution = um.solve(problem, "first_order")
    assert solution.status == "inaccurate"
    referee(problem, solution)


def test_it_serves_the_product_kernel():
    problem = um.ProductGMKLProblem(um.feature_distances(X[::2, :3]), Y[::2] == 1, C=5)
    found = um.solve(problem, "first_order")
    assert found.objective == pytest.approx(um.solve(problem).objective, rel=1e-5)
