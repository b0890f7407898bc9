"""Check a proof that the optimum of a convex problem lies between two bounds.

    python check_proof.py p.proof.json

This file needs python-flint and nothing else, and may be copied anywhere. It exits with 0 and
prints the bounds, or exits with 1 and the reason. docs/proof-format.md specifies its input.

A proof holds a feasible point, whose objective is one bound. For the other, its multipliers give
each term of the objective a minorant, an affine function that lies below it, and the least that
their sum can be is plain to see. Nothing is repaired: a point that is not feasible is refused.

Numbers are exact rationals. A root or a logarithm is a ball that encloses its true value, and a
comparison of balls is true only if it is certain.
"""

import json
import math
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from functools import lru_cache
from itertools import compress, islice, repeat, starmap
from threading import RLock
from typing import Any, NamedTuple

from flint import arb, arb_mat, ctx, fmpq, fmpq_mat, fmpz_mat

Json = Any
Pair = tuple[int, int]
Values = Iterable[tuple[int, fmpq]]  # measured numbers, each after its position
Slopes = dict[int, fmpq]  # by position
Minorant = tuple[Any, fmpq]  # the slope and the constant of an affine function

ZERO, ONE = fmpq(0), fmpq(1)
BITS = 256  # of a ball
MAX_OBJECTS, MAX_METRICS = 10_000, 100_000  # so that a short file cannot ask for all memory
_PRECISION = RLock()  # flint has one precision for all threads


class Invalid(Exception):
    """The proof does not hold, or is no proof."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Invalid(fault)


# Reading


def number(value: Json) -> fmpq:
    """A JSON number stands for the nearest double, and a string for the number that it spells."""
    if isinstance(value, float) or type(value) is int:
        return fmpq(*float(value).as_integer_ratio())
    if type(value) is fmpq:
        return value
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]+(/[0-9]+)?", value):
        return fmpq(value)
    if isinstance(value, str) and re.fullmatch(r"-?[0-9.]+([eE][-+]?[0-9]{1,4})?", value):
        return fmpq(*Fraction(value).as_integer_ratio())
    raise Invalid(f"{value!r:.40} is not a number")


def nonnegative(value: Json, name: str) -> fmpq:
    require((exact := number(value)) >= 0, f"{name} is negative")
    return exact


def numbers(values: Json, count: int | None = None) -> list[fmpq]:
    require(isinstance(values, list), "a list of numbers is no list")
    require(count in (None, len(values)), f"a list has {len(values)} numbers, and needs {count}")
    return list(map(number, values))


def weights_of(values: Json, count: int | None = None) -> list[fmpq]:
    require(min(weights := numbers(values, count)) >= 0, "a weight is negative")
    return weights


def matrix(rows: Json, shape: Pair | None = None) -> fmpq_mat:
    A = rows if isinstance(rows, fmpq_mat) else fmpq_mat([numbers(row) for row in rows])
    require(shape in (None, shape_of(A)), f"a matrix has the shape {shape_of(A)}, not {shape}")
    return A


def indices(values: Json, size: int) -> list[int]:
    require(all(type(i) is int and 0 <= i < size for i in values), "an index is out of range")
    return list(values)


def flag(value: Json) -> bool:
    require(isinstance(value, bool), f"{value!r:.40} is neither true nor false")
    return bool(value)


def build(description: Json, *kinds: type) -> Any:
    """The term that {"type": name, **arguments} describes, if it is of one of these kinds."""
    if isinstance(description, kinds):  # one of the models below has built it
        return description
    arguments = dict(description)
    name = arguments.pop("type")
    for kind in kinds:
        if kind.__name__ == name:
            return kind(**arguments)
    raise Invalid(f"{name!r} is not one of {', '.join(kind.__name__ for kind in kinds)}")


# Arithmetic


@contextmanager
def precision(bits: int = BITS) -> Iterator[None]:
    with _PRECISION:
        before, ctx.prec = ctx.prec, bits
        try:
            yield
        finally:
            ctx.prec = before


def above(value: fmpq | arb) -> fmpq:
    """The number itself, or the upper end of a ball."""
    if not isinstance(value, arb):
        return fmpq(value)
    require(value.is_finite(), "a term is infinite")
    mantissa, exponent = value.upper().man_exp()
    return mantissa * fmpq(2) ** int(exponent)


def dot(first: Iterable[Any], second: Iterable[Any]) -> Any:
    return sum(map(operator.mul, first, second))


def shape_of(A: fmpq_mat) -> Pair:
    return A.nrows(), A.ncols()


def inner(A: fmpq_mat, B: fmpq_mat) -> fmpq:
    require(shape_of(A) == shape_of(B), "two matrices differ in shape")
    return dot(A.entries(), B.entries())


def diagonal_of(A: fmpq_mat) -> list[fmpq]:
    return [A[i, i] for i in range(A.nrows())]


def diagonal_matrix(entries: Sequence[Any]) -> fmpq_mat:
    A = fmpq_mat(len(entries), len(entries))
    for i, entry in enumerate(entries):
        A[i, i] = entry
    return A


def identity(size: int) -> fmpq_mat:
    return diagonal_matrix([1] * size)


def symmetric_part(A: fmpq_mat) -> fmpq_mat:
    return (A + A.transpose()) / 2


def times_diagonal(A: fmpq_mat, weights: Sequence[fmpq]) -> fmpq_mat:
    return fmpq_mat([list(map(operator.mul, row, weights)) for row in A.tolist()])


def whole_numbers(A: fmpq_mat) -> tuple[list[list[int]], int]:
    """The rows' numerators, and their one denominator. Sums of these are far quicker."""
    top, bottom = A.numer_denom()
    return [list(map(int, row)) for row in top.tolist()], int(bottom)


def independent_columns(A: fmpq_mat) -> list[int]:
    """The first columns that span all the others."""
    echelon, rank = A.rref()
    return [next(j for j in range(A.ncols()) if echelon[i, j]) for i in range(rank)]


