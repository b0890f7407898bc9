"""``check_loss``."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array
from um2l_cvx.problems import Loss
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

_SIZES = np.geomspace(1e-3, 30, 41)
#: Shortfalls: round numbers, where kinks tend to be, and others of every size.
_R = np.unique(np.concatenate([np.arange(-32, 33) / 8, _SIZES, -_SIZES]).round(9))
#: Only very far out does a ``cap`` that is a little too large show.
_FAR = np.outer([-1, 1], np.geomspace(1e2, 1e8, 7)).ravel()
_NUDGE = 1e-5  # the step of a difference quotient
_TRISECTIONS = 60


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
    trial = _Trial(loss)
    checks = {
        "value": trial.finite,
        "non-negative": trial.non_negative,
        "non-decreasing": trial.non_decreasing,
        "convex": trial.convex,
        "cap": trial.cap,
        "vanishes": trial.vanishes,
        "conjugate": trial.conjugate,
        "tight conjugate": trial.tight,
        "gradient": trial.gradient,
        "prox": trial.prox,
        "expression": trial.expression,
    }
    return run_checks(loss, Loss, checks)


@dataclass(frozen=True)
class _Trial:
    loss: Loss

    def value(self, r: Array) -> Array:
        return call(self.loss.value, r.shape, r)

    def chords(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The slopes between these shortfalls, and how far rounding may have moved them."""
        low, high = self.value(left), self.value(right)
        sizes = np.abs(low) + np.abs(high) + 1
        slopes = (high - low) / (right - left)
        return slopes, 1e-14 * sizes / (right - left) + ROUNDING * np.abs(slopes)

    def finite(self) -> None:
        values = self.value(_R)
        for at in np.flatnonzero(~np.isfinite(values))[:1]:
            raise Failure(f"value({_R[at]:g}) is {values[at]}.")
        if not np.allclose(self.value(_R[::-3]), values[::-3], rtol=ROUNDING, atol=0):
            raise Failure("an entry of value(r) depends on the other entries of r.")

    def non_negative(self) -> None:
        values = self.value(_R)
        for i in worst_excess(0, values, 0):
            raise Failure(f"value({_R[i]:g}) is {values[i]:.6g}.")

    def non_decreasing(self) -> None:
        slopes, slack = self.chords(_R[:-1], _R[1:])
        for i in worst_excess(0, slopes, slack):
            raise Failure(
                f"value falls between r = {_R[i]:g} and {_R[i + 1]:g}. Its argument is the "
                "shortfall, margin - (far - near), so larger is worse."
            )

    def convex(self) -> None:
        slopes, slack = self.chords(_R[:-1], _R[1:])
        for i in worst_excess(slopes[:-1], slopes[1:], slack[:-1] + slack[1:]):
            raise Failure(
                f"the slope falls from {slopes[i]:.6g} to {slopes[i + 1]:.6g} around "
                f"r = {_R[i + 1]:g}."
            )

    def cap(self) -> None:
        cap, (slopes, slack) = self.loss.cap, self.chords(_R[:-1], _R[1:])
        if not cap > 0:
            raise Failure(f"cap must be positive, but it is {cap!r}.")
        for i in worst_excess(slopes, cap, slack):
            raise Failure(f"cap is {cap:g}, but the slope near r = {_R[i]:g} is {slopes[i]:.6g}.")

    def vanishes(self) -> None:
        r = _R[_R <= 0]
        values = np.abs(self.value(r)) * bool(self.loss.vanishes)
        for i in worst_excess(values, 0, 0):
            raise Failure(
                f"vanishes is set, but value({r[i]:g}) is {values[i]:.6g}, which a certificate "
                "would leave out."
            )

    def conjugate(self) -> None:
        """conjugate(alpha) >= alpha r - value(r), for every alpha that a solver may try."""
        cap = self.loss.cap
        spread = np.geomspace(1e-3, 1e3, 25) if np.isinf(cap) else cap * np.linspace(0, 1, 21)
        slopes, reached, _ = self._suprema()
        alpha, r = np.concatenate([[0], spread, slopes]), np.concatenate([_R, _FAR, reached])
        claimed = call(self.loss.conjugate, alpha.shape, alpha)
        for at in np.flatnonzero(~np.isfinite(claimed))[:1]:
            raise Failure(
                f"conjugate({alpha[at]:g}) is {claimed[at]}, but it must be finite from 0 to "
                f"cap = {cap:g}. Is cap the largest slope? For x log x use scipy.special.xlogy."
            )
        values = self.value(r)
        r, values = r[np.isfinite(values)], values[np.isfinite(values)]
        gains = np.outer(alpha, r) - values
        slack = ROUNDING * (np.abs(np.outer(alpha, r)) + np.abs(values) + 1e-3)
        beyond = "Is cap the largest slope? "
        for i, j in worst_excess(gains, claimed[:, None], slack):
            raise Failure(
                f"conjugate({alpha[i]:.6g}) is {claimed[i]:.9g}, but alpha r - value(r) reaches "
                f"{gains[i, j]:.9g} at r = {r[j]:.6g}. {beyond * bool(r[j] > _R[-1])}{TOO_LOW}"
            )

    def tight(self) -> None:
        alpha, r, most = self._suprema()
        claimed = call(self.loss.conjugate, alpha.shape, alpha)
        for i in worst_excess(
            claimed, most, 10 * ROUNDING * (np.abs(alpha * r) + np.abs(most) + 1)
        ):
            raise Failure(
                f"conjugate({alpha[i]:.6g}) is {claimed[i]:.9g}, but alpha r - value(r) is at "
                f"most {most[i]:.9g}. {TOO_HIGH}"
            )

    def _suprema(self) -> tuple[Array, Array, Array]:
        """Slopes alpha, with the r that maximises alpha r - value(r), and that maximum.

        For the slope of a chord, the maximum lies between the chord's ends.
        """
        slopes = self.chords(_R[:-1], _R[1:])[0]
        allowed = (slopes >= 0) & (slopes <= self.loss.cap)
        alpha, low, high = slopes[allowed], _R[:-1][allowed], _R[1:][allowed]
        for _ in range(_TRISECTIONS):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            rises = alpha * (right - left) > self.value(right) - self.value(left)
            low, high = np.where(rises, left, low), np.where(rises, high, right)
        return alpha, low, alpha * low - self.value(low)

    def _slope_range(self, r: Array) -> tuple[Array, Array, Array]:
        """A slope at r lies between those of a chord that ends there and one that begins there."""
        (left, one), (right, other) = self.chords(r - _NUDGE, r), self.chords(r, r + _NUDGE)
        return (left + right) / 2, np.abs(right - left) / 2, one + other + ROUNDING

    def gradient(self) -> None:
        claimed = call(self.loss.gradient, _R.shape, _R)
        middle, radius, slack = self._slope_range(_R)
        for i in worst_excess(np.abs(claimed - middle), radius, slack):
            raise Failure(
                f"gradient({_R[i]:g}) is {claimed[i]:.6g}, but the slope of value is "
                f"{middle[i]:.6g}."
            )

    def prox(self) -> None:
        """The s that prox returns must have (r - s) / step as a slope."""
        for step in 0.1, 1.0, np.resize([0.3, 4.0, 25.0], len(_R)):
            self._prox_at(step)

    def _prox_at(self, step: Array | float) -> None:
        s, steps = call(self.loss.prox, _R.shape, _R, step), np.broadcast_to(step, _R.shape)
        middle, radius, slack = self._slope_range(s)
        implied = (_R - s) / step
        for i in worst_excess(
            np.abs(implied - middle), radius, slack + 1e-7 * (1 + np.abs(middle))
        ):
            raise Failure(
                f"prox({_R[i]:g}, {steps[i]:g}) is {s[i]:.6g}, where the slope of value would "
                f"have to be {implied[i]:.6g}, but is {middle[i]:.6g}."
            )

    def expression(self) -> None:
        from um2l_cvx.oracle import evaluate_expression

        convex, (found,) = evaluate_expression(self.loss.expression, [_R])
        if found.shape != _R.shape:
            raise Failure(f"it must keep the shape of r, but gives shape {found.shape}.")
        values = self.value(_R)
        for i in worst_excess(np.abs(found - values), 0, ROUNDING * (np.abs(values) + 1)):
            raise Failure(f"at r = {_R[i]:g} it is {found[i]:.9g}, but value is {values[i]:.9g}.")
        if not convex:
            raise Failure(NOT_DCP)
