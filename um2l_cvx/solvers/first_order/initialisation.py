"""Starting points for the factored method, and a first working set."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.columns import compress
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx._numerics.pairs import Coordinates, pair_differences, pair_operator
from um2l_cvx.problems.margins.impostors import AllImpostors
from um2l_cvx.problems.margins.objective import Margins

_SIDE = 1000  # the most target pairs in the sample, and the most impostors
_QUANTILES = 200  # margins that stand for the sample
_SIZES = 2.0 ** np.arange(-8, 12, 1 / 3)  # mean near distances to try, in margins
_BLENDS = (0.0, 0.1, 0.3, 0.6, 1.0)  # shares of the near distances that the plain metric may supply
#: A thin factor is preferred unless it is this much worse; among many columns, where its steps cost
#: far less, this much.
_THIN, _THIN_IF_WIDE = 1.3, 100.0
_MANY_COLUMNS, _RANK, _SAMPLE = 200, 32, 10_000
_THIN_SIZES = 2.0 ** np.arange(-6, 8, 0.5)  # mean differences of far and near distances, in margins
_CANDIDATES = 500  # among more impostors, so many nearest to the class, and so many from all over


class Sample:
    """Some target pairs, each against the same few rows."""

    def __init__(self, X: Array, margins: Margins) -> None:
        comparisons, fit, view = margins.comparisons, margins.fit, margins.whitened.get(0)
        assert isinstance(comparisons, AllImpostors)
        rng, targets, codes = np.random.default_rng(0), comparisons.targets, comparisons.codes
        side = min(max(len(X) // 2, 60), _SIDE, len(X))
        pairs = targets[rng.choice(len(targets), min(side, len(targets)), replace=False)]
        others = rng.choice(len(X), side, replace=False)
        self._rows = X[pairs[:, 0]], pair_differences(X, pairs), X[others]
        self._apart = codes[pairs[:, 0], None] != codes[others]
        self.codes, each = codes, fit.scale / max(int(self._apart.sum()), 1)
        if view and (cells := view.subspace.cells) is not None:  # a free direction parts the others
            self._apart &= cells[pairs[:, 0], None] == cells[others]
        count = int(self._apart.sum())
        # The margins are sorted and thinned out: all of the lowest, and ever fewer of the rest.
        ends = np.unique(np.geomspace(1, count + 1, _QUANTILES).round().astype(np.int64)) - 1
        self._picks = (ends[:-1] + ends[1:]) // 2
        total = each * float(fit.weigh(comparisons.counts().astype(float)).sum())
        self._weights, self._fit = np.diff(ends) * total, fit

    def margins(self, L: Array) -> tuple[Array, float]:
        """far - near in units of the mean near distance, and that mean."""
        anchors, steps, others = (rows @ L for rows in self._rows)
        near = np.einsum("ij,ij->i", steps, steps)
        unit = float(near.mean()) or 1.0
        left = [-2 * anchors, np.einsum("ij,ij->i", anchors, anchors) - near, np.ones(len(near))]
        right = [others, np.ones(len(others)), np.einsum("ij,ij->i", others, others)]
        product = (np.column_stack(left) / unit) @ np.column_stack(right).T
        return product.astype(np.float32)[self._apart], unit

    def losses(self, margins: Array, sizes: Array) -> Array:
        """An estimate of the whole loss, for the metric times each of ``sizes``."""
        shortfall = self._fit.margin - np.outer(sizes, np.sort(margins)[self._picks])
        return self._fit.loss.value(shortfall.ravel()).reshape(shortfall.shape) @ self._weights


def opening(
    X: Array, plains: tuple[Array, Array], margins: Margins, penalty: Callable[[Array], float]
) -> Array:
    """A factor for the points X. Of the two ``plains``, the first whitens the near pairs. The
    second is Euclidean in the caller's columns, where the targets are usually the nearest."""
    sample, sizes, natural = Sample(X, margins), _SIZES * margins.fit.unit, plains[0]
    diagonal = margins.support.diagonal

    def sized(L: Array, margins: Array) -> tuple[float, Array]:
        # Every penalty is about linear, quadratic or both in the size of the metric.
        once, twice = penalty(L), penalty(np.sqrt(2) * L)
        bend = max(twice / 2 - once, 0.0)
        values = sample.losses(margins, sizes) + sizes * (once - bend) + sizes**2 * bend
        return float(values.min()), L * np.sqrt(sizes[values.argmin()])

    def measured(L: Array) -> tuple[Array, Array]:
        margins, unit = sample.margins(L)
        return L / np.sqrt(unit), margins

    plain, plain_margins = min(map(measured, plains), key=lambda each: sized(*each)[0])
    if diagonal:
        return sized(plain, plain_margins)[1]
    thin, thin_margins = measured(natural @ _discriminants(X @ natural, sample.codes))

    def blended(t: float) -> tuple[float, Array]:
        if t:
            both = np.column_stack([np.sqrt(1 - t) * thin, np.sqrt(t) * plain])
            return sized(both, (1 - t) * thin_margins + t * plain_margins)
        value, L = sized(thin, thin_margins)
        favour = _THIN_IF_WIDE if len(L) >= _MANY_COLUMNS else _THIN
        return value / (favour if len(L) > 2 * L.shape[1] + 32 else 1), L

    return compress(min(map(blended, _BLENDS), key=lambda each: each[0])[1].T).T


