"""A problem on very many columns, judged through its twin in the span of its rows.

No d × d matrix is formed. Let Q* be the orthonormal matrix nearest to the computed axes Q, and y
the twin's difference for a pair whose difference is z. How far z is from Q* y is measured, so it
does not matter how the axes were found.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from um2l_cvx._base.solution import Certificate, Factors
from um2l_cvx._base.types import Array
from um2l_cvx.problems.margins.comparisons import Listed
from um2l_cvx.problems.margins.objective import Margins
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.metric import Metric
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.data_terms import Pull
from um2l_cvx.problems.penalties.norms import Frobenius, Trace
from um2l_cvx.problems.points import Points
from um2l_cvx.problems.rounding import UNIT, gamma, split_product

_INDEPENDENT = 1e-7  # a least singular value this large beside the greatest is far from rounding


@dataclass(frozen=True, eq=False)
class Twin:
    axes: Array  # Q, (d, r)
    rows: Array  # the twin's points, (n, r)
    skew: float  # >= ‖Q'Q - I‖, and so >= ‖Q - Q*‖
    miss: float  # >= ‖z - Q* y‖, for every pair
    length: float  # >= ‖z‖ and ‖y‖
    #: Whether every z is one linear map of its y, so that the twin can copy any metric exactly.
    is_faithful: bool

    @classmethod
    def of(cls, points: Points, axes: Array, *, spare: bool) -> Self:
        """With ``spare``, the last axis is one that the twin's points do not see."""
        r, X = axes.shape[1], points.X[points.used]
        V = X - X[np.abs(points.centred[points.used]).max(axis=1).argmin()]  # from a central row
        head, tail, slip = split_product(axes.T, axes)
        head -= np.eye(r)
        skew = np.linalg.norm(head + tail) + UNIT * np.linalg.norm(head)
        skew = 1.01 * float(skew + slip * (np.abs(axes).max(axis=0) ** 2).sum())

        first: dict[bytes, int] = {}
        copy_of = [first.setdefault(row.tobytes(), at) for at, row in enumerate(X)]
        Z = (V @ axes)[copy_of]  # equal rows must stay exactly equal
        Z[:, r - spare :] = 0
        Z[:, np.abs(Z).max(axis=0) < 1e-59] = 0  # below what a problem accepts
        size = float(max(np.linalg.norm(A, axis=1).max() for A in (V, Z)))
        miss = float(np.linalg.norm(V - Z @ axes.T, axis=1).max())
        miss += (gamma(r + 3) * (1 + math.sqrt(r) * (1 + skew)) + skew) * size

        live = np.flatnonzero(V.any(axis=0))
        if picks := len(live) == r and np.array_equal(axes[live], np.eye(r)):
            Z = X[:, live]
        elif len(first) == r + 1:  # the rows are as independent as they can be
            distinct = Z[list(first.values())]
            values = np.linalg.svd(distinct[1:] - distinct[0], compute_uv=False)
            picks = bool(values[-1] > _INDEPENDENT * values[0])
        rows = np.zeros((points.n, r))
        rows[points.used] = Z
        return cls(axes, rows, skew, 2.02 * miss, 2.02 * size, picks)

    def suits(self, margins: Margins) -> bool:
        return self.is_faithful or math.isfinite(_radius(margins, 1.0))

    def lift(
        self, problem: MarginProblem, twin: MarginProblem, x: Array, certificate: Certificate
    ) -> tuple[Factors, Certificate]:
        """The twin's feasible x and its certificate, carried over to the problem."""
        small = twin.margins.metrics(twin.stack(x))
        thin = tuple(self.axes @ metric.L for metric in small)
        padded = tuple(map(_is_padded, twin.margins.penalties))
        factors = Factors(thin, self.axes, padded, problem.shape)
        upper = self._score(problem.margins, twin.margins, small, factors)
        lower = certificate.lower - self._allowance(twin.margins, certificate)
        return factors, twin.bracket(upper, max(lower, 0.0), certificate.multipliers, x)

    def _score(self, own: Margins, twin: Margins, small: list[Metric], factors: Factors) -> float:
        """Distances come from the caller's rows. A penalty is that of the twin's metric L L', which
        equals that of Q* L L' Q*' with its exact padding; the returned matrix is ``moved`` from it,
        in trace and in Frobenius norm."""
        r, wide, near, hidden = self.axes.shape[1], [], [], 0.0
        for metric, F, padded in zip(small, factors.thin, factors.padded, strict=True):
            trace = float(metric.root @ metric.root) * (1 + metric.defect)
            share = 3 * (self.skew + gamma(r) * math.sqrt(r)) + gamma(r + 3)
            moved = share * (trace + padded * len(F))
            wide.append(Metric.of_factor(F, metric.stretch and metric.stretch + 2 * moved))
            root = metric.root if metric.root.any() else np.full(r, float(padded))
            if moved:
                defect = metric.defect + moved / float(root @ root)
                metric = replace(metric, root=root, defect=defect)
            near.append(metric)
            if padded:  # the most by which the padding, and its rounding, can change a distance
                rounding = 1.01 * gamma(r + 3) * (trace + r + 1)
                change = self.miss**2 + (3 * self.skew + rounding) * self.length**2
                hidden = max(hidden, 1.01 * change)
        fit = own.fit
        if hidden:
            margin = fit.margin + _sides(own) * hidden
            margin = margin + gamma(4) * (np.abs(margin) + np.abs(fit.margin))
            fit = replace(fit, margin=margin)
        terms = [fit.scale * own.comparisons.scan(own.points, wide, fit, None, 0).most]
        for k, (g, g_twin) in enumerate(zip(own.penalties, twin.penalties, strict=True)):
            for part, twin_part in zip(g.parts, g_twin.parts, strict=True):
                if isinstance(part, Pull):
                    terms += [part.score(wide[k]).high, part.weight * len(part.pairs) * hidden]
                else:
                    terms.append(twin_part.score(near[k]).high)
        total = sum(terms) * (1 + gamma(len(terms) + 3))
        return total if math.isfinite(total) else math.inf

    def _allowance(self, twin: Margins, certificate: Certificate) -> float:
        """How far the problem's optimum can lie below the twin's bound b.

        If it is below b at all, its penalties are too, which limits ‖M‖. Then N = Q*' M Q* costs no
        more than M, and measures each pair alike to within ‖M‖ (2 ‖y‖ + miss) miss.
        """
        radius = _radius(twin, max(certificate.lower, 0.0))
        if certificate.lower <= 0 or (math.isinf(radius) and self.is_faithful):
            return 0.0
        fit, found = twin.fit, certificate.multipliers  # perhaps in the form of a subproblem's
        alpha = twin.unpack(found)[1] if "at" in found else found.get("alpha", np.zeros(0))
        mass = fit.scale * float(np.max(fit.weights) * np.abs(alpha).sum()) * _sides(twin)
        pulls = (part for g in twin.penalties for part in g.parts if isinstance(part, Pull))
        mass += sum(part.weight * len(part.pairs) for part in pulls)
        change = radius * (2 * self.length + self.miss) * self.miss
        return 1.01 * mass * change + 2 * UNIT * certificate.lower


