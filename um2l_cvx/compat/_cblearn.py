"""cblearn's embeddings: their forms of responses, and their answers to triplets."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import Tags, TransformerTags

from um2l_cvx import estimators
from um2l_cvx._base.checks import as_choice, as_flag, as_floats, as_indices, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.comparisons import read_frame
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Seed
from um2l_cvx.compat._adapter import Adapter, seed, their_options

_FORMATS = "list-order", "list-boolean", "list-count"
_FOR_TORCH = "backend", "learning_rate", "batch_size", "device"


class _Ordinal(Adapter):
    batch_size: int = 50_000
    device: str = "auto"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        init: ArrayLike | None = None,
        n_objects: int | None = None,
    ) -> Self:
        """Learn from triplets, or from a sparse tensor of counts.

        A response of -3 says three times that the reverse of its triplet is true. ``init`` is a
        map, or a list of maps; ``GNMDS`` has no use for it.
        """
        triplets, counts, size = _answers(X, y)
        given = {"n_components": self.n_components, "n_objects": n_objects or size}
        self.estimator_ = self._learn(triplets, counts, init, **given)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **fit_params: Any) -> Array:
        return self.fit(X, y, **fit_params).transform()

    def transform(self, X: ArrayLike | None = None) -> Array:
        """A copy of ``embedding_``. Triplets X may name only the objects that it has."""
        triplets = None if X is None else _query(X, None, counted=False)[0]
        return np.array(self._fitted().transform(triplets))

    def predict(self, X: ArrayLike, result_format: str | None = None) -> NDArray[Any]:
        """By default the triplets, each in the order that holds.

        ``"list-boolean"`` and ``"list-count"`` answer, as cblearn does, whether the candidate with
        the lower number is the nearer one, in whichever order the two were given.
        """
        chosen = as_choice(result_format or "list-order", "result_format", _FORMATS)
        triplets = _query(X, None, counted=False)[0]
        triplets = np.column_stack([triplets[:, 0], np.sort(triplets[:, 1:])])
        holds = self._fitted().decision_function(triplets) > 0
        if chosen == "list-order":
            return np.where(holds[:, None], triplets, triplets[:, [0, 2, 1]])
        return holds if chosen == "list-boolean" else np.where(holds, 1, -1)

    def score(self, X: ArrayLike, y: ArrayLike | None = None) -> float:
        """The share of the responses that the embedding gets right."""
        triplets, counts, _ = _answers(X, y)
        return float(self._fitted().score(triplets, sample_weight=counts))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags


@their_options
class GNMDS(_Ordinal):
    """``um2l_cvx.GNMDS`` with ``lam = lambd`` and ``rank = n_components``.

    Our problem needs a positive weight on the trace, so ``lambd=0`` takes our default. The start is
    the convex optimum, so ``random_state`` has no effect.
    """

    _tuning = "max_iter", "backend", "kernel", "learning_rate", "batch_size", "device"

    n_components: int = 2
    lambd: float = 0.0
    verbose: bool = False
    random_state: Seed = None
    max_iter: int = 2000
    backend: str = "scipy"
    kernel: bool = False
    learning_rate: float = 10

    def _learn(self, triplets: IntArray, counts: Array, init: Any, **given: Any) -> Any:
        self._begin(init=init)
        lambd = as_number(self.lambd, "lambd", closed=True)
        model = estimators.GNMDS(rank=self.n_components, verbose=self.verbose, **given)
        model.set_params(lam=lambd or model.lam).fit(triplets, sample_weight=counts)
        hinges = np.maximum(1 - model.decision_function(triplets), 0)
        self.stress_ = float(counts @ hinges + lambd * np.sum(model.embedding_**2))
        return model


class _Map(_Ordinal):
    """As in cblearn, nothing penalises the size of the map."""

    _tuning: ClassVar[tuple[str, ...]] = _FOR_TORCH
    _averages = False  # whether ``stress_`` is a mean over the responses, and not their sum

    verbose: bool = False
    random_state: Seed = None
    max_iter: int = 1000
    backend: str = "scipy"
    learning_rate: float = 1

    def _learn(self, triplets: IntArray, counts: Array, init: Any, **given: Any) -> Any:
        self._begin()
        model = self._model().set_params(lam=0.0, max_iter=self.max_iter, verbose=self.verbose)
        model.set_params(random_state=seed(self.random_state), **given)
        starts: list[Any] = [None]
        if init is not None:
            maps = as_floats(init, "init")
            starts = list(maps) if maps.ndim == 3 else [maps]
            model.set_params(n_init=1)
        fits = (clone(model).fit(triplets, sample_weight=counts, init=each) for each in starts)
        best = min(fits, key=lambda fit: fit.stress_)
        self.stress_ = best.stress_ / (float(counts.sum()) if self._averages else 1.0)
        return best

    @abstractmethod
    def _model(self) -> Any: ...


@their_options
class SOE(_Map):
    """``um2l_cvx.SOE``."""

    _tuning = (*_FOR_TORCH, "restart_optim")
    _averages = True

    n_components: int = 2
    margin: float = 0.1
    n_init: int = 10
    verbose: bool = False
    random_state: Seed = None
    max_iter: int = 1000
    restart_optim: int = 10

    def _model(self) -> Any:
        return estimators.SOE(margin=self.margin, n_init=self.n_init)


@their_options
class STE(_Map):
    """``um2l_cvx.STE``, or ``um2l_cvx.TSTE`` if ``heavy_tailed``."""

    n_components: int = 2
    heavy_tailed: bool = False

    def _model(self) -> Any:
        return estimators.TSTE() if as_flag(self.heavy_tailed, "heavy_tailed") else estimators.STE()


@their_options
class TSTE(_Map):
    """``um2l_cvx.TSTE``."""

    n_components: int = 2

    def _model(self) -> Any:
        return estimators.TSTE()


@their_options
class CKL(_Map):
    """``um2l_cvx.CKL``."""

    _tuning = (*_FOR_TORCH, "kernel")

    n_components: int = 2
    mu: float = 0.0
    verbose: bool = False
    random_state: Seed = None
    max_iter: int = 2000
    backend: str = "scipy"
    kernel: bool = False
    learning_rate: float | None = None  # type: ignore[assignment]

    def _model(self) -> Any:
        return estimators.CKL(mu=self.mu)


def _query(
    X: Any, y: Any, *, counted: bool = True
) -> tuple[IntArray, Any, Array | None, int | None]:
    """The triplets as asked, their responses, a frame's counts, and a tensor's objects."""
    size, counts = None, None
    if hasattr(X, "nnz"):  # from SciPy, or from the package `sparse`
        tensor = X.tocoo() if hasattr(X, "tocoo") else X
        size = tensor.shape[0]
        if y is not None or np.prod(tensor.shape) != size**3:
            raise InputError("A sparse tensor has n x n x n entries, which are the responses.")
        stored = tensor.data != 0
        places = np.ravel_multi_index(tuple(tensor.coords), tensor.shape)[stored]
        X, y = np.column_stack(np.unravel_index(places, (size,) * 3)), tensor.data[stored]
    elif (table := read_frame(X, counted=counted)) is not None:
        y = None if y is None else _responses(y, len(X))[table.rows]
        X, counts = table.objects, table.weights
    return as_indices(X, "triplets", size=None, widths=(3,), counted="objects"), y, counts, size


def _responses(y: Any, count: int) -> Array:
    responses = as_floats(y, "y").ravel()
    if len(responses) != count:
        raise InputError(f"y has {len(responses)} responses, but there are {count} triplets.")
    return responses


def _answers(X: Any, y: Any) -> tuple[IntArray, Array, int | None]:
    """Rows of (anchor, near, far), how often each was the answer, and a tensor's objects."""
    triplets, y, counts, size = _query(X, y)
    responses = np.ones(len(triplets)) if y is None else _responses(y, len(triplets))
    if np.isin(responses, (0, 1)).all():  # booleans; among counts, 0 is undecided and says nothing
        responses = 2 * responses - 1
    ordered = np.where(responses[:, None] > 0, triplets, triplets[:, [0, 2, 1]])
    return ordered, np.abs(responses) * (1.0 if counts is None else counts), size
