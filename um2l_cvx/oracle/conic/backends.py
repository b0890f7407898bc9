"""Hand a conic program in arrays to Clarabel or SCS, in units that suit them."""

import math
from dataclasses import dataclass
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array
from um2l_cvx.oracle.conic.child import call_in_child
from um2l_cvx.oracle.conic.scaling import eigenbases, row_sizes
from um2l_cvx.oracle.conic.size import BACKENDS, Size
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.program import ConicProgram

_CHILD_SECONDS = 3.0  # a longer solve runs in a child process, which a deadline or Ctrl-C can end
_EXP_CENTRE = -1.051383945, 0.556409619, 1.258967885  # of the exponential cone and of its dual
_SCS_INTERRUPTED = -5  # SCS catches Ctrl-C itself, and reports it as this status


@dataclass(frozen=True)
class Effort:
    backend: str = "clarabel"
    accuracy: float = 1e-10
    deadline: float = math.inf  # on the clock of perf_counter
    max_iter: int | None = None
    largest_cost: float = 300.0  # as the solver sees it; the larger, the better its multipliers
    room: float = 0.0  # asked for inside the cones of both sides, as a share of a typical entry
    equilibrate: bool = False  # whether the solver may rescale the program again
    hasty: bool = False  # whether it regularises more and refines less, which saves a third
    follows: bool = False  # whether the units follow the last answer
    unscaled: bool = False  # whether they are given up, for those of the program as it stands


@dataclass(frozen=True, eq=False)
class Answer:
    """What a solver says. Only if it is "solved" are ``v`` and ``y`` of any use."""

    status: str  # "solved", "infeasible", "unbounded", or what went wrong
    v: Array
    y: Array
    row_sizes: Array  # in which the solver saw the rows
    n_iter: int = 0


def importable(solver: str, notes: list[str]) -> tuple[str, ...]:
    """The back ends that a solver's name allows. One that is missing gets a note."""
    wanted, failures = (solver,) if solver in BACKENDS else BACKENDS, {}
    for backend in wanted:
        try:
            import_module(backend)
        except ImportError as error:
            remedy = f"Run: pip install --upgrade {backend}"
            failures[backend] = f"{backend} cannot be imported ({error}). {remedy}"
    if len(failures) == len(wanted):
        raise ImportError("\n".join(failures.values()))
    notes.extend(failures.values())
    return tuple(backend for backend in wanted if backend not in failures)


def _conventions(cones: Cones, sizes: Array) -> sparse.csr_array:
    """The map from our cones, with their rows divided by these sizes, to the solvers'."""
    (p, a), t, m = cones.heads, cones.starts["soc"], len(cones.owners)
    factors, signs = np.ones(m), np.ones(m)
    if cones.is_dual:
        factors[p], factors[p + 1] = 1 / a, 1 / (1 - a)
    for rows in cones.matrices():
        factors[rows] = np.sqrt(2 - np.eye(len(rows)))
    signs[t], signs[t + 1] = 0.5, -0.5  # (p, q) becomes ((p + q) / 2, (p - q) / 2)
    halves = sparse.csr_array((np.full(len(t), 0.5), (t, t + 1)), (m, m))
    u = cones.starts["exp"]  # u makes up for a w that is in other units than v
    shears = sparse.csr_array((np.log(sizes[u + 1] / sizes[u + 2]), (u, u + 1)), (m, m))
    return sparse.csr_array((sparse.diags_array(signs) + halves + halves.T + shears) * factors)


