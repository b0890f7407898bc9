"""``max_time``, ``n_jobs`` and ``verbose`` cover the whole of a fit."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import um2l_cvx as um
from um2l_cvx._base import memory, workers
from um2l_cvx.estimators import _base, _limits
from um2l_cvx.estimators.metric import base as metric
from um2l_cvx.estimators.metric import um2l
from um2l_cvx.estimators.tuning import folds
from um2l_cvx.solvers.special import transductive_mkl

X, y = load_iris(return_X_y=True)


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(workers, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(_limits, "cutoff_for", lambda started, deadline: deadline)


@pytest.mark.parametrize("name", ["LMNN", "UM2L", "UM2LClassifier", "LMNNCV", "UM2LCV", "SCML"])
def test_the_choice_of_neighbours_keeps_to_max_time(no_grace, name):
    with pytest.raises(um.InputError, match="max_time ran out while the neighbours"):
        getattr(um, name)(max_time=0).fit(X, y)
    assert len(um.make_triplets(X, y))  # the limit ended with the fit


def test_the_solve_gets_what_posing_left(monkeypatch):
    clock, given, solve = iter([0.0, 40.0]), [], _base.solve
    monkeypatch.setattr(_limits, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(_base, "solve", lambda *a, **k: given.append(k) or solve(*a, **k))
    um.LMNN(max_time=100, tol=1e-2).fit(X, y)
    assert given[0]["max_time"] == 60


def test_the_classifier_keeps_its_first_triplets_if_it_cannot_mine_again(monkeypatch):
    first = um.UM2LClassifier(remine=False).pose(X[::3], y[::3]).triplets
    monkeypatch.setattr(folds, "spread", lambda task, parts, *_: [None] * len(parts))
    assert np.array_equal(um.UM2LClassifier().pose(X[::3], y[::3]).triplets, first)


def test_n_jobs_reaches_the_neighbours_and_the_scans(monkeypatch):
    seen = set()
    monkeypatch.setattr(workers, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(workers, "effective_n_jobs", lambda n_jobs: seen.add(n_jobs) or 1)
    um.LMNN(n_jobs=2, tol=1e-2).fit(X, y)
    assert seen == {2}


def test_a_bad_limit_leaves_no_earlier_fit():
    model = um.LMNN(tol=1e-2).fit(X, y)
    with pytest.raises(um.InputError, match="n_jobs must be"):
        model.set_params(n_jobs=0).fit(X, y)
    assert not hasattr(model, "solution_")


def test_a_fit_draws_one_line_from_its_first_phase(monkeypatch, capsys):
    from rich.progress import Progress

    phases, update = [], Progress.update
    monkeypatch.setattr(
        Progress, "update", lambda *a, **k: phases.append(k.get("phase")) or update(*a, **k)
    )
    um.LMNN(tol=1e-2, verbose=True).fit(X, y)
    assert phases[:2] == ["posing the problem", "choosing neighbours (0%)"]
    assert capsys.readouterr().err.count("objective") == 1


@pytest.mark.parametrize(
    ("name", "allowances"), [("EasyMKLClassifier", [30, 40, 70, 60, 50, 40]), ("PLML", [45, 80])]
)
def test_the_solves_of_one_fit_share_its_time(monkeypatch, name, allowances):
    clock, given, solve = itertools.count(0, 10), [], _base.solve
    monkeypatch.setattr(_limits, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(_limits, "cutoff_for", lambda *_: math.inf)
    monkeypatch.setattr(_base, "solve", lambda *a, **k: given.append(k) or solve(*a, **k))
    getattr(um, name)(max_time=100, tol=1e-2).fit(X[::3], y[::3])
    assert [options["max_time"] for options in given] == allowances


def test_a_late_threshold_is_chosen_on_a_sample(monkeypatch):
    sizes, choose = [], metric.best_threshold
    monkeypatch.setattr(
        metric, "best_threshold", lambda d, *a, **k: sizes.append(len(d)) or choose(d, *a, **k)
    )
    monkeypatch.setattr(metric, "_PRODUCT_SECONDS", 1e-2)  # as on a very slow machine
    whole, late = (um.UM2L(n_metrics=1, max_time=t).fit(X, y).threshold_ for t in (None, 50))
    assert sizes[1] < sizes[0] / 2
    assert late == pytest.approx(whole, rel=0.3)


def test_a_fit_keeps_time_for_factoring_its_metrics(monkeypatch):
    given, solve = [], _base.solve
    monkeypatch.setattr(_limits, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(um2l, "product_seconds", lambda n: 0.5)
    monkeypatch.setattr(_limits, "cutoff_for", lambda started, deadline: math.inf)
    monkeypatch.setattr(_base, "solve", lambda *a, **k: given.append(k) or solve(*a, **k))
    um.UM2L(n_metrics=2, kappa="rgs", max_time=100, tol=1e-2).fit(X, y)
    assert given[0]["max_time"] == pytest.approx(75.3)


@pytest.mark.parametrize("solver", ["fast", "first_order"])
def test_a_semidefinite_step_that_would_overrun_is_not_begun(monkeypatch, solver):
    monkeypatch.setattr(transductive_mkl, "product_seconds", lambda n: 10.0)
    model = um.TransductiveMKLClassifier(max_time=300, solver=solver)
    with pytest.warns(um.ConvergenceWarning, match="A step takes about 400 s"):
        model.fit(X[::5], y[::5] == 1)
    assert (model.solution_.status, model.solution_.n_iter) == ("time_limit", 0)


@pytest.mark.parametrize("kind", [um.LMNN, um.Bilinear, um.GMKLClassifier])
def test_a_sparse_table_that_would_not_fit_as_dense_copies_is_refused(monkeypatch, kind):
    monkeypatch.setattr(memory, "memory_left", lambda: 4e9)
    with pytest.raises(um.TooLargeError, match=r"dense copy of X \(2000, 50000\).*TruncatedSVD"):
        kind().fit(sparse.eye_array(2000, 50_000), np.arange(2000) % 2)


def test_scml_on_wide_rows_keeps_only_its_few_directions():
    rows = np.random.default_rng(0).normal(size=(12, 1000))
    model = um.SCML(n_basis=4, tol=1e-2).fit(rows, np.arange(12) % 2)
    assert len(model.thin_components_[0]) == np.count_nonzero(model.weights_)
    assert np.allclose(model.get_mahalanobis_matrix(), model.problem_.metric(model.weights_))
