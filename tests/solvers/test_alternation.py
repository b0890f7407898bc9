"""The outer loop over kappa's assignments."""

from unittest.mock import Mock

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_iris

import um2l_cvx as um
from um2l_cvx.solvers.outer import annealing as _annealing


def small(seed=0, **options):
    X, y = blobs(seed, n=24, d=3, spread=0.5)
    triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=4)
    return um.UM2LProblem(X, triplets, **{"n_metrics": 2, "lam": 1e-3, **options})


def random_start(problem, seed=0):
    L = np.random.default_rng(seed).normal(size=problem.shape)
    return problem.repair(L @ L.transpose(0, 2, 1) / problem.shape[-1])


def objectives(solution):
    return np.array([step.objective for step in solution.history])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kappa", "penalty", "solver"),
    [
        ("ads", "l21", "fast"),
        ("ads", "trace", "exact"),
        ("ovs", "identity", "fast"),
        (um.Kappa(near="sum", far="max"), "unit_trace", "fast"),
    ],
)
def test_the_default_loop_never_rises_and_ends_at_a_certified_point(kappa, penalty, solver, seed):
    problem = small(seed, kappa=kappa, penalty=penalty)
    start = random_start(problem, seed)
    solution = um.solve(problem, solver, init=start)
    assert solution.status == "stationary"
    assert solution.certificate is None
    assert (np.diff(np.r_[problem.objective(start), objectives(solution)]) <= 0).all()
    assert solution.history[-1].certificate.within(1e-6)
    near, far = problem.assign(solution.x)
    own = problem.fix(near, None if kappa == "ads" else far)
    assert um.solve(own, "exact").objective == pytest.approx(solution.objective, rel=2e-6)


@pytest.mark.parametrize("kappa", ["ads", "rgs"])
def test_fixing_both_sides_does_not_descend(kappa):
    X, y = (each[np.r_[0:20, 50:70, 100:120]] for each in load_iris(return_X_y=True))
    triplets = um.make_triplets(X, y)
    problem = um.UM2LProblem(X, triplets, n_metrics=3, kappa=kappa, penalty="frobenius", lam=0.01)
    with pytest.warns(um.ConvergenceWarning, match="objective rose"):
        paper = um.solve(problem, init=random_start(problem), alternation="paper", max_iter=8)
    assert np.diff(objectives(paper)).max() > 0.1
    assert paper.objective <= objectives(paper).min()
    assert paper.objective == pytest.approx(problem.objective(paper.x))


def test_the_papers_scheme_stops_on_a_cycle():
    problem = small(kappa="rgs", penalty="frobenius")
    with pytest.warns(um.ConvergenceWarning, match="cycle"):
        paper = um.solve(problem, init=random_start(problem), alternation="paper")
    assert paper.status == "inaccurate"
    assert paper.certificate.lower <= um.solve(problem).objective <= paper.certificate.upper


def test_the_papers_scheme_is_majorisation_for_ovs():
    problem = small(kappa="ovs", penalty="identity")
    paper = um.solve(problem, init=random_start(problem), alternation="paper")
    assert paper.status == "stationary"
    assert (np.diff(objectives(paper)) <= 0).all()


def test_ads_recovers_planted_views():
    recovered = 0
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(200, 12))
        gaps = [pdist(X[:, block : block + 3]) for block in (0, 3, 6)]
        links = sum(squareform(gap < np.quantile(gap, 0.02)) for gap in gaps)
        problem = um.UM2LProblem(X, um.triplets_from_links(X, links), n_metrics=3, penalty="trace")
        M = um.solve(problem, tol=1e-3, random_state=seed).x
        weight = np.einsum("kii->ki", M).reshape(3, 4, 3).sum(axis=2)
        pure = (weight.max(axis=1) > 0.9 * weight.sum(axis=1)).all()
        recovered += pure and sorted(weight.argmax(axis=1)) == [0, 1, 2]
    assert recovered >= 9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [0, 1])
def test_a_start_with_tied_metrics_is_escaped(scale, seed):
    problem = small(seed)
    single = um.solve(small(seed, n_metrics=1, lam=2e-3))
    solution = um.solve(problem, init=scale * np.repeat(single.x, 2, axis=0))
    assert solution.objective < 0.99 * single.objective


def test_a_start_annealed_on_a_sample_is_polished_on_every_triplet(monkeypatch):
    problem = small()
    single = um.solve(small(n_metrics=1, lam=2e-3))
    monkeypatch.setattr(_annealing, "_MAX_DISTANCES", 100)
    solution = um.solve(problem)
    assert solution.history[0].objective == pytest.approx(solution.objective, rel=1e-2)
    assert solution.objective < 0.99 * single.objective