def call(
    program: ConicProgram,
    units: Array,
    effort: Effort,
    near: Array | None = None,
    P: sparse.csr_array | None = None,
) -> Answer:
    """Solve the program, with each variable in multiples of its unit, and perhaps near a point."""
    units = units.copy()
    units[list(program.zeros)] = 0
    sizes, cost = row_sizes(program, units), program.c * units
    P = sparse.csr_array((len(units),) * 2) if P is None else P * units * units[:, None]
    R, scale = (
        _conventions(program.cones, sizes),
        max(abs(cost).max(), P.max()) / effort.largest_cost or 1.0,
    )
    if near is not None and effort.backend == "clarabel":
        R = R @ eigenbases(program.cones, (program.b - program.A @ near) / sizes)
    R = sparse.csr_array(R / sizes)
    if effort.backend == "scs":  # which lists a triangle column by column
        order = np.arange(len(sizes))
        for rows in program.cones.matrices():
            order[np.unique(rows)] = rows[np.triu_indices(len(rows))]
        R = R[order]
    seconds = max(effort.deadline - perf_counter(), 1e-3)
    A, c = sparse.csc_array(R @ program.A * units), cost / scale
    e = R @ program.cones.inward(sizes)  # which lies inside the dual cone too
    u = program.cones.starts["exp"]
    e[u], e[u + 1], e[u + 2] = _EXP_CENTRE
    dual_room, pull = effort.room * abs(c).mean(), A.T @ e
    b, cones = R @ program.b - effort.room * e, program.cones
    job = (
        sparse.csc_array(sparse.triu(P) / scale),
        A,
        b,
        c + dual_room * pull,
        cones,
        effort,
        seconds,
    )
    backend = _clarabel if effort.backend == "clarabel" else _scs
    try:
        if Size.of(program.A, program.cones.psd).seconds(effort.backend) < _CHILD_SECONDS:
            status, v, y, n_iter = backend(job)
        else:
            status, v, y, n_iter = call_in_child(backend, job, timeout=1.05 * seconds + 0.5)
    except (TimeoutError, ChildProcessError) as error:
        return Answer(str(error), 0 * units, 0 * sizes, sizes)
    if not abs(np.r_[v, y]).max() < 1e100:  # or NaN
        status = "it met numerical trouble" if status == "solved" else status
        return Answer(status, 0 * units, 0 * sizes, sizes, n_iter)
    if status == "solved" and c.any() and not P.nnz:
        # Clarabel starts from e, so most of what y misses is a mix of A'e and c, like the room.
        along, share = np.linalg.lstsq(np.c_[pull, c], -c - A.T @ y)[0]
        if abs(share) < 1e-4:
            v, y = v / (1 + share), (y + along * e) / (1 + share)
    return Answer(status, units * v, scale * (R.T @ y), sizes, max(n_iter, 1))


_Job = tuple[sparse.csc_array, sparse.csc_array, Array, Array, Cones, Effort, float]


def _clarabel(job: _Job) -> tuple[str, Array, Array, int]:
    import clarabel

    P, A, b, c, cones, effort, seconds = job
    listed = [clarabel.ZeroConeT(cones.zero), clarabel.NonnegativeConeT(cones.nonneg)]
    listed += map(clarabel.SecondOrderConeT, cones.soc)
    listed += map(clarabel.PSDTriangleConeT, cones.psd)
    listed += [clarabel.ExponentialConeT()] * cones.exp + [*map(clarabel.PowerConeT, cones.power)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.chordal_decomposition_enable = False, False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.accuracy
    settings.max_iter, settings.time_limit = min(effort.max_iter or 200, 200), seconds
    if max(cones.psd, default=0) <= 16 and Size.of(A).dense <= 150:  # the default pays on more
        settings.direct_solve_method = "qdldl"
    settings.equilibrate_enable = effort.equilibrate
    settings.iterative_refinement_enable = not effort.hasty
    if c.any() and (cones.exp or cones.power):  # longer steps stall before the last digits
        settings.max_step_fraction = 0.9
    elif effort.hasty:
        settings.max_step_fraction = 0.95
    for settings.static_regularization_constant in (1e-6,) if effort.hasty else (1e-8, 1e-6):
        try:
            found = clarabel.DefaultSolver(P, c, A, b, listed, settings).solve()
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Clarabel's, which cannot be imported
                raise
            return f"it failed with {error}", 0 * c, 0 * b, 0
        status = str(found.status).removeprefix("Almost")
        if found.iterations > 4 or status not in ("NumericalError", "InsufficientProgress"):
            verdict = {"PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}.get(status)
            return verdict or "solved", np.array(found.x), np.array(found.z), found.iterations
    return "it met numerical trouble", 0 * c, 0 * b, 0


def _scs(job: _Job) -> tuple[str, Array, Array, int]:
    import scs

    P, A, b, c, cones, effort, seconds = job
    listed: dict[str, Any] = {"z": cones.zero, "l": cones.nonneg, "ep": cones.exp}
    listed |= {"q": list(cones.soc), "s": list(cones.psd), "p": list(cones.power)}
    options: dict[str, Any] = {"eps_abs": effort.accuracy, "eps_rel": effort.accuracy}
    options |= {"max_iters": min(effort.max_iter or 20_000, 20_000), "verbose": False}
    options |= {} if math.isinf(seconds) else {"time_limit_secs": seconds}
    found = scs.solve({"P": P, "A": A, "b": b, "c": c}, listed, **options)
    if found["info"]["status_val"] == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    verdicts = {-1: "unbounded", -6: "unbounded", -2: "infeasible", -7: "infeasible"}
    status = verdicts.get(found["info"]["status_val"], "solved")
    return status, found["x"], found["y"], found["info"]["iter"]
