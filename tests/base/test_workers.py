"""Blocks of work give one result for any workers, stop in time, and are announced."""

import threading

import numpy as np
import pytest
from joblib import parallel_config

import um2l_cvx as um
from um2l_cvx._base import workers
from um2l_cvx._base.workers import working
from um2l_cvx._numerics import neighbours, pairs
from um2l_cvx.problems.margins import shortlist
from um2l_cvx.solvers.first_order import all_pairs_descent as roaming
from um2l_cvx.solvers.first_order import impostor_stages


@pytest.fixture
def as_if_large(monkeypatch):
    for module, values in {
        workers: {"_WORTH_WORKERS": 0, "_WORTH_THREADS": 0, "_NEGLIGIBLE": 0},
        shortlist: {"_OWN_CELL": 20, "_CELL": 30},
        neighbours: {"_ENTRIES": 1},
        pairs: {"_MANY": 0, "_PART": 64, "_ROWS": 1},
        impostor_stages: {"_WIDE": 4, "_SAMPLE": 400, "_EACH_UNKNOWN": 0, "_FOLDS": 0},
        roaming: {"_BAND": 40, "_TILE": 50},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def table(d=4):
    rng, y = np.random.default_rng(0), np.arange(135) % 3
    return rng.normal(size=(3, d))[y] + rng.normal(size=(135, d)), y


def solve_large(**options):
    return um.solve(um.LMNNProblem.from_labels(*table()), tol=1e-3, **options)


def assert_same(one, other):
    assert np.array_equal(one.x, other.x)
    assert one.certificate.upper == other.certificate.upper
    assert one.certificate.lower == other.certificate.lower


def test_the_large_paths_reach_the_same_optimum(request):
    small = solve_large()
    request.getfixturevalue("as_if_large")
    large = solve_large()
    assert large.status == "optimal"
    assert not np.array_equal(small.x, large.x)
    assert small.certificate.lower <= large.objective <= 1.002 * small.certificate.lower


def test_threads_change_no_digit(as_if_large, monkeypatch):
    alone, threads, share = solve_large(), set(), workers._share
    monkeypatch.setattr(
        workers, "_share", lambda *job: threads.add(threading.get_ident()) or share(*job)
    )
    with parallel_config(n_jobs=3):
        assert_same(solve_large(), alone)
    assert threads - {threading.get_ident()}


def test_a_dask_cluster_changes_no_digit_and_keeps_the_data(as_if_large, monkeypatch):
    distributed = pytest.importorskip("distributed")
    alone, jobs, real = solve_large(), [], workers.delayed

    def watched(job):
        return lambda *given: jobs.append((job, given)) or real(job)(*given)

    monkeypatch.setattr(workers, "delayed", watched)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(
            host="127.0.0.1", protocol="tcp://", processes=False, **options
        ) as cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        assert_same(solve_large(), alone)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]
    with_data = [given[2] is not None for job, given in jobs if job is workers._remade_share]
    assert with_data[:4] == [False, False, True, True]
    assert len(with_data) > 8
    assert not any(with_data[4:])


def test_neighbours_that_cannot_be_chosen_in_time_are_a_clear_error(as_if_large):
    with working(cutoff=0.0), pytest.raises(um.InputError, match="max_time ran out"):
        um.make_triplets(*table())


def test_an_alarm_goes_on_ringing_if_the_clock_is_put_back(monkeypatch):
    with working(cutoff=workers.perf_counter() + 1000):
        alarm = workers.Alarm()
    clock = iter([alarm.at - 1, alarm.at + 1, alarm.at - 1])
    monkeypatch.setattr(workers, "time", lambda: next(clock))
    assert [alarm.rings() for _ in range(3)] == [False, True, True]


def test_every_long_phase_is_announced(as_if_large):
    heard = []
    with working(listener=heard.append):
        solve_large()
    assert {phase.partition(" (")[0] for phase in heard} == {
        "choosing neighbours",
        "preparing coordinates",
        "choosing a start",
        "descending on all the impostors",
        "scoring the impostors",
        "descending",
        "bounding the optimum",
    }


@pytest.mark.parametrize("kind", ["ties", "outlier", "tiny", "clumps"])
def test_neighbours_are_exact(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(1100, 3)) + (kind != "ties") * rng.random((1100, 3))
    X[0] += 1e9 * (kind == "outlier")
    X[::2] += 1e4 * (kind == "clumps")
    X *= 1e-40 if kind == "tiny" else 1
    rows, anchors = np.arange(len(X)), np.arange(0, len(X), 9)
    squared = ((X[anchors, None] - X) ** 2).sum(axis=2)
    squared[np.arange(len(anchors)), anchors] = np.inf
    wanted = np.argsort(squared, axis=1, kind="stable")[:, :3]
    assert np.array_equal(neighbours.nearest(X, anchors, rows, 3)[:, 1], wanted.ravel())
