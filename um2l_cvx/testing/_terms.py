"""``check_loss`` and ``check_penalty``: a term's methods against each other, and against CVXPY."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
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

_CONJUGATES, _OPTIONAL = ("conjugate", "tight conjugate"), ("gradient", "prox", "expression")
_SPANS = np.geomspace(1e-3, 30, 41)
#: Shortfalls: round numbers, where kinks tend to be, and others of every size.
_R = np.unique(np.concatenate([np.arange(-32, 33) / 8, _SPANS, -_SPANS]).round(9))
#: Only very far out does a ``cap`` that is a little too large show.
_FAR = np.outer([-1, 1], np.geomspace(1e2, 1e8, 7)).ravel()
_SIZES = 0.03, 0.3, 1.0, 3.0, 20.0  # of the matrices' entries
_ALONG_A_RAY = np.geomspace(1e-3, 1e5, 17)
_HALVINGS = 20
_NUDGE = 1e-5  # the step of a difference quotient; for a matrix, as a share of it
#: A matrix's slope by differences may lie just outside the conjugate's domain, so it is shrunk by
#: this share. The equality can then be tested only to the second.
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
    """The checks of a convex function, each the method of its name. Points come in stacks."""

    term: Any
    points: Array

    @abstractmethod
    def each(self, method: Callable[..., Any], points: Array) -> Array:
        """The number that a method of the term gives for each point."""

    @abstractmethod
    def named(self, point: Array) -> str: ...

    def at(self, points: Array) -> Array:
        return self.each(self.term.value, points)

    @cached_property
    def values(self) -> Array:
        return self.at(self.points)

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

    def non_negative(self) -> None:
        slack = _ROUNDING * np.einsum("nii->n", self.points) if self.points.ndim > 1 else 0.0
        for i in _worst(0, self.values, slack):
            raise _Failure(f"value is {self.values[i]:.6g} at {self.named(self.points[i])}.")

    def convex(self) -> None:
        ends = np.array(np.triu_indices(len(self.points), 1))
        middles, means = self.points[ends].mean(axis=0), self.values[ends].mean(axis=0)
        for i in _worst(found := self.at(middles), means, _ROUNDING * (np.abs(means) + 1e-3)):
            raise _Failure(
                f"value is {found[i]:.6g} at {self.named(middles[i])}, which is midway between two "
                f"points whose mean value is only {means[i]:.6g}."
            )

    def _bounds_the_gains(self, slopes: Array, points: Array, advice: str = "") -> None:
        """The Fenchel-Young inequality, for each slope against each point."""
        claimed, values = self.each(self.term.conjugate, slopes), self.at(points)
        Z, X = (each.reshape(len(each), -1) for each in (slopes, points))
        gains = np.where(np.isfinite(values), Z @ X.T - values, -np.inf)  # far out it may overflow
        slack = _ROUNDING * (np.abs(Z) @ np.abs(X.T) + np.abs(values) + 1e-3)
        for i, j in _worst(gains, claimed[:, None], slack):
            raise _Failure(
                f"conjugate is {claimed[i]:.9g} for a slope of size {np.linalg.norm(Z[i]):.6g}, "
                f"but <slope, x> - value(x) reaches {gains[i, j]:.9g} at {self.named(points[j])}. "
                f"A conjugate that is too low gives false certificates.{advice}"
            )

    def _loose(self, slopes: Array, points: Array, inwards: float, share: float) -> str | None:
        """Its equality, for each slope at its own point."""
        claimed, values = self.each(self.term.conjugate, (1 - inwards) * slopes), self.at(points)
        Z, X = (each.reshape(len(each), -1) for each in (slopes, points))
        most, sizes = (Z * X).sum(axis=1) - values, np.linalg.norm([Z, X], axis=2).prod(axis=0)
        for i in _worst(claimed, most, share * (sizes + np.abs(values)) + 10 * _ROUNDING):
            return (
                f"conjugate is {claimed[i]:.9g} for the slope at {self.named(points[i])}, but "
                f"<slope, x> - value(x) is {most[i]:.9g}. Too high a conjugate keeps the gap open."
            )
        return None

    def _is_slope(self, claimed: Array, points: Array, slopes: Array, slack: Array) -> None:
        for at in _worst(np.abs(claimed - slopes), 0, slack):
            i, *entry = np.ravel(at).tolist()
            raise _Failure(
                f"at {self.named(points[i])} it implies a slope of {claimed[at]:.6g}"
                f"{f' in entry {entry}' * bool(entry)}, but that of value is {slopes[at]:.6g}."
            )

    def expression(self) -> None:
        from um2l_cvx.oracle import evaluate_expression

        is_loss, values = self.points.ndim == 1, self.values
        arguments, share = ([self.points], _ROUNDING) if is_loss else ([*self.points], 1e-7)
        convex, results = evaluate_expression(self.term.expression, arguments)
        if (found := np.ravel(results)).shape != values.shape:
            raise _Failure(f"it has shape {results[0].shape}, which is not that of value.")
        for i in _worst(np.abs(found - values), 0, share * (np.abs(values) + 1)):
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

    def each(self, method: Callable[..., Any], points: Array) -> Array:
        return _call(method, points.shape, points)

    def named(self, point: Array) -> str:
        return f"r = {point:g}"

    def _chords(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The slopes between these shortfalls, and how far rounding may have moved them."""
        low, high = self.at(left), self.at(right)
        slopes, sizes = (high - low) / (right - left), np.abs(low) + np.abs(high) + 1
        return slopes, 1e-14 * sizes / (right - left) + _ROUNDING * np.abs(slopes)

    def _slopes(self, r: Array) -> tuple[Array, Array]:
        """The middle and the radius of the slopes at r, from the chords on either side."""
        (left, one), (right, other) = self._chords(r - _NUDGE, r), self._chords(r, r + _NUDGE)
        return (left + right) / 2, np.abs(right - left) / 2 + one + other + _ROUNDING

    @cached_property
    def _tangents(self) -> tuple[Array, Array]:
        """The slopes that are within the cap, and their shortfalls."""
        slopes, cap = self._slopes(_R)[0], self.term.cap
        within = slopes <= cap * (1 + _ROUNDING)
        return slopes[within].clip(0, cap), _R[within]

    def value(self) -> None:
        super().value()
        if not np.allclose(self.at(_R[::-3]), self.values[::-3], rtol=_ROUNDING, atol=0):
            raise _Failure("an entry of value(r) depends on the other entries of r.")

    def non_decreasing(self) -> None:
        slopes, slack = self._chords(_R[:-1], _R[1:])
        for i in _worst(0, slopes, slack):
            raise _Failure(
                f"value falls between r = {_R[i]:g} and {_R[i + 1]:g}. Its argument is the "
                "shortfall, margin - (far - near), so larger is worse."
            )

    def cap(self) -> None:
        cap, (slopes, slack) = self.term.cap, self._chords(_R[:-1], _R[1:])
        if not cap > 0:
            raise _Failure(f"cap must be positive, but it is {cap!r}.")
        for i in _worst(slopes, cap, slack):
            raise _Failure(f"cap is {cap:g}, but the slope near r = {_R[i]:g} is {slopes[i]:.6g}.")

    def vanishes(self) -> None:
        for i in _worst(np.abs(self.values) * (_R <= 0) * bool(self.term.vanishes), 0, 0):
            raise _Failure(
                f"vanishes is set, but value({_R[i]:g}) is {self.values[i]:.6g}, which a "
                "certificate would leave out."
            )

    def conjugate(self) -> None:
        cap, advice = self.term.cap, " Is cap the largest slope?"
        spread = np.geomspace(1e-3, 1e3, 25) if np.isinf(cap) else cap * np.linspace(0, 1, 21)
        claimed = self.each(self.term.conjugate, alpha := np.r_[0, spread, self._tangents[0]])
        for at in np.flatnonzero(~np.isfinite(claimed))[:1]:
            raise _Failure(
                f"conjugate({alpha[at]:g}) is {claimed[at]}, but it must be finite from 0 to "
                f"cap = {cap:g}.{advice} For x log x use scipy.special.xlogy."
            )
        self._bounds_the_gains(alpha, _R)
        self._bounds_the_gains(alpha, _FAR, advice)

    def tight_conjugate(self) -> None:
        if fault := self._loose(*self._tangents, 0.0, 10 * _ROUNDING):
            raise _Failure(fault)

    def gradient(self) -> None:
        self._is_slope(self.each(self.term.gradient, _R), _R, *self._slopes(_R))

    def prox(self) -> None:
        """The s that prox returns must have (r - s) / step as a slope."""
        for step in 0.1, 1.0, np.resize([0.3, 4.0, 25.0], len(_R)):
            slopes, slack = self._slopes(s := _call(self.term.prox, _R.shape, _R, step))
            self._is_slope((_R - s) / step, s, slopes, slack + 1e-7 * (1 + np.abs(slopes)))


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
        self.inner = np.array([size * (gram(d) + 0.2 * np.eye(d)) for size in _SIZES])
        edges = [np.eye(d), np.ones((d, d)), np.diag(rng.random(d)), np.diag(np.eye(d)[0])]
        low = [size * gram(rank) for size, rank in product(_SIZES, (1, 2))]
        self.points = np.array([np.zeros((d, d)), *edges, *low, *self.inner])
        self.indefinite = [gram(d) - gram(d) for _ in _SIZES]

    def each(self, method: Callable[..., Any], points: Array) -> Array:
        return np.array([_call(method, (), M) for M in points])

    def named(self, point: Array) -> str:
        return f"a matrix of rank {np.linalg.matrix_rank(point)} and trace {np.trace(point):.3g}"

    @cached_property
    def slopes(self) -> Array:
        """The gradient at each inner matrix, by central differences."""
        G, steps = np.zeros_like(self.inner), _NUDGE * np.einsum("nii->n", self.inner) / self.d
        for i, j in zip(*np.triu_indices(self.d), strict=True):
            E = np.zeros_like(G)
            E[:, i, j] = E[:, j, i] = steps
            rise = self.at(self.inner + E) - self.at(self.inner - E)
            G[:, i, j] = G[:, j, i] = rise / (2 * E.sum(axis=(1, 2)))
        return G

    def conjugate(self) -> None:
        """For Z around the slopes, against the points and along promising rays."""
        if not np.isfinite(at_zero := _call(self.term.conjugate, (), self.points[0])):
            raise _Failure(f"conjugate(0) is {at_zero}, but it is minus the least value.")
        for M, G, other in zip(self.inner, self.slopes, self.indefinite, strict=True):
            other = other * np.linalg.norm(G) / np.linalg.norm(other)
            edges = map(self._edge, (G, other, np.outer(M[0], M[0]), G + other))
            multiples = (t * G for t in (0, 0.5, 1 - _INWARDS, 1.01, 2))
            Z = np.array([*multiples, other, G + other, *edges])
            leading = (np.outer(v, v) for v in np.linalg.eigh(Z)[1][..., -1])
            rays = [M, *leading, *map(project_psd, Z)]
            along = [t * symmetrize(ray) for ray, t in product(rays, _ALONG_A_RAY)]
            self._bounds_the_gains(Z, np.array([*self.points, *along]))

    def _edge(self, Z: Array) -> Array:
        """The largest multiple at which the conjugate is finite, since a wrong domain shows there.
        If the conjugate is finite far out, Z will do."""
        low, high = -20.0, 20.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            inside = np.isfinite(_call(self.term.conjugate, (), 2**middle * Z))
            low, high = (middle, high) if inside else (low, middle)
        return Z if high == 20 else 2**low * Z

    def tight_conjugate(self) -> None:
        if fault := self._loose(self.slopes, self.inner, _INWARDS, _EQUALITY):
            raise _Failure(fault)

    def gradient(self) -> None:
        claimed = np.array([symmetrize(_call(self.term.gradient, M.shape, M)) for M in self.inner])
        noise = _ROUNDING * self.at(self.inner) * self.d / np.einsum("nii->n", self.inner)
        slack = _EQUALITY * np.abs(self.slopes).max(axis=(1, 2)) + noise
        self._is_slope(claimed, self.inner, self.slopes, slack[:, None, None])

    def prox(self) -> None:
        """No move from its result towards a PSD matrix may lower what it minimises."""
        mixed = [size * V for size, V in zip(_SIZES, self.indefinite, strict=True)]
        for V, step in product([*self.inner, *mixed], (0.02, 0.5, 3.0)):
            P = symmetrize(_call(self.term.prox, V.shape, V, step))
            moves = (
                share * np.abs(P).max() * E for E, share in product(self.indefinite, (0.1, -0.1))
            )
            goals = [*self.points[:5], 2 * P, project_psd(V), *(project_psd(P + E) for E in moves)]
            tried = np.array([P, *(P + t * (M - P) for M, t in product(goals, (1e-3, 0.1)))])
            costs = step * self.at(tried) + np.sum((tried - V) ** 2, axis=(1, 2)) / 2
            if not costs[0] <= costs.min() + _ROUNDING * (abs(costs[0]) + np.sum(V**2)):
                raise _Failure(
                    f"with step {step:g} it returns {self.named(P)}, at which step value(M) + "
                    f"|M - V|^2 / 2 is {costs[0]:.9g}, but a matrix nearby has {costs.min():.9g}."
                )
            fault = self._loose((V - P)[None] / step, P[None], _INWARDS, _EQUALITY)
            if fault and not self._loose(self.slopes, self.inner, _INWARDS, _EQUALITY):
                raise _Failure(
                    f"for x = prox(V, step), whose slope is (V - x) / step, {fault} Do prox and "
                    "conjugate range over the same matrices, PSD or all symmetric?"
                )
