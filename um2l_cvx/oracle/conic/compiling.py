"""Compile a CVXPY program to the arrays of a conic program."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, Zero
from cvxpy.error import DCPError, ParameterError, SolverError
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from scipy import sparse

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle.conic.backends import Answer, Effort, Size
from um2l_cvx.oracle.conic.search import Refinement, backends_for, ladder
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.faces import rotated


class _Arrays(ConicSolver):
    """A target for CVXPY's compiler that solves nothing. Unlike Clarabel and SCS it takes whole
    matrices, so no entry is rounded by a factor of sqrt(2)."""

    SUPPORTED_CONSTRAINTS = [Zero, NonNeg, SOC, PSD, ExpCone, PowCone3D]  # noqa: RUF012
    EXP_CONE_ORDER = [0, 1, 2]  # noqa: RUF012

    def __init__(self, quadratic: bool) -> None:
        self.quadratic = quadratic

    def supports_quad_obj(self) -> bool:
        return self.quadratic

    def name(self) -> str:
        return "UM2L_CVX"

    def import_solver(self) -> None:
        pass

    def solve_via_data(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError

    def cite(self, data: Any) -> str:
        return ""


class Compiled:
    """Minimise c'v + offset, with b - A v in the cones. A maximum is that of the negative.

    With ``quadratic``, the squares in the objective are kept as v'P v / 2, and get no cones.
    A copy is compiled, so that the program changes only by ``unpack``.
    """

    def __init__(
        self,
        program: cp.Problem,
        compiler: str | None = None,
        variables: Mapping[str, cp.Variable] | None = None,
        *,
        quadratic: bool = False,
    ) -> None:
        self.maximize = isinstance(program.objective, cp.Maximize)
        constraints = program.constraints or [cp.Constant(0) <= 1]  # so that there is a row
        named = {name: each for name, each in (variables or {}).items() if each.size}
        ends = np.cumsum([0, *(each.size for each in named.values())])
        if named:  # a last equality numbers their entries, and its rows show where each one went
            entries = cp.hstack([cp.vec(each, order="C") for each in named.values()])
            constraints = [*constraints, entries == np.arange(1.0, entries.size + 1)]
        self._copy = cp.Problem(program.objective, constraints)
        data, self._chain, self._inverse = self._copy.get_problem_data(
            _Arrays(quadratic), ignore_dpp=True, canon_backend=compiler
        )
        A, b, dims = sparse.csr_array(data["A"]), np.asarray(data["b"]), data["dims"]
        A.eliminate_zeros()
        numbering, self._equalities = np.arange(dims.zero - ends[-1], dims.zero), dims.zero
        assert np.array_equal(abs(b[numbering]), 1 + np.arange(ends[-1]))
        found = np.full(ends[-1], -1)
        found[np.diff(A.indptr)[numbering] > 0] = A[numbering].indices
        parts = zip(named.items(), np.split(found, ends[1:]), strict=False)
        #: For each of the ``variables``, each entry's column, or -1 for one that is always zero.
        self.columns = {name: at.reshape(each.shape) for (name, each), at in parts}

        void = dims.zero + np.flatnonzero(b[dims.zero :][: dims.nonneg] == math.inf)
        self._rows = _distinct_rows(len(b), dims, np.r_[numbering, void])
        self.A, self.b = self._rows @ A, self._rows @ b
        self.c, self.offset = np.asarray(data["c"]), float(self._inverse[-1]["offset"])
        self.P = sparse.csr_array(data.get("P", (len(self.c),) * 2))
        linear = dims.zero - len(numbering), dims.nonneg - len(void)
        self.cones = Cones(*linear, (*dims.soc,), (*dims.psd,), dims.exp, (*dims.p3d,))

    def unpack(self, v: Array, y: Array) -> None:
        """Give the program's variables their values, and its constraints their multipliers."""
        equalities, others = np.split(self._rows.T @ y, [self._equalities])
        found = {"status": cp.OPTIMAL, "value": 0.0, "primal": v}
        found |= {"eq_dual": equalities, "ineq_dual": others}
        with np.errstate(all="ignore"):  # CVXPY also evaluates the objective, wherever v lies
            self._copy.unpack(self._chain.invert(found, self._inverse))


def _distinct_rows(count: int, dims: Any, dropped: IntArray) -> sparse.csr_array:
    """From CVXPY's rows to ours. Of a matrix in the PSD cone, the lower triangle of its symmetric
    part is kept."""
    at = dims.zero + dims.nonneg + sum(dims.soc)
    rows = [np.delete(np.arange(at), dropped)]
    mirrors = rows.copy()
    for side in dims.psd:
        i, j = np.tril_indices(side)
        rows.append(at + i * side + j)
        mirrors.append(at + j * side + i)
        at += side * side
    own, mirrored = (np.concatenate([*each, np.arange(at, count)]) for each in (rows, mirrors))
    eye = sparse.eye_array(count, format="csr")
    return (eye[own] + eye[mirrored]) / 2


class Solver(Refinement):
    """For a program of the oracle's own, whose variables and constraints are given each answer."""

    def __init__(self, program: cp.Problem, compiler: str | None = None) -> None:
        self.form = form = Compiled(program, compiler, quadratic=True)
        self._turn = rotated(form.A, form.b, form.c, form.offset, form.cones)
        super().__init__(self._turn.program, form.P)

    def solve(self, effort: Effort) -> Answer:
        if (answer := super().solve(effort)).status == "solved":
            self.form.unpack(answer.v, self._turn.rows.T @ answer.y)
        return answer


def optimal_value(program: cp.Problem) -> float:
    """The optimum to as many digits as Clarabel finds; NaN, which equals nothing, if it fails."""
    solver, values = Solver(program), [math.nan]
    for effort in ladder("clarabel", tol=0.0):
        if solver.solve(effort).status == "solved":
            values.append(solver.estimate())
            if effort.follows and math.isclose(*values[-2:], rel_tol=1e-8):
                break
    return -values[-1] if solver.form.maximize else values[-1]


def conic_arguments(program: cp.Problem) -> dict[str, Any]:
    """The arguments of the ``ConicProblem`` that a caller's program stands for."""
    variables = {variable.name(): variable for variable in _checked_variables(program)}
    backends_for(_size(program))
    try:
        form = Compiled(program, variables=variables)
    except (DCPError, ParameterError, SolverError, ValueError) as error:
        raise InputError(f"CVXPY cannot compile the program: {error}") from error
    A, sign = form.A.tocoo(), -1.0 if form.maximize else 1.0
    return {
        "A": {"rows": A.row, "columns": A.col, "values": A.data},
        "b": form.b,
        "c": sign * form.c,
        "offset": sign * form.offset,
        "maximize": form.maximize,
        "cones": {kind: getattr(form.cones, kind) for kind in form.cones.starts},
        "variables": form.columns,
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
    names = Counter(variable.name() for variable in variables)
    for variable in variables:
        name = variable.name()
        if variable.is_complex():
            raise InputError(f"The variable {name} is complex. Write it as two real variables.")
        if names[name] > 1:
            raise InputError(f"Two variables are named {name!r}. Give each its own name.")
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
