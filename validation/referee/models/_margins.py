"""The options that UM²L, LMNN and GNMDS share, drawn alone and combined."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, exact, rounded, semidefinite_near
from validation.referee._tables import pick
from validation.referee.models._region import ROUNDING, draw_region
from validation.referee.models._statement import Lift, MetricStatement, Statement
from validation.referee.models._terms import LOSSES, Huber, terms_of


class MarginStatement(Statement):
    """With ``rank``, the referee's points and bounds are those of the convex problem, since that is
    what a certificate's lower bound speaks of."""

    variants: ClassVar = ("weights", "margin", "logistic", "own loss", "rank")

    @property
    @abstractmethod
    def n_owners(self) -> int:
        """How many weights there are."""

    @property
    def is_listed(self) -> bool:
        return True

    def varied(self, rng: Generator, names: Collection[str]) -> Self:
        return type(self)(self.table, self.arguments | self.draw_variants(rng, names))

    def draw_variants(self, rng: Generator, names: Collection[str]) -> dict[str, Any]:
        drawn: dict[str, Any] = {}
        count, extreme = self.n_owners, self.table.extreme
        if "weights" in names:
            counts = rng.integers(4, size=count) + (np.arange(count) == 0)
            graded = np.exp(rng.normal(size=count) * (8 if extreme else 1))
            size = pick(rng, (1e-12, 1, 1e12)) if extreme else 1
            drawn["weights"] = size * pick(rng, (counts, graded, counts * graded))
        if "margin" in names:
            size = pick(rng, (1e-12, 1e-6, 1e6, 1e12) if extreme else (0.01, 0.2, 3.0, 50.0))
            each = size * rng.integers(4, size=count) * rng.random(count)
            drawn["margin"] = pick(rng, (size, size, 0.0, *[each] * 3 * self.is_listed))
        if "own loss" in names:
            drawn["loss"] = Huber()
        if "logistic" in names:
            drawn["loss"] = "logistic"
        if "rank" in names:
            drawn["rank"] = int(rng.integers(1, 4))
        return drawn

    @property
    def stated(self) -> dict[str, Any]:
        """The arguments, as the library takes them."""
        arguments = dict(self.arguments)
        return arguments | (region.arguments if (region := arguments.pop("region", None)) else {})

    def tamed(self, **changes: Any) -> Self:
        return super().tamed(**{"rank": None} if "rank" in self.arguments else {}, **changes)

    def build(self) -> um.Problem:
        return type(self).model(**self.stated)

    def loss(self, lead: Exact, owners: Array | slice = slice(None)) -> Interval:
        """sum_t w_t loss(margin_t + lead_t), where lead is near - far."""
        margin, weights = exact(self.arguments.get("margin", 1)), self.arguments.get("weights")
        weights = np.ones(len(lead), dtype=object) if weights is None else exact(weights)[owners]
        return LOSSES[str(self.arguments["loss"])](lead + margin, weights)

    @property
    def has_loss_at_zero(self) -> bool:
        margin = self.arguments.get("margin", 1) + (self.arguments["loss"] == "logistic")
        return bool(np.any(margin * self.arguments.get("weights", 1)))

    def misses(self, x: Array) -> Iterator[str]:
        rank, region = self.arguments.get("rank"), self.arguments.get("region")
        for M in x.reshape(-1, *x.shape[-2:]):
            root = np.sqrt(np.where(np.diag(M) > 0, np.diag(M), 1))
            if rank and np.linalg.matrix_rank(M / root / root[:, None], rtol=ROUNDING) > rank:
                yield f"its rank exceeds {rank}"
            yield from region.misses(M) if region else ()


class ShapedStatement(MarginStatement, MetricStatement):
    """A margin model on features, whose metrics have penalties and may be confined to a region."""

    variants: ClassVar = (*MarginStatement.variants, "penalty", "diagonal", "constraints")

    @staticmethod
    @abstractmethod
    def penalties(arguments: dict[str, Any]) -> list[Any]:
        """The choice for each metric."""

    @abstractmethod
    def draw_penalty(self, rng: Generator) -> dict[str, Any]: ...

    def draw_variants(self, rng: Generator, names: Collection[str]) -> dict[str, Any]:
        drawn = super().draw_variants(rng, names)
        drawn |= self.draw_penalty(rng) if "penalty" in names else {}
        if "diagonal" in names or "constraints" in names:
            drawn["region"] = draw_region(
                rng,
                self.table.used,
                diagonal="diagonal" in names,
                constrained="constraints" in names,
                unit_trace=any(map(_has_unit_trace, self.penalties(self.arguments | drawn))),
            )
        return drawn

    def admitted(self, metrics: list[Exact]) -> Exact:
        """Exactly feasible matrices next to some PSD ones."""
        found, region = [], self.arguments.get("region")
        for M, choice in zip(metrics, self.penalties(self.arguments), strict=True):
            if unit_trace := _has_unit_trace(choice):
                M = M / M.trace() if M.trace() else exact(np.eye(len(M))) / len(M)
            found.append(region.feasible(rounded(M), unit_trace=unit_trace) if region else M)
        return np.stack(found).reshape(self.problem.shape)

    def feasible(self, x: Array) -> Exact:
        return self.admitted([semidefinite_near(M) for M in x.reshape(-1, *x.shape[-2:])])

    def planted(self) -> list[Exact]:
        return [self.admitted([M] * len(self.penalties(self.arguments))) for M in super().planted()]

    def lifted(self, W: Exact, N: Exact) -> Exact:
        lift = super().lifted
        return self.admitted([lift(W, each) for each in N.reshape(-1, *N.shape[-2:])])

    def twin(self, *, noise: bool) -> tuple[Statement, Lift]:
        if "region" not in self.arguments:
            return super().twin(noise=noise)
        Z, _ = self.table.twin(mixing=False, noise=True)
        Z[:, -1] *= noise
        # The twin has no face to find, so it cannot share a mistake in that.
        W, region = self.arguments["region"].on_its_face()
        twin = self.tamed(X=Z @ W, region=region, **self.rebased(W))
        return twin, lambda N: self.feasible(W @ N @ W.T)


def _has_unit_trace(choice: Any) -> bool:
    return "unit_trace" in terms_of(choice)
