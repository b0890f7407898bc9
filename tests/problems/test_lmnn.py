import numpy as np
import pytest
from helpers import X8, Y8, assert_solves, blobs
from sklearn.datasets import load_breast_cancer, load_wine

import um2l_cvx as um

both_solvers = pytest.mark.parametrize("solver", ["fast", "exact"])


@pytest.mark.parametrize(
    ("load", "zscored", "optimum", "solver"),
    [
        (load_wine, True, 208.9112, "fast"),
        (load_wine, False, 258.3718, "fast"),
        (load_wine, False, 258.3718, "exact"),
        (load_breast_cancer, True, 1555.695, "fast"),
        (load_breast_cancer, False, 1833.270, "fast"),
    ],
)
def test_every_impostor_on_real_data(load, zscored, optimum, solver):
    X, y = load(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0) if zscored else X
    assert_solves(um.LMNNProblem.from_labels(X, y), optimum, solver, known_to=4e-7)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("size", [0, 1e-3, 1, 1e6])
def test_the_impostor_search_misses_nothing(size, loss):
    X, y = blobs(0, n=150)
    searched = um.LMNNProblem.from_labels(X, y, loss=loss)
    listed = um.LMNNProblem(X, um.make_triplets(X, y, n_impostors=None), loss=loss)
    L = np.random.default_rng(0).normal(size=(4, 3)) * [1, 30, 0.1]
    assert searched.n_triplets == listed.n_triplets
    assert searched.objective(size * L @ L.T) == pytest.approx(listed.objective(size * L @ L.T))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_working_sets_reach_the_optimum_of_the_whole_program(loss):
    problem = um.LMNNProblem.from_labels(*blobs(1), n_neighbors=2, mu=0.3, loss=loss)
    whole = um.formulate(problem).to_cvxpy().solve(solver="CLARABEL")
    assert_solves(problem, whole, "fast")
    assert um.crosscheck(problem).agree


@both_solvers
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_units_do_not_matter(scale, solver):
    base = um.solve(um.LMNNProblem.from_labels(X8, Y8))
    solution = assert_solves(um.LMNNProblem.from_labels(scale * X8, Y8), 13.191, solver, 4e-5)
    np.testing.assert_allclose(solution.x * scale**2, base.x, atol=1e-3)


@both_solvers
def test_distant_classes(solver):
    problem = um.LMNNProblem.from_labels(X8 + np.outer(Y8, [100, 0]), Y8)
    assert_solves(problem, 7.5212e-4, solver, known_to=1e-5)


@both_solvers
def test_more_columns_than_rows_gives_zero(solver):
    solution = um.solve(um.LMNNProblem.from_labels(*blobs(0, n=12, d=40)), solver)
    assert solution.status == "optimal"
    assert solution.objective < 1e-9


@both_solvers
def test_a_column_that_targets_share_separates_some_impostors_for_free(solver):
    X, y = blobs(2, d=2)
    triplets = um.make_triplets(X, y, n_impostors=None)
    flagged = np.column_stack([X, y == 0, np.full(30, 5.0)])
    rest = um.LMNNProblem(X, triplets[(y[triplets] != 0).all(axis=1)])
    anchors, targets = np.unique(triplets[y[triplets[:, 0]] == 0, :2], axis=0).T
    program = um.formulate(rest)
    pull = (X[anchors] - X[targets]).T @ (X[anchors] - X[targets])
    extended = type(program.objective)(
        program.objective.expr + 0.5 * (pull @ program.variables["M"])[[0, 1], [0, 1]].sum()
    )
    optimum = type(program.to_cvxpy())(extended, program.to_cvxpy().constraints).solve("CLARABEL")
    targets = np.unique(triplets[:, :2], axis=0)
    for problem in (
        um.LMNNProblem(flagged, triplets),
        um.LMNNProblem.from_labels(flagged, y, targets=targets),
    ):
        assert not assert_solves(problem, optimum, solver).x[3].any()


