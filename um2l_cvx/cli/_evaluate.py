"""``um2l-cvx evaluate``."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Annotated

from typer import Option

from um2l_cvx.cli._fit import ModelName
from um2l_cvx.cli._fitted import fit_in_view
from um2l_cvx.cli._options import (
    Data,
    FitOptions,
    Force,
    ModelOptions,
    Page,
    ReportNames,
    Seed,
    SourceOptions,
    TableOptions,
)
from um2l_cvx.cli._outputs import PAGE, require_outputs
from um2l_cvx.cli._report import Report, summary, writing
from um2l_cvx.cli._task import given, prepare, refuse_options


def evaluate(
    model: ModelName,
    data: Data,
    *,
    folds: Annotated[int, Option("--folds", "--cv", min=2, help="The number of folds.")] = 5,
    report: Page = None,
    report_names: ReportNames = False,
    force: Force = False,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    fitting: FitOptions,
    seed: Seed = 0,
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
    from um2l_cvx.cli.evaluation import cross_validate  # these load scikit-learn, which is slow
    from um2l_cvx.cli.page import write_page

    refuse_options(["report_names"] * (report_names and not report), "a run without --report")
    require_outputs([(report, PAGE)], [data, *given(source).values()], force)
    task = prepare(model, data, table, source, options, replace(fitting, n_jobs=None), seed=seed)
    found = cross_validate(task, folds, seed, fitting.n_jobs)
    errors: list[str] = []
    if report is not None:
        with writing(report, errors):
            write_page(report, data, task, fit_in_view(task), found, named=report_names)
    statuses = Counter(fold["status"] for fold in found.folds if fold["status"])
    low, high = found.gain_interval
    lines = {
        "model": task.name + ", tuned in each fold" * fitting.tune,
        "encoding": task.encoding,
        "measure": f"{found.measure_name} on held-out {found.items}, in {folds} folds",
        "score": f"{found.score:.3f} ± {found.score_std:.3f}",
        "baseline": f"{found.baseline:.3f} ± {found.baseline_std:.3f}  {found.baseline_name}",
        "gain": f"{found.gain:+.3f}, with a 95% interval from {low:+.3f} to {high:+.3f}",
        "fits": ", ".join(f"{count} {status}" for status, count in statuses.items()) or None,
        "report": None if errors else report and str(report),
    }
    fields = {"model": task.name, "n_samples": len(task.sample.X), **asdict(found)}
    fields |= {"verdict": found.verdict, "report": lines["report"], "encoding": task.encoding}
    return Report(fields, f"{summary(lines)}\n\n{found.verdict}", errors=errors)
