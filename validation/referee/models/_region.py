"""Where a metric must lie, drawn around a matrix that is known to be strictly inside."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq
from numpy.random import Generator

from validation.referee._exact import (
    Array,
    Exact,
    array,
    congruence,
    exact,
    is_definite,
    matrix,
    nearest,
    number,
    product,
    rounded,
    semidefinite_near,
)
from validation.referee._tables import pick

ROUNDING = 1e-11  # how far a returned matrix may miss, as a share of the terms that it adds up
_SHARES = [fmpq(1, 2**bits) for bits in range(54, -1, -6)]  # of the inner matrix in a mixture


class Limit(NamedTuple):
    A: Array
    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True, eq=False)
class Region:
    """Feasible matrices are Q N Q'. N = diag(inner) meets the limits' inequalities strictly."""

    Q: Array
    inner: Array
    faces: tuple[Limit, ...] = ()  # the constraints that confine M to the span of Q
    limits: tuple[Limit, ...] = ()
    diagonal: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        constraints = [each._asdict() for each in (*self.limits, *self.faces)]
        return {"constraints": constraints} | ({"diagonal": True} if self.diagonal else {})

    def __repr__(self) -> str:
        limits = [each[1:] for each in self.limits]
        return f"diagonal={self.diagonal}, span {self.Q.shape}, limits {limits}"

    def seen(self, A: Array) -> Exact:
        """A, as N sees it."""
        return congruence(exact(self.Q.T), exact(np.diag(np.diag(A)) if self.diagonal else A))

    def on_its_face(self) -> tuple[Array, "Region"]:
        """Orthonormal columns W that span Q, and the limits on N for M = W N W', both rounded."""
        W = np.linalg.qr(self.Q)[0] if self.faces else np.eye(len(self.Q))
        limits = tuple(each._replace(A=W.T @ each.A @ W) for each in self.limits)
        return W, replace(self, faces=(), limits=limits)

    @cached_property
    def _coordinates(self) -> Exact:
        Q = matrix(exact(self.Q))
        return array((Q.transpose() * Q).solve(Q.transpose()))

    def feasible(self, M: Array, *, unit_trace: bool) -> Exact:
        """(1 - t) M + t (the inner matrix), with the second part bent to meet the equalities."""
        near = exact(np.diag(np.maximum(np.diag(M), 0))) if self.diagonal else semidefinite_near(M)
        N = congruence(self._coordinates, near)
        limits = [*self.limits, *[Limit(np.eye(len(M)), 1, 1)] * unit_trace]
        rows = [(self.seen(A), number(lower), number(upper)) for A, lower, upper in limits]
        equal, inner = [(A, low) for A, low, high in rows if low == high], exact(self.inner)
        ways = [A * np.outer(inner, inner) for A, _ in equal]
        response = np.array([[(A * way).sum() for way in ways] for A, _ in equal])
        for t in fmpq(0), *_SHARES:
            extra = np.diag(inner * t)
            if t and equal:
                lacks = np.array([[b - (A * ((1 - t) * N + extra)).sum()] for A, b in equal])
                steps = matrix(response).solve(matrix(lacks)).entries()
                extra = extra + sum(way * step for way, step in zip(ways, steps, strict=True))
            point = (1 - t) * N + extra
            met = all(low <= (A * point).sum() <= high for A, low, high in rows)
            if met and (not t or is_definite(extra)):
                return congruence(exact(self.Q), point)
        raise AssertionError("the inner matrix is not inside")

    def misses(self, M: Array) -> Iterator[str]:
        """What M fails to meet by more than rounding."""
        if self.diagonal and np.count_nonzero(M) > np.count_nonzero(np.diag(M)):
            yield "it is not diagonal"
        root = np.sqrt(np.abs(np.diag(M)))
        for at, (A, lower, upper) in enumerate((*self.limits, *self.faces)):
            value = (exact(A) * exact(M)).sum()
            miss = nearest(max(number(lower) - value, value - number(upper)))
            if miss > ROUNDING * (size := root @ np.abs(A) @ root):
                yield f"it misses constraints[{at}] by {miss:.1e}, in terms of size {size:.1e}"