def null_space(A: fmpq_mat) -> fmpq_mat:
    basis, nullity = A.numer_denom()[0].nullspace()
    columns = [list(map(int, column)) for column in basis.transpose().tolist()[:nullity]]
    entries = [entry // common for c in columns if (common := math.gcd(*c)) for entry in c]
    return fmpq_mat(nullity, A.ncols(), entries).transpose()


def _is_definite(A: arb_mat) -> bool | None:
    """[[P, B], [B', D]] is definite if P and D - B' P⁻¹ B are. None if the balls are too wide."""
    if A.nrows() == 1:
        return True if A[0, 0] > 0 else False if A[0, 0] < 0 else None
    rows, half = A.tolist(), A.nrows() // 2
    P, B = arb_mat([row[:half] for row in rows[:half]]), arb_mat([r[half:] for r in rows[:half]])
    D = arb_mat([row[half:] for row in rows[half:]])
    return _is_definite(P) and _is_definite(D - B.transpose() * P.solve(B, nonstop=True))


def is_semidefinite(A: fmpq_mat) -> bool:
    """A symmetric A is C' A[J, J] C if its columns J span the others, and so it is semidefinite if
    that part is definite."""
    if A.transpose() != A:
        return False
    if len(J := independent_columns(A)) < A.nrows():
        A = fmpq_mat(len(J), len(J), [A[i, j] for i in J for j in J])
    for doublings in range(6):
        with precision(BITS << doublings):
            if (verdict := not J or _is_definite(arb_mat(A))) is not None:
                return verdict
    return False


# Penalties. Each has value(x), or a little more, and minorant(witness).


class Linear:
    """<B, x>. It needs no witness."""

    def __init__(self, B: Json) -> None:
        self.B = matrix(B)

    def value(self, x: fmpq_mat) -> fmpq:
        return inner(self.B, x)

    def minorant(self, witness: Json) -> Minorant:
        return self.B, ZERO


class Constraint:
    """0 if lower <= <A, x> <= upper. Its witness nu is positive at the upper limit."""

    def __init__(
        self, A: Json, lower: Json = None, upper: Json = None, name: str = "constraints"
    ) -> None:
        self.A, self.name = matrix(A), name
        self.lower, self.upper = (None if at is None else number(at) for at in (lower, upper))

    def admits(self, v: fmpq) -> bool:
        return (self.lower is None or self.lower <= v) and (self.upper is None or v <= self.upper)

    def value(self, x: fmpq_mat) -> fmpq:
        require(self.admits(inner(self.A, x)), f"its point does not meet the {self.name}")
        return ZERO

    def minorant(self, witness: Json) -> Minorant:
        nu = number(witness)
        limit = self.upper if nu > 0 else self.lower if nu < 0 else ZERO
        require(limit is not None, "a multiplier leans on a limit that its constraint lacks")
        return self.A * nu, -nu * limit


class Penalty:
    """lam g(x). The witness is the minorant's slope U, and conjugate(U) is the most that
    <U, x> - lam g(x) can be."""

    conjugate: Callable[[fmpq_mat], fmpq | arb]

    def __init__(self, lam: Json) -> None:
        self.lam = nonnegative(lam, "the weight of a penalty")

    def minorant(self, witness: Json) -> Minorant:
        U = matrix(witness)
        return U, -above(self.conjugate(U))


class Quadratic(Penalty):
    """lam ‖x - centre I‖²."""

    def __init__(self, lam: Json, centre: Json) -> None:
        super().__init__(lam)
        self.centre = number(centre)

    def value(self, x: fmpq_mat) -> fmpq:
        offset = x - identity(x.nrows()) * self.centre if self.centre else x
        return self.lam * inner(offset, offset)

    def conjugate(self, U: fmpq_mat) -> fmpq:
        return self.centre * sum(diagonal_of(U)) + inner(U, U) / (4 * self.lam)


class RowLengths(Penalty):
    """lam sum_i ‖x_i‖."""

    def value(self, x: fmpq_mat) -> arb:
        return self.lam * sum(arb(dot(row, row)).sqrt() for row in x.tolist())

    def conjugate(self, U: fmpq_mat) -> fmpq:
        require(all(dot(r, r) <= self.lam**2 for r in U.tolist()), "a row of U is longer than lam")
        return ZERO


class EntrySizes(Penalty):
    """lam sum |x_ij|."""

    def value(self, x: fmpq_mat) -> fmpq:
        return self.lam * sum(map(abs, x.entries()))

    def conjugate(self, U: fmpq_mat) -> fmpq:
        require(all(abs(u) <= self.lam for u in U.entries()), "an entry of U is larger than lam")
        return ZERO


class LogDet(Penalty):
    """lam (tr(M P⁻¹) - log det(M P⁻¹) - d). The conjugate is reached at M⁻¹ = P⁻¹ - U / lam."""

    def __init__(self, lam: Json, prior: Json) -> None:
        super().__init__(lam)
        self.P = matrix(prior)
        self.volume = self.P.det()
        require(self.volume and is_semidefinite(self.P), "the prior is not definite")

    def _log_volume(self, M: fmpq_mat, name: str) -> arb:
        require((volume := M.det()) and is_semidefinite(M), f"{name} is not definite")
        return arb(volume / self.volume).log()

    def value(self, M: fmpq_mat) -> arb:
        trace = sum(diagonal_of(self.P.solve(M)))
        return self.lam * (trace - M.nrows() - self._log_volume(M, "its point"))

    def conjugate(self, U: fmpq_mat) -> arb:
        congruent = self.P - self.P * symmetric_part(U) * self.P / self.lam
        return -self.lam * self._log_volume(congruent, "the matrix that its multipliers leave")


class KernelCone:
    """0 if K = sum_k x_k K_k + ridge I is semidefinite. Then <Z, K> >= 0 for such a witness Z."""

    def __init__(self, kernels: Json, ridge: Json) -> None:
        self.kernels, self.ridge = stacked(kernels, len(kernels[0])), number(ridge)

    def value(self, x: fmpq_mat) -> fmpq:
        require(is_semidefinite(combined(self.kernels, x, self.ridge)), "its kernel is indefinite")
        return ZERO

    def minorant(self, witness: Json) -> Minorant:
        require(is_semidefinite(Z := matrix(witness)), "the kernel's multiplier is indefinite")
        return -products(self.kernels, Z), -self.ridge * sum(diagonal_of(Z))


def stacked(kernels: Json, n: int) -> fmpq_mat:
    """A row for each kernel."""
    require(all(len(K) == n for K in kernels), "the kernels differ in size")
    return fmpq_mat([[entry for row in K for entry in numbers(row, n)] for K in kernels])


def combined(kernels: fmpq_mat, x: fmpq_mat, ridge: fmpq) -> fmpq_mat:
    n = math.isqrt(kernels.ncols())
    return fmpq_mat(n, n, (x * kernels).entries()) + identity(n) * ridge


def products(kernels: fmpq_mat, Z: fmpq_mat) -> fmpq_mat:
    """<K_k, Z> for each kernel."""
    return (kernels * fmpq_mat(kernels.ncols(), 1, Z.entries())).transpose()


PENALTIES = Linear, Constraint, Quadratic, RowLengths, EntrySizes, LogDet, KernelCone


# Variables. Each has a domain, and the penalties that act on it alone.


class Point(NamedTuple):
    """A variable's value. If there is a factor L, the value is L diag(weights) L'."""

    value: fmpq_mat
    factor: fmpq_mat | None = None
    weights: Sequence[fmpq] = ()


class Free:
    """Any matrix of the given shape."""

    def __init__(self, shape: Json, penalties: Json) -> None:
        rows, columns = indices(shape, 10**6)
        self.shape = rows, columns
        self.penalties = [build(each, *PENALTIES) for each in penalties]

    def admit(self, given: Json) -> Point:
        return Point(matrix(given, self.shape))

    def least(self, slope: fmpq_mat) -> fmpq:
        """The least that <slope, x> can be on the domain."""
        require(not any(slope.entries()), "the slopes in a free variable do not cancel")
        return ZERO

    def bound(self, slope: fmpq_mat, witnesses: Json) -> fmpq:
        """At most the least that <slope, x> and the penalties can be. Without a witness, the last
        penalty takes the slope that cancels all others."""
        require(shape_of(slope) == self.shape, "a variable does not fit the data")
        total = ZERO
        for penalty, witness in zip(self.penalties, witnesses, strict=True):
            if witness is None and penalty is self.penalties[-1] and isinstance(penalty, Penalty):
                return total - above(penalty.conjugate(-slope))
            own, constant = penalty.minorant(witness)
            slope, total = slope + own, total + constant
        return total + self.least(fmpq_mat(slope))  # which refuses balls


class Orthant(Free):
    """No entry is negative."""

    def admit(self, given: Json) -> Point:
        x = super().admit(given)
        require(min(x.value.entries()) >= 0, "its point has a negative weight")
        return x

    def least(self, slope: fmpq_mat) -> fmpq:
        require(min(slope.entries()) >= 0, "a dual slack is negative")
        return ZERO


class Simplices(Orthant):
    """Also, the entries of each group sum to 1. ``groups`` labels the entries, row by row."""

    def __init__(self, shape: Json, penalties: Json, groups: Json) -> None:
        super().__init__(shape, penalties)
        self.groups = numbers(groups)

    def _grouped(self, A: fmpq_mat) -> Iterable[list[fmpq]]:
        members = defaultdict(list)
        for group, entry in zip(self.groups, A.entries(), strict=True):
            members[group].append(entry)
        return members.values()

    def admit(self, given: Json) -> Point:
        x = super().admit(given)
        require(all(sum(g) == 1 for g in self._grouped(x.value)), "it is off its simplices")
        return x

    def least(self, slope: fmpq_mat) -> fmpq:
        return sum(map(min, self._grouped(slope)))


class Semidefinite(Free):
    """A symmetric PSD matrix, given whole or by a factor. The bound ignores a limit on its rank."""

    def __init__(self, shape: Json, penalties: Json, diagonal: Json = False, rank: Json = None):
        super().__init__(shape, penalties)
        self.diagonal, self.rank = flag(diagonal), rank
        self.face = self._face()

    def seen(self, A: fmpq_mat) -> fmpq_mat:
        """The part of A on which <A, M> depends."""
        return diagonal_matrix(diagonal_of(A)) if self.diagonal else symmetric_part(A)

    def _face(self) -> fmpq_mat | None:
        """Columns Q such that every feasible M is Q N Q', or None for all. If Q'AQ is PSD and
        <A, M> <= 0, then N lies in its null space. One face may expose another."""
        limits = [each for each in self.penalties if isinstance(each, Constraint)]
        capped = [self.seen(each.A) for each in limits if each.upper == 0]
        capped += [-self.seen(each.A) for each in limits if each.lower == 0]
        Q = None
        while True:
            left = (A if Q is None else Q.transpose() * A * Q for A in capped)
            A = next((A for A in left if any(A.entries()) and is_semidefinite(A)), None)
            if A is None:
                return Q
            Q = null_space(A) if Q is None else Q * null_space(A)

    def admit(self, given: Json) -> Point:
        if isinstance(given, dict):
            L = matrix(given["factor"])
            weights = weights_of(given["weights"], L.ncols())
            spanning = times_diagonal(L, weights)
            x = Point(matrix(spanning * L.transpose(), self.shape), L, weights)
        else:
            x = super().admit(given)
            require(is_semidefinite(spanning := x.value), "its point is not semidefinite")
        require(not self.diagonal or self.seen(x.value) == x.value, "its point is not diagonal")
        require(self.rank is None or spanning.rank() <= self.rank, "its point's rank is too high")
        return x

    def least(self, slope: fmpq_mat) -> fmpq:
        S, Q = self.seen(slope), self.face
        on_face = S if Q is None else Q.transpose() * S * Q
        require(is_semidefinite(on_face), "a dual slack is not semidefinite")
        return ZERO


# Fits. Each has value(measured) and conjugate(slopes), the most that <slopes, v> - fit(v) can be.
# Both may be a little more. Every fit but a loss needs every number, and a slope for each.


def _smooth_hinge(r: fmpq) -> fmpq:
    return ZERO if r <= 0 else r * r / 2 if r <= 1 else r - ONE / 2


def _logistic(r: fmpq) -> arb:
    return max(r, ZERO) + arb(-min(abs(r), 2000)).exp().log1p()


def _entropy(a: fmpq) -> arb:
    return sum(p * arb(p).log() for p in (a, 1 - a) if p)


#: The loss, its conjugate at a slope that it can have, and its greatest slope.
LOSSES: dict[str, tuple[Callable[[fmpq], Any], Callable[[fmpq], Any], fmpq | None]] = {
    "hinge": (lambda r: max(r, ZERO), lambda a: ZERO, ONE),
    "smooth_hinge": (_smooth_hinge, lambda a: a * a / 2, ONE),
    "squared_hinge": (lambda r: max(r, ZERO) ** 2, lambda a: a * a / 4, None),
    "logistic": (_logistic, _entropy, ONE),
}


class Loss:
    """sum_t weights_t loss(margins_t - v_t). A weight and a margin serve ``run`` positions."""

    def __init__(self, name: str, weights: Json, margins: Json) -> None:
        require(name in LOSSES, f"{name!r} is not one of the losses {', '.join(LOSSES)}")
        self.loss, self.dual, self.steepest = LOSSES[name]
        self.weights, self.count, self.run = weights_of(weights), len(weights), 1
        self.margins = numbers(margins, self.count)

    def value(self, measured: Values) -> fmpq | arb:
        weights, margins, run = self.weights, self.margins, self.run
        return sum(weights[t // run] * self.loss(margins[t // run] - v) for t, v in measured)

    def conjugate(self, slopes: Slopes) -> fmpq | arb:
        total = ZERO
        for t, slope in slopes.items():
            if slope:
                weight, margin = self.weights[t // self.run], self.margins[t // self.run]
                alpha = -slope / weight if weight else -ONE
                within = alpha > ZERO and (self.steepest is None or alpha <= self.steepest)
                require(within, "a slope is not one of the loss")
                total += weight * self.dual(alpha) + slope * margin
        return total


class Roots:
    """-sum sqrt(v), for v >= 0."""

    def value(self, measured: Values) -> arb:
        return -sum(arb(v).sqrt() for _, v in measured)

    def conjugate(self, slopes: Slopes) -> arb:
        require(all(slope < 0 for slope in slopes.values()), "a root's slope is not negative")
        return sum(arb(-1 / (4 * slope)) for slope in slopes.values())


class Total:
    """-sum v."""

    def value(self, measured: Values) -> fmpq:
        return -sum(v for _, v in measured)

    def conjugate(self, slopes: Slopes) -> fmpq:
        require(all(slope == -1 for slope in slopes.values()), "a slope of the sum is not -1")
        return ZERO


class Minimum:
    """-min v, which is at least minus any weighted mean."""

    def value(self, measured: Values) -> fmpq:
        return -min(v for _, v in measured)

    def conjugate(self, slopes: Slopes) -> fmpq:
        is_mean = max(slopes.values()) <= 0 and sum(slopes.values()) == -1
        require(is_mean, "the slopes of the minimum are not those of a mean")
        return ZERO


class Slacks:
    """gamma sum (s - log s - 1). With r = v / bound, s is max(r, 1) where the sign is 1, and
    min(r, 1) where it is -1. For sign a >= 0, s - log s - 1 >= a r + log(1 - a)."""

    def __init__(self, signs: Json, bounds: Json, gamma: Json) -> None:
        self.signs, self.bounds = numbers(signs), numbers(bounds, len(signs))
        self.gamma, self.count = number(gamma), len(signs)
        require(min(self.gamma, *self.bounds) > 0, "gamma or a bound is not positive")
        require(all(abs(sign) == 1 for sign in self.signs), "a sign is neither 1 nor -1")

    def value(self, measured: Values) -> arb:
        ratios = ((self.signs[t], v / self.bounds[t]) for t, v in measured)
        return self.gamma * sum(s - 1 - arb(s).log() for sign, s in ratios if sign * (s - 1) > 0)

    def conjugate(self, slopes: Slopes) -> arb:
        a = [slope * self.bounds[t] / self.gamma for t, slope in slopes.items()]
        require(min(map(operator.mul, self.signs, a)) >= 0, "a slope has the wrong sign")
        require(max(a) < 1, "a slope reaches gamma")
        return -self.gamma * sum(arb(1 - each).log() for each in a if each)


class Residuals:
    """sum w [sqrt a - sqrt b]+² for a, b >= 0, where v holds every a and then every b. For s >= 0,
    [sqrt a - sqrt b]+² >= s a / (1 + s) - s b."""

    def __init__(self, weights: Json) -> None:
        self.weights, self.count = weights_of(weights), 2 * len(weights)

    def _sides(self, v: list[fmpq]) -> Iterator[tuple[fmpq, fmpq, fmpq]]:
        return zip(self.weights, v, v[len(self.weights) :], strict=False)

    def value(self, measured: Values) -> arb:
        require(min(v := [each for _, each in measured]) >= 0, "a distance is negative")
        gaps = ((w, arb(a).sqrt() - arb(b).sqrt()) for w, a, b in self._sides(v) if a > b)
        return sum(w * gap * gap for w, gap in gaps)

    def conjugate(self, slopes: Slopes) -> fmpq:
        for w, near, far in self._sides(list(slopes.values())):
            fits = far <= 0 and (near <= 0 or (w and near * (w - far) <= -far * w))
            require(fits, "two slopes are not those of a residual")
        return ZERO


class AbsoluteValues:
    """sum prices |v|, where the prices are a matrix, read row by row."""

    def __init__(self, prices: Json) -> None:
        self.prices = matrix(prices).entries()
        self.count = len(self.prices)

    def value(self, measured: Values) -> fmpq:
        return sum(self.prices[t] * abs(v) for t, v in measured)

    def conjugate(self, slopes: Slopes) -> fmpq:
        within = all(abs(slope) <= self.prices[t] for t, slope in slopes.items())
        require(within, "a slope exceeds its price")
        return ZERO


class Squares:
    """sum prices (v - targets)²."""

    def __init__(self, prices: Json, targets: Json) -> None:
        self.prices = weights_of(prices)
        self.targets, self.count = numbers(targets, len(prices)), len(prices)

    def value(self, measured: Values) -> fmpq:
        return sum(self.prices[t] * (v - self.targets[t]) ** 2 for t, v in measured)

    def conjugate(self, slopes: Slopes) -> fmpq:
        return sum(a * (self.targets[t] + a / 4 / self.prices[t]) for t, a in slopes.items() if a)


# Measures. Each maps the variables x to ``count`` numbers v. Its adjoint(slopes, multipliers) is
# the slope of <slopes, v> in each variable.


class Rows:
    """The rows of X, between which d_M(i, j) = (x_i - x_j)' M (x_i - x_j). A whole number n stands
    for the rows of the identity, that is, for n objects under a Gram matrix."""

    def __init__(self, X: Json) -> None:
        self.X = None if type(X) is int else matrix(X)
        self.n, self.d = indices([X, X], MAX_OBJECTS + 1) if self.X is None else shape_of(self.X)

    def times(self, A: fmpq_mat) -> fmpq_mat:
        require(A.nrows() == self.d, "a variable does not fit the data")
        return A if self.X is None else self.X * A

    def pairs(self, given: Json) -> list[Pair]:
        indices([i for pair in given for i in pair], self.n)
        return [(i, j) for i, j in given]

    def distance(self, x: Point) -> Callable[[int, int], fmpq]:
        """d_M, from two matrices whose rows have the products x_i' M x_j."""
        if x.factor is None:
            left, right = self.times(symmetric_part(x.value)), self.times(identity(self.d))
        else:
            left = times_diagonal(right := self.times(x.factor), x.weights)
        (A, first), (B, second) = whole_numbers(left), whole_numbers(right)
        own, unit = list(map(dot, A, B)), fmpq(1, first * second)
        return lru_cache(2**17)(lambda i, j: unit * (own[i] + own[j] - 2 * dot(A[i], B[j])))

    def scatter(self, pairs: Iterable[Pair], weights: Sequence[fmpq]) -> fmpq_mat:
        """sum weights (x_i - x_j) (x_i - x_j)', which is the symmetric part of X' H X."""
        (whole,), bottom = whole_numbers(fmpq_mat([list(weights)]))
        H: list[dict[int, int]] = [defaultdict(int) for _ in range(self.n)]
        for (i, j), weight in zip(pairs, whole, strict=True):
            if weight:
                H[i][i] += weight
                H[j][j] += weight
                H[i][j] -= 2 * weight
        if self.X is None:
            dense = fmpz_mat([[row.get(j, 0) for j in range(self.n)] for row in H])
            return symmetric_part(fmpq_mat(dense)) / bottom
        X, unit = self.X.numer_denom()
        rows = [fmpz_mat([row]) for row in X.tolist()]
        HX = [sum((rows[j] * w for j, w in h.items() if w), rows[0] * 0).entries() for h in H]
        return symmetric_part(fmpq_mat(X.transpose() * fmpz_mat(HX))) / (bottom * unit**2)


class Distances:
    """signs (d_M - b) for each pair. b is a second variable if there is one, and otherwise 0."""

    def __init__(self, X: Json, pairs: Json, signs: Json = None, threshold: Json = False) -> None:
        self.rows, self.threshold = Rows(X), flag(threshold)
        self.pairs, self.count = self.rows.pairs(pairs), len(pairs)
        self.signs = [ONE] * self.count if signs is None else numbers(signs, self.count)

    def __call__(self, x: Sequence[Point]) -> Values:
        distance, b = self.rows.distance(x[0]), x[1].value[0, 0] if self.threshold else 0
        return ((t, self.signs[t] * (distance(*pair) - b)) for t, pair in enumerate(self.pairs))

    def adjoint(self, slopes: Slopes, multipliers: Json) -> list[fmpq_mat]:
        weights = [self.signs[t] * slope for t, slope in slopes.items()]
        S = self.rows.scatter((self.pairs[t] for t in slopes), weights)
        return [S, fmpq_mat([[-sum(weights)]])] if self.threshold else [S]


_OPERATORS: dict[str, Callable[[Any], fmpq]] = {"sum": sum, "max": max, "min": min}


class Leads:
    """far - near, for quadruplets (a, b, c, d) of a near and a far pair, or for triplets (a, b, c),
    which stand for (a, b, a, c). A side combines its pair's distances under the K metrics: by
    "sum", by a row of K weights for each comparison, by "max" if near, or by "min" if far."""

    def __init__(
        self, X: Json, comparisons: Json, K: int = 1, near: Json = "sum", far: Json = "sum"
    ):
        self.rows, self.K, self.count = Rows(X), K, len(comparisons)
        indices([i for each in comparisons for i in each], self.rows.n)
        quadruplets = (
            row if len(row) == 4 else (*row[:2], row[0], *row[2:]) for row in comparisons
        )
        self.listed = [((a, b), (c, d)) for a, b, c, d in quadruplets]
        self.rules = {"near": near, "far": far}
        for side, convex in ("near", "max"), ("far", "min"):
            if isinstance(rule := self.rules[side], str):
                require(rule in ("sum", convex), f"{rule!r} on the {side} side is not convex")
            else:
                self.rules[side] = matrix(rule, (self.count, K)).tolist()

    def pairs(self, t: int) -> tuple[Pair, Pair]:
        return self.listed[t]

    def __call__(self, x: Sequence[Point]) -> Values:
        require(len(x) == self.K, "the variables are not one for each metric")
        distances = [self.rows.distance(each) for each in x]
        sides = zip(self.rules.values(), zip(*self.listed, strict=True), strict=True)
        near, far = (self._combined(rule, pairs, distances) for rule, pairs in sides)
        return enumerate(map(operator.sub, far, near))

    def _combined(self, rule: Json, pairs: Sequence[Pair], distances: list[Any]) -> Iterator[fmpq]:
        each = zip(*(starmap(distance, pairs) for distance in distances), strict=True)
        return map(_OPERATORS[rule], each) if isinstance(rule, str) else map(dot, rule, each)

    def _shares(self, side: str, slopes: Slopes, multipliers: Json) -> list[list[fmpq]]:
        """Each metric's share of each slope. A maximum or minimum is bounded by any mean."""
        rule = self.rules[side]
        if rule not in ("max", "min"):
            return [[ONE] * self.K if rule == "sum" else rule[t] for t in slopes]
        shares = [numbers(row, self.K) for row in multipliers[side]]
        for row, slope in zip(shares, slopes.values(), strict=True):
            require(
                slope <= 0 and min(row) >= 0 and sum(row) == 1, "shares are not those of a mean"
            )
        return shares

    def adjoint(self, slopes: Slopes, multipliers: Json) -> list[fmpq_mat]:
        near, far = (self._shares(side, slopes, multipliers) for side in ("near", "far"))
        pairs = [pair for t in slopes for pair in self.pairs(t)]
        rows = list(zip(slopes.values(), near, far, strict=True))
        return [
            self.rows.scatter(pairs, [w for a, n, f in rows for w in (-a * n[k], a * f[k])])
            for k in range(self.K)
        ]


class Impostors(Leads):
    """LMNN's triplets: the target pair p = (i, j) with any row l of another class, at position
    n p + l. Those in which l lies further from i than the margin beyond j may go unmeasured, since
    their loss is 0."""

    def __init__(self, X: Json, y: Json, targets: Json, margin: fmpq) -> None:
        super().__init__(X, [])
        self.y, self.targets, self.margin = numbers(y, self.rows.n), targets, margin
        self.count = self.rows.n * len(targets)

    def pairs(self, t: int) -> tuple[Pair, Pair]:
        (i, j), far = self.targets[t // self.rows.n], t % self.rows.n
        require(self.y[i] != self.y[far], "an impostor is of its anchor's class")
        return (i, j), (i, far)

    def __call__(self, x: Sequence[Point]) -> Values:
        """Floats only screen the rows. Their errors are near 1e-16 of the coordinates' lengths, and
        the screen is wider by 1e-12 of those."""
        (M,), n = x, self.rows.n
        require(M.factor is not None, "LMNN with labels needs its point as a factor")
        distance, mapped = self.rows.distance(M), self.rows.times(M.factor).tolist()
        roots = [arb(weight).sqrt() for weight in M.weights]
        floats = [[float(v * root) for v, root in zip(r, roots, strict=True)] for r in mapped]
        require(max(math.hypot(*each) for each in floats) < 1e300, "its point is too large")
        others = {c: [k for k in range(n) if self.y[k] != c] for c in set(self.y)}
        places = {c: [tuple(floats[k]) for k in rows] for c, rows in others.items()}
        by_anchor = defaultdict(list)
        for p, (i, j) in enumerate(self.targets):
            by_anchor[i].append((p, distance(i, j)))
        for i, targets in by_anchor.items():
            radius = float(arb(self.margin + max(near for _, near in targets)).sqrt())
            radius += 1e-12 * (radius + math.hypot(*floats[i])) + 1e-300
            lengths = map(math.dist, repeat(tuple(floats[i])), places[self.y[i]])
            for impostor in compress(others[self.y[i]], map(radius.__ge__, lengths)):
                far = distance(i, impostor)
                yield from ((n * p + impostor, far - near) for p, near in targets)


class BasisLeads(Leads):
    """Leads under M = sum_b x_b v_b v_b', over the rows of a basis."""

    def __init__(self, X: Json, triplets: Json, basis: Json) -> None:
        super().__init__(X, triplets)
        self.V = matrix(basis)

    def __call__(self, x: Sequence[Point]) -> Values:
        M = times_diagonal(self.V.transpose(), x[0].value.entries()) * self.V
        return super().__call__([Point(M)])

    def adjoint(self, slopes: Slopes, multipliers: Json) -> list[fmpq_mat]:
        (S,) = super().adjoint(slopes, multipliers)
        return [fmpq_mat([list(map(dot, (self.V * S).tolist(), self.V.tolist()))])]


class SimilarityLeads:
    """x_a' W (x_b - x_c) for triplets (a, b, c), after scaling the rows to length 1 if asked. Those
    rows are balls, so a number may be a little less, which can only raise a loss."""

    def __init__(self, X: Json, triplets: Json, normalize: Json) -> None:
        self.kind, self.rows = arb_mat if flag(normalize) else fmpq_mat, matrix(X).tolist()
        self.triplets, self.count = [indices(t, len(self.rows)) for t in triplets], len(triplets)
        if normalize:
            lengths = (arb(dot(row, row) or 1).sqrt() for row in self.rows)
            self.rows = [[v / size for v in r] for r, size in zip(self.rows, lengths, strict=True)]

    def _difference(self, t: int) -> list[Any]:
        _, b, c = self.triplets[t]
        return list(map(operator.sub, self.rows[b], self.rows[c]))

    def __call__(self, x: Sequence[Point]) -> Values:
        mapped = (self.kind(self.rows) * x[0].value).tolist()
        for t, (a, _, _) in enumerate(self.triplets):
            yield t, -above(-dot(mapped[a], self._difference(t)))

    def adjoint(self, slopes: Slopes, multipliers: Json) -> list[fmpq_mat]:
        pulled = [[ZERO] * len(row) for row in self.rows]
        for t, slope in slopes.items():
            a, z = self.triplets[t][0], self._difference(t)
            pulled[a] = [old + slope * new for old, new in zip(pulled[a], z, strict=True)]
        return [self.kind(self.rows).transpose() * self.kind(pulled)]


class Sparse:
    """A x, for the entries of x row by row. Values at the same place in A add up."""

    def __init__(self, count: int, shape: Json, rows: Json, columns: Json, values: Json) -> None:
        self.count, self.shape, self.size = count, shape, math.prod(shape)
        self.places = list(zip(indices(rows, count), indices(columns, self.size), strict=True))
        self.values = numbers(values, len(self.places))

    def __call__(self, x: Sequence[Point]) -> Values:
        entries, v = matrix(x[0].value, tuple(self.shape)).entries(), [ZERO] * self.count
        for (i, j), value in zip(self.places, self.values, strict=True):
            v[i] += value * entries[j]
        return enumerate(v)

    def adjoint(self, slopes: Slopes, multipliers: Json) -> list[fmpq_mat]:
        entries = [ZERO] * self.size
        for (i, j), value in zip(self.places, self.values, strict=True):
            entries[j] += value * slopes.get(i, ZERO)
        return [fmpq_mat(*self.shape, entries)]


# Data terms. Each has value(x, point), or a little more, and minorant(multipliers), which has a
# slope for each variable.


class Fitted:
    """fit(measure(x)). The multipliers are ``slopes``. A loss may have them only at ``index``."""

    def __init__(self, measure: Json, fit: Json) -> None:
        self.measure = build(measure, Distances, Leads, BasisLeads, SimilarityLeads, Sparse)
        fits = Loss, Roots, Total, Minimum, Slacks, Residuals, AbsoluteValues, Squares
        self.fit = build(fit, *fits)
        count = getattr(self.fit, "count", self.measure.count)
        require(count == self.measure.count, "the fit and the measure differ in size")
        is_exact = not isinstance(self.measure, SimilarityLeads)
        require(is_exact or isinstance(self.fit, Loss), "similarities need a loss")

    def value(self, x: Sequence[Point], point: Json) -> fmpq:
        return above(self.fit.value(self.measure(x)))

    def slopes(self, multipliers: Json) -> Slopes:
        index: Sequence[int] = range(self.measure.count)
        if isinstance(self.fit, Loss) and "index" in multipliers:
            index = indices(multipliers["index"], self.measure.count)
            require(len(set(index)) == len(index), "an index is repeated")
        return dict(zip(index, numbers(multipliers["slopes"], len(index)), strict=True))

    def minorant(self, multipliers: Json) -> Minorant:
        slopes = self.slopes(multipliers)
        return self.measure.adjoint(slopes, multipliers), -above(self.fit.conjugate(slopes))


class SVM:
    """The SVM's value under K = sum_k x_k K_k + ridge I: the greatest y'beta - epsilon |beta|_1 -
    beta'K beta / 2, over the beta in [-C, C] that sum to 0. Without an epsilon, it classifies, and
    beta has the signs of y. So any such ``beta`` gives a minorant.

    The primal, at the point's ``coefficients`` and ``intercept``, lies above that value only if K
    is PSD, which rounding may have spoilt. So let K + ``shift`` I be PSD. As |beta|² <= C |beta|_1,
    the value is at most that under this kernel with every margin raised by shift C / 2.
    """

    def __init__(self, kernels: Json, y: Json, C: Json, epsilon: Json, ridge: Json) -> None:
        self.y, self.C, self.ridge = numbers(y), nonnegative(C, "C"), number(ridge)
        self.kernels = stacked(kernels, len(y))
        #: The loss is C sum [margin - sign f(row)]+, over these rows, signs and margins.
        self.hinges = [(i, label, ONE) for i, label in enumerate(self.y)]
        if epsilon is None:
            require(all(abs(label) == 1 for label in self.y), "a label is neither 1 nor -1")
        else:
            tube = nonnegative(epsilon, "epsilon")
            self.hinges = [(i, s, s * v - tube) for s in (1, -1) for i, v in enumerate(self.y)]

    def primal(self, a: list[fmpq], Ka: list[fmpq], intercept: fmpq, shift: fmpq) -> fmpq:
        rise = shift * self.C / 2
        short = (margin + rise - sign * (Ka[i] + intercept) for i, sign, margin in self.hinges)
        return dot(a, Ka) / 2 + self.C * sum(max(each, ZERO) for each in short)

    def value(self, x: Sequence[Point], point: Json) -> fmpq:
        a, shift = numbers(point["coefficients"], len(self.y)), nonnegative(point["shift"], "shift")
        K = combined(self.kernels, x[0].value, self.ridge + shift)
        require(is_semidefinite(K), "its shift leaves the combined kernel indefinite")
        return self.primal(a, (fmpq_mat([a]) * K).entries(), number(point["intercept"]), shift)

    def slope(self, beta: list[fmpq]) -> fmpq_mat:
        return -products(self.kernels, fmpq_mat([beta]).transpose() * fmpq_mat([beta])) / 2

    def minorant(self, multipliers: Json) -> Minorant:
        beta = numbers(multipliers["beta"], len(self.y))
        alpha = [max(sign * beta[i], ZERO) for i, sign, _ in self.hinges]
        require(sum(beta) == 0 and max(alpha) <= self.C, "beta is unbalanced, or larger than C")
        require(sum(alpha) == sum(map(abs, beta)), "a beta has the wrong sign")
        gain = dot(alpha, (margin for _, _, margin in self.hinges))
        return [self.slope(beta)], gain - self.ridge * dot(beta, beta) / 2


class QuadraticForm:
    """[x'Qx]+ + lam |x|², for entries in [0, 1]. Let A = Q + (lam + ``shift``) I be PSD. Then this
    is at least x'Ax - shift sum x, and x'Ax lies above its ``tangent``. With no tangent, 0 is the
    minorant."""

    def __init__(self, Q: Json, lam: Json) -> None:
        self.Q, self.lam = matrix(Q), nonnegative(lam, "lam")

    def value(self, x: Sequence[Point], point: Json) -> fmpq:
        v = x[0].value
        require(all(0 <= entry <= 1 for entry in v.entries()), "an entry lies outside [0, 1]")
        return max(inner(v * self.Q, v), ZERO) + self.lam * inner(v, v)

    def minorant(self, multipliers: Json) -> Minorant:
        n = self.Q.nrows()
        if multipliers["tangent"] is None:
            return [fmpq_mat(1, n)], ZERO
        b, shift = matrix([multipliers["tangent"]]), nonnegative(multipliers["shift"], "shift")
        A = self.Q + identity(n) * (self.lam + shift)
        require(is_semidefinite(A), "its shift leaves Q indefinite")
        return [2 * b * A - fmpq_mat([[shift] * n])], -inner(b * A, b)


# Problems. primal(point) is a value that the point reaches or beats, and dual(multipliers) one
# that no feasible point beats.


class Composite:
    """Minimise a data term plus each variable's penalties, or maximise the negative of that."""

    def __init__(self, data: Json, variables: Json, maximize: Json = False) -> None:
        self.data = build(data, Fitted, SVM, QuadraticForm)
        self.variables = [build(each, Free, Orthant, Simplices, Semidefinite) for each in variables]
        self.maximize = flag(maximize)

    @precision()
    def primal(self, point: Json) -> fmpq:
        x = [each.admit(given) for each, given in zip(self.variables, point["x"], strict=True)]
        each = zip(self.variables, x, strict=True)
        total = sum(above(g.value(own.value)) for variable, own in each for g in variable.penalties)
        total += self.data.value(x, point)
        return -total if self.maximize else total

    @precision()
    def dual(self, multipliers: Json) -> fmpq:
        slopes, total = self.data.minorant(multipliers)
        each = zip(self.variables, slopes, multipliers["witnesses"], strict=True)
        total += sum(variable.bound(slope, witnesses) for variable, slope, witnesses in each)
        return -total if self.maximize else total


class Conic:
    """Minimise or maximise c'x + offset, where b - A x lies in a product of cones."""

    def __init__(self, A: Json, b: Json, c: Json, offset: Json, maximize: Json, cones: Json):
        self.b, self.c, self.offset = numbers(b), numbers(c), number(offset)
        self.A, self.maximize = Sparse(len(b), (1, len(c)), **A), flag(maximize)
        counts = {"zero": 0, "nonneg": 0, "soc": [], "psd": [], "exp": 0, "power": []}
        zero, nonneg, soc, psd, exp, power = (counts | cones).values()
        indices([zero, nonneg, *soc, *psd, exp], len(b) + 1)
        require(all(0 < number(a) < 1 for a in power), "a power cone's exponent is not in (0, 1)")
        #: Each cone's name, its number of rows, and its order or exponent.
        self.cones: list[tuple[str, int, Any]] = [("zero", zero, None), ("nonneg", nonneg, None)]
        self.cones += [("soc", size, None) for size in soc]
        self.cones += [("psd", k * (k + 1) // 2, k) for k in psd]
        self.cones += [("exp", 3, None)] * exp + [("power", 3, number(a)) for a in power]
        require(sum(size for _, size, _ in self.cones) == len(b), "the cones do not cover b")

    def _require_inside(self, values: Iterable[fmpq], *, dual: bool) -> None:
        rest, what = iter(values), "multipliers lie" if dual else "point lies"
        for name, size, detail in self.cones:
            inside = in_cone(name, list(islice(rest, size)), detail, dual)
            require(inside, f"its {what} outside a {name} cone")

    @precision()
    def primal(self, point: Json) -> fmpq:
        x = numbers(point, len(self.c))
        self._require_inside((self.b[i] - v for i, v in self.A([Point(fmpq_mat([x]))])), dual=False)
        return dot(self.c, x) + self.offset

    @precision()
    def dual(self, multipliers: Json) -> fmpq:
        y, sense = numbers(multipliers["y"], len(self.b)), -1 if self.maximize else 1
        self._require_inside(y, dual=True)
        (pulled,) = self.A.adjoint(dict(enumerate(y)), None)
        require(pulled == -sense * fmpq_mat([self.c]), "its multipliers do not cancel c")
        return self.offset - sense * dot(self.b, y)


def in_cone(name: str, s: list[fmpq], detail: Any, dual: bool) -> bool:
    """Whether s lies in the cone, or in its dual, which a linear map takes to the cone."""
    if name == "zero":
        return dual or not any(s)
    if name == "nonneg":
        return all(entry >= 0 for entry in s)
    if name == "soc":
        return bool(s[0] >= 0 and s[0] ** 2 >= dot(s[1:], s[1:]))
    if name == "psd":  # the lower triangle, row by row; a multiplier counts for both triangles
        S = fmpq_mat(detail, detail)
        places = ((i, j) for i in range(detail) for j in range(i + 1))
        for (i, j), entry in zip(places, s, strict=True):
            S[i, j] = S[j, i] = entry / 2 if dual and i != j else entry
        return is_semidefinite(S)
    u, v, w = s
    if name == "exp":  # v exp(u / v) <= w
        u, v = (u - v, -u) if dual else (u, v)
        return bool(w > 0 and u / v <= arb(w / v).log() if v > 0 else v == 0 and u <= 0 <= w)
    u, v = (u / detail, v / (1 - detail)) if dual else (u, v)  # u^a v^(1 - a) >= |w|
    if not (u and v and w):
        return bool(u >= 0 and v >= 0 and not w)
    return bool(detail * arb(u / abs(w)).log() + (1 - detail) * arb(v / abs(w)).log() >= 0)


# The models, from their own arguments


def term(kind: type, **arguments: Any) -> Json:
    return dict(type=kind.__name__, **arguments)


def penalties(choice: Json, lam: fmpq, d: int) -> list[Json]:
    """The terms of a penalty as the models name it."""
    if choice is None:
        return []
    if isinstance(choice, str):
        named = {
            "trace": term(Linear, B=identity(d) * lam),
            "frobenius": term(Quadratic, lam=lam, centre=0),
            "identity": term(Quadratic, lam=lam, centre=1),
            "l21": term(RowLengths, lam=lam),
            "l1": term(EntrySizes, lam=lam),
            "unit_trace": term(Constraint, A=identity(d), lower=1, upper=1, name="unit trace"),
        }
        require(choice in named, f"{choice!r} is not one of the penalties {', '.join(named)}")
        return [named[choice]]
    if choice.get("type") == "WeightedTrace":
        return [term(Linear, B=matrix(choice["B"]) * lam)]
    is_listed = choice.get("type") == "Sum"
    parts = zip(choice["terms"], choice["weights"], strict=True) if is_listed else choice.items()
    weighted = ((part, nonnegative(weight, "a weight")) for part, weight in parts)
    return [each for part, w in weighted if w for each in penalties(part, lam * w, d)]


def metric(d: int, terms: Json, constraints: Json, **domain: Json) -> Json:
    limits = [term(Constraint, **each) for each in constraints]
    return term(Semidefinite, shape=[d, d], penalties=terms + limits, **domain)


def summed_loss(arguments: Json, count: int, scale: fmpq | None) -> Json:
    """The weighted sum times the scale, or with no scale the weighted mean. It takes its three
    arguments away, so that any that nothing reads are left over, and refused."""
    name, weights, margin = map(arguments.pop, ("loss", "weights", "margin"))
    each = [ONE] * count if weights is None else weights_of(weights, count)
    factor = 1 / sum(each) if scale is None else scale
    margins = margin if isinstance(margin, list) else [number(margin)] * count
    return term(Loss, name=name, weights=[factor * weight for weight in each], margins=margins)


KAPPAS = {"ads": ("min", "min"), "ovs": ("min", "max"), "rgs": ("max", "min"), "acs": ("sum",) * 2}


def _rule(kappa: Json, K: int, side: str, seconds: list[int], fixed: Json) -> Json:
    """How UM²L combines the distances on one side, whose pairs end at the rows ``seconds``."""
    if fixed is not None:
        return [[int(k == chosen) for k in range(K)] for chosen in indices(fixed, K)]
    if isinstance(kappa, str):
        kappa = dict(zip(("near", "far"), KAPPAS[kappa], strict=True), type="Kappa")
    if kappa["type"] == "Kappa":
        return kappa[side] if K > 1 else "sum"
    if kappa["type"] == "ClassKappa":
        y = numbers(kappa["y"])
        classes = sorted(set(y))
        return [[int(y[j] == label) for label in classes] for j in seconds]
    require(kappa["type"] == "LocalKappa", f"{kappa['type']!r} is no kappa")
    return [kappa["weights"][j] for j in seconds]


def um2l(X: Json, triplets: Json, n_metrics: int, penalty: Json, **rest: Json) -> Composite:
    """The mean loss of the leads, plus each metric's penalty."""
    (K,), rules = indices([n_metrics], MAX_METRICS + 1), {}
    d, lam, kappa, fix = len(X[0]), number(rest.pop("lam")), rest.pop("kappa"), rest.pop("fix", {})
    for side, place in ("near", 1), ("far", -1):
        seconds = indices([row[place] for row in triplets], len(X))
        rules[side] = _rule(kappa, K, side, seconds, fix.get(side))
    measure = term(Leads, X=X, comparisons=triplets, K=K, **rules)
    data = Fitted(measure, summed_loss(rest, len(triplets), None))
    choices = penalty if isinstance(penalty, list) else [penalty] * K
    return Composite(data, [metric(d, penalties(each, lam, d), **rest) for each in choices])


def lmnn(X: Json, mu: Json, penalty: Json, lam: Json, **rest: Json) -> Composite:
    """(1 - mu) times the distinct target pairs' distances, plus mu times the losses."""
    rows, mu = Rows(X), number(mu)
    if "triplets" in rest:
        measure = term(Leads, X=rows.X, comparisons=(triplets := rest.pop("triplets")))
        pairs = sorted(set(rows.pairs([each[:2] for each in triplets])))
        fit = summed_loss(rest, len(triplets), mu)
    else:
        pairs = sorted(set(rows.pairs(targets := rest.pop("targets"))))
        is_table = len(targets) == rows.n and all(i not in row for i, row in enumerate(targets))
        require(not is_table, "the targets could be read as a table; repeat one of the pairs")
        require(rest["loss"] != "logistic", "LMNN with labels needs a loss that vanishes")
        measure = Impostors(rows.X, rest.pop("y"), pairs, nonnegative(rest["margin"], "the margin"))
        of_rows = [ONE] * rows.n if rest["weights"] is None else weights_of(rest["weights"], rows.n)
        rest["weights"] = [of_rows[anchor] for anchor, _ in pairs]
        fit = build(summed_loss(rest, len(pairs), mu), Loss)
        fit.run, fit.count = rows.n, measure.count
    pull = term(Linear, B=rows.scatter(pairs, [1 - mu] * len(pairs)))
    M = metric(rows.d, [pull, *penalties(penalty, number(lam), rows.d)], **rest)
    return Composite(Fitted(measure, fit), [M])


def gnmds(comparisons: Json, n_objects: int, lam: Json, **rest: Json) -> Composite:
    """The summed losses, plus lam times the trace of a Gram matrix whose entries sum to 0."""
    (n,), fit = indices([n_objects], MAX_OBJECTS + 1), summed_loss(rest, len(comparisons), ONE)
    centring = {"A": fmpq_mat([[1] * n] * n), "upper": 0, "name": "centring"}
    G = metric(n, penalties("trace", number(lam), n), [*rest.pop("constraints"), centring], **rest)
    return Composite(Fitted(term(Leads, X=n, comparisons=comparisons), fit), [G])


def budget(X: Json, pairs: Json) -> Json:
    """The constraint that the pairs' distances sum to at most 1."""
    rows = Rows(X)
    spent = rows.scatter(rows.pairs(pairs), [ONE] * len(pairs))
    return term(Constraint, A=spent, upper=1, name="budget")


def mmc(X: Json, similar: Json, dissimilar: Json, form: Json, diagonal: Json) -> Composite:
    """Maximise the dissimilar pairs' distances, or their roots. Equal rows add nothing."""
    rows = (X := matrix(X)).tolist()
    apart = [(i, j) for i, j in Rows(X).pairs(dissimilar) if rows[i] != rows[j]]
    fit = term({"sqrt": Roots, "squared": Total}[form])
    M = metric(X.ncols(), [budget(X, similar)], (), diagonal=diagonal)
    return Composite(Fitted(term(Distances, X=X, pairs=apart), fit), [M], maximize=True)


def itml(
    X: Json, similar: Json, dissimilar: Json, bounds: Json, gamma: Json, prior: Json
) -> Composite:
    """The LogDet divergence from the prior, plus the slacks of the bounds that are missed."""
    (most, least), d = bounds, len(X[0])
    signs = [1] * len(similar) + [-1] * len(dissimilar)
    fit = term(Slacks, signs=signs, bounds=[most if s > 0 else least for s in signs], gamma=gamma)
    M = metric(d, [term(LogDet, lam=1, prior=identity(d) if prior is None else prior)], ())
    return Composite(Fitted(term(Distances, X=X, pairs=similar + dissimilar), fit), [M])


def gmkl(
    kernels: Json, y: Json, task: Json, C: Json, epsilon: Json, penalty: Json, lam: Json
) -> Composite:
    """The SVM's value under weights that are not negative, plus their penalty."""
    tube = {"classification": None, "regression": number(epsilon)}[task]
    named = {
        "l1": term(Linear, B=[[lam] * len(kernels)]),
        "l2": term(RowLengths, lam=lam),
        "squared_l2": term(Quadratic, lam=number(lam) / 2, centre=0),
    }
    weights = term(Orthant, shape=[1, len(kernels)], penalties=[named[penalty]])
    return Composite(term(SVM, kernels=kernels, y=y, C=C, epsilon=tube, ridge=0), [weights])


MODELS: dict[str, Callable[..., Composite | Conic]] = {
    "UM2LProblem": um2l,
    "LMNNProblem": lmnn,
    "GNMDSProblem": gnmds,
    "MMCProblem": mmc,
    "ITMLProblem": itml,
    "GMKLProblem": gmkl,
    "CompositeProblem": Composite,
    "ConicProblem": Conic,
}


# Proofs


@contextmanager
def well_formed() -> Iterator[None]:
    """A field that is missing, or of the wrong type or size, fails where it is used."""
    try:
        yield
    except KeyError as error:
        raise Invalid(f"it lacks {error}, or that is unknown") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise Invalid(f"it is malformed ({error})") from error


@well_formed()
@precision()
def read(proof: Json) -> Composite | Conic:
    """The problem that a proof speaks of."""
    fix = {} if proof.get("fix") is None else {"fix": proof["fix"]}
    return MODELS[proof["problem"]](**proof["args"], **fix)


@well_formed()
def bounds(problem: Composite | Conic, point: Json, multipliers: Json) -> tuple[fmpq | None, ...]:
    """The lower and the upper bound that hold. Where there is no point, there is no bound."""
    dual = problem.dual(multipliers) if multipliers and multipliers != {"y": []} else None
    primal = problem.primal(point) if point else None
    return (primal, dual) if problem.maximize else (dual, primal)


@well_formed()
def check(problem: Composite | Conic, proof: Json) -> tuple[fmpq | None, fmpq | None]:
    """The bounds that the proof claims, once they are shown. None stands for an infinite one."""
    lower = None if proof["lower"] == "-inf" else number(proof["lower"])
    upper = None if proof["upper"] == "inf" else number(proof["upper"])
    low, high = bounds(problem, proof["point"], proof["multipliers"])
    holds = lower is None or (low is not None and lower <= low)
    holds &= upper is None or (high is not None and high <= upper)
    require(holds, f"it claims {interval(lower, upper)}, but shows only {interval(low, high)}")
    return lower, upper


def interval(lower: fmpq | None, upper: fmpq | None) -> str:
    """In decimals, rounded outwards."""
    low, high = (
        infinite if at is None else Context(17, rounding).divide(int(at.p), int(at.q))
        for at, rounding, infinite in ((lower, ROUND_FLOOR, "-inf"), (upper, ROUND_CEILING, "inf"))
    )
    return f"{low} <= optimum <= {high}"


def _without_repeats(fields: list[tuple[str, Json]]) -> Json:
    require(len(dict(fields)) == len(fields), "a key is repeated")
    return dict(fields)


def main(arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        print("Usage: python check_proof.py FILE.proof.json", file=sys.stderr)
        return 1
    try:
        with open(arguments[0], "rb") as file:
            proof = json.load(file, object_pairs_hook=_without_repeats)
        shown = interval(*check(read(proof), proof))
    except Invalid as error:
        print(f"The proof in {arguments[0]} does not hold: {error}.", file=sys.stderr)
        return 1
    except (OSError, RecursionError, ValueError) as error:
        print(f"{arguments[0]} cannot be read as JSON: {error}.", file=sys.stderr)
        return 1
    print(f"The proof holds for this {proof['problem']}: {shown}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
