"""Groups of options that several commands share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null", "inf": "Infinity"}


def _panel(title: str) -> Callable[..., Any]:
    """Makes options that ``--help`` lists under this title."""
    return partial(Option, rich_help_panel=title)


_Column, _Cell, _File = _panel("Roles of columns"), _panel("Values"), _panel("File format")
_Compared, _Model = _panel("Comparisons and pairs"), _panel("The model")
Solving, Output = _panel("Solving"), _panel("Output")


@dataclass(frozen=True)
class TableOptions:
    label: Annotated[
        str | None,
        _Column(metavar="COLUMN", help="The labels: a name, a number from 1, or 'last'."),
    ] = None
    drop: Annotated[
        list[str] | None, _Column(metavar="COLUMN", help="Leave a column out. May be repeated.")
    ] = None
    keep: Annotated[
        list[str] | None,
        _Column(metavar="COLUMN", help="Take a doubtful column as it stands. May be repeated."),
    ] = None
    row_id: Annotated[
        str | None,
        _Column("--id", metavar="COLUMN", help="Names the rows. Those of one name share a fold."),
    ] = None
    missing: Annotated[
        str | None,
        _Cell(metavar="drop|impute", help="Leave out rows with a missing value, or fill it in."),
    ] = None
    na: Annotated[
        list[str] | None,
        _Cell(metavar="VALUE", help="A code for a missing value, such as -999. May be repeated."),
    ] = None
    index_base: Annotated[
        int | None,
        _Compared(
            metavar="0|1", min=0, max=1, help="The first row's number; in svmlight, column's."
        ),
    ] = None
    columns: Annotated[
        str | None,
        _Compared(
            metavar="ROLES",
            help="What each column holds, as in anchor,left,right,answer,skip; a,b,c,d for "
            "quadruplets.",
        ),
    ] = None
    coding: Annotated[
        str | None, _Compared(metavar="CODES", help="The answer that picks each option, as in 0,1.")
    ] = None
    odd_one_out: Annotated[
        bool | None,
        _Compared(
            "--odd-one-out/--no-odd-one-out",
            help="Each comparison is three objects, of which the last, or 'odd', is least alike.",
        ),
    ] = None
    sheet: Annotated[
        str | None,
        _File(
            "--sheet",
            "--array",
            metavar="NAME",
            help="The sheet of a workbook, the array of a .mat or .npz, or the file in a zip.",
        ),
    ] = None
    delimiter: Annotated[
        str | None, _File(help="A character, 'tab' or 'space'. Detected by default.")
    ] = None
    decimal: Annotated[str | None, _File(help="'.' or ','. Detected by default.")] = None
    header: Annotated[
        bool | None,
        _File("--header/--no-header", help="Whether columns have names. Detected by default."),
    ] = None
    encoding: Annotated[str | None, _File(help="Such as cp1250. Detected by default.")] = None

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
    """What else says which problem the data pose."""

    groups: Annotated[
        str | None, _Column(metavar="COLUMN", help="Rows that must share a fold, as one subject's.")
    ] = None
    one_hot: Annotated[
        list[str] | None,
        _Cell(metavar="COLUMN", help="A column of 0 and 1 for each category; all, for all text."),
    ] = None
    unlabeled: Annotated[
        str | None, _Cell(metavar="LABEL", help="The label of rows without a class, such as -1.")
    ] = None
    triplets: Annotated[
        Path | None, _Compared(help="Anchor, near, far, as rows from 0 or --id names.")
    ] = None
    quadruplets: Annotated[
        Path | None, _Compared(help="Rows a, b, c, d: a and b are nearer than c and d.")
    ] = None
    links: Annotated[Path | None, _Compared(help="um2l: pairs of linked rows.")] = None
    similar: Annotated[Path | None, _Compared(help="Pairs of similar rows.")] = None
    dissimilar: Annotated[Path | None, _Compared(help="Pairs of dissimilar rows.")] = None
    weights: Annotated[
        str | None,
        _Column(metavar="COLUMN", help="The rows' weights; for a map, the comparisons'."),
    ] = None
    constraints: Annotated[
        Path | None, _Model(help="um2l, lmnn: JSON with limits on tr(A M), in the table's units.")
    ] = None
    names: Annotated[bool, _Compared("--names", help="For a map: read numbers as names.")] = False
    task: Annotated[str | None, _Model(help="gmkl: classification (default) or regression.")] = None


@dataclass(frozen=True)
class ModelOptions:
    """Each is an argument of the estimator, whose own default stands where it is None."""

    n_metrics: Annotated[int | None, _Model(help="The number of metrics, K.")] = None
    kappa: Annotated[str | None, _Model(help="um2l: ads, ovs, rgs, acs or class.")] = None
    loss: Annotated[
        str | None, _Model(help="One of hinge, smooth_hinge, squared_hinge, logistic.")
    ] = None
    margin: Annotated[float | None, _Model(help="By how much far should exceed near.")] = None
    penalty: Annotated[
        str | None,
        _Model(
            help="um2l, lmnn: trace, l21, l1, frobenius, identity, unit_trace, or a sum such as "
            "trace=1,frobenius=0.5. gmkl: l1, l2, squared_l2."
        ),
    ] = None
    lam: Annotated[float | None, _Model(help="The penalty's weight.")] = None
    rank: Annotated[int | None, _Model(help="Fit in at most this many dimensions.")] = None
    n_neighbors: Annotated[int | None, _Model(help="Targets of each row.")] = None
    n_impostors: Annotated[int | None, _Model(help="Impostors of each row.")] = None
    remine: Annotated[
        bool | None,
        _Model("--remine/--no-remine", help="um2l with --label: choose triplets again (default)."),
    ] = None
    mu: Annotated[float | None, _Model(help="lmnn: the weight of the push, in (0, 1).")] = None
    form: Annotated[str | None, _Model(help="mmc: sqrt or squared.")] = None
    diagonal: Annotated[
        bool | None, _Model("--diagonal", help="Only a weight for each column.")
    ] = None
    gamma: Annotated[float | None, _Model(help="itml: the weight of the pairs.")] = None
    prior: Annotated[str | None, _Model(help="The prior: variance, identity or covariance.")] = None
    bounds: Annotated[
        tuple[float, float] | None, _Model(metavar="U L", help="itml: on squared distances.")
    ] = None
    n_constraints: Annotated[int | None, _Model(help="Pairs to draw of a kind.")] = None
    n_objects: Annotated[int | None, _Model(help="For a map: the number of objects.")] = None
    kernel: Annotated[
        str | None, _Model(help="Learn a metric in this kernel's space: rbf, polynomial or linear.")
    ] = None
    kernels: Annotated[
        str | None, _Model(help="The base kernels: auto, per_feature or product.")
    ] = None
    C: Annotated[float | None, _Model("--C", "-C", help="An SVM's weight of the loss.")] = None
    epsilon: Annotated[float | None, _Model(help="gmkl regression: the free error.")] = None
    standardize: Annotated[
        bool | None,
        _Model("--standardize/--no-standardize", help="Use z-scores; lmnn, for its targets."),
    ] = None
    settings: Annotated[
        list[str] | None,
        _Model(
            "--set",
            metavar="NAME=VALUE",
            help="Any argument of the estimator, as JSON or a word. 'um2l-cvx models' lists them.",
        ),
    ] = None


def as_settings(texts: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        name = name.replace("-", "_")
        if not (name and equals and value):
            raise InputError(f"--set takes NAME=VALUE, such as n_votes=5, but it is {text!r}.")
        if name in settings:
            raise InputError(f"--set names {name!r} twice.")
        try:
            settings[name] = json.loads(_PYTHON_WORDS.get(value, value))
        except (ValueError, RecursionError) as error:
            if value.startswith(("[", "{")):
                raise InputError(f"--set {name}: the value is not valid JSON ({error}).") from None
            settings[name] = value
    return settings


def as_penalty(text: str) -> str | dict[str, float]:
    """A name, or a sum written as ``trace=1,frobenius=0.5``, where a bare name has weight 1."""
    if not {"=", ","} & set(text):
        return text
    weights: dict[str, float] = {}
    for term in text.split(","):
        name, equals, weight = (part.strip() for part in term.partition("="))
        if name in weights:
            raise InputError(f"--penalty names {name!r} twice.")
        try:
            weights[name] = float(weight) if equals else 1.0
        except ValueError:
            raise InputError(
                f"--penalty gives {name!r} the weight {weight!r}, which is no number. A sum is "
                "written as trace=1,frobenius=0.5."
            ) from None
    return weights


Seed = Annotated[int, Solving(help="Seeds random starts and the draw of pairs.")]
Tolerance = Annotated[float, Solving(help="The relative gap to certify.")]
MaxTime = Annotated[float | None, Solving(help="Seconds after which to keep the best so far.")]
MaxIter = Annotated[int | None, Solving(help="The most iterations, or rounds of an outer loop.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A table; for a map, comparisons.")]
Page = Annotated[
    Path | None, Output("--report", metavar="FILE.html", help="Write a page about the fit.")
]
ReportNames = Annotated[
    bool, Output("--report-names", help="Name the rows or objects in that page.")
]
Force = Annotated[bool, Output("--force", help="Replace a file even if it is of another kind.")]


@dataclass(frozen=True)
class FitOptions:
    """How to fit. All but ``tune`` are arguments of the estimator."""

    tune: Annotated[
        bool, _Model("--tune", help="Choose the model's settings by cross-validation.")
    ] = False
    n_components: Annotated[int | None, _Model(help="Dimensions to keep.")] = None
    solver: Annotated[str, Solving(help="fast, exact, clarabel or scs.")] = "fast"
    tol: Annotated[float | None, Solving(help="The relative gap to certify.")] = None
    max_time: MaxTime = None
    max_iter: MaxIter = None
    n_init: Annotated[int | None, Solving(help="Starts, of which the best is kept.")] = None
    n_jobs: Annotated[int | None, Solving(help="Cores to use.")] = None
