"""The kinds of input. Each disguises a benign table, and says how to undo the disguise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from validation.referee._exact import Array, exact, product, rounded

ROWS = 24  # at most; exact arithmetic is slow


@dataclass(frozen=True, eq=False)
class Table:
    X: Array
    y: Array  # labels of the first rows; a problem uses no other row
    lift: Array | None = None  # X @ lift is benign, so its metric N is the metric lift N lift' of X
    stand_in: Array | None = None  # milder values, for the twin to use in place of X
    planted: Array | None = None  # v such that X v tells classes apart
    noise: bool = False  # the last column is a rounded combination of the others
    extreme: bool = False  # C, lam, mu and gamma lie far outside their usual ranges
    ill_conditioned_prior: bool = False
    singular_penalty: bool = False  # UM²L gets a WeightedTrace that leaves a direction unpaid
    collapsing: bool = False  # UM²L gets OVS under a norm, with no side fixed
    cancelling_kernel: bool = False  # an RBF kernel's distances come from expanded squares

    @property
    def used(self) -> Array:
        return np.asarray(self.X[: len(self.y)], dtype=float)

    def twin(self, *, mixing: bool, noise: bool) -> tuple[Array, Array]:
        """The used rows without their offset, and the lift back from them.

        Args:
            mixing: Whether the model survives a change of basis.
            noise: Whether to keep a column that differs from the others by rounding errors only.
        """
        lift = self.lift if mixing and self.lift is not None else np.eye(self.X.shape[1])
        if self.noise and not noise:
            lift = lift[:, :-1]
        rows = exact(self.used if self.stand_in is None else self.stand_in)
        return rounded(product(rows - rows[0], exact(lift))), lift


Draw = Callable[[Generator], Table]


def pick(rng: Generator, options: Any) -> Any:
    return options[rng.integers(len(options))]


def _benign(rng: Generator, name: str = "plain") -> Table:
    n, d, classes = min(rng.integers(14, 36), ROWS), rng.integers(2, 7), rng.integers(2, 4)
    n, d = (9, 11) if name == "wide" else (n, d)
    y, centres = np.arange(n) % classes, rng.normal(size=(classes, d))
    X = rng.normal(size=(n, d)) + (30 if name == "separated" else 1) * centres[y]
    if name == "constant":
        X[:, 0] = 0.7
    elif name == "duplicates":
        X[n // 2 :] = X[rng.integers(n // 2, size=n - n // 2)]
    return Table(np.round(X) if name == "grid" else X, y)


def _scaled(*octaves: int) -> Draw:
    """All columns in one other unit, which makes some optima tiny."""

    def draw(rng: Generator) -> Table:
        table = _benign(rng, pick(rng, ("plain", "plain", "separated")))
        return replace(table, X=table.X * 2.0 ** pick(rng, octaves))

    return draw


def _wide_with_a_sentinel(rng: Generator) -> Table:
    """Few true dimensions, so that the rows' span is measured with the error of the sentinel."""
    table = _on_a_grid(rng)
    X = table.X[:9] @ rng.integers(-3, 4, (table.X.shape[1], 11))
    X[rng.integers(9), 0] = -9999
    return Table(X, table.y[:9])


def _named(name: str) -> Draw:
    return lambda rng: _benign(rng, name)


def _on_a_grid(rng: Generator) -> Table:
    """Multiples of 1/256, which add to each other and to large numbers without rounding."""
    table = _benign(rng)
    return replace(table, X=np.round(256 * table.X) / 256)


def _units(octaves: int) -> Draw:
    def draw(rng: Generator) -> Table:
        table = _benign(rng)
        units = 2.0 ** rng.integers(-octaves, octaves + 1, table.X.shape[1])
        return replace(table, X=table.X * units, lift=np.diag(1 / units))

    return draw


def _offset(*sizes: float) -> Draw:
    def draw(rng: Generator) -> Table:
        table = _on_a_grid(rng)
        shifted = rng.permutation(table.X.shape[1]) <= rng.integers(table.X.shape[1])
        return replace(table, X=table.X + pick(rng, sizes) * shifted)

    return draw


def _sentinel(*codes: float) -> Draw:
    def draw(rng: Generator) -> Table:
        table = _benign(rng)
        X, mild = table.X.copy(), table.X.copy()
        missing = rng.permutation(len(X))[: rng.integers(1, 6)]
        X[missing, 0] = code = pick(rng, codes)
        mild[missing, 0] = np.clip(code, -1e5, 1e5)
        return replace(table, X=X, stand_in=mild)

    return draw


def _unused_rows(rng: Generator) -> Table:
    table = pick(rng, (_benign, _hidden_label(100)))(rng)
    filler = np.full((rng.integers(1, 3), table.X.shape[1]), pick(rng, (-999, 1e10, 1e13, 1e20)))
    return replace(table, X=np.vstack([table.X, filler]))


