import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.discovery import plot_profile
from um2l_cvx.testing import Benchmark, Outcome, _check

PROBLEMS = {f"mu {mu}": um.LMNNProblem.from_labels(X8, Y8, mu=mu) for mu in (0.3, 0.5)}


def halving(problem):
    best = um.solve(problem, tol=1e-8).x
    return (best + np.eye(2) / 2**k for k in itertools.count())


def test_each_answer_is_scored_against_one_solve(monkeypatch):
    solves = []
    monkeypatch.setattr(_check, "solve", lambda *a, **k: solves.append(1) or um.solve(*a, **k))
    solvers = {"ours": um.solve, "lazy": lambda p: np.eye(2), "broken": lambda p: 1 / 0}
    table = um.benchmark(solvers, PROBLEMS, tol=1e-5).table
    assert len(solves) == 2
    assert table.problem.tolist() == ["mu 0.3"] * 3 + ["mu 0.5"] * 3
    assert table.status.tolist() == ["optimal", "suboptimal", "error"] * 2
    problem = PROBLEMS["mu 0.3"]
    wanted = problem.objective(np.eye(2)) / um.solve(problem).objective - 1
    assert table.excess[:3].tolist() == pytest.approx([0, wanted, np.nan], abs=1e-5, nan_ok=True)
    assert table.time_to_tol[:3].tolist() == [table.seconds[0], math.inf, math.inf]


def test_iterates_are_followed_to_the_tolerance_off_our_clock(monkeypatch):
    now, score = [0.0], _check.score_iterate

    def passing(seconds, result):
        now[0] += seconds
        return result

    monkeypatch.setattr(_check, "perf_counter", lambda: now[0])
    monkeypatch.setattr(_check, "score_iterate", lambda *given: passing(100, score(*given)))
    solvers = {
        "halving": lambda p: (passing(1, x) for x in halving(p)),
        "stuck": lambda p: itertools.repeat(np.eye(2)),
        "diverged": lambda p: itertools.repeat(np.full((2, 2), np.nan)),
    }
    results = um.benchmark(solvers, PROBLEMS, tol=1e-3, max_time=3000)
    track = results.outcomes["mu 0.5", "halving"].track
    assert track.excess[-1] <= 1e-3 < track.excess[-2]
    assert track.times.tolist() == list(range(1, len(track) + 1))
    assert results.table.time_to_tol[3:].tolist() == [len(track), math.inf, math.inf]
    assert results.table.status[3:].tolist() == ["optimal", "suboptimal", "error"]


def test_cvxpy_programs_lend_no_answer_from_one_solver_to_the_next():
    x = cp.Variable(2, name="x")
    program = cp.Problem(cp.Minimize(cp.sum_squares(x - 3) + 4), [x <= 2])
    solvers = {
        "in place": lambda p: p.solve("CLARABEL"),
        "idle": lambda p: None,
        "by hand": lambda p: np.array([2.0, 1.0]),
        "iterates": lambda p: (np.full(2, 2 - 0.1**k) for k in range(9)),
    }
    table = um.benchmark(solvers, {"box": program}, tol=1e-5).table
    assert table.status.tolist() == ["optimal", "error", "suboptimal", "optimal"]
    assert table.excess[2] == pytest.approx(0.5, rel=1e-4)


def test_a_battery_by_name():
    table = um.benchmark({"ours": um.solve}, "mmc").table
    assert len(table) == 20
    assert set(table.status) == {"optimal"}


def test_the_profile():
    times = {"a": [1, 4, None], "b": [2, 1, None], "c": [None, 3, None]}
    problem, good = PROBLEMS["mu 0.5"], um.Verdict(status="optimal", objective=1, x=0, tol=1e-6)
    outcomes = {
        (p, solver): Outcome(name=p, problem=problem, verdict=t and good, seconds=t or 0.1)
        for solver, row in times.items()
        for p, t in zip("pqr", row, strict=True)
    }
    results = Benchmark(outcomes, 1e-6)
    assert results.profile().index.tolist() == [1, 2, 3, 4]
    thirds = np.array([[1, 1, 0], [1, 2, 0], [1, 2, 1], [2, 2, 1]])
    assert results.profile().to_numpy() == pytest.approx(thirds / 3)
    ax = pytest.importorskip("matplotlib.figure").Figure().add_subplot()
    assert plot_profile(results, ax=ax) is ax.figure
    assert ax.lines[1].get_ydata() == pytest.approx(np.array([1, 2, 2, 2, 2]) / 3)


@pytest.mark.parametrize(
    ("solvers", "problems", "message"),
    [
        ([um.solve], PROBLEMS, "solvers must"),
        ({"a": um.solve}, list(PROBLEMS.values()), "problems must"),
        ({"a": um.solve}, {"p": 3}, "Expected a problem"),
        ({"a": um.solve}, "nca", "Allowed"),
    ],
)
def test_misuse(solvers, problems, message):
    with pytest.raises(um.InputError, match=message):
        um.benchmark(solvers, problems)
