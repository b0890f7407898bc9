"""``um2l-cvx export`` and ``um2l-cvx prove``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from um2l_cvx import checking, files
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._solve import solve
from um2l_cvx.cli._check import pose
from um2l_cvx.cli._options import Force, ModelOptions, Seed, SourceOptions, TableOptions, Tolerance
from um2l_cvx.cli._outputs import PROBLEM, PROOF, require_outputs
from um2l_cvx.cli._report import Report, bounds, summary, working


def export(
    problem: Annotated[
        list[str],
        Argument(metavar="PROBLEM", help="A problem's own file; or a model's name and a table."),
    ],
    *,
    out: Annotated[
        Path, Option("--out", "-o", help="A .json, .npz, .mat, .dat-s or .cbf file to write.")
    ],
    force: Force = False,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    seed: Seed = 0,
) -> Report:
    """Write a problem for a solver in any language.

    .json, .npz and .mat hold its arguments; in .mat, indices count from 1. .dat-s (SDPA) and .cbf
    hold its conic program. With a table, the problem is the model as its paper states it.

    \b
    Examples:
      um2l-cvx export lmnn iris.csv --label species --out problem.mat
      um2l-cvx export problem.json --out problem.dat-s
    """
    require_outputs([(out, PROBLEM)], [Path(problem[-1]), *vars(source).values()], force)
    problems, scale = pose(problem, table, source, options, seed)
    if len(problems) > 1:
        raise InputError(f"{len(problems)} classes pose a problem each. Export two at a time.")
    with working("exporting"):
        files.export(problems[0], out)
    if scale is not None and (scale != 1).any():
        warn(
            f"The columns of X in {out} are standardised, and an answer to it is in those units. "
            "--no-standardize keeps a table's own."
        )
    shape = " x ".join(map(str, problems[0].shape))
    fields = {"problem": type(problems[0]).__name__, "answer": shape, "written": str(out)}
    return Report(fields, summary(fields))


def prove(
    problem: Annotated[
        list[str],
        Argument(metavar="PROBLEM", help="A problem's own file; or a model's name and a table."),
    ],
    *,
    out: Annotated[Path, Option("--out", "-o", help="The .json file of the proof.")],
    force: Force = False,
    table: TableOptions,
    source: SourceOptions,
    options: ModelOptions,
    tol: Tolerance = 1e-6,
    seed: Seed = 0,
) -> Report:
    """Solve a convex problem, and write a proof of its optimum in exact arithmetic.

    The file holds the problem's data, and check_proof.py checks it without this package. Exits with
    1 if the proved gap is wider than --tol.

    \b
    Examples:
      um2l-cvx prove lmnn iris.csv --label species --out iris.proof.json
      python -m um2l_cvx.check_proof iris.proof.json
    """
    require_outputs([(out, PROOF)], [Path(problem[-1]), *vars(source).values()], force)
    problems, _ = pose(problem, table, source, options, seed)
    if len(problems) > 1:
        raise InputError(f"{len(problems)} classes pose a problem each. Prove two at a time.")
    problems[0].require_convex("A proof")
    with working("solving and proving"):
        try:
            proof = checking.prove(problems[0], solve(problems[0], tol=tol / 10, random_state=seed))
        except ImportError as error:
            raise InputError(str(error)) from error
        files.export(proof, out)
    fields = {"problem": type(problems[0]).__name__, **bounds(proof), "written": str(out)}
    return Report(fields, summary(fields), proof.zero or proof.relative_gap <= tol)
