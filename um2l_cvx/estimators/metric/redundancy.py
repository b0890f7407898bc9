"""Columns that repeat the others up to the rounding of the data.

Float32 shares that sum to 1, or a price beside the price with tax, differ from an exact relation
only by rounding errors. The textbook LMNN and MMC do not depend on the units of a direction, and
would take those errors for one more feature, with a weight too large for any certificate to hold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse, stats

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.estimators.metric.precision import PILED_UP, precision_of

#: Only a column that the others give to within this share of its spread endangers a certificate.
_DANGER = 3e-4
#: Rounding moves a value by at most half a step; the rest allows for the error of the fit.
_OF_A_STEP = 0.75
#: Rounding to a grid this much coarser than every residual would show, so it never took place.
_UNSEEN = 40.0
#: Any data may be this inexact, relative to their spread: z-scores magnify float64's own errors.
_FINEST = 1e-12
#: A relation that holds to this many units of float64's last place is left to the problem.
_EXACT = 8.0
#: The labels explain a direction if chance would do so this rarely, and they explain this share.
_CHANCE, _SHARE = 1e-6, 0.02
_MOST_CLASSES, _MOST_NAMED = 1000, 5
#: Given an orthonormal basis of the kept columns and residuals, which of those the labels explain.
Explains: TypeAlias = Callable[[Array, Array], BoolArray]


@dataclass(frozen=True, eq=False)
class Redundancy:
    """Each of ``columns`` is a combination of the others, chiefly of its ``partners``."""

    columns: list[int]
    partners: list[list[int]]

    def without(self, X: Array) -> Array:
        """X with those columns set to 0, so that they get no weight and no shape changes."""
        return np.where(np.isin(np.arange(X.shape[1]), self.columns), 0.0, X)

    def note(self, names: list[str] | None) -> str:
        def listed(columns: list[int]) -> str:
            shown = [repr(names[j]) if names else str(j) for j in columns[:_MOST_NAMED]]
            more = len(columns) - len(shown)
            return ", ".join(shown) + (f" and {more} more" if more else "")

        partners = listed(sorted(set().union(*self.partners)))
        subject = (
            "Column {} is a combination"
            if len(self.columns) == 1
            else "Columns {} are combinations"
        )
        return (
            f"{subject.format(listed(self.columns))} of others ({partners}) to within the "
            "precision of the data. What remains is rounding error, and was left out: problem_.X "
            "holds zeros there, and the metric has no weight there."
        )


def find_redundancy(
    X: Array,
    *,
    membership: sparse.csr_array | None = None,
    pairs: tuple[IntArray, IntArray] | None = None,
) -> Redundancy | None:
    """The columns that add only rounding error, in the rows that the labels or the pairs use.

    ``membership`` has a column for each class, and ``pairs`` holds the near pairs and the far ones.
    """
    used = np.zeros(len(X), dtype=bool) if membership is None else membership.sum(axis=1) > 0
    for each in pairs or ():
        used[each] = True
    rows = np.flatnonzero(used)
    live = np.flatnonzero(np.ptp(X[rows], axis=0) > 0)
    if not 1 < len(live) < len(rows) - 1:
        return None
    Z, _ = _standardized(X[np.ix_(rows, live)])
    if np.linalg.eigvalsh(Z.T @ Z)[0] > _DANGER**2:  # as in most data
        return None
    # A repeated row repeats its rounding errors, which would pass for a pattern.
    points, first, inverse = np.unique(
        X[np.ix_(rows, live)], axis=0, return_index=True, return_inverse=True
    )
    if len(points) <= len(live) + 1:
        return None
    tests = [] if membership is None else [_by_classes(membership[rows[first]])]
    if pairs is not None:
        position = np.zeros(len(X), dtype=np.int64)
        position[rows] = inverse.ravel()
        tests.append(_by_pairs(position[pairs[0]], position[pairs[1]]))
    found = _rounding_columns(points, tests)
    columns = sorted(found)
    partners = [live[found[j]].tolist() for j in columns]
    return Redundancy(live[columns].tolist(), partners) if found else None


def _standardized(X: Array) -> tuple[Array, Array]:
    """Centred columns of length 1, and what they were divided by."""
    centred = X - X[0]
    centred -= centred.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return centred / lengths, lengths


def _rounding_columns(X: Array, tests: list[Explains]) -> dict[int, IntArray]:
    """Each column to leave out, with the columns that make up most of it."""
    Z, lengths = _standardized(X)
    favour = np.linspace(1, 0.5, X.shape[1])  # of columns that will do equally, keep the earlier
    Q, R, order = linalg.qr(Z * favour, mode="economic", pivoting=True)
    R /= favour[order]
    rank = int(np.argmax(np.append(np.abs(np.diag(R)), 0) <= _DANGER))
    kept, doubtful, basis = order[:rank], order[rank:], Q[:, :rank]
    V = np.zeros((X.shape[1], len(doubtful)))  # Z V holds the residuals
    V[kept] = -linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:])
    V[doubtful, np.arange(len(doubtful))] = 1
    V[kept] -= linalg.solve_triangular(R[:rank, :rank], basis.T @ (Z @ V))  # refine once
    residuals, units, noise = Z @ V, np.abs(X) / lengths, None
    while True:
        inexact = np.abs(residuals).max(axis=0) > _EXACT * EPS * (units @ np.abs(V)).max(axis=0)
        doubtful, V, residuals = doubtful[inexact], V[:, inexact], residuals[:, inexact]
        if not len(doubtful):
            return {}
        noise = noise or _Noise(X, lengths)
        real = ~noise.covers(V, residuals)
        for explains in tests:
            real |= explains(basis, residuals)
        if not real.any():
            break
        # Keep the largest real direction, and ask again about what the others add to it.
        at = int(np.argmax(real * np.linalg.norm(residuals, axis=0)))
        length, others = np.linalg.norm(residuals[:, at]), np.arange(len(doubtful)) != at
        direction = residuals[:, at] / length
        shares = direction @ residuals[:, others]
        basis = np.column_stack([basis, direction])
        residuals = residuals[:, others] - np.outer(direction, shares)
        V, doubtful = V[:, others] - np.outer(V[:, at] / length, shares), doubtful[others]
    weights = np.abs(V)
    weights[doubtful, np.arange(len(doubtful))] = 0
    return {
        int(j): np.flatnonzero(w > 0.01 * w.max()) for j, w in zip(doubtful, weights.T, strict=True)
    }


class _Noise:
    """The rounding errors of a table, in units of each centred column's length."""

    def __init__(self, X: Array, lengths: Array) -> None:
        precisions = [precision_of(column) for column in X.T]
        self.squared = (np.abs(X) / lengths * [each.relative for each in precisions]) ** 2
        self.grids = [np.array(each.steps) / lengths[j] for j, each in enumerate(precisions)]
        self.whole = np.array([each.whole for each in precisions])
        self.lengths = lengths

    def covers(self, V: Array, residuals: Array) -> BoolArray:
        """Whether rounding can account for each residual, both at its largest and in most rows."""
        found = np.abs(residuals)
        effects = (np.outer(grid, row) for grid, row in zip(self.grids, np.abs(V), strict=True))
        limit = _UNSEEN * found.max(axis=0)
        steps = np.array([each.max(axis=0, where=each <= limit, initial=0) for each in effects])
        steps[:, self._counts(V, steps, np.sqrt(np.mean(found**2, axis=0)))] = 0
        allowed = PILED_UP * np.sqrt(self.squared @ V**2) + _OF_A_STEP * steps.sum(axis=0)
        allowed += _FINEST / np.sqrt(len(residuals))
        largest = found.max(axis=0) <= allowed.max(axis=0)
        return largest & (np.median(found, axis=0) <= np.median(allowed, axis=0))

    def _counts(self, V: Array, steps: Array, size: Array) -> BoolArray:
        """Whole multiples of whole numbers need no rounding, so what they leave over is real."""
        raw = V / self.lengths[:, None]
        matters = steps > size / 4
        smallest = np.where(matters, np.abs(raw), np.inf).min(axis=0)
        ratios = raw / smallest
        exact = self.whole[:, None] & (np.abs(ratios - np.round(ratios)) < 1e-3)
        return np.asarray((exact | ~matters).all(axis=0) & (matters.sum(axis=0) > 1))


