"""Bugs in the judge itself. Its certificates are then for another problem, or for none.

The oracle can tell, since it is built from the caller's arguments.
"""

import numpy as np
import pytest
from mutations.planting import PROBLEMS, assert_disagree, crosscheck, distort, healthy

import um2l_cvx as um
from um2l_cvx.problems import subspace
from um2l_cvx.problems.kernels.weighted_svm import PENALTIES as WEIGHT_PENALTIES
from um2l_cvx.problems.loss import LOSSES, Hinge
from um2l_cvx.problems.margins import impostors, kappa
from um2l_cvx.problems.models import gnmds, lmnn, um2l
from um2l_cvx.problems.penalties import PENALTIES, budget
from um2l_cvx.problems.points import Objects, Points

OTHER_OBJECTIVE = "CVXPY scores the solution"


def doubled(make):
    return lambda *given, **named: make(*given[:-1], 2 * given[-1], **named)


@pytest.mark.parametrize("name", PROBLEMS)
def test_without_a_bug_the_solvers_agree(name):
    """Each test below checks this too, but a known survivor would hide its failure."""
    assert healthy(name).within(1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")  # CVXPY doubts its last digits on GNMDS
@pytest.mark.parametrize(
    ("name", "table", "key"),
    [
        ("trace", PENALTIES, "trace"),
        ("frobenius", PENALTIES, "frobenius"),
        ("l21", PENALTIES, "l21"),
        ("every impostor", vars(lmnn), "Pull"),
        ("gnmds", vars(gnmds), "Trace"),
        ("gmkl", WEIGHT_PENALTIES, "l1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubled_penalty_weight(name, table, key, monkeypatch):
    truth = healthy(name)
    monkeypatch.setitem(table, key, doubled(table[key]))
    assert_disagree(crosscheck(name), OTHER_OBJECTIVE)
    stated = um.formulate(PROBLEMS[name]()).to_cvxpy().solve(solver="CLARABEL")
    assert stated == pytest.approx(truth.upper, rel=2e-6)


def test_a_budget_that_is_charged_twice(monkeypatch):
    healthy("mmc")
    monkeypatch.setattr(budget, "Pull", doubled(budget.Pull))
    assert_disagree(crosscheck("mmc"), "misses the problem's feasible set")


@pytest.mark.parametrize(
    ("name", "key", "wrong"),
    [
        ("trace", "smooth_hinge", LOSSES["squared_hinge"]),
        ("trace", "smooth_hinge", Hinge(q=1.001, cap=1.0)),
        ("hinge", "hinge", LOSSES["smooth_hinge"]),
        ("every impostor", "hinge", Hinge(q=0.0, cap=1.001)),
        ("gnmds", "hinge", LOSSES["squared_hinge"]),
    ],
)
def test_a_wrong_loss(name, key, wrong, monkeypatch):
    healthy(name)
    monkeypatch.setitem(LOSSES, key, wrong)
    assert_disagree(crosscheck(name), OTHER_OBJECTIVE)


def test_a_conjugate_that_is_too_small(monkeypatch):
    healthy("trace")
    distort(monkeypatch, Hinge, "conjugate", lambda cost: 0.99 * cost)
    report = crosscheck("trace")
    assert_disagree(report, "the intervals are")
    assert report.oracle.status != "optimal"


def test_kappas_sides_swapped(monkeypatch):
    healthy("max and sum")
    swapped = um.Kappa(near="sum", far="min")
    distort(monkeypatch, um2l, "as_kappa", lambda given: swapped)
    assert_disagree(crosscheck("max and sum"), OTHER_OBJECTIVE)


@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
def test_a_wrong_side_of_a_kappa_that_is_not_convex(monkeypatch):
    healthy("ads")
    monkeypatch.setitem(kappa.NAMED_KAPPAS, "ads", um.Kappa(near="min", far="max"))
    assert_disagree(crosscheck("ads"), OTHER_OBJECTIVE)


def test_the_far_pair_measured_by_the_near_points_class(monkeypatch):
    healthy("by class")
    near = PROBLEMS["by class"]().triplets[:, 1]
    right = um2l.make_side
    monkeypatch.setattr(
        um2l, "make_side", lambda g, side, pair, _, K: right(g, side, pair, near, K)
    )
    assert_disagree(crosscheck("by class"), OTHER_OBJECTIVE)


def test_class_indicators_in_the_wrong_order(monkeypatch):
    healthy("by class")
    right = um.ClassKappa.weights.fget
    monkeypatch.setattr(um.ClassKappa, "weights", property(lambda self: right(self)[:, ::-1]))
    assert_disagree(crosscheck("by class"), OTHER_OBJECTIVE)


@pytest.mark.parametrize(
    ("name", "step", "fault"),
    [
        ("lmnn", "distinct_rows", OTHER_OBJECTIVE),
        ("every impostor", "distinct_rows", "nearest classmates"),
        ("every impostor", "class_targets", "nearest classmates"),
        ("given targets", "distinct_rows", "those that were given"),
    ],
)
def test_a_target_that_is_lost(name, step, fault, monkeypatch):
    healthy(name)
    distort(monkeypatch, lmnn, step, lambda rows: rows[1:])
    assert_disagree(crosscheck(name), fault)


@pytest.mark.parametrize("miss", ["one point", "those near the margin"])
def test_an_impostor_search_that_misses_some(miss, monkeypatch):
    healthy("every impostor")
    search = impostors.Shortlist
    if miss == "one point":
        distort(
            monkeypatch, impostors._Scanner, "_measure", lambda all: [a[all[1] != 0] for a in all]
        )
    else:
        monkeypatch.setattr(impostors, "Shortlist", lambda Y, c, r, d: search(Y, c, 0.9 * r, d))
    assert_disagree(crosscheck("every impostor"), OTHER_OBJECTIVE)


@pytest.mark.parametrize(
    ("name", "factor"),
    [("trace", 0.99), ("trace", 1.01), ("lmnn", 0.9), ("gnmds", 1.01), ("mmc", 0.9)],
)
def test_a_wrong_scatter(name, factor, monkeypatch):
    """Only the entries off the diagonal, since a multiple of the whole cancels under a pull."""

    def wrong(found):
        S, allowance = found
        return np.where(np.eye(len(S)), S, factor * S), allowance

    healthy(name)
    distort(monkeypatch, Objects if name == "gnmds" else Points, "scatter", wrong)
    assert_disagree(crosscheck(name), "the fast solver is not optimal")


def test_a_real_column_that_passes_for_noise(monkeypatch):
    truth = healthy("faint column")
    distort(monkeypatch, subspace, "guess_kept", lambda kept: kept[kept != 3])
    distort(monkeypatch, subspace, "is_noise", np.ones_like)
    report = crosscheck("faint column")
    assert_disagree(report, "the intervals are")
    assert report.oracle.objective < report.fast.certificate.lower > truth.upper
