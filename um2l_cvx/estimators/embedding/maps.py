"""Maps by objectives that are not convex, and on one of them a metric for each person."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from functools import partial
from numbers import Integral
from time import perf_counter
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import (
    as_comparisons,
    as_count,
    as_floats,
    as_generator,
    as_labels,
    as_number,
)
from um2l_cvx._base.errors import ConvergenceWarning, InputError, warn
from um2l_cvx._base.solution import Solution, Status
from um2l_cvx._base.tables.comparisons import TableComparisons
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx._numerics import stress as losses
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.stress import PairLoss, Stress, as_quadruplets
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import Request
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._limits import interrupted, time_left
from um2l_cvx.estimators.embedding import descent
from um2l_cvx.estimators.embedding.base import Answers, Embedding, MapFold, choose_dimension
from um2l_cvx.estimators.tuning.base import Tuned
from um2l_cvx.estimators.tuning.search import (
    FOLD_TOL,
    SEARCH_ATTRIBUTES,
    Deadline,
    Search,
    Setting,
    as_grid,
)
from um2l_cvx.problems import UM2LProblem

NO_CERTIFICATE = "The objective is not convex, and there is no certificate: a better map may exist."
_SHRINKAGES = 1000.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3
_TERMS: dict[str, Any] = {"loss": "logistic", "margin": 0.0, "penalty": "identity"}


@options
class _Map(Embedding):
    saved_attributes = (*Embedding.saved_attributes, "comparisons_", *SEARCH_ATTRIBUTES)
    prints_progress = True

    n_components: Any = field(default=2, kw_only=False)
    lam: float = 0.01
    n_objects: int | None = None
    n_init: int = 1
    tol: float = 1e-4
    max_iter: int = 10_000
    max_time: float | None = None
    random_state: Seed = 0
    verbose: bool = False

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        init: ArrayLike | None = None,
        n_objects: int | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from comparisons, given as for ``GNMDS``.

        ``init`` has coordinates for each of ``objects_``, and takes the place of the first start.
        ``n_objects`` takes the place of the constructor's. ``groups`` has a label for each row of
        X, and no fold that chooses the dimension splits a group.
        """
        given = {"init": init, "n_objects": n_objects, "groups": groups}
        return self._fit(X, y, sample_weight=sample_weight, **given)

    def _choose_dimension(self, data: Answers) -> tuple[str, ...]:
        """Set ``best_params_``, and return any notes for the solution."""
        rough = clone(self).set_params(n_objects=data.size, tol=FOLD_TOL, verbose=False)
        folds = MapFold.all_of(rough, data, None, as_generator(self.random_state))
        search = Search(folds, Deadline.after(time_left(self.max_time, 2)), None, self.verbose)
        return search.record(self, choose_dimension(search, self._dimensions(data.size), {}))

    @property
    def _dimension(self) -> Any:
        return vars(self).get("best_params_", vars(self))["n_components"]

    def _terms(self) -> tuple[PairLoss, float]:
        return self._loss(), as_number(self.lam, "lam", closed=True)

    def _learn(self, data: Answers, earlier: dict[str, Any]) -> None:
        notes = () if isinstance(self.n_components, Integral) else self._choose_dimension(data)
        request, count, (loss, lam) = self._request(), self._dimension, self._terms()
        given, size, init = data.given, data.size, earlier.get("embedding_", data.init)
        rows = as_comparisons(
            given.rows.copy(), "comparisons", size=size, widths=(3, 4), counted="objects"
        )
        present = _present(rows, size)
        self._number_objects(size)
        quadruplets, weights = self._counted(np.searchsorted(present, rows), given.weights)
        stress = Stress(quadruplets, weights, len(present), loss, lam)
        first = None if init is None else _checked_start(init, (size, count))[present]
        with one_blas_thread():
            found = self._search(stress, quadruplets, first, request)
        self.embedding_ = np.zeros((size, count))
        self.embedding_[present] = descent.upright(found.x)
        self.stress_, self.comparisons_ = stress(self.embedding_[present])[0], rows
        self.solution_ = replace(
            found,
            x=self.embedding_,
            objective=self.stress_,
            elapsed=perf_counter() - request.started,
            notes=(NO_CERTIFICATE, *notes),
        )
        if not (found.converged or interrupted()):
            limit = "max_time" if found.status == Status.TIME_LIMIT else "max_iter"
            warn(
                f"{type(self).__name__} ended with status {found.status} while its objective was "
                f"still falling. Raise {limit}, or continue with fit(..., init=model.embedding_).",
                ConvergenceWarning,
            )

    @abstractmethod
    def _loss(self) -> PairLoss: ...

    def _unit(self) -> float:
        """A distance at which the loss bends."""
        return 1.0

    def _request(self) -> Request:
        now, left = perf_counter(), time_left(self.max_time)
        return Request(
            tol=as_number(self.tol, "tol", high=1.0),
            max_iter=as_count(self.max_iter, "max_iter"),
            deadline=np.inf if left is None else now + left,
            seed=int(as_generator(self.random_state).integers(2**63)),
            started=now,
        )

    def _counted(self, rows: IntArray, weights: Array | None) -> tuple[IntArray, Array]:
        """Distinct quadruplets and their weights, so that a count acts just as repeated rows do."""
        distinct, which = np.unique(as_quadruplets(rows), axis=0, return_inverse=True)
        return distinct, np.bincount(which.ravel(), weights).astype(float)

    def _search(
        self, stress: Stress, quadruplets: IntArray, first: Array | None, request: Request
    ) -> Solution:
        """The best of ``n_init`` descents."""
        found: list[Solution] = []
        starts = descent.starts(stress, quadruplets, self._dimension, self._unit(), request)
        for number in range(as_count(self.n_init, "n_init")):
            start = next(starts) if number or first is None else first
            found.append(descent.descend(stress, start, request))
            if self.verbose:
                print(f"start {number + 1}: objective {found[-1].objective:.7g}", file=sys.stderr)
            if found[-1].status == Status.TIME_LIMIT:
                break
        return min(found, key=lambda each: each.objective)


