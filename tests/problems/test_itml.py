import numpy as np
import pytest
from helpers import X8, Y8, assert_solves, blobs, reference_case
from kernel_referee import itml_score, nasty_itml, referee_itml
from links import AWKWARD, all_pairs

import um2l_cvx as um

SOLVERS = ["fast", "exact"]
S8, D8 = all_pairs(Y8)
PRIOR = np.array([[2.0, 0.5], [0.5, 1.0]])


def test_objective_is_the_stated_formula():
    M = np.array([[1.0, -0.3], [-0.3, 0.7]])
    near, far = (np.array([(X8[i] - X8[j]) @ M @ (X8[i] - X8[j]) for i, j in P]) for P in (S8, D8))
    s = np.r_[np.maximum(near / 0.8, 1), np.minimum(far / 5, 1)]
    ratio = M @ np.linalg.inv(PRIOR)
    expected = np.trace(ratio) - np.log(np.linalg.det(ratio)) - 2 + 3 * np.sum(s - np.log(s) - 1)
    problem = um.ITMLProblem(X8, S8, D8, (0.8, 5), gamma=3, prior=PRIOR)
    assert problem.objective(M) == pytest.approx(expected, rel=1e-12)
    assert problem.objective(np.diag([1.0, 0])) == np.inf
    with pytest.raises(um.InfeasibleError):
        problem.objective(np.diag([1.0, -1]))


def test_one_projection_solves_one_pair():
    solution = um.solve(um.ITMLProblem([[0, 5], [2, 5]], [(0, 1)], [], (1, 2)))
    assert solution.n_iter == 1
    assert solution.x == pytest.approx(np.diag([0.4, 1]))  # 1 - 1/m + 4 - 1/m = 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_prior_that_meets_every_bound_is_the_answer(solver):
    solution = um.solve(um.ITMLProblem(X8, S8, D8, (100, 0.01), prior=PRIOR), solver)
    assert solution.objective == pytest.approx(0, abs=1e-14)
    assert np.array_equal(solution.x, PRIOR)


@pytest.mark.parametrize("gamma", [0.01, 1, 300])
@pytest.mark.parametrize("kind", sorted(AWKWARD))
def test_solvers_agree_on_awkward_data(kind, gamma):
    X, y = blobs(0, n=12)
    check = um.crosscheck(um.ITMLProblem(AWKWARD[kind](X), *all_pairs(y), (1, 4), gamma=gamma))
    assert check.agree, str(check)


def test_more_columns_than_rows_leave_the_prior_outside_the_span():
    X, y = blobs(1, n=6, d=9)
    check = um.crosscheck(um.ITMLProblem(X, *all_pairs(y), (1, 40)))
    assert check.agree, str(check)
    unseen = np.linalg.svd(X)[2][-1]
    assert check.fast.x @ unseen == pytest.approx(unseen)


@pytest.mark.parametrize(("n", "d"), [(30, 4), (48, 46)], ids=["many pairs", "many of both"])
def test_large_newton_systems(n, d):
    X, y = blobs(2, n=n, d=d)
    assert um.solve(um.ITMLProblem(X, *all_pairs(y), (d, 6 * d))).status == "optimal"


def test_the_prior_is_a_change_of_coordinates():
    plain = um.ITMLProblem(X8 @ np.linalg.cholesky(PRIOR), S8, D8, (1, 4))
    problem = um.ITMLProblem(X8, S8, D8, (1, 4), prior=PRIOR)
    optimum = um.solve(plain, tol=1e-9).objective
    for solver in SOLVERS:
        assert_solves(problem, optimum, solver)
    literal = um.formulate(problem).to_cvxpy().solve(solver="CLARABEL")
    assert literal == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"similar": [], "dissimilar": []}, "no similar and no dissimilar"),
        ({"bounds": (0, 1)}, "two positive"),
        ({"bounds": 3}, "two positive"),
        ({"gamma": 0}, "gamma must be a positive"),
        ({"prior": np.ones((2, 2))}, "singular"),
        ({"prior": np.diag([1, -1])}, "prior is indefinite"),
        ({"prior": np.eye(3)}, "2 x 2"),
        ({"similar": S8 + 1}, "count from 1"),
        ({"X": X8[[0, 1, 2, 3, 0, 5, 6, 7]]}, r"dissimilar\[0\].*identical"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(um.InputError, match=message):
        um.ITMLProblem(**{"X": X8, "similar": S8, "dissimilar": D8, "bounds": (1, 4)} | change)


def test_warm_starts():
    problem, optimum = reference_case("itml")
    assert um.solve(problem, init=um.solve(problem, tol=1e-11)).n_iter == 0
    from_zero = um.solve(problem, init=np.zeros(problem.shape))
    assert from_zero.objective == pytest.approx(optimum, rel=2e-6)


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(40))
def test_exact_arithmetic_agrees_with_every_figure(seed):
    problem = nasty_itml(seed)
    solution = um.solve(problem)
    referee_itml(problem, solution)
    assert problem.infeasibility(solution.x) == 0
    assert solution.converged or set(solution.notes) >= set(problem.obstacles()) != set()


@pytest.mark.parametrize("decimals", [5, 6])
def test_an_inverse_covariance_of_nearly_dependent_columns(decimals):
    X, y = blobs(0, n=12)
    X = np.c_[X, X.mean(axis=1).round(decimals)]
    prior = np.linalg.inv(np.cov(X.T))
    problem = um.ITMLProblem(X, *all_pairs(y), (2, 20), prior=(prior + prior.T) / 2)
    referee_itml(problem, um.solve(problem, tol=1e-5))
    assert "prior has condition number" in problem.obstacles()[0]


def test_a_row_that_no_pair_uses_changes_nothing():
    plain = um.ITMLProblem(X8, S8, D8, (1, 4))
    problem = plain.replace(X=np.vstack([X8, [1e30, -999]]))
    assert np.array_equal(um.solve(problem).x, um.solve(plain).x)
    assert problem.infeasibility(np.diag([1, -0.1])) == plain.infeasibility(np.diag([1, -0.1]))


@pytest.mark.parametrize(("gamma", "miss"), [(1e-12, 1.0), (1.0, 1e-5)])
def test_a_tiny_optimum_is_not_taken_for_zero(gamma, miss):
    problem = um.ITMLProblem([[0, 5], [1, 5]], [(0, 1)], [], (1 / (1 + miss), 2), gamma=gamma)
    found = um.solve(problem).certificate
    assert not problem.shows_zero()
    assert 0 < (1 - 1e-6) * found.upper <= found.lower < 1e-10


@pytest.mark.parametrize("d", [2, 30])
def test_a_singular_matrix_is_known_to_score_infinity(d):
    X, y = blobs(0, n=6, d=d)
    L = np.ones((2, 1)) if d == 2 else blobs(1, n=d, d=5)[0]
    assert um.ITMLProblem(X, *all_pairs(y), (1, 4)).score(L @ L.T) == (np.inf, 0)


def test_a_definite_matrix_that_defeats_cholesky_has_a_finite_score():
    problem = um.ITMLProblem(X8, S8, D8, (1, 4))
    b, c = 165580141.0, 267914296.0  # Fibonacci numbers: b (b + c) - c² = 1
    M = np.array([[b, c], [c, b + c]])
    assert int(b) * int(b + c) - int(c) ** 2 == 1
    value, error = problem.score(M)
    assert value - error <= float(itml_score(problem, M)) <= value < np.inf
