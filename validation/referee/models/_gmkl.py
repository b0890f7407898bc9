"""GMKL. Its objective is the value of an SVM, which a dual and a primal point enclose.

The kernels are read from the problem, which states that it removes small negative eigenvalues.
Taken as exact they may still have some. If K + s I is definite and |beta_i| <= C, the SVM's dual
under K is at most that under K + s I with every margin raised by s C / 2.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from flint import arb, fmpq
from numpy.random import Generator

import um2l_cvx as um
from um2l_cvx.testing.batteries import spread_of
from validation.referee._exact import (
    HUGE,
    Array,
    Exact,
    Interval,
    array,
    exact,
    is_definite,
    matrix,
    nearest,
    number,
    positive_part,
    rounded,
    sum_of,
)
from validation.referee._tables import Table, pick
from validation.referee.models._statement import Statement, Weight, one_of

_ROWS = 16
_SHIFTS = (0.0, 2.0**-52, 2.0**-46, 2.0**-30)  # as fractions of the trace
_AT_A_BOUND = 1e-9  # a coefficient this near 0 or C, relative to the largest, is taken to be there

_PENALTIES = {
    "l1": lambda w: Interval.at(w.sum()),
    "l2": lambda w: sum_of(arb.sqrt, [w @ w]),
    "squared_l2": lambda w: Interval.at(w @ w / 2),
}


class GMKL(Statement):
    model = um.GMKLProblem
    options: ClassVar = {
        "penalty": one_of(*_PENALTIES),
        "epsilon": one_of(0.1, 0.1, 0.0, 0.5),
        "C": Weight(0.1, 1e3, extremes=(1e-8, 1e6, 1e8, 1e10, 1e12)),
        "lam": Weight(1e-2, 10, extremes=(1e-8, 1.0, 1.0, 1e6)),
    }

    @classmethod
    def pose(cls, rng: Generator, table: Table) -> dict[str, Any]:
        """On a few rows in two classes. Curved kernels of the scaled columns join the battery's."""
        X, y = table.used[:_ROWS], 1 * (table.y[:_ROWS] == 0)
        posed, Z = super().pose(rng, Table(X, y)), X / spread_of(X)
        Z = np.where(np.ptp(X, axis=0) > 0, Z, 0.5)
        curved = [um.rbf_kernel(Z), um.polynomial_kernel(Z / np.abs(Z).max(), degree=2)]
        if table.cancelling_kernel:
            z = Z[:, 0] / 4 + 10
            curved[0] = np.exp(2 * np.outer(z, z) - np.add.outer(z * z, z * z))
        kernels = np.stack([*posed["kernels"][:2], *curved]).astype(table.X.dtype)
        return {"kernels": kernels, "y": posed["y"] if posed["y"].min() < 0 else 2 * y - 1}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        if rng.random() < 0.5:
            return {"task": "classification"}
        y = table.y[:_ROWS] + 0.3 * rng.normal(size=len(posed["y"])) + pick(rng, (0, 0, 1e6))
        return {"task": "regression", "y": y}

    def feasible(self, x: Array) -> Exact:
        return exact(np.maximum(x, 0))

    def cannot_be_zero(self) -> bool:
        y = exact(self.arguments["y"])
        tube = 2 * number(self.arguments["epsilon"])
        return self.arguments["task"] == "classification" or bool(y.max() - y.min() > tube)

    @cached_property
    def kernels(self) -> Exact:
        return exact(self.problem.kernels)

    @cached_property
    def hinges(self) -> tuple[Array, Exact, Exact]:
        """Rows, signs and margins: the loss is C sum_j [margin_j - sign_j f(row_j)]+."""
        y, rows = exact(self.arguments["y"]), np.arange(len(self.arguments["y"]))
        if self.arguments["task"] == "classification":
            return rows, y, y * y
        rows, signs = np.tile(rows, 2), exact(np.repeat([1, -1], len(y)))
        return rows, signs, signs * y[rows] - number(self.arguments["epsilon"])

    def score(self, x: Exact) -> Interval:
        K = sum(w * kernel for w, kernel in zip(x, self.kernels, strict=True))
        beta = self.problem.svm(rounded(x))[0]  # only a hint
        points = [exact(beta)]
        with suppress(ZeroDivisionError):  # the equations may be singular
            points.append(self._polished(K, beta))
        svm = Interval(max(self._dual(K, b) for b in points), self._least_primal(K, points))
        penalty = _PENALTIES[self.arguments["penalty"]](x)
        return svm.plus(penalty.times(number(self.arguments["lam"])))

    def _polished(self, K: Exact, beta: Array) -> Exact:
        """The exact optimum, if beta shows which hinges are at their kink."""
        (rows, signs, margins), C = self.hinges, self.arguments["C"]
        alpha, close = rounded(signs) * beta[rows], _AT_A_BOUND * np.abs(beta).max()
        full, free = alpha >= C - close, (alpha > close) & (alpha < C - close)
        polished, at = exact(np.zeros(len(beta))), rows[free]
        polished[rows[full]] = signs[full] * number(C)
        system = exact(np.pad(np.ones((len(at) + 1, len(at))), ((0, 0), (0, 1))))
        system[:-1, :-1], system[:-1, -1] = K[np.ix_(at, at)], fmpq(1)
        right = np.append((signs * margins)[free] - K[at] @ polished, -polished.sum())
        polished[at] = array(matrix(system).solve(matrix(right[:, None])))[:-1, 0]
        return polished

    def _dual(self, K: Exact, beta: Exact) -> fmpq:
        rows, signs, margins = self.hinges
        alpha = np.minimum(positive_part(signs * beta[rows]), number(self.arguments["C"]))
        up, down = alpha[signs > 0].sum(), alpha[signs < 0].sum()
        if up != down:
            alpha[signs > 0 if up > down else signs < 0] *= min(up, down) / max(up, down)
        beta = exact(np.zeros(len(beta)))
        np.add.at(beta, rows, signs * alpha)
        return margins @ alpha - _form(K, beta)[1] / 2

    def _least_primal(self, K: Exact, points: list[Exact]) -> fmpq:
        (rows, signs, margins), C = self.hinges, number(self.arguments["C"])
        eye, values = np.eye(len(K), dtype=object), [HUGE]
        shifts = (number(share * nearest(K.trace())) for share in _SHIFTS)
        shift = next((s for s in shifts if not K.any() or is_definite(K + s * eye)), None)
        for beta in points if shift is not None else ():
            f, norm = _form(K + shift * eye, beta)
            short = margins + shift * C / 2 - signs * f[rows]
            intercept = sorted(signs * short)[(signs > 0).sum() - 1]
            values.append(norm / 2 + C * positive_part(short - signs * intercept).sum())
        return min(values)


def _form(K: Exact, beta: Exact) -> tuple[Exact, fmpq]:
    """K beta, and beta' K beta."""
    f = array(matrix(K) * matrix(beta[:, None]))[:, 0]
    return f, f @ beta
