"""``um2l-cvx predict`` and ``um2l-cvx transform``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx.cli import _fitted
from um2l_cvx.cli._options import FOR_COMPARISONS, Data, Force, SourceOptions, TableOptions
from um2l_cvx.cli._outputs import require_outputs, table_kind
from um2l_cvx.cli._report import Report, summary, tell
from um2l_cvx.cli._sample import Comparisons
from um2l_cvx.cli._task import comparison_options, given, refuse_options
from um2l_cvx.files import load

if TYPE_CHECKING:
    from um2l_cvx.cli.tables.dataset import Dataset

_OFTEN_SEEN = 0.2  # of the rows; fewer may be the repeats that any table has

ModelFile = Annotated[Path, Argument(metavar="MODEL_FILE", help="What fit --out wrote.")]
Out = Annotated[
    Path | None, Option("--out", "-o", help="Write a .csv, .xlsx, .parquet or .npy file.")
]


def predict(
    saved: ModelFile,
    data: Data,
    *,
    out: Out = None,
    force: Force = False,
    table: TableOptions,
) -> Report:
    """Predict a label or value for each row, as CSV.

    Columns are matched by name where both files have names. A metric predicts by a vote of the
    three nearest training rows, and a map answers each comparison with 1 or -1. With --label the
    predictions are also scored.

    \b
    Examples:
      um2l-cvx predict iris.um2l new.csv --out predictions.csv
      um2l-cvx predict iris.um2l test.csv --label species --json
    """
    require_outputs([(out, table_kind())], [saved, data], force)
    model, _ = fitted = _load_model(saved)
    if _fitted.is_map(model):
        found = _comparisons(model, data, table)
        X, encoding = found.rows, found.encoding
        predictions = model.predict(X)
        if found.weights is not None and not found.weights.any():
            raise InputError(f"{data}: every count is 0, so there is nothing to score.")
        scores = {"accuracy": float(np.average(predictions == 1, weights=found.weights))}
        columns = {"line": found.lines, "prediction": predictions.tolist()}
    else:
        dataset = _rows(*fitted, data, table)
        X, encoding = dataset.X, dataset.encoding
        predictions = _fitted.predictions(model, X)
        scores = _scores(predictions, dataset, model)
        columns = {"id": dataset.row_names, "prediction": _in_place(predictions, dataset)}
    for name, value in scores.items():
        tell(name, f"{value:.4g}")
    if scores:
        scores["n_training_rows"] = seen = _fitted.n_training_rows(model, X)
        if seen >= _OFTEN_SEEN * len(X):
            warn(
                f"{seen:,} of these {len(X):,} rows are training rows, so the score flatters the "
                "model. um2l-cvx evaluate scores it on rows that it has not seen."
            )
    lines = {"lines": columns["line"]} if columns.get("line") else {}
    return _deliver(
        {"predictions": columns["prediction"], **lines, **scores, "encoding": encoding},
        columns,
        out,
        force,
    )


def transform(
    saved: ModelFile,
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="A table; a map needs none.")
    ] = None,
    *,
    out: Out = None,
    force: Force = False,
    table: TableOptions,
) -> Report:
    """Give each row's coordinates in the learned space, as CSV.

    The columns of --id and --label are copied. K metrics give K sets of columns side by side, and
    a map gives the embedding of its objects.

    \b
    Examples:
      um2l-cvx transform iris.um2l iris.csv --label species --out projected.csv
      um2l-cvx transform map.um2l
    """
    require_outputs([(out, table_kind())], [saved, data], force)
    model, _ = fitted = _load_model(saved)
    encoding = None
    if _fitted.is_map(model):
        base = (_reading(model) | given(table)).get("index_base")
        ids = model.objects_ + 1 if base and model.objects_.dtype.kind != "U" else model.objects_
        rows, before, after = model.embedding_.tolist(), {"id": ids.tolist()}, {}
        titles = model.get_feature_names_out().tolist()
    elif not hasattr(model, "transform"):
        raise InputError(f"{saved}: {type(model).__name__} has no coordinates. Use predict.")
    elif data is None:
        raise InputError("Name the table to transform, after the model's file.")
    else:
        dataset = _rows(*fitted, data, table)
        encoding = dataset.encoding
        rows = _in_place(model.set_output(transform="default").transform(dataset.X), dataset)
        titles, before = model.get_feature_names_out().tolist(), {"id": dataset.row_names}
        after = {"label": None if dataset.y is None else _in_place(dataset.y, dataset)}
    values = zip(*(row or [None] * len(titles) for row in rows), strict=True)
    columns = before | dict(zip(titles, values, strict=True)) | after
    return _deliver(
        {"columns": titles, "coordinates": rows, "encoding": encoding}, columns, out, force
    )


def _load_model(path: Path) -> tuple[Any, list[str] | None]:
    """The model, and its features' names, which are matched here and not by scikit-learn."""
    model = load(path)
    if not (hasattr(model, "fit") and any(name.endswith("_") for name in vars(model))):
        raise InputError(f"{path} holds a {type(model).__name__}, not a fitted model.")
    if not hasattr(model, "n_features_in_"):
        raise InputError(f"{path} was fitted on precomputed kernels, so use it from Python.")
    names = vars(model).pop("feature_names_in_", None)
    return model, None if names is None else names.tolist()


