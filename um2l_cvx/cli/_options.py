"""Groups of options that several commands share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError
from um2l_cvx.cli.tables.table import Dialect

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null", "inf": "Infinity"}


@dataclass(frozen=True)
class TableOptions:
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of labels: a name, a number from 1, or 'last'."),
    ] = None
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave a column out. May be repeated.")
    ] = None
    row_id: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="The column that names the rows; not a feature."),
    ] = None
    sheet: Annotated[
        str | None,
        Option(
            "--sheet",
            "--array",
            metavar="NAME",
            help="The sheet of a workbook, the array of a .mat or .npz, or the file in a zip.",
        ),
    ] = None
    missing: Annotated[
        str | None,
        Option(metavar="drop|impute", help="Leave out rows with a missing value, or fill it in."),
    ] = None
    index_base: Annotated[
        int | None,
        Option(metavar="0|1", min=0, max=1, help="The first row's number, in comparisons."),
    ] = None
    odd_one_out: Annotated[
        bool | None,
        Option(
            "--odd-one-out/--no-odd-one-out",
            help="Each comparison is three objects, of which the last, or 'odd', is least alike.",
        ),
    ] = None
    delimiter: Annotated[
        str | None, Option(help="A character, 'tab' or 'space'. Detected by default.")
    ] = None
    decimal: Annotated[str | None, Option(help="'.' or ','. Detected by default.")] = None
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether columns have names. Detected by default."),
    ] = None
    encoding: Annotated[
        str | None, Option(help="Needed unless it is UTF-8, UTF-16 or Windows-1252.")
    ] = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.decimal, self.header, self.encoding, self.sheet)

    def __post_init__(self) -> None:
        if self.missing is not None:
            as_choice(self.missing, "--missing", ("drop", "impute"))


@dataclass(frozen=True)
class SourceOptions:
    """What else says which problem the data pose."""

    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Use a column that looks like an id.")
    ] = None
    one_hot: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give each category a column of 0 and 1. May be repeated."),
    ] = None
    unlabeled: Annotated[
        str | None, Option(metavar="LABEL", help="The label of rows without a class, such as -1.")
    ] = None
    triplets: Annotated[
        Path | None, Option(help="Anchor, near, far, as rows from 0 or --id names.")
    ] = None
    quadruplets: Annotated[
        Path | None, Option(help="Rows a, b, c, d: a and b are nearer than c and d.")
    ] = None
    links: Annotated[Path | None, Option(help="um2l: pairs of linked rows.")] = None
    similar: Annotated[Path | None, Option(help="Pairs of similar rows.")] = None
    dissimilar: Annotated[Path | None, Option(help="Pairs of dissimilar rows.")] = None
    weights: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The rows' weights; for a map, the comparisons'."),
    ] = None
    constraints: Annotated[
        Path | None, Option(help="um2l, lmnn: JSON with limits on tr(A M), in the table's units.")
    ] = None
    names: Annotated[bool, Option("--names", help="For a map: read numbers as names.")] = False
    task: Annotated[str | None, Option(help="gmkl: classification (default) or regression.")] = None


@dataclass(frozen=True)
class ModelOptions:
    """Each is an argument of the estimator, whose own default stands where it is None."""

    n_metrics: Annotated[int | None, Option(help="The number of metrics, K.")] = None
    kappa: Annotated[str | None, Option(help="um2l: ads, ovs, rgs, acs or class.")] = None
    loss: Annotated[
        str | None, Option(help="One of hinge, smooth_hinge, squared_hinge, logistic.")
    ] = None
    margin: Annotated[float | None, Option(help="By how much far should exceed near.")] = None
    penalty: Annotated[
        str | None,
        Option(
            help="um2l, lmnn: trace, l21, l1, frobenius, identity, unit_trace, or a sum such as "
            "trace=1,frobenius=0.5. gmkl: l1, l2, squared_l2."
        ),
    ] = None
    lam: Annotated[float | None, Option(help="The penalty's weight.")] = None
    rank: Annotated[int | None, Option(help="Fit in at most this many dimensions.")] = None
    n_neighbors: Annotated[int | None, Option(help="Targets of each row.")] = None
    n_impostors: Annotated[int | None, Option(help="Impostors of each row.")] = None
    remine: Annotated[
        bool | None,
        Option("--remine/--no-remine", help="um2l with --label: choose triplets again (default)."),
    ] = None
    mu: Annotated[float | None, Option(help="lmnn: the weight of the push, in (0, 1).")] = None
    form: Annotated[str | None, Option(help="mmc: sqrt or squared.")] = None
    diagonal: Annotated[
        bool | None, Option("--diagonal", help="Only a weight for each column.")
    ] = None
    gamma: Annotated[float | None, Option(help="itml: the weight of the pairs.")] = None
    prior: Annotated[str | None, Option(help="The prior: variance, identity or covariance.")] = None
    bounds: Annotated[
        tuple[float, float] | None, Option(metavar="U L", help="itml: on squared distances.")
    ] = None
    n_constraints: Annotated[int | None, Option(help="Pairs to draw of a kind.")] = None
    n_objects: Annotated[int | None, Option(help="For a map: the number of objects.")] = None
    kernel: Annotated[
        str | None, Option(help="Learn a metric in this kernel's space: rbf, polynomial or linear.")
    ] = None
    kernels: Annotated[
        str | None, Option(help="The base kernels: auto, per_feature or product.")
    ] = None
    C: Annotated[float | None, Option("--C", "-C", help="An SVM's weight of the loss.")] = None
    epsilon: Annotated[float | None, Option(help="gmkl regression: the free error.")] = None
    standardize: Annotated[
        bool | None,
        Option("--standardize/--no-standardize", help="Use z-scores; lmnn, for its targets."),
    ] = None
    settings: Annotated[
        list[str] | None,
        Option(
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


Seed = Annotated[int, Option(help="Seeds random starts and the draw of pairs.")]
Tolerance = Annotated[float, Option(help="The relative gap to certify.")]
MaxTime = Annotated[float | None, Option(help="Seconds after which to keep the best so far.")]
MaxIter = Annotated[int | None, Option(help="The most iterations, or rounds of an outer loop.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A table; for a map, comparisons.")]
Page = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Write a page about the fit.")
]
ReportNames = Annotated[
    bool, Option("--report-names", help="Name the rows or objects in that page.")
]
Force = Annotated[bool, Option("--force", help="Replace a file even if it is of another kind.")]


@dataclass(frozen=True)
class FitOptions:
    """How to fit. All but ``tune`` are arguments of the estimator."""

    tune: Annotated[
        bool, Option("--tune", help="Choose the model's settings by cross-validation.")
    ] = False
    n_components: Annotated[int | None, Option(help="Dimensions to keep.")] = None
    solver: Annotated[str, Option(help="fast, exact, clarabel or scs.")] = "fast"
    tol: Annotated[float | None, Option(help="The relative gap to certify.")] = None
    max_time: MaxTime = None
    max_iter: MaxIter = None
    n_init: Annotated[int | None, Option(help="Starts, of which the best is kept.")] = None
    n_jobs: Annotated[int | None, Option(help="Cores to use.")] = None
