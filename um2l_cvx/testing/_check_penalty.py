"""``check_penalty``."""

from functools import cached_property
from itertools import combinations, product

import numpy as np

from um2l_cvx._base.checks import as_count, as_generator
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, Seed
from um2l_cvx._numerics.linalg import project_psd, symmetrize
from um2l_cvx.problems import Penalty
from um2l_cvx.testing._term_report import (
    NOT_DCP,
    ROUNDING,
    TOO_HIGH,
    TOO_LOW,
    Failure,
    TermReport,
    call,
    run_checks,
    worst_excess,
)

_SIZES = 0.03, 0.3, 1.0, 3.0, 20.0  # of the matrices' entries
_ALONG_A_RAY = np.geomspace(1e-3, 1e5, 17)
_HALVINGS = 20
_NUDGE = 1e-5  # the step of a difference quotient, as a share of the matrix
#: A slope by differences may lie just outside the conjugate's domain, so it is shrunk by this
#: share. The equality can then be tested only to the second.
_INWARDS, _EQUALITY = 1e-6, 1e-4


def check_penalty(penalty: Penalty, d: int = 4, *, random_state: Seed = 0) -> TermReport:
    """Test a penalty against itself and against CVXPY, at random PSD matrices of size d x d.

    A failure is reported, not raised: end a test with ``assert report, report``. The checks are
    ``value`` (finite), ``non-negative``, ``convex``, ``conjugate`` (the Fenchel-Young inequality),
    ``tight conjugate`` (its equality), and ``gradient``, ``prox`` and ``expression`` if the penalty
    has them. They try many points, and are no proof.
    """
    if not isinstance(penalty, Penalty):
        raise InputError(f"check_penalty takes an instance of um.Penalty, not {penalty!r}.")
    trial = _Trial(penalty, as_count(d, "d"), as_generator(random_state))
    checks = {
        "value": trial.finite,
        "non-negative": trial.non_negative,
        "convex": trial.convex,
        "conjugate": trial.conjugate,
        "tight conjugate": trial.tight,
        "gradient": trial.gradient,
        "prox": trial.prox,
        "expression": trial.expression,
    }
    return run_checks(penalty, Penalty, checks)


def _named(M: Array) -> str:
    return f"a matrix of rank {np.linalg.matrix_rank(M)} and trace {np.trace(M):.3g}"


