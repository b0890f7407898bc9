"""``um2l-cvx demo``, ``crosscheck`` and ``verify``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from um2l_cvx import checking
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.triplets import make_triplets
from um2l_cvx._base.types import Array
from um2l_cvx._catalogue import Model
from um2l_cvx.cli._fitted import column_units
from um2l_cvx.cli._options import (
    FOR_FORMATS,
    FitOptions,
    MaxIter,
    MaxTime,
    ModelOptions,
    Seed,
    SourceOptions,
    TableOptions,
    Tolerance,
)
from um2l_cvx.cli._report import ZERO, Report, bounds, summary, working
from um2l_cvx.cli._task import fittable, given, prepare, refuse_options
from um2l_cvx.files._export import is_csdp_solution, read_csdp_solution, read_saved_or_exported
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.problem import Problem


def demo() -> Report:
    """Run UM2L on the wine data, checking every step against an exact solver.

    Exits with 1 if the solvers disagree.

    \b
    Example:
      um2l-cvx demo
    """
    with working("solving each step twice"):
        from sklearn.datasets import load_wine

        X, y = load_wine(return_X_y=True)
        Z = (X - X.mean(axis=0)) / X.std(axis=0)
        triplets = make_triplets(Z, y, n_neighbors=2, n_impostors=3)
        problem = UM2LProblem(Z, triplets, n_metrics=2, kappa="ads", penalty="trace", lam=1e-2)
        # From the usual annealed start the loop has nothing left to show, so begin plainly.
        alternate_columns = [np.diag(np.arange(X.shape[1]) % 2 == k) for k in range(2)]
        check = checking.crosscheck(problem, init=alternate_columns, max_iter=10)
    report = _comparison_report([check])
    introduction = (
        f"UM2L (ADS) on scikit-learn's wine data: {len(X)} rows, {X.shape[1]} features, "
        f"{len(triplets)} triplets, {problem.n_metrics} metrics.\n"
        "Each step fixes the metric that measures each near pair, which leaves a convex problem.\n"
        "Two independent solvers attack it, and both answers are rescored and bounded.\n\n"
    )
    return Report(report.fields, introduction + report.text, report.passed)


def crosscheck(
    problem: Annotated[
        list[str],
        Argument(metavar="PROBLEM", help="A JSON or saved file; or a model's name and a table."),
    ],
    *,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    oracle: Annotated[str, Option(help="exact, clarabel or scs.")] = "exact",
    tol: Tolerance = 1e-6,
    max_time: MaxTime = None,
    max_iter: MaxIter = None,
    seed: Seed = 0,
) -> Report:
    """Solve a problem with the fast solver and with the oracle, and compare.

    Exits with 1 if they do not agree.

    \b
    Examples:
      um2l-cvx crosscheck lmnn iris.csv --label species
      um2l-cvx crosscheck problem.json --oracle scs --json
    """
    problems, _ = pose(problem, table, source, options, seed)
    with working("solving twice"):
        checks = [
            checking.crosscheck(
                each,
                tol=tol,
                oracle=oracle,
                max_time=max_time,
                max_iter=max_iter,
                random_state=seed,
            )
            for each in problems
        ]
    return _comparison_report(checks)


def verify(
    files: Annotated[
        list[str],
        Argument(
            metavar="PROBLEM MATRIX",
            help="PROBLEM is a JSON or saved file, or a model's name and a table. MATRIX is a "
            "table, a .npy, .npz or .mat file, or the .sol that CSDP wrote for an export.",
        ),
    ],
    *,
    components: Annotated[
        bool, Option("--components", help="The file holds L, with M = L'L.")
    ] = False,
    variable: Annotated[str | None, Option(help="The matrix in a .mat or .npz file.")] = None,
    rescale: Annotated[
        bool, Option("--rescale", help="mmc: scale the matrix onto the budget first.")
    ] = False,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    tol: Tolerance = 1e-6,
    max_time: MaxTime = None,
    seed: Seed = 0,
) -> Report:
    """Judge anyone's answer to a problem.

    Exits with 0 only if it is optimal or stationary. With a table, the problem is the model as its
    paper states it, and the matrix is in the table's units.

    \b
    Examples:
      um2l-cvx verify problem.json M.npy
      um2l-cvx verify lmnn iris.csv L.mat --label species --components
    """
    from um2l_cvx.cli.tables.matrix import read_matrix

    if len(files) < 2:
        raise InputError("verify needs a problem and a matrix. See --help.")
    problems, scale = pose(files[:-1], table, source, options, seed)
    if len(problems) > 1:
        raise InputError(f"{len(problems)} classes pose a problem each. Verify two at a time.")
    problem = problems[0]
    dialect = table if len(files) == 2 else None  # otherwise it describes the table
    if is_csdp_solution(files[-1]):
        refuse_options(["components"] * components, "a solution by CSDP")
        x, scale = read_csdp_solution(files[-1], problem), None
    else:
        x = read_matrix(files[-1], problem.shape, dialect, variable=variable, factor=components)
    if scale is not None:
        x = x * (scale if components else np.outer(scale, scale))
    with working("verifying"):
        verdict = checking.verify(
            problem,
            None if components else x,
            components=x if components else None,
            tol=tol,
            rescale=rescale,
            max_time=max_time,
            random_state=seed,
        )
    fields = {
        "status": str(verdict.status),
        "objective": verdict.objective,
        **bounds(verdict.certificate),
        "improvable_by": verdict.improvement[0] or None,
        "infeasibility": verdict.infeasibility,
        "notes": list(verdict.notes),
        "hints": list(verdict.hints),
    }
    return Report(fields, summary(fields), bool(verdict))


def pose(
    words: list[str], table: TableOptions, source: SourceOptions, options: ModelOptions, seed: int
) -> tuple[Sequence[Problem], Array | None]:
    """The problems, and what the columns were divided by if that changes the matrix's units."""
    if len(words) == 2:
        model, data = words[0], Path(words[1])
        task = prepare(model, data, table, source, options, FitOptions(), seed=seed, textbook=True)
        if not isinstance(fittable()[task.name], Model):
            raise InputError(f"{task.name} poses no problem that can be bounded or exported.")
        holder, posed = task.estimator, task.estimator.pose(**task.sample.arguments)
    elif len(words) > 2 or words[0] in fittable():
        raise InputError("A problem is one file, or a model's name and one table. See --help.")
    else:
        columns = [name for name in given(table) if name not in FOR_FORMATS]
        subject = "a problem's own file; before a table, put the name of a model"
        refuse_options([*columns, *given(source), *given(options)], subject)
        holder = read_saved_or_exported(words[0])
        posed = getattr(holder, "problems_", getattr(holder, "problem_", holder))
    problems = posed if isinstance(posed, list | tuple) else [posed]
    if not problems or not all(isinstance(each, Problem) for each in problems):
        raise InputError(f"{words[0]} holds a {type(holder).__name__}, and no problem.")
    return problems, column_units(holder, problems[0].shape)


