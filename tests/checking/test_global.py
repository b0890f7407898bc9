import itertools

import numpy as np
import pytest
from helpers import blobs, reference_case

import um2l_cvx as um
from um2l_cvx.solvers.outer import branch_and_bound as _global
from um2l_cvx.solvers.outer.branch_and_bound import OPEN, Relaxations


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
        choices.append([np.array(metrics)[position.ravel()] for metrics in every])
    return min(um.solve(problem.fix(*each)).objective for each in itertools.product(*choices))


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
    monkeypatch.setattr(_global._Tree, "_descend", lambda *_: None)  # the tree alone must find it
    problem = tiny(seed, kappa, **options)
    solution, optimum = um.solve_global(problem), brute_force(problem)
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
        ({"callback": lambda step: step.iteration == 3}, "inaccurate"),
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
        choice[relaxations.next_slot(choice, L @ L.mT)] = 0
        assert len(relaxations.relaxed(choice).margins.comparisons.near_pairs(0)) == 1


def test_other_models():
    problem, optimum = reference_case("mmc_sqrt_raw")
    assert um.solve_global(problem).objective == pytest.approx(optimum, rel=2e-6)
    X, y = blobs(0, classes=2)
    with pytest.raises(um.InputError, match="n_init"):
        um.solve_global(um.ProductGMKLProblem(um.feature_distances(X), y))
