"""The kernel machines' built kernels, limits, probabilities and combined kernel."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import um2l_cvx as um
from um2l_cvx.problems.kernels import base_kernels
from um2l_cvx.problems.kernels import stack as stacks
from um2l_cvx.problems.models import product_gmkl


def classes(n, count=2, seed=0):
    y = np.arange(n) % count
    return np.random.default_rng(seed).normal(size=(n, 3)) + 2 * np.eye(3)[y], y


@pytest.mark.parametrize(("d", "offset"), [(1, 0.0), (3, 1e7), (400, 3.0)])
def test_built_kernels_would_pass_their_test_unchanged(monkeypatch, d, offset):
    monkeypatch.setattr(base_kernels, "_TILE", 16)
    X = np.repeat(np.random.default_rng(d).normal(size=(20, d)), 2, axis=0) + offset
    widths = [{"kernel": "rbf", "sigma": sigma} for sigma in (1e-3, 1.0, 1e4)]
    bank = ["linear", {"kernel": "polynomial", "degree": 4}, *widths]
    for kernels, kind in (bank, um.GMKLProblem), ("product", um.ProductGMKLProblem):
        model = um.GMKLClassifier(kernels=kernels, standardize=False)
        (problem,) = model.pose(X, np.arange(40) % 2)
        built = problem.stack.matrices
        tested = kind(built.copy(), problem.y)
        assert np.array_equal(tested.stack.matrices, built)
        assert tested.stack.ridge <= problem.stack.ridge
        assert tested.caveats == () or tested.stack.ridge > 0
        assert np.allclose(built, base_kernels.base_matrices(model.kernels_, X, X), rtol=1e-12)


@pytest.mark.parametrize("kernels", ["auto", "product"])
def test_classes_share_untested_kernels_and_files_hold_none(monkeypatch, tmp_path, kernels):
    monkeypatch.setattr(stacks, "_as_kernel", None)
    monkeypatch.setattr(product_gmkl, "_as_distances", None)
    X, y = classes(150, 3)
    model = um.GMKLClassifier(kernels=kernels, tol=1e-2).fit(X, y)
    um.save(model, tmp_path / "model.um2l")
    pickled, one_matrix = pickle.dumps(model), 8 * 150**2
    assert max(len(pickled), (tmp_path / "model.um2l").stat().st_size) < one_matrix / 2
    for copy in um.load(tmp_path / "model.um2l"), pickle.loads(pickled):
        assert np.array_equal(copy.decision_function(X), model.decision_function(X))
        (stack,) = {problem.stack for problem in (*copy.problems_, copy.problem_)}
        assert stack.unbuilt  # predictions do not need the matrices
        assert np.array_equal(stack.matrices, model.problem_.stack.matrices)
        assert copy.problem_.replace(C=2).stack is stack
        assert copy.problem_.objective(copy.solution_.x) == pytest.approx(model.solution_.objective)


def test_a_proof_confirms_the_certificate_of_built_kernels():
    model = um.GMKLClassifier().fit(*classes(16))
    proof = um.prove(model.problem_, model.solution_)
    assert proof.lower == pytest.approx(model.certificate_.lower, rel=1e-9)
    assert proof.upper == pytest.approx(model.certificate_.upper, rel=1e-7)


def test_the_classes_share_max_time(monkeypatch):
    limits, solve = [], um.GMKLClassifier._solve

    def spy(self, problem, init, *, max_time):
        limits.append(max_time)
        return solve(self, problem, init, max_time=max_time)

    monkeypatch.setattr(um.GMKLClassifier, "_solve", spy)
    um.GMKLClassifier(max_time=6000).fit(*classes(30, 3))
    assert limits == pytest.approx([2000, 3000, 6000], rel=0.05)


@pytest.mark.parametrize("kernels", ["auto", "precomputed"])
def test_kernels_that_are_not_ready_in_time_are_an_error(monkeypatch, kernels):
    monkeypatch.setattr(
        "um2l_cvx.estimators._limits.cutoff_for", lambda started, deadline: deadline
    )
    X, y = classes(300)
    with pytest.raises(um.InputError, match="max_time ran out"):
        um.GMKLClassifier(kernels=kernels, max_time=0).fit(
            X if kernels == "auto" else [np.eye(300)] * 2, y
        )


@pytest.mark.parametrize("count", [2, 3])
def test_probabilities_are_near_the_true_ones(tmp_path, count):
    (X, y), (X_new, y_new) = classes(150, count), classes(3000, count, seed=1)
    model = um.GMKLClassifier(kernels=["linear"], probability=True, tol=1e-3).fit(X, y)
    found, odds = model.predict_proba(X_new), np.exp(2 * X_new[:, :count])
    assert np.allclose(found.sum(axis=1), 1)
    assert np.array_equal(found.argmax(axis=1), model.predict(X_new))
    assert log_loss(y_new, found) < 1.25 * log_loss(y_new, odds / odds.sum(axis=1, keepdims=True))
    um.save(model, tmp_path / "model.um2l")
    assert np.array_equal(um.load(tmp_path / "model.um2l").predict_proba(X_new), found)


def test_memorised_noise_gives_no_confidence():
    X, y = classes(100)[0], np.random.default_rng(1).integers(2, size=100)
    model = um.GMKLClassifier(C=100, probability=True, tol=1e-3).fit(X, y)
    assert model.score(X, y) == 1
    assert np.median(model.predict_proba(X).max(axis=1)) < 0.7


def test_probabilities_come_only_on_request():
    X, y = classes(20)
    model = um.GMKLClassifier().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(X)
    y[0] = 2  # a class of one row
    assert np.isfinite(model.fit(X, y).predict_proba(X)).all()


@pytest.mark.parametrize(("kernels", "count"), [("auto", 2), ("auto", 3), ("product", 2)])
def test_the_combined_kernel_gives_the_decisions(kernels, count):
    (X, y), X_new = classes(30, count), classes(7, seed=1)[0]
    model = um.GMKLClassifier(kernels=kernels, tol=1e-3).fit(X, y)
    K = model.combined_kernel(X_new)
    assert K.shape == ((7, 30) if count == 2 else (3, 7, 30))
    values = (K * model.dual_coef_[:, None]).sum(axis=2).T + model.intercept_
    assert np.allclose(values.squeeze(), model.decision_function(X_new))
    assert np.allclose(model.combined_kernel(X, X_new), K.swapaxes(-1, -2))
    own = model.problems_[0].kernel(model.solutions_[0].x)
    assert np.allclose(model.combined_kernel().reshape(-1, 30, 30)[0], own)


def test_the_combined_kernel_of_precomputed_ones():
    X, y = classes(20)
    kernels = np.array([um.linear_kernel(X), um.rbf_kernel(X)])
    model = um.GMKLClassifier(kernels="precomputed").fit(kernels, y)
    assert np.allclose(model.combined_kernel(), np.tensordot(model.weights_, kernels, 1))
    assert np.allclose(model.combined_kernel(kernels[:, :4]), model.combined_kernel()[:4])
    with pytest.raises(um.InputError, match="only X"):
        model.combined_kernel(kernels, kernels)
    with pytest.raises(um.InputError, match=r"\(2, n_new, 20\)"):
        model.combined_kernel(kernels[:1])


@pytest.mark.parametrize("kernels", ["auto", "product"])
def test_with_no_time_left_each_class_gets_a_constant(monkeypatch, kernels):
    monkeypatch.setattr("um2l_cvx._numerics.svm._SECONDS", 1.0)
    X, y = classes(30, 3)
    with pytest.warns(um.ConvergenceWarning) as caught:
        model = um.GMKLClassifier(kernels=kernels, probability=True, max_time=0).fit(X, y)
    assert "calibrated on 0 of the 30 rows" in str(caught[-1].message)
    assert not model.weights_.any()
    assert [found.objective for found in model.solutions_] == pytest.approx([20] * 3)
    assert np.allclose(model.predict_proba(X), 1 / 3)
