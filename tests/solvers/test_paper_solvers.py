"""The paper's own solvers, and the two places where its proximal step goes wrong."""

import json
import warnings

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8, assert_solves, blobs, reference_case, reference_names

import um2l_cvx as um
from um2l_cvx._numerics.linalg import project_psd, symmetrize
from um2l_cvx.problems.penalties import penalty_terms
from um2l_cvx.solvers.first_order.prox import prox_of, reweight
from um2l_cvx.solvers.first_order.stochastic import MetricStream

SOLVERS = {"fista": 1e-6, "stochastic": 3e-2}  # with a tolerance that suits each
B = np.diag([1.0, 2.0, 0.5, 3.0]) + 0.3
PENALTIES = ["trace", "frobenius", "l21", "identity", "unit_trace", um.WeightedTrace(B)]


def small_problem(X=None, **options):
    points, y = blobs(0, n=24)
    triplets = um.make_triplets(points, y, n_neighbors=2, n_impostors=4)
    return um.UM2LProblem(points if X is None else X(points), triplets, **{"lam": 1e-2} | options)


def random_symmetric(seed, d=6):
    return symmetrize(2 * np.random.default_rng(seed).normal(size=(d, d)))


def prox_value(M, V, t):
    return np.sum((M - V) ** 2) / 2 + t * np.linalg.norm(M, axis=1).sum()


def conic_prox(V, penalty, *, psd):
    M = cp.Variable(V.shape, symmetric=True)
    cost = cp.sum_squares(M - V) / 2 + penalty(M)
    cp.Problem(cp.Minimize(cost), [M >> 0] if psd else []).solve(solver="CLARABEL")
    return M.value


def conic_l21_prox(V, t, *, psd):
    return conic_prox(V, lambda M: t * cp.sum(cp.norm(M, axis=1)), psd=psd)


def corrected_lemma(V, t):
    M = V
    for _ in range(2000):
        M, _ = reweight(V, t, np.maximum(np.linalg.norm(M, axis=1), 1e-30))
    return M


def printed_lemma(V, lam):
    M, identity = V, np.eye(len(V))
    for _ in range(300):
        D1, D2 = (np.diag(1 / (2 * np.linalg.norm(M, axis=axis))) for axis in (1, 0))
        system = np.kron(identity, identity + lam / 2 * D1) + np.kron(lam / 2 * D2, identity)
        M = np.linalg.solve(system, V.ravel(order="F")).reshape(V.shape, order="F")
    return M


@pytest.mark.parametrize("seed", range(3))
def test_lemma_1_as_printed_solves_equation_4_for_half_the_weight(seed):
    V, lam = random_symmetric(seed), 1.0
    printed, wanted = printed_lemma(V, lam), conic_l21_prox(V, lam, psd=False)
    np.testing.assert_allclose(printed, conic_l21_prox(V, lam / 2, psd=False), atol=2e-4)
    assert prox_value(printed, V, lam) > prox_value(wanted, V, lam) + 0.3
    np.testing.assert_allclose(corrected_lemma(V, lam), wanted, atol=2e-4)


def test_equation_4_needs_the_step_size():
    """The optimum is a fixed point of the step only if the prox has weight step * lam."""
    problem, step = small_problem(), 0.2
    (M,) = um.solve(problem, solver="clarabel", tol=1e-7).x
    anchor, near, far = problem.X[problem.triplets.T]
    u, v = anchor - near, anchor - far
    alpha = np.clip(1 + np.sum(u @ M * u - v @ M * v, axis=1), 0, 1) / len(u)
    V = M - step * ((u.T * alpha) @ u - (v.T * alpha) @ v)
    moved = [np.abs(conic_l21_prox(V, t * problem.lam, psd=True) - M).max() for t in (step, 1)]
    assert moved[0] < 2e-4
    assert moved[1] > 5e-3


