"""Weights, margins, sums of penalties, shapes and constraints, held against equivalent problems."""

import numpy as np
import pytest
from helpers import assert_solves, blobs, reference_case, reference_names
from scipy.optimize import linprog

import um2l_cvx as um
from um2l_cvx.solvers.first_order.penalties import smooth_penalty

X, Y = blobs(0, n=24, d=4, spread=0.8)
T = um.make_triplets(X, Y, n_neighbors=2, n_impostors=4)
COUNTS = np.random.default_rng(0).integers(0, 4, len(T))
FIRST, CROSS = np.diag([1.0, 0, 0, 0]), np.outer([1.0, 0, 0, 0], [0, 1.0, 0, 0])


def optimum(problem):
    solution = um.solve(problem)
    assert solution.status == "optimal"
    assert problem.infeasibility(solution.x) < 1e-9
    return pytest.approx(solution.objective, rel=2e-6)


def same_optimum(first, second, factor=1.0):
    return factor * optimum(first).expected == optimum(second)


@pytest.mark.parametrize("solver", ["fast", "first_order"])
@pytest.mark.parametrize("name", reference_names("variants/*"))
def test_reference_optima(name, solver):
    assert_solves(*reference_case(f"variants/{name}"), solver, known_to=2e-7)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "smooth_hinge", "logistic"])
@pytest.mark.parametrize(
    "make",
    [
        lambda rows, **options: um.UM2LProblem(X, rows, lam=0.01, **options),
        lambda rows, **options: um.UM2LProblem(
            X, rows, kappa="rgs", penalty=["trace", "l1"], **options
        ),
        lambda rows, **options: um.LMNNProblem(X, rows, **options),
        lambda rows, **options: um.GNMDSProblem(rows, **options),
    ],
)
def test_whole_weights_equal_repeated_rows(make, loss):
    counts = COUNTS + (np.arange(len(T)) % 4 == 0)  # every target pair stays
    assert same_optimum(
        make(T, weights=counts, loss=loss), make(T.repeat(counts, axis=0), loss=loss)
    )


@pytest.mark.parametrize("loss", ["hinge", "smooth_hinge"])
def test_weights_in_the_splitting_method_of_gnmds(loss):
    rows = um.make_triplets(*blobs(0, n=36), n_neighbors=2, n_impostors=3)
    counts = 1 + np.arange(len(rows)) % 3
    weighted = um.GNMDSProblem(rows, weights=counts, loss=loss, margin=0.5)
    assert same_optimum(
        weighted, um.GNMDSProblem(rows.repeat(counts, axis=0), loss=loss, margin=0.5)
    )


def test_a_rows_weight_counts_for_the_triplets_that_it_anchors():
    weights, every = np.arange(24) % 3 / 2, um.make_triplets(X, Y, n_impostors=None)
    searched = um.LMNNProblem.from_labels(X, Y, weights=weights, margin=0.3)
    assert same_optimum(
        searched, um.LMNNProblem(X, every, weights=weights[every[:, 0]], margin=0.3)
    )


@pytest.mark.parametrize("margin", [1e-6, 0.2, 1e4])
def test_a_margin_scales_the_optimum_of_hinge_lmnn(margin):
    for problem in um.LMNNProblem(X, T), um.LMNNProblem.from_labels(X, Y):
        assert same_optimum(problem, problem.replace(margin=margin), margin)


def test_diagonal_lmnn_is_its_linear_program():
    problem = um.LMNNProblem(X, T, mu=0.3, diagonal=True)
    pull, near, far = ((X[p[:, 0]] - X[p[:, 1]]) ** 2 for p in (problem.targets, T, T[:, ::2]))
    costs = np.r_[0.7 * pull.sum(axis=0), np.full(len(T), 0.3)]
    program = linprog(costs, np.c_[near - far, -np.eye(len(T))], -np.ones(len(T)))
    assert program.fun == optimum(problem)
    x = um.solve(problem).x
    np.testing.assert_array_equal(x, np.diag(np.diag(x)))
    assert um.verify(problem, um.solve(problem.replace(diagonal=False)).x).status == "infeasible"


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    ("model", "penalty"),
    [
        (um.LMNNProblem, None),
        (um.LMNNProblem, "l1"),
        (um.UM2LProblem, "l21"),
        (um.UM2LProblem, "unit_trace"),
    ],
)
def test_excluding_a_feature_equals_dropping_its_column(model, penalty, diagonal):
    excluded = model(
        X, T, penalty=penalty, diagonal=diagonal, constraints=[{"A": FIRST, "upper": 0}]
    )
    assert same_optimum(excluded, model(X[:, 1:], T, penalty=penalty, diagonal=diagonal))
    assert not um.solve(excluded).x[..., 0].any()


