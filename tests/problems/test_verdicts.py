"""Verdicts that are easy to get wrong: tiny optima, other units, thin regions and restarts."""

import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import normalize

import um2l_cvx as um
from um2l_cvx._base.errors import VanishingMetricWarning
from um2l_cvx._run import Run
from um2l_cvx.solvers.presolve import reductions

X, Y = blobs(0, n=24)
T = um.make_triplets(X, Y, n_neighbors=2, n_impostors=3)
WINE, KINDS = load_wine(return_X_y=True)
EYE = np.eye(4)


class Frobenius(um.Penalty):
    def value(self, M):
        return np.sum(M * M)

    def conjugate(self, Z):
        return np.sum(Z * Z) / 4

    def gradient(self, M):
        return 2 * M


def test_a_tiny_optimum_under_a_unit_trace_is_not_zero():
    rows, y = load_iris(return_X_y=True)
    rows = normalize(rows)
    options = {"penalty": "unit_trace", "margin": 0, "loss": "squared_hinge"}
    problem = um.UM2LProblem(rows, um.make_triplets(rows, y), **options)
    found = um.solve(problem)
    assert (found.status, found.certificate.zero) == ("optimal", False)
    assert found.objective == pytest.approx(5.782e-15, rel=1e-3, abs=0)
    assert problem.objective(EYE / 4) < 1e-8
    assert um.verify(problem, EYE / 4).status == "suboptimal"
    assert um.track(problem, [EYE / 4], solution=found).excess[0] > 1e5


def test_a_tiny_optimum_under_an_own_penalty_is_not_zero():
    rows, y = 100 * WINE[KINDS < 2], KINDS[KINDS < 2]
    found = um.solve(um.UM2LProblem(rows, um.make_triplets(rows, y), penalty=Frobenius()))
    assert found.status == "optimal"
    assert found.objective == pytest.approx(8.69948e-12, rel=1e-5, abs=0)


def zero_optima():
    apart = np.column_stack([3 * Y + 0.05 * X[:, 0], 4 * X[:, 1:]])
    turn, triplets = np.linalg.qr(X[:4])[0], um.make_triplets(apart, Y, n_neighbors=2)
    blind = um.WeightedTrace(turn.T @ np.diag([0.0, 1, 1, 1]) @ turn)
    yield um.UM2LProblem(apart @ turn, triplets, penalty="unit_trace", loss="squared_hinge")
    yield um.UM2LProblem(apart @ turn, triplets, penalty=blind, loss="logistic")
    wide, y = blobs(0, n=12, d=20)
    yield um.LMNNProblem.from_labels(5 * wide, y, penalty="unit_trace")
    yield um.LMNNProblem.from_labels(wide, y, constraints=[{"A": np.eye(20), "upper": 100}])


@pytest.mark.parametrize("problem", list(zero_optima()), ids=repr)
def test_a_point_shows_that_the_optimum_is_zero(problem):
    found = um.solve(problem)
    assert (found.status, found.certificate.zero) == ("optimal", True)
    assert found.objective <= 1e-8
    assert um.verify(problem, found.x).status == "optimal"


WIDE = blobs(0, n=12, d=20)
IN_UNITS = {
    "own penalty": lambda a: um.UM2LProblem(a * X, T, penalty=Frobenius(), lam=a**4 / 64),
    "no margin": lambda a: um.UM2LProblem(
        a * X, T, penalty="identity", loss="hinge", margin=0, lam=a * a
    ),
    "zero optimum": lambda a: um.LMNNProblem.from_labels(*WIDE, margin=a * a),
    "LSML": lambda a: um.LSMLProblem(a * X, T[:, [0, 1, 0, 2]], lam=a * a),
}


@pytest.mark.parametrize("make", IN_UNITS.values(), ids=IN_UNITS)
def test_units_change_no_status_and_no_gap(make):
    plain = um.solve(make(1.0))
    for unit in 2.0**-20, 2.0**20:
        problem = make(unit)
        found = um.solve(problem)
        assert found.status == plain.status == "optimal"
        assert found.certificate.relative_gap == pytest.approx(plain.certificate.relative_gap, 1e-3)
        assert um.verify(problem, problem.start()).status == "suboptimal"


@pytest.mark.parametrize("unit", [2.0**-20, 1.0, 2.0**20])
def test_units_change_no_infeasibility(unit):
    problem = um.UM2LProblem(unit * X, T, penalty="unit_trace", margin=unit**2)
    assert um.verify(problem, np.diag([0.5, 0.5, 0.1, -0.1])).status == "infeasible"


def test_an_optimum_on_a_slanted_face_survives_single_precision():
    triplets = um.make_triplets(WINE, KINDS, n_neighbors=2, n_impostors=2)
    problem = um.LMNNProblem(WINE, triplets, constraints=[{"A": np.ones((13, 13)), "upper": 0}])
    stored = um.solve(problem, tol=1e-7).x.astype(np.float32)
    assert um.verify(problem, stored, tol=1e-4).status == "optimal"
    assert um.verify(problem, np.eye(13)).status == "infeasible"


