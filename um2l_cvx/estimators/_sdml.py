"""Sparse metrics near a prior."""

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_flag, as_generator, as_number
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx.estimators._kernel_map import KernelChoice
from um2l_cvx.estimators._labels import Labels
from um2l_cvx.estimators._pair_learners import PairLearner, Pairs, named_prior
from um2l_cvx.estimators._pairs import pairs_from_labels
from um2l_cvx.problems.models.sdml import SDMLProblem
from um2l_cvx.problems.penalties.logdet import LogDet, as_prior

#: Under ``eta="auto"``, the share of the prior's cost that the pairs cancel in one direction.
_CANCELLED = 0.9


class SDML(PairLearner):
    """A metric near a prior, with few entries off its diagonal, that draws similar pairs together
    and parts dissimilar ones.

    ``problem_`` and ``solution_`` are in the units of X, and ``solution_.x`` has the exact zeros.

    Args:
        eta: The weight of each pair. Too large a number leaves no optimum. ``"auto"`` always has
            one: without the penalty, no squared distance would change by more than tenfold.
        lam: The price of an entry off the diagonal.
        prior: As in ``ITML``.
        standardize: Price the entries as they would be on z-scores.
        n_constraints: Pairs of each kind to draw from labels.

    The other arguments are those of ``ITML``.
    """

    def __init__(
        self,
        *,
        eta: float | str = "auto",
        lam: float = 0.01,
        prior: str | ArrayLike = "variance",
        standardize: bool = True,
        n_constraints: int = 5000,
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
        self.eta = eta
        self.lam = lam
        self.prior = prior
        self.standardize = standardize
        self.n_constraints = n_constraints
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
        count = as_count(self.n_constraints, "n_constraints")
        return pairs_from_labels(labels, count, as_generator(self.random_state))

    def _problem(self, X: Array, pairs: Pairs) -> SDMLProblem:
        scales = self._scales(X)
        prior = named_prior(self.prior, X, scales)
        lam: float | Array = as_number(self.lam, "lam", closed=True)
        if as_flag(self.standardize, "standardize"):
            lam = lam * np.outer(scales, scales)
        if isinstance(self.eta, str):
            as_choice(self.eta, "eta", ["auto"], also="a number")
            eta = _natural_eta(X, pairs, prior)
        else:
            eta = self.eta
        return SDMLProblem(X, pairs.similar, pairs.dissimilar, eta=eta, lam=lam, prior=prior)


def _natural_eta(X: Array, pairs: Pairs, prior: Array) -> float:
    """With lam = 0, M⁻¹ is P⁻¹ plus eta times the pairs' signed scatter."""
    L = np.linalg.inv(LogDet(as_prior(prior, X.shape[1])).root)
    near, far = ((X[each[:, 0]] - X[each[:, 1]]) @ L for each in pairs[:2])
    spectrum = np.linalg.eigvalsh(near.T @ near - far.T @ far)
    return _CANCELLED / (float(max(-spectrum[0], (1 - _CANCELLED) * spectrum[-1])) or 1.0)
