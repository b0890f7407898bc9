"""Mehrotra's interior-point method on the weights and the SVM's multipliers together.

With q_j = beta' K_j beta / 2, the optimum has q + (the cone's pull) = nu traces, and the SVM's own
conditions. A step factors one matrix on the labelled rows, and one of the size of v.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._numerics.interior import definite_solver, longest_step
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx._numerics.svm.terms import kernel_products
from um2l_cvx.problems.models.transductive_mkl import TransductiveMKLProblem

_STEPS = 100
#: The share of the way to the boundary that a step may go.
_REACH = 0.95


@dataclass(frozen=True, eq=False)
class Pencil:
    """W' (K + ridge I) W = base + sum_j v_j matrices[j], which is I at the start."""

    W: Array
    base: Array
    matrices: Array

    def at(self, v: Array) -> Array:
        return self.base + np.tensordot(v, self.matrices, 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """The weights are ``weights @ v``, and have the right trace if ``traces @ v`` is 1."""

    weights: Array
    kernels: Array  # one for each coordinate, on the labelled rows
    traces: Array
    start: Array
    pencil: Pencil | None  # which must stay PSD; without one, v must not be negative


def frame_of(problem: TransductiveMKLProblem) -> Frame:
    rows, trace, start = problem.labelled, problem.trace, problem.start()
    if problem.nonnegative:
        live = np.flatnonzero(start)
        scale, ones = trace / problem.traces[live], np.ones(len(live))
        kernels = problem.kernels[np.ix_(live, rows, rows)] * scale[:, None, None]
        return Frame(np.eye(len(start))[:, live] * scale, kernels, ones, ones / len(live), None)
    basis, eye = problem.basis, np.eye(len(problem.y))
    matrices, K = trace * basis.matrices, np.tensordot(start, problem.kernels, 1)
    ridge = problem.ridge - 1.5 * problem.margin(start, problem.ridge)  # so repairs stay small
    L, failed = lapack.dpotrf(K + ridge * eye, lower=True)
    if failed:
        L, ridge = np.linalg.cholesky(K + problem.ridge * eye), problem.ridge
    V = lapack.dtrtri(L, lower=True)[0]
    whitened = V @ matrices @ V.T
    pencil = Pencil(V.T, ridge * V @ V.T, (whitened + whitened.swapaxes(1, 2)) / 2)
    traces = np.trace(basis.matrices, axis1=1, axis2=2)
    v = np.tensordot(basis.matrices, K, 2) / trace
    known = np.ascontiguousarray(matrices[:, rows[:, None], rows])
    return Frame(trace * basis.weights, known, traces, v, pencil)


class _Orthant:
    """v >= 0, with multipliers z. A change is a pair: that of log v, and v times that of z."""

    def __init__(self, v: Array, mu: float) -> None:
        self.v, self.Z = v, np.full(len(v), mu)  # Z is v z

    @property
    def products(self) -> Array:
        return self.Z

    def hessian(self) -> Array:
        return np.diag(self.Z / self.v**2)

    def target(self, mu: float, change: tuple[Array, Array] | None) -> Array:
        return mu - (0 * self.Z if change is None else change[0] * change[1])

    def pull(self, target: Array) -> Array:
        return target / self.v

    def change(self, dv: Array, target: Array) -> tuple[Array, Array]:
        return dv / self.v, target - self.Z - self.Z * dv / self.v

    def longest(self, D: Array, dZ: Array) -> float:
        return min(longest_step(np.ones(len(D)), D), longest_step(self.Z, dZ))

    def move(self, v: Array, dZ: Array) -> None:
        self.v, self.Z = v, (self.Z + dZ) * v / self.v

    def witness(self) -> dict[str, Array]:
        return {}


class _Semidefinite:
    """The pencil at v is L L', and everything is kept in the coordinates that make it I."""

    def __init__(self, pencil: Pencil, v: Array, mu: float) -> None:
        self.pencil, self.Z = pencil, mu * np.eye(len(pencil.base))
        self._factor(v)

    def _factor(self, v: Array) -> None:
        self.L = np.linalg.cholesky(self.pencil.at(v))
        self.V = lapack.dtrtri(self.L, lower=True)[0]
        self.matrices = self.V @ self.pencil.matrices @ self.V.T

    @property
    def products(self) -> Array:
        return self.Z.diagonal()

    def hessian(self) -> Array:
        flat = self.matrices.reshape(len(self.matrices), -1)
        return symmetrize(flat @ (self.Z @ self.matrices).reshape(flat.shape).T)

    def target(self, mu: float, change: tuple[Array, Array] | None) -> Array:
        return mu * np.eye(len(self.Z)) - (0 if change is None else change[0] @ change[1])

    def pull(self, target: Array) -> Array:
        return np.tensordot(self.matrices, target, 2)

    def change(self, dv: Array, target: Array) -> tuple[Array, Array]:
        D = np.tensordot(dv, self.matrices, 1)
        return D, symmetrize(target - D @ self.Z) - self.Z

    def longest(self, D: Array, dZ: Array) -> float:
        least = [
            eigh(A, B, eigvals_only=True, subset_by_index=(0, 0), check_finite=False)[0]
            for A, B in ((D, None), (dZ, self.Z))
        ]
        return longest_step(np.ones(2), np.array(least))

    def move(self, v: Array, dZ: Array) -> None:
        before = self.V
        self._factor(v)
        turn = before @ self.L
        self.Z = symmetrize(turn.T @ (self.Z + dZ) @ turn)

    def witness(self) -> dict[str, Array]:
        return {"root": self.pencil.W @ (self.V.T @ np.linalg.cholesky(self.Z))}


class _Change(NamedTuple):
    v: Array
    beta: Array
    slacks: Array
    prices: Array
    cone: tuple[Array, Array]


class Path:
    """``slacks`` holds alpha and C - alpha, and ``prices`` their multipliers."""

    def __init__(self, frame: Frame, y: Array, C: float, ridge: float, objective: float) -> None:
        """``objective`` is about that of the frame's start."""
        self.frame, self.y, self.ridge, self.v = frame, y, ridge, frame.start
        counts = np.where(y > 0, np.sum(y > 0), np.sum(y < 0))
        alpha = min(C / 2 * counts.min(), objective) / counts
        self.slacks = np.concatenate([alpha, C - alpha])
        mu = 2 * objective / len(y)
        self.prices = mu / self.slacks
        self.cone: _Orthant | _Semidefinite = (
            _Orthant(self.v, objective / len(self.v))
            if frame.pencil is None
            else _Semidefinite(frame.pencil, self.v, mu)
        )

    @property
    def beta(self) -> Array:
        return self.y * self.slacks[: len(self.y)]

    @property
    def width(self) -> float:
        """The duality gap, once the equations hold."""
        return float(self.prices @ self.slacks + self.cone.products.sum())

    def multipliers(self) -> Multipliers:
        return {"beta": self.beta, **self.cone.witness()}

    def steps(self) -> Iterator[None]:
        """Yield after each step. Rounding ends the path with a ``LinAlgError``."""
        count = len(self.slacks) + len(self.cone.products)
        for _ in range(_STEPS):
            system = _System(self)
            guess = system.solve(0.0, None)
            length = self._longest(guess)
            mu = max((1 - length) ** 2, 1e-2) * self.width / count
            change = system.solve(mu, _scaled(guess, min(1.0, 2 * length)))
            length = _REACH * self._longest(change)
            v = self.v + length * change.v
            self.cone.move(v, length * change.cone[1])
            self.v, self.slacks = v, self.slacks + length * change.slacks
            self.prices = self.prices + length * change.prices
            yield

    def _longest(self, change: _Change) -> float:
        box = longest_step(self.slacks, change.slacks), longest_step(self.prices, change.prices)
        return min(*box, self.cone.longest(*change.cone))


def _scaled(change: _Change, t: float) -> _Change:
    v, beta, slacks, prices, (D, dZ) = change
    return _Change(t * v, t * beta, t * slacks, t * prices, (t * D, t * dZ))


class _System:
    """Newton's equations at one point, with beta and the intercept eliminated."""

    def __init__(self, path: Path) -> None:
        self.path, frame, n = path, path.frame, len(path.y)
        self.G = kernel_products(frame.kernels, path.beta)
        H = np.tensordot(path.v, frame.kernels, 1)
        H.flat[:: n + 1] += path.ridge + (path.prices / path.slacks).reshape(2, n).sum(axis=0)
        self._inner = definite_solver(H)
        self._level = self._inner(np.ones(n))
        self.moves = self._balanced(self.G.T)
        schur = path.cone.hessian() + symmetrize(self.G @ self.moves)
        traces = frame.traces  # a step keeps the trace, so their square changes nothing
        self._outer = definite_solver(schur + np.outer(traces, traces) * schur.diagonal().min())
        self._scaling = self._outer(traces)

    def _balanced(self, right: Array) -> Array:
        """The change in beta that sums to zero, for each column."""
        free = self._inner(right)
        return free - np.multiply.outer(self._level, free.sum(axis=0) / self._level.sum())

    def solve(self, mu: float, guess: _Change | None) -> _Change:
        """The change towards the path's point at mu, with the second-order terms of a guess."""
        path, frame, beta = self.path, self.path.frame, self.path.beta
        q, f = self.G @ beta / 2, path.v @ self.G + path.ridge * beta
        wanted = np.full(len(path.slacks), mu)
        if guess is not None:
            bent = kernel_products(frame.kernels, guess.beta)
            q, f = q + bent @ guess.beta / 2, f + guess.v @ bent
            wanted -= guess.slacks * guess.prices
        up, down = (wanted / path.slacks).reshape(2, -1)
        target = path.cone.target(mu, None if guess is None else guess.cone)
        d_beta = self._balanced(path.y * (1 + up - down) - f)
        d_beta -= self._level * (d_beta.sum() + beta.sum()) / self._level.sum()
        dv = q + self.G @ d_beta + path.cone.pull(target)
        dv = self._outer(dv - frame.traces * (path.v @ dv))  # without most of nu, which is large
        dv -= self._scaling * (frame.traces @ dv) / (frame.traces @ self._scaling)
        d_beta -= self.moves @ dv
        d_slacks = np.concatenate([path.y * d_beta, -path.y * d_beta])
        d_prices = (wanted - path.prices * d_slacks) / path.slacks - path.prices
        return _Change(dv, d_beta, d_slacks, d_prices, path.cone.change(dv, target))
