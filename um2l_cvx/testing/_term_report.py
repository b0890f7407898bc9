"""Running the checks of a term, and saying what they found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array

#: Two values may differ by this share of their size, for rounding.
ROUNDING = 1e-9

TOO_LOW = "A conjugate that is too low gives false certificates."
TOO_HIGH = "A conjugate that is too high keeps the gap open."
NOT_DCP = "CVXPY's rules cannot show that it is convex. Build it from atoms that they can."

_OPTIONAL = "gradient", "prox", "expression"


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


class Failure(Exception):
    """A check's finding."""


def run_checks(term: object, base: type, checks: Mapping[str, Callable[[], None]]) -> TermReport:
    """The first check is of ``value``, against which all the others are made."""
    failures: dict[str, str] = {}
    skipped = {}
    for name, check in checks.items():
        if name in _OPTIONAL and not overrides(term, base, name):
            skipped[name] = "it has no such method."
        elif "value" in failures:
            skipped[name] = "it needs a sound value."
        else:
            try:
                with np.errstate(all="ignore"):  # what comes of an overflow is judged
                    check()
            except Failure as failure:
                failures[name] = str(failure)
            except Exception as error:
                failures[name] = f"it raised {type(error).__name__}: {error}"
    ran = tuple(name for name in checks if name not in skipped)
    return TermReport(term=repr(term), checks=ran, failures=failures, skipped=skipped)


def call(method: Callable[..., Any], shape: tuple[int, ...], point: Array, *more: Any) -> Array:
    """The method's result, which must have this shape and leave its argument alone."""
    given, name = point.copy(), getattr(method, "__name__", "it")
    result = np.asarray(method(given, *more), dtype=float)
    if not np.array_equal(given, point, equal_nan=True):
        raise Failure(f"{name} changes its argument in place.")
    if result.shape != shape:
        raise Failure(f"{name} must return shape {shape}, but it returns {result.shape}.")
    return result


def worst_excess(low: Array | float, high: Array | float, slack: Array | float) -> list[Any]:
    """The index at which low most exceeds high + slack, if it does anywhere. NaN always does."""
    excess = np.where(np.less_equal(low, high), 0.0, np.subtract(low, high) - slack)
    if (excess <= 0).all():
        return []
    worst = np.argmax(np.where(np.isnan(excess), np.inf, excess))
    return [worst if excess.ndim == 1 else np.unravel_index(worst, excess.shape)]
