import numpy as np
import pytest
from helpers import blobs
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import um2l_cvx as um

X, Y = blobs(2, n=36, spread=3)
CLASSIFIERS = [um.EasyMKLClassifier, um.TransductiveMKLClassifier]


@pytest.mark.parametrize(
    "model",
    [
        um.RCA(),
        um.LFDA(),
        um.SDML(n_constraints=100),
        um.EasyMKLClassifier(kernels=["rbf"]),  # the transductive one shares all that is checked
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_unlabelled_rows_are_classified_after_saving(kind, tmp_path):
    hidden = np.arange(len(Y)) >= 24
    um.save(kind(unlabeled=-1).fit(X, np.where(hidden, -1, Y)), tmp_path / "model")
    model = um.load(tmp_path / "model")
    np.testing.assert_array_equal(getattr(model, "transduction_", Y), Y)
    np.testing.assert_array_equal(model.predict(X), Y)
    assert model.weights_.shape == (3, 5)
    assert not model.dual_coef_[:, hidden].any()
    assert all(um.verify(problem, model) for problem in model.problems_)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_pairwise_kernels_are_cut_into_folds(kind):
    kernels = np.stack([um.rbf_kernel(X, sigma=2), um.linear_kernel(X)], axis=2)
    assert cross_val_score(kind(kernels="pairwise"), kernels, Y == 0, cv=2).min() > 0.9
    with pytest.raises(um.InputError, match=r"\(m, n, n\) for kernels='precomputed'"):
        kind(kernels="precomputed").fit(kernels, Y)


def test_sdml_does_not_depend_on_the_units():
    units = np.array([1e-4, 1, 30, 1e5])
    plain, scaled = (um.SDML(lam=0.1).fit(rows, Y).solution_ for rows in (X, X * units))
    assert 0 < np.sum(plain.x == 0) < 12
    np.testing.assert_allclose(scaled.x * np.outer(units, units), plain.x, rtol=1e-6)