@pytest.mark.parametrize("seed", range(3))
def test_l21_prox_then_projection_is_not_the_prox_of_their_sum(seed):
    V, t = random_symmetric(seed), 1.0
    best = prox_value(conic_l21_prox(V, t, psd=True), V, t)
    assert prox_value(project_psd(corrected_lemma(V, t)), V, t) > best + 0.02
    ours = prox_of(penalty_terms("l21", t, 6)[0], 6)(V, 1.0, accuracy=1e-10, sweeps=500)
    assert prox_value(ours, V, t) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize(
    ("penalty", "expression"),
    [
        ("trace", cp.trace),
        ("frobenius", cp.sum_squares),
        ("identity", lambda M: cp.sum_squares(M - np.eye(4))),
        ("unit_trace", lambda M: 100 * cp.abs(cp.trace(M) - 1)),  # an exact penalty
        (um.WeightedTrace(B), lambda M: cp.trace(B @ M)),
    ],
)
def test_closed_form_proxes_match_the_conic_solver(penalty, expression):
    V, lam, step = random_symmetric(4, d=4), 0.6, 0.5
    ours = prox_of(penalty_terms(penalty, lam, 4)[0], 4)(V, step, accuracy=1e-9, sweeps=1)
    wanted = conic_prox(V, lambda M: step * lam * expression(M), psd=True)
    np.testing.assert_allclose(ours, wanted, atol=2e-4)


def test_a_row_that_the_prox_zeroed_can_return():
    prox = prox_of(penalty_terms("l21", 1.0, 2)[0], 2)
    assert not prox(np.diag([3.0, 0.5]), 1.0, accuracy=1e-9, sweeps=50)[1].any()
    for _ in range(20):
        M = prox(np.diag([3.0, 2.0]), 1.0, accuracy=1e-9, sweeps=3)
    np.testing.assert_allclose(M, np.diag([2.0, 1.0]), atol=1e-7)


@pytest.mark.parametrize("name", reference_names("um2l*"))
def test_fista_reaches_the_reference_optima(name):
    assert assert_solves(*reference_case(name), "fista").solver == "fista"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [
        *({"penalty": penalty} for penalty in PENALTIES),
        {"loss": "hinge"},
        {"loss": "squared_hinge"},
        {"kappa": "rgs", "penalty": ["trace", "frobenius"]},
        {"kappa": um.ClassKappa(blobs(0, n=24)[1])},
        {"kappa": um.LocalKappa(np.random.default_rng(0).random((24, 2)))},
        {"X": lambda X: np.column_stack([X, np.full(len(X), 7.0), X[:, 0]])},
        {"X": lambda X: np.zeros_like(X)},
        {"X": lambda X: 1e-3 * X},
        {"lam": 100.0},
    ],
)
def test_bounds_hold_the_oracles_optimum(solver, options):
    problem = small_problem(**options)
    optimum = um.solve(problem, solver="exact").certificate
    found = um.solve(problem, solver=solver, tol=SOLVERS[solver])
    assert found.status == "optimal"
    assert found.certificate.lower <= optimum.upper * (1 + 1e-12)
    assert found.objective >= optimum.lower * (1 - 1e-12)
    assert found.objective == pytest.approx(problem.objective(found.x), rel=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constant_column_gets_no_weight(solver):
    problem = small_problem(lambda X: np.insert(X, 2, 7.0, axis=1))
    assert np.abs(um.solve(problem, solver=solver, tol=SOLVERS[solver]).x[0, 2]).max() < 1e-12


def test_fista_makes_rows_exactly_zero():
    noise = np.random.default_rng(1).normal(size=(24, 1))
    problem = small_problem(lambda X: np.column_stack([X, 0.1 * noise]), lam=5e-2)
    (M,) = um.solve(problem, solver="fista").x
    assert not M[-1].any()
    assert M.any()


@pytest.mark.parametrize(("solver", "tol"), [("fista", 1e-4), ("stochastic", 5e-2)])
@pytest.mark.parametrize(("kappa", "penalty"), [("ads", "l21"), ("ovs", "identity")])
def test_they_serve_the_outer_loop(solver, tol, kappa, penalty):
    problem = small_problem(n_metrics=2, kappa=kappa, penalty=penalty)
    found = um.solve(problem, solver=solver, tol=tol)
    assert found.status == "stationary"
    assert (np.diff([step.objective for step in found.history]) <= 0).all()
    near, far = problem.assign(found.x)
    best = um.solve(problem.fix(near, far if kappa == "ovs" else None), solver="exact")
    assert found.objective <= best.objective * (1 + 1.1 * tol)


@pytest.mark.parametrize("solver", SOLVERS)
def test_other_models_are_refused_before_any_step(solver):
    steps = []
    for problem in (um.LMNNProblem.from_labels(X8, Y8), um.GNMDSProblem([[0, 1, 2]])):
        with pytest.raises(um.InputError, match=r"only UM2LProblem.*solvers can: 'fast'"):
            um.solve(problem, solver=solver, callback=steps.append)
    assert steps == []


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 7}, "iteration_limit"), ({"max_time": 0}, "time_limit")]
)
def test_limits_warn_and_return_a_feasible_point(solver, limit, status):
    problem = small_problem()
    with pytest.warns(um.ConvergenceWarning, match=status):
        found = um.solve(problem, solver=solver, **limit)
    assert (found.status, found.n_iter) == (status, limit.get("max_iter", 0))
    assert found.objective == pytest.approx(problem.objective(found.x))


