"""The caller's linear constraints: their checks, a point inside them, and their face.

If A is PSD and tr(A M) <= 0, then M A = 0. No multiplier can enforce that, so it is imposed on the
form of M. Every test of that is in each column's own units, or a small one could pass for rounding.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from um2l_cvx._base.checks import as_choice, as_floats, frozen
from um2l_cvx._base.errors import InfeasibleError, InputError, TooLargeError
from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx._numerics.linalg import EPS, symmetrize
from um2l_cvx._numerics.logdet import analytic_centre
from um2l_cvx.problems.cone import Support
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.constraints import Linear
from um2l_cvx.problems.rounding import proves_psd

MAX_ENTRIES = 50_000_000  # in all the matrices A together
_NEARLY = 1e-9  # constraints contradict each other if changing them by this fraction shows it
_ROOMY = 1e-9  # the search ends once moving a point exactly into the constraints costs this little
_NARROW = 1e-3  # of its limits: a band that is first tried as an equality
_ROUNDING = 4 * EPS  # for each column, as a share of the terms that make up an entry
_SINGLE_ROUNDING = 2.0**-23
_DEPENDENT, _INDEPENDENT = 1e-12, 1e-8  # singular values between these are in doubt


@dataclass(frozen=True, eq=False)
class LinearConstraint:
    """lower <= tr(A M) <= upper, for each metric M. Only the symmetric part of A matters.

    A semidefinite A with a limit of 0 excludes its directions. If its entries were rounded to
    single precision, the eigenvalues that are only that rounding are removed from ``A``.
    """

    A: Array
    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        A = as_floats(self.A, "The A of a constraint", ndim=2)
        if A.shape[0] != A.shape[1] or np.abs(A).max(initial=0) > 1e60:
            raise InputError(
                f"The A of a constraint must be square, with entries below 1e60, but its shape is "
                f"{A.shape} and its largest entry {np.abs(A).max(initial=0):.1e}."
            )
        for name, absent in ("lower", -math.inf), ("upper", math.inf):
            limit = getattr(self, name)
            limit = absent if limit is None else limit
            if not isinstance(limit, Real) or not (abs(float(limit)) < 1e60 or limit == absent):
                raise InputError(f"A constraint's {name} must be a number, but it is {limit!r}.")
            object.__setattr__(self, name, float(limit))
        if self.lower > self.upper:
            raise InfeasibleError(
                f"No matrix meets a constraint whose lower limit, {self.lower:g}, is above its "
                f"upper one, {self.upper:g}."
            )
        if (self.lower, self.upper) == (-math.inf, math.inf):
            raise InputError("A constraint needs a lower limit or an upper one, and has neither.")
        is_single, A = is_single_precision(A), symmetrize(A)
        for sign, limit in (1, self.upper), (-1, self.lower):
            if limit == 0 and is_single:
                A = sign * without_single_rounding(sign * A)
        object.__setattr__(self, "A", frozen(A))


def as_constraints(given: Any, d: int, size: str = "") -> tuple[LinearConstraint, ...]:
    items = [given] if isinstance(given, LinearConstraint | Mapping) else given
    if not isinstance(items, Iterable | None) or isinstance(items, str):
        raise InputError(f"constraints must be a list of LinearConstraint, not {given!r}.")
    found = []
    for at, item in enumerate(() if items is None else items):
        if isinstance(item, Mapping):
            for key in item:
                as_choice(key, f"key of constraints[{at}]", ("A", "lower", "upper"))
            item = LinearConstraint(**item) if "A" in item else item
        if not isinstance(item, LinearConstraint):
            raise InputError(
                f"constraints[{at}] must be a LinearConstraint, or a mapping with its A and limits."
            )
        if item.A.shape != (d, d):
            size = size or f"X has {d} columns"
            raise InputError(f"constraints[{at}].A is {item.A.shape}, but {size}.")
        found.append(item)
    if len(found) * max(d * d, len(found)) > MAX_ENTRIES:
        raise TooLargeError(
            f"{len(found):,} constraints on {d} columns take over {MAX_ENTRIES:,} numbers."
        )
    return tuple(found)


def _at_most_zero(constraint: LinearConstraint) -> list[Array]:
    """The matrices A for which the constraint says tr(A M) <= 0."""
    return [constraint.A] * (constraint.upper == 0) + [-constraint.A] * (constraint.lower == 0)


def constraint_obstacles(constraints: tuple[LinearConstraint, ...]) -> list[str]:
    return [
        f"The A of constraints[{at}] is indefinite by a hair, which leaves only a sliver of room. "
        "If it is meant to exclude a direction v, form vv' in double precision."
        for at, each in enumerate(constraints)
        if any(psd_rows(A) is None and psd_rows(A, 1e-5) is not None for A in _at_most_zero(each))
    ]


def linear_term(
    constraints: tuple[LinearConstraint, ...], support: Support, spread: Array, *, unit_trace: bool
) -> Linear | None:
    """The constraints that the support does not meet by itself; None if there are none.

    A metric is expected to be about 1 / spread² on its diagonal, which scales the inner point.
    """
    d = len(spread)
    every = (*constraints, LinearConstraint(np.eye(d), 1, 1)) if unit_trace else constraints
    if not every:
        return None
    A = np.stack([each.A for each in every])
    lower, upper = np.array([(each.lower, each.upper) for each in every]).T
    moves = np.stack([_moves(each, support) for each in every])
    live = moves.any(axis=(1, 2))
    for at in np.flatnonzero(~live & ((lower > 0) | (upper < 0))):
        _refuse_infeasible([at], len(constraints))
    live = live & ~_implied(A, lower, upper)
    if not live.any():
        return None

    equal, zero = live & (lower == upper), np.zeros((d, 0))
    term = Linear(A, lower, upper, unit_trace, zero, moves, live, support.diagonal, equal)
    narrow = live & (upper - lower < _NARROW * np.minimum(np.abs(lower), np.abs(upper)))
    terms = [replace(term, tight=narrow | equal)] * bool((narrow > equal).any()) + [term]

    Q, best, least = support.basis(d), None, math.inf
    for each, units in product(terms, (spread, np.ones(d), *_own_units(term))):  # to suit the data
        inner, guilty, is_infeasible = _inner_factor(
            each, Q / np.sqrt(Q.shape[1] * units**2 @ Q**2)
        )
        if is_infeasible and each is term and best is None:
            _refuse_infeasible(guilty, len(constraints))
        if inner is not None:
            found = replace(each, inner=inner)
            settled = found.settle_inwards(Metric.of(found.repair(inner @ inner.T)))
            if (cost := settled.defect + settled.stretch) < _ROOMY:
                return found
            best, least = (found, cost) if cost < least else (best, least)
    if best is not None:
        return best
    raise InputError(
        f"The limits of {_name(guilty, len(constraints))} leave no room: no definite matrix "
        "meets the inequalities strictly, or an equality follows from the others. State an "
        "equality once, with lower == upper, and exclude a direction with a PSD A and upper=0."
    )


def _own_units(term: Linear) -> list[Array]:
    """Sizes of the columns as the constraints suggest them: by the shapes of their matrices, and by
    the entry of M's diagonal that would reach a limit alone."""
    sizes = np.abs(term.moves[term.live])
    shapes = np.sqrt(sizes.max(axis=1) / sizes.max(axis=(1, 2))[:, None]).max(axis=0)
    limits = np.abs(np.nan_to_num([term.lower, term.upper], posinf=0, neginf=0)).max(axis=0)
    limits = np.where(limits > 1e-60, limits, np.inf)[term.live]
    reach = np.sqrt(sizes.diagonal(axis1=1, axis2=2) / limits[:, None]).max(axis=0)
    return [np.where(units > 0, units, 1.0) for units in (shapes, reach)]


