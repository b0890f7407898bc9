import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import um2l_cvx as um
from um2l_cvx.cli._app import app
from um2l_cvx.cli._task import fittable
from um2l_cvx.cli.tables.write import write_csv

rng = np.random.default_rng(0)
Y = np.arange(36) % 2
X = np.column_stack([3 * Y + 0.3 * rng.normal(size=36), 50 * rng.normal(size=(36, 5))])
ASKED = np.argsort(rng.random((150, 36)))[:, :3]
a, b, c = X[ASKED.T, 0]
TRIPLETS = np.where((abs(a - b) < abs(a - c))[:, None], ASKED, ASKED[:, [0, 2, 1]])
SAME = Y[ASKED[:, 0]] == Y[ASKED[:, 1]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("t.csv", [[*"abcdef", "y"], *np.column_stack([X, Y]).tolist()])
    write_csv("triplets.csv", TRIPLETS.tolist())
    write_csv("alike.csv", ASKED[SAME, :2].tolist())
    write_csv("apart.csv", ASKED[~SAME, :2].tolist())


@pytest.fixture
def fits(monkeypatch):
    """The arguments of each fit of LMNN or SOE, and the model."""
    seen = []
    for kind in um.LMNN, um.SOE:

        def spy(self, X, y=None, *, sample_weight=None, fit=kind.fit, **more):
            seen.append({"X": X, "y": y, "model": self, "weights": sample_weight, **more})
            return fit(self, X, y, sample_weight=sample_weight, **more)

        monkeypatch.setattr(kind, "fit", spy)
    return seen


def run(line, *more, code=0):
    result = CliRunner().invoke(app, [*line.split(), *more, "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def test_each_row_is_held_out_once_and_both_scores_are_of_those_rows(fits):
    report = run("evaluate lmnn t.csv --label y --folds 3 --tol 0.01")
    held = np.array([~np.isin(X[:, 0], fit["X"][:, 0]) for fit in fits])
    assert (held.sum(axis=0) == 1).all()
    plain = make_pipeline(StandardScaler(), KNeighborsClassifier(3))
    scores = [fit["model"].score(X[out], Y[out]) for fit, out in zip(fits, held, strict=True)]
    baselines = [plain.fit(X[~out], Y[~out]).score(X[out], Y[out]) for out in held]
    for key, values in ("score", scores), ("baseline", baselines):
        assert [fold[key] for fold in report["folds"]] == pytest.approx(values)
        assert report[key] == pytest.approx(np.mean(values))
        assert report[f"{key}_std"] == pytest.approx(np.std(values, ddof=1))
    reach = 4.30265 * np.std(np.subtract(scores, baselines), ddof=1) * (1 / 3 + 1 / 2) ** 0.5
    assert np.subtract(report["gain_interval"], report["gain"]) == pytest.approx(
        [-reach, reach], 1e-5
    )


def test_a_fold_learns_its_own_fills_and_categories(fits):
    gap, towns = np.arange(36) < 6, ["Ely", *["Rye", "Wem"] * 17, "Rye"]
    cells = zip(X[:, 0], np.where(gap, None, X[:, 1]), towns, Y, strict=True)
    write_csv("gaps.csv", [["a", "b", "town", "y"], *cells])
    run("evaluate lmnn gaps.csv --label y --missing impute --one-hot town --folds 2 --tol 0.1")
    for fit in fits:
        kept = np.isin(X[:, 0], fit["X"][:, 0])
        assert fit["X"][gap[kept], 1] == pytest.approx(X[kept & ~gap, 1].mean())
    assert sorted(fit["X"][:, 2].sum() for fit in fits) == [0, 1]


def test_a_fold_sees_no_comparison_that_names_a_held_out_row(fits):
    run("evaluate lmnn t.csv --label y --triplets triplets.csv --folds 2 --tol 0.1")
    for fit in fits:
        whole = np.isin(X[TRIPLETS, 0], fit["X"][:, 0]).all(axis=1)
        assert np.array_equal(fit["X"][fit["triplets"]], X[TRIPLETS[whole]])


def test_answers_to_one_question_stay_in_one_fold(fits):
    names = np.array([f"n{j:02}" for j in range(36)])[TRIPLETS].tolist()
    write_csv(
        "v.csv",
        [["anchor", "near", "far", "votes_near", "votes_far"], *([*t, 3, 1] for t in names)],
    )
    report = run("evaluate soe v.csv --folds 2 --n-init 1")
    first, second = ({frozenset(row) for row in fit["X"].tolist()} for fit in fits)
    assert not first & second
    assert sum(fit["weights"].sum() for fit in fits) == 4 * len(names)
    assert 0.5 < report["score"] <= 0.75  # a quarter of the votes go against any map


@pytest.mark.parametrize(
    ("words", "measure"),
    [
        ("lmnn t.csv --drop y --triplets triplets.csv", "accuracy"),
        ("um2l t.csv --drop y --links alike.csv --n-metrics 1", "auc"),
        ("mmc t.csv --drop y --similar alike.csv --dissimilar apart.csv", "auc"),
        ("gmkl t.csv --label y --kernels per_feature --task regression", "r2"),
    ],
)
def test_a_model_that_finds_the_one_useful_column_wins(words, measure):
    report = run(f"evaluate {words} --folds 2 --tol 0.01 --report r.html")
    assert report["measure"] == measure
    assert report["baseline"] < report["score"] > 0.7
    assert "<bdi>a" in Path("r.html").read_text("utf-8").split('class="bars"')[1].split("<td>")[1]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_keeps_text_as_text_and_fetches_nothing():
    column, labels = "<script>x</script>", np.array(["</title><img src=x>", "a&amp;b"])
    points, y = blobs(0, spread=2)
    rows = [
        [*row, labels[k % 2], f"<u>{j}"]
        for j, (row, k) in enumerate(zip(points.tolist(), y, strict=True))
    ]
    write_csv("a&b.csv", [[column, *"bcd", "y", "name"], *rows])
    run("fit um2l a&b.csv --label y --id name --no-remine --tol 0.1 --report r.html")
    page = Page("r.html")
    assert {column, *labels, "um2l on a&b.csv"} <= {*page.text}
    assert not {"script", "img", "u", "link"} & {*page.tags}
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("circle") >= 2 * len(points)


@pytest.mark.parametrize(
    ("words", "claim"),
    [
        ("lmnn t.csv --label y --tol 0.01", "The fit is certified optimal."),
        ("lmnn t.csv --label y --max-iter 1", "The fit is not certified."),
        ("gnmds triplets.csv --n-components 1 --tol 0.01", "no certificate of its own"),
        ("lmnn t.csv --label y --tol 0.1 --n-components 2", "the model keeps 2 directions"),
        ("tste triplets.csv --n-init 1", "No bound is known"),
    ],
)
def test_the_page_claims_no_more_than_the_fit(words, claim):
    run(f"fit {words} --report r.html")
    assert claim in " ".join(Page("r.html").text)


@pytest.mark.parametrize(
    ("words", "data", "others"),
    [
        ("lmnn t.csv --label y", "t.csv --label y", "u.csv --label y"),
        ("soe triplets.csv", "triplets.csv", "u3.csv"),
    ],
)
def test_predict_says_when_it_scores_training_rows(words, data, others):
    write_csv("u.csv", [[*"abcdef", "y"], *np.column_stack([X + 0.01, Y]).tolist()])
    write_csv("u3.csv", TRIPLETS[:, ::-1].tolist())
    fitted = run(f"fit {words} --tol 0.01 --out m")
    report = run(f"predict m {data}")
    assert report["n_training_rows"] == fitted["n_samples"]
    assert "are training rows" in report["warnings"][0]
    assert run(f"predict m {others}")["warnings"] == []


def test_any_argument_can_be_set():
    run("fit tste triplets.csv --set alpha=2.5 --set n-init=1 --set max_time=None --out m")
    assert (um.load("m").alpha, um.load("m").n_init) == (2.5, 1)
    assert run("transform m")["columns"] == ["tste0", "tste1"]
    assert "alpha" in run("models tste")["defaults"]["TSTE"]
    assert run("models")["models"]["lmnn"] == ["--label", "--triplets"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate lmnn t.csv --label y --folds 19", "Lower --folds"),
        ("evaluate lmnn t.csv --label y --report t.csv", "already uses"),
        ("evaluate lmnn t.csv --label y --mu 2", "In fold 1: mu"),
        ("evaluate mmc t.csv --drop y --dissimilar apart.csv", "Add --similar"),
        ("evaluate soe triplets.csv --n-objects 3", "36 objects are compared"),
        ("fit mmc t.csv --label y --tune", "--tune does not apply"),
        ("fit soe triplets.csv --solver scs", "--solver does not apply"),
        ("fit soe triplets.csv --set margn=1", "margin"),
        ("fit soe triplets.csv --set margin", "NAME=VALUE"),
        ("fit soe triplets.csv --set margin=1 --margin 2", "Keep one"),
        ("crosscheck soe triplets.csv", "poses no problem"),
    ],
)
def test_refusals(words, message):
    assert message in run(words, code=2)["error"]


@pytest.mark.parametrize(
    "name", [n for n, row in fittable().items() if "comparisons" not in row.inputs]
)
def test_every_row_of_the_catalogue_is_served(name):
    write_csv("few.csv", np.column_stack([X[:, :2], Y])[:12].tolist())
    fitted = run(f"fit {name} few.csv --label last --out m --matrix M.npy --report r.html")
    assert run("predict m few.csv --label last")["n_training_rows"] == 12
    if fitted["status"] == "optimal":
        verdict = run("verify m M.npy --tol 0.01")
        assert verdict["objective"] == pytest.approx(fitted["objective"], rel=1e-6, abs=1e-8)


def test_a_metric_under_a_kernel_knows_its_training_rows_and_names_no_feature():
    run("fit lmnn t.csv --label y --kernel rbf --tol 0.1 --out m --report r.html")
    assert run("predict m t.csv --label y")["n_training_rows"] == len(X)
    assert "no weight to any single feature" in " ".join(Page("r.html").text)


def test_tune_keeps_a_setting_that_is_given():
    report = run("fit lmnn t.csv --label y --tune --lam 2 --set cv=2 --out m")
    assert report["chosen"] == um.load("m").best_params_
    assert (type(um.load("m")), report["chosen"]["lam"]) == (um.LMNNCV, 2)


@pytest.mark.parametrize("flag", ["--groups who", "--id who"])
def test_the_folds_of_tune_keep_a_group_together(flag, monkeypatch):
    seen, fit, who = [], um.LMNNCV.fit, np.arange(36) // 3

    def spy(self, X, y, *, groups=None, triplets=None):
        seen.append(groups)
        return fit(self, X, y, groups=groups)

    monkeypatch.setattr(um.LMNNCV, "fit", spy)
    write_csv("g.csv", [[*"ab", "y", "who"], *np.column_stack([X[:, :2], Y, who]).tolist()])
    run(f"fit lmnn g.csv --label y {flag} --tune --lam 2 --mu 0.5 --set cv=2 --tol 0.1")
    assert np.array_equal(seen[0][:, None] == seen[0], who[:, None] == who)
