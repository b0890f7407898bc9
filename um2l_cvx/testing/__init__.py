"""Test your own solver against certified optima, from pytest or any other runner."""

from um2l_cvx._base import forms as _forms
from um2l_cvx.testing._check import (
    Benchmark,
    Outcome,
    SolverReport,
    assert_optimal,
    benchmark,
    check_solver,
)
from um2l_cvx.testing._terms import TermReport, check_loss, check_penalty

_PUBLISHED = _forms.publish(__name__, globals().values())
__all__ = sorted(each.__name__ for each in _PUBLISHED)
