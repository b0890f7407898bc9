"""metric-learn's learners from pairs, triplets and quadruplets, each also from labels, of which
the negative ones count as unknown."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import make_spd_matrix

from um2l_cvx import estimators
from um2l_cvx._base.checks import as_choice, as_floats, as_number, as_weights
from um2l_cvx._base.errors import InputError, UnboundedError, warn
from um2l_cvx._base.types import Array, ArrayLike, Seed
from um2l_cvx.compat._adapter import Adapter, seed, their_options
from um2l_cvx.compat._metric_learn import (
    UNKNOWN,
    LabelAdapter,
    PairAdapter,
    TupleAdapter,
    with_one_marker,
)
from um2l_cvx.estimators._comparisons import as_signs, as_tuples

_PAIRS_PER_SQUARED_CLASS = 20  # metric-learn's default number of constraints
#: Stands for gamma = inf. A bound that can be met is then missed by about its inverse.
_HARD_GAMMA, _MISSED = 1e8, 1e-4
_LEAST_BOUND = 1e-9  # stands for a bound of 0
_MOST_POINTS = 5000  # whose distances give the default bounds


class _FromTuples(Adapter):
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None


class _Supervised(LabelAdapter):
    def _drawing(self, kind: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        """Our estimator that draws as many constraints as theirs would, and the labels for it."""
        self._begin()
        labels, count = with_one_marker(y), self.n_constraints
        if count is None:
            count = _PAIRS_PER_SQUARED_CLASS * len(set(labels.ravel().tolist())) ** 2
        options |= {"n_constraints": count, "random_state": seed(self.random_state)}
        model = kind.textbook(unlabeled=UNKNOWN, **options).set_output(transform="default")
        return model, None if y is None else labels


class _MMC(_FromTuples):
    _tuning = "max_iter", "max_proj", "tol", "init", "diagonal_c"

    init: Any = "identity"
    diagonal: bool = False
    diagonal_c: float = 1.0


@their_options
class MMC(_MMC, PairAdapter):
    """``um2l_cvx.MMC`` on pairs. The squared distances of the similar pairs sum to 1."""

    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 1e-3

    def _learn(self, pairs: ArrayLike, y: ArrayLike, **options: Any) -> estimators.MMC:
        return estimators.MMC.textbook(diagonal=self.diagonal, verbose=self.verbose).fit(pairs, y)


@their_options
class MMC_Supervised(_MMC, _Supervised):
    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 1e-6
    n_constraints: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        model, labels = self._drawing(
            estimators.MMC, y, diagonal=self.diagonal, verbose=self.verbose
        )
        self.estimator_ = model.fit(self._points(X), labels)
        return self


class _ITML(_FromTuples):
    _tuning = "max_iter", "tol"

    @property
    def bounds_(self) -> Array:
        return np.array(self.problem_.bounds)

    def _model(self, points: Array, bounds: Any) -> estimators.ITML:
        """The estimator for pairs among these points."""
        points = np.unique(points, axis=0)
        if bounds is None:  # of unsquared distances, with each point's to itself among them
            some = points[:: -(-len(points) // _MOST_POINTS)]
            bounds = np.percentile(cdist(some, some), [5, 95])
        bounds = as_floats(bounds, "bounds").ravel()
        return estimators.ITML(
            gamma=_HARD_GAMMA if self.gamma == np.inf else self.gamma,
            prior=_their_prior(self.prior, points, self.random_state),
            bounds=tuple(np.where(bounds == 0, _LEAST_BOUND, bounds).tolist()),
            verbose=self.verbose,
        ).set_output(transform="default")

    def _checked(self, model: Any) -> Any:
        """The fitted estimator, with a warning if bounds that should be hard are not met."""
        problem = model.problem_
        if self.gamma == np.inf:
            near, far = (
                model.pair_distance(problem.X[pairs]) ** 2
                for pairs in (problem.similar, problem.dissimilar)
            )
            upper, lower = problem.bounds
            missed = np.sum(near > upper * (1 + _MISSED)) + np.sum(far < lower * (1 - _MISSED))
            if missed:
                warn(
                    f"gamma=inf asks that every bound be met, but {missed} pairs miss theirs, so "
                    f"the bounds probably conflict. This is the metric for gamma={_HARD_GAMMA:g}."
                )
        return model


@their_options
class ITML(_ITML, PairAdapter):
    """``um2l_cvx.ITML`` on pairs."""

    gamma: float = 1.0
    max_iter: int = 1000
    tol: float = 1e-3
    prior: str | ArrayLike = "identity"

    def fit(  # type: ignore[override]
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        bounds: ArrayLike | None = None,
        calibration_params: Mapping[str, Any] | None = None,
    ) -> Self:
        """``bounds`` default to the 5th and 95th percentiles of the points' distances."""
        return self._fit_and_calibrate(pairs, y, calibration_params, bounds=bounds)

    def _learn(self, pairs: ArrayLike, y: ArrayLike, **options: Any) -> Any:
        points = as_tuples(pairs, 2, None)
        model = self._model(points.reshape(-1, points.shape[2]), options["bounds"])
        similar = as_signs(y, len(points))
        usable = similar | (points[:, 0] != points[:, 1]).any(axis=1)
        if not usable.all():
            warn(
                f"{np.sum(~usable)} dissimilar pairs join two identical points, such as "
                f"pairs[{usable.argmin()}]. No metric separates them, so they were left out."
            )
        return self._checked(model.fit(points[usable], similar[usable]))


