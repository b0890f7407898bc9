"""What the kernel machines share: a bank of base kernels, and a problem for each class."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.checks import as_choice, as_count, as_floats, as_indices, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import (
    Classifier,
    Estimator,
    SolverOptions,
    column_scales,
    options,
    require_room,
)
from um2l_cvx.estimators._limits import time_left
from um2l_cvx.estimators.metric.kernel_map import read_kernel
from um2l_cvx.problems.kernels.base_kernels import KernelRecipe, Spec, base_matrices

Kernels: TypeAlias = str | Sequence[str | Mapping[str, Any]]

BANKS = ("auto", "per_feature", "product", "precomputed", "pairwise")
_WIDTHS = (0.25, 0.5, 1.0, 2.0)  # times the root mean square distance of the rows from their mean


@dataclass(frozen=True, eq=False)
class Training:
    kernels: Array | KernelRecipe  # on the rows that the problems hold
    targets: list[NDArray[Any]]  # of each machine
    rows: IntArray  # the numbers of those rows
    n_rows: int  # of the caller's


@options
class KernelMachine(Estimator, SolverOptions):
    """One machine for each target vector, all on the same base kernels. ``problem_`` and
    ``solution_`` are those of the machine with the widest gap."""

    saved_attributes = (
        *Estimator.saved_attributes,
        *("problems_", "solutions_", "dual_coef_", "intercept_"),
        *("kernels_", "mean_", "scale_", "train_points_", "train_rows_", "n_training_rows_"),
    )
    #: Whether rows without a target are kept, and count for z-scores and default widths.
    _keeps_all_rows: ClassVar[bool] = False
    _rescales = False
    _copies: ClassVar[Any] = 1  # about how many stacks of kernels a fit holds at once
    _solving_share: ClassVar[Any] = 1.0  # of ``max_time``; the rest is for what follows the solves

    kernels: Kernels = "auto"
    standardize: bool = True

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """With ``kernels="precomputed"``, X holds the m kernel matrices, in shape (m, n, n).

        With ``kernels="pairwise"`` their shape is (n, n, m), which scikit-learn can cut into folds.
        """
        return self._fit(X, y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._takes("pairwise")
        return tags

    def _takes(self, *banks: str) -> bool:
        return isinstance(self.kernels, str) and self.kernels in banks

    def _given_kernels(self, X: ArrayLike) -> Array:
        """(m, rows, training rows)."""
        matrices = as_floats(X, "X, the precomputed kernels,", ndim=3)
        return np.moveaxis(matrices, 2, 0) if self._takes("pairwise") else matrices

    def _read(self, X: Any, y: Any) -> Training:
        if self._takes("precomputed", "pairwise"):
            self.kernels_, matrices = None, self._given_kernels(X)
            if matrices.shape[1] != matrices.shape[2]:
                raise InputError(
                    f"X has shape {np.shape(X)}, but m kernels on n rows have shape (m, n, n) for "
                    "kernels='precomputed', and (n, n, m) for kernels='pairwise', which is the one "
                    "for cross-validation."
                )
            rows, targets = self._targets(y, n := matrices.shape[1], None)
            if len(rows) < n:
                matrices = matrices[:, rows[:, None], rows]
                if not self._keeps_all_rows:
                    self.train_rows_, self.n_training_rows_ = rows, n
            return Training(matrices, targets, rows, n)
        points = self._points(X, reset=True)
        rows, targets = self._targets(y, len(points), points)
        self.train_points_ = seen = points if self._keeps_all_rows else points[rows]
        n, d = len(rows), points.shape[1]
        self.mean_, self.scale_ = np.zeros(d), np.ones(d)
        if self.standardize:
            self.mean_, self.scale_ = seen.mean(axis=0), column_scales(seen)
        names = list(getattr(self, "feature_names_in_", []))
        self.kernels_ = bank = _resolve(self.kernels, self._standardized(seen), names)
        what = f"{len(bank)} kernels on {n:,} rows"
        require_room(self._copies * len(bank) * n * n, what, "Use fewer rows or kernels.")
        recipe = KernelRecipe(bank, self._standardized(points[rows]))
        return Training(recipe, targets, rows, len(points))

    def _pose(self, data: Training) -> list[Any]:
        first = self._problem(data.kernels, data.targets[0])
        return [first, *(self._problem(first.stack, target) for target in data.targets[1:])]

    def _learn(self, data: Training, earlier: dict[str, Any]) -> None:
        problems, solutions = self._pose(data), []
        problems[0].footprint().require()
        problems[0].stack.matrices  # noqa: B018 (built here, so that no class pays for all)
        starts = earlier.get("solutions_", ())
        starts = starts if len(starts) == len(problems) else [None] * len(problems)
        seconds = self.max_time and self.max_time * self._solving_share
        for k, problem in enumerate(problems):
            warm = earlier | {"solution_": starts[k]}
            share = time_left(seconds, len(problems) - k)
            solutions.append(self._solve(problem, self._warm_start(warm, problem), max_time=share))
        machines = list(map(self._machine, problems, solutions))
        self.dual_coef_, self.intercept_ = map(np.array, zip(*machines, strict=True))
        self.problems_, self.solutions_ = tuple(problems), tuple(solutions)
        worst = max(range(len(problems)), key=lambda k: _shortfall(solutions[k]))
        self._keep(data, problems[worst], solutions[worst])

    @abstractmethod
    def _targets(self, y: Any, n_rows: int, X: Array | None) -> tuple[IntArray, list[NDArray[Any]]]:
        """The rows that the problems hold, and each machine's targets for them."""

    @abstractmethod
    def _problem(self, kernels: Any, target: NDArray[Any]) -> Any: ...

    def _machine(self, problem: Any, solution: Solution) -> tuple[Array, float]:
        """The rows' coefficients, and the intercept."""
        return problem.svm(solution.x)

    def _values(self, X: ArrayLike) -> Array:
        """(rows, machines): each machine's output."""
        check_is_fitted(self)
        if self.kernels_ is None:
            return self._outputs(self._new_kernels(X), self.dual_coef_)
        support = np.flatnonzero(self.dual_coef_.any(axis=0))
        rows, known = map(self._standardized, (self._points(X), self.train_points_))
        parts, coefficients = self._base_parts(rows, known[support]), self.dual_coef_[:, support]
        return np.vstack([self._outputs(matrices, coefficients) for _, matrices in parts])

    def _new_kernels(self, X: Any) -> Array:
        """(m, rows, the training rows that have a target)."""
        matrices, m = self._given_kernels(X), self.weights_.shape[-1]
        n = getattr(self, "n_training_rows_", self.dual_coef_.shape[1])
        if matrices.shape[::2] != (m, n):
            wanted = f"(n_new, {n}, {m})" if self._takes("pairwise") else f"({m}, n_new, {n})"
            raise InputError(
                f"The kernels must have shape {wanted}, since fit had {m} of them on {n} rows, "
                f"but their shape is {np.shape(X)}."
            )
        return matrices[:, :, self.train_rows_] if hasattr(self, "train_rows_") else matrices

    def _standardized(self, points: Array) -> Array:
        return (points - self.mean_) / self.scale_

    def _base_parts(self, rows: Array, known: Array) -> Iterator[tuple[slice, Array]]:
        assert self.kernels_ is not None
        for part in blocks(len(rows), len(self.kernels_) * len(known), entries=2**19):
            yield part, base_matrices(self.kernels_, rows[part], known)

    def _outputs(self, matrices: Array, coefficients: Array) -> Array:
        """For a sum of kernels, in which one product serves every class."""
        weights = np.atleast_2d(self.weights_)
        return np.einsum("cm,mrc->rc", weights, matrices @ coefficients.T) + self.intercept_


