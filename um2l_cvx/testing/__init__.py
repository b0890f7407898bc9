"""Test your own solver against certified optima, from pytest or any other runner."""

from um2l_cvx.testing._check import Outcome, SolverReport, assert_optimal, check_solver

__all__ = ["Outcome", "SolverReport", "assert_optimal", "check_solver"]
