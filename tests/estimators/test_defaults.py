"""A fit at the defaults is useful, or is refused."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale

import um2l_cvx as um
from um2l_cvx import compat
from um2l_cvx.estimators._folds import row_blocks, split_comparisons, split_rows

pytestmark = pytest.mark.filterwarnings("ignore::um2l_cvx._base.errors.SmallClassWarning")

WINE, CULTIVAR = load_wine(return_X_y=True)
X, y = blobs(0, spread=1.5)
T = um.make_triplets(X, y, n_neighbors=1, n_impostors=2)
SHRUNK = [um.LMNN, um.MMC, um.DMLEig, um.RCA, um.LFDA, um.ITML, um.LSML, um.LDML]


def rough(kind, **options):
    model = kind(**options)
    return model.set_params(tol=1e-2) if "tol" in model.get_params() else model


def noisy_triplets(rng, points, count, noise):
    """Only the first two columns matter."""
    rows = rng.random((count, len(points))).argsort()[:, :3]
    near, far = (((points[rows[:, 0]] - points[rows[:, j]])[:, :2] ** 2).sum(1) for j in (1, 2))
    swap = (near > far) ^ (rng.random(count) < noise)
    return np.where(swap[:, None], rows[:, [0, 2, 1]], rows)


@pytest.mark.parametrize("kind", SHRUNK)
def test_about_as_many_rows_as_columns(kind):
    rows, digits = (each[:470] for each in load_digits(return_X_y=True))
    plain = KNeighborsClassifier(3).fit(scale(rows)[:70], digits[:70])
    model = rough(kind).fit(rows[:70], digits[:70])
    assert model.score(rows[70:], digits[70:]) > plain.score(scale(rows)[70:], digits[70:]) - 0.05


def test_only_the_textbook_model_is_warned_of_few_rows():
    rows, labels = blobs(0, n=18, d=8)
    um.LMNN(tol=0.1).fit(rows, labels)
    with pytest.warns(um.TuningWarning, match="18 rows are few for a metric on 8 columns"):
        um.LMNN.textbook(tol=0.1).fit(rows, labels)


@pytest.mark.parametrize("kind", SHRUNK)
def test_one_column_in_large_units_changes_nothing(kind):
    units = np.array([1, 2.0**20, 1, 1])
    plain, scaled = rough(kind).fit(X, y), rough(kind).fit(X * units, y)
    assert pdist(scaled.transform(X * units)) == pytest.approx(pdist(plain.transform(X)))


@pytest.mark.parametrize("kind", [um.LMNN, um.LMNNCV])
def test_noisy_triplets_give_a_useful_metric(kind):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 6))
    model = rough(kind).fit(points, triplets=noisy_triplets(rng, points, 1500, 0.25))
    assert model.score(points[noisy_triplets(rng, points, 1000, 0)]) > 0.88


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (um.LMNN(penalty="trace", lam=1e6), (X, y)),
        (um.LMNN.textbook(), (X[T[:, [0, 2, 1]]][:, [0, 1, 0]],)),
        (um.UM2L(n_metrics=1, lam=1e3), (X, y)),
        (um.UM2LCV(n_metrics=1, lam=1e3, penalty="trace", targets="euclidean"), (X, y)),
        (um.SCML(lam=1e3, basis=np.eye(4)), (X, y)),
        (um.LDML(penalty="trace", lam=1e3), (X, y)),
        (um.GNMDS(lam=1e4), (T,)),
        (um.GNMDSCV(lam=1e4), (T,)),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
def test_a_metric_of_zero_is_refused(model, data):
    with pytest.raises(um.InputError, match=r"of 0, which tells nothing apart\. No"):
        model.fit(*data)
    assert not hasattr(model, "solution_")


def test_classes_that_alternate_get_random_impostors():
    line = np.arange(40.0)[:, None]
    model = um.UM2L(n_metrics=1, n_impostors=2).fit(line, np.arange(40) % 2)
    assert "drawn at random" in model.solution_.notes[-1]
    assert (model.problem_.triplets[:, 0] % 2 != model.problem_.triplets[:, 2] % 2).all()
    assert model.components_.any()


def test_a_solve_that_stops_at_zero_leaves_euclidean_distance():
    with pytest.warns(um.ConvergenceWarning):
        model = um.UM2L(n_metrics=1, max_time=0).fit(X, triplets=T)
    assert model.transform(X).std(axis=0) == pytest.approx(1)


@pytest.mark.parametrize("kind", [um.MMC, um.DMLEig])
def test_a_class_of_one_row_with_a_column_of_its_own(kind):
    rows, labels = np.c_[WINE, np.arange(178) == 0], np.r_[7, CULTIVAR[1:]]
    model = kind().fit(rows[::2], labels[::2])
    assert model.solution_.status == "optimal"
    without = kind().fit(WINE[::2], CULTIVAR[::2]).score(WINE[1::2], CULTIVAR[1::2])
    assert model.score(rows[1::2], labels[1::2]) > without - 0.03 > 0.8


def test_a_mixture_is_not_passed_off_as_the_optimum():
    rows, digits = (each[:200] for each in load_digits(return_X_y=True))
    mixed, pure = (um.MMC(shrinkage=each).fit(rows, digits) for each in ("auto", 0.5))
    assert "mixture" in mixed.solution_.notes[-1]
    assert um.verify(mixed.problem_, mixed).status != "optimal"
    assert um.verify(pure.problem_, pure).status == "optimal"


def test_bilinear_on_raw_columns():
    assert rough(um.Bilinear).fit(WINE[::2], CULTIVAR[::2]).score(WINE[1::2], CULTIVAR[1::2]) > 0.9


def test_links_beside_labels_leave_the_choice_of_units_to_the_labels():
    rng = np.random.default_rng(0)
    links = [(i, rng.choice(np.flatnonzero(own == CULTIVAR))) for i, own in enumerate(CULTIVAR)]
    model = rough(um.Bilinear, lam=0.01).fit(WINE, CULTIVAR, links=links)
    assert model.score(WINE, CULTIVAR) > 0.9


def test_bilinear_keeps_the_cosine_against_hard_negatives():
    rng = np.random.default_rng(0)
    documents = normalize(rng.normal(size=(300, 24)))
    queries = normalize(documents + 2.5 * normalize(rng.normal(size=(300, 24))))
    hardest = np.argsort(9 * np.eye(100) - queries[:100] @ documents[:100].T)[:, :5]
    rows = [(i, 100 + i, 100 + j) for i in range(100) for j in hardest[i]]
    model = rough(um.Bilinear).fit(np.r_[queries[:100], documents[:100]], triplets=rows)
    learned, cosine = (
        np.mean(1 / np.sum(np.diag(S)[:, None] <= S, axis=1))
        for S in (
            model.similarity(queries[100:], documents[100:]),
            queries[100:] @ documents[100:].T,
        )
    )
    assert learned > cosine - 0.01


def test_folds_keep_equal_rows_groups_and_anchors_together():
    rng = np.random.default_rng(0)
    rows = np.r_[X, X[:10], [[0.0, np.nan, 1, 1], [-0.0, np.nan, 1, 1]]]
    groups = np.r_[np.arange(40) // 2, 20, 21]
    blocks = row_blocks(rows, groups)
    assert len(set(blocks)) == 16
    splits = split_rows(blocks, 3, rng, np.r_[y, y[:10], 0, 0])
    assert (np.sum([test for _, test in splits], axis=0) == 1).all()
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test])
        assert np.array_equal(test[:10], test[30:40])
        assert test[40] == test[41]
    both = np.r_[T, T[:, [1, 0, 2]]]
    for train, test in split_comparisons(both, 3, rng, row_blocks(X)):
        assert not set(both[train, 0]) & set(both[test, 0])
        assert not set(map(frozenset, both[train])) & set(map(frozenset, both[test]))


@pytest.mark.parametrize(
    "model",
    [
        um.LMNNCV(lam=10, n_neighbors=2, targets="euclidean", tol=0.1),
        um.UM2LClassifierCV(
            n_metrics=1, lam=0.01, penalty="identity", diagonal=False, targets="euclidean", tol=0.1
        ),
    ],
    ids=["lmnn", "um2l"],
)
def test_random_labels_are_not_learned_from_copies_or_subjects(model):
    rng, who = np.random.default_rng(0), np.arange(120) // 4
    rows, labels = rng.normal(size=(30, 5))[who], rng.integers(2, size=30)[who]
    shaken = rows + 0.01 * rng.normal(size=rows.shape)

    def accuracy(model, *data, **groups):
        return model.fit(*data, **groups).cv_results_["mean_test_accuracy"].max()

    assert accuracy(model, shaken, labels) > 0.9
    assert accuracy(model, rows, labels) < 0.72
    assert accuracy(model, shaken, labels, groups=who) < 0.72
    assert accuracy(clone(model).set_params(cv=GroupKFold(3)), shaken, labels, groups=who) < 0.72


def test_a_map_is_scored_on_new_subjects():
    rng, who = np.random.default_rng(0), np.arange(240) // 40
    own = [noisy_triplets(rng, rng.normal(size=(8, 2)), 40, 0) + 8 * k for k in range(6)]
    model = um.GNMDSCV(lam=0.1, loss="hinge", cv=3, tol=0.1)
    assert model.fit(np.vstack(own)).best_score_ > 0.62
    assert model.fit(np.vstack(own), groups=who).best_score_ < 0.55


@pytest.mark.parametrize("kind", [um.LMNN, um.RCA, um.Bilinear, um.PLML, um.EasyMKLClassifier])
def test_labels_that_are_no_classes_are_refused(kind):
    with pytest.raises(um.InputError, match="unlabeled=None"):
        kind().fit(X, y - 1)
    with pytest.raises(um.InputError, match="looks like measurements"):
        kind().fit(*load_diabetes(return_X_y=True))


def test_labels_that_only_look_odd_are_classes():
    assert um.RCA(unlabeled=None).fit(X, y - 1).classes_.tolist() == [-1, 0, 1]
    assert um.RCA().fit(X, y - 2).classes_.tolist() == [-2, -1, 0]
    assert "auto" in um.RCA().fit(X, np.array(["auto", "bus", "car"])[y]).classes_
    rows, values = load_diabetes(return_X_y=True)
    assert len(um.RCA().fit(rows, values.astype(str)).classes_) == 214
    rng = np.random.default_rng(0)
    who = np.flatnonzero(rng.random(400) < 0.67) // 2  # a fold of two rows a person
    um.RCA().fit(rng.normal(size=(200, 5))[who] + rng.normal(size=(len(who), 5)), who)


@pytest.mark.parametrize("options", [{}, {"kappa": "class"}, {"kernel": "linear"}])
def test_a_stream_keeps_the_classes_that_a_batch_lacks(options):
    model = um.UM2L(**options).partial_fit(WINE[::2], CULTIVAR[::2])
    sizes = np.bincount(model.train_classes_)
    for batch in np.arange(2, 100, 4), np.arange(0, 20, 2), np.r_[0, 2, 4, 6, 176]:
        model.partial_fit(WINE[batch], CULTIVAR[batch])
        assert np.array_equal(np.bincount(model.train_classes_), sizes)
    assert model.score(WINE[1::2], CULTIVAR[1::2]) > 0.85


def test_series_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model, (u, v) = um.MMC().fit(frame, y), (frame.iloc[k] for k in (0, 1))
    expected = model.get_metric()(X[0], X[1])
    assert model.get_metric()(u[::-1], v[::-1]) == model.get_metric()(u, v[::-1]) == expected
    assert model.pair_distance([[u[::-1], v], frame.iloc[:2, ::-1]]) == pytest.approx(expected)
    with pytest.raises(um.InputError, match="has the columns"):
        model.get_metric()(u.rename({"a": "e"}), v)
    with pytest.raises(um.InputError, match="has the columns"):
        um.MMC().fit(X, y).get_metric()(u, v[::-1])


@pytest.mark.parametrize("model", [um.TSTE(), um.GNMDS(lam=0.1), compat.STE()], ids=repr)
def test_a_map_refuses_a_new_object(model):
    known = [[0, 1, 2], [2, 3, 0], [3, 2, 1]]
    assert model.fit(known).transform(known).shape[0] == 4
    with pytest.raises(um.InputError, match="4"):
        model.transform([[4, 0, 1]])


def test_compat_lfda_gives_the_true_reason():
    rows, pairs = blobs(0, n=40, classes=20)
    with pytest.raises(um.InputError, match=r"needs three rows in each\. um2l_cvx\.LFDA\(\)"):
        compat.LFDA().fit(rows, pairs)
    with pytest.raises(um.InputError, match=r"singular \(24 rows, 40 columns\).*um2l_cvx\.LFDA"):
        compat.LFDA().fit(*blobs(1, n=24, d=40))
    assert um.LFDA().fit(rows, pairs).components_.any()


@pytest.mark.parametrize(
    "model",
    [
        um.LMNN(loss="logistic", tol=0.1),
        um.LMNN(kernel={"kernel": "rbf", "standardize": False}, tol=0.1),
        um.UM2L(kappa=um.ClassKappa(y), tol=0.1),
        um.UM2LClassifierCV(n_metrics=1, lam=0.01, diagonal=False, targets="random", tol=0.1),
    ],
    ids=["listed", "kernel", "kappa", "members"],
)
def test_a_saved_model_holds_no_row_of_weight_zero(model, tmp_path):
    weights, files = np.arange(len(X)) >= 6, [tmp_path / "a", tmp_path / "b"]
    for rows, file in zip((X, np.where(weights[:, None], X, 9.0)), files, strict=True):
        um.save(model.fit(rows, y, sample_weight=weights), file)
    first, second = map(np.load, files)
    assert all(np.array_equal(first[name], second[name]) for name in first if "arrays" in name)
    assert len(um.load(files[0]).problem_.X) == 24


def test_ldml_calls_a_pair_similar_below_its_own_threshold():
    model = um.LDML(tol=1e-4).fit(WINE[::2], CULTIVAR[::2])
    assert um.verify(model.problem_, model, tol=1e-4).status == "optimal"
    assert model.threshold_**2 == pytest.approx(model.problem_.best_threshold(model.solution_.x))
    pairs = 1 + 2 * np.random.default_rng(0).integers(89, size=(500, 2))
    same = CULTIVAR[pairs[:, 0]] == CULTIVAR[pairs[:, 1]]
    assert np.mean((model.predict_pairs(WINE[pairs]) == 1) == same) > 0.85


def test_further_forms_reach_their_problems():
    rows = np.c_[T[:, :2], T[::-1, ::2]]
    model = um.UM2L(n_metrics=1, penalty=None, tol=1e-2).fit(X, quadruplets=rows)
    assert (model.problem_.penalty, model.problem_.triplets.tolist()) == (None, rows.tolist())
    assert np.array_equal(
        clone(model).fit(X[rows]).predict(X[rows]), model.predict_quadruplets(X[rows])
    )
    budget = um.LinearConstraint(np.eye(4), upper=0.5)
    found = um.GNMDS(lam=0, constraints=[budget]).fit([[0, 1, 2], [2, 3, 0], [3, 2, 1]])
    assert np.sum(found.embedding_**2) == pytest.approx(0.5, rel=1e-4)
