"""Which metric measures which pair, and when that choice is in doubt."""

from dataclasses import dataclass

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.problems.models.um2l import UM2LProblem, select

_TIE = 1e-6  # distances this close, relative to a margin plus their size, are tied
_WHOLE_TIE = 1e-3
_SAMPLE_WORK = 10**9  # products spent on finding out whether two whole metrics are tied


@dataclass(frozen=True, eq=False)
class Assignment:
    """The true objective at a point, and kappa's choice there for some of the sides."""

    x: Array
    objective: float
    choice: dict[str, IntArray]
    tied: float  # the share of triplets with a loss for which another tie-break would differ

    def subproblem(self, problem: UM2LProblem) -> UM2LProblem:
        return problem.fix(**self.choice)

    def reassigned(self, other: "Assignment", problem: UM2LProblem) -> int:
        """The number of distinct pairs, on each side, whose metric differs."""
        changed = (problem.sides[s].pair[c != other.choice[s]] for s, c in self.choice.items())
        return sum(int(np.count_nonzero(np.bincount(pairs))) for pairs in changed)


def assign(
    problem: UM2LProblem, x: Array, sides: list[str], rng: np.random.Generator | None = None
) -> Assignment:
    """With ``rng``, ties are broken at random rather than towards the lowest metric."""
    margins, listed = problem.margins, problem.listed
    metrics, fit = margins.metrics(x), margins.fit
    low, distances = margins.points.measure(metrics, listed.pairs)
    objective = margins.total(metrics, listed.scan_distances(low, distances, fit)).value
    shortfall = fit.margin + listed.near.values(distances) - listed.far.values(distances)
    counting = fit.weigh(fit.loss.value(shortfall + _TIE * fit.unit)) > 0
    choice, tied = {}, 0.0
    for name in sides:
        side = problem.sides[name]
        pairs, counts = np.unique(side.pair[counting], return_counts=True)
        own = distances[:, pairs]
        best = own.min(axis=0) if side.extreme == "min" else own.max(axis=0)
        rivals = (np.abs(own - best) <= _TIE * (fit.unit + best)).sum(axis=0)
        tied += counts[(rivals > 1) & (own.any(axis=0) | ~distances.any())].sum() / len(shortfall)
        noise = 0.0 if rng is None else _TIE * (fit.unit + distances) * rng.random(distances.shape)
        chosen = select(side, distances if rng is None else distances + noise)
        assert chosen is not None
        choice[name] = chosen
    return Assignment(x, objective, choice, tied)


def tied_metrics(problem: UM2LProblem, x: Array) -> tuple[int, int] | None:
    """Two metrics that give every pair the same distance, if there are any."""
    pairs, sample = problem.listed.pairs, min(max(_SAMPLE_WORK // x.size, 200), 5000)
    distances = problem.margins.points.distances(x, pairs[:: 1 + len(pairs) // sample])
    for k, own in enumerate(distances[:-1]):
        apart = np.abs(distances[k + 1 :] - own).mean(axis=1)
        if apart.min() <= _WHOLE_TIE * (own.mean() + 1e-2 * problem.margins.fit.unit):
            return k, k + 1 + int(apart.argmin())
    return None
