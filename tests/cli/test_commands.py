import csv
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE, X8, Y8, blobs, reference_case
from typer.testing import CliRunner

import um2l_cvx as um
from um2l_cvx.cli._app import app
from um2l_cvx.cli.tables.write import write_csv, write_matrix
from um2l_cvx.files import load, save

X, y = blobs(0, spread=2)
X = X * [1e-2, 1, 30, 1e3]
LABELS = np.array(["[red]a[/]", "=b()", "c\x1b[2J"])[y]
FIT = "fit lmnn t.csv --label kind"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [[*row, label] for row, label in zip(X.tolist(), LABELS.tolist(), strict=True)]
    write_csv("t.csv", [[*"abcd", "kind"], *rows])
    write_csv("x8.csv", np.column_stack([X8, Y8]).tolist())


def run(line, *more, code=0):
    result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(line, *more, code=0):
    return json.loads(run(line, *more, "--json", code=code).stdout)


def test_fit_reports_a_certified_objective():
    report = as_json("fit lmnn x8.csv --label last --textbook")
    assert (report["status"], report["n_samples"], report["n_features"]) == ("optimal", 8, 2)
    assert report["lower"] <= report["objective"] == pytest.approx(13.191, rel=1e-4)
    assert "13.191" in run("fit lmnn x8.csv --label last --textbook").stdout


@pytest.mark.parametrize("model", ["um2l", "lmnn", "mmc", "itml", "gmkl"])
def test_fit_then_predict(model):
    assert as_json(f"fit {model} t.csv --label KIND --out m")["status"] in ("optimal", "stationary")
    assert load("m").feature_names_in_.tolist() == list("abcd")
    report = as_json("predict m t.csv --label kind")
    assert report["accuracy"] == np.mean(report["predictions"] == LABELS) > 0.8
    write_csv("shuffled.csv", [["note", *"DCBA"], *(["x", *row] for row in X[:, ::-1].tolist())])
    write_csv("bare.csv", X.tolist())
    for name in ("shuffled.csv", "bare.csv"):
        assert as_json(f"predict m {name}")["predictions"] == report["predictions"]


def test_users_text_stays_text():
    run(f"{FIT} --out m")
    run("predict m t.csv --out p.csv")
    with open("p.csv", newline="") as file:
        assert {row[0] for row in csv.reader(file)} == {"prediction", LABELS[0], "'=b()", LABELS[2]}
    message = run("fit lmnn", "[bold]\x1b[2J.csv", "--label", "kind", code=2).stderr
    assert "[bold]\\x1b[2J.csv: No such file" in message


def test_transform_gives_the_model_s_coordinates():
    run(f"{FIT} --n-components 2 --out m")
    header, *rows = csv.reader(io.StringIO(run("transform m t.csv --label kind").stdout))
    assert header == ["lmnn0", "lmnn1", "label"]
    assert np.array(rows)[:, :2].astype(float) == pytest.approx(X @ load("m").components_.T)


def test_regression():
    run("fit gmkl t.csv --label d --drop kind --task regression --out m")
    assert as_json("predict m t.csv --label d")["rmse"] < X[:, 3].std() / 2


def test_named_comparisons():
    names = np.array(list("stuvwxyz"))
    triplets = um.make_triplets(X8, Y8)
    write_csv("c.csv", [["anchor", "near", "far"], *names[triplets].tolist()])
    assert as_json("fit gnmds c.csv --lam 0.1 --out m")["n_objects"] == 8
    assert as_json("transform m")["ids"] == names.tolist()
    assert as_json("predict m c.csv")["accuracy"] == 1
    write_csv("items.csv", [["name", "a", "b"], *zip(names, *X8.T.tolist(), strict=True)])
    report = as_json("fit lmnn items.csv --id name --triplets c.csv --textbook")
    assert report["objective"] == pytest.approx(13.191, rel=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit svm t.csv --label kind", "Allowed: 'um2l'"),
        ("fit lmnn t.csv", "needs --label COLUMN, or --triplets FILE"),
        (f"{FIT} --kappa ads", "--kappa does not apply to lmnn"),
        (f"{FIT} --missing guess", "Allowed: 'drop', 'impute'"),
        (f"{FIT} --sheet A", "--sheet does not apply"),
        (f"{FIT} --index-base 1", "--index-base does not apply"),
        (f"{FIT} --one-hot kind", "is no feature"),
        (f"{FIT} --mu 2", "mu must be"),
        (f"{FIT} --out t.csv", "already uses t.csv"),
        (f"{FIT} --out nowhere/m", "no folder nowhere"),
        ("fit gmkl t.csv --label a --task regression", "--drop kind"),
        ("fit lmnn . --label kind", "directory"),
        ("predict t.csv t.csv", "not written by um2l_cvx.save"),
        ("crosscheck t.csv", "put the name of a model before it"),
        ("verify lmnn t.csv --label kind", "a model's name and one table"),
    ],
)
def test_mistakes_get_a_message(line, message):
    assert message in run(line, code=2).stderr
    assert message in as_json(line, code=2)["error"]


