"""From a model's name, files and options to an estimator and the arguments of its ``fit``."""

import inspect
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._catalogue import Learners, learners, resolve
from um2l_cvx.cli._options import (
    FOR_COMPARISONS,
    FOR_FEATURES,
    WIDTHS,
    FitOptions,
    ModelOptions,
    SourceOptions,
    TableOptions,
    as_penalty,
    as_settings,
)
from um2l_cvx.cli._report import working
from um2l_cvx.cli._sample import Sample, among
from um2l_cvx.files.json_problem import read_constraints

if TYPE_CHECKING:
    from um2l_cvx.cli.tables.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    estimator: Any
    sample: Sample
    dataset: "Dataset | None"  # None for a map, whose data file holds comparisons
    reading: dict[str, Any]  # saved, to read later files alike
    encoding: str | None  # of the data file, if it is text

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.dataset is None else self.dataset.feature_names


def fittable() -> dict[str, Learners]:
    """The models that have an estimator, by their names on the command line."""
    return {row.name: row for row in learners() if row.name}


def given(options: Any) -> dict[str, Any]:
    """The options of a group that the user set."""
    default = asdict(type(options)())
    return {k: v for k, v in asdict(options).items() if v is not default[k] and v not in ([], ())}


def flag(name: str) -> str:
    return {"row_id": "--id", "settings": "--set"}.get(name, "--" + name.replace("_", "-"))


def refuse_options(names: Iterable[str], subject: str) -> None:
    """An option that has no effect is a misunderstanding, and must not pass in silence."""
    if flags := ", ".join(map(flag, names)):
        raise InputError(f"{flags} does not apply to {subject}. See --help.")


@working("reading")
def prepare(
    model: str,
    data: Path,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    fitting: FitOptions,
    *,
    seed: int,
    textbook: bool = False,
) -> Task:
    """Read the files, and set up the estimator: at its defaults, or as its paper states it."""
    model = as_choice(model.lower(), "model", fittable())
    row = fittable()[model]
    compares = "comparisons" in row.inputs
    allowed = {*row.inputs, "groups", *(["names"] if compares else ["one_hot", "unlabeled"])}
    allowed |= {"task"} if row.regressor else set()
    plain = resolve(row.estimator or row.classifier or row.regressor)
    allowed |= {"weights"} if "sample_weight" in inspect.signature(plain.fit).parameters else set()
    allowed |= {"constraints"} & inspect.signature(plain).parameters.keys()
    refuse_options((name for name in given(source) if name not in allowed), model)
    task = as_choice(source.task or "classification", "task", ("classification", "regression"))
    params = given(options) | given(fitting)
    settings, tune = as_settings(params.pop("settings", [])), params.pop("tune", False)
    if tune and not row.tuned:
        able = ", ".join(name for name, each in fittable().items() if each.tuned)
        raise InputError(f"--tune does not apply to {model}. It does to {able}.")
    if fitting.solver == FitOptions.solver:  # a model without solvers has no use for the default
        params.pop("solver", None)
    if options.penalty is not None:
        params["penalty"] = as_penalty(options.penalty)
    if compares:
        from um2l_cvx.cli.tables.comparisons import read_comparisons, require_base

        reading = comparison_options(table)
        reading |= {} if source.weights is None else {"weights": source.weights}
        found = read_comparisons(data, table, source)
        if table.index_base is None:
            require_base([found], data)
        reading |= {"fitted_header": found.header} if table.columns or table.coding else {}
        dataset, encoding = None, found.encoding
        sample = Sample(found.rows, weights=found.weights, groups=found.groups)
    else:
        dataset, sample = _labelled(model, data, table, source)
        reading, encoding = dataset.reading, dataset.encoding
        if source.unlabeled is not None:
            params["unlabeled"] = dataset.unlabeled
    if source.constraints is not None:
        size = options.n_objects or _n_objects(sample.X) if compares else sample.X.shape[1]
        params["constraints"] = read_constraints(source.constraints, size)
    preferred = row.regressor if task == "regression" else row.classifier
    if row.estimator and (sample.y is None or source.links):
        preferred = None
    kind = resolve(preferred or row.estimator or row.regressor)
    if tune:
        kind = resolve(row.estimators[f"{kind.__name__}CV"])
    blank = getattr(kind, "textbook", kind)() if textbook else kind()
    estimator = _configured(blank, params, settings, model + " with --tune" * tune, seed)
    if "lam" in params and getattr(estimator, "penalty", True) is None and not tune:
        refuse_options(["lam"], f"{model} without --penalty")
    return Task(model, estimator, sample, dataset, reading, encoding)


