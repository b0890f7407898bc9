"""The models: checked data, an objective and a dual bound for each."""

from um2l_cvx.problems._base import Problem
from um2l_cvx.problems._gmkl import GMKLProblem
from um2l_cvx.problems._itml import ITMLProblem
from um2l_cvx.problems._kernels import (
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from um2l_cvx.problems._mmc import MMCProblem
from um2l_cvx.problems._product_gmkl import ProductGMKLProblem

__all__ = [
    "GMKLProblem",
    "ITMLProblem",
    "MMCProblem",
    "Problem",
    "ProductGMKLProblem",
    "feature_distances",
    "linear_kernel",
    "polynomial_kernel",
    "rbf_kernel",
]
