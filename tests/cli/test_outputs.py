"""What the commands write, what they refuse to replace, and what survives a failure."""

import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cli.running import refusal, run
from helpers import blobs

import um2l_cvx as um
from um2l_cvx.cli import _evaluation as folds
from um2l_cvx.cli import _page as document

X, y = blobs(0, spread=2)
TABLE = pd.DataFrame(X, columns=[*"abcd"]).assign(kind=np.array(["=x()", "y", "z"])[y])
FIT = "fit rca t.csv --label kind"
WRITERS = {
    f"{FIT} --out": "m.um2l",
    f"{FIT} --matrix": "M.csv",
    f"{FIT} --matrix ": "M.mat",
    f"{FIT} --matrix  ": "M.parquet",
    f"{FIT} --components": "L.xlsx",
    f"{FIT} --report": "r.html",
    "evaluate rca t.csv --label kind --report": "r.html",
    "predict m t.csv --out": "p.csv",
    "transform m t.csv --out": "z.npy",
    "export mmc t.csv --label kind --out": "p.json",
    "export mmc t.csv --label kind --out ": "p.mat",
    "export lmnn t.csv --label kind --out": "p.cbf",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    run(f"{FIT} --out m")


@pytest.mark.parametrize(("line", "name"), WRITERS.items())
def test_a_file_gives_way_only_to_its_own_kind(line, name):
    precious = Path("t.csv").read_bytes()
    Path(name).write_bytes(precious)
    assert "--force" in refusal(f"{line} {name}")
    assert Path(name).read_bytes() == precious
    run(f"{line} {name} --force")
    assert Path(name).read_bytes() != precious
    run(f"{line} {name}")


def test_a_table_of_numbers_is_no_matrix_of_ours_and_the_fit_is_kept():
    np.savetxt("X.csv", X, delimiter=",")
    report = run(f"{FIT} --matrix X.csv --out kept", code=2)
    assert "X.csv was not written" in report["error"]
    assert (report["n_samples"], um.load("kept").n_features_in_) == (30, 4)
    assert np.array_equal(np.loadtxt("X.csv", delimiter=","), X)


def test_an_array_of_the_user_s_is_not_replaced_by_coordinates_of_other_rows():
    np.save("X.npy", X[:20])
    assert "--force" in refusal("transform m t.csv --out X.npy")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("z.xlsx", pd.read_excel),
        ("z.parquet", pd.read_parquet),
        ("z.npy", np.load),
        ("z.tsv.xz", lambda name: np.loadtxt(name, delimiter="\t", skiprows=1)),
    ],
)
def test_the_format_is_the_one_that_the_name_says(name, read):
    run(f"transform m t.csv --out {name}")
    assert np.asarray(read(name)).tolist() == run("transform m t.csv")["coordinates"]


@pytest.mark.parametrize(
    "line",
    [
        "predict m t.csv --out p.json",
        "predict m t.csv --out p.mat --force",
        "predict m t.csv --out p.npy",
        f"{FIT} --out p.xlsx",
        f"{FIT} --report p.pdf",
    ],
)
def test_a_format_that_cannot_be_written_is_refused(line):
    refusal(line)
    assert sorted(os.listdir()) == ["m", "t.csv"]


def test_text_in_a_workbook_is_no_formula():
    run("predict m t.csv --out p.xlsx")
    cell = openpyxl.load_workbook("p.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=x()", "s")


def test_components_measure_without_the_model():
    run("fit lmnn t.csv --label kind --n-components 2 --components L.csv --out m")
    L = pd.read_csv("L.csv")
    expected = run("transform m t.csv")["coordinates"]
    assert (TABLE[L.columns] @ L.T).to_numpy() == pytest.approx(np.array(expected))
    for model in "gmkl", "lmnn --kernel rbf", "bilinear", "plml":
        assert "--matrix" in refusal(f"fit {model} t.csv --label kind --components K.csv")


def test_the_page_names_rows_and_objects_only_on_request():
    names = np.array([f"Patient{j}" for j in range(30)])
    TABLE.assign(name=names).to_csv("t.csv", index=False)
    pd.DataFrame(names[um.make_triplets(X, y)[::9]]).to_csv("c.csv", header=False, index=False)
    for line in f"{FIT} --id name", "fit soe c.csv --n-init 1":
        run(f"{line} --report r.html")
        page = Path("r.html").read_text("utf-8")
        assert ("Patient" in page, page.count("<title>")) == (False, 1)
        run(f"{line} --report r.html --report-names")
        assert "Patient17" in Path("r.html").read_text("utf-8")


def test_the_summary_counts_the_rows_that_are_saved():
    assert run("fit mmc t.csv --label kind --out m")["training_rows_saved"] == 30
    assert run(FIT)["training_rows_saved"] is None
    TABLE.assign(w=(np.arange(30) >= 4) + 0).to_csv("t.csv", index=False)
    assert run("fit lmnn t.csv --label kind --weights w --out m")["training_rows_saved"] == 26
    assert np.array_equal(um.load("m").train_points_, X[4:])
    assert len(um.load("m").problem_.X) == 26


def test_scores_outlive_a_report_that_fails(monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(document, "replacing", full)
    report = run("evaluate rca t.csv --label kind --report r.html", code=2)
    assert report["score"] == run("evaluate rca t.csv --label kind")["score"]
    assert report["error"].startswith("r.html was not written.")


def test_a_worker_that_dies_is_an_error(monkeypatch):
    monkeypatch.setattr(folds, "_fold", lambda *_: os._exit(9))
    assert "--n-jobs" in refusal("evaluate rca t.csv --label kind --n-jobs 2")


def test_predict_refuses_a_table_that_shares_no_label_or_no_category():
    TABLE.assign(kind=y).to_csv("n.csv", index=False)
    assert "None of the labels" in refusal("predict m n.csv --label kind")
    TABLE.assign(town=["Ely", "Rye"] * 15).to_csv("t.csv", index=False)
    TABLE.assign(town="Leeds").to_csv("n.csv", index=False)
    run("fit mmc t.csv --label kind --one-hot town --out m")
    assert "none of its categories" in refusal("predict m n.csv")


def test_a_proof_is_written_and_checks():
    pytest.importorskip("flint")
    from um2l_cvx import check_proof

    line = "prove lmnn t.csv --label kind --out p.json"
    run("export lmnn t.csv --label kind --out p.json")
    optimum = um.solve(um.read_problem("p.json"), tol=1e-8).objective
    assert "--force" in refusal(line)
    report = run(f"{line} --force")
    assert report["lower"] == pytest.approx(optimum, rel=1e-6)
    assert report["upper"] == pytest.approx(optimum, rel=1e-6)
    assert check_proof.main(["p.json"]) == 0
    run(line)
    assert "convex" in refusal("prove um2l t.csv --label kind --out q.json")
