"""Any CVXPY program: its certificate against known optima and exact arithmetic, and its errors."""

import json
import math
import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import um2l_cvx as um
from tests.helpers import blobs
from um2l_cvx import check_proof
from validation._programs import objectives
from validation.conic import random_programs, stated_programs

rng = np.random.default_rng(0)
A, b, WIDE = rng.normal(size=(20, 4)), rng.normal(size=20), rng.normal(size=(2, 4))
K = np.cov(rng.normal(size=(4, 9)))
RAW = K * np.outer([1e-2, 1, 30, 1e3], [1e-2, 1, 30, 1e3])
NOISY = np.c_[np.ones(20), np.eye(20, 2), 1e-16 * b]
TWICE = np.outer([0.3, 0.7], [1, 1, 0, 0])
REPEATED = 1 - (0.3 / 0.7) ** 2
CENTRING = np.eye(4) - 1 / 4
RESIDUAL = np.linalg.lstsq(A, b)[1][0]
OFF_CENTRE = np.sum((K - CENTRING @ K @ CENTRING) ** 2)

x, t = cp.Variable(4, name="x"), cp.Variable(name="t")
G, N = cp.Variable((4, 4), PSD=True, name="G"), cp.Variable((4, 4), name="N")
T = cp.Variable((3, 4), nonneg=True, name="T")
squares = cp.sum_squares


def least(cost, *constraints):
    return cp.Problem(cp.Minimize(cost), list(constraints))


def most(gain, *constraints):
    return cp.Problem(cp.Maximize(gain), list(constraints))


def spacing(i, j):
    return G[i, i] + G[j, j] - 2 * G[i, j]


def attribute(shape=(4, 4), **attributes):
    return least(squares(cp.Variable(shape, **attributes) - 2))


LINKS = [spacing(i, i + 1) for i in range(3)]
KNOWN = {
    "least squares": (least(squares(A @ x - b)), RESIDUAL),
    "in huge units": (least(squares(2.0**20 * A @ x - 2.0**25 * b)), 2.0**50 * RESIDUAL),
    "in tiny units": (least(squares(2.0**-20 * (A @ x - b))), 2.0**-40 * RESIDUAL),
    "second-order cone": (most(b[:4] @ x, cp.norm(x) <= 1), np.linalg.norm(b[:4])),
    "eigenvalue": (most(cp.trace(K @ G), cp.trace(G) == 1), np.linalg.eigvalsh(K)[-1]),
    "entropy": (most(cp.sum(cp.entr(x)), cp.sum(x) == 1), math.log(4)),
    "determinant": (most(cp.log_det(G) - cp.trace(K @ G)), -np.linalg.slogdet(K)[1] - 4),
    "power cone": (most(cp.sum(x), cp.pnorm(x, 1.7, approx=False) <= 1), 4 ** (1 - 1 / 1.7)),
    "geometric mean": (most(cp.geo_mean(x, approx=False), cp.sum(x) <= 1), 0.25),
    "no constraint": (least(3 + 0 * t), 3),
    "an infinite limit": (least(squares(x - 1) + 1, x <= np.inf), 1),
    "redundant equalities": (least(squares(T), cp.sum(T, 0) == 3, cp.sum(T, 1) == 4), 12),
    "equal columns": (least(squares(A @ x[:4] + A[:, 0] * t - b)), RESIDUAL),
    "not symmetric": (least(cp.trace(N) + cp.sum(N), N >> np.eye(4)), 8),
    "diag": (attribute(diag=True), 48),
    "NSD": (attribute(NSD=True), 64),
    "bounds": (attribute(3, bounds=[-1, np.array([1, np.inf, 0])]), 5),
    "nonpos": (attribute((), nonpos=True), 4),
    "a sign": (least(squares(cp.Variable(3, nonpos=True) + np.array([1, 2, -3]))), 9),
    "a determinant in raw units": (
        least(cp.trace(RAW @ G) - cp.log_det(G)),
        np.linalg.slogdet(RAW)[1] + 4,
    ),
    "a column of rounding errors": (
        least(cp.norm1(x) + 2 * cp.sum(cp.pos(1 - NOISY @ x))),
        1,
    ),
    # None of these has an interior.
    "sum(G) == 0": (least(squares(G - K), cp.sum(G) == 0), OFF_CENTRE),
    "mean(G) <= 0": (least(squares(G - K), cp.mean(G) <= 0), OFF_CENTRE),
    "G 1 == 0": (least(squares(G - K), G @ np.ones(4) == 0), OFF_CENTRE),
    "trace(G) == 0": (least(squares(G - K), cp.trace(G) == 0), np.sum(K**2)),
    "unfolding": (most(cp.trace(G), cp.sum(G) == 0, *(link == 1 for link in LINKS)), 5),
    "two tight limits": (least(squares(x - 1), x[0] <= 0.25, x[0] >= 0.25), 0.5625),
    "entropy at zero": (most(cp.sum(cp.entr(x)), cp.sum(x) == 1, x[0] == 0), math.log(3)),
    "squares <= 0": (least(cp.sum(x) + 1, squares(x) <= 0), 1),
    # Nor have the duals of these.
    "uncentred": (least(sum(cp.pos(1 - link) + link / 4 for link in LINKS)), 0.75),
    "a repeated feature": (least(cp.sum(cp.abs(cp.diag(TWICE @ G @ TWICE.T) - 1))), REPEATED),
    "a weight of zero": (least(squares(A @ x - b) + 0 * cp.norm(x)), RESIDUAL),
}