def _float32(rng: Generator) -> Table:
    table = _benign(rng)
    return replace(table, X=(table.X + pick(rng, (0, 100))).astype(np.float32))


def _with_column(table: Table, column: Array, weights: Array, size: float) -> Table:
    """The table and a column that differs from X @ weights by about ``size``."""
    lift = np.eye(len(weights) + 1)
    lift[:, -1] = np.append(-weights, 1) / size
    return replace(table, X=np.column_stack([table.X, column]), lift=lift)


def _derived_float32(rng: Generator) -> Table:
    table = _float32(rng)
    weights = pick(rng, (0.1, 0.25, 1.0)) * rng.integers(1, 4, table.X.shape[1])
    column = (table.X @ weights).astype(np.float32)
    return _with_column(table, column, weights, 2.0 ** (np.frexp(np.abs(column).max())[1] - 25))


def _rounded_combination(rng: Generator) -> Table:
    table = _benign(rng)
    weights = rng.uniform(0.1, 1, table.X.shape[1])
    return replace(_with_column(table, table.X @ weights, weights, 2.0**-53), noise=True)


def _nearly_dependent(rng: Generator) -> Table:
    """A combination of the other columns, plus a real signal of 2**12 to 2**40 last places."""
    table, size = _on_a_grid(rng), 2.0 ** -rng.integers(10, 39)
    weights = rng.integers(1, 3, table.X.shape[1])
    signal = np.round(16 * (2 * table.y + rng.normal(size=len(table.y)))) / 16
    return _with_column(table, table.X @ weights + size * signal, weights, size)


def _dependent(rng: Generator) -> Table:
    table = _on_a_grid(rng)
    d = table.X.shape[1]
    extra = table.X @ rng.integers(-2, 3, (d, 2))
    return replace(table, X=np.column_stack([table.X, extra]), lift=np.eye(d + 2, d))


def _one_hot(rng: Generator) -> Table:
    table = _benign(rng)
    levels = np.eye(3)[rng.permutation(len(table.y)) % 3]
    X = np.column_stack([table.X[:, :3], levels])
    return replace(table, X=X, lift=np.eye(X.shape[1])[:, :-1])


def _hidden_label(spread: int, offset: int = 0) -> Draw:
    """Whole numbers: a clock, an amount, and that amount plus the class."""

    def draw(rng: Generator) -> Table:
        y = np.arange(rng.integers(14, ROWS + 1)) % 2
        clock, amount = offset + rng.integers(300, size=len(y)), rng.integers(spread, size=len(y))
        v = np.array([0.0, -1, 1])
        lift = np.column_stack([[2.0**-7, 0, 0], [0, 2.0 ** -spread.bit_length(), 0], v])
        return Table(np.column_stack([clock, amount, amount + y]) * 1.0, y, lift, planted=v)

    return draw


def _mixed_columns(rng: Generator) -> Table:
    """Whole multiples of columns added to each other, which an integer matrix undoes."""
    table = _on_a_grid(rng)
    X, lift = table.X.copy(), np.eye(table.X.shape[1])
    for _ in range(3):
        (source, target), times = rng.permutation(len(lift))[:2], rng.integers(2, 64)
        X[:, target] += times * X[:, source]
        undo = np.eye(len(lift))
        undo[source, target] = -times
        lift = undo @ lift
    return replace(table, X=X, lift=lift)


def _leaked_label(*blurs: float) -> Draw:
    """A column that tells class 0 from the rest, and varies within a class by about the blur."""

    def draw(rng: Generator) -> Table:
        table = _benign(rng)
        column = (table.y == 0) + pick(rng, blurs) * rng.normal(size=len(table.y))
        X = np.column_stack([table.X, column])
        return replace(table, X=X, planted=np.eye(X.shape[1])[-1])

    return draw


def _one_odd_row(rng: Generator) -> Table:
    """A sum of the other columns, but for a small real difference in a single row."""
    table, size = _on_a_grid(rng), 2.0 ** -rng.integers(10, 39)
    weights, odd = np.ones(table.X.shape[1]), rng.permutation(len(table.y)) == 0
    return _with_column(table, table.X @ weights + size * odd, weights, size)


def _small_rows(rng: Generator) -> Table:
    """Two equal columns, but for a signal in small rows that would be noise in large ones."""
    y = np.arange(ROWS) % 2
    small, size = np.arange(ROWS) < ROWS // 3, 2.0 ** -rng.integers(36, 42)
    X = np.round(256 * (1 + rng.random((ROWS, 1)))) / np.where(small, 256, 1)[:, None]
    return _with_column(Table(X, y), X[:, 0] + size * small * y, np.ones(1), size)


def _far_cluster(rng: Generator) -> Table:
    """Up to most of the rows, moved far away in several columns at once."""
    table = _on_a_grid(rng)
    moved = rng.random(len(table.y)) < pick(rng, (0.2, 0.5, 0.8))
    shift = np.outer(moved, np.arange(table.X.shape[1]) < rng.integers(1, 4))
    X = table.X + pick(rng, (1e5, 1e7, 1e9)) * shift
    return replace(table, X=X, stand_in=table.X + 1e3 * shift)


