"""What the adapters share: the estimator behind them, and the options that it has no use for."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import get_annotations, signature
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from um2l_cvx._base.errors import warn
from um2l_cvx._base.types import Seed

T = TypeVar("T")


def their_options(kind: type[T]) -> type[T]:
    """Make the constructor's arguments a class's annotated attributes, in their order, and then
    those of its bases, which hold the ends that several lists share."""
    for base in kind.__mro__[1:]:
        for name, annotation in get_annotations(base).items():
            if issubclass(base, Adapter) and name == name.strip("_"):  # neither private nor fitted
                kind.__annotations__.setdefault(name, annotation)
    return dataclass(eq=False, repr=False)(kind)


class Adapter(BaseEstimator):
    """The fitted attributes of ``estimator_``, such as ``solution_``, can be read from here."""

    #: Options that steer the other library's iterations.
    _tuning: ClassVar[tuple[str, ...]] = ()

    estimator_: Any
    __init__: Callable[..., None]  # made by ``their_options``

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and name != "estimator_":
            check_is_fitted(self)
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    @property
    def converged_(self) -> bool:
        return bool(self.solution_.converged)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def _begin(self, **fit_tuning: object) -> None:
        """Name the options that were set in vain. The last fit stays until the next is whole."""
        defaults = signature(type(self)).parameters
        unused = [
            name
            for name in self._tuning
            if not np.array_equal(getattr(self, name), defaults[name].default)
        ]
        unused += [name for name, value in fit_tuning.items() if value is not None]
        if unused:
            warn(
                f"{type(self).__name__} has no use for {', '.join(unused)}: its solver chooses its "
                "own start and steps, and reports how good the answer is in solution_."
            )


def seed(random_state: Seed) -> Seed:
    """Without a seed those libraries draw from NumPy's global state, which we leave alone."""
    return 0 if random_state is None else random_state
