"""Small problems, and the two ways in which a planted bug must come to light."""

import warnings
from functools import cache

import numpy as np
from helpers import blobs
from links import all_pairs

import um2l_cvx as um

X, Y = blobs(0, n=12, d=3, classes=2, spread=0.6)
TRIPLETS = um.make_triplets(X, Y, n_neighbors=2, n_impostors=2)
PAIRS = all_pairs(Y)
_MAX_ITER = 150  # twice what any of these problems needs


def um2l(**options):
    return um.UM2LProblem(X, TRIPLETS, **{"lam": 0.02, "penalty": "trace", **options})


def with_a_faint_column():
    """The last column is the first, plus a faint signal that tells the classes apart."""
    signal = Y + 0.3 * np.random.default_rng(0).normal(size=len(Y))
    return um.LMNNProblem(np.c_[X, X[:, 0] + 1e-2 * signal], TRIPLETS)


#: Each is built anew after a bug is planted, since a problem keeps what it has derived.
PROBLEMS = {
    "trace": um2l,
    "frobenius": lambda: um2l(penalty="frobenius"),
    "l21": lambda: um2l(penalty="l21"),
    "hinge": lambda: um2l(loss="hinge"),
    "max and sum": lambda: um2l(kappa=um.Kappa(near="max", far="sum"), penalty=["trace", "l21"]),
    "rgs": lambda: um2l(kappa="rgs", penalty=["trace", "frobenius"]),
    "ads": lambda: um2l(n_metrics=2, penalty="frobenius"),
    "by class": lambda: um2l(kappa=um.ClassKappa(Y), penalty=["trace", "frobenius"]),
    "lmnn": lambda: um.LMNNProblem(X, TRIPLETS),
    "every impostor": lambda: um.LMNNProblem.from_labels(X, Y, n_neighbors=2),
    "given targets": lambda: um.LMNNProblem.from_labels(X, Y, targets=TRIPLETS[:, :2]),
    "faint column": with_a_faint_column,
    "gnmds": lambda: um.GNMDSProblem(TRIPLETS),
    "mmc": lambda: um.MMCProblem(X, *PAIRS),
    "itml": lambda: um.ITMLProblem(X, *PAIRS, (2, 8)),
    "gmkl": lambda: um.GMKLProblem([um.linear_kernel(X), um.rbf_kernel(X)], Y, lam=0.3),
}


def crosscheck(name, solver="fast"):
    """The limit and the single back end only shorten the struggle with a gap that cannot close."""
    return um.crosscheck(PROBLEMS[name](), solver=solver, oracle="clarabel", max_iter=_MAX_ITER)


@cache
def healthy(name, solver="fast"):
    """The certificate from before any bug is planted, when the solvers agree."""
    report = crosscheck(name, solver)
    assert report.agree, report
    return report.oracle.certificate


def solve(name, solver="fast"):
    with warnings.catch_warnings(action="ignore", category=um.ConvergenceWarning):
        return um.solve(PROBLEMS[name](), solver, max_iter=_MAX_ITER)


def assert_only_falls_short(solution, truth):
    """For a bug in what merely proposes: the gap stays open, and the bounds stay true."""
    assert not solution.converged
    assert solution.certificate.lower <= truth.upper
    assert solution.certificate.upper >= truth.lower


def assert_disagree(report, fault):
    assert not report.agree
    assert fault in str(report)


def distort(monkeypatch, owner, name, change):
    """Pass each result of a function or a method through ``change``."""
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: change(right(*given, **named)))
