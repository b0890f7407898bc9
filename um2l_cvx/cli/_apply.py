"""``um2l-cvx predict``, ``neighbors`` and ``transform``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.cells import near_twins
from um2l_cvx.cli import _fitted, _options
from um2l_cvx.cli._options import SourceOptions, TableOptions, argument, given, option
from um2l_cvx.cli._outputs import Outputs, table_kind
from um2l_cvx.cli._report import Report, summary, tell
from um2l_cvx.cli._sample import Dataset, digest

_OFTEN_SEEN = 0.2  # of the rows; fewer may be the repeats that any table has
_SAVED = argument("MODEL_FILE", "What fit --out wrote.")


@dataclass(frozen=True)
class Destination:
    out: Path | None = _options.output("Write a .csv, .xlsx, .parquet or .npy file.", "--out", "-o")
    force: bool = _options.FORCE

    def require(self, *inputs: Path | None) -> None:
        Outputs(self.force, *inputs).require(self.out, table_kind())

    def deliver(self, fields: dict[str, Any], columns: dict[str, Any]) -> Report:
        """``fields`` are for --json, and ``columns`` for a table. One that is None is left out."""
        from um2l_cvx.cli.tables.write import csv_text, write_table

        if fields["encoding"] and not fields["encoding"].startswith("utf"):
            tell("encoding", fields["encoding"])
        columns = {title: cells for title, cells in columns.items() if cells is not None}
        names, rows = list(columns), list(zip(*columns.values(), strict=True))
        fields = {"n_samples": len(rows), "ids": columns.get("id"), **fields}
        if self.out is None:
            return Report(fields, csv_text([names, *rows]), is_data=True)
        Outputs(self.force).require(self.out, table_kind(names, len(rows)))
        write_table(self.out, names, rows)
        written = {"out": str(self.out)}
        return Report(fields | written, summary({"rows": len(rows), **written}))


def predict(
    saved: Path = _SAVED,
    data: Path = _options.DATA,
    *,
    probabilities: bool = option("Add each class's probability.", "--probabilities", default=False),
    to: Destination,
    table: TableOptions,
) -> Report:
    """Predict a label or value for each row, as CSV.

    Columns are matched by name where both files have names. A metric predicts by a vote of the
    nearest training rows, and a map answers each comparison with 1 or -1. With --label the
    predictions are also scored.

    \b
    Examples:
      um2l-cvx predict iris.um2l new.csv --probabilities --out predictions.csv
      um2l-cvx predict iris.um2l test.csv --label species --json
    """
    to.require(saved, data)
    model, more = _fitted.load_model(saved), {}
    if probabilities and not hasattr(model, "predict_proba"):
        hint = " Fit it with --set probability=true." * hasattr(model, "probability")
        raise InputError(f"{saved}: this {type(model).__name__} gives no probabilities.{hint}")
    if _fitted.is_map(model):
        found = _comparisons(model, data, table)
        more = {} if found.subjects is None else {"subjects": found.subjects}
        predictions, classes = model.predict(found.X, **more), np.array([-1, 1])
        if found.weights is not None and not found.weights.any():
            raise InputError(f"{data}: every count is 0, so there is nothing to score.")
        scores = {"accuracy": float(np.average(predictions == 1, weights=found.weights))}
        columns = {"line": found.lines}
    else:
        found = _rows(model, data, table)
        predictions, classes = model.predict(found.X), getattr(model, "classes_", np.array([]))
        scores, columns = _scores(predictions, found, model), {"id": found.row_names}
    columns["prediction"] = found.in_place(predictions)
    fields = {"predictions": columns["prediction"], "lines": columns.get("line")}
    if probabilities:
        shares = model.predict_proba(found.X, **more)
        fields |= {"classes": classes.tolist(), "probabilities": found.in_place(shares)}
        columns |= {f"p({c})": found.in_place(p) for c, p in zip(classes, shares.T, strict=True)}
    for name, value in scores.items():
        tell(name, f"{value:.4g}")
    if scores:
        scores["n_training_rows"] = seen = _fitted.n_training_rows(model, found.X)
        if seen >= _OFTEN_SEEN * len(found.X):
            warn(
                f"{seen:,} of these {len(found.X):,} rows are training rows, so the score flatters "
                "the model. um2l-cvx evaluate scores it on rows that it has not seen."
            )
    return to.deliver(fields | scores | {"encoding": found.encoding}, columns)


def neighbors(
    saved: Path = _SAVED,
    data: Path = _options.DATA,
    *,
    n_neighbors: int = option("How many for each row.", "--n-neighbors", "-k", default=5, min=1),
    training: Path | None = option("The table that was fitted, to name neighbours by its --id."),
    to: Destination,
    table: TableOptions,
) -> Report:
    """List each row's nearest training rows, with their labels and distances, as CSV.

    Rows count from 0 in both files. The model must have been fitted on labels.

    \b
    Examples:
      um2l-cvx neighbors iris.um2l new.csv -k 3
      um2l-cvx neighbors faces.um2l new.csv --id file --training faces.csv --out nearest.xlsx
    """
    to.require(saved, data, training)
    model = _fitted.load_model(saved)
    if not (hasattr(model, "kneighbors") and hasattr(model, "classes_")):
        raise InputError(f"{saved} holds no labelled rows to search. Fit a metric with --label.")
    found, reading = _rows(model, data, table), model.reading_
    distances, nearest = model.kneighbors(found.X, n_neighbors)
    labels = _fitted.training_labels(model, nearest)
    if "left_out" not in reading and found.schema.missing:
        warn("This model does not record the rows that --missing left out, which are not counted.")
    left_out = np.array(reading.get("left_out", ()), dtype=int)
    nearest = nearest + np.searchsorted(left_out - np.arange(len(left_out)), nearest, "right")
    names = None if training is None else _training_names(training, reading, table)[nearest]
    rows = np.flatnonzero(found.kept).repeat(count := nearest.shape[1]).tolist()
    lists = {"neighbor": nearest, "neighbor_id": names, "label": labels, "distance": distances}
    lists = {title: each for title, each in lists.items() if each is not None}
    columns = {"row": rows, "id": found.row_names and [found.row_names[j] for j in rows]}
    columns["rank"] = [*range(1, count + 1)] * len(nearest)
    columns |= {title: each.ravel().tolist() for title, each in lists.items()}
    fields = {f"{title}s": found.in_place(each) for title, each in lists.items()}
    about = {"n_samples": len(found.kept), "ids": found.row_names, "encoding": found.encoding}
    return to.deliver(fields | about, columns)


def transform(
    saved: Path = _SAVED,
    data: Path | None = argument("[DATA]", "A table; for a map, comparisons of new objects.", None),
    *,
    to: Destination,
    table: TableOptions,
) -> Report:
    """Give each row's coordinates in the learned space, as CSV.

    The columns of --id and --label are copied, and K metrics give K sets of columns side by side. A
    map gives its objects, and then places any new ones that DATA compares with them.

    \b
    Examples:
      um2l-cvx transform iris.um2l iris.csv --label species --out projected.csv
      um2l-cvx transform map.um2l
      um2l-cvx transform map.um2l new_triplets.csv
    """
    to.require(saved, data)
    model, found, after = _fitted.load_model(saved), None, {}
    if _fitted.is_map(model):
        ids, rows = model.objects_, model.embedding_.tolist()
        found = data and _comparisons(model, data, table, new=True)
        if found and len(new := np.setdiff1d(found.X, ids)):
            if not table.keep and (twins := near_twins(map(str, [*ids, *new]))) and twins[1] in new:
                fault = f"{twins[1]!r} is nearly the name of {twins[0]!r}, which is on the map."
                raise InputError(f"{data}: {fault} Spell them alike, or pass --keep 1.")
            placed = model.place(found.X, sample_weight=found.weights)
            ids, rows = np.concatenate([ids, new]), rows + np.asarray(placed).tolist()
        base = (model.reading_ | given(table)).get("index_base")
        ids = (ids + 1 if base and ids.dtype.kind != "U" else ids).tolist()
    elif not hasattr(model, "transform"):
        raise InputError(f"{saved}: {type(model).__name__} has no coordinates. Use predict.")
    elif data is None:
        raise InputError("Name the table to transform, after the model's file.")
    else:
        found = _rows(model, data, table)
        rows = found.in_place(model.set_output(transform="default").transform(found.X))
        ids, after["label"] = found.row_names, None if found.y is None else found.in_place(found.y)
    titles = model.get_feature_names_out().tolist()
    values = zip(*(row or [None] * len(titles) for row in rows), strict=True)
    fields = {"columns": titles, "coordinates": rows, "encoding": found and found.encoding}
    return to.deliver(fields, {"id": ids, **dict(zip(titles, values, strict=True)), **after})


def _comparisons(model: Any, data: Path, table: TableOptions, new: bool = False) -> Any:
    """Positions among the map's objects; or, if some may be ``new``, the objects themselves."""
    from um2l_cvx.cli.tables.comparisons import read_comparisons

    reading, named = model.reading_, model.objects_.dtype.kind == "U"
    table = replace(table, **{k: v for k, v in reading.items() if vars(table).get(k, 0) is None})
    source = SourceOptions(names=named, **{key: reading.get(key) for key in ("weights", "subject")})
    objects = None if new else model.objects_.tolist() if named else len(model.objects_)
    own = all(getattr(table, name) == reading.get(name) for name in ("columns", "coding"))
    header = reading.get("fitted_header") if own else None
    width = model.n_features_in_
    return read_comparisons(data, table, source, objects=objects, width=width, header=header)


