import numpy as np
import pandas as pd
import pytest
from helpers import X8, Y8, blobs
from scipy import sparse

import um2l_cvx as um
from um2l_cvx._numerics.neighbours import nearest


def brute_force(X, linked, k, m):
    rows = []
    for i in range(len(X)):
        order = [j for j in np.argsort(((X - X[i]) ** 2).sum(axis=1), kind="stable") if j != i]
        near, far = [j for j in order if linked[i, j]], [j for j in order if not linked[i, j]]
        rows += [(i, j, other) for j in near[:k] for other in far[:m]]
    return np.array(rows)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("grid", [False, True])
def test_labels_match_brute_force_with_ties_broken_by_row(grid, offset):
    X, y = blobs(0, n=90)
    X = (np.round(X) if grid else X) + offset
    expected = brute_force(X, y[:, None] == y, 3, 10)
    np.testing.assert_array_equal(um.make_triplets(X, y), expected)


@pytest.mark.parametrize("n", [511, 512, 900])
@pytest.mark.parametrize("levels", [3, 1000])
def test_a_search_by_groups_of_candidates_matches_brute_force(n, levels):
    X = np.random.default_rng(n).integers(levels, size=(n, 3)).astype(float)
    apart = ((X[:, None] - X) ** 2).sum(axis=2) + np.diag(np.full(n, np.inf))
    found = nearest(X, np.arange(n), np.arange(n), 4)
    assert found[:, 1].tolist() == apart.argsort(axis=1, kind="stable")[:, :4].ravel().tolist()


def test_every_form_of_links_matches_brute_force():
    X, _ = blobs(1)
    pairs = np.random.default_rng(0).integers(30, size=(40, 2))
    linked = np.zeros((30, 30), dtype=bool)
    linked[pairs[:, 0], pairs[:, 1]] = True
    expected = brute_force(X, linked | linked.T, 2, 4)
    for links in (pairs, linked, sparse.coo_array(linked), sparse.csr_matrix(linked)):
        found = um.triplets_from_links(X, links, n_neighbors=2, n_impostors=4)
        np.testing.assert_array_equal(found, expected)


def test_links_between_two_sets_take_impostors_from_the_other_set():
    """Rows 0 to 19 are queries, far from their documents. Rows from 40 on are in no link."""
    X = np.random.default_rng(0).normal(size=(50, 3)) + 9.0 * (np.arange(50) < 20)[:, None]
    links = np.column_stack([np.arange(20), np.arange(20, 40)])
    _, near, far = um.triplets_from_links(X, links, n_impostors=4).T
    assert len(far) == 160
    assert np.array_equal(far // 20, near // 20)
    assert (far != near).all()
    few = um.triplets_from_links(X, links[:3], n_impostors=None)  # two sets only by chance
    assert len(few) == 6 * 48


def test_none_takes_every_impostor():
    assert len(um.make_triplets(X8, Y8, n_impostors=None)) == 8 * 3 * 4


@pytest.mark.parametrize(
    "labels", [np.array(["a", "b"])[Y8], Y8 == 1, 2 * Y8 - 1, pd.Categorical(Y8), list(Y8)]
)
def test_label_types_give_the_same_triplets(labels):
    np.testing.assert_array_equal(um.make_triplets(X8, labels), um.make_triplets(X8, Y8))


def test_small_classes_get_fewer_targets_and_one_warning():
    with pytest.warns(um.DataWarning, match="class 'lone'") as caught:
        triplets = um.make_triplets(X8, ["big"] * 7 + ["lone"])
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert 7 not in triplets[:, :2]
    assert (triplets[:, 0] != triplets[:, 1]).all()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X8, [0] * 8, "only one class"),
        (X8[:2], [0, 1], "No class has two rows"),
        (X8, Y8[:7], "7 labels, but the data have 8 rows"),
        (X8, [0, 0, 0, None, 1, 1, 1, 1], "missing label .* row 3"),
        (np.where(X8 == 2.2, np.nan, X8), Y8, "NaN at row 6, column 0"),
        (np.where(X8 == 1.3, np.inf, X8), Y8, "infinity at row 7, column 1"),
        ([[1, "x"], [2, 3]], [0, 1], "row 0, column 1 holds 'x'"),
        ([[1, 2], [3]], [0, 1], "rectangular"),
        (X8 * 1e200, Y8, "Rescale"),
    ],
)
def test_bad_tables_are_refused(X, y, message):
    with pytest.raises(um.InputError, match=message):
        um.make_triplets(X, y)


def test_links_that_give_no_triplets_are_refused():
    with pytest.raises(um.InputError, match="No triplets"):
        um.triplets_from_links(X8, np.ones((8, 8)))