@pytest.mark.parametrize("width", [1e-4, 1e-6, 1e-9, 1e-13])
def test_a_narrow_band_is_solved_like_its_equality(width):
    def optimum(low, high):
        limits = [
            um.LinearConstraint(EYE, low, high),
            um.LinearConstraint(EYE[:, [0]] * EYE[1], 0, 0),
        ]
        found = um.solve(um.UM2LProblem(X, T, constraints=limits))
        assert found.status == "optimal"
        return found.objective

    assert optimum(1 - width, 1 + width) == pytest.approx(optimum(1, 1), rel=2e-6 + 2 * width)


@pytest.mark.parametrize("seed", range(6))
def test_a_direction_may_be_excluded_in_single_precision(seed):
    v = np.random.default_rng(seed).normal(size=4).astype(np.float32)
    sign, limit = (1, "upper") if seed % 2 else (-1, "lower")
    single, double = (
        um.solve(um.UM2LProblem(X, T, constraints=[{"A": sign * np.outer(u, u), limit: 0}]))
        for u in (v, v.astype(float))
    )
    assert single.status == "optimal"
    assert single.objective == pytest.approx(double.objective, rel=1e-5)


def test_an_exact_matrix_is_not_taken_for_a_rounded_one():
    for A in np.array([[1e7, 1e7 - 1], [1e7 - 1, 1e7]]), np.array([[1, 1 + 1e-9], [1 + 1e-9, 1]]):
        np.testing.assert_array_equal(um.LinearConstraint(A, upper=0).A, A)


def test_the_bounds_cover_the_ridge_that_a_kernel_needs():
    needed, x = 2.0**-45, np.arange(1.0, 25)
    problem = um.GMKLProblem([np.outer(x, x) - needed * np.diag(x * x)], Y == 0)
    assert needed <= problem.stack.ridge <= 2.5 * needed
    found = um.solve(problem)
    assert found.status == "optimal"
    assert "indefinite" in found.notes[0]
    assert not um.GMKLProblem([um.linear_kernel(WINE[:, :1] - 13)], KINDS == 0).caveats


@pytest.mark.parametrize("whole", [np.sum, np.cumsum])
def test_a_loss_acts_entry_by_entry(whole):
    class Coupled(um.Loss):
        def value(self, r):
            return whole(np.exp(r))

        def conjugate(self, alpha):
            return alpha * np.log(alpha) - alpha

    with pytest.raises(um.InputError, match="entry by entry"):
        um.GNMDSProblem(T, loss=Coupled())


def far_pairs_optimum(**options):
    with pytest.warns(um.DataWarning, match="repeat an object"):
        return um.solve(um.UM2LProblem(X, T[:, [0, 0, 2]], lam=1e-2, **options)).objective


@pytest.mark.parametrize("solver", ["fast", "exact"])
@pytest.mark.parametrize("penalty", ["trace", {"l21": 1, "l1": 0.5}], ids=str)
def test_ovs_under_a_norm_is_one_convex_problem(penalty, solver):
    problem = um.UM2LProblem(X, T, n_metrics=3, kappa="ovs", penalty=penalty, lam=1e-2)
    with pytest.warns(VanishingMetricWarning, match="degenerate"):
        found = um.solve(problem, solver)
    with pytest.warns(VanishingMetricWarning):
        assert um.verify(problem, np.stack([EYE] * 3)).status == "suboptimal"
    assert found.status == "optimal"
    assert found.objective == pytest.approx(far_pairs_optimum(penalty=penalty), rel=2e-6)
    assert problem.dual_bound(found.certificate.multipliers) == pytest.approx(found.objective, 2e-6)
    assert not problem.replace(penalty="identity").has_bound
    assert problem.fix(*problem.assign(found.x)).far_pairs_alone is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ovs_under_a_squared_norm_claims_no_bound_but_ends_no_worse():
    found = um.solve(um.UM2LProblem(X, T, n_metrics=2, kappa="ovs", penalty="frobenius", lam=1e-2))
    assert found.certificate is None  # two metrics may cost less than their sum
    assert found.objective <= far_pairs_optimum(penalty="frobenius") * (1 + 2e-6)


def test_ovs_keeps_its_metrics_by_default():
    problem = um.UM2LProblem(X, T, n_metrics=2, kappa="ovs")
    assert (problem.penalty, um.UM2LProblem(X, T).penalty) == ("unit_trace", "l21")
    np.testing.assert_allclose(np.trace(um.solve(problem, tol=1e-3).x, axis1=1, axis2=2), 1)


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_a_fit_that_ends_at_zero_says_so(solver):
    for problem in um.UM2LProblem(X / 1000, T), um.GMKLProblem([X @ X.T], Y == 0, lam=1e6):
        assert "nothing was learned" in um.solve(problem, solver).notes[-1]
    assert not um.solve(um.UM2LProblem(X, T), solver).notes