@pytest.mark.parametrize("name", KNOWN)
def test_floats_and_exact_arithmetic_enclose_a_known_optimum(name):
    program, optimum = KNOWN[name]
    solution = um.solve(program)
    ours, proof = solution.certificate, um.prove(program, solution).check()
    assert solution.status == "optimal"
    assert ours.lower <= proof.lower <= optimum + 1e-13 * abs(optimum)
    assert ours.upper >= proof.upper >= optimum - 1e-13 * abs(optimum)
    assert um.verify(program, solution.x).status == "optimal"
    for variable in (variables := program.variables()):  # CVXPY's evaluation referees the compiler
        variable.save_value(solution.x[variable.name()] if len(variables) > 1 else solution.x)
    assert program.objective.value == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("name", ["least squares", "eigenvalue", "entropy", "power cone"])
def test_scs_proposes_points_too(name):
    program, optimum = KNOWN[name]
    solution = um.solve(program, solver="scs", tol=1e-4)
    assert (solution.solver, solution.status) == ("scs", "optimal")
    assert solution.certificate.lower <= optimum <= solution.certificate.upper


def test_random_programs_have_no_wrong_bound_or_error():
    rows = list(random_programs(range(20)))
    assert [row[-1] for row in rows] == [""] * 6
    assert sum(row[1] + row[2] for row in rows) >= 19


def test_the_stated_programs_enclose_the_models_optima():
    assert not any(row[-1] for row in stated_programs(most=1))


def test_a_stated_program_names_no_two_variables_alike():
    X, y = blobs(0, n=12, d=2)
    problem = um.UM2LProblem(X, um.make_triplets(X, y, n_neighbors=1), n_metrics=2, kappa="rgs")
    solution = um.solve(um.formulate(problem).to_cvxpy())
    assert solution.objective == pytest.approx(um.solve(problem).objective, rel=2e-6)


def test_an_objective_in_other_units_gets_the_same_gap():
    gaps = [
        um.solve(least(unit * squares(A @ x - b))).certificate.relative_gap for unit in (1, 2.0**40)
    ]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.05)


@pytest.mark.parametrize(
    "program",
    [
        least(squares(WIDE @ x - b[:2])),
        least(cp.sum(cp.pos(1 - WIDE @ x))),
        most(-cp.norm(x)),
        least(0, A @ x <= 1),
    ],
)
def test_an_optimum_that_is_shown_to_be_zero(program):
    solution = um.solve(program)
    assert (solution.status, solution.objective) == ("optimal", 0)
    assert um.prove(program, solution).zero
    assert um.verify(program, solution.x).status == "optimal"


@pytest.mark.parametrize(
    ("program", "note", "optimum"),
    [
        (least(cp.exp(t)), "not shown to be zero", 0),
        (
            least(cp.sum(T), cp.sum(T, 0) == 1 / 4, cp.sum(T, 1) == 1 / 3),
            "No point could",
            math.inf,
        ),
        (most(cp.log(t)), "No multipliers could", math.inf),  # unbounded, but along no ray
    ],
)
def test_an_open_gap_has_true_bounds_and_a_reason(program, note, optimum):
    with pytest.warns(um.ConvergenceWarning, match=note):
        solution = um.solve(program)
    assert solution.status == "inaccurate"
    assert solution.certificate.lower <= optimum <= solution.certificate.upper


def test_a_tiny_optimum_is_not_taken_for_zero():
    program = least(squares(x - 1) + 1e-12)
    assert um.verify(program, np.ones(4) + 1e-6).status == "suboptimal"
    assert um.verify(least(-t, t >= 0, t <= 1), 0.0).status == "suboptimal"


