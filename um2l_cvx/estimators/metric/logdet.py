"""ITML, SDML and LSML, whose metrics stay near a prior in the LogDet divergence."""

from typing import Any, ClassVar, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_flag, as_generator, as_number, as_psd
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics.linalg import quadratic_forms
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import Weighted
from um2l_cvx.estimators._labels import Labels, is_auto
from um2l_cvx.estimators.metric.base import MetricLearner, SolvedMetricOptions
from um2l_cvx.estimators.metric.pairs import (
    PairLearner,
    refuse_equal_points,
    require_both_kinds,
    separable,
)
from um2l_cvx.estimators.metric.supervision import Supervision, pairs_from_labels, sides_of
from um2l_cvx.problems import ITMLProblem
from um2l_cvx.problems.models.lsml import LSMLProblem
from um2l_cvx.problems.models.sdml import SDMLProblem
from um2l_cvx.problems.penalties.logdet import LogDet, as_prior

#: Under ``eta="auto"``, the share of the prior's cost that the pairs cancel in one direction.
_CANCELLED = 0.9
#: With fewer rows for each column, ITML's default holds the metric closer to its prior.
_AMPLE_ROWS = 20


@options
class ITML(PairLearner):
    """The metric nearest to a prior that keeps similar pairs close and dissimilar ones apart.

    ``problem_`` and ``solution_`` are in the units of X; the default prior does the standardising.

    Args:
        gamma: The weight of the pairs against the prior. ``"auto"`` is n / 20d for n rows of d
            columns, and at most 1.
        prior: ``"variance"`` (Euclidean distance on z-scores), ``"identity"``, ``"covariance"``
            (its inverse), or a positive definite matrix.
        bounds: ``(u, l)``: squared distances should be below u if similar and above l if not. By
            default, the 5th and 95th percentiles of the pairs' squared distances under the prior.
        n_constraints: Pairs of each kind to draw from labels.
        random_state: Seeds that draw.

    The other arguments are those of ``LMNN``.
    """

    _textbook: ClassVar = {"gamma": 1.0}

    gamma: float | str = "auto"
    prior: str | ArrayLike = "variance"
    bounds: tuple[float, float] | None = None
    n_constraints: int | None = None

    def _default_count(self) -> int:
        return min(max(20 * len(self.classes_) ** 2, 200), 2000)

    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> ITMLProblem:
        X, bounds = data.X, self.bounds
        gamma: Any = self.gamma
        prior = _named_prior(self.prior, X, self._scales(X))
        refuse_equal_points(data, "the objective is infinite for every M")
        dissimilar = separable(X, dissimilar)  # we drew any others ourselves
        first, second = pairs = np.concatenate([similar, dissimilar]).T
        if bounds is None:
            squared = quadratic_forms(X[first] - X[second], prior)
            if not (squared > 0).any():
                raise InputError("Every pair joins two equal rows, so there is nothing to learn.")
            low, high = np.percentile(squared[squared > 0], [5, 95])
            bounds = float(low), float(high)
        if is_auto(gamma, "gamma"):
            gamma = min(1 / (_AMPLE_ROWS * self._scarcity(len(np.unique(pairs)))), 1.0)
        return ITMLProblem(X, similar, dissimilar, bounds=bounds, gamma=gamma, prior=prior)


@options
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

    eta: float | str = "auto"
    lam: float = 0.01
    prior: str | ArrayLike = "variance"
    standardize: bool = True
    n_constraints: int = 5000

    def _problem(self, data: Supervision, similar: IntArray, dissimilar: IntArray) -> SDMLProblem:
        X, scales = data.X, self._scales(data.X)
        prior = _named_prior(self.prior, X, scales)
        lam: float | Array = as_number(self.lam, "lam", closed=True)
        if as_flag(self.standardize, "standardize"):
            lam = lam * np.outer(scales, scales)
        eta: Any = self.eta
        if is_auto(eta, "eta"):
            eta = _natural_eta(X, (similar, dissimilar), prior)
        return SDMLProblem(X, similar, dissimilar, eta=eta, lam=lam, prior=prior)