def _reading(model: Any) -> dict[str, Any]:
    """How ``fit`` read its file."""
    return getattr(model, "reading_", {})


def _comparisons(model: Any, data: Path, table: TableOptions) -> Comparisons:
    from um2l_cvx.cli.tables.comparisons import read_comparisons

    asked = _reading(model) | comparison_options(table)
    source, header = (
        SourceOptions(weights=asked.pop("weights", None)),
        asked.pop("fitted_header", None),
    )
    fitted = model.n_features_in_, None if table.columns or table.coding else header
    objects = model.objects_.tolist() if model.objects_.dtype.kind == "U" else len(model.objects_)
    return read_comparisons(data, replace(table, **asked), source, objects=objects, fitted=fitted)


def _rows(model: Any, names: list[str] | None, data: Path, table: TableOptions) -> "Dataset":
    from um2l_cvx._base.preparation import Schema
    from um2l_cvx.cli.tables.dataset import read_dataset

    refuse_options((name for name in given(table) if name in FOR_COMPARISONS), "rows of features")
    schema = Schema.of(_reading(model), names, model.n_features_in_)
    if table.missing == "impute" and schema.preparation is None:
        raise InputError(
            "This model keeps no values to fill in. Fit it with --missing impute, or pass "
            "--missing drop here."
        )
    unlabeled = getattr(model, "unlabeled", None)
    source = SourceOptions(
        unlabeled=None if unlabeled in (None, "auto") else str(unlabeled),
        task="regression" if _fitted.is_regressor(model) else None,
    )
    if schema.preparation is not None:
        table = replace(table, missing=table.missing or schema.preparation.missing)
    classes = [str(name) for name in getattr(model, "classes_", ())]
    return read_dataset(data, table, source, schema=replace(schema, classes=classes))


def _in_place(values: Any, dataset: "Dataset") -> list[Any]:
    """An entry for each row of the file, so that they line up: None for one that was left out."""
    entries = iter(values.tolist())
    return [next(entries) if kept else None for kept in dataset.kept]


def _scores(predictions: Any, dataset: "Dataset", model: Any) -> dict[str, float]:
    truth = dataset.y
    if truth is not None and dataset.unlabeled is not None:
        predictions, truth = (each[truth != dataset.unlabeled] for each in (predictions, truth))
    if truth is None or len(truth) == 0:
        return {}
    if _fitted.is_regressor(model):
        return {"rmse": float(np.sqrt(np.mean((predictions - truth) ** 2)))}
    classes = model.classes_
    if predictions.dtype.kind not in "if" or truth.dtype.kind != "i":
        predictions, truth, classes = (each.astype(str) for each in (predictions, truth, classes))
    if not np.isin(truth, classes).any():
        raise InputError(
            f"None of the labels, such as {truth.tolist()[0]!r}, is among the model's classes, "
            f"such as {classes.tolist()[0]!r}. Spell them alike, or predict without --label."
        )
    return {"accuracy": float(np.mean(predictions == truth))}


def _deliver(
    fields: dict[str, Any], columns: dict[str, Any], out: Path | None, force: bool
) -> Report:
    from um2l_cvx.cli.tables.write import csv_text, write_table

    if fields["encoding"] and not fields["encoding"].startswith("utf"):
        tell("encoding", fields["encoding"])
    columns = {title: cells for title, cells in columns.items() if cells is not None}
    rows: list[Any] = [list(columns), *zip(*columns.values(), strict=True)]
    fields = {"n_samples": len(rows) - 1, "ids": columns.get("id"), **fields}
    if out is None:
        return Report(fields, csv_text(rows), is_data=True)
    require_outputs([(out, table_kind(rows[0], len(rows) - 1))], [], force)
    write_table(out, rows[0], rows[1:])
    return Report(fields | {"out": str(out)}, summary({"rows": len(rows) - 1, "out": str(out)}))