def test_excluding_a_direction_equals_projecting_it_out():
    v = np.array([1.0, 2, 0, -2])
    problem = um.LMNNProblem(X, T, constraints=[um.LinearConstraint(-np.outer(v, v), lower=0)])
    assert same_optimum(problem, um.LMNNProblem(X @ np.linalg.svd(v[None])[2][1:].T, T))


@pytest.mark.parametrize("seed", range(40))
def test_faces_that_overlap_exclude_no_more_than_their_span(seed):
    rng = np.random.default_rng(seed)
    V, units = rng.integers(-1, 2, size=(3, 4)), 2.0 ** (seed % 2 * rng.integers(-15, 15, 4))
    parts = [V[rng.random(3) < 0.6] for _ in range(3)]
    limits = [{"A": (part * units).T @ (part * units), "upper": 0} for part in parts]
    support = um.LMNNProblem(X * units, T, constraints=limits).margins.support
    assert support.basis(4).shape[1] == 4 - np.linalg.matrix_rank(np.vstack([*parts, 0 * V]))


def test_a_constraint_that_a_dependent_column_meets_for_free():
    wide = np.c_[X, X[:, 0] - X[:, 1]]
    problem = um.LMNNProblem(wide, T, constraints=[{"A": np.pad(FIRST, (0, 1)), "lower": 20}])
    assert same_optimum(problem, um.LMNNProblem(X, T))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_constraint_on_a_column_of_small_units_is_no_rounding_error(sign):
    units = 2.0 ** np.array([14, 14, -14, 0])
    A = np.outer([1, 1, 0, 0], [1, 1, 0, 0]) + sign * np.diag([0, 0, 1.0, 0])
    plain = um.LMNNProblem(X, T, constraints=[{"A": A, "upper": 0}])
    scaled = um.LMNNProblem(
        X * units, T, constraints=[{"A": A * np.outer(units, units), "upper": 0}]
    )
    assert same_optimum(plain, scaled)


def test_an_equality_on_the_trace_equals_unit_trace():
    equality = [um.LinearConstraint(np.eye(4), 1, 1)]
    one = um.UM2LProblem(X, T, penalty={"frobenius": 1, "unit_trace": 1}, lam=0.1)
    assert same_optimum(one, one.replace(penalty="frobenius", constraints=equality))
    assert same_optimum(one, one.replace(constraints=equality))


def test_constraints_beside_constant_dependent_and_free_columns():
    limits = [{"A": FIRST, "upper": 0.01}, {"A": CROSS, "lower": 0.02}]
    wider = [each | {"A": np.pad(each["A"], (0, 3))} for each in limits]
    free = np.c_[X, Y == 0]
    more = um.LMNNProblem(np.c_[free, np.ones(24), X[:, 2] - X[:, 3]], T, constraints=wider)
    fewer = um.LMNNProblem(free, T, constraints=[each | {"A": each["A"][:5, :5]} for each in wider])
    assert same_optimum(fewer, more)
    assert (
        um.solve(fewer).objective
        < 0.9 * um.solve(um.LMNNProblem(X, T, constraints=limits)).objective
    )


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
@pytest.mark.parametrize("size", [2.0**-40, 1, 2.0**40])
def test_a_repeated_column_stays_if_any_one_term_sees_it(size):
    repeated, u, v = X[:, [0, 1, 2, 3, 0]], np.eye(5)[1], np.array([1.0, 0, 0, 0, -1])
    faint = [{"A": np.outer(u, u) + 2.0**-26 * np.outer(v, v), "lower": 20}]
    options = {"penalty": um.WeightedTrace(size * np.outer(u, u)), "lam": 1e-9 / size}
    problem = um.LMNNProblem(repeated, T, constraints=faint, **options)
    free = um.solve(um.LMNNProblem(X, T)).objective  # weight on v meets the limit at no cost
    assert um.solve(problem, max_iter=300).certificate.lower <= free * (1 + 1e-6)


