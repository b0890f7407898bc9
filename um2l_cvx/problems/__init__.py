"""The models: checked data, an objective and a dual bound for each."""

from um2l_cvx.problems._base import Problem

__all__ = ["Problem"]
