"""Compile a caller's CVXPY program to the arrays of a conic program."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, Zero
from cvxpy.error import DCPError, ParameterError, SolverError
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from scipy import sparse

from um2l_cvx._base.errors import InputError
from um2l_cvx.oracle._size import Size
from um2l_cvx.oracle.conic_solvers import backends_for


class _Arrays(ConicSolver):
    """A target for CVXPY's compiler that solves nothing. Unlike Clarabel and SCS it takes whole
    matrices, so no entry is rounded by a factor of sqrt(2)."""

    SUPPORTED_CONSTRAINTS = [Zero, NonNeg, SOC, PSD, ExpCone, PowCone3D]  # noqa: RUF012
    EXP_CONE_ORDER = [0, 1, 2]  # noqa: RUF012

    def name(self) -> str:
        return "UM2L_CVX"

    def import_solver(self) -> None:
        pass

    def solve_via_data(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError

    def cite(self, data: Any) -> str:
        return ""


def compiled(program: cp.Problem) -> dict[str, Any]:
    """The arguments of a ``ConicProblem``. A copy is compiled, so the program is not changed."""
    variables = _checked_variables(program)
    backends_for(_size(program))
    constraints = program.constraints or [cp.Constant(0) <= 1]  # so that there is a row
    # A last equality numbers the variables' entries. Its rows show where each one went.
    entries = cp.hstack([cp.vec(variable, order="C") for variable in variables])
    numbers = np.arange(1.0, entries.size + 1)
    copy = cp.Problem(program.objective, [*constraints, entries == numbers])
    try:
        data, _, inverse = copy.get_problem_data(_Arrays(), ignore_dpp=True)
    except (DCPError, ParameterError, SolverError, ValueError) as error:
        raise InputError(f"CVXPY cannot compile the program: {error}") from error
    A, b, dims = sparse.csr_array(data["A"]), np.asarray(data["b"]), data["dims"]
    A.eliminate_zeros()
    zero = dims.zero - entries.size
    places = A[zero : dims.zero]
    assert np.array_equal(abs(b[zero : dims.zero]), numbers)
    columns = np.full(entries.size, -1)
    columns[np.diff(places.indptr) > 0] = places.indices
    by_variable = np.split(columns, np.cumsum([variable.size for variable in variables])[:-1])

    linear = dims.zero + np.flatnonzero(b[dims.zero : dims.zero + dims.nonneg] != math.inf)
    at = dims.zero + dims.nonneg + sum(dims.soc)
    rows = [np.arange(zero), linear, np.arange(dims.zero + dims.nonneg, at)]
    mirrors = rows.copy()
    for side in dims.psd:  # CVXPY holds the symmetric part of a matrix in the cone
        i, j = np.tril_indices(side)
        rows.append(at + i * side + j)
        mirrors.append(at + j * side + i)
        at += side * side
    own, mirrored = (np.concatenate([*each, np.arange(at, len(b))]) for each in (rows, mirrors))
    A = sparse.coo_array((A[own] + A[mirrored]) / 2)

    maximize = isinstance(program.objective, cp.Maximize)
    sign = -1.0 if maximize else 1.0
    return {
        "A": {"rows": A.row, "columns": A.col, "values": A.data},
        "b": (b[own] + b[mirrored]) / 2,
        "c": sign * np.asarray(data["c"]),
        "offset": sign * float(inverse[-1]["offset"]),
        "maximize": maximize,
        "cones": {
            "zero": zero,
            "nonneg": len(linear),
            "soc": dims.soc,
            "psd": dims.psd,
            "exp": dims.exp,
            "power": dims.p3d,
        },
        "variables": {
            variable.name(): own_columns.reshape(variable.shape)
            for variable, own_columns in zip(variables, by_variable, strict=True)
        },
    }


def _checked_variables(program: cp.Problem) -> list[cp.Variable]:
    variables = [variable for variable in program.variables() if variable.size]
    if not variables:
        raise InputError("The program has no variables.")
    if program.is_mixed_integer() or any(
        isinstance(constraint, cp.FiniteSet) for constraint in program.constraints
    ):
        raise InputError(
            "The program has integer or boolean variables, so it is not convex. Its relaxation, "
            "with real variables between the same limits, can be certified."
        )
    parts = {"its objective": program.objective}
    parts |= {f"constraints[{at}]": each for at, each in enumerate(program.constraints)}
    for where, part in parts.items():
        if not part.is_dcp():
            raise InputError(
                f"CVXPY cannot show that the program is convex: {where} does not follow the DCP "
                "rules. The curvature attribute of each term shows where they fail."
            )
    for parameter in program.parameters():
        if parameter.value is None:
            raise InputError(f"The parameter {parameter.name()} has no value. Set its value first.")
    names = set()
    for variable in variables:
        if variable.is_complex():
            raise InputError(
                f"The variable {variable.name()} is complex. Write it as two real variables."
            )
        if variable.name() in names:
            raise InputError(
                f"Two variables are named {variable.name()!r}. Give each its own name."
            )
        names.add(variable.name())
    return variables


def _size(program: cp.Problem) -> Size:
    """About the least that the compiled program holds, found without compiling it."""
    sides = [each.shape[-1] for each in program.variables() if each.is_psd() or each.is_nsd()]
    sides += [each.shape[-1] for each in program.constraints if isinstance(each, PSD)]
    left = [*program.objective.args, *(arg for each in program.constraints for arg in each.args)]
    seen, largest = set(), 0
    while left:
        if id(node := left.pop()) in seen or node.is_constant():
            continue
        seen.add(id(node))
        left += node.args
        largest = max(largest, node.size)
        if type(node) is MulExpression:  # each entry of a product has a term for each of a row's
            factor, other = sorted(node.args, key=lambda arg: not arg.is_constant())
            if isinstance(factor, cp.Constant) and factor.ndim and other.ndim:
                inner, value = node.args[0].shape[-1], factor.value
                terms = value.nnz if sparse.issparse(value) else np.count_nonzero(value)
                largest = max(largest, terms * other.size // max(inner, 1))
    return Size(tuple(sides), nonzeros=largest)
