"""Metric and kernel learning that proves how good its answers are."""

from importlib.metadata import version

from um2l_cvx._errors import (
    ConvergenceWarning,
    DataWarning,
    InfeasibleError,
    InputError,
    TooLargeError,
    UnboundedError,
)
from um2l_cvx._solution import Certificate, Solution, Status, Step
from um2l_cvx._solve import formulate, solve
from um2l_cvx.checking import Comparison, CrossCheck, crosscheck
from um2l_cvx.problems import (
    GMKLProblem,
    ITMLProblem,
    MMCProblem,
    Problem,
    ProductGMKLProblem,
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)

__version__ = version("um2l-cvx")

__all__ = [
    "Certificate",
    "Comparison",
    "ConvergenceWarning",
    "CrossCheck",
    "DataWarning",
    "GMKLProblem",
    "ITMLProblem",
    "InfeasibleError",
    "InputError",
    "MMCProblem",
    "Problem",
    "ProductGMKLProblem",
    "Solution",
    "Status",
    "Step",
    "TooLargeError",
    "UnboundedError",
    "crosscheck",
    "feature_distances",
    "formulate",
    "linear_kernel",
    "polynomial_kernel",
    "rbf_kernel",
    "solve",
]