@pytest.mark.parametrize(("kappa", "penalty"), [("ads", "l21"), ("ovs", "unit_trace")])
def test_cooling_a_given_start_gains_more_than_a_round_does(kappa, penalty, monkeypatch):
    problem = small(kappa=kappa, penalty=penalty)
    plain = um.solve(problem, init=random_start(problem))
    monkeypatch.setattr(_annealing, "_MANY_ROWS", 0)
    cooled = um.solve(problem, init=random_start(problem))
    assert cooled.history[0].objective < 0.98 * plain.history[0].objective
    assert cooled.status == "stationary"
    assert cooled.objective == problem.objective(cooled.x)
    monkeypatch.delattr("um2l_cvx.solvers.outer.assignments.cool")  # a solution has settled
    assert um.solve(problem, init=cooled).objective <= cooled.objective


def test_an_interrupt_while_a_start_cools_carries_that_start(monkeypatch):
    monkeypatch.setattr(_annealing, "_MANY_ROWS", 0)
    monkeypatch.setattr(_annealing, "minimise_stage", Mock(side_effect=KeyboardInterrupt))
    problem = small()
    with pytest.raises(KeyboardInterrupt) as caught:
        um.solve(problem, init=random_start(problem))
    assert caught.value.solution.status == "inaccurate"
    assert caught.value.solution.objective == problem.objective(random_start(problem))


def test_a_large_solve_stops_when_only_ties_are_left(monkeypatch):
    monkeypatch.setattr(_annealing, "_MAX_DISTANCES", 100)
    with pytest.warns(um.ConvergenceWarning, match="are tied"):
        solution = um.solve(small(lam=100))
    assert solution.status == "stationary"
    assert any("no other tie-break was tried" in note for note in solution.notes)
    single = um.solve(small(n_metrics=1, lam=2e-3))
    escaped = um.solve(small(), init=np.repeat(single.x, 2, axis=0))
    assert escaped.objective < 0.99 * single.objective


def test_metrics_that_stay_tied_are_reported():
    with pytest.warns(um.ConvergenceWarning, match="Metrics 0 and 1 are tied"):
        solution = um.solve(small(lam=100))
    assert solution.objective == pytest.approx(0.5)


def test_ovs_warns_about_penalties_that_are_least_at_zero():
    with pytest.warns(um.DataWarning, match="'identity'.*'unit_trace'"):
        um.solve(small(kappa="ovs", penalty="trace"))


def test_more_starts_never_hurt_and_workers_do_not_matter():
    problem = small()
    several = um.solve(problem, n_init=3)
    assert several.objective <= um.solve(problem).objective
    np.testing.assert_array_equal(um.solve(problem, n_init=3, n_jobs=2).x, several.x)


def test_starts_run_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    from joblib import parallel_config

    problem = small()
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with (
        cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
        distributed.get_task_stream(client) as stream,
    ):
        spread = um.solve(problem, n_init=3, n_jobs=2)
    assert stream.data
    np.testing.assert_array_equal(spread.x, um.solve(problem, n_init=3).x)


def test_a_warm_start_at_a_solution_stays_there():
    problem = small()
    solution = um.solve(problem)
    again = um.solve(problem, init=solution)
    assert again.objective == pytest.approx(solution.objective, rel=2e-6)


@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 1}, "iteration_limit"), ({"max_time": 0}, "time_limit")]
)
def test_limits_return_the_best_point(limit, status):
    problem = small()
    with pytest.warns(um.ConvergenceWarning, match=status):
        solution = um.solve(problem, init=random_start(problem), **limit)
    assert solution.status == status
    assert solution.objective == pytest.approx(problem.objective(solution.x))


def test_crosscheck_follows_one_trajectory():
    problem = small()
    report = um.crosscheck(problem, init=random_start(problem))
    assert report.agree
    assert report.solution.status == "stationary"
    assert len(report.steps) >= len(report.solution.history) > 1
    assert report.solution.history[0].reassigned > 0


@pytest.mark.parametrize(("seed", "scale"), [(0, 0.95), (1, 1.1), (2, 0.8)])
def test_a_small_objective_under_a_unit_trace_is_certified_relative_to_itself(seed, scale):
    X, y = scale * np.random.default_rng(seed).normal(size=(40, 8)), np.arange(40) % 2
    triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
    problem = um.UM2LProblem(X, triplets, n_metrics=3, kappa="ovs", penalty="unit_trace")
    solution = um.solve(problem, "first_order", tol=1e-3)
    assert solution.status == "stationary"
    assert 0 <= solution.history[-1].certificate.gap <= 1e-3 * solution.objective < 2e-5
