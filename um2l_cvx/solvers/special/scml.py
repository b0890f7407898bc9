"""SCML on a working set of directions, which grows until no other gains more than it costs."""

from functools import partial
from itertools import count

import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import blocks, quadratic_forms
from um2l_cvx._numerics.pairs import pair_differences
from um2l_cvx._run import Run
from um2l_cvx.problems.models.scml import SCMLProblem
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.special.hinge import HingeProgram, Method, interior_point, multiplier_method

_BATCH = 60  # directions that join the working set at a time, or half as many as it has
_PRUNED_ROUNDS, _IDLE = 12, -0.05  # in these, a direction leaves if its excess is below this
_ROUGH = 5e-2  # from this gap on, the multipliers say which directions are missing
#: The solver credits each direction with a little more than it gains, by this share of tol, so that
#: the multipliers stay feasible when the bound allows for rounding.
_HEADROOM = 1e-4


class _Program(HingeProgram):
    """A = sides @ squares, where a row of ``squares`` holds one pair's (v'z)²."""

    def __init__(self, sides: sparse.csr_array, squares: Array, problem: SCMLProblem) -> None:
        self.sides, self.by_pair, self.squares = sides, sides.T.tocsr(), squares
        self.count = sides.shape[0]
        self.problem, self.price = problem, problem.lam * self.count
        self.norms = np.sqrt(np.abs(sides).sum(axis=0) @ squares**2)

    def apply(self, w: Array) -> Array:
        return self.sides @ (self.squares @ w)

    def true_leads(self, w: Array) -> Array:
        distances = self.squares @ w
        return distances[self.problem.far] - distances[self.problem.near]

    def adjoint(self, alpha: Array) -> Array:
        return (self.by_pair @ alpha) @ self.squares

    def gram(self, weights: Array) -> Array:
        total, roots = np.zeros((len(self.norms),) * 2), np.sqrt(weights)
        for part in blocks(self.count, len(total), entries=2**20):
            rows = self.sides[part] @ self.squares
            rows *= roots[part, None]
            total += rows.T @ rows
        return total


class _Directions:
    def __init__(self, problem: SCMLProblem, tol: float) -> None:
        self.problem, self.Z = problem, pair_differences(problem.X, problem.pairs)
        T, headroom = len(problem.triplets), max(_HEADROOM * tol, 1e-13)
        signs = np.repeat([headroom + 1, headroom - 1], T)
        places = np.tile(np.arange(T), 2), np.r_[problem.far, problem.near]
        self.sides = sparse.csr_array((signs, places), shape=(T, len(self.Z)))

    def program(self, chosen: IntArray) -> _Program:
        return _Program(self.sides, (self.Z @ self.problem.basis[chosen].T) ** 2, self.problem)

    def excess(self, alpha: Array) -> Array:
        """By what share each direction gains more than it costs."""
        S = (self.Z.T * (alpha @ self.sides)) @ self.Z
        return quadratic_forms(self.problem.basis, S) / (self.problem.lam * len(alpha)) - 1


def _newcomers(excess: Array, present: BoolArray) -> IntArray:
    """The directions that gain most. Passing over some keeps near copies from filling the batch."""
    batch, outside = max(_BATCH, int(present.sum()) // 2), np.flatnonzero(~present)
    if len(outside) <= 2 * batch:
        return outside
    stride = max(int(np.sum(excess[outside] > 0)) // batch, 1)
    return outside[np.argsort(-excess[outside], kind="stable")][::stride][:batch]


def _solve(method: Method, problem: SCMLProblem, run: Run) -> None:
    alpha = np.ones(len(problem.triplets))
    run.offer(run.x, {"alpha": alpha})
    if run.done:
        return
    directions, wanted = _Directions(problem, run.request.tol), run.x > 0
    excess = directions.excess(alpha)
    for round_ in count():
        if run.done:
            return
        if 0 < round_ <= _PRUNED_ROUNDS:
            wanted &= excess > _IDLE
        wanted[_newcomers(excess, wanted)] = True
        chosen, outside = np.flatnonzero(wanted), np.flatnonzero(~wanted)
        for w, alpha, gap in method(directions.program(chosen), run):
            x = problem.start()
            x[chosen] = w
            run.offer(x, {"alpha": alpha})
            if outside.size and gap < _ROUGH:
                excess = directions.excess(alpha)
                if excess[outside].max() > max(10 * gap, excess[chosen].max(), 0):
                    break
        else:
            return


solve_fast.register(SCMLProblem)(partial(_solve, interior_point))
solve_first_order.register(SCMLProblem)(partial(_solve, multiplier_method))