def _inner_factor(term: Linear, F: Array) -> tuple[Array | None, list[int], bool]:
    """A factor of some F N F' strictly inside the constraints, or None; the constraints that are
    most in the way; and whether they rule out every matrix."""
    lower, upper, live = term.lower, term.upper, term.live
    seen, equal = F.T @ term.moves @ F, term.tight
    upper = upper.copy()
    upper[equal] = (lower[equal] + upper[equal]) / 2
    norms = np.where(live, np.linalg.norm(seen, axis=(1, 2)), 1.0)
    above, below = (np.flatnonzero(live & ~equal & np.isfinite(limit)) for limit in (upper, lower))
    rows = np.r_[np.flatnonzero(equal), above, below]
    signs = np.r_[np.ones(len(rows) - len(below)), -np.ones(len(below))]
    b = np.where(signs > 0, upper[rows], -lower[rows]) / norms[rows]
    A = seen[rows] * (signs / norms[rows])[:, None, None]
    root, nu = analytic_centre(A, b, (~equal[rows]).astype(float))
    guilty = np.unique(rows[np.abs(nu) >= 1e-4 * np.abs(nu).max()]).tolist()
    if root is None:
        return None, guilty, _contradict(A, b, np.where(equal[rows], nu, np.maximum(nu, 0)))
    return F @ root, guilty, False