@both_solvers
def test_a_huge_value_does_not_hide_that_a_column_separates_classes(solver):
    X, y = blobs(2, d=2)
    flagged = np.column_stack([X, np.array([0, 1, 1e14])[y]])
    problem = um.LMNNProblem.from_labels(flagged, y)
    assert problem.objective(np.diag([0, 0, 2.0])) == 0
    assert um.solve(problem, solver).objective == 0


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(12))
def test_rounding_noise_on_nearly_dependent_columns_never_closes_the_gap(seed):
    X, y = blobs(seed, d=3)
    triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=4)
    optimum = um.solve(um.LMNNProblem(X, triplets), tol=1e-8).objective
    left, right = np.linalg.qr(np.random.default_rng(seed).normal(size=(2, 3, 3)))[0]
    mixed = um.LMNNProblem(X @ left * [1, 1e-3, 1e-6] @ right, triplets)  # the same optimum
    bounds = um.solve(mixed, max_iter=200).certificate
    assert bounds.lower <= optimum * (1 + 2e-8) <= bounds.upper * (1 + 4e-8)


@both_solvers
def test_an_empty_pull_term_is_reported_and_solved(solver):
    with pytest.warns(um.DataWarning, match="pull term is empty"):
        problem = um.LMNNProblem.from_labels(np.vstack([X8, X8]), np.r_[Y8, Y8], n_neighbors=1)
    solution = um.solve(problem, solver)
    assert (solution.status, solution.objective) == ("optimal", 0)


def test_um2l_with_one_metric_the_hinge_and_a_weighted_trace_is_lmnn():
    X, y = blobs(3)
    lmnn = um.LMNNProblem(X, um.make_triplets(X, y), mu=0.4)
    pull, T = X[lmnn.targets[:, 0]] - X[lmnn.targets[:, 1]], lmnn.n_triplets
    penalty = um.WeightedTrace(pull.T @ pull)
    um2l = um.UM2LProblem(X, lmnn.triplets, loss="hinge", penalty=penalty, lam=0.6 / (0.4 * T))
    assert 0.4 * T * um.solve(um2l).objective == pytest.approx(um.solve(lmnn).objective, rel=2e-6)


def test_targets_as_a_table_or_as_pairs():
    default = um.LMNNProblem.from_labels(X8, Y8, n_neighbors=2)
    for targets in (default.targets, default.targets[:, 1].reshape(8, 2)):
        given = um.LMNNProblem.from_labels(X8, Y8, targets=targets)
        np.testing.assert_array_equal(given.targets, default.targets)


def test_an_index_must_name_triplets():
    problem = um.LMNNProblem.from_labels(X8, Y8)
    with pytest.raises(um.InputError, match="index must name"):
        problem.dual_bound({"alpha": [1.0], "index": [0]})  # point 0 as its own impostor


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mu": 1}, r"mu must be a number in \(0, 1\)"),
        ({"targets": [[0, 5]]}, "different classes"),
        ({"targets": [[2, 2]]}, "no point is its own target"),
        ({"n_neighbors": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(um.InputError, match=message):
        um.LMNNProblem.from_labels(X8, Y8, **options)


def test_replace_finds_the_nearest_targets_again_for_other_labels():
    X, y = blobs(0, n=30)
    problem = um.LMNNProblem.from_labels(X, y, n_neighbors=2).replace(mu=0.3)
    flipped = np.r_[y[y != y[0]][0], y[1:]]
    for rows, labels in (X, flipped), (X[1:], y[1:]):
        wanted = um.LMNNProblem.from_labels(rows, labels, n_neighbors=2, mu=0.3)
        found = problem.replace(X=rows, y=labels)
        assert np.array_equal(found.targets, wanted.targets)
        assert found.objective(np.eye(4)) == wanted.objective(np.eye(4))
    assert np.array_equal(problem.replace(X=X * [9, 1, 1, 1]).targets, problem.targets)


def test_replace_never_swaps_the_callers_own_targets_for_others():
    X, y = blobs(0, n=30)
    own = um.LMNNProblem.from_labels(X * [9, 1, 1, 1], y).targets
    problem = um.LMNNProblem.from_labels(X, y, targets=own)
    assert np.array_equal(problem.replace(y=y + 5).targets, own)
    with pytest.raises(um.InputError, match="different classes"):
        problem.replace(y=np.r_[y[y != y[0]][0], y[1:]])


def test_a_repr_gives_the_shapes_and_the_options_in_use():
    shown = repr(um.LMNNProblem(X8, [[0, 1, 5]], diagonal=True))
    options = "mu=0.5, loss='hinge', margin=1.0, lam=1.0, diagonal=True"
    assert shown == f"LMNNProblem(X {X8.shape}, triplets (1, 3), {options})"
