"""With more columns than rows, search in the span of the rows, and return to all columns last."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from um2l_cvx._base.errors import ConvergenceWarning, DataWarning, muted
from um2l_cvx._base.solution import FactoredSolution, Factors
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx._solve import solve
from um2l_cvx.estimators.tuning._search import Deadline
from um2l_cvx.estimators.tuning._task import Task

#: The penalties that no rotation changes, and whether each leaves the identity outside the span.
ROTATABLE = {"frobenius": False, "trace": False, "identity": True}


@dataclass(frozen=True, eq=False)
class Span:
    whole: Task
    axes: (
        Array | None
    )  # orthonormal, and holding every difference of its rows; None for all columns

    @classmethod
    def of(cls, task: Task, *, allowed: bool = True) -> "Span":
        """Another row's part outside the span is equally far from all of the task's rows."""
        Z = task.Z[task.rows] if task.listed is None else task.Z
        wide = allowed and Z.shape[1] >= len(Z) > 1
        return cls(task, np.linalg.qr((Z[1:] - Z[0]).T)[0] if wide else None)

    @cached_property
    def task(self) -> Task:
        return self.whole if self.axes is None else replace(self.whole, Z=self.whole.Z @ self.axes)

    def widen(self, problem: Any, init: Any, tol: float, deadline: Deadline) -> tuple[Any, Any]:
        """A problem of ``task`` on all columns, with its solution in the span as the start."""
        if self.axes is None:
            return problem, init
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            found = solve(problem, tol=tol / 2, init=init, max_time=deadline.share(0.7).left)
            Z = self.whole.Z
            wide = problem.replace(X=Z[self.whole.rows] if problem.triplets is None else Z)
        metrics = found.x.reshape(-1, *found.x.shape[-2:])
        thin = tuple(self.axes @ gram_factor(M) for M in metrics)
        padded = (ROTATABLE[problem.penalty],) * len(thin)
        return wide, FactoredSolution.of(found, Factors(thin, self.axes, padded, wide.shape))