def has_twin(margins: Margins) -> bool:
    """Whether no rotation changes the problem, and the best metric outside the span is 0 or I."""
    for penalty in margins.penalties:
        parts = [part for part in penalty.parts if not isinstance(part, Pull)]
        alone = _is_padded(penalty) or any(isinstance(part, UnitTrace) for part in parts)
        if (alone and len(parts) > 1) or (_is_padded(penalty) and margins.rank is not None):
            return False
        if any(math.isinf(_reach(part, 1.0)) for part in parts):
            return False
    return margins.support.is_whole and not margins.n_constraints


def _is_padded(penalty: PenaltyTerm) -> bool:
    return any(isinstance(part, Frobenius) and part.centre for part in penalty.parts)


def _reach(term: PenaltyTerm, cost: float) -> float:
    """The most that ‖M‖ can be at this cost; infinite for a term that is not known here."""
    match term:
        case Trace(lam=float(lam)):
            return cost / lam
        case Frobenius():
            return term.centre + math.sqrt(cost / term.lam)
        case UnitTrace():
            return 1.0
    return math.inf


def _radius(margins: Margins, cost: float) -> float:
    return max(min(_reach(part, cost) for part in g.parts) for g in margins.penalties)


def _sides(margins: Margins) -> float:
    """The most that the coefficients of one comparison's distances add up to."""
    listed = margins.comparisons
    if not isinstance(listed, Listed):
        return 2.0
    sides = listed.near.weights, listed.far.weights
    return 1.01 * sum(1.0 if w is None else float(np.abs(w).sum(axis=1).max()) for w in sides)
