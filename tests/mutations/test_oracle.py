"""Bugs in the oracle. The problem judges its points too, so it can only fall short."""

import cvxpy as cp
import pytest
from mutations.planting import assert_disagree, assert_only_falls_short, crosscheck, healthy

from um2l_cvx.oracle import _models
from um2l_cvx.oracle.stated import kernels
from um2l_cvx.oracle.terms import losses, penalties

LOSSES, PENALTIES = losses.LOSSES._forms, penalties.PENALTIES._forms


def heavier(name):
    right, when = PENALTIES[name]
    return lambda term, lam, d: right(term, 1.1 * lam, d), when


def other_side(weights):
    return lambda problem, side, pairs: weights(
        problem, {"near": "far", "far": "near"}[side], pairs
    )


BUGS = {
    "a heavier trace": ("trace", PENALTIES, "trace", heavier("trace")),
    "a heavier l21": ("l21", PENALTIES, "l21", heavier("l21")),
    "the trace for l21": ("l21", PENALTIES, "l21", PENALTIES["trace"]),
    "a wrong loss": ("lmnn", LOSSES, "hinge", LOSSES["squared_hinge"]),
    "kappa's sides swapped": (
        "max and sum",
        vars(_models),
        "_weights",
        other_side(_models._weights),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_wrong_term(bug, monkeypatch):
    name, table, key, wrong = BUGS[bug]
    truth = healthy(name)
    monkeypatch.setitem(table, key, wrong)
    report = crosscheck(name)
    assert_disagree(report, "CVXPY scores the solution")
    assert_only_falls_short(report.oracle, truth)
    assert report.fast.status == "optimal"


def test_a_wrong_term_in_the_stated_program_alone(monkeypatch):
    """The conic solver is given GMKL's dual, so its answer stays right."""
    healthy("gmkl")
    monkeypatch.setitem(kernels.REGULARIZERS, "l1", lambda w: 2 * cp.sum(w))
    report = crosscheck("gmkl")
    assert_disagree(report, "CVXPY scores the solution")
    assert report.oracle.status == "optimal"
