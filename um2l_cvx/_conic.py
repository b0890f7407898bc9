"""Any convex CVXPY program as a problem. ``problems.conic`` judges, and the oracle proposes."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.checks import as_flag, as_floats, named_multiplier
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import ZERO_TOL, Certificate, Solution
from um2l_cvx._base.types import Array, ArrayLike, BoolArray, Multipliers
from um2l_cvx._run import Run
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.faces import on_faces, presolve
from um2l_cvx.problems.conic.program import (
    ConicProgram,
    Point,
    as_cones,
    as_data,
    as_matrix,
    as_whole,
)
from um2l_cvx.problems.problem import FEASIBILITY_TOL, Problem, Score, require_problem

if TYPE_CHECKING:
    from um2l_cvx.oracle.conic.search import Search


def from_cvxpy(program: Any) -> "ConicProblem":
    """A ``cvxpy.Problem`` as a problem of this package, at its parameters' present values.

    The program must follow the DCP rules, and is left unchanged. ``solve``, ``verify``, ``track``
    and ``prove`` also take the program itself, and compile it each time.
    """
    if not _is_cvxpy(program):
        raise InputError(f"from_cvxpy takes a cvxpy.Problem, not {type(program).__name__}.")
    from um2l_cvx.oracle.conic.compiling import conic_arguments

    return ConicProblem(**conic_arguments(program))


def _is_cvxpy(program: object) -> bool:
    return isinstance(program, getattr(sys.modules.get("cvxpy"), "Problem", ()))


def as_problem(problem: object) -> Problem:
    return from_cvxpy(problem) if _is_cvxpy(problem) else require_problem(problem)


class ConicProblem(Problem):
    """Minimise or maximise c'v + offset, with b - A v in a product of cones. See ``from_cvxpy``.

    Callers give and get the values of the named variables. Solvers see one vector: every entry of
    those, and then the variables that CVXPY added.

    Args:
        A: The ``rows``, ``columns`` and ``values`` of its entries.
        cones: ``zero``, ``nonneg`` and ``exp`` are counts; ``soc`` lists sizes, ``psd`` sides and
            ``power`` exponents.
        variables: For each name, the column of each entry, or -1 for one that is always zero.
    """

    feasible_set = "within the constraints and the attributes of its variables"
    caveats = (
        "The bounds are for the conic program that CVXPY compiled, its floats taken as exact.",
    )

    def __init__(
        self,
        A: Mapping[str, ArrayLike],
        b: ArrayLike,
        c: ArrayLike,
        *,
        cones: Mapping[str, Any],
        offset: float = 0.0,
        maximize: bool = False,
        variables: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.b, self.c = as_data(b, "The conic program's b"), as_data(c, "The objective's c")
        self.offset = float(as_data([offset], "The objective's constant")[0])
        vars(self)["maximize"] = as_flag(maximize, "maximize")
        m, n = len(self.b), len(self.c)
        self.A, self.cones = as_matrix(A, m, n), as_cones(cones, m)
        self.variables = {
            name: as_whole(columns, f"The columns of {name}", -1, n)
            for name, columns in (variables or {"x": np.arange(n)}).items()
        }
        named = np.concatenate([columns.ravel() for columns in self.variables.values()])
        self._columns = np.r_[named, np.setdiff1d(np.arange(n), named)]
        self._ends = np.cumsum([columns.size for columns in self.variables.values()])
        self._sign = -1.0 if maximize else 1.0
        cost = self._sign * self.c, self._sign * self.offset
        self.steps = presolve(self.A, self.b, *cost, Cones(**self.cones))
        self.program = self.steps[-1].program
        self._faces: dict[object, Point] = {}  # one for each face that has been found

    def arguments(self) -> dict[str, Any]:
        A = self.A.tocoo()
        names = "b", "c", "cones", "offset", "maximize", "variables"
        entries = {"rows": A.row.astype(int), "columns": A.col.astype(int), "values": A.data}
        return {"A": entries} | {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {each.shape}" for name, each in self.variables.items())
        return f"ConicProblem({shapes}; {len(self.b)} rows and {len(self.c)} columns)"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._columns.shape

    # Candidates

    def _merged(self, x: Array) -> Array:
        """The program's v. Entries that share a column, as in a symmetric matrix, are averaged."""
        return (np.bincount(self._columns + 1, x) / np.bincount(self._columns + 1).clip(1))[1:]

    def _spread(self, v: Array) -> Array:
        return np.r_[v, 0.0][self._columns]

    def named(self, x: Array) -> Any:
        """An array if the program has one variable, and otherwise the arrays by name."""
        parts = zip(self.variables.items(), np.split(x, self._ends), strict=False)
        values = {name: part.reshape(columns.shape).copy() for (name, columns), part in parts}
        return values if len(values) > 1 else values.popitem()[1]

    def _read(self, given: Any) -> Array:
        """A candidate with NaN for all that is left out."""
        given = given.x if isinstance(given, Solution) else given
        names = list(self.variables)
        if not isinstance(given, Mapping | None) and len(names) == 1:
            given = {names[0]: given}
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                f"The candidate must be a dict with values for some of {names}. Its keys may also "
                "be the variables themselves, as in {M: value}."
            )
        x = np.full(self.shape, np.nan)
        parts = dict(zip(names, np.split(x, self._ends), strict=False))
        for key, value in given.items():
            if (name := key.name() if hasattr(key, "name") else key) not in names:
                raise InputError(f"The program has no variable {name!r}. It has {names}.")
            values, shape = as_floats(value, f"The value of {name}"), self.variables[name].shape
            if values.shape != shape and not values.size == 1 == math.prod(shape):
                raise InputError(f"{name} has shape {shape}, but its value has {values.shape}.")
            parts[name][:] = as_data(values.ravel(), f"The value of {name}")
        return x

    def _split(self, x: Array) -> tuple[Array, BoolArray]:
        return np.nan_to_num(v := self._merged(x)), np.isnan(v)

    def as_candidate(self, x: Any, multipliers: Multipliers | None = None) -> Array:
        """The variables that are left out are optimised, unless a solution brings their values."""
        from um2l_cvx.oracle.conic.search import completed

        if isinstance(x, Solution) and x.certificate is not None:
            multipliers = x.certificate.multipliers
        given = self._read(x)
        if multipliers and np.shape(multipliers.get("point", ())) == self.shape:
            known = as_data(multipliers["point"], "The solution's point").copy()
            if (np.isnan(given) | (given == known)).all():
                self._keep(_unpacked(self.program, self._merged(known), multipliers, "point"))
                return known
        whole = self._spread(completed(self.program, self._search.units, *self._split(given)))
        return np.where(np.isnan(given), whole, given)

    def best_case(self, x: Any) -> float:
        """No values of the variables that x leaves out make it score better than this."""
        from um2l_cvx.oracle.conic.search import least_completion

        v, free = self._split(self._read(x))
        return self._sign * least_completion(self.program, self._search.units, v, free)

    def repair(self, x: ArrayLike) -> Any:
        return self.named(super().repair(x))

    def certify(self, x: ArrayLike, multipliers: Multipliers) -> Certificate:
        whole = self.as_candidate(x, multipliers)
        if self.violation(whole) > FEASIBILITY_TOL:
            return super().certify(x, multipliers)  # which refuses it
        whole = self.make_feasible(whole)
        return self.bracket(self.value(whole), *self.bound(multipliers), whole)

    def presented(self, solution: Solution) -> Solution:
        """With x by name. The whole vector goes with the multipliers, to be scored again."""
        assert solution.certificate is not None
        point = _packed(replace(self.point(solution.x), v=solution.x), "point")
        multipliers = {**solution.certificate.multipliers, **point}
        certificate = replace(solution.certificate, multipliers=multipliers)
        return replace(solution, x=self.named(solution.x), certificate=certificate)

    # The judge

    def point(self, x: Array) -> Point:
        """x, on whichever of the faces that have been found proves the best score."""
        v = self._merged(x)
        points = [Point(v, self.program), *(replace(each, v=v) for each in self._faces.values())]
        return min(points, key=lambda point: point.score.value)

    def dual_point(self, multipliers: Multipliers) -> Point:
        """``y`` has an entry for each row of ``program``. It is moved onto the dual's equations."""
        y = named_multiplier(multipliers, "y", self.program.b.shape)
        return _unpacked(self.program.dual, y, multipliers, "y")

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        value, error = self.point(x).score
        return Score(self._sign * value + 0.0, error)

    def unchecked_value(self, x: Array) -> float:
        """The objective at x, feasible or not."""
        return float(self.c @ self._merged(x) + self.offset)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        if all(name.startswith("point") for name in multipliers):
            return -self._sign * math.inf, {}
        point = self.dual_point(multipliers)
        return -self._sign * point.score.value + 0.0, _packed(point, "y")

    def violation(self, x: Array) -> float:
        """Each variable is measured against its largest entry, or failing that a typical one."""
        found = self._violation(x, abs(x))
        if found > FEASIBILITY_TOL:
            typical = 1e-3 * self._search.units
            if (anchor := self._anchor()) is not None:
                typical = np.maximum(typical, abs(anchor.v))
            found = self._violation(x, np.maximum(abs(x), self._spread(typical)))
        return found

    def _violation(self, x: Array, sizes: Array) -> float:
        for part in np.split(sizes, self._ends)[:-1]:
            part[:] = part.max()
        v = self._merged(x)
        misfit = np.max(abs(x - self._spread(v)) / np.maximum(sizes, 1e-300))
        return max(float(misfit), self.program.shortfall(v, self._merged(sizes)))

    def make_feasible(self, x: Array) -> Array:
        """If no point can be proved feasible, x is left as it is, and scores infinity."""
        v = self._merged(x)
        own = self.point(self._spread(v))
        projected = own.program.equations.project(v)
        if own.score.value < math.inf and abs(projected - v).max() <= 1e-13 * abs(v).max():
            return self._spread(v)
        if own.program.enclose(projected) is not None:
            return self._spread(projected)
        anchor = self._anchor()
        return self._spread(v if anchor is None else anchor.pull(v).v)

    def start(self) -> Array:
        """Zero, which may not be feasible: to find such a point is to solve a program."""
        return np.zeros(self.shape)

    def objective_at_zero(self) -> float:
        return math.nan  # zero is an answer like any other

    @cached_property
    def zero_scale(self) -> float:
        """The size of the objective where the named variables are zero, if that is feasible."""
        x = self.as_candidate({name: 0 * each for name, each in self.variables.items()})
        return abs(self.unchecked_value(x)) if self.violation(x) <= FEASIBILITY_TOL else 0.0

    def bracket(
        self, objective: float, bound: float, multipliers: Multipliers, x: Array | None = None
    ) -> Certificate:
        """The optimum is shown to be zero only if both the bound and the score of x are."""
        lower, upper = (objective, bound) if self.maximize else (bound, objective)
        is_zero = bound == 0 == objective
        if bound == 0 != objective and x is not None and self.value(x) == 0:
            is_zero = abs(objective) <= ZERO_TOL * self.zero_scale
        scale = self.gap_scale(objective) if math.isfinite(objective) else 1.0
        return Certificate(lower, upper, scale, multipliers, bool(is_zero))

    # The search

    @cached_property
    def _search(self) -> "Search":
        from um2l_cvx.oracle.conic.search import Search

        return Search(self.program)

    def _anchor(self) -> Point | None:
        self._keep(anchor := self._search.repairing_anchor)
        return anchor

    def _keep(self, point: Point | None) -> None:
        if point is not None and point.program is not self.program:
            A = point.program.A
            self._faces[A.indices.tobytes() + A.data.tobytes(), point.program.zeros] = point

    def solve(self, run: Run) -> None:
        from um2l_cvx.oracle.conic.search import Search

        search = Search(self.program)
        run.offer(run.request.init)
        for _ in () if run.done else search.attempts(run):
            primal, dual = search.primal.best, search.dual.best
            self._keep(primal)
            x = None if primal is None else self._spread(primal.v)
            run.offer(x, None if dual is None else _packed(dual, "y"))
            if run.done:
                break
        if math.isinf(run.objective) and search.guess is not None:
            run.x = self._spread(search.guess.v)
        if not run.done:
            run.notes.extend(_reasons(search, run.certificate, self._sign))


