"""From solved metrics to an estimator's ``components_`` and ``threshold_``."""

from typing import Any

import numpy as np
from scipy.linalg import qr_multiply

from um2l_cvx._base.checks import as_choice, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import require_memory
from um2l_cvx._base.solution import Factors
from um2l_cvx._base.types import Array, BoolArray
from um2l_cvx._numerics.linalg import gram_factor


def components_of(metrics: Array | Factors, X: Array, count: int, scale: Array | None) -> Array:
    """For each M / (scale scale'), an L with L'L equal to it, cut to the ``count`` directions along
    which the projected rows of X vary most. Thin factors give fewer rows: the rest are zero.

    Unlike M's eigenvectors, those directions do not depend on the units of the columns.
    """
    if isinstance(metrics, Factors):
        each = _of_factors(metrics, X, count, np.ones(X.shape[1]) if scale is None else scale)
        count = max(1, *map(len, each))
    else:
        metrics = metrics if scale is None else metrics / np.outer(scale, scale)
        each = [_of_matrix(M, X, count) for M in metrics.reshape(-1, *metrics.shape[-2:])]
    stack = np.zeros((len(each), count, X.shape[1]))
    for whole, rows in zip(stack, each, strict=True):
        whole[: len(rows)] = rows
    return stack.reshape(*metrics.shape[:-2], count, X.shape[1])


def _of_matrix(M: Array, X: Array, count: int) -> Array:
    if np.count_nonzero(M) == np.count_nonzero(np.diag(M)):  # keep feature weights readable
        weights = np.diag(M)
        kept = np.sort(np.lexsort((weights <= 0, -weights * X.var(axis=0)))[:count])
        return np.diag(np.sqrt(np.maximum(weights, 0)))[kept]
    return _principal(gram_factor(M), X)[:count]


def _of_factors(factors: Factors, X: Array, count: int, scale: Array) -> list[Array]:
    each = [_principal(F / scale[:, None], X)[:count] for F in factors.thin]
    for k, padded in enumerate(factors.padded):
        d, r = factors.axes.shape
        if padded and (more := min(count - len(each[k]), d - r)):
            # The rows do not vary outside the axes, so those directions come last.
            what = f"A metric of full rank on {d:,} features"
            require_memory(32 * more * d, what, "Set n_components, or reduce the features.")
            picks = np.eye(more, d, r).T
            rest, _ = qr_multiply(factors.axes, picks, mode="left", overwrite_c=True)
            each[k] = np.vstack([each[k], rest.T / scale])
    return each


def _principal(factor: Array, X: Array) -> Array:
    projected = (X - X.mean(axis=0)) @ factor
    return signed((factor @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]).T, X)


def signed(rows: Array, X: Array) -> Array:
    """With the heaviest entry of each positive, so that they are the same on every run."""
    heaviest = np.abs(rows * X.std(axis=0)).argmax(axis=1)
    return rows * np.where(rows[np.arange(len(rows)), heaviest] < 0, -1, 1)[:, None]


def with_zeros(array: Array, length: int, axis: int) -> Array:
    """The array, filled up to this length along one of its last two axes."""
    shape = list(array.shape)
    shape[axis] = length
    whole = np.zeros(shape)
    whole[..., : array.shape[-2], : array.shape[-1]] = array
    return whole


class FormedWhenRead:
    """``components_`` of a model that keeps only its non-zero rows. It is read-only, since a change
    would be lost. A model that holds the attribute itself never comes here."""

    def __get__(self, model: Any, owner: type) -> Array:
        if "thin_components_" not in getattr(model, "__dict__", ()):
            raise AttributeError(f"'{owner.__name__}' object has no attribute 'components_'")
        rows, count = model.thin_components_
        whole = with_zeros(rows, count, -2)
        whole.flags.writeable = False
        return whole


def best_threshold(
    distances: Array,
    similar: BoolArray,
    strategy: str = "accuracy",
    min_rate: float | None = None,
    beta: float = 1.0,
    *,
    counts: Array | None = None,
) -> float:
    """The distance up to which pairs are best called similar: midway between two observed ones."""
    strategy = as_choice(strategy, "strategy", ("accuracy", "f_beta", "max_tpr", "max_tnr"))
    values, group = np.unique(distances, return_inverse=True)
    below = values[0] / 2 if values[0] > 0 else -1.0
    cuts = np.concatenate([[below], (values[:-1] + values[1:]) / 2, values[-1:]])
    counts = np.ones(len(distances)) if counts is None else counts
    hits, alarms = (
        np.concatenate([[0], np.cumsum(np.bincount(group[kind], counts[kind], len(values)))])
        for kind in (similar, ~similar)
    )
    if strategy == "accuracy":
        merit = hits - alarms
    elif strategy == "f_beta":
        weight = as_number(beta, "beta", closed=True) ** 2
        merit = hits / np.maximum(weight * hits[-1] + hits + alarms, 1e-300)
    else:
        rate = as_number(min_rate, "min_rate", closed=True, high=np.nextafter(1.0, 2.0))
        if similar.all() or not similar.any():
            raise InputError(f"{strategy} needs both similar and dissimilar pairs.")
        tpr, tnr = hits / hits[-1], (alarms[-1] - alarms) / alarms[-1]
        wanted, required = (tpr, tnr) if strategy == "max_tpr" else (tnr, tpr)
        merit = np.where(required >= rate, wanted + 1e-12 * required, -1.0)
    return float(cuts[merit.argmax()])
