"""The bilinear similarity, whose matrix lies in no cone and has a frame on each side."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy.optimize import lsq_linear

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx.oracle._formulation import FORMULATIONS, Attempt, Formulation
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle._size import Size
from um2l_cvx.oracle.conditioning import differences
from um2l_cvx.oracle.stated.metrics import bilinear
from um2l_cvx.problems import BilinearProblem

_MOST_REFITTED = 200_000  # coefficients of the leads
_LEEWAY = 1e3  # on the slopes that the objective suggests
_ON_THE_MARGIN = 1e-4
_DWARFING, _CLEARANCE = 100.0, 1e-4  # such leads must pass the margin by this share of tol


def _principal(rows: Array) -> tuple[Array, Array]:
    """A rotation onto the rows' principal axes, and their typical size along each."""
    turn = np.linalg.svd(np.linalg.qr(rows, mode="r"))[2].T
    sizes = np.sqrt(np.mean((rows @ turn) ** 2, axis=0))
    return turn, np.where(sizes > 0, sizes, 1e-16 * sizes.max() or 1.0)


@FORMULATIONS.register(BilinearProblem)
class BilinearFormulation(Formulation):
    def __init__(self, problem: BilinearProblem) -> None:
        used, places = np.unique(problem.triplets, return_inverse=True)
        self.X, self.triplets, self.lam = problem.X[used], places.reshape(-1, 3), problem.lam
        if problem.normalize:
            self.X = self.X / np.hypot.reduce(self.X, axis=1, keepdims=True, initial=0)

    def size(self) -> Size:
        n, d = self.X.shape
        return Size(
            (), n * d * (d + 1) + len(self.triplets) * (d + 2), dense=d * d, supernodal=d > 12
        )

    def stated(self) -> Program:
        program, T = bilinear(self.X, self.triplets, lam=self.lam), len(self.triplets)
        return replace(program, read_multipliers=lambda: {"alpha": T * program.dual("margin")})

    def stated_size(self) -> Size:
        return replace(self.size(), nonzeros=len(self.triplets) * self.X.shape[1] ** 2)

    def conditioned(self, attempt: Attempt) -> Program:
        """W = P (origin + units N) Q', where a unit of each entry of N changes a typical lead or
        the penalty by about 1. The origin is I where the penalty rules, and 0 where the data do."""
        rows, row_of = np.unique(self.triplets[:, 0], return_inverse=True)
        U, Z = self.X[rows], differences(self.X, self.triplets[:, 1:])
        (P, left), (Q, right) = _principal(U), _principal(Z)

        def leads(W: Array) -> Array:
            return np.einsum("ij,ij->i", (U @ W)[row_of], Z)

        size = 1.0  # of a lead, which dwarfs the margin if W can stay near I in large units
        if attempt.best is not None and np.median(leads(attempt.best)) > _DWARFING:
            size = max(float(left.max() * right.max()), 1.0)
        effect, centre, d = np.outer(left, right) / size, P.T @ Q, len(P)
        best = min(max(attempt.objective, 1e-30), 1)
        stiffness = self.lam / best
        origin = centre * stiffness / (stiffness + effect**2)
        units, N = (stiffness + effect**2) ** -0.5, cp.Variable((d, d))
        mapped, xi = cp.Variable(U.shape), cp.Variable(len(Z), nonneg=True)
        lead = cp.sum(cp.multiply(mapped[row_of], Z @ Q / right), axis=1)
        lead += leads(P @ origin @ Q.T) / size - _CLEARANCE * attempt.tol * (size > 1)
        constraints = {
            "mapped": mapped == U @ P / left @ cp.multiply(units * effect, N),
            "margin": lead >= 1 / size - xi,
        }
        # At the optimum the mean of alpha is about the objective or less. So the cost is in units
        # of the best objective, and a slope is capped where a larger one would not be needed.
        unit = 1.0 if attempt.best is None else best
        loss, factor = min(size / unit, _LEEWAY * len(Z)) * cp.sum(xi), len(Z) / unit

        def read_x() -> Array:
            W = P @ (origin + units * N.value) @ Q.T
            return self._cleared(W, leads(W))

        # Multiplied out, and without its constant, which may dwarf the rest.
        curved = cp.sum(cp.multiply(factor * self.lam * units**2, cp.square(N)))
        sloped = cp.sum(cp.multiply(2 * factor * self.lam * units * (origin - centre), N))

        def read_multipliers() -> Multipliers:
            slopes = np.clip(unit / size * constraints["margin"].dual_value, 0, 1)
            if attempt.number and len(Z) * d * d <= _MOST_REFITTED:
                A = (U[row_of][:, :, None] * Z[:, None]).reshape(len(Z), -1)
                slopes = self._refitted(A, read_x(), slopes)
            return {"alpha": slopes}

        cost = cp.Minimize(loss + curved + sloped)
        return Program(cost, {"N": N}, constraints, read_x, read_multipliers)

    def _cleared(self, W: Array, leads: Array) -> Array:
        """W, or the multiple of it that meets the margins which it nearly meets, if that pays."""

        def cost(factor: float) -> float:
            loss = np.maximum(1 + 1e-14 - factor * leads, 0).mean()
            return float(loss + self.lam * np.sum((factor * W - np.eye(len(W))) ** 2))

        return W * min(1.0, (1 + 1e-9) / leads[leads > 0.9].min(initial=1.0), key=cost)

    def _refitted(self, A: Array, W: Array, alpha: Array) -> Array:
        """The best of alpha and of slopes that are fitted to the gradient at W by least squares.

        In large units the slopes must cancel to more digits than a conic solver gives.
        """
        leads, eye, options = A @ W.ravel(), np.eye(len(W)).ravel(), [alpha]
        missed = leads < 1 - _ON_THE_MARGIN
        wanted = 2 * self.lam * len(A) * (W.ravel() - eye) - missed @ A
        for free in ~missed & (leads < 1 + _ON_THE_MARGIN), ~missed:
            options.append(np.asarray(missed, dtype=np.float64))
            if free.any():
                options[-1][free] = lsq_linear(A[free].T, wanted, (0, 1), "bvls", tol=1e-15).x

        def dual(slopes: Array) -> float:
            S = slopes @ A / len(A)
            return float(slopes.mean() - S @ eye - S @ S / (4 * self.lam))

        return max(options, key=dual)
