import io
import json
import os
import signal
import subprocess
import sys
import warnings
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import X8, Y8, reference_case, reference_names
from sklearn.base import clone

import um2l_cvx as um
from um2l_cvx import estimators
from um2l_cvx._catalogue import learners, models
from um2l_cvx.files import _archive, load, save

#: Written by the first release. Never write these again: every later release must open them.
VERSION_1 = Path(__file__).parent / "version1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "thing.um2l"


@pytest.fixture
def reloaded(path):
    def reloaded(thing):
        save(thing, path)
        return load(path)

    return reloaded


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, data in members.items():
            archive.writestr(each, change(data) if each == name else data)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_version_1_estimators_still_predict_the_same():
    cases = load(VERSION_1 / "estimators.um2l")
    assert len({type(case["model"]) for case in cases}) == 8
    for case in cases:
        output = getattr(case["model"], case["method"])(case["input"])
        assert output == pytest.approx(case["output"], rel=1e-9, abs=1e-9)


def test_version_1_certificates_still_hold():
    estimated = [case["model"] for case in load(VERSION_1 / "estimators.um2l")]
    cases = [(model.problem_, model.solution_) for model in estimated]
    cases += [(case["problem"], case["solution"]) for case in load(VERSION_1 / "problems.um2l")]
    for problem, solution in cases:
        assert problem.objective(solution.x) == pytest.approx(solution.objective, rel=1e-7)
        if problem.is_convex:
            again = problem.certify(solution.x, solution.certificate.multipliers)
            assert again.relative_gap == pytest.approx(solution.certificate.relative_gap, abs=1e-7)


def test_every_public_model_can_be_saved():
    problems = {name for name in um.__all__ if name.endswith("Problem")} - {"Problem"}
    assert problems <= {row.saved_name for row in models()}
    assert set(estimators.__all__) == {name for row in learners() for name in row.estimators}


@pytest.mark.parametrize("name", reference_names())
def test_problems(reloaded, name):
    problem = reference_case(name)[0]
    again = reloaded(problem)
    assert type(again) is type(problem)
    np.testing.assert_equal(again.arguments(), problem.arguments())


def test_checks_and_subproblems(reloaded):
    problem = um.LMNNProblem.from_labels(X8, Y8)
    for result in (um.verify(problem, np.eye(2)), um.verify(problem, -np.eye(2))):
        np.testing.assert_equal(asdict(reloaded(result)), asdict(result))
    assert reloaded(um.crosscheck(problem)).agree
    svm = um.ProductGMKLProblem(um.feature_distances(X8), Y8).fix([1, 1])
    assert reloaded(svm).objective(np.ones(9)) == pytest.approx(svm.objective(np.ones(9)))


def test_proofs(reloaded):
    pytest.importorskip("flint")
    problem = um.LMNNProblem.from_labels(X8, Y8)
    proof = um.prove(problem, um.solve(problem))
    again = reloaded(proof).check()
    assert (again.lower, again.upper) == (proof.lower, proof.upper)


def test_version_1_checks_still_open():
    verdict, proof, crosscheck = load(VERSION_1 / "checks.um2l")
    assert verdict.status is um.Status.SUBOPTIMAL
    assert crosscheck.agree
    assert proof.lower <= proof.upper == pytest.approx(13.191, rel=1e-4)


def test_a_solution_keeps_its_history_and_multipliers(reloaded):
    solution = um.solve(um.LMNNProblem.from_labels(X8, Y8))
    again = reloaded(solution)
    assert again.status is um.Status.OPTIMAL
    assert again.history
    assert again.certificate.multipliers
    np.testing.assert_equal(asdict(again), asdict(solution))
    assert reloaded(um.Certificate(-np.inf, np.inf, 1.0)).lower == -np.inf


ON_ROWS = [name for row in learners() if "comparisons" not in row.inputs for name in row.estimators]


