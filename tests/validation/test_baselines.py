"""The paper's baselines solve their own problems, and recover what their models would draw."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import blobs
from scipy.optimize import approx_fprime

import um2l_cvx as um
from um2l_cvx.discovery import balanced_error_rate
from validation.paper import _local_metrics, _sca
from validation.paper._ego import fit_ego
from validation.paper._mac import fit_mac
from validation.paper._synthetic import made_up_ego


def test_ego_finds_overlapping_circles():
    X, links, circles = made_up_ego(0, n=70, n_circles=2)
    assert balanced_error_rate(circles, fit_ego(X, links, 2, seed=0).members) < 0.1


def test_mac_finds_rows_that_have_two_sources():
    rng = np.random.default_rng(0)
    members = np.eye(3, dtype=bool)[rng.integers(3, size=(2, 90))].any(axis=0).T
    X = members.T @ (rng.random((3, 40)) < 0.3) ^ (rng.random((90, 40)) < 0.03)
    assert balanced_error_rate(members, fit_mac(X.astype(float), 3, seed=0)) < 0.02


def test_sca_descends_on_the_likelihood_of_a_noisy_or():
    rng = np.random.default_rng(0)
    v, differences, similar = rng.normal(size=12), rng.normal(size=(9, 2)), np.arange(9) < 4
    F, b, theta = v[:8].reshape(2, 2, 2), v[8:10, None], 1 / (1 + np.exp(-v[10:, None]))
    p = (1 + np.exp(b)) / (np.exp(b) + np.exp(np.sum((differences @ F) ** 2, axis=2)))
    none = np.prod(p * theta + (1 - p), axis=0)
    value, gradient = _sca.cost(v, differences, similar)
    assert value == pytest.approx(-np.log(np.where(similar, 1 - none, none)).mean())
    slopes = approx_fprime(v, lambda v: _sca.cost(v, differences, similar)[0])
    assert gradient == pytest.approx(slopes, abs=1e-5)


def test_sca_gives_each_kind_of_likeness_a_component():
    X = np.random.default_rng(0).normal(size=(60, 3))
    close = np.abs(X[:, None, :2] - X[:, :2]).min(axis=2) < 0.15
    weights = np.sum(_sca.fit_to_links(X, close, 2, seed=0).factors ** 2, axis=2)
    assert sorted(weights.argmax(axis=1)) == [0, 1]
    assert (weights.max(axis=1) > 0.95 * weights.sum(axis=1)).all()


def test_local_scml_improves_on_its_global_start(monkeypatch):
    monkeypatch.setattr(_local_metrics, "ROUNDS", 4)
    X, y = blobs(0, n=40, spread=2.5)
    model = _local_metrics.LocalSCML().fit(X, y)
    assert min(model.objectives_) < 0.8 * model.objectives_[0]
    assert model.score(X, y) > 0.9


def test_multi_metric_lmnn_reaches_the_optimum_over_all_impostors():
    X, y = blobs(0, n=30, d=2, classes=2, spread=3)
    M, every = (
        [cp.Variable((2, 2), PSD=True) for _ in "ab"],
        um.make_triplets(X, y, n_impostors=None),
    )

    def d(pairs):
        Z = X[pairs[:, 0]] - X[pairs[:, 1]]
        own = [Z * (y[pairs[:, 1:]] == k) for k in (0, 1)]
        return sum(cp.sum(cp.multiply(z @ m, z), axis=1) for z, m in zip(own, M, strict=True))

    hinges = cp.pos(1 + d(every[:, :2]) - d(every[:, ::2]))
    whole = cp.Problem(cp.Minimize(cp.sum(d(np.unique(every[:, :2], axis=0))) + cp.sum(hinges)))
    model = _local_metrics.multi_metric_lmnn(X, y, 1e-6)
    found = model.solution_.objective * len(model.problem_.triplets)
    assert found == pytest.approx(whole.solve(solver="CLARABEL"), rel=1e-5)