def test_another_name_for_an_input_is_not_overwritten():
    os.link("t.csv", "other.csv")
    names = ["other.csv", *["T.CSV"] * os.path.exists("T.CSV")]
    for name in names:
        assert f"already uses {name}, as t.csv" in run(f"{FIT} --out {name}", code=2).stderr


def test_an_optimum_of_zero_and_the_notes_are_shown():
    write_csv("z.csv", np.column_stack([X8, Y8, np.ones(8), Y8]).tolist())
    problem = "lmnn z.csv --label last"
    report = as_json(f"fit {problem} --textbook --matrix M.csv --out m")
    assert report["zero"] is True
    assert report["notes"] == list(load("m").solution_.notes) != []
    assert as_json("fit lmnn x8.csv --label last --textbook")["zero"] is False
    for line in (f"fit {problem} --textbook", f"verify {problem} M.csv", f"crosscheck {problem}"):
        assert "the optimum is zero to within 1e-08" in run(line).stdout
    assert report["notes"][0] in run(f"crosscheck {problem}").stdout


def test_missing_values_and_categories_are_saved_and_applied():
    towns = np.array(["Ely", "Rye"])[np.arange(len(X)) % 2].tolist()
    rows = [[*row, town, label] for row, town, label in zip(X.tolist(), towns, y, strict=True)]
    rows[3][0] = ""
    write_csv("gaps.csv", [[*"abcd", "town", "kind"], *rows])
    line = "fit lmnn gaps.csv --label kind"
    assert "--one-hot town" in run(line, code=2).stderr
    assert "--missing impute" in run(f"{line} --one-hot town", code=2).stderr
    report = as_json(f"{line} --one-hot town --missing impute --textbook --out m --matrix M.csv")
    assert report["features"] == [*"abcd", "town=Ely", "town=Rye"]
    run("verify lmnn gaps.csv M.csv --label kind --one-hot town --missing impute --tol 1e-5")
    write_csv("new.csv", [["town", *"dcba"], ["Rye", *X[0, :0:-1], "NA"], ["Hay", *X[1, ::-1]]])
    expected = [[np.delete(X[:, 0], 3).mean(), *X[0, 1:], 0, 1], [*X[1], 0, 0]]
    report = as_json("transform m new.csv")
    assert report["coordinates"] == pytest.approx(np.array(expected) @ load("m").components_.T)
    assert "'Hay' was not in the training rows" in report["warnings"][1]
    assert None not in as_json("predict m new.csv")["predictions"]
    assert as_json(f"{line} --one-hot town --missing drop --out m")["n_samples"] == len(X) - 1
    assert as_json("predict m new.csv")["predictions"] == [None, y[1]]
    assert run("transform m new.csv").stdout.splitlines()[1] == ",,,,,"
    assert as_json("predict m gaps.csv --label kind")["accuracy"] > 0.8
    save(load("m").fit(X, y), "refitted")
    assert as_json("predict refitted t.csv --drop kind")["n_samples"] == len(X)


