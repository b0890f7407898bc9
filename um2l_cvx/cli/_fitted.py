"""What the commands ask of a model. They go by what it offers, and never by its name."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array
from um2l_cvx.cli._report import bounds
from um2l_cvx.cli._task import Task


def fit_in_view(task: Task) -> Any:
    """Fit on all the data, with progress if a terminal is watching."""
    quiet = {k: v for k, v in task.estimator.get_params(deep=False).items() if k == "verbose"}
    shown = {k: v or sys.stderr.isatty() for k, v in quiet.items()}
    return task.sample.fit(task.estimator.set_params(**shown)).set_params(**quiet)


def is_map(model: Any) -> bool:
    return hasattr(model, "objects_")


def is_regressor(model: Any) -> bool:
    """As in scikit-learn, which is slow to import, and which ``--help`` does without."""
    return bool(model.__sklearn_tags__().estimator_type == "regressor")


def predictions(model: Any, X: Array) -> NDArray[Any]:
    """A label or a value for each row."""
    if model.__sklearn_tags__().estimator_type in ("classifier", "regressor"):
        return model.predict(X)
    if not hasattr(model, "predict"):
        raise InputError(f"{type(model).__name__} predicts no labels or values for rows.")
    return model.predict(X)


def solutions(model: Any) -> list[Solution]:
    """One for each problem that was solved; none for a model that has a closed form."""
    if hasattr(model, "problems_"):
        return list(model.solutions_)
    return [model.solution_] if hasattr(model, "solution_") else []


def outcome(model: Any) -> dict[str, Any]:
    """One-against-rest problems are independent, so their objectives and bounds add up."""
    found = solutions(model)
    if not found:
        return {"status": None, "objective": None, **bounds(None), "notes": []}
    certificates = [each.certificate for each in found if each.certificate is not None]
    interval = bounds(model.solution_.certificate)
    if model.solution_.certificate is not None:
        for side in ("lower", "upper"):
            interval[side] = sum(getattr(each, side) for each in certificates)
        interval["zero"] = all(each.zero for each in certificates)
    objective = float(sum(each.objective for each in found))
    stress = getattr(model, "stress_", objective)
    return {
        "status": str(model.solution_.status),
        "objective": objective,
        **interval,
        **({} if stress == objective else {"map_objective": stress}),
        "solver": model.solution_.solver,
        "seconds": sum(each.elapsed for each in found),
        "notes": list(dict.fromkeys(note for each in found for note in each.notes)),
    }


def column_units(model: Any, shape: tuple[int, ...]) -> Array | None:
    """What the columns were divided by, if that changes the units of a solution of this shape."""
    scale = getattr(model, "scale_", None)
    return scale if scale is not None and shape[-2:] == 2 * np.shape(scale) else None


def in_file_units(model: Any) -> Array:
    """What ``--matrix`` writes, and ``verify`` reads."""
    found = solutions(model)
    if not found:
        return model.get_mahalanobis_matrix()
    x = found[0].x if len(found) == 1 else np.array([each.x for each in found])
    scale = column_units(model, found[0].x.shape)
    return x if scale is None else x / np.outer(scale, scale)


def n_rows_held(model: Any) -> int:
    """The training rows that a model holds, or for a map its comparisons."""
    if is_map(model):
        return len(_comparisons(model))
    posed: Any = getattr(getattr(model, "problem_", None), "X", ())
    return max(
        len(getattr(model, "problem_rows_", posed)), len(getattr(model, "train_points_", ()))
    )


def _comparisons(model: Any) -> NDArray[Any]:
    return model.problem_.comparisons if hasattr(model, "problem_") else model.comparisons_


def n_training_rows(model: Any, X: NDArray[Any]) -> int:
    """How many rows of X, or comparisons for a map, are among those that it was fitted on."""
    if is_map(model):
        known = _comparisons(model)
    elif hasattr(model, "kernel_map_"):  # whose last digits depend on the rows around
        known, X = (A.astype(np.float32) for A in (model.train_points_, model.kernel_features(X)))
    elif hasattr(model, "train_points_"):
        known = model.train_points_
    else:
        known, X = getattr(model.problem_, "X", X[:0]), X / getattr(model, "scale_", 1.0)
    seen = {row.tobytes() for row in np.asarray(known, dtype=float)}
    return sum(row.tobytes() in seen for row in np.asarray(X, dtype=float))
