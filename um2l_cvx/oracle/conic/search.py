"""Refine a conic solver's answers, and turn them into points that can be proved feasible.

A solver's optimum misses the constraints a little, so it is asked to leave some room inside the
cones. Where that fails, a side gets an anchor, well inside its feasible set, and the optimum is
pulled towards that just far enough. Nothing here is trusted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.errors import InfeasibleError, UnboundedError
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._run import Run
from um2l_cvx.oracle.conic.backends import (
    Answer,
    Effort,
    Size,
    affordable,
    call,
    importable,
    natural_units,
)
from um2l_cvx.problems.conic.faces import on_face
from um2l_cvx.problems.conic.program import ConicProgram, Point, cost
from um2l_cvx.problems.rounding import Ball

_FACES = 4  # the most steps of facial reduction
_PATIENCE = 60.0  # seconds of Clarabel, beyond which SCS may go first
_NEAR_ZERO = 1e-6  # of the largest term that the objective may have
#: For each attempt: the room as a share of tol, and the other changes to the solver's effort.
_ATTEMPTS: tuple[tuple[float, dict[str, Any]], ...] = (
    (3e-3, {}),
    (3e-3, {"follows": True}),
    (0.0, {"follows": True}),
    (0.0, {"largest_cost": 1e4, "equilibrate": True}),
    (0.0, {"follows": True, "largest_cost": 1.0}),
    (3e-3, {"unscaled": True, "equilibrate": True}),  # since rounding errors can pass for data
    (0.0, {"follows": True}),
)


def ladder(backend: str, tol: float) -> list[Effort]:
    """The efforts to try in turn."""
    rooms = ((share * min(tol, 1e-4), changes) for share, changes in _ATTEMPTS)
    return [Effort(backend, max(room / 30, 1e-12), room=room, **rest) for room, rest in rooms]


def within_limits(effort: Effort, run: Run) -> Effort:
    return replace(effort, deadline=run.request.deadline, max_iter=run.iterations_left(10**6))


class Refinement:
    """Solves a program again and again, each time in better units or with other settings. Its
    ``guess`` is the last optimum that a solver reported. P adds v'P v / 2 to the objective."""

    def __init__(self, program: ConicProgram, P: sparse.csr_array | None = None) -> None:
        self.program, self.P = program, sparse.csr_array((len(program.c),) * 2) if P is None else P
        self.units = self._start = natural_units(program, P)
        self.guess: Answer | None = None

    def solve(self, effort: Effort) -> Answer:
        if not effort.follows:
            self._start = np.ones(len(self.units)) if effort.unscaled else self.units
        program, units = self.program, self._start
        near = None if self.guess is None or effort.unscaled else self.guess.v
        if self.guess is not None and effort.follows:
            tangent = replace(program, c=program.c + self.P @ self.guess.v)
            units = self.units_at(tangent, self.guess.v, self.guess.y, units)
        answer = call(program, units, effort, near, self.P)
        if effort.room and answer.status in ("infeasible", "unbounded"):  # there may be no room
            answer = call(program, units, replace(effort, room=0.0), near, self.P)
        if answer.status == "solved":
            self.guess = answer
        return answer

    def estimate(self) -> float:
        assert self.guess is not None
        v = self.guess.v
        return float((self.program.c + self.P @ v / 2) @ v + self.program.offset)

    def size(self) -> float:
        """Of the optimum, or a small term of the objective if that is about zero."""
        terms = np.max((abs(self.program.c) + self.P.diagonal() * self.units) * self.units) or 1.0
        return max(abs(self.estimate()), _NEAR_ZERO * terms)

    def is_near_zero(self) -> bool:
        return self.guess is not None and abs(self.estimate()) < self.size()

    def units_at(self, program: ConicProgram, v: Array, y: Array, most: Array) -> Array:
        """A variable that is zero at the optimum gets the size that it has on the central path."""
        pressure = program.slack.sizes[: len(y)].T @ abs(y) + abs(program.c)
        size = abs(self.estimate()) or self.size()
        central = size / len(self.program.b) / np.maximum(pressure, 1e-150)
        return np.maximum(abs(v), np.clip(central, 1e-12 * most, most))


