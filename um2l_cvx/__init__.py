"""Metric and kernel learning that proves how good its answers are."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from um2l_cvx import _catalogue
from um2l_cvx._base import forms as _forms
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InfeasibleError,
    InputError,
    TooLargeError,
    TuningWarning,
    UnboundedError,
)
from um2l_cvx._base.solution import Certificate, FactoredSolution, Factors, Solution, Status, Step
from um2l_cvx._base.triplets import make_triplets, triplets_from_links
from um2l_cvx._catalogue import Model, register_model
from um2l_cvx._conic import ConicProblem, from_cvxpy
from um2l_cvx._solve import formulate, solve, solve_global, solve_path
from um2l_cvx.checking import *
from um2l_cvx.problems import *
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe
from um2l_cvx.problems.kernels.stack import Stack
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.problems.penalties import Mixture

__version__ = version("um2l-cvx")

#: The packages of the names that load on first use, since scikit-learn is slow to import.
_LAZY = {name: "estimators" for row in _catalogue.learners() for name in row.estimators}
_LAZY |= dict.fromkeys(("export", "load", "read_problem", "save"), "files")
_LAZY["benchmark"] = "testing"

#: Only results refer to these classes. They are here since pickles name classes by this module.
_UNLISTED = FactoredSolution, Factors, KernelRecipe, Mixture, Stack, SVMProblem

if TYPE_CHECKING:
    from um2l_cvx.estimators import *
    from um2l_cvx.files import *
    from um2l_cvx.testing import benchmark as benchmark
else:
    _PUBLISHED = _forms.publish(__name__, globals().values())
    __all__ = sorted([*(each.__name__ for each in _PUBLISHED if each not in _UNLISTED), *_LAZY])


class _FormerModules:
    """Is asked only for a module that does not exist, as when an old pickle names one."""

    @staticmethod
    def find_spec(name: str, *context: Any) -> Any:
        if name.startswith(f"{__name__}."):
            return import_module(f"{__name__}.files._pickles").find_spec(name)
        return None


sys.meta_path.append(_FormerModules())


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*globals()["__all__"], "__version__"]
