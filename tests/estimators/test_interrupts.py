"""Ctrl-C loses nothing, and a fit goes on from a saved one."""

import itertools

import pytest
from helpers import blobs
from sklearn.base import clone

import um2l_cvx as um
from um2l_cvx import compat
from um2l_cvx.estimators import _base
from um2l_cvx.estimators.embedding import descent
from um2l_cvx.estimators.metric import lmnn, um2l_classifier

X, y = blobs(0, n=45, spread=1.0)
T = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
CASES = [
    (um.LMNN(), X, y),
    (um.UM2LClassifier(n_metrics=1), X, y),
    (um.ITML(), X, y),
    (um.PLML(n_metrics=2), X, y),
    (um.GMKLClassifier(), X, y),
    (um.GNMDS(2, tol=1e-3), T, None),
]


def press_ctrl_c(monkeypatch, module):
    """At the second step of the next solve."""
    steps, solve = itertools.count(), module.solve

    def callback(*step):
        if next(steps) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "solve", lambda *a, **k: solve(*a, **k, callback=callback))


@pytest.mark.parametrize(("model", "X", "y"), CASES, ids=[type(c[0]).__name__ for c in CASES])
def test_an_interrupted_fit_is_saved_and_goes_on(model, X, y, monkeypatch, tmp_path):
    model = clone(model).fit(X, y)
    before = vars(model).copy()
    press_ctrl_c(monkeypatch, _base)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X, y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    assert caught.value.solution is caught.value.estimator.solution_
    um.save(caught.value.estimator, tmp_path / "m")
    saved = um.load(tmp_path / "m")
    assert saved.solution_.status == "inaccurate"
    assert saved.solution_.notes.count("The solve was interrupted.") == 1
    assert saved.score(X, y) > 0.3
    resumed = clone(model).start_from(saved).fit(X, y)
    assert resumed.solution_.converged
    assert resumed.score(X, y) == pytest.approx(model.score(X, y), abs=0.03)


def test_an_interrupted_map_keeps_its_coordinates(monkeypatch):
    calls, minimize = itertools.count(), descent.minimize

    def interrupt(*given, **options):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return minimize(*given, **options)

    monkeypatch.setattr(descent, "minimize", interrupt)
    model = um.STE()
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(T)
    early = caught.value.estimator
    assert not hasattr(model, "embedding_")
    assert model.start_from(early).fit(T).solution_.history[0].objective == pytest.approx(
        early.stress_
    )


def test_the_solution_of_a_fold_is_not_passed_off_as_the_fit_s(monkeypatch):
    press_ctrl_c(monkeypatch, lmnn)
    model = um.LMNNCV(targets="euclidean")
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X, y)
    assert not vars(caught.value)
    assert vars(model) == vars(um.LMNNCV(targets="euclidean"))


def test_a_start_serves_once_and_must_suit_the_data():
    done = um.LMNN().fit(X, y)
    model = um.LMNN().start_from(done)
    assert model.fit(X, y).solution_.history[0].objective == pytest.approx(
        done.solution_.objective, rel=1e-3
    )
    assert model.fit(X, y).n_iter_ == done.n_iter_
    with pytest.raises(um.InputError, match="does not suit these data"):
        model.start_from(done).fit(X[:, :3], y)
    with pytest.raises(um.InputError, match="only from a fitted MMC"):
        um.MMC().start_from(done)
    with pytest.raises(um.InputError, match="no single descent"):
        um.RCA().start_from(um.RCA().fit(X, y))


def test_a_compatible_class_keeps_its_earlier_fit_too(monkeypatch):
    model = compat.LMNN().fit(X, y)
    before = model.components_
    press_ctrl_c(monkeypatch, _base)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.components_ is before


def test_the_classifier_adopts_its_start_if_the_pilot_is_interrupted(monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr(um2l_classifier, "pilot", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        um.UM2LClassifier().fit(X, y)
    assert caught.value.solution.objective < caught.value.estimator.problem_.objective_at_zero() / 2
