import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import um2l_cvx as um
from um2l_cvx.estimators.embedding import descent

MAPS = [um.SOE, um.STE, um.TSTE, um.CKL]


def planar(n, m, seed):
    rng = np.random.default_rng(seed)
    points, asked = rng.normal(size=(n, 2)), np.argsort(rng.random((m, n)))[:, :3]
    a, b, c = points[asked.T]
    holds = ((a - b) ** 2).sum(axis=1) < ((a - c) ** 2).sum(axis=1)
    return np.where(holds[:, None], asked, asked[:, [0, 2, 1]])


FEW = planar(10, 80, 0)
FEW[:8] = FEW[:8, [0, 2, 1]]
TRAIN, TEST = np.split(planar(40, 3500, 1), [1500])


def by_the_paper(kind, E, triplets, lam):
    a, b, c = E[triplets.T]
    near, far = ((a - b) ** 2).sum(axis=1), ((a - c) ** 2).sum(axis=1)
    if kind is um.SOE:
        losses = np.maximum(near**0.5 + 0.1 - far**0.5, 0) ** 2
    elif kind is um.CKL:
        losses = -np.log((1 + far) / (2 + near + far))
    else:
        p, q = (np.exp(-d) if kind is um.STE else (1 + d / 2) ** -1.5 for d in (near, far))
        losses = -np.log(p / (p + q))
    return losses.sum() + lam * (E**2).sum()


@pytest.mark.parametrize("kind", MAPS)
def test_a_map_is_a_local_minimum_of_its_paper_s_objective(kind):
    model = kind(3, lam=0.2, n_init=1, tol=1e-10).fit(FEW)
    E = model.embedding_
    assert model.stress_ == pytest.approx(by_the_paper(kind, E, FEW, 0.2), rel=1e-10)
    for shake in 1e-3 * np.random.default_rng(0).normal(size=(20, *E.shape)):
        assert by_the_paper(kind, E + shake, FEW, 0.2) > model.stress_
    assert (model.solution_.status, model.certificate_) == ("stationary", None)
    assert "no certificate" in model.solution_.notes[0]


@pytest.mark.parametrize("kind", MAPS)
def test_counts_act_as_repeated_rows_and_the_map_is_saved(kind, tmp_path):
    counts, names = np.arange(len(FEW)) % 3, np.array(list("abcdefghij"))
    repeated = kind(n_init=1).fit_transform(FEW.repeat(counts, axis=0))
    assert np.array_equal(kind(n_init=1).fit_transform(FEW, sample_weight=counts), repeated)
    votes = pd.DataFrame(names[FEW], columns=["anchor", "near", "far"]).assign(count=counts)
    model = clone(kind(n_init=1)).fit(votes)
    um.save(model, tmp_path / "map.um2l")
    for copy in um.load(tmp_path / "map.um2l"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.transform(), repeated)
        assert (copy.score(votes), copy.stress_) == (model.score(votes), model.stress_)


