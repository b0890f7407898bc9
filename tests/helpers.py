"""Data and assertions that several test files share."""

import json
from pathlib import Path

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx.files.json_problem import read_problem

REFERENCE = Path(__file__).parent / "reference"

X8 = np.array([[0, 0], [1, 0.2], [0.1, 1], [1.2, 1.1], [2, 0.1], [3, 0], [2.2, 1], [3.1, 1.3]])
Y8 = np.array([0, 0, 0, 0, 1, 1, 1, 1])


def reference_names(pattern="*"):
    return sorted(path.stem for path in REFERENCE.glob(f"{pattern}.json"))


def reference_case(name):
    """A problem, and its optimum as computed by separate code."""
    case = json.loads((REFERENCE / f"{name}.json").read_text())
    problem = getattr(um, case["problem"])(**case["args"])
    return problem.fix(**case["fix"]) if "fix" in case else problem, case["optimum"]


def hard_problem(name):
    """One on which a solver once went wrong."""
    return read_problem(REFERENCE / "hard" / f"{name}.json")


def assert_solves(problem, optimum, solver, known_to=1e-7):
    return assert_reaches(problem, optimum, um.solve(problem, solver=solver), known_to)


def assert_reaches(problem, optimum, solution, known_to=1e-7):
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=2e-6 + known_to)
    assert solution.objective == pytest.approx(problem.objective(solution.x), rel=1e-7)
    assert solution.certificate.lower <= optimum * (1 + known_to)
    assert solution.certificate.upper >= optimum * (1 - known_to)
    return solution


def blobs(seed, n=30, d=4, classes=3, spread=1.0):
    """Overlapping Gaussian classes of equal size."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    return rng.normal(size=(n, d)) + spread * rng.normal(size=(classes, d))[y], y
