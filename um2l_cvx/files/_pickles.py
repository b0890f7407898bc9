"""Opens the pickles of version 0.1, which name classes by private modules.

The package imports this file only when it is asked for a module that it lacks, or meets a problem
that was pickled with all that it had derived from its arguments. Those derived parts are dropped.
"""

from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from inspect import isabstract, signature
from types import ModuleType
from typing import Any

#: By package, the modules that those pickles name. A module that still exists is left alone, and
#: so must keep the classes that tests/files/test_old_pickles.py asks of it.
_MODULES = {
    "": "_solution",
    "._base": "factors solution",
    "._numerics": "columns",
    ".checking": "_crosscheck _prove _track _verdict",
    ".compat": """_closed_forms _constraints _easy_mkl _gnmds _itml _lmnn _lsml _maps _mmc _scml
        _sdml""",
    ".discovery": "_circles _features _labels",
    ".estimators": """_bank_classifiers _bilinear _closed_forms _dml_eig _gmkl _gnmds _lmnn _lsml
        _maps _metric _pair_learners _plml _scml _sdml _um2l _um2l_classifier""",
    ".estimators.tuning": "_classifier _gnmds _lmnn _um2l",
    ".problems": """_comparisons _cone _frames _gmkl _gnmds _impostors _itml _kappa _lmnn _losses
        _margins _mmc _pairs _penalties _product_gmkl _svm _svm_loss _um2l _weight_penalties cone
        divergence losses margins points subspace support whitened""",
    ".problems.kernels": "basis products recipe stack svm_loss weight_penalties",
    ".problems.losses": "base hinge logistic",
    ".problems.margins": "comparisons constraints fit impostors kappa objective",
    ".problems.models": """bilinear dml_eig easy_mkl gmkl gnmds itml lmnn lsml mmc plml plml_weights
        product_gmkl scml sdml svm transductive_mkl um2l""",
    ".problems.penalties": """custom frobenius l1 l21 linear pull several trace unit_trace
        weighted_pull weighted_trace""",
    ".testing": "_check _terms",
    ".testing._terms": "report",
}
#: Arguments that a constructor does not list.
_FURTHER_ARGUMENTS = {
    "LMNNProblem": ("y", "targets"),
    "SVMProblem": ("y", "task", "C", "epsilon"),
    "UM2LProblem": ("near", "far"),
}


class _Dropped:
    def __new__(cls, *parts: Any) -> "_Dropped":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


def _find(package: str, name: str) -> Any:
    if not name.startswith("__"):
        for home in package, "um2l_cvx":
            found = getattr(import_module(home), name, None)
            if callable(found) and not isabstract(found):
                return found
        if package in ("um2l_cvx.problems", "um2l_cvx._numerics"):
            return _Dropped
    raise AttributeError(name)


class _StandIn(Loader):
    """Loads a module that is gone, as one that finds its classes where they now are."""

    def exec_module(self, module: ModuleType) -> None:
        package = ".".join(module.__name__.split(".")[:-1][:2])
        vars(module)["__getattr__"] = partial(_find, package)


def find_spec(name: str) -> ModuleSpec | None:
    package, _, module = name.removeprefix("um2l_cvx").rpartition(".")
    known = module in _MODULES.get(package, "").split()
    return ModuleSpec(name, _StandIn(), is_package=True) if known else None


def migrated(kind: type, state: dict[str, Any], subclass: type) -> dict[str, Any]:
    """The state of a built-in kind of problem. A user's subclass keeps its other attributes."""
    names = *signature(kind).parameters, *_FURTHER_ARGUMENTS.get(kind.__name__, ())
    given = {name: state[name] for name in names if state.get(name) is not None}
    if "stack" in state:
        given[state["stack"].name] = state["stack"]
    if "_given_ridge" in state:
        given["ridge"] = state["_given_ridge"]
    if state.get("classes") is not None:
        given["y"] = state["classes"][(given["y"] > 0).astype(int)]
    if "triplets" in given:
        given.pop("targets", None)
    return ({} if subclass is kind else state) | {"_arguments": given}
