"""From a model's name, files and options to an estimator and the arguments of its ``fit``."""

import inspect
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._catalogue import Learners, learners, resolve
from um2l_cvx.cli import _options
from um2l_cvx.cli._options import FitOptions, Statement, TableOptions, flag, given, refuse_options
from um2l_cvx.cli._report import working
from um2l_cvx.cli._sample import Dataset, Sample
from um2l_cvx.files.json_problem import read_constraints

#: Options that suit any estimator with such an argument, in its constructor or in ``fit``.
_ARGUMENTS = {"weights": "sample_weight", "constraints": "constraints", "subject": "subjects"}


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    estimator: Any
    sample: Sample  # a Dataset, unless the model is a map

    def fit(self) -> Any:
        """Fit on all the data, with progress if a terminal is watching."""
        quiet = {k: v for k, v in self.estimator.get_params(deep=False).items() if k == "verbose"}
        shown = {k: v or sys.stderr.isatty() for k, v in quiet.items()}
        return self.sample.fit(self.estimator.set_params(**shown)).set_params(**quiet)


def fittable() -> dict[str, Learners]:
    """The models that have an estimator, by their names on the command line."""
    return {"ldml" if row.name == "pairs" else row.name: row for row in learners() if row.name}


@working("reading")
def prepare(model: str, data: Path, stated: Statement, fitting: FitOptions) -> Task:
    """Read the files, and set up the estimator."""
    model, source = as_choice(model.lower(), "model", fittable()), stated.source
    row = fittable()[model := "individual_maps" if source.subject and model == "ste" else model]
    compares, plain = "comparisons" in row.inputs, resolve(next(iter(row.estimators.values())))
    takes = {*inspect.signature(plain).parameters, *inspect.signature(plain.fit).parameters}
    allowed = {*row.inputs, "groups", *(["names"] if compares else ["one_hot", "unlabeled"])}
    allowed |= {name for name, argument in _ARGUMENTS.items() if argument in takes}
    allowed |= {"task"} if row.regressor else set()
    refuse_options((name for name in given(source) if name not in allowed), model)
    if "subject" in allowed and source.subject is None:
        raise InputError(f"{model} needs --subject COLUMN, which says who gave each answer.")
    task = as_choice(source.task or "classification", "task", ("classification", "regression"))
    params = given(stated.model) | given(replace(fitting, tune=False, textbook=False))
    settings, tune = _options.as_settings(params.pop("settings", None)), fitting.tune
    if tune and compares and not {"n_components", "rank"} & {*params, *settings}:
        params["n_components"] = "auto"
    elif tune and (fitting.textbook or not row.tuned):
        able = ", ".join(name for name, each in fittable().items() if each.tuned)
        raise InputError(
            f"--tune does not apply here. It chooses the settings of {able}, unless they are "
            "--textbook, and the dimension of a map that is given none."
        )
    if "penalty" in params:
        params["penalty"] = _options.as_penalty(params["penalty"])

    sample = _sample(model, data, stated)
    if isinstance(sample, Dataset) and source.unlabeled is not None:
        params["unlabeled"] = sample.unlabeled
    if source.constraints is not None:
        X, numbered = sample.X, sample.X.dtype.kind == "i"
        size = int(X.max()) + 1 if numbered else len(np.unique(X)) if compares else X.shape[1]
        params["constraints"] = read_constraints(source.constraints, stated.model.n_objects or size)
    preferred = row.regressor if task == "regression" else row.classifier
    if row.estimator and (sample.y is None or source.links):
        preferred = None
    kind = resolve(preferred or row.estimator or row.regressor)
    kind = resolve(row.estimators[f"{kind.__name__}CV"]) if tune and row.tuned else kind
    estimator = getattr(kind, "textbook", kind)() if fitting.textbook else kind()
    _configure(estimator, params, settings, model + " with --tune" * tune, stated.seed)
    if "lam" in params and getattr(estimator, "penalty", True) is None and not tune:
        refuse_options(["lam"], f"{model} without --penalty")
    return Task(model, estimator, sample)


def _configure(
    estimator: Any, params: dict[str, Any], settings: dict[str, Any], subject: str, seed: int
) -> None:
    """``params`` come from options of their own, and ``settings`` from ``--set``."""
    known = estimator.get_params(deep=False)
    refuse_options((name for name in params if name not in known), subject)
    for name in settings:
        if as_choice(name, f"argument of {subject}", known) in params:
            raise InputError(f"{flag(name)} and --set both give {name}. Keep one.")
    # The reader has settled what -1 means, and a fold's share of the labels must not reopen that.
    usual = {k: v for k, v in {"random_state": seed, "unlabeled": None}.items() if k in known}
    estimator.set_params(**usual | params | settings)


def _sample(model: str, data: Path, stated: Statement) -> Sample:
    from um2l_cvx.cli.tables.comparisons import read_comparisons, require_base
    from um2l_cvx.cli.tables.dataset import read_dataset
    from um2l_cvx.estimators._folds import row_blocks

    table, source, inputs = stated.table, stated.source, fittable()[model].inputs
    if "comparisons" in inputs:
        answers = read_comparisons(data, table, source)
        require_base([answers], data, table)
        return answers
    files = {name: path for name, path in given(source).items() if name in _options.WIDTHS}
    others = " or ".join(flag(name) for name in inputs if name in _options.WIDTHS)
    needs_label = f"{model} needs --label COLUMN{others and f', or {others} FILE'}. "
    needs_label += "A column is a name, a number from 1, or 'last'."
    if not (compared := source.triplets or source.quadruplets):
        refuse_options(given(table).keys() & _options.FOR_COMPARISONS, "a fit on labels or pairs")
    if source.unlabeled is not None and files and table.label is None:
        refuse_options(["unlabeled"], "a fit without --label")
    if source.weights is not None and compared and table.label is None:
        raise InputError(
            "--weights weighs the rows of the table, which needs --label or --links. To weigh the "
            f"comparisons, give {compared} a header such as anchor,near,far,weight."
        )
    own = replace(table, index_base=None) if files else table
    dataset = read_dataset(data, own, source, needs_label=None if files else needs_label)
    shared = (*_options.FOR_COMPARISONS, "index_base", "missing", "encoding")
    theirs = TableOptions(**{name: getattr(table, name) for name in shared})
    objects = dataset.row_names or len(dataset.kept)
    found = {
        name: read_comparisons(path, theirs, _options.SourceOptions(), role=name, objects=objects)
        for name, path in files.items()
    }
    require_base(found.values(), " with ".join(map(str, files.values())), table)
    listed = {name: each.among(dataset.kept) for name, each in found.items()}
    for name, each in found.items():  # --missing may have left some rows out
        if lost := len(each.X) - len(listed[name].X):
            warn(f"{files[name]}: comparisons left out with their rows: {lost} of {len(each.X)}.")
    groups, ids = dataset.groups, dataset.row_names or []
    if len(set(ids)) < len(ids):
        subjects = np.unique(ids, return_inverse=True)[1][dataset.kept]
        groups = row_blocks(subjects[:, None].astype(float), groups)
    return replace(dataset, groups=groups, listed=listed)
