"""metric-learn's LMNN."""

from typing import Any, Self

from um2l_cvx import estimators
from um2l_cvx._base.checks import as_number
from um2l_cvx._base.types import ArrayLike, Seed
from um2l_cvx.compat._adapter import FORMER
from um2l_cvx.compat._metric import LabelAdapter


class LMNN(LabelAdapter):
    """``um2l_cvx.LMNN`` with ``mu = 1 - regularization`` and ``rank = n_components``."""

    _tuning = "init", "min_iter", "max_iter", "learn_rate", "convergence_tol"

    def __init__(
        self,
        init: Any = "auto",
        n_neighbors: int = 3,
        min_iter: int = 50,
        max_iter: int = 1000,
        learn_rate: float = 1e-7,
        regularization: float = 0.5,
        convergence_tol: float = 0.001,
        verbose: bool = False,
        preprocessor: Any = None,
        n_components: int | None = None,
        random_state: Seed = None,
        k: int | str = FORMER,
    ) -> None:
        self.init = init
        self.n_neighbors = n_neighbors
        self.min_iter = min_iter
        self.max_iter = max_iter
        self.learn_rate = learn_rate
        self.regularization = regularization
        self.convergence_tol = convergence_tol
        self.verbose = verbose
        self.preprocessor = preprocessor
        self.n_components = n_components
        self.random_state = random_state
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._begin()
        model = estimators.LMNN(
            n_neighbors=self._renamed("n_neighbors", "k"),
            mu=1 - as_number(self.regularization, "regularization", high=1.0),
            n_components=self.n_components,
            unlabeled=None,
            rank=self.n_components,
            verbose=self.verbose,
        )
        self.estimator_ = model.set_output(transform="default").fit(self._points(X), y)
        return self
