import itertools

import numpy as np
import pytest
from helpers import blobs, reference_case

import um2l_cvx as um
from um2l_cvx._solve import inner_solver, make_request
from um2l_cvx.solvers.outer import branch_and_bound as _global
from um2l_cvx.solvers.outer.branch_and_bound_nodes import OPEN, Newton, Relaxations
from validation.global_search import faults_against_enumeration, random_problem, real_problem


def tiny(seed, kappa, **options):
    """ADS gets four near pairs; OVS two near and three far ones."""
    rng = np.random.default_rng(seed)
    if kappa == "ads":
        triplets = [(i, i + 1, far) for i in (0, 2, 4, 6) for far in range(8, 12)]
    else:
        triplets = [(0, near, far) for near in (1, 2) for far in (3, 4, 5)]
    penalty = "frobenius" if kappa == "ovs" else "l21"  # under a norm, OVS needs no search
    options = {"n_metrics": 2, "lam": 0.05, "penalty": penalty, **options}
    return um.UM2LProblem(rng.normal(size=(12, 2)), triplets, kappa=kappa, **options)


def brute_force(problem):
    sides = {"near": [0, 1]} | ({} if problem.kappa == "ads" else {"far": [0, 2]})
    choices = []
    for columns in sides.values():
        pairs, position = np.unique(problem.triplets[:, columns], axis=0, return_inverse=True)
        every = itertools.product(range(problem.n_metrics), repeat=len(pairs))
        if problem.shares_penalty and not choices:  # the metrics' order is then arbitrary
            every = [each for each in every if each[0] == 0 and each[1] <= 1]
        choices.append([np.array(metrics)[position.ravel()] for metrics in every])
    return min(um.solve(problem.fix(*each)).objective for each in itertools.product(*choices))


def search_alone(problem, monkeypatch, **limits):
    """From a poor point and with no descent, so that the tree itself must find the optimum."""
    x = problem.repair(np.broadcast_to(np.eye(problem.shape[1]), problem.shape))
    poor = um.Solution(x, problem.objective(x), "inaccurate", None)
    monkeypatch.setattr(_global, "descend", lambda *_: poor)
    request = make_request(problem, tol=1e-6, **limits)
    return _global.branch_and_bound(problem, inner_solver("fast"), request, poor)


def test_meets_the_reference():
    problem, optimum = reference_case("global_um2l_ads")
    solution = um.solve_global(problem)
    assert solution.status == "optimal"
    assert solution.objective == problem.objective(solution.x)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert optimum * (1 - 2e-6) <= solution.certificate.lower <= optimum * (1 + 1e-7)
    assert solution.n_iter < 256  # fewer nodes than there are assignments up to symmetry


@pytest.mark.parametrize(
    ("seed", "kappa", "options"),
    [
        (0, "ads", {"penalty": "trace"}),
        (1, "ads", {"penalty": "l21", "loss": "hinge"}),
        (2, "ads", {"penalty": ["frobenius", "trace"], "loss": "squared_hinge"}),
        (3, "ads", {"penalty": "frobenius", "n_metrics": 3}),
        (4, "ads", {"penalty": um.WeightedTrace(np.diag([1.0, 0.0]))}),
        (5, "ovs", {"penalty": "identity"}),
        (6, "ovs", {"penalty": "unit_trace", "loss": "hinge"}),
        (7, "ovs", {"penalty": ["trace", "identity"]}),
        (8, "ovs", {"penalty": um.WeightedTrace(np.diag([1.0, 2.0]))}),
    ],
)
def test_matches_brute_force(seed, kappa, options, monkeypatch):
    problem = tiny(seed, kappa, **options)
    solution, optimum = search_alone(problem, monkeypatch), brute_force(problem)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=2e-6)
    assert solution.certificate.lower <= optimum * (1 + 1e-9)