def test_comparisons_keep_their_rows_when_others_are_dropped():
    write_csv("gaps.csv", [[1.5, "?"], *X8.tolist()])
    write_csv("c.csv", [[1, 2, 3], *(um.make_triplets(X8, Y8) + 2).tolist()])
    report = as_json("fit lmnn gaps.csv --triplets c.csv --index-base 1 --missing drop --textbook")
    assert report["objective"] == pytest.approx(13.191, rel=1e-4)
    assert "left out with their rows: 1 of 97" in report["warnings"][1]


def test_counted_comparisons_from_one():
    triplets = um.make_triplets(X8, Y8)[::4]
    counts = 1 + np.arange(len(triplets)) % 3
    header = ["anchor", "near", "far", "count"]
    write_csv("c.csv", [header, *np.column_stack([triplets + 1, counts]).tolist()])
    report = as_json("fit gnmds c.csv --lam 0.1 --index-base 1 --out m")
    expected = um.solve(um.GNMDSProblem(triplets.repeat(counts, axis=0), lam=0.1))
    assert report["objective"] == pytest.approx(expected.objective, rel=1e-5)
    assert as_json("transform m")["ids"] == list(range(1, 9))
    a, b, c = (triplets[0] + 1).tolist()
    write_csv("new.csv", [header, [a, b, c, 3], [a, c, b, 1]])
    report = as_json("predict m new.csv")
    assert (report["predictions"], report["accuracy"]) == ([1, -1], 0.75)


def test_one_file_may_hold_the_features_and_the_comparisons():
    np.savez("all.npz", X=X8, y=Y8, triplets=um.make_triplets(X8, Y8))
    for more in ("", "--triplets all.npz"):
        assert as_json(f"fit lmnn all.npz --textbook {more}")["objective"] == pytest.approx(
            13.191, rel=1e-4
        )
    assert as_json("fit gnmds all.npz")["n_objects"] == 8


@pytest.mark.parametrize(("model", "mark"), [("lmnn", "-1"), ("mmc", "?"), ("itml", "-1")])
def test_rows_without_a_class(model, mark):
    partly = np.where(np.arange(len(y)) % 4 == 0, mark, y.astype(str))
    write_csv("p.csv", [[*row, label] for row, label in zip(X.tolist(), partly, strict=True)])
    report = as_json(f"fit {model} p.csv --label last --out m --unlabeled", mark)
    assert (report["n_classes"], report["warnings"]) == (len(set(y)), [])
    report = as_json("predict m p.csv --label last")
    right = np.array(report["predictions"], dtype=str) == partly
    assert report["accuracy"] == right[partly != mark].mean() > 0.8


def test_labels_and_triplets_are_both_used():
    write_csv("c.csv", [[0, 7, 1]])
    expected = um.LMNN().fit(X8, Y8, triplets=[[0, 7, 1]]).solution_.objective
    report = as_json("fit lmnn x8.csv --label last --triplets c.csv")
    assert report["objective"] == pytest.approx(expected)
    assert expected > 13.5


def test_a_limit_is_reported_and_the_model_kept():
    report = as_json(f"{FIT} --max-iter 1 --out m")
    assert report["status"] == load("m").solution_.status == "iteration_limit"
    assert "iteration_limit" in report["warnings"][-1]


def test_crosscheck():
    report = as_json("crosscheck", REFERENCE / "itml.json")
    assert report["agree"]
    assert report["objective"] == pytest.approx(reference_case("itml")[1], rel=2e-6)
    assert "DO NOT" in run("crosscheck lmnn x8.csv --label 3 --max-iter 1", code=1).stdout


def test_the_demo_agrees_on_every_step():
    report = as_json("demo")
    assert len(report["steps"]) > 1
    for step in report["steps"]:
        assert step["fast"]["objective"] == pytest.approx(step["oracle"]["objective"], rel=2e-6)


def test_the_demo_fails_if_the_solvers_disagree(monkeypatch):
    monkeypatch.setattr("um2l_cvx.oracle.solve_conic", lambda problem, run: run.offer(run.x))
    assert "the oracle is not optimal" in run("demo", code=1).stdout


@pytest.mark.parametrize("name", ["M.csv", "M.npy", "M.mat"])
def test_verify_a_described_problem(name):
    x = um.solve(reference_case("um2l_acs")[0], tol=1e-8).x
    for factor, status, code in [(1, "optimal", 0), (2, "suboptimal", 1), (-1, "infeasible", 1)]:
        write_matrix(name, factor * x)
        assert as_json("verify", REFERENCE / "um2l_acs.json", name, code=code)["status"] == status


