"""Distance metric learning with eigenvalue optimisation."""

import numpy as np

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import InputError, UnboundedError, warn
from um2l_cvx._base.types import Array, IntArray, Seed
from um2l_cvx._numerics.pairs import distinct_pairs
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._listing import list_triplets
from um2l_cvx.estimators._pair_learners import PairLearner, Pairs
from um2l_cvx.problems.models.budget import DMLEigProblem


class DMLEig(PairLearner):
    """The metric that parts the closest dissimilar pair furthest, within MMC's budget.

    Only the closest pairs count, so one wrong label can decide the metric. ``problem_`` and
    ``solution_`` are in the units of X.

    Args:
        n_neighbors: From labels, each row is paired with this many of its nearest classmates, and
            as many of its nearest rows of other classes.
        standardize: Choose those among z-scored rows, so that the result does not depend on the
            units of X.
        kernel: Learn the metric in this kernel's feature space, as in ``LMNN``.
        unlabeled: The value of y, such as -1, for a row whose label is not known.
        n_components: Keep only this many directions of the solution.
        solver, tol, max_iter, max_time: As in ``solve``.
        warm_start: Start from the last fit's solution.
        random_state: Seeds the choice of a kernel's landmarks.
        verbose: Show progress on standard error.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        standardize: bool = True,
        kernel: KernelChoice = None,
        unlabeled: object = "auto",
        n_components: int | None = None,
        solver: str = "fast",
        tol: float = 1e-6,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.standardize = standardize
        self.kernel = kernel
        self.unlabeled = unlabeled
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _from_labels(self, X: Array, labels: Labels) -> tuple[IntArray, IntArray]:
        Z = X / self._scales(X) if as_flag(self.standardize, "standardize") else X
        anchor, near, far = list_triplets(Z, labels, None, self.n_neighbors, self.n_neighbors).T
        similar, dissimilar = (distinct_pairs(anchor, other)[0] for other in (near, far))
        apart = (X[dissimilar[:, 0]] != X[dissimilar[:, 1]]).any(axis=1)
        if not apart.any():
            raise InputError("The rows of different classes are identical: no metric parts them.")
        return similar, dissimilar[apart]

    def _columns(self, X: Array, pairs: Pairs) -> tuple[Array, tuple[str, ...]]:
        return self._without_rounding(X, pairs.labels, pairs.given)

    def _problem(self, X: Array, pairs: Pairs) -> DMLEigProblem:
        try:
            problem = DMLEigProblem(X, pairs.similar, pairs.dissimilar)
        except UnboundedError:
            if pairs.labels is None and pairs.signs is None and not self._has_kernel:
                raise
            fewer = (
                "Take far fewer landmarks than rows"
                if self._has_kernel
                else "Drop such columns, reduce them by PCA"
            )
            raise UnboundedError(
                "DML-eig is unbounded here: some combinations of the columns are equal across "
                f"every similar pair, and yet part every dissimilar one. {fewer}, or use LMNN."
            ) from None
        if not problem.apart.all():
            warn(
                f"{np.sum(~problem.apart)} dissimilar pairs join two equal points, so every metric "
                "scores 0 and nothing is learned. Drop those pairs."
            )
        return problem
