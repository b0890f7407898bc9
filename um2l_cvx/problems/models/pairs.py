"""A metric and a threshold that tell similar pairs from others (Guillaumin et al., 2009)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from um2l_cvx._base.checks import MAX_WEIGHT, as_number, as_pairs, as_points, as_vector, shared
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.forms import overrides
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.pairs import distinct_pairs
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.constraints import LinearConstraint
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.penalties import PenaltyChoice, as_penalty, penalty_terms
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.points import Points


class PairProblem(MarginProblem):
    """min mean_p loss(margin + s_p (d_M(p) - b)) + lam penalty(M), over a PSD matrix M.

    With the logistic loss and ``margin=0`` this is LDML. ``x`` is M; ``best_threshold`` gives b.

    Args:
        X: The points, (n, d).
        pairs: Rows of two row numbers, counted from 0.
        signs: s, which is 1 for a similar pair and -1 for any other.
        threshold: b. ``None`` minimises over every real b, which needs pairs of both kinds.
        loss, margin, penalty, lam, weights, diagonal, constraints: As in ``UM2LProblem``, with a
            pair in the place of a triplet.

    Multipliers: ``alpha`` has a slope of the loss for each pair, and the others are those of
    ``UM2LProblem``. Without a threshold, sum weights s alpha must be 0, and the heavier sign is
    scaled down until it is.
    """

    _is_stack = False

    def __init__(
        self,
        X: ArrayLike,
        pairs: ArrayLike,
        signs: ArrayLike,
        *,
        loss: str | Loss = "logistic",
        margin: ArrayLike = 1.0,
        threshold: float | None = None,
        penalty: PenaltyChoice | None = "frobenius",
        lam: float = 1e-3,
        weights: ArrayLike | None = None,
        diagonal: bool = False,
        constraints: Iterable[LinearConstraint | Mapping[str, Any]] = (),
    ) -> None:
        self.X = as_points(X)
        self.pairs = as_pairs(pairs, "pairs", size=len(self.X))
        self.signs = _as_signs(signs, count := len(self.pairs))
        self.penalty, self.lam = as_penalty(penalty), as_number(lam, "lam")
        fit = self._data_fit(loss, weights, margin, count, "pairs").mean(count)
        if threshold is None:
            self.threshold, fit = None, fit.with_threshold(self.signs)
            _require_a_best_threshold(fit, self.signs)
        else:
            self.threshold = as_number(threshold, "threshold", low=-MAX_WEIGHT, high=MAX_WEIGHT)
            fit = replace(fit, margin=self.margin - self.signs * self.threshold)

        distinct, position = distinct_pairs(*self.pairs.T)
        near, far = (Side(position, weights=1.0 * (self.signs == s)[:, None]) for s in (1, -1))
        self.listed = Listed(distinct, near, far, 1)
        self._assemble(self.listed, fit, diagonal, constraints, None)

    def _terms(self, lam: float, points: Points) -> list[list[PenaltyTerm]]:
        return [penalty_terms(self.penalty, lam, points.d)]

    def best_threshold(self, x: ArrayLike) -> float:
        """The b at which x is scored; the middle one, where several are best. A pair is called
        similar if its squared distance is below it."""
        best = self.margins.threshold(self.stack(self.repair(x)))
        return best if self.threshold is None else self.threshold


def _as_signs(signs: ArrayLike, count: int) -> Array:
    if not count:
        raise InputError("There are no pairs.")
    values = as_vector(signs, "signs", count, "pairs")
    for at in np.flatnonzero(np.abs(values) != 1)[:1]:
        raise InputError(
            f"signs[{at}] is {values[at]:g}, but it must be 1 for a similar pair and -1 for any "
            "other. For True and False, pass np.where(similar, 1, -1)."
        )
    return shared(signs, values)


def _require_a_best_threshold(fit: DataFit, signs: Array) -> None:
    for sign, kind in (1, "similar"), (-1, "dissimilar"):
        if not fit.weigh(signs == sign).any():
            raise InputError(
                f"No {kind} pair has any weight, so a threshold beyond every distance has no loss. "
                "Give pairs of both kinds, or a threshold."
            )
    if not overrides(fit.loss, Loss, "gradient"):
        raise InputError(
            f"The best threshold is found from the slopes of the loss, and {fit.loss!r} has no "
            "gradient. Define it, or give a threshold."
        )