@their_options
class ITML_Supervised(_ITML, _Supervised):
    gamma: float = 1.0
    max_iter: int = 1000
    tol: float = 1e-3
    n_constraints: int | None = None
    prior: str | ArrayLike = "identity"

    def fit(self, X: ArrayLike, y: ArrayLike, bounds: ArrayLike | None = None) -> Self:
        drawer, labels = self._drawing(estimators.ITML, y)
        drawn = drawer.pose(X := self._points(X), labels)
        model = self._model(drawn.X[np.union1d(drawn.similar, drawn.dissimilar)], bounds)
        model.fit(X, similar=drawn.similar, dissimilar=drawn.dissimilar)
        self.estimator_ = self._checked(model)
        return self


class _SDML(_FromTuples):
    def _fit(self, points: Array, *data: Any, **pairs: Any) -> Any:
        """Our estimator, fitted on pairs among these points."""
        model = estimators.SDML(
            eta=as_number(self.balance_param, "balance_param"),
            lam=as_number(self.sparsity_param, "sparsity_param", closed=True),
            prior=_their_prior(self.prior, points, self.random_state),
            standardize=False,
            verbose=self.verbose,
        )
        try:
            return model.set_output(transform="default").fit(*data, **pairs)
        except UnboundedError as error:
            raise UnboundedError(str(error).replace(" eta", " balance_param")) from None


@their_options
class SDML(_SDML, PairAdapter):
    """``um2l_cvx.SDML`` on pairs."""

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: str | ArrayLike = "identity"

    def _learn(self, pairs: ArrayLike, y: ArrayLike, **options: Any) -> Any:
        points = as_tuples(pairs, 2, None)
        return self._fit(points.reshape(-1, points.shape[2]), points, y)


@their_options
class SDML_Supervised(_SDML, _Supervised):
    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: str | ArrayLike = "identity"
    n_constraints: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        drawer, labels = self._drawing(estimators.SDML, y)
        drawn = drawer.pose(X := self._points(X), labels)
        pairs = {"similar": drawn.similar, "dissimilar": drawn.dissimilar}
        self.estimator_ = self._fit(drawn.X[np.union1d(*pairs.values())], X, **pairs)
        return self


class _LSML(_FromTuples):
    _tuning = "tol", "max_iter"

    @property
    def w_(self) -> Array:
        return np.array(self.problem_.weights)

    def _model(self, points: Array) -> estimators.LSML:
        """The estimator for quadruplets among these points."""
        prior = _their_prior(self.prior, points, self.random_state)
        model = estimators.LSML.textbook(prior=prior, verbose=self.verbose)
        return model.set_output(transform="default")


