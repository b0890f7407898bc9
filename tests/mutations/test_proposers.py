"""Bugs in presolve and in the fast solver. They may cost a certificate, and never falsify one."""

from dataclasses import replace

import numpy as np
import pytest
from mutations.planting import (
    PROBLEMS,
    assert_disagree,
    assert_only_falls_short,
    crosscheck,
    distort,
    healthy,
    solve,
)

import um2l_cvx as um
from um2l_cvx._numerics.pairs import FewPairs
from um2l_cvx.problems import subspace
from um2l_cvx.problems.margins.impostors import AllImpostors
from um2l_cvx.problems.penalties.norms import Trace
from um2l_cvx.solvers.first_order import penalties
from um2l_cvx.solvers.presolve import reductions
from um2l_cvx.solvers.presolve.frames import Framed

SHORT = "the fast solver is not optimal"


def assert_only_the_fast_solver_suffers(name, truth, solver="fast"):
    report = crosscheck(name, solver)
    assert_disagree(report, SHORT)
    assert_only_falls_short(report.fast, truth)
    assert report.oracle.status == "optimal"
    return report


@pytest.mark.parametrize("name", ["trace", "l21", "every impostor"])
def test_a_frame_that_drops_a_direction(name, monkeypatch):
    def narrower(frame):
        penalty = frame.penalty
        if isinstance(penalty, Trace) and np.ndim(penalty.lam):
            penalty = Trace(penalty.lam[1:])
        return replace(
            frame, basis=frame.basis[:, 1:], cobasis=frame.cobasis[:, 1:], penalty=penalty
        )

    truth = healthy(name)
    distort(monkeypatch, Framed, "_frame", narrower)
    found = assert_only_the_fast_solver_suffers(name, truth).fast
    assert found.objective > 1.001 * truth.upper


def test_a_guess_that_drops_a_real_column_is_overruled(monkeypatch):
    truth = healthy("faint column")
    distort(monkeypatch, subspace, "guess_kept", lambda kept: kept[kept != 3])
    solution = solve("faint column")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(truth.upper, rel=2e-6)
    assert solution.certificate.lower <= truth.upper
    assert not solution.notes


def test_a_guess_that_is_never_mended_leaves_no_bound(monkeypatch):
    truth = healthy("faint column")
    distort(monkeypatch, subspace, "guess_kept", lambda kept: kept[kept != 3])
    monkeypatch.setattr(subspace, "_RETRIES", 1)
    report = crosscheck("faint column")
    assert_disagree(report, SHORT)
    assert_only_falls_short(report.fast, truth)


def test_a_reduction_to_another_problem_is_overruled(monkeypatch):
    problem = PROBLEMS["rgs"]().replace(penalty="trace")
    report = um.crosscheck(problem)
    assert report.agree
    assert "equal metrics" in report.fast.notes[0]
    right = reductions.penalty_terms
    monkeypatch.setattr(reductions, "penalty_terms", lambda g, lam, d: right(g, 2 * lam, d))
    solution = um.solve(problem)
    assert solution.objective == pytest.approx(report.oracle.objective, rel=2e-6)
    assert solution.certificate.lower <= report.oracle.objective
    assert not solution.notes


@pytest.mark.parametrize("name", ["trace", "lmnn"])
def test_a_wrong_gradient_of_the_loss(name, monkeypatch):
    truth = healthy(name, "first_order")
    distort(monkeypatch, FewPairs, "pull_back", lambda gradient: 1.1 * gradient)
    assert_only_the_fast_solver_suffers(name, truth, "first_order")


def test_a_smoothing_of_twice_the_penalty(monkeypatch):
    truth = healthy("trace", "first_order")
    distort(monkeypatch, penalties._SmoothLinear, "__call__", lambda r: (2 * r[0], 2 * r[1]))
    assert_only_the_fast_solver_suffers("trace", truth, "first_order")


def test_a_working_set_that_never_hears_of_some_impostors(monkeypatch):
    truth = healthy("every impostor")
    distort(monkeypatch, AllImpostors, "scan", lambda s: replace(s, keys=s.keys[s.keys % 3 > 0]))
    assert_only_the_fast_solver_suffers("every impostor", truth)
