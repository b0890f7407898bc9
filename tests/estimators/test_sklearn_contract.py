import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_array, estimator_checks

from um2l_cvx.estimators import (
    GNMDS,
    ITML,
    LMNN,
    MMC,
    UM2L,
    GMKLClassifier,
    GMKLRegressor,
    UM2LClassifier,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::um2l_cvx.DataWarning",
    # These small sets need fewer metrics than they have classes.
    "ignore::um2l_cvx._base.errors.TiedMetricsWarning",
)

TRANSFORMERS = [UM2L, LMNN, MMC, ITML]
ON_TABLES = [*TRANSFORMERS, UM2LClassifier, GMKLClassifier, GMKLRegressor]

# The other half of these checks, that a row of weight 0 is as if absent, is in test_variants.py.
COPIES = "A copy of a row is its nearest neighbour, so repeating rows changes the triplets."
NO_COPIES = {
    f"check_sample_weight_equivalence_on_{kind}_data": COPIES for kind in ("dense", "sparse")
}


@pytest.mark.parametrize("kind", ON_TABLES)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(kind):
    quicker = {"kappa": "class", "n_neighbors": 2, "n_impostors": 2}
    model = kind(tol=0.1, **quicker if kind in (UM2L, UM2LClassifier) else {})
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert len(results) > 40
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert set(failed) == set(NO_COPIES if kind in (UM2L, UM2LClassifier, LMNN) else ()), failed


class FedTables(GNMDS):
    """The checks only know tables of features, so each row is turned into some triplet."""

    def fit(self, X, y=None, *, sample_weight=None):
        return super().fit(X, sample_weight=sample_weight)

    def score(self, X, y=None):
        return super().score(X)

    def _indices(self, X, size):
        first = (1e3 * np.abs(check_array(X)).sum(axis=1)).round() % 4
        return super()._indices((first[:, None] + [0, 1, 2]) % 4, size)


COLUMNS = "The columns are the places in a comparison, not features, and there are three or four."
OBJECTS = "transform gives a row for each fitted object, not for each row of its input."
EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights and repeats pose one objective, as test_variants.py shows, but two solves of it "
        "agree only in their value, to tol, and the check wants coordinates equal to 1e-7."
    ),
    "check_n_features_in": COLUMNS,
    "check_n_features_in_after_fitting": COLUMNS,
    "check_transformer_general": OBJECTS,
    "check_transformer_data_not_an_array": OBJECTS,
    "check_methods_sample_order_invariance": OBJECTS,
    "check_methods_subset_invariance": OBJECTS,
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_gnmds_passes_the_checks_that_apply():
    results = estimator_checks.check_estimator(FedTables(n_objects=4), on_fail=None)
    assert {r["check_name"] for r in results if r["status"] == "failed"} == set(EXEMPT)


@pytest.mark.parametrize("kind", ON_TABLES)
def test_column_names_are_kept_and_checked(kind):
    X, y = blobs(0)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = kind().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.score(frame[list("dcba")], y)
    if hasattr(model, "transform"):
        out = model.set_output(transform="pandas").transform(frame)
        assert out.columns.tolist() == model.get_feature_names_out().tolist()


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_grid_search_over_a_pipeline(kind):
    X, y = blobs(1, n=45, spread=3)
    pipeline = make_pipeline(kind(), KNeighborsClassifier(3))
    grid = {f"{kind.__name__.lower()}__n_components": [2, None]}
    assert GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_score_ > 0.8


def test_gnmds_clones_pickles_and_is_tuned():
    rng = np.random.default_rng(0)
    points, rows = rng.normal(size=(10, 2)), np.argsort(rng.random((200, 10)))[:, :3]
    a, b, c = points[rows.T]
    y = np.where(((a - b) ** 2).sum(1) < ((a - c) ** 2).sum(1), 1, -1)
    search = GridSearchCV(GNMDS(), {"n_components": [1, 2]}, cv=2, error_score="raise").fit(rows, y)
    assert search.best_params_ == {"n_components": 2}
    assert search.best_score_ > 0.85
    model = search.best_estimator_
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))
    assert np.array_equal(clone(model).fit_transform(rows, y), model.embedding_)
