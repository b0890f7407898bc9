"""``um2l-cvx models``, ``fit`` and ``evaluate``."""

import inspect
import textwrap
from collections import Counter
from copy import copy
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice
from um2l_cvx._base.errors import DataWarning, InputError, muted
from um2l_cvx._catalogue import Learners, resolve
from um2l_cvx.cli import _fitted, _options
from um2l_cvx.cli._options import FitOptions, PageOptions, Statement, argument, option, output
from um2l_cvx.cli._outputs import MODEL, PAGE, Outputs, matrix_kind, table_kind
from um2l_cvx.cli._report import Report, settings_text, signals_as_interrupts, summary
from um2l_cvx.cli._sample import Dataset
from um2l_cvx.cli._task import Task, fittable, prepare
from um2l_cvx.files import save

_NAME = argument("MODEL", f"One of {', '.join(fittable())}.")


def models(model: str | None = argument("[MODEL]", "Show this one in full.", None)) -> Report:
    """List the models, or the arguments that --set can give to one.

    \b
    Examples:
      um2l-cvx models
      um2l-cvx models tste
    """
    rows = fittable()
    if model is None:
        table = {name: _sources(row) for name, row in rows.items()}
        lines = [f"{name:<18} {', '.join(sources)}" for name, sources in table.items()]
        return Report({"models": table}, "\n".join([f"{'MODEL':<18} LEARNS FROM", *lines]))
    row = rows[as_choice(model.lower(), "model", rows)]
    kinds = {name: resolve(entry) for name, entry in row.estimators.items()}
    defaults = {name: kind().get_params(deep=False) for name, kind in kinds.items()}
    lines = [textwrap.fill(f"Defaults: {settings_text(each)}", 100) for each in defaults.values()]
    parts = map("{}: {}\n\n{}".format, kinds, map(inspect.getdoc, kinds.values()), lines)
    return Report({"learns_from": _sources(row), "defaults": defaults}, "\n\n\n".join(parts))


def _sources(row: Learners) -> list[str]:
    if "comparisons" in row.inputs:
        return ["a data file of comparisons"]
    return ["--label", *map(_options.flag, row.inputs)]


def fit(
    name: str = _NAME,
    data: Path = _options.DATA,
    *,
    out: Path | None = output("Save the model here, even after Ctrl-C.", "--out", "-o"),
    matrix: Path | None = output("Write the solution, in the format that the name says."),
    components: Path | None = output("Write L, with M = L'L, under the columns' names."),
    page: PageOptions,
    force: bool = _options.FORCE,
    stated: Statement,
    fitting: FitOptions,
    init: Path | None = _options.solving("Start from this saved model, as after Ctrl-C."),
) -> Report:
    """Learn a model from a file, and say how good it is.

    \b
    Examples:
      um2l-cvx fit lmnn iris.csv --label species --tune --out iris.um2l
      um2l-cvx fit um2l wine.tsv.gz --label last --drop id --json
      um2l-cvx fit lmnn book.xlsx --label kind --missing impute --one-hot town
      um2l-cvx fit um2l items.csv --id name --triplets judgements.csv
      um2l-cvx fit gnmds triplets.csv --n-components 2 --out map.um2l
      um2l-cvx fit ste triplets.csv --subject worker --out maps.um2l
      um2l-cvx fit gmkl concrete.csv --label strength --task regression
    """
    from um2l_cvx.cli._page import write_page  # these load pandas and scikit-learn
    from um2l_cvx.cli.tables.write import write_matrix, write_table

    report, interrupt = page.report, None
    files = Outputs(force, data, init != out and init, *vars(stated.source).values())
    kinds = (out, MODEL), (matrix, matrix_kind()), (components, table_kind()), (report, PAGE)
    for path, kind in kinds:
        files.require(path, kind)
    task, earlier = prepare(name, data, stated, fitting), init and _fitted.load_model(init)
    files.require(components, table_kind(names := _columns_of_factor(task) if components else []))
    if earlier is not None:
        task.estimator.start_from(earlier)
    try:
        with signals_as_interrupts():
            fitted = task.fit()
    except KeyboardInterrupt as caught:
        if out is None or (fitted := getattr(caught, "estimator", None)) is None:
            raise
        resumed = init if earlier and earlier.reading_.get("interrupted") else None
        interrupt, out, matrix, components, report = caught, _spare(out, resumed), None, None, None
    written = dict.fromkeys(("out", "training_rows_saved", "report"))
    if out is not None:
        with files.writing(out), muted(DataWarning):  # about a name that --force has settled
            _save(fitted, task, out, interrupt is not None)
            held = _fitted.n_rows_held(fitted, len(task.sample.X))
            written |= {"out": str(out), "training_rows_saved": held}
            written |= {"go_on_with": f"--init {out}"} if interrupt else {}
    if matrix is not None:
        with files.writing(matrix):
            files.require(matrix, matrix_kind(solution := _fitted.in_file_units(fitted)))
            write_matrix(matrix, solution)
    if components is not None:
        with files.writing(components):
            L = fitted.components_.reshape(-1, len(names))
            files.require(components, table_kind(names, len(L)))
            write_table(components, names, L.tolist())
    if report is not None:
        with files.writing(report):
            files.require(report, PAGE)
            write_page(report, data, task, fitted, None, named=page.report_names)
            written["report"] = str(report)
    sizes = {"n_classes": "classes_", "n_objects": "objects_", "n_subjects": "subjects_"}
    fields: dict[str, Any] = {
        "model": task.name,
        **dict(zip(("n_samples", "n_features"), task.sample.X.shape, strict=True)),
        **{key: len(getattr(fitted, each, ())) or None for key, each in sizes.items()},
        "encoding": task.sample.encoding,
        "chosen": getattr(fitted, "best_params_", None),
        **_fitted.outcome(fitted),
        **written,
    }
    features = {"features": task.sample.feature_names}
    return Report(fields | features, summary(fields), errors=files.errors, interrupt=interrupt)


