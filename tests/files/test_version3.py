"""A file in format version 3. Never write it again: every later release must open it."""

import json
import zipfile
from pathlib import Path

import pytest

import um2l_cvx as um

FILE = Path(__file__).parent / "version3" / "all.um2l"


@pytest.fixture(scope="module")
def saved():
    with zipfile.ZipFile(FILE) as archive:
        assert json.loads(archive.read("manifest.json"))["version"] == 3
    return um.load(FILE)


def test_estimators_predict_the_same(saved):
    for case in saved["estimators"]:
        output = getattr(case["model"], case["method"])(case["input"], **case["options"])
        assert output == pytest.approx(case["output"], rel=1e-9, abs=1e-9)
    assert saved["estimators"][0]["model"].n_votes == 5


def test_certificates_and_proofs_still_hold(saved):
    for case in saved["problems"]:
        solution = case["solution"]
        assert case["problem"].certify(solution.x, solution.certificate.multipliers).within(1.1e-6)
    pytest.importorskip("flint")
    assert max(case["proof"].check().relative_gap for case in saved["problems"]) < 1e-5


def test_results_keep_their_figures(saved):
    verdict, track = saved["results"].values()
    assert (verdict.status, verdict.distance) == ("suboptimal", pytest.approx(1, rel=1e-2))
    assert track.excess[1] < 1e-6 < track.excess[0]