def _present(rows: IntArray, size: int) -> IntArray:
    """The objects that are in some comparison."""
    present = np.unique(rows)
    if size > max(descent.MOST_OBJECTS, len(present)):
        raise InputError(
            f"The objects are numbered up to {size - 1:,}, but only {len(present):,} of them are "
            "compared. If the indices are ids, renumber them from 0, or pass them as text."
        )
    if absent := np.setdiff1d(np.arange(size), present).tolist():
        shown = ", ".join(map(str, absent[:10])) + (", ..." if len(absent) > 10 else "")
        warn(f"{len(absent)} objects are in no comparison, and go to the origin: {shown}.")
    return present


def _checked_start(init: ArrayLike, shape: tuple[int, int]) -> Array:
    start = as_floats(init, "init")
    if start.shape != shape:
        raise InputError(
            f"init needs a row for each object and a column for each component, {shape}, but its "
            f"shape is {start.shape}."
        )
    if np.ptp(start, axis=0).min() <= 1e-30 or np.abs(start).max() >= 1e30:
        raise InputError(
            "A column of init is constant, or of a size beyond 1e-30 to 1e30, and no descent can "
            "start there. Spread the objects out, or leave init out."
        )
    return start


class _ChoiceModel(_Map):
    def predict_proba(self, X: ArrayLike) -> Array:
        """For each comparison, the probabilities that a person reverses it and that they agree."""
        return self._chances(X)


@options
class STE(_ChoiceModel):
    """Stochastic triplet embedding: min sum w log(1 + exp(d_near - d_far)) + lam |E|².

    Here d is a squared distance in the map E. It takes comparisons and votes as ``GNMDS`` does, and
    starts from the leading axes of GNMDS's convex solution. ``solution_`` holds the map and the
    descent's history. It is at best ``stationary``, and ``certificate_`` is ``None``.

    Args:
        n_components: Dimensions of the map. Of a list, or with ``"auto"`` from 1 to 24, it takes
            the fewest that hold about as many held-out comparisons as the best. ``best_params_``,
            ``best_score_`` and ``cv_results_`` are then as in ``GNMDSCV``.
        lam: The weight of the squared coordinates, which keeps objects from drifting away.
        n_objects: The number of objects, if the last ones may be in no comparison.
        n_init: Starts, of which the one that ends lowest is kept.
        tol: Stop when a fresh descent gains less than this share of the objective.
        max_iter: The most steps of each descent.
        max_time: Seconds after which to keep the best map so far.
        random_state: Seeds the starts.
        verbose: Show each start's result on standard error.
    """

    lam: float = 0.1

    def _loss(self) -> PairLoss:
        return losses.ste


