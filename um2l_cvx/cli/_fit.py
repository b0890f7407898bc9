"""``um2l-cvx fit``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

from um2l_cvx._base.errors import DataWarning, InputError, muted
from um2l_cvx.cli._fitted import fit_in_view, in_file_units, is_map, n_rows_held, outcome
from um2l_cvx.cli._options import (
    Data,
    FitOptions,
    Force,
    ModelOptions,
    Output,
    Page,
    ReportNames,
    Seed,
    SourceOptions,
    TableOptions,
)
from um2l_cvx.cli._outputs import MODEL, PAGE, matrix_kind, require_outputs, table_kind
from um2l_cvx.cli._report import Report, summary, writing
from um2l_cvx.cli._task import Task, fittable, given, prepare, refuse_options
from um2l_cvx.files import save

ModelName = Annotated[str, Argument(metavar="MODEL", help=f"One of {', '.join(fittable())}.")]


def fit(
    model: ModelName,
    data: Data,
    *,
    out: Annotated[Path | None, Output("--out", "-o", help="Save the model here.")] = None,
    matrix: Annotated[
        Path | None, Output(help="Write the solution, in the format that the name says.")
    ] = None,
    components: Annotated[
        Path | None, Output(help="Write L, with M = L'L, under the columns' names.")
    ] = None,
    report: Page = None,
    report_names: ReportNames = False,
    force: Force = False,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    fitting: FitOptions,
    seed: Seed = 0,
) -> Report:
    """Learn a model from a file, and say how good it is.

    \b
    Examples:
      um2l-cvx fit lmnn iris.csv --label species --tune --out iris.um2l
      um2l-cvx fit um2l wine.tsv.gz --label last --drop id --json
      um2l-cvx fit lmnn book.xlsx --label kind --missing impute --one-hot town
      um2l-cvx fit um2l items.csv --id name --triplets judgements.csv
      um2l-cvx fit gnmds triplets.csv --n-components 2 --out map.um2l
      um2l-cvx fit gmkl concrete.csv --label strength --task regression
    """
    from um2l_cvx.cli.page import write_page  # these load pandas and scikit-learn, which is slow
    from um2l_cvx.cli.tables.matrix import write_matrix
    from um2l_cvx.cli.tables.write import write_table

    refuse_options(["report_names"] * (report_names and not report), "a run without --report")
    outputs = [(out, MODEL), (matrix, matrix_kind()), (components, table_kind()), (report, PAGE)]
    require_outputs(outputs, [data, *given(source).values()], force)
    task = prepare(model, data, table, source, options, fitting, seed=seed)
    if components is not None:
        require_outputs([(components, table_kind(_columns_of_factor(task)))], [], force)
    fitted, errors = fit_in_view(task), list[str]()
    if task.feature_names is not None:
        fitted.feature_names_in_ = np.array(task.feature_names, dtype=object)
    fitted.reading_, written = task.reading, {}
    if out is not None:
        with writing(out, errors), muted(DataWarning):  # about a name that --force has settled
            save(fitted, out)
            written = {"out": str(out), "training_rows_saved": n_rows_held(fitted)}
    vars(fitted).pop("feature_names_in_", None)  # the page passes rows without names
    # Each is checked again, since only now can a disk that ignores case tell two names apart.
    if matrix is not None:
        with writing(matrix, errors):
            solution = in_file_units(fitted)
            require_outputs([(matrix, matrix_kind(solution))], [out], force)
            write_matrix(matrix, solution)
    if components is not None:
        with writing(components, errors):
            names = _columns_of_factor(task)
            L = fitted.components_.reshape(-1, len(names))
            require_outputs([(components, table_kind(names, len(L)))], [out, matrix], force)
            write_table(components, names, L.tolist())
    if report is not None:
        with writing(report, errors):
            require_outputs([(report, PAGE)], [out, matrix, components], force)
            write_page(report, data, task, fitted, None, named=report_names)
            written["report"] = str(report)
    n_samples, n_features = task.sample.X.shape
    fields: dict[str, Any] = {
        "model": task.name,
        "n_samples": n_samples,
        "n_features": n_features,
        "n_classes": len(fitted.classes_) if hasattr(fitted, "classes_") else None,
        "n_objects": len(fitted.objects_) if is_map(fitted) else None,
        "encoding": task.encoding,
        **({"chosen": fitted.best_params_} if fitting.tune else {}),
        **outcome(fitted),
        **dict.fromkeys(("out", "training_rows_saved", "report")),
        **written,
    }
    return Report(fields | {"features": task.feature_names}, summary(fields), errors=errors)


def _columns_of_factor(task: Task) -> list[str]:
    model = task.estimator
    if task.dataset is None or not hasattr(model, "transform") or getattr(model, "kernel", None):
        raise InputError(
            f"--components needs a linear map of the columns, which this {task.name} does not "
            "learn. --matrix writes its solution."
        )
    return task.feature_names or [f"x{j}" for j in range(task.sample.X.shape[1])]
