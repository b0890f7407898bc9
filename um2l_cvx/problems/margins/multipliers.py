"""The forms that a margin problem's multipliers take, and their repair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx.problems.margins.comparisons import Comparisons, Listed, Rows
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.margins.impostors import Fold
from um2l_cvx.problems.rounding import FUNCTION_ROUNDINGS, Ball, gamma

NAMES = ("alpha", "index", "shares", "at", "rest")
WITNESSES = ("U", "V", "Z", "nu", "tau")  # each is ignored unless a penalty reads it


@dataclass(frozen=True, eq=False)
class DualPoint:
    """Multipliers inside their box, summed onto each metric's pairs.

    The exact dual point is ``totals``, split over each comparison's rows in the given proportions.
    ``sums`` are raised by a bound on their rounding. That only raises S = sum sums_p z z', and it
    still holds once both are divided by one factor.
    """

    totals: Array  # one for each comparison that has any
    fit: DataFit  # of those comparisons
    pairs: Sequence[IntArray]
    sums: Sequence[Array]  # of weight * alpha, where far counts as positive and near as negative
    public: Multipliers
    rest: float = 0.0  # at most the gain of the rows that are folded
    summed: Array | None = None  # their part of S, raised in the same way

    def gain(self, scale: float) -> Ball:
        """At a scale <= 1. The gain is concave, and not negative at 0."""
        return Ball(self.fit.gain(self.totals * scale)) + Ball(self.rest) * scale


def pack_rows(source: Comparisons, keys: IntArray, alpha: Array) -> Multipliers:
    if source.listed and source.width == 1:
        return {"alpha": np.bincount(keys, alpha, source.count).astype(float)}
    return {"alpha": alpha[alpha > 0], "index": keys[alpha > 0]}


def unpack_rows(source: Comparisons, multipliers: Multipliers) -> tuple[IntArray, Array]:
    """The sorted keys of the rows with a positive multiplier, and those multipliers."""
    alpha = as_floats(multipliers.get("alpha", ()), "alpha").ravel()
    if "shares" in multipliers:
        listed, alpha, shares = read_shares(source, multipliers)
        alpha = (alpha[:, None] * shares.T[listed.far.pair]).ravel()
    if "index" in multipliers or alpha.size == 0:
        keys = np.asarray(multipliers.get("index", ())).astype(np.int64).ravel()
        inside = keys.size == 0 or (keys.min() >= 0 and keys.max() < source.n_keys)
        if keys.size != alpha.size or not inside or not source.exists(keys):
            raise InputError("index must name one row of this problem for each entry of alpha.")
        if (np.diff(keys) <= 0).any():
            keys, position = np.unique(keys, return_inverse=True)
            alpha = np.bincount(position, alpha).astype(float)
        kept = (alpha > 0) | ("at" in multipliers)  # beside a fold, a zero says something
        return keys[kept], np.maximum(alpha[kept], 0)
    if not source.listed or alpha.size not in (source.count, source.n_keys):
        raise InputError(
            f"alpha has {alpha.size} entries. It needs one for each of the {source.count} "
            "comparisons if they are listed, and otherwise an index."
        )
    if alpha.size < source.n_keys:
        alpha = np.repeat(alpha / source.width, source.width)
    keys = np.flatnonzero(alpha > 0)
    return keys, alpha[keys]


def chooses_far_only(source: Comparisons) -> bool:
    return isinstance(source, Listed) and not source.near.extreme and bool(source.far.extreme)


def read_shares(source: Comparisons, multipliers: Multipliers) -> tuple[Listed, Array, Array]:
    """Non-negative alpha, and (K, P) shares whose columns sum to 1."""
    if not isinstance(source, Listed) or not chooses_far_only(source):
        raise InputError("shares apply only where the far side, alone, chooses among the metrics.")
    alpha = as_floats(multipliers.get("alpha", ()), "alpha")
    shares = as_floats(multipliers["shares"], "shares")
    wanted = (source.count,), (source.n_metrics, len(source.pairs))
    if (alpha.shape, shares.shape) != wanted or "index" in multipliers:
        raise InputError(f"alpha and shares must have the shapes {wanted}, and no index.")
    np.maximum(shares, 1e-300, out=shares)
    shares /= shares.sum(axis=0)
    return source, np.maximum(alpha, 0), shares


def by_rows(source: Comparisons, rows: Rows, alpha: Array, fit: DataFit) -> DualPoint:
    cap, totals = fit.loss.cap, np.bincount(rows.group, alpha).astype(float)
    alpha = alpha / np.maximum(totals / cap, 1)[rows.group]
    if not fit.is_uniform:
        fit = fit.of(source.owners(rows.keys))
    if fit.signs is not None:
        alpha = totals = fit.balanced(np.minimum(alpha, cap))
    weighted = fit.weigh(alpha)
    slip = gamma(1) * (rows.entries() + source.width + fit.scale_roundings + 8)
    sums = rows.split(weighted @ rows.matrix + slip * rows.unsigned_sums(weighted))
    if not fit.is_uniform:
        fit = fit.of(np.flatnonzero(np.diff(rows.group, prepend=-1)))
    public = pack_rows(source, rows.keys, alpha)
    return DualPoint(np.minimum(totals, cap), fit, rows.pairs, sums, public)


def with_fold(dual: DualPoint, rows: Rows, fold: Fold, at: Array, rest: float) -> DualPoint:
    """Every row but these has the share ``rest`` of its slope in the fold. So what the fold holds
    for these rows is taken out of its sums. One that it does not return has no slope there."""
    place = fold.keys.searchsorted(rows.keys)
    is_there = np.append(fold.keys, -1)[place] == rows.keys
    fit, slopes = dual.fit, np.append(fold.slopes, 0)[place] * is_there
    costs = Ball.rounded(fit.loss.conjugate(slopes), FUNCTION_ROUNDINGS)
    gain = (fold.gain - ((Ball(slopes) * fit.margin - costs) * fit.weights).sum()) * rest
    taken, given = rest * fit.weigh(slopes), fit.weigh(dual.totals)
    slip = gamma(1) * (rows.entries() + 12)
    sums = (given - taken) @ rows.matrix + slip * rows.unsigned_sums(given + taken)
    public = {"alpha": dual.totals, "index": rows.keys, "at": at[0], "rest": np.array(rest)}
    summed = rest * (fold.S + np.diag(fold.allowance))
    return replace(dual, sums=[sums], public=public, rest=float(gain.low), summed=summed)


def by_pairs(source: Comparisons, multipliers: Multipliers, fit: DataFit) -> DualPoint:
    listed, alpha, shares = read_shares(source, multipliers)
    alpha = np.minimum(alpha, fit.loss.cap)
    near = listed.near.spread(fit.weigh(alpha), np.zeros(shares.shape))
    far = shares * np.bincount(listed.far.pair, fit.weigh(alpha), len(listed.pairs))
    entries = np.bincount(np.r_[listed.near.pair, listed.far.pair], minlength=len(listed.pairs))
    slip = gamma(1) * (entries + len(shares) + fit.scale_roundings + 8)
    sums = list((1 + slip) * far - (1 - slip) * near)
    public = {"alpha": alpha, "shares": shares}
    return DualPoint(alpha, fit, [listed.pairs] * len(shares), sums, public)
