"""Each option of a problem has a flag, in every command that states one."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs
from sklearn.base import clone
from typer.testing import CliRunner

import um2l_cvx as um
from um2l_cvx.cli._app import app
from um2l_cvx.cli.tables.write import write_csv

X, y = blobs(0, spread=1.5)
X = X * [1, 1, 5, 1]
T = um.make_triplets(X, y, n_neighbors=1, n_impostors=2)
W, TRUST = np.arange(len(X)) % 4 / 2, 0.5 + np.arange(len(T)) % 3
LIMITS = [{"A": np.diag([0, 0, 1, 0]).tolist(), "lower": 0.2, "upper": None}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("t.csv", [[*"abcdwy"], *np.column_stack([X, W, y]).tolist()])
    write_csv(
        "c.csv", [[*"ijk", "trust"], *([*t, w] for t, w in zip(T.tolist(), TRUST, strict=True))]
    )
    Path("limits.json").write_text(json.dumps(LIMITS))


def run(line, code=0):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("lmnn", um.LMNN.textbook()),
        ("um2l --n-metrics 1", um.UM2LClassifier(n_metrics=1, tol=1e-6)),
    ],
)
def test_flags_state_the_problem_for_every_command(name, model):
    name, *more = name.split()
    flags = (
        f"{' '.join(more)} --label y --weights w --loss squared_hinge --margin 2 --diagonal "
        "--penalty trace,frobenius=0.5 --lam 0.1 --constraints limits.json"
    )
    options = {"loss": "squared_hinge", "margin": 2, "diagonal": True, "constraints": LIMITS}
    model.set_params(penalty={"trace": 1, "frobenius": 0.5}, lam=0.1, **options)
    expected = model.fit(X, y, sample_weight=W).solution_.objective
    report = run(f"fit {name} t.csv {flags} --textbook --tol 1e-7 --out m --matrix M.npy")
    assert (report["objective"], report["features"]) == (
        pytest.approx(expected, rel=2e-6),
        [*"abcd"],
    )
    assert np.load("M.npy")[..., 2, 2] >= 0.2 * (1 - 1e-9)
    assert run(f"verify {name} t.csv M.npy {flags}")["status"] == "optimal"
    checked = run(f"crosscheck {name} t.csv {flags}")
    assert (checked["agree"], checked["objective"]) == (True, pytest.approx(expected, rel=2e-6))
    assert run("predict m t.csv")["predictions"] == model.predict(X).tolist()


@pytest.mark.parametrize("column", ["trust", "4"])
def test_a_column_weighs_comparisons(column):
    report = run(f"fit gnmds c.csv --weights {column} --out m")
    expected = um.solve(um.GNMDSProblem(T, weights=TRUST)).objective
    assert report["objective"] == pytest.approx(expected, rel=2e-6)
    write_csv("bare.csv", T.tolist())
    for name in "c.csv", "bare.csv":
        assert run(f"predict m {name}")["predictions"] == um.load("m").predict(T).tolist()


@pytest.mark.parametrize("line", ["lmnn t.csv --label y --drop w", "gnmds c.csv --drop trust"])
def test_a_rank(line):
    run(f"fit {line} --rank 1 --out m")
    model = um.load("m")
    assert (
        np.linalg.matrix_rank(model.solution_.x, rtol=1e-9)
        == len(model.get_feature_names_out())
        == 1
    )


def test_counted_triplets_beside_weighted_rows():
    Path("c.csv").write_text(Path("c.csv").read_text().replace("trust", "weight"))
    run("fit um2l t.csv --label y --weights w --triplets c.csv --n-metrics 1 --out m")
    kept = W[T].all(axis=1)
    assert np.array_equal(um.load("m").problem_.weights, (TRUST * W[T[:, 0]])[kept])


def test_pairs_quadruplets_no_penalty_and_a_map_s_constraints():
    table, Q = "t.csv --drop w,y --tol 1e-7", np.c_[T[:, :2], np.roll(T[:, ::2], 1, axis=0)]
    write_csv("alike.csv", T[:, :2].tolist())
    write_csv("apart.csv", T[:, ::2].tolist())
    write_csv("q.csv", [[*"abcd", "count"], *np.c_[Q, TRUST].tolist()])
    Path("far.json").write_text(json.dumps(far := [{"A": np.eye(len(X)).tolist(), "upper": 2}]))
    one = um.UM2L(n_metrics=1, tol=1e-7)
    for line, model in {
        f"ldml {table} --similar alike.csv --dissimilar apart.csv": um.LDML().fit(
            X, similar=T[:, :2], dissimilar=T[:, ::2]
        ),
        f"um2l {table} --n-metrics 1 --quadruplets q.csv": clone(one).fit(
            X, quadruplets=Q, sample_weight=TRUST
        ),
        f"um2l {table} --n-metrics 1 --quadruplets q.csv --penalty none": one.set_params(
            penalty=None
        ).fit(X, quadruplets=Q, sample_weight=TRUST),
        "gnmds c.csv --drop trust --constraints far.json": um.GNMDS(constraints=far).fit(T),
    }.items():
        report = run(f"fit {line}")
        assert report["status"] == "optimal"
        assert report["objective"] == pytest.approx(model.solution_.objective, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mmc t.csv --label y --weights w", "--weights does not apply to mmc"),
        ("soe c.csv --constraints limits.json", "--constraints does not apply to soe"),
        ("itml t.csv --label y --rank 2", "--rank does not apply"),
        ("lmnn t.csv --label y --penalty none --lam 2", "lmnn without --penalty"),
        ("lmnn t.csv --label y --weights a", "a weight cannot be negative"),
        ("lmnn t.csv --label y --weights y", "cannot hold the weights"),
        ("lmnn t.csv --triplets c.csv --weights w", "anchor,near,far,weight"),
        ("lmnn t.csv --label y --penalty trace=one", "'one', which is no number"),
        ("lmnn t.csv --label y --penalty l1,l1", "twice"),
        ("lmnn t.csv --label y --constraints limits.json", "limits.json: constraints[0]"),
        ("lmnn t.csv --label y --constraints c.csv", "not valid JSON"),
        ("lmnn t.csv --label y --constraints limits.json --out limits.json", "already uses"),
    ],
)
def test_refusals(line, message):
    assert message in run(f"fit {line}", code=2)["error"]