@options
class KernelClassifier(Classifier, KernelMachine):
    """One machine for two classes, or one for each class against the rest."""

    saved_attributes = (*KernelMachine.saved_attributes, "classes_")
    #: Whether the problems also hold the rows without a label, whose target is then 0.
    _transductive: ClassVar[bool] = False

    def decision_function(self, X: ArrayLike) -> Array:
        """For two classes one value a row, positive for ``classes_[1]``; else one for each class.

        Precomputed kernels have the shape (m, new rows, training rows); pairwise ones have m last.
        """
        values = self._values(X)
        return values[:, 0] if len(self.classes_) == 2 else values

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self._winners(self._values(X))

    def _winners(self, values: Array) -> NDArray[Any]:
        return self.classes_[class_scores(values).argmax(axis=1)]

    def _targets(self, y: Any, n_rows: int, X: Array | None) -> tuple[IntArray, list[NDArray[Any]]]:
        labels = self._labels(y, n_rows, X=X)
        self.classes_ = labels.classes
        rows = np.arange(n_rows) if self._transductive else labels.rows
        codes, count = labels.by_row(n_rows)[rows], len(labels.classes)
        positive = [1] if count == 2 else range(count)
        return rows, [np.where(codes == code, 1, -1) * (codes >= 0) for code in positive]


def class_scores(values: Array) -> Array:
    """Two classes have one machine, for the second."""
    return values if values.shape[1] > 1 else np.c_[np.zeros(len(values)), values]


def _shortfall(solution: Solution) -> tuple[bool, float]:
    gap = 0.0 if solution.certificate is None else solution.certificate.relative_gap
    return not solution.converged, gap


def _resolve(kernels: object, Z: Array, names: list[str]) -> list[Spec]:
    """A bank's name, or a list of kernels, with every default filled in for the rows Z."""
    if isinstance(kernels, list | tuple) and kernels:
        return [_spec(entry, Z, names) for entry in kernels]
    bank = as_choice(kernels, "kernels", BANKS, also="a list such as ['linear', 'rbf']")
    if bank == "product":
        return [{"kernel": "distance", "columns": [j]} for j in range(Z.shape[1])]
    if bank == "per_feature":
        return [_spec({"kernel": "rbf", "columns": [j]}, Z, names) for j in range(Z.shape[1])]
    smooth = [{"kernel": "rbf", "sigma": width * _spread(Z)} for width in _WIDTHS]
    return [_spec(entry, Z, names) for entry in ["linear", *smooth]]


def _spread(Z: Array) -> float:
    return math.sqrt(Z.var(axis=0).sum()) or 1.0


def _spec(entry: object, Z: Array, names: list[str]) -> Spec:
    kind, given = read_kernel(entry, "columns")
    columns = given.get("columns")
    if columns is not None:
        positions = [_position(column, names) for column in np.array(columns, dtype=object).flat]
        size = Z.shape[1]
        columns = as_indices(positions, "columns", size=size, widths=None, counted="columns")
        Z, columns = Z[:, columns], columns.tolist()
    spec: Spec = {"kernel": kind, "columns": columns}
    if kind == "polynomial":
        spec["degree"] = as_count(given.get("degree", 2), "degree")
    if kind == "rbf":
        spec["sigma"] = as_number(given.get("sigma", _spread(Z)), "sigma")
    return spec


def _position(column: object, names: list[str]) -> object:
    if isinstance(column, str) and column not in names:
        raise InputError(f"A kernel asks for the column {column!r}, but X has none of that name.")
    return names.index(column) if isinstance(column, str) else column
