"""``export`` and ``read_problem``: a problem as a file that other programs read."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.checks import as_choice, as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.checking._prove import Proof, proof_text
from um2l_cvx.files import json_problem
from um2l_cvx.files._archive import load
from um2l_cvx.files._export_arguments import describe, json_text
from um2l_cvx.files._export_arrays import is_exported_npz, read_arrays, write_arrays
from um2l_cvx.files.disk import PathLike, read_text, replacing, require_writable
from um2l_cvx.files.json_problem import described
from um2l_cvx.problems.problem import Problem, require_problem

if TYPE_CHECKING:
    from um2l_cvx.oracle.export import ConicForm

ARRAY_FORMATS, CONIC_FORMATS = (".npz", ".mat"), (".dat-s", ".cbf")
FORMATS = (".json", *ARRAY_FORMATS, *CONIC_FORMATS)


def export(problem: Problem | Proof, path: PathLike) -> None:
    """Write a problem for a solver in any language. The ending of ``path`` chooses the format.

    ``.json``, ``.npz`` and ``.mat`` hold the problem's arguments, and ``read_problem`` reads them
    back. Indices count from 0, but from 1 in ``.mat``. ``.dat-s`` (sparse SDPA) and ``.cbf`` hold
    the conic program of ``formulate``, so the problem must be convex. The file appears only once it
    is complete.

    A ``Proof`` is written as ``.json``, with its problem and the exact points that
    ``check_proof.py`` tests.
    """
    if isinstance(problem, Proof):
        as_choice(Path(path).suffix.lower(), "ending of an exported proof", [".json"])
        require_writable(path)
        _write_lines([proof_text(problem)], path)
        return
    problem = require_problem(problem)
    suffix = as_choice(Path(path).suffix.lower(), "ending of an exported file", FORMATS)
    require_writable(path)
    if suffix in ARRAY_FORMATS:
        write_arrays(describe(problem), path, matlab=suffix == ".mat")
        return
    lines = [json_text(problem, path)] if suffix == ".json" else _conic_lines(problem, suffix)
    _write_lines(lines, path)


def _write_lines(lines: Iterable[str], path: PathLike) -> None:
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode("ascii") for line in lines)


def _conic_form(problem: Problem, wanted: str) -> "ConicForm":
    from um2l_cvx.oracle import literal_program
    from um2l_cvx.oracle.export import ConicForm

    problem.require_convex(wanted)
    return ConicForm(literal_program(problem, "Export its arguments, as .npz, .mat or .json."))


def _conic_lines(problem: Problem, suffix: str) -> Iterable[str]:
    from um2l_cvx.oracle.export import SDPAForm, cbf_lines

    form, title = _conic_form(problem, f"A {suffix} file"), type(problem).__name__
    return cbf_lines(form, title) if suffix == ".cbf" else SDPAForm(form, title).lines()


def read_problem(path: PathLike) -> Problem:
    """Read a problem in JSON, or a ``.npz`` or ``.mat`` file that ``export`` wrote."""
    suffix = Path(path).suffix.lower()
    if suffix in CONIC_FORMATS:
        raise InputError(
            f"{path} holds a conic program, from which the problem cannot be read back. Export "
            "the problem as .json too, and name that file."
        )
    if suffix not in ARRAY_FORMATS:
        return json_problem.read_problem(path)
    case = read_arrays(path, matlab=suffix == ".mat")
    try:
        return described(case)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def read_saved_or_exported(path: PathLike) -> Any:
    """``save`` writes its archive under any name, so the content decides."""
    is_saved = zipfile.is_zipfile(path) and not is_exported_npz(path)
    return load(path) if is_saved else read_problem(path)


def is_csdp_solution(path: PathLike) -> bool:
    """A file named .sol may also be a plain matrix. CSDP's second line is an entry of its Z."""
    if Path(path).suffix.lower() != ".sol":
        return False
    return re.match(r"[^\n]*\n1 \d+ \d+ \d+ \S+e[-+]\d+\s", read_text(path)) is not None


def read_csdp_solution(path: PathLike, problem: Problem) -> Array:
    """The candidate in the solution file that CSDP writes for the problem's ``.dat-s`` export.

    Its first line holds the values of the variables. The matrices below it are not needed.
    """
    from um2l_cvx.oracle.export import SDPAForm

    form = SDPAForm(_conic_form(problem, "A solution by CSDP"), type(problem).__name__)
    words = read_text(path).lstrip().partition("\n")[0].split()
    y = as_floats(words or np.zeros(0), f"The first line of {path}")
    if len(y) != form.n_variables:
        raise InputError(
            f"The first line of {path} has {len(y)} numbers, but this problem's .dat-s file has "
            f"{form.n_variables} variables. Export this very problem, and run CSDP on that file."
        )
    x = form.candidate(y)
    if np.isnan(x).any():
        raise InputError(f"The answer to a {type(problem).__name__} cannot be read from {path}.")
    return x
