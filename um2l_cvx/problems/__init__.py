"""The models: checked data, an objective and a dual bound for each."""

from um2l_cvx.problems._base import Problem
from um2l_cvx.problems._itml import ITMLProblem
from um2l_cvx.problems._mmc import MMCProblem

__all__ = ["ITMLProblem", "MMCProblem", "Problem"]
