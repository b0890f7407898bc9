"""Metric and kernel learning that proves how good its answers are."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InfeasibleError,
    InputError,
    TooLargeError,
    UnboundedError,
)
from um2l_cvx._base.forms import publish
from um2l_cvx._base.solution import Certificate, Solution, Status, Step
from um2l_cvx._base.solution import FactoredSolution as FactoredSolution
from um2l_cvx._base.solution import Factors as Factors
from um2l_cvx._base.triplets import make_triplets, triplets_from_links
from um2l_cvx._catalogue import Model, register_model
from um2l_cvx._conic import ConicProblem, from_cvxpy
from um2l_cvx._path import solve_path
from um2l_cvx._solve import formulate, solve
from um2l_cvx.checking import (
    CertificateWarning,
    Comparison,
    CrossCheck,
    Proof,
    Track,
    Verdict,
    crosscheck,
    prove,
    solve_global,
    track,
    verify,
)
from um2l_cvx.problems import (
    BilinearProblem,
    ClassKappa,
    DMLEigProblem,
    EasyMKLProblem,
    GMKLProblem,
    GNMDSProblem,
    ITMLProblem,
    Kappa,
    LinearConstraint,
    LMNNProblem,
    LocalKappa,
    Loss,
    LSMLProblem,
    MMCProblem,
    PairProblem,
    Penalty,
    PLMLProblem,
    PLMLWeightsProblem,
    Problem,
    ProductGMKLProblem,
    SCMLProblem,
    SDMLProblem,
    TransductiveMKLProblem,
    UM2LProblem,
    WeightedTrace,
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe as KernelRecipe
from um2l_cvx.problems.kernels.stack import Stack as Stack
from um2l_cvx.problems.models.svm import SVMProblem as SVMProblem
from um2l_cvx.problems.penalties import Mixture as Mixture

if TYPE_CHECKING:
    from um2l_cvx.estimators import (
        CKL,
        GNMDS,
        GNMDSCV,
        ITML,
        LDML,
        LFDA,
        LMNN,
        LMNNCV,
        LSML,
        MMC,
        PLML,
        RCA,
        SCML,
        SDML,
        SOE,
        STE,
        TSTE,
        UM2L,
        UM2LCV,
        Bilinear,
        DMLEig,
        EasyMKLClassifier,
        GMKLClassifier,
        GMKLRegressor,
        TransductiveMKLClassifier,
        UM2LClassifier,
        UM2LClassifierCV,
    )
    from um2l_cvx.files import export, load, read_problem, save

__version__ = version("um2l-cvx")

__all__ = [
    "CKL",
    "GNMDS",
    "GNMDSCV",
    "ITML",
    "LDML",
    "LFDA",
    "LMNN",
    "LMNNCV",
    "LSML",
    "MMC",
    "PLML",
    "RCA",
    "SCML",
    "SDML",
    "SOE",
    "STE",
    "TSTE",
    "UM2L",
    "UM2LCV",
    "Bilinear",
    "BilinearProblem",
    "Certificate",
    "CertificateWarning",
    "ClassKappa",
    "Comparison",
    "ConicProblem",
    "ConvergenceWarning",
    "CrossCheck",
    "DMLEig",
    "DMLEigProblem",
    "DataWarning",
    "EasyMKLClassifier",
    "EasyMKLProblem",
    "GMKLClassifier",
    "GMKLProblem",
    "GMKLRegressor",
    "GNMDSProblem",
    "ITMLProblem",
    "InfeasibleError",
    "InputError",
    "Kappa",
    "LMNNProblem",
    "LSMLProblem",
    "LinearConstraint",
    "LocalKappa",
    "Loss",
    "MMCProblem",
    "Model",
    "PLMLProblem",
    "PLMLWeightsProblem",
    "PairProblem",
    "Penalty",
    "Problem",
    "ProductGMKLProblem",
    "Proof",
    "SCMLProblem",
    "SDMLProblem",
    "Solution",
    "Status",
    "Step",
    "TooLargeError",
    "Track",
    "TransductiveMKLClassifier",
    "TransductiveMKLProblem",
    "UM2LClassifier",
    "UM2LClassifierCV",
    "UM2LProblem",
    "UnboundedError",
    "Verdict",
    "WeightedTrace",
    "crosscheck",
    "export",
    "feature_distances",
    "formulate",
    "from_cvxpy",
    "linear_kernel",
    "load",
    "make_triplets",
    "polynomial_kernel",
    "prove",
    "rbf_kernel",
    "read_problem",
    "register_model",
    "save",
    "solve",
    "solve_global",
    "solve_path",
    "track",
    "triplets_from_links",
    "verify",
]

# Pickles name classes by this module, so it also holds those that only results refer to.
publish(__name__, globals().values())


class _FormerModules:
    """Is asked only for a module that does not exist, as when an old pickle names one."""

    @staticmethod
    def find_spec(name: str, *context: Any) -> Any:
        if name.startswith(f"{__name__}."):
            return import_module(f"{__name__}.files._pickles").find_spec(name)
        return None


sys.meta_path.append(_FormerModules())


def __getattr__(name: str) -> Any:
    """Estimators and files load on first use, since scikit-learn is slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = "files" if name in ("export", "load", "read_problem", "save") else "estimators"
    return getattr(import_module(f"{__name__}.{package}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
