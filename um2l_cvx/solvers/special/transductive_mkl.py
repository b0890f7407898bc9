"""Transductive MKL along a central path, or by cutting planes."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._numerics.interior import InteriorPoint
from um2l_cvx._numerics.svm.terms import kernel_products
from um2l_cvx._numerics.threads import product_seconds
from um2l_cvx._run import Run
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem
from um2l_cvx.solvers.progress import Progress, checkpoints
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.transductive_path import TransductiveSystem, WeightSpace, weight_space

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


@solve_fast.register(TransductiveMKLProblem)
def _follow_path(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if run.done:
        return
    space = weight_space(problem)
    first = run.objective if run.request.init is None else problem.value(problem.start())
    with suppress(np.linalg.LinAlgError):
        system = TransductiveSystem(problem, space, first)
        for _ in checkpoints(InteriorPoint(system), run):
            used, multipliers = system.used(), system.multipliers()
            if is_sparse := used.any() and not used.all():  # exact zeros, if those certify too
                run.offer(space.weights @ (system.v * used), multipliers)
            if not (is_sparse and run.done):
                run.offer(space.weights @ system.v, multipliers)
        if system.relative_gap() <= run.request.tol:  # whatever gap is left is rounding
            return
    if not run.done:
        _cut(problem, space, run)


@solve_first_order.register(TransductiveMKLProblem)
def _first_order(problem: TransductiveMKLProblem, run: Run) -> None:
    _begin(problem, run)
    if not run.done:
        _cut(problem, weight_space(problem), run)


def _cut(problem: TransductiveMKLProblem, space: WeightSpace, run: Run) -> None:
    """Every other trial is only half way from the best point, which damps the method's swings."""
    planes = Planes(space, problem.labelled, problem.ridge)
    beta = problem.fit(run.x, None).beta
    for _ in Progress(_IDLE_PLANES * (len(space.start) + 2), 0.8).rounds(run):
        run.n_iter += 1
        planes.add_floor(beta)
        if (found := planes.lowest(run.objective)) is None:
            return
        w = space.weights @ planes.enter(found[0])
        w = problem.make_feasible((w + run.x) / 2 if run.n_iter % 2 else w)
        machine = problem.fit(w, beta)
        beta = machine.beta
        run.offer(w, found[1], objective=machine.upper)


class Planes:
    """Cutting planes in the weights (Kelley, 1960), which need only SVMs and eigenvectors.

    A plane is a row (a, b). Each SVM gives a floor: the objective is at least b - a.v. Each
    negative eigenvalue gives a wall: the cone needs b + a.v >= 0. The multipliers of a linear
    program combine them into a dual point.
    """

    def __init__(self, space: WeightSpace, rows: IntArray, ridge: float) -> None:
        self.space, self.rows, self.ridge = space, rows, ridge
        self.betas: list[Array] = []
        self.floors: list[Array] = []
        self.vectors: list[Array] = []
        self.walls: list[Array] = []

    def add_floor(self, beta: Array) -> None:
        q = kernel_products(self.space.kernels, beta) @ beta / 2
        self.betas.append(beta)
        self.floors.append(np.append(q, np.abs(beta).sum() - self.ridge * (beta @ beta) / 2))

    def enter(self, v: Array) -> Array:
        """The last point of the cone on the way from the start to v. Planes cut off the rest."""
        pencil = self.space.pencil
        if pencil is None:
            return v
        values, vectors = np.linalg.eigh(pencil.at(v))
        for u in vectors.T[values < 0][:_EIGENVECTORS]:
            wall = np.append(pencil.matrices @ u @ u, u @ pencil.base @ u)
            size = np.linalg.norm(wall)
            self.walls.append(wall / size)
            self.vectors.append(pencil.W @ u / np.sqrt(size))
        return self.space.start + (v - self.space.start) / (1 - min(values[0], 0))

    def lowest(self, unit: float) -> tuple[Array, Multipliers] | None:
        """The point that the planes favour, and the dual point that bounds the objective there."""
        from scipy.optimize import linprog  # slow to import

        count, size = len(self.floors), len(self.space.start)
        floors, walls = np.array(self.floors) / unit, np.reshape(self.walls, (-1, size + 1))
        heights = np.repeat([1.0, 0.0], [count, len(walls)])
        found = linprog(
            np.eye(size + 1)[-1],
            A_ub=-np.column_stack([np.vstack([floors, walls])[:, :-1], heights]),
            b_ub=np.concatenate([-floors[:, -1], walls[:, -1]]),
            A_eq=[np.append(self.space.traces, 0)],
            b_eq=[1],
            bounds=[(0 if self.space.pencil is None else -_BOX, _BOX)] * size + [(None, None)],
            options=_OPTIONS,
        )
        if found.x is None:
            return None
        shares, prices = np.split(np.maximum(-found.ineqlin.marginals, 0), [count])
        betas = np.array(self.betas)
        beta = shares @ betas
        if self.space.pencil is None:
            return found.x[:-1], {"beta": beta}
        # The mean of the beta beta' exceeds that of their mean by a PSD matrix, which joins F F'.
        n, used = len(self.space.pencil.W), shares > 0
        spread = np.zeros((n, used.sum()))
        spread[self.rows] = (betas[used] - beta).T * np.sqrt(shares[used] / 2)
        walled = (np.reshape(self.vectors, (-1, n)).T * np.sqrt(unit * prices))[:, prices > 0]
        return found.x[:-1], {"beta": beta, "root": np.hstack([spread, walled])}