@pytest.mark.parametrize(
    ("program", "error"),
    [
        (least(t, t >= 1, t <= 1 - 1e-6), um.InfeasibleError),
        (least(t, t == 1, t == 2), um.InfeasibleError),
        (least(-t, x >= 1, squares(x) <= 1), um.InfeasibleError),  # it has a ray too
        (least(0, G[0, 0] == 0, G[0, 1] == 1), um.InfeasibleError),
        (least(t), um.UnboundedError),
        (least(squares(x) + cp.exp(x[1]) - t, t >= x[0]), um.UnboundedError),
        (most(cp.trace(G), G[0, 0] <= 1), um.UnboundedError),
    ],
)
def test_a_program_without_an_optimum_raises(program, error):
    with pytest.raises(error, match="checked"):
        um.solve(program)


@pytest.mark.parametrize("status", ["infeasible", "unbounded", "solved"])
def test_a_lying_solver_causes_no_error_and_no_false_bound(status, monkeypatch):
    def liar(job):
        rows, columns = job[1].shape
        return status, rng.normal(size=columns), rng.uniform(size=rows), 1

    monkeypatch.setattr("um2l_cvx.oracle.conic.backends._clarabel", liar)
    program, optimum = KNOWN["eigenvalue"]
    with pytest.warns(um.ConvergenceWarning):
        found = um.solve(program).certificate
    assert found.lower <= optimum <= found.upper


def test_a_false_face_gives_no_false_bound():
    program, optimum = KNOWN["uncentred"]
    problem = um.from_cvxpy(program)
    multipliers = um.solve(problem).certificate.multipliers
    face = multipliers["y_face0"]
    for false in 0 * face, face[::-1], face[1:], 1e300 * face, face + rng.normal(size=len(face)):
        assert problem.dual_bound({**multipliers, "y_face0": false}) <= optimum


@pytest.mark.parametrize("name", ["geometric mean", "alignment"])
def test_a_solver_by_hand_verifies_and_fails_with_a_factor_of_two(name):
    X, y = blobs(0, n=40, d=10)
    builders, by_hand = objectives(X[:, :3], y, np.zeros((1, 3), int), X, np.where(y, 1.0, -1.0))
    problem = um.from_cvxpy(builders[name]())
    assert um.verify(problem, by_hand[name](1)).status == "optimal"
    assert um.verify(problem, by_hand[name](2)).status == "suboptimal"


@pytest.fixture(scope="module")
def svm():
    w, slack = cp.Variable(4, name="w"), cp.Variable(20, nonneg=True, name="slack")
    margins = cp.multiply(np.sign(b), A @ w)
    problem = um.from_cvxpy(least(squares(w) + cp.sum(slack), margins >= 1 - slack))
    return problem, um.solve(problem), w


def test_verify_optimises_what_is_left_out_and_nothing_else(svm):
    problem, solution, w = svm
    best, slack = solution.x["w"], solution.x["slack"]
    assert um.verify(problem, {w: best}).status == "optimal"
    assert um.verify(problem, {"w": best, "slack": slack + 1}).status == "suboptimal"
    assert um.verify(problem, {"w": best, "slack": slack / 2}).status == "infeasible"
    assert um.verify(problem, replace(solution, x={"w": 0 * best})).status == "suboptimal"

    verdict = um.verify(problem, {"w": 2 * best})
    value = 4 * best @ best + np.maximum(1 - 2 * np.sign(b) * (A @ best), 0).sum()
    assert verdict.objective == pytest.approx(value, rel=1e-8)
    assert verdict.improvement[0] == pytest.approx(value - solution.objective, rel=1e-5)
    assert verdict.better["w"] == pytest.approx(best, abs=1e-3)
    assert problem.objective({"w": 2 * best}) == verdict.objective

    run = um.track(problem, [{"w": 2 * best}, {"w": best}], solution=solution)
    assert run.excess == pytest.approx([verdict.excess[1], 0], abs=1e-6)


@pytest.mark.parametrize("size", [1e-8, 1.0, 1e8])
def test_a_sparse_answer_of_another_solver_is_completed(size):
    """Its entries near zero once set the units of the slacks, which then missed their rows."""
    z, D = cp.Variable(40), np.random.default_rng(0).normal(size=(15, 40))
    answer = size * (np.arange(40) < 2) + size * 1e-11 * np.random.default_rng(1).normal(size=40)
    assert um.verify(least(cp.norm1(z), D @ z == D @ answer), answer).status == "optimal"


def test_a_poor_completion_does_not_make_an_optimum_suboptimal(svm, monkeypatch):
    from um2l_cvx.oracle.conic import search as conic_search

    problem, solution, _ = svm
    complete = conic_search.completed
    monkeypatch.setattr(conic_search, "completed", lambda *given: complete(*given) + given[3])
    assert um.verify(problem, {"w": solution.x["w"]}).status == "undecided"


