"""Arguments as .json, .npz and .mat."""

import json

import numpy as np
import pytest
from helpers import X8, Y8, blobs, reference_case
from scipy.io import loadmat, savemat

import um2l_cvx as um
from um2l_cvx.files import json_problem
from um2l_cvx.files._codec import Encoder

X, y = blobs(0, n=12, d=3)
T = um.make_triplets(X, y, n_neighbors=1, n_impostors=2)
RAMP = np.linspace(0.5, 2, len(T))
B = um.WeightedTrace(np.diag([1.0, 2, 3]))
LIMITS = [um.LinearConstraint(np.eye(3), upper=4), {"A": np.ones((3, 3)), "lower": 0.1}]
PROBLEMS = {
    "labels": lambda: um.LMNNProblem.from_labels(X, np.array(list("abc"))[y], n_neighbors=2),
    "variants": lambda: um.LMNNProblem(
        X, T, weights=RAMP, margin=RAMP / 3, penalty={"l1": 1, "trace": 0.1}, constraints=LIMITS
    ),
    "shapes": lambda: um.LMNNProblem(X, T, diagonal=True, rank=2, loss="logistic"),
    "one of each": lambda: um.UM2LProblem(X[:, :1], T[:1], weights=[2], margin=[3]),
    "fixed": lambda: um.UM2LProblem(X, T, n_metrics=2).fix(near=np.arange(len(T)) % 2),
    "kappa": lambda: um.UM2LProblem(
        X, T, kappa=um.Kappa(near="sum", far="min"), penalty=[B, {"trace": 1}]
    ),
    "classes": lambda: um.UM2LProblem(X, T, kappa=um.ClassKappa(y)),
    "local": lambda: um.UM2LProblem(X, T, kappa=um.LocalKappa.rbf(X, X[:2])),
    "gnmds": lambda: um.GNMDSProblem(T, weights=RAMP),
    "mmc": lambda: um.MMCProblem(X, T[:, :2], T[:1, ::2]),
    "itml": lambda: reference_case("itml")[0],
    "no similar pairs": lambda: um.ITMLProblem(X, [], T[:, ::2], (1, 2), prior=B.B),
    "one kernel": lambda: um.GMKLProblem([um.rbf_kernel(X)], y == 0),
    "product": lambda: um.ProductGMKLProblem(um.feature_distances(X), X[:, 0], task="regression"),
}


def _equal(a, b):
    """Whether two problems have the same arguments."""
    one, other = Encoder(), Encoder()
    same = type(a) is type(b) and one.encode(a.arguments()) == other.encode(b.arguments())
    return same and all(map(np.array_equal, one.arrays, other.arrays))


@pytest.mark.parametrize("suffix", [".json", ".npz", ".MAT"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_an_export_reads_back_to_the_same_problem(name, suffix, tmp_path):
    problem = PROBLEMS[name]()
    um.export(problem, tmp_path / f"p{suffix}")
    assert _equal(um.read_problem(tmp_path / f"p{suffix}"), problem)


@pytest.mark.parametrize("suffix", [".json", ".mat"])
def test_a_sum_may_hold_a_matrix(suffix, tmp_path):
    um.export(um.UM2LProblem(X, T, penalty={B: 2, "trace": 0.5}), tmp_path / f"p{suffix}")
    (term, weight), other = um.read_problem(tmp_path / f"p{suffix}").penalty.items()
    assert (term.B.tolist(), weight, other) == (B.B.tolist(), 2, ("trace", 0.5))


@pytest.mark.parametrize("suffix", [".json", ".mat"])
def test_as_many_target_pairs_as_rows_are_not_taken_for_a_table(suffix, tmp_path):
    pairs = [[1, 2], [2, 0], [3, 0], [3, 1], [5, 6], [6, 7], [7, 4], [7, 5]]  # also a valid table
    problem = um.LMNNProblem.from_labels(X8, Y8, targets=[*pairs, pairs[0]])
    um.export(problem, tmp_path / f"p{suffix}")
    assert um.read_problem(tmp_path / f"p{suffix}").targets.tolist() == pairs


def test_other_programs_find_plain_variables(tmp_path):
    problem = PROBLEMS["fixed"]()
    for suffix in "json", "npz", "mat":
        um.export(problem, tmp_path / f"p.{suffix}")
    case = json.loads((tmp_path / "p.json").read_text())
    assert _equal(um.UM2LProblem(**case["args"]).fix(**case["fix"]), problem)
    with np.load(tmp_path / "p.npz") as arrays:
        assert np.array_equal(arrays["triplets"], T)
        assert (arrays["lam"], arrays["loss"], arrays["index_base"]) == (1e-3, "smooth_hinge", 0)
    matlab = loadmat(tmp_path / "p.mat", mat_dtype=True)
    assert matlab["triplets"].dtype == float
    assert np.array_equal(matlab["triplets"], T + 1)
    assert np.array_equal(matlab["fix_near"][:, 0], problem.near + 1)
    assert "triplets, fix_near count from 1" in matlab["about"].item()


def test_a_variable_that_was_edited_is_read_as_edited(tmp_path):
    um.export(PROBLEMS["shapes"](), path := tmp_path / "p.mat")
    variables = {name: each for name, each in loadmat(path).items() if name[0] != "_"}
    savemat(path, variables | {"mu": 0.25})
    assert um.read_problem(path).mu == 0.25
    savemat(path, variables | {"rank": 1.5})
    with pytest.raises(um.InputError, match=r"p\.mat: rank"):
        um.read_problem(path)


def test_what_cannot_be_written_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "p.json").write_text("old")
    with pytest.raises(um.InputError, match="not a named model"):
        um.export(PROBLEMS["product"]().fix(np.ones(3)), path)
    with pytest.raises(um.InputError, match=r"Allowed: '\.json'"):
        um.export(PROBLEMS["mmc"](), tmp_path / "p.csv")
    monkeypatch.setattr(json_problem, "MAX_TEXT_BYTES", 500)
    with pytest.raises(um.TooLargeError):
        um.export(PROBLEMS["mmc"](), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_other_files_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "table.npz", X=X)
    (tmp_path / "cut.mat").write_bytes(b"MATLAB 5.0")
    case = {"problem": "UM2LProblem", "args": {"X": 0, "triplets": 0, "kappa": {"type": "Mean"}}}
    (tmp_path / "p.json").write_text(json.dumps(case))
    messages = {
        "table.npz": "not written by export",
        "cut.mat": "damaged",
        "p.json": "'Mean' is unknown",
        "p.cbf": "conic program",
    }
    for name, message in messages.items():
        with pytest.raises(um.InputError, match=f"{name}.*{message}"):
            um.read_problem(tmp_path / name)


def test_save_points_to_export(tmp_path):
    with pytest.warns(um.DataWarning, match=r"um2l_cvx\.export"):
        um.save(PROBLEMS["mmc"](), tmp_path / "p.mat")
