"""``--report``: one page of HTML, with no script and nothing to fetch."""

import math
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np
from sklearn.utils.extmath import randomized_svd

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Status
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.checking import explain
from um2l_cvx.cli._charts import COLORS, GREY, bars, curve, legend, scatter, shortened, table, tag
from um2l_cvx.cli._evaluation import Evaluation
from um2l_cvx.cli._fitted import is_map, outcome, solutions
from um2l_cvx.cli._report import ZERO, settings_text
from um2l_cvx.cli._sample import Dataset, Sample
from um2l_cvx.cli._task import Task
from um2l_cvx.files.disk import replacing

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ccc }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.4rem .15rem 0;
  white-space: pre-wrap }
th { border-bottom: 1px solid #ccc }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600; font-size: .92rem }
svg { width: 100%; height: auto; font-size: 12px; fill: #444 }
.grid { display: grid; gap: 1.5rem;
  grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)) }
.single { max-width: 38rem }
.view { border: 1px solid #ddd; box-sizing: border-box }
.legend span { display: inline-block; margin-right: 1.1rem }
.legend i { display: inline-block; width: .75em; height: .75em; border-radius: 50%;
  margin-right: .35em }
.bars { width: 100%; table-layout: fixed }
.bars td { vertical-align: middle; padding-right: .6rem }
.bars td:last-child { width: 3.4rem; text-align: right }
.bar { height: .8em; background: #332288; print-color-adjust: exact }
.quiet { color: #666; font-size: .92rem }
"""
_MOST_STEPS = 400
_STOPS = {
    Status.TIME_LIMIT: "The time ran out before the solver had finished. Raise --max-time.",
    Status.ITERATION_LIMIT: "The solver reached its limit of iterations. Raise --max-iter.",
}
_MOST_POINTS, _ALL_POINTS = 1500, 20_000  # in one view, and in all of them
_MOST_SUSPECTS = 15


def write_page(
    path: Path, data: Path, task: Task, model: Any, found: Evaluation | None, *, named: bool
) -> None:
    """``model`` is fitted on all the data. Unless ``named``, no row or object is named."""
    sections = {
        "Held-out scores": _held_out(found),
        "Certificate of the fit on all the data": _certificate(model),
        "Convergence": _convergence(model),
    }
    sample, title = task.sample, f"{task.name} on {data.name}"
    if isinstance(sample, Dataset):
        sizes = [f"{len(sample.X):,} rows", f"{sample.X.shape[1]:,} features"]
        sections["In two dimensions"] = _views(model, sample, named)
        sections["The features that matter"] = _features(model, sample)
        sections["The most suspect rows"] = _suspects(model, sample, named)
    else:
        sizes = [f"{len(sample.X):,} comparisons"]
        sections["In two dimensions"] = _objects(model, sample, named)
    sizes += [f"{len(each.X):,} in --{role}" for role, each in sample.listed.items()]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("p", f"{', '.join(sizes)}. {shortened(repr(model), 400)}", class_="quiet"),
        *(tag("section", tag("h2", name), *parts) for name, parts in sections.items() if parts),
        tag("p", f"Written by um2l-cvx {version('um2l-cvx')}.", class_="quiet"),
    )
    text = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    with replacing(path) as file:
        file.write(f"<!DOCTYPE html>\n{text}\n".encode(errors="replace"))


def _held_out(found: Evaluation | None) -> list[Element]:
    if found is None:
        return [tag("p", "Nothing was held out. For that, run um2l-cvx evaluate with --report.")]
    facts, rows = [[name.capitalize(), line] for name, line in found.lines.items()], []
    for number, fold in enumerate(found.folds, start=1):
        scores = f"{fold['n_held_out']:,}", f"{fold['score']:.3f}", f"{fold['baseline']:.3f}"
        chosen = settings_text(fold.get("chosen", {}))
        rows.append([str(number), *scores, fold["status"] or "closed form", chosen])
    header = ["Fold", "Held out", "Model", "Baseline", "Fit", "Chosen" if chosen else ""]
    return [tag("p", tag("strong", found.verdict)), table([], facts), tag("p"), table(header, rows)]


def _certificate(model: Any) -> list[Element]:
    ended = outcome(model)
    if ended["status"] is None:
        return [tag("p", "This model is computed by a formula. It has no certificate.")]
    headline, words = _claim(ended)
    if (count := len(solutions(model))) > 1:
        words += f" Of {count} problems, the objectives are summed and the gap is the widest."
    if "map_objective" in ended:
        words += (
            f" This is about the solution in all dimensions. The map has "
            f"{model.embedding_.shape[1]}, an objective of {ended['map_objective']:.7g}, and no "
            "certificate of its own."
        )
    elif not is_map(model) and (kept := getattr(model, "n_components", None)):
        words += f" This is about the whole solution, of which the model keeps {kept} directions."
    facts = [["Status", ended["status"]], ["Objective", f"{ended['objective']:.9g}"]]
    if ended["lower"] is not None:
        facts.append(["The optimum lies in", f"[{ended['lower']:.9g}, {ended['upper']:.9g}]"])
    if hasattr(model, "best_params_"):
        facts.append(["Chosen by cross-validation", settings_text(model.best_params_)])
    facts += [["Note", note] for note in ended["notes"]]
    scope = "This is about the training objective. Only held-out scores speak for new data."
    claim = tag("p", tag("strong", headline), tag("span", f" {words}"))
    return [claim, table([], facts), tag("p", scope)]


def _claim(ended: dict[str, Any]) -> tuple[str, str]:
    gap = ended["relative_gap"]
    if ended["zero"]:
        bound = f"{ZERO.capitalize()}, and so is this answer's objective."
    elif gap is not None and np.isfinite(gap):
        bound = f"No answer to this problem improves on its objective by more than {_share(gap)}."
        bound += " That bound was recomputed from the data."
    else:
        bound = "No bound is known, and a better answer may exist."
    if ended["status"] == Status.OPTIMAL:
        return "The fit is certified optimal.", bound
    if ended["status"] == Status.STATIONARY:
        settled = "The fit has settled, but is not proved to be the best."
        return settled, f"The problem is not convex. {bound}"
    stop = _STOPS.get(ended["status"], "The solver stopped short of the tolerance.")
    return "The fit is not certified.", f"{stop} {bound}"


def _share(gap: float) -> str:
    """Rounded up, since it is a bound."""
    if gap > 0.01:
        return f"{math.ceil(100 * gap):,}%"
    parts = 1 / max(gap, 1e-15)
    unit = 10 ** math.floor(math.log10(parts))
    return f"one part in {int(parts // unit) * unit:,}"


def _convergence(model: Any) -> list[Element]:
    if not solutions(model):
        return []
    solution = model.solution_
    steps = [step for step in solution.history if np.isfinite(step.objective)]
    if len(steps) < 2:
        return [tag("p", "The solver recorded one step, so there is no curve to draw.")]
    steps = [steps[k] for k in np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).astype(int))]
    x, across = np.array([step.iteration for step in steps], dtype=float), "iteration"
    if not (np.diff(x) >= 0).all() or x[0] == x[-1]:
        x, across = np.arange(1.0, len(steps) + 1), "step"
    values = np.array([step.objective for step in steps])
    steep = values.min() > 0 and values.max() > 100 * values.min()
    charts = [curve("Objective", across, x, values, log=steep)]
    if solution.certificate is not None:  # otherwise a step's bound is that of a subproblem
        gaps = np.array([s.certificate.relative_gap if s.certificate else np.nan for s in steps])
        if (np.isfinite(gaps) & (gaps > 0)).any():
            charts.append(curve("Certified relative gap", across, x, gaps, log=True))
    which = [tag("p", "For the problem with the widest gap.")] * (len(solutions(model)) > 1)
    return [*which, tag("div", *charts, class_="grid")]


def _views(model: Any, data: Dataset, named: bool) -> list[Element]:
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


def _objects(model: Any, data: Sample, named: bool) -> list[Element]:
    objects = model.objects_ + 1 if data.reading.get("index_base") else model.objects_
    points, share = _plane(model.embedding_[rows := _sampled(len(objects), _MOST_POINTS)])
    names = list(map(str, objects[rows])) if named else []
    drawing = scatter(f"The map: {share}", points, [COLORS[0]] * len(rows), names)
    naming = "Point at one for its name." if named else "--report-names adds their names."
    words = f"{len(rows):,} of the {len(objects):,} objects. {naming}"
    return [tag("p", words), tag("div", drawing, class_="single")]


def _suspects(model: Any, data: Dataset, named: bool) -> list[Element]:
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


def _features(model: Any, data: Dataset) -> list[Element]:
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
