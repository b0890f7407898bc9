"""GNMDS. Centring keeps the distances and lowers the trace, so without constraints any PSD
matrix is feasible."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from um2l_cvx.testing.batteries import comparisons_of
from validation.referee._exact import Array, Exact, Interval, distances, number
from validation.referee._tables import Table, pick
from validation.referee.models._margins import MarginStatement
from validation.referee.models._region import draw_centred_region
from validation.referee.models._statement import Weight
from validation.referee.models._terms import HINGES

_OBJECTS = 12


class GNMDS(MarginStatement):
    model = um.GNMDSProblem
    options: ClassVar = {"lam": Weight(1e-4, 1e2, extremes=(1e-14, 1e-10, 1e-7, 1e6, 1e12))}

    variants: ClassVar = (*MarginStatement.variants, "constraints")

    @classmethod
    def pose(cls, rng: Generator, table: Table) -> dict[str, Any]:
        """Some answers may be reversed, and some may repeat an object."""
        rows = pick(rng, comparisons_of(table.used[:_OBJECTS], rng))[: rng.integers(10, 81)]
        reverse = [0, 2, 1] if rows.shape[1] == 3 else [2, 3, 0, 1]
        wrong = rng.random((len(rows), 1)) < pick(rng, (0.0, 0.2))
        odd = rng.integers(_OBJECTS, size=(rng.integers(8), rows.shape[1]))
        rows = np.vstack([np.where(wrong, rows[:, reverse], rows), odd])
        n = _OBJECTS + len(table.X) - len(table.y)
        return {"comparisons": rows, "n_objects": n, "loss": pick(rng, ("hinge", *HINGES))}

    def draw_variants(self, rng: Generator, names: Collection[str]) -> dict[str, Any]:
        drawn = super().draw_variants(rng, names)
        if "constraints" in names:
            drawn["region"] = draw_centred_region(rng, self.arguments["n_objects"])
            drawn["lam"] = pick(rng, (0.0, self.arguments["lam"]))
        return drawn

    def feasible(self, x: Array) -> Exact:
        region = self.arguments.get("region")
        return region.feasible(x, unit_trace=False) if region else super().feasible(x)

    @property
    def n_owners(self) -> int:
        return len(self.arguments["comparisons"])

    def score(self, x: Exact) -> Interval:
        rows = self.arguments["comparisons"]
        rows = rows[:, [0, 1, 0, 2]] if rows.shape[1] == 3 else rows
        loss = self.loss(distances(x, rows[:, :2]) - distances(x, rows[:, 2:]))
        return loss.plus(Interval.at(number(self.arguments["lam"]) * x.trace()))

    def cannot_be_zero(self) -> bool:
        return self.has_loss_at_zero and self.arguments["lam"] > 0
