"""The numbers are the results of metric-learn 0.7.0 and MKLpy 0.6."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import um2l_cvx as um
from um2l_cvx import compat

X, Y = load_iris(return_X_y=True)
ROWS = np.arange(len(Y))
Z = (X - X.mean(axis=0)) / X.std(axis=0)
KERNELS = np.array([X @ X.T / 50, um.rbf_kernel(X), um.rbf_kernel(X, sigma=0.5)])


def test_rca():
    chunks = np.where(ROWS % 7 == 0, -1, 4 * Y + ROWS % 4)
    theirs = [
        [-1.254774, -1.131161, 2.623152, 3.212841],
        [0.637408, -2.784175, 0.496411, -2.529395],
    ]
    ours = compat.RCA(n_components=2, preprocessor=X).fit(ROWS, chunks).components_
    np.testing.assert_allclose(ours * np.sign(ours * theirs)[:, :1], theirs, atol=1e-6)
    whole = compat.RCA().fit(X, chunks).components_
    np.testing.assert_allclose(whole[0], [3.036418, -0.838629, -1.550551, -0.02368], atol=1e-6)


def test_chunks_are_of_one_label_and_one_size():
    labels = np.where(ROWS < 20, -3, Y)
    chunks = compat.Constraints(labels).chunks(40, 3, random_state=1)
    assert np.bincount(chunks + 1).tolist() == [30, *[3] * 40]
    assert (chunks[:20] == -1).all()
    assert all(np.ptp(Y[chunks == chunk]) == 0 for chunk in range(40))
    with pytest.raises(um.InputError, match="at most 75 chunks"):
        compat.RCA_Supervised().fit(X, Y)


def test_sdml():
    pairs = np.column_stack([ROWS, (37 * ROWS + 11) % len(Y)])
    similar = np.where(Y[pairs[:, 0]] == Y[pairs[:, 1]], 1, -1)
    model = compat.SDML(balance_param=1e-4, preprocessor=Z).fit(pairs, similar)
    theirs = [0.011946, -0.005866, 1.027261, 0.016383]
    np.testing.assert_allclose(model.get_mahalanobis_matrix()[2], theirs, atol=1e-5)
    with pytest.raises(um.UnboundedError, match="Any balance_param below"):
        compat.SDML(preprocessor=Z).fit(pairs, similar)


@pytest.mark.parametrize(
    "model",
    [
        compat.RCA_Supervised(n_chunks=30),
        compat.LFDA(k=2),
        compat.SDML_Supervised(balance_param=5e-4),
    ],
)
def test_the_supervised_forms_clone_and_pickle(model):
    fitted = pickle.loads(pickle.dumps(clone(model).fit(Z, Y)))
    before, after = (
        rows[Y == 0].var(0).sum() / rows.var(0).sum() for rows in (Z, fitted.transform(Z))
    )
    assert after < before
    assert fitted.components_.shape == (4, 4)


def test_easy_mkl():
    train = np.arange(50, 150, 2)
    known, new = KERNELS[:, train][:, :, train], KERNELS[:, train + 1][:, :, train]
    model = compat.EasyMKL().fit(list(known), Y[train])
    np.testing.assert_allclose(model.solution.weights, [0.016497, 0.258541, 0.724962], atol=1e-6)
    np.testing.assert_allclose(
        model.decision_function(new)[:3], [-0.149659, -0.138608, -0.158714], atol=2e-6
    )
    values = compat.EasyMKL(SVC(C=10)).fit(known, Y[train]).decision_function(new)
    np.testing.assert_allclose(
        values[:3], [-1.084141, -0.818115, -1.318475], atol=1e-3
    )  # libsvm's tolerance


@pytest.mark.parametrize(
    ("strategy", "keys"), [("ova", [0, 1, 2]), ("ovo", [(0, 1), (0, 2), (1, 2)])]
)
def test_easy_mkl_on_three_classes(strategy, keys):
    model = compat.EasyMKL(multiclass_strategy=strategy).fit(KERNELS[:, ::2, ::2], Y[::2])
    assert list(model.solution) == keys
    assert model.score(KERNELS[:, 1::2, ::2], Y[1::2]) > 0.9
    with pytest.raises(um.InputError, match=r"shape \(3, any, 75\)"):
        model.predict(KERNELS)
