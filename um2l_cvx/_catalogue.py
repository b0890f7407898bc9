"""One row for each model. Saved files, JSON problems, the command line and ``testing`` read it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pkgutil import resolve_name
from typing import Any, TypeAlias

import numpy as np

from um2l_cvx import problems
from um2l_cvx._base.errors import InputError
from um2l_cvx._conic import ConicProblem
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.problems.problem import Problem

#: Problems by name, each still waiting for the caller's options.
Cases: TypeAlias = dict[str, Callable[..., Problem]]
Battery: TypeAlias = Callable[[np.random.Generator], Cases]


@dataclass(frozen=True, kw_only=True)
class Learners:
    """The estimators of a row, which ``Model`` describes."""

    estimator: type | str | None = None
    classifier: type | str | None = None
    regressor: type | str | None = None
    tuned: tuple[type | str, ...] = ()
    inputs: tuple[str, ...] = ()

    @property
    def estimators(self) -> dict[str, type | str]:
        """By their saved names, and not yet imported: pass one to ``resolve``."""
        kinds = filter(None, (self.estimator, self.classifier, self.regressor, *self.tuned))
        return {k.rpartition(":")[2] if isinstance(k, str) else k.__name__: k for k in kinds}


@dataclass(frozen=True)
class Method(Learners):
    """Estimators that pose no problem of their own, and so have no certificate."""

    name: str


@dataclass(frozen=True)
class Model(Learners):
    """A problem class, and what goes with it.

    An estimator or a battery may be given as ``"module:name"``, which is imported on first use.

    Attributes:
        saved_name: Stands for the problem in saved files and in JSON, so it must never change.
        name: What the command line and ``check_solver`` call it. ``None`` marks a subproblem, which
            can only be saved.
        problem: The class. It is saved by ``arguments`` and rebuilt by ``from_arguments``.
        estimator: The estimator's class. Estimators are saved under their class names.
        classifier, regressor: Estimators that the command line prefers for labels and for values.
        tuned: Those estimators with cross-validation, for ``fit --tune``: ``LMNNCV`` for ``LMNN``.
        battery: Takes a NumPy generator, and returns the cases of ``check_solver``: by name,
            functions that make a problem from keyword options.
        inputs: The command line's options for further input that apply, such as ``"triplets"``;
            or ``"comparisons"`` if the data file itself holds them.
    """

    saved_name: str
    name: str | None
    problem: type[Problem]
    _: KW_ONLY
    battery: Battery | str | None = None


def resolve(entry: Any) -> Any:
    """A row's estimator or battery, imported if the row only names it."""
    return resolve_name(entry) if isinstance(entry, str) else entry


def _model(
    name: str, problem: type[Problem], *inputs: str, tuned: tuple[str, ...] = (), **kinds: str
) -> Model:
    """Estimators are named, not imported, since scikit-learn is slow to load."""
    named: dict[str, Any] = {kind: _ESTIMATOR + each for kind, each in kinds.items()}
    named["tuned"] = tuple(_ESTIMATOR + each for each in tuned)
    battery = f"um2l_cvx.testing.batteries:{name}"
    return Model(problem.__name__, name, problem, battery=battery, inputs=inputs, **named)


_ESTIMATOR, _PAIRS = "um2l_cvx.estimators:", ("similar", "dissimilar")

BUILT_IN = (
    _model(
        "um2l",
        problems.UM2LProblem,
        "triplets",
        "quadruplets",
        "links",
        estimator="UM2L",
        classifier="UM2LClassifier",
        tuned=("UM2LCV", "UM2LClassifierCV"),
    ),
    _model("lmnn", problems.LMNNProblem, "triplets", estimator="LMNN", tuned=("LMNNCV",)),
    _model("mmc", problems.MMCProblem, *_PAIRS, estimator="MMC"),
    _model("itml", problems.ITMLProblem, *_PAIRS, estimator="ITML"),
    _model("gnmds", problems.GNMDSProblem, "comparisons", estimator="GNMDS", tuned=("GNMDSCV",)),
    _model("gmkl", problems.GMKLProblem, classifier="GMKLClassifier", regressor="GMKLRegressor"),
    _model("product_gmkl", problems.ProductGMKLProblem),
    _model("bilinear", problems.BilinearProblem, "triplets", "links", estimator="Bilinear"),
    _model("dml_eig", problems.DMLEigProblem, *_PAIRS, estimator="DMLEig"),
    _model("lsml", problems.LSMLProblem, "quadruplets", estimator="LSML"),
    _model("scml", problems.SCMLProblem, "triplets", estimator="SCML"),
    _model("plml", problems.PLMLProblem, estimator="PLML"),
    _model("plml_weights", problems.PLMLWeightsProblem),
    _model("sdml", problems.SDMLProblem, *_PAIRS, estimator="SDML"),
    _model("easy_mkl", problems.EasyMKLProblem, classifier="EasyMKLClassifier"),
    _model(
        "transductive_mkl", problems.TransductiveMKLProblem, classifier="TransductiveMKLClassifier"
    ),
    _model("pairs", problems.PairProblem, *_PAIRS, estimator="LDML"),
    Model("SVMProblem", None, SVMProblem),
    Model("ConicProblem", None, ConicProblem),
)

METHODS = (
    Method("rca", estimator=_ESTIMATOR + "RCA"),
    Method("lfda", estimator=_ESTIMATOR + "LFDA"),
    Method("soe", estimator=_ESTIMATOR + "SOE", inputs=("comparisons",)),
    Method("ste", estimator=_ESTIMATOR + "STE", inputs=("comparisons",)),
    Method("tste", estimator=_ESTIMATOR + "TSTE", inputs=("comparisons",)),
    Method("ckl", estimator=_ESTIMATOR + "CKL", inputs=("comparisons",)),
    Method("individual_maps", estimator=_ESTIMATOR + "IndividualMaps", inputs=("comparisons",)),
)

#: Rows added by ``register_model``, by their saved names.
ADDED: dict[str, Model] = {}


def models() -> tuple[Model, ...]:
    """Every row, the package's own first."""
    return (*BUILT_IN, *ADDED.values())


def learners() -> tuple[Model | Method, ...]:
    """Every row that has an estimator, with or without a problem."""
    rows: tuple[Model | Method, ...] = (*models(), *METHODS)
    return tuple(row for row in rows if row.estimators)


def register_model(model: Model) -> None:
    """Add a model of your own, so that ``save``, ``load`` and ``check_solver`` know it.

    It lasts as long as the process, and takes the place of an earlier one of yours with the same
    saved name, as when a notebook's cell is run again.
    """
    if not isinstance(model, Model):
        raise InputError(f"register_model takes a Model, not {model!r}.")
    if not (isinstance(model.problem, type) and issubclass(model.problem, Problem)):
        raise InputError(f"problem must be a subclass of Problem, but it is {model.problem!r}.")
    if not (isinstance(model.saved_name, str) and isinstance(model.name, str | None)):
        raise InputError("A model's saved_name and name must be text.")
    for row in models():
        taken = _names(model) & _names(row)
        if row is not ADDED.get(model.saved_name) and (taken or row.problem is model.problem):
            what = repr(min(taken)) if taken else f"The class {model.problem.__name__}"
            raise InputError(f"{what} belongs to the model {row.saved_name}. Choose another.")
    for method in METHODS:
        if taken := _names(model) & {method.name, *method.estimators}:
            raise InputError(f"{min(taken)!r} belongs to the model {method.name}. Choose another.")
    ADDED[model.saved_name] = model


def _names(model: Model) -> set[str]:
    return set(filter(None, (model.saved_name, model.name, *model.estimators)))
