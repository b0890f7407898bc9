"""The problems on which each row of the catalogue is held to its promises."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np
from helpers import REFERENCE, X8, Y8, blobs, reference_case, reference_names
from links import all_pairs

import um2l_cvx as um
from um2l_cvx._catalogue import resolve

_TRIPLETS = um.make_triplets(X8, Y8, n_neighbors=2, n_impostors=2)


@dataclass(eq=False)
class Case:
    """A problem, built when first needed. Each solver solves it once, for all the tests."""

    name: str
    make: Callable[[], um.Problem]
    optimum: float | None = None  # if separate code has computed it
    thorough: bool = False  # whether it is also held to the promises that take further solves
    solutions: dict = field(default_factory=dict)

    @cached_property
    def problem(self):
        with warnings.catch_warnings(action="ignore", category=um.DataWarning):
            return self.make()

    def solved(self, solver="fast"):
        if solver not in self.solutions:
            self.solutions[solver] = um.solve(self.problem, solver)
        return self.solutions[solver]


def _conic():
    """A linear program in one vector, to which CVXPY adds no variable."""
    x, rows = cp.Variable(4, name="x"), np.random.default_rng(0).uniform(size=(12, 4))
    return um.from_cvxpy(cp.Problem(cp.Minimize(9 - cp.sum(x)), [rows @ x <= 1, x >= -1]))


def _diagonal_mmc():
    X, y = blobs(3, n=40, d=8, classes=8, spread=0.5)
    return um.MMCProblem(X, *all_pairs(y), diagonal=True)


def _lmnn_with_options():
    weights, margin = np.random.default_rng(0).uniform(0.5, 2, (2, len(_TRIPLETS)))
    return um.LMNNProblem(X8, _TRIPLETS, weights=weights, margin=margin, penalty="frobenius")


def _several_metrics():
    return um.UM2LProblem(X8, _TRIPLETS, n_metrics=2, penalty="frobenius", lam=0.02)


def _svm():
    return um.ProductGMKLProblem(um.feature_distances(X8), Y8, C=3).fix([1, 0.5])


_NAMES = [*reference_names(), *(f"further/{name}" for name in reference_names("further/*"))]
_FILES = {name: json.loads((REFERENCE / f"{name}.json").read_text()) for name in _NAMES}
REFERENCES = {
    name: Case(name, lambda name=name: reference_case(name)[0], file["optimum"])
    for name, file in _FILES.items()
}

#: By saved name: shapes of a model that the first case of its battery does not have.
FURTHER = {
    "UM2LProblem": [
        REFERENCES["um2l_rgs"],
        REFERENCES["um2l_ads_near_fixed"],
        Case("um2l_not_convex", _several_metrics),
    ],
    "LMNNProblem": [
        REFERENCES["lmnn_raw"],
        Case("lmnn_with_options", _lmnn_with_options),
    ],
    "MMCProblem": [
        REFERENCES["mmc_sqrt_raw"],
        Case("mmc_diagonal", _diagonal_mmc, thorough=True),
    ],
    "ITMLProblem": [REFERENCES["itml"]],
    "GNMDSProblem": [REFERENCES["gnmds_triplets"]],
    "ConicProblem": [Case("conic", _conic, thorough=True)],
    "SVMProblem": [Case("svm", _svm, thorough=True)],
}


def cases_of(row):
    """The first case of the row's battery, and any that are listed here."""
    cases = list(FURTHER.get(row.saved_name, []))
    if row.battery is not None:
        make = next(iter(resolve(row.battery)(np.random.default_rng(0)).values()))
        cases.insert(0, Case(row.saved_name, make, thorough=True))
    return cases


def references_of(row):
    """The row's problems whose optimum was computed by separate code."""
    return [REFERENCES[name] for name, file in _FILES.items() if file["problem"] == row.saved_name]
