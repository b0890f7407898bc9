"""Transductive MKL along a central path, or by cutting planes."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.svm.terms import kernel_products
from um2l_cvx._numerics.threads import product_seconds
from um2l_cvx._run import Run
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem
from um2l_cvx.solvers.progress import rounds_with_progress
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.transductive_path import Frame, Path, frame_of

# None of these can affect validity.
#: A point is offered when the path's own gap is within tol, or has shrunk by this factor.
_REPORT = 1e-2
#: Rounding has won after this many offers within tol that each left this much of the gap.
_PATIENCE, _PROGRESS = 4, 0.9
#: The planes for which the gap may stand still, for each coordinate.
_IDLE_PLANES = 10
#: A step with weights of any sign costs so many matrix products, and so many more for each kernel.
_PRODUCTS, _PRODUCTS_EACH = 25, 3
_OVERRUN = 1.0  # seconds by which a step may pass max_time
#: The most planes that one point adds to the cone's.
_EIGENVECTORS = 4
#: No feasible coordinate is beyond 1.
_BOX = 2.0
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def _begin(problem: TransductiveMKLProblem, run: Run) -> None:
    """Score the start, and bring the deadline forward so that no step begins too late."""
    if not problem.nonnegative and run.request.deadline < math.inf:
        m, n, _ = problem.kernels.shape
        step = (_PRODUCTS + _PRODUCTS_EACH * m) * product_seconds(n)
        if step > _OVERRUN:
            run.request = replace(run.request, deadline=run.request.deadline + _OVERRUN - step)
            run.notes.append(
                f"A step takes about {step:,.0f} s, so none begins in that last part of max_time. "
                "Steps are far quicker with nonnegative=True."
            )
    run.offer(run.x)


@solve_fast.register
def _follow_path(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if run.done:
        return
    frame, tol = frame_of(problem), run.request.tol
    first = run.objective if run.request.init is None else problem.value(problem.start())
    reported, idle = 1.0, 0
    with suppress(np.linalg.LinAlgError):
        path = Path(frame, problem.svm_loss.y, problem.C, problem.ridge, first)
        for _ in () if run.done else path.steps():
            run.n_iter += 1
            gap = path.width / float(np.abs(path.beta).sum() / 2)
            if run.done or gap <= max(tol, _REPORT * reported):
                before, reported = run.gap, gap
                _offer(frame, path, run)
                idle = idle + 1 if gap <= tol and run.gap > _PROGRESS * before else 0
            if run.done or idle == _PATIENCE:
                return
    if not run.done:
        _cut(problem, frame, run)


def _offer(frame: Frame, path: Path, run: Run) -> None:
    """Weights that only the barrier keeps above zero are left out, if that certifies too."""
    multipliers = path.multipliers()
    if frame.pencil is None:
        used = path.v**2 * np.abs(path.beta).sum() > path.cone.products
        if used.any() and not used.all():
            run.offer(frame.weights @ (path.v * used), multipliers)
            if run.done:
                return
    run.offer(frame.weights @ path.v, multipliers)


@solve_first_order.register
def _first_order(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if not run.done:
        _cut(problem, frame_of(problem), run)


def _cut(problem: TransductiveMKLProblem, frame: Frame, run: Run) -> None:
    """Every other trial is only half way from the best point, which damps the method's swings."""
    planes = Planes(frame, problem.labelled, problem.ridge)
    beta = problem.fit(run.x, None).beta
    for _ in rounds_with_progress(run, _IDLE_PLANES * (len(frame.start) + 2)):
        run.n_iter += 1
        planes.add_floor(beta)
        if (found := planes.lowest(run.objective)) is None:
            return
        w = frame.weights @ planes.enter(found[0])
        w = problem.make_feasible((w + run.x) / 2 if run.n_iter % 2 else w)
        machine = problem.fit(w, beta)
        beta = machine.beta
        run.offer(w, found[1], objective=machine.upper)


class Planes:
    """A plane is a row (a, b). The objective is at least b - a.v; the cone needs b + a.v >= 0."""

    def __init__(self, frame: Frame, rows: IntArray, ridge: float) -> None:
        self.frame, self.rows, self.ridge = frame, rows, ridge
        self.betas: list[Array] = []
        self.floors: list[Array] = []
        self.vectors: list[Array] = []
        self.walls: list[Array] = []

    def add_floor(self, beta: Array) -> None:
        q = kernel_products(self.frame.kernels, beta) @ beta / 2
        self.betas.append(beta)
        self.floors.append(np.append(q, np.abs(beta).sum() - self.ridge * (beta @ beta) / 2))

    def enter(self, v: Array) -> Array:
        """The last point of the cone on the way from the start to v. Planes cut off the rest."""
        pencil = self.frame.pencil
        if pencil is None:
            return v
        values, vectors = np.linalg.eigh(pencil.at(v))
        for u in vectors.T[values < 0][:_EIGENVECTORS]:
            wall = np.append(pencil.matrices @ u @ u, u @ pencil.base @ u)
            size = np.linalg.norm(wall)
            self.walls.append(wall / size)
            self.vectors.append(pencil.W @ u / np.sqrt(size))
        return self.frame.start + (v - self.frame.start) / (1 - min(values[0], 0))

    def lowest(self, unit: float) -> tuple[Array, Multipliers] | None:
        """The point that the planes favour, and the dual point that bounds the objective there."""
        from scipy.optimize import linprog  # slow to import

        count, size = len(self.floors), len(self.frame.start)
        floors, walls = np.array(self.floors) / unit, np.reshape(self.walls, (-1, size + 1))
        heights = np.repeat([1.0, 0.0], [count, len(walls)])
        found = linprog(
            np.eye(size + 1)[-1],
            A_ub=-np.column_stack([np.vstack([floors, walls])[:, :-1], heights]),
            b_ub=np.concatenate([-floors[:, -1], walls[:, -1]]),
            A_eq=[np.append(self.frame.traces, 0)],
            b_eq=[1],
            bounds=[(0 if self.frame.pencil is None else -_BOX, _BOX)] * size + [(None, None)],
            options=_OPTIONS,
        )
        if found.x is None:
            return None
        shares, prices = np.split(np.maximum(-found.ineqlin.marginals, 0), [count])
        betas = np.array(self.betas)
        beta = shares @ betas
        if self.frame.pencil is None:
            return found.x[:-1], {"beta": beta}
        # The mean of the beta beta' exceeds that of their mean by a PSD matrix, which joins F F'.
        n, used = len(self.frame.pencil.W), shares > 0
        spread = np.zeros((n, used.sum()))
        spread[self.rows] = (betas[used] - beta).T * np.sqrt(shares[used] / 2)
        walled = (np.reshape(self.vectors, (-1, n)).T * np.sqrt(unit * prices))[:, prices > 0]
        return found.x[:-1], {"beta": beta, "root": np.hstack([spread, walled])}
