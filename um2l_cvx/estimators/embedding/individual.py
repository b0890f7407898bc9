"""One map for everybody, and a metric on it for each person."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_labels, as_number
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.comparisons import TableComparisons
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics import stress
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators.embedding.base import Answers, Embedding, MapFold
from um2l_cvx.estimators.embedding.maps import STE
from um2l_cvx.estimators.tuning.base import Tuned
from um2l_cvx.estimators.tuning.search import (
    FOLD_TOL,
    SEARCH_ATTRIBUTES,
    Setting,
    as_grid,
)
from um2l_cvx.problems import UM2LProblem

_SHRINKAGES = 1000.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3
_TERMS: dict[str, Any] = {"loss": "logistic", "margin": 0.0, "penalty": "identity"}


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

    def _terms(self) -> tuple[stress.PairLoss, float]:
        return stress.ste, self.lam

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
            E, self.stress_ = (
                common.fit_transform(given.rows, sample_weight=given.weights),
                common.stress_,
            )
        assert data.subjects is not None
        self.embedding_, who = E, data.subjects[given.origin]
        terms = {"lam": chosen["shrinkage"] / given.counts.sum(), "weights": given.weights} | _TERMS
        problem = UM2LProblem(E, given.rows, n_metrics=len(self.subjects_), **terms).fix(who, who)
        self._keep(data, problem, self._solve(problem), *notes)