@pytest.mark.filterwarnings("ignore:Metrics .* are tied")
@pytest.mark.parametrize(
    "options",
    [
        {
            "weights": COUNTS,
            "margin": np.linspace(0.5, 2, len(T)),
            "penalty": {"l1": 1, "frobenius": 1},
        },
        {"loss": "logistic", "diagonal": True},
        {"constraints": [{"A": CROSS, "lower": 0.1}], "penalty": "unit_trace", "kappa": "ovs"},
        {"rank": 1, "penalty": "trace"},
    ],
)
def test_the_outer_loop_takes_every_option(options):
    problem = um.UM2LProblem(X, T, n_metrics=2, lam=0.01, **options)
    solution = um.solve(problem, tol=1e-4)
    assert solution.status == "stationary"
    assert solution.objective == pytest.approx(problem.objective(solution.x))
    assert um.verify(problem, solution, tol=1e-3).status == "stationary"


def test_a_rank_that_does_not_bind_is_optimal():
    free = um.solve(um.LMNNProblem(X, T, penalty="trace", lam=20))
    rank = np.linalg.matrix_rank(free.x, 1e-6)
    assert rank < 4
    solution = um.solve(um.LMNNProblem(X, T, penalty="trace", lam=20, rank=int(rank)))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(free.objective, 2e-6))


@pytest.mark.parametrize("solver", ["fast", "exact"])
@pytest.mark.parametrize(
    "convex", [um.LMNNProblem.from_labels(X, Y), um.UM2LProblem(X, T), um.GNMDSProblem(T)]
)
def test_a_rank_that_binds_keeps_the_convex_bound_and_beats_a_cut(convex, solver):
    problem, free = convex.replace(rank=1), um.solve(convex)
    solution = um.solve(problem, solver)
    assert solution.status == "stationary"
    assert np.all(np.linalg.matrix_rank(solution.x) == 1)
    assert solution.certificate.lower == pytest.approx(free.objective, rel=2e-6)
    assert problem.dual_bound(solution.certificate.multipliers) == pytest.approx(
        free.objective, 2e-6
    )
    assert solution.objective < 0.999 * problem.objective(problem.repair(free.x))


def test_verify_separates_the_cost_of_the_rank_from_the_solvers_loss():
    problem = um.LMNNProblem(X, T, rank=1)
    ours, free = um.solve(problem, n_init=2), um.solve(problem.replace(rank=None))
    verdict = um.verify(problem, 1.5 * ours.x)
    assert verdict.status == "suboptimal"
    assert np.linalg.matrix_rank(verdict.better) == 1
    assert verdict.certificate.lower == pytest.approx(free.objective, rel=2e-6)
    assert "The rank itself costs at most" in verdict.notes[0]
    assert um.verify(problem, ours).status == "stationary"
    assert um.verify(problem, free.x).status == "infeasible"


def test_a_rank_under_constraints():
    problem = um.LMNNProblem(X, T, rank=2, constraints=[{"A": np.eye(4), "lower": 1, "upper": 1}])
    x = um.solve(problem, tol=1e-4).x
    assert (np.linalg.matrix_rank(x), np.trace(x)) == (2, pytest.approx(1, abs=1e-12))
    apart = [{"A": FIRST, "lower": 1}, {"A": FIRST[::-1, ::-1], "lower": 1}]
    with pytest.raises(um.InfeasibleError, match="No matrix of rank 1"):
        um.solve(um.LMNNProblem(X, T, rank=1, diagonal=True, constraints=apart), tol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"weights": -1.0 * (COUNTS == 3)},
            r"weights cannot be negative, but weights\[\d+\] is -1",
        ),
        ({"weights": 0 * COUNTS}, "all zero"),
        ({"weights": COUNTS[1:]}, "one number for each of the 192 triplets"),
        ({"margin": -1}, "margin must be"),
        ({"margin": [1, 2]}, "one number for each"),
        ({"penalty": {"trace": -1}}, "weight of the penalty 'trace'"),
        ({"penalty": {"trace": 1, "lasso": 0}}, "Unknown penalty 'lasso'"),
        ({"penalty": {}}, "at least one weight"),
        ({"diagonal": "yes"}, "True or False"),
        ({"rank": 0}, "rank must be"),
        ({"constraints": [{"A": np.eye(3), "upper": 1}]}, "but X has 4 columns"),
        ({"constraints": [{"A": FIRST, "max": 1}]}, "Unknown key"),
        ({"constraints": [{"A": FIRST}]}, "has neither"),
        ({"constraints": [{"A": FIRST, "lower": 2, "upper": 1}]}, "is above its upper"),
        (
            {"constraints": [{"A": FIRST, "upper": -1e-3}]},
            r"No positive semidefinite matrix meets constraints\[0\]",
        ),
        (
            {"constraints": [{"A": np.eye(4), "upper": 1}, {"A": CROSS, "lower": 0.6}]},
            r"No positive .*\[0\] and .*\[1\]",
        ),
        ({"constraints": [{"A": FIRST, "upper": 0}, {"A": CROSS, "lower": 1}]}, "No positive"),
        ({"constraints": [{"A": CROSS, "lower": 1}], "diagonal": True}, "No positive"),
        ({"constraints": [{"A": FIRST, "lower": 2}], "penalty": "unit_trace"}, "the unit trace"),
        ({"constraints": [{"A": FIRST, "lower": 1}, {"A": FIRST, "upper": 1}]}, "leave no room"),
    ],
)
@pytest.mark.parametrize("model", [um.UM2LProblem, um.LMNNProblem])
def test_bad_options_are_refused_before_any_solving(model, options, message):
    with pytest.raises(um.InputError, match=message):
        model(X, T, **options)


