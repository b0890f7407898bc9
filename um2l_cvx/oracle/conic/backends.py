"""Clarabel and SCS: which can take a conic program, in what units, and how it is handed over."""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from scipy import sparse
from scipy.sparse.linalg import cg

from um2l_cvx._base.errors import TooLargeError
from um2l_cvx._base.memory import address_space_left, total_memory
from um2l_cvx._base.processes import die_with_parent
from um2l_cvx._base.types import Array
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.program import ConicProgram

BACKENDS = ("clarabel", "scs")
_LONG = 32  # entries that make a row or a column dense
USE_FAST = "Use the fast solver (solver='fast'), whose answers are certified too."
_IDLE_SECONDS = 60  # after which an unused child ends
_CHILD_SECONDS = 3.0  # a longer solve runs in a child process, which a deadline or Ctrl-C can end
_EXP_CENTRE = -1.051383945, 0.556409619, 1.258967885  # of the exponential cone and of its dual
_SCS_INTERRUPTED = -5  # SCS catches Ctrl-C itself, and reports it as this status
_PASSES = 4  # of the least squares that finds units
_LAG = 3.0  # an entry whose logarithm lies this far below zero keeps half of its weight
_LARGEST_TURNED = 64  # side of a PSD cone; turning it makes its rows dense

#: Each thread's idle pool, by process id: a fork inherits the pool, but not its threads.
_idle = threading.local()


