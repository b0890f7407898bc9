"""metric-learn's RCA, RCA_Supervised and LFDA."""

from typing import Any, Self

from um2l_cvx import estimators
from um2l_cvx._base.types import ArrayLike, Seed
from um2l_cvx.compat._adapter import FORMER
from um2l_cvx.compat._constraints import UNKNOWN, Constraints
from um2l_cvx.compat._metric import LabelAdapter


class _ClosedForm(LabelAdapter):
    def _fit(self, model: Any, X: ArrayLike, y: ArrayLike) -> Self:
        self._begin()
        model.set_params(n_components=self.n_components).set_output(transform="default")
        self.estimator_ = model.fit(self._points(X), y)
        return self


class RCA(_ClosedForm):
    """``um2l_cvx.RCA`` on chunks: rows with one number are alike, and -1 is no chunk."""

    def __init__(self, n_components: int | None = None, preprocessor: Any = None) -> None:
        self.n_components = n_components
        self.preprocessor = preprocessor

    def fit(self, X: ArrayLike, chunks: ArrayLike) -> Self:
        return self._fit(estimators.RCA(unlabeled=UNKNOWN), X, chunks)


class RCA_Supervised(_ClosedForm):
    """``RCA`` on chunks that are drawn from the labels."""

    def __init__(
        self,
        n_components: int | None = None,
        n_chunks: int = 100,
        chunk_size: int = 2,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_chunks: int | str = FORMER,
    ) -> None:
        self.n_components = n_components
        self.n_chunks = n_chunks
        self.chunk_size = chunk_size
        self.preprocessor = preprocessor
        self.random_state = random_state
        self.num_chunks = num_chunks

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        sizes = self._renamed("n_chunks", "num_chunks"), self.chunk_size
        chunks = None if y is None else Constraints(y).chunks(*sizes, self.random_state)
        return self._fit(estimators.RCA(unlabeled=UNKNOWN), X, chunks)


class LFDA(_ClosedForm):
    """``um2l_cvx.LFDA``, in the variant that repeats metric-learn's results."""

    def __init__(
        self,
        n_components: int | None = None,
        k: int | None = None,
        embedding_type: str = "weighted",
        preprocessor: Any = None,
    ) -> None:
        self.n_components = n_components
        self.k = k
        self.embedding_type = embedding_type
        self.preprocessor = preprocessor

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        model = estimators.LFDA(
            embedding=self.embedding_type, variant="metric-learn", unlabeled=None
        )
        return self._fit(model if self.k is None else model.set_params(n_neighbors=self.k), X, y)