def test_every_impostor_cannot_have_a_loss_that_never_vanishes():
    with pytest.raises(um.InputError, match="needs listed triplets"):
        um.LMNNProblem.from_labels(X, Y, loss="logistic")


def test_a_zero_margin_under_the_hinge_says_that_zero_is_optimal():
    with pytest.warns(um.DataWarning, match="M = 0 has no loss"):
        problem = um.UM2LProblem(X, T, margin=0)
    assert um.solve(problem).certificate.zero


def test_a_solver_that_lacks_a_term_names_those_that_have_it():
    with pytest.raises(um.InputError, match=r"These solvers can: 'fast', 'first_order', 'exact'"):
        um.solve(um.UM2LProblem(X, T, penalty="l1"), "fista")


def test_constraints_in_very_mixed_units_are_not_called_infeasible():
    """diag(0, 1.88) meets them, and so do the matrices just beside it."""
    v = np.array([1e20, 1.9])
    constraints = [
        um.LinearConstraint([[1.03, 0.98], [0.98, 0.27]], 0.04, 0.82),
        um.LinearConstraint(np.diag([1.0, 0.0]), lower=0),
        um.LinearConstraint(-np.outer(v, v), -6.79, -6.79),
    ]
    X = np.random.default_rng(0).normal(size=(12, 2))
    problem = um.LMNNProblem.from_labels(X, np.arange(12) % 2, constraints=constraints)
    assert problem.violation(problem.start()) < 1e-9


def test_identity_with_unit_trace_over_every_impostor():
    X = np.random.default_rng(0).normal(size=(16, 3))
    problem = um.LMNNProblem.from_labels(
        X, np.arange(16) % 2, penalty={"identity": 1, "unit_trace": 1}
    )
    report = um.crosscheck(problem)
    assert report.agree
    assert np.trace(report.steps[0].fast.x) == pytest.approx(1)


def test_faces_that_exclude_a_column_together_leave_exact_zeros():
    slants = np.array([[0.3, 0.7, 0.7], [0.9, -0.2, -0.2]])  # which span the first column
    constraints = [um.LinearConstraint(np.outer(v, v), upper=0) for v in slants]
    X = np.random.default_rng(0).normal(size=(12, 3))
    x = um.solve(um.LMNNProblem.from_labels(X, np.arange(12) % 2, constraints=constraints)).x
    assert x[1, 1] > 0
    assert not x[0].any()


def test_l1_beside_an_excluded_column_and_an_excluded_direction():
    v = np.array([0, 1.0, 2, -2])
    limits = [{"A": FIRST, "upper": 0}, {"A": np.outer(v, v), "upper": 0}]
    problem = um.UM2LProblem(X, T, penalty="l1", lam=0.01, constraints=limits)
    without = um.UM2LProblem(
        X[:, 1:], T, penalty="l1", lam=0.01, constraints=[{"A": np.outer(v[1:], v[1:]), "upper": 0}]
    )
    assert_solves(problem, optimum(without).expected, "first_order", known_to=1e-6)


@pytest.mark.parametrize("limits", [(), [{"A": FIRST, "upper": 0.9}]], ids=["trace", "linear"])
def test_a_constraint_grows_stiffer_while_its_miss_stays(limits):
    """Beside a tiny objective, its multiplier would otherwise climb by a tiny step a stage."""
    problem = um.UM2LProblem(X, T, penalty="unit_trace", constraints=limits)
    L = np.eye(4) * (1.01 / 4) ** 0.5
    smooth, taus = smooth_penalty(problem.margins.penalties[0], L), []
    for _ in range(6):
        smooth.tighten(L, 1.0, 1e-7)
        smooth.advance(L)
        taus.append(float(smooth.witness(L)["tau"]))
    assert taus[-1] > 1e3 * taus[0] > 0
