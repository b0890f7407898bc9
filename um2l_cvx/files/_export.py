"""``export`` and ``read_problem``: a problem as a file that other programs read."""

import json
import math
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from um2l_cvx._base.checks import as_choice, as_floats
from um2l_cvx._base.errors import InputError, TooLargeError
from um2l_cvx._base.types import Array
from um2l_cvx.checking._prove import Proof, proof_text
from um2l_cvx.files import json_problem
from um2l_cvx.files._archive import load
from um2l_cvx.files.disk import (
    MAX_ARRAY_BYTES,
    PathLike,
    read_text,
    refuse_above,
    replacing,
    require_writable,
)
from um2l_cvx.files.json_problem import describe, described, json_text, leaves, naming
from um2l_cvx.problems.problem import Problem, require_problem

if TYPE_CHECKING:
    from um2l_cvx.oracle.export import ConicForm

ARRAY_FORMATS, CONIC_FORMATS = (".npz", ".mat"), (".dat-s", ".cbf")
FORMATS = (".json", *ARRAY_FORMATS, *CONIC_FORMATS)
#: The arguments that number rows, objects or metrics.
_INDICES = (
    *("triplets", "quadruplets", "comparisons", "targets", "similar", "dissimilar"),
    *("fix_near", "fix_far"),
)
_MAX_MATLAB_BYTES = 2**31  # of one variable, in the files that MATLAB reads without HDF5
_SCALARS = {"bool": bool, "int": int, "float": float, "str": str}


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
        _write_arrays(describe(problem), path, matlab=suffix == ".mat")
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
    case = _read_arrays(path, matlab=suffix == ".mat")
    with naming(path):
        return described(case)


def read_saved_or_exported(path: PathLike) -> Any:
    """``save`` writes its archive under any name, so the content decides."""
    is_saved = zipfile.is_zipfile(path) and not _is_exported_npz(path)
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


# NumPy's and MATLAB's named arrays


def _write_arrays(case: dict[str, Any], path: PathLike, *, matlab: bool) -> None:
    """Each number, text or array is a variable. One inside a list or an object is named by its
    path, as in ``constraints_1_A``. ``layout`` records how they nest, and holds no value itself."""
    sizes = [np.size(leaf) * 8 for leaf in leaves(case)]
    refuse_above(sum(sizes), MAX_ARRAY_BYTES, f"What is to be exported as {path}")
    variables: dict[str, Any] = {"about": "", "layout": "", "index_base": int(matlab)}
    layout = {
        key: _flatten(value, "" if key == "args" else key, variables) for key, value in case.items()
    }
    variables["layout"] = json.dumps(layout)
    indices = [name for name in _INDICES if name in variables]
    variables["about"] = f"A {case['problem']} of um2l-cvx."
    if indices:
        variables["about"] += f" The indices in {', '.join(indices)} count from {int(matlab)}."
    if not matlab:
        with replacing(path) as file:
            np.savez(file, **variables)
        return

    from scipy.io import savemat

    refuse_above(max(sizes), _MAX_MATLAB_BYTES, f"An array to be exported in {path}")
    for name, value in variables.items():
        if not isinstance(value, str):  # in MATLAB, arithmetic on integer types rounds
            array = np.asarray(value, dtype=float) + (name in indices)
            variables[name] = np.moveaxis(array, 0, 2) if array.ndim == 3 else array
    with replacing(path) as file:
        savemat(file, variables, oned_as="column")


def _flatten(tree: Any, name: str, variables: dict[str, Any]) -> Any:
    """Move the leaves into ``variables``. In their place stands "name:kind", where the kind is a
    scalar's type or an array's number of axes."""
    if tree is None:
        return None
    if isinstance(tree, list):
        return [_flatten(item, f"{name}_{k}", variables) for k, item in enumerate(tree, start=1)]
    if isinstance(tree, dict):
        return {key: _flatten(item, f"{name}_{key}", variables) for key, item in tree.items()}
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    while name in variables:
        name += "_"
    variables[name] = tree
    if isinstance(tree, np.ndarray):
        return f"{name}:{tree.ndim}"
    return f"{name}:{next(kind for kind in _SCALARS if isinstance(tree, _SCALARS[kind]))}"


def _is_exported_npz(path: PathLike) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "layout.npy" in archive.namelist()
    return False


def _read_arrays(path: PathLike, *, matlab: bool) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            variables = _matlab_variables(file, path) if matlab else _numpy_variables(file, path)
            for name in variables.keys() & _INDICES:
                variables[name] = variables[name] - variables["index_base"].item()
            return _nested(json.loads(variables["layout"].item()), variables, matlab)
        except (TooLargeError, MemoryError):
            raise
        except Exception as error:  # damage shows as anything from a bad checksum to a missing key
            raise InputError(
                f"{path} is damaged, or was not written by export ({type(error).__name__}: "
                f"{error}). For a table of data, put the name of a model before it."
            ) from error


def _numpy_variables(file: BinaryIO, path: PathLike) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        refuse_above(sum(entry.file_size for entry in archive.infolist()), MAX_ARRAY_BYTES, path)
    file.seek(0)
    return dict(np.load(file, allow_pickle=False))


def _matlab_variables(file: BinaryIO, path: PathLike) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    refuse_above(sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)), MAX_ARRAY_BYTES, path)
    return loadmat(file, mat_dtype=True)


def _nested(layout: Any, variables: dict[str, Any], matlab: bool) -> Any:
    if layout is None:
        return None
    if isinstance(layout, list):
        return [_nested(item, variables, matlab) for item in layout]
    if isinstance(layout, dict):
        return {key: _nested(item, variables, matlab) for key, item in layout.items()}
    name, kind = layout.split(":")
    value = variables[name]
    if kind in _SCALARS:
        given = value.item()  # if it was edited to another type, the problem's own checks see it
        return _SCALARS[kind](given) if _SCALARS[kind](given) == given else given
    if matlab and kind == "3":  # MATLAB drops a last axis of length 1
        return np.moveaxis(np.atleast_3d(value), 2, 0)
    return value.ravel() if matlab and kind == "1" and 1 in value.shape else value
