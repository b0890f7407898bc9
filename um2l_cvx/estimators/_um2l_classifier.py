"""Classification under the metrics of UM²L, as in section 4.2 of the paper."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from um2l_cvx._checks import as_count
from um2l_cvx._typing import Array, ArrayLike, IntArray, Seed
from um2l_cvx.estimators._um2l import MultiMetricLearner
from um2l_cvx.problems._kappa import AnyKappa
from um2l_cvx.problems._um2l import PenaltyChoice


class UM2LClassifier(ClassifierMixin, MultiMetricLearner):
    """A vote among the distinct training rows nearest under the smallest of K learned distances.

    A tied vote goes to the class of the nearest voter. Units are as in ``UM2L``.

    Args:
        n_votes: The number of rows that vote.

    The other arguments are those of ``UM2L``.
    """

    def __init__(
        self,
        *,
        n_metrics: int | None = None,
        kappa: str | AnyKappa = "ads",
        loss: str = "smooth_hinge",
        penalty: PenaltyChoice | Sequence[PenaltyChoice] = "trace",
        lam: float = 1e-3,
        n_neighbors: int = 3,
        n_impostors: int | None = 10,
        n_votes: int = 3,
        standardize: bool = True,
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_init: int = 1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_metrics = n_metrics
        self.kappa = kappa
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.n_votes = n_votes
        self.standardize = standardize
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, *, triplets: ArrayLike = None) -> Self:
        """Learn the metrics from the labels, or from ``triplets`` of row numbers if given."""
        as_count(self.n_votes, "n_votes")
        return self._fit(X, self._target(y), triplets=triplets)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self._classify(X, as_count(self.n_votes, "n_votes"))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The share of the votes for each of ``classes_``."""
        return self._shares(X, as_count(self.n_votes, "n_votes"))

    def kneighbors(self, X: ArrayLike, n_neighbors: int | None = None) -> tuple[Array, IntArray]:
        """The distances and row numbers of the voters, or of another number of nearest rows."""
        count = self.n_votes if n_neighbors is None else n_neighbors
        return self._neighbors(X, as_count(count, "n_neighbors"))