def _contradict(A: Array, b: Array, nu: Array) -> bool:
    """Whether sum nu_i A_i is PSD while nu'b < 0, so that no PSD matrix meets the constraints.

    Each column is judged against the terms that make up its own diagonal entry, since a matrix of
    very mixed sizes may meet constraints that look contradictory in common units.
    """
    nu = np.where(np.abs(nu) >= _NEARLY * np.abs(nu).max(), nu, 0.0)
    sizes = np.tensordot(np.abs(nu), np.abs(A), 1)
    own = np.where(sizes.diagonal() > 0, sizes.diagonal(), sizes.max(axis=0))
    root = np.sqrt(np.where(own > 0, own, 1.0))
    least = np.linalg.eigvalsh(np.tensordot(nu, A, 1) / np.outer(root, root))[0]
    return bool(least >= -_NEARLY and nu @ b < -10 * _NEARLY * np.abs(nu) @ np.abs(b))


def _implied(A: Array, lower: Array, upper: Array) -> BoolArray:
    """The constraints that every PSD matrix meets, or that another with the same A implies."""
    implied, narrowest = np.zeros(len(A), dtype=bool), dict[bytes, int]()
    for at in np.lexsort((-np.arange(len(A)), upper - lower)).tolist():
        other = narrowest.setdefault(A[at].tobytes(), at)
        implied[at] = other != at and lower[at] <= lower[other] and upper[other] <= upper[at]
        for sign, near, far in (1, lower[at], upper[at]), (-1, -upper[at], -lower[at]):
            implied[at] |= near <= 0 and far == math.inf and proves_psd(sign * A[at])
    return implied


def _name(which: list[Any], count: int) -> str:
    return " and ".join(
        f"constraints[{at}]" if at < count else "the unit trace" for at in which[:6]
    )


def _refuse_infeasible(which: list[Any], count: int) -> NoReturn:
    raise InfeasibleError(
        f"No positive semidefinite matrix meets {_name(which, count)}, under the problem's other "
        "options. Check the signs and the limits."
    )


# Constraints that leave no interior


def find_support(constraints: tuple[LinearConstraint, ...], d: int, diagonal: bool) -> Support:
    """Where M can lie, as far as the constraints tr(A M) <= 0 with a PSD A show."""
    matrices = [A for each in constraints for A in _at_most_zero(each)]
    support = Support(diagonal=diagonal)
    while True:  # excluding a column may make another A PSD
        factors = [R for A in matrices if (R := psd_rows(support.mask(A))) is not None and len(R)]
        if not factors:
            return support
        definite = [R for R in factors if len(R) == R.any(axis=0).sum()]
        R = np.vstack(definite or factors)
        touched = np.asarray(R.any(axis=0))
        null = np.zeros((0, 0)) if definite else _null_space([each[:, touched] for each in factors])
        if null.size:
            Q = np.zeros((d, null.shape[1]))
            Q[touched] = null
            return replace(support, Q=np.column_stack([support.without(touched).basis(d), Q]))
        support = support.without(touched)