@pytest.mark.parametrize("model", ["lmnn", "mmc", "itml", "um2l --kappa rgs"])
def test_verify_accepts_what_fit_wrote(model):
    problem = f"{model} t.csv --label kind"
    fitted = as_json(f"fit {problem} --textbook --tol 1e-7 --matrix M.csv --out m")
    write_matrix("L.npy", load("m").components_)
    save(load("m").problem_, "p")
    lines = [f"{problem} M.csv", "m M.csv", f"{problem} L.npy --components"]
    for line in lines + ["p M.csv"] * (model == "lmnn"):
        assert as_json(f"verify {line}")["objective"] == pytest.approx(fitted["objective"])


@pytest.mark.parametrize(
    "command", ["", "demo", "fit", "predict", "transform", "crosscheck", "verify"]
)
def test_help_has_examples(command):
    assert f"  um2l-cvx {command}" in run(f"{command} --help").stdout


def test_start_up_loads_nothing_heavy():
    heavy = {"sklearn", "cvxpy", "matplotlib", "pandas"}
    code = f"import sys, um2l_cvx.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_leaves_no_partial_file():
    big, labels = blobs(0, n=2000, d=60, classes=10, spread=0.2)
    labels[0] = 10  # the warning about this class of one row shows that the fit has begun
    write_csv("big.csv", np.column_stack([big, labels]).tolist())
    before = set(os.listdir())
    command = [sys.executable, "-m", "um2l_cvx.cli", "fit", "um2l", "big.csv", "--label=61", "-om"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "Too few rows" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert all(load(name).reading_["interrupted"] for name in set(os.listdir()) - before)


def test_the_manual_s_commands_run_as_printed():
    root = Path(__file__).parents[2]
    shutil.copytree(root / "examples", ".", dirs_exist_ok=True)
    manual = (root / "docs" / "command-line.md").read_text("utf-8")
    printed = [run(line).stdout for line in re.findall(r"(?m)^um2l-cvx (?!demo)(.*)", manual)]
    assert "Lisbon" in printed[-1]


@pytest.mark.parametrize("model", ["lmnn", "mmc", "itml"])
def test_a_name_states_the_paper_s_model_and_a_saved_file_what_was_fitted(model):
    problem = f"{model} t.csv --label kind"
    fitted = as_json(f"fit {problem} --tol 1e-7 --matrix M.csv --out m")
    assert as_json("verify m M.csv")["objective"] == pytest.approx(fitted["objective"])
    paper = getattr(um, model.upper()).textbook()
    optimum = um.solve(paper.pose(X, LABELS)).objective
    verdict = as_json(f"verify {problem} M.csv", code=1)
    assert verdict["lower"] == pytest.approx(optimum, rel=1e-5)
    assert "--textbook" in verdict["notes"][-1]
    run(f"export {problem} --out p.json")
    assert um.solve(um.read_problem("p.json")).objective == pytest.approx(optimum, rel=1e-5)


def test_a_fitted_model_takes_the_raw_frame_in_python():
    raw = pd.DataFrame(X, columns=[*"abcd"]).assign(town=["Ely", "Rye"] * 15, kind=y, cost="$2.5")
    raw.loc[3, ["a", "cost"]] = np.nan, "$4"
    raw.to_csv("raw.csv", index=False)
    run("fit lmnn raw.csv --label kind --one-hot town --missing impute --tol 0.01 --out m")
    model, frame = load("m"), pd.read_csv("raw.csv").iloc[:, ::-1]
    with pytest.warns(um.DataWarning, match="filled in"):
        found = model.transform(frame).tolist(), model.predict(frame).tolist()
    assert found[0] == as_json("transform m raw.csv")["coordinates"]
    assert found[1] == as_json("predict m raw.csv")["predictions"]


def test_help_groups_the_options():
    text = run("fit --help").stdout
    assert text.index("Roles of columns:") < text.index("  --label") < text.index("Solving:")
