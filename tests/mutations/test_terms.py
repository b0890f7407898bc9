"""Bugs in a term of a composite model, or in the judge of one of the other further models."""

from functools import cache

import numpy as np
import pytest
from mutations.planting import PAIRS, TRIPLETS, X, Y, assert_disagree, distort

import um2l_cvx as um
from um2l_cvx.problems import fits, measures
from um2l_cvx.problems.penalties import budget, logdet, norms

KERNELS = [um.linear_kernel(X), um.rbf_kernel(X)]
SHARES = np.random.default_rng(0).dirichlet([1, 1], len(X))
PROBLEMS = {
    "scml": lambda: um.SCMLProblem(X, TRIPLETS, np.r_[np.eye(3), [[1, 1, 0]]], 0.01),
    "bilinear": lambda: um.BilinearProblem(X, TRIPLETS, 0.05, normalize=True),
    "itml": lambda: um.ITMLProblem(X, *PAIRS, (2, 8)),
    "lsml": lambda: um.LSMLProblem(X, np.c_[PAIRS[0][:20], PAIRS[1][:20]]),
    "sdml": lambda: um.SDMLProblem(X, *PAIRS, eta=2e-3),
    "mmc": lambda: um.MMCProblem(X, *PAIRS),
    "dml_eig": lambda: um.DMLEigProblem(X, *PAIRS),
    "plml": lambda: um.PLMLProblem(X, TRIPLETS, SHARES),
    "plml_weights": lambda: um.PLMLWeightsProblem(X, X[:3], TRIPLETS[:, :2]),
    "easy_mkl": lambda: um.EasyMKLProblem(KERNELS, Y),
    "transductive_mkl": lambda: um.TransductiveMKLProblem(KERNELS, np.r_[2 * Y[:9] - 1, 0, 0, 0]),
}


def crosscheck(name):
    return um.crosscheck(PROBLEMS[name](), oracle="clarabel", max_iter=400)


@cache
def assert_healthy(name):
    assert (report := crosscheck(name)).agree, report


@pytest.mark.parametrize(
    ("name", "term", "method"),
    [
        ("scml", measures.BasisLeads, "__call__"),
        ("scml", fits.MeanHinge, "value"),
        ("scml", norms.WeightSum, "value"),
        ("bilinear", measures.SimilarityLeads, "__call__"),
        ("bilinear", norms.FromIdentity, "value"),
        ("itml", measures.Distances, "__call__"),
        ("itml", fits.Slacks, "value"),
        ("lsml", fits.Residuals, "value"),
        ("lsml", logdet.LogDet, "value"),
        ("sdml", fits.AbsoluteValues, "value"),
        ("sdml", logdet.TiltedLogDet, "value"),
        ("mmc", fits.Roots, "value"),
        ("dml_eig", fits.Minimum, "value"),
    ],
)
def test_a_wrong_value(name, term, method, monkeypatch):
    assert_healthy(name)
    distort(monkeypatch, term, method, lambda ball: ball * 1.01)
    assert_disagree(crosscheck(name), "CVXPY scores the solution")


def cheaper(conjugate):
    return conjugate._replace(cost=conjugate.cost - 0.01 * abs(conjugate.cost))


@pytest.mark.parametrize(
    ("name", "term", "method", "change"),
    [
        ("scml", measures.BasisLeads, "adjoint", lambda S: S * 1e-3),
        ("scml", fits.MeanHinge, "gain", lambda gain: gain * 1.01),
        ("bilinear", norms.FromIdentity, "conjugate", cheaper),
        ("itml", fits.Slacks, "gain", lambda gain: gain + 0.01),
        ("lsml", logdet.LogDet, "conjugate", cheaper),
        ("sdml", logdet.TiltedLogDet, "conjugate", cheaper),
        ("mmc", fits.Roots, "gain", lambda gain: gain * 0.99),
        ("dml_eig", budget.Budget, "conjugate", cheaper),
    ],
)
def test_a_bound_that_claims_too_much(name, term, method, change, monkeypatch):
    assert_healthy(name)
    distort(monkeypatch, term, method, change)
    assert_disagree(crosscheck(name), "the intervals are" if method == "adjoint" else "not optimal")


@pytest.mark.parametrize("name", ["plml", "plml_weights", "easy_mkl", "transductive_mkl"])
def test_a_judge_of_another_objective(name, monkeypatch):
    """Its score and its bound are wrong alike, so the gap closes, and only the oracle can tell."""
    assert_healthy(name)
    kind = type(PROBLEMS[name]())
    distort(monkeypatch, kind, "score", lambda score: score._replace(value=1.01 * score.value))
    distort(monkeypatch, kind, "bound", lambda found: (1.01 * found[0], found[1]))
    assert_disagree(crosscheck(name), "CVXPY scores the solution")
