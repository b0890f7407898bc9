"""The forms that a margin problem's multipliers take, and their repair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx.problems.margins.comparisons import Comparisons, Listed, Rows
from um2l_cvx.problems.margins.fit import DataFit
from um2l_cvx.problems.rounding import gamma

NAMES = ("alpha", "index", "shares")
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
        return keys[alpha > 0], alpha[alpha > 0]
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


def by_pairs(source: Comparisons, multipliers: Multipliers, fit: DataFit) -> DualPoint:
    listed, alpha, shares = read_shares(source, multipliers)
    alpha = np.minimum(alpha, fit.loss.cap)
    near = listed.near.spread(fit.weigh(alpha), shares.shape)
    far = shares * np.bincount(listed.far.pair, fit.weigh(alpha), len(listed.pairs))
    entries = np.bincount(np.r_[listed.near.pair, listed.far.pair], minlength=len(listed.pairs))
    slip = gamma(1) * (entries + len(shares) + fit.scale_roundings + 8)
    sums = list((1 + slip) * far - (1 - slip) * near)
    public = {"alpha": alpha, "shares": shares}
    return DualPoint(alpha, fit, [listed.pairs] * len(shares), sums, public)
