import numpy as np
import pytest
from helpers import blobs
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles

import um2l_cvx as um

X, Y = blobs(0, n=40)


@pytest.mark.parametrize("variant", ["paper", "metric-learn"])
def test_lfda_is_its_definition_by_pairs(variant):
    apart, same, n = cdist(X, X), Y[:, None] == Y, len(Y)
    reach = np.sort(np.where(same, apart, np.inf))[:, 3]
    for rows in (np.flatnonzero(c == Y) for c in range(3) if variant != "paper"):
        reach[rows] = np.partition(apart[np.ix_(rows, rows)], 3, axis=0)[:, 3]
    scale, sizes = np.outer(reach, reach), same.sum(axis=0)
    A = (scale > 0) * np.exp(-(apart**2) / np.maximum(scale, 1e-300))
    weights = np.where(same, A * (1 / n - 1 / sizes), 1 / n), same * A / sizes
    D = X[:, None] - X
    values, vectors = eigh(*(np.einsum("ij,ijk,ijl->kl", W, D, D) / 2 for W in weights))
    L = (vectors * np.sqrt(values + 2 * (variant != "paper")))[:, -2:]
    model = um.LFDA.textbook(n_components=2, n_neighbors=3, variant=variant).fit(X, Y)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), L @ L.T, rtol=1e-9)


def test_rca_whitens_the_classes_whatever_the_columns():
    wild = np.column_stack([X * [1e-6, 1, 1e6, 1] + [0, 1e4, 0, 0], X[:, 1] / 3, np.full(40, 0.1)])
    for rows in X, wild:
        Z = um.RCA.textbook().fit_transform(rows, Y)[:, :4]
        rest = Z - np.array([Z[c == Y].mean(axis=0) for c in range(3)])[Y]
        np.testing.assert_allclose(rest.T @ rest / len(Z), np.eye(4), atol=1e-9)


@pytest.mark.parametrize("kind", [um.RCA, um.LFDA])
def test_a_singular_scatter_needs_shrinkage(kind):
    wide, y = blobs(1, n=24, d=40)
    with pytest.raises(um.InputError, match="shrinks the scatter"):
        kind.textbook().fit(wide, y)
    assert kind().fit(wide[::2], y[::2]).score(wide[1::2], y[1::2]) == 1


@pytest.mark.parametrize("kind", [um.RCA, um.LFDA])
def test_a_kernel_form_is_saved_whole(kind, tmp_path):
    rings, side = make_circles(80, noise=0.05, factor=0.4, random_state=0)
    um.save(kind(kernel="rbf", n_components=1).fit(rings[::2], side[::2]), tmp_path / "model")
    model = um.load(tmp_path / "model")
    assert model.score(rings[1::2], side[1::2]) == 1
    assert model.certificate_ is None
