"""GNMDS, with lam and the loss chosen on held-out comparisons."""

import math
from collections.abc import Sequence
from dataclasses import field
from numbers import Integral
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_number
from um2l_cvx._base.types import ArrayLike
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators.embedding.base import Answers, Embedding, MapFold, choose_dimension
from um2l_cvx.estimators.embedding.gnmds import GNMDS, GramMap
from um2l_cvx.estimators.tuning.base import Tuned
from um2l_cvx.estimators.tuning.search import (
    FOLD_TOL,
    SEARCH_ATTRIBUTES,
    as_grid,
)
from um2l_cvx.problems import GNMDSProblem
from um2l_cvx.problems.loss import Loss, as_loss

#: In units of the root of the comparisons for each object, which is how the best lam grows.
_LAMS = 4.0, 2.0, 1.0, 0.5, 0.2, 0.07, 0.02


class _Candidate(GNMDS):
    def _refuse_zero(self, what: str, cause: str) -> Any:
        """A map of 0 only scores badly."""


@options
class GNMDSCV(Tuned, GramMap):
    """``GNMDS`` with the lam and the loss under which most held-out comparisons hold.

    With ``n_components``, what is scored is the map in that many dimensions. ``cv_results_`` has
    every setting tried, and ``best_params_`` the one that was fitted again on all comparisons.

    Args:
        n_components: As in ``GNMDS``; or ``"auto"`` or a list, to choose it last, as in ``STE``.
        refine, n_objects: As in ``GNMDS``.
        lam: A list to try, or one value. By default a path that is scaled to the data.
        loss: Likewise; by default the hinge and the logistic loss.
        cv: The number of folds, a splitter of scikit-learn's, or a list of (train, test) rows. By
            default five folds, or as few of them as hold out 1,500 comparisons.
        solver, tol: For the last fit, as in ``solve``.
        max_time: Seconds for the search and the last fit together.
        n_jobs: joblib workers for the folds. The result does not depend on it.
        random_state: Seeds the folds.
        verbose: Print each setting's score on standard error.
    """

    saved_attributes = (*Embedding.saved_attributes, *SEARCH_ATTRIBUTES)

    n_components: int | str | Sequence[int] | None = field(default=None, kw_only=False)
    lam: float | Sequence[float] | None = None
    loss: str | Loss | Sequence[str | Loss] | None = None
    refine: bool = True
    n_objects: int | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from comparisons, given as for ``GNMDS.fit``.

        ``groups`` has a label for each row of X, such as its subject. No fold splits a group.
        """
        return self._fit(X, y, sample_weight=sample_weight, groups=groups)

    def _learn(self, data: Answers, earlier: dict[str, Any]) -> None:
        deadline, rng = self._start()
        given, counts = data.given, data.given.counts
        unit = float(np.sqrt(np.sum(counts**2) / len(np.unique(given.rows))))
        lams = as_grid(self.lam, "lam", [unit * each for each in _LAMS], as_number)
        losses = as_grid(self.loss, "loss", ["hinge", "logistic"], _checked_loss)
        fixed = isinstance(self.n_components, Integral | None)
        rough = _Candidate(refine=self.refine, n_objects=data.size, tol=FOLD_TOL, warm_start=True)
        rough.n_components = self.n_components if fixed else None  # type: ignore[assignment]
        search = self._search(MapFold.all_of(rough, data, self.cv, rng), deadline)
        for loss in losses:
            first = {"loss": loss} | ({} if fixed else {"n_components": None})
            path = [first | {"lam": lam} for lam in sorted(lams, reverse=True)]
            search.walk(path, patience=2 if self.lam is None else math.inf)
        chosen = best = search.best()
        if not fixed:
            chosen = choose_dimension(search, self._dimensions(data.size), best.setting, best)
        terms = {name: best.setting[name] for name in ("loss", "lam")}
        problem = GNMDSProblem(given.rows, n_objects=data.size, weights=given.weights, **terms)
        self._number_objects(data.size)
        solution = self._solve(problem, best.fits[0].solution_)
        self._keep(data, problem, solution, *search.record(self, chosen))


def _checked_loss(loss: Any, name: str) -> Any:
    as_loss(loss)
    return loss