def _spare(out: Path, resumed: Path | None) -> Path:
    """Where an interrupted fit goes. It replaces only the interrupted one that it went on from."""
    beside = (out.with_stem(f"{out.stem}-interrupted{k if k > 1 else ''}") for k in count(1))
    free = (p for p in chain([out], beside) if not p.is_file() or (resumed and p.samefile(resumed)))
    return next(free)


def _save(fitted: Any, task: Task, path: Path, interrupted: bool) -> None:
    """With what reads later files alike. The caller's model goes on taking bare rows."""
    model, sample = copy(fitted), task.sample
    model.reading_ = sample.reading | ({"interrupted": True} if interrupted else {})
    if sample.feature_names:
        model.feature_names_in_ = np.array(sample.feature_names, dtype=object)
    save(model, path)


def _columns_of_factor(task: Task) -> list[str]:
    model, sample = task.estimator, task.sample
    linear = hasattr(model, "transform") and not getattr(model, "kernel", None)
    if not (linear and isinstance(sample, Dataset)):
        raise InputError(
            f"--components needs a linear map of the columns, which this {task.name} does not "
            "learn. --matrix writes its solution."
        )
    return sample.feature_names or [f"x{j}" for j in range(sample.X.shape[1])]


def evaluate(
    name: str = _NAME,
    data: Path = _options.DATA,
    *,
    folds: int = option("The number of folds.", "--folds", "--cv", default=5, min=2),
    retrieval: bool | None = option(
        "Hold out whole classes or queries, and score a search. By default for many small classes, "
        "and for comparisons between two sets of rows."
    ),
    page: PageOptions,
    force: bool = _options.FORCE,
    stated: Statement,
    fitting: FitOptions,
) -> Report:
    """Score a model on held-out data, beside a baseline.

    It takes the options of fit. Whatever is learned from the rows, by --missing and --tune too, is
    learned again in each fold. --max-time is for each fit, and --n-jobs runs folds side by side.

    \b
    Examples:
      um2l-cvx evaluate lmnn iris.csv --label species --tune --report iris.html
      um2l-cvx evaluate um2l items.csv --id name --triplets judgements.csv --json
      um2l-cvx evaluate tste triplets.csv --folds 10
    """
    from um2l_cvx.cli._evaluation import cross_validate  # these load scikit-learn
    from um2l_cvx.cli._page import write_page

    (files := Outputs(force, data, *vars(stated.source).values())).require(page.report, PAGE)
    task = prepare(name, data, stated, replace(fitting, n_jobs=None))
    found = cross_validate(task, retrieval, folds, stated.seed, fitting.n_jobs)
    if page.report is not None:
        with files.writing(page.report):
            write_page(page.report, data, task, task.fit(), found, named=page.report_names)
    statuses = Counter(fold["status"] for fold in found.folds if fold["status"])
    first = {"model": task.name, "encoding": task.sample.encoding}
    last = {"report": None if files.errors else page.report and str(page.report)}
    fits = {"fits": ", ".join(f"{count} {status}" for status, count in statuses.items()) or None}
    lines = first | {"model": task.name + ", tuned in each fold" * fitting.tune} | found.lines
    fields = first | {"n_samples": len(task.sample.X)} | found.fields | last
    return Report(fields, f"{summary(lines | fits | last)}\n\n{found.verdict}", errors=files.errors)
