"""ITML. A matrix that is not definite scores infinity, so any symmetric one is feasible."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from flint import arb, fmpq, fmpq_mat
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import (
    HUGE,
    Array,
    Exact,
    Interval,
    array,
    congruence,
    distances,
    exact,
    is_definite,
    matrix,
    number,
    rounded,
    sum_of,
)
from validation.referee._tables import Table, pick
from validation.referee.models._statement import MetricStatement, Weight


def draw_prior(rng: Generator, table: Table) -> Array:
    X = table.used
    if table.ill_conditioned_prior:
        inverse = np.linalg.inv(np.cov(X.T))
        return (inverse + inverse.T) / 2
    variances = np.where(np.ptp(X, axis=0) > 0, X.var(axis=0), 1.0)
    return np.diag(pick(rng, (np.ones(len(variances)), 1 / variances)))


class ITML(MetricStatement):
    model = um.ITMLProblem
    options: ClassVar = {"gamma": Weight(1e-2, 1e2, extremes=(1e-12, 1e-6, 1e5, 1e8, 1e12))}

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        prior, (first, second) = draw_prior(rng, table), table.used[posed["dissimilar"].T]
        bounds = np.quantile(((first - second) @ prior * (first - second)).sum(axis=1), [0.1, 0.9])
        if rng.random() < 0.1:  # the prior meets these bounds or nearly does, for an optimum of 0
            bounds = bounds[::-1] * [1e3, 1e-3]
        return {"bounds": bounds, "prior": prior}

    @cached_property
    def precision(self) -> fmpq_mat:
        return matrix(exact(self.arguments["prior"])).inv()

    def score(self, x: Exact) -> Interval:
        if not is_definite(x):
            return Interval.at(HUGE)
        G, (u, l) = self.gram(x), exact(self.arguments["bounds"])  # noqa: E741
        near = distances(G, self.arguments["similar"]) / u
        far = distances(G, self.arguments["dissimilar"]) / l
        slacks = sum_of(lambda s: s - s.log() - 1, [*near[near > 1], *far[far < 1]])
        return self.divergence(x).plus(slacks.times(number(self.arguments["gamma"])))

    def divergence(self, x: Exact) -> Interval:
        relative = matrix(x) * self.precision
        log_det = sum_of(arb.log, [relative.det()])
        return Interval.at(array(relative).trace() - len(x)).plus(log_det.times(fmpq(-1)))

    def feasible(self, x: Array) -> Exact:
        return (exact(x) + exact(x.T)) / 2

    @property
    def survives_mixing(self) -> bool:
        lift = self.table.lift
        return lift is not None and lift.shape[0] == lift.shape[1] and not self.table.noise

    def twin(self, *, noise: bool) -> Any:
        return super().twin(noise=True)  # a metric without a column would be singular

    def rebased(self, W: Array) -> dict[str, Any]:
        inverse = array(matrix(exact(W)).inv())
        return {"prior": rounded(congruence(inverse, exact(self.arguments["prior"])))}

    def planted(self) -> list[Exact]:
        return [exact(self.arguments["prior"])]

    def cannot_be_zero(self) -> bool:
        return bool(self.score(exact(self.arguments["prior"])).low > 0)
