"""Neighbours, probabilities, and the scores that say whether a model is of use."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli.running import printed, refusal, run
from helpers import blobs
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score

import um2l_cvx as um
from um2l_cvx.cli._trials import ranking

X, y = blobs(0, spread=2)
KINDS, NAMES = np.array([*"uvw"])[y], np.array([f"item{j}" for j in range(30)])
TABLE = pd.DataFrame(X, columns=[*"abcd"]).assign(kind=KINDS, name=NAMES)
FIT = "t.csv --label kind --id name"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)


@pytest.fixture
def fits(monkeypatch):
    """The arguments of each fit of LMNN or UM2L, and the model."""
    seen = []
    for kind in um.LMNN, um.UM2L:

        def spy(self, X, y=None, fit=kind.fit, **more):
            seen.append({"X": X, "y": y, "model": self, **more})
            return fit(self, X, y, **more)

        monkeypatch.setattr(kind, "fit", spy)
    return seen


def test_neighbours_are_rows_of_the_training_file_whatever_was_left_out():
    row = np.arange(30)
    gap, unlabelled, idle = np.isin(row, [0, 1, 7]), row == 4, row == 9
    changed = {"a": TABLE.a.mask(gap), "kind": TABLE.kind.mask(unlabelled, "none"), "w": 1 - idle}
    TABLE.assign(**changed).to_csv("t.csv", index=False)
    run(f"fit lmnn {FIT} --missing drop --unlabeled none --weights w --tol 0.01 --out m")
    report = run("neighbors m t.csv --id name -k 2 --training t.csv")
    Z = X @ um.load("m").components_.T
    apart = np.where(gap | unlabelled | idle, np.inf, cdist(Z, Z))
    for j, nearest in enumerate(np.argsort(apart)[:, :2]):
        if gap[j]:
            assert report["neighbors"][j] is None
            continue
        assert report["neighbors"][j] == nearest.tolist()
        assert report["neighbor_ids"][j] == NAMES[nearest].tolist()
        assert report["labels"][j] == KINDS[nearest].tolist()
        assert report["distances"][j] == pytest.approx(apart[j, nearest], abs=1e-6)
    header, first, *_ = csv.reader(io.StringIO(printed("neighbors m t.csv --id name -k 2")))
    assert header == ["row", "id", "rank", "neighbor", "label", "distance"]
    assert first[:5] == ["2", "item2", "1", "2", KINDS[2]]


def test_a_model_holds_no_names_and_takes_none_from_another_table():
    run(f"fit rca {FIT} --out m")
    assert "item" not in str(um.load("m").reading_)
    TABLE[::-1].to_csv("u.csv", index=False)
    assert "in the same order" in refusal("neighbors m t.csv --training u.csv")
    run("fit rca t.csv --label kind --drop name --out m")
    assert "fitted with --id" in refusal("neighbors m t.csv --training t.csv")


def test_what_has_no_labelled_rows_says_so():
    np.savetxt("c.csv", um.make_triplets(X, y)[::9], "%d", ",")
    run("fit lmnn t.csv --drop kind,name --triplets c.csv --tol 0.1 --out m")
    run("fit soe c.csv --n-init 1 --out map")
    for line in "neighbors m t.csv", "neighbors map c.csv", "predict m t.csv":
        assert "label" in refusal(line)
    assert "no probabilities" in refusal("predict map c.csv --probabilities")


@pytest.mark.parametrize("model", ["lmnn", "bilinear", "plml", "um2l --no-remine", "gmkl"])
def test_probabilities_are_the_model_s(model):
    more = "--set probability=true" * (model == "gmkl")
    run(f"fit {model} {FIT} --tol 0.1 --out m {more}")
    expected = um.load("m").predict_proba(TABLE)
    report = run("predict m t.csv --probabilities --out p.csv")
    assert (report["classes"], report["probabilities"]) == ([*"uvw"], expected.tolist())
    assert pd.read_csv("p.csv")[["p(u)", "p(v)", "p(w)"]].to_numpy() == pytest.approx(expected)


def test_a_model_that_only_knows_the_commonest_class_is_shown_up(fits):
    noise, rare = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 5 == 0
    pd.DataFrame(noise, columns=[*"ab"]).assign(y=rare + 0).to_csv("t.csv", index=False)
    report = run("evaluate lmnn t.csv --label y --folds 3 --tol 0.1")
    assert report["floor"] == pytest.approx(0.8)
    assert "commonest class" in report["verdict"]
    held = [~np.isin(noise[:, 0], fit["X"][:, 0]) for fit in fits]
    answers = [fit["model"].predict(noise[out]) for fit, out in zip(fits, held, strict=True)]
    expected = list(map(balanced_accuracy_score, [rare[out] for out in held], answers))
    assert report["balanced_accuracy"] == pytest.approx(np.mean(expected))


def test_ranking_by_hand():
    scores = np.array([[9.0, 8, 7, 6, 5]] * 3 + [[1] * 5])
    marks = [[1, 0, 1, 1, 0], [np.nan, 0, 1, 1, 0], [0] * 5, [1, 0, 0, 0, 0]]
    expected = [[(1 + 2 / 3) / 3, 1], [(1 / 2) / 2, 0], [np.nan, 0], [0, 0]]
    np.testing.assert_allclose(ranking(scores, np.array(marks)), expected)


def identities(count, size):
    """Three columns tell who it is, and three louder ones do not."""
    rng, who = np.random.default_rng(0), np.arange(count).repeat(size)
    telling = rng.normal(size=(count, 3))[who] + 0.1 * rng.normal(size=(len(who), 3))
    return np.hstack([telling, 3 * rng.normal(size=(len(who), 3))]), who


def test_many_small_classes_are_held_out_whole(fits):
    faces, who = identities(30, 4)
    pd.DataFrame(faces).add_prefix("f").assign(who=[f"p{j}" for j in who]).to_csv(
        "t.csv", index=False
    )
    line = "evaluate lmnn t.csv --label who --folds 2 --tol 0.1"
    report = run(line)
    assert (report["measure"], report["items"]) == ("map_at_r", "classes")
    assert not {*fits[0]["y"]} & {*fits[1]["y"]}
    assert report["score"] > 0.8 > 0.4 > report["baseline"]
    held = ~np.isin(faces[:, 0], fits[0]["X"][:, 0])
    apart = cdist(faces[held], faces[held], "cosine") + 9 * np.eye(60)
    first = np.mean(who[held][apart.argmin(axis=1)] == who[held])
    assert report["folds"][0]["baseline_precision_at_1"] == pytest.approx(first)
    assert run(f"{line} --no-retrieval")["measure"] == "accuracy"
    assert "--retrieval needs" in refusal("evaluate gmkl t.csv --label who --retrieval")


def test_queries_are_held_out_whole_and_search_only_the_documents(fits):
    rows, _ = identities(40, 2)
    np.save("x.npy", rows)
    queries = np.arange(0, 80, 2)
    np.savetxt("links.csv", np.c_[queries, queries + 1], "%d", ",")
    hard = [(q, q + 1, (q + k) % 80) for q in queries for k in (3, 5, 7)]
    np.savetxt("hard.csv", hard, "%d", ",")
    linked = "um2l x.npy --links links.csv --n-metrics 2", "bilinear x.npy --links links.csv"
    for words in "lmnn x.npy --triplets hard.csv", *linked:
        report = run(f"evaluate {words} --folds 2 --tol 0.1")
        assert (report["measure"], report["items"]) == ("map_at_r", "queries")
        found = cdist(rows[queries], rows[queries + 1], "cosine").argmin(axis=1) == range(40)
        assert report["baseline_precision_at_1"] == pytest.approx(found.mean())
        assert report["score"] > 2 * report["baseline"]
    assert not {*fits[0]["triplets"][:, 0]} & {*fits[1]["triplets"][:, 0]}


def test_links_between_two_sets_are_told_from_other_pairs_between_them():
    rows, _ = identities(40, 2)
    rows[::2, 0] += 100  # two queries are always nearer than a query and its document
    np.save("x.npy", rows[:, :3])
    np.savetxt("links.csv", np.arange(80).reshape(-1, 2), "%d", ",")
    report = run("evaluate um2l x.npy --links links.csv --n-metrics 1 --folds 2 --no-retrieval")
    assert report["measure"] == "auc"
    assert min(report["score"], report["baseline"]) > 0.9


@pytest.mark.parametrize("model", ["lmnn", "itml"])
def test_the_page_puts_a_wrong_label_first(model):
    points, codes = blobs(0, spread=6)
    codes[17] = (codes[17] + 1) % 3
    table = pd.DataFrame(points).add_prefix("f").assign(kind=codes, name=NAMES, w=np.arange(30) > 2)
    table.assign(f0=table.f0.mask(table.index == 5)).to_csv("t.csv", index=False)
    line = f"fit {model} {FIT} --missing drop --report r.html"
    line += " --weights w" if model == "lmnn" else " --drop w"
    for flag, first in ("", "row 18"), ("--report-names", "item17"):
        run(f"{line} {flag}")
        listed = Path("r.html").read_text("utf-8").partition("The most suspect rows")[2]
        assert listed.split("<td>")[1] == f"{first}</td>"
        assert ("item" in listed) == bool(flag)
