"""``um2l-cvx demo``, and the commands that take a problem: to check, prove or export it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from um2l_cvx import checking, files
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.triplets import make_triplets
from um2l_cvx._base.types import Array
from um2l_cvx._catalogue import Model
from um2l_cvx._solve import solve
from um2l_cvx.cli import _options
from um2l_cvx.cli._fitted import column_units
from um2l_cvx.cli._options import Statement, argument, given, option, output, refuse_options
from um2l_cvx.cli._outputs import PROBLEM, PROOF, Outputs
from um2l_cvx.cli._report import ZERO, Report, bounds, described, summary, working
from um2l_cvx.cli._task import fittable, prepare
from um2l_cvx.files._export import is_csdp_solution, read_csdp_solution, read_saved_or_exported
from um2l_cvx.problems import Problem, UM2LProblem

_PROBLEM = argument("PROBLEM", "A JSON, exported or saved file; or a model's name and a table.")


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
    introduction = (
        f"UM2L (ADS) on scikit-learn's wine data: {len(X)} rows, {X.shape[1]} features, "
        f"{len(triplets)} triplets, {problem.n_metrics} metrics.\n"
        "Each step fixes the metric that measures each near pair, which leaves a convex problem.\n"
        "Two independent solvers attack it, and both answers are rescored and bounded.\n\n"
    )
    return _comparison_report([check], introduction)


def crosscheck(
    words: list[str] = _PROBLEM,
    *,
    stated: Statement,
    oracle: str = option("exact, clarabel or scs.", default="exact"),
    tol: float = _options.TOL,
    max_time: float | None = _options.MAX_TIME,
    max_iter: int | None = _options.MAX_ITER,
) -> Report:
    """Solve a problem with the fast solver and with the oracle, and compare.

    Exits with 1 if they do not agree.

    \b
    Examples:
      um2l-cvx crosscheck lmnn iris.csv --label species
      um2l-cvx crosscheck problem.json --oracle scs --json
    """
    problems, _ = _pose(words, stated)
    limits = dict[str, Any](max_time=max_time, max_iter=max_iter, random_state=stated.seed)
    with working("solving twice"):
        checks = [checking.crosscheck(each, tol=tol, oracle=oracle, **limits) for each in problems]
    return _comparison_report(checks)


def verify(
    words: list[str] = argument(
        "PROBLEM MATRIX",
        "PROBLEM is a JSON or saved file, or a model's name and a table. MATRIX is a table, a "
        ".npy, .npz or .mat file, or the .sol that CSDP wrote for an export.",
    ),
    *,
    components: bool = _options.FACTOR,
    variable: str | None = option("The matrix in a .mat or .npz file."),
    rescale: bool = _options.RESCALE,
    stated: Statement,
    tol: float = _options.TOL,
    max_time: float | None = _options.MAX_TIME,
) -> Report:
    """Judge anyone's answer to a problem.

    Exits with 0 only if it is optimal or stationary. With a table, the problem is the model as its
    paper states it, which is what fit --textbook solves, and the matrix is in the table's units.

    \b
    Examples:
      um2l-cvx verify problem.json M.npy
      um2l-cvx verify lmnn iris.csv L.mat --label species --components
    """
    from um2l_cvx.cli.tables.matrix import read_matrix

    *words, path = words
    if not words:
        raise InputError("verify needs a problem and a matrix. See --help.")
    (problem,), scale = _pose(words, stated, "Verify")
    dialect = stated.table if len(words) == 1 else None  # otherwise it describes the table
    if is_csdp_solution(path):
        refuse_options(["components"] * components, "a solution by CSDP")
        x, scale = read_csdp_solution(path, problem), None
    else:
        x = read_matrix(path, problem.shape, dialect, variable=variable, factor=components)
    if scale is not None:
        x = x * (scale if components else np.outer(scale, scale))
    asked: dict[str, Any] = {"components" if components else "x": x, "random_state": stated.seed}
    with working("verifying"):
        verdict = checking.verify(problem, tol=tol, rescale=rescale, max_time=max_time, **asked)
    fields: Any = described(verdict) | {"improvable_by": verdict.improvement[0] or None}
    fields |= {"infeasibility": verdict.infeasibility, "distance": verdict.distance}
    fields["hints"] = list(verdict.hints)
    if len(words) == 2 and not verdict:
        fields["notes"].append("For a fit without --textbook, name its saved model as the problem.")
    return Report(fields, summary(fields), bool(verdict))


def export(
    words: list[str] = _PROBLEM,
    *,
    out: Path = output("A .json, .npz, .mat, .dat-s or .cbf file.", "--out", "-o", default=...),
    force: bool = _options.FORCE,
    stated: Statement,
) -> Report:
    """Write a problem for a solver in any language.

    .json, .npz and .mat hold its arguments; in .mat, indices count from 1. .dat-s (SDPA) and .cbf
    hold its conic program. With a table, the problem is the model as its paper states it.

    \b
    Examples:
      um2l-cvx export lmnn iris.csv --label species --out problem.mat
      um2l-cvx export problem.json --out problem.dat-s
    """
    Outputs(force, Path(words[-1]), *vars(stated.source).values()).require(out, PROBLEM)
    (problem,), scale = _pose(words, stated, "Export")
    with working("exporting"):
        files.export(problem, out)
    if scale is not None and (scale != 1).any():
        warn(
            f"The columns of X in {out} are standardised, and an answer to it is in those units. "
            "--no-standardize keeps a table's own."
        )
    shape = " x ".join(map(str, problem.shape))
    fields = {"problem": type(problem).__name__, "answer": shape, "written": str(out)}
    return Report(fields, summary(fields))


def prove(
    words: list[str] = _PROBLEM,
    *,
    out: Path = output("The .json file of the proof.", "--out", "-o", default=...),
    force: bool = _options.FORCE,
    stated: Statement,
    tol: float = _options.TOL,
) -> Report:
    """Solve a convex problem, and write a proof of its optimum in exact arithmetic.

    The file holds the problem's data, and check_proof.py checks it without this package. Exits with
    1 if the proved gap is wider than --tol.

    \b
    Examples:
      um2l-cvx prove lmnn iris.csv --label species --out iris.proof.json
      python -m um2l_cvx.check_proof iris.proof.json
    """
    Outputs(force, Path(words[-1]), *vars(stated.source).values()).require(out, PROOF)
    (problem,), _ = _pose(words, stated, "Prove")
    problem.require_convex("A proof")
    with working("solving and proving"):
        proof = checking.prove(problem, solve(problem, tol=tol / 10, random_state=stated.seed))
        files.export(proof, out)
    fields = {"problem": type(problem).__name__, **bounds(proof), "written": str(out)}
    return Report(fields, summary(fields), proof.zero or proof.relative_gap <= tol)


def _pose(
    words: list[str], stated: Statement, only_one: str | None = None
) -> tuple[Sequence[Problem], Array | None]:
    """The problems, and what the columns were divided by if that changes the matrix's units.

    ``only_one`` is the verb of a command that cannot take several.
    """
    if len(words) == 2:
        task = prepare(words[0], Path(words[1]), stated, _options.FitOptions(textbook=True))
        if not isinstance(fittable()[task.name], Model):
            raise InputError(f"{task.name} poses no problem that can be bounded or exported.")
        holder, posed = task.estimator, task.estimator.pose(**task.sample.arguments)
    elif len(words) > 2 or words[0] in fittable():
        raise InputError("A problem is one file, or a model's name and one table. See --help.")
    else:
        columns = [name for name in given(stated.table) if name not in _options.FOR_FORMATS]
        subject = "a problem's own file; before a table, put the name of a model"
        refuse_options([*columns, *given(stated.source), *given(stated.model)], subject)
        holder = read_saved_or_exported(words[0])
        posed = getattr(holder, "problems_", getattr(holder, "problem_", holder))
    problems = posed if isinstance(posed, list | tuple) else [posed]
    if not problems or not all(isinstance(each, Problem) for each in problems):
        raise InputError(f"{words[0]} holds a {type(holder).__name__}, and no problem.")
    if only_one and len(problems) > 1:
        raise InputError(f"{len(problems)} classes pose a problem each. {only_one} two at a time.")
    return problems, column_units(holder, problems[0].shape)


def _comparison_report(checks: list[checking.CrossCheck], introduction: str = "") -> Report:
    steps: list[dict[str, Any]] = []
    for s in (step for check in checks for step in check.steps):
        answers = {"fast": described(s.fast), "oracle": described(s.oracle)}
        steps.append({"agree": s.agree, **answers, "faults": s.faults})
    row = "{:>4}  {:<8} {:>14} {:>14} {:>14} {:>8} {:>8}".format
    lines = [row("step", "solver", "objective", "lower", "upper", "gap", "seconds")]
    remarks = []
    for number, step in enumerate(steps, start=1):
        for mark, answer in ((number, step["fast"]), ("", step["oracle"])):
            values = (f"{answer[name]:.9g}" for name in ("objective", "lower", "upper"))
            gap, seconds = f"{answer['relative_gap']:.1e}", f"{answer['seconds']:.2f}"
            lines.append(row(mark, answer["solver"], *values, gap, seconds))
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
    return Report(fields, introduction + "\n".join(lines), agree)
