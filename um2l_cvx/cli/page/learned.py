"""The sections on what was learned: views, the features that matter, and the suspect rows."""

from collections import Counter
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from sklearn.utils.extmath import randomized_svd

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.checking import explain
from um2l_cvx.cli._sample import Dataset, Sample
from um2l_cvx.cli.page.charts import COLORS, GREY, bars, legend, scatter, shortened, table, tag

_MOST_POINTS, _ALL_POINTS = 1500, 20_000  # in one view, and in all of them
_MOST_SUSPECTS = 15


def views(model: Any, data: Dataset, named: bool) -> list[Element]:
    if not (factors := _factors(model)):
        return []
    X, y = data.X, data.y
    rows = _sampled(len(X), min(_MOST_POINTS, _ALL_POINTS // len(factors)))
    names, colors, key = _row_names(data, rows, named), [COLORS[0]] * len(rows), []
    if y is not None:
        common = sorted(label for label, _ in Counter(y.tolist()).most_common(len(COLORS)))
        palette = dict(zip(common, COLORS, strict=False))
        colors = [palette.get(label, GREY) for label in y[rows].tolist()]
        names = [f"{a}: {b}" for a, b in zip(names, y[rows], strict=True)]
        others = {"(rarer labels)": GREY} if GREY in colors else {}
        key = [legend({str(label): color for label, color in palette.items()} | others)]
    shown = model.kernel_features(X[rows]) if hasattr(model, "kernel_map_") else X[rows]
    figures = []
    for title, L in factors.items():
        points, share = _plane(shown @ L.T)
        figures.append(scatter(f"{title}: {share}", points, colors, names if named else ()))
    words = (
        f"{len(rows):,} of the {len(X):,} training rows, on the two axes along which each metric "
        "spreads them most. Training rows look better separated than new ones will."
    )
    return [tag("p", words), *key, tag("div", *figures, class_="grid")]


def objects(model: Any, data: Sample, named: bool) -> list[Element]:
    objects = model.objects_ + 1 if data.reading.get("index_base") else model.objects_
    points, share = _plane(model.embedding_[rows := _sampled(len(objects), _MOST_POINTS)])
    names = list(map(str, objects[rows])) if named else []
    drawing = scatter(f"The map: {share}", points, [COLORS[0]] * len(rows), names)
    naming = "Point at one for its name." if named else "--report-names adds their names."
    words = f"{len(rows):,} of the {len(objects):,} objects. {naming}"
    return [tag("p", words), tag("div", drawing, class_="single")]


def suspects(model: Any, data: Dataset, named: bool) -> list[Element]:
    posed = getattr(model, "problem_rows_", np.arange(len(data.X)))
    problem: Any = getattr(model, "problem_", None)
    try:
        scores = explain(problem, model).row_scores[: len(posed)]
    except InputError:  # it learns from no comparisons
        return []
    worst = np.argsort(-scores, kind="stable")[: min(_MOST_SUSPECTS, np.count_nonzero(scores))]
    rows = posed[worst]
    labels = [""] * len(rows) if data.y is None else [shortened(str(y), 60) for y in data.y[rows]]
    names = _row_names(data, rows, named)
    cells = [[names[k], labels[k], f"{scores[j]:.3g}"] for k, j in enumerate(worst)]
    words = (
        "The fit strains most against these rows, so look at them first for a wrong label or "
        "value. A score sums the slopes of the row's comparisons. Rows count from 1."
    )
    return [tag("p", words), table(["Row", "Label", "Score"], cells)] if len(rows) else []


def _row_names(data: Dataset, rows: Any, named: bool) -> list[str]:
    ids = data.row_names if named else None
    return [ids[j] if ids else f"row {j + 1}" for j in np.flatnonzero(data.kept)[rows]]


def _factors(model: Any) -> dict[str, Array]:
    """By its title, L with M = L'L for each metric that the model has learned."""
    factors: Any = ()
    if hasattr(model, "components_"):
        factors = model.components_.reshape(-1, *model.components_.shape[-2:])
    elif hasattr(model, "get_mahalanobis_matrix"):
        M = model.get_mahalanobis_matrix()
        factors = [gram_factor(each).T for each in M.reshape(-1, *M.shape[-2:])]
    return {f"Metric {k}" if len(factors) > 1 else "The metric": L for k, L in enumerate(factors)}


def _sampled(count: int, most: int) -> Any:
    """In a random order, so that no class is drawn over the others."""
    return np.random.default_rng(0).permutation(count)[:most]


def _plane(coordinates: Array) -> tuple[Array, str]:
    centred, points = coordinates - coordinates.mean(axis=0), np.zeros((len(coordinates), 2))
    if not centred.any():
        return points, "all in one place"
    left, spread, _ = randomized_svd(centred, min(2, *centred.shape), random_state=0)
    points[:, : len(spread)] = left * spread
    return points, f"{np.sum(spread**2) / np.sum(centred**2):.0%} of the variance"


def features(model: Any, data: Dataset) -> list[Element]:
    X = data.X
    names = data.feature_names or [f"feature {j + 1}" for j in range(X.shape[1])]
    if getattr(model, "kernels_", None) and hasattr(model, "weights_"):
        kernels = [_kernel_name(spec, names) for spec in model.kernels_]
        weights = np.atleast_2d(model.weights_).mean(axis=0)
        words = "Each base kernel's share of the weight. --kernels per_feature has one a column."
        return [tag("p", words), tag("div", bars("Kernels", kernels, weights), class_="single")]
    if not (factors := _factors(model)):
        return []
    if hasattr(model, "kernel_map_"):
        return [tag("p", "A metric in a kernel's space gives no weight to any single feature.")]
    figures = [bars(t, names, np.linalg.norm(L * X.std(0), axis=0)) for t, L in factors.items()]
    words = (
        "How far a row moves when one feature changes by its standard deviation, as a share of the "
        "total. Features that are correlated can stand in for each other, or cancel."
    )
    return [tag("p", words), tag("div", *figures, class_="grid")]


def _kernel_name(spec: dict[str, Any], names: list[str]) -> str:
    picked = spec["columns"]
    columns = ", ".join(names[j] for j in picked) if picked is not None else "all columns"
    own = "".join(f", {key} {spec[key]:.3g}" for key in ("sigma", "degree") if key in spec)
    return f"{columns} ({spec['kernel']}{own})"
