"""Two of Table 3's methods with several metrics: local SCML, and multi-metric LMNN."""

from typing import Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import normalize

import um2l_cvx as um
from um2l_cvx._base.triplets import class_targets
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._votes import nearest, vote

EMBEDDING, ROUNDS, BATCHES, BATCH, FIRST_STEP = 40, 40, 50, 100, 0.7


class LocalSCML(ClassifierMixin, BaseEstimator):
    """Local SCML (Shi, Bellet and Sha, 2014), on rows that are scaled to length 1.

    At x, direction b has the weight (a_b' z(x) + c_b)², where z is a kernel PCA. It minimises the
    triplets' mean hinge plus ``beta`` times the sum of the lengths of (a_b, c_b), by stochastic
    proximal steps from the global model. ``objectives_`` has the value after each round.
    """

    def __init__(self, beta: float = 1e-4) -> None:
        self.beta = beta

    def fit(self, X: Array, y: IntArray) -> Self:
        X, (self.classes_, self.codes_) = normalize(X), np.unique(y, return_inverse=True)
        start = um.SCML(lam=self.beta, standardize=False, tol=1e-2).fit(X, y)
        gamma = 0.5 / np.median(pdist(X)) ** 2
        self.pca_ = KernelPCA(min(EMBEDDING, len(X)), kernel="rbf", gamma=gamma, random_state=0)
        self.pca_.fit(X)
        self.basis_, self.known_ = start.basis_, X @ start.basis_.T
        z, triplets, rng = self._embedded(X), start.problem_.triplets, np.random.default_rng(0)
        A = np.zeros((z.shape[1], len(self.basis_)))
        A[-1] = np.sqrt(start.weights_) + 1e-3

        def shortfalls(rows: IntArray) -> tuple[Array, Array]:
            """And their slopes in the roots of the anchors' weights."""
            anchor, near, far = self.known_[rows.T]
            roots, leads = z[rows[:, 0]] @ A, (anchor - near) ** 2 - (anchor - far) ** 2
            return np.maximum(1 + (roots**2 * leads).sum(axis=1), 0), 2 * roots * leads

        self.objectives_: list[float] = []
        for number in range(ROUNDS + 1):
            hinges = sum(shortfalls(triplets[b])[0].sum() for b in blocks(len(triplets), len(A.T)))
            value = hinges / len(triplets) + self.beta * np.linalg.norm(A, axis=0).sum()
            if value < min(self.objectives_, default=np.inf):
                self.coefficients_ = A.copy()
            self.objectives_.append(value)
            step = FIRST_STEP / np.sqrt(number + 1)
            for rows in rng.choice(triplets, (BATCHES * (number < ROUNDS), BATCH)):
                short, slopes = shortfalls(rows)
                A -= step * z[rows[short > 0, 0]].T @ slopes[short > 0] / BATCH**0.5
            shrinkage = step * BATCHES * BATCH**0.5 * self.beta
            A *= 1 - shrinkage / np.maximum(np.linalg.norm(A, axis=0), shrinkage)
        return self

    def predict(self, X: Array) -> IntArray:
        """Three rows vote, under the new row's own metric."""
        X = normalize(X)
        weights, along = (self._embedded(X) @ self.coefficients_) ** 2, X @ self.basis_.T
        apart = weights @ self.known_.T**2 - 2 * (weights * along) @ self.known_.T
        shares = vote(self.codes_[nearest(apart, 3)[1]], len(self.classes_))
        return self.classes_[shares.argmax(axis=1)]

    def _embedded(self, X: Array) -> Array:
        return np.c_[self.pca_.transform(X), np.ones(len(X))]


def multi_metric_lmnn(X: Array, y: IntArray, tol: float) -> um.UM2LClassifier:
    """Weinberger and Saul's (2009) problem at mu = 0.5: a metric for each class, which measures the
    distances to its rows, with a pull on the targets and a hinge for every impostor.

    That is UM²L with a ``WeightedTrace`` for each class. Impostors join the list until none outside
    it is within the margin, so the optimum of the listed problem is that of the whole.
    """
    classes, codes = np.unique(y, return_inverse=True)
    anchors, near = class_targets(X, classes, codes, 3).T
    own = [(X[anchors] - X[near])[codes[near] == code] for code in range(len(classes))]
    pulls = [um.WeightedTrace(each.T @ each) for each in own]
    model = um.UM2LClassifier(
        kappa="class", loss="hinge", penalty=pulls, standardize=False, warm_start=True, tol=tol
    )
    listed, squared = np.zeros((len(near), len(X)), dtype=bool), cdist(X, X, "sqeuclidean")
    foreign, count = codes[anchors, None] != codes, 10
    missing = foreign
    while missing.any():
        joining = nearest(np.where(missing, squared[anchors], np.inf), count)[1]
        np.put_along_axis(chosen := np.zeros_like(listed), joining, True, axis=1)
        pair, far = np.nonzero(listed := listed | (chosen & missing))
        model.set_params(lam=1 / len(far)).fit(X, y, triplets=np.c_[anchors[pair], near[pair], far])
        for code, image in enumerate(model.transform_per_metric(X)):
            squared[:, codes == code] = cdist(image, image[codes == code], "sqeuclidean")
        inside = squared[anchors] < 1 + squared[anchors, near][:, None]
        missing, count = foreign & inside & ~listed, 3 * count
    return model