def backends_for(size: Size, solver: str = "exact") -> list[str]:
    """Those to try, in order. A certificate needs Clarabel's accuracy, unless that takes long."""
    fitting = affordable(size, importable(solver, []), "Use fewer features or fewer rows.")
    is_quick = "clarabel" in fitting and size.seconds("clarabel") < _PATIENCE
    return ["clarabel"] if is_quick else fitting


def _first_effort(program: ConicProgram) -> Effort:
    return Effort(backends_for(Size.of(program.A, program.cones.psd))[0])


def find_anchor(
    program: ConicProgram,
    effort: Effort,
    level: float = math.inf,
    *,
    below: float = math.inf,
    units: Array | None = None,
) -> Point | None:
    """A point well inside the part of the feasible set that scores up to ``level``, and that is
    proved to score less than ``below``. If that part has no interior, it lies on a face.

    With no objective, an interior-point method ends near the centre, or else its multipliers expose
    the face. SCS would end on the boundary, so it maximises the distance from that instead.
    """
    faces: tuple[Array, ...] = ()
    effort = replace(effort, accuracy=1e-10, room=0.0, max_iter=None)
    while len(faces) <= _FACES and perf_counter() < effort.deadline:
        zero, n = program.cones.zero, len(program.c)
        part = _below(program, level)
        sizes = natural_units(part) if units is None else units
        if effort.backend == "scs":
            part, sizes = _relaxed(part, sizes, least=-0.1), np.r_[sizes, 1.0]
        answer = call(part, sizes, effort)
        anchor = Point(program.equations.project(answer.v[:n]), program, faces)
        if anchor.score.value < below:
            return anchor
        if below < math.inf:  # a ray, or a point that costs nothing, is mostly zeros
            shares = abs(answer.v / sizes)[:n]
            program = program.without(shares < 1e-6 * shares.max())
            anchor = Point(program.equations.project(anchor.v), program, faces)
            if anchor.score.value < below:
                return anchor
        added = zero + np.arange(len(part.b) - len(program.b))
        u = np.delete(_exposing(part, answer), added)
        if answer.status != "solved" or not u.any() or (face := on_face(program, u)) is None:
            break
        program, faces = face.program, (*faces, u)
    return None


def _below(program: ConicProgram, level: float) -> ConicProgram:
    """The points that score up to ``level``, with no objective."""
    nothing = np.zeros(len(program.c))
    limit = (program.c, level - program.offset) if level < math.inf else (nothing, 1.0)
    return replace(_with_row(program, *limit), c=nothing)


def _with_row(program: ConicProgram, row: Array, limit: float) -> ConicProgram:
    """With row'v <= limit as the first inequality."""
    A, cones = program.A, program.cones
    A = sparse.vstack([A[: cones.zero], sparse.csr_array(row[None]), A[cones.zero :]], format="csr")
    b, cones = np.insert(program.b, cones.zero, limit), replace(cones, nonneg=cones.nonneg + 1)
    return replace(program, A=A, b=b, cones=cones)


def _relaxed(
    program: ConicProgram, units: Array, least: float, rows: IntArray | slice = slice(None)
) -> ConicProgram:
    """Minimise a new last variable, down to ``least``: the rows gain that share of their terms."""
    e = np.zeros(len(program.b))
    e[rows] = program.cones.inward(program.term_sizes(units))[rows]
    A = sparse.hstack([program.A, sparse.csr_array(-e[:, None])], format="csr")
    last = np.r_[0 * units, 1.0]
    return _with_row(replace(program, A=A, c=last), -last, -least)


def _exposing(program: ConicProgram, answer: Answer) -> Array:
    """The multipliers of the cones, without those that tend to zero."""
    y = answer.y * answer.row_sizes
    y[: program.cones.zero] = 0
    noise = 1e-4 * abs(y).max()
    u = np.where(abs(y) > noise, y, 0.0)
    for rows in program.cones.matrices():
        doubled = 2 - np.eye(len(rows))
        values, vectors = np.linalg.eigh(y[rows] / doubled)
        V = vectors[:, values > noise]
        V[(V * V).sum(axis=1) < 1e-6] = 0
        u[rows] = V @ V.T * doubled
    return u / answer.row_sizes


