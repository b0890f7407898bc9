"""What the commands ask of a model. They go by what it offers, and never by its name."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array
from um2l_cvx.cli._report import described
from um2l_cvx.files import load


def load_model(path: Path) -> Any:
    model = load(path)
    if not (hasattr(model, "fit") and any(name.endswith("_") for name in vars(model))):
        raise InputError(f"{path} holds a {type(model).__name__}, not a fitted model.")
    if not hasattr(model, "n_features_in_"):
        raise InputError(f"{path} was fitted on precomputed kernels, so use it from Python.")
    vars(model).setdefault("reading_", {})  # how ``fit`` read its file
    return model


def is_map(model: Any) -> bool:
    return hasattr(model, "objects_")


def solutions(model: Any) -> list[Solution]:
    """One for each problem that was solved; none for a model that has a closed form."""
    if hasattr(model, "solutions_"):
        return list(model.solutions_)
    return [model.solution_] if hasattr(model, "solution_") else []


def outcome(model: Any) -> dict[str, Any]:
    """One-against-rest problems are independent, so their objectives and bounds add up."""
    ended, parts = described(getattr(model, "solution_", None)), [*map(described, solutions(model))]
    for key in "objective", "lower", "upper", "zero", "seconds":
        if ended.get(key) is not None:
            ended[key] = (all if key == "zero" else sum)(each[key] for each in parts)
    ended["notes"] = list(dict.fromkeys(note for each in parts for note in each["notes"]))
    if hasattr(model, "subjects_"):
        ended["notes"].insert(0, "This is about the subjects' metrics. Their map is not certified.")
    elif getattr(model, "stress_", ended["objective"]) != ended["objective"]:
        ended["map_objective"] = model.stress_
    return ended


def column_units(model: Any, shape: tuple[int, ...]) -> Array | None:
    """What the columns were divided by, if that changes the units of a solution of this shape."""
    scale = getattr(model, "scale_", None)
    return scale if scale is not None and shape[-2:] == 2 * np.shape(scale) else None


def in_file_units(model: Any) -> Array:
    """What ``--matrix`` writes, and ``verify`` reads."""
    if not (found := solutions(model)):
        return model.get_mahalanobis_matrix()
    x = found[0].x if len(found) == 1 else np.array([each.x for each in found])
    scale = column_units(model, found[0].x.shape)
    return x if scale is None else x / np.outer(scale, scale)


def training_labels(model: Any, rows: NDArray[Any]) -> NDArray[Any] | None:
    """The labels of some rows of the X that it was fitted on; None if a row may have several."""
    if (codes := getattr(model, "train_classes_", None)) is None:
        return None
    numbers = getattr(model, "train_rows_", np.arange(len(codes)))
    return model.classes_[codes[np.searchsorted(numbers, rows)]]


def n_rows_held(model: Any, n_given: int) -> int:
    """The training rows that a model holds, or for a map its comparisons."""
    if is_map(model):
        return len(_comparisons(model))
    posed: Any = getattr(getattr(model, "problem_", None), "X", ())
    rows = getattr(model, "problem_rows_", posed), getattr(model, "train_points_", ())
    return min(max(map(len, rows)), n_given)  # shrinkage may have added rows of its own


def _comparisons(model: Any) -> NDArray[Any]:
    if not hasattr(model, "problem_"):
        return model.comparisons_
    return model.problem_.triplets if hasattr(model, "subjects_") else model.problem_.comparisons


def n_training_rows(model: Any, X: NDArray[Any]) -> int:
    """How many rows of X, or comparisons for a map, are among those that it was fitted on."""
    if is_map(model):
        known = _comparisons(model)
    elif hasattr(model, "kernel_map_"):  # whose last digits depend on the rows around
        known, X = (A.astype(np.float32) for A in (model.train_points_, model.kernel_features(X)))
    elif hasattr(model, "train_points_"):
        known = model.train_points_
    else:
        X = (X - getattr(model, "mean_", 0.0)) / getattr(model, "scale_", 1.0)
        known = getattr(model.problem_, "X", X[:0])
    seen = {row.tobytes() for row in np.asarray(known, dtype=float)}
    return sum(row.tobytes() in seen for row in np.asarray(X, dtype=float))