def _wide_and_shifted(rng: Generator) -> Table:
    table = _benign(rng, "wide")
    return replace(table, X=np.round(256 * table.X) / 256 + pick(rng, (1e6, 1.7e9, 1e12)))


def _extreme(rng: Generator) -> Table:
    return replace(_benign(rng, pick(rng, ("plain", "separated"))), extreme=True)


def _singular_penalty(rng: Generator) -> Table:
    table = pick(rng, (_benign, _dependent, _leaked_label(0)))(rng)
    return replace(table, X=table.X * 2.0 ** -pick(rng, (0, 0, 15, 30)), singular_penalty=True)


def _ill_conditioned_prior(rng: Generator) -> Table:
    table = _benign(rng)
    weights, decimals = np.full(table.X.shape[1], 1 / 3), rng.integers(2, 7)
    column = (table.X @ weights).round(decimals)
    return replace(_with_column(table, column, weights, 0.1**decimals), ill_conditioned_prior=True)


@dataclass(frozen=True)
class Kind:
    draw: Draw
    models: tuple[str, ...]
    ordinary: tuple[str, ...]  # the models of which a user could expect a certificate


_METRICS = ("um2l", "lmnn", "mmc", "itml")
_COLUMNS = (*_METRICS, "gmkl")
_ALL = (*_COLUMNS, "gnmds")

# A linear kernel squares the raw values, so an offset or a sentinel is hostile for GMKL.
KINDS = {
    "plain": Kind(_benign, _ALL, _ALL),
    "separable": Kind(_named("separated"), _ALL, _ALL),
    "whole numbers": Kind(_named("grid"), _ALL, _ALL),
    "repeated rows": Kind(_named("duplicates"), _ALL, _ALL),
    "constant column": Kind(_named("constant"), _COLUMNS, _COLUMNS),
    "wide": Kind(_named("wide"), _COLUMNS, _COLUMNS),
    "float32": Kind(_float32, _COLUMNS, _COLUMNS),
    "one-hot": Kind(_one_hot, _COLUMNS, _COLUMNS),
    "dependent columns": Kind(_dependent, _COLUMNS, _COLUMNS),
    "rounded combination": Kind(_rounded_combination, _COLUMNS, _COLUMNS),
    "units": Kind(_units(10), _COLUMNS, _COLUMNS),
    "scaled": Kind(_scaled(-13, -10, -7, -3, 3, 7), _COLUMNS, _COLUMNS),
    "OVS under a norm": Kind(lambda rng: replace(_benign(rng), collapsing=True), ("um2l",), _ALL),
    "rounded kernel": Kind(
        lambda rng: replace(_benign(rng), cancelling_kernel=True), ("gmkl",), _ALL
    ),
    "offset": Kind(_offset(2e3, 1e6, 1.7e9), _COLUMNS, _METRICS),
    "sentinel": Kind(_sentinel(-99, -999, 9999), _COLUMNS, _METRICS),
    "unused rows": Kind(_unused_rows, (*_METRICS, "gnmds"), _ALL),
    "hidden label": Kind(_hidden_label(100), _COLUMNS, _COLUMNS),
    "leaked label": Kind(_leaked_label(0), _COLUMNS, _COLUMNS),
    "blurred label": Kind(_leaked_label(1e-3, 1e-6, 1e-9, 1e-12), _METRICS, ()),
    "one odd row": Kind(_one_odd_row, _METRICS, ()),
    "small rows": Kind(_small_rows, _METRICS, ()),
    "far cluster": Kind(_far_cluster, _METRICS, ()),
    "wide with offset": Kind(_wide_and_shifted, _METRICS, ()),
    "wide with sentinel": Kind(_wide_with_a_sentinel, _METRICS, ()),
    "extreme scale": Kind(_scaled(-30, -20, 13, 20), _COLUMNS, ()),
    "timestamp": Kind(_hidden_label(10**8, 1_700_000_000), _METRICS, ()),
    "nearly dependent": Kind(_nearly_dependent, _METRICS, ()),
    "derived float32": Kind(_derived_float32, _METRICS, ()),
    "mixed columns": Kind(_mixed_columns, _METRICS, ()),
    "extreme units": Kind(_units(40), _COLUMNS, ()),
    "extreme offset": Kind(_offset(2.0**36, 1e12), _METRICS, ()),
    "extreme sentinel": Kind(_sentinel(1e9, -1e12, 1e15, 1e20), _METRICS, ()),
    "extreme weight": Kind(_extreme, ("um2l", "lmnn", "itml", "gnmds", "gmkl"), ()),
    "singular B": Kind(_singular_penalty, ("um2l",), ()),
    "ill-conditioned prior": Kind(_ill_conditioned_prior, ("itml",), ()),
}
