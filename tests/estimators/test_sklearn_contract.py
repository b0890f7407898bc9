import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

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
    "ignore:Metrics .* are tied",  # these small sets need fewer metrics than they have classes
)

TRANSFORMERS = [UM2L, LMNN, MMC, ITML]
ON_TABLES = [*TRANSFORMERS, UM2LClassifier, GMKLClassifier, GMKLRegressor]


@pytest.mark.parametrize("kind", ON_TABLES)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(kind):
    model = kind(n_impostors=3, lam=0.03) if kind in (UM2L, UM2LClassifier) else kind()  # quicker
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_gnmds_fails_only_checks_that_feed_it_a_table_of_features():
    """Its X is comparisons, so the right answer to random measurements is to refuse them."""
    results = estimator_checks.check_estimator(GNMDS(), on_fail=None)
    assert sum(result["status"] == "passed" for result in results) >= 10
    for result in results:
        if result["status"] == "failed":
            error = result["exception"]
            assert "comparisons" in f"{error} {error.__cause__}", result["check_name"]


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
    search = GridSearchCV(GNMDS(2), {"lam": [1.0, 1e4]}, cv=2, error_score="raise").fit(rows, y)
    assert search.best_params_ == {"lam": 1.0}
    assert search.best_score_ > 0.85
    model = search.best_estimator_
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))
    assert np.array_equal(clone(model).fit_transform(rows, y), model.embedding_)