def _answer(solution: Solution) -> dict[str, Any]:
    return {
        "solver": solution.solver,
        "status": str(solution.status),
        "objective": solution.objective,
        **bounds(solution.certificate),
        "seconds": solution.elapsed,
        "notes": list(solution.notes),
    }


def _comparison_report(checks: list[checking.CrossCheck]) -> Report:
    steps: list[dict[str, Any]] = [
        {"agree": s.agree, "fast": _answer(s.fast), "oracle": _answer(s.oracle), "faults": s.faults}
        for check in checks
        for s in check.steps
    ]
    row = "{:>4}  {:<8} {:>14} {:>14} {:>14} {:>8} {:>8}".format
    lines = [row("step", "solver", "objective", "lower", "upper", "gap", "seconds")]
    remarks = []
    for number, step in enumerate(steps, start=1):
        for mark, answer in ((number, step["fast"]), ("", step["oracle"])):
            values = (f"{answer[name]:.9g}" for name in ("objective", "lower", "upper"))
            gap, seconds = f"{answer['relative_gap']:.1e}", f"{answer['seconds']:.2f}"
            lines.append(row(mark, answer["solver"], *values, gap, seconds))
        for answer in (step["fast"], step["oracle"]):
            notes = [ZERO] * bool(answer["zero"]) + answer["notes"]
            remarks += [f"{answer['solver']}: {note}" for note in notes]
        lines += [f"      ! {fault}" for fault in step["faults"]]
    lines += ["", *dict.fromkeys(remarks)] if remarks else []
    agree, ends = all(checks), [check.solution for check in checks]
    status = str(min(ends, key=lambda end: end.converged).status)
    objective = float(sum(end.objective for end in ends))
    lines.append(f"\nEnded with status {status} at objective {objective:.9g}.")
    lines.append(f"The solvers {'agree' if agree else 'DO NOT agree'}.")
    fields = {"agree": agree, "status": status, "objective": objective, "steps": steps}
    return Report(fields, "\n".join(lines), agree)
