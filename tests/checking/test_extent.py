import math

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.testing.batteries import battery


def case(model, name="easy", **options):
    return battery(model, options, 0, [name])[name]


def range_by_cvxpy(problem, A, tol):
    program = um.formulate(problem)
    variables = list(program.variables.values())[: len(A) if A.ndim == 3 else 1]
    value = A.ravel() @ cp.hstack([cp.vec(each, order="C") for each in variables])
    best, cost = program.to_cvxpy().solve("CLARABEL"), program.objective.expr
    near = (best - cost if problem.maximize else cost - best) <= tol * abs(best)
    limits = [*program.constraints.values(), near]
    return [cp.Problem(way(value), limits).solve("CLARABEL") for way in (cp.Minimize, cp.Maximize)]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("lmnn", {}),
        ("um2l", {"penalty": "unit_trace"}),
        ("um2l", {"n_metrics": 2, "kappa": "acs", "penalty": "frobenius"}),
        ("um2l", {"n_metrics": 2, "kappa": "rgs"}),
        ("gnmds", {}),
        ("mmc", {}),
        ("itml", {}),
        ("scml", {}),
        ("gmkl", {}),
    ],
)
def test_it_encloses_the_range_that_cvxpy_finds(model, options):
    problem = case(model, **options)
    A = np.random.default_rng(0).normal(size=problem.shape)
    (low, high), (least, most) = um.extent(problem, A, tol=1e-4), range_by_cvxpy(problem, A, 1e-4)
    width = most - least
    assert low <= least + 1e-3 * width  # CVXPY's own error
    assert high >= most - 1e-3 * width
    assert high - low <= 1.1 * width


def test_a_weight_that_is_not_determined():
    problem = case("lmnn", "repeated column")
    assert um.extent(problem, np.diag([0, 0, 0, 0, 1])) == (0, math.inf)
    z = problem.X[0] - problem.X[1]
    low, high = um.extent(problem, np.outer(z, z))
    assert 0.98 * high < low < z @ um.solve(problem).x @ z < high


def test_a_program_with_a_known_range():
    x, y = cp.Variable(2, name="x"), cp.Variable(name="y")
    program = cp.Problem(cp.Minimize(cp.sum_squares(x - 3) + 4), [y >= 1, y <= 2])
    low, high = um.extent(program, {"x": [1, 0]}, tol=1e-4)
    assert 2.979 < low <= 2.98 < 3.02 <= high < 3.021
    low, high = um.extent(program, {"y": 1})
    assert 0.97 < low <= 1 < 2 <= high < 2.03
    with pytest.raises(um.InputError, match="dict"):
        um.extent(program, [1, 0])


def test_misuse():
    with pytest.raises(um.InputError, match="A has shape"):
        um.extent(case("lmnn"), np.eye(3))
    with pytest.raises(um.InputError, match="convex"):
        um.extent(case("um2l", n_metrics=2), np.ones((2, 4, 4)))


def test_a_verdict_says_when_a_distant_matrix_is_as_good():
    problem = um.LMNNProblem.from_labels(X8[:, [0, 1, 0]], Y8)
    ours, unseen = um.solve(problem, tol=1e-8).x, np.array([1.0, 0, -1])
    near, far = (um.verify(problem, ours + t * np.outer(unseen, unseen)) for t in (0, 1))
    assert near.status == far.status == "optimal"
    assert near.distance < 1e-3
    assert far.distance == pytest.approx(2 / np.linalg.norm(ours), rel=1e-3)
    assert "as good and yet distant" in str(far)
    assert "distant" not in str(near)
    assert um.verify(problem, 2 * ours).distance == pytest.approx(1, rel=1e-3)


def test_without_time_the_ends_still_hold():
    with pytest.warns(um.ConvergenceWarning, match="tight"):
        assert um.extent(case("lmnn"), np.eye(4), max_time=0) == (0, math.inf)
