"""Test your own solver against certified optima, from pytest or any other runner."""

from um2l_cvx._base.forms import publish
from um2l_cvx.testing._check import (
    Benchmark,
    Outcome,
    SolverReport,
    assert_optimal,
    benchmark,
    check_solver,
)
from um2l_cvx.testing._terms import TermReport, check_loss, check_penalty

__all__ = [
    "Benchmark",
    "Outcome",
    "SolverReport",
    "TermReport",
    "assert_optimal",
    "benchmark",
    "check_loss",
    "check_penalty",
    "check_solver",
]

publish(__name__, map(globals().get, __all__))
