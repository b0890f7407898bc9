"""metric-learn's LSML and LSML_Supervised, whose weights sum to 1."""

from typing import Any, Self

import numpy as np

from um2l_cvx import estimators
from um2l_cvx._base.checks import as_weights
from um2l_cvx._base.types import Array, ArrayLike, Seed
from um2l_cvx.compat._adapter import FORMER, Adapter, seed
from um2l_cvx.compat._constraints import UNKNOWN, pair_count, with_one_marker
from um2l_cvx.compat._metric import LabelAdapter
from um2l_cvx.compat._prior import their_prior
from um2l_cvx.compat._tuples import TupleAdapter
from um2l_cvx.estimators._metric import as_tuples


class _LSML(Adapter):
    _tuning = "tol", "max_iter"

    @property
    def w_(self) -> Array:
        return np.array(self.problem_.weights)

    def _model(self, points: Array) -> estimators.LSML:
        """The estimator for quadruplets among these points."""
        prior = their_prior(self.prior, np.unique(points, axis=0), self.random_state)
        return estimators.LSML(prior=prior, verbose=self.verbose).set_output(transform="default")


def _shares(weights: ArrayLike, count: int) -> Array:
    given = as_weights(weights, count, "quadruplet")
    return np.full(count, 1 / count) if given is None else given / given.sum()


class LSML(_LSML, TupleAdapter):
    """``um2l_cvx.LSML`` on quadruplets."""

    _size = 4

    def __init__(
        self,
        tol: float = 1e-3,
        max_iter: int = 1000,
        prior: str | ArrayLike = "identity",
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self.tol = tol
        self.max_iter = max_iter
        self.prior = prior
        self.verbose = verbose
        self.preprocessor = preprocessor
        self.random_state = random_state

    def fit(self, quadruplets: ArrayLike, weights: ArrayLike = None) -> Self:
        self._begin()
        points = as_tuples(self._tuples(quadruplets), 4, None)
        model = self._model(points.reshape(-1, points.shape[2]))
        self.estimator_ = model.fit(points, weights=_shares(weights, len(points)))
        return self


class LSML_Supervised(_LSML, LabelAdapter):
    """``um2l_cvx.LSML`` on labels, of which the negative ones count as unknown."""

    def __init__(
        self,
        tol: float = 1e-3,
        max_iter: int = 1000,
        prior: str | ArrayLike = "identity",
        n_constraints: int | None = None,
        weights: ArrayLike = None,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_constraints: int | str = FORMER,
    ) -> None:
        self.tol = tol
        self.max_iter = max_iter
        self.prior = prior
        self.n_constraints = n_constraints
        self.weights = weights
        self.verbose = verbose
        self.preprocessor = preprocessor
        self.random_state = random_state
        self.num_constraints = num_constraints

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._begin()
        X, labels = self._points(X), with_one_marker(y)
        drawn = estimators.LSML(
            n_constraints=pair_count(self._renamed("n_constraints", "num_constraints"), labels),
            unlabeled=UNKNOWN,
            random_state=seed(self.random_state),
        ).pose(X, None if y is None else labels)
        rows = drawn.quadruplets
        model = self._model(drawn.X[np.unique(rows)])
        self.estimator_ = model.fit(X, quadruplets=rows, weights=_shares(self.weights, len(rows)))
        return self