def draw_region(
    rng: Generator, X: Array, *, diagonal: bool, constrained: bool, unit_trace: bool
) -> Region:
    d, spread = X.shape[1], np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    count = min(pick(rng, (0, 0, 0, 1, 1, 2, 3)), d - 2) if constrained else 0
    units = 2.0 ** np.frexp(spread)[1] if rng.random() < 0.5 else np.ones(d)
    Q, faces = _draw_faces(rng, units, count, diagonal)
    inner = 2.0 ** rng.integers(-3, 3, Q.shape[1]) / (d * spread**2 @ Q**2)
    if unit_trace:
        inner = 1 / (Q.shape[1] * (Q**2).sum(axis=0))
    region = Region(Q, inner, tuple(faces), diagonal=diagonal)
    for _ in range(rng.integers(not faces, 4) if constrained else 0):
        region = _with_a_limit(rng, region, _draw_matrix(rng, X, spread), unit_trace)
    return region


def draw_centred_region(rng: Generator, n: int) -> Region:
    """For a Gram matrix, with a limit on its trace."""
    Q = np.eye(n, n - 1) - np.eye(n, n - 1, -1)
    inner = 2.0 ** rng.integers(-2, 2, n - 1)
    region = Region(Q, inner, limits=(Limit(np.eye(n), upper=pick(rng, (3, 8)) * inner.sum()),))
    for _ in range(rng.integers(3)):
        region = _with_a_limit(rng, region, _draw_matrix(rng, np.eye(n), np.ones(n)), False)
    return region


def _draw_faces(
    rng: Generator, units: Array, count: int, diagonal: bool
) -> tuple[Array, list[Limit]]:
    """Q, and constraints that exclude the other directions. Powers of two keep both exact."""
    d = len(units)
    Q, matrices = np.eye(d), []
    for _ in range(count):
        v = np.zeros(d)
        used = rng.permutation(d)[: 1 if diagonal or rng.random() < 0.5 else rng.integers(2, 4)]
        v[used] = rng.choice([-2, -1, 1, 3], len(used))
        Q = _within(Q, v)
        matrices.append(np.outer(v * units, v * units))
    if matrices and rng.random() < 0.5:
        matrices = [np.sum(matrices, axis=0), *matrices[: rng.integers(2)]]  # one may be implied
    forms = ((Limit(A, upper=0), Limit(-A, lower=0), Limit(A, 0, 0)) for A in matrices)
    return Q / units[:, None], [pick(rng, each) for each in forms]


def _within(Q: Array, v: Array) -> Array:
    """Whole columns that span the part of Q's span that is orthogonal to v."""
    along = v @ Q
    if not along.any():
        return Q
    pivot = np.flatnonzero(along)[0]
    return np.delete(Q * along[pivot] - np.outer(Q[:, pivot], along), pivot, axis=1)


def _draw_matrix(rng: Generator, X: Array, spread: Array) -> Array:
    """A trace, an entry, a pair's distance, the difference of two distances, or anything."""
    eye, (a, b, c) = np.eye(len(spread)), X[rng.permutation(len(X))[:3]]
    pair, other = np.outer(a - b, a - b), np.outer(a - c, a - c)
    first, second = eye[rng.integers(len(eye), size=2)]
    anything = rng.normal(size=eye.shape) * np.outer(spread, spread)
    A = pick(rng, (eye, np.diag(first), np.outer(first, second), pair, pair - other, anything))
    return (A + A.T) / 2


def _with_a_limit(rng: Generator, region: Region, A: Array, unit_trace: bool) -> Region:
    seen, root = rounded(region.seen(A)), np.sqrt(region.inner)
    value, size = float(np.diag(seen) @ region.inner), float(root @ np.abs(seen) @ root)
    if not size:
        return region
    room = (abs(value) or size) * pick(rng, (0.01, 0.3, 0.9))
    choices = [(-math.inf, value + room), (value - room, math.inf), (value - room, value + room)]
    if abs(value) > 0.01 * size:
        choices.append((0, math.inf) if value > 0 else (-math.inf, 0))
    equal = [each.A for each in region.limits if each.lower == each.upper]
    flat = np.array([region.seen(B).ravel() for B in (A, *equal, *[np.eye(len(A))] * unit_trace)])
    if matrix(product(flat, flat.T)).rank() == len(flat) < len(root):
        hair = (abs(value) or size) * pick(rng, (1e-5, 1e-8, 1e-11))
        choices += [(value, value), (value, value), (value - hair, value + hair)]
    return replace(region, limits=(*region.limits, Limit(A, *pick(rng, choices))))
