"""``check_loss`` and ``check_penalty``: a term's methods against each other, and against CVXPY."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_count, as_generator
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array, Seed
from um2l_cvx._numerics.linalg import project_psd, symmetrize
from um2l_cvx.problems import Loss, Penalty

#: Two values may differ by this share of their size, for rounding.
_ROUNDING = 1e-9

_TOO_LOW = "A conjugate that is too low gives false certificates."
_TOO_HIGH = "A conjugate that is too high keeps the gap open."

_CONJUGATES, _OPTIONAL = ("conjugate", "tight conjugate"), ("gradient", "prox", "expression")
_SPANS = np.geomspace(1e-3, 30, 41)
#: Shortfalls: round numbers, where kinks tend to be, and others of every size.
_R = np.unique(np.concatenate([np.arange(-32, 33) / 8, _SPANS, -_SPANS]).round(9))
#: Only very far out does a ``cap`` that is a little too large show.
_FAR = np.outer([-1, 1], np.geomspace(1e2, 1e8, 7)).ravel()
_TRISECTIONS = 60
_SIZES = 0.03, 0.3, 1.0, 3.0, 20.0  # of the matrices' entries
_ALONG_A_RAY = np.geomspace(1e-3, 1e5, 17)
_HALVINGS = 20
_NUDGE = 1e-5  # the step of a difference quotient, as a share of a matrix
#: A slope by differences may lie just outside the conjugate's domain, so it is shrunk by this
#: share. The equality can then be tested only to the second.
_INWARDS, _EQUALITY = 1e-6, 1e-4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TermReport:
    """The checks of a loss or penalty. It is true if none failed.

    Attributes:
        term: The term's ``repr``.
        checks: The names of the checks that ran.
        failures: What went wrong, by the name of the check.
        skipped: Why a check did not run, by its name.
    """

    term: str
    checks: tuple[str, ...]
    failures: Mapping[str, str]
    skipped: Mapping[str, str]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        good = [name for name in self.checks if name not in self.failures]
        lines = [f"{self.term}: {len(good)} of {len(self.checks)} checks passed."]
        lines += [f"  FAILED {name}: {fault}" for name, fault in self.failures.items()]
        lines += [f"  skipped {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join(lines)


class _Failure(Exception):
    """A check's finding."""


class _Trial(ABC):
    """Each check is the method of its name. Those here serve both kinds of term."""

    term: Any
    points: Any  # where the term is tried

    @abstractmethod
    def named(self, point: Any) -> str: ...

    @property
    @abstractmethod
    def values(self) -> Array:
        """At the points."""

    def run(self, base: type, *shape_checks: str) -> TermReport:
        """The first check is of ``value``, against which all the others are made."""
        names = "value", "non-negative", *shape_checks, *_CONJUGATES, *_OPTIONAL
        failures: dict[str, str] = {}
        skipped = {}
        for name in names:
            if name in _OPTIONAL and not overrides(self.term, base, name):
                skipped[name] = "it has no such method."
            elif "value" in failures:
                skipped[name] = "it needs a sound value."
            else:
                try:
                    with np.errstate(all="ignore"):  # what comes of an overflow is judged
                        getattr(self, re.sub("[ -]", "_", name))()
                except _Failure as failure:
                    failures[name] = str(failure)
                except Exception as error:
                    failures[name] = f"it raised {type(error).__name__}: {error}"
        ran = tuple(name for name in names if name not in skipped)
        return TermReport(term=repr(self.term), checks=ran, failures=failures, skipped=skipped)

    def value(self) -> None:
        for i in np.flatnonzero(~np.isfinite(self.values))[:1]:
            raise _Failure(f"value is {self.values[i]} at {self.named(self.points[i])}.")

    def non_negative(self, slack: Array | float = 0.0) -> None:
        for i in _worst(0, self.values, slack):
            raise _Failure(f"value is {self.values[i]:.6g} at {self.named(self.points[i])}.")

    def _matches(self, arguments: list[Array], rounding: float) -> None:
        """CVXPY's expression, at arguments that hold all the points."""
        from um2l_cvx.oracle import evaluate_expression

        convex, results = evaluate_expression(self.term.expression, arguments)
        found, values = np.ravel(results), self.values
        if found.shape != values.shape:
            raise _Failure(f"it has shape {results[0].shape}, which is not that of value.")
        for i in _worst(np.abs(found - values), 0, rounding * (np.abs(values) + 1)):
            where = self.named(self.points[i])
            raise _Failure(f"at {where} it is {found[i]:.9g}, but value is {values[i]:.9g}.")
        if not convex:
            raise _Failure("CVXPY's rules cannot show that it is convex. Use atoms that they can.")


