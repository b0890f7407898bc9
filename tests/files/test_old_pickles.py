"""Two releases wrote these pickles, with what each thing gave then. They are never rewritten."""

import gzip
import io
import pickle
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import um2l_cvx as um

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(version):
    return pickle.loads(
        gzip.decompress((Path(__file__).parent / version / "0.1.pkl.gz").read_bytes())
    )


@pytest.fixture(scope="module", params=["version1", "version2"])
def old(request):
    return load(request.param)


def test_estimators_answer_as_they_did(old, tmp_path):
    for model, method, argument, expected in old["estimators"]:
        copies = [model, pickle.loads(pickle.dumps(model))]
        if type(model).__module__ == "um2l_cvx":
            um.save(model, tmp_path / "model.um2l")
            copies.append(um.load(tmp_path / "model.um2l"))
        for copy in copies:
            found = getattr(copy, method)(argument)
            if np.asarray(expected).dtype.kind == "f":
                np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=repr(model))
            else:
                np.testing.assert_array_equal(found, expected, err_msg=repr(model))
        assert clone(model).get_params().keys() == model.get_params().keys()


@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
def test_problems_score_as_they_did(old):
    for problem, solution in old["problems"]:
        assert isinstance(problem, um.Problem)
        assert problem.objective(solution.x) == pytest.approx(solution.objective, rel=1e-6)
        if problem.is_convex:
            assert um.solve(problem, init=solution, tol=1e-3).converged


def test_results_of_the_first_release_keep_their_figures():
    verdict, proof, report = results = load("version1")["results"]
    assert (verdict.status, verdict.hints, report.agree) == ("suboptimal", (), True)
    assert proof.lower <= report.solution.objective <= proof.upper * (1 + 1e-6)
    assert all(map(str, results))


def test_results_of_the_second_release_keep_their_figures():
    old = load("version2")
    results, (wide, solution) = old["results"], old["results"]["wide"]
    assert (results["verdict"].status, results["crosscheck"].agree) == ("suboptimal", True)
    assert results["track"].excess[-1] < 1e-4 < results["track"].excess[0]
    assert results["metric"](*results["rows"]) == pytest.approx(results["distance"])
    assert wide.objective(solution.x) == pytest.approx(solution.objective, rel=1e-6)
    assert all(map(str, results.values()))
    classes = [getattr(problem, "classes", None) for problem, _ in old["problems"]]
    assert ["coffee", "tea"] in [each.tolist() for each in classes if each is not None]
    pytest.importorskip("flint")
    results["proof"].check()


def test_a_new_pickle_names_no_private_module(old):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    named = set()
    Reader(io.BytesIO(pickle.dumps(old))).load()
    public = {
        f"um2l_cvx{each}" for each in ("", ".compat", ".discovery", ".estimators", ".testing")
    }
    assert {"um2l_cvx"} <= {module for module in named if module.startswith("um2l_cvx")} <= public


class Mine(um.GNMDSProblem):
    def __init__(self, title):
        super().__init__([[0, 1, 2]], lam=0.1)
        self.title = title


def test_a_subclass_keeps_its_own_attributes():
    problem, old = Mine("three"), object.__new__(Mine)
    old.__setstate__(vars(problem) | {"margins": None})
    for copy in old, deepcopy(problem):
        assert (copy.title, copy.objective(np.zeros((3, 3)))) == ("three", pytest.approx(1))


def test_the_table_is_not_imported_with_the_package():
    code = "import sys, um2l_cvx; sys.exit('um2l_cvx.files' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    with pytest.raises(ModuleNotFoundError):
        __import__("um2l_cvx.problems.novel")