@options
class LSML(MetricLearner, SolvedMetricOptions):
    """The metric nearest a prior under which one pair is seldom much further apart than another.

    ``problem_`` and ``solution_`` are in the units of X; the default prior does the standardising.

    Args:
        lam: The price of leaving the prior. ``"auto"`` is the quadruplets' total weight times
            (d / n)² for n rows of d columns, and at least 1.
        prior: As in ``ITML``.
        n_constraints: Quadruplets to draw from labels: a pair within a class, against a pair
            between classes.
        random_state: Seeds that draw.

    The other arguments are those of ``LMNN``.
    """

    _textbook: ClassVar = {"lam": 1.0}
    _tuple_sizes = (4,)

    lam: float | str = "auto"
    prior: str | ArrayLike = "variance"
    n_constraints: int = 2000
    random_state: Seed = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        quadruplets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, from ``quadruplets`` of row numbers, from both, or from quadruplets of
        points as X. The first two of each should be the closer pair.

        ``weights`` has a number for each quadruplet that is given. Those from labels weigh 1.
        """
        return self._fit(X, y, quadruplets=quadruplets, weights=weights)

    def _pose(self, data: Supervision) -> LSMLProblem:
        listed = data.listed
        if data.labels is not None:
            drawn = Weighted(self._from_labels(data.labels))
            listed = drawn if listed is None else listed.followed_by(drawn)
        assert listed is not None
        lam: Any = self.lam
        if is_auto(lam, "lam"):
            lam = max(listed.counts.sum() * self._scarcity(len(np.unique(listed.rows))) ** 2, 1.0)
        prior = _named_prior(self.prior, data.X, self._scales(data.X))
        return LSMLProblem(data.X, listed.rows, lam=lam, prior=prior, weights=listed.weights)

    def _from_labels(self, labels: Labels) -> IntArray:
        """The pairs of the scarcer kind are used more than once."""
        count, rng = as_count(self.n_constraints, "n_constraints"), as_generator(self.random_state)
        similar, dissimilar = pairs_from_labels(labels, count, rng)
        require_both_kinds(similar, dissimilar)
        shape = max(len(similar), len(dissimilar)), 2
        return np.hstack([np.resize(rng.permutation(p), shape) for p in (similar, dissimilar)])

    def _adopt(self, data: Supervision, problem: Any, solution: Solution, notes: list[str]) -> None:
        sides = sides_of(problem.quadruplets)
        self._set_metric(solution.x, problem, solution, problem.X, sides, weights=problem.weights)


def _named_prior(prior: str | ArrayLike, X: Array, scales: Array) -> Array:
    """The matrix that an estimator's ``prior`` stands for."""
    d = X.shape[1]
    metric_footprint(d).require()
    if not isinstance(prior, str):
        return as_psd(prior, "prior", size=d)
    kinds = ("variance", "identity", "covariance")
    if as_choice(prior, "prior", kinds, also="a matrix") == "identity":
        return np.eye(d)
    if prior == "variance":
        return np.diag(scales**-2)
    Z = (X - X.mean(axis=0)) / scales
    inverse = np.linalg.inv(Z.T @ Z / len(Z) + 1e-6 * np.eye(d))  # definite, whatever the rank
    return (inverse + inverse.T) / 2 / np.outer(scales, scales)


def _natural_eta(X: Array, pairs: tuple[IntArray, IntArray], prior: Array) -> float:
    """With lam = 0, M⁻¹ is P⁻¹ plus eta times the pairs' signed scatter."""
    L = np.linalg.inv(LogDet(as_prior(prior, X.shape[1])).root)
    near, far = ((X[each[:, 0]] - X[each[:, 1]]) @ L for each in pairs)
    spectrum = np.linalg.eigvalsh(near.T @ near - far.T @ far)
    return _CANCELLED / (float(max(-spectrum[0], (1 - _CANCELLED) * spectrum[-1])) or 1.0)
