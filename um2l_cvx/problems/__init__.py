"""The models: checked data, an objective and a dual bound for each."""

from um2l_cvx.problems._base import Problem
from um2l_cvx.problems._gmkl import GMKLProblem
from um2l_cvx.problems._gnmds import GNMDSProblem
from um2l_cvx.problems._itml import ITMLProblem
from um2l_cvx.problems._kappa import ClassKappa, Kappa, LocalKappa
from um2l_cvx.problems._kernels import (
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from um2l_cvx.problems._lmnn import LMNNProblem
from um2l_cvx.problems._mmc import MMCProblem
from um2l_cvx.problems._penalties import WeightedTrace
from um2l_cvx.problems._product_gmkl import ProductGMKLProblem
from um2l_cvx.problems._um2l import UM2LProblem

__all__ = [
    "ClassKappa",
    "GMKLProblem",
    "GNMDSProblem",
    "ITMLProblem",
    "Kappa",
    "LMNNProblem",
    "LocalKappa",
    "MMCProblem",
    "Problem",
    "ProductGMKLProblem",
    "UM2LProblem",
    "WeightedTrace",
    "feature_distances",
    "linear_kernel",
    "polynomial_kernel",
    "rbf_kernel",
]
