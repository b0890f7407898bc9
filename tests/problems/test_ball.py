"""Each operation on balls, against the same one on fractions at the balls' own ends."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from um2l_cvx.problems.fits import phi
from um2l_cvx.problems.rounding import Ball

exact = np.vectorize(Fraction, otypes=[object])
GROUPS = np.array([0, 2, 2, 0, 2])


def draw(rng, shape=(5, 5)):
    """A ball, exact or not and of any size, and real numbers on its edge."""
    mid = rng.normal(size=shape) * 10.0 ** rng.integers(
        -8, 9, size=shape if rng.random() < 0.5 else 1
    )
    if rng.random() < 0.4:
        return Ball(mid), exact(mid)
    radius = np.abs(mid) * 10.0 ** rng.integers(-18, 0, size=shape)
    return Ball(mid, radius), exact(mid) + exact(radius * rng.choice([-1, 1], size=shape))


def in_decimals(name):
    def function(value):
        with localcontext(prec=120):
            return Fraction(getattr(Decimal(value.numerator) / value.denominator, name)())

    return np.vectorize(function, otypes=[object])


log, sqrt = in_decimals("ln"), in_decimals("sqrt")

#: By name: the operation on two balls, and on two arrays of fractions.
OPERATIONS = {
    "add": [lambda a, b: a + b] * 2,
    "cancel": [lambda a, b: (a + b) - a] * 2,
    "multiply": [lambda a, b: a * b] * 2,
    "divide": [lambda a, b: a / b] * 2,
    "matmul": [lambda a, b: a @ b.T] * 2,
    "sum": [lambda a, b: (a * b).sum()] * 2,
    "square": (lambda a, b: a.square(), lambda a, b: a * a),
    "dot_rows": (lambda a, b: a.dot_rows(b), lambda a, b: (a * b).sum(axis=1)),
    "squared_norms": (lambda a, b: a.squared_norms(), lambda a, b: (a * a).sum(axis=1)),
    "gram": (lambda a, b: a.gram(GROUPS - 0.75), lambda a, b: (a.T * exact(GROUPS - 0.75)) @ a),
    "sum_by": (
        lambda a, b: a[0].sum_by(GROUPS, 3),
        lambda a, b: [a[0][group == GROUPS].sum() for group in range(3)],
    ),
    "clip": (lambda a, b: (a - b).clip(0, 1), lambda a, b: np.clip(a - b, 0, 1)),
    "sqrt": (lambda a, b: abs(a).sqrt(), lambda a, b: sqrt(abs(a))),
    "log": (lambda a, b: abs(a).log(), lambda a, b: log(abs(a))),
    "log1p": (lambda a, b: abs(a).log1p(), lambda a, b: log(1 + abs(a))),
    "phi": (lambda a, b: phi(abs(a) + 1.0), lambda a, b: abs(a) - log(1 + abs(a))),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_ball_holds_the_exact_result(name):
    on_balls, on_fractions = OPERATIONS[name]
    rng = np.random.default_rng(0)
    for _ in range(25):
        (a, true_a), (b, true_b) = draw(rng), draw(rng)
        low, high = map(exact, on_balls(a, b).ends())
        truth = on_fractions(true_a, true_b)
        assert np.all(low <= truth)
        assert np.all(truth <= high)


def test_a_long_sum_stays_narrow():
    terms = np.random.default_rng(0).uniform(size=20_000)
    low, high = Ball(terms).sum().ends()
    assert low <= exact(terms).sum() <= high < low * (1 + 1e-14)


def test_what_is_clipped_away_is_exactly_zero():
    assert Ball(np.array([-1.0, -2.0]), np.array([0.5, 0.5])).clip(0).sum().ends() == (0, 0)


@np.errstate(all="ignore")
def test_no_finite_bound_survives_an_overflow_or_a_division_by_zero():
    for ball in (
        Ball(np.array([1e200])).square().sum(),
        1.0 / Ball(1e-3, 2e-3),
        Ball(0.5, 1.0).log(),
    ):
        assert not ball.low > -np.inf


def test_the_matrix_below_a_ball_is_below_its_corners():
    rng = np.random.default_rng(0)
    for _ in range(50):
        units = np.outer(*[10.0 ** rng.integers(-6, 7, size=4)] * 2)
        mid, radius, signs = (A + A.T for A in rng.normal(size=(3, 4, 4)))
        ball = Ball(mid * units, 1e-3 * np.abs(radius) * units)
        corner = ball.mid + np.sign(signs) * ball.radius
        assert np.linalg.eigvalsh((corner - ball.below()) / units)[0] > 0
