"""An interrupted fit keeps its best point, and goes on from it."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from cli.running import printed, refusal, run
from helpers import blobs

import um2l_cvx as um
from um2l_cvx._run import Run

X, y = blobs(0, n=90, d=6, spread=0.7)
FIT = "fit lmnn t.csv --label last --solver first_order"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("t.csv", np.column_stack([X, y]), delimiter=",")


@pytest.fixture
def interrupt(monkeypatch):
    """Has this process sent a signal once a solve has made a few offers."""

    def after_some_steps(number):
        offer, calls = Run.offer, []

        def counted(*arguments, **more):
            calls.append(None)
            if len(calls) == 4:
                monkeypatch.setattr(Run, "offer", offer)
                signal.raise_signal(number)
            return offer(*arguments, **more)

        monkeypatch.setattr(Run, "offer", counted)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield after_some_steps
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_best_point_is_saved_with_its_bounds_and_the_fit_goes_on(number, interrupt):
    optimum = run(FIT)["objective"]
    interrupt(number)
    cut = run(f"{FIT} --out m.um2l --matrix M.csv", code=128 + number)
    saved = um.load("m.um2l").solution_
    assert (saved.status, saved.objective) == (cut["status"], cut["objective"])
    assert saved.certificate.lower == cut["lower"] <= optimum < cut["upper"] * (1 - 1e-5)
    assert sorted(os.listdir()) == ["m.um2l", "t.csv"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert len(run("predict m.um2l t.csv --label last")["predictions"]) == 90
    done = run(f"{FIT} --init m.um2l --out m.um2l")
    assert (done["status"], done["objective"]) == ("optimal", pytest.approx(optimum, rel=1e-5))
    assert run(f"{FIT} --init m.um2l --max-iter 1")["status"] == "optimal"


def test_it_replaces_only_the_interrupted_fit_that_it_started_from(interrupt):
    run(f"{FIT} --out m.um2l --mu 0.9")
    finished = Path("m.um2l").read_bytes()
    for more, name in [
        ("--out m.um2l", "m-interrupted.um2l"),
        ("--out m.um2l --force --init m.um2l", "m-interrupted2.um2l"),
        ("--out m.um2l --init m-interrupted.um2l", "m-interrupted.um2l"),
    ]:
        interrupt(signal.SIGINT)
        assert f"--init {name}" in printed(f"{FIT} {more}", code=130)
    assert Path("m.um2l").read_bytes() == finished


def test_a_start_that_does_not_suit_is_refused():
    run(f"{FIT} --drop 1 --tol 0.1 --out m")
    assert "shape" in refusal(f"{FIT} --init m")
    assert "RCA" in refusal("fit rca t.csv --label last --drop 1 --init m")
    assert "not written by" in refusal(f"{FIT} --init t.csv")