@dataclass(eq=False)
class Side:
    """A program or its dual, with the best anchor and the best proved point so far."""

    program: ConicProgram
    anchor: Point | None = None
    best: Point | None = None

    def offer(self, point: Point | None) -> None:
        least = self.best.score.value if self.best else math.inf
        if point is not None and point.score.value < least:
            self.best = point

    def takes(self, v: Array) -> bool:
        """Offer v, moved onto the equations, and say whether it is feasible."""
        self.offer(point := Point(self.program.equations.project(v), self.program))
        return point.score.value < math.inf

    def pull(self, v: Array, effort: Effort, level: float, units: Array | None = None) -> None:
        """Offer a feasible point near v. Given ``units``, a new anchor is sought in them."""
        old = self.anchor
        if old is None or units is not None:
            self.anchor = find_anchor(self.program, effort, level, units=units) or old
        for anchor in filter(None, dict.fromkeys([old, self.anchor])):
            self.offer(anchor.pull(v))


class Search(Refinement):
    """Ever better points of a program and of its dual."""

    def __init__(self, program: ConicProgram) -> None:
        super().__init__(program)
        self.primal, self.dual = Side(program), Side(program.dual)
        self.failures: list[str] = []

    def attempts(self, run: Run) -> Iterator[None]:
        """Yields whenever a side may have a better point."""
        if not self.program.c.any():
            self.dual.offer(Point(0 * self.program.b, self.program.dual))
        for backend in backends_for(Size.of(self.program.A, self.program.cones.psd), run.solver):
            run.solver, efforts = backend, ladder(backend, run.request.tol)
            for number, effort in enumerate(efforts):
                now = within_limits(effort, run)
                yield from self._attempt(run, now, fresh_anchors=number > 2)
                if number in (0, len(efforts) - 1):
                    self._try_rays(now)
                    for side in (self.primal, self.dual) if self.is_near_zero() else ():
                        side.offer(find_anchor(side.program, now, 0.0, below=math.ulp(0)))
                    yield

    def _attempt(self, run: Run, effort: Effort, fresh_anchors: bool) -> Iterator[None]:
        is_retry, answer = self.guess is not None, self.solve(effort)
        run.n_iter += answer.n_iter
        if answer.status != "solved":
            self.failures.append(f"{effort.backend} returned no point: {answer.status}.")
            return
        sides = (self.primal, answer.v, answer.y), (self.dual, answer.y, answer.v)
        missed = [(side, v, y) for side, v, y in sides if not side.takes(v)]
        is_rough = answer.n_iter == effort.max_iter  # the last answer, perhaps far from optimal
        if missed and not is_rough:
            yield
        for side, v, y in missed:
            program, own = side.program, None
            if side.anchor is not None and side.anchor.faces:  # a solver is more accurate there
                on_face = Refinement(side.anchor.program)
                for follows in False, True:
                    found = on_face.solve(replace(effort, follows=follows))
                    side.offer(side.anchor.pull(v := found.v))
            if fresh_anchors or (is_retry and side.anchor is None):
                own = self.units_at(program, v, y, natural_units(program))
            level = float(program.c @ v) + program.offset + self.size() / 2
            side.pull(v, effort, math.inf if is_rough else level, own)
        yield

    def _try_rays(self, effort: Effort) -> None:
        if self.primal.best is None:
            if find_anchor(self.program.dual.rays, effort, -1.0, below=0.0):
                raise InfeasibleError(
                    "The program is infeasible. A weighted sum of its constraints is a "
                    "contradiction, which was checked with rounding allowed for."
                )
            self.primal.anchor = find_anchor(self.program, effort)
            self.primal.offer(self.primal.anchor)
        is_open = self.primal.best is not None and self.dual.best is None
        if is_open and find_anchor(self.program.rays, effort, -1.0, below=0.0):
            raise UnboundedError(
                "The program is unbounded. It has a feasible point, and a direction in which the "
                "objective improves without limit. Both were checked, with rounding allowed for."
            )

    @cached_property
    def repairing_anchor(self) -> Point | None:
        """An anchor for other solvers' answers, which mostly miss a PSD cone. So it lies halfway
        from the centre to the point that is deepest in those cones."""
        effort, level = _first_effort(self.program), math.inf
        if self.solve(effort).status == "solved":
            level = self.estimate() + self.size() / 2
        trials = (level, self.units), (level, self.units**0), (math.inf, self.units)
        centres = (find_anchor(self.program, effort, top, units=units) for top, units in trials)
        centre = next(filter(None, centres), None)
        if centre is None or not centre.program.cones.psd:
            return centre
        part = _below(centre.program, level)
        rows = np.concatenate([*map(np.diag, part.cones.matrices())])
        deepest = call(_relaxed(part, self.units, -1.0, rows), np.r_[self.units, 1.0], effort)
        halfway = (centre.v + deepest.v[:-1]) / 2
        between = replace(centre, v=centre.program.equations.project(halfway))
        return between if between.score.value < math.inf else centre


