"""How finely a column was recorded, judged from its values alone."""

import math
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import EPS

#: Rounding errors that arithmetic may pile up, in units of the last place.
PILED_UP = 4.0
_EPS32 = float(np.finfo(np.float32).eps)
_SAMPLE = 200  # values that are tried as text
_GAPS = 7  # gaps between neighbouring values that must share a step
_WINDOWS = 16  # runs of neighbouring values in which a step is sought
_ERRORS = [EPS, 4 * EPS, 32 * EPS, 1024 * EPS]  # what rescaling may have done to float64 values
_CLEAR = 8  # a step can show if it is this many times the error of the values
_CHANCE = 1e-6  # that values off any grid would fit one so well


@dataclass(frozen=True)
class Precision:
    """A value x may be off by about ``relative * |x|``, and by half a step of some grid.

    Several grids may fit: ninths that are written with four decimals lie close to two.
    """

    relative: float
    steps: list[float]
    whole: bool = False  # every value is a whole number


def precision_of(column: Array) -> Precision:
    values = np.unique(column)
    if (values == np.round(values)).all():
        return Precision(EPS, [float(math.gcd(*map(int, np.diff(values))))], whole=True)
    size = float(np.abs(values).max())
    sample = values[:: max(len(values) // _SAMPLE, 1)]
    with np.errstate(over="ignore"):
        narrow = sample.astype(np.float32)
    shortest, single = narrow.astype(str).astype(float), narrow.astype(float)
    if (single == sample).all():  # perhaps read from shorter text
        steps = _text_steps(_decimals(shortest), _digits(shortest), size)
        return Precision(_EPS32, steps + _lattice_steps(values, [_EPS32]))
    decimals, digits = _decimals(values), _digits(sample)
    # Text made from float32 values can show more digits than they have.
    was_single = (
        _near(shortest, sample)
        or (digits is not None and _near(_written(single, digits), sample))
        or (decimals is not None and _near(np.round(single, decimals), sample))
    )
    steps = _text_steps(decimals, digits, size)
    if max(steps, default=0) < _CLEAR * _ERRORS[-1] * size:  # no short text; rescaled, perhaps
        found = _lattice_steps(values, _ERRORS)
        # A grid as fine as float32's is probably that one, on which errors pile up.
        steps += found + [PILED_UP * step for step in found if step < PILED_UP * _EPS32 * size]
    return Precision(_EPS32 if was_single else EPS, steps)


def _decimals(values: Array) -> int | None:
    return next((k for k in range(1, 16) if _near(np.round(values, k), values)), None)


def _digits(values: Array) -> int | None:
    return next((k for k in range(1, 16) if _near(_written(values, k), values)), None)


def _text_steps(decimals: int | None, digits: int | None, size: float) -> list[float]:
    """The steps of formats like %.2f and %.6g. The second is coarsest among the largest values."""
    fixed = [] if decimals is None else [10.0**-decimals]
    return fixed + ([] if digits is None else [10.0 ** (math.floor(math.log10(size)) + 1 - digits)])


def _near(a: Array, b: Array) -> bool:
    """Equal, but for the last bits, which quick parsers of text get wrong."""
    return bool((np.abs(a - b) <= 2 * EPS * np.abs(b)).all())


def _written(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values.tolist()])


def _lattice_steps(values: Array, errors: list[float]) -> list[float]:
    """The steps of grids on which some of the sorted values lie.

    Shifting and scaling a column, as z-scores do, keeps its grid. The grid of floats changes with
    their size, so it shows only among neighbours. ``errors`` are guesses at the relative error of
    the values.
    """
    gaps = np.diff(values)
    if len(gaps) < _GAPS:
        return []
    starts = np.linspace(0, len(gaps) - _GAPS, _WINDOWS).astype(int)
    groups = [np.sort(gaps)[: 3 * _GAPS], *(np.sort(gaps[at : at + _GAPS]) for at in starts)]
    size = float(np.abs(values).max())
    steps = {_common_step(group.tolist(), error * size) for group in groups for error in errors}
    return sorted(steps - {0.0})


def _common_step(gaps: list[float], error: float) -> float:
    """A length of which all these sorted gaps are whole multiples, to within their error, or 0."""
    unit, count, chance = gaps[0], 1, 1.0  # unit = count * step
    for gap in gaps[1:]:
        step = unit / count
        if step < _CLEAR * error:
            return 0.0
        slack = error * (1 + gap / unit) / step
        finer = _denominator(gap / step, slack)
        chance *= min(2 * slack * finer**2, 1.0)  # that any ratio is so near such a fraction
        unit, count = gap, round(gap * count * finer / unit)
    return unit / count if chance < _CHANCE else 0.0


def _denominator(ratio: float, slack: float) -> int:
    """That of the first continued fraction within ``slack`` of ``ratio``."""
    before, q, rest = 0, 1, ratio % 1
    while rest > 0 and abs(q * ratio - round(q * ratio)) > q * slack:
        term, rest = divmod(1 / rest, 1)
        before, q = q, int(term) * q + before
    return q
