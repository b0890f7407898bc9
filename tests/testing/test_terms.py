"""check_loss and check_penalty pass sound terms, and name a mistake planted in any method."""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import xlogy

import um2l_cvx as um
from um2l_cvx.problems.loss import LOSSES
from um2l_cvx.testing import check_loss, check_penalty


class Huber(um.Loss):
    cap, vanishes = 2.0, True

    def value(self, r):
        return np.where(r > 2, 2 * r - 2, np.maximum(r, 0) ** 2 / 2)

    def conjugate(self, alpha):
        return alpha**2 / 2

    def gradient(self, r):
        return np.clip(r, 0, 2)

    def prox(self, r, step):
        return r - step * np.clip(r / (1 + step), 0, 2)

    def expression(self, r):
        return cp.huber(cp.pos(r), 2) / 2


class Exponential(um.Loss):
    value = gradient = staticmethod(np.exp)
    expression = staticmethod(cp.exp)

    def conjugate(self, alpha):
        return xlogy(alpha, alpha) - alpha


class Elastic(um.Penalty):
    """Over all symmetric matrices."""

    def value(self, M):
        return np.abs(M).sum() + np.sum(M**2) / 2

    def conjugate(self, Z):
        return np.sum(np.maximum(np.abs(Z) - 1, 0) ** 2) / 2

    def gradient(self, M):
        return np.sign(M) + M

    def prox(self, V, step):
        return np.sign(V) * np.maximum(np.abs(V) - step, 0) / (1 + step)

    def expression(self, M):
        return cp.sum(cp.abs(M)) + cp.sum_squares(M) / 2


def psd_part(V):
    values, vectors = np.linalg.eigh(V)
    return vectors * np.maximum(values, 0) @ vectors.T


class Trace(um.Penalty):
    """Over the PSD matrices."""

    value, expression = staticmethod(np.trace), staticmethod(cp.trace)

    def conjugate(self, Z):
        return 0.0 if np.linalg.eigvalsh(Z)[-1] <= 1 else math.inf

    def prox(self, V, step):
        return psd_part(V - step * np.eye(len(V)))


class Largest(um.Penalty):
    def value(self, M):
        return np.linalg.eigvalsh(M)[-1]

    def conjugate(self, Z):
        return 0.0 if np.trace(psd_part(Z)) <= 1 else math.inf

    expression = staticmethod(cp.lambda_max)


def spoilt(kind, **changes):
    methods = {k: staticmethod(v) if callable(v) else v for k, v in changes.items()}
    return type("Spoilt", (kind,), methods)()


@pytest.mark.parametrize("loss", [Huber(), Exponential(), *LOSSES.values()], ids=repr)
def test_sound_losses_pass(loss):
    report = check_loss(loss)
    assert report, report
    assert len(report.checks) + len(report.skipped) == 11


@pytest.mark.parametrize("penalty", [Elastic(), Trace(), Largest()], ids=repr)
@pytest.mark.parametrize(("d", "seed"), [(1, 0), (4, 0), (7, 1)])
def test_sound_penalties_pass(penalty, d, seed):
    report = check_penalty(penalty, d, random_state=seed)
    assert report, report


H, E = Huber(), Elastic()


@pytest.mark.parametrize(
    ("loss", "failed", "alone"),
    [
        (spoilt(Huber, value=lambda r: H.value(r).sum()), "value", True),
        (spoilt(Huber, value=lambda r: H.value(r) / len(r)), "value", True),
        (spoilt(Huber, value=lambda r: np.maximum(r, 0, out=r)), "value", True),
        (spoilt(Huber, value=np.sqrt), "value", True),
        (spoilt(Exponential, value=np.expm1), "non-negative", False),
        (spoilt(Huber, value=lambda r: H.value(-r)), "non-decreasing", False),
        (spoilt(Huber, value=lambda r: np.minimum(H.value(r), 9)), "convex", False),
        (spoilt(Huber, cap=1.99), "cap", True),
        (spoilt(Huber, cap=2.01), "conjugate", True),
        (spoilt(Huber, cap=math.inf), "conjugate", True),
        (spoilt(Exponential, vanishes=True), "vanishes", True),
        (spoilt(Huber, conjugate=lambda a: 0.49999 * a**2), "conjugate", True),
        (spoilt(Huber, conjugate=lambda a: 0.50001 * a**2), "tight conjugate", True),
        (spoilt(Exponential, conjugate=lambda a: a * np.log(a) - a), "conjugate", True),
        (spoilt(Huber, gradient=lambda r: np.maximum(r, 0)), "gradient", True),
        (spoilt(Huber, prox=lambda r, step: r - step * H.gradient(r)), "prox", True),
        (spoilt(Huber, prox=lambda r, step: H.prox(r, float(step))), "prox", True),
        (spoilt(Huber, expression=lambda r: cp.huber(cp.pos(r), 2)), "expression", True),
        (spoilt(Huber, expression=lambda r: cp.sum(H.expression(r))), "expression", True),
        (spoilt(Exponential, expression=lambda r: cp.sqrt(cp.exp(2 * r))), "expression", True),
    ],
)
def test_a_mistake_in_a_loss_is_named(loss, failed, alone):
    report = check_loss(loss)
    assert not report
    assert list(report.failures) == [failed] if alone else failed in report.failures
    assert f"FAILED {failed}: " in str(report)


@pytest.mark.parametrize(
    ("penalty", "failed", "alone"),
    [
        (spoilt(Elastic, value=np.abs), "value", True),
        (spoilt(Elastic, value=lambda M: -np.linalg.slogdet(M)[1]), "value", True),
        (spoilt(Elastic, value=lambda M: E.value(M) - 1), "non-negative", False),
        (spoilt(Trace, value=lambda M: np.trace(M) ** 0.5), "convex", False),
        (spoilt(Elastic, conjugate=lambda Z: 0.999 * E.conjugate(Z)), "conjugate", True),
        (spoilt(Elastic, conjugate=lambda Z: 1.01 * E.conjugate(Z)), "tight conjugate", True),
        (spoilt(Trace, conjugate=lambda Z: 0.0), "conjugate", True),
        (spoilt(Trace, conjugate=lambda Z: 0 if Z.max() <= 1 else math.inf), "conjugate", False),
        (spoilt(Trace, conjugate=lambda Z: Trace().conjugate(2 * Z)), "tight conjugate", True),
        (spoilt(Largest, conjugate=Trace().conjugate), "conjugate", True),
        (spoilt(Elastic, gradient=lambda M: np.sign(M) + 2 * M), "gradient", True),
        (spoilt(Elastic, prox=lambda V, step: E.prox(V, step / 2)), "prox", True),
        (spoilt(Elastic, prox=lambda V, step: psd_part(E.prox(V, step))), "prox", True),
        (spoilt(Elastic, expression=cp.sum_squares), "expression", True),
        (spoilt(Elastic, expression=lambda M: 1 / 0), "expression", True),
        (
            spoilt(Trace, expression=lambda M: -cp.neg(-cp.trace(M)) + 2 * cp.trace(M)),
            "expression",
            True,
        ),
    ],
)
def test_a_mistake_in_a_penalty_is_named(penalty, failed, alone):
    report = check_penalty(penalty)
    assert list(report.failures) == [failed] if alone else failed in report.failures


def test_a_class_or_a_name_is_refused():
    for check, term in (check_loss, Huber), (check_penalty, "trace"):
        with pytest.raises(um.InputError, match="takes an instance"):
            check(term)