def _call(method: Callable[..., Any], shape: tuple[int, ...], point: Array, *more: Any) -> Array:
    """The method's result, which must have this shape and leave its argument alone."""
    given, name = point.copy(), getattr(method, "__name__", "it")
    result = np.asarray(method(given, *more), dtype=float)
    if not np.array_equal(given, point, equal_nan=True):
        raise _Failure(f"{name} changes its argument in place.")
    if result.shape != shape:
        raise _Failure(f"{name} must return shape {shape}, but it returns {result.shape}.")
    return result


def _worst(low: Array | float, high: Array | float, slack: Array | float) -> list[Any]:
    """The index at which low most exceeds high + slack, if it does anywhere. NaN always does."""
    excess = np.where(np.less_equal(low, high), 0.0, np.subtract(low, high) - slack)
    if (excess <= 0).all():
        return []
    worst = np.argmax(np.where(np.isnan(excess), np.inf, excess))
    return [worst if excess.ndim == 1 else np.unravel_index(worst, excess.shape)]


def check_loss(loss: Loss) -> TermReport:
    """Test a loss against itself and against CVXPY, at shortfalls from -30 to 30.

    A failure is reported, not raised: end a test with ``assert report, report``. The checks are
    ``value`` (finite, entry by entry), ``non-negative``, ``non-decreasing``, ``convex``, ``cap``,
    ``vanishes``, ``conjugate`` (the Fenchel-Young inequality), ``tight conjugate`` (its equality),
    and ``gradient``, ``prox`` and ``expression`` if the loss has them. They try many points, and
    are no proof.
    """
    if not isinstance(loss, Loss):
        raise InputError(f"check_loss takes an instance of um.Loss, not {loss!r}.")
    return _LossTrial(loss).run(Loss, "non-decreasing", "convex", "cap", "vanishes")


