"""Hand a conic program in arrays to Clarabel or SCS, in units that suit them."""

import math
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from um2l_cvx._base.errors import TooLargeError
from um2l_cvx._base.types import Array
from um2l_cvx.oracle._child import call_in_child
from um2l_cvx.oracle._size import BACKENDS, Size, affordable
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.program import ConicProgram

_CHILD_SECONDS = 3.0  # a longer solve runs in a child process, which a deadline or Ctrl-C can end
_PATIENCE = 60.0  # seconds of Clarabel, beyond which SCS may go first
_PASSES = 4  # of the least squares that finds units
_LAG = 3.0  # an entry whose logarithm lies this far below zero keeps half of its weight
_LARGEST_TURNED = 64  # side of a PSD cone; turning it makes its rows dense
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


@dataclass(frozen=True, eq=False)
class Answer:
    """What a solver says. Only if it is "solved" are ``v`` and ``y`` of any use."""

    status: str  # "solved", "infeasible", "unbounded", or what went wrong
    v: Array
    y: Array
    row_sizes: Array  # in which the solver saw the rows
    n_iter: int = 0


def backends_for(size: Size, wanted: tuple[str, ...] = BACKENDS) -> list[str]:
    """Those to try, in order. A certificate needs Clarabel's accuracy, unless that takes long."""
    try:
        fitting = affordable(size, wanted)
    except TooLargeError as error:
        cause = str(error).partition(" Use ")[0]
        raise TooLargeError(f"{cause} Use fewer features or fewer rows.") from None
    is_quick = "clarabel" in fitting and size.seconds("clarabel") < _PATIENCE
    return ["clarabel"] if is_quick else fitting


def size_of(program: ConicProgram) -> Size:
    return Size(program.cones.psd, program.A.nnz)


def natural_units(program: ConicProgram) -> Array:
    """A guess at each variable's size, which follows any change in the units of rows or columns.

    The logarithms of the scaled entries of [A b; c' 0] are brought near zero by least squares, as
    Curtis and Reid do. Entries that stay far below the others then lose their weight.
    """
    entries = sparse.block_array([[program.A, program.b[:, None]], [program.c[None], None]]).tocoo()
    entries.eliminate_zeros()
    (m, n), row, column, logs = entries.shape, entries.row, entries.col, np.log(abs(entries.data))
    (tails, cone), counts = program.cones.tails, np.ones(m)
    counts[tails] = np.bincount(cone)[cone]
    logs += np.log(counts[row]) / 2  # it is the norm of the rows w that p and q must match
    ties = sparse.block_diag([_ties(program.cones), sparse.eye_array(n + 1)], format="csr")
    weights, scales = np.ones(len(logs)), np.zeros(m + n)  # of the rows, and then of the columns
    for _ in range(_PASSES):
        W = sparse.csr_array((weights, (row, m + column)), (m + n, m + n))
        totals = np.r_[np.bincount(row, weights, m), np.bincount(column, weights, n)] + 1e-9
        pulls = np.r_[np.bincount(row, weights * logs, m), -np.bincount(column, weights * logs, n)]
        normal = ties.T @ (sparse.diags_array(totals) - W - W.T) @ ties
        jacobi = sparse.diags_array(1 / np.maximum(normal.diagonal(), 1e-9))
        scales = cg(normal, ties.T @ pulls, scales, rtol=0, atol=0.01, maxiter=100, M=jacobi)[0]
        tied = ties @ scales
        lag = tied[row] - tied[m + column] - logs
        weights = 1 / (1 + (lag.clip(0) / _LAG) ** 4)
        if weights.mean() > 0.8 and lag.min() > -3 * _LAG:
            break
    return np.exp(np.clip(scales[m:-1] - scales[-1], -100, 100))


def _ties(cones: Cones) -> sparse.csr_array:
    """From any logarithms of the rows' sizes to ones by which the cones keep their shape."""
    (p, a), (tails, cone), u = cones.heads, cones.tails, cones.starts["exp"]
    m = len(cones.owners)
    first, second, share = np.arange(m), np.arange(m), np.full(m, 0.5)
    first[tails], second[tails], share[tails] = p[cone], p[cone] + 1, a[cone]
    first[u] = second[u] = first[u + 2] = second[u + 2] = u + 1
    for rows in cones.matrices():
        first[rows], second[rows] = rows.diagonal()[:, None], rows.diagonal()
    places = np.tile(np.arange(m), 2), np.r_[first, second]
    return sparse.csr_array((np.r_[share, 1 - share], places), (m, m))


def _row_sizes(program: ConicProgram, units: Array) -> Array:
    """The mean size of each row's terms, as nearly as the cones allow."""
    sizes = program.term_sizes(units) / (np.diff(program.A.indptr) + (program.b != 0)).clip(1)
    return np.exp(_ties(program.cones) @ np.log(np.where(sizes > 0, sizes, 1.0)))


def _conventions(cones: Cones) -> sparse.csr_array:
    """The map from our cones to the solvers'."""
    (p, a), t, m = cones.heads, cones.starts["soc"], len(cones.owners)
    factors, signs = np.ones(m), np.ones(m)
    if cones.is_dual:
        factors[p], factors[p + 1] = 1 / a, 1 / (1 - a)
    for rows in cones.matrices():
        factors[rows] = np.sqrt(2 - np.eye(len(rows)))
    signs[t], signs[t + 1] = 0.5, -0.5  # (p, q) becomes ((p + q) / 2, (p - q) / 2)
    halves = sparse.csr_array((np.full(len(t), 0.5), (t, t + 1)), (m, m))
    return sparse.csr_array((sparse.diags_array(signs) + halves + halves.T) * factors)


