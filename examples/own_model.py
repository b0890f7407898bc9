"""A model of your own, added from outside the package.

It finds feature weights w >= 0 that reproduce given squared distances b. It minimises
‖b - A w‖² / 2 + lam ‖w‖² / 2, where a row of A holds one pair's squared differences. Any vector u
gives the lower bound b'u - ‖u‖² / 2 - ‖max(A'u, 0)‖² / (2 lam).
"""

from functools import partial

import cvxpy as cp
import numpy as np

import um2l_cvx as um
from um2l_cvx import extending as ex
from um2l_cvx import oracle


class DistanceFit(ex.Problem):
    """The judge. ``score`` and ``bound`` err on the safe side, and ``bound`` holds for any u.

    A sum of n terms is off by at most ``gamma(n)`` times the sum of their sizes. The problem is
    frozen once its constructor returns. ``solve`` looks for memory for 16 arrays the size of a
    candidate; a model that needs another amount overrides ``footprint``.
    """

    feasible_set = "a vector of weights that are not negative"

    def __init__(self, A, b, *, lam=1.0):
        self.A, self.b = ex.as_data(A, "A", ndim=2), ex.as_data(b, "b", ndim=1)
        self.lam = ex.as_number(lam, "lam")
        if len(self.A) != len(self.b):
            raise um.InputError(f"A has {len(self.A)} rows, but b has {len(self.b)}.")

    def arguments(self):
        return {"A": self.A, "b": self.b, "lam": self.lam}

    @property
    def shape(self):
        return self.A.shape[1:]

    def start(self):
        return np.zeros(self.shape)

    def violation(self, w):
        return max(-w.min(), 0) / (np.abs(w).max() or 1)

    def make_feasible(self, w):
        return np.maximum(w, 0)

    def score(self, w, multipliers=None):
        A, b, slip = self.A, self.b, ex.gamma(sum(self.A.shape) + 6)
        miss, doubt = np.abs(b - A @ w), slip * (np.abs(b) + np.abs(A) @ np.abs(w))
        least, most = (
            float(r @ r + self.lam * w @ w) / 2 for r in (np.maximum(miss - doubt, 0), miss + doubt)
        )
        return ex.Score(most * (1 + slip), most - least + 3 * slip * most)

    def bound(self, multipliers):
        A, b, slip = self.A, self.b, ex.gamma(sum(self.A.shape) + 6)
        u = ex.named_multiplier(multipliers, "u", b.shape) if multipliers else np.zeros(len(b))
        s = np.maximum(u @ A + slip * np.abs(u) @ np.abs(A), 0)
        cost = (u @ u + s @ s / self.lam) / 2
        return float(b @ u - cost - slip * (np.abs(b) @ np.abs(u) + cost)), {"u": u}


def coordinate_descent(problem, run):
    """The fast solver only proposes. The run judges each offer, and sets the status."""
    A, lam, w = problem.A, problem.lam, run.x.copy()
    while not run.done and run.n_iter < 10_000:
        u = problem.b - A @ w
        for k, column in enumerate(A.T):
            step = max((column @ u - lam * w[k]) / (column @ column + lam), -w[k])
            w[k] += step
            u -= step * column
        run.n_iter += 1
        run.offer(w, {"u": u})


ex.register_solvers(DistanceFit, fast=coordinate_descent, first_order=coordinate_descent)


def stated(problem):
    """The oracle's program. Its first variable is the candidate, and its two functions read the
    point and the multipliers after a solve."""
    w = cp.Variable(problem.shape)
    miss = problem.b - problem.A @ w
    cost = cp.sum_squares(miss) / 2 + problem.lam * cp.sum_squares(w) / 2
    return oracle.Program(
        cp.Minimize(cost), {"w": w}, {"sign": w >= 0}, lambda: w.value, lambda: {"u": miss.value}
    )


oracle.register_model(DistanceFit, stated)


def battery(rng):
    """The cases of ``check_solver``, with an ordinary one first."""
    A = rng.normal(size=(30, 4)) ** 2
    b = A @ [2, 1, 0, 0] + rng.normal(size=30)
    return {
        "easy": partial(DistanceFit, A, b),
        "mixed units": partial(DistanceFit, A * [1e-2, 1, 1, 1e2], b),
    }


ex.register_model(ex.Model("my.DistanceFit", "distance_fit", DistanceFit, battery=battery))

if __name__ == "__main__":
    print(um.crosscheck(battery(np.random.default_rng(0))["easy"](lam=0.5)))
