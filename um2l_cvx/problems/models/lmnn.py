"""Large-margin nearest neighbours (Weinberger and Saul, 2009)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import (
    as_choice,
    as_comparisons,
    as_count,
    as_floats,
    as_indices,
    as_labels,
    as_number,
    as_points,
    frozen,
)
from um2l_cvx._base.errors import DataWarning, InputError, muted, warn
from um2l_cvx._base.triplets import class_targets, require_two_classes
from um2l_cvx._base.types import ArrayLike, IntArray
from um2l_cvx._numerics.pairs import distinct_rows, pair_differences
from um2l_cvx.problems.loss import Loss, as_loss
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.constraints import LinearConstraint
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.impostors import AllImpostors
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.penalties import PenaltyChoice, as_penalty, penalty_terms
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.data_terms import Pull
from um2l_cvx.problems.points import Points


class LMNNProblem(MarginProblem):
    """min (1 - mu) sum d_M(i, j) + mu sum_t loss(d_M(i, l) - d_M(i, j)), over a PSD matrix M.

    The first sum runs over ``targets``, the distinct ordered (i, j) of the triplets (i, j, l).

    Args:
        X: The points, (n, d).
        triplets: Rows of anchor, target and impostor, counted from 0.
        mu: The weight of the loss, in (0, 1).
        loss: ``"hinge"``, ``"squared_hinge"``, ``"smooth_hinge"``, ``"logistic"`` or a ``Loss``.
        weights: One number >= 0 for each triplet. Whole weights act as repeated rows, and the
            pull is not weighted.
        margin: A number >= 0, or one for each triplet.
        penalty, lam: A further term, lam penalty(M), as in ``UM2LProblem``.
        diagonal: Restrict M to a diagonal matrix.
        constraints: ``LinearConstraint`` objects, or mappings with their keys.
        rank: The most that the rank may be. Such a problem is not convex, but the bound of the
            problem without it still holds.

    Multipliers: ``alpha`` has an entry for each triplet, in [0, 1] (unbounded above for the squared
    hinge). For ``from_labels`` it holds the non-zero entries only, and ``index`` is n * t + l for
    the triplet of ``targets[t]`` and impostor l. Beyond two million entries, or at a time limit,
    they may be folded: each triplet outside ``index`` then has ``rest`` times the slope of its loss
    at the matrix ``at``.
    """

    triplets: IntArray | None  # None for from_labels
    y: IntArray | None  # class numbers, for from_labels
    wanted_targets: int | IntArray  # of from_labels: how many of each row, or which pairs
    _is_stack = False

    def __init__(
        self,
        X: ArrayLike,
        triplets: ArrayLike,
        *,
        mu: float = 0.5,
        loss: str | Loss = "hinge",
        weights: ArrayLike | None = None,
        margin: ArrayLike = 1.0,
        penalty: PenaltyChoice | None = None,
        lam: float = 1.0,
        diagonal: bool = False,
        constraints: Iterable[LinearConstraint | Mapping[str, Any]] = (),
        rank: int | None = None,
    ) -> None:
        self.X, self.y = as_points(X), None
        self.triplets = as_comparisons(triplets, "triplets", size=len(self.X))
        self.targets = frozen(distinct_rows(self.triplets[:, :2], len(self.X)))
        fit = self._data_fit(loss, weights, margin, len(self.triplets), "triplets")
        fit = self._weigh_terms(fit, mu, penalty, lam)
        self._assemble(Listed.of(self.triplets), fit, diagonal, constraints, rank)

    @classmethod
    def from_labels(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        *,
        n_neighbors: int = 3,
        mu: float = 0.5,
        targets: ArrayLike | None = None,
        loss: str | Loss = "hinge",
        weights: ArrayLike | None = None,
        margin: ArrayLike = 1.0,
        penalty: PenaltyChoice | None = None,
        lam: float = 1.0,
        diagonal: bool = False,
        constraints: Iterable[LinearConstraint | Mapping[str, Any]] = (),
        rank: int | None = None,
    ) -> Self:
        """LMNN with every point of another class as an impostor. The triplets are never listed.

        The targets are each point's ``n_neighbors`` nearest classmates, unless ``targets`` gives
        them: as an (n, k) table whose row i holds the targets of i, or as rows of (anchor, target).
        An array that is valid both ways is read as the table. ``weights`` has one number for each
        row, which counts for the triplets that it anchors, and ``margin`` is one number.
        """
        self = cls.__new__(cls)
        self.X, self.triplets = as_points(X), None
        classes, self.y = as_labels(y, len(self.X))
        require_two_classes(classes)
        if targets is None:
            self.wanted_targets = count = as_count(n_neighbors, "n_neighbors")
            pairs = class_targets(self.X, classes, self.y, count)
        else:
            self.wanted_targets = pairs = _given_targets(targets, self.y).copy()
        self.targets = frozen(distinct_rows(pairs, len(self.X)))
        if (is_array := np.asarray(margin).ndim) or not as_loss(loss).vanishes:
            what = "A margin for each triplet" if is_array else f"The loss {loss!r}"
            raise InputError(
                f"{what} needs listed triplets, since from_labels never visits those beyond the "
                "margin. Use LMNNProblem(X, make_triplets(X, y), ...)."
            )
        fit = self._data_fit(loss, weights, margin, len(self.X), "rows of X")
        fit = self._weigh_terms(fit, mu, penalty, lam)
        self._assemble(AllImpostors(self.targets, self.y), fit, diagonal, constraints, rank)
        return self._freeze()

    def _weigh_terms(self, fit: DataFit, mu: float, penalty: Any, lam: float) -> DataFit:
        self.mu = as_number(mu, "mu", high=1.0)
        self.penalty, self.lam = as_penalty(penalty), as_number(lam, "lam")
        if penalty is None and not pair_differences(self.X, self.targets).any():
            warn(
                "The pull term is empty: every target is a duplicate of its anchor, so nothing "
                "limits the size of M. Drop repeated rows, or use more neighbours."
            )
        return replace(fit, scale=self.mu)

    def _terms(self, lam: float, points: Points) -> list[list[PenaltyTerm]]:
        terms = [] if self.penalty is None else penalty_terms(self.penalty, lam, points.d)
        return [[Pull(points, self.targets, 1 - self.mu), *terms]]

    @property
    def n_triplets(self) -> int:
        return self.margins.comparisons.count

    def replace(self, **changes: Any) -> Self:
        """After ``from_labels`` the targets stay, unless ``n_neighbors`` asks for new ones. But if
        they are the nearest classmates, a new ``y`` has them found again."""
        if self.y is None or not changes.keys() & {"y", "n_neighbors", "targets"}:
            return super().replace(**changes)
        count = int(np.bincount(self.targets[:, 0]).max())
        if not (changes.keys() & {"n_neighbors", "targets"} or self._are_nearest(self.y, count)):
            return super().replace(**changes)
        arguments: Any = self.arguments() | {"targets": None, "n_neighbors": count}
        for name in changes:
            as_choice(name, "argument of LMNNProblem", arguments)
        return self.from_labels(**arguments | changes)

    def _are_nearest(self, y: IntArray, count: int) -> bool:
        with muted(DataWarning):
            pairs = class_targets(self.X, np.unique(y), y, count)
        return np.array_equal(distinct_rows(pairs, len(self.X)), self.targets)

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        if arguments["triplets"] is None:
            del arguments["triplets"]
            return {"X": self.X, "y": self.y, "targets": self.targets} | arguments
        return arguments

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        # Exactly n saved pairs could be mistaken for a table; repeating one rules that out.
        targets = arguments.get("targets")
        if targets is not None and np.shape(targets) == (len(arguments["X"]), 2):
            targets = np.asarray(targets)
            arguments = arguments | {"targets": np.concatenate([targets, targets[:1]])}
        return cls.from_labels(**arguments) if "y" in arguments else cls(**arguments)


def _given_targets(targets: ArrayLike, codes: IntArray) -> IntArray:
    n = len(codes)
    shape = as_floats(targets, "targets").shape
    is_table = len(shape) == 2 and shape[0] == n
    given = as_indices(targets, "targets", size=n, widths=(shape[1] if is_table else 2,))
    readings = [given] if given.shape[1] == 2 else []
    if is_table:
        readings.insert(0, np.column_stack([np.arange(n).repeat(given.shape[1]), given.ravel()]))
    for pairs in readings:
        wrong = (pairs[:, 0] == pairs[:, 1]) | (codes[pairs[:, 0]] != codes[pairs[:, 1]])
        if not wrong.any():
            return pairs
    i, j = pairs[wrong][0]
    fault = "no point is its own target" if i == j else "they are of different classes"
    raise InputError(f"targets makes row {j} a target of row {i}, but {fault}.")