@their_options
class LSML(_LSML, TupleAdapter):
    """``um2l_cvx.LSML`` on quadruplets."""

    _size = 4

    tol: float = 1e-3
    max_iter: int = 1000
    prior: str | ArrayLike = "identity"

    def fit(self, quadruplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        self._begin()
        points = as_tuples(self._tuples(quadruplets), 4, None)
        model = self._model(points.reshape(-1, points.shape[2]))
        self.estimator_ = model.fit(points, weights=_shares(weights, len(points)))
        return self


@their_options
class LSML_Supervised(_LSML, _Supervised):
    tol: float = 1e-3
    max_iter: int = 1000
    prior: str | ArrayLike = "identity"
    n_constraints: int | None = None
    weights: ArrayLike | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        drawer, labels = self._drawing(estimators.LSML, y)
        drawn = drawer.pose(X := self._points(X), labels)
        rows = drawn.quadruplets
        model = self._model(drawn.X[np.unique(rows)])
        self.estimator_ = model.fit(X, quadruplets=rows, weights=_shares(self.weights, len(rows)))
        return self


class _SCML(_FromTuples):
    _tuning = "gamma", "max_iter", "output_iter", "batch_size"
    _bases: tuple[str, ...]

    n_basis: int | None = None
    gamma: float = 5e-3
    max_iter: int = 10000
    output_iter: int = 500
    batch_size: int = 10

    def _model(self, **options: Any) -> estimators.SCML:
        if made := isinstance(self.basis, str):
            as_choice(self.basis, "basis", self._bases, also="a matrix")
        return estimators.SCML(
            lam=as_number(self.beta, "beta"),
            basis=None if made else self.basis,
            standardize=False,
            random_state=seed(self.random_state),
            verbose=self.verbose,
            n_basis=estimators.SCML.n_basis if self.n_basis is None else self.n_basis,
            **options,
        ).set_output(transform="default")


@their_options
class SCML(_SCML, TupleAdapter):
    """``um2l_cvx.SCML`` on triplets."""

    _size, _bases = 3, ("triplet_diffs",)

    beta: float = 1e-5
    basis: str | ArrayLike = "triplet_diffs"

    def fit(self, triplets: ArrayLike) -> Self:
        self._begin()
        self.estimator_ = self._model().fit(self._tuples(triplets))
        return self


@their_options
class SCML_Supervised(_SCML, LabelAdapter):
    _bases = "lda", "triplet_diffs"

    k_genuine: int = 3
    k_impostor: int = 10
    beta: float = 1e-5
    basis: str | ArrayLike = "lda"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._begin()
        X, labels = self._points(X), None if y is None else with_one_marker(y)
        model = self._model(
            n_neighbors=self.k_genuine, n_impostors=self.k_impostor, unlabeled=UNKNOWN
        )
        if str(self.basis) == "triplet_diffs":  # the labels then choose only the triplets
            self.estimator_ = model.fit(X, triplets=model.pose(X, labels).triplets)
        else:
            self.estimator_ = model.fit(X, labels)
        return self


def _shares(weights: Any, count: int) -> Array:
    given = as_weights(weights, count, "quadruplet")
    return np.full(count, 1 / count) if given is None else given / given.sum()


def _their_prior(prior: str | ArrayLike, points: Array, random_state: Seed) -> ArrayLike:
    """What ``prior`` means there, for these points."""
    if not isinstance(prior, str):
        return prior
    d = points.shape[1]
    kind = as_choice(prior, "prior", ("identity", "covariance", "random"), also="a matrix")
    if kind == "identity":
        return kind
    if kind == "random":
        state = seed(random_state)
        if isinstance(state, np.random.Generator):
            state = int(state.integers(2**31))
        return make_spd_matrix(d, random_state=state)
    covariance = np.atleast_2d(np.cov(np.unique(points, axis=0), rowvar=False))
    if np.linalg.matrix_rank(covariance, hermitian=True) < d:
        raise InputError(
            "prior='covariance' needs an inverse, but the covariance of the points is "
            "singular. Drop the dependent columns, or take prior='identity'."
        )
    inverse = np.linalg.inv(covariance)
    return (inverse + inverse.T) / 2