def _eigenbases(cones: Cones, s: Array) -> sparse.csr_array:
    """The map that turns each PSD cone to the eigenvectors of its part of s.

    Near the optimum, Clarabel's Hessian of such a cone has a condition of 1e16 or more. Cholesky's
    method survives that only if the matrix is nearly diagonal, so unturned it stalls near 1e-6.
    """
    blocks, at = [], 0
    for rows in (rows for rows in cones.matrices() if len(rows) <= _LARGEST_TURNED):
        V, (i, j) = np.linalg.eigh(s[rows])[1].T, np.tril_indices(len(rows))
        turn = (V[i][:, i] * V[j][:, j] + V[i][:, j] * V[j][:, i]) / (1 + (i == j))
        blocks += [sparse.eye_array(rows[0, 0] - at), turn]
        at = rows[-1, -1] + 1
    return sparse.block_diag([*blocks, sparse.eye_array(len(s) - at)], format="csr")


def call(program: ConicProgram, units: Array, effort: Effort, near: Array | None = None) -> Answer:
    """Solve the program, with each variable in multiples of its unit, and perhaps near a point."""
    units = units.copy()
    units[list(program.zeros)] = 0
    sizes, cost = _row_sizes(program, units), program.c * units
    R, scale = _conventions(program.cones), abs(cost).max() / effort.largest_cost or 1.0
    if near is not None and effort.backend == "clarabel":
        R = R @ _eigenbases(program.cones, (program.b - program.A @ near) / sizes)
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
    job = (
        A,
        R @ program.b - effort.room * e,
        c + dual_room * pull,
        program.cones,
        effort,
        seconds,
    )
    backend = _clarabel if effort.backend == "clarabel" else _scs
    try:
        if size_of(program).seconds(effort.backend) < _CHILD_SECONDS:
            status, v, y, n_iter = backend(job)
        else:
            status, v, y, n_iter = call_in_child(backend, job, timeout=1.05 * seconds + 0.5)
    except (TimeoutError, ChildProcessError) as error:
        return Answer(str(error), 0 * units, 0 * sizes, sizes)
    v, y = (np.where(abs(each) < 1e100, each, 0.0) for each in (v, y))  # and not NaN
    if status == "solved" and c.any():
        # Clarabel starts from e, so most of what y misses is a mix of A'e and c, like the room.
        along, share = np.linalg.lstsq(np.c_[pull, c], -c - A.T @ y)[0]
        if abs(share) < 1e-4:
            v, y = v / (1 + share), (y + along * e) / (1 + share)
    return Answer(status, units * v, scale * (R.T @ y), sizes, max(n_iter, 1))


_Job = tuple[sparse.csc_array, Array, Array, Cones, Effort, float]


def _clarabel(job: _Job) -> tuple[str, Array, Array, int]:
    import clarabel

    A, b, c, cones, effort, seconds = job
    listed = [clarabel.ZeroConeT(cones.zero), clarabel.NonnegativeConeT(cones.nonneg)]
    listed += map(clarabel.SecondOrderConeT, cones.soc)
    listed += map(clarabel.PSDTriangleConeT, cones.psd)
    listed += [clarabel.ExponentialConeT()] * cones.exp + [*map(clarabel.PowerConeT, cones.power)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.chordal_decomposition_enable = False, False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.accuracy
    settings.max_iter, settings.time_limit = min(effort.max_iter or 200, 200), seconds
    if max(cones.psd, default=0) <= 16:  # the default pays on large cones
        settings.direct_solve_method = "qdldl"
    settings.equilibrate_enable = effort.equilibrate
    if c.any() and (cones.exp or cones.power):  # longer steps stall before the last digits
        settings.max_step_fraction = 0.9
    try:
        quadratic = sparse.csc_array((len(c), len(c)))
        found = clarabel.DefaultSolver(quadratic, c, A, b, listed, settings).solve()
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Clarabel's, which cannot be imported
            raise
        return f"it failed with {error}", 0 * c, 0 * b, 0
    verdicts = {"PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}
    status = verdicts.get(str(found.status).removeprefix("Almost"), "solved")
    return status, np.array(found.x), np.array(found.z), found.iterations


def _scs(job: _Job) -> tuple[str, Array, Array, int]:
    import scs

    A, b, c, cones, effort, seconds = job
    listed: dict[str, Any] = {"z": cones.zero, "l": cones.nonneg, "ep": cones.exp}
    listed |= {"q": list(cones.soc), "s": list(cones.psd), "p": list(cones.power)}
    options: dict[str, Any] = {"eps_abs": effort.accuracy, "eps_rel": effort.accuracy}
    options |= {"max_iters": min(effort.max_iter or 20_000, 20_000), "verbose": False}
    options |= {} if math.isinf(seconds) else {"time_limit_secs": seconds}
    found = scs.solve({"A": A, "b": b, "c": c}, listed, **options)
    if found["info"]["status_val"] == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    verdicts = {-1: "unbounded", -6: "unbounded", -2: "infeasible", -7: "infeasible"}
    status = verdicts.get(found["info"]["status_val"], "solved")
    return status, found["x"], found["y"], found["info"]["iter"]
