import pickle

import numpy as np
import pytest
from helpers import blobs
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import um2l_cvx as um

pytestmark = pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")

X, y = blobs(0, spread=1.5)
TRIPLETS = um.make_triplets(X, y, n_neighbors=2, n_impostors=2)
QUICK = {"n_impostors": 2, "tol": 1e-3}
METRICS = [
    um.DMLEig(),
    um.SCML(n_basis=8, **QUICK),
    um.LSML(n_constraints=100),
    um.LDML(n_constraints=100, tol=1e-3),
]
MODELS = [*METRICS, um.Bilinear(lam=1e-3, standardize=False, **QUICK)]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(model):
    results = check_estimator(clone(model).set_params(tol=0.1), on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_fit_classifies_verifies_and_is_kept(model, tmp_path):
    rows = X + 12 * np.eye(4)[y]
    model = clone(model).fit(rows[::2], y[::2])
    assert model.score(rows[1::2], y[1::2]) == 1
    assert um.verify(model.problem_, model, tol=model.tol).status == "optimal"
    um.save(model, tmp_path / "m")
    for again in um.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert again.score(X, y) == model.score(X, y)


@pytest.mark.parametrize("model", METRICS, ids=repr)
def test_a_metric_does_not_depend_on_the_units(model):
    units = 2.0 ** np.array([-20, 0, 3, 20])
    plain, scaled = (clone(model).fit(rows, y) for rows in (X, X * units))
    assert scaled.solution_.objective == pytest.approx(plain.solution_.objective, rel=2 * model.tol)


@pytest.mark.parametrize("labelled", [True, False])
def test_scml_makes_directions_that_tell_the_classes_apart(labelled):
    rng, classes = np.random.default_rng(0), np.arange(60) % 2
    rows = rng.normal(size=(60, 3)) + np.outer(classes, [0, 6, 0])
    given = {"y": classes} if labelled else {"triplets": um.make_triplets(rows, classes)}
    model = um.SCML(n_basis=12).fit(rows, **given)
    assert 0 < np.count_nonzero(model.weights_) < len(model.basis_) <= 12
    M = model.get_mahalanobis_matrix()
    np.testing.assert_allclose(M, (model.basis_.T * model.weights_) @ model.basis_, atol=1e-12)
    assert M[1, 1] > 4 * (M[0, 0] + M[2, 2])


def test_dml_eig_leaves_out_equal_rows_of_different_classes():
    assert um.DMLEig().fit(np.vstack([X, X[0]]), np.r_[y, y[0] + 1]).solution_.objective > 0
    with pytest.raises(um.UnboundedError, match="shrinkage"):
        um.DMLEig.textbook().fit(np.column_stack([X, y]), y)


def test_a_similarity_learns_what_no_distance_can():
    angles = np.linspace(0, 6, 15)
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    ahead = (np.arange(15)[:, None] + [0, 2, -2]) % 15
    model = um.Bilinear().fit(rows[ahead])
    assert model.score(rows[ahead]) == 1
    S = model.similarity(3 * rows, rows)
    np.testing.assert_allclose(S, rows @ model.matrix_ @ rows.T)
    np.testing.assert_allclose(model.pair_score(rows[ahead[:, :2]]), S[ahead[:, 0], ahead[:, 1]])
    with pytest.raises(um.InputError, match="fitted without labels"):
        model.predict(rows)


def test_a_row_of_zeros_is_in_no_triplet_of_the_cosine():
    model = um.Bilinear(**QUICK).fit(np.vstack([X, np.zeros(4)]), np.r_[y, 0])
    assert model.problem_.triplets.max() == len(X) - 1
    assert not model.similarity(np.zeros((1, 4)), X).any()


def test_links_teach_a_similarity_from_the_queries_to_their_documents():
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(120, 6))
    documents = np.roll(queries, 1, axis=1) + 0.1 * rng.normal(size=queries.shape)
    table = np.r_[np.zeros((1, 6)), queries[:80], documents[:80]]
    links = 1 + np.arange(160).reshape(2, 80).T
    model = um.Bilinear(**QUICK).fit(table, links=links)
    anchors, items = np.hsplit(model.problem_.triplets, [1])
    assert {*anchors.flat} == {*links[:, 0]}
    assert {*items.flat} == {*links[:, 1]}
    found = model.similarity(queries[80:], documents[80:]).argmax(axis=1)
    assert np.mean(found == np.arange(40)) > 0.8


def test_lsml_takes_quadruplets_as_numbers_or_as_points():
    rows = np.column_stack([TRIPLETS[:, :2], TRIPLETS[::-1, ::2]])
    weights = 1 + np.arange(len(rows)) % 3
    listed = um.LSML(prior="identity").fit(X, quadruplets=rows, weights=weights)
    formed = um.LSML(prior="identity").fit(X[rows], weights=weights)
    assert um.verify(listed.problem_, formed).status == "optimal"
    leads = formed.pair_distance(X[rows[:, 2:]]) - formed.pair_distance(X[rows[:, :2]])
    np.testing.assert_allclose(formed.decision_function(X[rows]), leads)
    assert formed.score(X[rows]) == np.mean(formed.predict(X[rows]) == 1) == np.mean(leads > 0)
    with pytest.raises(um.InputError, match="quadruplets that are given"):
        um.LSML().fit(X, y, weights=weights)


@pytest.mark.parametrize("kind", [um.SCML, um.Bilinear])
def test_counts_are_not_ignored(kind):
    table = np.rec.fromarrays(
        [*TRIPLETS.T, 1 + np.arange(len(TRIPLETS))], names="anchor,near,far,count"
    )
    with pytest.raises(um.InputError, match="counts each one once"):
        kind().fit(X, triplets=table)
