"""PLML's two problems, against closed forms, equivalent problems and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import blobs

import um2l_cvx as um
from um2l_cvx.testing.batteries import plml_weights

X, Y = blobs(0, n=18, d=3)
T = um.make_triplets(X, Y, n_neighbors=2, n_impostors=2)
W = np.random.default_rng(0).dirichlet([1, 1], len(X))
WEIGHTS = plml_weights(np.random.default_rng(0))


def assert_encloses(solution, optimum):
    assert solution.status == "optimal"
    assert solution.certificate.lower <= optimum <= solution.certificate.upper


@pytest.mark.parametrize("solver", ["fast", "exact"])
@pytest.mark.parametrize("origin", [0, 2**40])
def test_two_linked_anchors_share_their_weights_as_calculus_says(solver, origin):
    """Each row gives t to the other: 2 t² + 2 t + 2 (1 - 2 t)² is least at t = 3 / 10."""
    points = origin + np.array([[0.0], [1.0]])
    solution = um.solve(um.PLMLWeightsProblem(points, points, [[0, 1]]), solver)
    assert_encloses(solution, Fraction(11, 10))
    np.testing.assert_allclose(solution.x, [[0.7, 0.3], [0.3, 0.7]], atol=1e-3)


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_the_anchor_of_a_triplet_lends_it_its_weights(solver):
    """With m = M_0: [1 - 3 m]+ + m + 8 m² is least at m = 1 / 8."""
    problem = um.PLMLProblem([[0], [1], [2]], [[0, 1, 2]], [[1, 0], [0, 1], [0, 1]], lam=8)
    solution = um.solve(problem, solver)
    assert_encloses(solution, Fraction(7, 8))
    np.testing.assert_allclose(solution.x.ravel(), [1 / 8, 0], atol=1e-3)


def test_equal_weights_give_lmnn_with_a_frobenius_penalty():
    local = um.solve(um.PLMLProblem(X, T, np.full((len(X), 4), 0.25), lam=0.5, pull=3))
    lmnn = um.solve(um.LMNNProblem(X, T, mu=0.25, penalty="frobenius", lam=0.5))
    assert local.objective == pytest.approx(4 * lmnn.objective, rel=2e-6)


@pytest.mark.parametrize(
    "problem",
    [
        um.PLMLProblem(X, T, W * (W > 0.2), pull=0.3),
        *(WEIGHTS[name]() for name in ("tiny units", "timestamps", "missing-value codes")),
    ],
    ids=repr,
)
def test_the_oracle_agrees_and_exact_arithmetic_confirms_the_bounds(problem):
    check = um.crosscheck(problem)
    assert check.agree
    proof, found = um.prove(problem, check.fast).check(), check.fast.certificate
    assert found.lower * (1 - 1e-9) <= proof.lower <= proof.upper <= found.upper * (1 + 1e-9)


def test_rounding_never_helps_the_weights_score_or_bound():
    rng = np.random.default_rng(0)
    for name in "easy", "mixed units", "timestamps", "one anchor":
        problem = WEIGHTS[name](smoothness=rng.uniform(), locality=rng.uniform())
        for tol in 1e-2, 1e-6, 1e-9:
            solution = um.solve(problem, tol=tol)
            proof, (value, error) = um.prove(problem, solution), problem.score(solution.x)
            assert solution.certificate.lower <= proof.lower
            assert value - error <= proof.upper <= value


def test_the_stated_programs_give_points_and_multipliers():
    for problem in um.PLMLProblem(X, T, W), WEIGHTS["easy"](smoothness=3):
        program = um.formulate(problem)
        value = program.to_cvxpy().solve(solver="CLARABEL")
        found = problem.certify(program.read_x(), program.read_multipliers())
        assert found.within(1e-5)
        assert value == pytest.approx(found.upper, rel=1e-5)


def test_an_optimum_below_the_rounding_of_the_pull_is_not_called_optimal():
    wide = 1e4 * np.random.default_rng(0).normal(size=(6, 8))
    triplets = um.make_triplets(wide, np.arange(6) % 2, n_neighbors=2, n_impostors=2)
    with pytest.warns(um.ConvergenceWarning, match="rounding can hide the optimum"):
        assert not um.solve(um.PLMLProblem(wide, triplets, W[:6]), max_iter=100).converged


@pytest.mark.parametrize("K", [2, len(X)])
def test_poor_weights_are_not_mistaken_for_a_metric(K):
    problem = um.PLMLWeightsProblem(X, X[:K], T[:, :2])
    assert um.verify(problem, np.full(problem.shape, 1 / K)).status == "suboptimal"
    assert um.verify(problem, np.full(problem.shape, 2 / K)).status == "infeasible"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: um.PLMLProblem(X, T, W[1:]), "local_weights has 17 rows"),
        (lambda: um.PLMLProblem(X, T, -W), r"local_weights\[0, 0\] is negative"),
        (lambda: um.PLMLProblem(X, T, W, lam=0), "lam must be a positive"),
        (lambda: um.PLMLWeightsProblem(X, X[:2, :2], []), "anchors has 2 columns"),
        (lambda: um.PLMLWeightsProblem(X, X[:2], [[0, 18]]), "out of range"),
        (
            lambda: um.PLMLWeightsProblem(X, X[:2], [[0, 1]], similarities=[1, 1]),
            "each of the 1 links",
        ),
        (lambda: um.PLMLWeightsProblem(X, X[:2], [[0, 1]], similarities=[-1]), "negative"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(um.InputError, match=message):
        make()