def _discriminants(Z: Array, codes: IntArray) -> Array:
    """Fisher's directions, each weighted by how well it parts the classes."""
    sizes = np.bincount(codes)
    means = sparse.csr_array((1 / sizes[codes], (codes, np.arange(len(Z))))) @ Z
    Z = Z - means[codes]
    within = Z.T @ Z / len(Z)
    within.flat[:: len(within) + 1] += 1e-4 * within.diagonal().mean() + 1e-12
    means = (means - sizes @ means / len(Z)) * np.sqrt(sizes / len(Z))[:, None]
    top = [max(len(within) - len(sizes) + 1, 0), len(within) - 1]
    ratios, directions = eigh(means.T @ means, within, subset_by_index=top)
    keep = ratios >= 0.01 * ratios[-1]
    return directions[:, keep] * np.maximum(ratios[keep], 1e-12) ** 0.25


def thin_start(
    margins: Margins, points: Coordinates, penalty: Callable[[Array], float]
) -> Array | None:
    """The directions in which far pairs exceed near ones most, at their best common size."""
    comparisons, d = margins.comparisons, points.size
    is_plain = not (margins.constraints(0) or margins.support.diagonal or margins.rank)
    if d < _MANY_COLUMNS or len(margins.penalties) > 1 or not comparisons.listed or not is_plain:
        return None
    count = min(_SAMPLE, comparisons.n_keys)
    keys = np.sort(np.random.default_rng(0).choice(comparisons.n_keys, count, replace=False))
    rows, fit = comparisons.rows(keys), margins.fit_of(keys)
    operator = pair_operator(points, rows.pairs[0])
    excess = operator.scatter(rows.matrix.T @ fit.weigh(np.ones(count)))
    values, vectors = eigh(excess, subset_by_index=(d - _RANK, d - 1))
    L = vectors[:, values > 0] * np.sqrt(values[values > 0])
    gaps = rows.matrix @ operator.measure(L)[0]
    if not gaps.mean() > 0:
        return None
    scale = fit.scale * comparisons.n_keys / count

    def objective(size: float) -> float:
        return scale * fit.total(fit.shifted(fit.margin - size * gaps)) + penalty(np.sqrt(size) * L)

    return np.sqrt(min(_THIN_SIZES * fit.unit / gaps.mean(), key=objective)) * L


def nearest_impostor_rows(comparisons: AllImpostors, Y: Array) -> IntArray:
    """The key of each target pair with a near impostor of its anchor, among the mapped points Y."""
    nearest, codes = np.empty(len(Y), dtype=np.int64), comparisons.codes
    for code in np.unique(codes):
        own, others = np.flatnonzero(codes == code), np.flatnonzero(codes != code)
        if len(others) > 2 * _CANDIDATES:
            away = ((Y[others] - Y[own].mean(axis=0)) ** 2).sum(axis=1)
            facing = others[np.argpartition(away, _CANDIDATES)[:_CANDIDATES]]
            others = np.union1d(facing, others[:: len(others) // _CANDIDATES])
        Z = Y[others]
        norms = np.einsum("ij,ij->i", Z, Z) / 2
        for block in blocks(len(own), len(others), entries=2**20):
            scores = Y[own[block]] @ Z.T
            nearest[own[block]] = others[np.subtract(norms, scores, out=scores).argmin(axis=1)]
    return np.arange(len(comparisons.targets)) * len(Y) + nearest[comparisons.targets[:, 0]]
