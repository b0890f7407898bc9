"""Columns that repeat others are left out if they spoil a certificate, and nothing else is."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.preprocessing import scale

import um2l_cvx as um
from um2l_cvx.estimators._labels import read_labels
from um2l_cvx.estimators.metric.redundancy import redundant_columns
from um2l_cvx.estimators.metric.supervision import Supervision

N = 90
y = np.arange(N) % 3
NOTE = "too small to certify"


def features(rng, d=3):
    return rng.normal(size=(N, d)) + 1.2 * np.eye(3, d)[y]


def shares(rng):
    parts = np.exp(0.7 * features(rng, 4)).astype("float32")
    return parts / parts.sum(axis=1, keepdims=True), 1


def embedding(rng):
    return features(rng).astype("float32") @ rng.normal(size=(3, 7)).astype("float32"), 4


def mean(rng):
    X = features(rng) * [1, 5, 20] + [0, 40, 100]
    return np.column_stack([X, X.mean(axis=1)]).astype("float32"), 1


def taxed(rng):
    X = features(rng)
    price = np.round(300 + 60 * X[:, 0], 2)
    return np.column_stack([price, np.round(X[:, 1:], 3), np.round(1.19 * price, 2)]), 1


def through_csv(X, digits):
    text = pd.DataFrame(X).to_csv(index=False, float_format=digits)
    return pd.read_csv(io.StringIO(text)).to_numpy()


FORMS = {
    "as it is": lambda X: X,
    "float64": lambda X: X.astype(float),
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "z-scores": lambda X: (X - X.mean(axis=0)) / X.std(axis=0),
    "float64 z-scores": lambda X: scale(X.astype(float)),
    "csv": lambda X: through_csv(X, None),
    "6 digits": lambda X: through_csv(X, "%.6g"),
    "float32 of 6 digits": lambda X: through_csv(X, "%.6g").astype("float32"),
    "8 digits": lambda X: through_csv(X, "%.8g"),
    "6 decimals": lambda X: through_csv(X, "%.6f"),
    "z-scores of 7 digits": lambda X: scale(through_csv(X, "%.7g")),
}
KINDS = [shares, embedding, mean, taxed]


def kept_by_a_fit(X):
    return um.LMNN.textbook(tol=1e-4).fit(X, y).problem_.X.any(axis=0)


def left_out(X, labels=y, **given):
    X = np.asarray(X, dtype=float)
    given = given or {"labels": read_labels(labels, len(X))}
    return redundant_columns(Supervision(X, np.arange(len(X)), len(X), **given), 3e-4).tolist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_lmnn_and_mmc_end_certified(kind, form):
    X, redundant = kind(np.random.default_rng(list(FORMS).index(form)))
    X = FORMS[form](X)
    for model in um.LMNN.textbook(), um.MMC.textbook(n_constraints=200):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(X, y)
        assert model.solution_.status == "optimal"
        assert np.sum(~model.problem_.X.any(axis=0)) == redundant * len(caught)
        if not caught:
            continue
        assert NOTE in model.solution_.notes[-1]
        assert np.sum(~model.components_.any(axis=0)) == redundant
        on_all_columns = model.problem_.replace(X=X).objective(model.get_mahalanobis_matrix())
        assert on_all_columns == pytest.approx(model.solution_.objective, rel=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_itml_under_the_covariance_needs_nothing_left_out(kind):
    model = um.ITML(prior="covariance").fit(kind(np.random.default_rng(0))[0], y)
    assert model.solution_.status == "optimal"


def test_the_note_names_columns_and_the_targets_are_those_of_all_columns():
    frame = pd.DataFrame(mean(np.random.default_rng(0))[0], columns=["a", "b", "c", "mean"])
    with pytest.warns(um.DataWarning, match=r"columns \('mean'\) are combinations"):
        model = um.LMNN.textbook().fit(frame, y)
    assert np.array_equal(model.problem_.targets, um.LMNNProblem.from_labels(frame, y).targets)
    assert np.array_equal(um.LMNN.textbook().pose(frame, y).X, frame)
    assert um.verify(model.problem_, model).status == "optimal"
    assert "column 3" in um.verify(model.problem_, np.eye(4)).notes[0]


def test_comparisons_serve_as_well_as_labels():
    X, _ = mean(np.random.default_rng(0))
    triplets = um.make_triplets(X, y)
    with pytest.warns(um.DataWarning, match=NOTE):
        assert um.LMNN.textbook().fit(X[triplets]).solution_.status == "optimal"
    with pytest.warns(um.DataWarning, match=NOTE):
        model = um.MMC.textbook().fit(X, similar=triplets[::10, :2], dissimilar=triplets[::9, ::2])
    assert model.solution_.status == "optimal"


@pytest.mark.parametrize("form", ["as it is", "z-scores"])
def test_a_fee_of_one_cent_in_one_class_is_kept(form):
    X, _ = taxed(np.random.default_rng(0))
    X[:, 3] = np.round(X[:, 3] + 0.01 * (y == 1), 2)
    X = FORMS[form](X)
    assert left_out(X) == []
    pairs = np.column_stack(np.triu_indices(N, 1))
    alike = y[pairs[:, 0]] == y[pairs[:, 1]]
    assert left_out(X, pairs=(pairs[alike], pairs[~alike])) == []


def test_a_small_direction_that_is_telling_exact_or_certifiable_is_kept():
    rng = np.random.default_rng(0)
    X, noise = features(rng), rng.normal(size=N)
    start = rng.integers(10**9, 2 * 10**9, N)
    counts = rng.poisson(10**6 * rng.random((N, 2)))
    sentinel = X.astype("float32")
    sentinel[[5, 9]] = 1e9
    for table in [
        np.column_stack([X, X[:, 0] + 1e-7 * (noise + 3 * (y == 0))]),
        np.column_stack([X, start, start + rng.integers(0, 2, N)]),
        np.column_stack([counts, counts.sum(axis=1) + (noise > 1)]),
        sentinel,
    ]:
        assert left_out(table) == []
    assert kept_by_a_fit(np.column_stack([X, X[:, 0] + 1e-4 * noise]).astype("float32")).all()


def test_noise_is_found_beside_a_real_small_direction():
    rng = np.random.default_rng(0)
    X = features(rng)
    X = np.column_stack([X, X[:, 0] + 1e-4 * rng.normal(size=N)])
    with pytest.warns(um.DataWarning, match=NOTE):
        assert kept_by_a_fit(np.column_stack([X, X.mean(axis=1)]).astype("float32")).sum() == 4


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_nothing_is_left_out_of_ordinary_data(name):
    X, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert left_out(X, labels) == left_out(scale(X).astype("float32"), labels) == []


def test_exact_relations_and_wide_data_are_left_to_the_problem():
    rng = np.random.default_rng(0)
    counts = rng.poisson(20, (N, 3))
    assert (
        left_out(np.column_stack([counts, counts.sum(axis=1), np.eye(4)[np.arange(N) % 4]])) == []
    )
    wide = features(rng).astype("float32") @ rng.normal(size=(3, 2 * N)).astype("float32")
    assert left_out(wide) == []


def test_diagonal_mmc_keeps_every_column():
    X, _ = mean(np.random.default_rng(0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.array_equal(um.MMC.textbook(diagonal=True).fit(X, y).problem_.X, X)
