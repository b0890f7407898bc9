"""GNMDS, the descent on its objective in a few dimensions, and the choice of its options."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from numbers import Integral
from time import perf_counter
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_count, as_flag, as_number
from um2l_cvx._base.errors import ConvergenceWarning, warn
from um2l_cvx._base.forms import overrides
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.stress import PairLoss, Stress, Terms, as_quadruplets
from um2l_cvx._numerics.threads import one_blas_thread
from um2l_cvx._run import Request
from um2l_cvx.estimators._base import SolverOptions, cut_short, options, vanishes
from um2l_cvx.estimators._comparisons import Constraints, as_list
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators.embedding import descent
from um2l_cvx.estimators.embedding.base import Answers, Embedding, MapFold, choose_dimension
from um2l_cvx.estimators.embedding.descent import leading_coordinates, upright
from um2l_cvx.estimators.tuning.base import Tuned
from um2l_cvx.estimators.tuning.search import FOLD_TOL, SEARCH_ATTRIBUTES, as_grid
from um2l_cvx.problems.loss import Hinge, Loss, as_loss
from um2l_cvx.problems.models.gnmds import GNMDSProblem

#: Over how many margins a kink is rounded off, in one descent after another.
_WIDTHS = 1.0, 0.3, 0.1, 0.03, 0.01, 0.001
_TOL, _STEPS = 1e-4, 1000  # for each descent
#: In units of the root of the comparisons for each object, which is how the best lam grows.
_LAMS = 4.0, 2.0, 1.0, 0.5, 0.2, 0.07, 0.02


class GramMap(Embedding):
    """What ``GNMDS`` and ``GNMDSCV`` share: ``problem_`` is a ``GNMDSProblem``."""

    problem_: GNMDSProblem

    def _adopt(self, data: Answers, problem: Any, solution: Solution, notes: list[str]) -> None:
        if vanishes(problem, solution, np.diag(solution.x).max()) and not cut_short(solution):
            cause = "No map gains as much on the comparisons as its size costs. Lower lam."
            self._refuse_zero("map", cause)
        count = vars(self).get("best_params_", {}).get("n_components", self.n_components)
        self.embedding_, self.stress_ = self._embed(problem, solution, count)

    def _embed(self, problem: GNMDSProblem, solution: Solution, cut: Any) -> tuple[Array, float]:
        """The coordinates, in at most ``cut`` dimensions, and their objective."""
        count = cut or min(problem.rank or 0, problem.n_objects)
        E = leading_coordinates(solution.x, count)
        if not cut or np.vdot(E, E) >= (1 - 1e-9) * np.trace(solution.x):
            return E, solution.objective
        if self.refine and not overrides(problem.margins.fit.loss, Loss, "gradient", "prox"):
            warn("The embedding is only cut, and not refined: the loss has no gradient or prox.")
        elif self.refine:
            left = time_left(self.max_time)
            request = Request(deadline=math.inf if left is None else perf_counter() + left)
            with one_blas_thread():
                E = E if left == 0 else _refined(problem, solution.x, count, request)
            if request.expired() and solution.converged:
                message = "The time ran out while the embedding was being refined. Raise max_time."
                warn(message, ConvergenceWarning)
        return E, _objective(problem, E)

    def _terms(self) -> tuple[PairLoss, float]:
        fit = self.problem_.margins.fit
        loss = partial(_rounded, fit.loss, _WIDTHS[2] * fit.unit)
        return partial(_of_shortfalls, loss, np.mean(fit.margin)), self.problem_.lam


@options
class GNMDS(GramMap, SolverOptions):
    """Generalised non-metric multidimensional scaling.

    A triplet (a, b, c) says that a is nearer to b than to c, and a quadruplet (a, b, c, d) that
    a and b are nearer than c and d. Objects are numbers from 0, or names. ``embedding_`` has a row
    for each of ``objects_``, and ``solution_.x`` is their Gram matrix, unless ``n_components`` is
    below its rank. ``stress_`` is the objective of ``embedding_`` itself. A data frame is read by
    its column names, such as ``anchor, near, far, count`` or ``head, left, right, winner``.

    Args:
        n_components: Columns of ``embedding_``; by default ``rank``, or all that are in use.
        refine: After cutting the solution to ``n_components``, descend on the same objective in
            that many dimensions. ``solution_`` and its certificate are not affected.
        lam: The weight of the trace, which favours few dimensions.
        loss, margin, constraints: As in ``GNMDSProblem``. A map that is cut to ``n_components``
            need not meet the constraints; under ``rank`` it does.
        rank: Pose the problem itself in at most this many dimensions, which is not convex.
        n_objects: The number of objects, if the last ones may be in no comparison.
        solver, tol, max_iter, max_time: As in ``solve``. The time covers the refinement too.
        warm_start: Start from the last fit's solution.
        verbose: Show progress on standard error.
    """

    n_components: int | None = field(default=None, kw_only=False)
    refine: bool = True
    lam: float = 1.0
    loss: str | Loss = "hinge"
    margin: ArrayLike = 1.0
    constraints: Constraints = ()
    rank: int | None = None
    n_objects: int | None = None
    warm_start: bool = False

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from comparisons. Where the response y is -1 or False, the reverse is true.

        ``sample_weight`` has a number for each row of X, and multiplies any counts.
        """
        return self._fit(X, y, sample_weight=sample_weight)

    def _pose(self, data: Answers) -> GNMDSProblem:
        as_flag(self.refine, "refine")
        if self.n_components is not None:
            as_count(self.n_components, "n_components")  # GNMDSCV can choose it
        given = data.given.options(self.margin) | self._params("lam", "loss", "rank")
        given["constraints"] = as_list(self.constraints)
        problem = GNMDSProblem(data.given.rows, n_objects=data.size, **given)
        self._number_objects(data.size)
        return problem


