"""Columns that repeat the others, but for a remainder too small to certify.

Float32 shares that sum to 1 differ from an exact relation only by rounding errors. The textbook
LMNN and MMC do not depend on the units of a direction, and take those errors for one more feature,
whose weight may be too large for any certificate to hold.
"""

import numpy as np
from scipy import linalg, stats

from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx._numerics.linalg import EPS
from um2l_cvx.estimators.metric.supervision import Supervision

#: A column that the others give to within these shares of its spread spoils a certificate, and may.
REMAINDERS = 3e-6, 3e-4
#: A relation that holds to this many units of float64's last place is left to the problem.
_EXACT = 8.0
_CHANCE = 1e-6  # that rounding errors would seem to depend on the labels, or on the pairs
_OF_TYPICAL = 0.01  # of a typical deviation, which the typical rounding error stays below
_MOST_NAMED = 5


def redundant_columns(data: Supervision, share: float) -> IntArray:
    """Those that the others give to within this share, which tells nothing about likeness."""
    named = [*(data.sides or ()), *([data.labels.rows] if data.labels else ())]
    rows = np.unique(np.concatenate([each.ravel() for each in named]))
    live = np.flatnonzero(np.ptp(data.X[rows], axis=0) > 0)
    X = data.X[np.ix_(rows, live)]
    if not 1 < len(live) < len(rows) - 1:
        return live[:0]
    Z = (X - X[0]) - (X - X[0]).mean(axis=0)
    Z /= (lengths := np.linalg.norm(Z, axis=0))
    if np.linalg.eigvalsh(Z.T @ Z)[0] > share**2:  # as in most data
        return live[:0]
    favour = np.linspace(1, 0.5, len(live))  # of columns that will do equally, keep the earlier
    Q, R, order = linalg.qr(Z * favour, mode="economic", pivoting=True)
    rank = int(np.argmax(np.append(np.abs(np.diag(R)) / favour[order], 0) <= share))
    rest = np.zeros((len(data.X), len(live) - rank))
    rest[rows] = Q[:, rank:] @ R[rank:, rank:]
    own = Z[:, (doubtful := order[rank:])]
    typical = np.median(np.abs(own - np.median(own, axis=0)), axis=0)  # whatever the outliers
    noise = np.abs(rest).max(axis=0) > _EXACT * EPS * (np.abs(X) / lengths).sum(axis=1).max()
    noise &= (np.median(np.abs(rest[rows]), axis=0) < _OF_TYPICAL * typical) | (typical == 0)
    noise &= (X[:, doubtful] % 1).any(axis=0)  # whole numbers are exact
    return np.sort(live[doubtful[noise][~_is_telling(rest[:, noise], data)]])


def _is_telling(rest: Array, data: Supervision) -> BoolArray:
    """By an F-test of the classes, and a rank test of the far pairs against the near ones."""
    found = np.zeros(rest.shape[1], dtype=bool)
    if found.size and (labels := data.labels) and len(labels.rows) > len(labels.classes):
        groups = np.split(labels.rows[labels.codes.argsort()], np.bincount(labels.codes).cumsum())
        found |= stats.f_oneway(*(rest[rows] for rows in groups[:-1])).pvalue < _CHANCE
    if found.size and data.sides and all(map(len, data.sides)):
        pairs = (np.unique(np.sort(each), axis=0) for each in data.sides)
        near, far = (np.abs(rest[each[:, 0]] - rest[each[:, 1]]) for each in pairs)
        test = stats.mannwhitneyu(far, near, alternative="greater", method="asymptotic")
        found |= (test.pvalue < _CHANCE) & (test.statistic > 0.6 * len(near) * len(far))
    return found


def redundancy_note(columns: tuple[int, ...], names: list[str]) -> str:
    shown = [repr(names[j]) if names else str(j) for j in columns[:_MOST_NAMED]]
    listed = ", ".join(shown) + (", ..." if len(columns) > len(shown) else "")
    return (
        f"Some columns ({listed}) are combinations of the others but for a remainder, probably "
        "rounding error, that is too small to certify and is not seen to tell rows apart. They "
        "were left out: problem_.X holds zeros there, and the metric has no weight there."
    )
