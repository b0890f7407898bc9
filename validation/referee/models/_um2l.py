"""Convex UM²L, and the fixed subproblems of the non-convex kappas."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import (
    Array,
    Exact,
    Interval,
    distances,
    exact,
)
from validation.referee._tables import Table, pick
from validation.referee.models._margins import ShapedStatement
from validation.referee.models._statement import Weight, one_of
from validation.referee.models._terms import (
    HINGES,
    PENALTIES,
    draw_sum,
    draw_weighted_trace,
    penalty,
    rebased_penalty,
    vanishes_only_at_zero,
)

_OPERATORS = {
    "ads": {"near": "min", "far": "min"},
    "ovs": {"near": "min", "far": "max"},
    "rgs": {"near": "max", "far": "min"},
    "acs": {"near": "sum", "far": "sum"},
}
_NOT_CONVEX = {"near": "min", "far": "max"}


def _operator(kappa: Any, side: str) -> str | None:
    """None for a kappa that weighs the metrics by the pair's second point."""
    return _OPERATORS[kappa][side] if isinstance(kappa, str) else getattr(kappa, side, None)


def _draw_kappa(rng: Generator, table: Table) -> tuple[Any, int]:
    """A kappa, and a number of metrics that suits it."""
    name, K = pick(rng, ("ads", *_OPERATORS, "pairing", "class", "local")), int(rng.integers(1, 4))
    if name == "pairing":
        near, far = (pick(rng, ("min", "max", "sum")) for _ in range(2))
        return um.Kappa(near=near, far=far), K
    if name == "class":
        return um.ClassKappa(np.resize(table.y, len(table.X))), int(table.y.max()) + 1
    return um.LocalKappa.rbf(table.X, table.X[:K]) if name == "local" else name, K


class UM2L(ShapedStatement):
    options: ClassVar = {
        "loss": one_of(*HINGES),
        "lam": Weight(1e-4, 1, extremes=(1e-14, 1e-10, 1e-7, 1e4, 1e10)),
    }

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        kappa, K = _draw_kappa(rng, table)
        choices = ("weighted",) if table.singular_penalty else (*PENALTIES, "weighted", None)
        names = [pick(rng, choices) for _ in range(K if rng.random() < 0.2 else 1)]
        chosen = [draw_weighted_trace(rng, table) if name == "weighted" else name for name in names]
        rows = posed["triplets"]
        if rng.random() < 0.2:
            rows = np.column_stack([rows[:, :2], rng.permutation(rows[:, [0, 2]])])
        if table.collapsing:
            norms = [pick(rng, ("trace", "l21", "l1"))] * (K := max(K, 2))
            return {"triplets": rows, "n_metrics": K, "kappa": "ovs", "penalty": norms}
        fixed = {
            side: rng.integers(K, size=len(rows))
            for side, operator in _NOT_CONVEX.items()
            if (K > 1 and _operator(kappa, side) == operator) or rng.random() < 0.1
        }
        penalties = chosen * (K // len(chosen))
        return {"triplets": rows, "n_metrics": K, "kappa": kappa, "penalty": penalties} | fixed

    def varied(self, rng: Generator, names: Collection[str]) -> Self:
        barred = {"penalty", "constraints", "rank"} if self.table.collapsing else set()
        return super().varied(rng, {*names} - barred)

    @property
    def n_owners(self) -> int:
        return len(self.arguments["triplets"])

    @staticmethod
    def penalties(arguments: dict[str, Any]) -> list[Any]:
        return arguments["penalty"]

    def draw_penalty(self, rng: Generator) -> dict[str, Any]:
        K = self.arguments["n_metrics"]
        count = K if rng.random() < 0.2 else 1
        sums = [draw_sum(rng, self.table, rng.integers(2, 4)) for _ in range(count)]
        return {"penalty": sums * (K // count)}

    def build(self) -> um.Problem:
        arguments = self.stated
        fixed = {side: arguments.pop(side) for side in _NOT_CONVEX if side in arguments}
        problem = um.UM2LProblem(**arguments)
        return problem.fix(**fixed) if fixed else problem

    def score(self, x: Exact) -> Interval:
        grams, triplets = [self.gram(M) for M in x], self.arguments["triplets"]
        near = self._side("near", grams, triplets[:, :2])
        far = self._side("far", grams, triplets[:, [0, 2] if triplets.shape[1] == 3 else [2, 3]])
        weights = self.arguments.get("weights", np.ones(len(triplets)))
        total = self.loss(near - far).times(1 / exact(weights).sum())
        for M, choice in zip(x, self.arguments["penalty"], strict=True):
            total = total.plus(penalty(choice, M, self.arguments["lam"]))
        return total

    def _side(self, side: str, grams: list[Exact], pairs: Array) -> Exact:
        each, kappa = np.stack([distances(G, pairs) for G in grams]), self.arguments["kappa"]
        if side in self.arguments:
            return each[self.arguments[side], np.arange(len(pairs))]
        if operator := _operator(kappa, side):
            return getattr(np, operator)(each, axis=0)
        return (each * exact(kappa.weights)[pairs[:, 1]].T).sum(axis=0)

    def cannot_be_zero(self) -> bool:
        return self.has_loss_at_zero and all(map(vanishes_only_at_zero, self.arguments["penalty"]))

    @property
    def survives_mixing(self) -> bool:
        linear = (
            c == "trace" or isinstance(c, um.WeightedTrace) for c in self.arguments["penalty"]
        )
        return all(linear) and "region" not in self.arguments

    def rebased(self, W: Array) -> dict[str, Any]:
        choices, kappa = self.arguments["penalty"], self.arguments["kappa"]
        if self.survives_mixing:
            choices = [um.WeightedTrace(np.eye(len(W))) if c == "trace" else c for c in choices]
        if _operator(kappa, "near") is None:
            kappa = um.LocalKappa(kappa.weights[: len(self.table.y)])
        return {"penalty": [rebased_penalty(c, W) for c in choices], "kappa": kappa}
