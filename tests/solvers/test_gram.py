"""GNMDS for many objects, run on few so that other solvers can check it."""

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx.solvers.special import gnmds as gram_factor
from um2l_cvx.solvers.special.gnmds import Graph

N, COUNT = 24, 300


def comparisons(width=3):
    """Noisy, with repeated objects, and without object 5."""
    rng = np.random.default_rng(0)
    points, rows = rng.normal(size=(N, 2)), rng.choice(np.r_[:5, 6:N], size=(COUNT, width))
    a, b, c, d = rows.T[[0, 1, 0, 2]] if width == 3 else rows.T
    near, far = (((points[i] - points[j]) ** 2).sum(axis=1) for i, j in ((a, b), (c, d)))
    return rows[(near < far + rng.normal(size=COUNT)) & (c != d)]


def problem_of(width=3, **options):
    with pytest.warns(um.DataWarning):
        return um.GNMDSProblem(comparisons(width), **options)


@pytest.fixture
def factors_alone(monkeypatch):
    monkeypatch.setattr("um2l_cvx.solvers.special.gnmds._MANY", 0)
    monkeypatch.setattr(gram_factor, "_PATIENCE", 10**9)


@pytest.mark.parametrize("width", [3, 4])
def test_the_graph_agrees_with_the_problem(width):
    problem, rng = problem_of(width), np.random.default_rng(1)
    graph, L = Graph(problem.listed), rng.normal(size=(N, 3))
    rows = problem.listed.rows(np.arange(problem.listed.count))
    weights, points = rng.random(len(rows.keys)), problem.margins.points
    S = points.scatter(rows.pairs[0], weights @ rows.matrix)[0]
    assert np.allclose(graph.margins(L[graph.objects]), rows.margins(points, (L @ L.T)[None]))
    assert np.allclose(graph.pull_back(weights, L[graph.objects]), (S @ L)[graph.objects])


_EACH = np.random.default_rng(2).integers(4, size=len(comparisons())).astype(float)


@pytest.mark.usefixtures("factors_alone")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"width": 4},
        {"lam": 1e3},
        {"loss": "logistic", "margin": 0.0},
        {"loss": "squared_hinge", "weights": _EACH},
        {"margin": 1e-9 * _EACH},
    ],
    ids=lambda options: "-".join(options),
)
def test_factors_reach_the_oracles_optimum(options):
    problem = problem_of(**options)
    found = um.solve(problem, max_iter=20_000)
    assert found.status == "optimal"
    assert found.objective == pytest.approx(um.solve(problem, "exact").objective, rel=2e-6)
    assert not found.x[5].any()
    assert not found.certificate.multipliers["alpha"][np.equal(options.get("weights", 1), 0)].any()


@pytest.mark.usefixtures("factors_alone")
def test_the_rank_grows_and_a_warm_start_helps(monkeypatch):
    monkeypatch.setattr(gram_factor, "_FIRST_RANK", 0)
    monkeypatch.setattr(gram_factor, "_FEWEST_SPARE", 2)
    problem = problem_of(lam=0.3)
    first = um.solve(problem, tol=1e-4, max_iter=20_000)
    assert first.status == "optimal"
    assert problem.embedding(first.x).shape[1] > 4
    assert um.solve(problem, tol=5e-5, init=first).n_iter < first.n_iter


@pytest.mark.usefixtures("factors_alone")
@pytest.mark.parametrize(
    ("costs", "note", "moves"),
    [((1e4, 1e4), "To score a point", False), ((0.0, 1e4), "No time was left", True)],
)
def test_what_cannot_be_judged_in_time_is_left_out(monkeypatch, costs, note, moves):
    monkeypatch.setattr(gram_factor, "_judging_seconds", lambda n: costs)
    problem = problem_of()
    with pytest.warns(um.ConvergenceWarning, match=note):
        found = um.solve(problem, max_time=100, max_iter=50)
    assert (found.x.any(), found.certificate.lower) == (moves, 0)
    assert found.status == ("iteration_limit" if moves else "time_limit")
    assert found.objective == problem.objective(found.x) <= len(problem.comparisons) * (1 + 1e-12)


def test_a_cut_from_a_pivoted_factor_is_the_usual_one(monkeypatch):
    problem = problem_of(rank=2)
    G = um.solve(problem_of(), tol=1e-2).x
    expected = problem.repair(G)
    monkeypatch.setattr("um2l_cvx.problems.models.gnmds._MANY", 0)
    cut = problem.repair(G)
    assert np.allclose(cut, expected)
    assert not np.allclose(cut, G)
    assert np.array_equal(problem.repair(cut), cut)