def _rows(model: Any, data: Path, table: TableOptions) -> Any:
    """The model loses its features' names, which are matched here and not by scikit-learn."""
    from um2l_cvx._base.tables.preparation import Schema
    from um2l_cvx.cli.tables.dataset import read_dataset

    _options.refuse_options(given(table).keys() & _options.FOR_COMPARISONS, "rows of features")
    names = vars(model).pop("feature_names_in_", None)
    schema = Schema.of(model.reading_, names, model.n_features_in_)
    if table.missing == "impute" and schema.fills is None:
        raise InputError(
            "This model keeps no values to fill in. Fit it with --missing impute, or pass "
            "--missing drop here."
        )
    mark = getattr(model, "unlabeled", None)
    task = "regression" if model.__sklearn_tags__().estimator_type == "regressor" else None
    source = SourceOptions(task=task, unlabeled=None if mark in (None, "auto") else str(mark))
    table = replace(table, missing=table.missing or schema.missing)
    classes = [str(name) for name in getattr(model, "classes_", ())]
    return read_dataset(data, table, source, schema=schema, classes=classes)


def _training_names(path: Path, reading: dict[str, Any], table: TableOptions) -> Any:
    """A model holds no names, only a digest that tells whether these are the ones it had."""
    from um2l_cvx.cli.tables.formats import read_table

    if not reading.get("ids"):
        raise InputError("--training needs a model that was fitted with --id.")
    key, saved = reading["ids"]
    found = read_table(path, table, expected=[key])
    if digest((names := found.words(found.find(key))).tolist()) != saved:
        raise InputError(f"{path} does not name the rows that were fitted, in the same order.")
    return names


def _scores(predictions: Any, dataset: Dataset, model: Any) -> dict[str, float]:
    truth = dataset.y
    if truth is not None and dataset.unlabeled is not None:
        predictions, truth = (each[truth != dataset.unlabeled] for each in (predictions, truth))
    if truth is None or len(truth) == 0:
        return {}
    if truth.dtype.kind == "f":  # as classes never are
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