class _LossTrial(_Trial):
    def __init__(self, loss: Loss) -> None:
        self.term, self.points = loss, _R

    def named(self, point: float) -> str:
        return f"r = {point:g}"

    @cached_property
    def values(self) -> Array:
        return self.at(_R)

    def at(self, r: Array) -> Array:
        return _call(self.term.value, r.shape, r)

    def chords(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The slopes between these shortfalls, and how far rounding may have moved them."""
        low, high = self.at(left), self.at(right)
        sizes = np.abs(low) + np.abs(high) + 1
        slopes = (high - low) / (right - left)
        return slopes, 1e-14 * sizes / (right - left) + _ROUNDING * np.abs(slopes)

    def value(self) -> None:
        super().value()
        if not np.allclose(self.at(_R[::-3]), self.values[::-3], rtol=_ROUNDING, atol=0):
            raise _Failure("an entry of value(r) depends on the other entries of r.")

    def non_decreasing(self) -> None:
        slopes, slack = self.chords(_R[:-1], _R[1:])
        for i in _worst(0, slopes, slack):
            raise _Failure(
                f"value falls between r = {_R[i]:g} and {_R[i + 1]:g}. Its argument is the "
                "shortfall, margin - (far - near), so larger is worse."
            )

    def convex(self) -> None:
        slopes, slack = self.chords(_R[:-1], _R[1:])
        for i in _worst(slopes[:-1], slopes[1:], slack[:-1] + slack[1:]):
            raise _Failure(
                f"the slope falls from {slopes[i]:.6g} to {slopes[i + 1]:.6g} around "
                f"r = {_R[i + 1]:g}."
            )

    def cap(self) -> None:
        cap, (slopes, slack) = self.term.cap, self.chords(_R[:-1], _R[1:])
        if not cap > 0:
            raise _Failure(f"cap must be positive, but it is {cap!r}.")
        for i in _worst(slopes, cap, slack):
            raise _Failure(f"cap is {cap:g}, but the slope near r = {_R[i]:g} is {slopes[i]:.6g}.")

    def vanishes(self) -> None:
        r = _R[_R <= 0]
        values = np.abs(self.at(r)) * bool(self.term.vanishes)
        for i in _worst(values, 0, 0):
            raise _Failure(
                f"vanishes is set, but value({r[i]:g}) is {values[i]:.6g}, which a certificate "
                "would leave out."
            )

    def conjugate(self) -> None:
        """conjugate(alpha) >= alpha r - value(r), for every alpha that a solver may try."""
        cap = self.term.cap
        spread = np.geomspace(1e-3, 1e3, 25) if np.isinf(cap) else cap * np.linspace(0, 1, 21)
        slopes, reached, _ = self._suprema()
        alpha, r = np.concatenate([[0], spread, slopes]), np.concatenate([_R, _FAR, reached])
        claimed = _call(self.term.conjugate, alpha.shape, alpha)
        for at in np.flatnonzero(~np.isfinite(claimed))[:1]:
            raise _Failure(
                f"conjugate({alpha[at]:g}) is {claimed[at]}, but it must be finite from 0 to "
                f"cap = {cap:g}. Is cap the largest slope? For x log x use scipy.special.xlogy."
            )
        values = self.at(r)
        r, values = r[np.isfinite(values)], values[np.isfinite(values)]
        gains = np.outer(alpha, r) - values
        slack = _ROUNDING * (np.abs(np.outer(alpha, r)) + np.abs(values) + 1e-3)
        beyond = "Is cap the largest slope? "
        for i, j in _worst(gains, claimed[:, None], slack):
            raise _Failure(
                f"conjugate({alpha[i]:.6g}) is {claimed[i]:.9g}, but alpha r - value(r) reaches "
                f"{gains[i, j]:.9g} at r = {r[j]:.6g}. {beyond * bool(r[j] > _R[-1])}{_TOO_LOW}"
            )

    def tight_conjugate(self) -> None:
        alpha, r, most = self._suprema()
        claimed = _call(self.term.conjugate, alpha.shape, alpha)
        for i in _worst(claimed, most, 10 * _ROUNDING * (np.abs(alpha * r) + np.abs(most) + 1)):
            raise _Failure(
                f"conjugate({alpha[i]:.6g}) is {claimed[i]:.9g}, but alpha r - value(r) is at "
                f"most {most[i]:.9g}. {_TOO_HIGH}"
            )

    def _suprema(self) -> tuple[Array, Array, Array]:
        """Slopes alpha, with the r that maximises alpha r - value(r), and that maximum.

        For the slope of a chord, the maximum lies between the chord's ends.
        """
        slopes = self.chords(_R[:-1], _R[1:])[0]
        allowed = (slopes >= 0) & (slopes <= self.term.cap)
        alpha, low, high = slopes[allowed], _R[:-1][allowed], _R[1:][allowed]
        for _ in range(_TRISECTIONS):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            rises = alpha * (right - left) > self.at(right) - self.at(left)
            low, high = np.where(rises, left, low), np.where(rises, high, right)
        return alpha, low, alpha * low - self.at(low)

    def _slope_range(self, r: Array) -> tuple[Array, Array, Array]:
        """A slope at r lies between those of a chord that ends there and one that begins there."""
        (left, one), (right, other) = self.chords(r - _NUDGE, r), self.chords(r, r + _NUDGE)
        return (left + right) / 2, np.abs(right - left) / 2, one + other + _ROUNDING

    def gradient(self) -> None:
        claimed = _call(self.term.gradient, _R.shape, _R)
        middle, radius, slack = self._slope_range(_R)
        for i in _worst(np.abs(claimed - middle), radius, slack):
            raise _Failure(
                f"gradient({_R[i]:g}) is {claimed[i]:.6g}, but the slope of value is "
                f"{middle[i]:.6g}."
            )

    def prox(self) -> None:
        """The s that prox returns must have (r - s) / step as a slope."""
        for step in 0.1, 1.0, np.resize([0.3, 4.0, 25.0], len(_R)):
            s, steps = _call(self.term.prox, _R.shape, _R, step), np.broadcast_to(step, _R.shape)
            (middle, radius, slack), implied = self._slope_range(s), (_R - s) / step
            for i in _worst(np.abs(implied - middle), radius, slack + 1e-7 * (1 + np.abs(middle))):
                raise _Failure(
                    f"prox({_R[i]:g}, {steps[i]:g}) is {s[i]:.6g}, where the slope of value would "
                    f"have to be {implied[i]:.6g}, but is {middle[i]:.6g}."
                )

    def expression(self) -> None:
        self._matches([_R], _ROUNDING)


def check_penalty(penalty: Penalty, d: int = 4, *, random_state: Seed = 0) -> TermReport:
    """Test a penalty against itself and against CVXPY, at random PSD matrices of size d x d.

    A failure is reported, not raised: end a test with ``assert report, report``. The checks are
    ``value`` (finite), ``non-negative``, ``convex``, ``conjugate`` (the Fenchel-Young inequality),
    ``tight conjugate`` (its equality), and ``gradient``, ``prox`` and ``expression`` if the penalty
    has them. They try many points, and are no proof.
    """
    if not isinstance(penalty, Penalty):
        raise InputError(f"check_penalty takes an instance of um.Penalty, not {penalty!r}.")
    trial = _PenaltyTrial(penalty, as_count(d, "d"), as_generator(random_state))
    return trial.run(Penalty, "convex")


class _PenaltyTrial(_Trial):
    def __init__(self, penalty: Penalty, d: int, rng: np.random.Generator) -> None:
        def gram(rank: int) -> Array:
            L = rng.normal(size=(d, rank))
            return symmetrize(L @ L.T) / rank

        self.term, self.d = penalty, d
        #: Well inside the cone, and in general position, where a convex function has no kink.
        self.inner = [size * (gram(d) + 0.2 * np.eye(d)) for size in _SIZES]
        edges = [np.eye(d), np.ones((d, d)), np.diag(rng.random(d)), np.diag(np.eye(d)[0])]
        low = [size * gram(rank) for size, rank in product(_SIZES, (1, 2))]
        self.points = [np.zeros((d, d)), *edges, *low, *self.inner]
        self.indefinite = [gram(d) - gram(d) for _ in _SIZES]

    def named(self, point: Array) -> str:
        return f"a matrix of rank {np.linalg.matrix_rank(point)} and trace {np.trace(point):.3g}"

    def at(self, M: Array) -> float:
        return float(_call(self.term.value, (), M))

    def claimed(self, Z: Array) -> float:
        return float(_call(self.term.conjugate, (), Z))

    @cached_property
    def values(self) -> Array:
        return np.array([self.at(M) for M in self.points])

    @cached_property
    def slopes(self) -> list[Array]:
        """The gradient at each inner matrix, by central differences."""
        found = []
        for M in self.inner:
            G, step = np.zeros_like(M), _NUDGE * np.trace(M) / self.d
            for i, j in zip(*np.triu_indices(self.d), strict=True):
                E = np.zeros_like(M)
                E[i, j] = E[j, i] = step
                G[i, j] = G[j, i] = (self.at(M + E) - self.at(M - E)) / (2 * E.sum())
            found.append(G)
        return found

    def non_negative(self, slack: Array | float = _ROUNDING) -> None:
        super().non_negative(slack * np.trace(self.points, axis1=1, axis2=2))

    def convex(self) -> None:
        ends = list(combinations(range(len(self.points)), 2))
        middles = [(self.points[i] + self.points[j]) / 2 for i, j in ends]
        found, means = np.array([self.at(M) for M in middles]), self.values[ends].mean(axis=1)
        for i in _worst(found, means, _ROUNDING * (np.abs(means) + 1)):
            raise _Failure(
                f"value is {found[i]:.6g} midway between two matrices, above the mean of their "
                f"values, {means[i]:.6g}."
            )

    def conjugate(self) -> None:
        """conjugate(Z) >= <Z, M> - value(M), for Z around the slopes and M along promising rays."""
        zero = np.zeros((self.d, self.d))
        if not np.isfinite(at_zero := self.claimed(zero)):
            raise _Failure(f"conjugate(0) is {at_zero}, but it is minus the least value.")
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
            inside = np.isfinite(self.claimed(2**middle * Z))
            low, high = (middle, high) if inside else (low, middle)
        return 2**low * Z

    def _bounds_the_gains(self, Z: Array, rays: list[Array]) -> None:
        if (claimed := self.claimed(Z)) == np.inf:
            return
        tried = [*self.points, *(t * symmetrize(M) for M, t in product(rays, _ALONG_A_RAY))]
        inner, values = np.array([(np.vdot(Z, M), self.at(M)) for M in tried]).T
        gains = np.where(np.isfinite(values), inner - values, -np.inf)  # far out it may overflow
        sizes = np.array([np.vdot(np.abs(Z), np.abs(M)) for M in tried])
        for i in _worst(gains, claimed, _ROUNDING * (sizes + np.abs(values) + 1e-3)):
            raise _Failure(
                f"conjugate(Z) is {claimed:.9g} for a Z of norm {np.linalg.norm(Z):.3g}, but "
                f"<Z, M> - value(M) reaches {gains[i]:.9g} at {self.named(tried[i])}. {_TOO_LOW}"
            )

    def tight_conjugate(self) -> None:
        for M, G in zip(self.inner, self.slopes, strict=True):
            if fault := self._excess(M, G):
                raise _Failure(f"for the slope Z of value at {self.named(M)}, {fault} {_TOO_HIGH}")

    def _excess(self, M: Array, Z: Array) -> str | None:
        """Where Z is a slope at M, the conjugate equals <Z, M> - value(M)."""
        value, claimed = self.at(M), self.claimed((1 - _INWARDS) * Z)
        most = float(np.vdot(Z, M)) - value
        if (
            claimed
            <= most + _EQUALITY * (np.linalg.norm(Z) * np.linalg.norm(M) + value) + _ROUNDING
        ):
            return None
        return f"conjugate(Z) is {claimed:.6g}, but <Z, M> - value(M) is {most:.6g}."

    def gradient(self) -> None:
        for M, G in zip(self.inner, self.slopes, strict=True):
            claimed = symmetrize(_call(self.term.gradient, M.shape, M))
            error = np.abs(claimed - G)
            noise = _ROUNDING * self.at(M) * self.d / np.trace(M)
            if not error.max() <= _EQUALITY * np.abs(G).max() + noise:
                i, j = np.unravel_index(error.argmax(), M.shape)
                raise _Failure(
                    f"at {self.named(M)} its entry ({i}, {j}) is {claimed[i, j]:.6g}, but the "
                    f"slope of value is {G[i, j]:.6g}."
                )

    def prox(self) -> None:
        """No move from its result towards a PSD matrix may lower what it minimises."""
        mixed = [size * V for size, V in zip(_SIZES, self.indefinite, strict=True)]
        for V, step in product([*self.inner, *mixed], (0.02, 0.5, 3.0)):
            P = symmetrize(_call(self.term.prox, V.shape, V, step))
            nearby = [
                project_psd(P + sign * np.abs(P).max() * E / 10)
                for E in self.indefinite
                for sign in (1, -1)
            ]
            goals = [*self.points[:5], 2 * P, project_psd(V), *nearby]
            tried = [P, *(P + t * (M - P) for M, t in product(goals, (1e-3, 0.1)))]
            costs = np.array([step * self.at(M) + np.sum((M - V) ** 2) / 2 for M in tried])
            if not costs[0] <= costs.min() + _ROUNDING * (abs(costs[0]) + np.sum(V**2)):
                raise _Failure(
                    f"with step {step:g} it returns {self.named(P)}, at which step value(M) + "
                    f"|M - V|^2 / 2 is {costs[0]:.9g}, but a matrix nearby has {costs.min():.9g}."
                )
            fault = self._excess(P, (V - P) / step)
            if fault and not any(map(self._excess, self.inner, self.slopes)):
                raise _Failure(
                    f"for M = prox(V, step) and Z = (V - M) / step, {fault} Do prox and conjugate "
                    "range over the same matrices, PSD or all symmetric?"
                )

    def expression(self) -> None:
        self._matches(self.points, 100 * _ROUNDING)