@pytest.mark.parametrize("name", ON_ROWS)
def test_estimators_keep_all_their_state(reloaded, name):
    frame = pd.DataFrame(X8 * [1, 100], columns=["größe", "=b"])
    model = getattr(estimators, name)().fit(frame, Y8)
    if hasattr(model, "transform"):
        model.set_output(transform="pandas").set_threshold(0.25)
    again = reloaded(model)
    assert vars(again).keys() == vars(model).keys()
    assert again.get_params() == model.get_params()
    assert getattr(again, "threshold_", 0.25) == 0.25
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        if hasattr(model, method):
            found, expected = (
                getattr(again, method)(frame + 0.3),
                getattr(model, method)(frame + 0.3),
            )
            assert type(found) is type(expected)
            assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["é", "no"]),
        np.array([False, True]),
        np.array(["1", "2"], dtype=object),
        np.array([b"a", b"b"]),
        np.array(["2020-01", "2021-01"], dtype="datetime64[M]"),
    ],
)
def test_labels_keep_their_type(reloaded, classes):
    predicted = reloaded(estimators.GMKLClassifier().fit(X8, classes[Y8])).predict(X8)
    assert predicted.dtype == classes.dtype
    assert predicted.tolist() == classes[Y8].tolist()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_an_unfitted_estimator_keeps_its_random_state(reloaded, make):
    assert reloaded(estimators.MMC(random_state=make(3))).random_state.random() == make(3).random()


def test_loading_repeats_no_warning(reloaded):
    with pytest.warns(um.DataWarning):
        problem = um.LMNNProblem(X8, [[0, 1, 1], [0, 1, 5]])
    with warnings.catch_warnings(action="error"):
        assert reloaded(problem).n_triplets == 2


def test_damage_anywhere_is_noticed_or_harmless(path):
    save({"x": X8}, path)
    whole = path.read_bytes()
    refused = 0
    for at in range(0, len(whole), 3):
        for spoilt in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]):
            path.write_bytes(spoilt)
            try:
                assert np.array_equal(load(path)["x"], X8)
            except um.InputError:
                refused += 1
    assert refused > len(whole) / 2


def test_a_newer_file_asks_for_an_upgrade(path):
    save(X8, path)
    rewrite(path, "manifest.json", lambda data: json.dumps(json.loads(data) | {"version": 4}))
    with pytest.raises(um.InputError, match=r"newer format version 4.*Upgrade"):
        load(path)


def test_only_known_types_are_rebuilt(path):
    save(um.Kappa(near="min", far="min"), path)
    rewrite(path, "manifest.json", lambda data: data.replace(b"Kappa", b"pathlib.Path"))
    with pytest.raises(um.InputError, match="unknown type"):
        load(path)
    save(X8, path)
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    rewrite(path, "arrays/0.npy", lambda data: pickled.getvalue())
    with pytest.raises(um.InputError, match="damaged"):
        load(path)


def test_a_failed_save_leaves_the_old_file_alone(path, monkeypatch):
    save(X8, path)
    with pytest.raises(um.InputError, match="Cannot save a function"):
        save([Y8, rewrite], path)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(Y8, path)
    assert os.listdir(path.parent) == [path.name]
    assert np.array_equal(load(path), X8)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGTERM")
def test_sigterm_leaves_the_old_file_and_no_other(path):
    handler = signal.getsignal(signal.SIGTERM)
    save(X8, path)
    assert signal.getsignal(signal.SIGTERM) == handler
    code = (
        "import os, signal, sys, um2l_cvx as um\n"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM)\n"
        "um.save([1], sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGTERM
    assert os.listdir(path.parent) == [path.name]
    assert np.array_equal(load(path), X8)


@pytest.mark.parametrize("name", ["p.json", "p.MAT"])
def test_another_format_s_ending_still_gets_the_archive(tmp_path, name):
    with pytest.warns(um.DataWarning, match="own archive"):
        save(um.LMNNProblem.from_labels(X8, Y8), tmp_path / name)
    assert np.array_equal(load(tmp_path / name).X, X8)


def test_nothing_is_saved_that_could_not_be_loaded(path, monkeypatch):
    save(np.zeros(1000), path)
    monkeypatch.setattr(_archive, "MAX_ARRAY_BYTES", 4000)
    with pytest.raises(um.TooLargeError):
        load(path)
    with pytest.raises(um.TooLargeError):
        save(np.zeros(1000), path)


@pytest.mark.filterwarnings("ignore::um2l_cvx._base.errors.TiedMetricsWarning")
def test_version_1_estimators_clone_and_refit():
    for case in load(VERSION_1 / "estimators.um2l"):
        model = case["model"]
        data = (X8, Y8)
        if isinstance(model, um.GNMDS):
            data = (model.problem_.comparisons,)
        elif getattr(model, "kernels", None) == "precomputed":
            data = [um.linear_kernel(X8)], Y8
        expected = clone(model).fit(*data).solution_.objective
        assert model.fit(*data).solution_.objective == pytest.approx(expected, rel=1e-3)
