"""Many metrics of many columns keep to the time limit, and to little memory."""

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx import _run
from um2l_cvx._numerics import pairs
from um2l_cvx.solvers.first_order import stages

rng = np.random.default_rng(0)
X = rng.normal(size=(70, 50)) * np.geomspace(1e-2, 1e2, 50)
PROBLEM = um.UM2LProblem(X, um.make_triplets(X, np.arange(70) % 3), n_metrics=3)
FACTORS = list(rng.normal(size=(3, 50, 2)))
START = np.stack([L @ L.T for L in FACTORS])


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(_run, "cutoff_for", lambda started, deadline: deadline)


@pytest.mark.parametrize("problem", [PROBLEM, PROBLEM.fix(near=PROBLEM.triplets[:, 0] % 3)])
def test_a_score_that_time_cut_short_is_safe_and_says_so(no_grace, problem):
    with pytest.warns(um.ConvergenceWarning, match="only an upper bound"):
        found = um.solve(problem, init=START, max_time=0)
    assert found.status == "time_limit"
    assert problem.objective(START) < found.objective < np.inf


def test_a_late_solve_is_abandoned_between_its_metrics(no_grace, monkeypatch):
    monkeypatch.setattr(stages.Stages, "judge", None)
    for problem in PROBLEM, PROBLEM.fix(near=PROBLEM.triplets[:, 0] % 3):
        with pytest.warns(um.ConvergenceWarning):
            found = um.solve(problem, max_time=0)
        assert found.status == "time_limit"
        assert found.objective == pytest.approx(problem.objective(0 * START))


def test_distances_and_gradients_need_no_stored_projections(monkeypatch):
    listed, found = PROBLEM.listed.pairs, []
    weights = np.random.default_rng(1).normal(size=(3, len(listed)))
    for room in pairs._STORED, 0:
        monkeypatch.setattr(pairs, "_STORED", room)
        operator = pairs.StackOperator([pairs.Coordinates(X)] * 3, listed)
        found.append((operator.distances(FACTORS), operator.pull_back(FACTORS, weights)))
    assert all(E is None for E in operator._projections)
    for stored, again in zip(*found, strict=True):
        assert np.allclose(stored, again, rtol=1e-9)