def test_stochastic_says_when_the_tolerance_is_beyond_it():
    with pytest.warns(um.ConvergenceWarning, match="suits a tol"):
        assert um.solve(small_problem(penalty="trace"), solver="stochastic").status == "inaccurate"


def test_fista_gives_up_on_badly_scaled_columns_and_says_why():
    problem = small_problem(lambda X: X * [1e3, 1, 1, 1e-2], penalty="trace")
    with pytest.warns(um.ConvergenceWarning, match="differ in scale"):
        assert um.solve(problem, solver="fista").status == "inaccurate"


def test_stochastic_repeats_under_one_seed_only():
    first, again, other = (
        um.solve(small_problem(), solver="stochastic", tol=0.1, random_state=seed).x
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def batch_of(problem, rng, size=16):
    arguments = problem.arguments() | {"triplets": rng.choice(problem.triplets, size)}
    return um.UM2LProblem.from_arguments(arguments)


@pytest.mark.parametrize("kappa", ["ads", "ovs", "rgs", "acs", um.Kappa(near="sum", far="max")])
def test_a_stream_learns_under_any_kappa(kappa):
    problem = small_problem(n_metrics=2, kappa=kappa, penalty="identity")
    rng = np.random.default_rng(0)
    stream = MetricStream.start(batch_of(problem, rng), rng)
    for _ in range(600):
        batch = batch_of(problem, rng)
        before = batch.objective(stream.metrics)
        assert stream.update(batch) == pytest.approx(before)
    with warnings.catch_warnings(action="ignore"):
        polished = um.solve(problem, init=stream.average, tol=1e-3)
    assert problem.objective(stream.average) < 1.2 * polished.objective


def test_a_stream_continues_exactly_from_its_saved_fields():
    problem, rng = small_problem(n_metrics=2), np.random.default_rng(0)
    stream = MetricStream.start(problem, rng)
    stream.sweep(problem, rng, batch_size=16)
    saved = json.loads(json.dumps(vars(stream), default=np.ndarray.tolist))
    copy = MetricStream(**{k: np.array(v) if isinstance(v, list) else v for k, v in saved.items()})
    assert copy.update(problem) == stream.update(problem)
    np.testing.assert_array_equal(copy.average, stream.average)
    assert copy.n_steps == 13


def test_a_stream_refuses_a_batch_of_another_shape_and_loses_nothing():
    stream = MetricStream.start(small_problem(n_metrics=2), np.random.default_rng(0))
    with pytest.raises(um.InputError, match="3 metrics on 4 columns"):
        stream.update(small_problem(n_metrics=3))
    assert stream.n_steps == 0


def test_regret_grows_no_faster_than_the_square_root():
    problem, rng = small_problem(penalty="trace"), np.random.default_rng(0)
    best = um.solve(problem, solver="exact").x
    stream = MetricStream.start(problem, rng)
    batches = (batch_of(problem, rng, 8) for _ in range(1600))
    regret = np.cumsum([stream.update(batch) - batch.objective(best) for batch in batches])
    assert 0 < regret[-1] < 1.25 * 4 * regret[99]  # sixteen times the steps
