"""verify and prove judge what an estimator predicts with."""

import copy

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx.checking._candidates import read_candidate

y = np.arange(36) % 3
X = np.random.default_rng(0).normal(size=(36, 4)) + 2 * np.eye(4)[y]  # no line parts the classes
X *= [1e-2, 1, 30, 1e3]
COMPARISONS = np.argsort(np.random.default_rng(0).random((60, 9)))[:, :3]
CUT = "does not use its solution_"
CONVEX = {"n_metrics": 1, "tol": 1e-6}


def fitted(name, **options):
    if name == "GNMDS":
        return um.GNMDS(**options).fit(COMPARISONS)
    return getattr(um, name)(**(CONVEX if "UM2L" in name else {}), **options).fit(X, y)


def reloaded(model, tmp_path):
    um.save(model, tmp_path / "model.npz")
    return um.load(tmp_path / "model.npz")


@pytest.mark.parametrize("name", ["LMNN", "MMC", "ITML", "UM2L", "UM2LClassifier", "GNMDS"])
def test_only_an_uncut_estimator_is_optimal(name, tmp_path):
    whole, cut = fitted(name), fitted(name, n_components=1)
    for model in whole, reloaded(whole, tmp_path):
        verdict = um.verify(whole.problem_, model)
        assert verdict.status == "optimal"
        assert CUT not in " ".join(verdict.notes)
        assert read_candidate(whole.problem_, model).multipliers is not None
    for model in cut, reloaded(cut, tmp_path):
        verdict = um.verify(cut.problem_, model)
        assert verdict.status == "suboptimal"
        assert CUT in " ".join(verdict.notes)


def test_the_metric_is_mapped_into_the_units_of_the_problem():
    model = fitted("UM2L", n_components=2)
    own, M = model.problem_, model.get_mahalanobis_matrix()
    scaled = M * np.outer(model.scale_, model.scale_)
    for problem, expected in [
        (own.replace(lam=0.5), scaled),
        (own.replace(X=own.X - own.X.mean(axis=0)), scaled),
        (own.replace(X=X), M),
    ]:
        candidate = read_candidate(problem, model)
        assert candidate.x == pytest.approx(expected, rel=1e-9)


def test_components_changed_after_the_fit_are_judged():
    model = fitted("LMNN")
    model.components_ = 2 * model.components_
    verdict = um.verify(model.problem_, model)
    assert verdict.objective == pytest.approx(model.problem_.objective(4 * model.solution_.x))
    assert CUT in verdict.notes[0]


def test_each_class_of_a_kernel_machine_meets_its_own_problem():
    model = um.GMKLClassifier(kernels=["linear", "rbf"]).fit(X, y)
    for problem, solution in zip(copy.deepcopy(model.problems_), model.solutions_, strict=True):
        verdict = um.verify(problem, model)
        assert verdict.status == "optimal"
        assert verdict.x == pytest.approx(solution.x)
    with pytest.raises(um.InputError, match="one row of its weights_"):
        um.verify(problem.replace(y=np.resize([1, 1, -1, -1], len(y))), model)


def test_a_proof_is_of_the_cut_metric():
    pytest.importorskip("flint")
    model = um.LMNN.textbook(n_components=1).fit(X, y)
    proof = um.prove(model.problem_, model)
    assert proof.upper == pytest.approx(model.problem_.objective(model.get_mahalanobis_matrix()))
    assert proof.lower == pytest.approx(model.solution_.objective, rel=1e-4)
