"""MKLpy's EasyMKL, on lists of precomputed kernels."""

from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from um2l_cvx import estimators
from um2l_cvx._base.checks import as_choice, as_floats, as_labels
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.compat._adapter import Adapter, their_options

#: The lam of MKLpy's default learner, KOMD.
_KOMD_LAM = 0.1


@dataclass(frozen=True, eq=False)
class Combination:
    """MKLpy's ``solution``."""

    weights: Array
    ker_matrix: Array


@dataclass(frozen=True, eq=False)
class _Task:
    """Two classes, or one and the rest."""

    rows: IntArray
    estimator: Any
    solution: Combination
    learner: Any
    scale: float | None  # for KOMD, what turns our decision values into MKLpy's

    def values(self, kernels: Array) -> Array:
        K = np.tensordot(self.solution.weights, kernels, 1)[:, self.rows]
        if self.scale is None:
            return self.learner.decision_function(K)
        return self.scale * self.learner.decision_function(K[None])


@their_options
class EasyMKL(ClassifierMixin, Adapter):
    """``um2l_cvx.EasyMKLClassifier``'s weights, and a ``learner`` on the kernel that they give.

    The learner is a scikit-learn classifier that takes ``kernel="precomputed"``, and by default
    KOMD. With several classes ``solution``, ``estimators_`` and ``decision_function`` are
    dictionaries by class, or for ``"ovo"`` by pair of classes; ``estimator_`` has the widest gap.
    """

    _tuning = "solver", "tolerance", "max_iter"

    learner: Any = None
    lam: float = 0.1
    solver: str = "auto"
    _: KW_ONLY
    multiclass_strategy: str = "ova"
    verbose: bool = False
    tolerance: float = 1e-7
    max_iter: int = -1

    def fit(self, KL: ArrayLike, Y: ArrayLike) -> Self:
        self._begin()
        strategy = as_choice(self.multiclass_strategy, "multiclass_strategy", ("ova", "ovr", "ovo"))
        kernels = _stacked(KL)
        classes, codes = as_labels(Y, kernels.shape[2], "Y")
        names, count = classes.tolist(), len(classes)
        if count <= 2:
            signs = {names[-1]: 2 * codes - 1}
        elif strategy == "ovo":
            both = combinations(range(count), 2)
            signs = {(names[a], names[b]): 1 * (codes == a) - (codes == b) for a, b in both}
        else:
            signs = {name: 2 * (codes == code) - 1 for code, name in enumerate(names)}
        self.tasks_ = {key: self._task(kernels, each) for key, each in signs.items()}
        self.classes_, self.shape_ = classes, kernels.shape[::2]
        self.estimators_ = {key: task.estimator for key, task in self.tasks_.items()}
        self.estimator_ = max(self.estimators_.values(), key=lambda e: e.certificate_.relative_gap)
        return self

    def _task(self, kernels: Array, signs: IntArray) -> _Task:
        rows, y = np.flatnonzero(signs), signs[signs != 0]
        model = estimators.EasyMKLClassifier(kernels="precomputed", verbose=self.verbose)
        found = clone(model).set_params(lam=self.lam).fit(kernels[:, rows[:, None], rows], y)
        K = np.tensordot(found.weights_, found.problem_.kernels, 1)
        solution = Combination(found.weights_, K)
        if self.learner is not None:
            learner = clone(self.learner).set_params(kernel="precomputed").fit(K, y)
            return _Task(rows, found, solution, learner, None)
        # That KOMD multiplies its ridge by half the harmonic mean of the classes' sizes.
        ridge = _KOMD_LAM * np.sum(y > 0) * np.sum(y < 0) / len(y)
        learner = model.set_params(lam=ridge / (1 - _KOMD_LAM + ridge)).fit([K], y)
        scale = 2 / float(np.abs(learner.dual_coef_).sum())  # gamma itself sums to 2
        return _Task(rows, found, solution, learner, scale)

    @property
    def solution(self) -> Combination | dict[Any, Combination]:
        check_is_fitted(self)
        return self._by_task([task.solution for task in self.tasks_.values()])

    @property
    def n_kernels(self) -> int:
        return int(self.shape_[0])

    def combine_kernels(self, KL: ArrayLike, Y: ArrayLike) -> Combination:
        if (count := len(as_labels(Y, None, "Y")[0])) != 2:
            raise InputError(f"combine_kernels needs two classes, but Y has {count}. Use fit.")
        return next(iter(self.fit(KL, Y).tasks_.values())).solution

    def decision_function(self, KL: ArrayLike) -> Array | dict[Any, Array]:
        """Each kernel has a row for each new example, and a column for each one of the fit."""
        return self._by_task(self._values(KL))

    def predict(self, KL: ArrayLike) -> NDArray[Any]:
        values, count = np.array(self._values(KL)), len(self.classes_)
        if count == 2:
            return self.classes_[(values[0] >= 0).astype(int)]
        if self.multiclass_strategy == "ovo":
            first, second = np.array(list(combinations(range(count), 2))).T[..., None]
            winners = np.where(values >= 0, first, second)
            values = np.array([np.sum(winners == code, axis=0) for code in range(count)])
        return self.classes_[values.argmax(axis=0)]

    def _values(self, KL: ArrayLike) -> list[Array]:
        check_is_fitted(self)
        if (kernels := _stacked(KL)).shape[::2] != self.shape_:
            m, n = self.shape_
            raise InputError(f"KL must have shape ({m}, any, {n}), but it has {kernels.shape}.")
        return [task.values(kernels) for task in self.tasks_.values()]

    def _by_task(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self.tasks_, values, strict=True))


def _stacked(KL: ArrayLike) -> Array:
    """MKLpy's generators can only be iterated."""
    return as_floats(list(KL) if np.iterable(KL) else KL, "KL, a list of kernels,", ndim=3)
