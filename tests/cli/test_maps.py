"""A map's dimension, its new objects, and a metric for each subject."""

import numpy as np
import pandas as pd
import pytest
from cli.running import refusal, run

import um2l_cvx as um

rng = np.random.default_rng(0)
POINTS = np.indices((3, 4)).reshape(2, -1).T * [1.4, 1] + 0.1 * rng.normal(size=(12, 2))
NAMES = np.array([f"o{j:02}" for j in range(12)])


def answers(count, stretch=(1, 1)):
    asked = np.argsort(rng.random((count, 12)))[:, :3]
    a, b, c = (POINTS * stretch)[asked.T]
    right = np.sum((a - b) ** 2 - (a - c) ** 2, axis=1) < 0
    return np.where(right[:, None], asked, asked[:, [0, 2, 1]])


TRIPLETS = answers(250)
WHO = np.repeat(["ann", "bo"], 250)
OWN = np.vstack([answers(250, (1, 0.1)), answers(250, (0.1, 1))])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows, **more):
    pd.DataFrame(rows, columns=["anchor", "near", "far"]).assign(**more).to_csv(name, index=False)


@pytest.mark.parametrize(
    "model", ["soe --n-init 1", "gnmds --lam 0.01 --tol 0.1 --loss hinge --set cv=2"]
)
def test_tune_finds_that_one_dimension_is_too_few(model):
    write("c.csv", TRIPLETS)
    chosen = run(f"fit {model} c.csv --tune --out m")["chosen"]["n_components"]
    assert um.load("m").embedding_.shape[1] == chosen > 1


@pytest.mark.parametrize("names", [NAMES, np.arange(1, 13)])
def test_a_new_object_is_placed_and_the_others_stay(names):
    new, base = (TRIPLETS == 11).any(axis=1), "--index-base 1" * (names is not NAMES)
    write("old.csv", names[TRIPLETS[~new]])
    write("new.csv", names[TRIPLETS[new]])
    run(f"fit soe old.csv --n-init 2 --out m {base}")
    before, after = run("transform m"), run("transform m new.csv")
    assert (after["ids"], after["coordinates"][:11]) == (names.tolist(), before["coordinates"])
    a, b, c = np.array(after["coordinates"])[TRIPLETS[new].T]
    assert np.mean(np.sum((a - b) ** 2 - (a - c) ** 2, axis=1) < 0) > 0.9
    assert run("transform m old.csv")["coordinates"] == before["coordinates"]


def test_a_misspelt_object_is_not_placed_as_a_new_one():
    write("c.csv", NAMES[TRIPLETS])
    write("new.csv", [["O03", "o01", "o02"]])
    run("fit soe c.csv --n-init 1 --out m")
    assert "'O03' is nearly the name of 'o03'" in refusal("transform m new.csv")
    assert run("transform m new.csv --keep 1")["ids"][-1] == "O03"
    assert "--tune does not apply" in refusal("fit soe c.csv --tune --n-components 2")


def test_each_subject_gets_a_metric():
    write("c.csv", NAMES[OWN], who=WHO)
    options = "--subject who --n-components 4 --set shrinkage=1"
    assert run(f"fit ste c.csv {options} --out m --report r.html")["n_subjects"] == 2
    maps = um.load("m")
    report = run("predict m c.csv --probabilities")
    assert report["predictions"] == maps.predict(NAMES[OWN], subjects=WHO).tolist()
    assert report["probabilities"] == maps.predict_proba(NAMES[OWN], subjects=WHO).tolist()
    assert run("transform m")["ids"] == NAMES.tolist()
    report = run(f"evaluate individual_maps c.csv {options} --folds 2")
    assert report["score"] > report["baseline"] + 0.05
    assert "needs --subject" in refusal("fit individual_maps c.csv --drop who")
    assert "does not apply" in refusal("fit soe c.csv --subject who")
    write("nobody.csv", NAMES[OWN])
    report = run("predict m nobody.csv")
    assert report["predictions"] == maps.predict(NAMES[OWN]).tolist()
    assert "the common map" in report["warnings"][0]
