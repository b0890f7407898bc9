"""What a metric is learned from: the arguments of ``fit``, read once for every learner."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_count, as_indices, as_labels
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.triplets import (
    as_links,
    make_triplets,
    triplets_from_label_sets,
    triplets_from_links,
)
from um2l_cvx._base.types import Array, BoolArray, IntArray
from um2l_cvx.estimators._base import Estimator, only_one
from um2l_cvx.estimators._comparisons import (
    TUPLE_NAMES,
    Weighted,
    as_sample_weight,
    as_signs,
    as_tuples,
    read_comparisons,
    refuse_in_a_fold,
    tuple_size,
)
from um2l_cvx.estimators._labels import Labels

_TRIES = 10  # pairs tried for each dissimilar one that is wanted, where rows have several labels


@dataclass(frozen=True, eq=False)
class Supervision:
    """Rows of weight 0 are gone, and every row number counts the rows that remain."""

    X: Array
    rows: IntArray  # the numbers of its rows in the caller's X
    n_given: int  # rows in the caller's X
    labels: Labels | None = None
    listed: Weighted | None = None  # the caller's triplets or quadruplets
    extra: Weighted | None = None
    links: sparse.csr_array | None = None  # each in the order given
    pairs: tuple[IntArray, IntArray] | None = None  # the caller's similar and dissimilar ones
    row_weights: Array | None = None
    tuple_size: int | None = None  # if X came as tuples of points
    signs: BoolArray | None = None  # for pairs of points: which of them are similar
    groups: IntArray | None = None  # of the caller's rows, or tuples of points
    idle: BoolArray | None = None  # rows that only vote
    left_out: tuple[int, ...] = ()  # columns that add only rounding error
    random_impostors: bool = False

    @property
    def columns(self) -> Array:
        """X, with zeros in the columns that are left out."""
        gone = np.isin(np.arange(self.X.shape[1]), self.left_out)
        return np.where(gone, 0.0, self.X) if self.left_out else self.X

    @property
    def in_use(self) -> Array:
        """X, but for the rows without a label if only labels teach."""
        given = self.links is not None or (self.sides is not None and any(map(len, self.sides)))
        return self.X if self.labels is None or given else self.X[self.labels.known]

    @property
    def sides(self) -> tuple[IntArray, IntArray] | None:
        """The near and the far pairs that the caller gave."""
        return self.pairs if self.listed is None else sides_of(self.listed.rows)

    def among(self, present: BoolArray) -> Self:
        """Without the other rows, which must have no label and be in no comparison."""
        rows, place = np.flatnonzero(present), np.cumsum(present) - 1
        named = {name: getattr(self, name) for name in ("labels", "listed", "extra")}
        return replace(
            self,
            X=self.X[rows],
            rows=rows,
            links=None if self.links is None else self.links[rows][:, rows],
            row_weights=None if self.row_weights is None else self.row_weights[rows],
            **{name: old and replace(old, rows=place[old.rows]) for name, old in named.items()},
        )

    def mined(self, Z: Array, n_neighbors: Any, n_impostors: Any) -> Weighted:
        """The triplets that the links, or else the labels, make among neighbours in Z."""
        found = self._mined(Z, n_neighbors=n_neighbors, n_impostors=n_impostors)
        if self.random_impostors:  # each anchor has as many triplets, wherever the rows lie
            lots = np.random.default_rng(0).normal(size=(len(Z), 8))
            found[:, 2] = self._mined(lots, n_neighbors=n_neighbors, n_impostors=n_impostors)[:, 2]
        return Weighted(found).by_rows(self.row_weights)

    def _mined(self, Z: Array, **counts: Any) -> IntArray:
        if self.links is not None:
            return triplets_from_links(Z[: self.links.shape[0]], self.links, **counts)
        assert self.labels is not None
        labels = self.labels if self.idle is None else self.labels.among(~self.idle)
        if labels.several:
            return triplets_from_label_sets(Z, labels.membership(len(Z)), **counts)
        return labels.rows[make_triplets(Z[labels.rows], labels.classes[labels.codes], **counts)]

    def all_triplets(self, Z: Array, n_neighbors: Any, n_impostors: Any) -> Weighted:
        """The caller's, followed by those of the labels."""
        counts = as_count(n_neighbors, "n_neighbors"), as_count(n_impostors, "n_impostors")
        if self.labels is None:
            assert self.listed is not None
            return self.listed
        mined = self.mined(Z, *counts)
        return mined if self.listed is None else self.listed.followed_by(mined)

    def refuse_counts(self) -> None:
        """For a problem that counts each triplet once."""
        if self.listed is not None and np.ptp(self.listed.counts):
            raise InputError(
                "The triplets have counts or weights, but this model counts each one once. Repeat "
                "the rows instead, or use LMNN or UM2L."
            )