def _n_objects(comparisons: Any) -> int:
    named = comparisons.dtype.kind == "U"
    return len(np.unique(comparisons)) if named else int(comparisons.max()) + 1


def _configured(
    estimator: Any, params: dict[str, Any], settings: dict[str, Any], subject: str, seed: int
) -> Any:
    """``params`` come from options of their own, and ``settings`` from ``--set``."""
    known = estimator.get_params(deep=False)
    refuse_options((name for name in params if name not in known), subject)
    for name in settings:
        as_choice(name, f"argument of {subject}", known)
        if name in params:
            raise InputError(f"{flag(name)} and --set both give {name}. Keep one.")
    # The reader has settled what -1 means, and a fold's share of the labels must not reopen that.
    usual = {k: v for k, v in {"random_state": seed, "unlabeled": None}.items() if k in known}
    estimator.set_params(**usual | params | settings)
    return estimator


def comparison_options(table: TableOptions) -> dict[str, Any]:
    """The options that say how a map's data file is read, which the map keeps."""
    refuse_options((name for name in given(table) if name in FOR_FEATURES), "a map")
    if table.missing == "impute":
        raise InputError("An answer cannot be filled in. Pass --missing drop.")
    kept = (*FOR_COMPARISONS, "index_base", "missing")
    return {name: value for name, value in given(table).items() if name in kept}


def _labelled(
    model: str, data: Path, table: TableOptions, source: SourceOptions
) -> tuple["Dataset", Sample]:
    from um2l_cvx.cli.tables.comparisons import read_comparisons, require_base
    from um2l_cvx.cli.tables.dataset import read_dataset
    from um2l_cvx.estimators._folds import row_blocks

    files = {name: path for name, path in given(source).items() if name in WIDTHS}
    others = " or ".join(flag(name) for name in fittable()[model].inputs if name in WIDTHS)
    needs_label = (
        f"{model} needs --label COLUMN{others and f', or {others} FILE'}. A column is a name, "
        "a number from 1, or 'last'."
    )
    idle = dict.fromkeys(FOR_COMPARISONS, not (source.triplets or source.quadruplets))
    refuse_options(
        (name for name in given(table) if idle.get(name)),
        "a fit on labels or pairs" if files else "a fit on labels",
    )
    if source.unlabeled is not None and files and table.label is None:
        refuse_options(["unlabeled"], "a fit without --label")
    compared = source.triplets or source.quadruplets
    if source.weights is not None and compared and table.label is None:
        raise InputError(
            "--weights weighs the rows of the table, which needs --label or --links. To weigh the "
            f"comparisons, give {compared} a header such as anchor,near,far,weight."
        )
    own = replace(table, index_base=None) if files else table
    dataset = read_dataset(data, own, source, needs_label=None if files else needs_label)
    shared = (*FOR_COMPARISONS, "index_base", "missing", "encoding")
    theirs = TableOptions(**{name: getattr(table, name) for name in shared})
    objects = dataset.row_names or len(dataset.kept)
    listed = {
        name: read_comparisons(path, theirs, SourceOptions(), role=name, objects=objects)
        for name, path in files.items()
    }
    if files and table.index_base is None and table.row_id is None:
        require_base(listed.values(), " with ".join(map(str, files.values())))
    for name, found in listed.items():
        listed[name] = among(found, dataset.kept)  # --missing may have left some rows out
        if lost := len(found.rows) - len(listed[name].rows):
            warn(
                f"{files[name]}: comparisons left out with their rows: {lost} of {len(found.rows)}."
            )
    groups, ids = dataset.groups, dataset.row_names or []
    if len(set(ids)) < len(ids):
        subjects = np.unique(ids, return_inverse=True)[1][dataset.kept]
        groups = row_blocks(subjects[:, None].astype(float), groups)
    return dataset, Sample(dataset.X, dataset.y, dataset.weights, groups, listed)