def _packed(point: Point, name: str) -> dict[str, Array]:
    return {name: point.v} | {f"{name}_face{k}": u for k, u in enumerate(point.faces)}


def _unpacked(program: ConicProgram, v: Array, arrays: Multipliers, name: str) -> Point:
    """v or its projection, on the faces that were packed with it, and if need be with its zeros."""
    keys = takewhile(arrays.__contains__, (f"{name}_face{k}" for k in count()))
    faces = tuple(as_floats(arrays[key], key) for key in keys)
    with np.errstate(all="ignore"):
        program = on_faces(program, faces)
        for trial in program, program.without(v == 0):
            points = (Point(each, trial, faces) for each in (v, trial.equations.project(v)))
            if (best := min(points, key=lambda point: point.score.value)).score.value < math.inf:
                break
    return best


def _reasons(search: "Search", certificate: Certificate, sign: float) -> list[str]:
    """Why the gap stayed open."""
    if search.guess is None:
        return [*search.failures, "No ray could be proved that shows there to be no optimum."]
    reasons = []
    if search.primal.best is None:
        reasons.append(
            "No point could be proved feasible, so the objective is infinite, and x is the "
            "solver's guess. The constraints have no interior, or too little, or some equalities "
            "follow from others only up to rounding. Write a constraint that is always tight as an "
            "equality, and drop those that follow from others."
        )
    if search.dual.best is None:
        reasons.append(
            "No multipliers could be proved feasible, so there is no bound. The dual has no "
            "interior, or too little: the variables can move without limit at no cost, or nearly "
            "so. A small penalty on them, or a limit, gives it one."
        )
    if reasons:
        estimate = sign * search.estimate()
        reasons.append(f"The solver's own estimate of the optimum is {estimate:.9g}.")
    elif certificate.lower <= 0 <= certificate.upper and search.is_near_zero():
        reasons.append(
            f"The optimum lies between {certificate.lower:.2g} and {certificate.upper:.2g}, but it "
            "is not shown to be zero, and no relative gap can be small there. Add a constant to "
            "the objective to say what counts as small."
        )
    return reasons