class Supervised(Estimator):
    """An estimator that learns from labelled rows, or from comparisons among rows."""

    #: The sizes of the tuples of points that X may hold.
    _tuple_sizes: ClassVar[tuple[int, ...]] = (3,)

    def _read(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        weights: Any = None,
        groups: Any = None,
        **given: Any,
    ) -> Supervision:
        """``given`` holds the arguments that name rows, and ``weights`` is by comparison.
        ``sample_weight`` is by row if there are labels or links, and otherwise by comparison."""
        refuse_in_a_fold(**given)
        only_one(**{name: given.get(name) for name in ("triplets", "quadruplets", "links")})
        others = [f"{name}=" for name in given if name != "extra_triplets"]
        alternative = (" and " if "similar" in given else " or ").join(others)
        given = {name: value for name, value in given.items() if value is not None}
        size = signs = None
        if self._tuple_sizes and tuple_size(X):
            X, places = self._distinct_points(X, y, given)
            size, given = places.shape[1], {TUPLE_NAMES[places.shape[1]]: places}
            if size == 2:
                signs, y = as_signs(y, len(places)), None
                given = {"similar": places[signs], "dissimilar": places[~signs]}
        X = self._points(X, reset=not self.__sklearn_is_fitted__())
        n, found = len(X), dict[str, Any](tuple_size=size, signs=signs)
        if groups is not None:
            found["groups"] = as_labels(groups, n if size is None else len(places), "groups")[1]
        width = next((k for k in (3, 4) if TUPLE_NAMES[k] in given), None)
        name, by_row = "weights", None
        if y is not None or width is None:
            by_row = found["row_weights"] = as_sample_weight(sample_weight, n, "rows of X")
        elif sample_weight is not None:
            name, weights = "sample_weight", sample_weight
        if width is not None:
            rows = given[TUPLE_NAMES[width]]
            listed = read_comparisons(rows, TUPLE_NAMES[width], self._tuple_sizes, n, weights, name)
            found["listed"] = listed.by_rows(by_row)
        elif weights is not None:
            raise InputError("weights is for quadruplets that are given, and there are none.")
        if "extra_triplets" in given:
            extra = read_comparisons(given["extra_triplets"], "triplets", (3,), n)
            found["extra"] = extra.by_rows(by_row)
        if "links" in given:
            found["links"] = as_links(given["links"], n)
        if y is not None or not given.keys() - {"extra_triplets"}:
            found["labels"] = self._labels(y, n, alternative, by_row, X)
        if self._tuple_sizes == (2,):
            kinds = "similar", "dissimilar"
            found["pairs"] = tuple(_pairs(given.get(k), k, n, y is not None) for k in kinds)
        data = Supervision(X, np.arange(n), n, **found)
        present = np.ones(n, dtype=bool) if by_row is None else by_row > 0
        if size is not None and data.listed is not None:
            present = np.isin(data.rows, data.listed.rows)
        return data if present.all() else data.among(present)

    def _distinct_points(self, X: Any, y: Any, given: dict[str, Any]) -> tuple[Array, IntArray]:
        """The points of some tuples, and the tuples as row numbers among those."""
        sizes = self._tuple_sizes
        size = len(X[0]) if len(X) and len(X[0]) in sizes else sizes[0]
        only_one(**{f"{TUPLE_NAMES[size]} of points": X}, **given, y=None if size == 2 else y)
        tuples = as_tuples(X, size, None)
        points, places = np.unique(tuples.reshape(-1, tuples.shape[2]), axis=0, return_inverse=True)
        return points, places.reshape(-1, size)

    def _tuples(self, tuples: Any, size: int) -> Array:
        """Tuples of new points. Those in pandas' types have their columns matched by name."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if isinstance(tuples, list | tuple) and tuple_size(tuples):
            tuples = [in_order(each, names) for each in tuples]
        return as_tuples(tuples, size, self.n_features_in_)


def _pairs(pairs: Any, kind: str, n_rows: int, optional: bool) -> IntArray:
    if optional and (pairs is None or not len(pairs)):
        return np.zeros((0, 2), np.int64)
    return as_indices([] if pairs is None else pairs, f"{kind} pairs", size=n_rows, widths=(2,))


def in_order(points: Any, names: NDArray[Any] | None) -> Any:
    """Some points, as Series or data frames, with the columns ``names``. A fit without names
    cannot tell their order, but then the points must at least agree on it."""
    if not isinstance(points, list | tuple):
        return in_order([points], names)[0] if hasattr(points, "columns") else points
    wanted, found = None if names is None else names.tolist(), []
    for point in points:
        own = list(point.axes[-1]) if hasattr(point, "iloc") else []
        if own and all(isinstance(name, str) for name in own):
            if set(own) != set(wanted := wanted or own) or (names is None and own != wanted):
                raise InputError(f"A point has the columns {own}, but they should be {wanted}.")
            point = point if own == wanted else point[wanted]
        found.append(point)
    return found


def sides_of(comparisons: IntArray) -> tuple[IntArray, IntArray]:
    """The near and the far pairs of triplets or quadruplets."""
    return comparisons[:, :2], comparisons[:, [0, 2] if comparisons.shape[1] == 3 else [2, 3]]


def draw_pairs(codes: IntArray, count: int, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
    """Up to ``count`` distinct pairs within classes, and as many between them, drawn uniformly.

    The draw depends on which rows share a class, and not on what the classes are called.
    """
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first[inverse], kind="stable")
    grouped = first[inverse][order]
    ends, positions = np.searchsorted(grouped, grouped, side="right"), np.arange(len(codes))

    def draw(start: IntArray, stop: IntArray | int) -> IntArray:
        """Pairs of a position and a partner in its range, numbered so that none is listed."""
        offsets = np.concatenate([[0], np.cumsum(stop - start)])
        picks = np.sort(rng.choice(offsets[-1], size=min(count, offsets[-1]), replace=False))
        left = np.searchsorted(offsets, picks, side="right") - 1
        return np.column_stack([order[left], order[start[left] + picks - offsets[left]]])

    return draw(positions + 1, ends), draw(ends, len(codes))


def pairs_from_labels(
    labels: Labels, count: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Up to ``count`` pairs of rows that share a label, and as many that share none."""
    similar, dissimilar = (labels.rows[pairs] for pairs in draw_pairs(labels.codes, count, rng))
    if not labels.several:
        return similar, dissimilar
    known = labels.known
    tried = known[draw_pairs(np.zeros_like(known), _TRIES * count, rng)[0]]
    membership = labels.membership(known[-1] + 1)
    apart = tried[membership[tried[:, 0]].multiply(membership[tried[:, 1]]).sum(axis=1) == 0]
    return np.unique(similar, axis=0), apart[np.sort(rng.permutation(len(apart))[:count])]