def _rest(program: ConicProgram, v: Array, free: BoolArray) -> tuple[ConicProgram, Ball]:
    """The program in the free variables with the others as in v, and its b before rounding."""
    rows = program.cones.touching(np.diff(program.A[:, free].indptr) > 0)
    b = program.slack(Ball(np.where(free, 0.0, v)))[rows]
    A, cones = program.A[rows][:, free], program.cones.only(rows)
    return ConicProgram(A, b.mid, program.c[free], 0.0, cones), b


def _solve_rest(rest: ConicProgram, units: Array) -> tuple[Answer, ConicProgram]:
    """If the fixed variables leave no feasible point, the cones are widened until there is one.

    The ``units`` are the whole program's, since fixed values near zero can mislead the rest's own.
    """
    effort, solver = replace(_first_effort(rest), accuracy=1e-11), Refinement(rest)
    for own in solver.units, units, units**0:
        solver.units = own
        for follows in False, True:
            if (answer := solver.solve(replace(effort, follows=follows))).status != "solved":
                break
            if rest.shortfall(answer.v, abs(answer.v) + own) <= 1e-8:
                return answer, rest
    widest = call(_relaxed(rest, units, least=0.0), np.r_[units, 1.0], effort).v
    e = rest.cones.inward(rest.term_sizes(units))
    rest = replace(rest, b=rest.b + (1.1 * widest[-1] + 1e-11) * e)
    answer = call(rest, units, effort)
    return answer if answer.status == "solved" else replace(answer, v=widest[:-1]), rest


def completed(program: ConicProgram, units: Array, v: Array, free: BoolArray) -> Array:
    """v, with the free variables at their best."""
    v = np.where(free, 0.0, v)
    if free.any() and (rest := _rest(program, v, free)[0]).b.size:
        v[free] = _solve_rest(rest, units[free])[0].v
        sparser = v.copy()  # a loss that is zero should score exactly that
        sparser[free] *= abs(v[free]) > 1e-8 * natural_units(rest)
        if program.enclose(sparser) is not None:
            return sparser
    return v


def least_completion(program: ConicProgram, units: Array, v: Array, free: BoolArray) -> float:
    """A lower bound on the objective at v, whatever the free variables are."""
    value = cost(np.where(free, 0.0, program.c), Ball(v)) + program.offset
    if program.c[free].any():
        rest, b = _rest(program, v, free)
        if not rest.b.size:
            return -math.inf
        answer, rest = _solve_rest(rest, units[free])
        dual, size = Side(rest.dual), float(abs(rest.b) @ abs(answer.y))
        if not dual.takes(answer.y):
            dual.pull(answer.y, _first_effort(rest), float(rest.b @ answer.y) + (size or 1.0))
        if dual.best is None or (y := dual.best.program.enclose(dual.best.v)) is None:
            return -math.inf
        value = value - (b * y).sum()
    return float(value.low)
