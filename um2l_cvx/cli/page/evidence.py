"""The sections on how good the fit is: held-out scores, the certificate and its history."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from um2l_cvx._base.solution import Status
from um2l_cvx.cli._fitted import is_map, outcome, solutions
from um2l_cvx.cli._report import ZERO, settings_text
from um2l_cvx.cli.evaluation.run import Evaluation
from um2l_cvx.cli.page.charts import curve, table, tag

_MOST_STEPS = 400
_STOPS = {
    Status.TIME_LIMIT: "The time ran out before the solver had finished. Raise --max-time.",
    Status.ITERATION_LIMIT: "The solver reached its limit of iterations. Raise --max-iter.",
}


def held_out(found: Evaluation | None) -> list[Element]:
    if found is None:
        return [tag("p", "Nothing was held out. For that, run um2l-cvx evaluate with --report.")]
    facts, rows = [[name.capitalize(), line] for name, line in found.lines.items()], []
    for number, fold in enumerate(found.folds, start=1):
        scores = f"{fold['n_held_out']:,}", f"{fold['score']:.3f}", f"{fold['baseline']:.3f}"
        chosen = settings_text(fold.get("chosen", {}))
        rows.append([str(number), *scores, fold["status"] or "closed form", chosen])
    header = ["Fold", "Held out", "Model", "Baseline", "Fit", "Chosen" if chosen else ""]
    return [tag("p", tag("strong", found.verdict)), table([], facts), tag("p"), table(header, rows)]


def certificate(model: Any) -> list[Element]:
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
    return [tag("p", tag("strong", headline), " ", words), table([], facts), tag("p", scope)]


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


def convergence(model: Any) -> list[Element]:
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