def _by_classes(membership: sparse.csr_array) -> Explains:
    """An F-test: whether the classes predict a residual, beyond what the kept columns do."""
    sizes = membership.sum(axis=0)
    classes = membership[:, np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]]
    n, sizes = classes.shape[0], classes.sum(axis=0)
    scatter = (classes.T @ classes).toarray() - np.outer(sizes, sizes) / n

    def explains(basis: Array, residuals: Array) -> BoolArray:
        shared = classes.T @ basis
        values, vectors = np.linalg.eigh(scatter - shared @ shared.T)
        new = values > 1e-12 * n
        between, within = int(new.sum()), n - 1 - basis.shape[1] - int(new.sum())
        if min(between, within) < 1:
            return np.zeros(residuals.shape[1], dtype=bool)
        centred = residuals - residuals.mean(axis=0)
        scores = (vectors[:, new] / np.sqrt(values[new])).T @ (classes.T @ centred)
        share = np.sum(scores**2, axis=0) / np.sum(centred**2, axis=0)
        by_chance = stats.beta.isf(_CHANCE, between / 2, within / 2)
        return np.asarray(share > max(by_chance, between / (between + within) + _SHARE))

    return explains


def _by_pairs(near: IntArray, far: IntArray) -> Explains:
    """A rank test: whether the far pairs differ more in a residual than the near ones."""
    near, far = (np.unique(np.sort(p[p[:, 0] != p[:, 1]]), axis=0) for p in (near, far))

    def explains(basis: Array, residuals: Array) -> BoolArray:
        found = np.zeros(residuals.shape[1], dtype=bool)
        for k, residual in enumerate(residuals.T if len(near) and len(far) else ()):
            close, apart = (np.abs(residual[p[:, 0]] - residual[p[:, 1]]) for p in (near, far))
            test = stats.mannwhitneyu(apart, close, alternative="greater", method="asymptotic")
            found[k] = test.pvalue < _CHANCE and test.statistic > 0.6 * len(near) * len(far)
        return found

    return explains