def test_a_candidate_is_held_to_its_attributes_and_repaired():
    program, _ = KNOWN["eigenvalue"]
    v = np.linalg.eigh(K)[1][:, -1]
    best, skew = np.outer(v, v), np.triu(np.ones((4, 4)), 1)
    assert um.verify(program, best).status == "optimal"
    assert um.verify(program, best - 1e-10 * np.eye(4)).status == "optimal"
    for wrong in best + 1e-3 * (skew - skew.T), 2 * best, 2 * best - np.eye(4) / 4:
        verdict = um.verify(program, wrong)
        assert verdict.status == "infeasible"
        assert np.trace(verdict.x) == pytest.approx(1)
        assert np.linalg.eigvalsh(verdict.x)[0] > 0


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (np.zeros(4), "must be a dict"),
        ({"v": np.zeros(4)}, "no variable 'v'"),
        ({"w": np.zeros(5)}, r"shape \(4,\)"),
        ({"w": np.full(4, np.nan)}, "NaN"),
    ],
)
def test_a_candidate_that_cannot_be_read(svm, candidate, message):
    with pytest.raises(um.InputError, match=message):
        um.verify(svm[0], candidate)


def test_parameters_count_as_they_are_and_the_program_is_unchanged():
    weight, y = cp.Parameter(nonneg=True, value=2), cp.Variable(nonneg=True, value=7)
    program = least(weight * weight * y, y >= 1)
    before = um.from_cvxpy(program)
    weight.value = 3
    assert [um.solve(each).objective for each in (before, program)] == pytest.approx([4, 9])
    assert (y.value, program.status, len(program.constraints)) == (7, None, 1)
    assert program.constraints[0].dual_value is None


def test_limits_and_a_warm_start(svm):
    problem, solution, _ = svm
    for limit, status in ({"max_iter": 3}, "iteration_limit"), ({"max_time": 0}, "time_limit"):
        with pytest.warns(um.ConvergenceWarning):
            early = um.solve(problem, **limit)
        assert early.status == status
        assert early.certificate.lower <= solution.objective <= early.certificate.upper
    again = um.solve(problem, init=solution)
    assert (again.status, again.n_iter) == ("optimal", 0)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (most(squares(x)), um.InputError, "its objective does not follow the DCP"),
        (least(t, t >= 0, squares(x) >= 1), um.InputError, r"constraints\[1\]"),
        (least(cp.Variable(integer=True)), um.InputError, "integer"),
        (least(cp.abs(cp.Variable(complex=True))), um.InputError, "complex"),
        (least(cp.Parameter(name="p") * t), um.InputError, "parameter p has no value"),
        (least(t + cp.Variable(name="t")), um.InputError, "Two variables"),
        (least(1), um.InputError, "no variables"),
        (least(t, t >= np.nan), um.InputError, "NaN"),
        (least(cp.trace(cp.Variable((10**5,) * 2, PSD=True))), um.TooLargeError, "fewer features"),
        (least(cp.sum(np.ones((2000, 1000)) @ cp.Variable((1000, 10**4)))), um.TooLargeError, "GB"),
    ],
)
def test_a_program_that_is_refused(program, error, message):
    with pytest.raises(error, match=message):
        um.solve(program)


@pytest.mark.parametrize(
    "change",
    [
        {"cones": {"nonneg": 1}},
        {"cones": {"cube": 3}},
        {"cones": {"power": [1.0]}},
        {"A": {"rows": [0, 0], "columns": [0, 0], "values": [1, 1]}},
        {"A": {"rows": [-1], "columns": [0], "values": [1]}},
        {"variables": {"w": [10**6]}},
    ],
)
def test_arrays_that_are_no_program(svm, change):
    with pytest.raises(um.InputError):
        svm[0].replace(**change)


@pytest.mark.parametrize("name", ["equal columns", "sum(G) == 0", "G 1 == 0", "power cone"])
def test_everything_is_saved_and_the_proof_stands_alone(name, tmp_path):
    problem = um.from_cvxpy(KNOWN[name][0])
    solution = um.solve(problem)
    made = problem, solution, um.verify(problem, solution), um.prove(problem, solution)
    for number, each in enumerate(made):
        um.save(each, tmp_path / f"{number}.um2l")
    problem, solution, verdict, proof = (
        um.load(tmp_path / f"{number}.um2l") for number in range(4)
    )
    for same in problem, pickle.loads(pickle.dumps(made[0])):
        again = same.certify(solution.x, solution.certificate.multipliers)
        assert again.relative_gap == pytest.approx(made[1].certificate.relative_gap, rel=1e-4)
        assert again.upper == pytest.approx(made[1].certificate.upper, rel=1e-14)
    np.testing.assert_equal(verdict.x, made[2].x)

    um.export(proof.check(), path := tmp_path / "p.proof.json")
    assert check_proof.main([str(path)]) == 0
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lower": "1000"}))
    assert check_proof.main([str(path)]) == 1
