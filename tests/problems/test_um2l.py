"""The UM²L objective, its input checks, and both solvers on its convex cases."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import X8, Y8, assert_solves, blobs, reference_case
from scipy import sparse

import um2l_cvx as um

X, Y = blobs(0, n=18, d=3)
TRIPLETS = um.make_triplets(X, Y, n_neighbors=2, n_impostors=3)
T8 = um.make_triplets(X8, Y8)
B = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 0.5]])
LOSSES = {
    "hinge": lambda r: r,
    "squared_hinge": lambda r: r**2,
    "smooth_hinge": lambda r: r**2 / 2 if r <= 1 else r - 0.5,
}
PENALTIES = {
    "trace": np.trace,
    "frobenius": lambda M: (M**2).sum(),
    "l21": lambda M: np.linalg.norm(M, axis=1).sum(),
    "identity": lambda M: ((M - np.eye(3)) ** 2).sum(),
    "unit_trace": lambda M: 0,
    "weighted": lambda M: np.trace(M @ B),
}
KAPPAS = {
    **{
        f"{near}-{far}": um.Kappa(near=near, far=far)
        for near, far in itertools.product(("min", "max", "sum"), repeat=2)
    },
    "class": um.ClassKappa(Y),
    "local": um.LocalKappa.rbf(X, X[:3]),
}


def make(kappa, loss, penalty, **options):
    penalty = um.WeightedTrace(B) if penalty == "weighted" else penalty
    options = {"n_metrics": 3, "lam": 0.02, **options}
    return um.UM2LProblem(X, TRIPLETS, kappa=KAPPAS[kappa], loss=loss, penalty=penalty, **options)


def random_metrics(seed):
    L = np.random.default_rng(seed).normal(size=(3, 3, 3))
    M = L @ L.transpose(0, 2, 1)
    return M / np.trace(M, axis1=1, axis2=2)[:, None, None]


def convex_part(problem, kappa):
    near, far = problem.assign(random_metrics(1))
    return problem.fix(
        near if kappa.startswith("min") else None, far if kappa.endswith("max") else None
    )


# Every pair of options meets here; validation/sweep.py draws from the whole product.
CASES = [
    (kappa, list(LOSSES)[(i + j) % 3], penalty)
    for (i, kappa), (j, penalty) in itertools.product(enumerate(KAPPAS), enumerate(PENALTIES))
]


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
def test_each_back_end_alone(solver):
    assert assert_solves(*reference_case("um2l_ads_near_fixed"), solver).solver == solver


@pytest.mark.parametrize(("kappa", "loss", "penalty"), CASES)
def test_objective_is_the_definition(kappa, loss, penalty):
    M = random_metrics(0)

    def measure(i, j, side):
        distances = np.array([(X[i] - X[j]) @ metric @ (X[i] - X[j]) for metric in M])
        if kappa in ("class", "local"):
            return distances[Y[j]] if kappa == "class" else KAPPAS[kappa].weights[j] @ distances
        return getattr(np, kappa.split("-")[side])(distances)

    losses = [LOSSES[loss](max(1 + measure(i, j, 0) - measure(i, k, 1), 0)) for i, j, k in TRIPLETS]
    expected = np.mean(losses) + 0.02 * sum(map(PENALTIES[penalty], M))
    assert make(kappa, loss, penalty).objective(M) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("kappa", "loss", "penalty"), CASES)
def test_solvers_agree_and_any_multipliers_give_a_valid_bound(kappa, loss, penalty):
    problem = convex_part(make(kappa, loss, penalty), kappa)
    report = um.crosscheck(problem)
    assert report.agree, report
    rng, found = np.random.default_rng(0), report.fast.certificate.multipliers
    assert problem.dual_bound(found) == pytest.approx(report.fast.certificate.lower, rel=1e-9)
    for noise in (1e-6, 1e-3, 0.1, 10):
        shaken = {
            name: value if name == "index" else value + noise * rng.normal(size=value.shape)
            for name, value in found.items()
        }
        assert problem.dual_bound(shaken) <= report.oracle.objective * (1 + 1e-12) + 1e-15


def test_a_list_of_penalties():
    penalties = ["l21", "identity", um.WeightedTrace(B)]
    problem = um.UM2LProblem(X, TRIPLETS, kappa="rgs", penalty=penalties, lam=0.02)
    assert problem.shape == (3, 3, 3)
    assert um.crosscheck(problem).agree


def test_a_singular_weighted_trace_whose_null_space_the_near_pairs_see():
    problem = um.UM2LProblem(X, TRIPLETS, penalty=um.WeightedTrace(np.diag([1.0, 2, 0])), lam=0.1)
    assert um.crosscheck(problem).agree


@pytest.mark.parametrize("kappa", ["min-min", "min-max", "max-min", "class"])
def test_the_subproblem_touches_the_objective_where_it_was_assigned(kappa):
    problem, M = make(kappa, "hinge", "trace"), random_metrics(2)
    assert problem.fix(*problem.assign(M)).objective(M) == pytest.approx(problem.objective(M))


@pytest.mark.parametrize(("kappa", "lam_factor", "scale"), [("rgs", 3, 1), ("acs", 1, 3)])
def test_rgs_and_acs_reduce_to_one_metric(kappa, lam_factor, scale):
    problem = um.UM2LProblem(X, TRIPLETS, n_metrics=3, kappa=kappa, lam=0.02)
    single = um.solve(um.UM2LProblem(X, TRIPLETS, lam=0.02 * lam_factor))
    assert problem.is_convex
    assert um.solve(problem, "exact").objective == pytest.approx(single.objective, rel=2e-6)
    assert problem.objective([single.x[0] / scale] * 3) == pytest.approx(single.objective)
    solution = assert_solves(problem, single.objective, "fast", known_to=1e-6)
    assert "equal metrics" in solution.notes[0]
    np.testing.assert_array_equal(solution.x[0], solution.x[2])


@pytest.mark.parametrize("penalty", ["trace", "frobenius", "identity", "unit_trace"])
def test_wide_data_is_solved_in_its_span(penalty):
    wide, y = blobs(1, n=8, d=12, classes=2, spread=0.1)
    problem = um.UM2LProblem(0.3 * wide, um.make_triplets(wide, y), penalty=penalty, lam=0.1)
    program = um.formulate(problem).to_cvxpy()
    solution = assert_solves(
        problem,
        program.solve(solver="CLARABEL", static_regularization_constant=1e-7),
        "fast",
        known_to=1e-6,
    )
    assert "span" in solution.notes[0]


@pytest.mark.parametrize("solver", ["fast", "exact"])
@pytest.mark.parametrize("penalty", ["trace", "frobenius", "l21", "identity"])
def test_a_constant_column_gets_the_weight_that_the_penalty_asks_for(penalty, solver):
    padded = np.column_stack([X[:, 0], np.full(18, 0.7), X[:, 1:]])
    plain = um.solve(um.UM2LProblem(X, TRIPLETS, penalty=penalty)).objective
    problem = um.UM2LProblem(padded, TRIPLETS, penalty=penalty)
    solution = assert_solves(problem, plain, solver, known_to=1e-6)
    np.testing.assert_array_equal(solution.x[0, 1], [0, penalty == "identity", 0, 0])


@pytest.mark.parametrize("solver", ["fast", "exact"])
def test_identical_rows(solver):
    assert_solves(um.UM2LProblem(np.ones((8, 2)), T8), 0.5, solver)


@pytest.mark.parametrize("kappa", ["rgs", "ads"])
def test_the_order_of_triplets_does_not_matter(kappa):
    shuffled = np.random.default_rng(0).permutation(TRIPLETS)
    first, second = (
        um.solve(um.UM2LProblem(X, rows, n_metrics=2, kappa=kappa, penalty="frobenius"), tol=1e-8)
        for rows in (TRIPLETS, shuffled)
    )
    assert first.objective == pytest.approx(second.objective, rel=1e-7)
    np.testing.assert_allclose(first.x, second.x, atol=1e-3)


@pytest.mark.parametrize(
    "convert", [np.float32, np.int32, np.asfortranarray, sparse.csr_matrix, pd.DataFrame]
)
def test_array_types_give_the_same_result(convert):
    whole = np.round(10 * X8)
    expected = um.solve(um.UM2LProblem(whole, T8)).objective
    assert um.solve(um.UM2LProblem(convert(whole), T8.astype(float))).objective == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"triplets": []}, "no triplets"),
        ({"triplets": [[0, 1, 2], [0, -1, 2]]}, r"triplets\[1\].*negative"),
        ({"triplets": [[0, 1.5, 2]]}, "whole numbers"),
        ({"triplets": [[1, 2, 8]]}, "count from 1"),
        ({"triplets": [[0, 1]]}, "3 or 4 columns"),
        ({"lam": 0}, "lam must be a positive number"),
        ({"n_metrics": 0}, "at least 1"),
        ({"kappa": "best"}, "Allowed: 'ads', 'ovs'"),
        ({"loss": "log"}, "Allowed: 'hinge'"),
        ({"penalty": "l0"}, "Allowed: 'trace'"),
        ({"penalty": ["trace"] * 2, "n_metrics": 3}, "list of penalties gives 2"),
        ({"kappa": um.ClassKappa(Y)}, "18 rows, but X has 8"),
        ({"penalty": um.WeightedTrace(B)}, "X has 2 columns"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(um.InputError, match=message):
        um.UM2LProblem(**{"X": X8, "triplets": T8, **arguments})


def test_bad_parts_are_refused():
    problem = um.UM2LProblem(X8, T8, n_metrics=2, kappa="ovs")
    with pytest.raises(um.InputError, match=r"far side takes the max.*not convex"):
        problem.fix(near=np.zeros(len(T8)))
    with pytest.raises(um.InputError, match="the metrics are 0 to 1"):
        problem.fix(np.full(len(T8), 2), np.zeros(len(T8)))
    with pytest.raises(um.InputError, match="needs a convex problem"):
        um.formulate(problem)
    with pytest.raises(um.InputError, match="indefinite"):
        um.WeightedTrace(np.diag([1.0, -1]))
    with pytest.raises(um.InputError, match="negative"):
        um.LocalKappa([[1, -1]])


def test_objective_refuses_infeasible_candidates():
    with pytest.raises(um.InfeasibleError):
        um.UM2LProblem(X8, T8).objective(np.diag([1.0, -0.01]))
    with pytest.raises(um.InfeasibleError):
        um.UM2LProblem(X8, T8, penalty="unit_trace").objective(np.eye(2))
    with pytest.raises(um.InputError, match=r"needs shape \(1, 2, 2\)"):
        um.UM2LProblem(X8, T8).objective(np.eye(3))


def test_triplets_that_repeat_an_object_are_scored_as_written():
    with pytest.warns(um.DataWarning, match="2 of 3 triplets repeat") as caught:
        problem = um.UM2LProblem(X8, [[0, 1, 1], [2, 2, 5], [0, 1, 5]], loss="hinge")
    assert len(caught) == 1
    assert_solves(problem, um.solve(problem, "exact").objective, "fast", known_to=1e-6)
    assert problem.objective(np.eye(2)) == pytest.approx(1 / 3 + 2e-3)
