"""Pairs and a threshold, quadruplets and no penalty in UM²L, and constraints on GNMDS."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_solves, blobs

import um2l_cvx as um
from um2l_cvx.testing import check_solver

X, Y = blobs(0, n=24)
T = um.make_triplets(X, Y, n_neighbors=2, n_impostors=8)
PAIRS = np.vstack([T[::8, :2], T[::5, ::2]])
SIGNS = np.where(Y[PAIRS[:, 0]] == Y[PAIRS[:, 1]], 1, -1)
QUADRUPLETS = np.column_stack([T[:, :2], np.roll(T[:, ::2], 50, axis=0)])[::4]
WEIGHTS = np.random.default_rng(0).integers(3, size=len(PAIRS))
LOSSES = {"logistic": cp.logistic, "hinge": cp.pos}


def distances(M, rows, pairs):
    Z = rows[pairs[:, 0]] - rows[pairs[:, 1]]
    return cp.sum(cp.multiply(Z @ M, Z), axis=1)


def assert_every_way(problem, objective, constraints=()):
    """Against a program that is written here, in both solvers, ``verify`` and ``prove``."""
    optimum = cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")
    for solver in "exact", "fast":
        found = assert_solves(problem, optimum, solver, known_to=1e-6)
    assert um.verify(problem, found.x).status == "optimal"
    assert um.verify(problem, problem.start()).status == "suboptimal"
    assert um.prove(problem, found).relative_gap < 2e-6
    return found


@pytest.mark.parametrize("threshold", [None, 3.0, -0.5])
@pytest.mark.parametrize("loss", LOSSES)
def test_pairs(loss, threshold):
    M, b = cp.Variable((4, 4), PSD=True), cp.Variable() if threshold is None else threshold
    losses = LOSSES[loss](1 + cp.multiply(SIGNS, distances(M, X, PAIRS) - b))
    problem = um.PairProblem(X, PAIRS, SIGNS, loss=loss, threshold=threshold, weights=WEIGHTS)
    found = assert_every_way(problem, WEIGHTS @ losses / WEIGHTS.sum() + 1e-3 * cp.sum_squares(M))
    fixed = problem.replace(threshold=problem.best_threshold(found.x))
    assert fixed.objective(found.x) == pytest.approx(found.objective, rel=1e-12)


def test_the_best_threshold_may_be_negative_or_in_the_middle_of_a_gap():
    rows, pairs = [[0], [1], [4]], [[0, 1], [0, 2], [0, 2], [0, 2]]
    problem = um.PairProblem(rows, pairs, [1, -1, -1, -1], margin=0)
    assert problem.best_threshold([[0]]) == pytest.approx(-np.log(3))
    assert problem.objective([[0]]) == pytest.approx(np.log(4) - 0.75 * np.log(3))
    assert problem.replace(loss="hinge", margin=1).best_threshold([[1]]) == pytest.approx(8.5)


def test_slopes_that_do_not_balance_give_no_false_bound():
    problem = um.PairProblem(X, PAIRS, SIGNS, lam=1e6)
    best = um.solve(problem).objective
    for alpha in np.full(len(SIGNS), 0.73), 1.0 * (SIGNS < 0), 1.0 * (SIGNS > 0):
        assert problem.dual_bound({"alpha": alpha}) <= best


def test_wide_pairs_are_judged_in_their_span():
    rows = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(1000, 4)))[0].T
    for options in {}, {"threshold": 3.0, "penalty": "identity"}:
        wide, narrow = (um.solve(um.PairProblem(A, PAIRS, SIGNS, **options)) for A in (rows, X))
        assert (wide.status, len(wide.factors.axes)) == ("optimal", 1000)
        assert wide.objective == pytest.approx(narrow.objective, rel=2e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"signs": SIGNS > 0}, "must be 1 for a similar pair"),
        ({"signs": SIGNS[1:]}, "one number for each"),
        ({"signs": np.abs(SIGNS)}, "No dissimilar pair has any weight"),
        ({"weights": SIGNS < 0}, "No similar pair has any weight"),
        ({"pairs": [], "signs": []}, "no pairs"),
        ({"threshold": np.nan}, "threshold must be"),
    ],
)
def test_bad_pairs_are_refused(changes, message):
    with pytest.raises(um.InputError, match=message):
        um.PairProblem(X, PAIRS, SIGNS).replace(**changes)


@pytest.mark.parametrize("penalty", ["trace", None])
def test_quadruplets(penalty):
    M = cp.Variable((4, 4), PSD=True)
    near, far = (distances(M, X, half) for half in np.hsplit(QUADRUPLETS, 2))
    cost = cp.mean(cp.pos(1 + near - far)) + (1e-2 * cp.trace(M) if penalty else 0)
    assert_every_way(um.UM2LProblem(X, QUADRUPLETS, loss="hinge", penalty=penalty, lam=1e-2), cost)


def test_a_quadruplet_that_repeats_its_anchor_is_a_triplet():
    for kappa in "ads", um.ClassKappa(Y):
        problems = [um.UM2LProblem(X, t, n_metrics=3, kappa=kappa) for t in (T, T[:, [0, 1, 0, 2]])]
        assert len({each.objective(np.eye(4) * X[:3, None, :] ** 2) for each in problems}) == 1


@pytest.mark.parametrize("loss", LOSSES)
def test_without_a_penalty_comparisons_that_can_be_met_have_no_loss(loss):
    euclidean = um.feature_distances(X).sum(axis=0)
    true = T[euclidean[T[:, 0], T[:, 1]] < euclidean[T[:, 0], T[:, 2]]]
    found = um.solve(um.UM2LProblem(X, true, loss=loss, penalty=None))
    assert (found.status, found.certificate.zero) == ("optimal", True)


@pytest.mark.parametrize("lam", [0, 0.5])
def test_constraints_on_a_gram_matrix(lam):
    rows, eye = T[(T < 12).all(axis=1)], np.eye(12)
    apart = np.outer(eye[0] - eye[1], eye[0] - eye[1])
    limits = [{"A": eye, "upper": 3}, {"A": apart, "lower": 1, "upper": 1}]
    limits.append({"A": np.diag(eye[5]), "lower": 0.5})  # only centring makes this bind
    F = cp.Variable((11, 11), PSD=True)
    G = (Q := np.eye(12, 11) - np.eye(12, 11, -1)) @ F @ Q.T
    shortfall = 1 + distances(G, eye, rows[:, :2]) - distances(G, eye, rows[:, ::2])
    problem = um.GNMDSProblem(rows, n_objects=12, lam=lam, constraints=limits)
    stated = cp.trace(G) <= 3, cp.trace(apart @ G) == 1, G[5, 5] >= 0.5
    found = assert_every_way(problem, cp.sum(cp.pos(shortfall)) + lam * cp.trace(G), stated)
    np.testing.assert_allclose(found.x.sum(axis=1), 0, atol=1e-12)
    with pytest.raises(um.InputError, match="lam must be a positive"):
        problem.replace(lam=0, constraints=())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("pairs", {"weights": "random", "margin": "random", "constraints": "random"}),
        ("um2l", {"quadruplets": True, "penalty": None}),
        ("gnmds", {"constraints": "random", "lam": 0}),
    ],
)
def test_the_batteries_pose_them(model, options):
    report = check_solver(um.solve, model, options=options, cases=["easy"])
    assert report, report