@options
class TSTE(_ChoiceModel):
    """t-STE: as STE, with (1 + d / alpha)^(-(alpha + 1) / 2) in the place of exp(-d).

    Its heavy tail gives up on comparisons that the others contradict, which suits noisy answers.

    Args:
        alpha: Degrees of freedom; by default ``n_components - 1``, and at least 1.

    The other arguments and the attributes are those of ``STE``.
    """

    alpha: float | None = None

    def _loss(self) -> PairLoss:
        given = max(self._dimension - 1, 1) if self.alpha is None else self.alpha
        alpha = as_number(given, "alpha", low=1e-12, high=1e12)
        return partial(losses.heavy_tailed, shift=alpha, power=(alpha + 1) / 2)


@options
class CKL(_ChoiceModel):
    """The crowd kernel: min -sum w log((mu + d_far) / (2 mu + d_near + d_far)) + lam |E|².

    Args:
        mu: Squared distances well below this count as equal. With 0 the map has no scale, so
            ``lam`` must be 0 too. With 1 the objective is t-STE's for ``alpha=1``.

    The other arguments and the attributes are those of ``STE``.
    """

    mu: float = 1.0

    def _loss(self) -> PairLoss:
        mu = as_number(self.mu, "mu", closed=True, high=1e30)
        if not mu and self.lam:
            raise InputError("With mu=0 any lam shrinks the map to a point. Pass lam=0, or mu > 0.")
        return partial(losses.heavy_tailed, shift=mu, power=1.0)

    def _unit(self) -> float:
        return float(np.sqrt(self.mu)) or 1.0

    def _counted(self, rows: IntArray, weights: Array | None) -> tuple[IntArray, Array]:
        rows, weights = super()._counted(rows, weights)
        possible = (rows[:, 2] != rows[:, 3]) | (self.mu > 0)
        if not possible.any():
            raise InputError("Every far pair names one object twice, which no map can satisfy.")
        if not possible.all():
            warn(
                f"{np.sum(~possible)} comparisons are left out: their far pair names one object "
                "twice, which with mu=0 has probability 0 in every map."
            )
        return rows[possible], weights[possible]


@options
class SOE(_Map):
    """Soft ordinal embedding: min sum w [margin + √d_near - √d_far]+² + lam |E|².

    It can meet every comparison exactly, which suits answers without noise.

    Args:
        margin: By how much far should exceed near. It only sets the size of the map.

    The other arguments and the attributes are those of ``STE``.
    """

    margin: float = 0.1
    lam: float = 0.0

    def _loss(self) -> PairLoss:
        return partial(losses.soe, margin=self._unit())

    def _unit(self) -> float:
        return as_number(self.margin, "margin", low=1e-12, high=1e12)