@dataclass(frozen=True)
class Size:
    """A program's cost, estimated before building it: Clarabel aborts when memory runs out."""

    cones: tuple[int, ...]  # the side of each PSD cone
    nonzeros: int  # in the constraint matrix
    dense: int = 0  # variables that dense rows couple, so that they fill the KKT factor

    @classmethod
    def of(cls, A: sparse.csr_array | sparse.csc_array, cones: tuple[int, ...] = ()) -> "Size":
        lengths = np.diff(A.indptr), np.bincount(A.indices)
        return cls(cones, A.nnz, min(int(np.sum(each >= _LONG)) for each in lengths))

    def _entries(self, power: int) -> float:
        """The sum over the cones of this power of the number of entries."""
        return sum(float(side * (side + 1) // 2) ** power for side in self.cones)

    def memory(self, backend: str) -> float:
        """Peak bytes. Clarabel holds a dense Hessian for each cone; SCS does not."""
        shared = 200.0 * self.nonzeros + 12.0 * self.dense**2 + 2e3 * self._entries(1)
        return shared + (64 * self._entries(2) if backend == "clarabel" else 0)

    def seconds(self, backend: str) -> float:
        """A rough time, good enough to rank the back ends and to spot a long solve."""
        if backend == "clarabel":
            return 4e-10 * self._entries(3) + self.nonzeros * (3e-6 + 4e-9 * self.dense)
        return 0.3 + 1e-5 * self.nonzeros + 1e-6 * sum(side**3 for side in self.cones)


def memory_limit() -> float:
    """Half of this machine's memory, or of its container's, and no more than ``ulimit`` allows."""
    return min(total_memory() / 2, address_space_left())


def affordable(
    size: Size, backends: tuple[str, ...] = BACKENDS, remedy: str = USE_FAST
) -> list[str]:
    """The back ends that fit in memory, quickest first; an error if there is none."""
    fitting = [backend for backend in backends if size.memory(backend) <= memory_limit()]
    if not fitting:
        needed = min(size.memory(backend) for backend in backends)
        raise TooLargeError(
            f"The conic program is too large for memory: it needs an estimated "
            f"{needed / 1e9:,.1f} GB, and the limit is {memory_limit() / 1e9:.1f} GB. " + remedy
        )
    return sorted(fitting, key=size.seconds)


def call_in_child(function: Callable[[Any], Any], argument: Any, *, timeout: float) -> Any:
    """``function(argument)`` in a reusable process, for native code that overruns its time limit
    and ignores Ctrl-C. The child is killed on a timeout, an error or an interrupt."""
    if multiprocessing.current_process().daemon:  # may have no children of its own
        return function(argument)
    pools, pid = vars(_idle).setdefault("pools", {}), os.getpid()
    pool = pools.pop(pid, None) or ProcessPoolExecutor(
        max_workers=1, timeout=_IDLE_SECONDS, initializer=die_with_parent, initargs=(pid,)
    )
    try:
        result = pool.submit(function, argument).result(None if math.isinf(timeout) else timeout)
    except BaseException as error:
        pool.shutdown(wait=True, kill_workers=True)
        if isinstance(error, TimeoutError):
            raise TimeoutError("it was stopped at the time limit") from None
        if isinstance(error, BrokenProcessPool):
            raise ChildProcessError("its process died, probably for lack of memory") from None
        raise
    if multiprocessing.parent_process() is None:
        pools[pid] = pool
    else:  # a worker cannot end before its children do
        pool.shutdown(wait=True, kill_workers=True)
    return result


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


# The one scaling of every model. A solver scales rows and columns by their coefficients alone. It
# cannot know how large a variable will be, and it cannot scale the parts of one cone apart.


def natural_units(program: ConicProgram, P: sparse.csr_array | None = None) -> Array:
    """A power of two near each variable's size, which follows the units of rows and columns.

    The logarithms of the scaled entries of [A b; c' 0] are brought near zero by least squares, as
    Curtis and Reid do. Entries that stay far below the others then lose their weight, and those far
    above gain some: a term can be negligible, but none can dwarf its row.
    For a quadratic cost v'P v / 2, the roots of P's diagonal are one more row.
    """
    costs = np.array([program.c, 0 * program.c if P is None else np.sqrt(P.diagonal())])
    entries = sparse.block_array([[program.A, program.b[:, None]], [costs, None]]).tocoo()
    entries.eliminate_zeros()
    (m, n), row, column, logs = entries.shape, entries.row, entries.col, np.log(abs(entries.data))
    (tails, cone), counts = program.cones.tails, np.ones(m)
    counts[tails] = np.bincount(cone)[cone]
    logs += np.log(counts[row]) / 2  # it is the norm of the rows w that p and q must match
    # A root's term is the geometric mean of a cost's and the constant's.
    squared = sparse.csr_array(([0.5, -1, 0.5], ([1, 1, 1], [0, 1, n + 1])), (n + 2, n + 2))
    ties = sparse.block_diag([_ties(program.cones), sparse.eye_array(n + 2) + squared], "csr")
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
        weights = (1 + (lag.clip(None, 0) / _LAG) ** 2) / (1 + (lag.clip(0) / _LAG) ** 4)
        if weights.clip(0, 1).mean() > 0.8 and lag.min() > -3 * _LAG:
            break
    return 2 ** np.rint(np.clip(scales[m:-1] - scales[-1], -100, 100) / np.log(2))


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


def row_sizes(program: ConicProgram, units: Array) -> Array:
    """The mean size of each row's terms, as nearly as powers of two and the cones allow."""
    sizes = program.term_sizes(units) / (np.diff(program.A.indptr) + (program.b != 0)).clip(1)
    logs, w = np.rint(np.log2(np.where(sizes > 0, sizes, 1.0))), program.cones.starts["exp"] + 2
    tied = _ties(program.cones) @ logs
    tied[w] = logs[w]  # which a shear of the cone allows
    return np.exp2(tied)


def eigenbases(cones: Cones, s: Array) -> sparse.csr_array:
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
    R = _conventions(program.cones, sizes)
    scale = max(abs(cost).max(), P.max()) / effort.largest_cost or 1.0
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
    b, upper = R @ program.b - effort.room * e, sparse.csc_array(sparse.triu(P) / scale)
    job = upper, A, b, c + dual_room * pull, program.cones, effort, seconds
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
