import numpy as np
import pytest
from helpers import blobs

import um2l_cvx as um
from um2l_cvx.estimators import UM2L

X, y = blobs(3, n=90)
X = X * [1e-2, 1, 30, 1e3]
TRIPLETS = um.make_triplets(X / X.std(axis=0), y, n_impostors=None)
BATCHES = TRIPLETS[np.random.default_rng(0).integers(len(TRIPLETS), size=(60, 256))]
OPTIONS = {"n_metrics": 1, "lam": 1e-2}


@pytest.fixture(scope="module")
def solved():
    return UM2L(**OPTIONS).fit(X, triplets=TRIPLETS)


def test_a_stream_approaches_the_optimum(solved):
    model = UM2L(**OPTIONS)
    for batch in BATCHES:
        model.partial_fit(X, triplets=batch)
    assert solved.problem_.objective(model.solution_.x) < 1.05 * solved.certificate_.lower
    assert model.certificate_ is None
    assert not model.solution_.converged


def test_a_stream_goes_on_from_a_fit(solved):
    model = UM2L(**OPTIONS).fit(X, triplets=TRIPLETS).partial_fit(X[BATCHES[0, :8]])
    assert np.array_equal(model.scale_, solved.scale_)
    assert solved.problem_.objective(model.solution_.x) < 1.01 * solved.certificate_.lower
    assert not hasattr(model.fit(X, y), "stream_")


def test_neither_a_refused_batch_nor_saving_disturbs_a_stream(tmp_path):
    steady, disturbed = (UM2L().partial_fit(X, y) for _ in range(2))
    for bad in ({"X": X[:, :3], "y": y}, {"X": X, "triplets": [[0, 1, 90]]}):
        with pytest.raises(um.InputError):
            disturbed.partial_fit(**bad)
    um.save(disturbed, tmp_path / "m")
    disturbed = um.load(tmp_path / "m")
    for model in (steady, disturbed):
        model.partial_fit(X[y < 2], y[y < 2])
    assert steady.n_metrics_ == 3
    assert np.array_equal(steady.transform(X), disturbed.transform(X))