def _objective(problem: GNMDSProblem, E: Array) -> float:
    loss = problem.margins.fit.loss
    return _stress(problem, lambda r: (loss.value(r), np.zeros(len(r))))(E)[0]


def _refined(problem: GNMDSProblem, gram: Array, count: int, request: Request) -> Array:
    """``count`` coordinates for each object, whose objective is no higher than the cut's."""
    fit, request = problem.margins.fit, replace(request, tol=_TOL, max_iter=_STEPS)
    axes = leading_coordinates(gram, min(count + descent.SPARE_AXES, len(gram)))
    E, best, least = None, axes[:, :count], _objective(problem, axes[:, :count])
    for width in _WIDTHS:
        stress = _stress(problem, partial(_rounded, fit.loss, width * fit.unit))
        if E is None:
            E = descent.sized(stress, axes, fit.unit**0.5, np.random.default_rng(request.seed))
            E = descent.flattened(stress, E, count, request)
        E, present = descent.descend(stress, E, request).x, stress.degrees > 0
        E[~present], E[present] = 0, upright(E[present])
        if (value := _objective(problem, E)) < least:
            best, least = E, value
        if request.expired():
            break
    return best


def _rounded(loss: Loss, width: float, r: Array) -> tuple[Array, Array]:
    """The values and slopes of the loss's Moreau envelope; of the loss itself if it has no prox."""
    if isinstance(loss, Hinge):
        loss = replace(loss, q=loss.q + width)
    elif overrides(loss, Loss, "prox"):
        slope = (r - (level := loss.prox(r, width))) / width
        return loss.value(level) + width / 2 * slope**2, slope
    return loss.value(r), loss.gradient(r)


def _stress(problem: GNMDSProblem, loss: Callable[[Array], tuple[Array, Array]]) -> Stress:
    fit, rows = problem.margins.fit, as_quadruplets(problem.comparisons)
    terms = partial(_of_shortfalls, loss, fit.margin)
    return Stress(rows, fit.weigh(np.ones(len(rows))), problem.n_objects, terms, problem.lam)


def _of_shortfalls(loss: Callable[..., Any], margin: Any, near: Array, far: Array) -> Terms:
    values, slopes = loss(margin + near - far)
    return values, slopes, -slopes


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
