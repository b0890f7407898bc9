"""The commands' shared options. A dataclass in a command's signature stands for its fields."""

import json
from collections.abc import Iterable
from dataclasses import MISSING, asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import typer

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null", "inf": "Infinity"}


def option(help: str, *flags: str, default: Any = None, **more: Any) -> Any:
    """The default of a field or of a command's parameter, which makes that an option."""
    declared = typer.Option(default, *flags, help=help, **more)
    return field(default=MISSING if default is ... else default, metadata={"typer": declared})


def argument(metavar: str, help: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


_column = partial(option, rich_help_panel="Roles of columns", metavar="COLUMN")
_cell = partial(option, rich_help_panel="Values")
_file = partial(option, rich_help_panel="File format")
_compared = partial(option, rich_help_panel="Comparisons and pairs")
_model = partial(option, rich_help_panel="The model")
solving = partial(option, rich_help_panel="Solving")
output = partial(option, rich_help_panel="Output")

DATA = argument("DATA", "A table; for a map, comparisons.")
SEED = solving("Seeds random starts and the draw of pairs.", default=0)
TOL = solving("The relative gap to certify.", default=1e-6)
MAX_TIME = solving("Seconds after which to keep the best so far.")
MAX_ITER = solving("The most iterations, or rounds of an outer loop.")
FORCE = output("Replace a file even if it is of another kind.", "--force", default=False)
FACTOR = option("The answer is L, with M = L'L.", "--components", default=False)
RESCALE = option("mmc: scale the answer onto the budget first.", "--rescale", default=False)


@dataclass(frozen=True)
class TableOptions:
    label: str | None = _column("The labels: a name, a number from 1, or 'last'.")
    drop: list[str] | None = _column("Leave a column out. May be repeated.")
    keep: list[str] | None = _column("Take a doubtful column as it stands. May be repeated.")
    row_id: str | None = _column("Names the rows. Those of one name share a fold.", "--id")
    missing: str | None = _cell("What to do about a missing value.", metavar="drop|impute")
    na: list[str] | None = _cell("A code for a gap, such as -999. May be repeated.", metavar="CODE")
    index_base: int | None = _compared("The first row's number; svmlight: column's.", min=0, max=1)
    columns: str | None = _compared(
        "What each column holds, as in anchor,left,right,answer,skip; a,b,c,d for quadruplets."
    )
    coding: str | None = _compared("The answer that picks each option, as in 0,1.")
    odd_one_out: bool | None = _compared("Of three objects the last, or 'odd', is least alike.")
    sheet: str | None = _file("The sheet, the array, or the file in a zip.", "--sheet", "--array")
    delimiter: str | None = _file("A character, 'tab' or 'space'. Detected by default.")
    decimal: str | None = _file("'.' or ','. Detected by default.")
    header: bool | None = _file("Whether columns have names. Detected by default.")
    encoding: str | None = _file("Such as cp1250. Detected by default.")

    def __post_init__(self) -> None:
        if self.missing is not None:
            as_choice(self.missing, "--missing", ("drop", "impute"))
        if self.decimal is not None:
            as_choice(self.decimal, "decimal mark", (".", ","))


#: Some of those describe a file's format, and some suit only one kind of table.
FOR_FORMATS = ("sheet", "delimiter", "decimal", "header", "encoding")
FOR_FEATURES, FOR_COMPARISONS = ("label", "row_id", "na"), ("odd_one_out", "columns", "coding")
#: The objects in a row of each option's file.
WIDTHS = {"triplets": 3, "quadruplets": 4, "links": 2, "similar": 2, "dissimilar": 2}


@dataclass(frozen=True)
class SourceOptions:
    """What else a model learns from."""

    groups: str | None = _column("Rows that must share a fold, as one patient's.")
    weights: str | None = _column("The rows' weights; for a map, the comparisons'.")
    subject: str | None = _column("ste: who answered. Each gets a metric on the one map.")
    one_hot: list[str] | None = _cell("A column of categories, or all.", metavar="COLUMN")
    unlabeled: str | None = _cell("The label of rows without a class, such as -1.")
    triplets: Path | None = _compared("Anchor, near, far, as rows from 0 or --id names.")
    quadruplets: Path | None = _compared("Rows a, b, c, d: a and b are nearer than c and d.")
    links: Path | None = _compared("Pairs of linked rows, or query and document.")
    similar: Path | None = _compared("Pairs of similar rows.")
    dissimilar: Path | None = _compared("Pairs of dissimilar rows.")
    names: bool = _compared("For a map: read numbers as names.", "--names", default=False)
    constraints: Path | None = _model("JSON with limits on tr(A M), in the table's units.")
    task: str | None = _model("gmkl: classification (default) or regression.")


@dataclass(frozen=True)
class ModelOptions:
    """Each is an argument of the estimator, whose own default stands where it is None."""

    n_metrics: int | None = _model("The number of metrics, K.")
    kappa: str | None = _model("um2l: ads, ovs, rgs, acs or class.")
    loss: str | None = _model("One of hinge, smooth_hinge, squared_hinge, logistic.")
    margin: float | None = _model("By how much far should exceed near.")
    penalty: str | None = _model(
        "trace, l21, l1, frobenius, identity, unit_trace, none, or a sum such as "
        "trace=1,frobenius=0.5. gmkl: l1, l2, squared_l2."
    )
    lam: float | None = _model("The penalty's weight.")
    rank: int | None = _model("Fit in at most this many dimensions.")
    n_neighbors: int | None = _model("Targets of each row.")
    n_impostors: int | None = _model("Impostors of each row.")
    remine: bool | None = _model("um2l with --label: choose triplets again (default).")
    mu: float | None = _model("lmnn: the weight of the push, in (0, 1).")
    form: str | None = _model("mmc: sqrt or squared.")
    diagonal: bool | None = _model("Only a weight for each column.", "--diagonal")
    gamma: float | None = _model("itml: the weight of the pairs.")
    prior: str | None = _model("The prior: variance, identity or covariance.")
    bounds: tuple[float, float] | None = _model("itml: on squared distances.", metavar="U L")
    n_constraints: int | None = _model("Pairs to draw of a kind.")
    n_objects: int | None = _model("For a map: the number of objects.")
    kernel: str | None = _model("Learn a metric in this kernel's space: rbf, polynomial or linear.")
    kernels: str | None = _model("The base kernels: auto, per_feature or product.")
    C: float | None = _model("An SVM's weight of the loss.", "--C", "-C")
    epsilon: float | None = _model("gmkl regression: the free error.")
    standardize: bool | None = _model("Whether to work on z-scores.")
    settings: list[str] | None = _model(
        "Any argument of the estimator, as JSON or a word. 'um2l-cvx models' lists them.",
        "--set",
        metavar="NAME=VALUE",
    )


@dataclass(frozen=True)
class Statement:
    """All that says which problem a table poses."""

    table: TableOptions
    source: SourceOptions
    model: ModelOptions
    seed: int = SEED


@dataclass(frozen=True)
class FitOptions:
    """How to fit. All but the first two are arguments of the estimator."""

    tune: bool = _model("Choose settings, or a map's dimension, by folds.", "--tune", default=False)
    textbook: bool = _model("As in the paper, with no shrinkage.", "--textbook", default=False)
    n_components: int | None = _model("Dimensions to keep.")
    solver: str = solving("fast, exact, clarabel or scs.", default="fast")
    tol: float | None = solving("The relative gap to certify.")
    max_time: float | None = MAX_TIME
    max_iter: int | None = MAX_ITER
    n_init: int | None = solving("Starts, of which the best is kept.")
    n_jobs: int | None = solving("Cores to use.")


@dataclass(frozen=True)
class PageOptions:
    report: Path | None = output("Write a page about the fit.", metavar="FILE.html")
    report_names: bool = output("Name rows or objects in it.", "--report-names", default=False)

    def __post_init__(self) -> None:
        refuse_options(() if self.report else given(self), "a run without --report")


def given(options: Any) -> dict[str, Any]:
    """The options of a group that the user set."""
    found, defaults = asdict(options), vars(type(options))
    return {name: value for name, value in found.items() if value not in (defaults[name], [], ())}


def flag(name: str) -> str:
    return {"row_id": "--id", "settings": "--set"}.get(name, "--" + name.replace("_", "-"))


def refuse_options(names: Iterable[str], subject: str) -> None:
    """An option that has no effect is a misunderstanding, and must not pass in silence."""
    if flags := ", ".join(sorted(map(flag, names))):
        raise InputError(f"{flags} does not apply to {subject}. See --help.")


def as_settings(texts: list[str] | None, flag: str = "--set") -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, such as margin=2, but it is {text!r}.")
        if (name := name.replace("-", "_")) in settings:
            raise InputError(f"{flag} names {name!r} twice.")
        try:
            settings[name] = json.loads(_PYTHON_WORDS.get(value, value))
        except (ValueError, RecursionError) as error:
            if value.startswith(("[", "{")):
                raise InputError(f"{flag} {name}: the value is not valid JSON ({error}).") from None
            settings[name] = value
    return settings


def as_penalty(text: str) -> str | dict[str, Any] | None:
    """A name, or a sum written as ``trace=1,frobenius=0.5``, where a bare name has weight 1."""
    if not {"=", ","} & set(text):
        return None if text.lower() == "none" else text
    terms = [term if "=" in term else f"{term}=1" for term in text.split(",")]
    weights = as_settings(terms, "--penalty")
    for name, weight in weights.items():
        try:
            weights[name] = float(weight)
        except (TypeError, ValueError):
            fault = f"--penalty gives {name!r} the weight {weight!r}, which is no number."
            raise InputError(f"{fault} A sum is written as trace=1,frobenius=0.5.") from None
    return weights