def test_constraints_may_leave_an_own_penalty_only_zero():
    limit = um.LinearConstraint(np.ones((4, 4)), upper=0)
    found = um.solve(um.UM2LProblem(X, T, penalty=Frobenius(), diagonal=True, constraints=[limit]))
    assert (found.status, found.objective) == ("optimal", pytest.approx(0.5))


def test_a_restart_in_all_columns_keeps_the_bound_from_the_span(monkeypatch):
    monkeypatch.setattr(reductions, "WIDE", 0)
    rows = X @ np.random.default_rng(0).normal(size=(4, 60)) / 8
    rows[3, 7] = -9999
    problem = um.UM2LProblem(rows, T, penalty={"trace": 1, "frobenius": 0.5}, loss="hinge", lam=0.1)
    steps = []

    def stop_after_the_restart(step):
        steps.append(step.iteration)
        return steps != sorted(steps)

    found = um.solve(problem, callback=stop_after_the_restart)
    assert steps != sorted(steps)
    assert found.certificate.relative_gap < 1e-5


def test_a_reduction_keeps_the_bound_of_an_earlier_solution():
    problem = um.UM2LProblem(X, T, n_metrics=3, kappa="rgs")
    first = um.solve(problem, "exact")
    again = um.solve(problem, init=first, max_time=0)
    assert again.certificate.lower == pytest.approx(first.certificate.lower, rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"n_metrics": 2, "kappa": "rgs"}, {"rank": 1}], ids=str)
def test_an_interrupt_carries_the_best_point_and_bound(options, monkeypatch):
    problem, bounds = um.UM2LProblem(X, T, **options), []
    record = Run.record

    def interrupt(run, iteration, objective, certificate, *more):
        bounds.append(certificate.lower)
        if certificate.relative_gap < 1e-2 and not run.request.expired():
            raise KeyboardInterrupt
        record(run, iteration, objective, certificate, *more)

    monkeypatch.setattr(Run, "record", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        um.solve(problem)
    kept = caught.value.solution
    assert kept.objective == pytest.approx(problem.objective(kept.x))
    assert kept.certificate.lower == pytest.approx(max(bounds), rel=1e-9)


def test_the_rounding_of_a_tie_hides_no_penalty():
    limit = um.LinearConstraint(EYE, lower=1)
    with pytest.warns(um.DataWarning, match="repeat an object"):
        problem = um.UM2LProblem(
            X, [[0, 1, 1]], loss="hinge", margin=0, lam=1e-20, constraints=limit
        )
    assert not problem.shows_zero(EYE / 4)
    assert problem.replace(penalty=None).shows_zero(EYE / 4)


@pytest.mark.parametrize("unit", [2.0**50, 2.0**70])
def test_a_face_is_found_in_columns_whose_units_are_far_apart(unit):
    X, y = blobs(0, n=12)
    faces = [np.array([0, 1, -1, 0]), np.array([unit, 1, -2, 0])]
    constraints = [um.LinearConstraint(np.outer(v, v), upper=0) for v in faces]
    problem = um.LMNNProblem.from_labels(X * [unit, 1, 1, 1], y, constraints=constraints)
    M = problem.repair(np.diag([unit**-2, 1, 1, 1]))
    assert M[1, 1] > 0
    assert M[0, 1] * unit == pytest.approx(M[1, 1], rel=1e-12)


def test_a_tiny_objective_is_no_closed_gap():
    problem = um.GNMDSProblem([[0, 1, 2]])
    assert not problem.bracket(1e-308, 0.0, {}, problem.start()).within(1e-6)


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_an_implied_constraint_changes_nothing(solver):
    rows, first = np.column_stack([X, X[:, 0] + X[:, 1]]), np.diag([1.0, 0, 0, 0, 0])
    v = rows[0] - rows[1]
    bands = [um.LinearConstraint(np.outer(v, v), 2 - hair, 2 + hair) for hair in (1e-8, 1e-11)]
    alone = um.LMNNProblem(rows, T, constraints=bands[1:])
    problem = alone.replace(constraints=[*bands, um.LinearConstraint(first, lower=0)])
    assert um.solve(problem, solver).objective == pytest.approx(um.solve(alone).objective, rel=2e-6)


def test_a_constraint_that_a_repeated_column_meets_for_free_costs_no_bound():
    rows = np.column_stack([X, X[:, 0]])
    pair = um.LinearConstraint(np.outer(rows[0] - rows[1], rows[0] - rows[1]), 9, 9)
    problem = um.LMNNProblem(rows, T, constraints=[pair, um.LinearConstraint(np.eye(5), lower=50)])
    alone = um.solve(problem.replace(constraints=[pair]))
    assert um.solve(problem).objective == pytest.approx(alone.objective, rel=2e-6)