@options
class IndividualMaps(Tuned, Embedding):
    """One ``STE`` map, and for each subject the metric on it that explains their own answers.

    The metrics minimise sum log(1 + exp(d_near - d_far)) + shrinkage sum_s ‖M_s - I‖², where each
    answer is measured by its subject's M_s. That is convex: ``problem_`` is UM²L under a fixed
    assignment, and ``certificate_`` bounds it. The map itself has no certificate.

    Every method that takes ``subjects``, one for each row of X, uses the common map without them.

    Args:
        n_components: Dimensions of the map. Of a list, or with ``"auto"`` from 1 to 24, it takes
            the number that holds most held-out answers.
        shrinkage: A list to try on held-out answers, or one value. By default a path. If there is
            anything to choose, ``best_params_`` and ``cv_results_`` are as in ``GNMDSCV``.
        lam, n_objects: As in ``STE``.
        cv, solver, tol, max_time, n_jobs, random_state, verbose: As in ``GNMDSCV``.

    Attributes:
        embedding_: The common map, with a row for each of ``objects_``.
        metrics_: A matrix for each of ``subjects_``, which are sorted.
    """

    saved_attributes = (*Embedding.saved_attributes, "subjects_", *SEARCH_ATTRIBUTES)

    n_components: int | str | Sequence[int] = field(default="auto", kw_only=False)
    shrinkage: float | Sequence[float] | None = None
    lam: float = STE.lam
    n_objects: int | None = None

    @property
    def metrics_(self) -> Array:
        return self.solution_.x

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        subjects: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from comparisons, given as for ``GNMDS``, and from who gave each row of X."""
        if subjects is None:
            raise InputError("IndividualMaps needs subjects. For one map without them, use STE.")
        return self._fit(X, y, sample_weight=sample_weight, subjects=subjects)

    def transform(self, X: ArrayLike | None = None, *, subject: object = None) -> Array:
        """A copy of ``embedding_``; or the map as one subject sees it."""
        if subject is None:
            return super().transform(X)
        values, axes = np.linalg.eigh(self._metrics()[self._places([subject], 1)[0]])
        seen = np.asarray(super().transform(X)) @ (axes * np.sqrt(values.clip(0))) @ axes.T
        return self._output(seen, self.objects_)

    def decision_function(self, X: ArrayLike, *, subjects: ArrayLike | None = None) -> Array:
        """The second squared distance of each comparison, less the first."""
        return np.diff(self._sides(X, subjects), axis=0)[0].min(axis=1)

    def predict(self, X: ArrayLike, *, subjects: ArrayLike | None = None) -> IntArray:
        """+1 for each comparison that holds, and -1 for the others."""
        return np.where(self.decision_function(X, subjects=subjects) > 0, 1, -1)

    def predict_proba(self, X: ArrayLike, *, subjects: ArrayLike | None = None) -> Array:
        """For each comparison, the probabilities that its subject reverses it and agrees."""
        return self._chances(X, subjects)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The share of comparisons that hold; a tie is wrong."""
        return self._score(X, y, sample_weight, subjects)

    def get_mahalanobis_matrix(self) -> Array:
        """A copy of ``metrics_``."""
        return self._metrics()[:-1]

    def _metrics(self) -> Array:
        """With the identity last, for a subject who is new."""
        check_is_fitted(self)
        return np.r_[self.metrics_, np.eye(self.embedding_.shape[1])[None]]

    def _places(self, subjects: Any, count: int) -> IntArray:
        names, codes = as_labels(subjects, count, "subjects")
        place = {str(name): at for at, name in enumerate(self.subjects_)}
        if new := [name for name in names.tolist() if str(name) not in place]:
            fault = (
                f"{len(new)} of {len(names)} subjects, such as {new[0]!r}, gave no answer at fit"
            )
            if len(new) == len(names):
                raise InputError(f"{fault}. Leave the subjects out, to use the common map.")
            warn(f"{fault}, and get the common map.")
        return np.array([place.get(str(name), -1) for name in names.tolist()])[codes]

    def _squared(self, X: Any, table: TableComparisons | None, subjects: Any) -> Array:
        if subjects is None:
            return super()._squared(X, table, subjects)
        Z, who, M = self._differences(X, table), self._places(subjects, len(X)), self._metrics()
        who = who if table is None else who[table.rows]
        parts = ((Z[:, b], M[who[b]]) for b in blocks(len(who), M[0].size))
        return np.hstack([np.einsum("sti,tij,stj->st", z, own, z) for z, own in parts])

    def _terms(self) -> tuple[PairLoss, float]:
        return losses.ste, self.lam

    def _learn(self, data: Answers, earlier: dict[str, Any]) -> None:
        (deadline, rng), given = self._start(), data.given
        counts, notes = self._dimensions(data.size), tuple[str, ...]()
        path = sorted(as_grid(self.shrinkage, "shrinkage", _SHRINKAGES, as_number), reverse=True)
        chosen: Setting = {"shrinkage": path[len(path) // 2], "n_components": counts[0]}
        if len(counts) + len(path) > 2:
            rough = clone(self).set_params(n_objects=data.size, tol=FOLD_TOL / 10, verbose=False)
            rough.warm_start = True  # so that a fold keeps its map along the path
            search = self._search(MapFold.all_of(rough, data, self.cv, rng), deadline)
            search.walk([chosen | {"n_components": count} for count in counts], patience=2)
            best = search.best()
            search.walk([best.setting | {"shrinkage": each} for each in path], best)
            notes, chosen = search.record(self, search.best()), search.best().setting
        self._number_objects(data.size)
        E, self.stress_ = earlier.get("embedding_"), earlier.get("stress_")
        if E is None or E.shape[1] != chosen["n_components"]:
            common = STE(chosen["n_components"], lam=self.lam, random_state=self.random_state)
            common.set_params(n_objects=data.size, max_time=deadline.share(0.7).left)
            E = common.fit_transform(given.rows, sample_weight=given.weights)
            self.stress_ = common.stress_
        assert data.subjects is not None
        self.embedding_, who = E, data.subjects[given.origin]
        terms = {"lam": chosen["shrinkage"] / given.counts.sum(), "weights": given.weights} | _TERMS
        problem = UM2LProblem(E, given.rows, n_metrics=len(self.subjects_), **terms).fix(who, who)
        self._keep(data, problem, self._solve(problem), *notes)
