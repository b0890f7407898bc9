"""Test your own solver against certified optima, from pytest or any other runner."""

from um2l_cvx._base.forms import publish
from um2l_cvx.testing._check import Outcome, SolverReport, assert_optimal, check_solver
from um2l_cvx.testing._check_loss import check_loss
from um2l_cvx.testing._check_penalty import check_penalty
from um2l_cvx.testing._term_report import TermReport

__all__ = [
    "Outcome",
    "SolverReport",
    "TermReport",
    "assert_optimal",
    "check_loss",
    "check_penalty",
    "check_solver",
]

publish(__name__, map(globals().get, __all__))
