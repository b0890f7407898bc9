"""The models: checked data, an objective and a dual bound for each."""

from typing import TYPE_CHECKING

from um2l_cvx.problems.kernels.base_kernels import (
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.constraints import LinearConstraint
from um2l_cvx.problems.margins.kappa import ClassKappa, Kappa, LocalKappa
from um2l_cvx.problems.models.bilinear import BilinearProblem
from um2l_cvx.problems.models.budget import DMLEigProblem, MMCProblem
from um2l_cvx.problems.models.easy_mkl import EasyMKLProblem
from um2l_cvx.problems.models.gmkl import GMKLProblem
from um2l_cvx.problems.models.gnmds import GNMDSProblem
from um2l_cvx.problems.models.itml import ITMLProblem
from um2l_cvx.problems.models.lmnn import LMNNProblem
from um2l_cvx.problems.models.lsml import LSMLProblem
from um2l_cvx.problems.models.pairs import PairProblem
from um2l_cvx.problems.models.plml import PLMLProblem
from um2l_cvx.problems.models.plml_weights import PLMLWeightsProblem
from um2l_cvx.problems.models.product_gmkl import ProductGMKLProblem
from um2l_cvx.problems.models.scml import SCMLProblem
from um2l_cvx.problems.models.sdml import SDMLProblem
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties.custom import Penalty
from um2l_cvx.problems.penalties.data_terms import WeightedTrace
from um2l_cvx.problems.problem import Problem

if not TYPE_CHECKING:
    __all__ = sorted(name for name, each in globals().items() if callable(each))