@pytest.mark.parametrize("most_convex", [1000, 0])
def test_either_start_recovers_the_plane(most_convex, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_CONVEX", most_convex)
    assert um.SOE(n_init=1).fit(TRAIN).score(TEST) > 0.96


def test_gnmds_refines_its_cut_and_keeps_the_convex_solution():
    cut, refined = (um.GNMDS(2, refine=each, tol=1e-3).fit(TRAIN) for each in (False, True))
    assert np.array_equal(cut.solution_.x, refined.solution_.x)
    assert refined.certificate_.lower < refined.stress_ < cut.stress_
    assert refined.score(TEST) > max(0.95, cut.score(TEST))
    verdict = um.verify(refined.problem_, refined, tol=1e-3)
    assert (verdict.status, verdict.objective) == ("suboptimal", pytest.approx(refined.stress_))


class ByProx(um.Loss):
    cap, vanishes = 1.0, True

    def value(self, r):
        return np.maximum(r, 0)

    def conjugate(self, alpha):
        return 0 * alpha

    def prox(self, r, step):
        return r - np.clip(r, 0, step)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", ByProx()])
def test_the_refinement_is_of_the_problem_s_own_objective(loss):
    rng = np.random.default_rng(0)
    margin, weights = rng.uniform(0.5, 2, (2, len(FEW)))
    model = um.GNMDS(2, loss=loss, margin=margin, n_objects=11, lam=0.3, tol=1e-2)
    with pytest.warns(um.DataWarning, match="no comparison"):
        E = model.fit_transform(FEW, sample_weight=weights)
    assert not E[10].any()
    assert model.stress_ == pytest.approx(model.problem_.objective(E @ E.T), rel=1e-9)
    for moved in E + 1e-2 * rng.normal(size=(10, *E.shape)):
        moved -= moved.mean(axis=0)
        assert model.problem_.objective(moved @ moved.T) > model.stress_


def test_limits_are_reported_and_a_fit_continues():
    with pytest.warns(um.ConvergenceWarning, match="Raise max_iter"):
        early = um.TSTE(max_iter=2).fit(FEW)
    with pytest.warns(um.ConvergenceWarning, match="Raise max_time"):
        assert um.TSTE(max_time=0).fit(FEW).solution_.status == "time_limit"
    assert early.solution_.status == "iteration_limit"
    assert um.TSTE(n_init=1).fit(FEW, init=early.embedding_).stress_ < early.stress_


def test_an_object_in_no_comparison_goes_to_the_origin():
    with pytest.warns(um.DataWarning, match="2 objects are in no comparison"):
        E = um.STE(n_init=1).fit_transform(FEW, n_objects=12)
    assert E[:10].all()
    assert not E[10:].any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: um.SOE(margin=0).fit(FEW), "margin"),
        (lambda: um.CKL(mu=0).fit(FEW), "shrinks the map"),
        (lambda: um.STE(11).fit(FEW), "there are 10 objects"),
        (lambda: um.STE().fit(FEW * 10**6), "renumber"),
        (lambda: um.STE().fit(FEW, init=np.ones((10, 2))), "constant"),
        (lambda: um.STE().fit(FEW, init=np.ones((9, 2))), "shape"),
        (lambda: um.STE().pose(FEW), "GNMDS learns from the same"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(um.InputError, match=message):
        attempt()


@pytest.mark.parametrize("model", [um.SOE(), um.TSTE(), um.GNMDS(2, tol=1e-2)], ids=repr)
def test_new_objects_are_placed_and_the_others_stay(model):
    old = TRAIN.max(axis=1) < 37
    E = model.fit_transform(TRAIN[old])
    placed = model.place(TRAIN)
    assert np.array_equal(model.embedding_, E)
    assert np.array_equal(placed, model.place(TRAIN[~old][:, [0, 2, 1]], np.zeros(np.sum(~old))))
    a, b, c = np.r_[E, placed][TEST[TEST.max(axis=1) >= 37].T]
    assert np.mean(((a - b) ** 2).sum(axis=1) < ((a - c) ** 2).sum(axis=1)) > 0.92


def test_a_placed_object_is_named_and_minimises_the_map_s_objective():
    names, old = np.array([*"bcdefghij", "a"]), FEW.max(axis=1) < 9
    model = um.STE().set_output(transform="pandas").fit(names[FEW[old]])
    placed = model.place(pd.DataFrame(names[FEW], columns=["anchor", "near", "far"]))
    assert placed.index.tolist() == ["a"]
    least = by_the_paper(um.STE, np.r_[model.embedding_, placed], FEW, 0.1)
    for other in placed.to_numpy() + np.random.default_rng(0).normal(size=(50, 1, 2)) ** 3:
        assert by_the_paper(um.STE, np.r_[model.embedding_, other], FEW, 0.1) > least
    for useless in [["b", "c", "d"]], [["x", "y", "z"]]:
        with pytest.raises(um.InputError, match="both a new object and one of the map's"):
            model.place(useless)


@pytest.mark.parametrize("kind", [um.STE, um.TSTE, um.CKL])
def test_choice_probabilities_are_the_paper_s(kind):
    model = kind(3).fit(FEW)
    against, holds = model.predict_proba(FEW).T
    assert -np.log(holds).sum() == pytest.approx(by_the_paper(kind, model.embedding_, FEW, 0))
    assert model.predict_proba(FEW[:, [0, 2, 1]]) == pytest.approx(np.c_[holds, against])
    odd = pd.DataFrame([[0, 1, 2], [1, 2, 0], [2, 0, 1]], columns=["odd", "a", "b"])
    assert model.predict_proba(odd)[:, 1].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "model", [um.STE("auto"), um.GNMDSCV([1, 2, 3], lam=1, loss="logistic", cv=2, tol=0.1)]
)
def test_the_dimension_of_a_plane_is_found(model, tmp_path):
    um.save(model.fit(planar(15, 500, 2)), tmp_path / "m")
    model = um.load(tmp_path / "m")
    assert model.best_params_["n_components"] == model.embedding_.shape[1] == 2
    assert {1, 2, 3} <= set(model.cv_results_["param_n_components"])


def test_each_subject_gets_the_metric_of_their_own_answers(tmp_path):
    rng = np.random.default_rng(0)
    points = np.mgrid[:4, :4].reshape(2, 16).T + 0.2 * rng.normal(size=(16, 2))
    asked = np.argsort(rng.random((1200, 16)))[:, :3]
    who = np.array(["both", "height", "width"])[(kind := np.arange(1200) % 3)]
    a, b, c = points[asked.T] * np.array([[1, 1], [0.1, 1], [1, 0.1]])[kind]
    holds = ((a - b) ** 2).sum(axis=1) < ((a - c) ** 2).sum(axis=1)
    model = um.IndividualMaps(2, cv=2).fit(asked[:900], holds[:900], subjects=who[:900])
    um.save(model, tmp_path / "m")
    model, test = um.load(tmp_path / "m"), (asked[900:], holds[900:])
    assert model.score(*test, subjects=who[900:]) > max(0.92, model.score(*test) + 0.08)
    assert um.verify(model.problem_, model).status == model.solution_.status == "optimal"
    assert (np.linalg.cond(model.metrics_) > 5).tolist() == [False, True, True]

    a, b, c = model.transform(subject="width")[asked.T]
    leads = ((a - c) ** 2).sum(axis=1) - ((a - b) ** 2).sum(axis=1)
    assert model.decision_function(asked, subjects=["width"] * 1200) == pytest.approx(leads)
    chances = model.predict_proba(asked[:900], subjects=who[:900])[range(900), 1 * holds[:900]]
    pull = model.best_params_["shrinkage"] * np.sum((model.metrics_ - np.eye(2)) ** 2)
    assert pull - np.log(chances).sum() == pytest.approx(900 * model.solution_.objective)

    with pytest.warns(um.DataWarning, match="such as 'new'"):
        found = model.decision_function(asked[:2], subjects=["new", "width"])
    assert found == pytest.approx([model.decision_function(asked)[0], leads[1]])
    with pytest.raises(um.InputError, match="gave no answer"):
        model.score(asked, subjects=kind)
    with pytest.raises(um.InputError, match="subjects"):
        model.fit(asked, subjects=who[:5])
