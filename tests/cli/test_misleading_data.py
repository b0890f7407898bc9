"""Columns and labels that would give a wrong result are refused, and ordinary ones are not."""

import numpy as np
import pandas as pd
import pytest
from cli.running import read_dataset, refusal, run
from sklearn import datasets

import um2l_cvx as um

N, rng = 60, np.random.default_rng(0)
Y = np.repeat(["absent", "present"], N // 2)
TABLE = pd.DataFrame(rng.normal(size=(N, 3)).round(3), columns=[*"abc"]).assign(y=Y)
FIT = "fit rca t.csv --label y"
SECONDS = 1_700_000_000 + np.cumsum(rng.integers(60, 9000, N))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(frame=TABLE, name="t.csv", **columns):
    frame.assign(**columns).to_csv(name, index=False)


LEAKS = {
    "counter": np.arange(N),
    "counter from 1001": np.arange(N) + 1001,
    "counter with gaps": np.cumsum(rng.integers(1, 9, N)),
    "seconds": SECONDS,
    "fractions of seconds": SECONDS + 0.25,
    "dates": pd.to_datetime(SECONDS, unit="s").strftime("%Y-%m-%d"),
    "recoded": 10 * (Y == "present"),
}


@pytest.mark.parametrize(
    ("kind", "shuffled"),
    [*((kind, False) for kind in LEAKS), ("counter", True), ("seconds", True), ("recoded", True)],
)
def test_a_column_that_gives_the_label_away_is_refused(kind, shuffled):
    table = TABLE.assign(v=LEAKS[kind])
    if shuffled:
        table = table.sample(frac=1, random_state=0)
    write(table)
    assert refusal(FIT).endswith("--drop v, or use it as a feature with --keep v")
    assert read_dataset("t.csv", label="y", keep=["v"]).X.shape == (N, 4)


def test_so_is_one_that_repeats_a_measurement_or_names_the_class():
    write(TABLE.drop(columns="y"), v=np.exp(TABLE.a))
    assert "--drop v" in refusal("fit gmkl t.csv --label a --task regression")
    write(v=np.where(Y == "present", "ill", "well"))
    assert "--drop v" in refusal(f"{FIT} --one-hot v")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_ordinary_tables_are_read_in_any_order(name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame[:200]
    for column in "target", *frame.columns[[0, 2, -2]]:
        write(frame.sort_values(column))
        assert read_dataset(
            "t.csv", label="target", task="regression" if name == "diabetes" else None
        ).kept.all()


def test_dates_that_say_nothing_of_the_labels_are_numbers():
    write(y=Y.reshape(2, -1).T.ravel(), day=pd.date_range("1970-01-01", periods=N))
    assert read_dataset("t.csv", label="y").X[:, 3].tolist() == list(range(0, N * 86400, 86400))


@pytest.mark.parametrize("code", [-999, 9999, -32768, -99.9])
def test_a_code_for_a_missing_value_is_refused_until_it_is_named(code):
    coded = TABLE.copy()
    coded.loc[3, "a"] = coded.loc[40, "b"] = code
    write(coded)
    assert f"--na={code} and --missing. If it is a measurement, pass --keep" in refusal(FIT)
    run(f"{FIT} --keep a,b --out kept")
    run(f"{FIT} --na={code} --missing impute --out filled")
    expected = coded.drop(columns="y").replace(code, np.nan)
    expected = expected.fillna(expected.mean()).to_numpy() @ um.load("filled").components_.T
    assert run("transform filled t.csv")["coordinates"] == pytest.approx(expected)
    assert run("transform kept t.csv")["warnings"] == []
    write(name="clean.csv")
    run("fit rca clean.csv --label y --out clean")
    assert "--na" in refusal("predict clean t.csv")


@pytest.mark.parametrize("word", ["NA", "N/A", "null"])
def test_a_label_that_says_none_is_missing(word):
    write(y=np.where(np.arange(N) % 6, Y, word))
    assert f"--missing drop. If '{word}' is a class, pass --keep y" in refusal(FIT)
    report = run(f"{FIT} --missing drop")
    assert (report["n_classes"], report["n_samples"]) == (2, 50)
    assert run(f"{FIT} --keep y --out m")["n_classes"] == 3
    assert run("predict m t.csv --label y")["n_samples"] == N


def test_labels_that_differ_only_in_case_are_refused_unless_they_are_letters():
    write(y=np.where(np.arange(N) % 2, Y, np.char.capitalize(Y)))
    assert "'Absent' and 'absent'" in refusal(FIT)
    assert run(f"{FIT} --keep y")["n_classes"] == 4
    write(y=[*"aAb"] * 20)
    assert run(FIT)["n_classes"] == 3


def test_minus_one_is_refused_until_its_meaning_is_given():
    write(y=[-1, 0, 1] * 20)
    assert "--unlabeled=-1. If it is a class, pass --keep y" in refusal(FIT)
    assert run(f"{FIT} --unlabeled=-1")["n_classes"] == 2
    assert run(f"{FIT} --keep y")["n_classes"] == 3
    run("evaluate rca t.csv --label y --keep y")
    write(y=[-1, 1] * 30)
    assert run(FIT)["n_classes"] == 2


def test_measurements_are_not_classes():
    write(y=np.r_[np.arange(40) * 7, [1000] * 20])
    assert "--task regression" in refusal(FIT)
    assert run(f"{FIT} --keep y")["n_classes"] == 41


def test_row_numbers_that_never_name_row_0_are_refused():
    write()
    np.savetxt("c.csv", [[1, 2, 40], [3, 4, 50]], "%d", ",")
    np.savetxt("alike.csv", [[0, 1], [2, 3]], "%d", ",")
    np.savetxt("apart.csv", [[1, 40], [2, 50]], "%d", ",")
    for line in "fit lmnn t.csv --drop y --triplets c.csv", "fit soe c.csv --n-init 1":
        assert "--index-base" in refusal(line)
        run(f"{line} --index-base 1")
    run("fit itml t.csv --drop y --similar alike.csv --dissimilar apart.csv")


SUBJECTS = np.repeat(np.arange(40), 4)
VISITS = pd.DataFrame(rng.normal(size=(40, 3))[SUBJECTS], columns=[*"abc"])
VISITS = VISITS.assign(y=rng.integers(2, size=40)[SUBJECTS], who=[f"s{j}" for j in SUBJECTS])


@pytest.mark.parametrize(
    ("noise", "flags"), [(0, "--drop who"), (0.01, "--id who"), (0.01, "--groups who")]
)
def test_random_labels_score_no_better_than_chance_when_rows_recur(noise, flags):
    write(VISITS, a=VISITS.a + noise * rng.normal(size=160))
    report = run(f"evaluate rca t.csv --label y {flags}")
    assert max(report["score"], report["baseline"]) < 0.7
    assert [fold["n_held_out"] for fold in report["folds"]] == [32] * 5


def test_a_fold_of_unseen_classes_is_an_error():
    write(VISITS, y=SUBJECTS // 4, who=SUBJECTS // 4)
    assert "never trains on" in refusal("evaluate rca t.csv --label y --groups who")


def test_triplets_are_held_out_by_anchor_and_a_map_s_by_subject(monkeypatch):
    seen = []
    for kind in um.SCML, um.SOE:

        def spy(self, X, y=None, fit=kind.fit, **more):
            seen.append(more.get("triplets", X))
            return fit(self, X, y, **more)

        monkeypatch.setattr(kind, "fit", spy)
    write()
    triplets = um.make_triplets(TABLE[[*"abc"]], Y, n_neighbors=2, n_impostors=2)
    comparisons = pd.DataFrame(triplets, columns=["anchor", "near", "far"])
    write(comparisons, "c.csv", subject=triplets[:, 0] % 4)
    run("evaluate scml t.csv --drop y --triplets c.csv --folds 2 --tol 0.1")
    assert not {*seen[0][:, 0]} & {*seen[1][:, 0]}
    run("evaluate soe c.csv --groups subject --folds 2 --n-init 1")
    assert not {*seen[2][:, 0] % 4} & {*seen[3][:, 0] % 4}
