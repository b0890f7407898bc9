"""Gradients, conjugates and the alternative code paths of the margin solvers."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import blobs

import um2l_cvx as um
from um2l_cvx._numerics.linalg import project_psd
from um2l_cvx._numerics.pairs import Coordinates, FewPairs, ManyPairs
from um2l_cvx._run import Request, Run
from um2l_cvx.problems.cone import WHOLE
from um2l_cvx.problems.penalties import PENALTIES
from um2l_cvx.problems.penalties.base import propose
from um2l_cvx.problems.points import Points
from um2l_cvx.solvers.first_order import impostor_stages
from um2l_cvx.solvers.first_order import soft_minimum as _crowded
from um2l_cvx.solvers.first_order.factor_descent import systematic_sample
from um2l_cvx.solvers.first_order.losses import _prox_by_root, smooth_loss
from um2l_cvx.solvers.first_order.penalties import smooth_penalty
from um2l_cvx.solvers.first_order.working_set import RowLoss, WorkingSet
from um2l_cvx.solvers.interior import finish as _finish
from um2l_cvx.solvers.outer.annealing import SoftObjective

X, Y = blobs(0, n=15, d=3)
TRIPLETS = um.make_triplets(X, Y, n_neighbors=2, n_impostors=3)
LOSSES = ["hinge", "squared_hinge", "smooth_hinge"]


def assert_gradient(function, x):
    direction = np.random.default_rng(1).normal(size=x.shape)
    slope = (function(x + 1e-6 * direction)[0] - function(x - 1e-6 * direction)[0]) / 2e-6
    assert np.vdot(function(x)[1], direction) == pytest.approx(slope, rel=1e-5)
    assert slope != 0


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kappa", ["rgs", "acs"])
def test_gradient_of_the_smoothed_rows(kappa, loss):
    margins = um.UM2LProblem(X, TRIPLETS, n_metrics=2, kappa=kappa, loss=loss).margins
    rng = np.random.default_rng(0)
    keys = np.flatnonzero(rng.random(margins.comparisons.n_keys) < 0.5)
    rows = margins.comparisons.rows(keys)
    smooth = smooth_loss(margins.fit.loss, margins.fit, rows.group, rng.random(len(keys)) / 4, 0.5)
    term = RowLoss(WorkingSet(rows, margins.fit, [Coordinates(X)] * 2), smooth)
    assert_gradient(lambda L: term(list(L)), 0.3 * rng.normal(size=(2, 3, 2)))


@pytest.mark.parametrize("name", PENALTIES)
def test_gradient_of_the_smoothed_penalties(name):
    L = np.random.default_rng(0).normal(size=(4, 2)) * [[1], [1], [1e-3], [1]]
    smooth = smooth_penalty(PENALTIES[name](0.3), np.eye(4))
    smooth.tighten(L, 1.0, 1.0)
    smooth.advance(L[::-1])
    assert_gradient(smooth, L)
    np.testing.assert_allclose(2 * smooth.gradient(L) @ L, smooth(L)[1])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kappa", ["ads", "ovs", um.Kappa(near="min", far="sum")])
def test_gradient_of_the_annealed_objective(kappa, penalty):
    problem = um.UM2LProblem(X, TRIPLETS, n_metrics=2, kappa=kappa, penalty=penalty, lam=0.1)
    rng = np.random.default_rng(0)
    assert_gradient(SoftObjective(problem, rng), rng.normal(size=18))


def test_a_systematic_sample_keeps_heavy_rows_as_they_are_and_stands_for_the_rest():
    rng = np.random.default_rng(0)
    weights = rng.random(20_000) * (rng.random(20_000) < 0.5)
    weights[::2000] = 100
    which, multiples = systematic_sample(weights, 500)
    assert weights[which].all()
    assert multiples[weights[which] == 100].tolist() == [1] * 10
    assert weights[which] @ multiples == pytest.approx(weights.sum(), rel=0.02)


@pytest.mark.parametrize("name", ["frobenius", "identity", "unit_trace"])
def test_fenchel_young_holds_with_equality_at_the_maximiser(name):
    penalty, rng = PENALTIES[name](0.3), np.random.default_rng(0)
    S = rng.normal(size=(4, 4))
    S += S.T
    top = np.linalg.eigh(S)[1][:, -1:]
    best = top @ top.T if name == "unit_trace" else project_psd(penalty.minimiser(4) + S / 0.6)
    assert np.vdot(S, best) - penalty.value(best) == pytest.approx(
        penalty.cover(propose([penalty], S, {}, WHOLE)[1], 4).cost
    )


@pytest.mark.parametrize(("d", "K"), [(4, 1), (4, 3), (130, 2)])
def test_every_way_to_measure_pairs_agrees(d, K):
    rng = np.random.default_rng(0)
    points, L = rng.normal(size=(20, d)), rng.normal(size=(K, d, 3))
    pairs, weights = rng.integers(20, size=(90, 2)), rng.normal(size=90)
    V = points[pairs[:, 0]] - points[pairs[:, 1]]
    expected, S = ((V @ L) ** 2).sum(axis=2), (V.T * weights) @ V
    np.testing.assert_allclose(
        Points(points, np.arange(20)).distances(L @ L.mT, pairs), expected, atol=1e-9
    )
    for operator in FewPairs(Coordinates(points), pairs), ManyPairs(points, pairs):
        distances, E = operator.measure(L[0])
        np.testing.assert_allclose(distances, expected[0], atol=1e-9)
        np.testing.assert_allclose(operator.scatter(weights), S, atol=1e-9)
        np.testing.assert_allclose(operator.pull_back(E, weights), S @ L[0], atol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_dense_path_for_many_metrics(loss, monkeypatch):
    points, y = blobs(1, n=45)
    triplets = um.make_triplets(points, y)
    problem = um.UM2LProblem(points, triplets, n_metrics=3, loss=loss, lam=0.01)
    problem = problem.fix(y[triplets[:, 0]])
    optimum = um.solve(problem).objective
    monkeypatch.setattr(_crowded, "_MANY_ROWS", 0)
    solution = um.solve(problem, tol=1e-4)
    shares = solution.certificate.multipliers
    assert "shares" in shares
    assert solution.certificate.lower <= optimum <= solution.objective * (1 + 1e-6)
    keys, alpha, U = problem.margins.unpack(shares)
    by_rows = problem.dual_bound({"alpha": alpha, "index": keys, "U": U})
    assert by_rows == pytest.approx(solution.certificate.lower, rel=1e-9)


@pytest.mark.parametrize("loss", ["hinge", "smooth_hinge"])
def test_a_finish_that_settles_most_rows_still_reaches_the_optimum(loss, monkeypatch):
    for name, value in {"_SAMPLE": 1500, "_EACH_UNKNOWN": 0, "_FOLDS": 0}.items():
        monkeypatch.setattr(impostor_stages, name, value)
    problem = um.LMNNProblem.from_labels(*blobs(0, n=90, spread=0.3), loss=loss)
    run = Run(problem, Request(tol=1e-9), "fast")
    stages = impostor_stages.ImpostorStages(problem, run)
    while stages.unsettled > 1e-4:
        stages.stage()
    assert stages.working.settled.rows > 3 * len(stages.keys)
    _finish.finish(stages, depth=1.0)
    assert run.gap < (1e-9 if loss == "hinge" else 1e-3)  # only there do settled rows not bend
    assert um.solve(problem, tol=1e-9).status == "optimal"


@pytest.mark.parametrize("cap", [0.01, 2.0, np.inf])
def test_the_prox_of_a_loss_that_has_only_a_gradient_is_right_at_any_step(cap):
    rng = np.random.default_rng(0)
    step, size = 10 ** rng.uniform(-12, 12, (2, 2000))
    r = size * rng.normal(size=len(size))
    huber = SimpleNamespace(gradient=lambda s: np.clip(s, 0, cap))
    slope = np.clip(r / (1 + step), 0, cap)
    found = huber.gradient(_prox_by_root(huber, r, step))
    assert found == pytest.approx(slope, rel=1e-12, abs=1e-12)