@pytest.mark.parametrize("kappa", ["ads", "ovs"])
def test_a_relaxation_lies_below_its_completions(kappa):
    rng = np.random.default_rng(0)
    problem = tiny(0, kappa)
    relaxations = Relaxations(problem)
    for _ in range(20):
        L = rng.normal(size=problem.shape)
        x, full = L @ L.mT, rng.integers(2, size=relaxations.size)
        partial = np.where(rng.random(len(full)) < 0.5, full, OPEN)
        completed = relaxations.relaxed(full).objective(x)
        assert max(relaxations.relaxed(partial).objective(x), problem.objective(x)) <= completed


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_time": 0}, "time_limit"),
        ({"max_iter": 6}, "iteration_limit"),
        ({"callback": lambda step: step.iteration >= 3}, "inaccurate"),
    ],
)
def test_the_bounds_are_global_when_it_stops_early(limit, status):
    problem, optimum = reference_case("global_um2l_ads")
    with pytest.warns(um.ConvergenceWarning, match="lies between"):
        solution = um.solve_global(problem, **limit)
    assert solution.status == status
    assert 0 <= solution.certificate.lower < optimum <= solution.certificate.upper * (1 + 1e-7)
    assert (np.diff([step.certificate.lower for step in solution.history]) >= 0).all()


def test_the_first_choice_is_of_a_near_pair():
    for seed in range(10):
        problem = tiny(seed, "ovs")
        relaxations, L = Relaxations(problem), np.random.default_rng(seed).normal(size=(2, 2, 2))
        choice = np.full(relaxations.size, OPEN)
        choice[relaxations.overlooked(choice[None], (L @ L.mT)[None])[1]] = 0
        assert len(relaxations.relaxed(choice).margins.comparisons.near_pairs(0)) == 1


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_random_problems_agree_with_enumeration(seed):
    assert faults_against_enumeration(random_problem(seed)) == []


@pytest.mark.parametrize("kappa", ["ads", "ovs"])
@pytest.mark.parametrize("penalty", ["l21", "trace", "identity", "unit_trace"])
def test_a_batch_proves_what_is_true_and_no_more(kappa, penalty):
    nodes = Relaxations(tiny(1, kappa, penalty=penalty, margin=2))
    choices = np.random.default_rng(0).integers(OPEN, 2, size=(3, nodes.size))
    for choice in choices:
        optimum = um.solve(nodes.relaxed(choice), tol=1e-8).objective
        low, high = (
            Newton(nodes).solve(choice[None], np.array([[np.eye(2)] * 2]), share * optimum)[0][0]
            for share in (0.99, 1.0001)
        )
        assert 0.99 * optimum <= low
        assert high <= optimum


def test_groups_bound_a_problem_that_is_too_large_for_the_tree():
    problem = real_problem(None, "wine", "ads", 44, 0)
    problem = problem.replace(weights=np.arange(len(problem.triplets)) % 3, lam=0.03)
    with pytest.warns(um.ConvergenceWarning):
        found = um.solve_global(problem, max_iter=150)
    assert found.n_iter == 150
    assert found.objective <= um.solve(problem).objective
    tree = _global._Tree(problem, inner_solver("fast"), make_request(problem, tol=1e-6), found.x)
    assert 0.5 * found.objective < max(group_bounds(tree, 25)) < found.objective


def group_bounds(tree, batches):
    return itertools.islice(_global._group_bounds(tree, lambda group: group.advance(100)), batches)


def test_groups_that_are_alike_give_the_optimum_and_no_more(monkeypatch):
    """Each pair has a twin, and twins are dealt into different groups."""
    monkeypatch.setattr(_global, "_FIRST_GROUP", 4)
    half = tiny(0, "ads", weights=np.arange(16) % 3, margin=np.linspace(1, 2, 16))
    twice = {name: np.tile(getattr(half, name), 2) for name in ("weights", "margin")}
    triplets = np.r_[half.triplets, half.triplets + 12]
    problem = half.replace(X=np.r_[half.X, half.X], triplets=triplets, **twice)
    best = um.solve_global(half)
    tree = _global._Tree(problem, inner_solver("fast"), make_request(problem, tol=1e-6), best.x)
    assert 0.9 * best.objective < max(group_bounds(tree, 99)) <= best.objective


def test_a_unit_trace_does_not_drift_near_an_optimum_of_zero():
    found = um.solve_global(real_problem(None, "wine", "ovs", 12, 6), tol=1e-3, max_iter=3000)
    assert found.status == "optimal"


def test_other_models():
    problem, optimum = reference_case("mmc_sqrt_raw")
    assert um.solve_global(problem).objective == pytest.approx(optimum, rel=2e-6)
    X, y = blobs(0, classes=2)
    with pytest.raises(um.InputError, match="n_init"):
        um.solve_global(um.ProductGMKLProblem(um.feature_distances(X), y))
