"""The estimators pass on every option of their problems, and weights mean what they say."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.base import clone

import um2l_cvx as um

X, y = blobs(0, spread=1.5)
UNITS = np.array([1e-2, 1, 30, 1e3])
T = um.make_triplets(X, y, n_neighbors=1, n_impostors=2)
COUNTS = np.arange(len(T)) % 3
ROW_WEIGHTS = np.arange(len(X)) % 4 / 2
ON_ROWS = [
    um.LMNN(standardize=True),
    um.LMNN(loss="logistic", tol=1e-4),
    um.UM2L(n_metrics=1, n_impostors=3),
    um.UM2LClassifier(n_neighbors=2, n_impostors=3, kappa="class"),
]


@pytest.mark.parametrize("kind", [um.LMNN, um.UM2L, um.UM2LClassifier])
def test_options_reach_the_problem(kind):
    options = {"loss": "squared_hinge", "margin": 0.5, "lam": 0.25, "diagonal": True, "rank": 2}
    model = kind(penalty={"trace": 1, "l1": 2}, **options)
    if kind is um.UM2LClassifier:
        model.set_params(remine=False, init="anneal")
    problem = clone(model).pose(X, y)
    assert {name: getattr(problem, name) for name in options} == options
    assert problem.penalty == {"trace": 1, "l1": 2}


@pytest.mark.parametrize("model", ON_ROWS, ids=repr)
def test_rows_of_weight_zero_are_as_if_absent(model):
    kept = ROW_WEIGHTS > 0
    wild, strange = np.where(kept[:, None], X, 50 * X), np.where(np.arange(len(y)) == 0, 7, y)
    weighted = clone(model).fit(wild, strange, sample_weight=ROW_WEIGHTS)
    short = clone(model).fit(X[kept], y[kept], sample_weight=ROW_WEIGHTS[kept])
    assert weighted.solution_.objective == pytest.approx(short.solution_.objective, rel=1e-6)
    assert weighted.transform(X) == pytest.approx(short.transform(X), abs=1e-3)
    assert weighted.threshold_ == pytest.approx(short.threshold_, rel=1e-3)
    assert weighted.classes_.tolist() == [0, 1, 2]
    assert np.array_equal(weighted.predict(X), short.predict(X))


@pytest.mark.parametrize("model", ON_ROWS[1:], ids=repr)
def test_a_row_weighs_the_triplets_that_it_anchors(model):
    for more in {}, {"triplets": T}:
        problem = model.pose(X, y, sample_weight=ROW_WEIGHTS, **more)
        assert np.array_equal(model.problem_rows_, np.flatnonzero(ROW_WEIGHTS))
        anchors = model.problem_rows_[problem.triplets[:, 0]]
        assert np.array_equal(problem.weights, ROW_WEIGHTS[anchors])


def test_links_avoid_rows_of_weight_zero():
    links, rows = y[:, None] == y, np.flatnonzero(ROW_WEIGHTS)
    problem = um.UM2L().pose(X, links=links, sample_weight=ROW_WEIGHTS)
    short = um.UM2L().pose(X[rows], links=links[np.ix_(rows, rows)])
    assert np.array_equal(problem.triplets, short.triplets)


@pytest.mark.parametrize("model", [um.LMNN(), um.UM2L(n_metrics=1, tol=1e-6)], ids=repr)
def test_whole_weights_are_repeated_triplets(model):
    points = np.concatenate([100 * X[T[:1]], X[T[1:]]])  # the first has weight 0
    weighted = clone(model).fit(points, sample_weight=COUNTS)
    repeated = clone(model).fit(points.repeat(COUNTS, axis=0))
    assert weighted.solution_.objective == pytest.approx(repeated.solution_.objective, rel=3e-6)
    assert weighted.transform(X) == pytest.approx(repeated.transform(X), abs=0.03)
    assert weighted.threshold_ == pytest.approx(repeated.threshold_, rel=0.01)


def test_whole_weights_are_repeated_comparisons():
    rows = np.argsort(np.random.default_rng(0).random((len(T), 6)))[:, :4]
    model = um.GNMDS(loss="squared_hinge", tol=1e-9)
    weighted = clone(model).fit(rows, sample_weight=COUNTS)
    repeated = clone(model).fit(rows.repeat(COUNTS, axis=0))
    assert weighted.solution_.objective == pytest.approx(repeated.solution_.objective, rel=2e-9)
    assert weighted.solution_.x == pytest.approx(repeated.solution_.x, abs=1e-4)


def test_counts_weights_and_margins_follow_the_rows_of_a_frame():
    frame = pd.DataFrame([[0, 1, 2], [1, 2, 3], [3, 0, 2]], columns=["anchor", "near", "far"])
    frame = frame.assign(votes_near=[0.5, 1, 0], votes_far=[1.5, 1, 2])
    more = {"sample_weight": [2, 0, 1]}
    for problem in (
        um.GNMDS(margin=[1, 2, 3]).pose(frame, **more),
        um.LMNN(margin=[1, 2, 3]).pose(X, triplets=frame, **more),
        um.UM2L(margin=[1, 2, 3]).pose(X, triplets=frame, **more),
    ):
        rows = problem.comparisons if isinstance(problem, um.GNMDSProblem) else problem.triplets
        assert rows.tolist() == [[0, 1, 2], [0, 2, 1], [3, 2, 0]]
        assert (problem.weights.tolist(), problem.margin.tolist()) == ([1, 3, 2], [1, 1, 3])


@pytest.mark.parametrize("model", [ON_ROWS[0], *ON_ROWS[2:]], ids=repr)
def test_constraints_are_in_the_units_of_x(model):
    contrast = np.array([0, 1, -1 / 30, 0])
    limits = [
        {"A": np.diag([1.0, 0, 0, 0]), "upper": 0},
        um.LinearConstraint(np.diag([0, 0, 0, 1.0]), 2e-6, 2e-6),
        {"A": np.outer(contrast, contrast), "lower": 20, "upper": None},
    ]
    fitted = clone(model).set_params(constraints=limits).fit(X * UNITS, y)
    for M in fitted.get_mahalanobis_matrix().reshape(-1, 4, 4):
        assert M[0, 0] == 0
        assert M[3, 3] == pytest.approx(2e-6, rel=1e-6)
        assert contrast @ M @ contrast >= 20 * (1 - 1e-6)
    assert fitted.solution_.status == "optimal"


@pytest.mark.parametrize(
    "option",
    [{"penalty": "trace"}, {"diagonal": True}, {"constraints": [{"A": np.eye(5), "upper": 1}]}],
)
def test_a_repeating_column_stays_where_the_objective_can_tell_it_apart(option):
    wide = np.column_stack([X, X[:, 0] - X[:, 1]]).astype(np.float32)
    with pytest.warns(um.DataWarning, match="combination"):
        assert not um.LMNN.textbook().fit(wide, y).problem_.X.any(axis=0).all()
    model = um.LMNN.textbook(**option).fit(wide, y)
    assert np.array_equal(model.problem_.X, wide)
    assert model.solution_.status == "optimal"


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (um.LMNN.textbook(), (X, y)),
        (um.UM2L(n_metrics=1), (X, y)),
        (um.UM2LClassifier(n_metrics=1, remine=False), (X, y)),
        (um.GNMDS(refine=False), (np.argsort(np.random.default_rng(0).random((60, 8)))[:, :3],)),
    ],
    ids=["lmnn", "um2l", "classifier", "gnmds"],
)
def test_a_fit_in_a_rank_beats_a_cut(model, data):
    fitted, cut = (
        clone(model).set_params(**{name: 1}).fit(*data) for name in ("rank", "n_components")
    )
    assert fitted.transform(data[0]).shape[1] == 1
    scores = []
    for each in fitted, cut:
        if isinstance(each, um.GNMDS):
            x = each.embedding_ @ each.embedding_.T
        else:
            scale = getattr(each, "scale_", 1)
            x = each.get_mahalanobis_matrix() * np.outer(scale, scale)
        scores.append(cut.problem_.objective(x))
    assert fitted.solution_.objective == pytest.approx(scores[0], rel=1e-9)
    assert fitted.certificate_.lower <= scores[0] < 0.99 * scores[1]


def test_several_metrics_in_a_rank():
    model = um.UM2LClassifier(rank=2, n_neighbors=2, n_impostors=3).fit(X, y)
    assert model.components_.shape == (3, 2, 4)
    assert np.linalg.matrix_rank(model.solution_.x, rtol=1e-9).max() <= 2


def test_a_stream_takes_weights_but_no_rank():
    model = um.UM2L(n_metrics=1).partial_fit(X, triplets=T, sample_weight=COUNTS)
    assert np.array_equal(model.problem_.weights, COUNTS[COUNTS > 0])
    with pytest.raises(um.InputError, match="cannot hold a rank"):
        um.UM2L(rank=2).partial_fit(X, y)


@pytest.mark.parametrize("kind", [um.LMNN, um.UM2L, um.UM2LClassifier])
def test_bad_weights_and_margins_are_refused(kind):
    for weights, message in [
        (COUNTS, "each of the 30 rows of X"),
        (-ROW_WEIGHTS, r"sample_weight\[3\] is -1.5"),
        (0 * ROW_WEIGHTS, "sample_weight is zero"),
        (y == 1, "only one class"),
    ]:
        with pytest.raises(um.InputError, match=message):
            kind().fit(X, y, sample_weight=weights)
    with pytest.raises(um.InputError, match="margin must be one number"):
        kind(margin=np.ones(len(X))).fit(X, y)
    with pytest.raises(um.InputError, match="not an iterator"):
        kind(constraints=iter([{"A": np.eye(4), "upper": 1}])).fit(X, y)


def test_given_triplets_may_all_go_with_their_rows():
    weights = np.arange(len(X)) != T[0, 2]
    for model, name in (um.LMNN(), "triplets"), (um.UM2L(), "extra_triplets"):
        problem = model.pose(X, y, sample_weight=weights, **{name: T[:1]})
        assert T[0, 2] not in model.problem_rows_[problem.triplets]
    with pytest.raises(um.InputError, match="names a row that has"):
        um.UM2L().pose(X, y, triplets=T[:1], sample_weight=weights)


def test_the_classes_of_a_kernel_machine_share_their_kernels():
    for kernels in "auto", "product":
        first, *others = um.GMKLClassifier(kernels=kernels).pose(X, y)
        assert [other.stack is first.stack for other in others] == [True, True]