def is_single_precision(A: Array) -> bool:
    """Whether every entry is a float32, and they are not just small whole numbers."""
    size = np.abs(A).max(initial=0)
    is_exact = size <= 2**24 and np.array_equal(A, np.rint(A))
    return bool(size < 1e38 and not is_exact and np.array_equal(A, A.astype(np.float32)))


def without_single_rounding(A: Array) -> Array:
    """If A is PSD and singular up to single precision, the matrix that is so in double."""
    R, sharp = psd_rows(A, 4 * _SINGLE_ROUNDING / math.sqrt(max(len(A), 1))), psd_rows(A)
    return A if R is None or (sharp is not None and len(sharp) == len(R)) else R.T @ R


def psd_rows(A: Array, rounding: float = _ROUNDING) -> Array | None:
    """R with R'R = A and independent rows; None unless A is PSD up to rounding."""
    touched = A.any(axis=0)
    if (A.diagonal()[touched] <= 0).any():
        return None
    size = np.sqrt(A.diagonal()[touched])
    values, vectors = np.linalg.eigh(A[np.ix_(touched, touched)] / np.outer(size, size))
    noise = rounding * len(A) * values.max(initial=0)
    if values.min(initial=0) < -noise:
        return None
    R = np.zeros((np.count_nonzero(values > noise), len(A)))
    R[:, touched] = (vectors * np.sqrt(np.abs(values)))[:, values > noise].T * size
    return R


def _null_space(factors: list[Array]) -> Array:
    logs = np.ma.log([np.linalg.norm(R, axis=0) for R in factors])
    columns = logs.mean(axis=0)
    for _ in range(20):  # geometric means find the columns' units, however far apart they are
        columns = (logs - (logs - columns).mean(axis=1, keepdims=True)).mean(axis=0)
    units = np.exp(columns.filled(0))
    R = np.vstack(factors) / units
    for _ in range(20):  # make the rows and the columns alike in size
        R = R / np.linalg.norm(R, axis=1, keepdims=True)
        sizes = np.linalg.norm(R, axis=0)
        R, units = R / sizes, units * sizes
    _, singular, turn = np.linalg.svd(R)
    if ((singular > _DEPENDENT) & (singular < _INDEPENDENT)).any():
        raise InputError(
            "Some constraints with a limit of 0 exclude directions that are nearly the same, so it "
            "is in doubt how many they exclude. State those directions once, in one matrix."
        )
    null = turn[np.count_nonzero(singular > _DEPENDENT) :].T
    # Several faces may exclude a column together. What the SVD leaves there is its own rounding.
    used = np.flatnonzero(np.abs(null).max(axis=1, initial=0) > _ROUNDING * len(null))
    order = used[np.argsort(units[used])]  # largest first, so that Householder keeps the small
    basis = np.zeros(null.shape)
    if null.size:
        basis[order] = np.linalg.qr(null[order] / units[order, None])[0]
    return basis


def _moves(constraint: LinearConstraint, support: Support) -> Array:
    """Its A as the support sees it, with exact zeros where only rounding is left: all zeros, if it
    helped to make that support."""
    if any(psd_rows(support.mask(A)) is not None for A in _at_most_zero(constraint)):
        return 0 * constraint.A
    A = support.mask(constraint.A)
    if support.Q is None:
        return A
    Q = support.Q
    seen, sizes = symmetrize(Q.T @ A @ Q), np.abs(Q).T @ np.abs(A) @ np.abs(Q)
    seen[np.abs(seen) <= _ROUNDING * len(A) * sizes] = 0
    return symmetrize(Q @ seen @ Q.T)
