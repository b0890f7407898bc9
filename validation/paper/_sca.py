"""SCA: similarity component analysis (Changpinyo, Liu and Sha, 2013).

Component k calls a pair similar with probability p_k = (1 + e^b_k) / (e^b_k + e^d_k), where d_k is
the pair's squared distance under M_k, and is then overheard with probability theta_k. The pair is
similar if any component is heard. The paper maximises the likelihood by EM; here L-BFGS descends on
the same likelihood, in factors of the metrics.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin

from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.discovery._links import linked_pairs
from um2l_cvx.estimators.metric.supervision import draw_pairs

PAIRS, STEPS, NEAREST = 3000, 100, 5
_REACH = 12  # of the biases, and of the log-odds of theta


class Components(NamedTuple):
    factors: Array  # (K, d, d): M_k is F F'
    bias: Array  # (K, 1), as is theta
    theta: Array

    def heard(self, squared: Array) -> Array:
        """(K, pairs): the probability that each component calls a pair similar, and is heard."""
        log_p = np.logaddexp(0, self.bias) - np.logaddexp(self.bias, squared)
        return (1 - self.theta) * np.exp(log_p)


def cost(v: Array, differences: Array, similar: Array) -> tuple[float, Array]:
    """The mean negative log-likelihood of the pairs, and its gradient."""
    model = _unpacked(v, differences.shape[1])
    images = differences @ model.factors
    squared = np.einsum("kpd,kpd->kp", images, images)
    heard = model.heard(squared)
    log_none = np.log1p(-heard).sum(axis=0) - 1e-12
    value = -np.where(similar, np.log(-np.expm1(log_none)), log_none).mean()
    # The slope in the logarithm of each probability of being heard:
    slope = np.where(similar, -1 / np.expm1(-log_none), 1) * heard / (1 - heard) / len(similar)
    far = expit(squared - model.bias)
    by_factors = -2 * differences.T @ ((slope * far)[..., None] * images)
    by_bias = (slope * (expit(model.bias) - 1 + far)).sum(axis=1)
    return value, np.r_[by_factors.ravel(), by_bias, -(slope * model.theta).sum(axis=1)]


def _unpacked(v: Array, d: int) -> Components:
    K = len(v) // (d * d + 2)
    factors, bias, odds = np.split(v, [-2 * K, -K])
    return Components(factors.reshape(K, d, d), bias[:, None], expit(odds)[:, None])


def fit_sca(
    X: Array, similar: IntArray, dissimilar: IntArray, K: int, seed: int, steps: int = STEPS
) -> Components:
    """From diagonal metrics with random weights, under which the mean pair is at distance 4."""
    rng, d = np.random.default_rng(seed), X.shape[1]
    first, second = np.r_[similar, dissimilar].T
    differences, answers = X[first] - X[second], np.arange(len(first)) < len(similar)
    unit = np.sqrt(np.mean(np.sum(differences**2, axis=1))) / 2
    start = np.r_[(np.eye(d) * rng.normal(size=(K, 1, d))).ravel(), np.full(K, 2.0), np.full(K, -2)]
    bounds = [(None, None)] * (K * d * d) + [(-_REACH, _REACH)] * (2 * K)
    options = {"jac": True, "bounds": bounds, "options": {"maxiter": steps}}
    found = _unpacked(minimize(cost, start, (differences / unit, answers), **options).x, d)
    return found._replace(factors=found.factors / unit)


def fit_to_links(X: Array, links: ArrayLike, K: int, seed: int) -> Components:
    """On a sample of the linked pairs, and as many of the others."""
    rng, n = np.random.default_rng(seed), len(X)
    linked, every = linked_pairs(links, n), np.column_stack(np.triu_indices(n, 1))
    others = every[~np.isin(every @ [n, 1], np.sort(linked) @ [n, 1])]
    count = min(len(linked), PAIRS)
    return fit_sca(X, rng.permutation(linked)[:count], rng.permutation(others)[:count], K, seed)


def sca_circles(X: Array, links: ArrayLike, K: int, seed: int) -> Array:
    """(K, n): a circle holds both ends of each link that its component explains best."""
    model, pairs = fit_to_links(X, links, K, seed), linked_pairs(links, len(X))
    squared = np.sum(((X[pairs[:, 0]] - X[pairs[:, 1]]) @ model.factors) ** 2, axis=2)
    members = np.zeros((K, len(X)), dtype=bool)
    members[model.heard(squared).argmax(axis=0)[:, None], pairs] = True
    return members


class SCAClassifier(ClassifierMixin, BaseEstimator):
    """A component for each class. A class scores the sum of its five likeliest similarities."""

    def __init__(self, steps: int = STEPS) -> None:
        self.steps = steps

    def fit(self, X: Array, y: IntArray) -> Self:
        self.rows_, (self.classes_, self.codes_) = X, np.unique(y, return_inverse=True)
        pairs = draw_pairs(self.codes_, PAIRS, np.random.default_rng(0))
        self.model_ = fit_sca(X, *pairs, len(self.classes_), 0, self.steps)
        return self

    def predict(self, X: Array) -> IntArray:
        squared = [cdist(X @ F, self.rows_ @ F, "sqeuclidean").ravel() for F in self.model_.factors]
        none = np.log1p(-self.model_.heard(np.array(squared))).sum(axis=0)
        similar = -np.expm1(none).reshape(len(X), -1)
        own = (similar[:, self.codes_ == code] for code in range(len(self.classes_)))
        scores = [np.sort(each)[:, -NEAREST:].sum(axis=1) for each in own]
        return self.classes_[np.argmax(scores, axis=0)]