class _Trial:
    def __init__(self, penalty: Penalty, d: int, rng: np.random.Generator) -> None:
        def gram(rank: int) -> Array:
            L = rng.normal(size=(d, rank))
            return symmetrize(L @ L.T) / rank

        self.penalty, self.d = penalty, d
        #: Well inside the cone, and in general position, where a convex function has no kink.
        self.inner = [size * (gram(d) + 0.2 * np.eye(d)) for size in _SIZES]
        edges = [np.eye(d), np.ones((d, d)), np.diag(rng.random(d)), np.diag(np.eye(d)[0])]
        low = [size * gram(rank) for size, rank in product(_SIZES, (1, 2))]
        self.points = [np.zeros((d, d)), *edges, *low, *self.inner]
        self.indefinite = [gram(d) - gram(d) for _ in _SIZES]

    def value(self, M: Array) -> float:
        return float(call(self.penalty.value, (), M))

    def claimed(self, Z: Array) -> float:
        return float(call(self.penalty.conjugate, (), Z))

    @cached_property
    def values(self) -> Array:
        return np.array([self.value(M) for M in self.points])

    @cached_property
    def slopes(self) -> list[Array]:
        """The gradient at each inner matrix, by central differences."""
        found = []
        for M in self.inner:
            G, step = np.zeros_like(M), _NUDGE * np.trace(M) / self.d
            for i, j in zip(*np.triu_indices(self.d), strict=True):
                E = np.zeros_like(M)
                E[i, j] = E[j, i] = step
                G[i, j] = G[j, i] = (self.value(M + E) - self.value(M - E)) / (2 * E.sum())
            found.append(G)
        return found

    def finite(self) -> None:
        for at in np.flatnonzero(~np.isfinite(self.values))[:1]:
            raise Failure(f"value is {self.values[at]} at {_named(self.points[at])}.")

    def non_negative(self) -> None:
        for i in worst_excess(
            0, self.values, ROUNDING * np.array([np.trace(M) for M in self.points])
        ):
            raise Failure(f"value is {self.values[i]:.6g} at {_named(self.points[i])}.")

    def convex(self) -> None:
        ends = list(combinations(range(len(self.points)), 2))
        middles = [(self.points[i] + self.points[j]) / 2 for i, j in ends]
        found, means = np.array([self.value(M) for M in middles]), self.values[ends].mean(axis=1)
        for i in worst_excess(found, means, ROUNDING * (np.abs(means) + 1)):
            raise Failure(
                f"value is {found[i]:.6g} midway between two matrices, above the mean of their "
                f"values, {means[i]:.6g}."
            )

    def conjugate(self) -> None:
        """conjugate(Z) >= <Z, M> - value(M), for Z around the slopes and M along promising rays."""
        zero = np.zeros((self.d, self.d))
        if not np.isfinite(at_zero := self.claimed(zero)):
            raise Failure(f"conjugate(0) is {at_zero}, but it is minus the least value.")
        self._bounds_the_gains(zero, self.points)
        for M, G, other in zip(self.inner, self.slopes, self.indefinite, strict=True):
            other = other * np.linalg.norm(G) / np.linalg.norm(other)
            edges = map(self._edge, (G, other, np.outer(M[0], M[0]), G + other))
            for Z in *(t * G for t in (0.5, 1 - _INWARDS, 1.01, 2)), other, G + other, *edges:
                top = np.linalg.eigh(Z)[1][:, -1]
                self._bounds_the_gains(Z, [M, np.outer(top, top), project_psd(Z)])

    def _edge(self, Z: Array) -> Array:
        """The largest multiple at which the conjugate is finite, since a wrong domain shows there.
        If the conjugate is finite far out, Z will do."""
        low, high = -20.0, 20.0
        if np.isfinite(self.claimed(2**high * Z)):
            return Z
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if np.isfinite(self.claimed(2**middle * Z)) else (low, middle)
            )
        return 2**low * Z

    def _bounds_the_gains(self, Z: Array, rays: list[Array]) -> None:
        if (claimed := self.claimed(Z)) == np.inf:
            return
        tried = [*self.points, *(t * symmetrize(M) for M, t in product(rays, _ALONG_A_RAY))]
        inner, values = np.array([(np.vdot(Z, M), self.value(M)) for M in tried]).T
        gains = np.where(np.isfinite(values), inner - values, -np.inf)  # far out it may overflow
        sizes = np.array([np.vdot(np.abs(Z), np.abs(M)) for M in tried])
        for i in worst_excess(gains, claimed, ROUNDING * (sizes + np.abs(values) + 1e-3)):
            raise Failure(
                f"conjugate(Z) is {claimed:.9g} for a Z of norm {np.linalg.norm(Z):.3g}, but "
                f"<Z, M> - value(M) reaches {gains[i]:.9g} at {_named(tried[i])}. {TOO_LOW}"
            )

    def tight(self) -> None:
        for M, G in zip(self.inner, self.slopes, strict=True):
            if fault := self._excess(M, G):
                raise Failure(f"for the slope Z of value at {_named(M)}, {fault} {TOO_HIGH}")

    def _excess(self, M: Array, Z: Array) -> str | None:
        """Where Z is a slope at M, the conjugate equals <Z, M> - value(M)."""
        value, claimed = self.value(M), self.claimed((1 - _INWARDS) * Z)
        most = float(np.vdot(Z, M)) - value
        if claimed <= most + _EQUALITY * (np.linalg.norm(Z) * np.linalg.norm(M) + value) + ROUNDING:
            return None
        return f"conjugate(Z) is {claimed:.6g}, but <Z, M> - value(M) is {most:.6g}."

    def gradient(self) -> None:
        for M, G in zip(self.inner, self.slopes, strict=True):
            claimed = symmetrize(call(self.penalty.gradient, M.shape, M))
            error = np.abs(claimed - G)
            noise = ROUNDING * self.value(M) * self.d / np.trace(M)
            if not error.max() <= _EQUALITY * np.abs(G).max() + noise:
                i, j = np.unravel_index(error.argmax(), M.shape)
                raise Failure(
                    f"at {_named(M)} its entry ({i}, {j}) is {claimed[i, j]:.6g}, but the slope "
                    f"of value is {G[i, j]:.6g}."
                )

    def prox(self) -> None:
        """No move from its result towards a PSD matrix may lower what it minimises."""
        mixed = [size * V for size, V in zip(_SIZES, self.indefinite, strict=True)]
        for V, step in product([*self.inner, *mixed], (0.02, 0.5, 3.0)):
            P = symmetrize(call(self.penalty.prox, V.shape, V, step))
            nearby = [
                project_psd(P + sign * np.abs(P).max() * E / 10)
                for E in self.indefinite
                for sign in (1, -1)
            ]
            goals = [*self.points[:5], 2 * P, project_psd(V), *nearby]
            tried = [P, *(P + t * (M - P) for M, t in product(goals, (1e-3, 0.1)))]
            costs = np.array([step * self.value(M) + np.sum((M - V) ** 2) / 2 for M in tried])
            if not costs[0] <= costs.min() + ROUNDING * (abs(costs[0]) + np.sum(V**2)):
                raise Failure(
                    f"with step {step:g} it returns {_named(P)}, at which step value(M) + "
                    f"|M - V|^2 / 2 is {costs[0]:.9g}, but a matrix nearby has {costs.min():.9g}."
                )
            if (fault := self._excess(P, (V - P) / step)) and self._is_tight_inside:
                raise Failure(
                    f"for M = prox(V, step) and Z = (V - M) / step, {fault} Do prox and conjugate "
                    "range over the same matrices, PSD or all symmetric?"
                )

    @property
    def _is_tight_inside(self) -> bool:
        return not any(map(self._excess, self.inner, self.slopes))

    def expression(self) -> None:
        from um2l_cvx.oracle import evaluate_expression

        convex, results = evaluate_expression(self.penalty.expression, self.points)
        if results[0].size != 1:
            raise Failure(f"it must be one number, but it has shape {results[0].shape}.")
        found = np.ravel(results)
        for i in worst_excess(
            np.abs(found - self.values), 0, 100 * ROUNDING * (np.abs(self.values) + 1)
        ):
            raise Failure(
                f"at {_named(self.points[i])} it is {found[i]:.9g}, but value is "
                f"{self.values[i]:.9g}."
            )
        if not convex:
            raise Failure(NOT_DCP)
