"""The search for impostors misses none, whichever way it is cut up, and a deadline is honest."""

from fractions import Fraction

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx._base import workers
from um2l_cvx._base.workers import Alarm, working
from um2l_cvx.problems.margins import impostors, shortlist


@pytest.fixture
def small_cells(monkeypatch):
    sizes = {"_OWN_CELL": 10, "_CELL": 16, "_MIXED_CELL": 7, "_ANCHORS": 4, "_TILE": 32}
    for name, value in (sizes | {"_BATCH": 50}).items():
        monkeypatch.setattr(shortlist, name, value)


def classes(seed, sizes=(40, 25, 12, 5, 4), d=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return 2 * rng.normal(size=(len(sizes), d))[y] + rng.normal(size=(len(y), d)), y


def found_pairs(Y, y, radius, doubt):
    order, cells = shortlist.arrange(Y, y)
    search = shortlist.Shortlist(Y[order], cells, radius[order], doubt[order])
    tiles = [tile for cell in cells for batch in search.batches(cell, Alarm()) for tile in batch]
    pairs = [zip(order[t.anchors[t.i]], order[t.others[t.j]], strict=True) for t in tiles]
    return [pair for each in pairs for pair in each]


@pytest.mark.parametrize("offset", [0.0, 30.0, 1e7])
@pytest.mark.parametrize("d", [1, 3])
def test_a_pair_one_rounding_inside_its_radius_is_found_once(small_cells, d, offset):
    Y, y = classes(0, d=d)
    Y, rng = Y + offset, np.random.default_rng(1)
    exact = np.vectorize(Fraction, otypes=[object])(Y)
    squared = ((exact[:, None] - exact) ** 2).sum(axis=2)
    partners = [rng.choice(np.flatnonzero(y != code)) for code in y]
    radius = np.nextafter(squared[np.arange(len(y)), partners].astype(float), np.inf)
    radius[0] = -np.inf
    found = found_pairs(Y, y, radius, np.zeros(len(y)))
    inside = (squared < radius[:, None].astype(object)) & (y[:, None] != y)
    assert set(zip(*np.nonzero(inside), strict=True)) <= set(found)
    assert len(found) == len(set(found))
    assert all(i != 0 for i, _ in found)


def test_doubt_widens_the_search_on_both_sides(small_cells):
    Y, y = classes(2, d=1)
    doubt = np.where(np.arange(len(y)) % 5, 0.0, 9.0)
    inside = (0.01 + doubt + doubt[:, None] > (Y - Y.T) ** 2) & (y[:, None] != y)
    found = found_pairs(Y, y, np.full(len(y), 0.01), doubt)
    assert set(zip(*np.nonzero(inside), strict=True)) <= set(found)


def listed_twin(problem):
    rows = [
        (i, j, k) for i, j in problem.targets for k in np.flatnonzero(problem.y != problem.y[i])
    ]
    triplets = np.array(rows)
    weights = problem.weights[triplets[:, 0]]
    return um.LMNNProblem(problem.X, triplets, loss=problem.loss, weights=weights)


@pytest.mark.parametrize("crowded", [0, 10**9], ids=["products", "differences"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_score_is_that_of_the_listed_triplets(small_cells, monkeypatch, loss, crowded):
    monkeypatch.setattr(impostors, "_CROWDED", crowded)
    monkeypatch.setattr(impostors, "_CROWDED_SHARE", 0)
    X, y = classes(3)
    X[y == 0] += 1e5 * (np.arange(40) % 2)[:, None]  # far from the centre, a product loses digits
    X[y == 1] += 1e5 * (np.arange(25) % 2)[:, None]
    rng = np.random.default_rng(0)
    problem = um.LMNNProblem.from_labels(X, y, loss=loss, weights=rng.random(len(y)))
    twin = listed_twin(problem)
    for size in 1e-3, 0.3, 10:
        L = size * rng.normal(size=(3, 2))
        assert problem.objective(L @ L.T) == pytest.approx(twin.objective(L @ L.T), rel=1e-9)


def test_too_many_close_rows_leave_the_deepest(small_cells):
    problem = um.LMNNProblem.from_labels(*classes(4))
    margins, M = problem.margins, np.eye(3)[None]
    (score, every), (capped, few) = (margins.scan(M, 0.1, limit) for limit in (10**6, 80))
    assert every.complete
    assert not few.complete
    assert capped == score
    assert len(few.keys) == 80
    inside = margins.comparisons.rows(every.keys).margins(margins.points, M) < 1
    assert few.n_inside == every.n_inside == inside.sum() > 80
    assert np.isin(few.keys, every.keys).all()
    assert (margins.comparisons.rows(few.keys).margins(margins.points, M) < 1).all()


@pytest.mark.parametrize("looks", [0, 20, 60])
def test_a_scan_that_is_cut_short_still_encloses_the_objective(small_cells, monkeypatch, looks):
    X, y = classes(5)
    problem = um.LMNNProblem.from_labels(X, y, weights=1 + np.arange(len(y)) % 3)
    for M in 1e-9 * np.eye(3), np.eye(3):  # near zero, the loose bound is nearly attained
        truth, clock, cuts = problem.objective(M), iter(range(10**9)), []
        with monkeypatch.context() as patch, working(on_cut=lambda cuts=cuts: cuts.append(1)):
            patch.setattr(Alarm, "rings", lambda _, clock=clock: next(clock) >= looks)
            value, error = problem.score(M)
        assert cuts
        assert value - error <= truth < value


def test_a_solve_says_that_its_objective_is_loose(monkeypatch):
    problem = um.LMNNProblem.from_labels(*classes(6))
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_NEGLIGIBLE", 0)
        patch.setattr("um2l_cvx._run.cutoff_for", lambda started, deadline: deadline)
        with pytest.warns(um.ConvergenceWarning, match="only an upper bound"):
            solution = um.solve(problem, init=np.eye(3), max_time=0)
        exact = problem.objective(solution.x)  # the limit ended with the solve
    assert solution.status == "time_limit"
    assert solution.certificate.upper == solution.objective > 2 * exact
    assert not um.solve(problem, max_time=1000).notes


def test_a_fold_sums_a_batch_whose_last_pair_lies_just_outside_the_margin(monkeypatch):
    """The search is in single precision, so it lists such a pair, which then has no row."""
    monkeypatch.setattr("um2l_cvx.problems.points._MANY_PAIRS", 0)
    X, y = np.r_[np.arange(12) / 100, 0.11 + np.hypot(1, 0.02) + 1e-9][:, None], np.arange(13) % 2
    problem = um.LMNNProblem.from_labels(X, y, targets=[[0, 2], [1, 3], [4, 6], [5, 7], [11, 9]])
    fold = problem.margins.scan(np.ones((1, 1, 1)), 0.0, 1000, np.zeros(0, dtype=np.int64))[1]
    assert len(fold.keys) == 5 * 6
    assert fold.gain == pytest.approx(30)  # each has the slope 1
