"""Ways to check an answer: against the other solver, against a bound, or by proof."""

from um2l_cvx.checking._crosscheck import Comparison, CrossCheck, crosscheck

__all__ = ["Comparison", "CrossCheck", "crosscheck"]
